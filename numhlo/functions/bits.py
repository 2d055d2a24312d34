"""The ufuncs that work on the representation of a number: its bits, its exponent, its divisors."""

import numpy as np

from numhlo.functions.arithmetic import copysign, isfinite, isinf, signbit, trunc
from numhlo.functions.ufuncs import rounding_once, ufunc
from numhlo.ir import Value, ops
from numhlo.ir.dtypes import FLOAT16, FLOAT64, INT32, INT64


def _bits_of(x: Value) -> Value:
    return ops.bitcast(x, f"i{x.dtype.itemsize}")


def _magnitude(x: Value) -> Value:
    """As an unsigned integer, which also holds that of the most negative one."""
    return ops.convert(ops.abs_(x), f"u{x.dtype.itemsize}")


def _halves(x: Value) -> tuple[Value, Value]:
    """Two floats of at most 26 bits each, so that products of them are exact."""
    high = ops.bitcast((ops.bitcast(x, INT64) + 2**26) & -(2**27), FLOAT64)
    return high, x - high


def product_minus(a: Value, b: Value, near: Value) -> Value:
    """`a * b - near` without the rounding of the product, for float64 values that almost cancel."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return a_high * b_high - near + a_high * b_low + a_low * b_high + a_low * b_low


@ufunc(np.gcd)
def gcd(a: Value, b: Value) -> Value:
    def step(larger: Value, smaller: Value) -> list[Value]:
        done = ops.eq(smaller, 0)
        return [ops.select(done, larger, smaller), ops.select(done, 0, ops.rem(larger, smaller))]

    if not a.size:
        return a
    divisor, _ = ops.while_([_magnitude(a), _magnitude(b)], lambda _, rest: ops.any_(ops.ne(rest, 0)), step)
    return ops.convert(divisor, a.dtype)


@ufunc(np.lcm)
def lcm(a: Value, b: Value) -> Value:
    divisor = ops.maximum(_magnitude(gcd(a, b)), 1)
    return ops.convert(_magnitude(a) / divisor * _magnitude(b), a.dtype)


@ufunc(np.bitwise_count)
def bitwise_count(x: Value) -> Value:
    counts, width = _magnitude(x), 1
    while width < 8 * x.dtype.itemsize:  # neighbouring fields add up, into fields of twice the width
        alternate = (256**x.dtype.itemsize - 1) // (2**width + 1)
        counts = (counts & alternate) + (ops.shr(counts, width) & alternate)
        width *= 2
    return ops.bounded(ops.convert(counts, np.uint8), 0, width)


@ufunc(np.ldexp)
@rounding_once
def ldexp(x: Value, exponent: Value) -> Value:
    info = np.finfo(x.dtype)
    for _ in range(3):  # no fewer normal factors span the whole range
        part = ops.clamp(exponent, info.minexp, info.maxexp - 1)
        field = ops.convert(part, f"i{x.dtype.itemsize}") + (info.maxexp - 1)
        x, exponent = x * ops.bitcast(ops.shl(field, info.nmant), x.dtype), exponent - part
    return x


@ufunc(np.frexp)
@rounding_once
def frexp(x: Value) -> tuple[Value, Value]:
    info = np.finfo(x.dtype)
    is_denormal = ops.abs_(x) < info.tiny
    normal = ops.abs_(ops.select(is_denormal, x * 2.0**info.nmant, x))
    field = ops.convert(ops.shr(_bits_of(normal), info.nmant), INT32)
    exponent = ops.select(
        isfinite(x) & (field > 0), ops.select(is_denormal, field - info.nmant, field) + info.minexp, 0
    )
    return ldexp(x, -exponent), exponent


@ufunc(np.modf)
def modf(x: Value) -> tuple[Value, Value]:
    whole = trunc(x)
    return copysign(ops.select(isinf(x), 0, x - whole), x), whole


@ufunc(np.nextafter)
def nextafter(x: Value, target: Value) -> Value:
    size, wanted = (_bits_of(each) & np.iinfo(f"i{x.dtype.itemsize}").max for each in (x, target))
    outwards = (wanted > size) & ops.eq(signbit(x), signbit(target))
    sign_of_target = _bits_of(target) ^ wanted
    stepped = ops.select(ops.eq(size, 0), sign_of_target | 1, ops.select(outwards, _bits_of(x) + 1, _bits_of(x) - 1))
    arrived = ops.eq(_bits_of(x), _bits_of(target)) | ops.eq(size | wanted, 0)
    result = ops.select(arrived, target, ops.bitcast(stepped, x.dtype))
    return ops.select(ops.is_nan(x) | ops.is_nan(target), np.nan, result)


@ufunc(np.spacing)
def spacing(x: Value) -> Value:
    infinity = ops.full(x.shape, np.inf, x.dtype)
    target = infinity if x.dtype == FLOAT16 else ops.select(x < 0, -infinity, infinity)
    neighbour = nextafter(x, target)
    return ops.detach(ops.select(isinf(x), np.nan, ops.select(ops.eq(x, 0), neighbour, neighbour - x)))


@ufunc(np.heaviside)
def heaviside(x: Value, at_zero: Value) -> Value:
    return ops.select(ops.is_nan(x), x, ops.select(ops.eq(x, 0), at_zero, ops.convert(x > 0, x.dtype)))
