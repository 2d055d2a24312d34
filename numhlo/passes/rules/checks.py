"""Removes the checks that cannot fail, and the selects and tests that they leave."""

from numhlo.ir import Node, Value, current_builder, ops
from numhlo.ir import primitives as p
from numhlo.ir.dtypes import BOOL, INT64
from numhlo.ir.intervals import decide_comparison
from numhlo.passes.rewriting import proves, rule


@rule(p.lt, p.le, p.eq, p.ne, cascades=True)
def proven_comparisons(node: Node) -> Value | None:
    a, b = node.inputs
    if a.type != ((), INT64):
        return None
    if node.op in (p.eq, p.ne):
        return ops.constant(node.op is p.ne) if proves(a, b, 1) or proves(b, a, 1) else None
    if proves(a, b, int(node.op is p.lt)):
        return ops.constant(True)
    return ops.constant(False) if proves(b, a, int(node.op is p.le)) else None


@rule(p.max_, p.min_, cascades=True)
def proven_extrema(node: Node) -> Value | None:
    if node.output.type == ((), INT64):
        for low, high in (node.inputs, node.inputs[::-1]):
            if proves(low, high):
                return high if node.op is p.max_ else low
    return None


@rule(p.select, p.and_, p.or_, p.not_, cascades=True)
def known_predicates(node: Node) -> Value | None:
    """Inside a branch or loop, its test is known."""
    builder, inputs = current_builder(), list(node.inputs)
    for position, value in enumerate(node.inputs):
        scalar = ops.splat_source(value) if value.dtype == BOOL else None
        if scalar is not None and scalar.known is None and (truth := builder.truth(scalar)) is not None:
            inputs[position] = ops.full(value.shape, truth, BOOL)
    return None if inputs == list(node.inputs) else ops.simplified(node.op, *inputs)


@rule(p.eq, p.ne, cascades=True)
def tests_of_codes(node: Node) -> Value | None:
    """`select(failed, 3, 0) == 0` is `not failed`."""
    code, other = node.inputs
    choice = code.made_by(p.select)
    if choice is None or code.dtype.kind not in "iu":
        return None
    sides = [decide_comparison(node.op.name, side, other) for side in choice.inputs[1:]]
    return None if None in sides else ops.select(choice.inputs[0], *(ops.constant(side) for side in sides))


@rule(p.select, cascades=True)
def nested_selects(node: Node) -> Value | None:
    predicate, *sides = node.inputs
    scalar = ops.splat_source(predicate)
    if negation := (predicate if scalar is None else scalar).made_by(p.not_):
        return ops.select(negation.inputs[0], *sides[::-1])
    for index, side in enumerate(sides):
        if (inner := side.made_by(p.select)) and inner.inputs[0] is predicate:
            sides[index] = inner.inputs[1 + index]
    return None if sides == list(node.inputs[1:]) else ops.select(predicate, *sides)
