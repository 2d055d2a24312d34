"""Functions that make a longer or shorter copy of an array."""

import math
from typing import Any

import numpy as np

from numhlo.functions import shapes
from numhlo.functions.arguments import as_axes
from numhlo.functions.indexing import nonzero, setitem
from numhlo.functions.joining import join, taken
from numhlo.functions.selecting import kept
from numhlo.functions.slicing import checked_position
from numhlo.functions.sorting import insertion_points
from numhlo.ir import Value, ops
from numhlo.ir.dtypes import INT64
from numhlo.tracer.broadcasting import require_same_length, stretch_to
from numhlo.tracer.sizes import lengths_of, sizes_of
from numhlo.tracer.state import check
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import TracedArray, TracedScalar, as_array, as_shape, new_array


def _as_places(obj: Any) -> TracedArray:
    places = as_array(obj)
    return as_array(places, INT64) if isinstance(obj, (list, tuple)) and 0 in places.bounds else places


@implements(np.delete, padded=True)
def delete(arr: Any, obj: Any, axis: int | None = None) -> TracedArray:
    x, axis = shapes.with_axis(arr, axis)
    size, length = x.bounds[axis], x.length(axis)
    places = obj if isinstance(obj, slice) else _as_places(obj)
    if isinstance(places, TracedArray) and places.dtype == bool:
        if places.ndim != 1:
            raise ValueError("a boolean array of places must be one-dimensional")
        require_same_length(places.length(0), length, ValueError, "a boolean array of places must match the axis")
        return kept(x, ~places, axis)
    if (
        isinstance(places, TracedArray)
        and places.dtype.kind in "iu"
        and places.bounds in ((), (1,))
        and not places.lengths
    ):
        gone = checked_position(ops.as_index(ops.reshape(places.value, ())), length, axis)
        rest = ops.iota((max(size - 1, 0),))
        shorter = ops.maximum(length - 1, 0) if isinstance(length, Value) else None
        return taken(x, rest + ops.as_index(rest >= gone), axis, shorter)
    mask = new_array(ops.full((size,), True, bool), lengths_of([length]))
    setitem(mask, places, False)
    return kept(x, mask, axis)


@implements(np.insert, padded=True)
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> TracedArray:
    x, axis = shapes.with_axis(arr, axis)
    length = x.length(axis)
    places = apply(np.arange, x.shape[axis])[obj] if isinstance(obj, slice) else _as_places(obj)
    places = (nonzero(places)[0] if places.dtype == bool and places.ndim == 1 else places).unpadded()
    if places.ndim > 1 or places.dtype.kind not in "iu":
        raise (ValueError if places.ndim > 1 else TypeError)("places must be an integer or a vector of integers")
    before, new = ops.as_index(ops.reshape(places.value, (places.size,))), as_array(values, x.dtype).unpadded()
    check((before < -length) | (before > length), IndexError, f"index is out of bounds for axis {axis}")
    before = ops.select(before < 0, before + length, before)
    if places.size == 1:  # any number of slices go in at the one place
        new = apply(np.array, new, ndmin=x.ndim)
        new = new if places.ndim else shapes.moveaxis(new, 0, axis)
        before = ops.broadcast_to(before, (new.shape[axis],))
    (count,) = before.shape
    bounds = (*x.bounds[:axis], count, *x.bounds[axis + 1 :])
    lengths = lengths_of([count if each == axis else size for each, size in enumerate(sizes_of(x))])
    both = join([new_array(stretch_to(new, bounds, lengths), lengths), x], axis)
    order = ops.argsort([before], 0)
    landing, outputs = ops.gather(before, [order]) + ops.iota((count,)), ops.iota((x.bounds[axis] + count,))
    earlier = insertion_points(landing, count, outputs)
    sources = ops.scatter(outputs - earlier + count, order, [landing], unique=True)
    return taken(both, sources, axis, length + count if isinstance(length, Value) else None)


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> TracedArray:
    x, shape = shapes.ravel(a), as_shape(new_shape)
    if min(shape, default=0) < 0:
        raise ValueError("all elements of `new_shape` must be non-negative")
    if not x.size:
        return new_array(ops.full(shape, 0, x.dtype))
    size = math.prod(shape)
    return new_array(ops.reshape(apply(np.tile, x, -(-size // x.size))[:size].value, shape))


@implements(np.trim_zeros, padded=True)
def trim_zeros(filt: TracedArray, trim: str = "fb", axis: Any = None) -> TracedArray:
    if not isinstance(filt, TracedArray) or trim.lower() not in ("fb", "bf", "f", "b"):
        raise (ValueError if isinstance(filt, TracedArray) else TypeError)("trim_zeros needs an array, and its ends")
    axes = as_axes(axis, filt.ndim)
    used, key = as_array(filt, bool).filled(False), [slice(None)] * filt.ndim
    for each in axes if used.size else ():
        places = ops.iota(used.shape, each)
        stop = ops.reduce(ops.select(used, places + 1, 0), "max")
        start = ops.minimum(ops.reduce(ops.select(used, places, used.shape[each]), "min"), stop)
        if "b" not in trim.lower():
            stop = ops.select(stop > 0, ops.as_index(filt.length(each)), 0)
        key[each] = slice(TracedScalar(start, int) if "f" in trim.lower() else None, TracedScalar(stop, int))
    return filt[tuple(key)] if filt.ndim else filt
