"""Room for arrays whose sizes are computed at run time.

A size with a modest static limit gets that much. Any other gets a capacity: a program that outgrows it reports the size
that it needed, and the call starts again with a larger one.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numhlo import thresholds
from numhlo.ir import Value, ops
from numhlo.ir.graph import Shape
from numhlo.ir.intervals import interval_of
from numhlo.ir.ops import Index
from numhlo.tracer.concrete import NeedsConcrete, evaluate, is_elastic
from numhlo.tracer.state import Capacity, ErrorSite, check, current_trace, give_up_if
from numhlo.tracer.values import TracedArray, Tracer, as_int, concrete
from numhlo.tracer.windows import Lengths


def lengths_of(sizes: Sequence[Index]) -> Lengths:
    return tuple(size if isinstance(size, Value) else None for size in sizes)


def sizes_of(x: TracedArray) -> list[Index]:
    return [x.length(axis) for axis in range(x.ndim)]


def as_size(size: Any) -> Index:
    """An int if it follows from constants and integer arguments, and otherwise an int64 value."""
    if not isinstance(size, (Tracer, Value)):
        return as_int(size)
    if size.ndim or size.dtype.kind not in "iu":
        raise TypeError("a size must be an integer")
    if getattr(size, "host", None) is None and is_elastic(value := size if isinstance(size, Value) else size.value):
        return ops.static_index(ops.as_index(value))
    try:
        return int(evaluate(size, "A size") if isinstance(size, Value) else concrete(size))
    except NeedsConcrete:
        return ops.as_index(size if isinstance(size, Value) else size.value)


def as_sizes(shape: Any) -> list[Index]:
    return [as_size(size) for size in (shape if isinstance(shape, (tuple, list)) or np.ndim(shape) else [shape])]


def extent_of(sizes: Sequence[Index], expected: int = 0) -> tuple[Shape, Lengths]:
    """The bounds and lengths for a new array. `expected` is a guess at a size that has no static limit."""
    for size in sizes:
        if isinstance(size, Value):
            check(size < 0, ValueError, "negative dimensions are not allowed")
        elif size < 0:
            raise ValueError("negative dimensions are not allowed")
    limits = [max(interval_of(size)[1], 0) for size in sizes]
    is_close = all(limit <= 4 * interval_of(size)[0] + 16 for size, limit in zip(sizes, limits, strict=True))
    if not is_close and math.prod(limits) > max(
        [thresholds.MODEST_SIZE, *(param.size for param in current_trace().graph.params)]
    ):
        limits = [
            _capacity_for(size, axis, limit, expected) if isinstance(size, Value) else size
            for axis, (size, limit) in enumerate(zip(sizes, limits, strict=True))
        ]
    kept = [ops.clamp(size, 0, n) if isinstance(size, Value) else n for size, n in zip(sizes, limits, strict=True)]
    return tuple(limits), lengths_of([ops.static_index(size) for size in kept])


def likely_extent(size: Value, likely: int) -> tuple[Shape, Lengths]:
    """For a vector that is never shorter than `likely`, and seldom longer: static until a call proves otherwise."""
    trace = current_trace()
    capacity = trace.experience.capacities.setdefault((trace.call_stack(), "likely", likely), Capacity(likely))
    if size.known is not None or capacity.size > likely:
        return extent_of([ops.static_index(size)], capacity.size)
    if interval_of(size)[1] > likely:
        trace.guards.watch(capacity, "size")
        message = f"compiled code expected a length of {likely}, not {{}}"
        site = ErrorSite(ValueError, trace.location, (message,), formatted=True, beyond_program=True, capacity=capacity)
        trace.fail(size > likely, site, size)
    return (likely,), ()


def _capacity_for(size: Value, axis: int, limit: int, expected: int) -> int:
    trace = current_trace()
    try:
        evaluate(size, "This size")
    except NeedsConcrete as needs:
        if not any(source.region is trace.graph and source.shape for source in needs.sources):
            raise  # it follows from counters, so unrolling their loops gives exact sizes
    first = Capacity(max(expected, thresholds.FIRST_CAPACITY))
    capacity = trace.experience.capacities.setdefault((trace.call_stack(), axis), first)
    return limit if limit <= capacity.size else room_for(size, capacity)


def without_idle_room(bounds: Shape, lengths: Lengths, largest: int) -> Shape:
    """For a broadcast that is far larger than its `largest` operand, mostly through padding that may go unused."""
    trace, found = current_trace(), list(bounds)
    for axis in sorted(range(len(lengths)), key=lambda axis: -bounds[axis]):
        length, is_large = lengths[axis], math.prod(found) > max(4 * thresholds.MODEST_SIZE, 16 * largest)
        if length is not None and is_large and bounds[axis] > 4 * interval_of(length)[0] + 16:
            first = Capacity(thresholds.FIRST_BROADCAST_CAPACITY)
            capacity = trace.experience.capacities.setdefault((trace.call_stack(), "broadcast", axis), first)
            found[axis] = bounds[axis] if bounds[axis] <= capacity.size else room_for(length, capacity)
    return tuple(found)


def room_to_grow(bound: int) -> Capacity | None:
    """For a concatenation that is larger each time its loop is traced, as in `x = np.append(x, y)`."""
    trace = current_trace()
    line = trace.call_stack()
    if line not in trace.growing and trace.trip_limits and not trace.cautious:
        before, trace.joined[trace.trip_limits[-1], line] = (
            trace.joined.get((trace.trip_limits[-1], line), bound),
            bound,
        )
        if bound > before and ((trips := trace.trip_limits[-1]()) is None or trips > thresholds.UNROLLED_GROWTH):
            expected = min(bound + (bound - before) * (trips or thresholds.FIRST_CAPACITY), thresholds.MODEST_SIZE)
            trace.growing[line] = trace.experience.capacities.setdefault((line, "growing"), Capacity(expected))
            trace.took_shortcut = True
    return trace.growing.get(line)


def room_for(size: Value, capacity: Capacity) -> int:
    trace = current_trace()
    trace.guards.watch(capacity, "size")
    give_up_if(
        size > thresholds.LARGEST_CAPACITY, MemoryError, "an array is too large for a size that is computed at run time"
    )
    message = f"a size of {{}} is beyond this program's capacity of {capacity.size}"
    site = ErrorSite(MemoryError, trace.location, (message,), formatted=True, beyond_program=True, capacity=capacity)
    trace.fail(size > capacity.size, site, size)
    return capacity.size
