"""Sliding windows over graph values, for filters and convolutions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numhlo import thresholds
from numhlo.functions.padding import by_copying
from numhlo.ir import Value, ops


def extend(x: Value, axis: int, before: int, after: int, mode: str, fill: Any = 0) -> Value:
    """`x` with more elements at both ends of an axis. The modes are those of `np.pad`."""
    if mode == "constant":
        low, high = ([count * (each == axis) for each in range(x.ndim)] for count in (before, after))
        return ops.pad(x, low, high, fill=fill)
    return by_copying(x, axis, (before, after), mode)


def shifted(x: Value, offsets: Sequence[int], window: Sequence[int]) -> Value:
    """The element at `offsets` in each placement of a window that fits inside `x`."""
    stops = [offset + size - width + 1 for offset, size, width in zip(offsets, x.shape, window, strict=True)]
    return ops.slice_(x, offsets, stops)


def element(x: Value, index: Sequence[int]) -> Value:
    return ops.reshape(shifted(x, index, x.shape), ())


def correlate(x: Value, weights: Value, product: Callable[[Value, Value], Value] = ops.mul) -> Value:
    """The weighted sum over each placement of the window. A large one takes a loop over its first long axis."""
    if weights.size <= thresholds.UNROLLED_FILTER_TAPS:
        terms = (product(shifted(x, at, weights.shape), element(weights, at)) for at in np.ndindex(weights.shape))
        return functools.reduce(ops.add, terms)
    axis = next(axis for axis, size in enumerate(weights.shape) if size > 1)
    shape = [size - width + 1 for size, width in zip(x.shape, weights.shape, strict=True)]

    def add_layer(trip: Value, total: Value) -> list[Value]:
        def layer(whole: Value, size: int) -> Value:
            starts = [trip if each == axis else 0 for each in range(x.ndim)]
            return ops.dynamic_slice(whole, starts, (*whole.shape[:axis], size, *whole.shape[axis + 1 :]))

        return [total + correlate(layer(x, shape[axis]), layer(weights, 1), product)]

    return ops.repeat(weights.shape[axis], [ops.full(shape, 0, x.dtype)], add_layer)[0]


def along(weights: Value, axis: int, rank: int) -> Value:
    """A vector as a window along one axis."""
    return ops.reshape(weights, [weights.size if each == axis else 1 for each in range(rank)])
