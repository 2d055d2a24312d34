"""Gamma and Bessel functions on graph values, which NumPy, `math` and SciPy share."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from numhlo.functions.arithmetic import isinf
from numhlo.ir import Value, linalg, ops

LARGEST_FACTORIAL = 170  # that a float64 holds
BESSEL_SERIES_LIMIT = 20  # beyond it, the asymptotic series reaches full precision


def power_series(x: Value, coefficients: Sequence[float]) -> Value:
    """The lowest power comes first."""
    highest = ops.full(x.shape, coefficients[-1], x.dtype)
    return functools.reduce(lambda total, term: total * x + term, coefficients[-2::-1], highest)


def corrected(estimate: Value, wherever: Value, exact: Value | float) -> Value:
    """The exact value, with the derivative of the estimate."""
    return estimate - ops.select(wherever, ops.detach(estimate - exact), 0)


def with_series(value: Value, x: Value, coefficients: Sequence[float], radius: float) -> Value:
    """`value`, with the derivatives of a series near zero, where those of a quotient would cancel."""
    near = ops.abs_(x) < radius
    return linalg.surrogate(value, ops.select(near, power_series(ops.select(near, x, 0), coefficients), value))


def is_pole(x: Value) -> Value:
    """Of the gamma function."""
    return (x <= 0) & ops.eq(x, ops.floor(x))


def log_gamma(x: Value) -> Value:
    tiny = ops.abs_(x) < 1e-20
    estimate = corrected(ops.lgamma(x), ops.eq(x, 1) | ops.eq(x, 2), 0)
    return ops.select(is_pole(x), np.inf, ops.select(tiny, -ops.log(ops.abs_(ops.select(tiny, x, 1))), estimate))


def gamma_sign(x: Value) -> Value:
    return 1 - 2 * ops.convert((x < 0) & ops.ne(ops.rem(ops.floor(x), 2), 0), x.dtype)


def gamma(x: Value) -> Value:
    """Of float64 values. It is NaN at the negative poles."""
    factorials = ops.constant([float(math.factorial(n)) for n in range(LARGEST_FACTORIAL + 1)])
    whole = ops.eq(x, ops.floor(x)) & (x > 0) & (x <= LARGEST_FACTORIAL + 1)
    result = corrected(gamma_sign(x) * ops.exp(log_gamma(x)), whole, ops.gather(factorials, [ops.as_index(x) - 1]))
    return ops.select(is_pole(x), ops.select(ops.eq(x, 0), 1 / ops.detach(x), np.nan), result)


def reciprocal_gamma(x: Value) -> Value:
    """Of float64 values. The reflection formula has the derivatives at its zeros and near them."""
    is_low = x < 0.5
    low, high = ops.select(is_low, x, 0), ops.select(is_low, 1, x)
    nearest = ops.rint(low)
    sine = ops.sin((low - nearest) * math.pi) * (1 - 2 * ops.abs_(ops.rem(nearest, 2)))
    formula = ops.select(is_low, gamma(1 - low) * sine / math.pi, ops.exp(-log_gamma(high)))
    return linalg.surrogate(ops.select(is_pole(x), 0, 1 / gamma(ops.select(is_pole(x), 1, x))), formula)


def hankel_coefficients(order: int, count: int) -> list[float]:
    """Of the powers of 1 / x, in the expansions of the Bessel functions for large x."""
    return [
        math.prod(4 * order**2 - (2 * j - 1) ** 2 for j in range(1, k + 1)) / (math.factorial(k) * 8**k)
        for k in range(count)
    ]


def modified_bessel(order: int, x: Value, scaled: bool = False) -> Value:
    """Of the first kind and of order 0 or 1. Scaling divides it by exp(abs(x))."""
    size = ops.abs_(x)
    is_small = size <= BESSEL_SERIES_LIMIT
    small, large = ops.select(is_small, x, 0), ops.select(is_small, BESSEL_SERIES_LIMIT, size)
    terms = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(38)]
    near = power_series(small * small / 4, terms)
    far = power_series(-1 / large, hankel_coefficients(order, 24)) / ops.sqrt(2 * math.pi * large)
    if order:
        near, far = near * small / 2, ops.select(x < 0, -far, far)
    if scaled:
        return ops.select(is_small, near * ops.exp(-ops.abs_(small)), far)
    return ops.select(is_small, near, ops.select(isinf(x), np.nan, far * ops.exp(large)))
