"""Integer indices and slices along one axis, whose parts may be traced."""

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

from numhlo.ir import Primitive, Value, ops
from numhlo.ir import primitives as p
from numhlo.ir.dtypes import INT64
from numhlo.ir.intervals import constant_difference, interval_of
from numhlo.ir.ops import Index
from numhlo.tracer.guards import INT64_RANGE
from numhlo.tracer.state import check, current_trace
from numhlo.tracer.values import Tracer, concrete, host_result

LENGTHS_SPECIALISED = 2  # a slice set by integer arguments gets a run-time length once it has had more than this


class Stretch(NamedTuple):
    """What a slice selects. `length` is None when it equals `bound`."""

    start: Index
    step: int
    bound: int
    length: Value | None = None


def as_integer(x: Any) -> Index:
    """What `operator.index` gives."""
    if not isinstance(x, Tracer):
        return operator.index(x)
    if x.ndim or not (x.dtype.kind in "iu" or getattr(x, "python", None) is bool):
        raise TypeError("only integer scalars can be converted to an index")
    return ops.static_index(ops.as_index(x.value))


def checked_position(index: Index, length: Index, axis: int, inside: Value | None = None) -> Index:
    """`index`, a scalar or an array, counted from the start. Only the elements `inside` can raise."""
    if not isinstance(index, Value) and not isinstance(length, Value):
        if not -length <= index < length:
            raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")
        return index % length
    index = ops.as_index(index)
    if current_trace().checks:
        outside = (index < -length) | (index >= length)
        outside = outside if inside is None else outside & inside
        size = "" if isinstance(length, Value) else f" with size {length}"
        check(
            outside,
            IndexError,
            f"index {{}} is out of bounds for axis {axis}{size}",
            _first_where(outside, index, inside is not None),
        )
    return ops.static_index(_from_start(index, length)) if not index.shape else _from_start(index, length)


def _first_where(mask: Value, values: Value, is_padded: bool = False) -> Value:
    if not values.shape or ops.uniform(mask) is not None or not values.size:
        return values if not values.shape else ops.as_index(0)
    places = ops.reshape(ops.iota((values.size,)), values.shape)  # The mask keeps its axes, which show its padding.
    first = ops.reduce(ops.select(mask, places, INT64_RANGE[1]), "min")
    if is_padded:  # To pick from any position, a kernel would compute the padding too.
        return ops.reduce(ops.select(mask & ops.eq(places, first), values, 0), "add")
    return ops.reshape(ops.dynamic_slice(ops.reshape(values, (values.size,)), [first], (1,)), ())


def _from_start(index: Value, length: Index) -> Value:
    return ops.select(index < 0, index + length, index)


def slice_run(key: slice, length: Index, bound: int) -> Stretch:
    step = 1 if key.step is None else operator.index(concrete(key.step, "A slice's step"))
    if step == 0:
        raise ValueError("slice step cannot be zero")
    ends = (key.start, key.stop)
    if not isinstance(length, Value):
        if not any(isinstance(end, Tracer) for end in ends):
            selected = range(length)[key.start : key.stop : step]
            return Stretch(selected.start if selected else 0, step, len(selected))
        if run := _host_run(key, step, length):
            return run
    start, stop = (None if end is None else as_integer(end) for end in ends)
    return _traced_run(start, stop, step, ops.as_index(length), bound)


def _host_run(key: slice, step: int, length: int) -> Stretch | None:
    """A slice that Python can work out before the launch: its start is an input, and its size a guard."""
    forward = (0, length) if step > 0 else (length, -length - 1)
    args = (
        *(default if end is None else end for end, default in zip((key.start, key.stop), forward, strict=True)),
        step,
        length,
    )
    size, start = host_result(slice_size, args), host_result(slice_start, args)
    if size is None or start is None or size.host is None:
        return None
    trace = current_trace()
    seen = trace.experience.slice_lengths.setdefault((trace.call_stack(), size.host.label), set())
    if len(seen) <= LENGTHS_SPECIALISED:
        seen.add(size.host.example)
    if len(seen) > LENGTHS_SPECIALISED:
        return None
    trace.elastic.slice_sizes.add(size.host.term)
    fixed = key.start is None or not isinstance(key.start, Tracer)
    return Stretch(range(length)[key.start :: step].start if fixed else start.value, step, concrete(size))


def slice_size(start: int, stop: int, step: int, length: int) -> int:
    return len(range(length)[start:stop:step])


def slice_start(start: int, stop: int, step: int, length: int) -> int:
    return range(length)[start:stop:step].start


def _spans(start: Index, stop: Index) -> Iterator[int]:
    """Limits on `stop - start`, for a window that is clipped as in `x[max(i - 2, 0) : min(i + 3, n)]`."""

    def within(end: Index, clipping: Primitive) -> list[Index]:
        node = end.made_by(clipping) if isinstance(end, Value) else None
        return [end, *(each for operand in node.inputs for each in within(operand, clipping))] if node else [end]

    spans = (constant_difference(b, a) for a in within(start, p.max_) for b in within(stop, p.min_))
    return (span for span in spans if span is not None)


def _traced_run(start: Index | None, stop: Index | None, step: int, length: Value, bound: int) -> Stretch:
    lowest, highest = (ops.as_index(0), length) if step > 0 else (ops.as_index(-1), length - 1)

    def clamped(end: Index | None, default: Value) -> Value:
        if end is None:
            return default
        end = end if isinstance(end, Value) else ops.constant(max(min(end, bound), -bound - 1), INT64)
        return ops.clamp(_from_start(end, length), lowest, highest)

    first, last = (
        (clamped(start, lowest), clamped(stop, highest))
        if step > 0
        else (clamped(start, highest), clamped(stop, lowest))
    )
    low, high = (first, last) if step > 0 else (last, first)
    if (span := constant_difference(high, low)) is not None:
        return Stretch(ops.static_index(first), step, len(range(0, span, abs(step))))
    count = (ops.maximum(high - low, 0) + (abs(step) - 1)) / abs(step)
    most = min(interval_of(count)[1], len(range(0, bound, abs(step))))
    if start is not None and stop is not None:
        asked = constant_difference(*((stop, start) if step > 0 else (start, stop)))
        most = most if asked is None or asked < 0 else min(most, len(range(0, asked, abs(step))))
        if step == 1 and interval_of(start)[0] >= 0 and interval_of(stop)[0] >= 0:
            most = min([most, *(max(span, 0) for span in _spans(start, stop))])
    if interval_of(count)[0] >= most:
        return Stretch(ops.static_index(first), step, most)
    return Stretch(ops.static_index(first), step, most, ops.minimum(count, most))
