"""Trees of the interpreter's values, taken apart into graph values and put together again."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numhlo import trees
from numhlo.ir import Type, Value, dtypes, ops
from numhlo.staging.control.branches import split
from numhlo.staging.control.merging import narrow
from numhlo.staging.models import dicts, lists
from numhlo.staging.values.containers import DictValue, ListValue, ObjectValue
from numhlo.staging.values.frames import Function
from numhlo.staging.values.objects import MISSING, Choice, Unsettled, options_of, type_of
from numhlo.staging.values.outside import Outside
from numhlo.staging.values.structure import Staged
from numhlo.tracer.guards import PYTHON_DTYPES
from numhlo.tracer.state import refusal
from numhlo.tracer.values import NUMBERS, TracedArray, TracedScalar, as_operand, new_array
from numhlo.tracer.windows import Lengths, real_elements

Copies = dict[int, tuple[Any, Any]]  # by id: (original, copy)


def children(value: Staged) -> dict[Staged, Staged] | None:
    """The branches of a tree by position, key or name; None for a leaf."""
    if isinstance(value, (tuple, ListValue)):
        return dict(enumerate(value if isinstance(value, tuple) else lists.fixed_items(value)))
    if isinstance(value, DictValue):
        return dict(dicts.pairs(value))
    if (
        not isinstance(value, ObjectValue)
        or isinstance(value, Function)
        or not trees.is_ordinary_class(value.stands_for)
    ):
        return None
    if value.stands_for.__dictoffset__ and not any(vars(cls).get("__slots__") for cls in value.stands_for.__mro__):
        return dict(dicts.pairs(dicts.of_attributes(value)))
    names = dict.fromkeys([*(() if value.example is None else trees.attributes(value.example)), *value.entries])
    return {name: item for name in names if (item := value.slot(name).get()) is not MISSING}


def rebuilt(tree: Any, branch: Callable[[Staged, Staged], Staged], done: Copies) -> Staged:
    """A copy of the root of `tree`, with `branch(key, item)` for each of its branches."""
    items = (children(tree) or {}).items()
    if isinstance(tree, tuple):
        return tuple.__new__(type(tree), [branch(*item) for item in items])
    made: Any
    if isinstance(tree, ListValue):
        done[id(tree)] = tree, (made := ListValue(()))
        made.contents.value = tuple(branch(*item) for item in items)
    elif isinstance(tree, DictValue):
        done[id(tree)] = tree, (made := DictValue())
        filled = DictValue.of({key: branch(key, item) for key, item in items})
        made.entries, made.added = filled.entries, filled.added
    else:
        done[id(tree)] = tree, (made := ObjectValue(tree.stands_for))
        for name, item in items:
            made.slot(name).value = branch(name, item)
    return made


def map_tree(function: Callable[[Any], Staged], tree: Staged, done: Copies | None = None, tied: bool = True) -> Any:
    """A copy of a tree with each leaf replaced. If `tied`, an array that is reached twice is replaced once."""
    done = {} if done is None else done

    def visit(_: Staged, value: Staged) -> Staged:
        value = narrow(value)
        if id(value) in done:
            return done[id(value)][1]
        if children(value) is not None:
            return rebuilt(value, visit, done)
        made = function(value)
        if isinstance(value, TracedArray):  # equal numbers may be one object, yet they are separate leaves
            done[id(value if tied else made)] = value, made
        return made

    return visit(None, tree)


def is_numeric(leaf: Staged) -> bool:
    return isinstance(leaf, (TracedArray, TracedScalar, *NUMBERS))


def is_differentiable(leaf: Staged) -> bool:
    return is_numeric(leaf) and not isinstance(leaf, int) and dtypes.is_inexact(as_operand(leaf).dtype)


def contents(leaf: Staged) -> Value:
    return leaf.padded if isinstance(leaf, TracedArray) else as_operand(leaf).value


def varying_structure() -> Unsettled:
    return Unsettled("The structure or type of a transformed value depends on the data.")


def with_one_type(leaf: Staged) -> Staged:
    """A number whose type depends on the path taken, as a NumPy scalar of the widest of those types."""

    if type(leaf) is not Choice:
        return leaf
    if not all(is_numeric(option) and not contents(option).shape for option in options_of(leaf)):
        raise varying_structure()
    dtype = np.result_type(*(contents(option).dtype for option in options_of(leaf)))
    return split(lambda option: TracedScalar(ops.convert(contents(option), dtype)), leaf)


@dataclass(frozen=True, eq=False)
class Leaf:
    """Stands in a template for the value at `position`."""

    position: int
    type: Type
    is_array: bool
    python: Any
    lengths: Lengths

    @staticmethod
    def of(leaf: Any, value: Value, position: int = 0) -> Leaf:
        is_array, kind = isinstance(leaf, TracedArray), type_of(leaf)
        return Leaf(
            position, value.type, is_array, kind if kind in PYTHON_DTYPES else None, leaf.lengths if is_array else ()
        )

    def holding(self, value: Value) -> Staged:
        """`value` as the kind of tracer that the leaf was."""
        if self.is_array or value.shape:
            return new_array(value, self.lengths)
        return TracedScalar(value, self.python if value.type == self.type else None)


# The pullback that `vjp` returns takes its templates from one call to another.
Outside.importers[Leaf] = Outside.constant


def like(leaf: Staged, value: Value) -> Staged:
    return Leaf.of(leaf, value).holding(value)


def take_apart(tree: Staged, keep_others: bool = False) -> tuple[Staged, list[Value]]:
    """A template of a function's result, and the values of its floating-point leaves. Other leaves become None."""
    values: list[Value] = []

    def place(leaf: Staged) -> Any:
        if not is_differentiable(leaf := with_one_type(leaf)):
            return leaf if keep_others else None
        values.append(contents(leaf))
        return Leaf.of(leaf, values[-1], len(values) - 1)

    return map_tree(place, tree, tied=False), values


def fill(template: Staged, values: Sequence[Value], others: Callable[[Staged], Staged] = lambda leaf: leaf) -> Staged:
    made: dict[int, Any] = {}

    def place(leaf: Staged) -> Any:
        if not isinstance(leaf, Leaf):
            return others(leaf)
        return made.setdefault(leaf.position, leaf.holding(values[leaf.position]))

    return map_tree(place, template)


def leaves_of(template: Staged) -> list[Leaf]:
    found: dict[int, Leaf] = {}
    map_tree(lambda leaf: found.setdefault(leaf.position, leaf) if isinstance(leaf, Leaf) else leaf, template)
    return [found[position] for position in sorted(found)]


def matched(template: Staged, tree: Staged, what: str, summed: bool = False) -> list[Value]:
    """The values that `tree` has for the leaves of `template`. None stands for zeros, at any depth.

    A leaf that is reached twice gets the first of its values or, if `summed`, their sum.
    """
    found: dict[int, Value] = {}
    for leaf, item in _pair_up(template, tree, what, set()):
        if not is_numeric(item := with_one_type(item)) or contents(item).shape != leaf.type.shape:
            given = contents(item).type if is_numeric(item) else type_of(item).__name__
            raise refusal(f"{what} has {given} where {leaf.type} is needed.", "Give it the shapes of its primal.")
        value, inside = ops.convert(contents(item), leaf.type.dtype), real_elements(leaf.type.shape, leaf.lengths)
        value = value if inside is None else ops.select(inside, value, 0)
        if leaf.position not in found:
            found[leaf.position] = value
        elif summed:
            found[leaf.position] += value
    return [found[leaf.position] if leaf.position in found else ops.zeros(leaf.type) for leaf in leaves_of(template)]


def _pair_up(template: Staged, tree: Staged, what: str, seen: set[int]) -> Iterator[tuple[Leaf, Staged]]:
    tree, branches = narrow(tree), children(template)
    if tree is None or id(template) in seen:
        return
    if isinstance(template, Leaf):
        yield template, tree
    elif branches is not None:
        items = children(tree)
        if items is None or items.keys() != branches.keys():
            remedy = (
                "Give a tuple with an item for each argument, also for one alone, and None for a part that is zero."
            )
            raise refusal(f"{what} does not have the structure of its primal.", remedy)
        for key, branch in branches.items():
            yield from _pair_up(branch, items[key], what, seen | {id(template)})
