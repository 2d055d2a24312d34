"""Renders a result plan as the Python source that runs after a launch."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from numhlo.arrays.array import Array, RecycledStorage, Storage, device_view, whole_form, with_access
from numhlo.arrays.reinterpreted import Reinterpreted
from numhlo.arrays.views import placed, view_of
from numhlo.ir import Value, dtypes, ops
from numhlo.ir.graph import Shape
from numhlo.program.backends.interface import Delivery, Output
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
    ViewOf,
    Whole,
)
from numhlo.program.script import Script
from numhlo.program.tracing import StorageInput
from numhlo.runtime import memory
from numhlo.runtime.devices import Device
from numhlo.staging.effects.callbacks import HostObject
from numhlo.staging.values.containers import DictValue, ListValue, real_items
from numhlo.staging.values.objects import MISSING, UNREAD, Mutable, RaisedInPython
from numhlo.staging.values.outside import ArrayInput
from numhlo.staging.values.structure import Staged
from numhlo.tracer import strides as layouts
from numhlo.tracer.state import refusal
from numhlo.tracer.values import TracedArray, TracedScalar
from numhlo.tracer.windows import Path, Window


class ResultWriter:
    """Expressions may use the `outputs` of the program, and the names that `lines` define."""

    def __init__(self, script: Script, device: Device | None) -> None:
        self.script, self.device = script, device
        self.constant, self.call = script.constant, script.call
        self.outputs: list[Output] = []
        self.lines: list[str] = []
        self._scalars: dict[tuple[Value, Delivery], str] = {}
        self._names: dict[Once | Container, str] = {}

    def output(self, value: Value, delivery: Delivery = Delivery.NUMBER) -> str:
        name = f"o{len(self.outputs)}"
        if delivery in (Delivery.NUMBER, Delivery.SCALAR):
            if value.known is not None:
                return self.constant(value.known.item() if delivery is Delivery.NUMBER else value.known[()])
            if self._scalars.setdefault((value, delivery), name) is not name:
                return self._scalars[value, delivery]
        self.outputs.append(Output(name, value, delivery))
        return name

    def code(self, plan: Plan) -> str:
        match plan:
            case Once() | Container():
                return self._names.get(plan) or self._define(plan)
            case Given():
                return self.script.variable(plan.term)
            case Either():
                return self._either([(when, self.code(option)) for when, option in plan.options])
            case Built(structure=(cls, _, _)) if cls is tuple:
                return self._tuple(plan.parts)
            case Built():
                return self.call(plan.make, *map(self.code, plan.parts))
            case Fresh():
                return self._private(plan)
            case Whole(cell, is_input=False):
                return self._in_order(cell.read((), ()), plan.layout, cell.swapped)
            case Whole(cell) if isinstance(cell.origin, StorageInput):
                return self.script.variable(cell.origin.array_term)
            case Whole(cell):
                return self.script.variable(cell.origin.term) + ".in_place()" * (type(cell.origin) is not ArrayInput)
            case ViewOf(Converted() as converted, array):
                return self._converted(converted, array)
            case ViewOf(Once(Whole(cell, is_input)), array):
                on_device = isinstance(cell.origin, StorageInput) if is_input else bool(self.device)
                return self._view(self.code(plan.base), array, array.path or (Window.whole(array.bounds),), on_device)
        assert isinstance(plan, Leaf)
        return self._leaf(plan.value)

    def writes(self, target: Mutable, name: str, changes: Sequence[Change]) -> list[str]:
        """Statements that make these changes to the real object called `name`."""
        lines = []
        for key, plan in changes:
            if isinstance(target, ListValue):
                lines.append(self.call(_replace_items, name, self.code(plan)))
            elif not isinstance(target, DictValue):
                lines.append(self.attribute_write(name, key, plan))
            elif isinstance(plan, Either) or (isinstance(plan, Leaf) and plan.value is MISSING):
                lines.append(self.call(_store_item, name, self.constant(key), self.code(plan)))
            else:
                lines.append(f"{name}[{self.constant(key)}] = {self.code(plan)}")
        return lines

    def attribute_write(self, name: str, attribute: object, plan: Plan) -> str:
        return self.call(_store_attribute, name, self.constant(attribute), self.code(plan))

    def _define(self, plan: Once | Container) -> str:
        name = self._names[plan] = f"r{len(self._names)}"
        if isinstance(plan, Once):
            self.lines.append(f"{name} = {self.code(plan.plan)}")
        else:
            cls = plan.value.stands_for
            empty = self.call(object.__new__, self.constant(cls)) if cls.__new__ is object.__new__ else self.call(cls)
            self.lines.append(f"{name} = {empty}")
            self.lines += self.writes(plan.value, name, plan.changes)
        return name

    def _tuple(self, parts: Sequence[Plan]) -> str:
        return f"({''.join(f'{self.code(part)}, ' for part in parts)})"

    def _either(self, options: Sequence[tuple[Value, str]]) -> str:
        return f"({''.join(f'{code} if {self.output(when)} else ' for when, code in options[:-1])}{options[-1][1]})"

    def _leaf(self, value: Staged) -> str:
        match value:
            case TracedScalar() if self.device and not value.python:
                return self._fresh(value.value, is_scalar=True)
            case TracedScalar() if value.host:
                return self.script.variable(value.host.term)
            case TracedScalar():
                return self.output(value.value, Delivery.NUMBER if value.python else Delivery.SCALAR)
            case Value():
                return self.output(value, Delivery.NDARRAY)
            case HostObject():
                return f"run.made.get({self.constant(value)})"
            case RaisedInPython():
                return "run.exception"
            case np.generic() if self.device and dtypes.is_supported(value.dtype):
                return self._fresh(ops.constant(value), is_scalar=True)
        return self.constant(value) + ".copy()" * isinstance(value, set)

    def _fresh(self, value: Value, is_scalar: bool = False) -> str:
        if not self.device:
            return self.output(value, Delivery.NDARRAY)
        buffer = self.output(value, Delivery.BUFFER)
        if self.device.mesh is not None:  # XLA has yet to choose how the result is divided.
            form = f"forms[{buffer!r}][{is_scalar}]"
        else:
            form = self.constant(whole_form(self.device, value.type, is_scalar))
        if memory.is_recycled(self.device, value.type.nbytes):
            key = self.constant((self.device, *value.type, memory.LENT))
            return self.call(Array, self.call(RecycledStorage, buffer, key), form)
        return self.call(Array, self.call(Storage, buffer), form)

    def _in_order(self, value: Value, layout: Shape | None, swapped: bool) -> str:
        """A fresh array in NumPy's order. The program gives its transpose, so no copy is needed."""
        if self.device:
            return self._fresh(value)
        order = _axis_order(value.shape, layout)
        code = self._fresh(ops.transpose(value, order))
        if order != sorted(order):
            code = f"{code}.transpose({tuple(map(order.index, range(len(order))))})"
        return f"{code}.astype({self.constant(value.dtype.newbyteorder())})" if swapped else code

    def _private(self, plan: Fresh) -> str:
        array = plan.array
        code = self._in_order(array.padded, array.layout, array.cell.swapped)
        if array.layout is None and not self.device:  # Each array that a branch may have left has its own order.
            orders = [(when, _axis_order(x.bounds, x.layout)) for when, x in plan.options]
            if any(order != sorted(order) for _, order in orders):
                code = self.call(_with_order, code, self._either([(when, str(order)) for when, order in orders]))
        if not array.lengths:
            return code
        if self.device:
            return self._view(code, array, (Window.whole(array.bounds),), True)
        sizes = (self.output(x) if isinstance(x, Value) else str(x) for x in map(array.length, range(array.ndim)))
        return self.call(_without_padding, code, f"({''.join(f'slice({size}), ' for size in sizes)})")

    def _converted(self, converted: Converted, array: TracedArray) -> str:
        cell, original = converted.cell, self.code(converted.original)
        if not self.device or any(x.origin and not isinstance(x.origin, StorageInput) for x in cell.behind):
            base = self.call(cell.in_numpy, original)
            return self._view(base, array, array.path, False) if array.path else base
        # As outside a program, a view of an `Array` in another dtype follows the original and is read-only.
        if cell.original.lengths:
            raise refusal("A view in another dtype of an `Array` with run-time lengths is returned.", "Copy it.")
        base = self.call(_following, self._fresh(cell.read((), ())), original, self.constant(cell.in_numpy))
        read_only = TracedArray(cell, array.path, array.layout, array.lengths, writeable=False)
        return self._view(base, read_only, array.path, True) if array.path else base

    def _view(self, base: str, array: TracedArray, path: Path, on_device: bool) -> str:
        def numbers(values: Sequence[Value | int]) -> str:
            return f"[{', '.join(self.output(x) if isinstance(x, Value) else self.constant(x) for x in values)}]"

        starts = f"[{', '.join(numbers(window.starts) for window in path)}]"
        bare = self.constant(tuple(dataclasses.replace(window, starts=()) for window in path))
        windows = self.call(placed, bare, starts, numbers([array.length(axis) for axis in range(array.ndim)]))
        if on_device:
            return self.call(device_view, base, windows, self.constant(array.layout), str(array.writeable))
        return self.call(view_of, base, windows, str(array.writeable))


def _axis_order(shape: Shape, layout: Shape | None) -> list[int]:
    """The axes, slowest first. Those along which the array does not move keep their places."""
    strides = layouts.significant(shape, layout or layouts.dense(shape))
    moving = (axis for axis in layouts.memory_order(strides) if strides[axis])
    return [next(moving) if stride else axis for axis, stride in enumerate(strides)]


def _following(copy: Array, original: Array, function: Callable[[np.ndarray], np.ndarray]) -> Array:
    return Array(Reinterpreted(copy, original, function), with_access(copy.form, False))


def _without_padding(array: np.ndarray, real: tuple[slice, ...]) -> np.ndarray:
    """It has no gaps, as NumPy's result has none, and it keeps no large buffer alive."""
    view = array[real]
    return view if view.flags.forc and 2 * view.size >= array.size else view.copy("K")


def _with_order(array: np.ndarray, order: list[int]) -> np.ndarray:
    return np.ascontiguousarray(array.transpose(order)).transpose(np.argsort(order))


def _replace_items(target: list[object], items: tuple[object, ...]) -> None:
    if items and items[0] is UNREAD:
        target += real_items(items[1:])
    else:
        target[:] = real_items(items)


def _store_item(target: dict[object, object], key: object, value: object) -> None:
    if value is MISSING:
        target.pop(key, None)
    elif value is not UNREAD:
        target[key] = value


def _store_attribute(target: object, name: str, value: object) -> None:
    base = type if isinstance(target, type) else object
    if value is MISSING:
        with contextlib.suppress(AttributeError):  # It was both set and deleted in the call.
            base.__delattr__(target, name)  # type: ignore[call-arg, arg-type]
    elif value is not UNREAD:
        base.__setattr__(target, name, value)  # type: ignore[call-arg, misc, arg-type]
