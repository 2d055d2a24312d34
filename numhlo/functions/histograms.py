"""Counting values into bins."""

import math
import operator
from typing import Any

import numpy as np

from numhlo.functions.arguments import raise_if
from numhlo.functions.arithmetic import isfinite
from numhlo.functions.sorting import insertion_points
from numhlo.ir import Value, dtypes, ops
from numhlo.ir.dtypes import FLOAT64, INT64
from numhlo.tracer.broadcasting import require_same_length, resize, stretch_to
from numhlo.tracer.masks import selection_of
from numhlo.tracer.sizes import as_size, extent_of, likely_extent
from numhlo.tracer.state import check, give_up_if
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import TracedArray, as_array, concrete, new_array, new_result, result_type
from numhlo.tracer.windows import real_elements


def _tally(bins: Value, counted: Value | None, weights: Value | None, size: int) -> Value:
    """The total weight, or the number of elements, in each bin."""
    weights = ops.full(bins.shape, 1, INT64) if weights is None else weights
    bins = bins if counted is None else ops.select(counted, bins, size)
    totals = ops.full((size,), 0, weights.dtype)
    return ops.scatter(totals, weights, [bins], "add") if size else totals


def _weights_for(x: TracedArray, weights: Any, dtype: Any) -> Value | None:
    if weights is None:
        return None
    weights = as_array(weights)
    if weights.ndim != x.ndim:
        raise ValueError("weights should have the same shape as a.")
    if not np.can_cast(weights.dtype, dtype):
        raise TypeError(f"Cannot cast array data from {weights.dtype!r} to {dtype!r} according to the rule 'safe'")
    for axis in range(x.ndim):
        require_same_length(weights.length(axis), x.length(axis), ValueError, "weights should have the shape of a.")
    return resize(as_array(weights, dtype).padded, x.bounds)


@implements(np.bincount, padded=True)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> TracedArray:
    values, least = as_array(x), operator.index(concrete(minlength, "`minlength`"))
    if values.ndim != 1 or least < 0:
        raise ValueError("bincount needs a vector, and a `minlength` that is not negative")
    if dtypes.is_inexact(values.dtype) and (values.bounds[0] or isinstance(x, TracedArray)):
        raise TypeError("bincount needs integers")
    bins = as_array(values, INT64).filled(0)
    check(bins < 0, ValueError, "'list' argument must have no negative elements")
    needed = ops.maximum(ops.reduce(as_array(values, INT64).filled(-1), "max"), -1) + 1
    amounts = _weights_for(values, weights, FLOAT64) if values.bounds[0] else None
    (size,), lengths = likely_extent(ops.maximum(needed, least), least) if least else extent_of([as_size(needed)])
    return new_array(_tally(bins, real_elements(values.bounds, values.lengths), amounts, size), lengths)


@implements(np.digitize, padded=True)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    values, edges = as_array(x), as_array(bins)
    dtype = np.result_type(values.dtype, edges.dtype)
    if dtype.kind == "c":
        raise TypeError("x may not be complex")
    if edges.ndim != 1:
        raise ValueError("bins must be a vector")
    edges = as_array(edges.unpadded(), dtype)
    falls, rises = np.any(edges[1:] < edges[:-1]), np.any(edges[1:] > edges[:-1])
    raise_if(falls & rises, ValueError, "bins must be monotonically increasing or decreasing")
    falling, size = as_array(falls).value, edges.bounds[0]
    ascending = ops.select(falling, ops.reverse(edges.value, [0]), edges.value)
    found = insertion_points(ascending, size, as_array(values, dtype).padded, not right)
    return new_result(ops.select(falling, size - found, found), values.lengths)


def _outer_edges(x: TracedArray, limits: Any) -> tuple[Any, Any]:
    if limits is not None:
        first, last = limits
        raise_if(first > last, ValueError, "max must be larger than min in range parameter.")
    elif 0 in x.bounds:
        first, last = 0, 1
    else:
        empty = x.size == 0
        first = np.where(empty, 0, x.min(initial=dtypes.identity("min", x.dtype))) if x.lengths else x.min()
        last = np.where(empty, 1, x.max(initial=dtypes.identity("max", x.dtype))) if x.lengths else x.max()
    raise_if(~(np.isfinite(first) & np.isfinite(last)), ValueError, "the range of the histogram is not finite")
    margin = (first == last) * 0.5
    margin = margin if isinstance(margin, float) or margin.python else apply(float, margin)  # weak, as a literal is
    return first - margin, last + margin


def _even_edges(first: Any, last: Any, count: Any) -> TracedArray:
    """`np.linspace`, to the last bit: data often lie on the edges."""
    count = operator.index(concrete(count, "The number of bins"))
    if count < 1:
        raise ValueError("`bins` must be positive, when an integer")
    start, stop = (as_array(end, result_type(first, last, 1.0)).value for end in (first, last))
    ramp = ops.iota((count + 1,))
    edges = ops.convert(ramp, start.dtype) * ((stop - start) / count) + start
    return new_array(ops.select(ops.eq(ramp, count), stop, edges))


def _given_edges(bins: Any) -> TracedArray:
    edges = as_array(bins).unpadded()
    if edges.ndim != 1:
        raise ValueError("`bins` must be 1d, when an array")
    raise_if(edges[:-1] > edges[1:], ValueError, "`bins` must increase monotonically, when an array")
    return edges


def _samples(a: Any) -> TracedArray:
    x = as_array(a)
    return as_array(x, np.uint8) if x.dtype == bool else x


@implements(np.histogram_bin_edges, padded=True)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> TracedArray:
    x = _samples(a)
    if isinstance(bins, str):
        data, limits, weights = concrete((x, range, weights), "The number of bins")
        return as_array(np.histogram_bin_edges(data, bins, limits, weights))
    if as_array(bins).ndim:
        return _given_edges(bins)
    first, last = _outer_edges(x, range)
    dtype = result_type(first, last, x) if dtypes.is_inexact(x.dtype) else result_type(first, last, 1.0)
    if range is not None and not dtypes.is_inexact(x.dtype):
        dtype = result_type(first, last, x)
    edges = as_array(_even_edges(first, last, bins), dtype)
    raise_if(edges[:-1] >= edges[1:], ValueError, "Too many bins for data range.")
    return edges


def _locate(values: Value, edges: Value, even: bool) -> tuple[Value, Value]:
    """The bin of each value, and whether it has one. The last bin holds both of its edges."""
    dtype, count = np.result_type(values.dtype, edges.dtype), edges.size - 1
    values, edges = (ops.detach(ops.convert(each, dtype)) for each in (values, edges))
    first, last = (ops.reshape(ops.slice_axis(edges, 0, end, end + 1), ()) for end in (0, count))
    inside = (values >= first) & (values <= last)
    if not even:
        return ops.minimum(insertion_points(edges, edges.size, values, right=True), count) - 1, inside
    wide, start, stop = (ops.convert(each, FLOAT64) for each in (values, first, last))
    guess = ops.clamp(ops.as_index((wide - start) / (stop - start) * count), 0, count - 1)
    too_high, too_low = values < ops.gather(edges, [guess]), values >= ops.gather(edges, [guess + 1])
    return ops.minimum(guess - ops.as_index(too_high) + ops.as_index(too_low), count - 1), inside


@implements(np.histogram, padded=True)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    x = _samples(a)
    edges = histogram_bin_edges(x, bins, range, weights)
    dtype = INT64 if weights is None else as_array(weights).dtype
    even = isinstance(bins, str) or not as_array(bins).ndim
    if dtype.kind == "b" or (not even and dtype.kind == "i" and dtype != INT64):
        raise TypeError(f"weights of dtype {dtype}")
    values, counted = x.padded, real_elements(x.bounds, x.lengths)
    if weights is None and (selection := selection_of(x)):
        values, counted = selection[1], ops.broadcast(selection[0], x.bounds, (0,))
    amounts = _weights_for(x, weights, np.promote_types(dtype, FLOAT64) if dtypes.is_inexact(dtype) else dtype)
    if amounts is not None and not even:  # NumPy takes differences of running totals, so one NaN spreads
        give_up_if(new_array(~isfinite(amounts), x.lengths).filled(False), ValueError, "weights must be finite here")
    found, inside = _locate(values, edges.value, even)
    totals = _tally(found, inside if counted is None else inside & counted, amounts, edges.bounds[0] - 1)
    counts = new_array(ops.convert(totals, dtype))
    return (counts / as_array(edges[1:] - edges[:-1], FLOAT64) / counts.sum() if density else counts), edges


def _coordinates(sample: Any) -> list[TracedArray]:
    """An array has a row for each point, and a sequence an item for each axis."""
    if isinstance(sample, TracedArray) and sample.ndim == 2:
        return [sample[:, axis] for axis in range(len(sample.T))]
    if isinstance(sample, (list, tuple)) and all(as_array(item).ndim == 1 for item in sample):
        return [as_array(item, result_type(*map(as_array, sample))) for item in sample]
    points = as_array(sample)
    if points.ndim > 1:
        raise ValueError("the sample has too many dimensions")
    return [apply(np.atleast_1d, points)]


@implements(np.histogramdd, padded=True)
def histogramdd(sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    columns = _coordinates(sample)
    first = columns[0]
    per_axis = bins if isinstance(bins, (list, tuple)) or as_array(bins).ndim else [bins] * len(columns)
    limits = [None] * len(columns) if range is None else range
    edges, flat = [], ops.full(first.bounds, 0, INT64)
    counted = real_elements(first.bounds, first.lengths)
    for column, own, ends in zip(columns, per_axis, limits, strict=True):
        require_same_length(column.length(0), first.length(0), ValueError, "x and y must have the same length.")
        even = not as_array(own).ndim
        edges.append(_even_edges(*_outer_edges(column, ends), own) if even else _given_edges(own))
        found, inside = _locate(stretch_to(column, first.bounds, first.lengths), edges[-1].value, even=False)
        flat, counted = flat * (edges[-1].bounds[0] - 1) + found, inside if counted is None else counted & inside
    shape = tuple(each.bounds[0] - 1 for each in edges)
    totals = _tally(flat, counted, _weights_for(first, weights, FLOAT64), math.prod(shape))
    counts: Any = new_array(ops.reshape(ops.convert(totals, FLOAT64), shape))
    if density:
        total = counts.sum()
        for axis, each in enumerate(edges):
            counts = counts / (each[1:] - each[:-1]).reshape([-1] + [1] * (len(shape) - axis - 1))
        counts = counts / total
    return counts, edges


@implements(np.histogram2d, padded=True)
def histogram2d(x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    if (isinstance(bins, (list, tuple)) or as_array(bins).ndim) and len(bins) not in (1, 2):
        bins = [as_array(bins)] * 2
    counts, edges = histogramdd([x, y], bins, range, density, weights)
    return counts, *edges
