"""What the emitter must know of a region beforehand: its order, last uses, and which values are computed twice."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from numhlo.ir import Node, Region, Value
from numhlo.ir import primitives as p
from numhlo.native.demand import Limits, demands, hides_padding
from numhlo.native.primitives import strided_update, version
from numhlo.native.scalars import COPIES

UPDATES = (p.update_slice, p.scatter, strided_update)
_REARRANGING = (p.reshape, p.transpose, p.reverse, version, *COPIES)


def sources(value: Value) -> Sequence[Value]:
    """The values whose memory this one may take over."""
    if (node := value.node) is None:
        return ()
    if node.op in UPDATES or node.op in _REARRANGING:
        return node.inputs[:1]
    if node.op is p.while_:
        return [node.inputs[node.outputs.index(value)]]
    return [region.results[node.outputs.index(value)] for region in node.regions] if node.op is p.cond else ()


def lineage(value: Value) -> Iterator[Value]:
    """The value and its earlier versions, latest first."""
    pending, seen = [value], {value}
    while pending:
        yield (value := pending.pop())
        fresh = [each for each in dict.fromkeys(sources(value)) if each not in seen]
        seen.update(fresh)
        pending += fresh


def earlier_outside(value: Value, node: Node) -> list[Value]:
    """The versions of a result of a branch from before the branch began."""
    found, pending, seen = [], list(sources(value)), set()
    while pending:
        if (each := pending.pop()) not in seen:
            seen.add(each)
            if each.region in node.regions or (each.region is not value.region and _is_inside(each.region, node)):
                pending += sources(each)
            else:
                found.append(each)
    return found


def _is_inside(region: Region, node: Node) -> bool:
    return any(region in inner.regions for each in node.regions for inner in each.walk())


class Usage:
    def __init__(self, region: Region, wanted: Sequence[Limits] = ()) -> None:
        self.operands = {node: list(dict.fromkeys(node.operands())) for node in region.nodes}
        self.nodes = self._reads_first(region.nodes)
        self.last_use: dict[Value, float] = {x: at for at, node in enumerate(self.nodes) for x in self.operands[node]}
        self.last_use |= dict.fromkeys(region.results, math.inf)
        self.demands = demands(self.nodes, region.results, wanted)
        for value, limits in self.demands.items():  # A limit must be at hand wherever its array may be stored.
            for limit in limits.values():
                self.last_use[limit] = max(self.last_use.get(limit, -1), self.last_use.get(value, -1))
        self._sinks: dict[Value, set[object]] = {}
        for position, result in enumerate(region.results):
            self._sinks.setdefault(result, set()).add(position)
        for node in reversed(self.nodes):
            own = self._sinks.get(node.output, set()) if node.op.elementwise else set()
            stays = bool(own) and hides_padding(node.output)
            for value in self.operands[node]:
                found = self._sinks.setdefault(value, set())
                found |= {node, None} if _repeats(node, value) else own if len(own) == 1 or stays else {node}

    def is_reused(self, value: Value) -> bool:
        """Whether its formula would be evaluated more than once for an element."""
        return len(self._sinks.get(value, ())) > 1

    def _reads_first(self, nodes: Sequence[Node]) -> list[Node]:
        """An array can be updated in place only after its last reader."""
        readers: dict[Value, list[Node]] = {}
        for node in nodes:
            for value in self.operands[node]:
                readers.setdefault(value, []).append(node)
        rank, done = {node: at for at, node in enumerate(nodes)}, dict[Node, None]()
        for node in nodes:
            changed = self.operands[node] if node.regions else node.inputs[:1] if node.op in UPDATES else ()
            for reader in (reader for value in changed if value.shape for reader in readers[value]):
                if reader not in done and node not in done and reader.op not in UPDATES and not reader.regions:
                    done |= dict.fromkeys(sorted(self._needed(reader, node, done, rank), key=rank.__getitem__))
            done[node] = None
        return list(done)

    def _needed(self, reader: Node, update: Node, done: dict[Node, None], rank: dict[Node, int]) -> set[Node]:
        """The reader with what must run before it, or nothing if it cannot come before the update."""
        needed, pending = {reader}, [reader]
        while pending:
            if (node := pending.pop()) is update or node.effectful or node.regions or node.op in UPDATES:
                return set()
            fresh = {x.node for x in self.operands[node] if x.node in rank and x.node not in done} - needed
            needed |= fresh
            pending += fresh
        return needed


def _repeats(node: Node, value: Value) -> bool:
    if node.op in (p.broadcast, p.gather):
        return value is node.inputs[0] and node.output.size > value.size
    return bool(node.regions) or (node.op is p.dot and any(x.size > value.size or x.ndim > 1 for x in node.inputs))
