"""The state of one trace: mutable slots with an undo log, and the run-time error code."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from numhlo import thresholds
from numhlo.errors import Location, TraceError
from numhlo.ir import Builder, IRError, Value, current_builder, ops
from numhlo.ir.dtypes import INT32
from numhlo.tracer.elastic import Elastic, History
from numhlo.tracer.guards import Guards

OUTSIDE = 0  # the birth time of everything that existed before the trace
_clock = itertools.count(1)


def now() -> int:
    """A time stamp. What was born after a branch or loop began is local to it."""
    return next(_clock)


class Marker:
    """A value that means something to the tracer alone."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


DEAD = Marker("DEAD")  # never read again, so it merges with anything


class Pending:
    """A write that counts only if no run-time error came before it. Reads may assume that none did."""

    def __init__(self, new: Any, ok: Value, old: Any) -> None:
        self.new, self.ok, self.old = new, ok, old


class Slot:
    """One mutable place: a variable, an attribute, the contents of a list or of an array.

    A `catchable` slot can be seen by an `except` block, and a `visible` one by the caller, even after an error.
    """

    __slots__ = ("born", "catchable", "reads", "value", "visible")

    def __init__(self, value: Any, born: int, catchable: bool = False) -> None:
        self.value = value
        self.born = born
        self.catchable = catchable
        self.visible = catchable and born == OUTSIDE
        self.reads = 0

    def is_watched(self) -> bool:
        return self.visible or (self.catchable and current_trace().attempts > 0)

    def get(self) -> Any:
        self.reads += 1
        return self.value.new if type(self.value) is Pending else self.value

    def set(self, value: Any) -> None:
        trace = current_trace()
        if trace.may_have_failed() and self.is_watched():
            ok, old = trace.ok(), self.value
            value = Pending(value, ok, old.old if type(old) is Pending and old.ok is ok else old)
        trace.store(self, value)

    def is_written(self) -> bool:
        """Whether the real place must change. It must, unless the slot stands for one of the caller's."""
        return True

    def resolve(self, value: Any) -> Any:
        """What a stored value stands for. Slots that load lazily override this."""
        return value


@dataclass
class Capacity:
    """The room that programs have for a size with no static limit."""

    size: int

    def grow(self, needed: int) -> None:
        self.size = max(self.size, 2 << int(needed).bit_length())


@dataclass
class ErrorSite:
    """A place that can raise at run time. Its error code is its position in `Trace.sites`, counted from one."""

    type: type[BaseException]
    location: Location
    args: tuple[Any, ...] | None  # None when they depend on the run, and so are in `Trace.error_args`
    formatted: bool = False  # the message has a {} for `Trace.error_detail`
    beyond_program: bool = False  # Python would go on here, with a value that the program cannot hold
    capacity: Capacity | None = None  # what `Trace.error_detail` has outgrown; the call can start again with more
    from_python: bool = False  # a callback raised it; `type` is only a base of its class
    has_cause: bool = False  # which is in `Trace.error_cause`


@dataclass
class Experience:
    """What the earlier traces of one function found out."""

    integers: dict[str, int | None] = field(default_factory=dict)  # by path; None once one has changed
    slice_lengths: dict[Any, set[int]] = field(default_factory=dict)
    capacities: dict[Any, Capacity] = field(default_factory=dict)
    unroll_limit: int = thresholds.UNROLLED_NODES
    history: History = field(default_factory=History)
    is_elastic: bool = False
    may_fall_back: bool = False
    unrolled: dict[Location, tuple[int, str]] = field(default_factory=dict)  # for the notice of a long compilation
    prefers_arena: bool = False  # to unrolling at length
    may_stack: bool = True  # A list of arrays may be read as one array.


class Trace(Builder):
    def __init__(self, experience: Experience, checks: bool = True) -> None:
        super().__init__()
        self.experience = experience
        self.checks = checks
        self.guards = Guards(self.graph)
        self.elastic = Elastic(self.guards, experience.history, experience.is_elastic)
        self.callers: list[Location] = []
        self.logs: list[dict[Slot, Any]] = [{}]
        self._log_births: list[int] = [OUTSIDE]
        self.has_swapped_input = False  # the graph holds such an array in native byte order
        self.sites: list[ErrorSite] = []
        self._calls = self._items = 0
        self.took_shortcut = self.cautious = False
        self.trip_limits: list[Callable[[], int | None]] = []  # for each loop being rolled, what gives its most trips
        self.joined: dict[object, int] = {}  # by loop and line, the size of the latest concatenation
        self.growing: dict[object, Capacity] = {}  # by line, the room for one that grows with each trip
        self.attempts = 0  # how many `try` blocks are open
        with self:
            self.no_error = ops.constant(0, INT32)
            self.error = Slot(self.no_error, OUTSIDE)
            self.error_detail = Slot(ops.as_index(0), OUTSIDE)
        self.error_args = Slot(DEAD, OUTSIDE, catchable=True)
        self.error_cause = Slot(DEAD, OUTSIDE, catchable=True)
        self.checked_elements: Value | None = None  # while set, the elements that an elementwise check applies to
        self.selections: dict[Value, tuple[Value, Value]] = {}  # x[mask] to (mask, x)

    def store(self, slot: Slot, value: Any) -> None:
        self.logs[-1].setdefault(slot, slot.value)
        slot.value = value

    @contextmanager
    def _new_log(self, close: Callable[[dict[Slot, Any], Slot], Any]) -> Iterator[dict[Slot, Any]]:
        log: dict[Slot, Any] = {}
        self.logs.append(log)
        self._log_births.append(now())
        try:
            yield log
        finally:
            self.logs.pop()
            self._log_births.pop()
            for slot in log:
                close(log, slot)

    def tentatively(self) -> AbstractContextManager[dict[Slot, Any]]:
        """Undo every write of the block. The dictionary then holds the values that were written."""

        def undo(log: dict[Slot, Any], slot: Slot) -> None:
            log[slot], slot.value = slot.value, log[slot]

        return self._new_log(undo)

    def recording(self) -> AbstractContextManager[dict[Slot, Any]]:
        """Keep the writes of the block. The dictionary holds the values from before it."""
        return self._new_log(lambda log, slot: self.logs[-1].setdefault(slot, log[slot]))

    def is_newer_than_undo_log(self, born: int) -> bool:
        """Whether a thing born then is thrown away along with any work that is undone from here."""
        return born > self._log_births[-1]

    def may_have_failed(self) -> bool:
        return self.error.value is not self.no_error

    def ok(self) -> Value:
        return ops.eq(self.error.value, 0)

    def fail(self, failed: Value, site: ErrorSite, detail: Value | None = None) -> None:
        """Set the error code where `failed` holds, unless an earlier error has."""
        is_first = self.ok() & failed
        self.sites.append(site)
        if detail is not None:
            self.error_detail.set(ops.select(is_first, ops.as_index(detail), self.error_detail.value))
        self.error.set(ops.select(is_first, ops.constant(len(self.sites), INT32), self.error.value))

    def way_round(self, message: str) -> Capacity | None:
        """For a place that a program cannot hold: what to grow so that the next trace may avoid it, if one can."""
        return None

    def count_call(self) -> None:
        self._calls += 1
        if self._calls > thresholds.TRACED_CALLS:
            raise refusal(
                f"More than {thresholds.TRACED_CALLS} calls are traced, as in a recursion that branches.",
                "Write it as a loop.",
            )

    def count_compilation(self) -> None:
        """A value is about to be computed by a program of its own."""

    def count_items(self, count: int, label: str) -> None:
        self._items += count
        if self._items > thresholds.ITEMS_READ:
            cause = f"more than {thresholds.ITEMS_READ} items are read from lists, tuples and dictionaries."
            raise refusal(f"With `{label[:60]}`, {cause}", "Pass them as an array.")

    def call_stack(self) -> tuple[Location, ...]:
        return tuple(location for location in (*self.callers, self.location) if location.line)


def current_trace() -> Trace:
    try:
        builder = current_builder()
    except IRError:
        builder = None
    if not isinstance(builder, Trace):
        raise TraceError("A traced value was used outside the call that made it.", "Return it from the function.")
    return builder


def refusal(cause: str, remedy: str = "") -> TraceError:
    return TraceError(cause, remedy, current_trace().call_stack())


def _anywhere(failed: Value) -> Value | None:
    trace = current_trace()
    if trace.checked_elements is not None:
        failed = failed & trace.checked_elements
    failed = ops.any_(failed)
    return None if trace.truth(failed) is False else failed


def check(failed: Value, type: type[BaseException], message: str, detail: Value | None = None) -> None:
    """Raise at run time if any element of `failed` is true. The integer `detail` fills the message's {}."""
    trace = current_trace()
    if (anywhere := _anywhere(failed)) is not None:
        trace.fail(anywhere, ErrorSite(type, trace.location, (message,), formatted=detail is not None), detail)


def give_up_if(failed: Value, type: type[BaseException], message: str) -> None:
    """Where the program cannot follow Python, the call starts again in Python, or raises if it is strict."""
    trace = current_trace()
    if (anywhere := _anywhere(failed)) is not None:
        site = ErrorSite(type, trace.location, (message,), beyond_program=True, capacity=trace.way_round(message))
        trace.fail(anywhere, site)


def has_happened(event: Value, message: str) -> bool:
    """Whether an earlier run met a rare case here. If none did and this one does, the call is traced again."""
    trace = current_trace()
    seen = trace.experience.capacities.setdefault((trace.call_stack(), message), Capacity(0))
    trace.guards.watch(seen, "size")
    if not seen.size and (anywhere := _anywhere(event)) is not None:
        site = ErrorSite(ValueError, trace.location, (message,), beyond_program=True, capacity=seen)
        trace.fail(anywhere, site, ops.as_index(1))
    return bool(seen.size)


@contextmanager
def checking_only(mask: Value | None) -> Iterator[None]:
    """Elementwise checks in the block ignore the elements outside `mask`."""
    trace = current_trace()
    outer, trace.checked_elements = trace.checked_elements, mask
    try:
        yield
    finally:
        trace.checked_elements = outer
