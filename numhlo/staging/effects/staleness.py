"""Refuses a trace that shares changing state with the function of a `host_call`.

A program reads the caller's state when it starts and writes it when it ends, so neither would see the other's changes.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from numhlo.errors import TraceError
from numhlo.staging.context import Staging, current_staging
from numhlo.staging.effects.reach import CONTENTS, STAND_INS, WHOLE, Places, Reach, is_array, overlap
from numhlo.staging.models import dicts
from numhlo.staging.values.containers import DictValue, Entries, ListValue
from numhlo.staging.values.objects import UNREAD, Choice, LazySlot
from numhlo.tracer.state import Slot
from numhlo.tracer.values import TracedArray

_REMEDY = "Pass it what it needs as arguments, and have it return what it changes."


def _traced_items(container: Any) -> Iterable[Any]:
    if isinstance(container, DictValue):
        return [value for _, value in dicts.pairs(container)]
    return [items] if type(items := container.items()) is Choice else items


def watch(name: str, function: Any) -> Sequence[object]:
    """Note a function that the program calls. Returns the interpreter's values that it must get as the real objects."""
    staging = current_staging()
    reach, stack = Reach(function, _traced_items), staging.call_stack()
    changed = [owner for owner, _ in reach.writes.values() if isinstance(owner, (*STAND_INS, Slot))]
    for owner in changed:
        if isinstance(owner, Slot) or id(owner) not in staging.outside.terms:
            cause = f"`{name}`, called through `host_call`, changes a variable or an object of the compiled code."
            raise TraceError(cause, _REMEDY, stack)
        real = staging.outside.original_of(owner)
        for places in (reach.reads, reach.writes):
            if id(owner) in places:
                places[id(real)] = real, {WHOLE}
    staging.final_checks.append(lambda: _check(staging, name, reach, stack))
    return changed


def _check(staging: Staging, name: str, reach: Reach, stack: Any) -> None:
    for label, owner, read, written in _touched(staging):
        for ours, theirs, what in (
            (written, reach.reads, "reads `{}`, which the compiled code changes"),
            (read | written, reach.writes, "changes `{}`, which the compiled code uses"),
        ):
            if overlap(ours, keys := _keys_of(owner, theirs)):
                key = next(iter(ours & keys - {WHOLE, CONTENTS}), None)
                place = label if key is None else key if label == "globals()" else f"{label}.{key}"
                raise TraceError(f"`{name}`, called through `host_call`, {what.format(place)}.", _REMEDY, stack)


def _keys_of(owner: object, places: Places) -> set[object]:
    if not is_array(owner):
        return places.get(id(owner), (None, set()))[1]
    return {WHOLE} if any(_share_memory(owner, other) for other, _ in places.values()) else set()


def _share_memory(array: Any, other: Any) -> bool:
    if isinstance(array, np.ndarray):
        return isinstance(other, np.ndarray) and np.may_share_memory(array, other)
    return type(other) is type(array) and other.storage is array.storage


def _is_read(slot: Slot) -> bool:
    return isinstance(slot, LazySlot) and slot.initial is not UNREAD


def _touched(staging: Staging) -> Iterable[tuple[str, Any, set[Any], set[Any]]]:
    """Each of the caller's objects that the trace has met: its label, itself, and the keys read and written."""
    outside = staging.outside
    measured, indexed = staging.guards.inspected(len, list), staging.guards.inspected(len, list, operator.getitem)

    def whole(holds: bool) -> set[object]:
        return {WHOLE} if holds else set()

    for each in outside.mutables:
        if (real := outside.original_of(each)) is None:
            continue
        if isinstance(each, ListValue):
            yield outside.label(each.term), real, whole(each.term in indexed), whole(each.is_written())
        elif isinstance(each, Entries):
            read = {key for key, slot in each.entries.items() if _is_read(slot)}
            written = {key for key, slot in each.entries.items() if slot.is_written()}
            yield outside.label(each.term), real, read | whole(each.term in measured), written
    for term, slot in outside.closure_cells.items():
        read, written = ({CONTENTS} if holds else set() for holds in (_is_read(slot), slot.is_written()))
        yield outside.label(term), outside.original_of(slot), read, written
    for array in outside.imported.values():
        if isinstance(array, TracedArray):
            cell = array.cell
            yield cell.initial.name, outside.original_of(array), whole(cell.slot.reads > 0), whole(cell.was_written())
