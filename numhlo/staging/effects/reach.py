"""What a Python function may read and change, found from its source and the objects that it names. Nothing is run.

A variable stands for all the objects that it may hold. Some are real. The others are the interpreter's containers and
arrays, which a function that the traced code has defined may close over.
"""

from __future__ import annotations

import ast
import builtins
import collections
import functools
import inspect
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from numhlo import trees
from numhlo.errors import TraceError
from numhlo.staging import source
from numhlo.staging.scopes import Scope
from numhlo.staging.values.containers import DictValue, ListValue, ObjectValue
from numhlo.staging.values.frames import Function
from numhlo.staging.values.objects import BoundCall, Choice
from numhlo.tracer.state import Marker
from numhlo.tracer.values import TracedArray

WHOLE = Marker("WHOLE")  # in place of a key or an attribute's name
_ITEMS = Marker("ITEMS")  # like `WHOLE`, but what the items hold is not read with them
CONTENTS = "cell_contents"
STEPS = 20_000  # objects and calls that are looked at
INSTALLED_CALLS = 24  # of functions of installed packages, whose source may be vast
_ATOMS = (bool, int, float, complex, str, bytes, type(None), np.generic, Marker)
_CONTAINERS = (list, dict, set, tuple, collections.deque)
STAND_INS = (ListValue, DictValue, TracedArray)
_FORM = {"shape", "dtype", "ndim", "size"}
_ADDERS = {"append", "extend"}  # they change a list, and do not read it
_MUTATORS = {
    *("insert", "pop", "remove", "clear", "sort", "reverse", "update", "setdefault", "popitem", "add", "discard"),
    *("fill", "put", "partition", "resize", "__setitem__", "__delitem__", "__iadd__", *_ADDERS),
}
_CHANGE_THEIR_FIRST = {
    *("setattr", "delattr", "setitem", "delitem", "iadd", "shuffle", "heappush", "heappop", "heapify", "insort"),
    *("copyto", "put", "putmask", "place", "put_along_axis", "fill_diagonal", "at", "readinto"),
}

Objects = list[Any]
Places = dict[int, tuple[Any, set[Any]]]  # by id: an object, and its keys


class _LibraryMethod:
    """Of an object whose code is not looked into."""

    def __init__(self, receiver: object, name: str) -> None:
        self.receiver, self.name = receiver, name


def is_array(value: object) -> bool:
    return isinstance(value, (np.ndarray, TracedArray)) or hasattr(type(value), "storage")


def _objects(values: Iterable[object]) -> Objects:
    """The values that have state. One of the caller's instances reaches Python as itself."""
    found = {}
    for value in values:
        if type(value) is Choice:
            found.update({id(each): each for each in _objects(option for _, option in value.options)})
        elif not issubclass(type(value), _ATOMS):
            real = value.example if isinstance(value, ObjectValue) and value.example is not None else value
            found[id(real)] = real
    return list(found.values())


def _is_open(value: object) -> bool:
    """Whether its state is in attributes that Python code reads and sets."""
    if isinstance(value, (type, types.ModuleType)):
        return not source.is_library(value.__module__ if isinstance(value, type) else value.__name__)
    return type(value) is types.SimpleNamespace or (
        trees.is_ordinary_class(type(value)) and not source.is_library(type(value).__module__)
    )


class Reach:
    """`traced_items` gives the items of one of the interpreter's containers."""

    def __init__(self, function: Any, traced_items: Callable[[Any], Iterable[Any]]) -> None:
        self.reads: Places = {}
        self.writes: Places = {}
        self._traced_items = traced_items
        self._results: dict[object, tuple[object, Objects]] = {}
        self._steps, self._is_late = STEPS, False
        self._installed_calls = INSTALLED_CALLS
        self._postponed: Objects = []
        for each in _objects([function]):
            self.use(self.call(each, [], {}))
        # A container that is changed must go to Python as itself, and then the trace need not read it.
        self._is_late = True
        self.use(getattr(x, "example", x) if id(x) in self.writes else x for x in self._postponed)

    def read(self, owner: object, key: object) -> None:
        self.reads.setdefault(id(owner), (owner, set()))[1].add(key)

    def write(self, owner: object, key: object) -> None:
        self.writes.setdefault(id(owner), (owner, set()))[1].add(key)

    def use(self, values: Iterable[object]) -> None:
        """Code that is not looked into may read all that these hold."""
        pending = list(values)
        while pending and self._steps > 0:
            value, self._steps = pending.pop(), self._steps - 1
            if isinstance(value, STAND_INS) and not self._is_late:
                self._postponed.append(value)
            elif isinstance(value, _LibraryMethod):
                pending.append(value.receiver)
            elif WHOLE not in self.reads.get(id(value), (None, ()))[1] and not isinstance(value, types.ModuleType):
                self.read(value, WHOLE)
                is_instance = _is_open(value) and not isinstance(value, type)
                pending += _objects(trees.attributes(value).values()) if is_instance else self._items(value)

    def _items(self, value: Any) -> Objects:
        if isinstance(value, (ListValue, DictValue)):
            return _objects(self._traced_items(value))
        if isinstance(value, _CONTAINERS):
            return _objects(list(value.values() if isinstance(value, dict) else value))
        return [value] if is_array(value) and value.ndim > 1 else []

    def item(self, value: object, key: object = WHOLE) -> Objects:
        self.read(value, key if isinstance(value, dict) and key is not WHOLE else _ITEMS)
        if isinstance(value, dict) and key is not WHOLE:
            return _objects([dict.get(value, key)])
        if _is_open(value) and not isinstance(value, type):
            self.use([value])
        return self._items(value)

    def attribute(self, owner: object, name: str) -> Objects:
        if is_array(owner) and name in _FORM:
            return []
        if is_array(owner) and name in ("T", "flat", "real", "imag"):
            return [owner]
        if isinstance(owner, (types.ModuleType, type)) and not _is_open(owner):
            return _objects([vars(owner).get(name)])
        if not _is_open(owner) and not isinstance(owner, types.FunctionType):
            return [_LibraryMethod(owner, name)]
        cls = owner if isinstance(owner, type) else type(owner)
        for holder in (owner, *cls.__mro__):
            self.read(vars(holder) if isinstance(holder, types.ModuleType) else holder, name)
        member = inspect.getattr_static(owner, name, None)
        if isinstance(member, types.MemberDescriptorType) and owner is not cls:
            return _objects([trees.attributes(owner).get(name)])
        if isinstance(member, (staticmethod, classmethod)):
            return [member.__func__ if isinstance(member, staticmethod) else functools.partial(member.__func__, cls)]
        if name in getattr(owner, "__dict__", ()) or owner is cls:
            return _objects([member])
        if isinstance(member, (property, functools.cached_property)):
            return self.call(member.fget if isinstance(member, property) else member.func, [[owner]], {})
        binds = callable(member) and hasattr(type(member), "__get__")
        return [functools.partial(member, owner)] if binds else _objects([member])

    def inherited(self, owner: object, name: str) -> Objects:
        """All that `super()` may find."""
        members = (vars(cls).get(name) for cls in type(owner).__mro__)
        methods = [functools.partial(each, owner) for each in members if isinstance(each, types.FunctionType)]
        return [*methods] or self.attribute(owner, name)

    def call(self, function: Any, args: Sequence[Objects], kwargs: dict[str, Objects]) -> Objects:
        self._steps -= 1
        if isinstance(function, BoundCall):
            inner, leading, values = function.parts
            keywords = {name: _objects([x]) for name, x in zip(function.tag, values, strict=True)} | kwargs
            given = [*(_objects([x]) for x in leading), *args]
            return [found for each in _objects([inner]) for found in self.call(each, given, keywords)]
        if isinstance(function, functools.partial):
            return self.call(BoundCall.of(function.func, *function.args, **function.keywords), args, kwargs)
        if isinstance(function, types.MethodType):
            return self.call(BoundCall.of(function.__func__, function.__self__), args, kwargs)
        if isinstance(function, (types.MethodDescriptorType, types.WrapperDescriptorType)) and args:
            methods = [_LibraryMethod(receiver, function.__name__) for receiver in args[0]]
            return [found for method in methods for found in self.call(method, args[1:], kwargs)]
        if isinstance(function, types.BuiltinMethodType) and isinstance(function.__self__, (*_CONTAINERS, np.ndarray)):
            function = _LibraryMethod(function.__self__, function.__name__)
        if trees.is_compilers(type(function).__module__) and hasattr(function, "__wrapped__"):
            return self.call(function.__wrapped__, args, kwargs)
        if _is_open(function) and not isinstance(function, types.ModuleType):
            if isinstance(function, type):
                self.call(inspect.getattr_static(function, "__init__"), [[], *args], kwargs)
                return []
            return [found for each in self.attribute(function, "__call__") for found in self.call(each, args, kwargs)]
        module = function.__globals__.get("__name__", "") if isinstance(function, types.FunctionType) else None
        is_users = module is not None and not source.is_library(module) and not trees.is_compilers(module)
        if is_users and "-packages" in function.__code__.co_filename and not source.is_own(module):
            self._installed_calls -= 1
            is_users = self._installed_calls >= 0
        if self._steps > 0 and (is_users or isinstance(function, Function)):
            return self._enter(function, args, kwargs)
        return self._call_unseen(function, args, kwargs)

    def _call_unseen(self, function: object, args: Sequence[Objects], kwargs: dict[str, Objects]) -> Objects:
        given = [each for values in (*args, *kwargs.values()) for each in values]
        name = function.name if isinstance(function, _LibraryMethod) else getattr(function, "__name__", None)
        if function is isinstance or function is id:
            return []
        if function is len:
            given = [each for each in given if not is_array(each)]
        outputs = args[function.nin :] if isinstance(function, np.ufunc) else ()
        changed = [each for values in (*outputs, kwargs.get("out", ())) for each in values]
        if isinstance(function, _LibraryMethod):
            is_container = isinstance(function.receiver, (*_CONTAINERS, *STAND_INS)) or is_array(function.receiver)
            changed += [function.receiver] * (is_container and name in _MUTATORS)
            given += [function.receiver] * (name not in _ADDERS)
        if name in _CHANGE_THEIR_FIRST and args and not (isinstance(function, _LibraryMethod) and is_container):
            changed += args[0]
        for each in changed:
            self.write(each, WHOLE)
        self.use(given)
        for each in given:  # as `map` and `sorted` do
            if isinstance(each, (types.FunctionType, Function, functools.partial)):
                self.call(each, [], {})
        if name in ("reshape", "ravel", "view", "transpose", "asarray"):
            return [each for each in given if is_array(each)]
        if name in ("get", "pop", "setdefault", "next", "getattr"):
            return [found for each in given if isinstance(each, _CONTAINERS) for found in self._items(each)]
        is_iterator = name in ("values", "items", "enumerate", "zip", "reversed", "iter", "list", "tuple")
        return [each for each in given if is_iterator and not is_array(each)]

    def _enter(self, function: Any, args: Sequence[Objects], kwargs: dict[str, Objects]) -> Objects:
        key = id(function), *(frozenset(map(id, each)) for each in (*args, *kwargs.values())), *kwargs
        if key not in self._results:
            self._results[key] = (function, args, kwargs), []  # which keeps the ids from being reused
            try:
                body = _FunctionBody(self, function)
            except TraceError:  # it has no source
                code, cells = function.__code__, function.__closure__ or ()
                for owner, name in [(function.__globals__, x) for x in code.co_names] + [(x, CONTENTS) for x in cells]:
                    self.use(self.variable(owner, name))
                return self._call_unseen(None, args, kwargs)
            self._results[key][1].extend(body.run(args, kwargs))
        return self._results[key][1]

    def variable(self, owner: Any, name: str) -> Objects:
        """Of a module's globals, or of a closure's cell."""
        self.read(owner, name)
        if isinstance(owner, dict):
            return _objects([owner.get(name)])
        return [] if owner == types.CellType() else _objects([owner.cell_contents])


def overlap(first: set[object], second: set[object]) -> bool:
    """Whether two sets of one object's keys name a place in common."""
    return bool(first and second) and not (first.isdisjoint(second) and {WHOLE, _ITEMS}.isdisjoint(first | second))


class _FunctionBody:
    """One call of a function. Its statements are taken in order, whatever the branches and loops around them."""

    def __init__(self, reach: Reach, function: Any) -> None:
        self.reach, self.function = reach, function
        self.is_traced = isinstance(function, Function)
        self.globals = function.environment.globals.example if self.is_traced else function.__globals__
        self.node = function.syntax() if self.is_traced else source.syntax_of(function.__code__, self.globals)
        self.variables: dict[str, Objects] = {name: [] for name in Scope.of(self.node).locals}
        self.results: Objects = []

    def run(self, args: Sequence[Objects], kwargs: dict[str, Objects]) -> Objects:
        parameters = self.node.args
        names = [each.arg for each in (*parameters.posonlyargs, *parameters.args)]
        if self.is_traced:
            defaults = {name: self.function.default(name) for name in (*names, *(x.arg for x in parameters.kwonlyargs))}
        else:
            defaults = dict(zip(names[::-1], (self.function.__defaults__ or ())[::-1], strict=False))
            defaults |= self.function.__kwdefaults__ or {}
        self.variables |= {name: _objects([x]) for name, x in defaults.items()} | dict(zip(names, args, strict=False))
        self.variables |= {name: values for name, values in kwargs.items() if name in self.variables}
        if parameters.vararg:
            self.variables[parameters.vararg.arg] = [tuple(x for values in args[len(names) :] for x in values)]
        if isinstance(self.node, ast.Lambda):
            self.results += self.visit(self.node.body)
        else:
            for statement in self.node.body:
                self.visit(statement)
        return self.results

    def _home(self, name: str) -> tuple[Any, str]:
        """What holds a variable that is not local: the globals, a cell, or the interpreter's slot."""
        if self.is_traced and name in self.node.code.co_freevars:  # type: ignore[union-attr]
            return self.function.environment.enclosing(name), CONTENTS
        if not self.is_traced and name in (free := self.function.__code__.co_freevars):
            return self.function.__closure__[free.index(name)], CONTENTS
        return self.globals, name

    def _load(self, name: str) -> Objects:
        if name in self.variables:
            return self.variables[name]
        owner, key = self._home(name)
        if not isinstance(owner, (dict, types.CellType)):
            return _objects([owner.get()] if owner else [])
        return self.reach.variable(owner, key) or _objects([getattr(builtins, name, None)])

    def _store(self, target: ast.AST, values: Objects) -> None:
        match target:
            case ast.Name(id=name) if name in self.variables:
                self.variables[name] = _objects([*self.variables[name], *values])
                return
            case ast.Name(id=name):
                self.reach.write(*self._home(name))
            case ast.Attribute():
                for owner in self.visit(target.value):
                    member = inspect.getattr_static(type(owner), target.attr, None)
                    if isinstance(member, property):
                        self.reach.call(member.fset, [[owner], values], {})
                    self.reach.write(vars(owner) if isinstance(owner, types.ModuleType) else owner, target.attr)
            case ast.Subscript():
                self.reach.use(self.visit(target.slice))
                for owner in self.visit(target.value):
                    self.reach.write(owner, _key(target) if isinstance(owner, dict) else WHOLE)
            case ast.Tuple() | ast.List():
                for each in target.elts:
                    self._store(each, [*values, *(found for x in values for found in self.reach.item(x))])
        self.reach.use(values)

    def visit(self, node: ast.AST | None) -> Objects:
        """The objects that an expression may give."""
        reach = self.reach
        match node:
            case None:
                return []
            case ast.Name():
                return self._load(node.id)
            case ast.Attribute(value=ast.Call(func=ast.Name(id="super"))) if self.node.args.args:
                owners = self.variables[self.node.args.args[0].arg]
                return [found for owner in owners for found in reach.inherited(owner, node.attr)]
            case ast.Attribute():
                return [found for owner in self.visit(node.value) for found in reach.attribute(owner, node.attr)]
            case ast.Subscript():
                reach.use(self.visit(node.slice))
                owners = self.visit(node.value)
                views = [each for each in owners if isinstance(node.slice, ast.Slice) and is_array(each)]
                return views + [found for owner in owners for found in reach.item(owner, _key(node))]
            case ast.Call():
                args, kwargs = (
                    list(map(self.visit, node.args)),
                    {x.arg or "": self.visit(x.value) for x in node.keywords},
                )
                functions = self.visit(node.func) or [None]
                return [found for function in functions for found in reach.call(function, args, kwargs)]
            case ast.Assign():
                values = self.visit(node.value)
                for target in node.targets:
                    self._store(target, values)
            case ast.AnnAssign() | ast.NamedExpr():
                self._store(node.target, values := self.visit(node.value))
                return values
            case ast.AugAssign():
                reach.use([*self.visit(node.value), *(olds := self.visit(node.target))])
                for old in olds:
                    if is_array(old) or isinstance(old, (list, dict, set, *STAND_INS)):
                        reach.write(old, WHOLE)
                self._store(node.target, [])
            case ast.Delete():
                for target in node.targets:
                    self._store(target, [])
            case ast.For() | ast.comprehension():
                self._store_new(node.target, [found for each in self.visit(node.iter) for found in reach.item(each)])
                self._use(node.ifs if isinstance(node, ast.comprehension) else [*node.body, *node.orelse])
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                self._use([*node.generators, *(x for x in ast.iter_child_nodes(node) if x not in node.generators)])
            case ast.Return():
                self.results += self.visit(node.value)
            case ast.Tuple() | ast.List():
                return [tuple(found for each in node.elts for found in self.visit(each))]
            case ast.Compare(ops=[ast.Is() | ast.IsNot()], comparators=[other]):
                self.visit(node.left)
                self.visit(other)
            case ast.IfExp():
                self._use([node.test])
                return self.visit(node.body) + self.visit(node.orelse)
            case ast.FunctionDef() | ast.Lambda():  # it is taken to be called
                outer = self.variables
                self.variables = outer | {name: [] for name in Scope.of(node).locals}
                self._use(node.body if isinstance(node.body, list) else [node.body])
                self.variables = outer
            case _:
                self._use(ast.iter_child_nodes(node))
        return []

    def _store_new(self, target: ast.AST, values: Objects) -> None:
        """The variables of a comprehension are not among the function's."""
        for each in ast.walk(target):
            if isinstance(each, ast.Name):
                self.variables.setdefault(each.id, [])
        self._store(target, values)

    def _use(self, nodes: Iterable[ast.AST]) -> None:
        for node in nodes:
            self.reach.use(self.visit(node))


def _key(node: ast.Subscript) -> object:
    return node.slice.value if isinstance(node.slice, ast.Constant) else WHOLE
