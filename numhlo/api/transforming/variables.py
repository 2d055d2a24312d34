"""The arguments of a derivative, copied so that each floating-point leaf is a variable of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from numhlo.api.transforming.templates import (
    Copies,
    Leaf,
    contents,
    is_differentiable,
    like,
    map_tree,
    varying_structure,
)
from numhlo.errors import TraceError
from numhlo.ir import Value, ops
from numhlo.staging.context import current_staging
from numhlo.staging.control.merging import committed
from numhlo.staging.models import dicts
from numhlo.staging.values.containers import DictValue, Entries, ListValue
from numhlo.staging.values.objects import MISSING, Choice, Mutable
from numhlo.staging.values.structure import Staged
from numhlo.tracer.concrete import NeedsConcrete, evaluate
from numhlo.tracer.state import Slot, refusal
from numhlo.tracer.values import TracedArray
from numhlo.tracer.windows import read_path, write_path
from numhlo.transforms.editing import new_variable


class _SlotState(NamedTuple):
    value: Any
    reads: int


_NEW = _SlotState(MISSING, 0)


class Variables:
    """`copy` is what the differentiated function receives. Its writes reach the originals through `write_back`.

    Positions in `template` count from `first`. Unless `tied`, an array that is reached twice gives two variables.
    """

    def __init__(self, tree: Staged, first: int = 0, tied: bool = True) -> None:
        self.values: list[Value] = []
        self._first = first
        self._leaves: dict[int, Leaf] = {}  # by id of a copied leaf
        self._originals: dict[int, object] = {}
        copies: Copies = {}
        self.copy = map_tree(self._variable, tree, copies, tied)
        self.template = map_tree(lambda leaf: self._leaves.get(id(leaf)), self.copy)
        self._pairs = [(original, copy) for original, copy in copies.values() if copy is not original]
        if tied:
            current_staging().outside.require_distinct(original for original, _ in self._pairs)
        self._originals |= {id(copy): original for original, copy in self._pairs}
        self._before = {
            slot: _SlotState(slot.value, slot.reads) for pair in self._pairs for each in pair for slot in slots_of(each)
        }

    def _variable(self, leaf: Any) -> Staged:
        if type(leaf) is Choice:
            raise varying_structure()
        if not is_differentiable(leaf):
            return leaf
        value = new_variable(contents(leaf))
        copy = like(leaf, value)
        if isinstance(leaf, TracedArray) and isinstance(copy, TracedArray):
            copy.layout, copy.writeable = leaf.layout, leaf.writeable
            copy.cell.error_at_birth = current_staging().no_error
        self._leaves[id(copy)], self._originals[id(copy)] = Leaf.of(leaf, value, self._first + len(self.values)), leaf
        self.values.append(value)
        return copy

    def restored(self, value: Staged) -> Staged:
        """`value` with the originals in place of their copies."""
        if isinstance(value, tuple):
            return tuple.__new__(type(value), [self.restored(item) for item in value])
        if type(value) is Choice:
            return Choice([(when, self.restored(option)) for when, option in value.options])
        return self._originals.get(id(value), value)

    def _changed(self, slot: Slot) -> bool:
        return slot.value is not self._before.get(slot, _NEW).value

    def _was_read(self, slot: Slot) -> bool:
        return slot.reads != self._before.get(slot, _NEW).reads

    def _has_sibling(self, original: Staged, copy: Staged) -> bool:
        """Whether another variable was read from the memory that `copy` is written back to."""
        own = set(slots_of(original))
        others = [(source, other) for source, other in self._pairs if other is not copy]
        return any(not own.isdisjoint(slots_of(source)) and not _are_apart(original, source) for source, _ in others)

    def _is_written(self, copy: Staged) -> bool:
        return any(map(self._changed, slots_of(copy)))

    def _has_diverged(self, original: Staged, copy: Staged) -> bool:
        """Whether a write to one of the two should have been seen through the other."""
        slots = [slot for slot in slots_of(original) if slot in self._before]
        original_is_written = any(map(self._changed, slots))
        if self._is_written(copy):
            return original_is_written or any(map(self._was_read, slots)) or self._has_sibling(original, copy)
        return original_is_written and any(map(self._was_read, slots_of(copy)))

    def write_back(self) -> None:
        if any(self._has_diverged(original, copy) for original, copy in self._pairs):
            raise written_under_two_names()
        store = current_staging().store
        for original, copy in [(original, copy) for original, copy in self._pairs if self._is_written(copy)]:
            if isinstance(copy, TracedArray):
                original.write(copy.padded, after_errors=True)
            elif isinstance(copy, ListValue):
                store(original.contents, self.restored(committed(copy.contents.value)))
            else:
                for key, slot in copy.entries.items():
                    if self._changed(slot):
                        if isinstance(original, DictValue) and slot not in self._before:
                            dicts.set_item(original, key, None)
                        store(original.slot(key), self.restored(committed(slot.value)))


def slots_of(value: Staged) -> list[Slot]:
    if isinstance(value, TracedArray):
        return [cell.slot for cell in value.cell.sources]
    if isinstance(value, Entries):
        return list(value.entries.values())
    return list(value.slots()) if isinstance(value, Mutable) else []


def _are_apart(a: Staged, b: Staged) -> bool:
    """Whether two views of one cell are known to share no element."""
    if not (isinstance(a, TracedArray) and isinstance(b, TracedArray)) or a.cell is not b.cell:
        return False
    whole = a.cell.initial
    places = ops.reshape(ops.iota((whole.size,)), whole.shape)
    marked = write_path(places, a.path, ops.full(a.bounds, -1, places.dtype))
    try:
        return not evaluate(ops.any_(read_path(marked, b.path) < 0), "The overlap of two views")
    except NeedsConcrete:
        return False


def written_under_two_names() -> TraceError:
    return refusal(
        "An argument of this transformed function is also reached by another name, and is written to.",
        "Pass a copy, or use one name for it.",
    )


class VariedArguments:
    """The arguments of one call, with variables in place of those at `positions`."""

    def __init__(self, args: Sequence[Any], positions: Sequence[int], tied: bool = True) -> None:
        self.values: list[Value] = []
        self._variables: dict[int, Variables] = {}
        for position in dict.fromkeys(positions):
            self._variables[position] = Variables(args[position], len(self.values), tied)
            self.values += self._variables[position].values
        self.copies = tuple(self._variables[i].copy if i in self._variables else x for i, x in enumerate(args))
        self.template = tuple(self._variables[position].template for position in positions)

    @contextmanager
    def written_back(self) -> Iterator[None]:
        try:
            yield
        finally:
            for each in self._variables.values():
                each.write_back()

    def restored(self, result: Staged) -> Staged:
        for each in self._variables.values():
            result = each.restored(result)
        return result
