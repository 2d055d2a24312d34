"""Small matrix products as plain arithmetic, which fuses with its neighbours and can sit in a one-kernel loop."""

import functools
import math

from numhlo.ir import Node, Value, ops
from numhlo.ir import primitives as p
from numhlo.passes.rewriting import rule

UNROLLED_TERMS = 8
SMALL_PRODUCT = 4096  # multiplications


def _terms(node: Node) -> int:
    return math.prod(node.inputs[0].shape[axis] for axis in node.params["contract"][0])


def _spread(node: Node) -> list[tuple[Value, list[int]]]:
    """Each operand with its contracted axes as one leading axis, and the result axes that its other axes become."""
    spread, position = [], len(node.params["batch"][0])
    for operand, contract, batch in zip(node.inputs, node.params["contract"], node.params["batch"], strict=True):
        free = p.free_axes(operand.ndim, contract, batch)
        moved = ops.transpose(operand, contract + batch + free)
        axes = [*range(len(batch)), *range(position, position + len(free))]
        spread.append((ops.reshape(moved, (_terms(node), *moved.shape[len(contract) :])), axes))
        position += len(free)
    return spread


def _is_small(node: Node) -> bool:
    return _terms(node) * node.output.size <= SMALL_PRODUCT and node.output.dtype.itemsize >= 4


@rule(p.dot)
def tiny_dot_to_multiply_adds(node: Node) -> Value | None:
    if not _is_small(node) or _terms(node) > UNROLLED_TERMS:
        return None

    def factor(operand: Value, axes: list[int], term: int) -> Value:
        row = ops.reshape(ops.slice_axis(operand, 0, term, term + 1), operand.shape[1:])
        return ops.broadcast(row, node.output.shape, axes)

    left, right = _spread(node)
    return functools.reduce(ops.add, [factor(*left, term) * factor(*right, term) for term in range(_terms(node))])


@rule(p.dot)
def small_dot_to_reduce(node: Node) -> Value | None:
    if not _is_small(node):
        return None
    shape = (_terms(node), *node.output.shape)
    left, right = (ops.broadcast(x, shape, [0, *(axis + 1 for axis in axes)]) for x, axes in _spread(node))
    return ops.reduce(left * right, "add", [0])
