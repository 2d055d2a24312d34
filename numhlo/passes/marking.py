"""Passes chosen values through a primitive that returns its input, such as a barrier."""

from collections.abc import Sequence

from numhlo.ir import Node, Primitive, Region, Value, ops
from numhlo.ir.copying import Copier


class _Marking(Copier):
    def __init__(self, values: set[Value], mark: Primitive) -> None:
        super().__init__()
        self.values, self.mark = values, mark

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        outputs = super().emit(node, inputs)
        return outputs if self.values.isdisjoint(node.outputs) else [ops.emit(self.mark, *outputs)]


def marked(graph: Region, values: set[Value], mark: Primitive) -> Region:
    return _Marking(values, mark).graph(graph) if values else graph
