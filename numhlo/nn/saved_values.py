"""What a checkpoint holds besides arrays: numbers, strings, containers of them and so on, as JSON.

A value that JSON lacks is a list that begins with its kind. Reading one imports nothing.
"""

from __future__ import annotations

import collections
import copy
import datetime
import decimal
import enum
import fractions
import functools
import pathlib
import random
from collections.abc import Callable
from typing import Any

import numpy as np

import numhlo
from numhlo import trees
from numhlo.api.exporting.constants import find_class, name_of

_CONTAINERS: dict[str, Any] = {cls.__name__: cls for cls in (list, tuple, dict, set, frozenset, collections.deque)}
_FACTORIES = (list, dict, set, int, float, str, bool, collections.Counter)  # of a `defaultdict` that can be made anew
# For each kind of immutable value: its class, how to write one, and how to read it.
_ATOMS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "complex": (complex, lambda x: [x.real, x.imag], lambda parts: complex(*parts)),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "range": (range, lambda x: [x.start, x.stop, x.step], lambda parts: range(*parts)),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "fraction": (fractions.Fraction, str, fractions.Fraction),
    "path": (type(pathlib.Path()), str, pathlib.Path),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "timedelta": (
        datetime.timedelta,
        lambda x: [x.days, x.seconds, x.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
}
_ATOM_KINDS = {cls: kind for kind, (cls, _, _) in _ATOMS.items()}


class Unstorable(Exception):
    """A value has no form in JSON."""


class Misfit(Exception):
    """A saved value cannot take the place that it is meant for."""


def is_scalar(value: Any) -> bool:
    return isinstance(value, np.generic) or (isinstance(value, numhlo.Array) and value.form.is_scalar)


def is_number(value: Any) -> bool:
    return type(value) in (int, float) or (is_scalar(value) and value.dtype.kind in "iuf")


def encode(value: Any, enclosing: tuple[int, ...] = ()) -> Any:
    cls = type(value)
    if value is None or cls in (bool, int, float, str):
        return value
    if kind := _ATOM_KINDS.get(cls):
        return [kind, _ATOMS[kind][1](value)]
    if is_scalar(value):
        return ["scalar", _dtype_name(value.dtype), np.asarray(value).tobytes().hex() if value.itemsize else ""]
    if isinstance(value, np.dtype):
        return ["dtype", _dtype_name(value)]
    if isinstance(value, enum.Enum):
        return ["member", name_of(cls), encode(value.value) if isinstance(value, enum.Flag) else value.name]
    if cls in (random.Random, np.random.RandomState) or isinstance(value, np.random.BitGenerator):
        return ["generator", cls.__name__, encode(_state_of(value))]
    kind = next((kind for kind, base in _CONTAINERS.items() if isinstance(value, base)), None)
    if kind is None or id(value) in enclosing or has_attributes(value):
        raise Unstorable
    inner = functools.partial(encode, enclosing=(*enclosing, id(value)))
    items = [list(map(inner, pair)) for pair in value.items()] if kind == "dict" else list(map(inner, value))
    factory = getattr(value, "default_factory", None) if isinstance(value, collections.defaultdict) else None
    option = value.maxlen if kind == "deque" else factory and name_of(factory if factory in _FACTORIES else object)
    return [kind, None if cls is _CONTAINERS[kind] else name_of(cls), items, option]


def has_attributes(container: Any) -> bool:
    """Whether a subclass of a container keeps anything apart from its items."""
    return any(not (isinstance(container, dict) and name in container) for name in getattr(container, "__dict__", ()))


def items_of(stored: Any) -> dict[str, Any]:
    """The stored items of a container, by the names that they have in a tree."""
    if not isinstance(stored, list) or stored[0] not in ("list", "tuple", "dict"):
        return {}
    pairs = stored[2] if stored[0] == "dict" else enumerate(stored[2])
    return {str(Restoration().value(key, None, "")): item for key, item in pairs}


def _dtype_name(dtype: np.dtype) -> str:
    if dtype.name != "bfloat16" and dtype.kind in "OVT":
        raise Unstorable
    return dtype.name if dtype.name == "bfloat16" else dtype.str


def _state_of(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    state = generator.get_state(legacy=False) if isinstance(generator, np.random.RandomState) else generator.state
    return trees.map_leaves(lambda leaf: leaf.tolist() if isinstance(leaf, np.ndarray) else leaf, state)


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.state = state


class Restoration:
    """Makes values of stored ones. Containers and generators are refilled in place, but only once `writes` are run."""

    def __init__(self) -> None:
        self.writes: list[Callable[[], Any]] = []
        self._refilled: dict[int, Any] = {}  # what each container is to hold, since it may stand in several places

    def value(self, stored: Any, old: Any, name: str) -> Any:
        """What takes the place of `old`. A number that replaces a number takes its kind."""
        new = self._decode(stored, old, name)
        return like(old, new, name) if is_number(old) and is_number(new) else new

    def _decode(self, stored: Any, old: Any, name: str) -> Any:
        match stored:
            case ["scalar", dtype, contents]:
                return np.ndarray((), dtype, bytes.fromhex(contents))[()] if contents else np.dtype(dtype).type()
            case ["dtype", dtype]:
                return np.dtype(dtype)
            case ["member", class_name, key]:
                cls = _class(class_name, enum.Enum, old, name)
                try:
                    return cls(key) if issubclass(cls, enum.Flag) else cls[key]
                except (KeyError, ValueError):
                    raise Misfit(f"`{name}` is {key} in the file, which `{cls.__name__}` lacks") from None
            case ["generator", class_name, state]:
                return self._generator(class_name, self._decode(state, None, name), old, name)
            case [kind, _, _, _] if kind in _CONTAINERS:
                return self._container(stored, old, name)
            case [kind, parts]:
                return _ATOMS[kind][2](parts)
        return stored

    def _generator(self, class_name: str, state: Any, old: Any, name: str) -> Any:
        if type(old).__name__ != class_name:
            raise Misfit(f"`{name}` is a {class_name} in the file, but a {type(old).__name__} here")
        try:
            _set_state(copy.deepcopy(old), state)
        except (TypeError, ValueError, KeyError, OverflowError):
            raise Misfit(f"the generator `{name}` does not accept the saved state") from None
        self.writes.append(functools.partial(_set_state, old, state))
        return old

    def _container(self, stored: list[Any], old: Any, name: str) -> Any:
        kind, class_name, contents, option = stored
        base = _CONTAINERS[kind]
        if not isinstance(old, base) or self._refilled.setdefault(id(old), stored) != stored:
            old = None
        items: Any
        if base is dict:
            pairs = ((self._decode(key, None, name), item) for key, item in contents)
            items = {key: self.value(item, dict.get(old or {}, key), f"{name}.{key}") for key, item in pairs}
        else:
            olds = dict(enumerate(old or ()))
            items = [self._decode(item, olds.get(index), f"{name}.{index}") for index, item in enumerate(contents)]
        if base in (tuple, frozenset):
            return base.__new__(_class(class_name, base, old, name), items)
        if old is None:
            return _refill(_empty(_class(class_name, base, None, name), option, name), items)
        self.writes.append(functools.partial(_refill, old, items))
        return old


def like(old: Any, saved: Any, name: str) -> Any:
    """A saved number, of the kind of the one that it replaces."""
    saved = saved.item() if isinstance(saved, np.generic) else saved
    if type(old) in (int, float):
        return saved
    if old.dtype.kind in "iu" and (saved % 1 or not np.iinfo(old.dtype).min <= saved <= np.iinfo(old.dtype).max):
        raise Misfit(f"`{name}` is {saved} in the file, which the {old.dtype} here cannot hold")
    new = old.dtype.type(saved)
    return numhlo.to_device(new, old.device) if isinstance(old, numhlo.Array) else new


def _class(class_name: list[str] | None, base: type, old: Any, name: str) -> Any:
    if class_name is None:
        return base
    cls = type(old) if type(old).__qualname__ == class_name[1] else find_class(class_name)
    if cls is None or not issubclass(cls, base):
        raise Misfit(f"`{name}` is a `{'.'.join(class_name)}`, and no imported module has that class")
    return cls


def _empty(cls: Any, option: Any, name: str) -> Any:
    made = cls.__new__(cls)
    if isinstance(made, collections.deque):
        collections.deque.__init__(made, (), option)
    elif isinstance(made, collections.defaultdict) and option:
        made.default_factory = find_class(option)
        if made.default_factory not in _FACTORIES:
            raise Misfit(f"`{name}` is a defaultdict whose function is not saved, so the tree must already have it")
    return made


def _refill(container: Any, items: Any) -> Any:
    container.clear()
    if isinstance(container, dict):
        for key, item in items.items():
            container[key] = item
    else:
        (container.update if isinstance(container, set) else container.extend)(items)
    return container
