"""Views as graph operations: how to read a window of a value, and how to write one back."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from numhlo.ir import Type, Value, ops
from numhlo.ir.graph import Shape
from numhlo.ir.intervals import interval_of
from numhlo.ir.ops import Index
from numhlo.tracer import strides as layouts

# Per axis, the run-time length, or None where it is the static size. Elements past a length are padding.
Lengths = tuple[Value | None, ...]


def real_elements(shape: Shape, lengths: Lengths) -> Value | None:
    """Which elements are not padding; None if all."""
    masks = [ops.iota(shape, axis) < length for axis, length in enumerate(lengths) if length is not None]
    return functools.reduce(ops.and_, masks) if masks else None


def unit_steps(rank: int) -> list[Shape]:
    return [tuple(int(axis == other) for other in range(rank)) for axis in range(rank)]


@dataclass(frozen=True)
class Window:
    """An affine view of a value that is first reshaped to `source`.

    Element `i` of the view is element `starts + sum(i[axis] * steps[axis])` of the source.
    """

    source: Shape
    starts: tuple[Index, ...]
    steps: tuple[Shape, ...]
    shape: Shape

    @staticmethod
    def whole(shape: Shape) -> Window:
        return Window(shape, (0,) * len(shape), tuple(unit_steps(len(shape))), shape)

    def is_whole(self) -> bool:
        return self.shape == self.source and self == Window.whole(self.source)

    def overlaps_itself(self) -> bool:
        """Whether two of its elements may be one element of the source."""
        strides = [sum(map(operator.mul, step, layouts.dense(self.source))) for step in self.steps]
        moved = [axis for step in self.steps for axis, amount in enumerate(step) if amount]
        apart = len(moved) == len(set(moved)) and all(
            any(s) or n < 2 for s, n in zip(self.steps, self.shape, strict=True)
        )
        return not apart and layouts.may_repeat(self.shape, strides, 1)

    def then(self, inner: Window) -> Window:
        """The window `inner` of this window."""

        def move(amounts: Sequence[Index], axis: int) -> Index:
            return sum(amount * step[axis] for amount, step in zip(amounts, self.steps, strict=True) if step[axis])

        axes = range(len(self.source))
        starts = tuple(ops.static_index(self.starts[axis] + move(inner.starts, axis)) for axis in axes)
        steps = tuple(tuple(int(move(step, axis)) for axis in axes) for step in inner.steps)  # type: ignore[arg-type]
        return Window(self.source, starts, steps, inner.shape)

    def read(self, value: Value, lengths: Lengths = ()) -> Value:
        if 0 in self.shape or not value.size:
            return ops.full(self.shape, 0, value.dtype)
        value = ops.reshape(value, self.source)
        box = _Cuboid.of(self, lengths)
        return box.read(value) if box else ops.gather(value, self._indices())

    def write(self, value: Value, update: Value, lengths: Lengths = ()) -> Value:
        """`value` with the window replaced. The padding of `update` must hold what `read` gives there."""
        if not update.size or not value.size:
            return value
        source = ops.reshape(value, self.source)
        if box := _Cuboid.of(self, lengths):
            return ops.reshape(box.write(source, update), value.shape)
        indices, inside = self._indices(), real_elements(self.shape, lengths)
        if inside is not None:
            indices[0] = ops.select(inside, indices[0], self.source[0])
        return ops.reshape(ops.scatter(source, update, indices), value.shape)

    def _indices(self) -> list[Value]:
        indices = []
        for axis, start in enumerate(self.starts):
            moves = [ops.iota(self.shape, own) * step[axis] for own, step in enumerate(self.steps) if step[axis]]
            indices.append(functools.reduce(ops.add, moves, ops.broadcast(ops.as_index(start), self.shape, ())))
        return indices


class _Cuboid:
    """A window in which no two axes move along the same source axis. It needs slices only, and no gather."""

    def __init__(self, window: Window, moving: dict[int, int], lengths: Lengths) -> None:
        self.shape = window.shape
        self.moving = moving  # source axis to window axis, in the order of the source
        self.order = sorted(range(len(moving)), key=list(moving.values()).__getitem__)
        self.corner: list[Index] = list(window.starts)
        self.counts = [1] * len(window.source)
        self.strides = [1] * len(window.source)
        self.backwards: list[int] = []
        for axis, own in moving.items():
            step = window.steps[own][axis]
            self.counts[axis], self.strides[axis] = window.shape[own], abs(step)
            if step < 0:
                self.backwards.append(axis)
                self.corner[axis] = self.corner[axis] + step * (window.shape[own] - 1)
        self.spans = [(count - 1) * stride + 1 for count, stride in zip(self.counts, self.strides, strict=True)]
        # Padding may stick out of the source. Then the box moves back inside, and its contents shift.
        self.shifts: list[Index] = [0] * len(window.source)
        for axis, own in moving.items():
            room = window.source[axis] - self.spans[axis]
            if lengths and lengths[own] is not None and interval_of(self.corner[axis])[1] > room:
                self.shifts[axis] = ops.maximum(ops.as_index(self.corner[axis]) - room, 0)
        self.slack = [span if isinstance(s, Value) else 0 for s, span in zip(self.shifts, self.spans, strict=True)]

    @staticmethod
    def of(window: Window, lengths: Lengths) -> _Cuboid | None:
        moving: dict[int, int] = {}
        for own, step in enumerate(window.steps):
            axes = [axis for axis, amount in enumerate(step) if amount]
            padded = bool(lengths) and lengths[own] is not None
            if not axes or (window.shape[own] == 1 and not padded):
                continue
            if len(axes) > 1 or axes[0] in moving:
                return None
            if padded and (step[axes[0]] != 1 or window.shape[own] > window.source[axes[0]]):
                return None
            moving[axes[0]] = own
        return _Cuboid(window, dict(sorted(moving.items())), lengths)

    def read(self, source: Value) -> Value:
        origin = [0] * source.ndim
        block = ops.reverse(ops.slice_(self._shifted(source), origin, self.spans, self.strides), self.backwards)
        block = ops.transpose(ops.reshape(block, [self.counts[axis] for axis in self.moving]), self.order)
        kept = sorted(self.moving.values())
        if block.size == Type(self.shape, block.dtype).size:
            return ops.reshape(block, self.shape)
        return ops.broadcast(block, self.shape, kept)

    def write(self, source: Value, update: Value) -> Value:
        origin = [0] * source.ndim
        kept = sorted(self.moving.values())
        # Along an axis that repeats one element, the last write wins.
        last = [0 if axis in kept else size - 1 for axis, size in enumerate(self.shape)]
        block = ops.reshape(ops.slice_(update, last, self.shape), [self.shape[axis] for axis in kept])
        block = ops.reverse(ops.reshape(ops.untranspose(block, self.order), self.counts), self.backwards)
        gaps = [stride - 1 for stride in self.strides]
        if any(gaps):
            written = ops.pad(ops.full(self.counts, True, bool), origin, origin, gaps)
            block = ops.select(written, ops.pad(block, origin, origin, gaps), self._shifted(source))
        if any(self.slack):
            shifted = ops.update_slice(ops.pad(self._old(source), origin, self.slack), block, self.shifts)
            block = ops.slice_(shifted, origin, self.spans)
        return ops.update_slice(source, block, self.corner)

    def _old(self, source: Value) -> Value:
        return ops.dynamic_slice(source, self.corner, self.spans)

    def _shifted(self, source: Value) -> Value:
        return ops.dynamic_slice(ops.pad(self._old(source), [0] * source.ndim, self.slack), self.shifts, self.spans)


Path = tuple[Window, ...]  # each window views the one before it; a reshape starts a new one


def extend(path: Path, windows: Sequence[Window]) -> Path:
    for window in windows:
        if path and path[-1].shape == window.source:
            path = (*path[:-1], path[-1].then(window))
        else:
            path = (*(path[:-1] if path and path[-1].is_whole() else path), window)
    return path


def read_path(value: Value, path: Path, lengths: Lengths = ()) -> Value:
    for position, window in enumerate(path, 1):
        value = window.read(value, lengths if position == len(path) else ())
    return value


def write_path(value: Value, path: Path, update: Value, lengths: Lengths = ()) -> Value:
    if len(path) < 2:
        return path[0].write(value, update, lengths) if path else update
    return path[0].write(value, write_path(path[0].read(value), path[1:], update, lengths))
