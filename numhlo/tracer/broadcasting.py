"""NumPy's broadcasting, for arrays whose lengths may be known only at run time."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numhlo.ir import Value, ops
from numhlo.ir.bounds import constant_difference
from numhlo.ir.graph import Shape
from numhlo.tracer import strides as layouts
from numhlo.tracer.masks import compress, selection_of
from numhlo.tracer.state import check, give_up_if, only_lanes
from numhlo.tracer.values import NUMBERS, TracedArray, TracedScalar, as_array, new_array, scalar_value
from numhlo.tracer.windows import Lengths, lanes

_MISMATCH = "operands could not be broadcast together"


def require_same_length(a: Value | int, b: Value | int, error: type[Exception], message: str) -> None:
    if not isinstance(a, Value) and not isinstance(b, Value):
        if a != b:
            raise error(message)
    elif constant_difference(a, b) != 0:
        check(ops.ne(a, b), error, message)


def _require_broadcast_lengths(a: Value | int, b: Value | int) -> None:
    if (isinstance(a, Value) or isinstance(b, Value)) and constant_difference(a, b) != 0:
        single = ops.eq(ops.as_index(a), 1) | ops.eq(ops.as_index(b), 1)
        give_up_if(single & ops.ne(a, b), ValueError, "a run-time length of one cannot be broadcast in compiled code")
    require_same_length(a, b, ValueError, _MISMATCH)


def common_extent(arrays: Sequence[TracedArray]) -> tuple[Shape, Lengths]:
    """The bounds and lengths that the arrays broadcast to."""
    if not any(x.lengths for x in arrays):
        return np.broadcast_shapes(*(x.bounds for x in arrays)), ()
    bounds, lengths = [], []
    for axis in range(-max(x.ndim for x in arrays), 0):
        sizes = [(x.bounds[axis], x.length(axis)) for x in arrays if x.ndim >= -axis and x.length(axis) != 1]
        sizes.sort(key=lambda size: (isinstance(size[1], Value), size[0]))
        bound, length = sizes[0] if sizes else (1, 1)
        for _, other in sizes[1:]:
            _require_broadcast_lengths(length, other)
        bounds.append(bound)
        lengths.append(length if isinstance(length, Value) else None)
    return tuple(bounds), tuple(lengths)


def resize(value: Value, shape: Sequence[int]) -> Value:
    """Cut or extend the padding."""
    origin = [0] * value.ndim
    value = ops.slice_(value, origin, list(map(min, value.shape, shape)))
    return ops.pad(value, origin, [new - old for new, old in zip(shape, value.shape, strict=True)])


def stretch(x: TracedArray, bounds: Shape) -> Value:
    """The contents of `x`, broadcast to `bounds`."""
    value = x.padded
    if x.lengths or any(size not in (1, bound) for size, bound in zip(x.bounds[::-1], bounds[::-1], strict=False)):
        value = resize(value, [1 if x.length(axis) == 1 else bounds[axis] for axis in range(-x.ndim, 0)])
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
        if x.length(axis) != 1:
            _require_broadcast_lengths(x.length(axis), bounds[axis] if length is None else length)
    return stretch(x, bounds)


def cast_operand(x: Any, dtype: np.dtype) -> TracedArray:
    return new_array(scalar_value(x, dtype)) if isinstance(x, (TracedScalar, *NUMBERS)) else as_array(x)


def map_elements(
    function: Callable[..., Any], operands: Sequence[Any], dtypes: Sequence[np.dtype]
) -> list[TracedArray]:
    """Cast and broadcast the operands, and apply `function`, which maps graph values to one value or a tuple."""
    arrays = [cast_operand(x, dtype) for x, dtype in zip(operands, dtypes, strict=True)]

    def compute(inputs: Sequence[TracedArray], bounds: Shape, inside: Value | None) -> Sequence[Value]:
        values = [stretch(as_array(x, dtype), bounds) for x, dtype in zip(inputs, dtypes, strict=True)]
        with only_lanes(inside):
            results = function(*values)
        return [results] if isinstance(results, Value) else results

    bounds, lengths = common_extent(arrays)
    if lengths and (found := shared_selection(arrays, len(bounds))):
        mask, whole = found
        results = compute(whole, bounds, ops.broadcast(mask, bounds, (0,)))
        return [compress(mask, result) for result in results]
    layout = layouts.of_elementwise(bounds, [(x.bounds, x.layout) for x in arrays])
    return [new_array(result, lengths, layout) for result in compute(arrays, bounds, lanes(bounds, lengths))]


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
