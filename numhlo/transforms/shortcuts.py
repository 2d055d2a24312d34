"""Pairs of operations that are smooth together where one of them is not, or overflows.

They are differentiated in one step, past the value between them.
"""

import functools
from collections.abc import Callable
from math import inf
from typing import NamedTuple

from numhlo.ir import Node, Value, ops
from numhlo.ir import primitives as p


class Shortcut(NamedTuple):
    source: Value  # it has as many elements as the result
    factor: Callable[[], Value]  # by which the result changes with the source, in the source's shape
    where: Callable[[], Value] | None = None  # the elements that take it, if not all


def find_shortcut(node: Node) -> Shortcut | None:
    found = None
    if node.op is p.mul or (node.op is p.pow_ and ops.uniform(node.inputs[1]) == 2):
        found = _of_product(node.inputs[0], node.inputs[node.op is p.mul])
    elif node.op in (p.log, p.log1p) and node.output.dtype.kind == "f":
        found = _of_logarithm(node.inputs[0])
    return found if found and found.source.region is node.output.region else None


def _one(like: Value) -> Callable[[], Value]:
    return lambda: ops.full(like.shape, 1, like.dtype)


def _multiples(value: Value, depth: int = 3) -> dict[Value, Callable[[], Value]]:
    """The values of which this one is a multiple, each with the factor."""
    found, node = {value: _one(value)}, value.node
    if depth and node is not None and node.op in (p.mul, p.div, p.neg):
        for position in range(2 if node.op is p.mul else 1):
            for part, factor in _multiples(node.inputs[position], depth - 1).items():
                found.setdefault(part, functools.partial(_in_place_of, node, position, factor))
    return found


def _in_place_of(node: Node, position: int, operand: Callable[[], Value]) -> Value:
    return ops.emit(node.op, *node.inputs[:position], operand(), *node.inputs[position + 1 :])


def _of_product(left: Value, right: Value) -> Shortcut | None:
    """Of two multiples of one root, as in `0.5 * k * r * r`. The factors matter too, except where the root is zero."""
    if left is right and (square := _of_square(left)):
        return square
    lefts, rights = _multiples(left), _multiples(right)
    root, square = next(((x, found) for x in lefts if x in rights and (found := _of_square(x))), (left, None))
    if square is None:
        return None
    source, factor, _ = square

    def scaled() -> Value:
        return factor() * ops.convert(ops.reshape(lefts[root]() * rights[root](), source.shape), source.dtype)

    return Shortcut(source, scaled, lambda: ops.eq(root, 0))


def _of_square(root: Value) -> Shortcut | None:
    """Of an absolute value, a square root or a norm."""
    while (node := root.made_by(p.reshape)) or (
        (node := root.made_by(p.select)) and ops.uniform(node.inputs[1]) == inf
    ):
        root = node.inputs[-1]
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
        found = ops.eq(power.output, inf)
        for term in terms:
            found = found if term is power.output else found & (ops.abs_(term) < inf)
        return found

    return Shortcut(power.inputs[0], _one(total), overflowed)
