import numpy as np

from catalog import FLOATS, INTEGERS, REALS, case

CUBE = (3, 4, 2)
EVERY_KIND = (np.bool_, np.uint8, np.float16, np.float64, np.complex64)
FEW = (np.int8, np.float64)
WHERE = np.array([True, False, True, True])


def along(function, *axes):
    return lambda a: [function(a, axis=axis) for axis in axes]


def method(name, *args, **kwargs):
    case(getattr(np.ndarray, name), CUBE, call=lambda a: getattr(a, name)(*args, **kwargs), dtypes=(np.float64,))


def with_keywords(function, **keywords):
    def call(a, out):
        return function(a, axis=0, out=out), function(a, axis=-1, keepdims=True, where=WHERE, **keywords)

    case(function, (3, 4), (4,), call=call, dtypes=FLOATS[1:])


for function in (np.sum, np.prod, np.max, np.min, np.any, np.all, np.mean, np.var):
    case(function, CUBE, call=along(function, (0, -1)), dtypes=EVERY_KIND)
    case(function, (0, 3), (), call=lambda a, b, f=function: (f(b), f(a, axis=1)), dtypes=FLOATS[1:])
    method(function.__name__, 1)
for function in (np.nansum, np.nanprod, np.nanmax, np.nanmin, np.nanmean, np.nanvar, np.nanstd, np.std, np.ptp):
    case(function, (7, 2), call=along(function, 1), dtypes=(np.float64, np.complex64))
for function in (np.amax, np.amin, np.count_nonzero):
    case(function, CUBE, call=along(function, None, 1), dtypes=FEW)
for function in (np.argmax, np.argmin, np.nanargmax, np.nanargmin):
    case(function, (4, 5), call=along(function, 0), dtypes=(np.bool_, np.float64, np.complex64))
for function in (np.cumsum, np.cumprod, np.nancumsum, np.nancumprod):
    case(function, (4, 5), call=along(function, 1), dtypes=(np.uint8, np.float16, np.float64))
for function in (np.cumulative_sum, np.cumulative_prod):
    case(function, (4, 5), call=lambda a, f=function: (f(a[0]), f(a, axis=-1, include_initial=True)), dtypes=FEW)
for function in (np.sum, np.prod, np.all, np.mean, np.nanstd):
    case(function, (0, 3), call=along(function, 0), dtypes=FLOATS[1:])
for name in ("argmax", "argmin", "cumsum", "cumprod", "std"):
    method(name)
with_keywords(np.sum, initial=2)
with_keywords(np.max, initial=0.5)
with_keywords(np.nanmin, initial=0.5)
with_keywords(np.all)
with_keywords(np.mean)
with_keywords(np.std, ddof=1)
with_keywords(np.nanvar, correction=2)
case(np.sum, (9,), call=lambda a: (a.sum(dtype=np.int8), a.sum(dtype=np.float64), a.sum(axis=())), dtypes=INTEGERS)
case(np.var, (3, 4), call=lambda a: np.var(a, 1, mean=a.mean(1, keepdims=True)), dtypes=REALS)
case(np.argmax, (3, 4), call=lambda a: (a.argmax(1, keepdims=True), a.argmax(keepdims=True)), dtypes=FEW)

case(np.average, (3, 4), call=lambda a: np.average(a, 0, returned=True))
case(np.average, (3, 4), (4,), call=lambda a, w: np.average(a, 1, w, True, keepdims=True), domain=(1, 3))
case(np.average, CUBE, (2, 3), call=lambda a, w: np.average(a, (2, 0), w), domain=(1, 3), dtypes=FEW)
case(np.cov, (3, 6))
case(np.cov, (6,), call=lambda a: np.cov(a, bias=True), dtypes=FEW)
case(np.cov, (6, 2), (6,), call=lambda a, b: np.cov(a, b, rowvar=False, ddof=2), dtypes=FEW)
case(np.cov, (2, 4), (4,), call=lambda a, w: np.cov(a, fweights=[1, 2, 1, 3], aweights=w), domain=(1, 3), dtypes=FEW)
case(np.corrcoef, (3, 6))
case(np.corrcoef, (6,), (6,), dtypes=FEW)


def each_ufunc(method, ufuncs, *args, **kwargs):
    return lambda a: [getattr(ufunc, method)(a, *args, **kwargs) for ufunc in ufuncs]


def at(ufuncs, key):
    def call(a, b):
        results = [a.copy() for _ in ufuncs]
        for ufunc, result in zip(ufuncs, results, strict=True):
            ufunc.at(result, key, *[b][: ufunc.nin - 1])
        return results

    return call


ARITHMETIC = (np.add, np.maximum, np.fmin, np.logical_or, np.logical_xor, np.subtract)
BITWISE = (np.bitwise_and, np.bitwise_xor, np.gcd, np.lcm, np.power)
case(np.ufunc.reduce, (5, 3), call=each_ufunc("reduce", ARITHMETIC), dtypes=FEW)
case(np.ufunc.reduce, (5, 3), call=each_ufunc("reduce", BITWISE), dtypes=(np.int8, np.uint64), domain=(0, 9))
case(np.ufunc.reduce, CUBE, call=each_ufunc("reduce", (np.logaddexp, np.hypot), (0, 1)), dtypes=FLOATS)
case(np.ufunc.reduce, (3, 4), call=each_ufunc("reduce", [np.divide], 1, initial=2, where=WHERE), dtypes=FLOATS)
case(np.ufunc.accumulate, (3, 5), call=each_ufunc("accumulate", ARITHMETIC, 1), dtypes=FEW)
case(np.ufunc.reduceat, (6, 2), call=each_ufunc("reduceat", (np.add, np.maximum), [0, 4, 1, 1, 3]), dtypes=FEW)
case(np.ufunc.outer, (2, 3), (4,), call=np.subtract.outer)
case(np.ufunc.at, (4, 2), (2,), call=at((*ARITHMETIC, np.multiply, np.negative), [0, 2, 0, -1]), dtypes=FEW)
case(np.ufunc.at, (4, 3), (), call=at((np.add, np.divide), np.s_[1:, [0, 0, 2]]), dtypes=FLOATS)
