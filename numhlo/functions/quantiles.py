"""Medians, quantiles and percentiles, with their variants that skip NaN."""

from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.functions import routines
from numhlo.functions.arguments import raise_if
from numhlo.functions.moments import weights_along
from numhlo.functions.reductions import Reduction
from numhlo.functions.sorting import along_axis, count_leading, sort_keys
from numhlo.functions.ufuncs import deliver_exactly, is_half
from numhlo.ir import Value, dtypes, marks, ops
from numhlo.ir.dtypes import FLOAT32, FLOAT64
from numhlo.tracer.broadcasting import stretch_to
from numhlo.tracer.quiet import without_warnings
from numhlo.tracer.state import check, give_up_if
from numhlo.tracer.table import implements
from numhlo.tracer.values import as_array, new_array, weak_type
from numhlo.tracer.windows import real_elements

# From the number of elements and the quantile, a position among the sorted elements.
_PICKING: dict[str, Callable[[Value, Value], Value]] = {
    "inverted_cdf": lambda n, q: ops.ceil(n * q) - 1,
    "closest_observation": lambda n, q: ops.rint(n * q) - 1,
    "lower": lambda n, q: ops.floor((n - 1) * q),
    "higher": lambda n, q: ops.ceil((n - 1) * q),
    "nearest": lambda n, q: ops.rint((n - 1) * q),
}
# Hyndman and Fan's alpha and beta.
_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_NAMES = {1: "Quantiles", 100: "Percentiles"}  # by the level that stands for the largest element


class Ranking:
    """The elements of each reduced row in order, with those that do not count last."""

    def __init__(self, reduction: Reduction) -> None:
        self.reduction = reduction
        rows = reduction.rows(reduction.value)
        last = complex(np.nan, np.nan) if rows.dtype.kind == "c" else np.nan
        last = last if dtypes.is_inexact(rows.dtype) else dtypes.identity("min", rows.dtype)
        self.axis, self.shape = rows.ndim - 1, rows.shape[:-1]
        self.rows = rows
        self._masked = reduction.rows(reduction.masked(reduction.value, last))
        self.order = ops.argsort(sort_keys(self._masked), self.axis)
        self.count = ops.broadcast_to(reduction.count(), self.shape)

    def each(self, per_row: Value, count: int) -> Value:
        return ops.broadcast(per_row, (*self.shape, count), range(self.axis))

    def at(self, positions: Value) -> Value:
        """Several elements of each row. Positions outside it stand for its ends."""
        if not self.rows.size:
            return ops.full(positions.shape, 0, self.rows.dtype)
        last = self.each(self.count, positions.shape[-1]) - 1
        inside = ops.maximum(ops.minimum(ops.as_index(positions), last), 0)
        found, counted = (
            along_axis(self.rows, along_axis(self.order, inside, self.axis), self.axis),
            self.reduction.counted,
        )
        if marks.is_sorted_by_counting(self.rows.shape, self.axis):
            return found
        x, axes = self.reduction.array, self.reduction.axes
        padded = tuple(axis for axis, length in enumerate(x.lengths) if length is not None)
        if len(axes) == 1 and padded == axes and counted is real_elements(x.bounds, x.lengths):
            operands = self.rows, ops.as_index(x.length(*axes)), inside
            return routines.alternative([found], routines.select_leading, *operands, limited=self.axis)[0]
        if counted is None or self.axis:
            return routines.alternative([found], routines.select, self._masked, inside)[0]
        return routines.alternative([found], routines.select_among, self.rows, self.reduction.rows(counted), inside)[0]

    def at_both(self, first: Value, second: Value) -> list[Value]:
        """One selection serves both."""
        found, count = self.at(ops.concatenate([first, second], self.axis)), first.shape[-1]
        return [ops.slice_axis(found, self.axis, start, start + count) for start in (0, count)]

    def unless_undefined(self, results: Value) -> Value:
        """A row with no elements gives NaN, and so does one that counts a NaN."""
        if not dtypes.is_inexact(results.dtype):
            return results
        undefined = ops.eq(self.count, 0) | self.reduction.combine(ops.is_nan(self.reduction.value), "max")
        return ops.select(self.each(undefined, results.shape[-1]), np.nan, results)


def _median(skip_nan: bool) -> Callable[..., Any]:
    def median(a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: Any = False) -> Any:
        reduction = Reduction(a, axis, keepdims=keepdims, skip_nan=skip_nan)
        ranking = Ranking(reduction)
        dtype = ranking.rows.dtype if dtypes.is_inexact(ranking.rows.dtype) else FLOAT64
        count, working = ranking.each(ranking.count, 1), FLOAT32 if is_half(dtype) else dtype
        low, high = (ops.convert(x, working) for x in ranking.at_both((count - 1) / 2, count / 2))
        middle = ranking.unless_undefined(ops.select(ops.eq(count & 1, 1), low, (low + high) / 2))
        return reduction.result(ops.convert(ops.reshape(middle, ranking.shape), dtype), out)

    return median


def _fractional_position(method: str, n: Value, q: Value) -> tuple[Value, Value]:
    """The element to start from, and how far to go towards the next."""
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        position = n * q + (alpha + q * (1 - alpha - beta)) - 1
    else:
        position = n * q - 1 if method == "averaged_inverted_cdf" else (n - 1) * q
    below = ops.floor(position)
    fraction = position - below
    if method == "averaged_inverted_cdf":
        return below, (ops.ceil(fraction) + 1) / 2
    return below, ops.ceil(fraction) / 2 if method == "midpoint" else fraction


def _between(low: Value, high: Value, fraction: Value, dtype: np.dtype) -> Value:
    """Measured from the nearer end, so that both ends are exact."""
    start, stop, span = (ops.convert(x, dtype) for x in (low, high, high - low))
    forwards, backwards = ops.convert(fraction, dtype), ops.convert(1 - fraction, dtype)
    return ops.select(fraction < 0.5, start + span * forwards, stop - span * backwards)


def _weighted_positions(ranking: Ranking, weights: Any, axis: Any, q: Value) -> Value:
    """Where the running share of the weights first reaches each quantile."""
    reduction, x = ranking.reduction, ranking.reduction.array
    weights = as_array(weights_along(x, weights, axis), FLOAT64)
    raise_if(weights < 0, ValueError, "Weights must be non-negative.")
    rows = reduction.rows(reduction.masked(stretch_to(weights, x.bounds, x.lengths), 0))
    running = ops.cumulative(along_axis(rows, ranking.order, ranking.axis), "add", ranking.axis)
    total = ops.reduce(running, "max", [ranking.axis])
    unusable = ~((total > 0) & (total < np.inf)) & (ranking.count > 0)
    give_up_if(unusable, ValueError, "the weights of a quantile must be finite, and not all zero")
    size = rows.shape[-1]
    shares = ops.convert(running / ranking.each(total, size), q.dtype)

    def falls_short(at: Value) -> Value:
        share = along_axis(shares, at, ranking.axis)
        return (share < q) | ops.eq(share, 0)

    return count_leading(falls_short, size, size, q.shape)


def _quantile(function: Callable[..., Any], whole: int, skip_nan: bool) -> None:
    @implements(function, padded=True)
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: Any = False,
        *,
        weights: Any = None,
    ) -> Any:
        x, asked = as_array(a), as_array(q)
        reduction = Reduction(x if weights is None else x.unpadded(), axis, keepdims=keepdims, skip_nan=skip_nan)
        model = kind() if (kind := weak_type(q)) else np.zeros([1] * asked.ndim, asked.dtype)
        with without_warnings():  # NumPy's rules on dtypes, and on which arguments go together
            dtype = function(np.ones(1, x.dtype), model, method=method, weights=None if weights is None else [1]).dtype
        shares = as_array(asked, asked.dtype if dtypes.is_inexact(asked.dtype) else FLOAT64).value / whole
        check(~((shares >= 0) & (shares <= 1)), ValueError, f"{_NAMES[whole]} must be in the range [0, {whole}]")
        if not skip_nan:
            reduction.require_elements("index -1 is out of bounds for axis 0 with size 0", IndexError)
        elif 0 in x.bounds:
            return np.nanmean(x, axis, out=out, keepdims=keepdims)
        elif shares.shape or not dtypes.is_inexact(dtype):
            give_up_if(_is_empty(reduction), ValueError, "the quantiles of no elements have another shape or dtype")
        ranking = Ranking(reduction)
        n = ops.convert(ranking.each(ranking.count, shares.size), shares.dtype)
        levels = ops.broadcast(ops.reshape(shares, (shares.size,)), n.shape, [ranking.axis])
        if weights is not None:
            results = ranking.at(_weighted_positions(ranking, weights, axis, levels))
        elif method in _PICKING:
            results = ranking.at(_PICKING[method](n, levels))
        elif method == "linear" and whole == 1 and not dtypes.is_inexact(asked.dtype):
            results = ranking.at((n - 1) * levels)
        else:
            below, fraction = _fractional_position(method, n, levels)
            low, high = ranking.at_both(below, below + 1)
            results = _between(low, high, fraction, dtype)
        return _levels_first(reduction, ops.convert(ranking.unless_undefined(results), dtype), shares.shape, out)


def _is_empty(reduction: Reduction) -> Value:
    inside = real_elements(reduction.array.bounds, reduction.array.lengths)
    return ops.constant(False) if inside is None else ~ops.any_(inside)


def _levels_first(reduction: Reduction, results: Value, levels: tuple[int, ...], out: Any) -> Any:
    kept, rank = reduction.kept, len(levels)
    moved = ops.reshape(ops.transpose(results, [len(kept), *range(len(kept))]), levels + results.shape[:-1])
    result = new_array(moved, reduction.lengths and (None,) * rank + reduction.lengths)
    if reduction.keepdims:
        axes = [rank + kept.index(axis) if axis in kept else None for axis in range(reduction.array.ndim)]
        result = result.rearranged([*range(rank), *axes])
    return deliver_exactly(result, out)


implements(np.median, padded=True)(_median(skip_nan=False))
implements(np.nanmedian, padded=True)(_median(skip_nan=True))
_quantile(np.quantile, 1, skip_nan=False)
_quantile(np.percentile, 100, skip_nan=False)
_quantile(np.nanquantile, 1, skip_nan=True)
_quantile(np.nanpercentile, 100, skip_nan=True)
