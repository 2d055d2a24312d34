"""Small exact rules on arithmetic. XLA's own simplifier is off, because some of its rewrites are not exact."""

import numpy as np

from numhlo.ir import Node, Value, marks, ops
from numhlo.ir import primitives as p
from numhlo.ir.dtypes import BOOL, INT64, integer_range
from numhlo.ir.intervals import contains, interval_of, linear_form
from numhlo.passes.keeping import is_kept
from numhlo.passes.rewriting import ELEMENTWISE, rule

_MOVES = (p.broadcast, p.reshape, p.transpose, p.reverse, p.slice_, p.dynamic_slice, p.update_slice, p.concatenate)


@rule(p.variable, p.detach, *marks.CUSTOM, marks.checkpoint)
def drop_derivative_marks(node: Node) -> tuple[Value, ...]:
    return node.inputs[: len(node.outputs)]


@rule(marks.alternative)
def drop_alternatives(node: Node) -> tuple[Value, ...] | None:
    return None if is_kept(node) else node.inputs[: len(node.outputs)]


@rule(*ELEMENTWISE, *_MOVES, p.reduce, p.cumulative)
def identities(node: Node) -> Value:
    """What tracing skips, such as `x * 1` or a select on a constant, and what other rules have since made so."""
    return ops.simplified(node.op, *node.inputs, **node.params)


@rule(p.add, p.sub, cascades=True)
def index_arithmetic(node: Node) -> Value | None:
    """`(i + 1) - 1` is `i`, and `(1 + i) + 1` is `i + 2`, so that equal positions are one value."""
    if node.output.type != ((), INT64) or not any(x.made_by(p.add) or x.made_by(p.sub) for x in node.inputs):
        return None
    form = linear_form(node.output)
    offset, terms = form.pop(None), list(form.items())
    if len(terms) > 1 or not contains(integer_range(INT64), (offset, offset)):
        return None
    if not terms:
        return ops.as_index(offset)
    value, scale = terms[0]
    assert value is not None
    low, high = sorted(scale * limit + offset for limit in interval_of(value))
    if abs(scale) != 1 or (node.output.interval and not contains(node.output.interval, (low, high))):
        return None  # it would lose the limits that a `bounded` gave it
    return value + offset if scale == 1 else offset - value


@rule(p.add, p.sub, p.neg, cascades=True)
def negations(node: Node) -> Value | None:
    *first, last = node.inputs
    if negation := last.made_by(p.neg):
        (x,) = negation.inputs
        return x if node.op is p.neg else first[0] - x if node.op is p.add else first[0] + x
    negation = first[0].made_by(p.neg) if node.op is p.add else None
    return last - negation.inputs[0] if negation else None


@rule(p.convert, p.real, p.imag, p.ne, cascades=True)
def round_trips(node: Node) -> Value | None:
    """A conversion that loses nothing, and the way back from it."""
    x = node.inputs[0]
    if node.op in (p.real, p.imag):
        return parts.inputs[node.op is p.imag] if (parts := x.made_by(p.complex_)) else None
    if not (conversion := x.made_by(p.convert)):
        return None
    (source,) = conversion.inputs
    if node.op is p.ne:
        return source if source.dtype == BOOL and ops.uniform(node.inputs[1]) == 0 else None
    is_widening = source.dtype.kind == x.dtype.kind != "V" and source.dtype.itemsize < x.dtype.itemsize
    return source if is_widening and source.dtype == node.output.dtype else None


def _is_finite(x: Value, depth: int = 3) -> bool:
    node = x.node
    if x.known is not None:
        return bool(np.isfinite(x.known).all())
    if node is None or not depth:
        return False
    if node.op is p.convert:
        return node.inputs[0].dtype.kind in "biu" and (x.dtype.itemsize >= 4 or node.inputs[0].dtype == BOOL)
    sources = node.inputs[1:] if node.op is p.select else node.inputs
    return node.op in (p.select, p.broadcast, p.abs_, p.neg) and all(_is_finite(each, depth - 1) for each in sources)


@rule(p.lt, cascades=True)
def finite_values(node: Node) -> Value | None:
    """Derivatives test their factors for infinity. That of `maximum` is one of three constants."""
    x, limit = node.inputs
    is_safe = x.dtype.kind == "f" and ops.uniform(limit) == np.inf and _is_finite(x)
    return ops.full(x.shape, True, BOOL) if is_safe else None
