"""The exponential, logarithmic and trigonometric ufuncs."""

import math

import numpy as np

from numhlo.functions.arithmetic import isinf
from numhlo.functions.ufuncs import ufunc
from numhlo.ir import Value, ops

for _function, _rule in {
    np.sqrt: ops.sqrt,
    np.cbrt: ops.cbrt,
    np.exp: ops.exp,
    np.expm1: ops.expm1,
    np.log: ops.log,
    np.log1p: ops.log1p,
    np.sin: ops.sin,
    np.cos: ops.cos,
    np.tan: ops.tan,
    np.sinh: ops.sinh,
    np.cosh: ops.cosh,
    np.tanh: ops.tanh,
    np.arcsin: ops.asin,
    np.arccos: ops.acos,
    np.arctan: ops.atan,
    np.arcsinh: ops.asinh,
    np.arccosh: ops.acosh,
    np.arctanh: ops.atanh,
    np.arctan2: ops.atan2,
}.items():
    ufunc(_function)(_rule)

ufunc(np.exp2)(lambda x: ops.power(2, x))
ufunc(np.deg2rad, np.radians)(lambda x: x * (math.pi / 180))
ufunc(np.rad2deg, np.degrees)(lambda x: x * (180 / math.pi))


def _logarithm(x: Value, base: int) -> Value:
    if x.dtype.kind == "c":
        natural = ops.log(x)
        return ops.complex_(ops.real(natural) / math.log(base), ops.imag(natural) / math.log(base))
    # An exact power must give a whole number, because code takes the floor of these.
    estimate = ops.log(x) / math.log(base)
    nearest = ops.rint(estimate)
    return estimate - ops.select(
        ops.eq(ops.power(base, nearest), x) & ~isinf(nearest), ops.detach(estimate - nearest), 0
    )


ufunc(np.log2)(lambda x: _logarithm(x, 2))
ufunc(np.log10)(lambda x: _logarithm(x, 10))


@ufunc(np.hypot)
def hypot(a: Value, b: Value) -> Value:
    if a.dtype.itemsize < 4:
        return ops.convert(hypot(ops.convert(a, np.float32), ops.convert(b, np.float32)), a.dtype)
    return ops.select(isinf(a) | isinf(b), np.inf, ops.abs_(ops.complex_(a, b)))


@ufunc(np.logaddexp)
def logaddexp(a: Value, b: Value) -> Value:
    larger = ops.maximum(a, b)
    return ops.select(isinf(larger), larger, larger + ops.log1p(ops.exp(ops.minimum(a, b) - larger)))


ufunc(np.logaddexp2)(lambda a, b: logaddexp(a * math.log(2), b * math.log(2)) / math.log(2))
