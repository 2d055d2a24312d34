"""Complex arithmetic on real and imaginary parts. LLVM vectorises no loop that handles a complex number as a whole."""

import numpy as np

from numhlo import thresholds
from numhlo.ir import Node, Value, marks, ops
from numhlo.ir import primitives as p
from numhlo.ir.dtypes import FLOAT64
from numhlo.passes.rewriting import rule
from numhlo.passes.workarounds.complex_numbers import parts

_HUGE, _SCALE = 2.0**500, 2.0**600  # squares stay finite and normal between 1 / _HUGE and _HUGE


def _modulus(real: Value, imaginary: Value) -> Value:
    x, y = (ops.abs_(ops.convert(part, FLOAT64)) for part in (real, imaginary))
    is_huge, is_tiny = (x > _HUGE) | (y > _HUGE), (x < 1 / _HUGE) & (y < 1 / _HUGE)
    down, up = (ops.full(x.shape, scale, FLOAT64) for scale in (1 / _SCALE, _SCALE))
    scale = ops.select(is_huge, down, ops.select(is_tiny, up, 1))
    root = ops.sqrt((x * scale) * (x * scale) + (y * scale) * (y * scale))
    found = root * ops.select(is_huge, up, ops.select(is_tiny, down, 1))
    return ops.convert(ops.select(ops.eq(x, np.inf) | ops.eq(y, np.inf), np.inf, found), real.dtype)


@rule(p.add, p.sub, p.neg, p.select, p.abs_, p.real, p.imag)
def split_complex_arithmetic(node: Node) -> Value | None:
    if node.inputs[-1].dtype.kind != "c" or node.output.size < thresholds.SPLIT_COMPLEX_ELEMENTS:
        return None
    (a, b), (c, d) = (parts(node.inputs[side]) for side in (int(node.op is p.select), -1))
    match node.op:
        case p.real | p.imag:
            return a if node.op is p.real else b
        case p.abs_:
            modulus = _modulus(a, b)  # XLA would store only the root, and scale it again for each reader
            return ops.emit(marks.barrier, modulus)
        case p.select:
            return ops.complex_(ops.select(node.inputs[0], a, c), ops.select(node.inputs[0], b, d))
        case p.neg:
            return ops.complex_(-a, -b)
    return ops.complex_(ops.emit(node.op, a, c), ops.emit(node.op, b, d))
