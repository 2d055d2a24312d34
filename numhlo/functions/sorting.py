"""Sorting and searching. Every sort is stable, which is one of the orders that each `kind` allows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numhlo import thresholds
from numhlo.functions import routines, shapes
from numhlo.ir import Value, dtypes, ops
from numhlo.tracer.broadcasting import require_same_length, resize
from numhlo.tracer.state import check
from numhlo.tracer.table import implements
from numhlo.tracer.values import TracedArray, as_array, new_array, new_result
from numhlo.tracer.windows import real_elements


def sort_keys(x: Value) -> list[Value]:
    """Integers that order `x` as NumPy does, the most significant first: both zeros are equal, and NaN is last."""
    if x.dtype.kind == "c":
        real, imag = ops.real(x), ops.imag(x)
        return [ops.is_nan(real), ops.is_nan(imag), *sort_keys(real), *sort_keys(imag)]
    if not dtypes.is_inexact(x.dtype):
        return [x]
    bits = ops.bitcast(ops.detach(x), np.dtype(f"i{x.dtype.itemsize}"))
    highest = dtypes.integer_range(bits.dtype)[1]
    magnitude = bits & highest
    return [ops.select(ops.is_nan(x), highest, ops.select(bits < 0, -magnitude, magnitude))]


def precedes(left: Sequence[Value], right: Sequence[Value], or_equal: bool = False) -> Value:
    """Whether one list of keys sorts before another."""
    result = left[-1] <= right[-1] if or_equal else left[-1] < right[-1]
    for a, b in zip(left[-2::-1], right[-2::-1], strict=True):
        result = (a < b) | (ops.eq(a, b) & result)
    return result


def along_axis(x: Value, positions: Value, axis: int) -> Value:
    """The elements of `x` at `positions` along one axis. The other axes have the same sizes in both."""
    return ops.gather(x, [positions if each == axis else ops.iota(positions.shape, each) for each in range(x.ndim)])


def order_of(x: TracedArray, axis: int, keys: list[Value] | None = None) -> Value:
    """The positions that sort `x` along an axis. Padding stays at the end."""
    keys = keys or sort_keys(x.padded)
    if isinstance(length := x.length(axis), Value):
        keys = [ops.iota(x.bounds, axis) >= length, *keys]
    return ops.argsort(keys, axis)


def sorted_along(x: TracedArray, axis: int, keys: list[Value] | None = None) -> TracedArray:
    return new_array(along_axis(x.padded, order_of(x, axis, keys), axis), x.lengths, x.dense_layout())


def _keys_for(x: TracedArray, kind: Any, order: Any, options: dict[str, Any]) -> list[Value]:
    np.sort([0], kind=kind, order=order, **options)  # raises for bad options
    value = x.padded
    if options.get("descending"):  # NaN stays last
        value = -value if dtypes.is_inexact(x.dtype) else ~value
    return sort_keys(value)


@implements(np.sort, padded=True)
def sort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, **options: Any) -> TracedArray:
    x, axis = shapes.with_axis(a, axis)
    result = along_axis(x.padded, order_of(x, axis, _keys_for(x, kind, order, options)), axis)
    if not options.get("descending"):
        is_stable = kind in ("stable", "mergesort") or bool(options.get("stable"))
        result = routines.along(result, routines.sort, x, axis, is_stable=is_stable)
    return new_array(result, x.lengths, x.dense_layout())


@implements(np.ndarray.sort, padded=True)
def _sort_in_place(a: TracedArray, axis: int = -1, *options: Any, **named: Any) -> None:
    a.write(sort(a, int(axis), *options, **named).padded)


@implements(np.argsort, np.ndarray.argsort, padded=True)
def argsort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, **options: Any) -> TracedArray:
    x, axis = shapes.with_axis(shapes.atleast_1d(a), axis)
    result = order_of(x, axis, _keys_for(x, kind, order, options))
    if isinstance(x.length(axis), Value) and not options.get("descending"):
        result = routines.along(result, routines.argsort, x, axis)
    return new_array(result, x.lengths)


@implements(np.sort_complex, padded=True)
def sort_complex(a: Any) -> TracedArray:
    x = sort(a)
    return as_array(x, np.sort_complex(np.zeros(1, x.dtype)).dtype)


@implements(np.lexsort, padded=True)
def lexsort(keys: Any, axis: int = -1) -> TracedArray:
    columns = [as_array(key) for key in keys]
    if not columns:
        raise TypeError("need sequence of keys with len > 0 in lexsort")
    first = columns[0]
    for column in columns:
        for each in range(max(first.ndim, column.ndim)):
            require_same_length(first.length(each), column.length(each), ValueError, "all keys need the same shape")
    flat = [key for column in reversed(columns) for key in sort_keys(resize(column.padded, first.bounds))]
    return new_array(order_of(first, normalize_axis_index(axis, first.ndim), flat), first.lengths)


def _for_partition(a: Any, kth: Any, axis: Any, kind: Any, order: Any) -> tuple[TracedArray, int, Value]:
    """The portable form sorts, since a sorted array is partitioned at every position."""
    np.partition([0], 0, kind=kind, order=order)  # raises for bad options
    x, axis = shapes.with_axis(a, axis)
    positions = as_array(kth)
    if positions.dtype.kind not in "iu" or positions.ndim > 1:
        raise TypeError("Partition index must be integer")
    if 0 not in x.bounds:
        at, length = ops.as_index(positions.value), ops.as_index(x.length(axis))
        check(((at >= length) | (at < -length)) & (length > 0), ValueError, "kth out of bounds")
    return x, axis, ops.as_index(positions.value)


@implements(np.partition, padded=True)
def partition(a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None) -> TracedArray:
    x, axis, positions = _for_partition(a, kth, axis, kind, order)
    result = along_axis(x.padded, order_of(x, axis), axis)
    result = routines.along(result, routines.partition, x, axis, positions, is_same=not dtypes.is_inexact(x.dtype))
    return new_array(result, x.lengths, x.dense_layout())


@implements(np.ndarray.partition, padded=True)
def _partition_in_place(a: TracedArray, kth: Any, axis: int = -1, *options: Any, **named: Any) -> None:
    a.write(partition(a, kth, int(axis), *options, **named).padded)


@implements(np.argpartition, np.ndarray.argpartition, padded=True)
def argpartition(a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None) -> TracedArray:
    x, axis, positions = _for_partition(a, kth, axis, kind, order)
    return new_array(routines.along(order_of(x, axis), routines.argpartition, x, axis, positions), x.lengths)


def count_leading(holds: Callable[[Value], Value], size: int, length: Value | int, shape: Sequence[int]) -> Value:
    """Binary searches, one for each element of `shape`: for how many of the first `length` positions `holds` is true.

    It must be true for some first positions and for no others. `size` is the limit of `length`.
    """

    def halve(trip: Value, count: Value) -> list[Value]:
        further = count + ops.shl(ops.as_index(1), size.bit_length() - 1 - trip)
        return [ops.select(holds(further - 1) & (further <= length), further, count)]

    (count,) = ops.repeat(size.bit_length(), [ops.full(shape, 0, dtypes.INT64)], halve)
    return ops.bounded(count, 0, size)


def insertion_points(haystack: Value, length: Value | int, needles: Value, right: bool = False) -> Value:
    """For each needle, how many of the first `length` elements of a sorted vector come before it."""
    if haystack.dtype.kind == "f" and 0 < haystack.size * needles.size <= thresholds.SWITCHING_EDGES:
        # Only an adaptive solver uses this: it shows where the result jumps, which the integer keys hide.
        pairs = (*needles.shape, haystack.size)
        compare = ops.le if right else ops.lt
        compare(ops.broadcast_to(haystack, pairs), ops.broadcast(needles, pairs, range(needles.ndim)))
    (size,), wanted = haystack.shape, sort_keys(needles)
    if size <= thresholds.SEARCHED_BY_COUNTING:
        shape = (size, *needles.shape)
        rows = [ops.broadcast(key, shape, (0,)) for key in sort_keys(haystack)]
        before = precedes(rows, [ops.broadcast_to(key, shape) for key in wanted], right)
        return ops.reduce(ops.as_index(before & (ops.iota(shape, 0) < length)), "add", (0,))

    # A few needles meet few elements, so making the keys of all would cost more than the search.
    keys = sort_keys(haystack) if needles.size * size.bit_length() > size else None

    def comes_before(at: Value) -> Value:
        found = sort_keys(ops.gather(haystack, [at])) if keys is None else [ops.gather(key, [at]) for key in keys]
        return precedes(found, wanted, right)

    return count_leading(comes_before, size, length, needles.shape)


@implements(np.searchsorted, np.ndarray.searchsorted, padded=True)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    x, needles = as_array(a), as_array(v)
    if x.ndim != 1 or side not in ("left", "right"):
        raise ValueError("searchsorted needs a vector, and 'left' or 'right'")
    if sorter is not None:
        order = as_array(sorter)
        if order.ndim != 1 or order.dtype.kind not in "iu":
            raise TypeError("sorter must be a vector of integers")
        require_same_length(order.length(0), x.length(0), ValueError, "sorter.size must equal a.size")
        positions, inside = ops.as_index(order.padded), real_elements(order.bounds, order.lengths)
        outside = (positions < 0) | (positions >= x.length(0))
        check(outside if inside is None else outside & inside, ValueError, "Sorter index out of range.")
        x = new_array(ops.gather(x.padded, [positions]), order.lengths)
    dtype = np.result_type(x.dtype, needles.dtype)
    haystack, wanted = as_array(x, dtype).padded, as_array(needles, dtype).padded
    return new_result(insertion_points(haystack, x.length(0), wanted, side == "right"), needles.lengths)
