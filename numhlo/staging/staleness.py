"""Refuses a trace that shares changing state with the function of a `host_call`.

A program reads the caller's state when it starts and writes it when it ends, so neither would see the other's changes.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from numhlo.errors import TraceError
from numhlo.staging import dicts
from numhlo.staging.containers import DictValue, Entries, ListValue
from numhlo.staging.context import Staging, current_staging
from numhlo.staging.objects import UNREAD, Choice, LazySlot
from numhlo.staging.reach import CONTENTS, STAND_INS, WHOLE, Places, Reach, is_array, overlap
from numhlo.tracer.state import Slot

_REMEDY = "Pass it what it needs as arguments, and have it return what it changes."


def _traced_items(container: Any) -> Iterable[Any]:
    if isinstance(container, DictValue):
        return [value for _, value in dicts.pairs(container)]
    return [items] if type(items := container.items()) is Choice else items


def watch(name: str, function: Any) -> list[Any]:
    """Note a function that the program calls. Returns the interpreter's values that it must get as the real objects."""
    staging = current_staging()
    reach, stack = Reach(function, _traced_items), staging.call_stack()
    changed = [owner for owner, _ in reach.writes.values() if isinstance(owner, (*STAND_INS, Slot))]
    for owner in changed:
        if isinstance(owner, Slot) or id(owner) not in staging.outside.names:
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


def _keys_of(owner: Any, places: Places) -> set[Any]:
    if not is_array(owner):
        return places.get(id(owner), (None, set()))[1]
    return {WHOLE} if any(_share_memory(owner, other) for other, _ in places.values()) else set()


def _share_memory(array: Any, other: Any) -> bool:
    if isinstance(array, np.ndarray):
        return isinstance(other, np.ndarray) and np.may_share_memory(array, other)
    return type(other) is type(array) and other._storage is array._storage


def _is_read(slot: Slot) -> bool:
    return isinstance(slot, LazySlot) and slot.initial is not UNREAD


def _is_written(slot: Slot) -> bool:
    return slot.value is not UNREAD and slot.value is not getattr(slot, "initial", UNREAD)


def _touched(staging: Staging) -> Iterable[tuple[str, Any, set[Any], set[Any]]]:
    """Each of the caller's objects that the trace has met: its label, itself, and the keys read and written."""
    outside, labels = staging.outside, staging.guards.labels
    guards = "\n".join(code for _, code in staging.guards.lines)

    def whole(holds: bool) -> set[Any]:
        return {WHOLE} if holds else set()

    for each in outside.mutables:
        if not each.name or (real := outside.original_of(each)) is None:
            continue
        is_measured = f"len({each.name})" in guards or f"list({each.name})" in guards
        if isinstance(each, ListValue):
            items = each.contents.value
            is_written = items is not each.contents.initial and not (
                type(items) is tuple and len(items) == 1 and items[0] is UNREAD
            )
            yield labels[each.name], real, whole(is_measured or f"{each.name}[" in guards), whole(is_written)
        elif isinstance(each, Entries):
            read, written = ({key for key, x in each.entries.items() if test(x)} for test in (_is_read, _is_written))
            yield labels[each.name], real, read | whole(is_measured), written
    for name, slot in outside.closure_cells.items():
        read, written = ({CONTENTS} if test(slot) else set() for test in (_is_read, _is_written))
        yield labels[name], outside.original_of(slot), read, written
    used = {value for node in staging.graph.walk() for value in node.operands()}
    for array, real in outside.imported_arrays():
        yield array.cell.initial.name, real, whole(array.cell.initial in used), whole(array.cell.was_written())
