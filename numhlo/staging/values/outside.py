"""Reads of the caller's state. Arrays and numbers become inputs of the graph; everything else becomes a guard."""

from __future__ import annotations

import functools
import math
import random
import sys
import threading
import types
import weakref
from collections import OrderedDict, namedtuple
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from numhlo import thresholds
from numhlo.ir import Type, dtypes
from numhlo.ir.graph import Shape
from numhlo.ir.intervals import interval_of
from numhlo.staging import source
from numhlo.staging.values.containers import DictValue, ListValue, ObjectValue, OrderedDictValue
from numhlo.staging.values.frames import Environment, Function
from numhlo.staging.values.kinds import (
    BY_EQUALITY,
    BY_IDENTITY,
    CODE,
    DESCRIPTORS,
    is_modelled,
    is_own_function,
    is_plain_named_tuple,
)
from numhlo.staging.values.objects import (
    METHOD_MODELS,
    MISSING,
    UNREAD,
    BoundCall,
    LazySlot,
    Mutable,
    Reason,
    Unsupported,
)
from numhlo.staging.values.structure import Staged
from numhlo.tracer import strides as layouts
from numhlo.tracer import table
from numhlo.tracer.cells import Cell
from numhlo.tracer.guards import AT_LEAST, EQUALS, INT64_RANGE, IS, LACKS, Host, guard
from numhlo.tracer.state import OUTSIDE, Slot, Trace, refusal
from numhlo.tracer.terms import Term, applied, constant
from numhlo.tracer.values import NUMBERS, TracedArray, TracedScalar
from numhlo.tracer.windows import Lengths, Path, Window

T = TypeVar("T")
STACKED = "An item of this list is used as more than its values."  # why a copy of a list's arrays is frozen
# Python allows no second instance of the real class, which a merge would need.
_FLOAT_FIELDS: object = sys.float_info.__match_args__  # type: ignore[attr-defined]
_FLOAT_INFO = namedtuple("_FLOAT_INFO", _FLOAT_FIELDS)(*sys.float_info)  # type: ignore[misc, call-arg, arg-type]
_INDIRECT: tuple[type, ...] = (threading.local, *weakref.ProxyTypes)  # their attributes are stored elsewhere


@dataclass
class ArrayInput:
    """An ndarray that the program reads or writes."""

    term: Term
    example: np.ndarray
    array: TracedArray
    bounds: Shape | None = None  # It enters the graph padded to these.
    offset: Any = None  # in a `Span`, the parameter that gives its place


@dataclass
class Span:
    """Memory that several ndarrays share, where one of them is written to. It enters the graph as one vector."""

    examples: list[np.ndarray]
    members: list[ArrayInput] = field(default_factory=list)
    term: Term | None = None


class Outside:
    """Imports the caller's values into one trace, once each."""

    # How higher layers import their own types.
    importers: dict[type, Callable[[Outside, Term, Any], Staged]] = {}  # noqa: RUF012

    into_arena: Callable[[Outside, Term, Any], Staged]

    def __init__(self, trace: Trace, spans: list[Span], promoted: Container[object] = ()) -> None:
        self.promoted = promoted  # It has the ids of the caller's containers that go to the arena.
        self.trace, self.guards, self.spans = trace, trace.guards, spans
        self.arrays: list[ArrayInput] = []
        self.cells: list[Cell] = []
        self.mutables: list[Mutable] = []
        self.closure_cells: dict[Term, LazySlot] = {}
        self.terms: dict[int, Term] = {}  # What gives the original, by the id of an imported value.
        self.paths: dict[int, list[str]] = {}  # The user's names for an original, by its id.
        self.imported: dict[int, Any] = {}  # by the id of an original
        self._originals: dict[int, object] = {}  # by the id of an imported value

    def label(self, term: Term | None) -> str:
        assert term is not None
        return self.guards.describe(term)

    def read(self, term: Term, example: object, label: str = "") -> Staged:
        """The interpreter's value for what `term` gives."""
        self.guards.bind(term, label)
        kind = type(example)
        if isinstance(example, BY_IDENTITY + CODE) or is_modelled(example):
            return self.constant(term, example)
        if is_own_function(example):
            return self.fixed(self.constant(term, example))
        if kind is frozenset:  # Comparing the items of a large one would be slow.
            self.guards.require_type(term, example)
            self.guards.require(term, IS, example, guard(term, EQUALS, example))
            return example
        if isinstance(example, BY_EQUALITY) and (kind in BY_EQUALITY or isinstance(example, np.dtype)):
            return self.guards.pin(Host(term, example, self.label(term)))
        if kind in (np.datetime64, np.timedelta64, np.void, np.record):
            self.guards.require_type(term, example)
            return self._unusual(term, example)
        if kind in (int, float, complex) or (isinstance(example, np.generic) and isinstance(example, NUMBERS)):
            return self._number(Host(term, example, self.label(term)))
        if example is sys.float_info:
            self.constant(term, example)
            return self.once(term, example, lambda: _FLOAT_INFO)
        self.guards.require_type(term, example)
        if isinstance(example, tuple):
            return self._tuple(term, example)
        if id(example) in self.promoted:
            return self.once(term, example, lambda: self.into_arena(self, term, example))
        if type(example) is set:
            return self._set(term, example)
        if kind in (types.MethodType, types.BuiltinMethodType, functools.partial):
            return self._bound_call(term, example)
        return self.once(term, example, lambda: self._mutable(term, example))

    def captured(self, example: object, label: str = "") -> Staged:
        """The interpreter's value for an object that is the same on every call, though its state may change."""
        return self.read(constant(example), example, label)

    def fixed(self, example: object) -> Staged:
        """The value, with no guard, of a function, class or module that numhlo's own code names; or `MISSING`."""
        if isinstance(example, CODE + (np.ufunc,)) or is_modelled(example):
            return example
        if not isinstance(example, types.FunctionType) or not is_own_function(example):
            return MISSING
        return self.once(constant(example), example, lambda: self._function(constant(example), example))

    def interpreted(self, function: types.FunctionType) -> Function:
        """A library's function, to be traced from its source."""
        return self.once(constant(function), function, lambda: self._function(constant(function), function))

    def once(self, term: Term, example: object, load: Callable[[], T]) -> T:
        """What `load` gave for this object, by whichever term it was first met."""
        if id(example) not in self.imported:
            value = self.imported[id(example)] = load()
            self.terms[id(value)], self._originals[id(value)] = term, example
            if isinstance(value, Mutable):
                self.mutables.append(value)
        value = self.imported[id(example)]
        self.paths.setdefault(id(example), []).append(self.label(term))
        if self.terms[id(value)] is not term:
            self.guards.require(term, IS, self.terms[id(value)])
        return value

    def original_of(self, imported: Staged) -> object:
        return self._originals.get(id(imported))

    def require_distinct(self, values: Iterable[Staged]) -> None:
        """For a trace that relies on which of these values are one object: the caller's must stay as many."""
        terms = (self.terms[id(x)] for x in values if id(x) in self.terms and not isinstance(x, tuple))
        self.guards.require_distinct(dict.fromkeys(terms))

    def constant(self, term: Term, example: T) -> T:
        self.guards.require(term, IS, example)
        return example

    def require_members(self, term: Term, members: list[object]) -> None:
        """Guard the members of a set, or the keys of a dictionary. Equality alone would take 1.0 for 1."""
        self.guards.require(applied(list, term), EQUALS, members)
        if any(isinstance(member, NUMBERS) for member in members):
            self.guards.require(applied(list, applied(map, type, term)), EQUALS, list(map(type, members)))

    def integer(self, host: Host) -> Staged:
        """An int is a constant until a call brings another value."""
        known = self.trace.experience.integers
        if (size := self.trace.elastic.of_integer(host)) is not None:
            return TracedScalar(size, int)
        has_varied = self.trace.elastic.is_on and self.trace.experience.history.has_varied(host.label, host.example)
        if known.setdefault(host.label, host.example) == host.example and not has_varied:
            return self.guards.pin(host)
        known[host.label] = None
        return TracedScalar.from_host(host)

    def _number(self, host: Host) -> Staged:
        example = host.example
        self.guards.require_type(host.term, example)
        if type(example) is int and abs(example) <= INT64_RANGE[1]:
            return self.integer(host)
        if isinstance(example, np.generic) and not dtypes.is_supported(example.dtype):
            return self.guards.pin(host)
        return TracedScalar.from_host(host)

    def items(self, term: Term, example: Sequence[object]) -> tuple[Staged, ...]:
        label = self.label(term)
        limit = min(
            thresholds.CONTAINER_ITEMS, self.trace.experience.unroll_limit // 4
        )  # Each item takes a few operations.
        if len(example) > limit:
            self.guards.require(applied(len, term), AT_LEAST, limit + 1)
            raise refusal(f"`{label}` has more than {limit} items.", "Pass it as an array.")
        self.guards.require(applied(len, term), EQUALS, len(example))
        self.trace.count_items(len(example), label)
        return tuple(self.read(term.item(i), item, f"{label}[{i}]") for i, item in enumerate(example))

    def _tuple(self, term: Term, example: tuple[object, ...]) -> Staged:
        if type(example) is not tuple and not is_plain_named_tuple(type(example)):
            return self._unsupported(term, f"of type {type(example).__name__}")
        imported = tuple.__new__(type(example), self.items(term, example))
        self.imported.setdefault(id(imported), imported)  # This keeps its id from being reused.
        self.terms[id(imported)] = term
        return imported

    def _set(self, term: Term, example: set[object]) -> Staged:
        if not all(isinstance(item, (*BY_EQUALITY, *BY_IDENTITY, *NUMBERS, type)) for item in example):
            return self._unsupported(term, "a set of objects")
        self.require_members(term, list(example))
        return self.once(term, example, lambda: example)

    def _bound_call(self, term: Term, example: Any) -> Staged:
        def part(attribute: str, label: str = "") -> Any:
            return self.read(term.attribute(attribute), getattr(example, attribute), label)

        if type(example) is functools.partial:
            given = term.attribute("keywords")
            self.guards.require(applied(list, given), EQUALS, list(example.keywords))
            keywords = {key: self.read(given.item(key), value) for key, value in example.keywords.items()}
            return BoundCall.of(part("func"), *part("args"), **keywords)
        if isinstance(example.__self__, (np.random.Generator, np.random.RandomState, random.Random)):
            self.guards.require(term.attribute("__name__"), EQUALS, example.__name__)
            receiver = part("__self__")
            found = (model(receiver, example.__name__) for model in METHOD_MODELS)
            return next(filter(None, found), None) or self.constant(term, example)
        if type(example) is types.MethodType:
            return BoundCall.of(part("__func__"), part("__self__", "self"))
        unbound = getattr(type(example.__self__), example.__name__, None)
        if isinstance(unbound, types.MethodDescriptorType):
            self.guards.require(term.attribute("__name__"), EQUALS, example.__name__)
            return BoundCall.of(unbound, part("__self__"))
        return self.constant(term, example)

    def _unsupported(self, term: Term, what: str) -> Unsupported:
        return Unsupported(Reason(f"`{self.label(term)}` is {what}, which compiled code cannot use.", term))

    def _mutable(self, term: Term, example: object) -> Staged:
        kind = type(example)
        if isinstance(example, np.ndarray) and kind in (np.ndarray, np.memmap, np.recarray):
            is_usual = example.dtype.kind not in "mMV" or dtypes.is_supported(example.dtype)
            return self._array(term, example) if is_usual else self._unusual(term, example)
        table.load_deferred()
        if kind in self.importers:
            return self.importers[kind](self, term, example)
        if type(example) is list:
            made = ListValue([UNREAD], term, example)
            made.contents.load = functools.partial(self.items, term, example)
            return made
        if isinstance(example, dict) and kind in (dict, OrderedDict):
            return self._dict(term, example)
        if type(example) is types.FunctionType:
            return self._function(term, example)
        if isinstance(example, (np.ndarray, np.generic, list, dict, set, int, float, complex, str, *_INDIRECT)):
            return self._unsupported(term, f"of type {kind.__name__}")
        return ObjectValue(kind, term, example, self._attribute_loader(term, example))

    def _unusual(self, term: Term, example: Any) -> Staged:
        """Dates, durations or records."""
        self.guards.require(term.attribute("dtype"), EQUALS, example.dtype)
        found = self.importers[np.dtype(example.dtype.char).type](self, term, example)
        return self._unsupported(term, f"of dtype {example.dtype}") if found is NotImplemented else found

    def _dict(self, term: Term, example: Mapping, is_namespace: bool = False) -> DictValue:
        def load(key: Hashable) -> Staged:
            return self._entry(term, example, key, str(key) if is_namespace else f"{self.label(term)}[{key!r}]")

        return (OrderedDictValue if type(example) is OrderedDict else DictValue)(term, example, load)

    def _entry(self, term: Term, example: Mapping, key: Hashable, label: str) -> Staged:
        if key not in example:
            self.guards.require(term, LACKS, key)
            return MISSING
        return self.read(term.item(key), example[key], label)

    def namespace(self, example: dict[str, object]) -> DictValue:
        """The globals of a module."""
        self.guards.labels[term := constant(example)] = "globals()"
        return self.once(term, example, lambda: self._dict(term, example, is_namespace=True))

    def class_attributes(self, cls: type) -> ObjectValue:
        term = constant(cls)
        return self.once(term, cls, lambda: ObjectValue(type(cls), term, cls, self._attribute_loader(term, cls)))

    def _attribute_loader(self, term: Term, example: object) -> Callable[[str], Staged]:
        """Reads an object's own storage, and so never runs the user's code."""
        has_dictionary = type(example).__dictoffset__ and not isinstance(example, TypeVar)  # whose own is hidden
        own = vars(example) if has_dictionary else None
        # A class's `__dict__` is a live view that is made anew for each read, so the guards keep one.
        storage = constant(own) if isinstance(example, type) and not term.function else term.attribute("__dict__")

        def load(key: str) -> Staged:
            label, member = f"{self.label(term)}.{key}", getattr(type(example), key, None)
            if isinstance(member, types.MemberDescriptorType):
                reader, value = applied(_read_member, member, term), _read_member(member, example)
                return self.constant(reader, value) if value is MISSING else self.read(reader, value, label)
            if own is None:
                return MISSING
            self.guards.bind(storage, f"{self.label(term)}.__dict__")
            if isinstance(example, type) and isinstance(own.get(key), DESCRIPTORS):
                return self.constant(self.guards.bind(storage.item(key), label), own[key])
            return self._entry(storage, own, key, label)

        return load

    def _function(self, term: Term, example: types.FunctionType) -> Function:
        code = example.__code__
        self.guards.labels[term] = example.__name__
        if not is_own_function(example):
            self.constant(term.attribute("__code__"), code)
            self.constant(term.attribute("__globals__"), example.__globals__)

        @functools.cache
        def enclosing(variable: str) -> Slot | None:
            if variable not in code.co_freevars:
                return None
            index = code.co_freevars.index(variable)
            cell = (example.__closure__ or ())[index]
            return self._closure_cell(term.attribute("__closure__").item(index), cell, variable)

        def default(parameter: str) -> Staged:
            positional = code.co_varnames[: code.co_argcount]
            if parameter in positional:
                index = positional.index(parameter) - len(positional)
                if -index <= len(defaults := example.__defaults__ or ()):
                    return self.read(term.attribute("__defaults__").item(index), defaults[index], parameter)
            elif parameter in (keywords := example.__kwdefaults__ or {}):
                return self.read(term.attribute("__kwdefaults__").item(parameter), keywords[parameter], parameter)
            return MISSING

        environment = Environment(code.co_filename, self.namespace(example.__globals__), enclosing)
        syntax = functools.partial(source.syntax_of, code, example.__globals__)
        load = self._attribute_loader(term, example)
        return Function(code.co_name, syntax, environment, default, term=term, example=example, load=load)

    def _closure_cell(self, term: Term, cell: types.CellType, variable: str) -> Slot:
        self.guards.bind(term, variable)

        def load() -> Staged:
            if cell == types.CellType():
                self.guards.require(term, EQUALS, types.CellType())
                return MISSING
            return self.read(term.attribute("cell_contents"), cell.cell_contents, variable)

        return self.once(term, cell, lambda: self.closure_cells.setdefault(term, LazySlot(load)))

    def new_cell(self, type: Type, label: str, origin: object) -> Cell:
        cell = Cell(self.trace.graph.add_param(type, label), OUTSIDE)
        cell.error_at_birth, cell.origin = self.trace.no_error, origin
        self.cells.append(cell)
        return cell

    def _array(self, term: Term, example: np.ndarray) -> Staged:
        dtype = dtypes.native(example.dtype)
        self.guards.require(term.attribute("dtype"), EQUALS, example.dtype)
        if not dtypes.is_supported(dtype):
            return self._unsupported(term, f"an array of dtype {dtype}")
        self.trace.has_swapped_input |= not example.dtype.isnative
        span = next((span for span in self.spans if any(example is other for other in span.examples)), None)
        bounds, lengths = self.extent(term, example.shape, span is None and example.dtype.isnative)
        record = ArrayInput(term, example, None, bounds if lengths else None)  # type: ignore[arg-type]
        if lengths:
            layout = layouts.stretched(example, bounds)
            self.guards.require(applied(layouts.stretched, term, bounds), EQUALS, layout)
        else:
            layout = layouts.canonical(example)
            same_layout = None if span else guard(applied(layouts.canonical, term), EQUALS, layout)
            self.guards.require(term.attribute("shape"), EQUALS, example.shape)
            self.guards.require(term.attribute("strides"), EQUALS, example.strides, same_layout)
        if span:
            cell, path = self._span_view(span, record, dtype)
        else:
            cell, path = self.new_cell(Type(bounds, dtype), self.label(term), record), ()
        record.array = TracedArray(cell, path, layout, lengths, example.flags.writeable)
        record.array.born = OUTSIDE
        self.arrays.append(record)
        return record.array

    def extent(self, term: Term, shape: Shape, may_stretch: bool) -> tuple[Shape, Lengths]:
        """The bounds of an array of the caller's. If it has lengths, this has guarded its shape."""
        label, sizes = self.label(term), term.attribute("shape")
        may_stretch = may_stretch and 0 < math.prod(shape) <= thresholds.LARGEST_ELASTIC
        hosts = [Host(sizes.item(axis), size, f"{label}.shape[{axis}]") for axis, size in enumerate(shape)]
        lengths = tuple(self.trace.elastic.of_axis((label, k), host, may_stretch) for k, host in enumerate(hosts))
        if all(length is None for length in lengths):
            return shape, ()
        self.guards.require(applied(len, sizes), EQUALS, len(shape))
        for host in (host for host, length in zip(hosts, lengths, strict=True) if length is None):
            self.guards.require(host.term, EQUALS, host.example)
        return tuple(n if x is None else interval_of(x)[1] for n, x in zip(shape, lengths, strict=True)), lengths

    def _span_view(self, span: Span, record: ArrayInput, dtype: np.dtype) -> tuple[Cell, Path]:
        example, label = record.example, self.label(record.term)
        if span.members:
            cell = span.members[0].array.cell
        else:
            size = sum(high - low for low, high in map(np.lib.array_utils.byte_bounds, span.examples)) // dtype.itemsize
            cell = self.new_cell(Type((size,), dtype), f"memory of {label}", span)
        span.members.append(record)
        record.offset = self.trace.graph.add_param(Type((), dtypes.INT64), f"offset of {label}")
        steps = tuple((stride // example.itemsize,) for stride in example.strides)
        return cell, (Window(cell.slot.value.shape, (record.offset,), steps, example.shape),)


def _read_member(member: types.MemberDescriptorType, instance: object) -> object:
    try:
        return member.__get__(instance)
    except AttributeError:
        return MISSING
