"""Running sums that never fall, and long products that are as accurate as NumPy's."""

import math

from numhlo.ir import Node, Value, dtypes, ops
from numhlo.ir import primitives as p
from numhlo.passes.rewriting import Replacement, rule

BLOCK = 1 << 12  # terms that a product may add one after another


def _is_rounded(node: Node) -> bool:
    return node.params["combine"] in ("add", "mul") and dtypes.is_inexact(node.output.dtype)


@rule(p.cumulative)
def accumulate_in_order(node: Node) -> Value | None:
    """XLA combines the terms as a tree, which rounds each partial result in another way."""
    if not _is_rounded(node):
        return None
    (x,), axis, combine = node.inputs, node.params["axis"], ops.PAIRWISE[node.params["combine"]]
    order = [axis, *p.free_axes(x.ndim, (axis,))]
    rows = ops.transpose(x, order)
    corner, shape = [0] * (x.ndim - 1), (1, *rows.shape[1:])

    def step(trip: Value, totals: Value, last: Value) -> list[Value]:
        total = combine(last, ops.dynamic_slice(totals, [trip + 1, *corner], shape))
        return [ops.update_slice(totals, total, [trip + 1, *corner]), total]

    return ops.untranspose(ops.repeat(x.shape[axis] - 1, [rows, ops.slice_axis(rows, 0, 0, 1)], step)[0], order)


@rule(p.cumulative)
def accumulate_monotonically(node: Node) -> Replacement:
    """For devices on which a loop is too slow. While the terms have one sign, the sums move only in that direction."""
    (x,), axis = node.inputs, node.params["axis"]
    if _is_rounded(node) and x.dtype.itemsize == 2:
        return accumulate_in_order.apply(node)  # with so few digits, the order decides the result
    if node.params["combine"] != "add" or dtypes.kind(x.dtype) != "f":
        return None
    totals = ops.cumulative(x, "add", axis)
    for has_sign, extremum in ((x >= 0, "max"), (x <= 0, "min")):
        is_step = ops.ne(x, 0) | ops.eq(ops.iota(x.shape, axis), 0)
        steps = ops.select(is_step, totals, dtypes.identity(extremum, x.dtype))
        totals = ops.select(ops.cumulative(has_sign, "min", axis), ops.cumulative(steps, extremum, axis), totals)
    return totals


@rule(p.dot)
def long_products_in_blocks(node: Node) -> Value | None:
    """XLA adds the terms of a thin product one by one, until the total is too large for them to register."""
    (a, b), contract, batch = node.inputs, node.params["contract"], node.params["batch"]
    lengths = [a.shape[axis] for axis in contract[0]]
    if not dtypes.is_inexact(a.dtype) or math.prod(lengths) < 4 * BLOCK or node.output.size > BLOCK // 8:
        return None
    which = lengths.index(max(lengths))
    width = max(BLOCK * lengths[which] // math.prod(lengths), 1)
    count, rest = divmod(lengths[which], width)

    def blocks(x: Value, axis: int) -> Value:
        whole = ops.slice_axis(x, axis, 0, count * width)
        return ops.reshape(whole, (*x.shape[:axis], count, width, *x.shape[axis + 1 :]))

    axes = [own[which] for own in contract]
    summed = [tuple(k + (k >= axis) for k in own) for own, axis in zip(contract, axes, strict=True)]
    stacked = [(axis, *(k + (k > axis) for k in own)) for own, axis in zip(batch, axes, strict=True)]
    sums = ops.dot(blocks(a, axes[0]), blocks(b, axes[1]), (summed[0], summed[1]), (stacked[0], stacked[1]))
    total = ops.reduce(sums, "add", [0])
    if not rest:
        return total
    a, b = (ops.slice_axis(x, axis, count * width, lengths[which]) for x, axis in zip((a, b), axes, strict=True))
    return total + ops.dot(a, b, contract, batch)
