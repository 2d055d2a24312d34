"""Reshapes of arrays with run-time lengths."""

import math
from collections.abc import Sequence
from typing import Any

from numhlo.ir import Value, ops
from numhlo.ir.graph import Shape
from numhlo.ir.ops import Index
from numhlo.tracer import strides as layouts
from numhlo.tracer.broadcasting import require_same_length, resize
from numhlo.tracer.cells import DetachedCell
from numhlo.tracer.sizes import extent_of, lengths_of, sizes_of
from numhlo.tracer.state import check
from numhlo.tracer.values import TracedArray
from numhlo.tracer.windows import Lengths

_MISFIT = "cannot reshape an array into a shape of another size"


def product(sizes: Sequence[Any]) -> Index:
    return ops.static_index(math.prod(sizes))


def unravel(position: Value, sizes: Sequence[Index]) -> list[Value]:
    """The index along each axis for non-negative positions in C order."""
    indices = []
    for size in sizes[:0:-1]:
        divisor = ops.maximum(ops.as_index(size), 1)
        indices.append(ops.rem(position, divisor))
        position = position / divisor
    return [position, *indices[::-1]]


def _flat_positions(bounds: Shape, sizes: Sequence[Index]) -> Value:
    """Each element's position in C order, counting no padding."""
    position = ops.full(bounds, 0, "int64")
    for axis, size in enumerate(sizes):
        position = position * size + ops.iota(bounds, axis)
    return position


def _is_prefix(lengths: Lengths) -> bool:
    """Whether, in C order, all the padding comes after all the elements."""
    return all(length is None for length in lengths[1:])


def _resolved(x: TracedArray, wanted: Sequence[Index]) -> list[Index]:
    """`wanted`, checked, and with its negative entry worked out."""
    unknown = [axis for axis, size in enumerate(wanted) if isinstance(size, int) and size < 0]
    if len(unknown) > 1:
        raise ValueError("can only specify one unknown dimension")
    sizes, own, given = list(wanted), sizes_of(x), []
    for axis, size in enumerate(wanted):
        if isinstance(size, Value) and any(size is each for each in own):
            own = [*own[: own.index(size)], *own[own.index(size) + 1 :]]
            if unknown:
                check(ops.eq(size, 0), ValueError, _MISFIT)
        elif axis not in unknown:
            given.append(size)
    total, known = product(own), product(given)
    if unknown:
        check(ops.as_index(known) <= 0, ValueError, _MISFIT)
        sizes[unknown[0]] = ops.static_index(ops.as_index(total) / ops.maximum(ops.as_index(known), 1))
    require_same_length(ops.as_index(product(sizes)), ops.as_index(product(sizes_of(x))), ValueError, _MISFIT)
    return sizes


def _as_view(x: TracedArray, sizes: Sequence[Index]) -> TracedArray | None:
    """The reshape as a view, if it only adds and removes axes of size one."""
    axes = [axis for axis, size in enumerate(sizes_of(x)) if size != 1]
    if [x.length(axis) for axis in axes] != [size for size in sizes if size != 1]:
        return None
    return x.rearranged([None if size == 1 else axes.pop(0) for size in sizes])


def reshape_padded(x: TracedArray, wanted: Sequence[Index]) -> TracedArray:
    """A reshape in C order. Where it is unknown whether NumPy makes a view, writes to either side are refused."""
    if (view := _as_view(x, wanted)) is not None:
        return view
    sizes = _resolved(x, wanted)
    if (view := _as_view(x, sizes)) is not None:
        return view
    lengths, room = lengths_of(sizes), math.prod(x.bounds)
    if _is_prefix(lengths) and sizes and isinstance(sizes[0], Value):
        rest = tuple(size for size in sizes if isinstance(size, int))
        bounds = (room // max(math.prod(rest), 1), *rest)
        lengths = (ops.clamp(sizes[0], 0, bounds[0]), *lengths[1:])
    else:
        bounds, lengths = extent_of(sizes)
    count = math.prod(bounds)
    if _is_prefix(x.lengths) and _is_prefix(lengths):
        starts = [start for window in x.path[-1:] for start in window.starts]
        stays_inside = count <= room and not any(isinstance(start, Value) for start in starts)
        if stays_inside and x.layout is not None and layouts.is_c_contiguous(x.bounds, x.layout):
            flat = TracedArray(x.cell, x.path, x.layout, (), x.writeable).reshaped((room,))
            view = flat.window((0,), [(1,)], (count,)).reshaped(bounds)
            return TracedArray(view.cell, view.path, view.layout, lengths, view.writeable)
        value = ops.reshape(resize(ops.reshape(x.padded, (room,)), (count,)), bounds)
    else:
        value = ops.gather(x.padded, unravel(_flat_positions(bounds, sizes), sizes_of(x)))
    cell = DetachedCell(value, x.cell, "a reshape of an array with run-time lengths")
    return TracedArray(cell, (), layouts.dense(bounds), lengths)
