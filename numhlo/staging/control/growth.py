"""Lists that a rolled loop appends to. The new items sit in buffers, one per leaf, beside a run-time count."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from numhlo import thresholds
from numhlo.ir import Type, Value, ops
from numhlo.staging.context import current_staging
from numhlo.staging.control.merging import alternatives, committed, narrow
from numhlo.staging.values.containers import ListValue, Rows
from numhlo.staging.values.objects import Choice, Record, Unsettled, type_of
from numhlo.staging.values.structure import Realiser, Staged, Structure, take_apart
from numhlo.tracer.broadcasting import resize
from numhlo.tracer.cells import Cell
from numhlo.tracer.concrete import evaluate
from numhlo.tracer.guards import PYTHON_DTYPES, PYTHON_TYPES
from numhlo.tracer.state import OUTSIDE, Capacity, ErrorSite, give_up_if
from numhlo.tracer.values import TracedArray, TracedScalar, as_array, fits_a_graph_value, new_array

ONE_TYPE = "Append copies, all of one type: `float(x)` makes one of Python's and NumPy's floats."
T = TypeVar("T")
_FROZEN = "This was appended to a list in a compiled loop, so a write to it cannot be followed."


class InColumn(str):
    """Why an appended array is frozen. It also tells which column got the array, and a merge keeps it."""

    place: tuple[ItemForm, int]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InColumn) and self.place == other.place

    def __hash__(self) -> int:
        return hash(self.place)


class Remeasure(Exception):
    """The buffers of a growing list were not the right ones. Its loop is traced again."""

    def __init__(self, form: ItemForm, peel: bool = False) -> None:
        self.form, self.peel = form, peel


class Column(NamedTuple):
    """A leaf of the items, which has a buffer of its own."""

    cls: type
    type: Type


Template = int | tuple[Structure, tuple["Template", ...]]  # A leaf is the position of its column.


class _EitherNumber(Record):
    """A number that is now Python's and now NumPy's. The parts are NumPy's, and whether it is Python's."""

    @classmethod
    def put_together(cls, tag: Hashable, parts: Sequence[Any]) -> Staged:
        number, is_pythons = parts
        pythons = TracedScalar(number.value, PYTHON_TYPES[number.dtype])
        return committed(Choice([(is_pythons.value, pythons), (~is_pythons.value, number)]))

    @classmethod
    def realiser(cls, tag: Hashable) -> Realiser:
        return lambda number, is_pythons: number.item() if is_pythons else number


class _Filled(Record):
    """A list that an inner loop filled with a known number of items. Its tag is their column, its part a buffer."""

    tag: Column

    @classmethod
    def of(cls, value: ListValue) -> _Filled | None:
        items: Any = value.contents.value
        if type(items) is not tuple or [*map(type, items)] != [Appended] or items[0].tag.is_open:
            return None
        form, (count, *buffers) = items[0].tag, items[0].parts
        if form.template != 0 or count.known is None or not count.known:
            return None
        value.contents.frozen = _FROZEN
        return cls(form.columns[0], new_array(ops.slice_axis(buffers[0], 0, 0, int(count.known))))

    @classmethod
    def put_together(cls, tag: Column, parts: Sequence[Any]) -> Staged:  # type: ignore[override]
        form = ItemForm(OUTSIDE, 0, 0, [tag], [set()], capacity=len(parts[0]), is_open=False)
        return ListValue.put_together(_FROZEN, [(Appended(form, ops.as_index(form.capacity), parts[0].value),)])

    @classmethod
    def realiser(cls, tag: Column) -> Realiser:  # type: ignore[override]
        return lambda buffer: ItemForm(OUTSIDE, 0, 0, [tag]).column(0, len(buffer), buffer)


@dataclasses.dataclass(eq=False)
class ItemForm:
    """What all appended items have in common, and how many the buffers hold."""

    since: int  # when the loop began
    depth: int  # how many rolled loops were around it
    template: Template | None = None
    columns: list[Column] = dataclasses.field(default_factory=list)
    cells: list[set[Cell]] = dataclasses.field(default_factory=list)  # Each column got the arrays on these.
    capacity: int = 0
    demand: int = 0  # The trace of the body that is under way needs this much.
    is_open: bool = True

    def assemble(self, leaves: Sequence[T], join: Callable[[Structure, list[T]], T]) -> T:
        def build(template: Template) -> T:
            return leaves[template] if isinstance(template, int) else join(template[0], list(map(build, template[1])))

        assert self.template is not None
        return build(self.template)

    def empty(self) -> Appended:
        buffers = [ops.full((self.capacity, *type.shape), 0, type.dtype) for _, type in self.columns]
        return Appended(self, ops.as_index(0), *buffers)

    def column(self, position: int, count: int, buffer: np.ndarray) -> list[object]:
        cls, values = self.columns[position].cls, np.asarray(buffer)[: int(count)]
        if cls is np.ndarray:
            return [values[i, ...].copy() for i in range(len(values))]
        return values.tolist() if cls in PYTHON_DTYPES else list(values)

    def rows_of_columns(self, count: int, *columns: list[object]) -> Rows:
        def join(structure: Structure, parts: list[list[object]]) -> list[object]:
            make, rows = structure.realiser(), zip(*parts, strict=True) if parts else [()] * int(count)
            assert make is not None
            return list(rows if structure.cls is tuple else itertools.starmap(make, rows))

        return Rows(() if self.template is None else self.assemble(columns, join))


class Appended(Record):
    """Stands in a list's items for a run of them. The parts are the count and the buffers."""

    tag: ItemForm

    @classmethod
    def realiser(cls, tag: ItemForm) -> Realiser:
        return lambda count, *buffers: tag.rows_of_columns(
            count, *map(tag.column, range(len(buffers)), itertools.repeat(count), buffers)
        )

    @property
    def count(self) -> Value:
        return ops.bounded(self.parts[0], 0, self.tag.capacity)

    def item(self, position: Value) -> Staged:
        def leaf(index: int, buffer: Value) -> Staged:
            cls, (shape, _) = self.tag.columns[index]
            value = ops.reshape(ops.dynamic_slice(buffer, [position, *[0] * len(shape)], (1, *shape)), shape)
            if cls is np.ndarray:
                return _frozen(new_array(value), self.tag, index)
            return TracedScalar(value, cls if cls in PYTHON_DTYPES else None)

        return self.tag.assemble(list(itertools.starmap(leaf, enumerate(self.parts[1:]))), Structure.put_together)

    def stacked(self) -> Value:
        """All rows, padding too, as `np.array` would lay them out."""

        def join(structure: Structure, columns: list[Value]) -> Value:
            if not issubclass(structure.cls, tuple):
                return columns[0]
            dtype = np.result_type(*(column.dtype for column in columns))
            parts = [ops.reshape(ops.convert(x, dtype), (x.shape[0], 1, *x.shape[1:])) for x in columns]
            return ops.concatenate(parts, 1)

        return self.tag.assemble(self.parts[1:], join)


def _frozen(array: TracedArray, form: ItemForm, position: int) -> TracedArray:
    array.cell.frozen = reason = InColumn(_FROZEN)
    reason.place = form, position
    return array


def was_appended(array: TracedArray) -> bool:
    return isinstance(array.cell.frozen, InColumn)


def has_runs(items: Staged) -> bool:
    return type(items) is tuple and Appended in map(type, items)


def _common_dtype(choice: Choice) -> np.dtype | None:
    """Of a choice between one of Python's kinds of number and NumPy's scalar of the same dtype."""
    classes = {type_of(option) if fits_a_graph_value(option) else None for _, option in choice.options}
    return next((dtype for cls, dtype in PYTHON_DTYPES.items() if classes == {cls, dtype.type}), None)


def _template_of(value: Staged, form: ItemForm, leaves: list[tuple[Column, Value, set[Cell]]]) -> Template:
    value = narrow(value)
    if type(value) is Choice and (dtype := _common_dtype(value)) is not None:
        number, is_pythons = ops.full((), 0, dtype), ops.constant(False)
        for when, option in value.options:
            number = ops.select(when, as_array(option).value, number)
            is_pythons = is_pythons | (when & (type_of(option) in PYTHON_DTYPES))
        value = _EitherNumber(None, TracedScalar(number), TracedScalar(is_pythons, bool))
    if fits_a_graph_value(value) or (isinstance(value, TracedArray) and not value.lengths):
        options = [option for _, option in alternatives(value, OUTSIDE)] if isinstance(value, TracedArray) else []
        if any(option.cell.born < form.since for option in options):
            raise Remeasure(form, peel=True)
        contents = as_array(value).value
        cells = {_frozen(option, form, len(leaves)).cell for option in options}
        leaves.append((Column(type_of(value), contents.type), contents, cells))
        return len(leaves) - 1
    if isinstance(value, ListValue) and value.born > form.since and (filled := _Filled.of(value)):
        value = filled
    elif isinstance(value, ListValue) and value.born > form.since and type(value.contents.value) is tuple:
        value.contents.frozen = _FROZEN
    elif not isinstance(value, (tuple, _EitherNumber)):
        value = None
    if apart := take_apart(value):
        return apart[0], tuple(_template_of(part, form, leaves) for part in apart[1])
    raise Unsettled("This loop appends to a list what is not numbers or arrays of one type.", ONE_TYPE)


def is_growing(items: tuple[Staged, ...]) -> bool:
    return bool(items) and type(items[-1]) is Appended and items[-1].tag.is_open


def append(items: tuple[Any, ...], value: Staged, is_watched: bool) -> tuple[Any, ...]:
    staging, run, form = current_staging(), items[-1], items[-1].tag
    leaves: list[tuple[Column, Value, set[Cell]]] = []
    template, columns = _template_of(value, form, leaves), [column for column, _, _ in leaves]
    if form.template is not None and (form.template, form.columns) != (template, columns):
        raise Remeasure(form, peel=True)
    if any(old & cells for old, (*_, cells) in zip(form.cells, leaves, strict=False)):
        raise Unsettled("This loop appends one array to a list twice in a trip.", ONE_TYPE)
    form.cells = [old | cells for old, (*_, cells) in zip(form.cells or itertools.repeat(set()), leaves, strict=False)]
    trips = [most() for most in staging.trip_limits[form.depth :]]
    known = math.prod(most for most in trips if most is not None)
    room = staging.experience.capacities.setdefault(
        (staging.call_stack(), list), Capacity(thresholds.FIRST_LIST_CAPACITY)
    )
    form.demand += max(known, room.size) if None in trips else known
    if form.template is None or form.demand > form.capacity:
        form.template, form.columns, form.capacity = template, columns, form.demand
        if form.capacity * sum(type.nbytes for _, type in columns) > thresholds.LIST_BYTES:
            raise Unsettled(
                f"This list could grow past {thresholds.LIST_BYTES >> 30} GiB.", "Fill an array of fixed size."
            )
        raise Remeasure(form)
    count, *buffers = run.parts
    if None in trips:
        staging.guards.watch(room, "size")
        site = ErrorSite(
            MemoryError, staging.location, ("a list outgrew its room",), beyond_program=True, capacity=room
        )
        staging.fail(count >= form.capacity, site, ops.as_index(4 * form.capacity))
    rows = [ops.reshape(leaf, (1, *leaf.shape)) for _, leaf, _ in leaves]
    updated = [
        ops.update_slice(buffer, row, [count, *[0] * (row.ndim - 1)]) for buffer, row in zip(buffers, rows, strict=True)
    ]
    # After an error only the count is held back; what lies past it is padding.
    return *items[:-1], Appended(form, count + (ops.convert(staging.ok(), count.dtype) if is_watched else 1), *updated)


def length(items: tuple[Staged, ...]) -> Any:
    if not has_runs(items):
        return len(items)
    counts = [item.count if type(item) is Appended else 1 for item in items]
    return TracedScalar(ops.as_index(sum(counts)), int).folded()


def options_at(items: tuple[Staged, ...], position: Value) -> list[tuple[Value, Staged]]:
    """The items that a position in range may hold, each with its condition."""
    options, start = [], ops.as_index(0)
    for item in items:
        end = start + (item.count if type(item) is Appended else 1)
        if type(item) is not Appended or item.tag.template is not None:
            options.append(
                (
                    (position >= start) & (position < end),
                    item.item(position - start) if type(item) is Appended else item,
                )
            )
        start = end
    return options


def expanded(items: tuple[Staged, ...], limit: int) -> tuple[Staged, ...]:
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


def as_rows(items: tuple[Staged, ...]) -> TracedArray:
    """What `np.array` makes of the list. Items that are not runs are tracers or native values already."""
    runs = [item for item in items if type(item) is not Appended or item.tag.template is not None]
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
