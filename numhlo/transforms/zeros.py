"""Follows where cotangents may be exactly zero. There the primal values may be anything, and must contribute nothing.

Guarding a rule against `0 * NaN` has a cost, so only the rules that such zeros can reach pay it.
"""

import enum
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from numhlo.ir import Node, Value, ops, windows
from numhlo.ir import primitives as p
from numhlo.ir.matrices import is_finite
from numhlo.transforms.rules.tables import Changes

OVERFLOW_DEPTH = 6  # operations between an exponential and the product that it may feed an infinity to


class Zeros(enum.IntEnum):
    NOWHERE = 0
    SATURATED = 1  # at infinities that a function turned into something finite
    GIVEN = 2  # anywhere in a cotangent that the caller chose
    DISCARDED = 3  # at elements that were overwritten, never read or not chosen


_GROWING = (p.exp, p.expm1, p.sinh, p.cosh, p.pow_)
_BOUNDING = (p.div, p.max_, p.min_, p.tanh, p.atan, p.atan2, p.erf, p.erfc)
_DISCARDING = (p.slice_, p.dynamic_slice, p.update_slice, p.gather, p.scatter, p.select, p.cond, p.while_)
_REARRANGING = (p.broadcast, p.reshape, p.transpose)


def zeros_made_by(node: Node, active: set[Value]) -> Zeros:
    if node.op is p.gather and any(map(_counts_through, node.inputs[1:], node.inputs[0].shape)):
        return Zeros.SATURATED  # as in `scores[np.arange(n), labels]`, which drops no example
    if node.op in _DISCARDING:
        return Zeros.DISCARDED
    if node.op is p.div and node.inputs[1] not in active:
        return Zeros.NOWHERE
    product = node.inputs[0].made_by(p.dot) if node.op is p.tanh else None
    if product and not any(map(may_overflow, product.inputs)):
        return Zeros.NOWHERE  # an infinite operand would mostly have made NaN, which does not saturate
    picks = node.op in (p.reduce, p.cumulative, windows.reduce_window) and node.params["combine"] in ("max", "min")
    return Zeros.SATURATED if picks or node.op in (*_BOUNDING, p.exp, p.expm1, p.pow_) else Zeros.NOWHERE


def _counts_through(index: Value, size: int) -> bool:
    while index.node is not None and index.node.op in (*_REARRANGING, p.bounded):
        index = index.node.inputs[0]
    if node := index.made_by(p.constant):
        return np.array_equal(node.params["value"].ravel(), np.arange(size))
    return index.made_by(p.iota) is not None and index.size == size


def splits(nodes: Sequence[Node], active: set[Value]) -> set[Node]:
    """The slices that discard nothing, since together they cut an array into parts that are all used."""
    parts = defaultdict(list)
    for node in nodes:
        if node.op is p.slice_ and node.output in active and set(node.params["steps"]) == {1}:
            cut = [axis for axis, size in enumerate(node.inputs[0].shape) if node.output.shape[axis] != size]
            if len(cut) == 1:
                parts[node.inputs[0], cut[0]].append(node)
    found: set[Node] = set()
    for (whole, axis), slices in parts.items():
        reached = 0
        for start, stop in sorted((node.params["starts"][axis], node.params["stops"][axis]) for node in slices):
            reached = max(reached, stop) if start <= reached else reached
        found.update(slices if reached == whole.shape[axis] else ())
    return found


def may_overflow(x: Value, depth: int = OVERFLOW_DEPTH) -> bool:
    node = x.node
    if node is None or not depth or node.op in _BOUNDING or not (node.op.elementwise or node.op in _REARRANGING):
        return False
    return node.op in _GROWING or any(may_overflow(each, depth - 1) for each in node.inputs)


def unless_nan(plain: Value, careful: Callable[[], Value]) -> Value:
    return ops.cond(ops.any_(ops.is_nan(plain)), lambda: [careful()], lambda: [plain])[0]


def cleaned(x: Value, used: Value) -> Value:
    return ops.select(used | is_finite(x), x, 0)


def only_for_used_matrices(given: Changes, found: Changes, rank: int) -> Changes:
    """In a stack with `rank` axes, a matrix whose results have no cotangent gets none."""
    first, *others = (ops.reduce(ops.ne(g, 0), "max", range(rank, g.ndim)) for g in given if g is not None)
    for other in others:
        first = first | other
    return [None if g is None else cleaned(g, ops.broadcast(first, g.shape, range(rank))) for g in found]
