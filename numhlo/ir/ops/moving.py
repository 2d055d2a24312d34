"""Functions that rearrange, read and write elements."""

from collections.abc import Sequence
from typing import Any

from numhlo.ir import primitives as p
from numhlo.ir.dtypes import INT64
from numhlo.ir.graph import Shape, Type, Value
from numhlo.ir.ops.arithmetic import convert
from numhlo.ir.ops.making import broadcast, constant, emit, full, splat_source

Index = Value | int


def as_index(index: Index) -> Value:
    return convert(index, INT64) if isinstance(index, Value) else constant(index, INT64)


def broadcast_to(x: Value, shape: Sequence[int]) -> Value:
    """Broadcasting by NumPy's rule."""
    if x.shape == tuple(shape):
        return x
    extra = len(shape) - x.ndim
    p.require(extra >= 0, "cannot broadcast to fewer dimensions")
    kept = [axis for axis, size in enumerate(x.shape) if size != 1]
    return broadcast(reshape(x, [x.shape[axis] for axis in kept]), shape, [axis + extra for axis in kept])


def reshape(x: Value, shape: Sequence[int]) -> Value:
    shape = tuple(shape)
    if x.shape == shape:
        return x
    if node := x.made_by(p.reshape):
        return reshape(node.inputs[0], shape)
    if x.shape and (scalar := splat_source(x)) is not None and Type(shape, x.dtype).size == x.size:
        return broadcast(scalar, shape, ())
    return emit(p.reshape, x, shape=shape)


def transpose(x: Value, axes: Sequence[int]) -> Value:
    if list(axes) == list(range(x.ndim)):
        return x
    if node := x.made_by(p.transpose):
        return transpose(node.inputs[0], [node.params["axes"][axis] for axis in axes])
    return emit(p.transpose, x, axes=tuple(axes))


def untranspose(x: Value, axes: Sequence[int]) -> Value:
    """The inverse of `transpose(x, axes)`."""
    return transpose(x, sorted(range(len(axes)), key=axes.__getitem__))


def reverse(x: Value, axes: Sequence[int]) -> Value:
    axes = tuple(axis for axis in axes if x.shape[axis] > 1)
    return emit(p.reverse, x, axes=axes) if axes else x


def slice_(x: Value, starts: Sequence[int], stops: Sequence[int], steps: Sequence[int] | None = None) -> Value:
    steps = steps or (1,) * x.ndim
    shape = tuple(len(range(*limits)) for limits in zip(starts, stops, steps, strict=True))
    if shape == x.shape:
        return x
    if (scalar := splat_source(x)) is not None:
        return broadcast(scalar, shape, ())
    return emit(p.slice_, x, starts=tuple(starts), stops=tuple(stops), steps=tuple(steps))


def slice_axis(x: Value, axis: int, start: int, stop: int) -> Value:
    starts, stops = [0] * x.ndim, list(x.shape)
    starts[axis], stops[axis] = start, stop
    return slice_(x, starts, stops)


def pad(x: Value, low: Sequence[int], high: Sequence[int], interior: Sequence[int] = (), fill: Any = 0) -> Value:
    if not any((*low, *high, *interior)):
        return x
    fill = fill if isinstance(fill, Value) else constant(fill, x.dtype)
    return emit(p.pad, x, fill, low=tuple(low), high=tuple(high), interior=tuple(interior or (0,) * x.ndim))


def concatenate(parts: Sequence[Value], axis: int = 0) -> Value:
    p.concatenate.infer(*(part.type for part in parts), axis=axis)
    parts = [part for part in parts if part.shape[axis]] or parts[:1]
    return parts[0] if len(parts) == 1 else emit(p.concatenate, *parts, axis=axis)


def static_index(index: Index) -> Index:
    """`index` as an int, if it is constant."""
    return int(index.known) if isinstance(index, Value) and index.known is not None else index


def window_starts(whole: Shape, starts: Sequence[Index], shape: Sequence[int]) -> list[Index]:
    """The corner of a window, with constants as ints that keep it inside the array."""
    room = [size - part for size, part in zip(whole, shape, strict=True)]
    known = [static_index(start) if free else 0 for start, free in zip(starts, room, strict=True)]
    return [s if isinstance(s, Value) else min(max(s, 0), free) for s, free in zip(known, room, strict=True)]


def dynamic_slice(x: Value, starts: Sequence[Index], shape: Sequence[int]) -> Value:
    starts = window_starts(x.shape, starts, shape)
    node = x.made_by(p.update_slice)
    if node and node.inputs[1].shape == tuple(shape) and list(map(static_index, node.inputs[2:])) == starts:
        return node.inputs[1]
    fixed = [start for start in starts if isinstance(start, int)]
    if len(fixed) == len(starts):
        return slice_(x, fixed, [start + size for start, size in zip(fixed, shape, strict=True)])
    return emit(p.dynamic_slice, x, *map(as_index, starts), shape=tuple(shape))


def update_slice(x: Value, update: Value, starts: Sequence[Index]) -> Value:
    if update.type == x.type or not update.size:
        return update if update.type == x.type else x
    return emit(p.update_slice, x, update, *map(as_index, window_starts(x.shape, starts, update.shape)))


def gather(x: Value, indices: Sequence[Value]) -> Value:
    if not x.size:
        return full(indices[0].shape + x.shape[len(indices) :], 0, x.dtype)
    return emit(p.gather, x, *indices)


def scatter(x: Value, updates: Value, indices: Sequence[Value], combine: str = "set", unique: bool = False) -> Value:
    return emit(p.scatter, x, updates, *indices, combine=combine, unique=unique) if updates.size else x
