"""Loops. The body is traced until the form of the carried state settles, and becomes one `while` node."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from numhlo.errors import TraceError
from numhlo.ir import Region, Value, ops
from numhlo.ir import primitives as p
from numhlo.ir.bounds import bounds
from numhlo.staging.branches import Side, branch, carry_bounds, holds, predicate_of, substitute
from numhlo.staging.containers import ListSlot
from numhlo.staging.context import current_staging
from numhlo.staging.frames import BREAK, CONTINUE, NORMAL
from numhlo.staging.merging import NEVER, VARYING, Flat, Layout, Unpacker, local_objects
from numhlo.staging.objects import MISSING, UNREAD, Unsettled
from numhlo.tracer.concrete import NeedsConcrete
from numhlo.tracer.state import DEAD, Slot, now, refusal
from numhlo.tracer.values import TracedScalar, concrete

PEELED_TRIPS = 2
SETTLING_ROUNDS = 12
UNROLLED_TRIPS = 10_000  # of one loop
UNROLLED_NODES = 20_000  # in one trace


class _Peel(Exception):
    """The first trip changes the type of something, so it is traced on its own."""


def when_normal(status: Slot, run: Callable[[], Any]) -> None:
    """Run unless a `break`, `continue` or `return` is on its way."""
    value = status.value
    if value is NORMAL:
        run()
        return

    def proceed() -> None:
        status.set(NORMAL)
        run()

    branch(holds(value, lambda x: x is NORMAL), proceed, lambda: status.set(substitute(value, {NORMAL: DEAD})))


@contextlib.contextmanager
def _unrolling(reason: TraceError | None) -> Iterator[Callable[[], None]]:
    """Gives a function to call before each trip, which refuses a loop that is too long to unroll."""
    staging, trips = current_staging(), 0
    start = staging.emitted - staging.unrolled_nodes

    def count() -> None:
        nonlocal trips
        trips += 1
        staging.unrolled_nodes = staging.emitted - start
        if trips > UNROLLED_TRIPS or staging.unrolled_nodes > UNROLLED_NODES:
            limits = f"{UNROLLED_TRIPS} trips or {UNROLLED_NODES} operations"
            raise reason or refusal(
                f"This loop must be unrolled, and has more than {limits}.", "Loop over an array or a range."
            )

    yield count


def unroll(status: Slot, trips: Iterator[Callable[[], None]], reason: TraceError | None = None) -> None:
    with _unrolling(reason) as count:
        for trip in trips:
            count()
            when_normal(status, trip)
            status.set(substitute(status.value, {CONTINUE: NORMAL}))
            if holds(status.value, lambda x: x is NORMAL) is False:
                return


class Loop:
    """A loop to roll. `going` gives its own condition, without effects; `trip` runs the body and advances."""

    def __init__(
        self,
        key: Any,
        status: Slot,
        control: Slot,
        going: Callable[[], Value],
        trip: Callable[[], None],
        max_trips: int | None,
    ) -> None:
        self.staging = current_staging()
        self.key, self.status, self.control, self.going, self.max_trips = key, status, control, going, max_trips
        self._trip = trip
        self.since = now()
        self.params: set[Value] = set()

    def trip(self) -> None:
        self.status.set(NORMAL)
        self._trip()
        self.status.set(substitute(self.status.value, {CONTINUE: NORMAL}))

    def continues(self) -> Value:
        return self.going() & holds(self.status.value, lambda x: x is NORMAL)

    def attempt(self) -> TraceError | None:
        """Roll the loop, or leave everything as it was and return a reason that unrolling might overcome."""
        staging = self.staging
        location, callers, sites = staging.location, len(staging.callers), len(staging.sites)
        with staging.recording() as before:
            try:
                self._run([], 0)
                return None
            except (NeedsConcrete, Unsettled) as error:
                effects = any(node.effectful for node in staging.region.nodes[self._first_node :])
                if effects or (isinstance(error, NeedsConcrete) and not error.sources & self.params):
                    raise
                for slot, old in before.items():
                    slot.value = old
                staging.location, staging.callers[callers:], staging.sites[sites:] = location, [], []
                return error

    def _run(self, peeled_slots: list[Slot], peeled: int) -> None:
        self._first_node = self._first_node if peeled else len(self.staging.region.nodes)
        if predicate_of(self.continues()) is False:
            return
        try:
            self._roll(peeled_slots, peeled < PEELED_TRIPS)
            return
        except _Peel:
            pass

        def peel() -> None:
            with self.staging.recording() as changed:
                self.trip()
            self._run([*peeled_slots, *(slot for slot in changed if slot.born < self.since)], peeled + 1)

        branch(self.continues(), peel)

    _first_node = 0

    def _flatten(self, values: dict[Slot, Any]) -> Flat:
        counts = local_objects(list(values.values()), self.since)
        if any(count > 1 and each.take_apart() is not None for each, count in counts.items()):
            raise Unsettled("This loop makes an object, and carries it into the next trip under two names.")
        return Flat(values, self.since)

    def _roll(self, peeled_slots: list[Slot], may_peel: bool) -> None:
        staging = self.staging
        guess = [slot for slot in staging.carried_before.get(self.key, ()) if isinstance(slot.value, Value)]
        slots = list(dict.fromkeys([self.control, *peeled_slots, *(slot for slot in guess if slot.born < self.since)]))
        initial = self._flatten({slot: slot.value for slot in slots})
        layout = Layout(initial)
        for slot in (self.control, *guess):
            if slot in slots:
                layout.leaves[(slot,), ("value",)] = VARYING
        sites, unrolled = len(staging.sites), staging.unrolled_nodes
        for _ in range(SETTLING_ROUNDS):
            del staging.sites[sites:]
            staging.unrolled_nodes = unrolled
            body = self._trace_body(layout, slots)
            changed = [
                slot for slot in body.changed(self.since) if slot not in slots and body.changes[slot] is not slot.value
            ]
            if body.changes[staging.error] is staging.no_error:
                changed = [slot for slot in changed if slot is not staging.error]
            slots += changed
            initial = self._flatten({slot: slot.value for slot in slots})
            with body.resumed():
                final = self._flatten({slot: body.value_of(slot) for slot in slots})
            self._refuse_growth(slots, initial, final)
            if may_peel and _changes_type(initial, final):
                del staging.sites[sites:]
                raise _Peel
            if not any([layout.join(initial), layout.join(final)]):
                staging.carried_before[self.key] = [slot for slot in slots if slot is not staging.error]
                self._emit(layout, slots, initial, body, final)
                return
        raise Unsettled("The types or shapes of this loop's variables change on every trip.")

    def _enter(self, layout: Layout, slots: list[Slot], region: Region) -> None:
        for type in layout.varying().values():
            region.add_param(type)
        self.params.update(region.params)
        Unpacker(layout, region.params).assign(slots, self.staging.store)

    def _trace_body(self, layout: Layout, slots: list[Slot]) -> Side:
        staging, region = self.staging, Region()

        def run() -> None:
            self._enter(layout, slots, region)
            staging.store(staging.error, staging.no_error)  # the loop ends on an error
            staging.counters[self.control.value] = self.max_trips
            self.trip()

        return Side(run, region)

    def _refuse_growth(self, slots: list[Slot], initial: Flat, final: Flat) -> None:
        for slot in slots:
            if isinstance(slot, ListSlot) and final.cases.get((slot,), {}).keys() - initial.cases[slot,].keys():
                raise Unsettled("This loop changes the length of a list.", "Fill an array of fixed size.")

    def _emit(self, layout: Layout, slots: list[Slot], initial: Flat, body: Side, final: Flat) -> None:
        staging = self.staging
        certain = predicate_of(self.continues() & staging.ok()) is True
        with staging.inside(body.region):
            body.region.results = layout.pack(final)
        with staging.inside(Region()) as test, staging.tentatively():
            self._enter(layout, slots, test)
            test.results = [self.continues() & staging.ok()]
        inputs = layout.pack(initial)
        outputs = staging.emit(p.while_, inputs, [test, body.region], max_trips=self.max_trips)
        carry_bounds(outputs, inputs, body.region.results)
        Unpacker(layout, outputs, final if certain else None).assign(slots, staging.store)


def _changes_type(initial: Flat, final: Flat) -> bool:
    def is_absent(kind: Any) -> bool:
        return kind[0] == "same" and (kind[1].value is MISSING or kind[1].value is UNREAD)

    return any(
        position[-1] != "origin" and position in final.cases and not cases.keys() & final.cases[position].keys()
        for position, cases in initial.cases.items()
        if not all(map(is_absent, cases))
    )


def counted_loop(key: Any, status: Slot, count: Any, trip: Callable[[Any], None]) -> None:
    """Run `trip(0)`, `trip(1)` and so on, `count` times or until `status` says otherwise."""
    staging = current_staging()
    count = count.settled() if isinstance(count, TracedScalar) else count
    key = key, tuple(staging.callers)
    reason = None
    if isinstance(count, TracedScalar) or count > 1:
        reason = staging.must_unroll.get(key) if isinstance(count, int) else None
        reason = reason or _roll_counted(key, status, count, trip)
        if reason is None:
            return
        staging.must_unroll[key] = reason
        try:
            count = concrete(count)
        except NeedsConcrete as error:
            if not error.sources <= staging.counters.keys():
                raise reason from None
            raise
        if count > UNROLLED_TRIPS:
            raise reason
    unroll(status, (lambda index=index: trip(index) for index in range(count)), reason)  # type: ignore[misc]


def _roll_counted(key: Any, status: Slot, count: Any, trip: Callable[[Any], None]) -> TraceError | None:
    limit = count.value if isinstance(count, TracedScalar) else ops.as_index(min(count, NEVER - 1))
    most = max(bounds(limit)[1], 0)
    counter = Slot(ops.as_index(0), now())

    def advance() -> None:
        index = counter.value
        if index.known is None:
            index.bounds = 0, max(most - 1, 0)
        counter.set(index + 1)
        trip(TracedScalar(index, int).settled())

    return Loop(key, status, counter, lambda: counter.value < limit, advance, most if most < 2**40 else None).attempt()


def while_loop(
    key: Any, status: Slot, test: Callable[[], Any], body: Callable[[], None], tidy: Callable[[], None]
) -> None:
    """The test runs once before the loop and then at the end of each trip, so that it may have effects."""
    staging = current_staging()
    going = Slot(ops.constant(False), now())

    def retest() -> None:
        verdict = predicate_of(test())
        going.set(verdict if isinstance(verdict, Value) else ops.constant(verdict))
        tidy()

    def trip() -> None:
        body()
        status.set(substitute(status.value, {CONTINUE: NORMAL}))
        when_normal(status, retest)

    def trips() -> Iterator[Callable[[], None]]:
        while (verdict := predicate_of(going.value)) is True and status.value is NORMAL:
            yield trip
        if verdict is not False and holds(status.value, lambda x: x is NORMAL) is not False:
            raise reason or refusal("The number of trips of this loop depends on the data.")

    retest()
    reason = Loop((key, tuple(staging.callers)), status, going, lambda: going.value, trip, None).attempt()
    if reason is not None:
        unroll(status, trips(), reason)


def finish(status: Slot, otherwise: Callable[[], None] | None) -> None:
    """After a loop: its `else` block, and the end of a `break`."""
    ended = status.value
    if otherwise is None:
        status.set(substitute(ended, {BREAK: NORMAL}))
        return

    def exhausted() -> None:
        status.set(NORMAL)
        otherwise()

    branch(
        holds(ended, lambda x: x is NORMAL),
        exhausted,
        lambda: status.set(substitute(ended, {NORMAL: DEAD, BREAK: NORMAL})),
    )
