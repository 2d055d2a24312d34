"""`places`: where a tree holds its arrays and objects. It gives the same in plain and in compiled code."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numhlo import trees
from numhlo.api.transforming import templates
from numhlo.arrays.array import Array
from numhlo.staging.context import current_staging
from numhlo.staging.control.merging import narrow
from numhlo.staging.language import calls
from numhlo.staging.values.containers import DictValue, ListValue
from numhlo.staging.values.objects import Choice, Mutable, models, type_of
from numhlo.tracer.guards import IS
from numhlo.tracer.terms import applied
from numhlo.tracer.values import TracedArray


class Place(NamedTuple):
    name: str  # such as "layers.0.weight"
    value: Any  # an array, or an instance of an ordinary class
    owner: Any  # the nearest object above it, or None
    attribute: str | None  # of the owner, under which it lies
    original: str | None  # for an array: the name of the first that it is, or is a view of


def places(tree: object) -> tuple[Place, ...]:
    """Every array and every object of a tree, depth first. Scalars are not arrays."""
    return _places(tree, trees.children_of, type, _memory_of)


def _memory_of(node: object) -> tuple[object, bool] | None:
    """For an array: what identifies its memory, and whether it is all of that memory as it was made."""
    if isinstance(node, np.ndarray):
        return (node.base, False) if isinstance(node.base, np.ndarray) else (node, True)
    return (node.storage, not node.form.path) if isinstance(node, Array) and not node.form.is_scalar else None


def _places(tree: object, children: Any, class_of: Callable[[object], type], memory_of: Any) -> tuple[Place, ...]:
    objects: set[int] = set()

    def branches(node: object) -> Any:
        found = children(node)
        if found is not None and not issubclass(class_of(node), (tuple, list, dict)):
            objects.add(id(node))
        return found

    nodes = [(name, node, steps, memory_of(node)) for name, node, steps in trees.walk(tree, branches)]
    wholes = {id(memory[0]): name for name, _, _, memory in reversed(nodes) if memory and memory[1]}
    views: dict[int, str] = {}
    found = []
    for name, node, steps, memory in nodes:
        if memory or id(node) in objects:
            owner, attribute = next((step for step in reversed(steps) if id(step[0]) in objects), (None, None))
            original = wholes.get(id(memory[0]), views.setdefault(id(node), name)) if memory else None
            found.append(Place(name, node, owner, attribute, original))
    return tuple(found)


def _is_plain_data(container: Any) -> bool:
    return not any(
        _memory_of(item) or (isinstance(item, (tuple, list, dict)) and not _is_plain_data(item)) or _is_object(item)
        for item in (container.values() if isinstance(container, dict) else container)
    )


def _is_object(item: object) -> bool:
    return not isinstance(item, (int, float, str)) and trees.is_ordinary_class(type(item))


def _traced_children(node: object) -> dict[object, object] | None:
    if (
        isinstance(node, (ListValue, DictValue))
        and node.term
        and not node.is_written()
        and _is_plain_data(node.example)
    ):
        # The length of a log or a vocabulary must not cause compilations.
        current_staging().guards.require(applied(_is_plain_data, node.term), IS, True)
        return {}
    found = templates.children(node)
    if found is None:
        return None
    found = {key: narrow(item) for key, item in found.items()}
    options = (option for item in found.values() if type(item) is Choice for _, option in item.options)
    if any(isinstance(option, (TracedArray, Mutable, tuple)) for option in options):
        raise templates.varying_structure()
    return found


def _traced_memory(node: object) -> tuple[object, bool] | None:
    if not isinstance(node, TracedArray):
        return None
    example = getattr(node.cell.origin, "example", None)
    return _memory_of(example) if isinstance(example, np.ndarray) else (node.cell, not node.path)


@models(places)
def _traced_places(tree: object) -> tuple[Place, ...]:
    type_of(tree)  # refuses what compiled code cannot look into
    found = _places(narrow(tree), _traced_children, type_of, _traced_memory)
    current_staging().outside.require_distinct(place.value for place in found)
    return found


models(trees.map_leaves)(lambda function, tree: templates.map_tree(functools.partial(calls.call, function), tree))
