"""Moves work that is the same on every trip out of loops, and broadcasts, which cost less than a load, into them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from numhlo import thresholds
from numhlo.ir import Builder, Node, Primitive, Region, Value, current_builder, marks
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier
from numhlo.passes.dead_code import prune

_VIEWS = {p.broadcast, p.iota, p.reshape, p.transpose, p.reverse, p.slice_, p.dynamic_slice, p.bounded}
_CHEAP = {
    *(p.add, p.sub, p.mul, p.neg, p.abs_, p.max_, p.min_, p.select, p.convert, p.bitcast, p.real, p.imag, p.complex_),
    *(p.and_, p.or_, p.xor, p.not_, p.shl, p.shr, p.eq, p.ne, p.lt, p.le, p.update_slice),
}
_FUSING = {*_VIEWS, p.reduce, p.update_slice, p.pad, p.concatenate, p.gather, p.cond, p.while_, marks.barrier}


class _Destination(NamedTuple):
    """Just before `loop`, which has `depth` regions around it."""

    depth: int
    loop: Node


class _Hoisting:
    """Finds the nodes that are worth storing, and how far out each can go. What they need goes with them."""

    def __init__(self, graph: Region) -> None:
        self.places: dict[Node, _Destination] = {}
        self.endless: dict[Node, Region] = {}  # invariant nodes that may not end, each with the region that holds it
        self._order: list[tuple[Node, int]] = []
        self._depths: dict[Value, int] = {}  # the fewest regions around a place where the value could be computed
        self._loads: dict[Value, int] = {}  # for a value that is not stored, the bytes read to compute it
        self._spent: dict[Node, int] = {}
        self._visit(graph, [], 0)
        homes = dict(self._order)
        for node, _ in reversed(self._order):
            if place := self.places.get(node):
                for source in (value.node for value in node.operands()):
                    if source in homes and self.places.get(source, (homes[source],))[0] > place.depth:
                        self.places[source] = place

    def moves(self) -> dict[Node, list[Node]]:
        """The nodes to put before each loop."""
        moves: dict[Node, list[Node]] = {}
        for node, _ in self._order:
            if node in self.places:
                moves.setdefault(self.places[node].loop, []).append(node)
        return moves

    def _visit(self, region: Region, around: list[Node], floor: int) -> None:
        """Nothing leaves a branch: `floor` is the depth of the innermost one."""
        depth = len(around)
        self._depths.update(dict.fromkeys(region.params, depth))
        for node in region.nodes:
            for inner in node.regions:
                self._visit(inner, [*around, node], floor if node.op is p.while_ else depth + 1)
            if depth:
                self._order.append((node, depth))
                self._depths.update(dict.fromkeys(node.outputs, self._settle(node, around, floor)))

    def _settle(self, node: Node, around: list[Node], floor: int) -> int:
        depth = len(around)
        earliest = max([floor, *(self._depths.get(value, 0) for value in node.operands())])
        if earliest < depth and node.regions and node.outputs and not node.effectful and not _ends(node):
            self.endless[node] = node.outputs[0].region
        elif earliest < depth and node.outputs and not node.effectful and node.op is not marks.barrier:
            if not self._is_worth_storing(node) or self._store(node, earliest, around):
                return earliest
        elif not (node.op.elementwise or node.op in _FUSING):
            # A product, say, would have its operand written out for it on each trip.
            for value in node.inputs:
                if value.node and self._loads.get(value, 0) >= value.type.nbytes and self._depths[value] < depth:
                    self._store(value.node, self._depths[value], around, value.node.op is not p.reshape)
        return depth

    def _is_worth_storing(self, node: Node) -> bool:
        if node.op not in _VIEWS and node.op not in _CHEAP:
            return True
        size, loads = node.output.type.nbytes, 0
        for value in set(node.inputs[:1] if node.op in _VIEWS or node.op is p.update_slice else node.inputs):
            loads += 0 if value.known is not None and not value.shape else self._loads.get(value, value.type.nbytes)
        if node.op in _CHEAP and loads > size:
            return True
        self._loads[node.output] = min(loads, size)
        return False

    def _store(self, node: Node, depth: int, around: list[Node], takes_memory: bool = True) -> bool:
        loop = around[depth]
        spent = self._spent.get(loop, 0) + takes_memory * sum(output.type.nbytes for output in node.outputs)
        home = node.outputs[0].region
        if spent > thresholds.HOISTED_BYTES or not any(home in each.regions for each in around[depth:]):
            return False
        self._spent[loop], self.places[node] = spent, _Destination(depth, loop)
        self._loads.pop(node.outputs[0], None)
        return True


def _ends(node: Node) -> bool:
    inner = (each for region in node.regions for each in region.walk())
    trips = (each.params["max_trips"] for each in (node, *inner) if each.op is p.while_)
    return all(most is not None and most <= thresholds.HOISTED_TRIPS for most in trips)


class _Hoister(Copier):
    def __init__(self, moves: dict[Node, list[Node]]) -> None:
        super().__init__()
        self.moves = moves
        self.moved = {node for nodes in moves.values() for node in nodes}

    def nodes(self, nodes: Iterable[Node]) -> None:
        super().nodes(node for node in nodes if node not in self.moved)

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node in self.moves:
            super().nodes(self.moves[node])
        return super().emit(node, inputs)


def hoist_invariants(graph: Region) -> Region:
    if not any(node.op is p.while_ for node in graph.walk()):
        return graph
    moves = _Hoisting(graph).moves()
    return _Hoister(moves).graph(graph) if moves else graph


class _Tier(Copier):
    def __init__(self, endless: dict[Node, Region]) -> None:
        super().__init__()
        self.endless = endless

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node in self.endless:
            body = self.endless[node]
            varying = [self.get(x) for x, result in zip(body.params, body.results, strict=False) if x is not result]
            tie = sorted(varying, key=lambda x: x.size)[:1]
            inputs = [current_builder().emit(marks.barrier, [inputs[0], *tie])[0], *inputs[1:]]
        return super().emit(node, inputs)


def keep_endless_loops_inside(graph: Region) -> Region:
    """XLA moves an invariant loop out of one that may have no trips, and then hangs where Python never went."""
    if not any(node.op is p.while_ and not _ends(node) for node in graph.walk()):
        return graph
    endless = _Hoisting(graph).endless
    return _Tier(endless).graph(graph) if endless else graph


def is_repetition(value: Value) -> bool:
    return value.node is not None and value.node.op in (p.broadcast, p.iota)


class _LocalBuilder(Builder):
    """Shares a broadcast only within one region."""

    def emit(
        self, op: Primitive, inputs: Sequence[Value], regions: Sequence[Region] = (), /, **params: Any
    ) -> tuple[Value, ...]:
        stack = self.stack
        self.stack = stack[-1:] if op in (p.broadcast, p.iota) else stack
        outputs = super().emit(op, inputs, regions, **params)
        self.stack = stack
        return outputs


class _Sinker(Copier):
    def get(self, value: Value) -> Value:
        return self._made_here(super().get(value))

    def _made_here(self, value: Value) -> Value:
        builder, node = current_builder(), value.node
        if node is None or value.region is builder.region or not is_repetition(value):
            return value
        return builder.emit(node.op, list(map(self._made_here, node.inputs)), **node.params)[0]

    def region(self, region: Region) -> Region:
        copy = super().region(region)
        prune(copy)
        return copy


def sink_broadcasts(graph: Region) -> Region:
    """XLA writes out in full whatever enters a loop or branch. Any later copy of the graph undoes this."""
    regions = (region for node in graph.walk() for region in node.regions)
    if not any(is_repetition(value) for region in regions for value in region.captures()):
        return graph
    graph = _Sinker().graph(graph, _LocalBuilder())
    prune(graph)
    return graph
