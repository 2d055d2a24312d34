"""`scipy.special`: error, gamma and Bessel functions, and those of statistics and machine learning."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

from numhlo.functions import special
from numhlo.functions.arithmetic import isfinite, isinf, signbit
from numhlo.functions.scipy import _distributions as distributions
from numhlo.functions.special import gamma_sign, is_pole, log_gamma
from numhlo.functions.ufuncs import ufunc
from numhlo.ir import Value, dtypes, linalg, ops
from numhlo.ir.dtypes import FLOAT64
from numhlo.tracer.broadcasting import map_elements
from numhlo.tracer.state import refusal
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import TracedArray, as_array, concrete, result_type

Rule = Callable[..., Value]
BESSEL_QUADRATURE_LIMIT = 25


def _real(*names: str, wide: bool = False) -> Callable[[Rule], Rule]:
    """Register a rule for real arguments. A wide one loses digits, so it always works in float64."""

    def register(rule: Rule) -> Rule:
        def on_reals(*inputs: Value) -> Value:
            if any(x.dtype.kind == "c" for x in inputs):
                raise refusal(f"`scipy.special.{names[0]}` of complex numbers is not supported.")
            dtype = inputs[-1].dtype
            return ops.convert(rule(*(ops.convert(x, FLOAT64 if wide else dtype) for x in inputs)), dtype)

        ufunc(*{getattr(scipy.special, name) for name in names})(on_reals)
        return rule

    return register


_real("erf")(ops.erf)
_real("erfc")(ops.erfc)
_real("erfinv")(ops.erfinv)
_real("erfcx", wide=True)(distributions.scaled_erfc)
_real("erfcinv", wide=True)(lambda y: distributions.normal_quantile(y / 2) * -math.sqrt(0.5))
_real("ndtr")(distributions.normal_cdf)
_real("log_ndtr", wide=True)(distributions.normal_log_cdf)
_real("ndtri", wide=True)(distributions.normal_quantile)
_real("gammainc", wide=True)(lambda a, x: distributions.incomplete_gamma(a, x)[0])
_real("gammaincc", wide=True)(lambda a, x: distributions.incomplete_gamma(a, x)[1])
_real("gamma", wide=True)(special.gamma)
_real("gammaln", wide=True)(lambda x: ops.select(isinf(x), x, log_gamma(x)))
_real("loggamma", wide=True)(lambda x: ops.select(x < 0, np.nan, log_gamma(x)))
_real("rgamma", wide=True)(special.reciprocal_gamma)
_real("betaln", wide=True)(distributions.log_beta)
_real("i0", wide=True)(lambda x: special.modified_bessel(0, x))
_real("i1", wide=True)(lambda x: special.modified_bessel(1, x))
_real("i0e", wide=True)(lambda x: special.modified_bessel(0, x, scaled=True))
_real("i1e", wide=True)(lambda x: special.modified_bessel(1, x, scaled=True))
_real("expm1")(ops.expm1)
_real("log1p")(ops.log1p)
_real("cbrt")(ops.cbrt)
_real("exp2")(lambda x: ops.power(2, x))
_real("exp10")(lambda x: ops.power(10, x))


@_real("exprel")
def exprel(x: Value) -> Value:
    quotient = ops.select(ops.eq(x, 0), 1, ops.expm1(x) / ops.select(ops.eq(x, 0), 1, x))
    terms = [1 / math.factorial(k + 1) for k in range(16)]
    return special.with_series(ops.select(ops.eq(x, np.inf), x, quotient), x, terms, 0.5)


@_real("digamma", "psi", wide=True)
def digamma(x: Value) -> Value:
    at_zero = ops.select(signbit(x), ops.full(x.shape, np.inf, x.dtype), -np.inf)
    return ops.select(ops.eq(x, 0), at_zero, ops.polygamma(x, 0))


@_real("beta", wide=True)
def beta(a: Value, b: Value) -> Value:
    sign = ops.select(is_pole(a) | is_pole(b), 1, gamma_sign(a) * gamma_sign(b) * gamma_sign(a + b))
    cancelling = (is_pole(a) ^ is_pole(b)) & is_pole(a + b)  # then the other argument is a positive integer
    alternating = 1 - 2 * ops.rem(ops.maximum(a, b), 2)
    value = ops.select(cancelling, alternating, sign) * ops.exp(distributions.log_beta(a, b))
    # Around the zeros, where `a + b` is a pole, the logarithm has no derivative to give.
    near = (a + b < 0.25) & (ops.abs_(a + b - ops.rint(a + b)) < 0.01) & ~is_pole(a) & ~is_pole(b)
    a, b = ops.select(near, a, 1), ops.select(near, b, 1)
    product = special.gamma(a) * special.reciprocal_gamma(a + b) * special.gamma(b)
    return linalg.surrogate(value, ops.select(near & isfinite(product), product, value))


def _bessel(order: int, x: Value) -> Value:
    """Of the first kind. The midpoint rule on Bessel's integral converges exponentially."""
    size = ops.abs_(x)
    large = ops.select(size < BESSEL_QUADRATURE_LIMIT, BESSEL_QUADRATURE_LIMIT, size)
    sines = [math.sin((k + 0.5) * math.pi / 32) for k in range(16)]
    near = sum(ops.sin(x * sine) * sine if order else ops.cos(x * sine) for sine in sines) / len(sines)
    terms, angle = special.hankel_coefficients(order, 20), large - (2 * order + 1) * math.pi / 4
    even, odd = (special.power_series(-1 / (large * large), terms[first::2]) for first in (0, 1))
    far = ops.sqrt(2 / math.pi / large) * (even * ops.cos(angle) - odd / large * ops.sin(angle))
    return ops.select(size < BESSEL_QUADRATURE_LIMIT, near, ops.select(x < 0, -far, far) if order else far)


_real("j0", wide=True)(lambda x: _bessel(0, x))
_real("j1", wide=True)(lambda x: _bessel(1, x))


def _minus_size(x: Value) -> Value:
    """`-abs(x)`, with the derivative at zero of the side that `x >= 0` takes."""
    return ops.select(x >= 0, -x, x)


@_real("expit")
def expit(x: Value) -> Value:
    small = ops.exp(_minus_size(x))
    return ops.select(x >= 0, 1, small) / (1 + small)


@_real("log_expit")
def log_expit(x: Value) -> Value:
    return ops.select(x >= 0, 0, x) - ops.log1p(ops.exp(_minus_size(x)))


@_real("logit")
def logit(p: Value) -> Value:
    return ops.select(ops.abs_(p - 0.5) < 0.2, ops.log1p((2 * p - 1) / (1 - p)), ops.log(p / (1 - p)))


def _times_logarithm(logarithm: Rule, lowest: int) -> Rule:
    def rule(x: Value, y: Value) -> Value:
        return x * logarithm(ops.select(ops.eq(x, 0) & ((y <= lowest) | isinf(y)), lowest + 1, y))

    return rule


xlogy = _real("xlogy")(_times_logarithm(ops.log, 0))
_real("xlog1py")(_times_logarithm(ops.log1p, -1))
_real("entr")(lambda x: ops.select(x < 0, -np.inf, 0 - xlogy(x, x)))


def _divergence(x: Value, y: Value, inside: Rule, at_zero: Any) -> Value:
    positive = (x > 0) & (y > 0)
    edge = ops.select(ops.eq(x, 0) & (y >= 0), at_zero, ops.select(ops.is_nan(x) | ops.is_nan(y), x + y, np.inf))
    return ops.select(positive, inside(ops.select(positive, x, 1), ops.select(positive, y, 1)), edge)


def _relative_entropy(x: Value, y: Value) -> Value:
    close = (x > y / 2) & (x < y * 2)
    return x * ops.select(close, ops.log1p((x - y) / y), ops.log(x) - ops.log(y))


_real("rel_entr", wide=True)(lambda x, y: _divergence(x, y, _relative_entropy, 0))
_real("kl_div", wide=True)(lambda x, y: _divergence(x, y, lambda x, y: x * ops.log(x / y) - x + y, y))


@_real("huber")
def huber(delta: Value, r: Value) -> Value:
    size = ops.abs_(r)
    return ops.select(delta < 0, np.inf, ops.select(size <= delta, r * r / 2, delta * (size - delta / 2)))


def _choose(n: Value, k: Value) -> Value:
    """For 0 <= k <= n."""
    estimate = ops.exp(-distributions.log_beta(k + 1, n - k + 1)) / (n + 1)
    fewer = ops.minimum(k, n - k)
    exact = ops.eq(n, ops.floor(n)) & ops.eq(k, ops.floor(k)) & (estimate < 2.0**53) & isfinite(n)
    # Each partial product is itself a binomial coefficient, and none that is below 2**53 needs more factors.
    (product,) = ops.repeat(
        28,
        [ops.full(n.shape, 1, np.uint64)],
        lambda trip, product: [_next_binomial(product, ops.convert(n, np.uint64), trip, fewer)],
    )
    return special.corrected(estimate, exact, ops.convert(product, FLOAT64))


def _next_binomial(previous: Value, n: Value, trip: Value, last: Value) -> Value:
    k = ops.convert(trip, np.uint64)
    return ops.select(ops.convert(trip, FLOAT64) < last, previous * (n - k) / (k + 1), previous)


@implements(scipy.special.comb, padded=True)
def comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Any:
    if exact or repetition:
        return scipy.special.comb(*concrete((N, k)), exact=exact, repetition=repetition)
    dtype = scipy.special.comb(*(np.ones(1, as_array(x).dtype) for x in (N, k))).dtype

    def rule(n: Value, k: Value) -> Value:
        return ops.convert(ops.select((k >= 0) & (k <= n), _choose(n, k), 0), dtype)

    return map_elements(rule, [N, k], [FLOAT64, FLOAT64])[0][()]


@implements(scipy.special.factorial, padded=True)
def factorial(n: Any, exact: bool = False) -> Any:
    if exact or as_array(n).dtype.kind not in "iuf":
        return scipy.special.factorial(concrete(n), exact)
    return map_elements(lambda x: ops.select(x < 0, 0, special.gamma(x + 1)), [n], [FLOAT64])[0][()]


@implements(scipy.special.polygamma, padded=True)
def polygamma(n: Any, x: Any) -> TracedArray:
    order = operator.index(concrete(n, "The order of `polygamma`"))
    dtype = scipy.special.polygamma(order, np.ones(1, as_array(x).dtype)).dtype
    if order < 0 or dtype.kind == "c":
        raise refusal("`scipy.special.polygamma` needs real arguments, and an order that is not negative.")
    return as_array(map_elements(lambda x: ops.polygamma(x, order) if order else digamma(x), [x], [FLOAT64])[0], dtype)


def _peak(x: TracedArray, axis: Any) -> TracedArray:
    """A shift that keeps the exponentials in range. It cancels, so it needs no derivative."""
    peak = as_array(x.max(axis, keepdims=True))
    return map_elements(ops.detach, [peak], [peak.dtype])[0]


def _finite_peak(x: TracedArray, axis: Any) -> Any:
    peak = _peak(x, axis)
    return np.where(np.isfinite(peak), peak, 0)


@implements(scipy.special.softmax, padded=True)
def softmax(x: Any, axis: Any = None) -> Any:
    powers = np.exp(as_array(x) - _peak(as_array(x), axis))
    return powers / powers.sum(axis, keepdims=True)


@implements(scipy.special.log_softmax, padded=True)
def log_softmax(x: Any, axis: Any = None) -> Any:
    shifted = as_array(x) - _finite_peak(as_array(x), axis)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@implements(scipy.special.logsumexp, padded=True)
def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False) -> Any:
    dtype = result_type(a, 1.0) if b is None else result_type(a, b, 1.0)
    if dtypes.kind(dtype) == "c":
        raise refusal("`scipy.special.logsumexp` of complex numbers is not supported.")
    x: Any = apply(np.atleast_1d, as_array(a, dtype))
    if b is not None:
        b, every = as_array(b, dtype), x
        x = np.where(b == 0, -np.inf, x)
    peak = as_array(x.max(axis, keepdims=True, initial=-np.inf))
    shift = map_elements(lambda peak: ops.select(isfinite(peak), ops.detach(peak), 0), [peak], [dtype])[0]
    terms: Any = np.exp(x - shift)
    if b is not None:  # a weight of zero has a derivative too
        powers = np.exp(every - shift)
        terms = b * np.where(np.isfinite(powers), powers, terms)
    # Apart from the largest terms, the rest keeps its digits however small it is.
    largest, rest = (apply(np.where, part, terms, 0).sum(axis, keepdims=keepdims) for part in (x == peak, x != peak))
    total = largest + rest
    dominant = abs(rest) < abs(largest) / 2
    main = np.where(dominant, largest, total)
    logarithm = np.log(abs(main)) + np.log1p(np.where(dominant, rest, 0) / np.where(dominant, largest, 1))
    result = logarithm + shift.sum(axis, keepdims=keepdims)
    return (result, np.sign(total)) if return_sign else np.where(total < 0, np.nan, result)[()]


if hasattr(scipy.special, "softplus"):  # since SciPy 1.15
    implements(scipy.special.softplus, padded=True)(lambda x, **options: apply(np.logaddexp, 0, x, **options))
