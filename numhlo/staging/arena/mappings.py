"""Dictionaries, `defaultdict`s, `Counter`s and sets in the arena. Rows stay in the order of their insertion."""

from __future__ import annotations

import collections
import operator
import types
from typing import Any, NamedTuple

from numhlo.ir import Value, arena, ops
from numhlo.ir.dtypes import INT32
from numhlo.staging.arena import items, memory, ordering, sequences
from numhlo.staging.arena.memory import Header
from numhlo.staging.arena.methods import empty_like, is_in_arena, leave_to_python, makes, method, new, run, traced
from numhlo.staging.context import current_staging
from numhlo.staging.control.branches import branch, split
from numhlo.staging.language import calls, iteration
from numhlo.staging.models import dicts
from numhlo.staging.values.families import CODE, KEY, MAPPINGS, VALUE, Handle
from numhlo.staging.values.frames import Function
from numhlo.staging.values.objects import MISSING, models, own_model, raised, type_of
from numhlo.staging.values.structure import Staged
from numhlo.tracer.state import refusal
from numhlo.tracer.values import TracedScalar

defaultdict, Counter = collections.defaultdict, collections.Counter
HASHED = (*MAPPINGS, set)
FACTORIES = (None, int, float, bool, complex, list, set, dict, collections.deque, Counter)
_TABLES, _ENTRY = "tables", 4


class Lookup(NamedTuple):
    is_found: Value
    row: Value  # its address, if it is found
    entry: Value  # the address in the table that leads to the row, or else is free
    code: Value


def _part(header: Header, row: Value, part: int, opens_arrays: bool = True) -> Any:
    return items.decoded(header.family.column(part), header.reader(row), opens_arrays)


def _index(header: Header, when: Value) -> None:
    memory.allocate("index", header.handle, when=when)


def _hash_the_callers(header: Header) -> None:
    def hash_row(position: Value) -> None:
        row, code = header.address(position), header.family.column(CODE).start
        memory.store(row, code, header.family.name, ordering.hash_code(_part(header, row, KEY)))

    def hash_all() -> None:
        if header.family.column(KEY).type.kinds:
            memory.repeat(header.length, hash_row)
        _index(header, ops.constant(True))

    if header.family.is_callers:
        branch(ops.eq(header[arena.TABLE], 0), hash_all)


def _look_up(header: Header, key: Staged) -> Lookup:
    code, no = ordering.hash_code(key), ops.constant(False)
    ordering.require_sure(ordering.is_doubtful_key(key))
    _hash_the_callers(header)
    table, mask, rows = header[arena.TABLE], header[arena.MASK], header.address(-1)

    def probe(place: Value, *state: Value) -> list[Value]:
        place = (place + 1) & mask
        number = ops.as_index(memory.load(table + place * _ENTRY, 0, _TABLES, INT32))
        row, is_equal, doubt = rows + number * header.width, no, no
        word = header.reader(row, is_taken := ops.ne(number, 0))
        if (field := header.family.column(KEY)).type.kinds:
            verdict = ordering.compare(items.decoded(field, word), key)
            is_alike = ops.eq(word(header.family.column(CODE).start, code.dtype), code)
            is_equal, doubt = is_alike & verdict.equal, is_alike & verdict.doubts_equality
        return [place, row, is_taken & ~is_equal, is_equal, state[-1] | doubt]

    state = [ordering.shifted_down(code, 32) - 1, rows, ops.constant(True), no, no]
    place, row, _, is_found, doubt = ops.while_(state, lambda *state: state[2], probe, 2**31)
    ordering.require_sure(doubt)
    return Lookup(is_found, row, table + place * _ENTRY, code)


def _insert(self: Handle, key: Staged, *value: Staged) -> None:
    """A key that is there already stays as it is, and only gets the value."""
    ordering.hash_code(key)  # which raises before anything is stored
    key, *stored = (items.admitted(self.tag.column(KEY + k).type, x) for k, x in enumerate((key, *value)))
    found = _look_up(header := Header(self), key)

    def add() -> None:
        header.make_room(1)
        row = header.address(length := header.length)
        items.write(header, row, self.tag.field, (sequences.integer(found.code), key, *stored))
        header.resize(length + 1)
        is_crowded = 2 * (length + 1) > header[arena.MASK]
        memory.store(found.entry, 0, _TABLES, ops.convert(length + 1, INT32), ~is_crowded)
        _index(header, is_crowded)

    def replace() -> None:
        items.write(header, found.row, self.tag.column(VALUE), stored[0])
        header.note_change()

    branch(found.is_found, replace if stored else lambda: None, add)


def _remove(header: Header, row: Value) -> None:
    words, place = header.row(row), header.family.column(CODE).start // arena.WORD
    header.set_row(row, [-word if at == place else ops.as_index(0) for at, word in enumerate(words)])
    header.set(arena.REMOVED, header[arena.REMOVED] + 1)
    memory.call("trim", header.handle)
    header.note_change(is_resized=True)


def source_of(self: Handle, view: str = "keys") -> iteration.Indexed:
    if self.tag.cls is set and view != "any order":
        cause = "The order of a set that changes with the data cannot be reproduced."
        raise refusal(cause, "Loop over `sorted(...)` of it, or keep its members as the keys of a dictionary.")
    _index(header := Header(self), header[arena.REMOVED] > header[arena.LEADING])
    watch = sequences.watcher(self, arena.CHANGES)

    def item(index: Staged) -> Staged:
        watch()
        row = header.address(header[arena.LEADING] + sequences.as_index(index))
        if view == "items":
            return _part(header, row, KEY), _part(header, row, VALUE)
        return _part(header, row, VALUE if view == "values" else KEY)

    return iteration.Indexed(_len(self), item, watches=(watch,))


@own_model
def in_any_order(values: Staged) -> Any:
    return split(lambda x: dicts.View("any order", x) if isinstance(x, Handle) and x.tag.cls is set else x, values)


@method(HASHED, "__len__")
@own_model
def _len(self: Handle) -> Staged:
    header = Header(self)
    return sequences.integer(ops.bounded(header.length - header[arena.REMOVED], 0, arena.LONGEST))


@method(HASHED, "__contains__")
@own_model
def _contains(self: Handle, key: Staged) -> Staged:
    return TracedScalar(_look_up(Header(self), key).is_found, bool)


def _found_or(self: Handle, key: Staged, otherwise: Any, removes: bool = False) -> Staged:
    found = _look_up(header := Header(self), key)

    def take() -> Staged:
        value = None if self.tag.cls is set else _part(header, found.row, VALUE)
        if removes:
            _remove(header, found.row)
        return value

    return branch(found.is_found, take, otherwise)


def _absent(key: Staged) -> Staged:
    raise raised(KeyError, key)


@method(MAPPINGS, "get")
@own_model
def _get(self: Handle, key: Staged, default: Staged = None, /) -> Staged:
    return _found_or(self, key, lambda: default)


def _default_of(self: Handle) -> Staged:
    containers, factory = current_staging().containers, self.tag.option
    outer, containers.site = containers.site, self.tag
    try:
        if factory in (list, set, dict):
            return new(factory)
        return calls.call(factory if isinstance(factory, type) else current_staging().outside.captured(factory))
    finally:
        containers.site = outer


@method(MAPPINGS, "__getitem__")
@own_model
def _get_item(self: Handle, key: Staged) -> Staged:
    def missing() -> Staged:
        if self.tag.option is None:
            return 0 if self.tag.cls is Counter else _absent(key)
        _insert(self, key, value := _default_of(self))
        return value

    return _found_or(self, key, missing)


method(MAPPINGS, "__setitem__")(own_model(lambda self, key, value: _insert(self, key, value)))
method(set, "add")(own_model(lambda self, key, /: _insert(self, key)))
method(set, "discard")(own_model(lambda self, key, /: _found_or(self, key, lambda: None, removes=True)))
for _view in ("keys", "values", "items"):
    method(MAPPINGS, _view)(own_model(lambda self, view=_view: dicts.View(view, self)))


@method(MAPPINGS, "pop")
@own_model
def _pop(self: Handle, key: Staged, default: Staged = MISSING, /) -> Staged:
    return _found_or(self, key, lambda: _absent(key) if default is MISSING else default, removes=True)


@method(MAPPINGS, "__delitem__")
@method(set, "remove")
@own_model
def _delete(self: Handle, key: Staged, /) -> None:
    found = _look_up(header := Header(self), key)
    branch(
        found.is_found, lambda: _remove(header, found.row), lambda: None if self.tag.cls is Counter else _absent(key)
    )


@method(MAPPINGS, "popitem")
@own_model
def _pop_item(self: Handle) -> Staged:
    branch(calls.call(operator.not_, self), lambda: _absent("popitem(): dictionary is empty"))
    _hash_the_callers(header := Header(self))
    row = header.address(header.length - 1)
    key, value = _part(header, row, KEY), _part(header, row, VALUE)
    _remove(header, row)
    return key, value


@method(HASHED, "clear")
@own_model
def _clear(self: Handle) -> None:
    memory.call("clear", memory.state(), self.value)
    Header(self).note_change(is_resized=True)


@method(MAPPINGS, "setdefault")
def _set_default(self: Any, key: Any, default: Any = None, /) -> Any:
    if key not in self:
        self[key] = default
    return self[key]


@method((dict, defaultdict), "update")
def update(self: Any, other: Any = (), /, **more: Any) -> None:
    for key, value in other.items() if isinstance(other, dict) else other:
        self[key] = value
    for key, value in more.items():
        self[key] = value


@method(HASHED, "copy", "__copy__")
def _copy(self: Any) -> Any:
    made = empty_like(self)
    if type(self) is set:
        made.update(self)
    else:
        update(made, self)
    return made


def _tally(self: Any, sign: int, counted: Any) -> None:
    if isinstance(counted, dict):
        for key, count in counted.items():
            self[key] = self[key] + count if sign > 0 else self[key] - count
    elif counted is not None:
        for key in counted:
            self[key] += sign


@method(Counter, "update")
def _count(self: Any, counted: Any = None, /) -> None:
    _tally(self, 1, counted)


@method(Counter, "subtract")
def _subtract(self: Any, counted: Any = None, /) -> None:
    _tally(self, -1, counted)


@method(Counter, "total")
def _total(self: Any) -> Any:
    return sum(self.values())


@method(Counter, "most_common")
def _most_common(self: Any, n: Any = None) -> Any:
    pairs = sequences.make_list(self.items())
    pairs.sort(key=operator.itemgetter(1), reverse=True)
    return pairs if n is None else pairs[: max(n, 0)]


@makes(dict)
def make_dict(pairs: Any = (), /, **more: Any) -> Any:
    update(made := new(dict), pairs, **more)
    return made


@makes(vars(dict)["fromkeys"])
def _from_keys(keys: Any, value: Any = None, /) -> Any:
    made = new(dict)
    for key in keys:
        made[key] = value
    return made


@own_model
def _factory(given: Any) -> Any:
    """A function must close over nothing, so that a real one like it can go with the dictionary."""
    if isinstance(given, Function) and given.example is not None:
        return current_staging().outside.constant(given.term, given.example)  # type: ignore[arg-type]
    if isinstance(given, Function):
        code = given.syntax().code  # type: ignore[union-attr]
        if not code.co_freevars and not code.co_argcount + code.co_kwonlyargcount:
            made = current_staging().containers.lessons.functions
            return made.setdefault(code, types.FunctionType(code, given.environment.globals.example))
    elif any(given is each for each in FACTORIES):
        return given
    raise refusal("This `defaultdict` needs a class such as `list`, or a function that uses no outer variable.")


def _make_defaultdict(factory: Any = None, pairs: Any = (), /) -> Any:
    update(made := new(defaultdict, "", _factory(factory)), pairs)
    return made


def _make_counter(counted: Any = None, /) -> Any:
    _tally(made := new(Counter), 1, counted)
    return made


models(defaultdict)(traced(_make_defaultdict))
models(Counter)(traced(_make_counter))


@makes(set)
def make_set(members: Any = (), /) -> Any:
    (made := new(set)).update(members)
    return made


@method(set, "update", "__ior__")
def _add_all(self: Any, *others: Any) -> None:
    for other in others:
        for member in in_any_order(other):
            self.add(member)


@method(set, "difference_update", "__isub__")
def _discard_all(self: Any, *others: Any) -> None:
    for other in others:
        for member in sequences.make_list(in_any_order(other)):
            self.discard(member)


@method(set, "union", "__or__")
def _union(self: Any, *others: Any) -> Any:
    (made := make_set(self)).update(*others)
    return made


@method(set, "difference", "__sub__")
def _difference(self: Any, *others: Any) -> Any:
    (made := make_set(self)).difference_update(*others)
    return made


@method(set, "intersection", "__and__")
def _intersection(self: Any, other: Any, /) -> Any:
    """Of two equal members, Python keeps that of the side which it goes through."""
    made = new(set)
    if isinstance(other, set) and len(other) > len(self):
        self, other = other, self
    for member in in_any_order(other):
        if member in self:
            made.add(member)
    return made


@method(set, "intersection_update", "__iand__")
def _keep_common(self: Any, other: Any, /) -> None:
    common = _intersection(self, other)
    self.clear()
    self.update(common)


@method(set, "symmetric_difference", "__xor__")
def _either(self: Any, other: Any, /) -> Any:
    return _difference(_union(self, other), _intersection(self, other))


@method(set, "symmetric_difference_update", "__ixor__")
def _keep_either(self: Any, other: Any, /) -> None:
    either = _either(self, other)
    self.clear()
    self.update(either)


@method(set, "issuperset", "__ge__")
def _has_all(self: Any, other: Any, /) -> bool:
    return all(member in self for member in in_any_order(other))


@method(set, "issubset", "__le__")
def _is_within(self: Any, other: Any, /) -> bool:
    return _has_all(other if isinstance(other, set) else make_set(other), self)


@method(set, "isdisjoint")
def _shares_none(self: Any, other: Any, /) -> bool:
    return not any(member in self for member in in_any_order(other))


def are_equal(a: Any, b: Any) -> bool:
    if len(a) != len(b):
        return False
    if type(a) is set:
        return _has_all(a, b)
    return all(key in b and sequences.is_equal(value, b[key]) for key, value in a.items())


def merged(a: Any, b: Any) -> Any:
    update(made := a.copy() if is_in_arena(a) else make_dict(a), b)
    return made


def _sum_of_members(members: Any, start: Any = 0) -> Any:
    total = start
    for member in in_any_order(members):
        leave_to_python(
            type(member) is not int, "a set of floats is summed, where `sum(sorted(...))` would fix the order"
        )
        total += member
    return total


def reduced(function: Any, members: Handle, *args: Staged, **kwargs: Staged) -> Staged:
    """`sum`, `min` and their kin of a set, where its order does not matter."""
    if function is sum and all(type_of(x) is int for x in (*args, *kwargs.values())):
        return run(_sum_of_members, members, *args, **kwargs)
    return calls.call(
        function, dicts.View("keys" if "key" in kwargs or args else "any order", members), *args, **kwargs
    )
