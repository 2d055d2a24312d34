"""Makes an update wait for the stored reads of its array. XLA works in place only if data orders them, or it copies."""

from collections.abc import Iterable, Sequence

from numhlo.ir import Node, Region, Value, marks, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier


def _stored_read(node: Node) -> list[Node] | None:
    """If `node` is a barrier behind a slice: the nodes from the slice to it."""
    if node.op is not marks.barrier or len(node.inputs) > 1:
        return None
    chain = [node]
    while source := chain[0].inputs[0].made_by(p.reshape):
        chain.insert(0, source)
    read = chain[0].inputs[0].made_by(p.dynamic_slice) or chain[0].inputs[0].made_by(p.slice_)
    return [read, *chain] if read else None


class _Orderer(Copier):
    def __init__(self) -> None:
        super().__init__()
        self.reads: dict[tuple[Region, Value], list[list[Node]]] = {}

    def nodes(self, nodes: Iterable[Node]) -> None:
        nodes = list(nodes)
        for chain in filter(None, map(_stored_read, nodes)):
            self.reads.setdefault((chain[-1].output.region, chain[0].inputs[0]), []).append(chain)
        super().nodes(nodes)

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op is p.update_slice:
            for chain in self.reads.get((node.output.region, node.inputs[0]), ()):
                if all(value in self.mapping or value.made_by(p.constant) for value in chain[0].inputs):
                    super().nodes(chain)
                    inputs[2] = inputs[2] + _zero_from(self.get(chain[-1].output))
        return super().emit(node, inputs)


def _zero_from(read: Value) -> Value:
    """XLA would fold a product with zero. It keeps this, and LLVM removes it."""
    first = ops.slice_(read, [0] * read.ndim, [1] * read.ndim)
    return ops.shr(ops.as_index(ops.reshape(first, ())) & 1, 1)


def read_before_updating(graph: Region) -> Region:
    return _Orderer().graph(graph) if any(node.op is marks.barrier for node in graph.walk()) else graph
