"""Products as stacks of matrix products, which is what XLA's CPU back end runs.

XLA would rearrange the operands itself, but it counts on its simplifier to remove the copies that are not needed.
"""

import math

from numhlo.ir import Node, Value, current_builder, marks, ops, windows
from numhlo.ir import primitives as p
from numhlo.ir.graph import Shape
from numhlo.passes.rewriting import rule


def _stored(x: Value) -> Value:
    """Fused into a transposition, arithmetic reads all of its operands across their rows."""
    source = x
    while node := source.made_by(p.reshape):
        source = node.inputs[0]
    return ops.emit(marks.barrier, x) if source.node is not None and source.node.op.elementwise else x


def _as_matrices(x: Value, batch: Shape, summed: Shape, is_left: bool) -> tuple[Value, int]:
    """`x` with the batch axes, one free axis and one summed axis; and the position of the summed one."""
    free = p.free_axes(x.ndim, summed, batch)
    sum_is_last = is_left or x.ndim - 1 in summed
    first, second = (free, summed) if sum_is_last else (summed, free)
    shape = [math.prod(x.shape[axis] for axis in axes) for axes in (*zip(batch), first, second)]
    if (order := batch + first + second) != tuple(range(x.ndim)):
        x = ops.transpose(_stored(x), order)
    return ops.reshape(x, shape), len(batch) + sum_is_last


@rule(p.dot)
def dot_of_matrices(node: Node) -> Value | None:
    contract, batch = node.params["contract"], node.params["batch"]
    sides = list(zip(node.inputs, batch, contract, strict=True))
    if max(x.ndim for x in node.inputs) <= 2 or any(x.ndim == len(own) + len(summed) for x, own, summed in sides):
        return None
    (a, left), (b, right) = (_as_matrices(*side, is_left=not index) for index, side in enumerate(sides))
    leading = tuple(range(len(batch[0])))
    return ops.reshape(ops.dot(a, b, ((left,), (right,)), (leading, leading)), node.output.shape)


@rule(windows.convolution)
def store_before_kernel_gradient(node: Node) -> Value | None:
    """XLA transposes both operands of this convolution."""
    stored = list(map(_stored, node.inputs)) if node.params["result"] == "kernel" else []
    return current_builder().emit(node.op, stored, **node.params)[0] if stored else None
