"""Complex products and quotients as real arithmetic, in the steps that NumPy takes."""

from numhlo.ir import Node, Value, ops
from numhlo.ir import primitives as p
from numhlo.passes.rewriting import rule


def parts(z: Value) -> tuple[Value, Value]:
    if node := z.made_by(p.complex_):
        return node.inputs[0], node.inputs[1]
    if node := z.made_by(p.broadcast):
        real, imaginary = (ops.emit(p.broadcast, part, **node.params) for part in parts(node.inputs[0]))
        return real, imaginary
    return ops.real(z), ops.imag(z)


def _quotient(a: Value, b: Value, c: Value, d: Value) -> Value:
    """Smith's method, which divides by the larger part of the divisor so that nothing overflows early."""
    is_flat = ops.abs_(c) >= ops.abs_(d)
    larger, smaller = ops.select(is_flat, c, d), ops.select(is_flat, d, c)
    ratio = smaller / larger
    scale = 1 / (larger + smaller * ratio)
    real = ops.select(is_flat, a + b * ratio, a * ratio + b) * scale
    imaginary = ops.select(is_flat, b - a * ratio, b * ratio - a) * scale
    is_zero = ops.eq(c, 0) & ops.eq(d, 0)
    return ops.complex_(ops.select(is_zero, a * float("inf"), real), ops.select(is_zero, b * float("inf"), imaginary))


@rule(p.mul, p.div)
def in_real_arithmetic(node: Node) -> Value | None:
    if node.output.dtype.kind != "c":
        return None
    (a, b), (c, d) = map(parts, node.inputs)
    return ops.complex_(a * c - b * d, a * d + b * c) if node.op is p.mul else _quotient(a, b, c, d)
