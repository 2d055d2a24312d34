"""Functions that join, split and repeat arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from numhlo.functions import shapes
from numhlo.functions.ufuncs import deliver_exactly
from numhlo.ir import ops
from numhlo.tracer.table import implements
from numhlo.tracer.values import TracedArray, Tracer, as_array, as_dtype, as_shape, concrete, new_array, result_type


def _items(arrays: Any) -> list[Any]:
    if not isinstance(arrays, (Sequence, TracedArray, np.ndarray)):
        raise TypeError("arrays to stack must be passed as a sequence")
    if not len(arrays):
        raise ValueError("need at least one array")
    return list(arrays)


@implements(np.concatenate)
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    items = _items(arrays)
    parts = [as_array(item) if axis is not None else shapes.ravel(item) for item in items]
    dtype = as_dtype(dtype) if dtype is not None else result_type(*items) if out is None else out.dtype
    if not all(np.can_cast(part.dtype, dtype, casting) for part in parts):
        raise TypeError(f"Cannot cast array data according to the rule {casting!r}")
    axis = normalize_axis_index(axis or 0, parts[0].ndim)
    return deliver_exactly(new_array(ops.concatenate([ops.convert(part.value, dtype) for part in parts], axis)), out)


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, out: Any = None, **kwargs: Any) -> Any:
    return concatenate([shapes.expand_dims(item, axis) for item in _items(arrays)], axis, out, **kwargs)


@implements(np.hstack)
def hstack(tup: Any, **kwargs: Any) -> Any:
    parts = [shapes.atleast_1d(item) for item in _items(tup)]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1, **kwargs)


implements(np.vstack)(lambda tup, **kwargs: concatenate([shapes.atleast_2d(x) for x in _items(tup)], 0, **kwargs))
implements(np.dstack)(lambda tup: concatenate([shapes.atleast_3d(x) for x in _items(tup)], 2))


@implements(np.column_stack)
def column_stack(tup: Any) -> Any:
    return concatenate([x if x.ndim > 1 else x.reshape(x.size, 1) for x in map(as_array, _items(tup))], 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return concatenate([as_array(arr), as_array(values)], axis)


def _splitter(evenly: bool) -> Callable[..., list[TracedArray]]:
    def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[TracedArray]:
        x, cuts = as_array(ary), concrete(indices_or_sections, "Where to split")
        axis = normalize_axis_index(axis, x.ndim)
        if not np.ndim(cuts):
            size, extra = divmod(x.shape[axis], int(cuts))
            if cuts <= 0 or (evenly and extra):
                raise ValueError("array split does not result in an equal division")
            cuts = [part * size + min(part, extra) for part in range(1, int(cuts))]
        return [x[(*[slice(None)] * axis, slice(a, b))] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]

    return split


implements(np.split)(_splitter(evenly=True))
implements(np.array_split)(_splitter(evenly=False))


@implements(np.tile)
def tile(A: Any, reps: Any) -> TracedArray:
    x, counts = as_array(A), as_shape(reps)
    shape, counts = (1,) * (len(counts) - x.ndim) + x.shape, (1,) * (x.ndim - len(counts)) + counts
    if min(counts, default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    pairs = list(zip(counts, shape, strict=True))
    spread = ops.broadcast(
        ops.reshape(x.value, shape), [n for pair in pairs for n in pair], range(1, 2 * len(shape), 2)
    )
    return new_array(ops.reshape(spread, [count * size for count, size in pairs]))


@implements(np.repeat, np.ndarray.repeat)
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    x = shapes.atleast_1d(a) if axis is not None else shapes.ravel(a)
    axis, counts = normalize_axis_index(axis or 0, x.ndim), concrete(repeats, "The number of repeats")
    if np.ndim(counts) or counts < 0:
        return np.take(x, np.repeat(np.arange(x.shape[axis]), counts), axis)
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    spread = ops.broadcast(x.value, (*before, int(counts), *after), [each + (each > axis) for each in range(x.ndim)])
    return new_array(ops.reshape(spread, (*before[:-1], before[-1] * int(counts), *after)))


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> TracedArray:
    x = as_array(a)
    if axis is None:
        return roll(shapes.ravel(x), shift, 0).reshaped(x.shape)
    axes = normalize_axis_tuple(as_shape(axis), x.ndim, allow_duplicate=True)
    shifts = list(shift) if np.ndim(shift) else [shift]
    (count,) = np.broadcast_shapes((len(axes),), (len(shifts),))
    value = x.value
    for amount, each in zip((shifts * count)[:count], (axes * count)[:count], strict=True):
        size = max(x.shape[each], 1)
        cut = size - amount % size
        if isinstance(cut, Tracer):
            starts = [ops.as_index(cut.value) if other == each else 0 for other in range(x.ndim)]
            value = ops.dynamic_slice(ops.concatenate([value, value], each), starts, x.shape)
        elif x.size:
            halves = ops.slice_axis(value, each, int(cut), size), ops.slice_axis(value, each, 0, int(cut))
            value = ops.concatenate(halves, each)
    return new_array(value)


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Any, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    places = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids = [
        shapes.ravel(x).rearranged([0 if axis == place else None for axis in range(len(xi))])
        for x, place in zip(xi, places, strict=True)
    ]
    if not sparse:
        shape = np.broadcast_shapes(*(grid.shape for grid in grids))
        grids = [shapes.broadcast_to(grid, shape) for grid in grids]
    return tuple(grid.copy() if copy else grid for grid in grids)
