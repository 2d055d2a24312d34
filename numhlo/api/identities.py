"""Keeps an array that a rolled loop appends to a list one object with that item, though the list stores it by value."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from numhlo import trees
from numhlo.api import results
from numhlo.api.array import Array
from numhlo.staging.frames import Function
from numhlo.staging.growth import Appended, Rows, was_appended
from numhlo.staging.merging import alternatives
from numhlo.staging.objects import Choice, Mutable
from numhlo.tracer.state import OUTSIDE, Pending
from numhlo.tracer.values import TracedArray


class Builder(results.Builder):
    """Where such an array is also returned or stored, it is the latest item that has its contents."""

    def survey(self, values: Sequence[Any]) -> None:
        super().survey(values)
        self._runs = list(_runs_in(values, set()))

    def code(self, value: Any) -> str:
        if id(value) in self._built or not isinstance(value, (Appended, TracedArray)):
            return super().code(value)
        if isinstance(value, Appended):
            earlier = [run for run in self._runs if id(run) in self._built and run.tag.cells & value.tag.cells]
            rows = super().code(value)
            return self._remember(value, self._call(_joined, rows, *map(self.code, earlier)) if earlier else rows)
        code = super().code(value)
        appended = [when for when, option in alternatives(value, OUTSIDE) if was_appended(option)]
        runs = [run for run in self._runs if appended and value.padded.type in run.tag.leaf_types()]
        if not runs:
            return code
        is_appended = " or ".join(self.output(when, results.NUMBER) for when in appended)
        self.lines.append(f"if {is_appended}: {code} = {self._call(_item_like, code, *map(self.code, runs))}")
        return code


def _runs_in(values: Sequence[Any], seen: set[int]) -> Iterator[Appended]:
    for value in values:
        if isinstance(value, Appended):
            yield value
        elif isinstance(value, tuple):
            yield from _runs_in(value, seen)
        elif isinstance(value, (Choice, Pending)):
            yield from _runs_in([x for _, x in value.options] if isinstance(value, Choice) else [value.new], seen)
        elif isinstance(value, Mutable) and not isinstance(value, Function) and id(value) not in seen:
            seen.add(id(value))
            yield from _runs_in([slot.value for slot in value.slots()], seen)


def _likeness(leaf: Any) -> Any:
    is_array = isinstance(leaf, (np.ndarray, Array))
    return (leaf.shape, leaf.dtype, np.asarray(leaf).tobytes()) if is_array else None


def _item_like(array: Any, *runs: Rows) -> Any:
    wanted = _likeness(array)
    leaves = (leaf for rows in runs for row in reversed(rows) for _, leaf in trees.leaves(row))
    return next((leaf for leaf in leaves if _likeness(leaf) == wanted), array)


def _joined(rows: Rows, *others: Rows) -> Rows:
    """For lists that a loop appends the same arrays to. Those with equal contents are paired in order."""
    waiting: dict[int, collections.deque[Any]] = collections.defaultdict(collections.deque)
    for _, leaf in trees.leaves(others):
        if likeness := _likeness(leaf):
            waiting[hash(likeness)].append(leaf)

    def shared(leaf: Any) -> Any:
        likeness = _likeness(leaf)
        alike = waiting.get(hash(likeness))
        return alike.popleft() if alike and _likeness(alike[0]) == likeness else leaf

    return trees.map_leaves(shared, rows)
