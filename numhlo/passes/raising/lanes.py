"""Runs all trips of a loop at once. A value that differs between trips gets a leading axis, with one lane per trip."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from numhlo import thresholds
from numhlo.ir import Node, Value, ops
from numhlo.ir import primitives as p
from numhlo.ir.batching import BATCHING, repeated
from numhlo.ir.copying import Copier
from numhlo.ir.intervals import interval_of
from numhlo.ir.ops import Index
from numhlo.passes.raising.accesses import Access
from numhlo.passes.raising.counting import Affine, CountedLoop

# Those that gain from working on many trips at once. A LAPACK call, say, would only loop over them.
_RAISED = {
    *(p.broadcast, p.reshape, p.transpose, p.reverse, p.slice_, p.pad, p.concatenate, p.dynamic_slice),
    *(p.update_slice, p.gather, p.reduce, p.cumulative, p.dot),
}


class StaysALoop(Exception):
    """The loop cannot be raised, or would not gain by it."""


def _sized(shape: Sequence[int], axis: int, *sizes: int) -> list[int]:
    return [*shape[:axis], *sizes, *shape[axis + 1 :]]


def _lanes_first(x: Value, axis: int) -> Value:
    return ops.transpose(x, (axis, *p.free_axes(x.ndim, (axis,))))


def _is_cheap_to_gather(read: Node) -> bool:
    """A gather needs an index for each element up to the last axis that the window does not span."""
    whole, window = read.inputs[0].shape, read.output.shape
    last = max(axis for axis, size in enumerate(window) if size != whole[axis])
    return math.prod(window[: last + 1]) <= thresholds.GATHERED_WINDOW


class Lanes(Copier):
    """The counter in lane `k` is `direction * k + shift`.

    Where the number of trips follows an outer counter, lanes cover all that it can be, and `active` marks the real
    ones. They then follow an index that the body uses, so that reads do not shift with the outer counter.
    """

    def __init__(self, loop: CountedLoop) -> None:
        super().__init__()
        self.loop = loop
        self.batched = {loop.counter}
        self.whole: dict[Node, Value | None] = {}  # accesses to arrays that all lanes share, and a version to read
        count = loop.last - Affine.of(loop.first) + Affine(1)
        if any(value.node is not None or value.interval is None for value in count.terms):
            raise StaysALoop  # the data decides, and may use few of the lanes
        self.size = min(count.limits()[1], loop.node.params["max_trips"] or thresholds.MOST_LANES + 1)
        if not 2 <= self.size <= thresholds.MOST_LANES:
            raise StaysALoop
        self.direction, self.shift = 1, Affine.of(loop.first)
        self._follow_an_index(is_exact=not count.terms)
        counter = ops.iota((self.size,)) * self.direction + self.shift.emit(self)
        self.mapping[loop.counter] = counter
        conditions = [each for each in loop.conditions if each.region is not loop.node.regions[0]]
        if count.terms:
            conditions += [counter >= loop.first, counter < loop.limit]
        self.active = functools.reduce(ops.and_, conditions, ops.full((self.size,), True, bool))
        self.is_exact = bool(ops.uniform(self.active))

    def _follow_an_index(self, is_exact: bool) -> None:
        loop = self.loop
        for access in filter(None, (Access.of(node, loop) for node in loop.body.nodes)):
            for start, form in zip(access.starts, access.forms, strict=True):
                if form is None or abs(step := form.terms.get(loop.counter, 0)) != 1:
                    continue
                rest = form.replaced(loop.counter, Affine())
                if is_exact:
                    self.direction, self.shift = (1, self.shift) if step > 0 else (-1, loop.last)
                    return
                low, high = interval_of(start)
                if high - low < 2 * self.size and all(value.region is not loop.body for value in rest.terms):
                    self.size, self.direction, self.shift = high - low + 1, step, (Affine(low) - rest) * step
                    return

    def lanes_of(self, value: Value) -> Value:
        found = self.get(value)
        return found if value in self.batched else repeated(found, self.size)

    def where_active(self, x: Value, otherwise: object) -> Value:
        return x if self.is_exact else ops.select(ops.broadcast(self.active, x.shape, (0,)), x, otherwise)

    def in_last_trip(self, value: Value) -> Value:
        if value not in self.batched:
            return self.get(value)
        lane = ((self.loop.last - self.shift) * self.direction).emit(self)
        found = ops.dynamic_slice(self.get(value), [lane, *[0] * value.ndim], (1, *value.shape))
        return ops.reshape(found, value.shape)

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        batched = [value in self.batched for value in node.inputs]
        if node in self.whole:
            inputs[0] = inputs[0] if (version := self.whole[node]) is None else version
            if node.op is p.update_slice:
                return [self._write(node, inputs[0])]
        if not any(batched):
            return super().emit(node, inputs)
        self.batched.update(node.outputs)
        if node.op.elementwise:
            return [ops.elementwise(node.op, *map(self.lanes_of, node.inputs), **node.params)]
        if node.op is p.dynamic_slice and not batched[0] and (read := self._read(node, inputs[0])) is not None:
            return [read]
        if node.op not in _RAISED or (node.op is p.update_slice and any(batched[2:])):
            raise StaysALoop
        if node.op is p.dynamic_slice and any(batched[1:]) and not _is_cheap_to_gather(node):
            raise StaysALoop
        return BATCHING[node.op](node, inputs, batched)

    def _sweep(self, node: Node) -> tuple[int, int, list[Index]] | None:
        """For a window that moves evenly along one axis: that axis, the step per lane, and the corner of its range."""
        access = Access.of(node, self.loop)
        assert access is not None
        moving = access.moving_axes(self.loop)
        if len(moving) != 1 or (form := access.forms[moving[0]]) is None:
            return None
        axis, step = moving[0], form.terms.get(self.loop.counter, 0) * self.direction
        low = form.replaced(self.loop.counter, self.shift) + Affine(min(step * (self.size - 1), 0))
        room = node.inputs[0].shape[axis] - abs(step) * (self.size - 1) - access.shape[axis]
        if not step or room < 0 or not (self.is_exact or 0 <= low.limits()[0] <= low.limits()[1] <= room):
            return None
        start = low.emit(self)
        if start.known is None and self.is_exact:
            start = ops.bounded(start, max(low.limits()[0], 0), min(low.limits()[1], room))
        corner = [self.get(each) if isinstance(each, Value) else each for each in access.starts]
        corner[axis] = start
        return axis, step, corner

    def _read(self, node: Node, x: Value) -> Value | None:
        if (sweep := self._sweep(node)) is None:
            return None
        axis, step, corner = sweep
        windows = self._windows(x, node.output.shape, axis, abs(step), corner)
        return None if windows is None else ops.reverse(_lanes_first(windows, axis), [0] * (step < 0))

    def _windows(self, x: Value, shape: Sequence[int], axis: int, step: int, corner: list[Index]) -> Value | None:
        """With `axis` split in two: the lanes, and the positions in a window."""
        width, split = shape[axis], _sized(shape, axis, self.size, shape[axis])
        if step > width and x.shape[axis] % step == 0:  # a column of a matrix that is stored flat
            low, high = interval_of(corner[axis])
            if low // step == (high + width - 1) // step:
                rows = ops.reshape(x, _sized(x.shape, axis, x.shape[axis] // step, step))
                within: list[Index] = [low // step, ops.as_index(corner[axis]) - low // step * step]
                return ops.dynamic_slice(rows, [*corner[:axis], *within, *corner[axis + 1 :]], split)
        span = ops.dynamic_slice(x, corner, _sized(shape, axis, step * (self.size - 1) + width))
        if width == step:
            return ops.reshape(span, split)
        if width > thresholds.STACKED_WINDOW:
            return None
        zeros, ones = [0] * x.ndim, [1] * x.ndim
        shifted = [
            ops.slice_(
                span,
                _sized(zeros, axis, offset),
                _sized(span.shape, axis, offset + step * (self.size - 1) + 1),
                _sized(ones, axis, step),
            )
            for offset in range(width)
        ]
        return ops.concatenate([ops.reshape(each, _sized(shape, axis, self.size, 1)) for each in shifted], axis + 1)

    def _write(self, node: Node, x: Value) -> Value:
        if (sweep := self._sweep(node)) is None:
            raise StaysALoop
        axis, step, corner = sweep
        update = self.lanes_of(node.inputs[1])
        width, gap = update.shape[axis + 1], abs(step) - update.shape[axis + 1]
        if gap and width > 1:
            raise StaysALoop

        def laid_out(lanes: Value) -> Value:
            moved = ops.untranspose(ops.reverse(lanes, [0] * (step < 0)), (axis, *p.free_axes(lanes.ndim, (axis,))))
            flat, zeros = ops.reshape(moved, _sized(node.inputs[1].shape, axis, self.size * width)), [0] * x.ndim
            return ops.pad(flat, zeros, zeros, _sized(zeros, axis, gap))

        new, mask = laid_out(update), laid_out(ops.broadcast(self.active, update.shape, (0,)))
        if gap or not self.is_exact:
            new = ops.select(mask, new, ops.dynamic_slice(x, corner, new.shape))
        return ops.update_slice(x, new, corner)
