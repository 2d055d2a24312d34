"""Moves repeated eigenvalues and singular values slightly apart, for derivatives alone.

The derivative of a smooth function of a decomposition has quotients like `(f(a) - f(b)) / (a - b)`, whose two halves
come from different rules. Both are accurate if `a` and `b` are about the root of epsilon apart.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from numhlo.ir import Node, Value, linalg, ops
from numhlo.ir import matrices as m
from numhlo.ir import primitives as p

SPECTRAL = (linalg.EIGH, linalg.SVD, linalg.EIG)
MARGIN = 64  # a gap is left as it is if that costs at most this factor in accuracy
NOISE = 64  # epsilons of the largest value, below which a value is zero to rounding

_PASSING = (p.convert, p.neg, p.abs_, p.real, p.broadcast, p.reshape, p.transpose, p.reverse, p.slice_, p.gather)
_OF_PURE_NUMBERS = (p.exp, p.expm1, p.log1p, p.sin, p.cos, p.sinh, p.cosh, p.tanh, p.atan, p.erf)
_OF_ANY_SCALE = (p.log, p.sqrt, p.cbrt, p.pow_)


def vectors_of(node: Node) -> Sequence[Value]:
    return node.outputs[1:-1]


def unit_of(values: Value, users: Mapping[Value, Sequence[Node]]) -> float | None:
    """The distance over which the functions that are applied to `values` bend, if they show it.

    It is zero for those that look the same at every scale.
    """
    units, pending, seen = [], [(values, 1.0)], set()
    while pending:
        value, unit = pending.pop()
        for node in users.get(value, ()) if value not in seen else ():
            known = [abs(each) for each in map(ops.uniform, node.inputs) if each and np.isfinite(each)]
            if node.op in _PASSING or node.op in (p.max_, p.select):
                pending.append((node.output, unit))
            elif node.op in _OF_ANY_SCALE or (node.op is p.div and node.inputs[1] is value):
                units.append(0.0)
            elif node.op in _OF_PURE_NUMBERS:
                units.append(unit)
            elif node.op in (p.add, p.sub) and known:
                units.append(unit * known[0])
            elif node.op in (p.mul, p.div) and known:
                pending.append((node.output, unit / known[0] if node.op is p.mul else unit * known[0]))
        seen.add(value)
    return min(units, default=None)


def _wanted_gaps(node: Node, gaps: Value, sizes: Value, largest: Value) -> Value:
    """For pairs of values of these sizes. A second application changes nothing, even with the first's comparisons."""
    order, unit, eps = node.params.get("order", 1), node.params.get("unit"), float(np.finfo(gaps.dtype).eps)
    step = eps ** (1 / (order + 1))
    largest = m.per_matrix(ops.select(ops.eq(largest, 0), 1, largest), sizes)
    if unit:
        scales = ops.maximum(sizes, unit)
    else:
        stretch = 1 if unit == 0 else ops.clamp(ops.sqrt(ops.maximum(largest, 1) / sizes), 1, step**-0.5 / 8)
        scales = ops.select(sizes <= largest * (NOISE * eps), largest * step**0.125, sizes * stretch)
    apart = scales * step
    limit = apart / MARGIN ** (1 / order)
    tied = ops.ceil(ops.clamp(1 - gaps / limit, 0, 1))
    return apart * tied if node.op is linalg.EIG else ops.maximum(apart * tied, ops.minimum(gaps, 2 * limit))


def separated(node: Node, values: Value) -> Value:
    """The values that `node` found, each far enough from the others, and singular values also from zero."""
    fixed, last, none = ops.detach(values), values.ndim - 1, [0] * values.ndim
    largest = ops.reduce(ops.abs_(fixed), "max", [last])
    if node.op is linalg.EIG:
        square = node.inputs[0].shape
        own, other = (ops.broadcast(fixed, square, (*range(last), axis)) for axis in (last, last + 1))
        wanted = _wanted_gaps(node, ops.abs_(own - other), ops.abs_(own), largest)
        shifts = ops.reduce(m.triangle(wanted, lower=True, strict=True), "add", [last + 1])
        return values + ops.convert(shifts, values.dtype)
    is_singular = node.op is linalg.SVD
    rising = ops.pad(ops.reverse(fixed, [last]), [*none[1:], 1], none) if is_singular else fixed
    count = rising.shape[-1]
    if count == 1:
        return values
    low, high = ops.slice_axis(rising, last, 0, count - 1), ops.slice_axis(rising, last, 1, count)
    wanted = _wanted_gaps(node, high - low, ops.maximum(ops.abs_(low), ops.abs_(high)), largest)
    slack = rising - ops.pad(ops.cumulative(wanted, "add", last), [*none[1:], 1], none)
    shifts = ops.cumulative(slack, "max", last) - slack
    return values + (ops.reverse(ops.slice_axis(shifts, last, 1, count), [last]) if is_singular else shifts)


def aligned(node: Node, found: Sequence[Value]) -> list[Value]:
    """The vectors of a nearby matrix, pointing the same way as those that `node` found."""

    def signs(new: Value, old: Value, axis: int) -> Value:
        overlap = ops.reduce(ops.real(ops.conj(ops.convert(old, new.dtype)) * new), "add", [new.ndim + axis])
        return ops.select(overlap < 0, -1, ops.full(overlap.shape, 1, overlap.dtype))

    if not found:
        return []
    by_column = signs(found[0], node.outputs[1], -2)
    if node.op is not linalg.SVD:
        return [found[0] * m.per_column(by_column, found[0])]
    (left, right), count, last = found, node.output.shape[-1], by_column.ndim - 1
    own = ops.slice_axis(signs(right, node.outputs[2], -1), last, count, right.shape[-2])
    by_row = ops.concatenate([ops.slice_axis(by_column, last, 0, count), own], last)
    return [left * m.per_column(by_column, left), right * m.per_row(by_row, right)]
