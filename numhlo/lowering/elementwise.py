"""Lowering of the elementwise primitives."""

from typing import Any

import numpy as np

from numhlo.ir import Node, ops
from numhlo.ir import primitives as p
from numhlo.lowering.module import RULES, Lowerer, Rule, lowers
from numhlo.runtime.jaxlib_adapter import chlo, stablehlo

_DIRECT = {
    p.mul: stablehlo.multiply,
    p.div: stablehlo.divide,
    p.rem: stablehlo.remainder,
    p.pow_: stablehlo.power,
    p.atan2: stablehlo.atan2,
    p.max_: stablehlo.maximum,
    p.min_: stablehlo.minimum,
    p.neg: stablehlo.negate,
    p.abs_: stablehlo.abs,
    p.floor: stablehlo.floor,
    p.ceil: stablehlo.ceil,
    p.rint: stablehlo.round_nearest_even,
    p.sqrt: stablehlo.sqrt,
    p.cbrt: stablehlo.cbrt,
    p.exp: stablehlo.exponential,
    p.expm1: stablehlo.exponential_minus_one,
    p.log: stablehlo.log,
    p.log1p: stablehlo.log_plus_one,
    p.sin: stablehlo.sine,
    p.cos: stablehlo.cosine,
    p.tan: stablehlo.tan,
    p.tanh: stablehlo.tanh,
    p.sinh: chlo.sinh,
    p.cosh: chlo.cosh,
    p.asin: chlo.asin,
    p.acos: chlo.acos,
    p.atan: chlo.atan,
    p.asinh: chlo.asinh,
    p.acosh: chlo.acosh,
    p.atanh: chlo.atanh,
    p.erf: chlo.erf,
    p.erfc: chlo.erfc,
    p.erfinv: chlo.erf_inv,
    p.lgamma: chlo.lgamma,
    p.and_: stablehlo.and_,
    p.or_: stablehlo.or_,
    p.xor: stablehlo.xor,
    p.not_: stablehlo.not_,
    p.shl: stablehlo.shift_left,
    p.real: stablehlo.real,
    p.imag: stablehlo.imag,
    p.complex_: stablehlo.complex,
    p.select: stablehlo.select,
    p.variable: lambda x: x,
    p.detach: lambda x: x,
    p.bounded: lambda x: x,
}


def _direct(build: Any) -> Rule:
    return lambda lowerer, node, *inputs: build(*inputs)


def _comparison(direction: str) -> Rule:
    return lambda lowerer, node, a, b: stablehlo.compare(a, b, stablehlo.ComparisonDirectionAttr.get(direction))


RULES.update({primitive: _direct(build) for primitive, build in _DIRECT.items()})
RULES.update({primitive: _comparison(primitive.name.upper()) for primitive in (p.eq, p.ne, p.lt, p.le)})


@lowers(p.add)
@lowers(p.sub)
def _add(lowerer: Lowerer, node: Node, a: Any, b: Any) -> Any:
    # XLA drops the addition or subtraction of any zero, but -0.0 + 0.0 is 0.0.
    is_sum = node.op is p.add
    if node.output.dtype.kind == "f" and lowerer.target.platform:
        for constant, zero, other in [(node.inputs[1], b, a), *[(node.inputs[0], a, b)] * is_sum]:
            if ops.uniform(constant) == 0 and np.signbit(ops.uniform(constant)) != is_sum:
                is_zero = stablehlo.compare(other, zero, stablehlo.ComparisonDirectionAttr.get("EQ"))
                return stablehlo.select(is_zero, stablehlo.abs(other), other)
    return stablehlo.add(a, b) if is_sum else stablehlo.subtract(a, b)


@lowers(p.polygamma)
def _polygamma(lowerer: Lowerer, node: Node, x: Any, order: Any) -> Any:
    return chlo.digamma(x) if ops.uniform(node.inputs[1]) == 0 else chlo.polygamma(order, x)


@lowers(p.shr)
def _shift_right(lowerer: Lowerer, node: Node, a: Any, b: Any) -> Any:
    signed = node.output.dtype.kind == "i"
    return stablehlo.shift_right_arithmetic(a, b) if signed else stablehlo.shift_right_logical(a, b)


@lowers(p.convert)
def _convert(lowerer: Lowerer, node: Node, x: Any) -> Any:
    return stablehlo.convert(lowerer.type(node.output.type), x)


@lowers(p.bitcast)
def _bitcast(lowerer: Lowerer, node: Node, x: Any) -> Any:
    return stablehlo.bitcast_convert(lowerer.type(node.output.type), x)
