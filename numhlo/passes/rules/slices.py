"""Rules on reads of windows: each is taken from where its elements come from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from numhlo import thresholds
from numhlo.ir import Node, Shape, Value, current_builder, ops
from numhlo.ir import primitives as p
from numhlo.ir.intervals import constant_difference
from numhlo.ir.ops import Index
from numhlo.passes.rewriting import proves, rule
from numhlo.passes.rules.shapes import matching_axes

READS = (p.slice_, p.dynamic_slice)
WRITES_SEARCHED = 8


class Box(NamedTuple):
    """The elements that a node reads or writes, in an array of shape `whole`."""

    whole: Shape
    starts: Sequence[Index]
    shape: Shape
    steps: Shape

    @staticmethod
    def of(node: Node) -> Box:
        whole = node.inputs[0].shape
        if node.op is p.slice_:
            shape = node.output.shape
            steps = tuple(step if size > 1 else 1 for step, size in zip(node.params["steps"], shape, strict=True))
            return Box(whole, node.params["starts"], shape, steps)
        shape = node.inputs[1].shape if node.op is p.update_slice else node.output.shape
        return Box(whole, ops.window_starts(whole, node.inputs[-len(whole) :], shape), shape, (1,) * len(whole))

    def span(self, axis: int) -> int:
        return (self.shape[axis] - 1) * self.steps[axis] + 1

    def true_start(self, axis: int) -> Index:
        """A window that would stick out is moved back inside."""
        start = self.starts[axis]
        return start if isinstance(start, int) else ops.clamp(start, 0, self.whole[axis] - self.span(axis))

    def fits(self, axis: int) -> bool:
        start = self.starts[axis]
        return isinstance(start, int) or (proves(0, start) and proves(start, self.whole[axis], self.span(axis)))

    def read(self, x: Value) -> Value:
        fixed = [start for start in self.starts if isinstance(start, int)]
        if len(fixed) < x.ndim:
            return ops.dynamic_slice(x, self.starts, self.shape)
        return ops.slice_(x, fixed, [start + self.span(axis) for axis, start in enumerate(fixed)], self.steps)

    def is_static(self) -> bool:
        return all(isinstance(start, int) for start in self.starts)

    def along(self, axes: Sequence[int]) -> Box:
        return Box(*(tuple(field[axis] for axis in axes) for field in self))  # type: ignore[arg-type]

    def misses(self, other: Box) -> bool:
        return any(
            (proves(a, b, self.span(axis)) or proves(b, a, other.span(axis))) and self.fits(axis) and other.fits(axis)
            for axis, (a, b) in enumerate(zip(self.starts, other.starts, strict=True))
            if a is not b
        )

    def within(self, outer: Box) -> Box | None:
        """The same elements as a part of `outer`, which has no gaps, if they all lie in it."""
        starts: list[Index] = []
        for axis, (start, first) in enumerate(zip(self.starts, outer.starts, strict=True)):
            room = outer.shape[axis] - self.span(axis)
            if outer.shape[axis] == self.whole[axis]:
                starts.append(start)
            elif start is first and not room:
                starts.append(0)
            elif (offset := constant_difference(start, first)) is None or not 0 <= offset <= room:
                return None
            elif self.fits(axis) and outer.fits(axis):
                starts.append(offset)
            else:
                return None
        return Box(outer.shape, starts, self.shape, self.steps)


def window_of(node: Node) -> tuple[list[Index], Shape] | None:
    """The corner and shape of the window that a node reads or writes in its first input."""
    if node.op is p.dynamic_slice:
        return list(map(ops.static_index, node.inputs[1:])), node.output.shape
    if node.op is p.update_slice:
        return list(map(ops.static_index, node.inputs[2:])), node.inputs[1].shape
    if node.op is p.slice_ and all(step == 1 for step in node.params["steps"]):
        return list(node.params["starts"]), node.output.shape
    return None


def _nearby(x: Value) -> Node | None:
    """The node that makes `x`, if it is in this region. Reading past one further out may keep an old array alive."""
    return x.node if x.region is current_builder().region else None


@rule(*READS, cascades=True)
def merge_slices(node: Node) -> Value | None:
    inner = _nearby(node.inputs[0])
    if inner is None or inner.op not in READS:
        return None
    outer, part = Box.of(inner), Box.of(node)
    steps = tuple(a * b if size > 1 else 1 for a, b, size in zip(outer.steps, part.steps, part.shape, strict=True))
    if max(steps) > 1 and not (outer.is_static() and part.is_static()):
        return None
    starts = [outer.true_start(axis) + part.true_start(axis) * step for axis, step in enumerate(outer.steps)]
    return Box(outer.whole, list(map(ops.static_index, starts)), part.shape, steps).read(inner.inputs[0])


@rule(*READS, cascades=True)
def slice_before_moving(node: Node) -> Value | None:
    """A part of a broadcast, a transpose or a reshape comes from a part of its operand."""
    x, shape = node.inputs[0], node.output.shape
    inner = x.made_by(p.broadcast) or _nearby(x)
    if inner is None or inner.op not in (p.broadcast, p.transpose, p.reshape):
        return None
    (source,), box, axes = inner.inputs, Box.of(node), inner.params.get("axes", ())
    if inner.op is p.broadcast:
        return ops.broadcast(box.along(axes).read(source), shape, axes)
    if inner.op is p.transpose:
        return ops.transpose(box.along([axes.index(axis) for axis in range(x.ndim)]).read(source), axes)
    if (moved := matching_axes(source.shape, x.shape)) is None:
        return None
    extended = Box((*box.whole, 1), (*box.starts, 0), (*box.shape, 1), (*box.steps, 1))
    return ops.reshape(extended.along([moved.get(axis, x.ndim) for axis in range(source.ndim)]).read(source), shape)


@rule(p.slice_, cascades=True)
def slice_of_parts(node: Node) -> Value | None:
    """A slice that lies in one part of a concatenation, or inside or outside the padding."""
    inner = _nearby(node.inputs[0])
    if inner is None or inner.op not in (p.pad, p.concatenate) or any(inner.params.get("interior", ())):
        return None
    box = Box.of(node)
    corner = list(inner.params["low"] if inner.op is p.pad else (0,) * len(box.whole))
    part = inner.inputs[0]
    if inner.op is p.concatenate:
        axis = inner.params["axis"]
        first = node.params["starts"][axis]
        if box.whole[axis] == len(inner.inputs):  # a stack, which may be long
            corner[axis], part = first, inner.inputs[first]
        else:
            for part in inner.inputs:
                if first < corner[axis] + part.shape[axis]:
                    break
                corner[axis] += part.shape[axis]
    place = Box(box.whole, corner, part.shape, (1,) * part.ndim)
    if inside := box.within(place):
        return inside.read(part)
    return ops.broadcast(inner.inputs[1], box.shape, ()) if inner.op is p.pad and box.misses(place) else None


@rule(p.slice_, cascades=True)
def slice_of_constant(node: Node) -> Value | None:
    """Tracing folds only small arrays. This folds a small part of a large one."""
    inner, limits = node.inputs[0].node, [node.params[key] for key in ("starts", "stops", "steps")]
    if inner is None or node.output.size > thresholds.FOLDED_ELEMENTS:
        return None
    if inner.op is p.iota:
        return ops.constant(np.arange(*(limit for (limit,) in limits)), node.output.dtype)
    return ops.constant(inner.params["value"][tuple(map(slice, *limits))]) if inner.op is p.constant else None


def _is_plainly_elsewhere(write: Node, box: Box) -> bool:
    """A quick test for the commonest case, two single elements at positions that cannot meet."""
    _, update, *starts = write.inputs
    for start, size, whole, first, count in zip(starts, update.shape, box.whole, box.starts, box.shape, strict=True):
        low, high = start.interval or (-1, whole)
        if size == count == 1 and type(first) is int and (0 <= low <= high < first or first < low <= high < whole):
            return True
    return False


@rule(*READS, cascades=True)
def forward_writes(node: Node) -> Value | None:
    """A read of what was written is the value that was written.

    From a large array only repeated values are forwarded. XLA would compute any other a second time, from the array
    as it was before the write, and so would copy the array.
    """
    x = node.inputs[0]
    if not x.made_by(p.update_slice):
        return None
    box, is_small = Box.of(node), x.size <= thresholds.FORWARDED_ELEMENTS
    for _ in range(WRITES_SEARCHED):
        if not (write := x.made_by(p.update_slice)):
            return box.read(x) if x.made_by(p.broadcast) or (is_small and x.region is node.output.region) else None
        if _is_plainly_elsewhere(write, box):
            x = write.inputs[0]
            continue
        written = Box.of(write)
        if inside := box.within(written):
            return inside.read(write.inputs[1]) if is_small or write.inputs[1].made_by(p.broadcast) else None
        if not box.misses(written):
            break
        x = write.inputs[0]
    return None


@rule(p.update_slice, cascades=True)
def drop_idle_writes(node: Node) -> Value | None:
    """A write of what the array already holds."""
    x, update = node.inputs[:2]
    if (scalar := ops.splat_source(x)) is not None:
        return x if ops.splat_source(update) is scalar else None
    read = update.node
    if read is None or read.op not in READS or read.inputs[0] is not x:
        return None
    source, target = Box.of(read), Box.of(node)
    return x if list(source.starts) == list(target.starts) and source.steps == target.steps else None
