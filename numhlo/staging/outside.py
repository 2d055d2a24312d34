"""Reads of the caller's state. Arrays and numbers become inputs of the graph; everything else becomes a guard."""

from __future__ import annotations

import functools
import random
import sys
import threading
import types
import weakref
from collections import OrderedDict, namedtuple
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from numhlo.ir import Type, dtypes
from numhlo.staging import source
from numhlo.staging.containers import DictValue, ListValue, ObjectValue, OrderedDictValue
from numhlo.staging.frames import Environment, Function
from numhlo.staging.kinds import (
    BY_EQUALITY,
    BY_IDENTITY,
    CODE,
    DESCRIPTORS,
    is_modelled,
    is_own_function,
    is_plain_named_tuple,
)
from numhlo.staging.objects import METHOD_MODELS, MISSING, UNREAD, BoundCall, LazySlot, Mutable, Unsupported
from numhlo.tracer import strides as layouts
from numhlo.tracer.cells import Cell
from numhlo.tracer.guards import INT64_RANGE, Host
from numhlo.tracer.state import OUTSIDE, Slot, Trace, refusal
from numhlo.tracer.values import NUMBERS, TracedArray, TracedScalar
from numhlo.tracer.windows import Path, Window

CONTAINER_LIMIT = 4096  # items read from one list, tuple or dictionary
# Python allows no second instance of the real class, which a merge would need.
_FLOAT_FIELDS: Any = sys.float_info.__match_args__  # type: ignore[attr-defined]
_FLOAT_INFO = namedtuple("_FLOAT_INFO", _FLOAT_FIELDS)(*sys.float_info)  # type: ignore[misc, call-arg, arg-type]
_INDIRECT: tuple[type, ...] = (threading.local, *weakref.ProxyTypes)  # their attributes are stored elsewhere


@dataclass
class ArrayInput:
    """An ndarray that the program reads or writes."""

    name: str
    example: np.ndarray
    array: TracedArray
    offset: Any = None  # in a `Span`, the parameter that gives its place


@dataclass
class Span:
    """Memory that several ndarrays share, where one of them is written to. It enters the graph as one vector."""

    examples: list[np.ndarray]
    members: list[ArrayInput] = field(default_factory=list)
    name: str = ""


class Outside:
    """Imports the caller's values into one trace, once each."""

    # How higher layers import their own types: (outside, name, example) -> value.
    importers: dict[type, Callable[[Outside, str, Any], Any]] = {}  # noqa: RUF012

    def __init__(self, trace: Trace, spans: list[Span]) -> None:
        self.trace = trace
        self.guards = trace.guards
        self.spans = spans
        self.arrays: list[ArrayInput] = []
        self.cells: list[Cell] = []
        self.mutables: list[Mutable] = []
        self.closure_cells: dict[str, LazySlot] = {}
        self.names: dict[int, str] = {}  # by id of an imported value: the guard variable that holds the original
        self.paths: dict[int, list[str]] = {}  # by id of an original: the user's names for it
        self._seen: dict[int, tuple[str, Any, Any]] = {}
        self._originals: dict[int, Any] = {}  # by id of an imported value

    def read(self, expression: str, example: Any, label: str = "") -> Any:
        """The interpreter's value for what `expression` gives in the guard code."""
        name, kind = self.guards.bind(expression, label), type(example)
        if isinstance(example, BY_IDENTITY + CODE) or is_modelled(example):
            return self.constant(name, example)
        if is_own_function(example):
            return self.fixed(self.constant(name, example))
        if kind is frozenset:  # comparing the items of a large one would be slow
            same = f"(type({name}) is frozenset and {name} == {self.guards.constant(example)})"
            self.guards.require(f"{name} is {self.guards.constant(example)} or {same}")
            return example
        if isinstance(example, BY_EQUALITY) and (kind in BY_EQUALITY or isinstance(example, np.dtype)):
            return self.guards.pin(Host(name, (), example, self.guards.labels[name]))
        if kind in (int, float, complex) or (isinstance(example, np.generic) and isinstance(example, NUMBERS)):
            return self._number(name, example)
        if example is sys.float_info:
            self.constant(name, example)
            return self.once(name, example, lambda: _FLOAT_INFO)
        if isinstance(example, tuple):
            return self._tuple(name, example)
        self.require_type(name, example)
        if kind in (types.MethodType, types.BuiltinMethodType, functools.partial, set):
            return self._composite(name, example)
        return self.once(name, example, lambda: self._mutable(name, example))

    def fixed(self, example: Any) -> Any:
        """The value, with no guard, of a function, class or module that numhlo's own code names; or `MISSING`."""
        if isinstance(example, CODE + (np.ufunc,)) or is_modelled(example):
            return example
        if not is_own_function(example):
            return MISSING
        name = self.guards.constant(example)
        self.guards.labels[name] = example.__name__
        return self.once(name, example, lambda: self._function(name, example))

    def once(self, name: str, example: Any, load: Callable[[], Any]) -> Any:
        """What `load` gave for this object, under whichever name it was first met."""
        if id(example) not in self._seen:
            value = load()
            self._seen[id(example)] = name, example, value
            self.names[id(value)], self._originals[id(value)] = name, example
            if isinstance(value, Mutable):
                self.mutables.append(value)
        first, _, value = self._seen[id(example)]
        self.paths.setdefault(id(example), []).append(self.guards.labels[name])
        if first != name:
            self.guards.require(f"{name} is {first}")
        return value

    def original_of(self, imported: Any) -> Any:
        return self._originals.get(id(imported))

    def imported_arrays(self) -> list[tuple[TracedArray, Any]]:
        """Each with the caller's ndarray or `Array`."""
        return [(value, example) for _, example, value in self._seen.values() if isinstance(value, TracedArray)]

    def require_distinct(self, values: Iterable[Any]) -> None:
        """For a trace that relies on which of these values are one object: the caller's must stay as many."""
        names = dict.fromkeys(self.names[id(x)] for x in values if id(x) in self.names and not isinstance(x, tuple))
        if len(names) > 1:
            self.guards.require(f"len({{{', '.join(f'id({name})' for name in names)}}}) == {len(names)}")

    def constant(self, name: str, example: Any) -> Any:
        self.guards.require(f"{name} is {self.guards.constant(example)}")
        return example

    def require_type(self, name: str, example: Any) -> None:
        self.guards.require(f"type({name}) is {self.guards.constant(type(example))}")

    def require_members(self, name: Any, members: list[Any]) -> None:
        """Of a set, or the keys of a dictionary. Equality alone would take 1.0 for 1."""
        self.guards.require(f"list({name}) == {self.guards.constant(members)}")
        if any(isinstance(member, NUMBERS) for member in members):
            self.guards.require(f"list(map(type, {name})) == {self.guards.constant(list(map(type, members)))}")

    def integer(self, host: Host) -> Any:
        """An int is a constant until a call brings another value."""
        known = self.trace.experience.integers
        if known.setdefault(host.label, host.example) == host.example:
            return self.guards.pin(host)
        known[host.label] = None
        return TracedScalar.from_host(host)

    def _number(self, name: str, example: Any) -> Any:
        host = Host(name, (), example, self.guards.labels[name])
        host.name = name
        self.require_type(name, example)
        if type(example) is int:
            return self.integer(host) if abs(example) <= INT64_RANGE[1] else TracedScalar.from_host(host)
        if isinstance(example, np.generic) and not dtypes.is_supported(example.dtype):
            return self.guards.pin(host)
        return TracedScalar.from_host(host)

    def items(self, name: str, example: Any) -> tuple[Any, ...]:
        label = self.guards.labels[name]
        limit = min(CONTAINER_LIMIT, self.trace.experience.unroll_limit // 4)  # each item takes a few operations
        if len(example) > limit:
            self.guards.require(f"len({name}) > {limit}")
            raise refusal(f"`{label}` has more than {limit} items.", "Pass it as an array.")
        self.guards.require(f"len({name}) == {len(example)}")
        self.trace.count_items(len(example), label)
        return tuple(self.read(f"{name}[{i}]", item, f"{label}[{i}]") for i, item in enumerate(example))

    def _tuple(self, name: str, example: tuple[Any, ...]) -> Any:
        self.require_type(name, example)
        if type(example) is not tuple and not is_plain_named_tuple(type(example)):
            return self._unsupported(name, f"of type {type(example).__name__}")
        imported = tuple.__new__(type(example), self.items(name, example))
        self._seen.setdefault(id(imported), (name, imported, imported))  # keeps its id from being reused
        self.names[id(imported)] = name
        return imported

    def _composite(self, name: str, example: Any) -> Any:
        def part(attribute: str) -> Any:
            return self.read(f"{name}.{attribute}", getattr(example, attribute))

        if type(example) is set:
            if not all(isinstance(item, (*BY_EQUALITY, *BY_IDENTITY, *NUMBERS, type)) for item in example):
                return self._unsupported(name, "a set of objects")
            self.require_members(name, list(example))
            return self.once(name, example, lambda: example)
        if type(example) is functools.partial:
            self.guards.require(f"list({name}.keywords) == {self.guards.constant(list(example.keywords))}")
            keywords = {
                k: self.read(f"{name}.keywords[{self.guards.constant(k)}]", v) for k, v in example.keywords.items()
            }
            return BoundCall.of(part("func"), *part("args"), **keywords)
        if isinstance(example.__self__, (np.random.Generator, np.random.RandomState, random.Random)):
            self.guards.require(f"{name}.__name__ == {self.guards.constant(example.__name__)}")
            receiver = part("__self__")
            found = (model(receiver, example.__name__) for model in METHOD_MODELS)
            return next(filter(None, found), None) or self.constant(name, example)
        if type(example) is types.MethodType:
            return BoundCall.of(part("__func__"), self.read(f"{name}.__self__", example.__self__, "self"))
        unbound = getattr(type(example.__self__), example.__name__, None)
        if isinstance(unbound, types.MethodDescriptorType):
            self.guards.require(f"{name}.__name__ == {self.guards.constant(example.__name__)}")
            return BoundCall.of(unbound, part("__self__"))
        return self.constant(name, example)

    def _unsupported(self, name: str, what: str) -> Unsupported:
        return Unsupported((f"`{self.guards.labels[name]}` is {what}, which compiled code cannot use.", name))

    def _mutable(self, name: str, example: Any) -> Any:
        kind = type(example)
        if kind is np.ndarray:
            return self._array(name, example)
        if kind in self.importers:
            return self.importers[kind](self, name, example)
        if kind is list:
            made = ListValue([UNREAD], name, example)
            made.contents.load = lambda: self.items(name, example)
            return made
        if kind in (dict, OrderedDict):
            return self._dict(name, example)
        if kind is types.FunctionType:
            return self._function(name, example)
        if isinstance(example, (np.ndarray, np.generic, list, dict, set, int, float, complex, str, *_INDIRECT)):
            return self._unsupported(name, f"of type {kind.__name__}")
        return ObjectValue(kind, name, example, self._attribute_loader(name, example))

    def _dict(self, name: str, example: dict[Any, Any], is_namespace: bool = False) -> DictValue:
        def load(key: Any) -> Any:
            label = key if is_namespace else f"{self.guards.labels[name]}[{key!r}]"
            return self.entry(name, example, key, label)

        return (OrderedDictValue if type(example) is OrderedDict else DictValue)(name, example, load)

    def entry(self, name: str, example: Any, key: Any, label: str) -> Any:
        if key not in example:
            self.guards.require(f"{self.guards.constant(key)} not in {name}")
            return MISSING
        return self.read(f"{name}[{self.guards.constant(key)}]", example[key], label)

    def namespace(self, example: dict[str, Any]) -> DictValue:
        """The globals of a module."""
        name = self.guards.constant(example)
        self.guards.labels[name] = "globals()"
        return self.once(name, example, lambda: self._dict(name, example, is_namespace=True))

    def class_attributes(self, cls: type) -> ObjectValue:
        name = self.guards.constant(cls)
        self.guards.labels[name] = cls.__name__
        return self.once(name, cls, lambda: ObjectValue(type(cls), name, cls, self._attribute_loader(name, cls)))

    def _attribute_loader(self, name: str, example: Any) -> Callable[[str], Any]:
        """Reads an object's own storage, and so never runs the user's code."""

        own = vars(example) if type(example).__dictoffset__ else None
        # A class's `__dict__` is a live view that is made anew for each read, so the guards keep one.
        is_kept = isinstance(example, type) and name in self.guards.constants

        def load(key: str) -> Any:
            label, member = f"{self.guards.labels[name]}.{key}", getattr(type(example), key, None)
            if isinstance(member, types.MemberDescriptorType):
                reader = f"{self.guards.constant(_read_member)}({self.guards.constant(member)}, {name})"
                value = _read_member(member, example)
                return (
                    self.constant(self.guards.bind(reader), value)
                    if value is MISSING
                    else self.read(reader, value, label)
                )
            if own is None:
                return MISSING
            table_name = self.guards.constant(own) if is_kept else self.guards.bind(f"{name}.__dict__")
            self.guards.labels.setdefault(table_name, f"{self.guards.labels[name]}.__dict__")
            if isinstance(example, type) and isinstance(own.get(key), DESCRIPTORS):
                return self.constant(self.guards.bind(f"{table_name}[{self.guards.constant(key)}]", label), own[key])
            return self.entry(table_name, own, key, label)

        return load

    def _function(self, name: str, example: types.FunctionType) -> Function:
        code, constant = example.__code__, self.guards.constant
        self.guards.labels[name] = example.__name__
        if not is_own_function(example):
            self.guards.require(f"{name}.__code__ is {constant(code)}")
            self.guards.require(f"{name}.__globals__ is {constant(example.__globals__)}")

        @functools.cache
        def enclosing(variable: str) -> Slot | None:
            if variable not in code.co_freevars:
                return None
            index = code.co_freevars.index(variable)
            return self._closure_cell(f"{name}.__closure__[{index}]", (example.__closure__ or ())[index], variable)

        def default(parameter: str) -> Any:
            positional = code.co_varnames[: code.co_argcount]
            if parameter in positional:
                index = positional.index(parameter) - len(positional)
                if -index <= len(example.__defaults__ or ()):
                    return self.read(f"{name}.__defaults__[{index}]", (example.__defaults__ or ())[index], parameter)
            elif parameter in (keywords := example.__kwdefaults__ or {}):
                return self.read(f"{name}.__kwdefaults__[{constant(parameter)}]", keywords[parameter], parameter)
            return MISSING

        environment = Environment(code.co_filename, self.namespace(example.__globals__), enclosing)
        syntax = functools.partial(source.syntax_of, code, example.__globals__)
        outside: dict[str, Any] = {"name": name, "example": example, "load": self._attribute_loader(name, example)}
        return Function(code.co_name, syntax, environment, default, **outside)

    def _closure_cell(self, expression: str, cell: types.CellType, variable: str) -> Slot:
        name = self.guards.bind(expression, variable)

        def load() -> Any:
            if cell == types.CellType():
                self.guards.require(f"{name} == {self.guards.constant(types.CellType())}")
                return MISSING
            return self.read(f"{name}.cell_contents", cell.cell_contents, variable)

        return self.once(name, cell, lambda: self.closure_cells.setdefault(name, LazySlot(load)))

    def new_cell(self, type: Type, label: str, origin: Any) -> Cell:
        cell = Cell(self.trace.graph.add_param(type, label), OUTSIDE)
        cell.error_at_birth, cell.origin = self.trace.no_error, origin
        self.cells.append(cell)
        return cell

    def _array(self, name: str, example: np.ndarray) -> Any:
        constant, label = self.guards.constant, self.guards.labels[name]
        dtype = dtypes.native(example.dtype)
        self.guards.require(f"{name}.dtype == {constant(example.dtype)}")
        if not dtypes.is_supported(dtype):
            return self._unsupported(name, f"an array of dtype {dtype}")
        self.trace.has_swapped_input |= not example.dtype.isnative
        layout = layouts.canonical(example)
        self.guards.require(f"{name}.shape == {constant(example.shape)}")
        span = next((span for span in self.spans if any(example is other for other in span.examples)), None)
        same_strides = f"{name}.strides == {constant(example.strides)}"
        self.guards.require(
            same_strides if span else f"{same_strides} or {constant(layouts.canonical)}({name}) == {constant(layout)}"
        )
        record = ArrayInput(name, example, None)  # type: ignore[arg-type]
        if span:
            cell, path = self._span_view(span, record, dtype)
        else:
            cell, path = self.new_cell(Type(example.shape, dtype), label, record), ()
        record.array = TracedArray(cell, path, layout, writeable=example.flags.writeable)
        record.array.born = OUTSIDE
        self.arrays.append(record)
        return record.array

    def _span_view(self, span: Span, record: ArrayInput, dtype: np.dtype) -> tuple[Cell, Path]:
        example, label = record.example, self.guards.labels[record.name]
        if span.members:
            cell = span.members[0].array.cell
        else:
            size = sum(high - low for low, high in map(np.lib.array_utils.byte_bounds, span.examples)) // dtype.itemsize
            cell = self.new_cell(Type((size,), dtype), f"memory of {label}", span)
        span.members.append(record)
        record.offset = self.trace.graph.add_param(Type((), dtypes.INT64), f"offset of {label}")
        steps = tuple((stride // example.itemsize,) for stride in example.strides)
        return cell, (Window(cell.slot.value.shape, (record.offset,), steps, example.shape),)


def _read_member(member: Any, instance: Any) -> Any:
    try:
        return member.__get__(instance)
    except AttributeError:
        return MISSING
