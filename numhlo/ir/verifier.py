"""Checks that a graph is well formed, so that a broken pass is caught where it breaks."""

from numhlo.ir.builder import infer_types
from numhlo.ir.graph import IRError, Region, Type, Value
from numhlo.ir.primitives import constant


def verify(graph: Region) -> None:
    """Raise `IRError` unless every value is defined once, before its uses, with the type its primitive gives."""
    _verify(graph, {node.output for node in graph.nodes if node.op is constant})  # constants have no place in the order


def _verify(region: Region, visible: set[Value]) -> None:
    defined: list[Value] = []

    def define(value: Value) -> None:
        if value in visible or value.region is not region:
            raise IRError(f"{value} is defined twice, or in the wrong region")
        visible.add(value)
        defined.append(value)

    for param in region.params:
        define(param)
    for node in region.nodes:
        if node.op is constant:
            continue
        if not visible.issuperset(node.inputs):
            raise IRError(f"{node.op.name} at {node.location} uses a value that is not in scope")
        for inner in node.regions:
            _verify(inner, visible)
        types = infer_types(node.op, node.inputs, node.regions, node.params)
        if ([types] if isinstance(types, Type) else types) != [value.type for value in node.outputs]:
            raise IRError(f"{node.op.name} at {node.location} has the wrong result type")
        for value in node.outputs:
            define(value)
    if not visible.issuperset(region.results):
        raise IRError("a region's result is not in scope")
    visible.difference_update(defined)
