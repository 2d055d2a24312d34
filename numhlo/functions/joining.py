"""Functions that join, split and repeat arrays."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from numhlo.functions import shapes
from numhlo.functions.slicing import as_integer
from numhlo.functions.ufuncs import deliver_exactly
from numhlo.ir import Value, ops
from numhlo.ir.intervals import constant_difference, interval_of
from numhlo.tracer.broadcasting import require_same_length, resize, stretch_to
from numhlo.tracer.sizes import as_size, extent_of, lengths_of, room_for, room_to_grow, sizes_of
from numhlo.tracer.state import Capacity, check
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import (
    TracedArray,
    Tracer,
    as_array,
    as_dtype,
    as_int,
    as_shape,
    concrete,
    new_array,
    result_type,
    weak_type,
)


def _items(arrays: Any) -> list[Any]:
    if not isinstance(arrays, (Sequence, TracedArray, np.ndarray)):
        raise TypeError("arrays to stack must be passed as a sequence")
    if not len(arrays):
        raise ValueError("need at least one array")
    return list(arrays)


def _is_rows(arrays: Any) -> bool:
    """Whether the sequence is one array, as a list that a loop appended to is. Its rows are then joined all at once."""
    return isinstance(arrays, TracedArray) and arrays.ndim > 0 and all(n is None for n in arrays.lengths[1:])


def _join_rows(rows: TracedArray, axis: int) -> TracedArray:
    count, axis = rows.length(0), normalize_axis_index(axis, rows.ndim - 1)
    check(ops.eq(ops.as_index(count), 0), ValueError, "need at least one array")
    moved, shape = shapes.moveaxis(rows, 0, axis).padded, list(rows.bounds[1:])
    sizes = [*shape[:axis], count * shape[axis], *shape[axis + 1 :]]
    shape[axis] *= rows.bounds[0]
    return new_array(ops.reshape(moved, shape), lengths_of(sizes))


def _grown(
    parts: Sequence[TracedArray], values: Sequence[Value], axis: int, sizes: list[Any], capacity: Capacity
) -> TracedArray:
    """The later parts are written after the first, which a kernel does in place."""
    ends = list(itertools.accumulate(ops.as_index(part.length(axis)) for part in parts))
    shape = [room_for(ends[-1], capacity) if each == axis else n for each, n in enumerate(values[0].shape)]
    value = resize(values[0], shape)
    for start, update in zip(ends, values[1:], strict=False):
        wider = resize(value, [n + update.shape[axis] * (each == axis) for each, n in enumerate(shape)])
        value = resize(
            ops.update_slice(wider, update, [start if each == axis else 0 for each in range(len(shape))]), shape
        )
    sizes[axis] = ops.minimum(ends[-1], shape[axis])
    return new_array(value, lengths_of(sizes))


def join(parts: Sequence[TracedArray], axis: int) -> TracedArray:
    """Concatenate arrays of one dtype and rank."""
    capacity = room_to_grow(sum(part.bounds[axis] for part in parts))
    if not capacity and not any(part.lengths for part in parts):
        return new_array(ops.concatenate([part.value for part in parts], axis))
    sizes, room = sizes_of(parts[0]), [min(column) for column in zip(*(part.bounds for part in parts), strict=True)]
    for part, other in itertools.product(parts[1:], set(range(len(sizes))) - {axis}):
        require_same_length(part.length(other), sizes[other], ValueError, "the arrays to join differ in shape")
    values = [resize(part.padded, [*room[:axis], part.bounds[axis], *room[axis + 1 :]]) for part in parts]
    if capacity:
        return _grown(parts, values, axis, sizes, capacity)
    # The total comes first, so that a kernel knows how much to copy.
    *offsets, total = itertools.accumulate((part.length(axis) for part in parts), initial=ops.as_index(0))
    value, padded_offset = ops.concatenate(values, axis), 0
    for offset, update in zip(offsets, values, strict=True):
        if constant_difference(offset, padded_offset) != 0:  # each part covers the padding of the one before it
            value = ops.update_slice(value, update, [offset if each == axis else 0 for each in range(len(sizes))])
        padded_offset += update.shape[axis]
    fixed = constant_difference(total, 0)
    sizes[axis] = total if fixed is None else fixed
    room[axis] = min(value.shape[axis], interval_of(sizes[axis])[1])
    room = [limit if isinstance(size, Value) else size for size, limit in zip(sizes, room, strict=True)]
    return new_array(resize(value, room), lengths_of(sizes))


@implements(np.concatenate, padded=True)
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    if dtype is not None and out is not None:
        raise TypeError("concatenate() only takes `out` or `dtype` as an argument")
    items = [_join_rows(arrays, axis)] if _is_rows(arrays) and axis is not None else _items(arrays)
    dtype = as_dtype(dtype) if dtype is not None else result_type(*items) if out is None else out.dtype
    items = [as_array(x, result_type(x, np.zeros(1, dtype))) if weak_type(x) else x for x in items]
    parts = [as_array(item) if axis is not None else shapes.ravel(item) for item in items]
    if not all(np.can_cast(part.dtype, dtype, casting) for part in parts):
        raise TypeError(f"Cannot cast array data according to the rule {casting!r}")
    axis = normalize_axis_index(0 if axis is None else as_int(axis), parts[0].ndim)
    if any(part.ndim != parts[0].ndim for part in parts):
        raise ValueError("all the input arrays must have same number of dimensions")
    return deliver_exactly(join([as_array(part, dtype) for part in parts], axis), out)


@implements(np.stack, padded=True)
def stack(arrays: Any, axis: int = 0, out: Any = None, **kwargs: Any) -> Any:
    if _is_rows(arrays):
        return concatenate(shapes.expand_dims(arrays, 1 + normalize_axis_index(axis, arrays.ndim)), axis, out, **kwargs)
    return concatenate([shapes.expand_dims(item, axis) for item in _items(arrays)], axis, out, **kwargs)


@implements(np.hstack, padded=True)
def hstack(tup: Any, **kwargs: Any) -> Any:
    if _is_rows(tup):
        return concatenate(tup if tup.ndim > 1 else tup[:, None], int(tup.ndim > 2), **kwargs)
    parts = [shapes.atleast_1d(item) for item in _items(tup)]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1, **kwargs)


@implements(np.vstack, padded=True)
def vstack(tup: Any, **kwargs: Any) -> Any:
    if _is_rows(tup):
        return concatenate(tup[(slice(None), *[None] * (3 - tup.ndim))], 0, **kwargs)
    return concatenate([shapes.atleast_2d(x) for x in _items(tup)], 0, **kwargs)


implements(np.dstack, padded=True)(lambda tup: concatenate([shapes.atleast_3d(x) for x in _items(tup)], 2))


@implements(np.column_stack, padded=True)
def column_stack(tup: Any) -> Any:
    return concatenate([x if x.ndim > 1 else shapes.atleast_2d(x).T for x in map(as_array, _items(tup))], 1)


@implements(np.append, padded=True)
def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return concatenate([as_array(arr), as_array(values)], axis)


@implements(np.block, padded=True)
def block(arrays: Any) -> Any:
    def leaves(nested: Any, depth: int) -> list[tuple[int, TracedArray]]:
        if isinstance(nested, tuple):
            raise TypeError("only lists can be used to arrange blocks")
        if not isinstance(nested, list):
            return [(depth, as_array(nested))]
        return [leaf for item in _items(nested) for leaf in leaves(item, depth + 1)]

    found = leaves(arrays, 0)
    (depth,) = {depth for depth, _ in found}
    rank = max(depth, *(x.ndim for _, x in found))

    def assemble(nested: Any, axis: int) -> Any:
        if not axis:
            return apply(np.array, nested, ndmin=rank)
        return concatenate([assemble(item, axis + 1) for item in nested], axis)

    return assemble(arrays, -depth)


def _splitter(evenly: bool) -> Callable[..., list[TracedArray]]:
    def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[TracedArray]:
        x = as_array(ary)
        axis = normalize_axis_index(axis, x.ndim)
        if shapes.ndim(indices_or_sections):
            cuts = list(indices_or_sections)
        else:
            count = int(concrete(indices_or_sections, "The number of sections"))
            size, extra = divmod(x.shape[axis], count)
            if count <= 0:
                raise ValueError("number sections must be larger than 0.")
            if evenly:
                require_same_length(
                    as_integer(extra), 0, ValueError, "array split does not result in an equal division"
                )
            cuts = [part * size + apply(min, part, extra) for part in range(1, count)]
        return [x[(*[slice(None)] * axis, slice(a, b))] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]

    return split


split = implements(np.split, padded=True)(_splitter(evenly=True))
implements(np.array_split, padded=True)(_splitter(evenly=False))


def _split_along(axis: int, least_rank: int) -> Callable[..., list[TracedArray]]:
    def split_along(ary: Any, indices_or_sections: Any) -> list[TracedArray]:
        if shapes.ndim(ary) < least_rank:
            raise ValueError(f"this split needs {least_rank} or more dimensions")
        return split(ary, indices_or_sections, min(axis, shapes.ndim(ary) - 1))

    return split_along


implements(np.hsplit)(_split_along(1, 1))
implements(np.vsplit)(_split_along(0, 2))
implements(np.dsplit)(_split_along(2, 3))
implements(np.unstack, padded=True)(lambda x, /, *, axis=0: tuple(shapes.moveaxis(x, axis, 0)))


@implements(np.tile, padded=True)
def tile(A: Any, reps: Any) -> TracedArray:
    x, counts = as_array(A), as_shape(reps)
    shape, counts = (1,) * (len(counts) - x.ndim) + x.bounds, (1,) * (x.ndim - len(counts)) + counts
    if min(counts, default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    if x.lengths:
        return _tile_padded(apply(np.array, x, ndmin=len(shape)), counts)
    pairs = list(zip(counts, shape, strict=True))
    spread = ops.broadcast(
        ops.reshape(x.value, shape), [n for pair in pairs for n in pair], range(1, 2 * len(shape), 2)
    )
    return new_array(ops.reshape(spread, [count * size for count, size in pairs]))


def _tile_padded(x: TracedArray, counts: Sequence[int]) -> TracedArray:
    for axis, count in enumerate(counts):
        length = x.length(axis)
        sources = ops.rem(ops.iota((count * x.bounds[axis],)), ops.maximum(ops.as_index(length), 1))
        x = x if count == 1 else taken(x, sources, axis, length * count if isinstance(length, Value) else None)
    return x


@implements(np.repeat, np.ndarray.repeat, padded=True)
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    x, axis = shapes.with_axis(shapes.atleast_1d(a), axis)
    counts = as_array(repeats)
    if counts.ndim > 1 or (isinstance(repeats, TracedArray) and not np.can_cast(counts.dtype, np.int64)):
        raise (ValueError if counts.ndim > 1 else TypeError)("repeats must be an integer or a vector of integers")
    counts = as_array(counts, np.int64)
    if counts.ndim or isinstance(count := as_size(counts.value), Value):
        return _repeat_each(x, counts, axis)
    if count < 0:
        raise ValueError("negative dimensions are not allowed")
    before, after = x.bounds[: axis + 1], x.bounds[axis + 1 :]
    spread = ops.broadcast(x.padded, (*before, count, *after), [each + (each > axis) for each in range(x.ndim)])
    sizes = [ops.static_index(size * count) if each == axis else size for each, size in enumerate(sizes_of(x))]
    return new_array(ops.reshape(spread, (*before[:-1], before[-1] * count, *after)), lengths_of(sizes))


def _repeat_each(x: TracedArray, counts: TracedArray, axis: int) -> TracedArray:
    size, lengths = x.bounds[axis], lengths_of([x.length(axis)])
    each = new_array(stretch_to(counts, (size,), lengths), lengths).filled(0)
    check(each < 0, ValueError, "repeats may not contain negative values.")
    (room,), (length,) = extent_of([as_size(ops.reduce(each, "add"))], expected=4 * size)
    # An output comes from the input whose number is the count of runs that have ended by then.
    ended = ops.scatter(
        ops.full((room,), 0, np.int64), ops.full((size,), 1, np.int64), [ops.cumulative(each, "add", 0)], "add"
    )
    return taken(x, ops.cumulative(ended, "add", 0), axis, length)


def taken(x: TracedArray, positions: Value, axis: int, length: Value | None = None) -> TracedArray:
    """The slices of `x` at a vector of positions, of which `length` count. None is checked."""
    order = [axis, *(each for each in range(x.ndim) if each != axis)]
    value = ops.untranspose(ops.gather(ops.transpose(x.padded, order), [positions]), order)
    return new_array(value, tuple(length if each == axis else n for each, n in enumerate(lengths_of(sizes_of(x)))))


@implements(np.roll, padded=True)
def roll(a: Any, shift: Any, axis: Any = None) -> TracedArray:
    x = as_array(a)
    if axis is None:
        rolled = roll(shapes.ravel(x), shift, 0).reshape(x.shape)
        return new_array(rolled.padded, rolled.lengths)
    axes = normalize_axis_tuple(as_shape(axis), x.ndim, allow_duplicate=True)
    shifts = [apply(int, amount) for amount in (shift if shapes.ndim(shift) else [shift])]
    (count,) = np.broadcast_shapes((len(axes),), (len(shifts),))
    value = x.padded
    for amount, each in zip((shifts * count)[:count], (axes * count)[:count], strict=True):
        size = apply(max, x.shape[each], 1)
        cut = size - amount % size
        if isinstance(size, Tracer):
            sources = ops.rem(ops.iota((x.bounds[each],)) + ops.as_index(cut.value), size.value)
            value = taken(new_array(value), sources, each).value
        elif isinstance(cut, Tracer):
            starts = [ops.as_index(cut.value) if other == each else 0 for other in range(x.ndim)]
            value = ops.dynamic_slice(ops.concatenate([value, value], each), starts, x.bounds)
        elif value.size:
            halves = ops.slice_axis(value, each, int(cut), size), ops.slice_axis(value, each, 0, int(cut))
            value = ops.concatenate(halves, each)
    return new_array(value, x.lengths)


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Any, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    places = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids = [shapes.on_axis(shapes.ravel(x), place, len(xi)) for x, place in zip(xi, places, strict=True)]
    if not sparse:
        shape = np.broadcast_shapes(*(grid.shape for grid in grids))
        grids = [shapes.broadcast_to(grid, shape) for grid in grids]
    container: Any = type(np.meshgrid(0, copy=copy, sparse=sparse))  # before NumPy 2.5, some options give a list
    return container(grid.copy() if copy else grid for grid in grids)
