"""Reductions and running totals."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from numhlo.functions import arithmetic
from numhlo.functions.ufuncs import as_mask, deliver_exactly
from numhlo.ir import Value, dtypes, ops
from numhlo.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from numhlo.ir.graph import Shape
from numhlo.tracer.broadcasting import stretch_to
from numhlo.tracer.masks import selection_of
from numhlo.tracer.state import check
from numhlo.tracer.table import implements
from numhlo.tracer.values import TracedArray, as_array, as_dtype, concrete, new_array, scalar_value
from numhlo.tracer.windows import lanes

NO_VALUE: Any = np._NoValue  # type: ignore[attr-defined]
_ON_BOOLEANS = {"add": "max", "mul": "min"}
_PAIRWISE = {"add": arithmetic.add, "mul": arithmetic.multiply, "max": arithmetic.maximum, "min": arithmetic.minimum}


class Reduction:
    """An array about to be reduced: its contents, the axes, and which elements count."""

    def __init__(self, a: Any, axis: Any, where: Any = True, keepdims: Any = False) -> None:
        x = self.array = as_array(a)
        axis = concrete(axis, "An axis")
        if axis is None or (not x.ndim and axis in (0, -1)):
            self.axes: Shape = tuple(range(x.ndim))
        else:
            self.axes = tuple(sorted(normalize_axis_tuple(axis, x.ndim)))
        self.keepdims = keepdims is not NO_VALUE and bool(keepdims)
        self.kept = [axis for axis in range(x.ndim) if axis not in self.axes]
        self.value, self.counted = x.padded, lanes(x.bounds, x.lengths)
        if where is not True and where is not NO_VALUE:
            mask = stretch_to(as_mask(where), x.bounds, x.lengths)
            self.counted = mask if self.counted is None else mask & self.counted
        elif 0 in self.axes and (selection := selection_of(x)):
            self.value, self.counted = selection[1], ops.broadcast(selection[0], x.bounds, (0,))

    def combine(self, value: Value, combine: str) -> Value:
        """Reduce a value of the array's shape."""
        if value.dtype == BOOL:
            combine = _ON_BOOLEANS.get(combine, combine)
        if value.dtype.kind == "c" and combine in ("max", "min"):
            first = self.combine(ops.real(value), combine)
            tied = ops.eq(ops.real(value), self.spread(first)) | ops.is_nan(value)
            rest = ops.select(tied, ops.imag(value), dtypes.identity(combine, first.dtype))
            return ops.complex_(first, self.combine(rest, combine))
        if dtypes.kind(value.dtype) == "f" and value.dtype.itemsize < 4 and combine in ("add", "mul"):
            return ops.convert(self.combine(ops.convert(value, FLOAT32), combine), value.dtype)
        if self.counted is not None:
            value = ops.select(self.counted, value, dtypes.identity(combine, value.dtype))
        return ops.reduce(value, combine, self.axes)

    def spread(self, reduced: Value) -> Value:
        return ops.broadcast(reduced, self.value.shape, self.kept)

    def count(self) -> Value:
        """How many elements each result covers."""
        if self.counted is None:
            return ops.as_index(math.prod(self.value.shape[axis] for axis in self.axes))
        return ops.reduce(ops.convert(self.counted, INT64), "add", self.axes)

    def require_elements(self, message: str) -> None:
        for axis in self.axes:
            if self.array.length(axis) == 0:
                raise ValueError(message)
            check(ops.eq(ops.as_index(self.array.length(axis)), 0), ValueError, message)

    def result(self, value: Value, out: Any = None) -> Any:
        lengths = self.array.lengths and tuple(self.array.lengths[axis] for axis in self.kept)
        result = new_array(value, lengths)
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


def fold(combine: str, a: Any, axis: Any, dtype: Any, out: Any, keepdims: Any, initial: Any, where: Any) -> Any:
    reduction = Reduction(a, axis, where, keepdims)
    if combine in ("add", "mul"):
        dtype = accumulator_dtype(reduction.array, dtype, out)
    else:
        dtype = reduction.array.dtype if dtype is None else as_dtype(dtype)
        if initial is NO_VALUE or initial is None:
            if where is not True and where is not NO_VALUE:
                raise ValueError("to use a where mask one has to specify 'initial'")
            reduction.require_elements(f"zero-size array to reduction operation {combine}imum which has no identity")
    total = reduction.combine(ops.convert(reduction.value, dtype), combine)
    if initial is not NO_VALUE and initial is not None:
        total = _PAIRWISE[combine](ops.broadcast(scalar_value(initial, dtype), total.shape, ()), total)
    return reduction.result(total, out)


def _total(combine: str) -> Callable[..., Any]:
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = NO_VALUE,
        where: Any = True,
    ) -> Any:
        return fold(combine, a, axis, dtype, out, keepdims, initial, where)

    return total


def _extremum(combine: str) -> Callable[..., Any]:
    def extremum(
        a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, initial: Any = NO_VALUE, where: Any = True
    ) -> Any:
        return fold(combine, a, axis, None, out, keepdims, initial, where)

    return extremum


def _logical(combine: str) -> Callable[..., Any]:
    def logical(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True) -> Any:
        return fold(combine, a, axis, BOOL, out, keepdims, NO_VALUE, where)

    return logical


implements(np.sum, np.ndarray.sum, padded=True)(_total("add"))
implements(np.prod, np.ndarray.prod, padded=True)(_total("mul"))
implements(np.max, np.amax, np.ndarray.max, padded=True)(_extremum("max"))
implements(np.min, np.amin, np.ndarray.min, padded=True)(_extremum("min"))
implements(np.any, np.ndarray.any, padded=True)(_logical("add"))
implements(np.all, np.ndarray.all, padded=True)(_logical("mul"))


@implements(np.count_nonzero, padded=True)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return fold("add", as_array(a, bool), axis, None, None, keepdims, NO_VALUE, True)


def _mean_dtypes(x: TracedArray, dtype: Any) -> tuple[np.dtype, np.dtype]:
    """The dtype to work in, and that of the result."""
    result = as_dtype(dtype) if dtype is not None else x.dtype if dtypes.is_inexact(x.dtype) else FLOAT64
    return FLOAT32 if dtypes.kind(result) == "f" and result.itemsize < 4 else result, result


def divide_by_count(total: Value, count: Value) -> Value:
    if not dtypes.is_inexact(total.dtype):
        return ops.convert(ops.convert(total, FLOAT64) / ops.convert(count, FLOAT64), total.dtype)
    return total / ops.convert(count, total.dtype)


@implements(np.mean, np.ndarray.mean, padded=True)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    reduction = Reduction(a, axis, where, keepdims)
    working, result = _mean_dtypes(reduction.array, dtype)
    total = reduction.combine(ops.convert(reduction.value, working), "add")
    return reduction.result(ops.convert(divide_by_count(total, reduction.count()), result), out)


def _spread(finish: Callable[[Value], Value]) -> Callable[..., Any]:
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: Any = False,
        *,
        where: Any = True,
        mean: Any = NO_VALUE,
        correction: Any = NO_VALUE,
    ) -> Any:
        reduction = Reduction(a, axis, where, keepdims)
        working, result = _mean_dtypes(reduction.array, dtype)
        value, count = ops.convert(reduction.value, working), reduction.count()
        if mean is NO_VALUE:
            centre = reduction.spread(divide_by_count(reduction.combine(value, "add"), count))
        else:
            centre = stretch_to(as_array(mean, working), reduction.array.bounds, reduction.array.lengths)
        deviation = value - centre
        squares = ops.real(deviation * ops.conj(deviation))
        lost = scalar_value(ddof if correction is NO_VALUE else correction, FLOAT64)
        variance = divide_by_count(
            reduction.combine(squares, "add"), ops.maximum(ops.convert(count, FLOAT64) - lost, 0)
        )
        return reduction.result(
            ops.convert(finish(variance), dtypes.real_part(result) if dtype is None else result), out
        )

    return spread


implements(np.var, np.ndarray.var, padded=True)(_spread(lambda variance: variance))
implements(np.std, np.ndarray.std, padded=True)(_spread(ops.sqrt))


def _position_of(combine: str) -> Callable[..., Any]:
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        x = as_array(a)
        reduction = Reduction(x.unpadded() if axis is None and x.ndim > 1 else x, axis, keepdims=keepdims)
        if axis is not None:
            normalize_axis_index(axis, max(x.ndim, 1))
        reduction.require_elements(f"attempt to get arg{combine} of an empty sequence")
        x = reduction.array
        reduction.value, reduction.counted = x.padded, lanes(x.bounds, x.lengths)  # positions count in the selection
        value = reduction.value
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


def accumulate(combine: str, x: TracedArray, axis: Any, dtype: np.dtype, out: Any) -> Any:
    if axis is None or not x.ndim:
        x = x if x.ndim == 1 else as_array(np.ravel(x))
    axis = normalize_axis_index(concrete(axis, "An axis") or 0, x.ndim)
    value = as_array(x, dtype).filled(dtypes.identity(combine, dtype))
    running = ops.cumulative(value, _ON_BOOLEANS.get(combine, combine) if dtype == BOOL else combine, axis)
    return deliver_exactly(new_array(running, x.lengths), out)


def _running(combine: str) -> Callable[..., Any]:
    def running(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        x = as_array(a)
        return accumulate(combine, x, axis, accumulator_dtype(x, dtype, out), out)

    return running


implements(np.cumsum, np.ndarray.cumsum, padded=True)(_running("add"))
implements(np.cumprod, np.ndarray.cumprod, padded=True)(_running("mul"))
