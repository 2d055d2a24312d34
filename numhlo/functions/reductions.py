"""Reductions and running totals, with their variants that skip NaN."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from numhlo.functions.arguments import NO_VALUE, as_axis
from numhlo.functions.ufuncs import RULES, as_mask, deliver_exactly, is_half
from numhlo.ir import Value, dtypes, ops
from numhlo.ir.dtypes import BOOL, FLOAT32, INT64
from numhlo.ir.graph import Shape
from numhlo.ir.primitives import REDUCERS
from numhlo.tracer.broadcasting import stretch_to
from numhlo.tracer.masks import selection_of
from numhlo.tracer.state import check, checking_only
from numhlo.tracer.table import implements
from numhlo.tracer.values import TracedArray, as_array, as_dtype, as_int, concrete, new_array, scalar_value
from numhlo.tracer.windows import real_elements

_ON_BOOLEANS = {"add": "max", "mul": "min"}
_SKIPPING = {"max": np.fmax, "min": np.fmin}


class Reduction:
    """An array about to be reduced: its contents, the axes, and which elements count.

    `x[mask]` is reduced where its elements lie in `x`, unless `by_position` says that their own positions matter.
    """

    def __init__(
        self,
        a: Any,
        axis: Any,
        where: Any = True,
        keepdims: Any = False,
        skip_nan: bool = False,
        by_position: bool = False,
    ) -> None:
        x = self.array = as_array(a)
        axis = concrete(axis, "An axis")
        if axis is None or (not x.ndim and axis in (0, -1)):
            self.axes: Shape = tuple(range(x.ndim))
        else:
            axes = tuple(map(as_int, axis)) if isinstance(axis, tuple) else as_int(axis)
            self.axes = tuple(sorted(normalize_axis_tuple(axes, x.ndim)))
        self.keepdims = keepdims is not NO_VALUE and bool(keepdims)
        self.kept = [axis for axis in range(x.ndim) if axis not in self.axes]
        self.value, self.counted = x.padded, real_elements(x.bounds, x.lengths)
        self.lengths = x.lengths and tuple(x.lengths[axis] for axis in self.kept)
        self.has_where = where is not True and where is not NO_VALUE
        if self.has_where:
            mask = stretch_to(as_mask(where), x.bounds, x.lengths)
            self.counted = mask if self.counted is None else mask & self.counted
        elif 0 in self.axes and not by_position and (selection := selection_of(x)):
            self.value, self.counted = selection[1], ops.broadcast(selection[0], x.bounds, (0,))
        self.skips_nan = skip_nan and dtypes.is_inexact(x.dtype)
        if self.skips_nan:
            numbers = ~ops.is_nan(self.value)
            self.counted = numbers if self.counted is None else numbers & self.counted

    def is_single(self) -> bool:
        return all(self.value.shape[axis] == 1 for axis in self.axes)

    def masked(self, value: Value, fill: Any) -> Value:
        """A value of the array's shape, with `fill` for the elements that do not count."""
        return value if self.counted is None else ops.select(self.counted, value, fill)

    def rows(self, value: Value) -> Value:
        """A value of the array's shape, with the reduced axes as one last axis."""
        sizes = [value.shape[axis] for axis in self.kept]
        moved = ops.transpose(value, [*self.kept, *self.axes])
        return ops.reshape(moved, (*sizes, math.prod(moved.shape[len(sizes) :])))

    def combine(self, value: Value, combine: str) -> Value:
        """Reduce a value of the array's shape."""
        if value.dtype == BOOL:
            combine = _ON_BOOLEANS.get(combine, combine)
        if value.dtype.kind == "c" and combine in ("max", "min"):
            return self._complex_extremum(value, combine)
        if combine == "add" and dtypes.is_inexact(value.dtype) and self.is_single():
            return (
                ops.reduce(self.masked(value, 0), combine, self.axes) + 0.0
            )  # a sum starts from zero, so -0.0 is lost
        if is_half(value.dtype) and combine in ("add", "mul"):
            return ops.convert(self.combine(ops.convert(value, FLOAT32), combine), value.dtype)
        return ops.reduce(self.masked(value, dtypes.identity(combine, value.dtype)), combine, self.axes)

    def _complex_extremum(self, value: Value, combine: str) -> Value:
        first = self.combine(ops.real(value), combine)
        tied = ops.eq(ops.real(value), self.spread(first)) | ops.is_nan(value)
        rest = ops.select(tied, ops.imag(value), dtypes.identity(combine, first.dtype))
        return ops.complex_(first, self.combine(rest, combine))

    def spread(self, reduced: Value) -> Value:
        return ops.broadcast(reduced, self.value.shape, self.kept)

    def count(self) -> Value:
        """How many elements each result covers."""
        if self.counted is None:
            return ops.as_index(math.prod(self.value.shape[axis] for axis in self.axes))
        return ops.reduce(ops.convert(self.counted, INT64), "add", self.axes)

    def require_elements(self, message: str, error: type[Exception] = ValueError) -> None:
        for axis in self.axes:
            if self.array.length(axis) == 0:
                raise error(message)
            check(ops.eq(ops.as_index(self.array.length(axis)), 0), error, message)

    def require_start(self, name: str) -> None:
        """With no initial value, each result starts from its first element."""
        if self.has_where:
            raise ValueError("to use a where mask one has to specify 'initial'")
        self.require_elements(f"zero-size array to reduction operation {name} which has no identity")

    def result(self, value: Value, out: Any = None) -> Any:
        result = new_array(value, self.lengths)
        if self.keepdims:
            axes = [self.kept.index(axis) if axis in self.kept else None for axis in range(self.array.ndim)]
            result = result.rearranged(axes)
        return deliver_exactly(result, out)


def accumulator_dtype(x: TracedArray, dtype: Any, out: Any = None) -> np.dtype:
    """Sums and products of small integers widen."""
    if dtype is not None:
        return as_dtype(dtype)
    if isinstance(out, TracedArray):
        return np.result_type(x.dtype, out.dtype)
    return {"b": INT64, "i": INT64, "u": dtypes.UINT64}.get(x.dtype.kind, x.dtype)


def fold(combine: str, reduction: Reduction, dtype: Any, out: Any, initial: Any = NO_VALUE) -> Any:
    extremum, has_initial = combine in ("max", "min"), initial is not NO_VALUE and initial is not None
    if extremum:
        dtype = reduction.array.dtype if dtype is None else as_dtype(dtype)
    else:
        dtype = accumulator_dtype(reduction.array, dtype, out)
    if initial is None or (extremum and not has_initial):
        reduction.require_start(f"{combine}imum" if extremum else combine)
    total = reduction.combine(ops.convert(reduction.value, dtype), combine)
    if combine == "add" and initial is None and reduction.is_single():
        total = ops.reshape(ops.convert(reduction.value, dtype), total.shape)  # it starts from no zero
    start = ops.broadcast(scalar_value(initial, dtype), total.shape, ()) if has_initial else None
    if extremum and reduction.skips_nan:
        total = ops.select(ops.eq(reduction.count(), 0), np.nan, total)
        return reduction.result(total if start is None else RULES[_SKIPPING[combine]](start, total), out)
    return reduction.result(total if start is None else RULES[REDUCERS[combine]](start, total), out)


def _total(combine: str, skip_nan: bool = False) -> Callable[..., Any]:
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = NO_VALUE,
        where: Any = True,
    ) -> Any:
        return fold(combine, Reduction(a, axis, where, keepdims, skip_nan), dtype, out, initial)

    return total


def _extremum(combine: str, skip_nan: bool = False) -> Callable[..., Any]:
    def extremum(
        a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, initial: Any = NO_VALUE, where: Any = True
    ) -> Any:
        return fold(combine, Reduction(a, axis, where, keepdims, skip_nan), None, out, initial)

    return extremum


def _logical(combine: str) -> Callable[..., Any]:
    def logical(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True) -> Any:
        return fold(combine, Reduction(a, axis, where, keepdims), BOOL, out)

    return logical


implements(np.sum, np.ndarray.sum, padded=True)(_total("add"))
implements(np.prod, np.ndarray.prod, padded=True)(_total("mul"))
implements(np.max, np.amax, np.ndarray.max, padded=True)(_extremum("max"))
implements(np.min, np.amin, np.ndarray.min, padded=True)(_extremum("min"))
implements(np.nansum, padded=True)(_total("add", skip_nan=True))
implements(np.nanprod, padded=True)(_total("mul", skip_nan=True))
implements(np.nanmax, padded=True)(_extremum("max", skip_nan=True))
implements(np.nanmin, padded=True)(_extremum("min", skip_nan=True))
implements(np.any, np.ndarray.any, padded=True)(_logical("add"))
implements(np.all, np.ndarray.all, padded=True)(_logical("mul"))


@implements(np.count_nonzero, padded=True)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return fold("add", Reduction(as_array(a, bool), axis, keepdims=keepdims), None, None)


def _position_of(combine: str, skip_nan: bool = False) -> Callable[..., Any]:
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        x = as_array(a)
        x = x.unpadded() if axis is None and x.ndim > 1 else x
        reduction = Reduction(x, None if axis is None else operator.index(axis), keepdims=keepdims, by_position=True)
        if isinstance(out, TracedArray) and not np.can_cast(out.dtype, INT64):
            raise TypeError("positions need an `out` of integers")
        reduction.require_elements(f"attempt to get arg{combine} of an empty sequence")
        value = reduction.value
        if skip_nan and dtypes.is_inexact(x.dtype):
            with checking_only(real_elements(tuple(x.bounds[each] for each in reduction.kept), reduction.lengths)):
                check(reduction.combine(ops.is_nan(value), "min"), ValueError, "All-NaN slice encountered")
            value = ops.select(ops.is_nan(value), dtypes.identity(combine, x.dtype), value)
        hits = ops.eq(value, reduction.spread(reduction.combine(value, combine))) | ops.is_nan(value)
        flat = axis is None or not x.ndim
        positions = (
            ops.reshape(ops.iota((value.size,)), value.shape) if flat else ops.iota(value.shape, reduction.axes[0])
        )
        last = math.prod(value.shape[each] for each in reduction.axes) - 1
        found = ops.minimum(reduction.combine(ops.select(hits, positions, last), "min"), last)
        return reduction.result(ops.bounded(found, 0, last), out)

    return position


implements(np.argmax, np.ndarray.argmax, padded=True)(_position_of("max"))
implements(np.argmin, np.ndarray.argmin, padded=True)(_position_of("min"))
implements(np.nanargmax, padded=True)(_position_of("max", skip_nan=True))
implements(np.nanargmin, padded=True)(_position_of("min", skip_nan=True))


def accumulate(combine: str, x: TracedArray, axis: Any, dtype: np.dtype) -> TracedArray:
    if axis is None or not x.ndim:
        x = x if x.ndim == 1 else as_array(np.ravel(x))
    axis = as_axis(0 if axis is None else axis, x.ndim)
    value = as_array(x, dtype).filled(dtypes.identity(combine, dtype))
    if dtype == BOOL:
        combine = _ON_BOOLEANS.get(combine, combine)
    totals = new_array(ops.cumulative(value, combine, axis), x.lengths)
    return new_array(totals.filled(0), x.lengths)  # The mask tells a kernel where to stop.


def _running(combine: str, skip_nan: bool = False) -> Callable[..., Any]:
    def running(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        x = as_array(a)
        if skip_nan:
            x = new_array(ops.select(ops.is_nan(x.padded), dtypes.identity(combine, x.dtype), x.padded), x.lengths)
        return deliver_exactly(accumulate(combine, x, axis, accumulator_dtype(x, dtype, out)), out)

    return running


def _running_from_identity(combine: str) -> Callable[..., Any]:
    def running(
        x: Any, /, *, axis: Any = None, dtype: Any = None, out: Any = None, include_initial: bool = False
    ) -> Any:
        x = as_array(np.atleast_1d(as_array(x)))
        if axis is None and x.ndim > 1:
            raise ValueError("For arrays which have more than one dimension ``axis`` argument is required.")
        result = accumulate(combine, x, axis, accumulator_dtype(x, dtype, out))
        if include_initial:
            added = [int(each == (concrete(axis) or 0) % x.ndim) for each in range(x.ndim)]
            longer = ops.pad(result.padded, added, [0] * x.ndim, fill=dtypes.identity(combine, result.dtype))
            lengths = tuple(None if n is None else n + more for n, more in zip(result.lengths, added, strict=False))
            result = new_array(longer, lengths)
        return deliver_exactly(result, out)

    return running


implements(np.cumsum, np.ndarray.cumsum, padded=True)(_running("add"))
implements(np.cumprod, np.ndarray.cumprod, padded=True)(_running("mul"))
implements(np.nancumsum, padded=True)(_running("add", skip_nan=True))
implements(np.nancumprod, padded=True)(_running("mul", skip_nan=True))
implements(np.cumulative_sum, padded=True)(_running_from_identity("add"))
implements(np.cumulative_prod, padded=True)(_running_from_identity("mul"))
