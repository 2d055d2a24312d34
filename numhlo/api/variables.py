"""The arguments of a derivative, copied so that each floating-point leaf is a variable of its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numhlo import trees
from numhlo.ir import Value, dtypes, ops
from numhlo.ir import primitives as p
from numhlo.staging import dicts, lists
from numhlo.staging.containers import DictValue, Entries, ListValue, ObjectValue
from numhlo.staging.context import current_staging
from numhlo.staging.frames import Function
from numhlo.staging.merging import committed, narrow
from numhlo.staging.objects import MISSING, Choice, Mutable, Unsettled, type_of
from numhlo.tracer.guards import PYTHON_DTYPES
from numhlo.tracer.state import Slot, refusal
from numhlo.tracer.values import NUMBERS, TracedArray, TracedScalar, as_operand, new_array


def _attribute_pairs(value: ObjectValue) -> list[tuple[Any, Any]]:
    if value.stands_for.__dictoffset__ and not any(vars(cls).get("__slots__") for cls in value.stands_for.__mro__):
        return dicts.pairs(dicts.of_attributes(value))
    names = dict.fromkeys([*(() if value.example is None else trees.attributes(value.example)), *value.entries])
    return [(name, item) for name in names if (item := value.slot(name).get()) is not MISSING]


def map_tree(function: Callable[[Any], Any], tree: Any, done: dict[int, tuple[Any, Any]]) -> Any:
    """A copy of a tree of the interpreter's values with each leaf replaced. `done` gets (original, copy) by id."""

    def visit(value: Any) -> Any:
        value = narrow(value)
        if id(value) in done:
            return done[id(value)][1]
        if type(value) is Choice:
            raise Unsettled("The structure or type of a differentiated value depends on the data.")
        if isinstance(value, tuple):
            return tuple.__new__(type(value), [visit(item) for item in value])
        made: Any
        if isinstance(value, ListValue):
            done[id(value)] = value, (made := ListValue(()))
            made.contents.value = tuple(map(visit, lists.fixed_items(value)))
        elif isinstance(value, DictValue):
            done[id(value)] = value, (made := DictValue())
            filled = DictValue.of({key: visit(item) for key, item in dicts.pairs(value)})
            made.entries, made.added = filled.entries, filled.added
        elif (
            isinstance(value, ObjectValue)
            and not isinstance(value, Function)
            and trees.is_ordinary_class(value.stands_for)
        ):
            done[id(value)] = value, (made := ObjectValue(value.stands_for))
            for name, item in _attribute_pairs(value):
                made.slot(name).value = visit(item)
        else:
            made = function(value)
            if isinstance(value, TracedArray):  # equal numbers may be one object, yet they are separate leaves
                done[id(value)] = value, made
        return made

    return visit(tree)


def is_differentiable(leaf: Any) -> bool:
    return (
        isinstance(leaf, (TracedArray, TracedScalar, *NUMBERS))
        and not isinstance(leaf, int)
        and dtypes.is_inexact(as_operand(leaf).dtype)
    )


def contents(leaf: Any) -> Value:
    return leaf.padded if isinstance(leaf, TracedArray) else as_operand(leaf).value


def like(leaf: Any, value: Value) -> Any:
    """`value` as the same kind of tracer as `leaf`."""
    if isinstance(leaf, TracedArray):
        return new_array(value, leaf.lengths)
    return TracedScalar(value, type_of(leaf) if type_of(leaf) in PYTHON_DTYPES else None)


class Variables:
    """`copy` is what the differentiated function receives. Its writes reach the originals through `write_back`."""

    def __init__(self, tree: Any) -> None:
        self.values: list[Value] = []
        self._leaves: dict[int, int] = {}  # by id of a copied leaf, its position in `values`
        self._originals: dict[int, Any] = {}
        self._copies: dict[int, tuple[Any, Any]] = {}
        self.copy = map_tree(self._variable, tree, self._copies)
        self._on_entry = map_tree(lambda leaf: leaf, self.copy, {})
        self._pairs = [(original, copy) for original, copy in self._copies.values() if copy is not original]
        self._originals |= {id(copy): original for original, copy in self._pairs}
        self._before = {
            slot: (slot.value, slot.reads) for pair in self._pairs for each in pair for slot in _slots(each)
        }

    def _variable(self, leaf: Any) -> Any:
        if not is_differentiable(leaf):
            return leaf
        self.values.append(ops.emit(p.variable, contents(leaf), serial=object()))
        copy = like(leaf, self.values[-1])
        if isinstance(leaf, TracedArray):
            copy.layout, copy.writeable = leaf.layout, leaf.writeable
            copy.cell.error_at_birth = current_staging().no_error
        self._leaves[id(copy)], self._originals[id(copy)] = len(self.values) - 1, leaf
        return copy

    def shaped(self, values: list[Value]) -> Any:
        """A tree like the original, with these values for its variables and None for its other leaves."""
        return map_tree(
            lambda leaf: like(leaf, values[self._leaves[id(leaf)]]) if id(leaf) in self._leaves else None,
            self._on_entry,
            {},
        )

    def restored(self, value: Any) -> Any:
        """`value` with the originals in place of their copies."""
        if isinstance(value, tuple):
            return tuple.__new__(type(value), [self.restored(item) for item in value])
        if type(value) is Choice:
            return Choice([(when, self.restored(option)) for when, option in value.options])
        return self._originals.get(id(value), value)

    def _changed(self, slot: Slot) -> bool:
        return slot.value is not self._before.get(slot, (MISSING,))[0] and (
            slot in self._before or slot.value is not MISSING
        )

    def write_back(self) -> None:
        changes = [(original, copy) for original, copy in self._pairs if any(map(self._changed, _slots(copy)))]
        for original, copy in self._pairs:
            used = [
                slot
                for slot in _slots(original)
                if slot in self._before and (self._changed(slot) or slot.reads != self._before[slot][1])
            ]
            copy_read = any(slot.reads != self._before.get(slot, (None, 0))[1] for slot in _slots(copy))
            if (used and any(copy is each for _, each in changes)) or (copy_read and any(map(self._changed, used))):
                raise refusal(
                    "An argument of this derivative is also reached by another name, and is written to.",
                    "Pass a copy, or use one name for it.",
                )
        store = current_staging().store
        for original, copy in changes:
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


def _slots(value: Any) -> list[Slot]:
    if isinstance(value, TracedArray):
        return [cell.slot for cell in value.cell.sources]
    return (
        list(value.entries.values() if isinstance(value, Entries) else value.slots())
        if isinstance(value, Mutable)
        else []
    )
