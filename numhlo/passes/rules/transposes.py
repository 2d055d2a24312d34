"""Moves transpositions towards the results, where most cancel. Raising a loop makes one for each axis it sweeps."""

import math
from collections.abc import Sequence
from typing import Any

from numhlo.ir import Node, Value, current_builder, ops
from numhlo.ir import primitives as p
from numhlo.passes.rewriting import ELEMENTWISE, Replacement, rule
from numhlo.passes.rules.cleanup import identities
from numhlo.passes.rules.shapes import long_axes, matching_axes, moves_of_broadcasts, spread


def squeezed(x: Value) -> Value:
    return ops.reshape(x, [size for size in x.shape if size != 1])


def _has_no_order(x: Value, depth: int = 3) -> bool:
    """Whether `x` is computed from broadcasts alone, and so as easily in one order as in another."""
    node = x.node
    if node is None or node.op is p.broadcast:
        return node is not None
    return node.op.elementwise and depth > 0 and all(_has_no_order(each, depth - 1) for each in node.inputs)


def transposed(x: Value, axes: Sequence[int]) -> Value:
    """As `ops.transpose`, in a form that merges with its neighbours: on the long axes only, and under a broadcast."""
    shape = [x.shape[axis] for axis in axes]
    if (node := x.made_by(p.broadcast)) is not None:
        return spread(node.inputs[0], shape, [list(axes).index(axis) for axis in node.params["axes"]])
    if x.node is not None and x.shape and _has_no_order(x):
        return ops.emit(x.node.op, *(transposed(each, axes) for each in x.node.inputs), **x.node.params)
    long = long_axes(x.shape)
    return ops.reshape(ops.transpose(squeezed(x), [long.index(axis) for axis in axes if axis in long]), shape)


def _memory_order(x: Value) -> list[int] | None:
    """The axes of `x` in the order that they had before it was transposed, if it was."""
    node = squeezed(x).made_by(p.transpose)
    if node is None:
        return None
    long, order = long_axes(x.shape), list(range(x.ndim))
    for axis, source in zip(long, node.params["axes"], strict=True):
        order[long[source]] = axis
    return order


def _restored(x: Value, order: Sequence[int]) -> Value:
    """`x`, whose axes are those in `order`, with them sorted again."""
    return transposed(x, sorted(range(len(order)), key=order.__getitem__))


@rule(p.transpose)
def merge_transposes(node: Node) -> Value:
    return transposed(node.inputs[0], node.params["axes"])


@rule(*ELEMENTWISE, p.concatenate)
def transpose_after_combining(node: Node) -> Value | None:
    orders = [_memory_order(x) for x in node.inputs if not _has_no_order(x)]
    if not orders or (order := orders[0]) is None or any(other != order for other in orders):
        return None
    params = {"axis": order.index(node.params["axis"])} if node.op is p.concatenate else node.params
    return _restored(ops.emit(node.op, *(transposed(x, order) for x in node.inputs), **params), order)


@rule(p.convert)
def transpose_after_converting(node: Node) -> Replacement:
    """Lets a product with an operand of another dtype see that it is transposed."""
    return transpose_after_combining.apply(node)


@rule(p.slice_, p.pad, p.dynamic_slice)
def transpose_after_cutting(node: Node) -> Value | None:
    x, *rest = node.inputs
    if (order := _memory_order(x)) is None:
        return None
    params: dict[str, Any] = {key: tuple(each[axis] for axis in order) for key, each in node.params.items()}
    rest = [rest[axis] for axis in order] if node.op is p.dynamic_slice else rest
    return _restored(current_builder().emit(node.op, [transposed(x, order), *rest], **params)[0], order)


@rule(p.reshape)
def transpose_after_splitting(node: Node) -> Value | None:
    (x,), sizes = node.inputs, list(node.output.shape)
    if (order := _memory_order(x)) is None or matching_axes(x.shape, node.output.shape) is not None:
        return None
    parts, taken = [], 0  # for each axis of `x`, the axes that it is split into
    for size in x.shape:
        first = taken
        while taken < len(sizes) and math.prod(sizes[first:taken]) < size:
            taken += 1
        if math.prod(sizes[first:taken]) != size:
            return None
        parts.append(range(first, taken))
    new_order = [*(axis for source in order for axis in parts[source]), *range(taken, len(sizes))]
    return _restored(ops.reshape(transposed(x, order), [sizes[axis] for axis in new_order]), new_order)


@rule(p.dot)
def transpose_after_multiplying(node: Node) -> Value | None:
    orders = [_memory_order(x) or list(range(x.ndim)) for x in node.inputs]
    if all(order == sorted(order) for order in orders):
        return None
    contract, batch = node.params["contract"], node.params["batch"]
    places = list(range(len(batch[0])))  # of the new product's axes, in the old one
    for order, summed, stacked in zip(orders, contract, batch, strict=True):
        free, first = p.free_axes(len(order), summed, stacked), len(places)
        places += [first + free.index(axis) for axis in order if axis in free]
    moved = [
        tuple(tuple(map(order.index, axes)) for order, axes in zip(orders, pair, strict=True))
        for pair in (contract, batch)
    ]
    operands = map(transposed, node.inputs, orders)
    return _restored(ops.emit(p.dot, *operands, contract=moved[0], batch=moved[1]), places)


@rule(p.update_slice)
def transpose_after_updating(node: Node) -> Value | None:
    x, update, *starts = node.inputs
    if (order := _memory_order(x)) is None:
        return None
    corner = [starts[axis] for axis in order]
    return _restored(ops.update_slice(transposed(x, order), transposed(update, order), corner), order)


@rule(p.reduce)
def transpose_after_reducing(node: Node) -> Value | None:
    (x,), axes = node.inputs, node.params["axes"]
    if (order := _memory_order(x)) is None:
        return None
    found = ops.reduce(transposed(x, order), node.params["combine"], [order.index(axis) for axis in axes])
    return _restored(found, [axis for axis in order if axis not in axes])


RULES = [
    merge_transposes,
    moves_of_broadcasts,
    transpose_after_combining,
    transpose_after_cutting,
    transpose_after_splitting,
    transpose_after_multiplying,
    transpose_after_updating,
    transpose_after_reducing,
    identities,
]
