"""Renders a result plan as the JSON of an exported file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numhlo.api.exporting import constants
from numhlo.api.exporting.recording import ArgumentSurvey
from numhlo.ir import Value
from numhlo.program.plan import (
    Built,
    Change,
    Container,
    Converted,
    Either,
    Fresh,
    Given,
    Leaf,
    Once,
    Plan,
    Planner,
    ViewOf,
    Whole,
    held_in,
)
from numhlo.staging.context import current_staging
from numhlo.staging.control.growth import Appended
from numhlo.staging.values.containers import DictValue, ListValue
from numhlo.staging.values.frames import Function
from numhlo.staging.values.objects import MISSING, UNREAD, ExceptionValue, Mutable, Text
from numhlo.staging.values.structure import Staged
from numhlo.tracer.cells import Cell
from numhlo.tracer.state import refusal
from numhlo.tracer.values import TracedArray, TracedScalar
from numhlo.tracer.windows import Window

Described = dict[str, Any]
_FORMATTER_NAMES = {function: name for name, function in constants.FORMATTERS.items()}


class Outcomes:
    """`inputs` gives the position among the graph's parameters of each cell that came from outside.

    What has an identity goes in `objects`, and is referred to by its position there.
    """

    def __init__(self, arguments: ArgumentSurvey, inputs: dict[Cell, int], roots: Sequence[Staged]) -> None:
        if any(isinstance(each, Appended) for each in held_in(roots)):
            cause = "An exported function cannot hand out a list that a long loop appends to."
            raise refusal(cause, "Convert it with `np.array`.")
        self.arguments, self.inputs = arguments, inputs
        self.outputs: dict[Value, int] = {}
        self.objects: list[Described] = []
        self._places: dict[Once | Container, int] = {}
        self._planner = Planner(current_staging(), roots, is_given=self._is_argument)

    def _is_argument(self, value: Staged) -> bool:
        if id(value) not in self.arguments.ids and isinstance(value, Mutable) and not isinstance(value, Function):
            label = self.arguments.recorder.label(value.term)
            raise refusal(f"An exported function cannot hand out `{label}`, which it captures.", "Make it an argument.")
        return id(value) in self.arguments.ids

    def output(self, value: Value) -> int:
        return self.outputs.setdefault(value, len(self.outputs))

    def describe(self, value: Staged) -> Described:
        return self._render(self._planner.plan(value))

    def changes(self, target: Mutable, changes: Sequence[Change] | None = None) -> object:
        """The final items of a list, or the keys that were written with their final values."""
        changes = self._planner.changes(target) if changes is None else changes
        if isinstance(target, ListValue):
            return self._render(changes[0].value)
        return [[_encoded(key), self._render(plan)] for key, plan in changes]

    def _render(self, plan: Plan) -> Described:
        match plan:
            case Once() | Container():
                return {"kind": "shared", "object": self._place_of(plan)}
            case Given():
                return {"kind": "argument", "id": self.arguments.ids[id(plan.value)]}
            case Either():
                return {"kind": "choice", "options": [[self.output(when), self._render(x)] for when, x in plan.options]}
            case Built():
                return self._built(plan)
            case Fresh(array):
                return self._array(array.padded, self._lengths(array))
            case Whole(cell, is_input):
                return {"kind": "input", "input": self.inputs[cell]} if is_input else self._array(cell.read((), ()), [])
            case ViewOf(base, array):
                return self._view(self._render(base), array)
            case Converted():
                cause = "A result shares memory with an argument or another result, in a way that a file cannot record."
                raise refusal(cause, "Return a `.copy()`.")
            case Leaf(TracedScalar() as number):
                return {"kind": "number", "output": self.output(number.value), "python": bool(number.python)}
        if plan.value is UNREAD or plan.value is MISSING:
            return {"kind": "unchanged" if plan.value is UNREAD else "deleted"}
        return {"kind": "constant", "value": _encoded(plan.value)}

    def _place_of(self, plan: Once | Container) -> int:
        if plan not in self._places:
            self._places[plan] = len(self.objects)
            self.objects.append(described := {})
            described.update(self._render(plan.plan) if isinstance(plan, Once) else self._container(plan))
        return self._places[plan]

    def _built(self, plan: Built) -> Described:
        assert plan.structure is not None
        cls, tag = plan.structure.cls, plan.make
        items = [self._render(part) for part in plan.parts]
        if issubclass(cls, tuple):
            named = {"fields": cls._fields, **self._class(cls)} if cls is not tuple else {}  # type: ignore[attr-defined]
            return {"kind": "tuple", "items": items, **named}
        if cls is Text and tag in _FORMATTER_NAMES:
            return {"kind": "text", "formatter": _FORMATTER_NAMES[tag], "items": items}
        if cls is ExceptionValue and isinstance(tag, type):
            return {"kind": "exception", "class": constants.lineage_of(tag), "items": items}
        if cls is not slice or any(item["kind"] != "constant" for item in items):
            raise refusal("An exported function cannot return or store this range, slice or text.")
        return {"kind": "constant", "value": _encoded(slice(*(constants.decode(item["value"]) for item in items)))}

    def _class(self, cls: type) -> Described:
        return {"class": constants.name_of(cls), "class_of": self.arguments.classes.get(cls)}

    def _container(self, plan: Container) -> Described:
        cls, items = plan.value.stands_for, self.changes(plan.value, plan.changes)
        if isinstance(plan.value, DictValue):
            return {"kind": "dict", "ordered": cls is not dict, "items": items}
        return (
            {"kind": "list", "items": items} if cls is list else {"kind": "object", **self._class(cls), "items": items}
        )

    def _lengths(self, array: TracedArray) -> list[int | None]:
        return [None if length is None else self.output(length) for length in array.lengths]

    def _array(self, contents: Value, lengths: list[int | None]) -> Described:
        return {"kind": "array", "output": self.output(contents), "lengths": lengths, "writeable": True}

    def _view(self, base: Described, array: TracedArray) -> Described:
        def place(index: Value | int) -> object:
            return {"output": self.output(index)} if isinstance(index, Value) else index

        is_whole = not array.path and not array.lengths and array.writeable
        if is_whole and getattr(array.cell.origin, "array", array) is array:
            return base
        windows = [
            {"source": each.source, "starts": list(map(place, each.starts)), "steps": each.steps, "shape": each.shape}
            for each in array.path or (Window.whole(array.bounds),)
        ]
        details = {"windows": windows, "lengths": self._lengths(array), "writeable": array.writeable}
        return {"kind": "view", "of": base, **details}


def _encoded(value: Staged) -> object:
    try:
        constants.decode(stored := constants.encode(value))
    except constants.NotConstant as error:
        raise refusal(f"An exported function cannot return or store {error}.") from None
    return stored
