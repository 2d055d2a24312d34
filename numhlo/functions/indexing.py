"""Reading and writing by index: basic indices make views, integer arrays gather and scatter, masks select."""

import functools
import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from numhlo.functions.slicing import as_integer, checked_position, slice_run
from numhlo.functions.ufuncs import deliver
from numhlo.ir import Value, ops
from numhlo.ir.graph import Shape
from numhlo.tracer import strides as layouts
from numhlo.tracer.broadcasting import (
    common_extent,
    require_same_length,
    resize,
    shared_selection,
    stretch,
    stretch_to,
)
from numhlo.tracer.masks import compress
from numhlo.tracer.state import current_trace
from numhlo.tracer.table import implements
from numhlo.tracer.values import (
    TracedArray,
    TracedScalar,
    Tracer,
    as_array,
    new_array,
    new_result,
    result_type,
    weak_type,
)
from numhlo.tracer.windows import Lengths, real_elements, unit_steps

_INVALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) "
    "and integer or boolean arrays are valid indices"
)
_MASK_MISMATCH = "boolean index did not match indexed array"


def _classify(item: Any) -> Any:
    """None, Ellipsis, a slice, an integer or an array."""
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, (int, np.integer)) and not isinstance(item, bool):
        return int(item)
    if isinstance(item, TracedScalar) and item.dtype.kind in "iu":
        return as_integer(item)
    if not isinstance(item, (Tracer, np.ndarray, list, tuple, range, bool, np.bool_)):
        raise IndexError(_INVALID)
    array = as_array(item)
    if isinstance(item, (list, tuple)) and 0 in array.bounds:
        return as_array(array, np.int64)
    if array.dtype.kind not in "biu":
        raise IndexError(_INVALID)
    return array


def _is_mask(item: Any) -> bool:
    return isinstance(item, TracedArray) and item.dtype == bool


def _axes_taken(item: Any) -> int:
    return 0 if item is None or item is Ellipsis else item.ndim if _is_mask(item) else 1


@dataclass
class Selection:
    """An index, split into a view and the arrays that index its leading axes."""

    view: TracedArray
    arrays: list[tuple[TracedArray, int]]  # each with the axis of the original that it starts at
    position: int  # where the arrays' axes go in the result
    is_element: bool

    def mask(self) -> Value | None:
        """The index as one mask over the view's leading axes, if that is what it is."""
        if len(self.arrays) != 1 or not _is_mask(mask := self.arrays[0][0]):
            return None
        _require_mask_fits(mask, self.view, 0)
        return resize(mask.filled(False), self.view.bounds[: mask.ndim])

    @functools.cached_property
    def unchecked(self) -> tuple[list[tuple[TracedArray, int]], Shape, Lengths]:
        """One integer array per leading axis of the view, and the bounds and lengths that they broadcast to."""
        arrays: list[tuple[TracedArray, int]] = []
        for array, axis in self.arrays:
            if _is_mask(array):
                _require_mask_fits(array, self.view, len(arrays))
            elif not array.ndim:  # like an integer, it is checked even if the other indices are empty
                checked_position(ops.as_index(array.value), self.view.length(len(arrays)), axis)
            arrays += [(part, axis) for part in nonzero(array)] if _is_mask(array) else [(array, axis)]
        try:
            shape, lengths = common_extent([array for array, _ in arrays], IndexError)
        except ValueError:
            raise IndexError("shape mismatch: indexing arrays could not be broadcast together") from None
        return arrays, shape, lengths

    def indices(self) -> tuple[list[Value], Lengths]:
        """One checked index per leading axis of the view, all of one shape, and their run-time lengths."""
        arrays, shape, lengths = self.unchecked
        inside = real_elements(shape, lengths)
        indices = [
            checked_position(ops.as_index(stretch(array, shape, lengths)), self.view.length(own), axis, inside)
            for own, (array, axis) in enumerate(arrays)
        ]
        return [ops.as_index(index) for index in indices], lengths or (None,) * len(shape)

    def extent(self, shape: Shape, lengths: Lengths, indexed: int) -> tuple[list[int], Shape, Lengths]:
        """For indices of this shape: the result's axes as an order of the gathered ones, its bounds and lengths."""
        shape += self.view.bounds[indexed:]
        lengths += (self.view.lengths or (None,) * self.view.ndim)[indexed:]
        order = list(range(len(shape)))
        rank = len(shape) - (self.view.ndim - indexed)
        order = order[rank : rank + self.position] + order[:rank] + order[rank + self.position :]
        return order, tuple(shape[axis] for axis in order), tuple(lengths[axis] for axis in order)


def _require_mask_fits(mask: TracedArray, view: TracedArray, first: int) -> None:
    for axis in range(mask.ndim):
        require_same_length(mask.length(axis), view.length(first + axis), IndexError, _MASK_MISMATCH)


def select(x: TracedArray, key: Any) -> Selection:
    items = [_classify(item) for item in (key if isinstance(key, tuple) else (key,))]
    spare = x.ndim - sum(map(_axes_taken, items))
    ellipses = sum(item is Ellipsis for item in items)
    if spare < 0 or ellipses > 1:
        raise IndexError("too many indices for array")
    units, still = unit_steps(x.ndim), (0,) * x.ndim
    starts: list[Value | int] = []
    indexed: list[tuple[Shape, int, Value | None]] = []  # (step, bound, length) for each axis of the view
    sliced: list[tuple[Shape, int, Value | None]] = []
    places: list[int] = []
    arrays, position = [], 0

    def take_whole(count: int, into: list[tuple[Shape, int, Value | None]]) -> None:
        for axis in range(len(starts), len(starts) + count):
            into.append((units[axis], x.bounds[axis], x.lengths[axis] if x.lengths else None))
            starts.append(0)

    for place, item in enumerate(items if ellipses else [*items, Ellipsis]):
        axis = len(starts)
        if item is None:
            sliced.append((still, 1, None))
        elif item is Ellipsis or (isinstance(item, slice) and item.start is item.stop is item.step is None):
            take_whole(spare if item is Ellipsis else 1, sliced)
        elif isinstance(item, slice):
            run = slice_run(item, x.length(axis), x.bounds[axis])
            starts.append(run.start)
            sliced.append((tuple(run.step * unit for unit in units[axis]), run.bound, run.length))
        else:
            position = position if places else len(sliced)
            places.append(place)
            if not isinstance(item, TracedArray):
                starts.append(checked_position(item, x.length(axis), axis))
            elif _is_mask(item) and not item.ndim:
                indexed.append((still, 1, None))
                arrays.append((item.rearranged([None]), axis))
            else:
                take_whole(_axes_taken(item), indexed)
                arrays.append((item, axis))
    steps, shape, lengths = zip(*indexed, *sliced, strict=True) if indexed or sliced else ((), (), ())
    together = not places or places[-1] - places[0] == len(places) - 1
    view = x.window(starts, steps, shape, lengths)
    return Selection(view, arrays, position if together else 0, not ellipses and not sliced)


@implements(operator.getitem, padded=True)
def getitem(x: Any, key: Any) -> Any:
    if isinstance(x, TracedScalar) and x.python:
        raise TypeError(f"'{x.python.__name__}' object is not subscriptable")
    selection = select(as_array(x), key)
    view = selection.view
    if not selection.arrays:
        return TracedScalar(view.value) if selection.is_element else view
    mask = selection.mask()
    if mask is not None and not selection.position and not any(n is not None for n in view.lengths[mask.ndim :]):
        rows = ops.reshape(view.padded, (mask.size, *view.bounds[mask.ndim :]))
        return compress(ops.reshape(mask, (mask.size,)), rows)
    indices, lengths = selection.indices()
    order, _, lengths = selection.extent(indices[0].shape, lengths, len(indices))
    gathered = ops.transpose(ops.gather(view.padded, indices), order)
    layout = layouts.dense(gathered.shape, sorted(range(len(order)), key=order.__getitem__))
    return (new_result if selection.is_element else new_array)(gathered, lengths, layout)


def _as_stored(value: Any, dtype: np.dtype) -> Any:
    """NumPy stores one of its scalars in a signed array as it would the Python number: what does not fit raises."""
    if not isinstance(value, TracedScalar) or value.python or dtype.kind != "i" or value.dtype.kind not in "iuf":
        return value
    return value if np.can_cast(value.dtype, dtype) else value.item()


def _depth(value: Any) -> int:
    if isinstance(value, (list, tuple)):
        return 1 + (_depth(value[0]) if value else 0)
    return getattr(value, "ndim", 0)


@implements(operator.setitem, padded=True)
def setitem(x: Any, key: Any, value: Any) -> None:
    if not isinstance(x, TracedArray):
        raise TypeError("a scalar does not support item assignment")
    x.require_writeable()
    selection = select(x, key)
    view = selection.view
    if selection.is_element and not selection.arrays and isinstance(value, (TracedArray, list, tuple)):
        np.zeros(1)[0] = np.zeros([min(size, 2) for size in as_array(value).value.shape])  # NumPy's rule
    if isinstance(value, (list, tuple)) and not selection.arrays and _depth(value) > max(view.ndim, 1):
        raise ValueError("the sequence has more dimensions than the array that it is stored in")
    value = as_array(value if selection.arrays else _as_stored(value, x.dtype), x.dtype)
    is_alone = len(selection.arrays) == 1 and (not isinstance(key, tuple) or len(key) == 1)
    if value.ndim > 1 and is_alone and _is_mask(mask := selection.arrays[0][0]) and mask.ndim == x.ndim:
        raise TypeError("assignment under a mask of the whole array needs a 0 or 1-dimensional input")
    if not selection.arrays:
        view.write(stretch_to(value, view.bounds, view.lengths))
    elif not _write_under_mask(selection, value):
        scatter_into(selection, value, "set")


def _write_under_mask(selection: Selection, value: TracedArray) -> bool:
    """`x[mask] = value` as a select, if `value` is the same for every selected row or comes from the same mask."""
    view, mask = selection.view, selection.mask()
    if mask is None or any(n is not None for n in view.lengths[mask.ndim :]) or (selection.position and value.ndim):
        return False
    rows = (mask.size, *view.bounds[mask.ndim :])
    flat = ops.reshape(mask, rows[:1])
    if value.lengths:
        found = shared_selection([value], len(rows))
        if not found or found[0] is not flat:
            return False
        value = found[1][0]
    elif value.ndim > len(rows) or (value.ndim == len(rows) and value.bounds[0] != 1):
        return False
    new = ops.reshape(stretch_to(value, rows, ()), view.bounds)
    view.write(ops.select(ops.broadcast(mask, view.bounds, range(mask.ndim)), new, view.padded))
    return True


def scatter_into(selection: Selection, value: TracedArray, combine: str) -> None:
    view = selection.view
    arrays, bounds, index_lengths = selection.unchecked
    order, shape, lengths = selection.extent(bounds, index_lengths or (None,) * len(bounds), len(arrays))
    # An assignment complains of a wrong shape before a wrong index, and `ufunc.at` the other way round.
    checked = None if combine == "set" else selection.indices()
    updates = ops.untranspose(stretch_to(value, shape, lengths), order)
    indices, index_lengths = checked or selection.indices()
    # An index past the end is dropped, which cancels the write without a pass over the whole array.
    for wanted in (real_elements(indices[0].shape, index_lengths), current_trace().ok()):
        if wanted is not None:
            indices[0] = ops.select(wanted, indices[0], view.bounds[0])
    view.write(ops.scatter(view.padded, updates, indices, combine), after_errors=True)


@implements(np.nonzero, np.ndarray.nonzero, padded=True)
def nonzero(a: Any) -> tuple[TracedArray, ...]:
    x = as_array(a, bool)
    if not x.ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    flat = (math.prod(x.bounds),)
    mask = ops.reshape(x.filled(False), flat)
    return tuple(compress(mask, ops.reshape(ops.iota(x.bounds, axis), flat)) for axis in range(x.ndim))


@implements(np.ndarray.fill, padded=True)
def fill(x: TracedArray, value: Any) -> None:
    if _depth(value):
        np.zeros(1).fill(np.zeros(as_array(value).bounds))  # NumPy's rule on which sequences count
    setitem(x, ..., as_array(_as_stored(value, x.dtype), x.dtype).reshaped(()))


@implements(np.copyto, padded=True)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    source = result_type(dst, src) if weak_type(src) else as_array(src).dtype
    if not isinstance(dst, TracedArray) or not np.can_cast(source, dst.dtype, casting):
        raise TypeError(f"Cannot cast array data according to the rule {casting!r}")
    deliver(new_array(stretch_to(as_array(src, dst.dtype), dst.bounds, dst.lengths), dst.lengths), dst, where)
