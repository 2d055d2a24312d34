"""The result plan: how a call's result and its writes to the caller's objects follow from the outputs of its program.

The launcher's source and an exported file are both rendered from it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from numhlo.ir import Value, ops
from numhlo.ir.graph import Shape
from numhlo.runtime.devices import Device
from numhlo.staging.arena.crossing import Arena
from numhlo.staging.arena.given import arena_term
from numhlo.staging.arena.items import home_of
from numhlo.staging.context import Staging
from numhlo.staging.control.merging import alternatives, delivered
from numhlo.staging.dtypes.records import Structured
from numhlo.staging.effects.callbacks import HostObject
from numhlo.staging.language import calls
from numhlo.staging.language.stand_ins import described
from numhlo.staging.values.containers import DictKey, DictValue, Entries, ListValue, ObjectValue
from numhlo.staging.values.families import Family, Handle, OfArray
from numhlo.staging.values.frames import Function
from numhlo.staging.values.objects import (
    MISSING,
    UNREAD,
    BoundCall,
    Choice,
    Mutable,
    RaisedInPython,
    Unsupported,
    reachable,
)
from numhlo.staging.values.outside import STACKED
from numhlo.staging.values.stand_ins import StandIn
from numhlo.staging.values.structure import Composite, Realiser, Staged, Structure, take_apart
from numhlo.tracer.cells import IN_ARENA, Cell, ConvertedCell
from numhlo.tracer.state import DEAD, OUTSIDE, Slot, refusal
from numhlo.tracer.terms import Term
from numhlo.tracer.values import TracedArray, TracedScalar

Alternatives = Sequence[tuple[Value, TracedArray]]


class Leaf(NamedTuple):
    """A number, traced or not; another constant; a bare graph value; or an object that a callback has made."""

    value: Staged


class Given(NamedTuple):
    """One of the caller's own objects."""

    value: Staged
    term: Term


class Either(NamedTuple):
    options: Sequence[tuple[Value, Plan]]


class Built(NamedTuple):
    """An immutable value, such as a tuple or a text."""

    make: Realiser
    parts: Sequence[Plan]
    structure: Structure | None = None


class Fresh(NamedTuple):
    """An array whose memory nothing else holds. It is one of these `options`."""

    array: TracedArray
    options: Alternatives


class Whole(NamedTuple):
    """All the memory of a cell, which is the caller's if it `is_input`."""

    cell: Cell
    is_input: bool
    layout: Shape | None


class Converted(NamedTuple):
    """The array that a view in another dtype is taken of."""

    cell: ConvertedCell
    original: Plan


class ViewOf(NamedTuple):
    base: Plan
    array: TracedArray


class Change(NamedTuple):
    """The final value under a key or attribute, or with no key the items of a list."""

    key: object
    value: Plan


@dataclass(eq=False)
class Once:
    """What has an identity, and so is made once however often it is reached."""

    plan: Plan


@dataclass(eq=False)
class Container:
    """A new list, dictionary or object. It is made empty, since its changes may lead back to it."""

    value: Mutable
    changes: list[Change] = field(default_factory=list)


Plan = Leaf | Given | Either | Built | Fresh | Whole | Converted | ViewOf | Once | Container


def final_value(slot: Slot) -> Staged:
    return delivered(slot.value, slot)


def held_in(values: Iterable[Staged]) -> Iterator[Staged]:
    """All that Python can reach from these values once they are real."""
    return reachable(values, lambda owner: () if isinstance(owner, Function) else owner.slots())


def arrays_in(values: Iterable[Staged]) -> Iterator[TracedArray]:
    return (value for value in held_in(values) if isinstance(value, TracedArray))


def held_by_caller(result: Staged) -> set[Cell]:
    """The cells that `result` reaches through the caller's own objects, which keep the handles that they have."""
    while True:
        returned = [each for each in held_in([result]) if isinstance(each, Mutable) and each.term]
        unread = [each for each in returned if isinstance(each, ListValue) and each.contents.initial is None]
        if not unread:
            return {cell for array in arrays_in(returned) for cell in array.cell.sources}
        for each in unread:  # A list does not note the items that were read one by one.
            each.items()


def changed_entries(target: Entries) -> list[tuple[object, Staged]]:
    keys = list(target.entries)
    if isinstance(target, DictValue) and isinstance(added := final_value(target.added), tuple):
        inserted = dict.fromkeys(key.key for key in added if type(key) is DictKey)
        keys = [key for key in keys if key not in inserted] + list(inserted)
    finals = ((key, final_value(target.entries[key])) for key in keys)
    return [(key, x) for key, x in finals if x is not UNREAD and x is not getattr(target.slot(key), "initial", MISSING)]


class Planner:
    """Plans values that are reached from `roots`. The caller still has those that pass `is_given`.

    With a `device`, fresh arrays stay on it. The cells in `released` were donated, and count as fresh.
    """

    def __init__(
        self,
        staging: Staging,
        roots: Sequence[Staged],
        device: Device | None = None,
        released: Collection[Cell] = (),
        is_given: Callable[[Staged], bool] = lambda value: True,
    ) -> None:
        self.staging, self.device, self.released, self.is_given = staging, device, released, is_given
        self.planned: dict[int, tuple[Staged, Plan]] = {}  # What has an identity is here, by its id.
        self._holders: dict[Cell, set[int]] = {}
        self._layouts: dict[Cell, Shape | None] = {}
        for array in arrays_in(roots):
            for _, option in alternatives(array, OUTSIDE):
                for cell in (option.cell, *option.cell.behind):
                    self._holders.setdefault(cell, set()).add(id(array))
                known = self._layouts.get(option.cell) or option.cell.layout
                self._layouts[option.cell] = known if option.path else option.layout

    def once(self, value: Staged, plan: Callable[[], Plan]) -> Plan:
        if id(value) not in self.planned:
            self.planned[id(value)] = value, Once(plan())
        return self.planned[id(value)][1]

    def plan(self, value: Staged) -> Plan:
        if id(value) in self.planned:
            return self.planned[id(value)][1]
        term = value.tag.term if isinstance(value, Unsupported) else self.staging.outside.terms.get(id(value))
        is_released = self.released and term and any(x.cell in self.released for x in arrays_in([value]))
        if term and not is_released and self.is_given(value):
            return Given(value, term)
        match value:
            case Choice():
                return Either([(when, self.plan(option)) for when, option in value.options])
            case Handle():
                return self._from_arena(value.tag, value.value)
            case TracedArray():
                return self.once(value, lambda: self.array(value))
            case TracedScalar() if self.device and not value.python:
                return self.once(value, lambda: Leaf(value))
            case HostObject() | RaisedInPython():
                return Leaf(value)
            case ListValue() | DictValue() | ObjectValue() if not isinstance(value, Function) and not value.term:
                self.planned[id(value)] = value, (made := Container(value))
                made.changes = self.changes(value)
                return made
        apart = None if isinstance(value, (Mutable, BoundCall)) else take_apart(value)
        if apart and (make := apart[0].realiser()):
            if isinstance(value, StandIn):
                return self.once(value, lambda: self._stand_in(value, make))
            return Built(make, [self.plan(part) for part in apart[1]], apart[0])
        if isinstance(value, Composite):
            raise calls.unsupported(value, "Returning or storing")
        return Leaf(None if value is DEAD else value.key if type(value) is DictKey else value)

    def changes(self, target: Mutable) -> list[Change]:
        """What brings the real object to the state of `target`."""
        if isinstance(target, ListValue):
            return [Change(None, self.plan(final_value(target.contents)))] if target.is_written() else []
        assert isinstance(target, Entries)
        return [Change(key, self.plan(value)) for key, value in changed_entries(target)]

    def _stand_in(self, value: StandIn, make: Realiser) -> Plan:
        cells = [array.cell for array in arrays_in(value.parts)]
        if self.device and cells:
            raise refusal(f"{described(value).capitalize()} cannot be returned beside `Array`s.", "Pass ndarrays.")
        if isinstance(value, Structured) and any(self._is_held_elsewhere(x) and not self._is_input(x) for x in cells):
            raise refusal(
                "A new structured array and a view of it are both returned.", "Return a `.copy()` of the view."
            )
        return Built(make, [self.plan(part) for part in value.parts])

    def _from_arena(self, kind: Family | OfArray, handle: Value) -> Plan:
        self._require_exportable(kind.reached() if isinstance(kind, Family) else ())
        return Built(Arena.read, [Given(None, arena_term(self.staging)), Leaf(kind), Leaf(TracedScalar(handle, int))])

    def _require_exportable(self, families: Iterable[Family]) -> None:
        for type in (type for family in families for type in family.row.walk()):
            if type.has_views or (type.lengths and self.device):
                what = "views" if type.has_views else "`Array`s"
                raise refusal(
                    f"The caller would get {what} in a container that changes with the data.",
                    "Store copies of ndarrays.",
                )

    def homes(self) -> list[Plan]:
        """The caller's arrays that have been stored in the arena, each after its handle."""
        self._require_exportable(
            x for family in self.staging.containers.written if family.is_callers for x in family.reached()
        )
        stored = (x for x in self.staging.outside.arrays if x.array.cell.home.value is not None)
        return [plan for x in stored for plan in (Leaf(TracedScalar(home_of(x.array), int)), Given(x.array, x.term))]

    def array(self, array: TracedArray) -> Plan:
        """One that is also in the arena is the same object as the item there."""
        is_own = self.staging.containers.arena is not None and not self.device
        self._require_no_view_of_an_item(array)
        if not is_own or ops.uniform(home := home_of(array)) == 0:
            return self._plain_array(array)
        stored = self._from_arena(OfArray(array.dtype, array.bounds[1:]), home)
        return Either([(ops.ne(home, 0), stored), (ops.eq(home, 0), self._plain_array(array))])

    def _require_no_view_of_an_item(self, array: TracedArray) -> None:
        """The arena has copies, which share no memory with anything."""
        families = self.staging.containers.lessons.families.values()
        for _, x in alternatives(array, OUTSIDE):
            is_item = any(cell.frozen is IN_ARENA and cell.origin is None for cell in (x.cell, *x.cell.behind))
            if is_item and (x.path or x.cell.behind or any(t.has_views for f in families for t in f.row.walk())):
                raise refusal(
                    "A result may be a view of an array in a container that changes with the data.", "Copy it."
                )

    def _plain_array(self, array: TracedArray) -> Plan:
        options = list(alternatives(array, OUTSIDE))
        private = [(when, x) for when, x in options if self._is_private(x)]
        shared = [(when, x) for when, x in options if not self._is_private(x)]
        plans = [(when, self._shared(x) if x is array else self.plan(x)) for when, x in shared]
        if private:
            is_private = ops.constant(True)
            for when, _ in shared:
                is_private &= ~when
            plans.append((is_private, Fresh(array, private)))
        return Either(plans) if len(plans) > 1 else plans[0][1]

    def _is_input(self, cell: Cell) -> bool:
        return cell.origin is not None and cell not in self.released

    def _is_held_elsewhere(self, cell: Cell) -> bool:
        return self._is_input(cell) or len(self._holders.get(cell, ())) > 1

    def _is_seen_behind(self, cell: Cell) -> bool:
        """Whether the caller can reach the memory behind a converted view, where that matters."""
        is_constraint = isinstance(cell, ConvertedCell) and cell.initial.dtype == cell.original.dtype
        if self.device and (self.device.mesh is not None or is_constraint):  # A new division of an `Array` is a copy.
            return False
        return any(map(self._is_held_elsewhere, cell.behind))

    def _is_private(self, array: TracedArray) -> bool:
        return array.writeable and not self._is_seen_behind(array.cell) and not self._is_held_elsewhere(array.cell)

    def _shared(self, array: TracedArray) -> Plan:
        """An array whose memory the caller, or another result, also holds."""
        cell = array.cell
        if cell.frozen is STACKED:
            raise refusal(STACKED)
        if self.staging.elastic.keys and (self._is_input(cell) or cell.behind or cell.slot.value.ndim > 1):
            raise refusal("A result is a view of a padded array.")  # A trace for exact sizes follows.
        if self._is_seen_behind(cell):
            if not isinstance(cell, ConvertedCell) or (cell.original.lengths and array.path):
                cause = "A result shares memory with an argument or another result, in a way that depends on the data."
                raise refusal(cause, "Return a `.copy()`.")
            return ViewOf(Converted(cell, self.plan(cell.original)), array)
        whole = Whole(cell, self._is_input(cell), self._layouts.get(cell))
        base = self.once(cell, lambda: whole)
        is_all = not whole.is_input and not array.path and not array.lengths and array.writeable
        return base if is_all else ViewOf(base, array)
