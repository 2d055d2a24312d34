"""Lists that a rolled loop appends to. The new items sit in buffers, one per leaf, beside a run-time count."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from numhlo.ir import Type, Value, ops
from numhlo.staging.containers import ListValue
from numhlo.staging.context import current_staging
from numhlo.staging.merging import alternatives, committed, narrow
from numhlo.staging.objects import Choice, Record, Unsettled, type_of
from numhlo.tracer.broadcasting import resize
from numhlo.tracer.concrete import evaluate
from numhlo.tracer.guards import PYTHON_DTYPES
from numhlo.tracer.state import OUTSIDE, Capacity, ErrorSite, give_up_if
from numhlo.tracer.values import TracedArray, TracedScalar, as_array, fits_a_graph_value, new_array

FIRST_ROOM = 4096  # items, where the number of trips has no limit
BUFFER_BYTES = 1 << 30
ONE_TYPE = "Append copies, all of one type: `float(x)` makes one of Python's and NumPy's floats."
_PYTHON_CLASSES = {dtype: cls for cls, dtype in PYTHON_DTYPES.items()}
_FROZEN = "This was appended to a list in a compiled loop, so a write to it cannot be followed."


class Remeasure(Exception):
    """The buffers of a growing list were not the right ones. Its loop is traced again."""

    def __init__(self, form: Form, peel: bool = False) -> None:
        self.form, self.peel = form, peel


@dataclasses.dataclass(eq=False)
class Form:
    """The structure that all appended items share, and how many the buffers hold."""

    since: int  # when the loop began
    depth: int  # how many rolled loops were around it
    # A leaf is (class, Type), and a branch (class, [structures]). A number that is now Python's and now NumPy's is a
    # branch of the class `Choice`, with the number and whether it is Python's.
    structure: Any = None
    capacity: int = 0
    demand: int = 0  # of the trace of the body under way
    is_open: bool = True
    cells: set[Any] = dataclasses.field(default_factory=set)  # of the arrays that are appended

    def leaf_types(self, structure: Any = None) -> list[Type]:
        _, inner = structure or self.structure or (None, [])
        return [inner] if isinstance(inner, Type) else [type for each in inner for type in self.leaf_types(each)]

    def empty(self) -> Appended:
        buffers = [ops.full((self.capacity, *type.shape), 0, type.dtype) for type in self.leaf_types()]
        return Appended(self, ops.as_index(0), *buffers)

    def rows(self, count: Any, *buffers: np.ndarray) -> Rows:
        """The real items, from the contents of the buffers."""

        def column(structure: Any, sources: Iterator[np.ndarray]) -> list[Any]:
            cls, inner = structure
            if isinstance(inner, Type):
                values = np.asarray(next(sources))[: int(count)]
                if cls is np.ndarray:
                    return [values[i, ...].copy() for i in range(len(values))]
                return values.tolist() if cls in PYTHON_DTYPES else list(values)
            rows = zip(*[column(each, sources) for each in inner], strict=True) if inner else [()] * int(count)
            if cls is Choice:
                return [number.item() if is_pythons else number for number, is_pythons in rows]
            return [list(row) if cls is list else tuple.__new__(cls, row) for row in rows]

        return Rows(column(self.structure, iter(buffers)) if self.structure else ())


class Rows(list[Any]):
    """Real items that stand in the place of one `Appended`."""


def real_items(items: Sequence[Any]) -> list[Any]:
    return list(itertools.chain.from_iterable(item if type(item) is Rows else [item] for item in items))


class Appended(Record):
    """Stands in a list's items for a run of them. The tag is a `Form`; the parts are the count and the buffers."""

    @property
    def count(self) -> Value:
        return ops.bounded(self.parts[0], 0, self.tag.capacity)

    def item(self, position: Value) -> Any:
        buffers = iter(self.parts[1:])

        def build(cls: type, inner: Any) -> Any:
            if not isinstance(inner, Type):
                items = [build(*each) for each in inner]
                if cls is Choice:
                    number, is_pythons = items
                    pythons = TracedScalar(number.value, _PYTHON_CLASSES[number.dtype])
                    return committed(Choice([(is_pythons.value, pythons), (~is_pythons.value, number)]))
                return _frozen(ListValue(items)) if cls is list else tuple.__new__(cls, items)
            row = ops.dynamic_slice(next(buffers), [position, *[0] * len(inner.shape)], (1, *inner.shape))
            value = ops.reshape(row, inner.shape)
            return (
                _frozen(new_array(value))
                if cls is np.ndarray
                else TracedScalar(value, cls if cls in PYTHON_DTYPES else None)
            )

        return build(*self.tag.structure)

    def stacked(self) -> Value:
        """All rows, padding too, as `np.array` would lay them out."""
        buffers = iter(self.parts[1:])

        def build(cls: type, inner: Any) -> Value:
            if isinstance(inner, Type):
                return next(buffers)
            columns = [build(*each) for each in inner]
            if cls is Choice:
                return columns[0]
            dtype = np.result_type(*(column.dtype for column in columns))
            return ops.concatenate(
                [ops.reshape(ops.convert(c, dtype), (c.shape[0], 1, *c.shape[1:])) for c in columns], 1
            )

        return build(*self.tag.structure)


def _frozen(value: Any) -> Any:
    (value.contents if isinstance(value, ListValue) else value.cell).frozen = _FROZEN
    return value


def was_appended(array: TracedArray) -> bool:
    return array.cell.frozen == _FROZEN


def has_runs(items: Any) -> bool:
    return type(items) is tuple and Appended in map(type, items)


def _common_dtype(choice: Choice) -> np.dtype | None:
    """Of a choice between one of Python's kinds of number and NumPy's scalar of the same dtype."""
    classes = {type_of(option) if fits_a_graph_value(option) else None for _, option in choice.options}
    return next((dtype for cls, dtype in PYTHON_DTYPES.items() if classes == {cls, dtype.type}), None)


def _take_apart(value: Any, form: Form, leaves: list[Value]) -> Any:
    value = narrow(value)
    if fits_a_graph_value(value):
        leaves.append(as_array(value).value)
        return type_of(value), leaves[-1].type
    if type(value) is Choice and (dtype := _common_dtype(value)) is not None:
        number, is_pythons = ops.full((), 0, dtype), ops.constant(False)
        for when, option in value.options:
            number = ops.select(when, as_array(option).value, number)
            is_pythons = is_pythons | (when & (type_of(option) in PYTHON_DTYPES))
        leaves += [number, is_pythons]
        return Choice, [(dtype.type, number.type), (np.bool_, is_pythons.type)]
    if isinstance(value, TracedArray) and not value.lengths:
        for _, option in alternatives(value, OUTSIDE):
            if option.cell.born < form.since:
                raise Remeasure(form, peel=True)
            form.cells.add(_frozen(option).cell)
        leaves.append(value.value)
        return np.ndarray, leaves[-1].type
    if isinstance(value, ListValue) and value.born > form.since and type(value.contents.value) is tuple:
        return list, [_take_apart(item, form, leaves) for item in _frozen(value).contents.value]
    if isinstance(value, tuple):
        return type(value), [_take_apart(item, form, leaves) for item in value]
    raise Unsettled("This loop appends to a list what is not numbers or arrays of one type.", ONE_TYPE)


def is_growing(items: tuple[Any, ...]) -> bool:
    return bool(items) and type(items[-1]) is Appended and items[-1].tag.is_open


def append(items: tuple[Any, ...], value: Any, is_watched: bool) -> tuple[Any, ...]:
    staging, run, form = current_staging(), items[-1], items[-1].tag
    leaves: list[Value] = []
    structure = _take_apart(value, form, leaves)
    if form.structure not in (None, structure):
        raise Remeasure(form, peel=True)
    trips = [most() for most in staging.trip_limits[form.depth :]]
    known = math.prod(most for most in trips if most is not None)
    room = staging.experience.capacities.setdefault((staging.call_stack(), list), Capacity(FIRST_ROOM))
    form.demand += max(known, room.size) if None in trips else known
    if form.structure is None or form.demand > form.capacity:
        form.structure, form.capacity = structure, form.demand
        if form.capacity * sum(type.nbytes for type in form.leaf_types()) > BUFFER_BYTES:
            raise Unsettled(f"This list could grow past {BUFFER_BYTES >> 30} GiB.", "Fill an array of fixed size.")
        raise Remeasure(form)
    count, *buffers = run.parts
    if None in trips:
        staging.guards.require(f"{staging.guards.constant(room)}.size == {room.size}")
        site = ErrorSite(
            MemoryError, staging.location, ("a list outgrew its room",), beyond_program=True, capacity=room
        )
        staging.fail(count >= form.capacity, site, ops.as_index(4 * form.capacity))
    rows = [ops.reshape(leaf, (1, *leaf.shape)) for leaf in leaves]
    updated = [
        ops.update_slice(buffer, row, [count, *[0] * (row.ndim - 1)]) for buffer, row in zip(buffers, rows, strict=True)
    ]
    # After an error only the count is held back; what lies past it is padding.
    return *items[:-1], Appended(form, count + (ops.convert(staging.ok(), count.dtype) if is_watched else 1), *updated)


def length(items: tuple[Any, ...]) -> Any:
    if not has_runs(items):
        return len(items)
    counts = [item.count if type(item) is Appended else 1 for item in items]
    return TracedScalar(ops.as_index(sum(counts)), int).settled()


def options_at(items: tuple[Any, ...], position: Value) -> list[tuple[Value, Any]]:
    """The items that a position in range may hold, each with its condition."""
    options, start = [], ops.as_index(0)
    for item in items:
        end = start + (item.count if type(item) is Appended else 1)
        if type(item) is not Appended or item.tag.structure:
            options.append(
                (
                    (position >= start) & (position < end),
                    item.item(position - start) if type(item) is Appended else item,
                )
            )
        start = end
    return options


def expanded(items: tuple[Any, ...], limit: int) -> tuple[Any, ...]:
    """The items one by one, which needs the counts."""
    if not has_runs(items):
        return items
    found: list[Any] = []
    for item in items:
        if type(item) is not Appended:
            found.append(item)
        elif item.tag.is_open or (count := int(evaluate(item.count, "The length of this list"))) > limit:
            raise Unsettled(
                "This use of a list that a loop appends to cannot be compiled.", "Convert it with np.array first."
            )
        else:
            found += [item.item(ops.as_index(position)) for position in range(count)]
    return tuple(found)


def as_rows(items: tuple[Any, ...]) -> TracedArray:
    """What `np.array` makes of the list. Items that are not runs are tracers or native values already."""
    runs = [item for item in items if type(item) is not Appended or item.tag.structure]
    parts = [
        (item.stacked(), item.count) if type(item) is Appended else (as_array([item]).value, ops.as_index(1))
        for item in runs
    ]
    if not parts or any(rows.shape[1:] != parts[0][0].shape[1:] for rows, _ in parts):
        raise Unsettled("The items of this list differ in shape.")
    dtype = np.result_type(*(rows.dtype for rows, _ in parts))
    shape = (sum(rows.shape[0] for rows, _ in parts), *parts[0][0].shape[1:])
    result, total = ops.full(shape, 0, dtype), ops.as_index(0)
    widest = ops.constant(False)
    for rows, count in parts:
        result = ops.update_slice(result, ops.convert(rows, dtype), [total, *[0] * (rows.ndim - 1)])
        total, widest = total + count, widest | ((count > 0) & (rows.dtype == dtype))
    if shape[1:] or dtype != np.float64 or len({rows.dtype for rows, _ in parts}) > 1:
        give_up_if(~widest, ValueError, "a list was left empty, which changes the shape or dtype of its array")
    if total.known is not None:
        return new_array(resize(result, (int(total.known), *shape[1:])))
    return new_array(result, (total, *[None] * len(shape[1:])))
