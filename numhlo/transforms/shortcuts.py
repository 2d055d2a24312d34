"""Pairs of operations that are smooth together where one of them is not, or overflows.

They are differentiated in one step, past the value between them.
"""

from collections.abc import Callable
from typing import NamedTuple

from numhlo.ir import Node, Value, ops
from numhlo.ir import primitives as p


class Shortcut(NamedTuple):
    source: Value  # it has as many elements as the result
    factor: Callable[[], Value]  # by which the result changes with the source, in the source's shape
    where: Callable[[], Value] | None = None  # the elements that take it, if not all


def find_shortcut(node: Node) -> Shortcut | None:
    found = None
    is_square = node.op is p.mul and node.inputs[0] is node.inputs[1]
    if is_square or (node.op is p.pow_ and ops.uniform(node.inputs[1]) == 2):
        found = _of_square(node.inputs[0])
    elif node.op in (p.log, p.log1p) and node.output.dtype.kind == "f":
        found = _of_logarithm(node.inputs[0])
    return found if found and found.source.region is node.output.region else None


def _one(like: Value) -> Callable[[], Value]:
    return lambda: ops.full(like.shape, 1, like.dtype)


def _of_square(root: Value) -> Shortcut | None:
    """Of an absolute value, a square root or a norm."""
    while node := root.made_by(p.reshape):
        root = node.inputs[0]
    if node := root.made_by(p.abs_):
        (x,) = node.inputs
        return Shortcut(x, lambda: ops.conj(x + x))
    if node := root.made_by(p.sqrt):
        return Shortcut(node.inputs[0], _one(root))
    if (node := root.made_by(p.select)) and ops.uniform(node.inputs[1]) == 0:
        test, inner = node.inputs[0].made_by(p.eq), node.inputs[2].made_by(p.sqrt)
        safe = inner.inputs[0].made_by(p.select) if inner else None
        if test and safe and safe.inputs[0] is test.output and ops.uniform(test.inputs[1]) == 0:
            return Shortcut(safe.inputs[2], _one(root)) if safe.inputs[2] is test.inputs[0] else None
    return None


def _of_logarithm(total: Value) -> Shortcut | None:
    """Of a sum in which one exponential has overflowed, as in `log(1 + exp(x))`."""
    terms = total.node.inputs if total.node is not None and total.node.op is p.add else (total,)
    powers = [term.node for term in terms if term.node is not None and term.node.op in (p.exp, p.expm1)]
    if len(powers) != 1:
        return None
    (power,) = powers

    def overflowed() -> Value:
        found = ops.eq(power.output, float("inf"))
        for term in terms:
            found = found if term is power.output else found & (ops.abs_(term) < float("inf"))
        return found

    return Shortcut(power.inputs[0], _one(total), overflowed)
