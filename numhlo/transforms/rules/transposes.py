"""Reverse rules of the primitives that move and combine elements.

An entry of `TRANSPOSES` takes a node, the cotangent of its result and the position of an input, and returns that
input's cotangent.
"""

import itertools
import math
from collections.abc import Callable, Sequence

from numhlo import thresholds
from numhlo.ir import Node, Primitive, Value, marks, ops
from numhlo.ir import primitives as p
from numhlo.ir.dtypes import INT64
from numhlo.transforms.rules.tables import Changes, or_zeros, reverse_rule
from numhlo.transforms.zeros import cleaned, unless_nan

Rule = Callable[[Node, Value, int], Value]
TRANSPOSES: dict[Primitive, Rule] = {
    p.add: lambda node, g, i: g,
    p.variable: lambda node, g, i: g,
    p.sub: lambda node, g, i: -g if i else g,
    p.neg: lambda node, g, i: -g,
    p.convert: lambda node, g, i: ops.convert(g, node.inputs[0].dtype),
    p.real: lambda node, g, i: ops.complex_(g, 0),
    p.imag: lambda node, g, i: ops.complex_(0, -g),
    p.complex_: lambda node, g, i: -ops.imag(g) if i else ops.real(g),
    p.select: lambda node, g, i: ops.select(node.inputs[0], g, 0) if i == 1 else ops.select(node.inputs[0], 0, g),
    p.broadcast: lambda node, g, i: ops.reduce(g, "add", p.free_axes(g.ndim, node.params["axes"])),
    p.reshape: lambda node, g, i: ops.reshape(g, node.inputs[0].shape),
    p.transpose: lambda node, g, i: ops.untranspose(g, node.params["axes"]),
    p.reverse: lambda node, g, i: ops.reverse(g, node.params["axes"]),
}


def has_transpose(node: Node) -> bool:
    """Products and extrema are not linear: their forward rules are transposed instead."""
    return node.op in TRANSPOSES and node.params.get("combine", "add") in ("set", "add")


def _transposes(primitive: Primitive) -> Callable[[Rule], Rule]:
    return lambda rule: TRANSPOSES.setdefault(primitive, rule)


@_transposes(p.slice_)
def _slice(node: Node, g: Value, position: int) -> Value:
    starts, steps = node.params["starts"], node.params["steps"]
    sizes = zip(node.inputs[0].shape, starts, g.shape, steps, strict=True)
    high = [whole - start - (count - 1) * step - 1 for whole, start, count, step in sizes]
    return ops.pad(g, starts, high, [step - 1 for step in steps])


@_transposes(p.pad)
def _pad(node: Node, g: Value, position: int) -> Value:
    low, high, interior = (node.params[key] for key in ("low", "high", "interior"))
    if position:
        inside = ops.pad(ops.full(node.inputs[0].shape, True, bool), low, high, interior)
        return ops.reduce(ops.select(inside, 0, g), "add")
    return ops.slice_(
        g, low, [size - after for size, after in zip(g.shape, high, strict=True)], [gap + 1 for gap in interior]
    )


@reverse_rule(p.concatenate)
def _concatenate(node: Node, cotangents: Changes, wanted: Sequence[bool]) -> Changes:
    """For all inputs at once, as there may be thousands."""
    g, axis = or_zeros(cotangents[0], node.output), node.params["axis"]
    limits = itertools.pairwise(itertools.accumulate((part.shape[axis] for part in node.inputs), initial=0))
    return [ops.slice_axis(g, axis, *own) if is_wanted else None for own, is_wanted in zip(limits, wanted, strict=True)]


@_transposes(p.update_slice)
def _update_slice(node: Node, g: Value, position: int) -> Value:
    _, update, *starts = node.inputs
    if position:
        return ops.dynamic_slice(g, starts, update.shape)
    return ops.update_slice(g, ops.zeros(update.type), starts)


@_transposes(p.scatter)
def _scatter(node: Node, g: Value, position: int) -> Value:
    x, updates, *indices = node.inputs
    combine, shape = node.params["combine"], indices[0].shape
    if position == 0:
        return g if combine == "add" else ops.scatter(g, ops.zeros(updates.type), indices)
    landed = ops.full(shape, True, bool)
    for index, size in zip(indices, x.shape, strict=False):
        landed = landed & (index >= 0) & (index < size)
    if combine == "set" and not node.params["unique"]:
        order = ops.reshape(ops.iota((math.prod(shape),)), shape)
        last = ops.scatter(ops.full(x.shape[: len(indices)], -1, INT64), order, indices, "max")
        landed = landed & ops.eq(ops.gather(last, indices), order)
    return ops.select(ops.broadcast(landed, updates.shape, range(len(shape))), ops.gather(g, indices), 0)


def product_of_others(x: Value, axes: tuple[int, ...]) -> Value:
    """For each element, the product of all others along `axes`. It needs no division, so zeros do no harm."""
    order = p.free_axes(x.ndim, axes) + axes
    moved = ops.transpose(x, order)
    rows = ops.reshape(moved, (*moved.shape[: -len(axes)], math.prod(moved.shape[-len(axes) :])))
    last, none = rows.ndim - 1, [0] * rows.ndim

    def before(values: Value) -> Value:
        shifted = ops.pad(ops.slice_axis(values, last, 0, values.shape[last] - 1), [*none[1:], 1], none, fill=1)
        return ops.cumulative(shifted, "mul", last)

    others = before(rows) * ops.reverse(before(ops.reverse(rows, [last])), [last])
    return ops.untranspose(ops.reshape(others, moved.shape), order)


def _spread(reduction: Node, value: Value) -> Value:
    (x,) = reduction.inputs
    return ops.broadcast(value, x.shape, p.free_axes(x.ndim, reduction.params["axes"]))


def share_of_extremum(reduction: Node) -> tuple[Value, Value]:
    """Which elements equal their maximum or minimum, and how many do. They share its derivative equally."""
    chosen = ops.eq(reduction.inputs[0], _spread(reduction, reduction.output))
    ties = ops.reduce(ops.convert(chosen, reduction.output.dtype), "add", reduction.params["axes"])
    return chosen, ops.maximum(ties, 1)


@_transposes(p.reduce)
def _reduce(node: Node, g: Value, position: int) -> Value:
    return _spread(node, g)


@_transposes(p.cumulative)
def _cumulative(node: Node, g: Value, position: int) -> Value:
    axis = node.params["axis"]
    return ops.reverse(ops.cumulative(ops.reverse(g, [axis]), "add", axis), [axis])


@_transposes(p.dot)
def _dot(node: Node, g: Value, position: int) -> Value:
    return _times_other(node, g, position, node.inputs[1 - position])


def _times_other(node: Node, g: Value, position: int, other: Value) -> Value:
    own = node.inputs[position]
    contract, batch = node.params["contract"], node.params["batch"]
    own_free = p.free_axes(own.ndim, contract[position], batch[position])
    other_free = p.free_axes(other.ndim, contract[1 - position], batch[1 - position])
    first = len(batch[0]) + (0 if position else len(own_free))
    summed = tuple(range(first, first + len(other_free)))
    batches = tuple(range(len(batch[0])))
    paired = tuple(axis for _, axis in sorted(zip(contract[1 - position], contract[position], strict=True)))
    if position:  # in this order, the usual product needs no transposition
        product = ops.dot(other, g, (other_free, summed), (batch[0], batches))
        return ops.untranspose(product, batch[1] + paired + own_free)
    return ops.untranspose(ops.dot(g, other, (summed, other_free), (batches, batch[1])), batch[0] + own_free + paired)


def _masked_dot(node: Node, g: Value, position: int) -> Value:
    """As the transpose of a product, but rows of the other operand that meet only zeros may hold anything."""
    own, other = node.inputs[position], node.inputs[1 - position]
    contract, batch = node.params["contract"][1 - position], node.params["batch"][1 - position]
    free = p.free_axes(other.ndim, contract, batch)

    def careful() -> Value:
        first = len(batch) if position else g.ndim - len(free)
        shared = (*range(len(batch)), *range(first, first + len(free)))
        used = ops.reduce(ops.ne(g, 0), "max", p.free_axes(g.ndim, shared))
        axes = batch + free
        used = ops.transpose(used, sorted(range(len(axes)), key=axes.__getitem__))
        return _times_other(node, g, position, cleaned(other, ops.broadcast(used, other.shape, sorted(axes))))

    return (
        careful()
        if other.size <= max(own.size, thresholds.CLEANED_IN_ADVANCE)
        else unless_nan(_dot(node, g, position), careful)
    )


# The transposes of products, for cotangents whose zeros may meet NaN or infinity in the other operand.
MASKED: dict[Primitive, Rule] = {p.dot: _masked_dot}

reverse_rule(marks.barrier)(lambda node, cotangents, wanted: cotangents)
reverse_rule(marks.alternative)(
    lambda node, cotangents, wanted: [*cotangents, *[None] * len(node.inputs)][: len(node.inputs)]
)
