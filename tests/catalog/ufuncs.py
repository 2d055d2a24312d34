import numpy as np
from ml_dtypes import bfloat16

from catalog import BOOLS, EVERY_DTYPE, FLOATS, INTEGERS, case

EVERY_FLOAT = (np.float16, bfloat16, np.float64)
EVERY_REAL = (np.bool_, np.int8, np.uint64, bfloat16, np.float64)
EVERY_KIND = (*EVERY_REAL, np.complex128)
INEXACT = (np.float16, np.float64, np.complex64)
PAIR = (6, 14), (14,)

case(np.add, *PAIR, dtypes=EVERY_DTYPE)
for ufunc in (np.subtract, np.multiply, np.divide, np.maximum, np.minimum, np.fmax, np.fmin, np.less, np.equal):
    case(ufunc, *PAIR, dtypes=EVERY_KIND)
for ufunc in (np.less_equal, np.greater, np.greater_equal, np.not_equal):
    case(ufunc, *PAIR, dtypes=(np.float64, np.complex64))
for ufunc in (np.logical_and, np.logical_or, np.logical_xor):
    case(ufunc, *PAIR, dtypes=(np.bool_, np.float64))
for ufunc in (np.floor_divide, np.remainder, np.fmod):
    case(ufunc, *PAIR, dtypes=(np.int8, np.uint8, np.int64, np.float16, np.float64))
case(np.divmod, *PAIR, dtypes=(np.bool_, np.int32, np.uint64, bfloat16, np.float64))
for ufunc in (np.arctan2, np.hypot, np.logaddexp, np.logaddexp2, np.copysign, np.heaviside):
    case(ufunc, *PAIR, dtypes=(np.int8, np.float64))
for ufunc in (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift, np.gcd, np.lcm):
    case(ufunc, *PAIR, dtypes=(*BOOLS, *INTEGERS), domain=(-70, 70))
case(np.power, *PAIR, dtypes=(np.int8, np.uint64, *INEXACT), domain=(0.1, 3))
case(np.power, (14,), call=lambda x: [x**0, x**2, x**3, x**-1, x**-2, x**0.5, 2**x], domain=(0.1, 3))
case(np.float_power, *PAIR, domain=(0.1, 3))
case(np.nextafter, *PAIR, dtypes=EVERY_FLOAT, smooth=False)
case(np.ldexp, (2, 14), call=lambda x: np.ldexp(x, np.arange(-7, 7)), dtypes=EVERY_FLOAT)

for ufunc in (np.negative, np.absolute, np.square, np.sign, np.isnan, np.isinf, np.isfinite):
    case(ufunc, (14,), dtypes=EVERY_KIND)
for ufunc in (np.positive, np.conjugate, np.rint, np.logical_not):
    case(ufunc, (14,))
for ufunc in (np.fabs, np.floor, np.ceil, np.trunc, np.signbit, np.cbrt, np.modf, np.frexp, np.spacing):
    case(ufunc, (14,), dtypes=(np.int8, bfloat16, np.float64))
for ufunc in (np.deg2rad, np.radians, np.rad2deg, np.degrees):
    case(ufunc, (14,), dtypes=(np.int8, np.float64))
for ufunc in (np.invert, np.bitwise_count):
    case(ufunc, (14,), dtypes=(*BOOLS, *INTEGERS), domain=(-100, 100))
case(np.reciprocal, (14,), dtypes=INEXACT)
case(np.reciprocal, (14,), dtypes=INTEGERS, domain=(1, 3), edges=False)
for ufunc in (np.exp, np.exp2, np.expm1, np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh, np.arctan, np.arcsinh):
    case(ufunc, (14,), dtypes=INEXACT)
for ufunc in (np.sqrt, np.log, np.log2, np.log10, np.log1p, np.arccosh):
    case(ufunc, (14,), dtypes=INEXACT, domain=(1.1, 9))
for ufunc in (np.arcsin, np.arccos, np.arctanh):
    case(ufunc, (14,), dtypes=INEXACT, domain=(-0.9, 0.9))

case(np.add, (), (), call=lambda a, b: (np.add(a, b), np.add(a, b, out=a)))
case(np.add, (0, 3), (3,))
case(np.multiply, (3, 4), (4,), call=lambda a, b: np.multiply(a, b, a))
case(np.divide, (3, 4), (4,), call=lambda a, b: np.divide(a, b, out=np.ones((3, 4)), where=b > 0), dtypes=FLOATS)
case(np.subtract, (4,), (4,), call=lambda a, b: np.subtract(a, b, dtype=np.int16, casting="unsafe"), dtypes=INTEGERS)
case(np.power, (8,), (8,), call=lambda a, b: np.power(a, b, out=a, where=b >= 0), dtypes=INTEGERS)
case(np.divmod, (8,), (8,), call=lambda a, b: np.divmod(a, b, out=(b, None)), dtypes=(np.int8, np.float32))

case(np.where, (3, 4), (4,), call=lambda a, b: (np.where(a > 0, a, b), np.where(a, 1.5, b), np.where(b, 1, 0)))
case(np.clip, (3, 4), (4,), call=lambda a, b: (np.clip(a, b, 2), np.clip(a, None, 1.5), np.clip(a, min=-300)))
case(np.ndarray.clip, (14,), call=lambda a: a.clip(-1, 1, out=a))
case(np.round, (14,), call=lambda a: (np.round(a), np.round(a, 2), np.round(a, -1)), domain=(-90, 90))
case(np.around, (14,), dtypes=(np.bool_, np.float16))
case(np.ndarray.round, (), call=lambda a: a.round(1))
case(np.real, (4,), call=lambda a: np.real(a) + np.real(a[0]))
case(np.imag, (4,), call=lambda a: np.imag(a) + np.imag(a[0]))
case(np.ndarray.real, (4,), call=lambda a: a.real * 2)
case(np.ndarray.imag, (4,), call=lambda a: a.imag * 2)
case(np.ndarray.conj, (4,), call=lambda a: a.conj())
case(np.ndarray.conjugate, (4,), call=lambda a: a.conjugate())
