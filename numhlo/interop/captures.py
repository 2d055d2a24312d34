"""What a JAX function captures. JAX bakes that into its trace, so a program is valid only while it stays the same."""

from __future__ import annotations

import functools
import operator
import sys
import sysconfig
import types
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo import trees
from numhlo.arrays.array import Array

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_ABSENT = object()


class Captures:
    """Follows closures, defaults, globals and attributes, but not into the code of installed packages."""

    def __init__(self, function: Any) -> None:
        self._checks: list[tuple[Callable[[], Any], Any, Callable[[Any, Any], bool]]] = []
        self._seen: dict[int, Any] = {}
        self._names = {"__call__"}  # all that the code that was reached mentions
        self._namespaces: list[tuple[Any, set[str]]] = []  # each with the names that were followed in it
        self._visit(function)
        while pending := [(owner, done) for owner, done in self._namespaces if self._names - done]:
            for owner, done in pending:
                new = self._names - done
                done |= new
                for name in new:
                    if _own_attribute(owner, name) is not _ABSENT:
                        self._follow(_own_attribute, owner, name)

    def are_unchanged(self) -> bool:
        return all(is_same(read(), value) for read, value, is_same in self._checks)

    def _compare(self, read: Callable[[Any], Any], owner: Any) -> None:
        self._checks.append((functools.partial(read, owner), read(owner), operator.eq))

    def _follow(self, read: Callable[..., Any], *where: Any) -> None:
        value = read(*where)
        self._checks.append((functools.partial(read, *where), value, _is_same))
        self._visit(value)

    def _visit(self, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, (np.ndarray, Array)):
            self._compare(_checksum, value)
        elif isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.MethodType):
            self._visit((value.__func__, value.__self__))
        elif isinstance(value, functools.partial):
            self._visit((value.func, value.args, value.keywords))
        elif isinstance(value, (staticmethod, classmethod, property)):
            self._visit(value.fget if isinstance(value, property) else value.__func__)
        elif isinstance(value, (type, types.ModuleType)):
            if not _is_installed(value):
                self._namespaces.append((value, set()))
                self._visit(getattr(value, "__bases__", None))
        elif (children := trees.children_of(value)) is not None:
            self._visit(type(value))
            if isinstance(value, (tuple, list, dict)):
                self._compare(list if isinstance(value, dict) else len, value)
                for key in children:
                    self._follow(operator.getitem, value, key)
            else:
                self._namespaces.append((value, set()))
                if any(map(_is_installed, type(value).__mro__[:-1])):  # code that is not followed may read any
                    self._names.update(children)

    def _visit_function(self, function: types.FunctionType) -> None:
        for cell in function.__closure__ or ():
            self._follow(_contents, cell)
        if not function.__code__.co_filename.startswith(_LIBRARIES):
            for part in ("__code__", "__defaults__", "__kwdefaults__"):
                self._follow(getattr, function, part)
            names = _names_in(function.__code__)
            self._names |= names
            for name in names & function.__globals__.keys():
                self._follow(function.__globals__.get, name, _ABSENT)


def _names_in(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(each) for each in code.co_consts if isinstance(each, types.CodeType)))


def _is_installed(owner: Any) -> bool:
    if isinstance(owner, type):
        return not trees.is_ordinary_class(owner) or owner is types.SimpleNamespace or _is_installed(_module_of(owner))
    path = getattr(owner, "__file__", None)
    return path.startswith(_LIBRARIES) if path else getattr(owner, "__name__", "__main__") != "__main__"


def _module_of(cls: type) -> Any:
    return sys.modules.get(cls.__module__)


def _own_attribute(owner: Any, name: str) -> Any:
    if isinstance(getattr(type(owner), name, None), types.MemberDescriptorType):
        return getattr(owner, name, _ABSENT)
    return getattr(owner, "__dict__", {}).get(name, _ABSENT)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


def _is_same(new: Any, old: Any) -> bool:
    return new is old or (type(new) is type(old) and isinstance(old, (int, float, str)) and repr(new) == repr(old))


def _checksum(array: Any) -> tuple[Any, ...]:
    return array.shape, array.dtype, zlib.crc32(array.tobytes())
