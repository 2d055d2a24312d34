"""Computes on small, narrow matrices in transposed form, so that their long axis fills the vector registers."""

from numhlo import thresholds
from numhlo.ir import Node, Value, ops
from numhlo.ir import primitives as p
from numhlo.ir.graph import Shape
from numhlo.passes.rewriting import ELEMENTWISE, rule

_SWAP = (1, 0)


def is_narrow(shape: Shape) -> bool:
    return (
        len(shape) == 2
        and 1 < shape[1] <= thresholds.SHORT_LAST_AXIS < shape[0]
        and shape[0] * shape[1] <= thresholds.REORDERED_ELEMENTS
    )


def _swapped(x: Value) -> Value:
    node = x.made_by(p.broadcast)
    if node is None:
        return ops.transpose(x, _SWAP)
    return ops.broadcast(node.inputs[0], x.shape[::-1], [1 - axis for axis in node.params["axes"]])


@rule(*ELEMENTWISE)
def long_axis_last(node: Node) -> Value | None:
    if not is_narrow(node.output.shape):
        return None
    return ops.transpose(ops.emit(node.op, *map(_swapped, node.inputs), **node.params), _SWAP)
