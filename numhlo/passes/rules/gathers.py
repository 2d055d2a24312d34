"""Gathers and scatters at evenly spaced positions, as slices and updates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from numhlo.ir import Node, Value, ops
from numhlo.ir import primitives as p
from numhlo.ir.ops import Index
from numhlo.passes.rewriting import proves, rule
from numhlo.passes.rules.shapes import long_axes, moved_axes, spread
from numhlo.passes.rules.slices import Box

DEPTH = 8  # of the arithmetic that is followed
_COMBINE = {**ops.PAIRWISE, "set": lambda old, new: new}


class _Progression(NamedTuple):
    """An array of positions: its first element, and the step along each axis on which it varies."""

    first: Value
    steps: dict[int, int]

    def scaled(self, factor: int) -> _Progression:
        return _Progression(self.first * factor, {axis: step * factor for axis, step in self.steps.items() if factor})

    def plus(self, other: _Progression) -> _Progression:
        steps = {axis: self.steps.get(axis, 0) + other.steps.get(axis, 0) for axis in self.steps | other.steps}
        return _Progression(self.first + other.first, {axis: step for axis, step in steps.items() if step})


def _of_constant(array: np.ndarray) -> _Progression | None:
    steps = {}
    for axis in long_axes(array.shape):
        differences = np.diff(array, axis=axis)
        steps[axis] = int(differences.flat[0])
        if (differences != steps[axis]).any():
            return None
    return _Progression(ops.as_index(int(array.flat[0])), {axis: step for axis, step in steps.items() if step})


def _progression(x: Value, depth: int = DEPTH) -> _Progression | None:
    node = x.node
    if x.size == 1:
        return _Progression(ops.reshape(x, ()), {})
    if node is None or not depth:
        return None
    if node.op is p.constant:
        return _of_constant(node.params["value"])
    if node.op is p.iota:
        return _Progression(ops.as_index(0), {0: 1})
    if node.op not in (p.broadcast, p.reshape, p.transpose, p.bounded, p.neg, p.add, p.sub, p.mul):
        return None
    parts = [part for each in node.inputs if (part := _progression(each, depth - 1))]
    if len(parts) < len(node.inputs):
        return None
    a, b = parts[0], parts[-1]
    if node.op is p.mul:
        factor, other = (a, b) if not a.steps and a.first.known is not None else (b, a)
        return None if factor.steps or factor.first.known is None else other.scaled(int(factor.first.known))
    if node.op in (p.add, p.sub):
        return a.plus(b if node.op is p.add else b.scaled(-1))
    if node.op in (p.bounded, p.neg):
        return a if node.op is p.bounded else a.scaled(-1)
    moved = moved_axes(node)
    return None if moved is None else _Progression(a.first, {moved[axis]: step for axis, step in a.steps.items()})


class _IndexRange(NamedTuple):
    """The elements of an array that some indices address."""

    box: Box
    flipped: list[int]
    places: dict[int, int]  # for each long axis of the box, the axis of the gathered array that runs along it


def _window(x: Value, indices: Sequence[Value], clamps: bool) -> _IndexRange | None:
    """If `clamps`, a single position may lie outside. Otherwise all must lie inside."""
    starts: list[Index] = []
    shape, steps, flipped, places = [], [], [], dict[int, int]()
    for axis, index in enumerate(indices):
        found = _progression(index)
        if found is None or len(found.steps) > 1:
            return None
        place, step = next(iter(found.steps.items()), (None, 1))
        size = 1 if place is None else index.shape[place]
        reach = abs(step) * (size - 1)
        if reach >= x.shape[axis] or place in places.values():
            return None
        start = found.first - reach if step < 0 else found.first
        if (reach or not clamps) and not (proves(0, start) and proves(start, x.shape[axis], reach + 1)):
            return None
        starts += ops.window_starts(x.shape[axis : axis + 1], [start], [reach + 1])
        shape.append(size)
        steps.append(abs(step))
        flipped += [axis] * (step < 0)
        places |= {} if place is None else {axis: place}
    rest = x.shape[len(indices) :]
    places |= {len(indices) + axis: indices[0].ndim + axis for axis in long_axes(rest)}
    return _IndexRange(
        Box(x.shape, [*starts, *[0] * len(rest)], (*shape, *rest), (*steps, *[1] * len(rest))), flipped, places
    )


@rule(p.gather, cascades=True)
def gather_to_slice(node: Node) -> Value | None:
    x, *indices = node.inputs
    if (scalar := ops.splat_source(x)) is not None:
        return ops.broadcast(scalar, node.output.shape, ())
    if (window := _window(x, indices, clamps=True)) is None:
        return None
    box = window.box
    if max(box.steps) > 1 and not box.is_static():
        x = ops.dynamic_slice(x, box.starts, [box.span(axis) for axis in range(x.ndim)])
        box = box._replace(whole=x.shape, starts=[0] * x.ndim)
    part = ops.reshape(ops.reverse(box.read(x), window.flipped), [box.shape[axis] for axis in window.places])
    return spread(part, node.output.shape, list(window.places.values()))


@rule(p.scatter, cascades=True)
def scatter_to_update(node: Node) -> Value | None:
    x, updates, *indices = node.inputs
    is_single = indices[0].size == 1
    if (window := _window(x, indices, clamps=is_single)) is None:
        return None
    box, places = window.box, list(window.places.values())
    if max(box.steps) > 1 or sorted(places) != long_axes(updates.shape):
        return None  # it leaves gaps, or comes to an element twice
    updates = ops.reshape(updates, [updates.shape[axis] for axis in sorted(places)])
    updates = ops.reshape(ops.transpose(updates, [sorted(places).index(place) for place in places]), box.shape)
    old = box.read(x)
    new = _COMBINE[node.params["combine"]](old, ops.reverse(updates, window.flipped))
    for index, size in zip(indices if is_single else (), x.shape, strict=False):
        position = ops.reshape(index, ())
        new = ops.select((position >= 0) & (position < size), new, old)
    return ops.update_slice(x, new, box.starts)
