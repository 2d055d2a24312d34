"""Unique elements and set operations, by sorting. Their results have run-time lengths."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numhlo import thresholds
from numhlo.functions import routines, shapes
from numhlo.functions.joining import concatenate
from numhlo.functions.selecting import kept
from numhlo.functions.sorting import insertion_points, order_of, sort, sort_keys
from numhlo.ir import Value, ops
from numhlo.tracer.masks import count_true, true_positions
from numhlo.tracer.table import implements
from numhlo.tracer.values import TracedArray, as_array, new_array


class _Groups:
    """The slices of an array along its first axis, sorted into runs of equal ones."""

    def __init__(self, x: TracedArray, equal_nan: bool) -> None:
        self.size, self.length = x.bounds[0], x.length(0)
        self.order = order_of(x, 0) if x.ndim == 1 else _order_of_rows(x)
        ordered = ops.gather(x.padded, [self.order])
        places = ops.iota((self.size,))
        earlier = ops.gather(ordered, [places - 1])
        same = ops.eq(ordered, earlier)
        if equal_nan and x.ndim == 1:
            same = same | (ops.is_nan(ordered) & ops.is_nan(earlier))
        differs = ~ops.reduce(same, "min", range(1, x.ndim))
        self.is_first = (differs | ops.eq(places, 0)) & (places < self.length)
        self.starts, self.count = true_positions(self.is_first), count_true(self.is_first)

    def first_places(self) -> Value:
        return ops.gather(self.order, [self.starts])

    def inverse(self) -> Value:
        numbers = ops.cumulative(ops.as_index(self.is_first), "add", 0) - 1
        return ops.bounded(ops.scatter(numbers, numbers, [self.order], unique=True), -1, self.size - 1)

    def counts(self) -> Value:
        following = ops.iota((self.size,)) + 1
        return ops.select(following < self.count, ops.gather(self.starts, [following]), self.length) - self.starts


def _order_of_rows(x: TracedArray) -> Value:
    """Stable sorts by one column at a time, from the last to the first."""
    count, width = x.bounds[0], int(np.prod(x.bounds[1:]))
    keys = [ops.transpose(key, (1, 0)) for key in sort_keys(ops.reshape(x.padded, (count, width)))]

    def refine(trip: Value, order: Value) -> list[Value]:
        column = [ops.gather(ops.gather(key, [width - 1 - trip]), [order]) for key in keys]
        return [ops.gather(order, [ops.argsort([order >= x.length(0), *column], 0)])]

    return ops.repeat(width, [ops.iota((count,))], refine)[0] if count else ops.iota((0,))


@implements(np.unique, padded=True)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    whole = as_array(ar)
    if axis is None:
        x = shapes.ravel(whole)
    else:
        x = shapes.moveaxis(whole, normalize_axis_index(axis, whole.ndim), 0)
        x = x.unpadded() if any(length is not None for length in x.lengths[1:]) else x
    groups = _Groups(x, equal_nan)
    flags = {"return_index": return_index, "return_inverse": return_inverse, "return_counts": return_counts}
    extras = [
        make()
        for make, flag in zip((groups.first_places, groups.inverse, groups.counts), flags.values(), strict=True)
        if flag
    ]
    count, values = groups.count, ops.gather(x.padded, [groups.first_places()])
    if x.ndim == 1 and x.bounds[0] > thresholds.NATIVE_SORT:
        operands = x.padded, ops.as_index(x.length(0))
        count, values, *extras = routines.alternative(
            [count, values, *extras], routines.unique, *operands, limited=0, equal_nan=equal_nan, **flags
        )
        count = ops.bounded(count, 0, x.bounds[0])
    per_group = (count if x.bounds[0] else None,)
    results = [shapes.moveaxis(new_array(values, per_group + (None,) * (x.ndim - 1)), 0, axis or 0)]
    if return_index:
        results.append(new_array(extras.pop(0), per_group))
    if return_inverse:
        inverse = new_array(extras.pop(0), x.lengths[:1])
        results.append(inverse.reshape(whole.shape).copy() if axis is None else inverse)
    if return_counts:
        results.append(new_array(extras.pop(0), per_group))
    return results[0] if len(results) == 1 else tuple(results)


def _named(function: Any, *flags: bool) -> Callable[..., Any]:
    result = type(function([0]))
    return lambda x, /: result(*unique(x, *flags, equal_nan=False))


implements(np.unique_all, padded=True)(_named(np.unique_all, True, True, True))
implements(np.unique_counts, padded=True)(_named(np.unique_counts, False, False, True))
implements(np.unique_inverse, padded=True)(_named(np.unique_inverse, False, True))
implements(np.unique_values, padded=True)(lambda x, /: unique(x, equal_nan=False))


@implements(np.isin, padded=True)
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False, *, kind: Any = None
) -> TracedArray:
    x, pool = as_array(element), shapes.ravel(test_elements)
    np.isin(np.zeros(1, x.dtype), np.zeros(1, pool.dtype), kind=kind)  # raises for a bad kind
    dtype = np.result_type(x.dtype, pool.dtype)
    possible = ops.full(x.bounds, True, bool)
    if dtype.kind == "f" and {x.dtype.kind, pool.dtype.kind} == {"i", "u"}:  # floats would merge large integers
        dtype = np.dtype(np.uint64)
        possible, pool = x.padded >= 0, pool[pool >= 0]
    wanted, pool = as_array(x, dtype).padded, as_array(pool, dtype)
    length = ops.as_index(pool.length(0))
    if pool.bounds[0] <= thresholds.ISIN_BY_PAIRS:
        candidates = [ops.gather(pool.padded, [ops.as_index(place)]) for place in range(pool.bounds[0])]
        hits = [ops.eq(wanted, candidate) & (length > place) for place, candidate in enumerate(candidates)]
        found = functools.reduce(ops.or_, hits, ops.full(x.bounds, False, bool))
    elif wanted.size <= thresholds.ISIN_BY_PAIRS:
        shape = (*x.bounds, pool.bounds[0])
        same = ops.eq(ops.broadcast(wanted, shape, range(x.ndim)), ops.broadcast_to(pool.padded, shape))
        found = ops.reduce(same & (ops.iota(shape, x.ndim) < length), "max", [x.ndim])
    else:
        ordered = sort(pool).padded
        places = insertion_points(ordered, length, wanted)
        found = ops.eq(ops.gather(ordered, [places]), wanted) & (places < length)
        (found,) = routines.alternative([found], routines.isin, wanted, pool.padded, length)
    return new_array(~(found & possible) if invert else found & possible, x.lengths)


def _distinct(ar: Any, assume_unique: bool) -> TracedArray:
    return shapes.ravel(ar) if assume_unique else unique(ar)


def _equal_to_next(x: TracedArray, step: int = 1) -> Value:
    neighbours = ops.iota(x.bounds) + step
    return ops.eq(x.padded, ops.gather(x.padded, [neighbours])) & (neighbours >= 0) & (neighbours < x.length(0))


@implements(np.intersect1d, padded=True)
def intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False) -> Any:
    first, second = _distinct(ar1, assume_unique), _distinct(ar2, assume_unique)
    both = concatenate([first, second])
    order = order_of(both, 0)
    ordered = new_array(ops.gather(both.padded, [order]), both.lengths)
    shared = new_array(_equal_to_next(ordered), both.lengths)
    if not return_indices:
        return kept(ordered, shared, 0)
    places = [order, ops.gather(order, [ops.iota(order.shape) + 1]) - first.length(0)]
    if not assume_unique:
        places = [ops.gather(unique(ar, True)[1].padded, [at]) for ar, at in zip((ar1, ar2), places, strict=True)]
    return kept(ordered, shared, 0), *(kept(new_array(at, both.lengths), shared, 0) for at in places)


implements(np.union1d, padded=True)(lambda ar1, ar2: unique(concatenate([ar1, ar2], None)))


@implements(np.setdiff1d, padded=True)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> TracedArray:
    x = _distinct(ar1, assume_unique)
    return kept(x, isin(x, ar2, invert=True), 0)


@implements(np.setxor1d, padded=True)
def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> TracedArray:
    x = sort(concatenate([_distinct(ar1, assume_unique), _distinct(ar2, assume_unique)]))
    return kept(x, new_array(~(_equal_to_next(x) | _equal_to_next(x, -1)), x.lengths), 0)
