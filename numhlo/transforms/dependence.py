"""Finds the values that differ between the examples of a batch."""

from collections.abc import Iterable, Sequence

from numhlo.ir import Node, Value, marks
from numhlo.ir import primitives as p
from numhlo.ir.threefry import example_key


class Dependence:
    def __init__(self, inputs: Iterable[Value], repeats_effects: bool) -> None:
        self.batched = set(inputs)
        self.affected: set[Node] = set()  # the nodes that use a batched value or give one, or contain such a node
        self._repeats_effects = repeats_effects

    def spread(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node.op is p.cond:
                self._branch(node)
            elif node.op is p.while_:
                self._loop(node)
            elif node.op is marks.barrier:
                self._follow(node.inputs, node.outputs)
                self.affected.update([node] if self._differs(node) else ())
            elif self._differs(node):
                self.affected.add(node)
                self.batched.update(node.outputs)
                for rule in node.regions:
                    self.batched.update(rule.params[marks.STATUS_SIZE :])
                    self.spread(rule.nodes)

    def _differs(self, node: Node) -> bool:
        is_repeated = node.op.effectful or node.op is example_key
        return (is_repeated and self._repeats_effects) or not self.batched.isdisjoint(node.operands())

    def _follow(self, sources: Sequence[Value], targets: Sequence[Value]) -> bool:
        new = {target for source, target in zip(sources, targets, strict=True) if source in self.batched}
        new -= self.batched
        self.batched |= new
        return bool(new)

    def _branch(self, node: Node) -> None:
        for region in node.regions:
            self.spread(region.nodes)
            self._follow(region.results, node.outputs)
        self._finish(node, node.inputs[0])

    def _loop(self, node: Node) -> None:
        test, body = node.regions
        self._follow(node.inputs, body.params)
        self.spread(body.nodes)
        while self._follow(body.results, body.params):
            self.spread(body.nodes)
        self._follow(body.params, test.params)
        self._follow(body.params, node.outputs)
        self.spread(test.nodes)
        self._finish(node, test.results[0])

    def _finish(self, node: Node, predicate: Value) -> None:
        if predicate in self.batched:
            self.batched.update(node.outputs)
        inside = any(inner in self.affected for region in node.regions for inner in region.nodes)
        if inside or predicate in self.batched or not self.batched.isdisjoint(node.outputs):
            self.affected.add(node)
