"""Interpolation, convolution and correlation of vectors."""

import functools
from typing import Any

import numpy as np

from numhlo.functions.arguments import raise_if
from numhlo.functions.sorting import insertion_points
from numhlo.functions.ufuncs import is_half
from numhlo.ir import Value, dtypes, ops
from numhlo.ir.dtypes import BOOL, COMPLEX128, FLOAT32, FLOAT64, INT64
from numhlo.tracer.broadcasting import require_same_length, resize
from numhlo.tracer.state import check
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import TracedArray, as_array, new_array, new_result, scalar_value

TAPS_PER_PASS = 16
SINGLE_PRECISION_PASSES = 256  # a running total of more would drift further than NumPy's dot products do


def _on_segments(x: Value, left: Value, right: Value, low: Value, high: Value) -> Value:
    """Real values between the points (left, low) and (right, high)."""
    slope = (high - low) / ops.select(ops.eq(left, right), 1, right - left)
    forwards, backwards = slope * (x - left) + low, slope * (x - right) + high
    from_infinity = ops.select(ops.is_nan(backwards) & ops.eq(low, high), low, backwards)
    # At a point itself the formula is exact unless the slope is not finite, and it has the derivative.
    return ops.select(ops.is_nan(forwards), ops.select(ops.eq(x, left), low, from_infinity), forwards)


def _one_period(points: TracedArray, values: TracedArray, period: Any) -> tuple[TracedArray, TracedArray]:
    """The points within one period, with a neighbour from the period on each side."""
    points = points % period
    order = np.argsort(points)
    points, values = points[order], values[order]
    around = apply(np.concatenate, [points[-1:] - period, points, points[:1] + period])
    return around, apply(np.concatenate, [values[-1:], values, values[:1]])


@implements(np.interp, padded=True)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    if "c" in (as_array(x).dtype.kind, as_array(xp).dtype.kind):
        raise TypeError("Cannot cast array data from dtype('complex128') to dtype('float64')")
    dtype = COMPLEX128 if as_array(fp).dtype.kind == "c" else FLOAT64
    wanted, points, values = as_array(x, FLOAT64), as_array(xp, FLOAT64), as_array(fp, dtype)
    if points.ndim != 1 or values.ndim != 1 or not points.bounds[0]:
        raise ValueError("the sample points must be a vector that is not empty")
    require_same_length(points.length(0), values.length(0), ValueError, "fp and xp are not of the same length.")
    count = ops.as_index(points.length(0))
    check(ops.eq(count, 0) & (as_array(wanted.size).value > 0), ValueError, "array of sample points is empty")
    if period is not None:
        raise_if(period == 0, ValueError, "period must be a non-zero value")
        points, values = _one_period(points, values, abs(period))
        wanted, left, right, count = as_array(wanted % abs(period)), None, None, ops.as_index(points.length(0))
    at, knots, heights = wanted.padded, points.padded, resize(values.padded, points.bounds)
    passed = insertion_points(knots, count, at, right=True)
    below, above = ops.maximum(passed - 1, 0), ops.minimum(passed, count - 1)
    start, stop, low, high = (ops.gather(source, [each]) for source in (knots, heights) for each in (below, above))
    parts = [ops.real, ops.imag][: 1 + (dtype == COMPLEX128)]
    results = [_on_segments(at, start, stop, part(low), part(high)) for part in parts]
    result = ops.select(ops.eq(below, above), low, results[0] if dtype == FLOAT64 else ops.complex_(*results))
    for fill, outside in ((left, at < start), (right, at > stop)):
        result = result if fill is None else ops.select(outside, scalar_value(as_array(fill)[()], dtype), result)
    return new_result(ops.select(ops.is_nan(at) & (count > 1), np.nan, result), wanted.lengths)


def _sliding_products(signal: Value, taps: Value, before: int, size: int) -> Value:
    """`result[i]` is the sum over `k` of `signal[i + k - before] * taps[k]`, where the signal has such an element."""
    extended = ops.pad(signal, [before], [size + taps.size - 1 - before - signal.size])

    def products(start: Any, count: int, tap: Value) -> Value:
        positions = ops.iota((count,)) + start
        terms = ops.dynamic_slice(extended, [start], (count,)) * tap
        return ops.select((positions >= before) & (positions < before + signal.size), terms, 0)  # inf * 0 is NaN

    def one_output(trip: Value, results: Value) -> list[Value]:
        total = ops.reduce(products(trip, taps.size, taps), "add")
        return [ops.update_slice(results, ops.reshape(total, (1,)), [trip])]

    def add_taps(results: Value, first: Any, count: int) -> Value:
        each = [ops.reshape(ops.dynamic_slice(taps, [first + offset], (1,)), ()) for offset in range(count)]
        terms = (products(first + offset, size, tap) for offset, tap in enumerate(each))
        return results + ops.convert(functools.reduce(ops.add, terms), results.dtype)

    if size < taps.size // TAPS_PER_PASS:
        return ops.repeat(size, [ops.full((size,), 0, signal.dtype)], one_output)[0]
    passes = (taps.size - 1) // TAPS_PER_PASS
    drifts = passes > SINGLE_PRECISION_PASSES and dtypes.is_inexact(signal.dtype)
    results = ops.full((size,), 0, np.promote_types(signal.dtype, FLOAT64) if drifts else signal.dtype)
    if passes:
        (results,) = ops.repeat(passes, [results], lambda i, sums: [add_taps(sums, i * TAPS_PER_PASS, TAPS_PER_PASS)])
    return add_taps(results, passes * TAPS_PER_PASS, taps.size - passes * TAPS_PER_PASS)


def _correlation(a: TracedArray, v: TracedArray, mode: Any) -> Value:
    """Of a vector with one that is no longer, without conjugating."""
    if a.ndim != 1 or v.ndim != 1 or not v.size:
        raise ValueError("the arguments must be vectors that are not empty")
    size = np.correlate(np.zeros(2), np.zeros(2), mode).size  # 1, 2 or 3, however the mode is spelled
    before = (0, v.size // 2, v.size - 1)[size - 1]
    dtype = np.result_type(a.dtype, v.dtype)
    working = INT64 if dtype == BOOL else FLOAT32 if is_half(dtype) else dtype
    signal, taps = (as_array(each, working).value for each in (a, v))
    return ops.convert(_sliding_products(signal, taps, before, a.size + (size - 2) * (v.size - 1)), dtype)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> TracedArray:
    a, v = as_array(a), as_array(v).conj()
    return new_array(_correlation(a, v, mode) if a.size >= v.size else ops.reverse(_correlation(v, a, mode), [0]))


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> TracedArray:
    longer, shorter = sorted((apply(np.atleast_1d, each) for each in (a, v)), key=len, reverse=True)
    return new_array(_correlation(longer, shorter[::-1], mode))
