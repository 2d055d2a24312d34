"""A record of all that a call can reach, which can be compared with another, and put back in place.

It walks the real objects, and takes nothing from the trace, whose faults it may have to find.
"""

from __future__ import annotations

import collections
import enum
import functools
import io
import operator
import random
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from numhlo import trees
from numhlo.api.array import to_numpy
from numhlo.api.compiled import Compiled
from numhlo.api.transforming.custom_rules import custom_jvp, custom_vjp
from numhlo.arrays.array import Array
from numhlo.debug.plain_run import in_numpy
from numhlo.errors import is_own_file
from numhlo.program.tracing import argument_labels
from numhlo.staging.effects import redo
from numhlo.staging.source import is_library

_ABSENT = object()
_VALUES = (bool, int, float, complex, str, bytes, range, frozenset, type(None), np.generic, np.dtype, enum.Enum)
_WRAPPERS: dict[Any, tuple[str, ...]] = {
    Compiled: ("function",),
    types.MethodType: ("__self__", "__func__"),
    types.BuiltinMethodType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    (staticmethod, classmethod): ("__func__",),
}

Children = Iterator[tuple[str, Any]]


class Outline(NamedTuple):
    """What stands for a value that is not compared whole. Two agree if their details do."""

    text: str
    details: Any = None


class Snapshot:
    """`places` maps the user's name for each place to a copy of its value. The result, if given, comes first."""

    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], *result: Any) -> None:
        self.places: dict[str, Any] = {}
        self._undo: list[Callable[[], Any]] = []
        self._seen: dict[Any, Any] = {}
        roots = [
            *(("result", each) for each in result),
            *zip(argument_labels(function, len(args)), args, strict=True),
            *kwargs.items(),
            ("self", function),
            ("np.random", np.random.mtrand._rand),
            ("random", random._inst),  # type: ignore[attr-defined]
        ]
        pending = roots[::-1]
        while pending:
            path, value = pending.pop()
            while path in self.places:  # variables of several functions may have one name
                path += "'"
            pending += reversed(list(self._visit(path, value)))

    def restore(self) -> None:
        """Give every object that was seen the contents that it had."""
        with in_numpy():
            for undo in self._undo:
                undo()

    def _is_new(self, key: Any, value: Any) -> bool:
        is_new = key not in self._seen
        self._seen[key] = value  # which also keeps its id from being reused
        return is_new

    def _visit(self, path: str, value: Any) -> Children:
        if isinstance(value, _VALUES):
            self.places[path] = value
        elif isinstance(value, (np.ndarray, Array)):
            self._array(path, value)
        elif not self._is_new(id(value), value):
            return
        elif isinstance(value, (tuple, list, collections.deque, dict, set)):
            yield from self._container(path, value)
        elif isinstance(value, (types.FunctionType, type)):
            yield from self._class(value) if isinstance(value, type) else self._function(value)
        elif names := _for_class(_WRAPPERS, value):
            yield from ((path, getattr(value, name)) for name in names)
        elif redo.is_generator(value):
            state = redo.state_of(value)
            self.places[path] = Outline("a random stream", repr(trees.map_leaves(_as_list, state)))
            self._undo.append(functools.partial(redo.set_state, value, state))
        elif isinstance(value, io.StringIO) and not value.closed:
            self._undo.append(functools.partial(_rewrite, value, value.getvalue(), value.tell()))
        elif type(value) is types.SimpleNamespace or _is_users(type(value)):
            yield from self._instance(path, value)
        else:
            self.places[path] = Outline(f"a {type(value).__name__}")

    def _array(self, path: str, array: Any) -> None:
        if isinstance(array, Array) and not hasattr(array.storage, "buffer"):
            return  # it was donated earlier
        contents = self.places[path] = to_numpy(array)
        if array.form.writeable if isinstance(array, Array) else array.flags.writeable:
            self._undo.append(functools.partial(_refill, array, contents))

    def _container(self, path: str, container: Any) -> Children:
        is_dict, kind = isinstance(container, dict), type(container).__name__
        items = dict(container) if is_dict else list(container)
        if not isinstance(container, tuple):
            self._undo.append(functools.partial(_replace_items, container, items))
        if isinstance(container, set):
            self.places[path] = frozenset(items)
            return
        self.places[path] = Outline(
            f"a {kind} with keys {list(items)}" if is_dict else f"a {kind} of {len(items)} items"
        )
        for key, item in items.items() if isinstance(items, dict) else enumerate(items):
            yield f"{path}[{key!r}]", item

    def _instance(self, path: str, instance: Any) -> Children:
        attributes = trees.attributes(instance)
        self.places[path] = Outline(f"a {type(instance).__name__} with attributes {sorted(attributes)}")
        self._undo.append(functools.partial(_replace_attributes, instance, attributes))
        yield from ((f"{path}.{name}", value) for name, value in attributes.items())
        yield type(instance).__name__, type(instance)

    def _class(self, cls: type) -> Children:
        if not _is_users(cls):
            return
        for name, member in vars(cls).items():
            is_special = name.startswith("__") and name.endswith("__")
            if not is_special:
                self._undo.append(functools.partial(_rebind, cls, name, member))
            if not is_special or callable(member):
                yield f"{cls.__name__}.{name}", member
        yield from ((base.__name__, base) for base in cls.__bases__)

    def _function(self, function: types.FunctionType) -> Children:
        code = function.__code__
        if is_library(function.__globals__.get("__name__", "")):
            return
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if cell != types.CellType() and self._is_new(id(cell), cell):
                self._undo.append(functools.partial(setattr, cell, "cell_contents", cell.cell_contents))
                yield name, cell.cell_contents
        yield from zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
        yield from (function.__kwdefaults__ or {}).items()
        self._undo.append(functools.partial(_replace_items, vars(function), dict(vars(function))))
        yield from ((f"{function.__name__}.{name}", value) for name, value in vars(function).items())
        if not is_own_file(code.co_filename):
            yield from self._globals(function.__globals__, [name for name in _names(code) if name.isidentifier()], "")

    def _globals(self, namespace: dict[str, Any], names: list[str], prefix: str) -> Children:
        for name in names:
            value = namespace.get(name, _ABSENT)
            if isinstance(value, types.ModuleType):
                is_users = not is_library(value.__name__) and value.__name__.partition(".")[0] != "numhlo"
                if is_users and self._is_new((id(value), *names), value):
                    yield from self._globals(vars(value), names, f"{prefix}{name}.")
            elif self._is_new((id(namespace), name), namespace):
                self._undo.append(functools.partial(_restore_entry, namespace, name, value))
                yield from [] if value is _ABSENT else [(prefix + name, value)]


def _for_class(table: dict[Any, Any], value: Any) -> Any:
    return next((entry for cls, entry in table.items() if isinstance(value, cls)), None)


def _is_users(cls: type) -> bool:
    is_transparent = trees.is_ordinary_class(cls) or issubclass(cls, (custom_jvp, custom_vjp))
    return is_transparent and not is_library(cls.__module__)


def _names(code: types.CodeType) -> dict[str, None]:
    inner = (name for each in code.co_consts if isinstance(each, types.CodeType) for name in _names(each))
    return dict.fromkeys((*code.co_names, *inner))


def _as_list(leaf: Any) -> Any:
    return leaf.tolist() if isinstance(leaf, np.ndarray) else leaf


def _refill(array: Any, contents: np.ndarray) -> None:
    if np.asarray(array).tobytes() != contents.tobytes():
        array[...] = contents


def _replace_items(container: Any, items: Any) -> None:
    now, then = ([*x, *x.values()] if isinstance(x, dict) else x for x in (container, items))
    if len(now) != len(then) or not all(map(operator.is_, now, then)):
        container.clear()
        (container.update if isinstance(container, (dict, set)) else container.extend)(items)


def _replace_attributes(instance: Any, attributes: dict[str, Any]) -> None:
    present = trees.attributes(instance)
    for name in present.keys() - attributes.keys():
        object.__delattr__(instance, name)
    for name, value in attributes.items():
        if present.get(name, _ABSENT) is not value:
            object.__setattr__(instance, name, value)


def _rebind(cls: type, name: str, member: Any) -> None:
    if vars(cls).get(name, _ABSENT) is not member:
        setattr(cls, name, member)


def _restore_entry(namespace: dict[str, Any], name: str, value: Any) -> None:
    if value is _ABSENT:
        namespace.pop(name, None)
    else:
        namespace[name] = value


def _rewrite(stream: io.StringIO, text: str, position: int) -> None:
    stream.seek(0)
    stream.truncate()
    stream.write(text)
    stream.seek(position)
