"""Describes what a finished trace gives and changes, in terms of the results of its graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numhlo.api import results
from numhlo.api.exporting import constants
from numhlo.api.exporting.recording import Arguments
from numhlo.errors import TraceError
from numhlo.ir import Value
from numhlo.staging import calls
from numhlo.staging.containers import DictValue, Entries, Key, ListValue, ObjectValue
from numhlo.staging.frames import Function
from numhlo.staging.growth import Appended
from numhlo.staging.merging import alternatives
from numhlo.staging.objects import MISSING, UNREAD, Choice, ExceptionValue, Mutable, Record, Text
from numhlo.tracer.cells import Cell
from numhlo.tracer.state import DEAD, OUTSIDE, refusal
from numhlo.tracer.values import TracedArray, TracedScalar
from numhlo.tracer.windows import Window

Described = dict[str, Any]
_FORMATTER_NAMES = {function: name for name, function in constants.FORMATTERS.items()}


class Outcomes:
    """`inputs` gives the position among the graph's parameters of each cell that came from outside.

    What has an identity goes in `objects`, and is referred to by its position there.
    """

    def __init__(self, arguments: Arguments, inputs: dict[Cell, int], roots: Sequence[Any]) -> None:
        self.arguments, self.inputs = arguments, inputs
        self.outputs: dict[Value, int] = {}
        self.objects: list[Described] = []
        self._places: dict[int, tuple[Any, int]] = {}
        self._holders: dict[Cell, set[int]] = {}
        for array in results._arrays_in(roots, set()):
            for _, option in alternatives(array, OUTSIDE):
                for cell in (option.cell, *option.cell.behind):
                    self._holders.setdefault(cell, set()).add(id(array))

    def output(self, value: Value) -> int:
        return self.outputs.setdefault(value, len(self.outputs))

    def describe(self, value: Any) -> Described:
        if id(value) in self.arguments.ids:
            return {"kind": "argument", "id": self.arguments.ids[id(value)]}
        match value:
            case TracedScalar():
                return {"kind": "number", "output": self.output(value.value), "python": bool(value.python)}
            case TracedArray():
                return self._once(value, self._array)
            case Choice():
                return self._choice([(when, self.describe(option)) for when, option in value.options])
            case tuple():
                named = {"fields": value._fields, **self._class(type(value))} if hasattr(value, "_fields") else {}
                return {"kind": "tuple", "items": self._each(value), **named}
            case Text() if value.tag in _FORMATTER_NAMES:
                return {"kind": "text", "formatter": _FORMATTER_NAMES[value.tag], "items": self._each(value.parts)}
            case ExceptionValue():
                return {"kind": "exception", "class": constants.lineage_of(value.tag), "items": self._each(value.parts)}
            case ListValue() | DictValue() | ObjectValue() if value.example is None and not isinstance(value, Function):
                return self._once(value, self._container)
            case Mutable() if value.name and not isinstance(value, Function):
                label = self.arguments.recorder.guards.labels[value.name]
                raise refusal(
                    f"An exported function cannot hand out `{label}`, which it captures.", "Make it an argument."
                )
            case Appended():
                cause = "An exported function cannot hand out a list that a long loop appends to."
                raise refusal(cause, "Convert it with `np.array`.")
            case Mutable() | Record():
                raise calls.unsupported(value, "In an exported function, returning or storing")
        if value is UNREAD or value is MISSING:
            return {"kind": "unchanged" if value is UNREAD else "deleted"}
        try:
            stored = constants.encode(None if value is DEAD else value.key if type(value) is Key else value)
            constants.decode(stored)
        except constants.NotConstant as error:
            raise refusal(f"An exported function cannot return or store {error}.") from None
        return {"kind": "constant", "value": stored}

    def changes(self, target: Mutable) -> Any:
        """The final items of a list, or the keys that were written with their final values."""
        if isinstance(target, ListValue):
            return self.describe(results.final_value(target.contents))
        assert isinstance(target, Entries)
        return [[self.describe(key)["value"], self.describe(value)] for key, value in results.changed_entries(target)]

    def _each(self, values: Sequence[Any]) -> list[Described]:
        return [self.describe(value) for value in values]

    def _choice(self, options: Sequence[tuple[Value, Described]]) -> Described:
        if len(options) == 1:
            return options[0][1]
        return {"kind": "choice", "options": [[self.output(when), option] for when, option in options]}

    def _class(self, cls: type) -> Described:
        return {"class": constants.name_of(cls), "class_of": self.arguments.classes.get(cls)}

    def _once(self, value: Any, describe: Any) -> Described:
        if id(value) not in self._places:
            self._places[id(value)] = value, len(self.objects)
            self.objects.append(described := {})
            described.update(describe(value))
        return {"kind": "shared", "object": self._places[id(value)][1]}

    def _container(self, value: Any) -> Described:
        if isinstance(value, ListValue):
            return {"kind": "list", "items": self.changes(value)}
        if isinstance(value, DictValue):
            return {"kind": "dict", "ordered": value.stands_for is not dict, "items": self.changes(value)}
        return {"kind": "object", **self._class(value.stands_for), "items": self.changes(value)}

    def _is_seen_elsewhere(self, cell: Cell) -> bool:
        return cell.origin is not None or len(self._holders.get(cell, ())) > 1

    def _array(self, array: TracedArray) -> Described:
        options = list(alternatives(array, OUTSIDE))
        if any(self._is_seen_elsewhere(cell) for _, option in options for cell in option.cell.behind):
            raise _may_be_a_view()
        if not any(self._is_seen_elsewhere(option.cell) for _, option in options):
            lengths = [None if length is None else self.output(length) for length in array.lengths]
            return {
                "kind": "array",
                "output": self.output(array.padded),
                "lengths": lengths,
                "writeable": array.writeable,
            }
        return self._choice([(when, self._view(x) if x is array else self.describe(x)) for when, x in options])

    def _view(self, array: TracedArray) -> Described:
        def whole(cell: Cell) -> Described:
            if cell.origin is not None:
                return {"kind": "input", "input": self.inputs[cell]}
            return {"kind": "array", "output": self.output(cell.read((), ())), "lengths": [], "writeable": True}

        def place(index: Any) -> Any:
            return {"output": self.output(index)} if isinstance(index, Value) else index

        base, is_whole = self._once(array.cell, whole), not array.path and not array.lengths and array.writeable
        if is_whole and (array.cell.origin is None or getattr(array.cell.origin, "array", array) is array):
            return base
        windows = [
            {"source": each.source, "starts": list(map(place, each.starts)), "steps": each.steps, "shape": each.shape}
            for each in array.path or (Window.whole(array.bounds),)
        ]
        lengths = [None if length is None else self.output(length) for length in array.lengths]
        return {"kind": "view", "of": base, "windows": windows, "lengths": lengths, "writeable": array.writeable}


def _may_be_a_view() -> TraceError:
    cause = "A result shares memory with an argument or another result, in a way that a file cannot record."
    return refusal(cause, "Return a `.copy()`.")
