"""Small matrix products as multiply-adds, which fuse with their neighbours and can sit in a one-kernel loop."""

import math

from numhlo import thresholds
from numhlo.ir import Node, Region, Value, ops
from numhlo.ir import primitives as p
from numhlo.ir.effects import host_matmul
from numhlo.ir.windows import convolution
from numhlo.passes.cpu.axis_order import is_narrow
from numhlo.passes.rewriting import rule
from numhlo.passes.rules.shapes import spread


def _multiplications(node: Node) -> int:
    return node.output.size * math.prod(node.inputs[0].shape[axis] for axis in node.params["contract"][0])


def has_only_small_products(graph: Region) -> bool:
    """Whether there are products and no loops, and neither they nor anything else would gain from a second thread."""
    nodes = list(graph.walk())
    products = [node for node in nodes if node.op is p.dot]
    if not products or any(node.op in (convolution, host_matmul, p.while_) for node in nodes):
        return False
    # On one thread XLA writes a plain loop, which is vectorised only along the rows of the result.
    if any(
        x.output.ndim > 1
        and x.output.shape[-1] < thresholds.SHORTEST_PRODUCT_ROW
        and _multiplications(x) > thresholds.SMALL_PRODUCT
        for x in products
    ):
        return False
    sizes = (value.size for node in nodes for value in (*node.inputs, *node.outputs))
    return max(*map(_multiplications, products), *sizes) <= thresholds.ONE_THREAD_WORK


def _is_last_in_memory(x: Value, axes: tuple[int, ...]) -> bool:
    transposition = x.made_by(p.transpose)
    return (transposition.params["axes"].index(x.ndim - 1) if transposition else x.ndim - 1) in axes


@rule(p.dot)
def small_dot_to_multiply_adds(node: Node) -> Value | None:
    contract, batch, result = node.params["contract"], node.params["batch"], node.output
    summed = [node.inputs[0].shape[axis] for axis in contract[0]]
    reuses_nothing = result.ndim == len(batch[0]) > 0  # as in "ij,ij->i", which XLA runs as one product per row
    if (_multiplications(node) > thresholds.SMALL_PRODUCT and not reuses_nothing) or result.dtype.itemsize < 4:
        return None
    # The axes of all products: those of the result, long one last, and the summed ones where the operands have them.
    kept = list(range(result.ndim))[:: -1 if is_narrow(result.shape) else 1]
    sums = list(range(result.ndim, result.ndim + len(summed)))
    order = kept + sums if all(map(_is_last_in_memory, node.inputs, contract)) else sums + kept
    shape = [(*result.shape, *summed)[axis] for axis in order]
    factors, first_free = [], len(batch[0])
    for operand, own_sums, own_batch in zip(node.inputs, contract, batch, strict=True):
        free = p.free_axes(operand.ndim, own_sums, own_batch)
        roles = [*range(len(own_batch)), *range(first_free, first_free + len(free)), *sums]
        targets = dict(zip(own_batch + free + own_sums, map(order.index, roles), strict=True))
        factors.append(spread(operand, shape, [targets[axis] for axis in range(operand.ndim)]))
        first_free += len(free)
    return ops.untranspose(ops.reduce(factors[0] * factors[1], "add", [order.index(axis) for axis in sums]), kept)
