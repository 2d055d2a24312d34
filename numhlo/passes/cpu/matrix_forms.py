"""Products and convolutions in the forms that XLA's CPU back end runs.

XLA would rearrange the operands itself, but it counts on its simplifier to remove the copies that are not needed.
"""

import math

from numhlo.ir import Node, Value, marks, ops, windows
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
def plain_kernel_gradient(node: Node) -> Value | None:
    """The gradient of a kernel as a plain convolution: the output slides over the input, and the batch is summed.

    XLA makes this form only outside loops and branches. Inside them, it would use a kernel that is ten times slower.
    """
    if node.params["result"] != "kernel" or not all(x.size for x in node.inputs):
        return None
    (x, y), sliding, groups = map(_stored, node.inputs), node.params["sliding"], node.params["groups"]
    sizes = tuple(size + min(high, 0) for size, high in zip(sliding.sizes, sliding.high, strict=True))
    if min(sizes) < 1:
        return None
    batch, channels, spatial = x.shape[0], x.shape[-1] // groups, range(1, x.ndim - 1)
    x = ops.reshape(ops.slice_(x, [0] * x.ndim, [batch, *sizes, x.shape[-1]]), (batch, *sizes, groups, channels))
    x = ops.reshape(ops.transpose(x, (x.ndim - 1, *spatial, x.ndim - 2, 0)), (channels, *sizes, groups * batch))
    swapped = windows.Sliding(sizes, sliding.placements, sliding.window, sliding.dilation, sliding.stride, sliding.low)
    order = (*spatial, 0, y.ndim - 1)
    return ops.transpose(windows.convolve(x, ops.transpose(y, order), "output", swapped, groups), order)
