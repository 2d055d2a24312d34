"""Stores a computed array that is compared with its own elements, as in `argmax` or `y == y.max()`.

XLA computes a cheap array again in each kernel that reads it, and the kernels may fuse different products with sums.
The largest element would then differ from itself in the last bit, and nothing would equal it.
"""

import functools
import operator
from collections.abc import Sequence

from numhlo.ir import Node, Region, Value, dtypes, ops
from numhlo.ir import primitives as p
from numhlo.ir.effects import settled
from numhlo.passes.marking import marked

_COMPARISONS = {p.eq, p.ne, p.lt, p.le}
# These pass elements on without rounding them.
_EXACT = {
    *(p.broadcast, p.reshape, p.transpose, p.reverse, p.slice_, p.dynamic_slice, p.pad, p.concatenate, p.gather),
    *(p.update_slice, p.select, p.max_, p.min_, p.neg, p.convert),
}


def _picks(node: Node) -> bool:
    """Whether each element of the result is an element of an input, but for its sign."""
    if node.op in (p.reduce, p.cumulative):
        return node.params["combine"] in ("max", "min")
    return node.op in _EXACT or (node.op is p.abs_ and node.inputs[0].dtype == node.output.dtype)


def _shared_origins(nodes: Sequence[Node], pairs: Sequence[Sequence[Value]]) -> set[Value]:
    """The elementwise computations that both values of some pair have their elements picked from.

    A set of them is the bits of an int. Comparisons along a chain of writes have nearly the same, long sets.
    """
    wanted = {x for pair in pairs for x in pair if dtypes.is_inexact(x.dtype)}
    for node in reversed(nodes):
        if _picks(node) and node.output in wanted:
            wanted.update(x for x in node.inputs if dtypes.is_inexact(x.dtype))

    computed: list[Value] = []
    origins: dict[Value, int] = {}
    arrays = shared = 0
    for node in (node for node in nodes if not wanted.isdisjoint(node.outputs)):
        if _picks(node):
            origins[node.output] = functools.reduce(operator.or_, (origins.get(x, 0) for x in node.inputs))
        elif node.op.elementwise:
            origins[node.output] = 1 << len(computed)
            arrays |= origins[node.output] if node.output.size > 1 else 0
            computed.append(node.output)
    for a, b in pairs:
        both = origins.get(a, 0) & origins.get(b, 0)
        shared |= both if a.size > 1 else both & arrays
    return {value for bit, value in enumerate(computed) if shared >> bit & 1}


def _is_extremum(x: Value, combine: str) -> bool:
    while x.node is not None and x.node.op in (p.broadcast, p.reshape):
        x = x.node.inputs[0]
    return x.node is not None and x.node.op in (p.reduce, p.cumulative) and x.node.params["combine"] == combine


def _compares(node: Node) -> bool:
    """`y - y.min()` and `y.max() - y` count too, as roots and logarithms rely on their sign."""
    if node.op is p.sub:
        return _is_extremum(node.inputs[0], "max") or _is_extremum(node.inputs[1], "min")
    if node.op not in _COMPARISONS or node.inputs[0] is node.inputs[1]:
        return False
    return all(ops.uniform(x) is None for x in node.inputs)


def store_compared_arrays(graph: Region) -> Region:
    nodes = list(graph.walk())
    stored = _shared_origins(nodes, [node.inputs for node in nodes if _compares(node)])
    return marked(graph, stored, settled)
