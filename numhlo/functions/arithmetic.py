"""The arithmetic, bitwise, logical and comparison ufuncs."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.functions.ufuncs import RULES, call_ufunc, rounding_once, ufunc
from numhlo.ir import Value, dtypes, ops
from numhlo.ir.dtypes import BOOL, INT64, UINT64
from numhlo.ir.intervals import interval_of
from numhlo.tracer import strides as layouts
from numhlo.tracer.state import check
from numhlo.tracer.table import implements
from numhlo.tracer.values import as_array

MULTIPLIED_POWER = 4  # up to this exponent a float power is a product, whose rounding error stays near that of pow

ufunc(np.subtract)(ops.sub)
ufunc(np.negative)(ops.neg)
ufunc(np.positive)(lambda x: x)
ufunc(np.absolute, np.fabs)(ops.abs_)
ufunc(np.conjugate)(ops.conj)
ufunc(np.square)(lambda x: x * x)
ufunc(np.bitwise_and)(ops.and_)
ufunc(np.bitwise_or)(ops.or_)
ufunc(np.bitwise_xor)(ops.xor)
ufunc(np.invert)(ops.not_)
ufunc(np.left_shift)(ops.shl)
ufunc(np.right_shift)(ops.shr)
ufunc(np.logical_and)(lambda a, b: ops.convert(a, BOOL) & ops.convert(b, BOOL))
ufunc(np.logical_or)(lambda a, b: ops.convert(a, BOOL) | ops.convert(b, BOOL))
ufunc(np.logical_xor)(lambda a, b: ops.convert(a, BOOL) ^ ops.convert(b, BOOL))
ufunc(np.logical_not)(lambda x: ~ops.convert(x, BOOL))
ufunc(np.isnan)(ops.is_nan)
ufunc(np.floor)(lambda x: ops.floor(x) if dtypes.is_inexact(x.dtype) else x)
ufunc(np.ceil)(lambda x: ops.ceil(x) if dtypes.is_inexact(x.dtype) else x)


def by_parts(rule: Callable[[Value], Value], x: Value) -> Value:
    """Apply a rule on real numbers to each part of a complex one."""
    return ops.complex_(rule(ops.real(x)), rule(ops.imag(x))) if x.dtype.kind == "c" else rule(x)


@ufunc(np.add)
def add(a: Value, b: Value) -> Value:
    return a | b if a.dtype == BOOL else a + b


@ufunc(np.multiply)
def multiply(a: Value, b: Value) -> Value:
    return a & b if a.dtype == BOOL else a * b


@ufunc(np.divide)
def divide(a: Value, b: Value) -> Value:
    divisor = ops.uniform(b)
    if a.dtype.kind == "f" and divisor in (2.0, 4.0, 8.0, 0.5, 0.25):  # the reciprocal is exact
        return a * (1 / divisor)
    return a / b


@ufunc(np.reciprocal)
def reciprocal(x: Value) -> Value:
    return 1 / x if dtypes.is_inexact(x.dtype) else ops.convert(1 / ops.convert(x, np.float64), x.dtype)


@ufunc(np.trunc)
def trunc(x: Value) -> Value:
    return ops.select(x < 0, ops.ceil(x), ops.floor(x)) if dtypes.is_inexact(x.dtype) else x


@ufunc(np.rint)
def rint(x: Value) -> Value:
    return by_parts(ops.rint, x)


@ufunc(np.sign)
def sign(x: Value) -> Value:
    if x.dtype.kind == "c":
        size = ops.abs_(x)
        divisor = ops.select(ops.eq(size, 0), 1, size)
        real, imag = isinf(ops.real(x)), isinf(ops.imag(x))
        along_axis = by_parts(lambda part: ops.select(isinf(part), sign(part), 0), x)
        direction = by_parts(lambda part: ops.select(ops.eq(size, 0), 0, part / divisor), x)
        return ops.select(real ^ imag, along_axis, direction)
    ordered = ops.convert(x > 0, x.dtype) - ops.convert(x < 0, x.dtype)
    return ops.select(ops.is_nan(x), x, ordered)


@ufunc(np.signbit)
def signbit(x: Value) -> Value:
    return ops.bitcast(x, f"i{x.dtype.itemsize}") < 0


@ufunc(np.copysign)
def copysign(magnitude: Value, source: Value) -> Value:
    return ops.select(signbit(source), -ops.abs_(magnitude), ops.abs_(magnitude))


@ufunc(np.isinf)
def isinf(x: Value) -> Value:
    if x.dtype.kind == "c":
        return isinf(ops.real(x)) | isinf(ops.imag(x))
    return ops.eq(ops.abs_(x), np.inf) if dtypes.is_inexact(x.dtype) else ops.full(x.shape, False, BOOL)


@ufunc(np.isfinite)
def isfinite(x: Value) -> Value:
    if x.dtype.kind == "c":
        return isfinite(ops.real(x)) & isfinite(ops.imag(x))
    return ops.abs_(x) < np.inf if dtypes.is_inexact(x.dtype) else ops.full(x.shape, True, BOOL)


@ufunc(np.fmod)
def fmod(a: Value, b: Value) -> Value:
    return ops.rem(a, b) if dtypes.is_inexact(a.dtype) else ops.rem(a, ops.select(ops.eq(b, 0), 1, b))


@ufunc(np.divmod)
@rounding_once
def floor_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """The quotient rounds down, and the remainder takes the sign of the divisor."""
    rest = fmod(a, b)
    wrong_side = ops.ne(rest, 0) & ((b < 0) ^ (rest < 0))
    if not dtypes.is_inexact(a.dtype):
        quotient = ops.select(ops.eq(b, 0), 0, a / b) - ops.convert(wrong_side, a.dtype)
        remainder = ops.select(wrong_side, rest + b, rest)
        return quotient, ops.bounded(remainder, 0, interval_of(b)[1] - 1) if interval_of(b)[0] > 0 else remainder
    whole = ops.rint((a - rest) / b - ops.convert(wrong_side, a.dtype))
    quotient = ops.select(ops.eq(b, 0), a / b, ops.select(ops.eq(whole, 0), copysign(ops.zeros(a.type), a / b), whole))
    return quotient, ops.select(ops.eq(rest, 0), copysign(rest, b), ops.select(wrong_side, rest + b, rest))


ufunc(np.floor_divide)(lambda a, b: floor_divmod(a, b)[0])
ufunc(np.remainder)(lambda a, b: floor_divmod(a, b)[1])


def repeated_product(x: Value, exponent: int, multiply: Callable[[Value, Value], Value] = ops.mul) -> Value:
    if exponent < 2:
        return x if exponent else ops.full(x.shape, 1, x.dtype)
    half = repeated_product(x, exponent // 2, multiply)
    return multiply(multiply(half, half), x) if exponent % 2 else multiply(half, half)


@ufunc(np.float_power)
@rounding_once
def c_power(base: Value, exponent: Value) -> Value:
    """As C's `pow`. Unlike a square root, it drops the sign of zero and of infinity."""
    fixed = ops.uniform(exponent)
    if not dtypes.is_inexact(base.dtype):
        check(exponent < 0, ValueError, "Integers to negative integer powers are not allowed.")
        return wrapping_power(base, exponent) if fixed is None else repeated_product(base, max(fixed, 0))
    if fixed is not None and fixed in range(100 if base.dtype.kind == "c" else MULTIPLIED_POWER + 1):
        return repeated_product(base, int(fixed.real))
    if fixed == -1 or (base.dtype.kind == "c" and fixed in range(-99, 0)):
        return 1 / repeated_product(base, -int(fixed.real))
    if fixed == 0.5 and base.dtype.kind != "c":
        return ops.select(ops.eq(base, -np.inf), np.inf, ops.sqrt(base) + 0.0)
    result = ops.power(base, exponent)
    return ops.select(ops.eq(base, 0) & (ops.real(exponent) > 0), 0, result) if base.dtype.kind == "c" else result


def power_or_root(base: Value, exponent: Value) -> Value:
    """As `c_power`, but an exponent of one half gives what `np.sqrt` does."""
    if not dtypes.is_inexact(base.dtype) or ops.uniform(exponent) not in (None, 0.5):
        return c_power(base, exponent)
    if ops.uniform(exponent) == 0.5:
        return RULES[np.sqrt](base)
    # The root stands in only where the two differ, so that elsewhere the exponent keeps its derivative.
    is_half = ops.eq(exponent, 0.5)
    if base.dtype.kind == "c":
        differs = is_half & ((ops.eq(ops.imag(base), 0) & signbit(ops.real(base))) | ~isfinite(base))
        return ops.select(differs, RULES[np.sqrt](ops.select(differs, base, 1)), c_power(base, exponent))
    correction = ops.select(ops.eq(base, 0), -1, ops.full(base.shape, np.nan, base.dtype))
    return c_power(base, exponent) * ops.select(is_half & signbit(base), correction, 1)


RULES[np.power] = c_power


@implements(np.power, padded=True)
def _power(*args: Any, **kwargs: Any) -> Any:
    """NumPy's float32 and float64 loops take a root if one exponent serves all the elements."""

    def rule(base: Value, exponent: Value) -> Value:
        has_shortcut = base.dtype in (dtypes.FLOAT32, dtypes.FLOAT64) and _is_one_number(args[1], base.size)
        return (power_or_root if has_shortcut else c_power)(base, exponent)

    return call_ufunc(np.power, rule, *args, **kwargs)


def _is_one_number(x: Any, uses: int) -> bool:
    if not np.ndim(x):
        return True
    array = as_array(x)
    return uses > 1 and array.layout is not None and not any(layouts.significant(array.bounds, array.layout))


def wrapping_power(base: Value, exponent: Value) -> Value:
    def step(_: Value, result: Value, square: Value, rest: Value) -> list[Value]:
        return [ops.select(ops.ne(rest & 1, 0), result * square, result), square * square, ops.shr(rest, 1)]

    bits = max(interval_of(exponent)[1], 0).bit_length()
    return ops.repeat(bits, [ops.full(base.shape, 1, base.dtype), base, exponent], step)[0]


def less(a: Value, b: Value, or_equal: bool = False) -> Value:
    compare = ops.le if or_equal else ops.lt
    if a.dtype.kind == "c":
        first = (ops.real(a) < ops.real(b)) & ~ops.is_nan(ops.imag(a)) & ~ops.is_nan(ops.imag(b))
        return first | (ops.eq(ops.real(a), ops.real(b)) & compare(ops.imag(a), ops.imag(b)))
    if a.dtype == b.dtype:
        return compare(a, b)
    unsigned = compare(ops.convert(a, UINT64), ops.convert(b, UINT64))
    return (a < 0) | unsigned if a.dtype == INT64 else (b >= 0) & unsigned


@ufunc(np.equal)
def equal(a: Value, b: Value) -> Value:
    return ops.eq(a, b) if a.dtype == b.dtype else less(a, b, True) & less(b, a, True)


ufunc(np.not_equal)(lambda a, b: ~equal(a, b))
ufunc(np.less)(less)
ufunc(np.less_equal)(functools.partial(less, or_equal=True))
ufunc(np.greater)(lambda a, b: less(b, a))
ufunc(np.greater_equal)(lambda a, b: less(b, a, True))


@ufunc(np.maximum)
def maximum(a: Value, b: Value) -> Value:
    return ops.select(less(b, a, True) | ops.is_nan(a), a, b) if a.dtype.kind == "c" else ops.maximum(a, b)


@ufunc(np.minimum)
def minimum(a: Value, b: Value) -> Value:
    return ops.select(less(a, b, True) | ops.is_nan(a), a, b) if a.dtype.kind == "c" else ops.minimum(a, b)


def _ignoring_nan(extremum: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda a, b: ops.select(ops.is_nan(b), a, ops.select(ops.is_nan(a), b, extremum(a, b)))


ufunc(np.fmax)(_ignoring_nan(maximum))
ufunc(np.fmin)(_ignoring_nan(minimum))
