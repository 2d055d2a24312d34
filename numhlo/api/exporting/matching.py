"""Checks the arguments of a loaded function against what its program was specialised on, and finds its inputs."""

from __future__ import annotations

import collections
import itertools
import types
from typing import Any

from numhlo.api.exporting import constants
from numhlo.api.exporting.recording import defaults_of, digest_of_defaults, fingerprint, identify, is_setting, method_of
from numhlo.errors import TraceError
from numhlo.ir import Type
from numhlo.staging.context import current_staging
from numhlo.staging.control.merging import narrow
from numhlo.staging.models import dicts, lists
from numhlo.staging.values.containers import DictValue, ListValue, ObjectValue
from numhlo.staging.values.frames import Function
from numhlo.staging.values.objects import MISSING, Choice, Mutable, Record, Unsupported, type_of
from numhlo.staging.values.structure import Staged
from numhlo.tracer.guards import EQUALS, PYTHON_DTYPES
from numhlo.tracer.state import refusal
from numhlo.tracer.terms import applied
from numhlo.tracer.values import NUMBERS, TracedArray, TracedScalar, as_operand, concrete

Described = dict[str, Any]


class Matcher:
    def __init__(self, name: str, layouts: dict[str, list[int]]) -> None:
        self.name, self._layouts = name, layouts
        self.inputs: dict[int, Any] = {}  # tracers, by position among the program's parameters
        self.found: dict[int, Any] = {}  # the arrays, tuples and mutable values, by the file's numbers for them
        self._labels: dict[int, tuple[str, str]] = {}  # for each of those: its own, and its argument's
        self._argument = ""

    def argument(self, described: Described, value: Staged, label: str) -> None:
        self._argument = label
        self._match(described, value, label)

    def require_apart(self, written: set[int], identity: str | None) -> None:
        """The program takes for granted that these are distinct, as they were when it was exported."""
        sharing: dict[int, list[int]] = {}
        for number, value in self.found.items():
            for memory in _memories(value):
                sharing.setdefault(id(memory), []).append(number)
        for a, b in (pair for group in sharing.values() for pair in itertools.combinations(group, 2)):
            (first, first_argument), (second, second_argument) = self._labels[a], self._labels[b]
            matters = identity == "anywhere" or (identity and first_argument == second_argument)
            if a in written or b in written or (matters and self.found[a] is self.found[b]):
                cause = f"`{self.name}` was exported for separate `{first}` and `{second}`, but they share memory."
                raise refusal(cause, "Pass a copy.")
        if identity:  # the usual guards keep apart only what is written
            self._guard_identity(across_arguments=identity == "anywhere")

    def _guard_identity(self, across_arguments: bool) -> None:
        outside, groups = current_staging().outside, collections.defaultdict(list)
        for number, value in self.found.items():
            groups[across_arguments or self._labels[number][1]].append(value)
        for members in groups.values():
            outside.require_distinct(members)

    def differs(self, label: str, wanted: str, given: str) -> TraceError:
        cause = f"`{self.name}` was exported with {wanted} for `{label}`, but is given {given}."
        return refusal(cause, "Pass what it was exported for, or export it again with these arguments.")

    def _require(self, holds: Staged, label: str, wanted: str, value: Staged) -> None:
        if not holds:
            raise self.differs(label, wanted, _shown(value))

    def _match(self, described: Described, value: Staged, label: str) -> None:
        value = narrow(value)
        if isinstance(value, Unsupported) and described["kind"] != "unread":
            raise value.refusal()
        if "id" in described:
            self.found[described["id"]], self._labels[described["id"]] = value, (label, self._argument)
        getattr(self, f"_match_{described['kind']}")(described, value, label)

    def _match_unread(self, described: Described, value: Staged, label: str) -> None:
        pass

    def _match_same(self, described: Described, value: Staged, label: str) -> None:
        if value is not self.found[described["as"]]:
            raise self.differs(label, f"the very object `{self._labels[described['as']][0]}`", "another")

    def _match_number(self, described: Described, value: Staged, label: str) -> None:
        kind = type_of(value) if isinstance(value, (TracedScalar, *NUMBERS)) else None
        fits = kind and (kind.__name__, kind in PYTHON_DTYPES) == (described["type"], described["python"])
        self._require(fits, label, f"a {'Python' if described['python'] else 'NumPy'} {described['type']}", value)
        self.inputs[described["input"]] = as_operand(value)

    def _match_constant(self, described: Described, value: Staged, label: str) -> None:
        if isinstance(value, TracedScalar):
            value = concrete(value, f"`{label}`, on which `{self.name}` was specialised,")
        self._require(_encoded(value) == described["value"], label, constants.shown(described["value"]), value)

    def _match_function(self, described: Described, value: Any, label: str) -> None:
        fits = isinstance(value, Function) and fingerprint(value, label) == described["source"]
        if not fits:
            raise self.differs(label, "one function", "something else, or another version of it")
        for key, read in (("defaults", defaults_of), ("digest", digest_of_defaults)):
            if described.get("defaults") and key in described:  # older files lack them
                if read(value.example) != described[key]:
                    raise self.differs(label, "one function", "one with other defaults")
                current_staging().guards.require(applied(read, value.term), EQUALS, described[key])

    def _match_array(self, described: Described, value: Any, label: str) -> None:
        type = Type(tuple(described["shape"]), constants.dtype(described["dtype"]))
        fits = isinstance(value, TracedArray) and (value.unpadded().bounds, value.dtype) == type
        self._require(fits, label, f"an array {type}", value)
        if (layout := self._layouts.get(str(described["input"]))) is not None and value.layout != tuple(layout):
            raise self.differs(label, f"strides of {tuple(layout)} elements", f"strides of {value.layout}")
        self.inputs[described["input"]] = value.unpadded()

    def _match_tuple(self, described: Described, value: Any, label: str) -> None:
        fields, items = described["fields"], described["items"]
        fits = isinstance(value, tuple) and len(value) == len(items)
        self._require(fits, label, f"a tuple of {len(items)}", value)
        if fields and (given := list(getattr(value, "_fields", None) or fields)) != fields:
            raise self.differs(label, f"the fields {fields}", str(given))
        for index, item in enumerate(items):
            self._match(item, value[index], f"{label}[{index}]")

    def _match_list(self, described: Described, value: Staged, label: str) -> None:
        self._require(isinstance(value, ListValue), label, "a list", value)
        if described["length"] is None and not described["items"]:
            return  # it is only appended to
        items, length = lists.fixed_items(value), described["length"]
        has_every_item = all(-len(items) <= index < len(items) for index, _ in described["items"])
        if length not in (None, len(items)) or not has_every_item:
            wanted = "a longer list" if length is None else f"a list of {length}"
            raise self.differs(label, wanted, f"a list of {len(items)}")
        for index, item in described["items"]:
            self._match(item, items[index], f"{label}[{index}]")

    def _match_dict(self, described: Described, value: Any, label: str) -> None:
        self._require(isinstance(value, DictValue), label, "a dictionary", value)
        if described["keys"] is not None and list(map(_encoded, keys := dicts.keys(value))) != described["keys"]:
            wanted = ", ".join(map(constants.shown, described["keys"]))
            raise self.differs(label, f"the keys [{wanted}], in that order,", str(keys))
        self._match_entries(described, value, lambda key: f"{label}[{key!r}]")

    def _match_object(self, described: Described, value: Any, label: str) -> None:
        self._require(isinstance(value, ObjectValue), label, "an object with attributes", value)
        if described["keys"] is not None:
            names = dicts.keys(dicts.of_attributes(value))
            if set(names) != set(described["keys"]):
                raise self.differs(label, f"the attributes {described['keys']}", str(names))
        for name, (title, digest) in described["methods"].items():
            method = method_of(value.stands_for, name)
            own_title, own_digest = identify(method) if isinstance(method, types.FunctionType) else (None, None)
            if method is not MISSING and (own_digest != digest if own_digest and digest else own_title != title):
                raise self.differs(label, f"the method `{title}`", f"{_shown(value)}, whose `{name}` is different")
        inherited = described["inherited"]
        for name, setting in inherited.items():
            own = value.slot(name).get()
            given = getattr(value.stands_for, name, MISSING) if own is MISSING else own
            if own is not MISSING or is_setting(given):
                self._match_constant({"value": setting}, given, f"{label}.{name}")
        absent = [name for name in described["absent"] if name not in inherited]
        self._match_entries(described | {"absent": absent}, value, lambda name: f"{label}.{name}")

    def _match_entries(self, described: Described, value: Any, label_of: Any) -> None:
        for key, item in described["items"]:
            self._match(item, value.slot(key := constants.decode(key)).get(), label_of(key))
        for key in map(constants.decode, described["absent"]):
            self._require((item := value.slot(key).get()) is MISSING, label_of(key), "nothing", item)


def _memories(value: Staged) -> Any:
    """What a write to this value may change."""
    if isinstance(value, TracedArray):
        return value.cell.sources
    return [value] if isinstance(value, Mutable) else []


def _encoded(value: Staged) -> Staged:
    try:
        return MISSING if isinstance(value, (TracedArray, Mutable, Record, Choice)) else constants.encode(value)
    except constants.NotConstant:
        return MISSING


def _shown(value: Staged) -> str:
    if value is MISSING or type(value) is Choice:
        return "nothing" if value is MISSING else "a value whose type depends on the data"
    if isinstance(value, TracedArray):
        return f"an array {Type(value.bounds, value.dtype)}"
    if isinstance(value, TracedScalar):
        return f"a {'Python' if value.python else 'NumPy'} {value.type.__name__}"
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    stored = _encoded(value)
    return f"a `{type_of(value).__name__}`" if stored is MISSING else constants.shown(stored)
