"""The formulas of the distributions, in their standard place and scale. A tail has a formula of its own."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.special as sc

from numhlo.libraries.scipy_special import incomplete_beta, student, student_log_density

Formula = Callable[..., Any]


class Law(NamedTuple):
    """Each formula takes a point or a probability, and then the shapes. `draw` takes a generator and a size first."""

    ends: Formula
    logpdf: Formula
    cdf: Formula
    sf: Formula
    ppf: Formula | None = None  # SciPy's own serves for a discrete law.
    isf: Formula | None = None
    draw: Formula | None = None  # By default, the quantile of a uniform number.
    logcdf: Formula | None = None
    logsf: Formula | None = None
    is_valid: Formula | None = None  # By default, every shape is positive.
    is_open: bool = False  # The density at an end is zero.


def _line(*shapes: Any) -> Any:
    return -np.inf, np.inf


def _ray(*shapes: Any) -> Any:
    return 0.0, np.inf


def _unit(*shapes: Any) -> Any:
    return 0.0, 1.0


def _normal(x: Any) -> Any:
    return -x * x / 2 - math.log(2 * math.pi) / 2


def _student_quantile(q: Any, df: Any) -> Any:
    return sc.stdtrit(df, q)


def _ratio_parts(x: Any, m: Any, n: Any) -> Any:
    return incomplete_beta(m / 2, n / 2, 1 / (1 + n / (m * x)), n / (n + m * x))


def _log_mass(a: Any, b: Any) -> Any:
    """Of the normal law between two points, from the tail that is nearer."""
    low, high = np.where(a > 0, -b, a), np.where(a > 0, -a, b)
    return sc.log_ndtr(high) + np.log(-np.expm1(sc.log_ndtr(low) - sc.log_ndtr(high)))


def _truncated_quantile(q: Any, rest: Any, a: Any, b: Any) -> Any:
    mass = np.exp(_log_mass(a, b))
    return np.where(sc.ndtr(a) + q * mass < 0.5, sc.ndtri(sc.ndtr(a) + q * mass), -sc.ndtri(sc.ndtr(-b) + rest * mass))


def _log_choose(n: Any, k: Any) -> Any:
    return -np.log1p(n) - sc.betaln(k + 1, n - k + 1)


def _is_probability(p: Any) -> Any:
    return (p >= 0) & (p <= 1)


CONTINUOUS = {
    "norm": Law(
        _line,
        _normal,
        lambda x: sc.ndtr(x),
        lambda x: sc.ndtr(-x),
        lambda q: sc.ndtri(q),
        lambda q: -sc.ndtri(q),
        lambda rng, size: rng.standard_normal(size),
        lambda x: sc.log_ndtr(x),
        lambda x: sc.log_ndtr(-x),
    ),
    "lognorm": Law(
        _ray,
        lambda x, s: _normal(np.log(x) / s) - np.log(s * x),
        lambda x, s: sc.ndtr(np.log(x) / s),
        lambda x, s: sc.ndtr(-np.log(x) / s),
        lambda q, s: np.exp(s * sc.ndtri(q)),
        lambda q, s: np.exp(-s * sc.ndtri(q)),
        lambda rng, size, s: np.exp(s * rng.standard_normal(size)),
        lambda x, s: sc.log_ndtr(np.log(x) / s),
        lambda x, s: sc.log_ndtr(-np.log(x) / s),
        is_open=True,
    ),
    "halfnorm": Law(
        _ray,
        lambda x: _normal(x) + math.log(2),
        lambda x: sc.erf(x / math.sqrt(2)),
        lambda x: 2 * sc.ndtr(-x),
        lambda q: math.sqrt(2) * sc.erfinv(q),
        lambda q: -sc.ndtri(q / 2),
        lambda rng, size: abs(rng.standard_normal(size)),
    ),
    "truncnorm": Law(
        lambda a, b: (a, b),
        lambda x, a, b: _normal(x) - _log_mass(a, b),
        lambda x, a, b: np.exp(_log_mass(a, x) - _log_mass(a, b)),
        lambda x, a, b: np.exp(_log_mass(x, b) - _log_mass(a, b)),
        lambda q, a, b: _truncated_quantile(q, 1 - q, a, b),
        lambda q, a, b: _truncated_quantile(1 - q, q, a, b),
        is_valid=lambda a, b: a < b,
    ),
    "uniform": Law(_unit, lambda x: 0 * x, lambda x: x, lambda x: 1 - x, lambda q: q, lambda q: 1 - q),
    "loguniform": Law(
        lambda a, b: (a, b),
        lambda x, a, b: -np.log(x) - np.log(np.log(b) - np.log(a)),
        lambda x, a, b: np.log(x / a) / (np.log(b) - np.log(a)),
        lambda x, a, b: np.log(b / x) / (np.log(b) - np.log(a)),
        lambda q, a, b: np.exp(np.log(a) + q * (np.log(b) - np.log(a))),
        lambda q, a, b: np.exp(np.log(b) - q * (np.log(b) - np.log(a))),
        is_valid=lambda a, b: (a > 0) & (b > a),
    ),
    "expon": Law(
        _ray,
        lambda x: -x,
        lambda x: -np.expm1(-x),
        lambda x: np.exp(-x),
        lambda q: -np.log1p(-q),
        lambda q: -np.log(q),
        lambda rng, size: rng.standard_exponential(size),
        logsf=lambda x: -x,
    ),
    "gamma": Law(
        _ray,
        lambda x, a: sc.xlogy(a - 1, x) - x - sc.gammaln(a),
        lambda x, a: sc.gammainc(a, x),
        lambda x, a: sc.gammaincc(a, x),
        lambda q, a: sc.gammaincinv(a, q),
        lambda q, a: sc.gammainccinv(a, q),
        lambda rng, size, a: rng.standard_gamma(a, size),
    ),
    "invgamma": Law(
        _ray,
        lambda x, a: -(a + 1) * np.log(x) - sc.gammaln(a) - 1 / x,
        lambda x, a: sc.gammaincc(a, 1 / x),
        lambda x, a: sc.gammainc(a, 1 / x),
        lambda q, a: 1 / sc.gammainccinv(a, q),
        lambda q, a: 1 / sc.gammaincinv(a, q),
        is_open=True,
    ),
    "chi2": Law(
        _ray,
        lambda x, df: sc.xlogy(df / 2 - 1, x) - x / 2 - sc.gammaln(df / 2) - df * math.log(2) / 2,
        lambda x, df: sc.gammainc(df / 2, x / 2),
        lambda x, df: sc.gammaincc(df / 2, x / 2),
        lambda q, df: 2 * sc.gammaincinv(df / 2, q),
        lambda q, df: 2 * sc.gammainccinv(df / 2, q),
        lambda rng, size, df: rng.chisquare(df, size),
    ),
    "beta": Law(
        _unit,
        lambda x, a, b: sc.xlogy(a - 1, x) + sc.xlog1py(b - 1, -x) - sc.betaln(a, b),
        lambda x, a, b: incomplete_beta(a, b, x, 1 - x)[0],
        lambda x, a, b: incomplete_beta(a, b, x, 1 - x)[1],
        lambda q, a, b: sc.betaincinv(a, b, q),
        lambda q, a, b: sc.betainccinv(a, b, q),
        lambda rng, size, a, b: rng.beta(a, b, size),
    ),
    "t": Law(
        _line,
        lambda x, df: student_log_density(df, x),
        lambda x, df: student(df, x),
        lambda x, df: student(df, -x),
        _student_quantile,
        lambda q, df: -_student_quantile(q, df),
        lambda rng, size, df: rng.standard_t(df, size),
    ),
    "f": Law(
        _ray,
        lambda x, m, n: (
            (n * np.log(n) + m * np.log(m) - (m + n) * np.log(n + m * x)) / 2
            + sc.xlogy(m / 2 - 1, x)
            - sc.betaln(m / 2, n / 2)
        ),
        lambda x, m, n: _ratio_parts(x, m, n)[0],
        lambda x, m, n: _ratio_parts(x, m, n)[1],
        lambda q, m, n: n * sc.betaincinv(m / 2, n / 2, q) / (m * sc.betainccinv(n / 2, m / 2, q)),
        lambda q, m, n: n * sc.betainccinv(m / 2, n / 2, q) / (m * sc.betaincinv(n / 2, m / 2, q)),
        lambda rng, size, m, n: rng.f(m, n, size),
    ),
    "cauchy": Law(
        _line,
        lambda x: -math.log(math.pi) - 2 * np.log(np.hypot(1, x)),
        lambda x: np.arctan2(1, -x) / np.pi,
        lambda x: np.arctan2(1, x) / np.pi,
        lambda q: np.where(
            abs(q - 0.5) < 0.25,
            np.tan(np.pi * (q - 0.5)),
            np.where(q < 0.5, -1 / np.tan(np.pi * q), 1 / np.tan(np.pi * (1 - q))),
        ),
        lambda q: np.where(
            abs(q - 0.5) < 0.25,
            np.tan(np.pi * (0.5 - q)),
            np.where(q < 0.5, 1 / np.tan(np.pi * q), -1 / np.tan(np.pi * (1 - q))),
        ),
    ),
    "halfcauchy": Law(
        _ray,
        lambda x: math.log(2 / math.pi) - np.log1p(x * x),
        lambda x: 2 / np.pi * np.arctan(x),
        lambda x: 2 / np.pi * np.arctan2(1, x),
        lambda q: np.tan(np.pi / 2 * q),
        lambda q: 1 / np.tan(np.pi / 2 * q),
    ),
    "laplace": Law(
        _line,
        lambda x: np.log(np.exp(-abs(x)) / 2),
        lambda x: np.where(x > 0, 1 - np.exp(-x) / 2, np.exp(x) / 2),
        lambda x: np.where(x < 0, 1 - np.exp(x) / 2, np.exp(-x) / 2),
        lambda q: np.where(q > 0.5, -np.log(2 * (1 - q)), np.log(2 * q)),
        lambda q: np.where(q > 0.5, np.log(2 * (1 - q)), -np.log(2 * q)),
        lambda rng, size: rng.laplace(0, 1, size),
    ),
    "logistic": Law(
        _line,
        lambda x: sc.log_expit(x) + sc.log_expit(-x),
        lambda x: sc.expit(x),
        lambda x: sc.expit(-x),
        lambda q: sc.logit(q),
        lambda q: -sc.logit(q),
        lambda rng, size: rng.logistic(0, 1, size),
        lambda x: sc.log_expit(x),
        lambda x: sc.log_expit(-x),
    ),
    "gumbel_r": Law(
        _line,
        lambda x: -x - np.exp(-x),
        lambda x: np.exp(-np.exp(-x)),
        lambda x: -np.expm1(-np.exp(-x)),
        lambda q: -np.log(-np.log(q)),
        lambda q: -np.log(-np.log1p(-q)),
        logcdf=lambda x: -np.exp(-x),
    ),
    "weibull_min": Law(
        _ray,
        lambda x, c: np.log(c) + sc.xlogy(c - 1, x) - x**c,
        lambda x, c: -np.expm1(-(x**c)),
        lambda x, c: np.exp(-(x**c)),
        lambda q, c: (-np.log1p(-q)) ** (1 / c),
        lambda q, c: (-np.log(q)) ** (1 / c),
        logsf=lambda x, c: -(x**c),
    ),
    "pareto": Law(
        lambda b: (1.0, np.inf),
        lambda x, b: np.log(b) - (b + 1) * np.log(x),
        lambda x, b: -np.expm1(-b * np.log(x)),
        lambda x, b: x**-b,
        lambda q, b: (1 - q) ** (-1 / b),
        lambda q, b: q ** (-1 / b),
    ),
    "rayleigh": Law(
        _ray,
        lambda x: np.log(x) - x * x / 2,
        lambda x: -np.expm1(-x * x / 2),
        lambda x: np.exp(-x * x / 2),
        lambda q: np.sqrt(-2 * np.log1p(-q)),
        lambda q: np.sqrt(-2 * np.log(q)),
        lambda rng, size: np.sqrt(rng.chisquare(2, size)),
        logsf=lambda x: -x * x / 2,
        is_open=True,
    ),
}

DISCRETE = {
    "poisson": Law(
        _ray,
        lambda k, mu: sc.xlogy(k, mu) - sc.gammaln(k + 1) - mu,
        lambda k, mu: sc.gammaincc(k + 1, mu),
        lambda k, mu: sc.gammainc(k + 1, mu),
        draw=lambda rng, size, mu: rng.poisson(mu, size),
        is_valid=lambda mu: mu >= 0,
    ),
    "binom": Law(
        lambda n, p: (0.0, n),
        lambda k, n, p: _log_choose(n, k) + sc.xlogy(k, p) + sc.xlog1py(n - k, -p),
        lambda k, n, p: incomplete_beta(k + 1, n - k, p, 1 - p)[1],
        lambda k, n, p: incomplete_beta(k + 1, n - k, p, 1 - p)[0],
        draw=lambda rng, size, n, p: rng.binomial(np.asarray(n).astype(int)[()], p, size),
        is_valid=lambda n, p: (n >= 0) & (n == np.floor(n)) & _is_probability(p),
    ),
    "bernoulli": Law(
        _unit,
        lambda k, p: sc.xlogy(k, p) + sc.xlog1py(1 - k, -p),
        lambda k, p: 1 - p + 0 * k,
        lambda k, p: p + 0 * k,
        draw=lambda rng, size, p: rng.binomial(1, p, size),
        is_valid=_is_probability,
    ),
    "geom": Law(
        lambda p: (1.0, np.inf),
        lambda k, p: sc.xlog1py(k - 1, -p) + np.log(p),
        lambda k, p: -np.expm1(k * np.log1p(-p)),
        lambda k, p: np.exp(k * np.log1p(-p)),
        draw=lambda rng, size, p: rng.geometric(p, size),
        logsf=lambda k, p: k * np.log1p(-p),
        is_valid=lambda p: (p > 0) & (p <= 1),
    ),
    "nbinom": Law(
        _ray,
        lambda k, n, p: sc.gammaln(n + k) - sc.gammaln(k + 1) - sc.gammaln(n) + n * np.log(p) + sc.xlog1py(k, -p),
        lambda k, n, p: incomplete_beta(n, k + 1, p, 1 - p)[0],
        lambda k, n, p: incomplete_beta(n, k + 1, p, 1 - p)[1],
        draw=lambda rng, size, n, p: rng.negative_binomial(n, p, size),
        is_valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    ),
}
