"""Copies nodes into the active builder. Every pass and transform that rebuilds a graph starts from this."""

from collections.abc import Iterable, Sequence

from numhlo.ir import primitives as p
from numhlo.ir.builder import Builder, current_builder
from numhlo.ir.graph import Node, Region, Value


class Copier:
    """Override `emit` to rewrite nodes on the way. Values with no entry in `mapping` stand for themselves."""

    def __init__(self) -> None:
        self.mapping: dict[Value, Value] = {}

    def get(self, value: Value) -> Value:
        if value in self.mapping:
            return self.mapping[value]
        node = value.made_by(p.constant)
        return current_builder().constant(node.params["value"]) if node else value

    def graph(self, graph: Region, builder: Builder | None = None) -> Region:
        with builder or Builder() as builder:
            for param in graph.params:
                builder.graph.add_param(param.type, param.name).interval = param.interval
            builder.graph.results = self.inline(graph, builder.graph.params)
        return builder.graph

    def region(self, region: Region) -> Region:
        with current_builder().inside(Region()) as copy:
            for param in region.params:
                copy.add_param(param.type, param.name).interval = param.interval
            copy.results = self.inline(region, copy.params)
        return copy

    def inline(self, region: Region, arguments: Sequence[Value] = ()) -> list[Value]:
        """Emit the nodes of `region` here, and return its results."""
        self.mapping.update(zip(region.params, arguments, strict=True))
        self.nodes(region.nodes)
        return [self.get(result) for result in region.results]

    def nodes(self, nodes: Iterable[Node]) -> None:
        builder = current_builder()
        for node in nodes:
            if node.op is not p.constant:
                builder.location = node.location
                outputs = self.emit(node, [self.get(value) for value in node.inputs])
                self.mapping.update(zip(node.outputs, outputs, strict=True))

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        regions = [self.region(region) for region in node.regions]
        builder = current_builder()
        builder.location = node.location
        return builder.emit(node.op, inputs, regions, **node.params)


def apply_again(node: Node, inputs: Sequence[Value], **changed: object) -> tuple[Value, ...]:
    """The node's primitive on other inputs, with some parameters changed."""
    return current_builder().emit(node.op, inputs, **(node.params | changed))
