"""Stores a computed array that is compared with its own elements, as in `argmax` or `y == y.max()`.

XLA computes a cheap array again in each kernel that reads it, and the kernels may fuse different products with sums.
The largest element would then differ from itself in the last bit, and nothing would equal it.
"""

from collections.abc import Sequence

from numhlo.ir import Node, Region, Value, dtypes, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier
from numhlo.ir.effects import settled

_COMPARISONS = {p.eq, p.ne, p.lt, p.le}
# These pass elements on without rounding them.
_EXACT = {
    *(p.broadcast, p.reshape, p.transpose, p.reverse, p.slice_, p.dynamic_slice, p.pad, p.concatenate, p.gather),
    *(p.update_slice, p.select, p.max_, p.min_, p.neg, p.convert),
}


def _origins(x: Value) -> set[Value]:
    """The elementwise computations that the elements of `x` are picked from."""
    found, seen, pending = set(), set(), [x]
    while pending:
        value = pending.pop()
        if (node := value.node) is None or value in seen or not dtypes.is_inexact(value.dtype):
            continue
        seen.add(value)
        is_extremum = node.op in (p.reduce, p.cumulative) and node.params["combine"] in ("max", "min")
        if is_extremum or node.op in _EXACT or (node.op is p.abs_ and node.inputs[0].dtype == value.dtype):
            pending += node.inputs
        elif node.op.elementwise and max(x.size, value.size) > 1:
            found.add(value)
    return found


def _is_extremum(x: Value, combine: str) -> bool:
    while x.node is not None and x.node.op in (p.broadcast, p.reshape):
        x = x.node.inputs[0]
    return x.node is not None and x.node.op in (p.reduce, p.cumulative) and x.node.params["combine"] == combine


def _compares(node: Node) -> bool:
    """`y - y.min()` and `y.max() - y` count too, as roots and logarithms rely on their sign."""
    if node.op is p.sub:
        return _is_extremum(node.inputs[0], "max") or _is_extremum(node.inputs[1], "min")
    return node.op in _COMPARISONS and node.inputs[0] is not node.inputs[1]


class _Storer(Copier):
    def __init__(self, stored: set[Value]) -> None:
        super().__init__()
        self.stored = stored

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        outputs = super().emit(node, inputs)
        return outputs if self.stored.isdisjoint(node.outputs) else [ops.emit(settled, *outputs)]


def store_compared_arrays(graph: Region) -> Region:
    pairs = (node.inputs for node in graph.walk() if _compares(node))
    stored = {x for a, b in pairs if (right := _origins(b)) for x in right & _origins(a)}
    return _Storer(stored).graph(graph) if stored else graph
