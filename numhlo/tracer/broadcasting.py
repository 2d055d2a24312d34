"""NumPy's broadcasting, for arrays whose lengths may be known only at run time."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numhlo.ir import Value, ops
from numhlo.ir.graph import Shape
from numhlo.ir.intervals import constant_difference
from numhlo.tracer import strides as layouts
from numhlo.tracer.masks import compress, selection_of
from numhlo.tracer.sizes import without_idle_room
from numhlo.tracer.state import check, checking_only
from numhlo.tracer.values import NUMBERS, TracedArray, TracedScalar, as_array, new_array, scalar_value
from numhlo.tracer.windows import Lengths, real_elements

_MISMATCH = "operands could not be broadcast together"


def require_same_length(a: Value | int, b: Value | int, error: type[Exception], message: str) -> None:
    if not isinstance(a, Value) and not isinstance(b, Value):
        if a != b:
            raise error(message)
    elif constant_difference(a, b) != 0:
        check(ops.ne(a, b), error, message)


def _is_same(a: Value | int, b: Value | int) -> bool:
    return a is b or constant_difference(a, b) == 0


def _require_broadcasts_to(length: Value | int, target: Value | int, error: type[Exception] = ValueError) -> None:
    if length == 1 or _is_same(length, target):
        return
    if not isinstance(length, Value) and not isinstance(target, Value):
        raise error(_MISMATCH)
    check(ops.ne(length, target) & ops.ne(ops.as_index(length), 1), error, _MISMATCH)


def common_extent(arrays: Sequence[TracedArray], error: type[Exception] = ValueError) -> tuple[Shape, Lengths]:
    """The bounds and lengths that the arrays broadcast to."""
    if not any(x.lengths for x in arrays):
        return np.broadcast_shapes(*(x.bounds for x in arrays)), ()
    bounds, lengths = [], []
    for axis in range(-max(x.ndim for x in arrays), 0):
        sizes = [(x.bounds[axis], x.length(axis)) for x in arrays if x.ndim >= -axis and x.length(axis) != 1]
        sizes.sort(key=lambda size: (isinstance(size[1], Value), size[0]))
        bound, length = sizes[0] if sizes else (1, 1)
        for other_bound, other in sizes[1:]:
            if isinstance(length, Value) and not _is_same(length, other):
                # Either may turn out to be one, and stretch to the other.
                length, bound = ops.select(ops.eq(length, 1), other, length), max(bound, other_bound)
            _require_broadcasts_to(other, length, error)
        bounds.append(bound)
        lengths.append(length if isinstance(length, Value) else None)
    return tuple(bounds), tuple(lengths)


def resize(value: Value, shape: Sequence[int]) -> Value:
    """Cut or extend the padding."""
    origin = [0] * value.ndim
    value = ops.slice_(value, origin, list(map(min, value.shape, shape)))
    return ops.pad(value, origin, [new - old for new, old in zip(shape, value.shape, strict=True)])


def stretch(x: TracedArray, bounds: Shape, lengths: Lengths = ()) -> Value:
    """The contents of `x`, broadcast to `bounds`. Giving the result's `lengths` saves work where `x` has the same."""
    value = x.padded
    if x.lengths or any(size not in (1, bound) for size, bound in zip(x.bounds[::-1], bounds[::-1], strict=False)):
        value = resize(value, [1 if x.length(axis) == 1 else bounds[axis] for axis in range(-x.ndim, 0)])
    for axis in range(-len(x.lengths), 0):
        length, target = x.lengths[axis], lengths[axis] if lengths else None
        if length is not None and value.size and (target is None or not _is_same(length, target)):
            first = ops.broadcast_to(ops.slice_axis(value, axis, 0, 1), value.shape)
            value = ops.select(ops.eq(length, 1), first, value)
    return ops.broadcast_to(value, bounds)


def stretch_to(x: TracedArray, bounds: Shape, lengths: Lengths) -> Value:
    """The contents of `x` as assignment broadcasts them into an array of this extent."""
    extra = x.ndim - len(bounds)
    if extra > 0:
        for axis in range(extra):
            require_same_length(x.length(axis), 1, ValueError, _MISMATCH)
        x = x.rearranged(range(extra, x.ndim))
    for axis in range(-x.ndim, 0):
        length = lengths[axis] if lengths else None
        _require_broadcasts_to(x.length(axis), bounds[axis] if length is None else length)
    return stretch(x, bounds, lengths)


def cast_operand(x: Any, dtype: np.dtype) -> TracedArray:
    return new_array(scalar_value(x, dtype)) if isinstance(x, (TracedScalar, *NUMBERS)) else as_array(x)


def map_elements(
    function: Callable[..., Any], operands: Sequence[Any], dtypes: Sequence[np.dtype]
) -> list[TracedArray]:
    """Cast and broadcast the operands, and apply `function`, which maps graph values to one value or a tuple."""
    arrays = [cast_operand(x, dtype) for x, dtype in zip(operands, dtypes, strict=True)]

    def compute(inputs: Sequence[TracedArray], bounds: Shape, inside: Value | None) -> Sequence[Value]:
        values = [stretch(as_array(x, dtype), bounds, lengths) for x, dtype in zip(inputs, dtypes, strict=True)]
        with checking_only(inside):
            results = function(*values)
        return [results] if isinstance(results, Value) else results

    bounds, lengths = common_extent(arrays)
    layout = layouts.of_elementwise(bounds, [(x.bounds, x.layout) for x in arrays])
    if lengths and (found := shared_selection(arrays, len(bounds))):
        mask, whole = found
        results = compute(whole, bounds, ops.broadcast(mask, bounds, (0,)))
        return [compress(mask, result, layout) for result in results]
    if (smaller := without_idle_room(bounds, lengths, max(math.prod(x.bounds) for x in arrays))) != bounds:
        bounds, layout = smaller, layout and layouts.dense(smaller, layouts.memory_order(layout))
    return [new_array(result, lengths, layout) for result in compute(arrays, bounds, real_elements(bounds, lengths))]


def shared_selection(arrays: Sequence[TracedArray], rank: int) -> tuple[Value, list[TracedArray]] | None:
    """If every array that varies along the first axis is some `x[mask]`, with one mask: it, and each `x`."""
    masks, whole = set(), []
    for x in arrays:
        if x.ndim == rank and (selection := selection_of(x)):
            masks.add(selection[0])
            whole.append(new_array(selection[1]))
        elif x.lengths or (x.ndim == rank and x.bounds[0] != 1):
            return None
        else:
            whole.append(x)
    return (masks.pop(), whole) if len(masks) == 1 else None
