"""Derivatives and batching of convolutions. Each is one more convolution."""

from collections.abc import Sequence

from numhlo.ir import Node, Value, ops
from numhlo.ir.batching import batch_size, batching_rule
from numhlo.ir.windows import convolution, convolve, operand_roles
from numhlo.transforms.rules.tables import forward_rule
from numhlo.transforms.rules.tangents import bilinear
from numhlo.transforms.rules.transposes import MASKED, TRANSPOSES
from numhlo.transforms.zeros import cleaned, unless_nan

forward_rule(convolution)(bilinear)


def _operand(node: Node, position: int, result: Value, other: Value) -> Value:
    """The cotangent of one operand, from that of the result and the other operand."""
    roles = operand_roles(node.params["result"])
    known = {node.params["result"]: result, roles[1 - position]: other}
    a, b = (known[role] for role in operand_roles(roles[position]))
    return convolve(a, b, roles[position], node.params["sliding"], node.params["groups"])


def _masked(node: Node, g: Value, position: int) -> Value:
    own, other = node.inputs[position], node.inputs[1 - position]

    def careful() -> Value:
        uses = _operand(node, 1 - position, ops.convert(ops.ne(g, 0), g.dtype), ops.full(own.shape, 1, own.dtype))
        return _operand(node, position, g, cleaned(other, ops.abs_(uses) > 0.5))

    return unless_nan(_operand(node, position, g, other), careful)


TRANSPOSES[convolution] = lambda node, g, position: _operand(node, position, g, node.inputs[1 - position])
MASKED[convolution] = _masked


def _place(role: str, shared: str | None, rank: int, groups: int) -> tuple[int, int]:
    """The axis that takes in the examples, and into how many parts it is cut first.

    They join the axis that the `shared` operand lacks. If no operand is shared, each example has its own groups.
    """
    if shared == "kernel":
        return 0, 1
    if shared == "output" and role == "kernel":
        return rank - 2, 1
    return rank - 1, groups if shared else 1


def _merged(x: Value, axis: int, parts: int) -> Value:
    count, *shape = x.shape
    before, after = shape[:axis], shape[axis + 1 :]
    cut = ops.reshape(x, (count, *before, parts, shape[axis] // parts, *after))
    moved = ops.transpose(cut, (*range(1, axis + 2), 0, *range(axis + 2, cut.ndim)))
    return ops.reshape(moved, (*before, count * shape[axis], *after))


def _separated(x: Value, count: int, axis: int, parts: int) -> Value:
    before, size, after = x.shape[:axis], x.shape[axis] // count, x.shape[axis + 1 :]
    cut = ops.reshape(x, (*before, parts, count, size // parts, *after))
    moved = ops.transpose(cut, (axis + 1, *range(axis + 1), *range(axis + 2, cut.ndim)))
    return ops.reshape(moved, (count, *before, size, *after))


@batching_rule(convolution)
def _batched(node: Node, inputs: Sequence[Value], batched: Sequence[bool]) -> Sequence[Value]:
    result, groups, rank = node.params["result"], node.params["groups"], node.output.ndim
    roles, count = operand_roles(result), batch_size(inputs, batched)
    if not count:
        return [ops.full((0, *node.output.shape), 0, node.output.dtype)]
    shared = None if all(batched) else roles[list(batched).index(False)]
    a, b = (
        x if role == shared else _merged(x, *_place(role, shared, rank, groups))
        for role, x in zip(roles, inputs, strict=True)
    )
    merged = convolve(a, b, result, node.params["sliding"], groups if shared else groups * count)
    return [_separated(merged, count, *_place(result, shared, rank, groups))]
