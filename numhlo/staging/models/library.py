"""The parts of the standard library that numerical code leans on."""

from __future__ import annotations

import copy
import dataclasses
import functools
import itertools
import math
import operator
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.staging.control.branches import split
from numhlo.staging.language import attributes, calls, iteration
from numhlo.staging.language.iteration import IteratorValue
from numhlo.staging.models import builtins, dicts
from numhlo.staging.values.containers import DictValue, ListValue, ObjectValue
from numhlo.staging.values.families import Handle
from numhlo.staging.values.frames import Function
from numhlo.staging.values.objects import BoundCall, Mutable, Unsupported, models, own_model, raised, type_of
from numhlo.staging.values.structure import Staged
from numhlo.tracer.state import refusal
from numhlo.tracer.values import TracedArray, concrete

ENDLESS = 2**60  # more trips than any program will make

models(functools.partial)(BoundCall.of)
models(typing.cast)(lambda _, value: value)
models(math.prod)(
    lambda iterable, *, start=1: builtins.fold(iterable, functools.partial(calls.call, operator.mul), start)
)
models(functools.wraps)(lambda wrapped: BoundCall.of(_named_after, wrapped))


@own_model
def _named_after(wrapped: Staged, wrapper: Staged) -> Staged:
    if not isinstance(wrapper, Function) or wrapper.example is not None:
        raise calls.unsupported(wrapper, "`functools.wraps` on")
    wrapper.slot("__name__").set(calls.call(getattr, wrapped, "__name__", wrapper.title))
    return wrapper


@models(functools.reduce)
def _reduce(function: Staged, iterable: Staged, *initial: Any) -> Staged:
    def empty() -> Any:
        raise raised(TypeError, "reduce() of empty iterable with no initial value")

    step = functools.partial(calls.call, function)
    return builtins.fold(iterable, step, *initial) if initial else builtins.fold_from_first(iterable, step, empty)


def _rearranging(function: Any, iterables: int | None) -> None:
    """An `itertools` function that only moves items around. Its first arguments, or all, are iterables."""

    @models(function)
    def rearrange(*args: Any, **kwargs: Any) -> IteratorValue:
        count = len(args) if iterables is None else iterables
        sources = [iteration.one_by_one(iteration.source_of(each)) for each in args[:count]]
        return IteratorValue(function(*sources, *concrete(args[count:]), **kwargs))


_function: Staged
for _function in (itertools.chain, itertools.zip_longest):
    _rearranging(_function, None)
for _function in (itertools.pairwise, itertools.islice, itertools.combinations, itertools.permutations):
    _rearranging(_function, 1)


@models(itertools.count)
def _count(start: Any = 0, step: Staged = 1) -> IteratorValue:
    if type_of(start) is not int or type_of(step) is not int:
        raise refusal("`itertools.count` compiles only with Python integers.")
    step = concrete(step, "The step of a count")
    if not step:
        return _repeat(start)
    return calls.call(
        iter, calls.call(range, start, calls.call(operator.add, start, ENDLESS // abs(step) * step), step)
    )


@models(itertools.repeat)
def _repeat(item: Staged, times: Staged = ENDLESS) -> IteratorValue:
    return iteration.mapped(calls.call(range, times), lambda _: item)


@models(itertools.accumulate)
def _accumulate(iterable: Staged, func: Staged = None, *, initial: Staged = None) -> IteratorValue:
    step = functools.partial(calls.call, operator.add if func is None else func)
    return IteratorValue(
        itertools.accumulate(iteration.one_by_one(iteration.source_of(iterable)), step, initial=initial)
    )


def _getter(read: Callable[[Any, Any], Any]) -> Callable[..., Staged]:
    @own_model
    def get(keys: tuple[Staged, ...], value: Staged) -> Any:
        return read(value, keys[0]) if len(keys) == 1 else tuple(read(value, key) for key in keys)

    return lambda key, *more: BoundCall.of(get, (key, *more))


def _attribute_at(value: Staged, path: str) -> Staged:
    return functools.reduce(attributes.get_attribute, path.split("."), value)


models(operator.itemgetter)(_getter(functools.partial(calls.call, operator.getitem)))
models(operator.attrgetter)(_getter(_attribute_at))


def _copy(value: Any, deep: dict[int, Staged] | None) -> Staged:
    def inner(item: Staged) -> Staged:
        return item if deep is None else split(lambda x: _copy(x, deep), item)

    if deep is not None and id(value) in deep:
        return deep[id(value)]
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(inner, value))
    if isinstance(value, Handle):
        if deep is not None and any(family.links for family in value.tag.reached()):
            raise calls.unsupported(value, "A deep copy of")
        made: Any = calls.call(attributes.get_attribute(value, "copy"))
        return made if deep is None else deep.setdefault(id(value), made)
    if isinstance(value, BoundCall):
        return BoundCall(value.tag, *map(inner, value.parts))
    if isinstance(value, Function) or not isinstance(value, (TracedArray, Mutable, Unsupported)):
        return value
    if isinstance(value, TracedArray):
        made = np.copy(value)
    elif isinstance(value, (ListValue, DictValue)):
        made = calls.call(value.stands_for)
    elif isinstance(value, ObjectValue) and _copies_plainly(value.stands_for):
        made = ObjectValue(value.stands_for)
    else:
        raise calls.unsupported(value, "Copying")
    if deep is not None:
        deep[id(value)] = made
    if isinstance(value, ListValue):
        made.contents.value = split(lambda items: tuple(map(inner, items)), value.items())
    elif isinstance(value, (DictValue, ObjectValue)):
        source, target = (x if isinstance(x, DictValue) else dicts.of_attributes(x) for x in (value, made))
        dicts.union(target, tuple((key, inner(item)) for key, item in dicts.pairs(source)))
    return made


def _copies_plainly(cls: type) -> bool:
    hooks = ("__copy__", "__deepcopy__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__new__")
    return all(getattr(cls, hook, None) is getattr(object, hook, None) for hook in hooks)


models(copy.copy)(lambda value: split(lambda x: _copy(x, None), value))
models(copy.deepcopy)(lambda value: split(lambda x: _copy(x, {}), value))


@models(dataclasses.replace)
def _replace(instance: Staged, /, **changes: Staged) -> Staged:
    cls = type_of(instance)
    if not dataclasses.is_dataclass(cls):
        raise calls.unsupported(instance, "`dataclasses.replace` on")
    names = [field.name for field in dataclasses.fields(cls) if field.init and field.name not in changes]
    return calls.call(cls, **{name: attributes.get_attribute(instance, name) for name in names}, **changes)
