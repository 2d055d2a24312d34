"""Dictionaries. Their keys are constants."""

from __future__ import annotations

import operator
import types
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from numhlo import thresholds
from numhlo.ir import ops
from numhlo.staging.context import current_staging
from numhlo.staging.control.branches import branch, holds, split
from numhlo.staging.control.merging import committed, narrow
from numhlo.staging.language import attributes, calls, iteration, operations
from numhlo.staging.models import direct, lists
from numhlo.staging.values.containers import DictKey, DictValue, ListValue, ObjectValue, OrderedDictValue
from numhlo.staging.values.families import Handle
from numhlo.staging.values.objects import (
    MISSING,
    MODELS,
    UNREAD,
    Choice,
    LazySlot,
    Record,
    Text,
    Unsettled,
    models,
    raised,
    run_now,
)
from numhlo.staging.values.structure import Staged
from numhlo.tracer.concrete import NeedsConcrete
from numhlo.tracer.state import refusal
from numhlo.tracer.values import TracedArray, TracedScalar, as_operand, concrete


class View(Record):
    """What `keys`, `values` or `items` returns. The tag is that name."""

    stands_for: type = type({}.keys())

    @classmethod
    def put_together(cls, tag: Hashable, parts: Sequence[Staged]) -> Staged:
        (target,) = parts
        return (
            Choice([(when, cls(tag, x)) for when, x in target.options]) if type(target) is Choice else cls(tag, target)
        )

    def iterate(self) -> Iterator[Staged]:
        (target,) = self.parts
        for key in each_key(target):
            if self.tag == "keys":
                yield key
            else:
                yield get_item(target, key) if self.tag == "values" else (key, get_item(target, key))


class _Attributes(DictValue):
    """An object's `__dict__`, which shares the object's slots."""

    def __init__(self, owner: ObjectValue) -> None:
        super().__init__(owner.term and owner.term.attribute("__dict__"), owner.term and vars(owner.example))
        self.born, self.entries, self.slot = owner.born, owner.entries, owner.slot  # type: ignore[method-assign]

    def take_apart(self) -> None:
        return None


def of_attributes(owner: ObjectValue) -> DictValue:
    if not owner.stands_for.__dictoffset__ or any(vars(cls).get("__slots__") for cls in owner.stands_for.__mro__):
        raise calls.unsupported(owner, "The `__dict__` of")
    return _Attributes(owner)


def as_key(key: Any) -> Any:
    if isinstance(key, TracedArray):
        raise raised(TypeError, "unhashable type: 'numpy.ndarray'")
    try:
        known = Text.known if isinstance(key, Text) else concrete
        key = tuple(map(as_key, key)) if type(key) is tuple else known(key, "This dictionary's key")
    except NeedsConcrete as error:
        error.remedy = "Use a plain `dict` of numbers, tuples or arrays, and key it by numbers or tuples of them."
        raise
    if not direct.is_constant(key):
        raise calls.unsupported(key, "A dictionary keyed by")
    run_now(hash, key)
    return key


def keys(target: DictValue) -> list[Any]:
    original = list(target.example or ())
    if target.term is not None:
        if len(original) > thresholds.CONTAINER_ITEMS or not all(isinstance(key, direct.IMMUTABLE) for key in original):
            raise refusal(f"This dictionary has more than {thresholds.CONTAINER_ITEMS} keys, or keys that are objects.")
        current_staging().outside.require_members(target.term, original)
    added = list(map(DictKey, target.entries)) if isinstance(target, _Attributes) else narrow(target.added.get())
    if type(added) is Choice or any(type(key) is Choice for key in added):
        raise Unsettled("The keys of this dictionary depend on the data.")
    found = []
    for key in dict.fromkeys([*original, *(key.key for key in added)]):
        slot = target.entries.get(key)
        unwritten = slot is None or (isinstance(slot, LazySlot) and slot.value is UNREAD)
        present = key in original if unwritten else holds(slot.get(), lambda x: x is not MISSING)  # type: ignore[union-attr]
        if not isinstance(present, bool):
            raise Unsettled("The keys of this dictionary depend on the data.")
        found += [key] * present
    return found


def each_key(target: DictValue) -> Iterator[Any]:
    added = target.added.value
    for key in keys(target):
        yield key
        if target.added.value is not added:
            raise refusal("This dictionary's keys change during a loop over it.", "Loop over a `list` of them.")


def _lookup(target: DictValue, key: Staged) -> Staged:
    """The value or `MISSING`. A number that depends on the data is compared with each key."""
    try:
        return target.slot(as_key(key)).get()
    except NeedsConcrete as error:
        if not isinstance(key, TracedScalar) or key.dtype.kind not in "biu":
            raise
        known = keys(target)
        is_simple = len(known) <= thresholds.KINDS and all(isinstance(each, (int, np.integer, str)) for each in known)
        if not is_simple or (known and lists.is_worth_unrolling(error, len(known))):
            raise
    options, unmatched = [], ops.constant(True)
    for each in known:
        if not isinstance(each, str):
            matches = as_operand(calls.call(operator.eq, key, each)).value
            options.append((matches, target.slot(each).get()))
            unmatched = unmatched & ~matches
    return committed(Choice([*options, (unmatched, MISSING)]))


def contains(target: DictValue, key: Staged) -> Staged:
    return operations.boolean(holds(_lookup(target, key), lambda x: x is not MISSING))


@models(dict.get)
def _get(target: DictValue, key: Staged, default: Staged = None) -> Staged:
    return attributes.or_else(split(lambda k: _lookup(target, k), key), lambda: default)


def get_item(target: DictValue, key: Staged) -> Any:
    def absent() -> Staged:
        raise raised(KeyError, key if isinstance(key, TracedScalar) else as_key(key))

    return attributes.or_else(_lookup(target, key), absent)


def set_item(target: DictValue, key: Any, value: Staged) -> None:
    key = as_key(key)
    slot = target.slot(key)
    if target.example is not None and key in target.example:
        if holds(slot.value, lambda x: x is MISSING) is not False:
            raise refusal("A key of the caller's dictionary is deleted and then set again.")
    elif not isinstance(target, _Attributes):

        def add(order: tuple[Staged, ...]) -> None:
            listed = operations.any_of(lambda x=x: operations.boolean(holds(x, DictKey(key).__eq__)) for x in order)  # type: ignore[misc]
            branch(listed, lambda: None, lambda: target.added.set((*order, DictKey(key))))

        if slot.value is UNREAD or holds(slot.get(), lambda x: x is MISSING) is not False:
            order = target.added.get()
            if slot.value is MISSING and type(order) is tuple:
                target.added.set((*order, DictKey(key)))
            else:
                split(add, order)
    slot.set(value)


@models(dict.pop)
def _pop(target: DictValue, key: Staged, *default: Staged) -> Staged:
    key = as_key(key)
    value = _get(target, key, *default) if default else get_item(target, key)
    order = narrow(target.added.get())
    if type(order) is Choice or any(type(each) is Choice for each in order):
        raise Unsettled("The keys of this dictionary depend on the data.")
    target.added.set(tuple(each for each in order if each.key != key))
    target.slot(key).set(MISSING)
    return value


@models(dict.setdefault)
def _setdefault(target: DictValue, key: Staged, default: Staged = None) -> Staged:
    branch(contains(target, key), lambda: None, lambda: set_item(target, key, default))
    return get_item(target, key)


def pairs(mapping: Staged) -> list[tuple[Any, Any]]:
    if isinstance(mapping, DictValue):
        return [(key, get_item(mapping, key)) for key in keys(mapping)]
    if isinstance(mapping, (ObjectValue, Choice, Handle, types.MappingProxyType)):
        raise calls.unsupported(mapping, "Reading the items of")
    rows = [iteration.items_of(row) for row in iteration.items_of(mapping)]
    if any(len(row) != 2 for row in rows):
        raise raised(ValueError, "dictionary update sequence elements must have length 2")
    return [(key, value) for key, value in rows]


def local_copy(value: Staged) -> Staged:
    """A list, dictionary or object as one that the trace has made, which can be taken apart. This reads all of it."""
    if isinstance(value, ListValue):
        return ListValue.put_together(None, [value.items()])
    if isinstance(value, ObjectValue):
        found = dict(pairs(of_attributes(value)))
        return ObjectValue.put_together((value.stands_for, tuple(found)), list(found.values()))
    if isinstance(value, DictValue):
        return (OrderedDictValue if value.stands_for is OrderedDict else DictValue).of(dict(pairs(value)))
    return value


def union(target: DictValue, mapping: Staged = (), /, **kwargs: Staged) -> DictValue:
    for key, value in (*pairs(mapping), *kwargs.items()):
        set_item(target, key, value)
    return target


@models(dict, dict.copy)
def _dict(mapping: Staged = (), /, **kwargs: Staged) -> DictValue:
    return DictValue.of({as_key(key): value for key, value in pairs(mapping)} | kwargs)


@models(vars(dict)["fromkeys"])
def _from_keys(keys: Staged, value: Staged = None, /) -> DictValue:
    return DictValue.of(dict.fromkeys(map(as_key, iteration.items_of(keys)), value))


@models(dict.clear)
def _clear(target: DictValue) -> None:
    for key in keys(target):
        _pop(target, key)


models(dict.update)(lambda target, *args, **kwargs: union(target, *args, **kwargs) and None)
models(dict.keys)(lambda target: View("keys", target))
models(dict.values)(lambda target: View("values", target))
models(dict.items)(lambda target: View("items", target))
models(vars)(lambda owner: attributes.get_attribute(owner, "__dict__"))


@models(OrderedDict, OrderedDict.copy)
def _ordered_dict(mapping: Staged = (), /, **kwargs: Staged) -> DictValue:
    return union(OrderedDictValue(), mapping, **kwargs)


for _name in ("keys", "values", "items", "pop", "setdefault", "update", "clear"):
    MODELS[getattr(OrderedDict, _name)] = MODELS[getattr(dict, _name)]
