"""Derivatives of the elementwise primitives. For complex functions, transposes do not conjugate."""

import math
from collections.abc import Callable

from numhlo.ir import Node, Primitive, Value, ops
from numhlo.ir import primitives as p
from numhlo.ir.matrices import is_finite

# For each input, the factor by which the result changes with it, from the result and the inputs. Factors whose product
# could leave the range of the dtype come as a pair.
PARTIALS: dict[Primitive, tuple[Callable[..., Value | tuple[Value, Value]], ...]] = {
    p.mul: (lambda out, a, b: b, lambda out, a, b: a),
    p.div: (lambda out, a, b: 1 / b, lambda out, a, b: (1 / b, -out)),
    p.rem: (lambda out, a, b: ops.full(a.shape, 1, a.dtype), lambda out, a, b: -ops.rint((a - out) / b)),
    p.pow_: (
        lambda out, a, b: _by_base(out, a, b),
        lambda out, a, b: out * ops.log(ops.select(ops.eq(a, 0), 1, a)),
    ),
    p.atan2: (lambda out, y, x: _over_square(x, y), lambda out, y, x: -_over_square(y, x)),
    p.max_: (lambda out, a, b: _share(out, a, b), lambda out, a, b: _share(out, b, a)),
    p.min_: (lambda out, a, b: _share(out, a, b), lambda out, a, b: _share(out, b, a)),
    p.abs_: (lambda out, x: _direction(out, x),),
    p.sqrt: (lambda out, x: 0.5 / out,),
    p.cbrt: (lambda out, x: 1 / (3 * out * out),),
    p.exp: (lambda out, x: out,),
    p.expm1: (lambda out, x: ops.exp(x),),
    p.log: (lambda out, x: 1 / x,),
    p.log1p: (lambda out, x: 1 / (1 + x),),
    p.sin: (lambda out, x: ops.cos(x),),
    p.cos: (lambda out, x: -ops.sin(x),),
    p.tan: (lambda out, x: 1 + out * out,),
    p.tanh: (lambda out, x: 1 - out * out,),
    p.sinh: (lambda out, x: ops.cosh(x),),
    p.cosh: (lambda out, x: ops.sinh(x),),
    p.asin: (lambda out, x: 1 / ops.sqrt(1 - x * x),),
    p.acos: (lambda out, x: -1 / ops.sqrt(1 - x * x),),
    p.atan: (lambda out, x: 1 / (1 + x * x),),
    p.asinh: (lambda out, x: 1 / (ops.sqrt(x * x + 1) if x.dtype.kind == "c" else ops.cosh(out)),),
    p.acosh: (lambda out, x: 1 / (ops.sqrt(x - 1) * ops.sqrt(x + 1)),),
    p.atanh: (lambda out, x: 1 / (1 - x * x),),
    p.erf: (lambda out, x: ops.exp(-x * x) * (2 / math.sqrt(math.pi)),),
    p.erfc: (lambda out, x: ops.exp(-x * x) * (-2 / math.sqrt(math.pi)),),
    p.erfinv: (lambda out, x: ops.exp(out * out) * (math.sqrt(math.pi) / 2),),
    p.lgamma: (lambda out, x: ops.polygamma(x, 0),),
    p.polygamma: (lambda out, x, n: ops.polygamma(x, n + 1), lambda out, x, n: ops.zeros(n.type)),
}
# Their derivatives are infinite at points where they themselves may be finite.
STEEP = {p.div, p.pow_, p.atan2, p.sqrt, p.cbrt, p.log, p.log1p, p.asin, p.acos, p.acosh, p.atanh}
# They grow without bound, ever more slowly. So at an infinite result, the zero of their derivative is no saturation.
_SLOWLY_GROWING = {p.sqrt, p.cbrt, p.log, p.log1p, p.asinh, p.acosh, p.pow_}
# Their derivatives are zero wherever they have one.
FLAT = {p.floor, p.ceil, p.rint, p.detach, p.bitcast}


def _by_base(out: Value, a: Value, b: Value) -> Value | tuple[Value, Value]:
    exponent = ops.uniform(b)
    if isinstance(exponent, float) and exponent < 0:
        return b / a, out
    return b * ops.power(a, ops.select(ops.eq(b, 0) & ops.eq(a, 0), 1, b - 1))


def _over_square(a: Value, b: Value) -> Value:
    """`a / (a * a + b * b)`, where the squares may be out of range."""
    size = ops.detach(ops.maximum(ops.abs_(a), ops.abs_(b)))
    a, b = a / size, b / size
    return ops.select(ops.eq(size, math.inf), 0, a / (a * a + b * b) / size)


def _share(out: Value, own: Value, other: Value) -> Value:
    """Tied operands share the derivative equally, except between equal bounds, where the result is the outer bound."""
    half = ops.full(out.shape, 0.5, out.dtype)
    if out.node is not None:
        opposite = p.min_ if out.node.op is p.max_ else p.max_
        half = half + 0.5 * (_is_tie(other, opposite) - _is_tie(own, opposite))
    return ops.select(ops.eq(own, out), ops.select(ops.eq(own, other), half, 1), 0)


def _is_tie(x: Value, extremum: Primitive) -> Value:
    """One where `x` is this extremum of two equal operands, and otherwise zero."""
    if node := x.made_by(p.broadcast):
        return ops.broadcast(_is_tie(node.inputs[0], extremum), x.shape, node.params["axes"])
    node = x.made_by(extremum)
    return ops.convert(ops.eq(*node.inputs), x.dtype) if node else ops.zeros(x.type)


def _direction(size: Value, x: Value) -> Value:
    """The derivative of `abs`, which is taken to be zero at zero."""
    if x.dtype.kind == "c":
        return ops.conj(x) / ops.convert(ops.select(ops.eq(size, 0), 1, size), x.dtype)
    return ops.convert(x > 0, x.dtype) - ops.convert(x < 0, x.dtype)


def factors_of(node: Node, position: int) -> tuple[Value, ...]:
    found = PARTIALS[node.op][position](node.output, *node.inputs)
    if isinstance(found, tuple):
        return found
    if node.op in _SLOWLY_GROWING and not position and not _is_steep_power(node):
        found = ops.select(ops.eq(found, 0) & ~is_finite(node.output), math.nan, found)
    return (found,)


def _is_steep_power(node: Node) -> bool:
    exponent = ops.uniform(node.inputs[1]) if node.op is p.pow_ else None
    return isinstance(exponent, float) and exponent >= 1


def scaled(change: Value, factor: Value, zero_cancels: bool) -> Value:
    """`change * factor`. With `zero_cancels`, no change stays none even where the factor is infinite or NaN."""
    change = ops.convert(change, factor.dtype)
    constant = ops.uniform(factor)
    if zero_cancels and (constant is None or not abs(constant) < float("inf")):
        factor = ops.select(ops.eq(change, 0) & ~is_finite(factor), 0, factor)
    return change * factor
