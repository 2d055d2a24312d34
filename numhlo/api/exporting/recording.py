"""Reads the caller's state for a trace that will have no guard code, and says what it read of the arguments."""

from __future__ import annotations

import ast
import hashlib
import inspect
import operator
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from numhlo import trees
from numhlo.api.exporting import constants, signatures
from numhlo.arrays.array import Array
from numhlo.errors import TraceError
from numhlo.ir import Type, Value, dtypes
from numhlo.ir.graph import Shape
from numhlo.ir.intervals import contains
from numhlo.staging import source
from numhlo.staging.values.containers import DictValue, Entries, ListValue, ObjectValue
from numhlo.staging.values.frames import Function
from numhlo.staging.values.objects import MISSING, UNREAD, Mutable, Record, Unsupported
from numhlo.staging.values.outside import Outside
from numhlo.staging.values.structure import Staged
from numhlo.tracer.guards import INT64_RANGE, PYTHON_DTYPES, Host
from numhlo.tracer.state import refusal
from numhlo.tracer.terms import ARGS, KWARGS, Term
from numhlo.tracer.values import TracedArray, TracedScalar


@dataclass
class Specialisation:
    """What a trace assumes of its arguments beyond their shapes and types."""

    numbers: set[str] = field(default_factory=set)  # the labels of those whose values are fixed
    layout: Callable[[Shape], Shape] | None = None  # gives each array other strides than its example's


class Recorder(Outside):
    """Numbers among the arguments are parameters, so their arithmetic is in the graph. Captured ones are constants."""

    def __init__(self, outside: Outside, specialisation: Specialisation) -> None:
        super().__init__(outside.trace, outside.spans)
        self.specialisation = specialisation
        self.reads: dict[Term, Staged] = {}
        self.items_read: dict[Term | None, dict[int, Staged]] = {}  # by the term of a sequence
        self.numbers: dict[Value, Host] = {}

    def read(self, term: Term, example: object, label: str = "") -> Staged:
        if not isinstance(self.reads.get(term), TracedScalar):
            self.reads[term] = super().read(term, example, label)
        if term.function is operator.getitem and type(index := term.operands[1].value) is int:
            self.items_read.setdefault(term.operands[0], {})[index] = self.reads[term]
        return self.reads[term]

    def methods_used(self, cls: type) -> dict[str, list[str | None]]:
        owners = [self.imported[id(base)] for base in cls.__mro__ if id(base) in self.imported]
        names = {name for owner in owners for name in owner.entries} - {"__init__", "__post_init__"}
        found = {name: method_of(cls, name) for name in sorted(names)}
        return {name: identify(x) for name, x in found.items() if isinstance(x, types.FunctionType)}

    def integer(self, host: Host) -> object:
        return self.guards.pin(host)

    def _number(self, host: Host) -> Staged:
        example, kind = host.example, type(host.example)
        dtype = PYTHON_DTYPES.get(kind) or example.dtype
        fits = dtypes.is_supported(dtype) and (kind is not int or contains(INT64_RANGE, (example, example)))
        if not is_argument(host.term) or host.label in self.specialisation.numbers or not fits:
            return example
        param = self.trace.graph.add_param(Type((), dtype), host.label)
        self.numbers[param] = self.guards.scalar_inputs[param] = host  # which lets a shape pin it
        return TracedScalar(param, kind if kind in PYTHON_DTYPES else None)

    def _array(self, term: Term, example: np.ndarray) -> Staged:
        array = super()._array(term, example)
        if isinstance(array, TracedArray) and self.specialisation.layout and is_argument(term):
            array.layout = self.specialisation.layout(array.bounds)
        return array


def is_argument(term: Term) -> bool:
    """Whether it gives an argument, or anything that was reached from one other than a function's default."""
    if term.attribute_name in ("__defaults__", "__kwdefaults__"):
        return False
    return term in (ARGS, KWARGS) or any(map(is_argument, term.operands))


class ArgumentSurvey:
    """Describes what a finished trace read of its arguments. An argument fits if it agrees with that."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.params: list[Value] = []
        self.ids: dict[int, int] = {}  # of the arrays, tuples and mutable values, by their `id`
        self.classes: dict[type, int] = {}  # the first value of each class
        self._surveyed = recorder.guards.inspected(len, list)
        self.layouts: dict[str, Any] = {}  # by position among the parameters
        exact = (guard.subject for guard in recorder.guards.guards() if guard.otherwise is None)
        self.reads_strides = any(subject.attribute_name == "strides" for subject in exact)

    def is_surveyed(self, value: Mutable) -> bool:
        """Whether the trace depends on its length, or on which keys it has."""
        return value.term in self._surveyed

    def describe(self, value: Any, label: str) -> dict[str, Any]:
        if isinstance(value, TracedScalar):
            position = self._new_input(value.value)
            return {"kind": "number", "type": value.type.__name__, "python": bool(value.python), "input": position}
        if isinstance(value, Unsupported):  # nothing has looked at it
            return {"kind": "unread"}
        if isinstance(value, Function):
            known_by = {"source": fingerprint(value, label), "defaults": defaults_of(value.example)}
            return {"kind": "function", **known_by, "digest": digest_of_defaults(value.example)}
        if not isinstance(value, (TracedArray, tuple, Mutable)):
            try:
                return {"kind": "constant", "value": constants.encode(value)}
            except constants.NotConstant:
                what = "a bound callable" if isinstance(value, Record) else f"a `{type(value).__name__}`"
                raise _cannot_describe(label, what) from None
        if id(value) in self.ids and not isinstance(value, tuple):
            return {"kind": "same", "as": self.ids[id(value)]}
        number = self.ids.setdefault(id(value), len(self.ids))
        if not isinstance(value, TracedArray):
            self.classes.setdefault(value.stands_for if isinstance(value, Mutable) else type(value), number)
        return {**self._structure(value, label), "id": number}

    def _new_input(self, param: Value) -> int:
        self.params.append(param)
        return len(self.params) - 1

    def _structure(self, value: Any, label: str) -> dict[str, Any]:
        if isinstance(value, TracedArray):
            position = self._new_input(value.cell.initial)
            self.layouts[str(position)] = value.layout
            return {"kind": "array", "dtype": value.dtype.name, "shape": value.bounds, "input": position}
        if isinstance(value, tuple):
            items = [self.describe(item, f"{label}[{index}]") for index, item in enumerate(value)]
            return {"kind": "tuple", "fields": getattr(value, "_fields", None), "items": items}
        if isinstance(value, ListValue):
            read = sorted(self.recorder.items_read.get(value.term, {}).items())
            items = [[index, self.describe(item, f"{label}[{index}]")] for index, item in read]  # type: ignore[misc]
            return {"kind": "list", "length": len(value.example) if self.is_surveyed(value) else None, "items": items}
        return self._entries(value, label)

    def _entries(self, value: Entries, label: str) -> dict[str, Any]:
        is_dict = isinstance(value, DictValue)
        read = {key: x for key, slot in value.entries.items() if (x := getattr(slot, "initial", UNREAD)) is not UNREAD}
        present = value.example if is_dict else trees.attributes(value.example)
        labels = {key: f"{label}[{key!r}]" if is_dict else f"{label}.{key}" for key in present if key in read}
        try:
            described: dict[str, object] = {
                "kind": "dict" if is_dict else "object",
                "keys": list(map(constants.encode, present)) if self.is_surveyed(value) else None,
                "items": [[constants.encode(key), self.describe(read[key], labels[key])] for key in labels],
                "absent": [constants.encode(key) for key, item in read.items() if item is MISSING],
            }
        except constants.NotConstant as error:
            raise _cannot_describe(label, f"keyed by {error}") from None
        if isinstance(value, ObjectValue):
            inherited = {key: getattr(value.stands_for, key, MISSING) for key, item in read.items() if item is MISSING}
            described["inherited"] = {key: constants.encode(x) for key, x in inherited.items() if is_setting(x)}
            described["methods"] = self.recorder.methods_used(value.stands_for)
        return described


def is_setting(value: object) -> bool:
    """Whether an attribute of a class is a plain value, which an object that stands in for its instances must share."""
    return value is None or type(value) in (*PYTHON_DTYPES, str)


def fingerprint(function: Function, label: str) -> str:
    """A function among the arguments is known by its source."""
    if function.example is None or function.example.__closure__:
        raise _cannot_describe(label, "a closure")
    name, digest = identify(function.example)
    return digest or name or ""


def defaults_of(function: types.FunctionType) -> list[Any]:
    """The source does not show their values, as in `lambda x, k=k: x * k`. Any but a plain one counts as captured."""
    return [constants.encode(x) if signatures.is_plain(x) else {"captured": True} for x in _defaults(function)]


def digest_of_defaults(function: types.FunctionType) -> str:
    """Of the arrays and plain values within them. The file holds those, so a function with others must not pass."""
    digest = hashlib.sha256()
    for path, leaf in trees.leaves(_defaults(function)):
        if isinstance(leaf, (np.ndarray, Array)) and dtypes.is_supported(leaf.dtype):
            digest.update(f"{path} {leaf.dtype.name} {leaf.shape}".encode() + leaf.tobytes())
        elif signatures.is_plain(leaf):
            digest.update(f"{path} {constants.encode(leaf)}".encode())
    return digest.hexdigest()


def _defaults(function: types.FunctionType) -> list[object]:
    return [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]


def method_of(cls: type, name: str) -> object:
    found: Any = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), MISSING)
    found = found.fget if isinstance(found, property) else found
    return found.__func__ if isinstance(found, (staticmethod, classmethod)) else inspect.unwrap(found)


def identify(function: types.FunctionType) -> list[str | None]:
    """Its name, and a digest of its source. numhlo's own functions keep their meaning from version to version."""
    if source.is_own(function.__globals__.get("__name__")):
        return [f"numhlo:{function.__qualname__}", None]
    try:
        text = ast.unparse(source.syntax_of(function.__code__, function.__globals__))
    except TraceError:
        return [function.__qualname__, None]
    return [function.__qualname__, hashlib.sha256(text.encode()).hexdigest()]


def _cannot_describe(label: str, what: str) -> TraceError:
    cause = f"The argument `{label}` is {what}, which an exported function cannot recognise."
    return refusal(cause, "Export a function that captures it, such as a `functools.partial`.")
