"""The functions behind the normal, gamma and beta distributions, on graph values. Most need float64."""

import math

import numpy as np

from numhlo.functions.arithmetic import isfinite
from numhlo.functions.special import is_pole, log_gamma, power_series
from numhlo.ir import Value, ops
from numhlo.tracer.state import give_up_if

ROOT_HALF = math.sqrt(0.5)
ERFC_LIMIT = 12  # from here on, the asymptotic series of erfc reaches full precision
STIRLING_LIMIT = 30
MOST_TERMS = 4000


def scaled_erfc(x: Value) -> Value:
    """`exp(x * x) * erfc(x)`."""
    is_large = x > ERFC_LIMIT
    small, large = ops.select(is_large, 0, x), ops.select(is_large, x, ERFC_LIMIT)
    terms = [math.prod(range(1, 2 * k, 2)) for k in range(12)]
    far = power_series(-0.5 / (large * large), terms) / (large * math.sqrt(math.pi))
    return ops.select(is_large, far, ops.exp(small * small) * ops.erfc(small))


def normal_cdf(x: Value) -> Value:
    return ops.erfc(x * -ROOT_HALF) / 2


def normal_log_cdf(x: Value) -> Value:
    is_low = x < -1
    low, high = ops.select(is_low, x, -1), ops.select(is_low, -1, x)
    return ops.select(is_low, ops.log(scaled_erfc(low * -ROOT_HALF) / 2) - low * low / 2, ops.log1p(-normal_cdf(-high)))


def normal_quantile(p: Value) -> Value:
    """In the tails, where `2 * p - 1` has lost the digits of p, by Newton's method on the logarithm."""
    nearer = ops.minimum(p, 1 - p)
    in_tail = (nearer < 1e-3) & (nearer > 0)
    target = ops.log(ops.select(in_tail, nearer, 1e-3))

    def improve(trip: Value, z: Value) -> list[Value]:
        scaled = scaled_erfc(z * -ROOT_HALF)
        return [z - (ops.log(scaled / 2) - z * z / 2 - target) * scaled * math.sqrt(math.pi / 2)]

    (tail,) = ops.repeat(3, [-ops.sqrt(-2 * target - ops.log(-4 * math.pi * target))], improve)
    centre = ops.erfinv(2 * ops.select(in_tail, 0.5, p) - 1) * math.sqrt(2)
    return ops.select(in_tail, ops.select(p < 0.5, tail, -tail), ops.select(nearer < 0, np.nan, centre))


def _stirling_rest(x: Value) -> Value:
    """What `log_gamma` has beyond `(x - 1/2) log(x) - x + log(2 pi) / 2`."""
    return power_series(1 / (x * x), [1 / 12, -1 / 360, 1 / 1260, -1 / 1680]) / x


def log_beta(a: Value, b: Value) -> Value:
    low, high = ops.select(a < b, a, b), ops.select(a < b, b, a)
    cancelling = is_pole(low) & (high > 0) & is_pole(a + b) & isfinite(low)  # two poles, whose ratio is finite
    low = ops.select(cancelling, 1 - a - b, low)
    is_large = (high > STIRLING_LIMIT) & (low > 0) & isfinite(high)  # where the two large logarithms cancel
    x, y = ops.select(is_large, high, STIRLING_LIMIT), ops.select(is_large, low, 1)
    drop = y - (x - 0.5) * ops.log1p(y / x) - y * ops.log(x + y) + _stirling_rest(x) - _stirling_rest(x + y)
    result = log_gamma(low) + ops.select(is_large, drop, log_gamma(high) - log_gamma(low + high))
    return ops.select(is_pole(low) | is_pole(high), np.inf, result)


def incomplete_gamma(a: Value, x: Value) -> tuple[Value, Value]:
    """The regularised lower and upper parts: by a series below the peak, and above it by a continued fraction."""
    ordinary = (a > 0) & (x > 0) & isfinite(a) & isfinite(x)
    shape, at = ops.select(ordinary, a, 1), ops.select(ordinary, x, 1)
    give_up_if((shape > 1e5) & (ops.abs_(at - shape) < shape / 2), ValueError, "compiled `gammainc` needs a <= 1e5")
    is_low = at < shape + 1
    count = ops.as_index(ops.reduce(120 + 10 * ops.sqrt(ops.minimum(ops.detach(shape), 1e5)), "max"))

    def inwards(trip: Value, series: Value, fraction: Value) -> list[Value]:
        k = ops.convert(count - trip, a.dtype)
        below, above = ops.select(is_low, at, 0), ops.select(is_low, shape + 1, at)
        return [1 + series * below / (shape + k), above + 2 * k - 1 - shape + k * (shape - k) / fraction]

    series, fraction = ops.repeat(ops.bounded(count, 0, MOST_TERMS), [at * 0 + 1, at + 2 * MOST_TERMS], inwards)
    large = ops.maximum(shape, STIRLING_LIMIT)
    offset = (at - large) / large
    by_stirling = large * (ops.log(at / large) - offset) + ops.log(large / (2 * math.pi)) / 2 - _stirling_rest(large)
    front = ops.exp(ops.select(shape > STIRLING_LIMIT, by_stirling, shape * ops.log(at) - at - log_gamma(shape)))
    part = front * ops.select(is_low, series / shape, 1 / fraction)
    undefined = ~((a >= 0) & (x >= 0)) | ops.eq(a, x)
    limit = ops.select(undefined, np.nan, ops.convert(x > a, a.dtype))
    lower, upper = ops.select(is_low, part, 1 - part), ops.select(is_low, 1 - part, part)
    return ops.select(ordinary, lower, limit), ops.select(ordinary, upper, 1 - limit)
