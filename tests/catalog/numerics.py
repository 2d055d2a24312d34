import numpy as np
from numpy.polynomial import chebyshev, legendre, polynomial

from catalog import FLOATS, case

REALS = (np.int32, np.float64)
FEW = (np.int8, np.float64)
DOUBLE = (np.float64,)
PLACES = np.array([0.0, 0.5, 2.0, 2.5, 4.0])

case(np.isclose, (6, 14), (14,), call=lambda a, b: (np.isclose(a, b, 0.5), np.isclose(b, b, equal_nan=True)))
case(np.allclose, (14,), call=lambda a: (np.allclose(a, a + 1e-9), np.allclose(a, 1)), dtypes=FEW)
case(np.array_equal, (14,), call=lambda a: [np.array_equal(a, b, True) for b in (a, -a, a[1:])], dtypes=FEW)
case(np.array_equiv, (3,), call=lambda a: [np.array_equiv(a, b) for b in ([a, a], a[1:])], dtypes=FEW)
for function in (np.isposinf, np.isneginf, np.isreal, np.iscomplex, np.nan_to_num, np.angle, np.sinc, np.fix):
    case(function, (14,))
case(np.nan_to_num, (14,), call=lambda a: np.nan_to_num(a, False, 5, -1, 9), dtypes=FEW)
case(np.real_if_close, (4,), call=lambda a: np.real_if_close(a + a.conj()) + 1)
case(np.i0, (30,), dtypes=REALS, domain=(-40, 40))

case(np.diff, (3, 5), call=lambda a: (np.diff(a, axis=0), np.diff(a, 4)), dtypes=(np.bool_, np.uint8, np.float64))
case(np.diff, (3, 5), (3, 2), call=lambda a, b: np.diff(a, 2, prepend=0.5, append=b), dtypes=FEW)
case(np.ediff1d, (2, 3), (2,), call=lambda a, b: (np.ediff1d(a), np.ediff1d(a, b, b[0])), dtypes=FEW)
case(np.trapezoid, (3, 5), (3,), call=lambda y, x: (np.trapezoid(y, dx=0.5), np.trapezoid(y, x, axis=0)))
case(np.gradient, (4, 5))
case(np.gradient, (4, 5), call=lambda a: np.gradient(a, 0.5, PLACES, edge_order=2), dtypes=FLOATS)
case(np.gradient, (5, 5), call=lambda a: np.gradient(a, PLACES, np.arange(5)), dtypes=DOUBLE)
case(np.unwrap, (3, 7), call=lambda a: (np.unwrap(a), np.unwrap(a, axis=0, period=4)), domain=(-9, 9), dtypes=REALS)
case(np.interp, (2, 9), (5,), call=lambda x, f: np.interp(x.real, PLACES, f), domain=(-1, 5))
case(np.interp, (9,), (40,), call=lambda x, f: np.interp(x, np.linspace(-2, 2, 40), f, -7, f[0]), dtypes=FEW)
case(np.interp, (9,), (5,), call=lambda x, f: np.interp(x, PLACES, f, period=3), dtypes=DOUBLE)
for function in (np.convolve, np.correlate):
    case(function, (7,), (3,), dtypes=(np.bool_, np.int8, np.float32, np.complex128))
    case(function, (4,), (9,), call=lambda a, v, f=function: (f(a, v, "same"), f(a, v, "full")), dtypes=DOUBLE)
case(np.correlate, (40,), (40,), call=lambda a, v: (np.correlate(a, v), np.convolve(a, v)), dtypes=DOUBLE)

case(np.cross, (4, 3), (3,))
case(np.cross, (3, 2), (3, 2), call=lambda a, b: np.cross(a, b, axis=0), dtypes=FEW)
case(np.vecdot, (2, 1, 3), (4, 3))
case(np.vecdot, (3,), (3, 4), call=lambda a, b: np.vecdot(a, b, axis=0, keepdims=True), dtypes=FEW)
if hasattr(np, "matvec"):
    case(np.matvec, (4, 3), (2, 3))
    case(np.vecmat, (2, 3), (2, 3, 4))

case(np.polyval, (4,), (2, 3))
case(np.polyval, (40,), (), dtypes=FEW, domain=(-1, 1))
for function in (np.polyadd, np.polysub):
    case(function, (2,), (4,), dtypes=FEW)
for function in (np.polymul, np.polydiv):
    case(function, (4,), (2,), dtypes=FEW, domain=(1, 3), edges=False)
case(np.polyder, (5,), call=lambda p: (np.polyder(p), np.polyder(p, 2)), dtypes=REALS)
case(np.polyint, (3,), call=lambda p: (np.polyint(p), np.polyint(p, 2, [1, 2])), dtypes=REALS)
case(np.poly, (4,), dtypes=REALS)
case(np.vander, (4,), call=lambda x: (np.vander(x), np.vander(x, 3, True)))
case(np.polyfit, (9,), (9,), call=lambda x, y: np.polyfit(x, y, 2), dtypes=DOUBLE, edges=False)
case(np.polyfit, (9,), (9, 2), call=lambda x, y: np.polyfit(x, y, 1, w=x + 4, cov=True), dtypes=DOUBLE, edges=False)
case(polynomial.polyfit, (9,), (9,), call=lambda x, y: polynomial.polyfit(x, y, 2), dtypes=DOUBLE, edges=False)
case(polynomial.polyvander, (2, 3), call=lambda x: polynomial.polyvander(x, 3), dtypes=FEW)
for function in (polynomial.polyval, chebyshev.chebval, legendre.legval):
    case(function, (6,), (5, 2), dtypes=REALS, edges=False)
