"""Makes the result and the writes of a loaded function out of the results of its program."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numhlo.api.exporting import constants
from numhlo.api.exporting.matching import Matcher
from numhlo.ir import Value, ops
from numhlo.staging.control.branches import split
from numhlo.staging.language import calls
from numhlo.staging.models import dicts
from numhlo.staging.values.containers import DictValue, ListValue, ObjectValue, OrderedDictValue
from numhlo.staging.values.objects import MISSING, UNREAD, Choice, ExceptionValue, Text, type_of
from numhlo.staging.values.structure import Staged
from numhlo.tracer.guards import PYTHON_TYPES
from numhlo.tracer.state import refusal
from numhlo.tracer.values import TracedArray, TracedScalar, new_array
from numhlo.tracer.windows import Lengths

Described = dict[str, Any]


class Rebuilder:
    def __init__(self, matcher: Matcher, objects: Sequence[Described], outputs: Sequence[Value]) -> None:
        self.matcher, self.objects, self.outputs = matcher, objects, outputs
        self._made: dict[int, Staged] = {}

    def value(self, described: Described, keep: Callable[[Staged], Staged] = lambda made: made) -> Any:
        """`keep` gets a container before its items are made, since they may lead back to it."""
        match described["kind"]:
            case "constant":
                try:
                    return constants.decode(described["value"])
                except constants.NotConstant as error:
                    raise refusal(
                        f"`{self.matcher.name}` gives {error}, which is not imported.", "Import it."
                    ) from None
            case "number":
                value = self.outputs[described["output"]]
                return TracedScalar(value, PYTHON_TYPES[value.dtype] if described["python"] else None)
            case "argument":
                return self.matcher.found[described["id"]]
            case "input":
                return self.matcher.inputs[described["input"]]
            case "shared":
                return self._shared(described["object"])
            case "array":
                contents = self.outputs[described["output"]]
                array = new_array(contents, self._lengths(described, contents.shape))
                array.writeable = described["writeable"]
                return array
            case "view":
                return self._view(described)
            case "choice":
                return Choice([(self.outputs[when], self.value(option)) for when, option in described["options"]])
            case "tuple":
                return tuple.__new__(self._tuple_class(described), self._items(described))
            case "text":
                return Text(constants.FORMATTERS[described["formatter"]], *self._items(described))
            case "exception":
                return ExceptionValue(constants.exception_class(described["class"]), *self._items(described))
            case "list":
                made = keep(ListValue(()))
            case "dict":
                made = keep(OrderedDictValue() if described["ordered"] else DictValue())
            case "object":
                made = keep(ObjectValue(self._class_given(described) or constants.object_class(described["class"])))
            case marker:
                return {"unchanged": UNREAD, "deleted": MISSING}[marker]
        self.change(made, described["items"])
        return made

    def change(self, target: Staged, changes: Any) -> None:
        if isinstance(target, ListValue):
            split(functools.partial(_replace_items, target), self.value(changes))
            return
        for key, item in changes:
            split(functools.partial(_store, target, constants.decode(key)), self.value(item))

    def _shared(self, number: int) -> Staged:
        if number not in self._made:
            self._made[number] = self.value(self.objects[number], functools.partial(self._made.setdefault, number))
        return self._made[number]

    def _items(self, described: Described) -> list[Staged]:
        return [self.value(item) for item in described["items"]]

    def _class_given(self, described: Described) -> type | None:
        """A result that had the class of an argument has the class of what the caller passes there."""
        return None if described["class_of"] is None else type_of(self.matcher.found[described["class_of"]])

    def _tuple_class(self, described: Described) -> Any:
        if "fields" not in described:
            return tuple
        given = self._class_given(described)
        return given if hasattr(given, "_fields") else constants.tuple_class(described["class"], described["fields"])

    def _lengths(self, described: Described, bounds: Sequence[int]) -> Lengths:
        pairs = zip(described["lengths"], bounds, strict=False)
        return tuple(None if at is None else ops.bounded(self.outputs[at], 0, size) for at, size in pairs)

    def _view(self, described: Described) -> TracedArray:
        array = self.value(described["of"])
        for window in described["windows"]:
            source = array.reshaped(tuple(window["source"]))
            if source.cell is not array.cell:
                raise refusal(f"`{self.matcher.name}` returns a view that needs a contiguous argument.", "Pass a copy.")
            starts = [self.outputs[x["output"]] if isinstance(x, dict) else x for x in window["starts"]]
            lengths = self._lengths(described, window["shape"]) if window is described["windows"][-1] else ()
            array = source.window(starts, list(map(tuple, window["steps"])), window["shape"], lengths)
        array.writeable &= described["writeable"]
        return array


def _replace_items(target: ListValue, items: tuple[Staged, ...]) -> None:
    if items and items[0] is UNREAD:
        calls.call(list.extend, target, items[1:])
    else:
        target.contents.set(items)


def _store(target: Any, key: Staged, value: Staged) -> None:
    if value is UNREAD:
        return
    if not isinstance(target, DictValue):
        target.assign(key, value)
    elif value is MISSING:
        calls.call(dict.pop, target, key, None)
    else:
        dicts.set_item(target, key, value)
