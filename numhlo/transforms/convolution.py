"""Derivatives and batching of convolutions. Each is one more convolution."""

from collections.abc import Sequence

from numhlo.ir import Node, Value, ops
from numhlo.ir.windows import convolution, convolve, operand_roles
from numhlo.transforms.rules import Changes, batch_size, batching_rule, forward_rule, or_zeros, reverse_rule
from numhlo.transforms.tangents import bilinear

forward_rule(convolution)(bilinear)


@reverse_rule(convolution)
def _reverse(node: Node, cotangents: Changes, wanted: Sequence[bool]) -> Changes:
    roles = operand_roles(node.params["result"])
    known = dict(zip(roles, node.inputs, strict=True)) | {node.params["result"]: or_zeros(cotangents[0], node.output)}

    def gradient(role: str) -> Value:
        a, b = (known[other] for other in operand_roles(role))
        return convolve(a, b, role, node.params["sliding"], node.params["groups"])

    return [gradient(role) if is_wanted else None for role, is_wanted in zip(roles, wanted, strict=True)]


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
