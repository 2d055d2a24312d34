"""Computes only some elements of a value, by pushing their positions back through the operations that made it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from numhlo.ir import Node, Region, Value, ops
from numhlo.ir import primitives as p
from numhlo.ir.dtypes import BOOL, INT64
from numhlo.ir.effects import counted

# How many computed arrays, each read in parts by the next, are followed. Every one multiplies the work of a stencil.
LAYERS = 2
LONGEST_CHAIN = 100  # operations, which are followed by recursion


class Line(NamedTuple):
    """The positions `first`, `first + step` and so on."""

    first: Value
    step: int

    def __add__(self, offset: object) -> "Line":  # type: ignore[override]
        return Line(self.first + offset, self.step)


Position = Line | Value


def lanes_limit(mask: Value) -> Value | None:
    """If a vector is true exactly before some position: that position."""
    node = mask.made_by(p.lt)
    if node is None or mask.ndim != 1:
        return None
    known = node.inputs[0].known
    counts = node.inputs[0].made_by(p.iota) or (known is not None and np.array_equal(known, np.arange(mask.size)))
    return ops.splat_source(node.inputs[1]) if counts and node.inputs[0].dtype == INT64 else None


class Sampler:
    """Takes `count` elements, from `first` on, of vectors of `region`.

    `before` is a length that all those positions are known to lie before. Reading lines `by_slices` is right only while
    they stay inside their arrays, so `room` collects how many elements each has before it leaves.
    """

    def __init__(
        self, region: Region, first: Value, count: int, by_slices: bool = False, before: Value | None = None
    ) -> None:
        self.region, self.front, self.shape = region, Line(first, 1), (count,)
        self.by_slices, self.before = by_slices, before
        self.room: list[Value] = []
        self._depth = 0
        self._done: dict[tuple[object, ...], Value] = {}

    def of(self, vector: Value) -> Value:
        return self.at(vector, [self.front])

    def at(self, x: Value, positions: Sequence[Position], layers: int = LAYERS) -> Value:
        key = (x, layers, *positions)
        if key not in self._done:
            self._depth += 1
            self._done[key] = self._compute(x, positions, layers if self._depth < LONGEST_CHAIN else -1)
            self._depth -= 1
        return self._done[key]

    def assume(self, x: Value, positions: Sequence[Position], elements: Value) -> None:
        self._done.update({(x, layers, *positions): elements for layers in range(-1, LAYERS + 1)})

    def listed(self, position: Position) -> Value:
        return ops.iota(self.shape) * position.step + position.first if isinstance(position, Line) else position

    def _compute(self, x: Value, positions: Sequence[Position], layers: int) -> Value:
        if not x.shape:
            return ops.broadcast(x, self.shape, ())
        node = x.node
        if node is None or layers < 0 or not (x.region is self.region or node.op in (p.iota, p.broadcast)):
            return self._stored(x, positions)
        source = node.inputs[0] if node.inputs else x
        deeper = layers - bool(source.node and source.node.op.elementwise)
        if node.op is p.iota:
            return self.listed(positions[0])
        if self.before is not None and positions[0] is self.front and lanes_limit(x) is self.before:
            return ops.full(self.shape, True, BOOL)
        if node.op is counted:
            return self.at(source, positions, layers)
        if node.op is p.select:
            return ops.select(*(self.at(each, positions, layers) for each in node.inputs))
        if node.op.elementwise:
            return ops.elementwise(node.op, *(self.at(each, positions, layers) for each in node.inputs), **node.params)
        if node.op is p.broadcast:
            return self.at(source, [positions[axis] for axis in node.params["axes"]], deeper)
        if node.op is p.gather and len(node.inputs) - 1 == source.ndim:
            places = [self._line(index, positions) or self.at(index, positions, layers) for index in node.inputs[1:]]
            return self.at(source, [self._inside(*each) for each in zip(places, source.shape, strict=True)], deeper)
        if (moved := self._in_source(node, positions)) is not None:
            return self.at(source, moved, deeper)
        if node.op is p.pad and not any((*node.params["low"], *node.params["interior"])):
            inside = ops.full(self.shape, True, BOOL)
            for position, size, extra in zip(positions, source.shape, node.params["high"], strict=True):
                if extra and not self._is_kept_inside(position, size):
                    inside = inside & (self.listed(position) < size)
            return ops.select(inside, self.at(source, positions, deeper), node.inputs[1])
        return self._stored(x, positions)

    def _is_kept_inside(self, position: Position, size: int) -> bool:
        if not (self.by_slices and isinstance(position, Line) and abs(position.step) == 1):
            return False
        first = position.first
        self.room.append(ops.select((first >= 0) & (first < size), size - first if position.step > 0 else first + 1, 0))
        return True

    def _inside(self, position: Position, size: int) -> Position:
        if isinstance(position, Line) and not position.step:
            return Line(ops.clamp(position.first, 0, size - 1), 0)
        return position if self._is_kept_inside(position, size) else ops.clamp(self.listed(position), 0, size - 1)

    def _stored(self, x: Value, positions: Sequence[Position]) -> Value:
        lines = [position for position in positions if isinstance(position, Line)]
        moving = [axis for axis, line in enumerate(lines) if line.step]
        if len(lines) == x.ndim and self.shape == (1,):
            return ops.reshape(ops.dynamic_slice(x, [line.first for line in lines], (1,) * x.ndim), self.shape)
        is_straight = len(lines) == x.ndim and len(moving) == 1 and x.shape[moving[0]] >= self.shape[0]
        if is_straight and self._is_kept_inside(line := lines[moving[0]], x.shape[moving[0]]):
            corner = [each.first + min(each.step, 0) * (self.shape[0] - 1) for each in lines]
            window = ops.dynamic_slice(x, corner, [self.shape[0] if each.step else 1 for each in lines])
            return ops.reverse(ops.reshape(window, self.shape), [0] * (line.step < 0))
        return ops.gather(x, [self.listed(position) for position in positions])

    def _line(self, index: Value, positions: Sequence[Position]) -> Line | None:
        """The elements of `index`, if they are evenly spaced."""
        if (scalar := ops.splat_source(index)) is not None:
            return Line(scalar, 0)
        if index.ndim != 1 or not isinstance(position := positions[0], Line):
            return None
        node = index.node
        if index.known is not None and index.size > 1 and len(steps := np.unique(np.diff(index.known))) == 1:
            return Line(position.first * int(steps[0]) + int(index.known[0]), position.step * int(steps[0]))
        if node is None or node.op not in (p.iota, p.bounded, p.add, p.sub, p.mul):
            return None
        parts = [self._line(each, positions) for each in node.inputs] or [position]
        a, b = parts[0], parts[-1]
        if a is None or b is None or node.op in (p.iota, p.bounded):
            return a and b
        if node.op is p.mul:
            scale = ops.uniform(node.inputs[1])
            return None if scale is None else Line(a.first * scale, a.step * scale)
        return (
            Line(a.first + b.first, a.step + b.step) if node.op is p.add else Line(a.first - b.first, a.step - b.step)
        )

    def _in_source(self, node: Node, positions: Sequence[Position]) -> list[Position] | None:
        """Where the elements of a slice or a reshape come from."""
        if node.op is p.slice_:
            moves = zip(positions, node.params["starts"], node.params["steps"], strict=True)
            return [(at if step == 1 else self.listed(at) * step) + start for at, start, step in moves]
        if node.op is p.dynamic_slice:
            source, *starts = node.inputs
            limits = zip(positions, starts, source.shape, node.output.shape, strict=True)
            return [position + ops.clamp(start, 0, whole - part) for position, start, whole, part in limits]
        if node.op is p.reshape:
            before, after = node.inputs[0].shape, node.output.shape
            if [size for size in before if size != 1] == [size for size in after if size != 1]:
                moving = (position for position, size in zip(positions, after, strict=True) if size != 1)
                return [next(moving) if size != 1 else Line(ops.constant(0, INT64), 0) for size in before]
        return None
