"""What can be iterated. Arrays, ranges and their combinations have a length and an item by position, so loops roll."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from numhlo import thresholds
from numhlo.ir import Value, ops
from numhlo.ir.dtypes import UINT64
from numhlo.ir.intervals import constant_difference, interval_of
from numhlo.staging.arena import protocol, sequences
from numhlo.staging.context import current_staging
from numhlo.staging.control.branches import branch
from numhlo.staging.control.merging import narrow
from numhlo.staging.language import attributes, calls
from numhlo.staging.models import dicts, lists
from numhlo.staging.values.containers import DictValue, ListValue, ObjectValue
from numhlo.staging.values.families import SEQUENCES, Handle
from numhlo.staging.values.frames import NORMAL
from numhlo.staging.values.objects import MISSING, Choice, Mutable, Raised, Record, Unsettled, raised, type_of
from numhlo.staging.values.stand_ins import StandIn
from numhlo.staging.values.structure import Realiser, Staged
from numhlo.tracer.state import Slot, now, refusal
from numhlo.tracer.values import TracedArray, TracedScalar, Tracer, concrete, host_result

_REUSED = "This iterator is used twice, or across a branch, a loop or an error that depends on the data."


@dataclass
class Indexed:
    """A sequence whose `item` accepts a traced position."""

    length: Any
    item: Callable[[Any], Any]
    runs_code: bool = False  # taking an item calls the user's function
    watches: tuple[Callable[[], None], ...] = ()  # Each checks that a container has not changed its size.

    def watch(self) -> None:
        for watch in self.watches:
            watch()


Source = Indexed | Iterator[Any]


class Range(Record):
    """A `range` with a traced bound. The tag is the step, or None if that is a third part."""

    stands_for = range

    @classmethod
    def realiser(cls, tag: int | None) -> Realiser:
        return range if tag is None else lambda start, stop: range(start, stop, tag)


class IteratorValue(Mutable):
    """An iterator. An indexed one keeps its position in a slot. The progress of any other cannot be undone."""

    stands_for = type(iter(()))

    def __init__(self, source: Source, push: Callable[[Slot, Callable[[Any], None]], None] | None = None) -> None:
        super().__init__()
        self.push = push  # for a generator expression not yet started: runs its own loops around a consumer
        self.source = source
        self.position = Slot(0, self.born, catchable=True)  # None once a loop has taken the rest
        self.overrun = False  # it gave items that a run may not have reached

    def _position(self) -> Staged:
        position, self.push = self.position.get(), None
        undoable = isinstance(self.source, Indexed) or current_staging().is_newer_than_undo_log(self.born)
        if position is None or type(position) is Choice or not undoable or self.overrun:
            raise Unsettled(_REUSED, "Make it a list.")
        return position

    def take(self) -> Source:
        """All that is left."""
        source, start = self.source, self._position()
        if not isinstance(source, Indexed):
            return self._watched(source)
        self.position.set(None)
        if type(start) is int and start == 0:
            return source
        add = functools.partial(calls.call, operator.add, start)
        length = calls.call(operator.sub, source.length, start)
        return Indexed(length, lambda index: source.item(add(index)), watches=source.watches)

    def feed(self, status: Slot, visit: Callable[[Staged], None]) -> None:
        """Give all items to a loop by `push`."""
        push = self.push
        self._position()
        self.position.set(None)
        if push is None:
            raise Unsettled("This generator is used twice.", "Make it a list.")
        push(status, visit)

    def _watched(self, source: Iterator[Staged]) -> Iterator[Staged]:
        while (item := self._fetch(source)) is not MISSING:
            self.overrun |= current_staging().is_reading_ahead
            yield item

    def _fetch(self, source: Iterator[Staged]) -> Staged:
        staging = current_staging()
        if self.overrun and not staging.is_reading_ahead:
            raise Unsettled(_REUSED, "Make it a list.")
        if staging.attempts and staging.may_have_failed():
            staging.advanced_in_doubt.append(self)
        return next(source, MISSING)

    def next(self) -> Staged:
        """The next item, or `MISSING`."""
        source, position = self.source, self._position()
        if not isinstance(source, Indexed):
            return self._fetch(source)

        def advance() -> Staged:
            self.position.set(calls.call(operator.add, position, 1))
            return source.item(position)

        source.watch()
        return branch(calls.call(operator.lt, position, source.length), advance, lambda: MISSING)


class GeneratorValue(IteratorValue):
    """What a generator function returns. It can only `push`: its body runs around that of the loop over it."""

    def __init__(self, push: Callable[[Slot, Callable[[Any], None]], None]) -> None:
        def pull() -> Staged:
            raise refusal("A generator function can only feed a loop, or be read whole.", "Have it return a list.")

        super().__init__(iter(pull, None), push)


def until_break(source: Iterator[Staged], status: Slot) -> Iterator[Staged]:
    """The items for an unrolled loop. Once it may have ended, fetching one must change nothing."""
    while (item := next(source, MISSING) if status.value is NORMAL else _read_ahead(source)) is not MISSING:
        yield item


def _read_ahead(source: Iterator[Staged]) -> Staged:
    staging, since = current_staging(), now()
    outer, staging.is_reading_ahead = staging.is_reading_ahead, True
    try:
        with staging.recording() as before:
            item = next(source, MISSING)
    except Raised:
        pass
    else:
        if not any(slot.born < since and (slot.catchable or isinstance(old, Value)) for slot, old in before.items()):
            return item
    finally:
        staging.is_reading_ahead = outer
    raise refusal("This loop may end early, and its iterator has effects or can fail.", "Do that work in its body.")


def source_of(value: Any) -> Source:
    value = narrow(value)
    if isinstance(value, TracedArray):
        if not value.ndim:
            raise raised(TypeError, "iteration over a 0-d array")
        return Indexed(value.shape[0], lambda index: row_at(value, index))
    if isinstance(value, range):
        return _range_source(value.start, value.stop, value.step)
    if isinstance(value, Range):
        return _stepping_source(*value.parts) if value.tag is None else _range_source(*value.parts, value.tag)  # type: ignore[call-arg]
    if isinstance(value, IteratorValue):
        return value.take()
    if type(value) is not Choice and protocol.holds_handle(value):
        return protocol.source_of(value)
    if isinstance(value, ListValue):
        return lists.source_of(value)
    if isinstance(value, DictValue):
        return dicts.each_key(value)
    if isinstance(value, dicts.View):
        return value.iterate()
    if (
        isinstance(value, (ObjectValue, StandIn))
        and (method := attributes.special_method(value, "__iter__")) is not MISSING
    ):
        if isinstance(iterator := calls.call(method), IteratorValue):
            return iterator.take()
    elif isinstance(value, (tuple, str, bytes, frozenset, set)):
        return iter(value)
    if type(value) is Choice:
        raise Unsettled("What this iterates over depends on the data.")
    if hasattr(type_of(value), "__iter__") or (
        hasattr(type_of(value), "__getitem__") and not isinstance(value, Tracer)
    ):
        raise calls.unsupported(value, "Iterating over")
    raise raised(TypeError, f"'{type_of(value).__name__}' object is not iterable")


def row_at(array: TracedArray, index: Staged) -> Staged:
    """No check is needed: the position is below the length."""
    staging = current_staging()
    checks, staging.checks = staging.checks, False
    try:
        return calls.call(operator.getitem, array, index)
    finally:
        staging.checks = checks


def index_value(x: Any) -> Value:
    return ops.as_index(x.value if isinstance(x, Tracer) else x)


def _range_length(start: int, stop: int, step: int) -> int:
    return len(range(start, stop, step))


def _range_source(start: Any, stop: Any, step: Any) -> Indexed:
    if not isinstance(start, Tracer) and not isinstance(stop, Tracer):
        whole = range(start, stop, step)
        length: Any = max((stop - start + step - (1 if step > 0 else -1)) // step, 0)
        if not length or max(abs(start), abs(stop)) >= 2**63:
            return Indexed(length, lambda index: whole[concrete(index)])
    else:
        length = host_result(_range_length, (start, stop, step))
    first, last = index_value(start), index_value(stop)
    if length is None:
        low, high = (first, last) if step > 0 else (last, first)
        span = constant_difference(high, low)
        count = (ops.maximum(high - low, 0) + (abs(step) - 1)) / abs(step)
        length = TracedScalar(count, int) if span is None else len(range(0, span, abs(step)))

    def item(index: Staged) -> Any:
        if not isinstance(index, Tracer):
            return calls.call(operator.add, start, index * step)
        value = first + index.value * step
        if value is not index.value and value is not first and value.known is None:
            inner = (
                (interval_of(first)[0], interval_of(last)[1] - 1)
                if step > 0
                else (interval_of(last)[0] + 1, interval_of(first)[1])
            )
            low, high = max(inner[0], interval_of(value)[0]), min(inner[1], interval_of(value)[1])
            value = ops.bounded(value, low, max(low, high))
        return TracedScalar(value, int)

    return Indexed(length, item)


def _stepping_source(start: Any, stop: Any, step: Any) -> Indexed:
    """For a step that only the run knows. The distance between two int64s always fits in a uint64."""
    first, last, stride = map(index_value, (start, stop, step))
    low, high = ops.select(stride > 0, first, last), ops.select(stride > 0, last, first)
    span, size = (ops.convert(x, UINT64) for x in (high - low - 1, ops.abs_(stride)))
    count = ops.select(low < high, ops.as_index(ops.minimum(span / ops.maximum(size, 1), 2**62)) + 1, 0)
    ends = [*interval_of(first), *interval_of(last)]

    def item(index: Staged) -> Staged:
        return TracedScalar(ops.bounded(first + index_value(index) * stride, min(ends), max(ends)), int)

    return Indexed(TracedScalar(ops.bounded(count, 0, min(max(ends) - min(ends), 2**62 + 1)), int), item)


def one_by_one(source: Source, may_stop_early: bool = False) -> Iterator[Any]:
    if not isinstance(source, Indexed):
        return source
    length = concrete(source.length, "The length of this sequence")
    if length > thresholds.UNROLLED_TRIPS and not may_stop_early:
        raise refusal(
            f"This takes {length} items one by one; the limit is {thresholds.UNROLLED_TRIPS}.",
            "Use an array operation.",
        )
    return map(source.item, range(length))


def items_of(value: Staged, look: Callable[[int, Staged], object] = lambda position, item: None) -> tuple[Staged, ...]:
    """`look` sees each item that is made on the way, and may refuse before the others are."""
    if isinstance(value, tuple):
        return tuple(value)
    if isinstance(value, Handle) and value.tag.cls in SEQUENCES:
        return sequences.fixed_items(value)
    if isinstance(value, GeneratorValue):
        collected = ListValue(())
        value.feed(Slot(NORMAL, now()), lambda item: lists.extend(collected, (item,)))
        return lists.fixed_items(collected)
    items = []
    for position, item in enumerate(itertools.islice(one_by_one(source_of(value)), thresholds.UNROLLED_TRIPS + 1)):
        look(position, item)
        items.append(item)
    if len(items) > thresholds.UNROLLED_TRIPS:
        raise refusal(f"This takes more than {thresholds.UNROLLED_TRIPS} items one by one.", "Use an array operation.")
    return tuple(items)


def mapped(iterable: Staged, function: Callable[[Any], Staged]) -> IteratorValue:
    source = source_of(iterable)
    if isinstance(source, Indexed):
        return IteratorValue(Indexed(source.length, lambda index: function(source.item(index)), True, source.watches))
    return IteratorValue(map(function, source))
