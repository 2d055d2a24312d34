"""`np.pad`. Axes are padded in order, so each one sees the borders of those before it."""

from typing import Any

import numpy as np

from numhlo.functions.joining import taken
from numhlo.ir import Value, ops
from numhlo.tracer.sizes import lengths_of, sizes_of
from numhlo.tracer.state import refusal
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import TracedArray, as_array, concrete, new_array

_STATISTICS = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}


def _pairs(values: Any, rank: int) -> list[tuple[Any, Any]]:
    """A value for each side of each axis."""
    table: Any = np.broadcast_to(values, (rank, 2))
    return [(table[axis, 0], table[axis, 1]) for axis in range(rank)]


def _widths(pad_width: Any, rank: int) -> list[tuple[int, int]]:
    widths = np.asarray(concrete(pad_width, "The width of padding"))
    if widths.dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    if (widths < 0).any():
        raise ValueError("index can't contain negative values")
    return [(int(before), int(after)) for before, after in _pairs(widths, rank)]


def _copied(x: Value, axis: int, sources: np.ndarray) -> Value:
    """The slices of `x` at constant positions, with no gather if they form one run."""
    steps = set(np.diff(sources).tolist())
    if not sources.size or len(steps) > 1:
        return taken(new_array(x), ops.constant(sources, np.int64), axis).value
    run = ops.slice_axis(x, axis, int(sources.min()), int(sources.max()) + 1)
    return _spread(ops.reverse(run, [axis] if steps == {-1} else []), axis, sources.size)


def _spread(x: Value, axis: int, width: int) -> Value:
    return ops.broadcast_to(x, (*x.shape[:axis], width, *x.shape[axis + 1 :]))


def by_copying(x: Value, axis: int, widths: tuple[int, int], mode: Any) -> Value:
    """For the modes that only repeat elements of `x`."""
    sources = np.pad(np.arange(x.shape[axis]), widths, mode)
    before, after = sources[: widths[0]], sources[widths[0] + x.shape[axis] :]
    return ops.concatenate([_copied(x, axis, before), x, _copied(x, axis, after)], axis)


def _odd_border(x: Value, axis: int, width: int, with_edge: bool) -> Value:
    """The border after the end: reflections through the last element, one period at a time."""
    size = x.shape[axis]
    period = size if with_edge else size - 1
    while (end := x.shape[axis]) < size + width:
        stop = end if with_edge else end - 1
        mirror = ops.reverse(ops.slice_axis(x, axis, stop - min(period, size + width - end), stop), [axis])
        edge = _spread(ops.slice_axis(x, axis, end - 1, end), axis, mirror.shape[axis])
        x = ops.concatenate([x, edge * 2 - mirror], axis)
    return ops.slice_axis(x, axis, size, size + width)


def _statistic_border(x: Value, axis: int, width: int, mode: str, length: Any) -> Value:
    size = x.shape[axis]
    part = new_array(ops.slice_axis(x, axis, 0 if length is None else max(size - round(length), 0), size))
    found = apply(_STATISTICS[mode], part, axis=axis, keepdims=True)
    rounded = np.rint(found) if x.dtype.kind in "iu" and found.dtype != x.dtype else found
    return _spread(ops.convert(rounded.value, x.dtype), axis, width)


def _ramp_border(x: Value, axis: int, width: int, end: Any) -> Value:
    edge = new_array(x)[(*[slice(None)] * axis, -1)]
    return ops.reverse(apply(np.linspace, end, edge, width, endpoint=False, dtype=x.dtype, axis=axis).value, [axis])


def _border(x: Value, axis: int, width: int, mode: str, option: Any) -> Value:
    if mode in _STATISTICS:
        return _statistic_border(x, axis, width, mode, option)
    if mode == "linear_ramp":
        return _ramp_border(x, axis, width, option)
    return _odd_border(x, axis, width, with_edge=mode == "symmetric")


def _options(mode: str, rank: int, kwargs: dict[str, Any]) -> list[tuple[Any, Any]]:
    if mode == "linear_ramp":
        ends = kwargs.get("end_values", 0)
        return _pairs(as_array(ends), rank)
    return _pairs(concrete(kwargs.get("stat_length")), rank)


def _with_constants(x: Value, widths: list[tuple[int, int]], fill: Any) -> Value:
    fills = as_array(fill, x.dtype)
    if not fills.ndim:
        return ops.pad(x, [low for low, _ in widths], [high for _, high in widths], fill=fills.value)
    none = [0] * x.ndim
    for axis, (before, after) in enumerate(_pairs(fills, x.ndim)):
        low, high = ([width if each == axis else 0 for each in range(x.ndim)] for width in widths[axis])
        x = ops.pad(ops.pad(x, low, none, fill=before.value), none, high, fill=after.value)
    return x


@implements(np.pad, padded=True)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> TracedArray:
    if not isinstance(mode, str):
        raise refusal("Padding by a function cannot be compiled.", "Use one of the named modes.")
    harmless: Any = {name: "even" if name == "reflect_type" else 1 for name in kwargs}
    np.pad([0], 0, mode, **harmless)  # type: ignore[call-overload]  # raises for bad names
    x = as_array(array)
    widths, fill = _widths(pad_width, x.ndim), as_array(kwargs.get("constant_values", 0), x.dtype)
    if x.lengths and mode == "constant" and not fill.ndim:
        sizes = [size + sum(width) for size, width in zip(sizes_of(x), widths, strict=True)]
        return new_array(_with_constants(x.filled(fill.value), widths, fill), lengths_of(sizes))
    x = x.unpadded()
    value = x.value
    if mode in ("constant", "empty"):
        value = _with_constants(value, widths, fill)
    elif not x.size:
        if any(any(width) and not size for width, size in zip(widths, x.shape, strict=True)):
            raise ValueError("can't extend an empty axis using modes other than 'constant' or 'empty'")
        value = _with_constants(value, widths, 0)
    else:
        computed = mode in (*_STATISTICS, "linear_ramp")
        for axis, (before, after) in enumerate(_options(mode, x.ndim, kwargs)):
            if computed or (kwargs.get("reflect_type") == "odd" and x.shape[axis] > 1):
                first = ops.reverse(_border(ops.reverse(value, [axis]), axis, widths[axis][0], mode, before), [axis])
                value = ops.concatenate([first, value, _border(value, axis, widths[axis][1], mode, after)], axis)
            else:
                value = by_copying(value, axis, widths[axis], mode)
    return new_array(value)
