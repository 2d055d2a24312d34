"""Small exact rewrites. XLA's own simplifier is switched off, because some of its rewrites are not exact."""

from numhlo.ir import Node, Value, marks, ops
from numhlo.ir import primitives as p
from numhlo.passes.rewriting import rule


@rule(p.variable, p.detach, *marks.CUSTOM, marks.checkpoint)
def drop_derivative_marks(node: Node) -> tuple[Value, ...]:
    return node.inputs[: len(node.outputs)]


@rule(p.dot)
def fold_transpose_into_dot(node: Node) -> Value | None:
    operands, contract, batch = list(node.inputs), list(node.params["contract"]), list(node.params["batch"])
    for side, operand in enumerate(node.inputs):
        if transposition := operand.made_by(p.transpose):
            axes = transposition.params["axes"]
            free = [axes[axis] for axis in p.free_axes(operand.ndim, contract[side], batch[side])]
            if free == sorted(free):
                operands[side] = transposition.inputs[0]
                contract[side] = tuple(axes[axis] for axis in contract[side])
                batch[side] = tuple(axes[axis] for axis in batch[side])
    if operands == list(node.inputs):
        return None
    return ops.dot(operands[0], operands[1], (contract[0], contract[1]), (batch[0], batch[1]))


@rule(p.update_slice)
def drop_overwritten_update(node: Node) -> Value | None:
    x, update, *starts = node.inputs
    earlier = x.made_by(p.update_slice)
    if earlier is None or earlier.inputs[1].shape != update.shape or list(earlier.inputs[2:]) != starts:
        return None
    return ops.update_slice(earlier.inputs[0], update, starts)
