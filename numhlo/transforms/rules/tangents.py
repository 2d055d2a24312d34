"""Forward rules of the primitives that move and combine elements."""

from numhlo.ir import Node, Value, marks, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import apply_again
from numhlo.transforms.rules.partials import scaled
from numhlo.transforms.rules.tables import Changes, forward_rule, linear, or_zeros
from numhlo.transforms.rules.transposes import product_of_others, share_of_extremum

forward_rule(
    *(p.neg, p.convert, p.real, p.imag, p.complex_, p.select, p.broadcast, p.reshape, p.transpose, p.reverse),
    *(p.slice_, p.pad, p.concatenate, p.dynamic_slice, p.update_slice, p.gather, marks.barrier),
)(linear)
forward_rule(p.variable, marks.alternative)(lambda node, tangents: tangents[: len(node.outputs)])


def _total(*terms: Value | None) -> Changes:
    first, *others = (term for term in terms if term is not None)
    return [sum(others, first)]


@forward_rule(p.add, p.sub)
def _sum(node: Node, tangents: Changes) -> Changes:
    left, right = tangents
    return _total(left, -right if right is not None and node.op is p.sub else right)


@forward_rule(p.dot)
def bilinear(node: Node, tangents: Changes) -> Changes:
    (a, b), (left, right) = node.inputs, tangents
    return _total(
        None if left is None else apply_again(node, [left, b])[0],
        None if right is None else apply_again(node, [a, right])[0],
    )


@forward_rule(p.reduce)
def _reduce(node: Node, tangents: Changes) -> Changes:
    (x,), axes, combine = node.inputs, node.params["axes"], node.params["combine"]
    tangent = or_zeros(tangents[0], x)
    if combine == "mul":
        tangent = scaled(tangent, product_of_others(x, axes), True)
    elif combine != "add":
        chosen, ties = share_of_extremum(node)
        return [ops.reduce(ops.select(chosen, tangent, 0), "add", axes) / ties]
    return [ops.reduce(tangent, "add", axes)]


def _delayed(x: Value, axis: int, distance: int, fill: float = 0) -> Value:
    low = [distance * (each == axis) for each in range(x.ndim)]
    return ops.pad(ops.slice_axis(x, axis, 0, x.shape[axis] - distance), low, [0] * x.ndim, fill=fill)


@forward_rule(p.cumulative)
def _cumulative(node: Node, tangents: Changes) -> Changes:
    (x,), axis, combine = node.inputs, node.params["axis"], node.params["combine"]
    if combine == "add":
        return linear(node, tangents)
    # out[i] changes by link[i] times the change of out[i - 1], and by own[i] times that of x[i].
    if combine == "mul":
        link, own = x, _delayed(node.output, axis, 1, 1)
    else:
        link = ops.convert(ops.eq(_delayed(node.output, axis, 1, float("nan")), node.output), x.dtype)
        own = 1 - link
    change, distance = or_zeros(tangents[0], x) * own, 1
    while distance < x.shape[axis]:
        change, link = change + link * _delayed(change, axis, distance), link * _delayed(link, axis, distance)
        distance *= 2
    return [change]


@forward_rule(p.scatter)
def _scatter(node: Node, tangents: Changes) -> Changes:
    x, updates, *indices = node.inputs
    if node.params["combine"] in ("set", "add"):
        return linear(node, tangents)
    operands, changes = (x, updates), (or_zeros(tangents[0], x), or_zeros(tangents[1], updates))

    def summed(terms: list[Value]) -> Value:
        return ops.scatter(terms[0], terms[1], indices, "add")

    def among(masks: list[Value]) -> tuple[Value, Value]:
        """For each element of the result, how many of its operands are marked, and the sum of their changes."""
        marked = [ops.select(mask, change, 0) for mask, change in zip(masks, changes, strict=True)]
        return summed([ops.convert(mask, x.dtype) for mask in masks]), summed(marked)

    if node.params["combine"] != "mul":
        ties, change = among([ops.eq(x, node.output), ops.eq(updates, ops.gather(node.output, indices))])
        return [change / ops.maximum(ties, 1)]
    are_zero = [ops.eq(value, 0) for value in operands]
    nonzero = [ops.select(mask, 1, value) for mask, value in zip(are_zero, operands, strict=True)]
    zeros, change_of_zeros = among(are_zero)
    relative = summed([ops.select(z, 0, t / v) for z, t, v in zip(are_zero, changes, nonzero, strict=True)])
    product_of_rest = ops.scatter(nonzero[0], nonzero[1], indices, "mul")
    return [node.output * relative + ops.select(ops.eq(zeros, 1), product_of_rest * change_of_zeros, 0)]
