"""Polynomials. NumPy's main namespace has the highest power first, and `numpy.polynomial` the lowest."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev, legendre, polynomial

from numhlo import thresholds
from numhlo.functions import arithmetic
from numhlo.functions.arguments import raise_if
from numhlo.ir import Value, dtypes, ops
from numhlo.ir.dtypes import FLOAT64, INT64
from numhlo.tracer.broadcasting import stretch
from numhlo.tracer.state import give_up_if, refusal
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import TracedArray, as_array, as_operand, concrete, new_array, new_result, weak_type


def _count(n: Any, purpose: str) -> int:
    count = int(concrete(n, purpose))
    if count < 0:
        raise ValueError(f"{purpose} must not be negative")
    return count


def _vector(coefficients: Any) -> TracedArray:
    vector = apply(np.atleast_1d, coefficients)
    if vector.ndim != 1:
        raise ValueError("Polynomial must be 1d only.")
    return vector


@implements(np.polyval, padded=True)
def polyval(p: Any, x: Any) -> Any:
    terms, at = as_array(p).unpadded(), as_array(x)
    if terms.ndim != 1 or len(terms) <= thresholds.UNROLLED_POLYNOMIAL_TERMS:
        total: Any = np.zeros_like(at)
        for term in terms:
            total = total * at + term
        return total
    dtype = np.result_type(terms.dtype, at.dtype)
    coefficients, points = as_array(terms, dtype).value, stretch(as_array(at, dtype), at.bounds)

    def step(trip: Value, total: Value) -> list[Value]:
        term = ops.reshape(ops.dynamic_slice(coefficients, [trip], (1,)), ())
        return [arithmetic.add(arithmetic.multiply(total, points), term)]

    return new_result(ops.repeat(len(terms), [ops.zeros(points.type)], step)[0], at.lengths)


def _aligned(combine: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def aligned(a1: Any, a2: Any) -> Any:
        a, b = _vector(a1), _vector(a2)
        return combine(*(new_array(ops.pad(x.value, [max(len(a), len(b)) - len(x)], [0])) for x in (a, b)))

    return aligned


implements(np.polyadd)(_aligned(operator.add))
implements(np.polysub)(_aligned(operator.sub))


def _without_leading_zeros(p: TracedArray) -> TracedArray:
    if p.value.known is not None:
        return as_array(np.poly1d(p.value.known).coeffs)
    if len(p) > 1:
        give_up_if(as_array(p[0] == 0).value, ValueError, "a leading coefficient of zero changes the result's length")
    return p


@implements(np.polymul)
def polymul(a1: Any, a2: Any) -> Any:
    return apply(np.convolve, *(_without_leading_zeros(_vector(x)) for x in (a1, a2)))


@implements(np.polydiv)
def polydiv(u: Any, v: Any) -> Any:
    dividend, divisor = _vector(u) + 0.0, _vector(v) + 0.0
    rest = apply(np.array, dividend, np.result_type(dividend.dtype, divisor.dtype))
    steps = len(dividend) - len(divisor) + 1
    quotient = apply(np.zeros, max(steps, 1), rest.dtype)
    for step in range(steps):
        quotient[step] = 1.0 / divisor[0] * rest[step]
        rest[step : step + len(divisor)] -= quotient[step] * divisor
    significant = ~np.isclose(rest, 0)
    significant[-1] = True
    return quotient, rest[significant.argmax() :]


@implements(np.polyder)
def polyder(p: Any, m: Any = 1) -> Any:
    terms = as_array(p)
    for _ in range(_count(m, "The order of a derivative")):
        terms = terms[:-1] * np.arange(len(terms) - 1, 0, -1)
    return terms


@implements(np.polyint)
def polyint(p: Any, m: Any = 1, k: Any = None) -> Any:
    terms, order = as_array(p), _count(m, "The order of an integral")
    constants = _vector(0.0 if k is None else k)
    if len(constants) != 1 and len(constants) < order:
        raise ValueError("k must be a scalar or a rank-1 array of length 1 or >m.")
    for step in range(order):
        constant = constants * np.ones(1) if len(constants) == 1 and order > 1 else constants[step : step + 1]
        terms = apply(np.concatenate, [terms / np.arange(len(terms), 0, -1), constant])
    return terms


def _powers(x: TracedArray, count: int) -> TracedArray:
    """The powers from zero up, along a new last axis."""
    shape = (*x.bounds, count)
    factors = ops.select(ops.iota(shape, x.ndim) > 0, ops.broadcast(x.padded, shape, range(x.ndim)), 1)
    return new_array(ops.cumulative(factors, "mul", x.ndim), x.lengths and (*x.lengths, None))


@implements(np.vander, padded=True)
def vander(x: Any, N: Any = None, increasing: bool = False) -> TracedArray:
    points = as_array(x)
    if points.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    count = len(points) if N is None else _count(N, "The number of columns")
    powers = _powers(as_array(points, np.promote_types(points.dtype, INT64)), count)
    return powers if increasing else powers[:, ::-1].copy()


@implements(polynomial.polyvander, padded=True)
def polyvander(x: Any, deg: Any) -> TracedArray:
    points = apply(np.atleast_1d, x) + 0.0
    powers = _powers(points, _count(operator.index(deg), "The degree") + 1)
    powers[..., 0] = points * 0 + 1
    return powers


@implements(np.poly)
def poly(seq_of_zeros: Any) -> Any:
    zeros = as_array(seq_of_zeros)
    if not zeros.ndim:
        raise TypeError("the zeros must be a sequence")
    if zeros.value.known is not None:
        return np.poly(zeros.value.known)
    if zeros.ndim != 1 or zeros.dtype.kind == "c":
        raise refusal("Whether `np.poly` is real or complex depends on the data here.", "Use np.convolve.")
    zeros = as_array(zeros, np.mintypecode(zeros.dtype.char))
    terms = ops.constant([1], zeros.dtype)
    for zero in zeros:
        terms = ops.pad(terms, [0], [1]) - ops.pad(terms * zero.value, [1], [0])
    return new_array(terms)


def _least_squares(powers: TracedArray, y: Any, rcond: Any, w: Any) -> tuple[Any, ...]:
    """The coefficients, then what `full=True` adds, then the scaled matrix and its scales."""
    heights = as_array(y) + 0.0
    if not powers.size or heights.ndim not in (1, 2) or len(heights) != len(powers):
        raise TypeError("expected x and y to be of the same length, and not empty")
    column = (slice(None), *[None] * (heights.ndim - 1))
    if w is not None:
        weights = as_array(w) + 0.0
        if weights.shape != powers.shape[:1]:
            raise TypeError("expected w and y to have the same length")
        powers, heights = powers * weights[:, None], heights * weights[column]
    scales = np.sqrt(np.square(abs(powers)).sum(0))
    scaled = powers / np.where(scales == 0, 1, scales)
    solution, *details = apply(np.linalg.lstsq, scaled, heights, rcond)
    return solution / np.where(scales == 0, 1, scales)[column], (*details, rcond), scaled, scales


def _sample_points(x: Any, rcond: Any) -> tuple[TracedArray, Any]:
    points = as_array(x) + 0.0
    if points.ndim != 1:
        raise TypeError("expected 1D vector for x")
    return points, len(points) * np.finfo(points.dtype).eps if rcond is None else rcond


@implements(np.polyfit)
def polyfit(x: Any, y: Any, deg: Any, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False) -> Any:
    points, rcond = _sample_points(x, rcond)
    order = _count(deg, "The degree") + 1
    terms, details, scaled, scales = _least_squares(vander(points, order), y, rcond, w)
    raise_if(scales == 0, np.linalg.LinAlgError, "SVD did not converge in Linear Least Squares")
    if full or not cov:
        return (terms, *details) if full else terms
    covariance = apply(np.linalg.inv, scaled.T @ scaled) / np.outer(scales, scales)
    if cov != "unscaled" and len(points) <= order:
        raise ValueError("the number of data points must exceed order to scale the covariance matrix")
    variance = 1 if cov == "unscaled" else details[0] / (len(points) - order)
    return terms, (covariance if terms.ndim == 1 else covariance[:, :, None]) * variance


@implements(polynomial.polyfit)
def _fit_lowest_first(x: Any, y: Any, deg: Any, rcond: Any = None, full: bool = False, w: Any = None) -> Any:
    points, rcond = _sample_points(x, rcond)
    terms, details, _, _ = _least_squares(polyvander(points, deg), y, rcond, w)
    return (terms, list(details)) if full else terms


def _series(function: Callable[..., Any], evaluate: Callable[[Any, list[Any]], Any]) -> None:
    @implements(function, padded=True)
    def value(x: Any, c: Any, tensor: bool = True) -> Any:
        terms, at = apply(np.atleast_1d, c).unpadded(), x if weak_type(x) else as_operand(x)
        terms = terms if dtypes.is_inexact(terms.dtype) else as_array(terms, FLOAT64)
        if tensor and isinstance(at, TracedArray):
            terms = terms.rearranged([*range(terms.ndim), *[None] * at.ndim])
        return evaluate(at, list(terms))


def _horner(x: Any, terms: list[Any]) -> Any:
    total = terms[-1] + x * 0
    for term in terms[-2::-1]:
        total = term + total * x
    return total


def _clenshaw(recurrence: Callable[[int], tuple[float, float]]) -> Callable[[Any, list[Any]], Any]:
    """For a basis that starts with 1 and x. `recurrence(n)` is (a, b) in `P[n] = a * x * P[n - 1] - b * P[n - 2]`."""

    def evaluate(x: Any, terms: list[Any]) -> Any:
        low, high = terms[-2:] if len(terms) > 1 else (terms[0], 0)
        for degree in range(len(terms) - 1, 1, -1):
            a, b = recurrence(degree)
            low, high = terms[degree - 2] - high * b, low + high * x * a
        return low + high * x

    return evaluate


_series(polynomial.polyval, _horner)
_series(chebyshev.chebval, _clenshaw(lambda n: (2, 1)))
_series(legendre.legval, _clenshaw(lambda n: ((2 * n - 1) / n, (n - 1) / n)))
