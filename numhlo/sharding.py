"""Arrays that are divided among several devices. A compiled function that gets one runs on all of them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from numhlo import trees
from numhlo.api.array import send
from numhlo.arrays.array import Array
from numhlo.arrays.placement import Axis, full_axes, placement
from numhlo.ir import Value, ops
from numhlo.ir.primitives import variable
from numhlo.ir.sharding import constraint
from numhlo.runtime.meshes import Mesh, Sharding
from numhlo.staging.control.branches import split
from numhlo.staging.values.objects import Choice, models
from numhlo.tracer.cells import Cell, ConvertedCell
from numhlo.tracer.state import refusal
from numhlo.tracer.values import TracedArray, Tracer

__all__ = ["Mesh", "axes_of", "constrain", "shard"]

T = TypeVar("T")


def shard(tree: Any, mesh: Mesh, *axes: Axis, rules: Mapping[str, Sequence[Axis]] | None = None) -> Any:
    """A copy of `tree` in which every array is an `Array` on `mesh`, with its leading axes divided as `axes` say.

    `shard(x, mesh, None, "model")` divides the columns; `shard(tree, mesh)` gives each device a copy. `rules` maps
    patterns for paths, such as "layers[0].weight" or "*.bias", to other axes; the first that matches applies.
    """
    if not isinstance(mesh, Mesh):
        raise TypeError(f"shard needs a Mesh after the arrays, not {type(mesh).__name__}")
    patterns = {text: _pattern(text) for text in rules or ()}
    arrays = [(path, leaf) for path, leaf in trees.leaves(tree) if isinstance(leaf, (np.ndarray, Array))]
    paths = [path.removeprefix(".") for path, _ in arrays]
    for text, pattern in patterns.items():
        if not any(map(pattern.search, paths)):
            raise ValueError(f"the rule {text!r} matches no array; the paths are {', '.join(paths[:12])}")
    places: dict[int, Sharding] = {}
    for path, (_, array) in zip(paths, arrays, strict=True):
        chosen = next((rules[text] for text, pattern in patterns.items() if rules and pattern.search(path)), None)
        if chosen is not None or id(array) not in places:  # an array with two paths follows the one with a rule
            given = axes if chosen is None else [chosen] if isinstance(chosen, str) else chosen
            places[id(array)] = placement(mesh, given if array.ndim else (), array.shape, path)
    return trees.map_leaves(lambda leaf: send(leaf, places.get(id(leaf), mesh)), tree)


def _pattern(text: str) -> re.Pattern[str]:
    """It matches the end of a path, from the start of a step. Only `*` is special."""
    return re.compile(r"(?:^|\.|(?=[.\[]))" + ".*".join(map(re.escape, text.split("*"))) + "$")


@models(shard)
def _shard_in_a_program(*args: Any, **kwargs: Any) -> Any:
    raise refusal("`shard` cannot be compiled.", "Use it before the call, or use `constrain` here.")


def axes_of(array: Any) -> tuple[Axis, ...]:
    """How each axis of an array is divided, as `shard` would be told. For a view, those of the array behind it."""
    if not isinstance(array, Array) or not isinstance(array.device, Sharding):
        return (None,) * np.ndim(array)
    axes = [names[0] if len(names) == 1 else names or None for names in array.device.axes]
    return (*axes, *[None] * (len(array.form.stored.shape) - len(axes)))


def constrain(x: T, *axes: Axis) -> T:
    """Return `x`. In a program on a mesh, it is divided from here on as `axes` say, evenly or not."""
    full_axes(axes, np.ndim(x))  # type: ignore[arg-type]
    return x


@models(constrain)
def _constrained(x: Any, *given: Axis) -> Any:
    if type(x) is Choice:
        return split(lambda each: _constrained(each, *given), x)
    axes = full_axes(given, x.ndim if isinstance(x, Tracer) else np.ndim(x))
    if not isinstance(x, TracedArray):
        return x

    def divided(value: Value) -> Value:
        return ops.emit(constraint, value, axes=axes)

    cell = x.cell
    if type(cell) is Cell and cell.origin is None and not x.path and _is_computed(cell.slot.value):
        cell.slot.set(divided(x.padded))
        return x
    # To give this cell a new value would count as a write to the caller's array, so the result is a view of it.
    view = ConvertedCell(x, divided, lambda old, new: new, lambda array: array)
    return TracedArray(view, (), x.layout, x.lengths, x.writeable)


def _is_computed(value: Value) -> bool:
    """Whether this is no argument of a derivative, for which a new value would also count as a write."""
    return not value.made_by(variable)
