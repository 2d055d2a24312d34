"""The one merge behind branches, early exits, loops and cancelled writes.

The values of some slots are flattened into leaves. A `CommonForm` joins several such states: a leaf that is the same
in all of them stays as it is, and the others become results of a branch or values carried by a loop.

Everything is found by its position: the path to it from its slot. A position holds one of several kinds, each with a
predicate for a leaf. Objects and arrays that were born inside the branch or loop travel by value, since nothing
outside can refer to them. Older ones keep their identity.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from numhlo import thresholds
from numhlo.ir import Type, Value, current_builder, ops
from numhlo.ir.dtypes import BOOL, INT64
from numhlo.ir.graph import Shape
from numhlo.ir.intervals import contains
from numhlo.staging.context import current_staging
from numhlo.staging.values import containers
from numhlo.staging.values.families import Address
from numhlo.staging.values.kinds import BY_EQUALITY
from numhlo.staging.values.objects import Choice, Mutable, Reason, Unsettled, Unsupported, reachable
from numhlo.staging.values.structure import Staged, Structure, take_apart
from numhlo.tracer import strides as layouts
from numhlo.tracer.cells import IN_ARENA, Cell, DetachedCell, MergedCell
from numhlo.tracer.guards import INT64_RANGE, PYTHON_DTYPES
from numhlo.tracer.state import DEAD, Marker, Pending, Slot
from numhlo.tracer.values import TracedArray, TracedScalar, as_dtype, is_plain_number
from numhlo.tracer.windows import Lengths, Window

_COMPARED = (*BY_EQUALITY, containers.DictKey)
NEVER = 2**63  # a time after which nothing is born
VARYING, BARE, ORIGIN, CONTENTS, HOME = map(Marker, ("VARYING", "BARE", "ORIGIN", "CONTENTS", "HOME"))


class Position(NamedTuple):
    """A place in a state: a root, or a step from a case."""

    parent: Case | None
    step: Hashable

    @property
    def root(self) -> Hashable:
        return self.parent.position.root if self.parent else self.step


class Case(NamedTuple):
    """One kind at one position. The kinds are `BARE`, `Structure` and the classes below."""

    position: Position
    kind: Hashable

    def at(self, step: Hashable) -> Position:
        return Position(self, step)


class Number(NamedTuple):
    cls: type


class Equal(NamedTuple):
    value: Hashable


class Same:
    """This very object."""

    def __init__(self, value: Staged) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return type(other) is Same and self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)


class ArrayKind(NamedTuple):
    """At `ORIGIN` it has one of the kinds `Same`, `Peer`, `OwnMemory` and `ViewKind`."""

    bounds: Shape
    dtype: np.dtype
    padded: tuple[bool, ...]


class Peer(NamedTuple):
    """The array that an earlier position holds."""

    owner: Case


class OwnMemory(NamedTuple):
    layout: Shape | None
    writeable: bool
    frozen: str
    behind: tuple[Cell, ...]


class CarriedCell(NamedTuple):
    """A local cell with several views. It travels with the first of them."""

    origin: Position
    type: Type
    frozen: str


class ViewKind(NamedTuple):
    memory: Cell | CarriedCell
    windows: tuple[tuple[Shape, tuple[Shape, ...], Shape], ...]
    layout: Shape | None
    writeable: bool


class Holds(NamedTuple):
    """The predicate of a case."""

    case: Case


Key = Position | Case | CarriedCell | Holds  # Each leaf has one.
Claims = list[tuple[Any, Value]]  # Where an array or a cell has been met, and under which condition.


def _leaf_key(number: Case) -> Case:
    """Both kinds of double share a leaf, so that `best = np.inf` does not make a loop compute everything twice."""
    return Case(number.position, Number(float)) if number.kind == Number(np.float64) else number


def narrow(value: Staged) -> Any:
    """Drop the options of a choice that the enclosing branches rule out."""
    if type(value) is not Choice:
        return value
    truth = current_builder().truth
    options = [(when, option) for when, option in value.options if truth(when) is not False] or value.options[-1:]
    options = [(when, option) for when, option in options if truth(when)] or options
    return narrow(options[0][1]) if len(options) == 1 else Choice(options)


def alternatives(array: TracedArray, since: int) -> Iterator[tuple[Value, TracedArray]]:
    """The arrays that a merged array may be, looking through the merges made after `since`."""
    pending = [(ops.constant(True), array)]
    while pending:
        reached, array = pending.pop()
        cell = array.cell
        if not isinstance(cell, MergedCell) or cell.born < since:
            yield reached, array
        else:
            pending += [(reached & when, cell.view_of(option, array)) for when, option in cell.options][::-1]


def local_objects(values: Iterable[Staged], since: int) -> Counter[Mutable]:
    """How often each object born after `since` is reached from `values`."""
    found = reachable(values, lambda owner: (x for x in owner.slots() if x.born > since) if owner.born > since else ())
    return Counter(each for each in found if isinstance(each, Mutable) and each.born > since)


class Flattened:
    """One state. The objects in `kept` keep their identity although they are local."""

    def __init__(self, roots: Mapping[Any, Staged], since: int, kept: Collection[Mutable] = ()) -> None:
        self.since, self.kept = since, kept
        self.cases: dict[Position, dict[Hashable, Value]] = {}
        self.leaves: dict[Key, Staged] = {}
        self.types: dict[Key, Type] = {}
        self._local: list[tuple[Position, Value, TracedArray]] = []
        self._new_views: dict[int, tuple[TracedArray, Claims]] = {}  # by id
        for root, value in roots.items():
            self._add(Position(None, root), value, ops.constant(True), root if isinstance(root, Slot) else None)
        self._share_local_arrays()

    def kinds_of(self, root: Slot) -> set[Hashable]:
        return set(self.cases.get(Position(None, root), ()))

    def _case(self, position: Position, kind: Hashable, active: Value) -> Case:
        cases = self.cases.setdefault(position, {})
        cases[kind] = cases[kind] | active if kind in cases else active
        return Case(position, kind)

    def _leaf(self, key: Key, leaf: Staged, type: Type, active: Value) -> None:
        if key in self.leaves and not same_leaf(self.leaves[key], leaf):
            leaf = ops.select(active, leaf_value(leaf, type), leaf_value(self.leaves[key], type))
        self.leaves[key], self.types[key] = leaf, type

    def _add(self, position: Position, value: Staged, active: Value, slot: Slot | None = None) -> None:
        value = narrow(slot.resolve(value) if slot else value)
        if value is DEAD:
            return
        if type(value) is Pending:
            if ops.uniform(value.ok) is not None:
                return self._add(position, value.new if ops.uniform(value.ok) else value.old, active, slot)
            value = Choice([(value.ok, value.new), (~value.ok, value.old)])
        if type(value) is Choice:
            for when, option in value.options:
                self._add(position, option, active & when, slot)
        elif isinstance(value, Value):
            self._leaf(self._case(position, BARE, active), value, value.type, active)
        elif isinstance(value, TracedScalar):
            leaf = value.for_any_region() if value.host else value.value
            self._leaf(_leaf_key(self._case(position, Number(value.type), active)), leaf, Type((), value.dtype), active)
        elif is_plain_number(value):
            dtype = PYTHON_DTYPES.get(type(value)) or as_dtype(type(value))
            self._leaf(_leaf_key(self._case(position, Number(type(value)), active)), value, Type((), dtype), active)
        elif isinstance(value, TracedArray):
            self._array(position, value, active)
        else:
            kind, parts = self._take_apart(value)
            case = self._case(position, kind, active)
            for index, part in enumerate(parts):
                self._add(case.at(index), part, active)

    def _take_apart(self, value: Staged) -> tuple[Hashable, Sequence[Staged]]:
        if isinstance(value, Mutable):
            if value.born <= self.since or value in self.kept:
                return Same(value), ()
            _suspect(value)
            cause = f"A {value.stands_for.__name__} made under a branch or loop on data is used after it."
            return take_apart(value) or (Structure(Unsupported, Reason(cause), 0), ())
        if isinstance(value, (set, Unsupported)):
            _suspect(value)
        return take_apart(value) or (Equal(value) if isinstance(value, _COMPARED) else Same(value), ())

    def _array(self, position: Position, array: TracedArray, active: Value) -> None:
        padded = tuple(length is not None for length in array.lengths)
        case = self._case(position, ArrayKind(array.bounds, array.dtype, padded), active)
        self._leaf(case.at(CONTENTS), array.padded, Type(array.bounds, array.dtype), active)
        for axis, length in enumerate(array.lengths):
            if length is not None:
                self._leaf(case.at(axis), length, length.type, active)
        for when, each in alternatives(array, self.since):
            if each.cell.born > self.since:
                self._local.append((case.at(ORIGIN), active & when, each))
            elif each.born < self.since:
                self._case(case.at(ORIGIN), Same(each), active & when)
            else:
                self._new_view_of_older_memory(case.at(ORIGIN), each, active & when)

    def _new_view_of_older_memory(self, origin: Position, array: TracedArray, when: Value) -> None:
        """Like a local array, it belongs to the first position that holds it."""
        _, claims = self._new_views.setdefault(id(array), (array, []))
        taken, when = _defer_to([claim for claim in claims if claim[0].position != origin], when)
        for owner, condition in taken:
            self._case(origin, Peer(owner), condition)
        if not taken or ops.uniform(when) is not False:
            claims.append((self._view(origin, array.cell, array, when), when))

    def _view(self, origin: Position, memory: Cell | CarriedCell, array: TracedArray, when: Value) -> Case:
        windows = tuple((window.source, window.steps, window.shape) for window in array.path)
        view = self._case(origin, ViewKind(memory, windows, array.layout, array.writeable), when)
        for index, window in enumerate(array.path):
            for axis, start in enumerate(window.starts):
                self._leaf(view.at((index, axis)), start, Type((), INT64), when)
        return view

    def _share_local_arrays(self) -> None:
        """A local array belongs to the first position that holds it, and later ones refer to that position."""
        views: dict[Cell, set[int]] = {}
        for _, _, array in self._local:
            views.setdefault(array.cell, set()).add(id(array))
        owners: dict[int, Claims] = {}
        for origin, when, array in self._local:
            cell, claims = array.cell, owners.setdefault(id(array), [])
            taken, when = _defer_to(claims, when)
            for owner, condition in taken:
                self._case(origin, Peer(owner), condition)
            if ops.uniform(when) is False:
                continue
            if len(views[cell]) == 1 or type(cell) is not Cell:
                layout = array.layout and layouts.significant(array.bounds, array.layout)
                if any(each in views for each in cell.behind):
                    raise Unsettled(
                        "An array and a converted or reshaped view of it both leave a branch or loop on data."
                    )
                behind = tuple(each for each in cell.behind if each.born < self.since)
                frozen = "" if cell.behind and not behind else cell.frozen  # Nothing else can reach its memory now.
                claims.append((self._case(origin, OwnMemory(layout, array.writeable, frozen, behind), when), when))
                if frozen is IN_ARENA:
                    self._add(claims[-1][0].at(HOME), cell.home.value or Address(None, ops.as_index(0)), when)
                continue
            bearers, contents = owners.setdefault(id(cell), []), cell.slot.value
            taken, first = _defer_to(bearers, when)
            if ops.uniform(first) is not False:
                bearers.append((CarriedCell(origin, contents.type, cell.frozen), first))
                self._leaf(bearers[-1][0], contents, contents.type, first)
                taken.append(bearers[-1])
            claims += [(self._view(origin, memory, array, condition), condition) for memory, condition in taken]


def _suspect(container: Staged) -> None:
    known = current_staging().containers
    known.suspects |= known.sites_of([container])


def _defer_to(claims: Claims, when: Value) -> tuple[Claims, Value]:
    """Split `when` among earlier claims, and return also the part that none of them covers."""
    taken = []
    for owner, owns in claims:
        if ops.uniform(when & owns) is not False:
            taken.append((owner, when & owns))
            when = when & ~owns
    return taken, when


def same_leaf(a: Staged, b: Staged) -> bool:
    if isinstance(a, (Value, TracedScalar)) or isinstance(b, (Value, TracedScalar)):
        return a is b or (isinstance(a, TracedScalar) and isinstance(b, TracedScalar) and a.host is b.host)
    return repr(a) == repr(b)


def leaf_value(leaf: Staged, type: Type) -> Value:
    if isinstance(leaf, (Value, TracedScalar)):
        return leaf if isinstance(leaf, Value) else leaf.value
    if isinstance(leaf, int) and not contains(INT64_RANGE, (leaf, leaf)):
        raise Unsettled("A Python int here does not fit in 64 bits.", "Use np.uint64, which wraps, or a float.")
    return ops.zeros(type) if leaf is None else ops.constant(leaf, type.dtype)


class CommonForm:
    """The common form of several flattened states."""

    def __init__(self, *flats: Flattened) -> None:
        self.kinds: dict[Position, dict[Hashable, None]] = {}
        self.leaves: dict[Key, Staged] = {}  # the leaf itself, or VARYING
        self.types: dict[Key, Type] = {}
        for flat in flats:
            self.join(flat)

    def join(self, flat: Flattened) -> bool:
        """Widen to cover `flat`, in the region that will use the merged values. Returns whether anything changed."""
        changed = False
        for position, cases in flat.cases.items():
            kinds = self.kinds.setdefault(position, {})
            changed |= not cases.keys() <= kinds.keys()
            kinds.update(dict.fromkeys(cases))
            if len(kinds) > thresholds.KINDS:
                raise Unsettled(f"A value here can take more than {thresholds.KINDS} different forms.")
        for key, leaf in flat.leaves.items():
            old = self.leaves.get(key, leaf)
            stays = old is not VARYING and same_leaf(old, leaf) and (not isinstance(leaf, Value) or leaf.region.is_open)
            changed |= key not in self.leaves or (old is not VARYING and not stays)
            self.leaves[key], self.types[key] = old if stays else VARYING, flat.types[key]
        return changed

    def varying(self) -> dict[Key, Type]:
        """The leaves that differ. The last kind at a position needs no predicate: it holds if no other does."""
        keys = {key: self.types[key] for key, leaf in self.leaves.items() if leaf is VARYING and self._is_read(key)}
        for position, kinds in self.kinds.items():
            keys.update({Holds(Case(position, kind)): Type((), BOOL) for kind in list(kinds)[:-1]})
        return keys

    def _is_read(self, key: Key) -> bool:
        """An array that is always the same older one, or a view of that, gets its contents from there."""
        if not isinstance(key, Position) or key.step is not CONTENTS or key.parent is None:
            return True
        origins = self.kinds.get(key.parent.at(ORIGIN), {})
        return len(origins) != 1 or not isinstance(next(iter(origins)), (Same, ViewKind))

    def pack(self, flat: Flattened) -> list[Value]:
        def leaf(key: Key) -> Staged:
            if isinstance(key, Holds):
                return flat.cases.get(key.case.position, {}).get(key.case.kind)
            return flat.leaves.get(key)

        return [leaf_value(leaf(key), type) for key, type in self.varying().items()]


class Unpacker:
    """Rebuilds values from a common form and its varying leaves.

    `only` limits the kinds to those of one state, for a loop that is known to have made a trip.
    """

    def __init__(self, common: CommonForm, values: Sequence[Value], only: Flattened | None = None) -> None:
        self.common = common
        self.only = only
        self.leaves: dict[Key, Any] = common.leaves | dict(zip(common.varying(), values, strict=True))
        self._arrays: dict[Case, TracedArray] = {}
        self._cells: dict[CarriedCell, Cell] = {}

    def root(self, root: Hashable) -> Staged:
        return self._value(Position(None, root))

    def assign(self, slots: Sequence[Slot], store: Callable[[Slot, Staged], None]) -> None:
        # Cells come first, as a merged array notes their contents when it is made.
        for slot in sorted(slots, key=lambda slot: not isinstance(slot.value, Value)):
            store(slot, self.root(slot))

    def _options(self, position: Position) -> list[tuple[Value, Case]]:
        cases = [Case(position, kind) for kind in self.common.kinds.get(position, ())]
        whens = [self.leaves[Holds(case)] for case in cases[:-1]]
        whens.append(~functools.reduce(ops.or_, whens, ops.constant(False)))
        options = [(when, case) for when, case in zip(whens, cases, strict=False) if ops.uniform(when) is not False]
        if self.only and position in self.only.cases:
            options = [(when, case) for when, case in options if case.kind in self.only.cases[position]]
        return options

    def _value(self, position: Position) -> Staged:
        options = [(when, self._build(case)) for when, case in self._options(position)]
        return DEAD if not options else options[0][1] if len(options) == 1 else Choice(options)

    def _build(self, case: Case) -> Staged:
        match case.kind:
            case Number(cls):
                leaf = self.leaves[_leaf_key(case)]
                if isinstance(leaf, Value):
                    return TracedScalar(leaf, cls if cls in PYTHON_DTYPES else None).folded()
                return cls(leaf) if is_plain_number(leaf) else leaf
            case Structure() as structure:
                made = structure.put_together([self._value(case.at(index)) for index in range(structure.size)])
                if isinstance(made, Mutable):  # No expression of the user's has made it.
                    current_staging().containers.sites[id(made)] = made, None
                return made
            case ArrayKind():
                return self._array(case)
            case Equal(value=value) | Same(value=value):
                return value
        return self.leaves[case]

    def _lengths(self, array: Case) -> Lengths:
        assert isinstance(array.kind, ArrayKind)
        return tuple(self.leaves[array.at(axis)] if padded else None for axis, padded in enumerate(array.kind.padded))

    def _array(self, array: Case) -> TracedArray:
        options = [(when, self._origin(case)) for when, case in self._options(array.at(ORIGIN))]
        if len(options) == 1:
            return options[0][1]
        found = {x.layout and layouts.significant(x.bounds, x.layout) for _, x in options}
        cell = MergedCell(options, self.leaves[array.at(CONTENTS)])
        cell.face = TracedArray(cell, (), found.pop() if len(found) == 1 else None, self._lengths(array))
        return cell.face

    def _origin(self, case: Case) -> TracedArray:
        match case.kind:
            case Same(value=TracedArray() as same):
                return same
            case Peer(owner):
                return self._origin(owner)
        if case not in self._arrays:
            self._arrays[case] = self._new_array(case)
        return self._arrays[case]

    def _new_array(self, case: Case) -> TracedArray:
        array, kind = case.position.parent, case.kind
        assert array is not None and isinstance(kind, (OwnMemory, ViewKind))
        if isinstance(kind, OwnMemory):
            contents, behind = self.leaves[array.at(CONTENTS)], kind.behind
            what = "a converted or reshaped view made under a branch or loop on data"
            cell = DetachedCell(contents, behind[0], what, *behind[1:]) if behind else _new_cell(contents, kind.frozen)
            cell.home.value = self._value(case.at(HOME)) if kind.frozen is IN_ARENA else None
            return TracedArray(cell, (), kind.layout, self._lengths(array), kind.writeable)
        memory = kind.memory
        if isinstance(memory, CarriedCell):
            if memory not in self._cells:
                self._cells[memory] = _new_cell(self.leaves[memory], memory.frozen)
            memory = self._cells[memory]
        path = tuple(
            Window(source, tuple(self.leaves[case.at((index, axis))] for axis in range(len(source))), steps, shape)
            for index, (source, steps, shape) in enumerate(kind.windows)
        )
        return TracedArray(memory, path, kind.layout, self._lengths(array), kind.writeable)


def _new_cell(contents: Value, frozen: str) -> Cell:
    cell = Cell(contents)
    cell.frozen = frozen
    return cell


def committed(value: Staged, slot: Slot | None = None) -> Staged:
    """The value of a slot as an error left it. It also joins the options of a choice that are of one kind."""
    root = slot or "value"
    flat = Flattened({root: value}, NEVER)
    common = CommonForm(flat)
    return Unpacker(common, common.pack(flat)).root(root)


def delivered(value: Staged, slot: Slot) -> Staged:
    """As `committed`, for the caller. It must get the very array that other results hold, which a merged one is not."""
    if type(value) is not Pending:
        return slot.resolve(value)
    if ops.uniform(value.ok) is not None or not _holds_array(value.new):
        return committed(value, slot)
    return Choice([(value.ok, delivered(value.new, slot)), (~value.ok, delivered(value.old, slot))])


def _holds_array(value: Staged) -> bool:
    return any(map(_holds_array, value)) if isinstance(value, tuple) else isinstance(value, TracedArray)
