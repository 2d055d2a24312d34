"""Rolls one loop: its body is traced until the form of the carried state settles, and becomes a `while` node."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numhlo import thresholds
from numhlo.errors import TraceError
from numhlo.ir import Region, Value
from numhlo.ir import primitives as p
from numhlo.ir.dtypes import INT64
from numhlo.ir.intervals import constant_difference
from numhlo.ir.marks import Versions
from numhlo.staging.context import current_staging
from numhlo.staging.control import growth
from numhlo.staging.control.branches import Side, branch, carry_intervals, holds, predicate_of, split, substitute
from numhlo.staging.control.collecting import collect_garbage
from numhlo.staging.control.counters import Counters
from numhlo.staging.control.merging import (
    BARE,
    ORIGIN,
    VARYING,
    CarriedCell,
    Case,
    CommonForm,
    Flattened,
    Key,
    Number,
    Position,
    Same,
    Unpacker,
    committed,
    leaf_value,
    local_objects,
    narrow,
)
from numhlo.staging.values.containers import ListSlot
from numhlo.staging.values.frames import CONTINUE, NORMAL
from numhlo.staging.values.objects import MISSING, UNREAD, Choice, Unsettled
from numhlo.staging.values.structure import Staged, Structure
from numhlo.tracer.concrete import NeedsConcrete
from numhlo.tracer.state import Pending, Slot, now, refusal
from numhlo.tracer.values import TracedArray

PEELED_TRIPS = 2
SETTLING_ROUNDS = 12
LONGEST_ROTATION = 4
LIST_GROWS = "This loop changes the length of a list."


class _Peel(Exception):
    """The first trip changes the type of something, so it is traced on its own."""


class _Grows(Exception):
    def __init__(self, slots: list[ListSlot]) -> None:
        self.slots = slots


class Rotates(Exception):
    """Each trip passes the same arrays round among their names, which are back in place after `period` trips."""

    def __init__(self, period: int) -> None:
        self.period = period


@dataclass
class Control:
    """What drives a loop. `going` gives its condition, without effects; `trip` runs the body and advances."""

    slot: Slot
    going: Callable[[], Value]
    trip: Callable[[], None]
    max_trips: int | None = None
    remaining: Callable[[], Value] | None = None  # the exact number of trips to come, unless the body breaks
    capacity: Callable[[], int | None] = lambda: None  # a limit on the trips, which may cost a guard
    reports_rotation: bool = False


class Loop:
    def __init__(self, key: object, status: Slot, control: Control) -> None:
        self.staging = current_staging()
        self.key, self.status, self.control = key, status, control
        self.since = now()
        self.params: set[Value] = set()

    def trip(self) -> None:
        self.status.set(NORMAL)
        self.control.trip()
        self.status.set(substitute(self.status.value, {CONTINUE: NORMAL}))

    def continues(self) -> Value:
        return self.control.going() & holds(self.status.value, lambda x: x is NORMAL)

    def attempt(self) -> TraceError | None:
        """Roll the loop, or leave everything as it was and return a reason that unrolling might overcome."""
        if len(self.staging.trip_limits) >= thresholds.LOOP_DEPTH:
            raise refusal(f"Loops nest more than {thresholds.LOOP_DEPTH} deep.", "Join some of them with `np.ndindex`.")
        try:
            with self.staging.undone_on(NeedsConcrete, Unsettled, Rotates):
                self._run([], 0)
        except (NeedsConcrete, Unsettled) as error:
            if isinstance(error, NeedsConcrete) and not error.sources & self.params:
                raise
            return error
        return None

    def _run(self, peeled_slots: list[Slot], peeled: int) -> None:
        if predicate_of(self.continues()) is False:
            return
        try:
            self._roll_with_lists(peeled_slots, peeled < PEELED_TRIPS)
            return
        except _Peel:
            pass

        def peel() -> None:
            with self.staging.recording() as changed:
                self.trip()
            self._run([*peeled_slots, *(slot for slot in changed if slot.born < self.since)], peeled + 1)

        branch(self.continues(), peel)

    def _roll_with_lists(self, peeled_slots: list[Slot], may_peel: bool) -> None:
        staging = self.staging
        forms: dict[ListSlot, growth.ItemForm] = {}
        while True:
            try:
                with staging.undone_on(_Peel, _Grows, growth.Remeasure):
                    for slot, form in forms.items():
                        items = committed(slot.value, slot) if type(slot.value) is Pending else slot.value
                        staging.store(slot, split(lambda items, form=form: (*items, form.empty()), items))
                    self._roll(peeled_slots, may_peel, list(forms.values()))
                break
            except _Grows as grows:
                is_short = self.control.max_trips is not None and self.control.max_trips <= thresholds.UNROLLED_GROWTH
                staging.containers.by_line[staging.location] |= staging.containers.sites_of(grows.slots)
                if is_short or staging.cautious or not forms.keys().isdisjoint(grows.slots):
                    raise Unsettled(LIST_GROWS, "Fill an array of fixed size.") from None
                # Each length that the list may have by now would get buffers of its own.
                uncertain = staging.containers.sites_of(x for x in grows.slots if type(narrow(x.value)) is Choice)
                staging.prefer_arena(uncertain, Unsettled(LIST_GROWS))
                staging.took_shortcut = True
                forms |= {slot: growth.ItemForm(self.since, len(staging.trip_limits)) for slot in grows.slots}
            except growth.Remeasure as again:
                if again.form not in forms.values():
                    raise
                if again.peel:
                    reason = "This loop appends to a list the same array again, or items of different types."
                    raise _Peel() if may_peel else Unsettled(reason, growth.ONE_TYPE) from None
        for form in forms.values():
            form.is_open = False

    def _flatten(self, values: dict[Slot, Any]) -> Flattened:
        counts = local_objects(list(values.values()), self.since)
        if any(count > 1 and each.take_apart() is not None for each, count in counts.items()):
            raise Unsettled("This loop makes an object, and carries it into the next trip under two names.")
        return Flattened(values, self.since)

    def _roll(self, peeled_slots: list[Slot], may_peel: bool, forms: list[growth.ItemForm]) -> None:
        staging = self.staging
        # Arrays that this loop wrote to when it was last traced will be written again, which saves a round.
        guess = [slot for slot in staging.carried_before.get(self.key, ()) if slot.born < self.since]
        guess = [slot for slot in guess if slot.value.region.is_open]
        slots = list(dict.fromkeys([self.control.slot, *peeled_slots, *guess]))
        initial = self._flatten({slot: slot.value for slot in slots})
        common, counters = CommonForm(initial), Counters()
        common.leaves.update({Case(Position(None, slot), BARE): VARYING for slot in (self.control.slot, *guess)})
        sites, unrolled = len(staging.sites), staging.unrolled_nodes
        demands = {form: form.demand for form in staging.forms if form.is_open} | dict.fromkeys(forms, 0)
        staging.forms += forms
        for _ in range(SETTLING_ROUNDS):
            staging.sites[sites:], staging.unrolled_nodes = [], unrolled
            for form, demand in demands.items():
                form.demand = demand
            starts = dict(zip(common.varying(), common.pack(initial), strict=True))
            integers = [key for key in starts if isinstance(key, Case) and key.kind == Number(int)]
            body = self._trace_body(common, slots, {key: counters.assumed(key, starts[key]) for key in integers})
            heads = dict(zip(starts, body.region.params, strict=True))
            slots += self._newly_changed(body, slots)
            staging.containers.suspects |= staging.containers.sites_of(slots)
            initial = self._flatten({slot: slot.value for slot in slots})
            with body.resumed():
                final = self._flatten({slot: body.value_of(slot) for slot in slots})
                ends = {key: leaf_value(final.leaves.get(key), heads[key].type) for key in integers}
            confirmed = [counters.confirm(key, heads[key], ends[key]) for key in integers]
            self._look_for_other_ways(slots, initial, body, final, may_peel)
            if not any([common.join(initial), common.join(final)]) and all(confirmed):
                cells = [slot for slot in slots if isinstance(slot.value, Value) and slot.value.shape]
                staging.carried_before[self.key] = cells
                self._emit(common, slots, initial, body, final)
                return
        raise Unsettled(
            "The types or shapes of this loop's variables change on every trip.",
            "Make the whole array before the loop and fill it, or append to a list.",
        )

    def _newly_changed(self, body: Side, slots: list[Slot]) -> list[Slot]:
        def is_changed(slot: Slot) -> bool:
            unchanged = self.staging.no_error if slot is self.staging.error else slot.value
            return slot not in slots and body.changes[slot] is not unchanged

        return list(filter(is_changed, body.changed(self.since)))

    def _look_for_other_ways(
        self, slots: list[Slot], initial: Flattened, body: Side, final: Flattened, may_peel: bool
    ) -> None:
        lists = [slot for slot in slots if isinstance(slot, ListSlot)]
        if grown := [slot for slot in lists if final.kinds_of(slot) - initial.kinds_of(slot)]:
            raise _Grows(grown)
        kinds = (kind for cases in final.cases.values() for kind in cases)
        tags = (kind.tag for kind in kinds if isinstance(kind, Structure))
        if any(isinstance(tag, growth.ItemForm) and tag.since > self.since for tag in tags):
            raise Unsettled("This loop keeps a list that a loop inside it builds.", "Convert it with np.array.")
        if may_peel and _changes_type(initial, final):
            raise _Peel
        if self.control.reports_rotation and self.status not in slots:
            period = _rotation_period(slots, body)
            if 1 < period <= LONGEST_ROTATION:
                raise Rotates(period)

    def _enter(self, common: CommonForm, slots: list[Slot], region: Region, limits: dict[Any, Any]) -> None:
        for key, type in common.varying().items():
            region.add_param(type).interval = limits.get(key)
        self.params.update(region.params)
        Unpacker(common, region.params).assign(slots, self.staging.store)

    def _trace_body(self, common: CommonForm, slots: list[Slot], limits: dict[object, Staged]) -> Side:
        staging, region = self.staging, Region()

        def run() -> None:
            self._enter(common, slots, region, limits)
            staging.store(staging.error, staging.no_error)  # the loop ends on an error
            staging.counters[self.control.slot.value] = self.control.max_trips
            self.trip()

        staging.trip_limits.append(self.control.capacity)
        try:
            return Side(run, region)
        finally:
            staging.trip_limits.pop()

    def _note_versions(self, output: Value, params: dict[Key, Value]) -> None:
        cells, node = self.staging.outside.cells, output.node
        keys = {cell.initial: Case(Position(None, cell.slot), BARE) for cell in cells}
        before = {cell.initial: cell.slot.value for cell in cells if cell.was_written()}
        if node is not None and not self.staging.derivative_order and not self.staging.mapped_since:
            self.staging.versions[node] = Versions(before, {x: params[key] for x, key in keys.items() if key in params})

    def _emit(self, common: CommonForm, slots: list[Slot], initial: Flattened, body: Side, final: Flattened) -> None:
        staging = self.staging
        certain = predicate_of(self.continues() & staging.ok()) is True
        with staging.inside(body.region):
            body.region.results = common.pack(final)
        with staging.inside(Region()) as test, staging.tentatively():
            self._enter(common, slots, test, {})
            test.results = [self.continues() & staging.ok()]
        inputs = common.pack(initial)
        collect_garbage(body.region, common.varying())
        outputs = list(staging.emit(p.while_, inputs, [test, body.region], max_trips=self.control.max_trips))
        carry_intervals(outputs, inputs, body.region.results)
        self._note_versions(outputs[0], dict(zip(common.varying(), body.region.params, strict=True)))
        if self.control.remaining and self.status not in slots:
            # An integer that moves by the same step on each trip has a closed form, which may be a constant.
            may_fail = staging.error in slots or staging.may_have_failed()
            for index, key in enumerate(common.varying()):
                head, end = body.region.params[index], body.region.results[index]
                if head.type != ((), INT64) or (may_fail and _outlives_errors(key)):
                    continue
                if (step := constant_difference(end, head)) and abs(step) < 2**20:
                    outputs[index] = inputs[index] + self.control.remaining() * step
        Unpacker(common, outputs, final if certain else None).assign(slots, staging.store)


def _outlives_errors(key: Key) -> bool:
    position = key.position if isinstance(key, Case) else key.origin if isinstance(key, CarriedCell) else key
    slot = position.root if isinstance(position, Position) else None
    assert isinstance(slot, Slot)
    return slot.is_watched() or isinstance(slot.value, Value)


def _changes_type(initial: Flattened, final: Flattened) -> bool:
    def is_absent(kind: object) -> bool:
        return isinstance(kind, Same) and (kind.value is MISSING or kind.value is UNREAD)

    return any(
        position.step is not ORIGIN and position in final.cases and not cases.keys() & final.cases[position].keys()
        for position, cases in initial.cases.items()
        if not all(map(is_absent, cases))
    )


def _rotation_period(slots: list[Slot], body: Side) -> int:
    arrays = {slot: value for slot in slots if isinstance(value := slot.resolve(slot.value), TracedArray)}
    successors = {id(array): id(body.value_of(slot)) for slot, array in arrays.items()}
    lengths = []
    for start in successors:
        current: int | None = start
        for length in range(1, LONGEST_ROTATION + 1):
            if (current := successors.get(current or 0)) == start:
                lengths.append(length)
                break
    return math.lcm(*lengths)
