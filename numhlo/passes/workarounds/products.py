"""Keeps a product from being fused with a sum, which would skip its rounding.

XLA has no option for this. So the product is multiplied by a one that LLVM cannot see, and that exact step is what
gets fused. The pair costs no more than a separate multiplication and addition.
"""

from collections.abc import Sequence

import numpy as np

from numhlo.ir import Node, Region, Value, dtypes, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier
from numhlo.ir.effects import hidden_one

_NEVER_ADD = {p.mul, p.div, p.sqrt, p.eq, p.ne, p.lt, p.le, p.dot}


def _is_product(node: Node) -> bool:
    """LLVM turns some divisions and powers into products, if it knows the second operand."""
    is_multiplied = node.op is p.mul or (node.op in (p.div, p.pow_) and _is_constant(node.inputs[1]))
    return is_multiplied and dtypes.kind(node.output.dtype) == "f"


def _is_constant(x: Value) -> bool:
    while x.known is None and (node := x.made_by(p.broadcast)):
        x = node.inputs[0]
    return x.known is not None


class _Rounder(Copier):
    def __init__(self, products: set[Node]) -> None:
        super().__init__()
        self.products = products
        self.ones: dict[np.dtype, Value] = {}

    def inline(self, region: Region, arguments: Sequence[Value] = ()) -> list[Value]:
        if not self.ones:  # they go outside every loop, since LLVM sees through a barrier within one kernel
            found = sorted({node.output.dtype for node in self.products}, key=str)
            self.ones = {dtype: ops.emit(hidden_one, dtype=dtype) for dtype in found}
        return super().inline(region, arguments)

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        outputs = super().emit(node, inputs)
        return [outputs[0] * self.ones[node.output.dtype]] if node in self.products else outputs


def round_products(graph: Region) -> Region:
    nodes = list(graph.walk())
    may_be_added = {x for node in nodes if node.op not in _NEVER_ADD for x in node.inputs}
    may_be_added.update(x for node in nodes for region in node.regions for x in region.results)
    products = {node for node in nodes if _is_product(node) and node.output in may_be_added}
    return _Rounder(products).graph(graph) if products else graph


def round_products_for_extrema(graph: Region) -> Region:
    """Under `fast_math`, two kernels may round one array differently, and `argmax` would not find its maximum."""
    reductions = (node for node in graph.walk() if node.op in (p.reduce, p.cumulative))
    has_extrema = any(x.params["combine"] in ("max", "min") and dtypes.is_inexact(x.output.dtype) for x in reductions)
    return round_products(graph) if has_extrema else graph
