"""Keeps an array that a rolled loop appends to a list one object with that item, though the list stores it by value."""

from __future__ import annotations

import collections
import functools
from collections.abc import Collection, Sequence

import numpy as np

from numhlo import trees
from numhlo.arrays.array import from_numpy
from numhlo.ir import ops
from numhlo.program.plan import Built, Leaf, Plan, Planner, held_in
from numhlo.runtime.devices import Device
from numhlo.staging.context import Staging
from numhlo.staging.control.growth import Appended, ItemForm
from numhlo.staging.control.merging import alternatives
from numhlo.staging.values.containers import Rows
from numhlo.staging.values.structure import Staged
from numhlo.tracer.cells import Cell
from numhlo.tracer.state import OUTSIDE
from numhlo.tracer.values import TracedArray, TracedScalar


class ListPlanner(Planner):
    """The arrays of a run are built by column, so that columns and results that got the same array can share it."""

    def __init__(self, staging: Staging, roots: Sequence[Staged], device: Device | None, released: Collection[Cell]):
        super().__init__(staging, roots, device, released)
        self._runs = list(dict.fromkeys(each for each in held_in(roots) if isinstance(each, Appended)))
        self._columns: dict[tuple[Appended, int], Plan] = {}

    def plan(self, value: Staged) -> Plan:
        if not isinstance(value, Appended):
            return super().plan(value)
        columns = [self._column(value, position) for position in range(len(value.tag.columns))]
        count = Leaf(TracedScalar(value.count, int))
        return self.once(value, lambda: Built(value.tag.rows_of_columns, [count, *columns]))

    def _column(self, run: Appended, position: int) -> Plan:
        if (run, position) not in self._columns:
            cells = run.tag.cells[position]
            earlier = [plan for (other, at), plan in self._columns.items() if other.tag.cells[at] & cells]
            make = functools.partial(_column, run.tag, position, self.device)
            built = Built(make, [Leaf(TracedScalar(run.count, int)), Leaf(run.parts[position + 1]), *earlier])
            self._columns[run, position] = self.once(built, lambda: built)
        return self._columns[run, position]

    def array(self, array: TracedArray) -> Plan:
        plan, options = super().array(array), list(alternatives(array, OUTSIDE))
        for run in self._runs:
            for position in range(len(run.tag.columns)):
                if whens := [when for when, x in options if getattr(x.cell.frozen, "place", 0) == (run.tag, position)]:
                    is_appended = Leaf(TracedScalar(functools.reduce(ops.or_, whens), bool))
                    return Built(_latest_like, [is_appended, plan, self._column(run, position)])
        return plan


def _likeness(array: object) -> bytes:
    return np.asarray(array).tobytes()


def _latest_like(is_appended: bool, array: object, column: Rows) -> object:
    wanted = _likeness(array) if is_appended else None
    return next((item for item in reversed(column) if _likeness(item) == wanted), array) if is_appended else array


def _column(
    form: ItemForm, position: int, device: Device | None, count: int, buffer: np.ndarray, *others: Rows
) -> Rows:
    """`others` got the same arrays, perhaps on other trips. Items with equal contents are paired in order."""
    items = form.column(position, count, buffer)
    if device and items and isinstance(items[0], (np.ndarray, np.generic)):
        items = trees.map_leaves(lambda x: from_numpy(np.asarray(x), device, isinstance(x, np.generic)), items)
    for other in others:
        waiting: dict[bytes, collections.deque[object]] = collections.defaultdict(collections.deque)
        for item in other:
            waiting[_likeness(item)].append(item)
        items = [alike.popleft() if (alike := waiting.get(_likeness(item))) else item for item in items]
    return Rows(items)
