"""The exponential, logarithmic and trigonometric ufuncs."""

import math
from collections.abc import Callable

import numpy as np

from numhlo.functions.arithmetic import by_parts, isinf, signbit
from numhlo.functions.complex_limits import with_limits
from numhlo.functions.ufuncs import rounding_once, ufunc
from numhlo.ir import Value, ops


def _on_both_sides(rule: Callable[[Value], Value], across: Callable[[Value], Value] = ops.imag) -> Callable[..., Value]:
    """The sign of a zero picks the side of a branch cut, but XLA ignores it. The sides are mirror images."""

    def mirrored(z: Value) -> Value:
        if z.dtype.kind != "c":
            return rule(z)
        below = signbit(across(z))

        def mirror(w: Value) -> Value:
            return ops.select(below, ops.conj(w) if across is ops.imag else -ops.conj(w), w)

        return mirror(rule(mirror(z)))

    return mirrored


ufunc(np.sqrt)(with_limits(np.sqrt, _on_both_sides(ops.sqrt)))
for _function, _rule in {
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
    np.arcsin: _on_both_sides(ops.asin),
    np.arccos: _on_both_sides(ops.acos),
    np.arctan: _on_both_sides(ops.atan, ops.real),
    np.arcsinh: _on_both_sides(ops.asinh, ops.real),
    np.arccosh: _on_both_sides(ops.acosh),
    np.arctanh: _on_both_sides(ops.atanh),
    np.arctan2: ops.atan2,
    np.exp2: lambda x: ops.exp(x * math.log(2)) if x.dtype.kind == "c" else ops.power(2, x),
    np.deg2rad: lambda x: x * (math.pi / 180),
    np.radians: lambda x: x * (math.pi / 180),
    np.rad2deg: lambda x: x * (180 / math.pi),
    np.degrees: lambda x: x * (180 / math.pi),
}.items():
    ufunc(_function)(rounding_once(with_limits(_function, _rule)))


def _is_power_of_two(x: Value, exponent: Value) -> Value:
    bits = ops.bitcast(x, f"i{x.dtype.itemsize}")  # a denormal power of two has a single one
    return ops.eq(bits & (2 ** np.finfo(x.dtype).nmant - 1), 0) | ops.eq(bits & (bits - 1), 0)


def _is_power_of_ten(x: Value, exponent: Value) -> Value:
    most = int(math.log10(np.finfo(x.dtype).max))
    powers = ops.constant([float(f"1e{k}") for k in range(-most, most + 1)], x.dtype)
    return ops.eq(ops.gather(powers, [ops.as_index(exponent) + most]), x)


def _logarithm(base: int, is_power: Callable[[Value, Value], Value]) -> Callable[[Value], Value]:
    def rule(x: Value) -> Value:
        estimate = by_parts(lambda part: part / math.log(base), ops.log(x))
        if x.dtype.kind == "c":
            return estimate
        # An exact power must give a whole number, because code takes the floor of these.
        nearest = ops.rint(estimate)
        return estimate - ops.select(is_power(x, nearest) & ~isinf(nearest), ops.detach(estimate - nearest), 0)

    return rounding_once(rule)


ufunc(np.log2)(_logarithm(2, _is_power_of_two))
ufunc(np.log10)(_logarithm(10, _is_power_of_ten))


@ufunc(np.hypot)
@rounding_once
def hypot(a: Value, b: Value) -> Value:
    return ops.select(isinf(a) | isinf(b), np.inf, ops.abs_(ops.complex_(a, b)))


def _log_of_sum(a: Value, b: Value, log_of_base: float) -> Value:
    # Not by maximum and minimum, whose shared derivatives would make the second one vanish at a tie.
    larger, smaller = ops.select(a >= b, a, b), ops.select(a >= b, b, a)
    gap = ops.select(isinf(a) & ops.eq(a, b), 0, smaller - larger)
    return larger + ops.log1p(ops.exp(gap * log_of_base)) / log_of_base


ufunc(np.logaddexp)(rounding_once(lambda a, b: _log_of_sum(a, b, 1)))
ufunc(np.logaddexp2)(rounding_once(lambda a, b: _log_of_sum(a, b, math.log(2))))
