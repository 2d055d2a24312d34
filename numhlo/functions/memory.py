"""Functions that see an array as memory: strides, windows and overlap."""

from typing import Any

import numpy as np
from numpy.lib import stride_tricks
from numpy.lib.array_utils import normalize_axis_tuple

from numhlo.functions import shapes
from numhlo.ir import ops
from numhlo.ir.graph import Shape
from numhlo.tracer import strides as layouts
from numhlo.tracer.cells import MergedCell
from numhlo.tracer.guards import EQUALS
from numhlo.tracer.state import current_trace, refusal
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import TracedArray, TracedScalar, as_array, as_shape, new_array
from numhlo.tracer.windows import read_path, unit_steps


@implements(stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> TracedArray:
    array, sizes = as_array(x), as_shape(window_shape)
    axes = range(array.ndim) if axis is None else normalize_axis_tuple(as_shape(axis), array.ndim, allow_duplicate=True)
    shape, units = list(array.shape), unit_steps(array.ndim)
    for each, size in zip(axes, sizes, strict=True):
        if not 0 <= size <= shape[each]:
            raise ValueError("a window cannot be negative, or larger than the array")
        shape[each] -= size - 1
    view = array.window((0,) * array.ndim, [*units, *(units[each] for each in axes)], (*shape, *sizes))
    view.writeable = array.writeable and writeable
    return view


def _byte_strides(x: TracedArray) -> Shape | None:
    """NumPy's strides, where they are known. An argument's own become a guard."""
    origin = x.cell.origin
    if getattr(origin, "array", None) is x:
        current_trace().guards.require(origin.term.attribute("strides"), EQUALS, origin.example.strides)
        return origin.example.strides
    for cell in x.cell.sources:  # the gaps in an argument's memory are not tracked
        given = cell.origin
        if hasattr(given, "members") or (hasattr(given, "array") and not given.example.flags.forc):
            return None
        if cell.layout is not None and not layouts.is_dense(cell.initial.shape, cell.layout):
            return None
    if x.layout is None or x.cell.behind:
        return None
    return tuple(stride * x.dtype.itemsize for stride in x.layout)


@implements(np.ndarray.strides)
def strides(x: Any) -> Shape:
    array = as_array(x)
    found = _byte_strides(array)
    is_argument = getattr(array.cell.origin, "array", None) is array
    if found is None or not (is_argument or all(s or n > 1 for s, n in zip(found, array.shape, strict=True))):
        raise refusal(
            "The strides of this array are not known when compiling.", "Use `np.ascontiguousarray`, or a copy."
        )
    return found


def _as_steps(stride: int, own: Shape, shape: Shape) -> Shape:
    """A stride in bytes as a number of steps along each axis of an array."""
    steps = [0] * len(own)
    for axis in layouts.memory_order(own):
        if own[axis] and shape[axis] > 1:
            steps[axis] = int(stride / own[axis])
            stride -= steps[axis] * own[axis]
    if stride:
        raise refusal("These strides do not lead from element to element of the array.")
    return tuple(steps)


@implements(stride_tricks.as_strided)
def as_strided(x: Any, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True) -> Any:
    array = as_array(x)
    own, sizes = _byte_strides(array), array.shape if shape is None else as_shape(shape)
    if own is None or strides is None or min(sizes, default=0) < 0:
        raise refusal("`as_strided` needs explicit strides, and an array whose own are known when compiling.")
    moves = [stride if size > 1 else 0 for stride, size in zip(as_shape(strides), sizes, strict=True)]
    steps = [_as_steps(stride, own, array.shape) for stride in moves]
    if not _stays_inside(array.shape, steps, sizes):  # in contiguous memory, a window may run on into the next row
        flat = shapes.ravel(array, "A")
        if flat.cell is array.cell:
            array, steps = flat, [_as_steps(stride, (flat.dtype.itemsize,), flat.shape) for stride in moves]
    if not _stays_inside(array.shape, steps, sizes):
        raise refusal("This `as_strided` reaches outside the array that it is given.")
    view = array.window((0,) * array.ndim, steps, sizes)
    view.writeable = array.writeable and writeable
    return view


def _stays_inside(source: Shape, steps: list[Shape], shape: Shape) -> bool:
    reaches = [
        [step[axis] * (size - 1) for step, size in zip(steps, shape, strict=True)] for axis in range(len(source))
    ]
    return 0 in shape or all(min(r, default=0) >= 0 and sum(r) < n for r, n in zip(reaches, source, strict=True))


@implements(np.shares_memory)
def shares_memory(a: Any, b: Any, /, max_work: Any = None) -> Any:
    x, y = as_array(a), as_array(b)
    if any(isinstance(each.cell, MergedCell) or each.cell.frozen for each in (x, y)):
        raise refusal("Whether these arrays share memory is not known when compiling.")
    if x.cell is not y.cell:
        if x.cell.origin is not None and y.cell.origin is not None:
            raise refusal("Whether two arguments share memory is not known when compiling.")
        return False
    whole = x.cell.initial
    places = ops.reshape(ops.iota((whole.size,)), whole.shape)
    found = apply(np.isin, *(new_array(read_path(places, each.path)) for each in (x, y)))
    return TracedScalar(ops.any_(found.value), bool)


@implements(np.isfortran)
def isfortran(a: TracedArray) -> bool:
    if a.layout is None:
        raise refusal("The memory order of this array is not known when compiling.")
    return layouts.is_f_contiguous(a.shape, a.layout) and not layouts.is_c_contiguous(a.shape, a.layout)
