"""Decides what is stored around an update, and in which order, so that XLA updates in place.

XLA copies an array unless data orders every read of it before the update. Left alone, it also fuses reads into
whatever uses them later, and an update into each of its readers, and both keep the old contents alive.
"""

import itertools
from collections.abc import Iterable, Sequence

from numhlo import thresholds
from numhlo.ir import Node, Region, Value, marks, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier
from numhlo.ir.dtypes import INT64
from numhlo.passes.rules.slices import window_of

_READS = (p.slice_, p.dynamic_slice, p.gather)


def _stored(value: Value) -> Value:
    return value if value.node is None or value.made_by(marks.barrier) else ops.emit(marks.barrier, value)


def _zero_from(read: Value) -> Value:
    """XLA would fold a product with zero. It keeps this, and LLVM removes it."""
    first = ops.slice_(read, [0] * read.ndim, [1] * read.ndim)
    return ops.shr(ops.as_index(ops.reshape(first, ())) & 1, 1)


def _is_small_read(node: Node) -> bool:
    return node.op in _READS and node.inputs[0].size >= max(
        thresholds.STORED_ELEMENTS, thresholds.SMALL_PART * node.output.size
    )


def _is_stored_reader(node: Node) -> bool:
    return node.op is p.while_ or _is_small_read(node)


class _StorePlan:
    """The reads and updates of one region's arrays."""

    def __init__(self, region: Region) -> None:
        self.users: dict[Value, list[Node | None]] = {value: [None] for value in region.results}
        for node in region.nodes:
            for value in dict.fromkeys(node.operands()):
                self.users.setdefault(value, []).append(node)
        self.region = region
        self.updates: dict[Value, list[Node]] = {}
        for node in region.nodes:
            if node.op is p.update_slice:
                self.updates.setdefault(node.inputs[0], []).append(node)
        self.entering_loops = {value for node in region.nodes if node.op is p.while_ for value in node.inputs}
        self.carried = {a for a, b in zip(region.params, region.results, strict=False) if a.type == b.type}

    def reads(self, array: Value) -> list[Node]:
        return [node for node in self.users.get(array, ()) if node and node.op in _READS and node.inputs[0] is array]

    def earlier_readers(self, loop: Node) -> list[Node]:
        """The loops and small reads that use an array which `loop` then updates."""
        arrays = (
            value
            for value in loop.inputs
            if value.size >= thresholds.STORED_ELEMENTS and not value.made_by(p.broadcast)
        )
        users = (itertools.takewhile(lambda node: node is not loop, self.users[array]) for array in arrays)
        return list(dict.fromkeys(node for nodes in users for node in nodes if node and _is_stored_reader(node)))

    def feeds_only(self, value: Value, update: Node) -> bool:
        """Whether `value` is used for nothing but to compute `update`."""
        pending, seen = [value], set()
        while pending:
            for node in self.users.get(pending.pop(), ()):
                if node is None or node.regions or (node.op is p.update_slice and node is not update):
                    return False
                if node is not update and node not in seen:
                    seen.add(node)
                    pending += node.outputs
            if len(seen) > 256:
                return False
        return True

    def is_spread_over(self, read: Node) -> bool:
        """Whether a small part of a carried array is broadcast, most likely to compute the array's next contents."""
        array, value = read.inputs[0], read.output
        while len(users := self.users.get(value, [])) == 1 and users[0] and users[0].op is p.reshape:
            value = users[0].output
        is_spread = any(node and node.op is p.broadcast and node.output.size >= array.size // 2 for node in users)
        return (
            is_spread
            and array in self.carried
            and array.size >= max(thresholds.STORED_ELEMENTS, thresholds.SMALL_PART * value.size)
        )


class _Storer(Copier):
    def __init__(self) -> None:
        super().__init__()
        self.plans: list[_StorePlan] = []
        self.displaced: dict[Value, tuple[Value, Value]] = {}  # for a version of an array: its update, and the copy

    def inline(self, region: Region, arguments: Sequence[Value] = ()) -> list[Value]:
        self.plans.append(_StorePlan(region))
        results = super().inline(region, arguments)
        self.plans.pop()
        return results

    def nodes(self, nodes: Iterable[Node]) -> None:
        super().nodes(node for node in nodes if self.mapping.keys().isdisjoint(node.outputs))

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        plan = self.plans[-1]
        if node.op in _READS and (self._must_come_first(node) or plan.is_spread_over(node)):
            return [_stored(super().emit(node, inputs)[0])]
        if node.op is p.while_ and inputs and inputs[0].type == ((), INT64):
            for reader in plan.earlier_readers(node):
                inputs[0] = inputs[0] + _zero_from(self.get(min(reader.outputs, key=lambda x: x.size)))
        if node.op is p.transpose and any(user and user.op is p.while_ for user in plan.users.get(node.output, ())):
            # XLA would save itself the work, and give the whole loop the layout that the array had before.
            flat = ops.reshape(super().emit(node, inputs)[0], (node.output.size,))
            return [ops.reshape(_stored(flat), node.output.shape)]
        if node.op is not p.update_slice or node.output.size < thresholds.STORED_ELEMENTS:
            return super().emit(node, inputs)
        array, update = node.inputs[:2]
        if earlier := self.displaced.pop(array, None):
            self.mapping[earlier[0]] = earlier[1]
        for read in (reads := plan.reads(array)):
            if self._must_come_first(read) and all(x in self.mapping or x.made_by(p.constant) for x in read.inputs):
                self.nodes([read])
                inputs[2] = inputs[2] + _zero_from(self.get(read.output))
        if any(window_of(read) != window_of(node) and plan.feeds_only(read.output, node) for read in reads):
            inputs[1] = _stored(inputs[1])
        result = _stored(super().emit(node, inputs)[0])
        if (
            update.size >= thresholds.STORED_ELEMENTS
            and update.node
            and update.node.op.elementwise
            and update.region is plan.region
        ):
            self.displaced[node.output] = update, inputs[1]
            self.mapping[update] = ops.dynamic_slice(result, [self.get(x) for x in node.inputs[2:]], update.shape)
        return [result]

    def _must_come_first(self, read: Node) -> bool:
        plan, array = self.plans[-1], read.inputs[0]
        if not _is_small_read(read):
            return False
        updates = plan.updates.get(array, ())
        return array in plan.entering_loops or any(not plan.feeds_only(read.output, update) for update in updates)


def update_in_place(graph: Region) -> Region:
    return _Storer().graph(graph) if any(node.op in (p.update_slice, p.while_) for node in graph.walk()) else graph
