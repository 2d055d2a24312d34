"""Takes denormal numbers into and out of the functions whose approximations on the CPU leave them out."""

import math

import numpy as np

from numhlo.ir import Node, Value, dtypes, ops
from numhlo.ir import primitives as p
from numhlo.ir.dtypes import FLOAT32, FLOAT64
from numhlo.passes.rewriting import rule

_SHIFT = 56  # binary places that make every denormal number normal, and an even count for the square root
_EXPONENT_SHIFT = 40  # the same, as a natural logarithm


def _smallest_normal(x: Value) -> float:
    return float(np.finfo(dtypes.real_part(x.dtype)).tiny)


def _where(condition: Value, value: float, otherwise: float, like: Value) -> Value:
    return ops.select(condition, ops.full(like.shape, value, dtypes.real_part(like.dtype)), otherwise)


def _times(x: Value, factor: Value) -> Value:
    return ops.complex_(ops.real(x) * factor, ops.imag(x) * factor) if x.dtype.kind == "c" else x * factor


def _minus(x: Value, amount: Value) -> Value:
    return ops.complex_(ops.real(x) - amount, ops.imag(x)) if x.dtype.kind == "c" else x - amount


def _is_below(x: Value, limit: float) -> Value:
    is_small = ops.abs_(ops.real(x)) < limit
    return is_small & (ops.abs_(ops.imag(x)) < limit) if x.dtype.kind == "c" else is_small


def _exp(x: Value) -> Value:
    """`low` is 0 or 1. XLA's fused reductions end at a comparison, so it comes from arithmetic alone."""
    depth = round(math.log(_smallest_normal(x))) + 1 - ops.real(x)
    low = ops.minimum(ops.maximum(depth * 2.0**60, 0), 1)
    raised = ops.exp(_minus(x, low * -_EXPONENT_SHIFT))
    return _times(raised, ops.maximum(1 - low, math.exp(-_EXPONENT_SHIFT)))


def _log(x: Value) -> Value:
    is_tiny = _is_below(x, _smallest_normal(x))
    return _minus(ops.log(_times(x, _where(is_tiny, 2.0**_SHIFT, 1, x))), _where(is_tiny, _SHIFT * math.log(2), 0, x))


def _sqrt(z: Value) -> Value | None:
    if z.dtype.kind != "c":
        return None
    is_tiny = _is_below(z, _smallest_normal(z))
    return _times(ops.sqrt(_times(z, _where(is_tiny, 2.0**_SHIFT, 1, z))), _where(is_tiny, 2 ** (-_SHIFT / 2), 1, z))


def _atan2(y: Value, x: Value) -> Value:
    factor = _where(_is_below(x, 2.0**_SHIFT) & _is_below(y, 2.0**_SHIFT), 2.0**_SHIFT, 1, x)
    return ops.atan2(y * factor, x * factor)


_RESCALED = {
    p.exp: _exp,
    p.log: _log,
    p.sqrt: _sqrt,
    p.atan2: _atan2,
    p.asin: lambda x: ops.select(_is_below(x, 4 * _smallest_normal(x)), x, ops.asin(x)),
    p.lgamma: lambda x: ops.select(_is_below(x, _smallest_normal(x)), -_log(ops.abs_(x)), ops.lgamma(x)),
    p.erfc: lambda x: ops.convert(ops.erfc(ops.convert(x, FLOAT64)), FLOAT32) if x.dtype == FLOAT32 else None,
}


@rule(*_RESCALED)
def rescale_denormals(node: Node) -> Value | None:
    return _RESCALED[node.op](*node.inputs) if node.output.dtype.itemsize >= 4 else None  # type: ignore[operator]
