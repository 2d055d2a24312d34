"""Walks a graph and gives each value its memory. Every buffer is known before the run, so no pointer is ever chosen."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from numhlo import thresholds
from numhlo.errors import Location
from numhlo.ir import Node, Primitive, Region, Type, Value
from numhlo.ir import primitives as p
from numhlo.ir.graph import Shape, registrar
from numhlo.native import nests, tracks
from numhlo.native.arrays import Array, Buffer, Formula, View, filled, reads_of
from numhlo.native.code import Code
from numhlo.native.demand import Limits, hides_padding
from numhlo.native.host import Host
from numhlo.native.indices import Word, integer
from numhlo.native.scalars import Element
from numhlo.native.undo import Undo
from numhlo.native.usage import Usage

Held = Array | Element  # An element stands for a value with no axes.
RULES: dict[Primitive, Callable[..., Held | Sequence[Held]]] = {}
emits = registrar(RULES)


@dataclass
class Frame:
    """One region while it is being emitted."""

    usage: Usage
    values: dict[Value, Held]
    pinned: frozenset[Buffer]  # Code outside the region will read them, so they must not change.
    reserved: frozenset[Buffer]  # They await results of the regions around.
    at: int = 0
    fresh: list[Buffer] = field(default_factory=list)  # The node at hand has got these.
    usual: dict[Value, Word] = field(default_factory=dict)  # what these values are on the quick track

    def is_needed_later(self, value: Value) -> bool:
        return self.usage.last_use.get(value, -1) > self.at

    def arrays(self) -> dict[Value, Array]:
        return {value: held for value, held in self.values.items() if not isinstance(held, tuple)}


class Attempt:
    is_kept = False


class Private(NamedTuple):
    code: Code
    buffers: list[Buffer]

    def place(self) -> bool:
        """Put them on the stack. Returns whether they fit there."""
        for buffer in self.buffers:
            buffer.put_on_stack(self.code)
        return sum(buffer.nbytes for buffer in self.buffers) <= thresholds.TASK_STACK


class Emitter:
    def __init__(self, code: Code, host: Host, undo: Undo) -> None:
        self.code, self.host, self.undo = code, host, undo
        self.frame: Frame
        self.temporaries: list[Buffer] = []
        self.homes: dict[Value, View] = {}  # where a value, or a later version of it, must end up
        self.callers: dict[int, View] = {}  # the caller's arrays that are written, by parameter
        self.versions: dict[Buffer, set[Value]] = {}  # what may live in each of those
        self.updated_in_parts: set[Buffer] = set()  # A copy of a part was updated, and may be stored back whole.
        self.loop_depth = 0
        self.is_watched = False  # The innermost loop looks for Ctrl-C.
        self.location = Location("", 0, "")
        self.shared_loops: list[Location] = []
        self.copies_in_loops: list[tuple[Location, Type]] = []

    def run(
        self,
        region: Region,
        values: Mapping[Value, Held],
        finish: Callable[[], None],
        pinned: Collection[Buffer] = (),
        reserved: Collection[Buffer] = (),
        wanted: Sequence[Limits] = (),
    ) -> None:
        """`finish` takes the results, while they still hold their memory."""
        outer = getattr(self, "frame", None)
        frame = self.frame = Frame(Usage(region, wanted), dict(values), frozenset(pinned), frozenset(reserved))
        nodes, start = frame.usage.nodes, 0
        while start < len(nodes):
            step = nodes[start : self._end_of_stretch(start)]
            start += len(step)
            frame.at = start - 1
            if len(step) > 1:
                tracks.emit_stretch(self, step)
            else:
                self.define(step[0])
            for value in (value for node in step for value in (*frame.usage.operands[node], *node.outputs)):
                if not frame.is_needed_later(value):
                    frame.values.pop(value, None)
        frame.at = len(nodes)
        finish()
        self.frame = outer or frame

    def _end_of_stretch(self, start: int) -> int:
        """In a loop, scalar nodes are emitted together, and with them a store that needs no other preparation."""
        frame, nodes, end = self.frame, self.frame.usage.nodes, start
        while self.loop_depth and end < len(nodes) and tracks.is_scalar(nodes[end]):
            end += 1
        if start < end < len(nodes) and nodes[end].op is p.update_slice and nodes[end].inputs[1].size == 1:
            view, frame.at = frame.values.get(nodes[end].inputs[0]), end
            is_own = isinstance(view, View) and view.is_whole and self.may_change(view.buffer, nodes[end].output)
            end += is_own and not self._readers(view.buffer, ())  # type: ignore[union-attr]
        return max(end, start + 1)

    def define(self, node: Node) -> None:
        self.location = node.location
        if not node.effectful and not any(output.size for output in node.outputs):
            results: Sequence[Held] = [filled(output.type) for output in node.outputs]
        else:
            found = RULES[node.op](self, node)
            results = found if isinstance(found, list) else [found]  # type: ignore[list-item]
        for output, held in zip(node.outputs, results, strict=True):
            if not isinstance(held, tuple) and not output.shape:
                held = held.at(self.code, ())
            elif not isinstance(held, tuple) and tracks.is_scalar(node):
                held = filled(output.type, held.at(self.code, nests.origin(output.ndim)))
            self.frame.values[output] = held
            if isinstance(held, Formula) and self._is_worth_storing(output, held):
                if nest := self.needed_part(output):
                    self.assign(target := self.allocate(output.type), held, nest)
                self.frame.values[output] = target if nest else self._stored_for(output, held, output)
        self.frame.fresh.clear()

    def _is_worth_storing(self, value: Value, formula: Formula) -> bool:
        if formula.cost > thresholds.NATIVE_FUSED_COST:
            return True
        cheap = thresholds.NATIVE_REPEATED_COST * (1 if formula.reads else 4)
        return formula.cost > cheap and not hides_padding(value) and self.frame.usage.is_reused(value)

    def needed_part(self, value: Value, shape: Shape | None = None, axes: Sequence[int] = ()) -> nests.Nest | None:
        """A nest that leaves out its unused padding, if there is any. Given a `shape`, the value's are these `axes`."""
        limits = [(axis, x) for axis, x in self.frame.usage.demands.get(value, {}).items() if x in self.frame.values]
        if not limits or value.type.nbytes <= thresholds.NATIVE_STACK_ARRAY:
            return None
        stops = [(axis, self.code.extremum("max", self.element(limit)[0], integer(1))) for axis, limit in limits]
        nest = nests.Nest(self.code, shape or value.shape)
        for axis, stop in stops:
            nest.stop_at(axes[axis] if shape else axis, stop)
        return nest

    # Reading

    def element(self, value: Value) -> Element:
        held = self.frame.values[value]
        assert isinstance(held, tuple)
        return held

    def array(self, value: Value) -> Array:
        held = self.frame.values[value]
        return filled(value.type, held) if isinstance(held, tuple) else held

    def view(self, value: Value) -> View:
        array = self.array(value)
        return array if isinstance(array, View) else self.copy_of(value)

    def copy_of(self, value: Value) -> View:
        self.assign(copy := self.allocate(value.type), self.array(value), self.needed_part(value))
        return copy

    # Memory

    def allocate(self, type: Type) -> View:
        frame, found = self.frame, None
        if type.nbytes > thresholds.NATIVE_STACK_ARRAY:
            busy = reads_of(frame.arrays().values()).union(frame.pinned, frame.reserved, frame.fresh)
            idle = (x for x in self.temporaries if x.nbytes == type.nbytes and x not in busy)
            found = next(idle, None)
        if found is None:
            self.temporaries.append(found := Buffer(self.code.register("ptr"), type.nbytes))
        frame.fresh.append(found)
        found.version += 1
        return View.dense(found, type)

    def assign(self, target: View, source: Array, nest: nests.Nest | None = None) -> None:
        if isinstance(source, Formula) and source.length and target.buffer.nbytes > thresholds.NATIVE_STACK_ARRAY:
            nest = nest or nests.Nest(self.code, target.shape)
            nest.stop_at(0, source.length)
        if not target.is_same(source):
            self.undo.remember(target, nest)
            nests.assign(self.code, target, source, self.allocate, nest)

    def copied(self, source: Array, nest: nests.Nest | None = None) -> View:
        target = self.allocate(Type(source.shape, source.dtype))
        self._note_copy(source)
        self.assign(target, source, nest)
        return target

    def _note_copy(self, source: Array) -> None:
        is_large = math.prod(source.shape) * source.dtype.itemsize > thresholds.NATIVE_STACK_ARRAY
        if self.loop_depth and is_large and isinstance(source, View) and source.is_whole:
            self.copies_in_loops.append((self.location, Type(source.shape, source.dtype)))

    def spare_copy(self, view: View) -> View:
        """A copy that is no sign of a slow loop."""
        self.assign(copy := self.allocate(Type(view.shape, view.dtype)), view)
        return copy

    @contextmanager
    def attempt(self) -> Iterator[Attempt]:
        """The block's code is dropped, unless it says otherwise. Its regions can be emitted again either way."""
        homes, copies, count, slots = (
            dict(self.homes),
            list(self.copies_in_loops),
            len(self.temporaries),
            {*self.code.slots},
        )
        with self.code.aside() as lines:
            yield (attempt := Attempt())
        self.homes, self.copies_in_loops = homes, copies
        if attempt.is_kept:
            self.code.lines += lines
        else:
            del self.temporaries[count:]
            self.code.slots = {word: line for word, line in self.code.slots.items() if word in slots}

    @contextmanager
    def privately(self) -> Iterator[Private]:
        """For the code of a task, which has temporaries of its own and logs nothing."""
        shared, room = self.temporaries, self.undo.room
        self.temporaries, self.undo.room = [], 0
        yield Private(self.code, self.temporaries)
        self.temporaries, self.undo.room = shared, room

    def send_home(self, versions: Iterable[Value], home: View) -> None:
        for each in versions:
            self.homes.setdefault(each, home)

    def brought_home(self, value: Value, heir: Value, home: View) -> Array:
        """`value` in the caller's memory if that can be, whatever must make way."""
        if isinstance(array := self.array(value), View) and array.is_same(home):
            return array
        self.homes[heir] = home
        return self._stored_for(heir, array, value, at_any_cost=True) if self.may_change(home.buffer, heir) else array

    def may_change(self, buffer: Buffer, heir: Value) -> bool:
        """The caller's memory holds nothing but versions of the caller's array."""
        is_its_home = not buffer.is_callers or heir in self.versions.get(buffer, ())
        return buffer.is_writable and buffer not in self.frame.pinned and is_its_home

    def take(self, value: Value, heir: Value, also_needed: Collection[Value] = ()) -> View:
        """Memory that holds `value`, for `heir` to change. Nothing needed later reads it, nor does `also_needed`."""
        array, frame = self.array(value), self.frame
        if (node := heir.node) and not node.regions and value in node.inputs[1:]:
            also_needed = {*also_needed, value}
        if isinstance(array, View) and array.is_whole and self.may_change(array.buffer, heir):
            readers = self._readers(array.buffer, also_needed)
            is_at_home = array.buffer.is_callers or (heir in self.homes and self.homes[heir].buffer is array.buffer)
            is_cheaper = sum(x.size for x in readers) < value.size
            if array.buffer not in frame.fresh and (is_cheaper or is_at_home):
                self._evict(readers)
                frame.fresh.append(array.buffer)
                return array
        if heir not in self.homes and (not isinstance(array, View) or not array.is_whole):
            self.updated_in_parts |= array.reads
        return self._stored_for(heir, array, value if value not in also_needed else None)

    def _stored_for(self, heir: Value, array: Array, spent: Value | None, at_any_cost: bool = False) -> View:
        """`array` in the home of `heir` if that is free, and else in a temporary. `spent` is the array's value."""
        home, frame = self.homes.get(heir), self.frame
        if home and (home.shape, home.dtype) == heir.type and self.may_change(home.buffer, heir):
            node = frame.usage.nodes[frame.at]
            at_hand = [x for x in frame.usage.operands[node] if x is not spent]
            at_hand = at_hand if spent is not heir else []
            readers = [x for x in self._readers(home.buffer, at_hand) if x is not heir]
            if home.buffer not in frame.fresh and (at_any_cost or sum(x.size for x in readers) < heir.size):
                self._evict(readers)
                frame.fresh.append(home.buffer)
                self._note_copy(array)
                self.assign(home, array)
                return home
        return self.copied(array, None if spent is None else self.needed_part(spent))

    def _readers(self, buffer: Buffer, also_needed: Collection[Value]) -> list[Value]:
        needed = (x for x in self.frame.arrays().items() if self.frame.is_needed_later(x[0]) or x[0] in also_needed)
        return [value for value, array in needed if buffer in array.reads]

    def _evict(self, values: Sequence[Value]) -> None:
        for value in values:
            self.frame.values[value] = self.copied(self.array(value))

    def move(self, moves: Sequence[tuple[View, Value]]) -> None:
        """Store each value in its view, as if all were read first."""
        pending = {target: self.array(value) for target, value in moves if not target.is_same(self.array(value))}
        while pending:
            in_the_way = {x: y.reads - {x.buffer} for x, y in pending.items()}
            read = frozenset().union(*in_the_way.values())
            if target := next((x for x in pending if x.buffer not in read), None):
                self._note_copy(pending[target])
                self.assign(target, pending.pop(target), self.needed_part(dict(moves)[target]))
            else:
                target = next(x for x in pending if any(other.buffer in in_the_way[x] for other in pending))
                pending[target] = self.copied(pending[target])
