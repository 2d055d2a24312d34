"""The windows that a loop's body reads and writes in one carried array, and which of them can meet."""

from __future__ import annotations

from dataclasses import dataclass

from numhlo.ir import Node, Shape, Value
from numhlo.ir import primitives as p
from numhlo.ir.intervals import contains, interval_of
from numhlo.ir.ops import Index
from numhlo.passes.raising.counting import Affine, CountedLoop
from numhlo.passes.rules.slices import window_of


@dataclass
class Access:
    node: Node
    starts: list[Index]
    shape: Shape
    forms: list[Affine | None]  # of the starts, where they are affine and need no clamping

    @staticmethod
    def of(node: Node, loop: CountedLoop) -> Access | None:
        if (window := window_of(node)) is None:
            return None
        starts, shape = window
        sizes = zip(starts, node.inputs[0].shape, shape, strict=True)
        forms = [loop.affine(at) if contains((0, whole - part), interval_of(at)) else None for at, whole, part in sizes]
        return Access(node, starts, shape, forms)

    def moving_axes(self, loop: CountedLoop) -> list[int]:
        return [axis for axis, start in enumerate(self.starts) if isinstance(start, Value) and start in loop.varying]

    def agrees_with(self, other: Access, axis: int) -> bool:
        form = self.forms[axis]
        same_start = self.starts[axis] is other.starts[axis] or (form is not None and form == other.forms[axis])
        return same_start and self.shape[axis] == other.shape[axis]

    def never_sees(self, write: Access, loop: CountedLoop) -> bool:
        """Whether this read misses what `write` stores, in the same trip and in every earlier one."""
        for here, there, size, written in zip(self.forms, write.forms, self.shape, write.shape, strict=True):
            if here is None or there is None:
                continue
            # Earlier writes lie behind the current one, so only the side ahead of it is clear.
            direction = there.terms.get(loop.counter, 0)
            if direction >= 0 and loop.smallest(here - there) >= written:
                return True
            if direction <= 0 and loop.smallest(there - here) >= size:
                return True
            if (first := there.replaced(loop.counter, Affine.of(loop.first))) != there:
                clearance = (
                    loop.smallest(first - here) - size if direction > 0 else loop.smallest(here - first) - written
                )
                if clearance >= 0:
                    return True
        return False


@dataclass
class History:
    """A carried array that the body touches only through windows."""

    writes: list[Access]
    reads: list[Access]  # those that may see a write
    fresh_reads: list[Access]  # those that always find what the array held before the loop

    @staticmethod
    def of(loop: CountedLoop, position: int) -> History | None:
        body = loop.body
        versions = [body.results[position]]
        while versions[-1].region is body and (node := versions[-1].made_by(p.update_slice)):
            versions.append(node.inputs[0])
        if len(versions) == 1 or versions[-1] is not body.params[position]:
            return None
        known, test = set(versions), loop.node.regions[0]
        if sum(result in known for result in body.results) > 1:
            return None
        if any(test.params[position] in node.operands() for node in test.nodes):
            return None
        writes, reads = list[Access](), list[Access]()
        for node in body.nodes:
            if known.isdisjoint(node.operands()):
                continue
            access = Access.of(node, loop)
            is_write = node.op is p.update_slice
            if access is None or not known.isdisjoint(node.inputs[1:]) or (is_write and node.output not in known):
                return None
            (writes if is_write else reads).append(access)
        seeing, fresh = list[Access](), list[Access]()
        for read in reads:
            (fresh if all(read.never_sees(write, loop) for write in writes) else seeing).append(read)
        return History(writes, seeing, fresh)

    def stays_in_one_window(self, loop: CountedLoop) -> bool:
        first, axes = self.writes[0], range(len(self.writes[0].shape))
        same = all(access.agrees_with(first, axis) for access in self.writes + self.reads for axis in axes)
        return same and not first.moving_axes(loop)

    def separates_trips(self, loop: CountedLoop) -> bool:
        """Whether each trip has a stretch of one axis to itself."""
        first = self.writes[0]
        moving = first.moving_axes(loop)
        if len(moving) != 1 or (form := first.forms[moving[0]]) is None:
            return False
        return (
            abs(form.terms.get(loop.counter, 0)) >= first.shape[moving[0]]
            and all(write.moving_axes(loop) == moving for write in self.writes)
            and all(access.agrees_with(first, moving[0]) for access in self.writes + self.reads)
        )
