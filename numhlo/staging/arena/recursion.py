"""Traces a function that calls itself on data. As for a loop, its body is traced until its two forms settle."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from numhlo import collector, thresholds
from numhlo.ir import Region, Value, ops
from numhlo.staging.arena import unwinding
from numhlo.staging.context import current_staging
from numhlo.staging.control.branches import Side, branch
from numhlo.staging.control.merging import (
    BARE,
    VARYING,
    Case,
    CommonForm,
    Flattened,
    Position,
    Unpacker,
    alternatives,
    local_objects,
)
from numhlo.staging.control.rolling import SETTLING_ROUNDS
from numhlo.staging.values.containers import DictValue, ListSlot, ListValue
from numhlo.staging.values.frames import Function
from numhlo.staging.values.objects import Raised, Unsettled, reachable
from numhlo.staging.values.structure import Staged
from numhlo.tracer.guards import Host
from numhlo.tracer.state import DEAD, Slot, check, now, refusal
from numhlo.tracer.terms import applied
from numhlo.tracer.values import TracedArray

_GIVEN, _DEPTH = "given", "depth"  # roots for the arguments or the result, and for the number of Python's frames
_DEEPEST = 1 << 24
_OWN_FRAMES = 3  # of a call's guards, of which the plain call has none
_PASSED_ON = "This array is passed to a recursive call, so a write to it cannot be followed."


def frames_left() -> int:
    frame: Any = sys._getframe()
    count = 0
    while frame:
        frame, count = frame.f_back, count + 1
    return max(min(collector.users_recursion_limit() - count + _OWN_FRAMES, _DEEPEST), 0)


def call(function: Function, arguments: tuple[Staged, ...], run: Callable[[Any], Staged]) -> Staged:
    """`run(arguments)`, or the same as a recursion at run time once tracing each level has proved too long."""
    staging, syntax = current_staging(), function.syntax()
    if known := next((each for each in staging.recursions if each.function is function), None):
        return _unless_failed(lambda: known.call_again(arguments))
    if syntax in staging.containers.lessons.sites:
        return _unless_failed(lambda: Recursion(function, run).begin(arguments))
    kind = function, [x.bounds for x in arguments if isinstance(x, TracedArray)]  # One loop cannot serve other shapes.
    staging.reentries += any(callee[0] is function for callee, _ in staging.callees)
    if depths := [depth for callee, depth in staging.callees if callee == kind]:
        staging.containers.suspects.add(syntax)
        if len(set(depths)) > thresholds.UNROLLED_DATA_RECURSION or staging.reentries > thresholds.UNROLLED_RECURSION:
            staging.prefer_arena({syntax}, refusal("This recursion depends on the data."))
    staging.callees.append((kind, len(staging.stack)))
    try:
        return run(arguments)
    finally:
        staging.callees.pop()


def _unless_failed(run: Callable[[], Staged]) -> Staged:
    staging = current_staging()

    def afresh() -> Staged:
        staging.store(staging.error, staging.no_error)
        return run()

    def skip() -> None:
        raise Raised(None)

    return branch(staging.ok(), afresh, skip)


class Recursion:
    """A state is the arguments or the result, with the older slots that some call changes."""

    def __init__(self, function: Function, run: Callable[[Any], Staged]) -> None:
        self.staging, self.function, self.run = current_staging(), function, run
        self.since, self.attempts = now(), self.staging.attempts
        self.entry, self.exit = CommonForm(), CommonForm()
        self.slots: list[Slot] = [self.staging.error]
        self.calls: list[Flattened] = []
        self.room = self.staging.guards.input(Host(applied(frames_left), 0, "the recursion limit"), (0, _DEEPEST))
        self.outer: Recursion | None = self.staging.recursions[-1] if self.staging.recursions else None
        self.level, self.depth = self.staging.depth, ops.as_index(0)

    def depth_here(self) -> Value:
        """How many frames Python has under a call that begins now."""
        return self.depth + (self.staging.depth - self.level)

    def begin(self, arguments: tuple[Staged, ...]) -> Staged:
        staging, sites = self.staging, len(self.staging.sites)
        depth = self.outer.depth_here() if self.outer else ops.as_index(staging.depth)
        for _ in range(SETTLING_ROUNDS):
            del staging.sites[sites:]
            self.entry.join(initial := self._state(arguments, {_DEPTH: depth}))
            # An array that is written is always passed, so that no earlier version of it stays alive.
            arrays = (slot for slot in self.slots if isinstance(slot.value, Value) and slot.value.shape)
            self.entry.leaves |= {Case(Position(None, slot), BARE): VARYING for slot in arrays}
            body = self._trace_body()
            changed = [slot for slot in body.changed(self.since) if slot not in self.slots]
            self._require_no_lists([slot for slot in changed if isinstance(slot, ListSlot)])
            self.slots += changed
            with body.resumed():
                made = local_objects([body.result], self.since)
                self._require_no_lists([each for each in made if isinstance(each, (ListValue, DictValue))])
                final = Flattened(
                    {slot: body.value_of(slot) for slot in self.slots} | {_GIVEN: body.result}, self.since
                )
            if not any([changed, self.exit.join(final), *map(self.entry.join, self.calls)]):
                with staging.inside(body.region):
                    body.region.results = self.exit.pack(final)
                results = unwinding.as_loop(body.region, self, self.entry.pack(initial), self.room, bool(self.outer))
                failure = staging.error.value  # The stack may have found no memory.
                try:
                    return self._resume(results)
                finally:
                    staging.store(staging.error, ops.select(ops.eq(failure, 0), staging.error.value, failure))
        cause = f"The types or shapes in `{self.function.title}` change with each level of its recursion on data."
        raise Unsettled(cause, "Pass arrays whose shapes stay the same, with the ends of the part in use.")

    def _require_no_lists(self, found: list[Any]) -> None:
        if found:
            containers = self.staging.containers
            containers.by_line[self.staging.location] |= containers.sites_of(found)
            cause = f"The recursion of `{self.function.title}` depends on the data, and it changes or passes on"
            raise refusal(f"{cause} a function or an object that it makes.", "Pass numbers, arrays or lists of them.")

    def _state(self, given: Staged, more: dict[str, Value]) -> Flattened:
        roots: dict[Any, Staged] = {slot: slot.value for slot in self.slots}
        return Flattened(roots | more | {_GIVEN: given}, self.since)

    def _trace_body(self) -> Side:
        staging, region = self.staging, Region()

        def enter() -> Staged:
            unpacker = Unpacker(self.entry, [region.add_param(type) for type in self.entry.varying().values()])
            self._assign(unpacker)
            self.depth = unpacker.root(_DEPTH)  # type: ignore[assignment]
            return self.run(unpacker.root(_GIVEN))

        self.calls.clear()
        staging.recursions.append(self)
        staging.trip_limits.append(lambda: None)
        try:
            return Side(enter, region)
        finally:
            staging.recursions.pop()
            staging.trip_limits.pop()

    def _assign(self, unpacker: Unpacker) -> None:
        unpacker.assign(self.slots, lambda slot, value: None if value is DEAD else self.staging.store(slot, value))

    def call_again(self, arguments: tuple[Staged, ...]) -> Staged:
        if self.staging.attempts != self.attempts:
            raise refusal("A recursive call on data stands in a `try` or `with` block.", "Catch the error outside.")
        self._require_no_lists(list(local_objects(arguments, self.since)))
        for array in (x for x in reachable(arguments, lambda owner: ()) if isinstance(x, TracedArray)):
            for cell in (option.cell for _, option in alternatives(array, self.since)):
                cell.frozen = cell.frozen or _PASSED_ON * (cell.born > self.since)
        depth = self.staging.recursions[-1].depth_here()
        check(depth >= self.room, RecursionError, "maximum recursion depth exceeded")
        return _unless_failed(lambda: self._emit_call(self._state(arguments, {_DEPTH: depth})))

    def _emit_call(self, state: Flattened) -> Staged:
        self.calls.append(state)
        inputs, results = self.entry.pack(state), tuple(self.exit.varying().values())
        return self._resume(self.staging.emit(unwinding.recurse, inputs, callee=self, results=results))

    def _resume(self, results: Any) -> Staged:
        self._assign(unpacker := Unpacker(self.exit, results))
        if (result := unpacker.root(_GIVEN)) is DEAD:
            raise Raised(None)
        return result
