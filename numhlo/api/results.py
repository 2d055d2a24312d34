"""Writes the Python code that runs after a launch: it replays the journal of writes, and builds the result."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from numhlo import trees
from numhlo.api.array import Array, RecycledStorage, Storage, device_view, from_numpy, whole_form, with_access
from numhlo.api.tracing import StorageInput
from numhlo.api.views import placed, view_of
from numhlo.ir import Value, dtypes, ops
from numhlo.ir.graph import Shape
from numhlo.runtime import memory
from numhlo.runtime.devices import Device
from numhlo.staging import calls
from numhlo.staging.callbacks import HostObject
from numhlo.staging.containers import DictValue, Entries, Key, ListValue, ObjectValue
from numhlo.staging.context import Staging
from numhlo.staging.frames import Function
from numhlo.staging.growth import Appended, Rows, has_runs, real_items
from numhlo.staging.iteration import Range
from numhlo.staging.merging import alternatives, delivered
from numhlo.staging.objects import MISSING, UNREAD, Choice, ExceptionValue, Mutable, Record, Text, Unsupported
from numhlo.staging.outside import ArrayInput
from numhlo.tracer import strides as layouts
from numhlo.tracer.cells import Cell, ConvertedCell
from numhlo.tracer.state import DEAD, OUTSIDE, Pending, Slot, refusal
from numhlo.tracer.values import TracedArray, TracedScalar
from numhlo.tracer.windows import Window

# How a result of the program reaches Python.
NUMBER, SCALAR, NDARRAY, BUFFER = "number", "scalar", "ndarray", "buffer"


@dataclasses.dataclass(frozen=True)
class Output:
    name: str
    value: Value
    delivery: str


def final_value(slot: Slot) -> Any:
    return delivered(slot.value, slot)


class Builder:
    """Turns the interpreter's values into Python code over the outputs of a program.

    With a `device`, fresh arrays stay on it. The cells in `released` were donated, and count as fresh.
    """

    def __init__(self, staging: Staging, device: Device | None, released: Sequence[Cell] = ()) -> None:
        self.staging, self.device, self.released = staging, device, released
        self.constant = staging.guards.constant
        self.outputs: list[Output] = []
        self.lines: list[str] = []
        self._scalars: dict[tuple[Value, str], str] = {}
        self._built: dict[int, tuple[Any, str]] = {}
        self._holders: dict[Cell, set[int]] = {}
        self._layouts: dict[Cell, Shape | None] = {}

    def survey(self, values: Sequence[Any]) -> None:
        """Note which of the arrays to be built share a cell."""
        for array in _arrays_in(values, set()):
            for _, option in alternatives(array, OUTSIDE):
                for cell in (option.cell, *option.cell.behind):
                    self._holders.setdefault(cell, set()).add(id(array))
                known = self._layouts.get(option.cell) or option.cell.layout
                self._layouts[option.cell] = known if option.path else option.layout

    def output(self, value: Value, delivery: str) -> str:
        if delivery in (NUMBER, SCALAR):
            if value.known is not None:
                return self.constant(value.known.item() if delivery == NUMBER else value.known[()])
            if (value, delivery) in self._scalars:
                return self._scalars[value, delivery]
        self.outputs.append(Output(f"o{len(self.outputs)}", value, delivery))
        return (
            self._scalars.setdefault((value, delivery), self.outputs[-1].name)
            if delivery in (NUMBER, SCALAR)
            else self.outputs[-1].name
        )

    def _remember(self, value: Any, expression: str) -> str:
        name = f"r{len(self._built)}"
        self._built[id(value)] = value, name
        self.lines.append(f"{name} = {expression}")
        return name

    def _call(self, function: Any, *arguments: str) -> str:
        return f"{self.constant(function)}({', '.join(arguments)})"

    def _tuple(self, items: Sequence[Any]) -> str:
        return f"({''.join(f'{self.code(item)}, ' for item in items)})"

    def _either(self, options: Sequence[tuple[Value, str]]) -> str:
        return (
            "("
            + "".join(f"{code} if {self.output(when, NUMBER)} else " for when, code in options[:-1])
            + f"{options[-1][1]})"
        )

    def code(self, value: Any) -> str:
        """An expression for `value`."""
        if id(value) in self._built:
            return self._built[id(value)][1]
        if id(value) in self.staging.outside.names and not (
            self.released and any(self._is_released(x) for x in _arrays_in([value], set()))
        ):
            return self.staging.outside.names[id(value)]
        match value:
            case Choice():
                return self._either([(when, self.code(option)) for when, option in value.options])
            case TracedScalar():
                return self._scalar(value)
            case TracedArray():
                return self._array(value)
            case tuple():
                items = self._tuple(value)
                return items if type(value) is tuple else self._call(tuple.__new__, self.constant(type(value)), items)
            case slice():
                return f"slice{self._tuple((value.start, value.stop, value.step))}"
            case Text() | ExceptionValue():
                return f"{self.constant(value.tag)}{self._tuple(value.parts)}"
            case Appended():
                buffers = [self.output(buffer, NDARRAY) for buffer in value.parts[1:]]
                rows = self._call(value.tag.rows, self.output(value.count, NUMBER), *buffers)
                return self._call(_sent, rows, self.constant(self.device)) if self.device else rows
            case HostObject():
                return f"run.made.get({self.constant(value)})"
            case Range():
                return f"range{self._tuple((*value.parts, value.tag))}"
            case Unsupported() if value.tag[1]:
                return value.tag[1]
            case ListValue() | DictValue() | ObjectValue() if not isinstance(value, Function) and value.example is None:
                return self._container(value)
            case Mutable() | Record():
                raise calls.unsupported(value, "Returning or storing")
            case np.generic() if self.device and dtypes.is_supported(value.dtype):
                return self._scalar(TracedScalar(ops.constant(value)))
            case set():
                return f"{self.constant(value)}.copy()"
            case Key():
                return self.constant(value.key)
        return "None" if value is DEAD else self.constant(value)

    def _is_released(self, array: TracedArray) -> bool:
        return array.cell in self.released

    def _scalar(self, scalar: TracedScalar) -> str:
        if scalar.host is not None and (scalar.python or not self.device):
            return self.staging.guards.name(scalar.host)
        if scalar.python or not self.device:
            return self.output(scalar.value, NUMBER if scalar.python else SCALAR)
        return self._remember(scalar, self._fresh(scalar.value, is_scalar=True))

    def _fresh(self, value: Value, is_scalar: bool = False) -> str:
        if not self.device:
            return self.output(value, NDARRAY)
        buffer = self.output(value, BUFFER)
        if self.device.mesh is not None:  # XLA has yet to choose how the result is divided
            form = f"forms[{buffer!r}][{is_scalar}]"
        else:
            form = self.constant(whole_form(self.device, value.type, is_scalar))
        if memory.is_recycled(self.device, value.type.nbytes):
            return self._call(
                Array, self._call(RecycledStorage, buffer, self.constant((self.device, *value.type, memory.LENT))), form
            )
        return self._call(Array, self._call(Storage, buffer), form)

    def _in_order(self, value: Value, layout: Shape | None, swapped: bool) -> str:
        """A fresh array in NumPy's order. The program gives its transpose, so no copy is needed."""
        if self.device:
            return self._fresh(value)
        order = _axis_order(value.shape, layout)
        code = self._fresh(ops.transpose(value, order))
        if order != sorted(order):
            code = f"{code}.transpose({tuple(map(order.index, range(len(order))))})"
        return f"{code}.astype({self.constant(value.dtype.newbyteorder())})" if swapped else code

    def _reordered(self, code: str, options: Sequence[tuple[Value, TracedArray]]) -> str:
        orders = [(when, _axis_order(x.bounds, x.layout)) for when, x in options]
        if all(order == sorted(order) for _, order in orders):
            return code
        return self._call(_with_order, code, self._either([(when, str(order)) for when, order in orders]))

    def _is_seen_behind(self, cell: Cell) -> bool:
        """Whether the caller can reach the memory behind a converted view, where that matters."""
        is_constraint = isinstance(cell, ConvertedCell) and cell.initial.dtype == cell.original.dtype
        if self.device and (self.device.mesh is not None or is_constraint):  # a new division of an `Array` is a copy
            return False
        return any(
            (x.origin is not None and x not in self.released) or len(self._holders.get(x, ())) > 1 for x in cell.behind
        )

    def _is_private(self, array: TracedArray) -> bool:
        if self._is_seen_behind(array.cell):
            return False
        fresh = array.cell.origin is None or self._is_released(array)
        return fresh and len(self._holders.get(array.cell, ())) <= 1 and array.writeable

    def _array(self, array: TracedArray) -> str:
        options = list(alternatives(array, OUTSIDE))
        shared = [(when, option) for when, option in options if not self._is_private(option)]
        codes = [(when, self._shared(option) if option is array else self.code(option)) for when, option in shared]
        if len(shared) < len(options):
            whole = self._in_order(array.padded, array.layout, array.cell.swapped)
            if array.layout is None and not self.device:  # each array that a branch may have left has its own order
                whole = self._reordered(whole, [(when, x) for when, x in options if self._is_private(x)])
            window = (Window.whole(array.bounds),)
            codes.append(
                (ops.constant(True), self._view(whole, array, window, bool(self.device)) if array.lengths else whole)
            )
        return self._remember(array, self._either(codes))

    def _shared(self, array: TracedArray) -> str:
        """An array whose memory the caller, or another result, also holds."""
        cell, origin = array.cell, None if self._is_released(array) else array.cell.origin
        if self._is_seen_behind(cell):
            if not isinstance(cell, ConvertedCell) or (cell.original.lengths and array.path):
                cause = "A result may be a view of an argument or of another result, in a way that depends on the data."
                raise refusal(cause, "Return a `.copy()`.")
            if self.device and not any(x.origin and not isinstance(x.origin, StorageInput) for x in cell.behind):
                return self._reinterpreted(array, cell)
            base = self._call(cell.in_numpy, self.code(cell.original))
            return self._view(base, array, array.path, False) if array.path else base
        if origin is None:
            base = (
                self._built[id(cell)][1]
                if id(cell) in self._built
                else self._remember(cell, self._in_order(cell.read((), ()), self._layouts.get(cell), cell.swapped))
            )
            if not array.path and not array.lengths and array.writeable:
                return base
        elif isinstance(origin, StorageInput):
            base = origin.array_name
        else:
            base = origin.name if isinstance(origin, ArrayInput) else f"{origin.name}.in_place()"
        on_device = isinstance(origin, StorageInput) or (origin is None and bool(self.device))
        return self._view(base, array, array.path or (Window.whole(array.bounds),), on_device)

    def _reinterpreted(self, array: TracedArray, cell: ConvertedCell) -> str:
        """A view of an `Array` in another dtype. As outside a program, it follows the original and is read-only."""
        if cell.original.lengths:
            raise refusal("A view in another dtype of an `Array` with run-time lengths is returned.", "Copy it.")
        copy = self._fresh(cell.read((), ()))
        base = self._call(_following, copy, self.code(cell.original), self.constant(cell.in_numpy))
        read_only = TracedArray(cell, array.path, array.layout, array.lengths, writeable=False)
        return self._view(base, read_only, array.path, True) if array.path else base

    def _view(self, base: str, array: TracedArray, path: Any, on_device: bool) -> str:
        def numbers(values: Sequence[Any]) -> str:
            return (
                "["
                + ", ".join(self.output(x, NUMBER) if isinstance(x, Value) else self.constant(x) for x in values)
                + "]"
            )

        starts = f"[{', '.join(numbers(window.starts) for window in path)}]"
        bare = tuple(dataclasses.replace(window, starts=()) for window in path)
        path = self._call(
            placed, self.constant(bare), starts, numbers([array.length(axis) for axis in range(array.ndim)])
        )
        if on_device:
            return self._call(device_view, base, path, self.constant(array.layout), str(array.writeable))
        return self._call(view_of, base, path, str(array.writeable))

    def _container(self, value: Any) -> str:
        cls = value.stands_for
        name = self._remember(
            value, self._call(object.__new__, self.constant(cls)) if cls.__new__ is object.__new__ else self._call(cls)
        )
        self.lines += self.writes(value, name)
        return name

    def writes(self, target: Mutable, name: str) -> list[str]:
        """Statements that bring the real object called `name` to the state of `target`."""
        if isinstance(target, ListValue):
            items = final_value(target.contents)
            if type(items) is tuple and items[:1] and items[0] is UNREAD:
                added = self._call(real_items, self._tuple(items[1:])) if has_runs(items) else self._tuple(items[1:])
                return [f"{name}.extend({added})"] * (len(items) > 1)
            unchanged = type(items) is tuple and _same_items(items, target.contents.initial)
            return [] if unchanged else [self._call(_replace_items, name, self.code(items))]
        assert isinstance(target, Entries)
        lines = []
        for key, value in changed_entries(target):
            arguments = name, self.constant(key), self.code(value)
            certain = type(value) is not Choice and value is not MISSING
            if isinstance(target, DictValue):
                lines.append("{}[{}] = {}".format(*arguments) if certain else self._call(_store_item, *arguments))
            else:
                lines.append(self._call(_store_attribute, *arguments))
        return lines

    def journal(self) -> list[str]:
        """Statements that replay the trace's writes to the caller's objects, after `lines`."""
        outside = self.staging.outside
        lines = [line for target in outside.mutables if target.name for line in self.writes(target, target.name)]
        for name, slot in outside.closure_cells.items():
            if _is_changed(slot):
                lines.append(self._call(_store_attribute, name, "'cell_contents'", self.code(final_value(slot))))
        return lines


def _axis_order(shape: Shape, layout: Shape | None) -> list[int]:
    """The axes, slowest first. Those along which the array does not move keep their places."""
    strides = layouts.significant(shape, layout or layouts.dense(shape))
    moving = (axis for axis in layouts.memory_order(strides) if strides[axis])
    return [next(moving) if stride else axis for axis, stride in enumerate(strides)]


def _following(copy: Array, original: Array, function: Any) -> Array:
    from numhlo.api.eager.reinterpreted import Reinterpreted  # late, since that package compiles with this module

    return Array(Reinterpreted(copy, original, function), with_access(copy._form, False))


def _with_order(array: np.ndarray, order: list[int]) -> np.ndarray:
    return np.ascontiguousarray(array.transpose(order)).transpose(np.argsort(order))


def _is_changed(slot: Slot) -> bool:
    value = final_value(slot)
    return value is not UNREAD and value is not getattr(slot, "initial", MISSING)


def _same_items(items: tuple[Any, ...], initial: tuple[Any, ...] | None) -> bool:
    return (
        initial is not None and len(items) == len(initial) and all(a is b for a, b in zip(items, initial, strict=True))
    )


def changed_entries(target: Entries) -> list[tuple[Any, Any]]:
    keys = list(target.entries)
    if isinstance(target, DictValue) and type(added := final_value(target.added)) is tuple:
        inserted = dict.fromkeys(key.key for key in added if type(key) is Key)
        keys = [key for key in keys if key not in inserted] + list(inserted)
    return [(key, final_value(target.entries[key])) for key in keys if _is_changed(target.entries[key])]


def is_written(target: Mutable) -> bool:
    if isinstance(target, ListValue):
        items = target.contents.value
        return not (
            type(items) is tuple and (_same_items(items, (UNREAD,)) or _same_items(items, target.contents.initial))
        )
    return any(
        slot.value is not UNREAD and slot.value is not getattr(slot, "initial", UNREAD)
        for slot in getattr(target, "entries", {}).values()
    )


def held_by_caller(staging: Staging, result: Any) -> set[Cell]:
    """The cells that `result` reaches through the caller's own objects, which keep the handles that they have."""
    while True:
        seen: set[int] = set()
        list(_arrays_in([result], seen))
        returned = [each for each in staging.outside.mutables if id(each) in seen]
        unread = [each for each in returned if isinstance(each, ListValue) and each.contents.initial is None]
        if not unread:
            break
        for each in unread:  # a list does not note the items that were read one by one
            each.items()
    return {cell for array in _arrays_in(returned, set()) for cell in array.cell.sources}


def _arrays_in(values: Sequence[Any], seen: set[int]) -> Iterator[TracedArray]:
    for value in values:
        if isinstance(value, TracedArray):
            yield value
        elif isinstance(value, (tuple, Record)):
            yield from _arrays_in(value if isinstance(value, tuple) else value.parts, seen)
        elif isinstance(value, (Choice, Pending)):
            yield from _arrays_in(
                [x for _, x in value.options] if isinstance(value, Choice) else [value.new, value.old], seen
            )
        elif isinstance(value, Mutable) and not isinstance(value, Function) and id(value) not in seen:
            seen.add(id(value))
            yield from _arrays_in([slot.resolve(slot.value) for slot in value.slots()], seen)


def _sent(rows: Rows, device: Device) -> Rows:
    def send(leaf: Any) -> Any:
        is_numpy = isinstance(leaf, (np.ndarray, np.generic))
        return from_numpy(np.asarray(leaf), device, isinstance(leaf, np.generic)) if is_numpy else leaf

    return trees.map_leaves(send, rows)


def _replace_items(target: list[Any], items: tuple[Any, ...]) -> None:
    if items and items[0] is UNREAD:
        target.extend(real_items(items[1:]))
    else:
        target[:] = real_items(items)


def _store_item(target: dict[Any, Any], key: Any, value: Any) -> None:
    if value is MISSING:
        target.pop(key, None)
    elif value is not UNREAD:
        target[key] = value


def _store_attribute(target: Any, name: str, value: Any) -> None:
    base = type if isinstance(target, type) else object
    if value is MISSING:
        with contextlib.suppress(AttributeError):  # it was both set and deleted in the call
            base.__delattr__(target, name)
    elif value is not UNREAD:
        base.__setattr__(target, name, value)  # type: ignore[call-arg, misc]
