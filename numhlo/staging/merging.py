"""The one merge behind branches, early exits, loops and cancelled writes.

The values of some slots are flattened into leaves. A layout joins several flattened states: a leaf that is the same
in all of them stays as it is, and the others become results of a branch or values carried by a loop.

Everything is found by its position: the path to it from its slot. A position holds one of several kinds, each with a
predicate for a leaf. Objects and arrays that were born inside the branch or loop travel by value, since nothing
outside can refer to them. Older ones keep their identity.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from numhlo.ir import Type, Value, current_builder, ops
from numhlo.ir.bounds import contains
from numhlo.ir.dtypes import BOOL, INT64
from numhlo.staging.containers import Key
from numhlo.staging.kinds import BY_EQUALITY
from numhlo.staging.objects import Choice, Mutable, Record, Unsettled, Unsupported
from numhlo.tracer import strides as layouts
from numhlo.tracer.cells import Cell, DetachedCell, MergedCell
from numhlo.tracer.guards import INT64_RANGE, PYTHON_DTYPES
from numhlo.tracer.state import DEAD, Pending, Slot
from numhlo.tracer.values import TracedArray, TracedScalar, as_dtype, is_plain_number
from numhlo.tracer.windows import Window

Position = tuple[Any, ...]
Kind = tuple[Any, ...]
KIND_LIMIT = 64  # at one position
NEVER = 2**63  # a time after which nothing is born
VARYING = object()


class _Identity:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return type(other) is _Identity and self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)


def narrow(value: Any) -> Any:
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


def local_objects(values: Sequence[Any], since: int) -> Counter[Mutable]:
    """How often each object born after `since` is reached from `values`."""
    counts: Counter[Mutable] = Counter()
    pending = list(values)
    while pending:
        value = pending.pop()
        if isinstance(value, Mutable):
            if value.born > since:
                counts[value] += 1
                pending += [slot.value for slot in value.slots() if slot.born > since] if counts[value] == 1 else []
        elif isinstance(value, (tuple, Record)):
            pending += value if isinstance(value, tuple) else value.parts
        elif type(value) is Choice:
            pending += [option for _, option in value.options]
        elif type(value) is Pending:
            pending += [value.new, value.old]
    return counts


class Flat:
    """One state, flattened. The objects in `kept` keep their identity although they are local."""

    def __init__(self, roots: Mapping[Any, Any], since: int, kept: Any = ()) -> None:
        self.since = since
        self.kept = kept
        self.cases: dict[Position, dict[Kind, Value]] = {}
        self.leaves: dict[Position, Any] = {}
        self.types: dict[Position, Type] = {}
        self._local: list[tuple[Position, Value, TracedArray]] = []
        self._new_views: dict[int, tuple[TracedArray, list[tuple[Position, Value]]]] = {}  # by id, with their claims
        for root, value in roots.items():
            self._add((root,), value, ops.constant(True), root if isinstance(root, Slot) else None)
        self._share_local_arrays()

    def _case(self, position: Position, kind: Kind, active: Value) -> Position:
        cases = self.cases.setdefault(position, {})
        cases[kind] = cases[kind] | active if kind in cases else active
        return position, kind

    def _leaf(self, key: Position, leaf: Any, type: Type, active: Value) -> None:
        if key in self.leaves and not same_leaf(self.leaves[key], leaf):
            leaf = ops.select(active, leaf_value(leaf, type), leaf_value(self.leaves[key], type))
        self.leaves[key], self.types[key] = leaf, type

    def _add(self, position: Position, value: Any, active: Value, slot: Slot | None = None) -> None:
        value = narrow(slot.resolve(value) if slot else value)
        if value is DEAD:
            return
        if type(value) is Pending:
            if ops.uniform(value.ok) is None:
                value = Choice([(value.ok, value.new), (~value.ok, value.old)])
            else:
                return self._add(position, value.new if ops.uniform(value.ok) else value.old, active, slot)
        if type(value) is Choice:
            for when, option in value.options:
                self._add(position, option, active & when, slot)
        elif isinstance(value, Value):
            self._leaf(self._case(position, ("value",), active), value, value.type, active)
        elif isinstance(value, TracedScalar):
            leaf = value if value.host else value.value
            self._leaf(self._case(position, ("number", value.type), active), leaf, Type((), value.dtype), active)
        elif is_plain_number(value):
            dtype = PYTHON_DTYPES.get(type(value)) or as_dtype(value.dtype)
            self._leaf(self._case(position, ("number", type(value)), active), value, Type((), dtype), active)
        elif isinstance(value, TracedArray):
            self._array(position, value, active)
        else:
            kind, parts = self._take_apart(value)
            key = self._case(position, kind, active)
            for index, part in enumerate(parts):
                self._add((key, index), part, active)

    def _take_apart(self, value: Any) -> tuple[Kind, Sequence[Any]]:
        if isinstance(value, tuple):
            return ("tuple", type(value), len(value)), value
        if isinstance(value, slice):
            return ("slice",), (value.start, value.stop, value.step)
        if isinstance(value, Record):
            return ("record", type(value), value.tag, len(value.parts)), value.parts
        if isinstance(value, Mutable) and value.born > self.since and value not in self.kept:
            if (apart := value.take_apart()) is None:
                reason = f"A {value.stands_for.__name__} made under a branch or loop on data is used after it."
                return ("record", Unsupported, (reason, None), 0), ()
            return ("object", type(value), apart[0], len(apart[1])), apart[1]
        return (("equal", value) if isinstance(value, (*BY_EQUALITY, Key)) else ("same", _Identity(value))), ()

    def _array(self, position: Position, array: TracedArray, active: Value) -> None:
        padded = tuple(length is not None for length in array.lengths)
        key = self._case(position, ("array", array.bounds, array.dtype, padded), active)
        self._leaf((key, "contents"), array.padded, Type(array.bounds, array.dtype), active)
        for axis, length in enumerate(array.lengths):
            if length is not None:
                self._leaf((key, "length", axis), length, length.type, active)
        origin = key, "origin"
        for when, each in alternatives(array, self.since):
            when = active & when
            if each.cell.born > self.since:
                self._local.append((origin, when, each))
            elif each.born < self.since:
                self._case(origin, ("same", _Identity(each)), when)
            else:
                self._new_view_of_older_memory(origin, each, when)

    def _new_view_of_older_memory(self, origin: Position, array: TracedArray, when: Value) -> None:
        """Like a local array, it belongs to the first position that holds it."""
        _, claims = self._new_views.setdefault(id(array), (array, []))
        taken, when = _defer_to([claim for claim in claims if claim[0][0] != origin], when)
        for owner, condition in taken:
            self._case(origin, ("peer", owner), condition)
        if not taken or ops.uniform(when) is not False:
            claims.append((self._view(origin, array.cell, array, when), when))

    def _view(self, origin: Position, memory: Cell | Position, array: TracedArray, when: Value) -> Position:
        form = tuple((window.source, window.steps, window.shape) for window in array.path)
        view = self._case(origin, ("view", memory, form, array.layout, array.writeable), when)
        for index, window in enumerate(array.path):
            for axis, start in enumerate(window.starts):
                self._leaf((view, index, axis), start, Type((), INT64), when)
        return view

    def _share_local_arrays(self) -> None:
        """A local array belongs to the first position that holds it, and later ones refer to that position.

        Where several arrays are views of one local cell, the cell likewise travels with the first of them.
        """
        views: dict[Cell, set[int]] = {}
        for _, _, array in self._local:
            views.setdefault(array.cell, set()).add(id(array))
        owners: dict[int, list[tuple[Position, Value]]] = {}
        for origin, when, array in self._local:
            cell, claims = array.cell, owners.setdefault(id(array), [])
            taken, when = _defer_to(claims, when)
            for owner, condition in taken:
                self._case(origin, ("peer", owner), condition)
            if ops.uniform(when) is False:
                continue
            if len(views[cell]) == 1 or type(cell) is not Cell:
                layout = array.layout and layouts.significant(array.bounds, array.layout)
                if any(each in views for each in cell.behind):
                    raise Unsettled(
                        "An array and a converted or reshaped view of it both leave a branch or loop on data."
                    )
                behind = tuple(each for each in cell.behind if each.born < self.since)
                frozen = "" if cell.behind and not behind else cell.frozen  # nothing else can reach its memory now
                claims.append((self._case(origin, ("own", layout, array.writeable, frozen, behind), when), when))
                continue
            bearers, contents = owners.setdefault(id(cell), []), cell.slot.value
            taken, first = _defer_to(bearers, when)
            if ops.uniform(first) is not False:
                bearers.append(((origin, contents.type, cell.frozen), first))
                self._leaf(bearers[-1][0], contents, contents.type, first)
                taken.append(bearers[-1])
            claims += [(self._view(origin, memory, array, condition), condition) for memory, condition in taken]


def _defer_to(claims: list[tuple[Position, Value]], when: Value) -> tuple[list[tuple[Position, Value]], Value]:
    """Split `when` among earlier claims, and return also the part that none of them covers."""
    taken = []
    for owner, owns in claims:
        if ops.uniform(when & owns) is not False:
            taken.append((owner, when & owns))
            when = when & ~owns
    return taken, when


def same_leaf(a: Any, b: Any) -> bool:
    if isinstance(a, (Value, TracedScalar)) or isinstance(b, (Value, TracedScalar)):
        return a is b or (isinstance(a, TracedScalar) and isinstance(b, TracedScalar) and a.host is b.host)
    return repr(a) == repr(b)


def leaf_value(leaf: Any, type: Type) -> Value:
    if isinstance(leaf, (Value, TracedScalar)):
        return leaf if isinstance(leaf, Value) else leaf.value
    if isinstance(leaf, int) and not contains(INT64_RANGE, (leaf, leaf)):
        raise Unsettled("A Python int here does not fit in 64 bits.", "Use np.uint64, which wraps, or a float.")
    return ops.zeros(type) if leaf is None else ops.constant(leaf, type.dtype)


class Layout:
    """The common form of several flattened states."""

    def __init__(self, *flats: Flat) -> None:
        self.kinds: dict[Position, dict[Kind, None]] = {}
        self.leaves: dict[Position, Any] = {}  # the leaf itself, or VARYING
        self.types: dict[Position, Type] = {}
        for flat in flats:
            self.join(flat)

    def join(self, flat: Flat) -> bool:
        """Widen to cover `flat`, in the region that will use the merged values. Returns whether anything changed."""
        changed = False
        for position, cases in flat.cases.items():
            kinds = self.kinds.setdefault(position, {})
            changed |= not cases.keys() <= kinds.keys()
            kinds.update(dict.fromkeys(cases))
            if len(kinds) > KIND_LIMIT:
                raise Unsettled(f"A value here can take more than {KIND_LIMIT} different forms.")
        for key, leaf in flat.leaves.items():
            old = self.leaves.get(key, leaf)
            stays = old is not VARYING and same_leaf(old, leaf) and (not isinstance(leaf, Value) or leaf.region.is_open)
            changed |= key not in self.leaves or (old is not VARYING and not stays)
            self.leaves[key], self.types[key] = old if stays else VARYING, flat.types[key]
        return changed

    def varying(self) -> dict[Position, Type]:
        """The leaves that differ. The last kind at a position needs no predicate: it holds if no other does."""
        keys = {key: self.types[key] for key, leaf in self.leaves.items() if leaf is VARYING}
        for position, kinds in self.kinds.items():
            keys.update({("case", position, kind): Type((), BOOL) for kind in list(kinds)[:-1]})
        return keys

    def pack(self, flat: Flat) -> list[Value]:
        def leaf(key: Position) -> Any:
            return flat.cases.get(key[1], {}).get(key[2]) if key[0] == "case" else flat.leaves.get(key)

        return [leaf_value(leaf(key), type) for key, type in self.varying().items()]


class Unpacker:
    """Rebuilds values from a layout and its varying leaves.

    `only` limits the kinds to those of one state, for a loop that is known to have made a trip.
    """

    def __init__(self, layout: Layout, values: Sequence[Value], only: Flat | None = None) -> None:
        self.layout = layout
        self.only = only
        self.leaves = layout.leaves | dict(zip(layout.varying(), values, strict=True))
        self._arrays: dict[Position, TracedArray] = {}
        self._cells: dict[Position, Cell] = {}

    def root(self, root: Any) -> Any:
        return self._value((root,))

    def assign(self, slots: Sequence[Slot], store: Any) -> None:
        # Cells first: a merged array notes their contents when it is made.
        for slot in sorted(slots, key=lambda slot: not isinstance(slot.value, Value)):
            store(slot, self.root(slot))

    def _options(self, position: Position) -> list[tuple[Value, Kind]]:
        kinds = list(self.layout.kinds.get(position, ()))
        whens = [self.leaves["case", position, kind] for kind in kinds[:-1]]
        whens.append(~functools.reduce(ops.or_, whens, ops.constant(False)))
        options = [(when, kind) for when, kind in zip(whens, kinds, strict=False) if ops.uniform(when) is not False]
        if self.only and position in self.only.cases:
            options = [(when, kind) for when, kind in options if kind in self.only.cases[position]]
        return options

    def _value(self, position: Position) -> Any:
        options = [(when, self._build((position, kind))) for when, kind in self._options(position)]
        return DEAD if not options else options[0][1] if len(options) == 1 else Choice(options)

    def _build(self, key: Position) -> Any:
        def parts(count: int) -> list[Any]:
            return [self._value((key, index)) for index in range(count)]

        match key[1]:
            case ("value",):
                return self.leaves[key]
            case ("number", kind):
                leaf = self.leaves[key]
                return (
                    TracedScalar(leaf, kind if kind in PYTHON_DTYPES else None).settled()
                    if isinstance(leaf, Value)
                    else leaf
                )
            case ("tuple", cls, count):
                return tuple.__new__(cls, parts(count))
            case ("slice",):
                return slice(*parts(3))
            case ("record", cls, tag, count):
                return cls(tag, *parts(count))
            case ("object", cls, signature, count):
                return cls.put_together(signature, parts(count))
            case ("array", *_):
                return self._array(key)
        return key[1][1] if key[1][0] == "equal" else key[1][1].value

    def _lengths(self, key: Position) -> tuple[Value | None, ...]:
        return tuple(self.leaves[key, "length", axis] if padded else None for axis, padded in enumerate(key[1][3]))

    def _array(self, key: Position) -> TracedArray:
        origin = key, "origin"
        options = [(when, self._origin(key, (origin, kind))) for when, kind in self._options(origin)]
        if len(options) == 1:
            return options[0][1]
        found = {x.layout and layouts.significant(x.bounds, x.layout) for _, x in options}
        cell = MergedCell(options, self.leaves[key, "contents"])
        cell.face = TracedArray(cell, (), found.pop() if len(found) == 1 else None, self._lengths(key))
        return cell.face

    def _origin(self, array: Position, key: Position) -> TracedArray:
        match key[1]:
            case ("same", identity):
                return identity.value
            case ("peer", owner):
                return self._origin(owner[0][0], owner)
        if key not in self._arrays:
            self._arrays[key] = self._new_array(key, self._lengths(array), self.leaves[array, "contents"])
        return self._arrays[key]

    def _new_array(self, key: Position, lengths: tuple[Value | None, ...], contents: Value) -> TracedArray:
        if key[1][0] == "own":
            _, layout, writeable, frozen, behind = key[1]
            what = "a converted or reshaped view made under a branch or loop on data"
            cell = DetachedCell(contents, behind[0], what, *behind[1:]) if behind else _new_cell(contents, frozen)
            return TracedArray(cell, (), layout, lengths, writeable)
        _, memory, form, layout, writeable = key[1]
        if not isinstance(memory, Cell):
            memory = self._cells.get(memory) or self._cells.setdefault(
                memory, _new_cell(self.leaves[memory], memory[2])
            )
        path = tuple(
            Window(source, tuple(self.leaves[key, index, axis] for axis in range(len(source))), steps, shape)
            for index, (source, steps, shape) in enumerate(form)
        )
        return TracedArray(memory, path, layout, lengths, writeable)


def _new_cell(contents: Value, frozen: str) -> Cell:
    cell = Cell(contents)
    cell.frozen = frozen
    return cell


def committed(value: Any, slot: Slot | None = None) -> Any:
    """The value of a slot as an error left it. It also joins the options of a choice that are of one kind."""
    root = slot or "value"
    flat = Flat({root: value}, NEVER)
    layout = Layout(flat)
    return Unpacker(layout, layout.pack(flat)).root(root)


def delivered(value: Any, slot: Slot) -> Any:
    """As `committed`, for the caller. It must get the very array that other results hold, which a merged one is not."""
    if type(value) is not Pending:
        return slot.resolve(value)
    if ops.uniform(value.ok) is not None or not _holds_array(value.new):
        return committed(value, slot)
    return Choice([(value.ok, delivered(value.new, slot)), (~value.ok, delivered(value.old, slot))])


def _holds_array(value: Any) -> bool:
    return any(map(_holds_array, value)) if isinstance(value, tuple) else isinstance(value, TracedArray)
