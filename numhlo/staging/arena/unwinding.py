"""Turns a recursive function into one loop with a stack in the arena, so that no depth can crash the process.

The body is cut into blocks around its calls. Each trip of the loop begins at some block, and runs to a call, a return
or a join. Values pass from trip to trip in registers, which the loop carries. Those that outlive a call are pushed.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Hashable, Sequence

from numhlo import thresholds
from numhlo.ir import Node, Primitive, Region, Type, Value, arena, current_builder, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier
from numhlo.native.usage import sources
from numhlo.passes.dead_code import LiveCopier, find_live
from numhlo.staging.arena import items, memory
from numhlo.tracer.state import refusal

recurse = Primitive("recurse", lambda *given, callee, results: list(results), effectful=True, late=True)
_STACK, _DONE = "stack", -1
_REPEATED_NODES = 8  # A join with no more than this is copied into each path that leads to it.


@dataclasses.dataclass(eq=False)
class Block:
    """It ends with a call if `calls`, with a branch if it has two targets, and with a return if it has none."""

    params: Sequence[Value] = ()
    nodes: list[Node] = dataclasses.field(default_factory=list)
    targets: Sequence[Block] = ()
    passed: Sequence[Value] = ()  # the predicate, the target's parameters, the arguments or the results
    calls: bool = False
    is_entry: bool = False  # A trip may begin here.
    is_resumed: bool = False  # A call returns to it.
    needs: dict[Value, None] = dataclasses.field(default_factory=dict)  # from earlier blocks

    def end(self, passed: Sequence[Value], *targets: Block) -> None:
        self.passed, self.targets = passed, targets


class Unwinder:
    def __init__(self, body: Region, callee: object) -> None:
        self.body, self.callee, self.blocks = body, callee, list[Block]()
        self._roots: dict[Value, Value] = {}
        self._cut(body, self._block(body.params, is_entry=True)).end(body.results)
        self._find_needs()
        for target, count in collections.Counter(x for block in self.blocks for x in block.targets).items():
            target.is_entry |= count > 1 and (len(target.nodes) > _REPEATED_NODES or len(target.targets) > 1)
        self.entries = [block for block in self.blocks if block.is_entry]
        self._relate_versions()
        self.registers: dict[Hashable, Type] = {}
        for values in (body.results, *map(self._incoming, self.entries)):
            self.registers |= {name: value.type for name, value in zip(self._names(values), values, strict=True)}

    def _block(self, params: Sequence[Value] = (), is_entry: bool = False) -> Block:
        self.blocks.append(Block(params, is_entry=is_entry))
        return self.blocks[-1]

    def _is_call(self, node: Node) -> bool:
        return node.op is recurse and node.params["callee"] is self.callee

    def _cut(self, region: Region, block: Block) -> Block:
        """Add the region's nodes from `block` on, and return the block in which it ends."""
        for node in region.nodes:
            if self._is_call(node):
                block.end(node.inputs, after := self._block(node.outputs, is_entry=True))
                block.calls, after.is_resumed, block = True, True, after
            elif not any(self._is_call(inner) for each in node.regions for inner in each.walk()):
                block.nodes.append(node)
            elif node.op is p.cond:
                sides, after = [self._block(), self._block()], self._block(node.outputs)
                block.end(node.inputs, *sides)
                for side, first in zip(node.regions, sides, strict=True):
                    self._cut(side, first).end(side.results, after)
                block = after
            elif node.op is p.while_:
                test, body = node.regions
                head, stays, leaves = self._block(test.params, is_entry=True), self._block(), self._block()
                block.end(node.inputs, head)
                self._cut(test, head).end(test.results, stays, leaves)
                stays.end(test.params, trip := self._block(body.params))
                self._cut(body, trip).end(body.results, head)
                leaves.end(test.params, block := self._block(node.outputs))
            else:
                raise refusal("A recursive call on data stands in a function with a derivative rule of its own.")
        return block

    def _find_needs(self) -> None:
        made = {block: {*block.params, *(x for node in block.nodes for x in node.outputs)} for block in self.blocks}
        own, has_changed = set().union(*made.values()), True
        used = {block: [*(x for node in block.nodes for x in node.operands()), *block.passed] for block in self.blocks}
        while has_changed:
            has_changed = False
            for block in reversed(self.blocks):
                wanted = (*used[block], *(x for target in block.targets for x in target.needs))
                needs = dict.fromkeys(x for x in wanted if x in own and x not in made[block])
                has_changed |= len(needs) > len(block.needs)
                block.needs = needs

    def _root(self, value: Value) -> Value:
        while value in self._roots:
            value = self._roots[value]
        return value

    def _relate_versions(self) -> None:
        """The versions of one array share a register, so that it is updated in place."""
        pairs = [(x, source) for node in self.body.walk() for x in node.outputs if x.shape for source in sources(x)]
        for node in (node for node in self.body.walk() if node.op is p.while_):
            for region in node.regions:
                pairs += zip(region.params, node.inputs, strict=True)
        for block in self.blocks:
            if block.calls:
                pairs += zip(block.passed, self.body.params, strict=True)
                pairs += zip(block.targets[0].params, self.body.results, strict=True)
            elif len(block.targets) == 1:
                pairs += zip(block.passed, block.targets[0].params, strict=True)
        for a, b in pairs:
            if a.shape and a.type == b.type and self._root(a) is not self._root(b):
                self._roots[self._root(a)] = self._root(b)

    def _names(self, values: Sequence[Value]) -> list[Hashable]:
        counts: collections.Counter[Hashable] = collections.Counter()
        names: list[Hashable] = []
        for value in values:
            counts[kind := self._root(value) if value.shape else value.dtype] += 1
            names.append((kind, counts[kind]))
        return names

    def _incoming(self, entry: Block) -> list[Value]:
        return [*entry.params, *(() if entry.is_resumed else entry.needs)]

    def _frame(self, resumed: Block) -> tuple[dict[Value, int], int]:
        """The offset of each value that is pushed, and the size of all. The last word says where to resume."""
        offsets, size = {}, 0
        for value in resumed.needs:
            words = -(-value.type.nbytes // arena.WORD) if value.shape else 1 + (value.dtype.kind == "c")
            offsets[value], size = size, size + words * arena.WORD
        if size > thresholds.SAVED_IN_RECURSION:
            cause = "Each level of this recursion on data keeps a large array while it makes the next call."
            raise refusal(cause, "Work in place on one array, and pass the ends of each part.")
        return offsets, size + arena.WORD

    def emit(self, arguments: Sequence[Value], room: Value, is_nested: bool) -> list[Value]:
        largest = max((self._frame(block)[1] for block in self.entries if block.is_resumed), default=arena.WORD)
        stack = _stack((room + 2) * (largest // arena.WORD), is_nested)
        bottom = memory.load(stack, arena.ROWS, _STACK)
        memory.store(bottom, 0, _STACK, ops.as_index(_DONE))
        blank = {name: ops.zeros(type) for name, type in self.registers.items()}
        registers = blank | dict(zip(self._names(self.body.params), arguments, strict=True))

        def trip(place: Value, top: Value, *held: Value) -> Sequence[Value]:
            return self._dispatch(self.entries, place, top, dict(zip(self.registers, held, strict=True)))

        initial = [ops.select(memory.running(), ops.as_index(0), _DONE), bottom + arena.WORD, *registers.values()]
        _, _, *final = ops.while_(initial, lambda place, *_: place >= 0, trip)
        memory.call("clear", memory.state(), stack, when=is_nested)
        registers = dict(zip(self.registers, final, strict=True))
        return [registers[name] for name in self._names(self.body.results)]

    def _dispatch(self, entries: list[Block], place: Value, top: Value, held: dict[Hashable, Value]) -> Sequence[Value]:
        if half := len(entries) // 2:
            low, high = (
                lambda part=part: self._dispatch(part, place, top, held) for part in (entries[:half], entries[half:])
            )
            return ops.cond(place < self.entries.index(entries[half]), low, high)
        (entry,), copier = entries, Copier()
        incoming = self._incoming(entry)
        copier.mapping.update(zip(incoming, map(held.__getitem__, self._names(incoming)), strict=True))
        if entry.is_resumed:
            offsets, size = self._frame(entry)
            top = top - size
            copier.mapping.update({value: _popped(top, offset, value.type) for value, offset in offsets.items()})
        return self._run(entry, copier, top, held)

    def _run(self, block: Block, copier: Copier, top: Value, held: dict[Hashable, Value]) -> Sequence[Value]:
        def leave(place: Value, top: Value, names: Sequence[Value], values: Sequence[Value]) -> list[Value]:
            return [place, top, *(held | dict(zip(self._names(names), values, strict=True))).values()]

        def go(target: Block, given: Sequence[Value]) -> Sequence[Value]:
            (inner := Copier()).mapping = copier.mapping | dict(zip(target.params, given, strict=True))
            if not target.is_entry:
                return self._run(target, inner, top, held)
            incoming = self._incoming(target)
            return leave(ops.as_index(self.entries.index(target)), top, incoming, list(map(inner.get, incoming)))

        copier.nodes(block.nodes)
        passed = list(map(copier.get, block.passed))
        if block.calls:
            offsets, size = self._frame(block.targets[0])
            for value, offset in offsets.items():
                _push(top, offset, copier.get(value))
            _push(top, size - arena.WORD, ops.as_index(self.entries.index(block.targets[0])))
            return leave(ops.as_index(0), top + size, self.body.params, passed)
        if len(block.targets) == 2:
            return ops.cond(passed[0], lambda: go(block.targets[0], ()), lambda: go(block.targets[1], ()))
        if block.targets:
            return go(block.targets[0], passed)
        return leave(_popped(top, -arena.WORD, top.type), top, self.body.results, passed)


def _stack(words: Value, is_nested: bool) -> Value:
    """The recursions that lie in no other take turns with one stack, as a loop may begin millions of them."""
    known = ops.as_index(0) if is_nested else memory.load(memory.state(), arena.STACK, "state")
    stack = ops.select(is_new := ops.eq(known, 0), memory.allocate("new", arena.WORD, 0, when=is_new), known)
    if not is_nested:
        memory.store(memory.state(), arena.STACK, "state", stack)
        memory.store(stack, arena.BIRTH, _STACK, ops.as_index(1))
    size = memory.load(stack, arena.END, _STACK) - memory.load(stack, arena.ROWS, _STACK)
    memory.allocate("reserve", stack, 0, words, when=size < words * arena.WORD)
    return stack


def _push(top: Value, offset: int, value: Value) -> None:
    """The stack works whether or not there has been an error, as that too leaves by returns."""
    if value.shape:
        ops.emit(arena.store_array, top + offset, ops.as_index(value.shape[0]), value, owner=_STACK)
        return
    for position, word in enumerate(items.widened(value)):
        ops.emit(arena.store, ops.constant(True), top, word, offset=offset + position * arena.WORD, owner=_STACK)


def _popped(top: Value, offset: int, type: Type) -> Value:
    if type.shape:
        return ops.emit(
            arena.load_array, top + offset, ops.as_index(type.shape[0]), type=type, owner=_STACK, is_lasting=False
        )
    return items.narrowed(
        lambda at, dtype: ops.emit(arena.load, top, offset=at, dtype=dtype, owner=_STACK), offset, type.dtype
    )


def as_loop(body: Region, callee: object, arguments: Sequence[Value], room: Value, is_nested: bool) -> list[Value]:
    """The results of a function whose calls of itself name `callee`. At most `room` calls are under way at once."""
    live = find_live(body.results, [node for node in body.nodes if node.effectful], given=body.captures())
    location = current_builder().location
    results = Unwinder(LiveCopier(live).region(body), callee).emit(arguments, room, is_nested)
    current_builder().location = location
    return results
