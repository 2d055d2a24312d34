"""Functions that pick elements, or write them, by position or by condition."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numhlo.functions import shapes
from numhlo.functions.indexing import getitem, nonzero, setitem
from numhlo.functions.joining import taken
from numhlo.functions.slicing import checked_position
from numhlo.functions.ufuncs import deliver_exactly
from numhlo.ir import Value, ops
from numhlo.ir.dtypes import INT64
from numhlo.tracer.broadcasting import map_elements
from numhlo.tracer.reshaping import unravel
from numhlo.tracer.sizes import as_size
from numhlo.tracer.state import check
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import TracedArray, as_array, new_array, result_type


def as_positions(indices: Any) -> TracedArray:
    positions = as_array(indices)
    if isinstance(indices, TracedArray) and positions.dtype.kind not in "biu":
        raise TypeError("indices must be integers")
    return as_array(positions, INT64)


def moved_inside(positions: Value, size: Value | int, mode: str) -> Value:
    """Positions after NumPy's mode "wrap", "clip" or "raise", which leaves them to be checked."""
    if mode == "wrap":
        divisor = ops.maximum(ops.as_index(size), 1)
        rest = ops.rem(positions, divisor)
        return ops.select(rest < 0, rest + divisor, rest)
    if mode not in ("clip", "raise"):
        raise ValueError("clipmode must be one of 'clip', 'raise', or 'wrap'")
    return ops.clamp(positions, 0, size - 1) if mode == "clip" else positions


@implements(np.take, np.ndarray.take, padded=True)
def take(a: Any, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise") -> Any:
    x, axis = shapes.with_axis(shapes.atleast_1d(a), axis)
    positions = as_positions(indices)
    positions = new_array(moved_inside(positions.padded, x.length(axis), mode), positions.lengths)
    result = as_array(getitem(x, (*[slice(None)] * axis, positions)))
    return deliver_exactly(new_array(result.padded, result.lengths), out)


def _key_along(x: TracedArray, indices: Any, axis: int) -> tuple[TracedArray, ...]:
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != x.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    key = [shapes.positions_along(x, own).rearranged([0, *[None] * (x.ndim - 1 - own)]) for own in range(x.ndim)]
    key[normalize_axis_index(axis, x.ndim)] = indices
    return tuple(key)


@implements(np.take_along_axis, padded=True)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> TracedArray:
    x = as_array(arr) if axis is not None else shapes.ravel(arr)
    return getitem(x, _key_along(x, indices, axis or 0))


@implements(np.put_along_axis, padded=True)
def put_along_axis(arr: TracedArray, indices: Any, values: Any, axis: int) -> None:
    setitem(arr, _key_along(arr, indices, axis), values)


def cycled(values: TracedArray, positions: Value) -> Value:
    """The elements of a vector at these positions, starting again when it runs out."""
    return ops.gather(values.padded, [ops.rem(positions, ops.maximum(ops.as_index(values.length(0)), 1))])


def _as_values(values: Any, dtype: np.dtype) -> TracedArray:
    """An array must cast safely; anything else is converted."""
    if isinstance(values, TracedArray) and not np.can_cast(values.dtype, dtype):
        raise TypeError("Cannot cast array data according to the rule 'safe'")
    return shapes.ravel(as_array(values, dtype))


@implements(np.put, np.ndarray.put)
def put(a: TracedArray, ind: Any, v: Any, mode: str = "raise") -> None:
    a.require_writeable()
    positions, values = shapes.ravel(as_positions(ind)).value, shapes.ravel(as_array(v, a.dtype))
    if positions.size and not a.size:
        raise IndexError("cannot replace elements of an empty array")
    if not (positions.size and values.size):
        return
    positions, x = moved_inside(positions, a.size, mode), shapes.atleast_1d(a)
    # NumPy writes one at a time, so the writes before a bad position are done when it raises.
    bad = ops.cumulative((positions < -a.size) | (positions >= a.size), "max", 0)
    places = ops.select(bad, a.size, ops.select(positions < 0, positions + a.size, positions))
    x.write(ops.scatter(x.value, cycled(values, ops.iota(positions.shape)), unravel(places, x.shape)))
    checked_position(positions, a.size, 0)


def _mask_for(x: TracedArray, mask: Any) -> Value:
    flat = shapes.ravel(as_array(mask, bool))
    if flat.size != x.size:
        raise ValueError("mask and data must be the same size")
    return flat.value


def _write_where(x: TracedArray, mask: Value, new: Value) -> None:
    x.write(ops.select(ops.reshape(mask, x.shape), ops.reshape(new, x.shape), x.value))


@implements(np.putmask)
def putmask(a: TracedArray, /, mask: Any, values: Any) -> None:
    chosen, source = _mask_for(a, mask), _as_values(values, a.dtype)
    if source.size:
        _write_where(a, chosen, source.value if source.size == a.size else cycled(source, ops.iota(chosen.shape)))


@implements(np.place, padded=True)
def place(arr: TracedArray, mask: Any, vals: Any) -> None:
    x = arr.unpadded()
    chosen, source = _mask_for(x, as_array(mask).unpadded()), _as_values(vals, x.dtype)
    empty = ops.eq(ops.as_index(source.length(0)), 0)
    check(empty & ops.any_(chosen), ValueError, "Cannot insert from an empty array!")
    _write_where(x, chosen, cycled(source, ops.cumulative(ops.as_index(chosen), "add", 0) - 1))


@implements(np.fill_diagonal)
def fill_diagonal(a: TracedArray, val: Any, wrap: bool = False) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError("the array must be 2-d, or have equal dimensions")
    values = shapes.ravel(as_array(val, a.dtype))
    if values.size and wrap and a.ndim == 2:
        put(a, apply(np.arange, 0, a.size, a.shape[1] + 1), values)
    elif values.size:
        count = min(a.shape)
        a.window((0,) * a.ndim, [(1,) * a.ndim], (count,)).write(cycled(values, ops.iota((count,))))


@implements(np.choose, padded=True)
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    options = list(choices)

    def pick(index: Value, *values: Value) -> Value:
        index = moved_inside(index, len(values), mode)
        check((index < 0) | (index >= len(values)), ValueError, "invalid entry in choice array")
        result = values[0]
        for number, value in enumerate(values[1:], 1):
            result = ops.select(ops.eq(index, number), value, result)
        return result

    dtypes = [INT64, *[result_type(*options)] * len(options)]
    return deliver_exactly(map_elements(pick, [as_positions(a), *options], dtypes)[0], out)


@implements(np.ndarray.choose, padded=True)
def _choose_method(a: Any, *choices: Any, out: Any = None, mode: str = "raise") -> Any:
    return choose(a, choices[0] if len(choices) == 1 else choices, out, mode)


@implements(np.select, padded=True)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> TracedArray:
    pairs = list(zip(map(as_array, condlist), choicelist, strict=True))
    if not pairs:
        raise ValueError("select with an empty condition list is not possible")
    if any(condition.dtype != bool for condition, _ in pairs):
        raise TypeError("conditions should be boolean ndarrays")
    dtype = result_type(default, *(choice for _, choice in pairs))
    result = as_array(default, dtype)
    for condition, choice in reversed(pairs):
        result = apply(np.where, condition, as_array(choice, dtype), result)
    return result


@implements(np.compress, padded=True)
def compress(condition: Any, a: Any, axis: int | None = None, out: Any = None) -> Any:
    if shapes.ndim(condition) != 1:
        raise ValueError("condition must be a 1-d array")
    return take(a, nonzero(condition)[0], axis, out)


implements(np.ndarray.compress, padded=True)(
    lambda a, condition, axis=None, out=None: compress(condition, a, axis, out)
)
implements(np.extract, padded=True)(lambda condition, arr: compress(shapes.ravel(condition), arr))
implements(np.flatnonzero, padded=True)(lambda a: nonzero(shapes.ravel(a))[0])


@implements(np.argwhere, padded=True)
def argwhere(a: Any) -> TracedArray:
    if not shapes.ndim(a):
        return argwhere(shapes.atleast_1d(a))[:, :0]
    return apply(np.stack, nonzero(a)).T


def kept(x: TracedArray, mask: TracedArray, axis: int) -> TracedArray:
    """The slices of `x` where a vector, as long as the axis, is true."""
    (positions,) = nonzero(mask)
    count = as_size(positions.length(0))
    if isinstance(count, Value):
        return taken(x, positions.padded, axis, count)
    return taken(x, ops.slice_axis(positions.padded, 0, 0, count), axis)
