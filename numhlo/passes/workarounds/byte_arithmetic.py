"""Keeps 8-bit integers out of the CPU's library kernels, which saturate where NumPy wraps and round where it truncates.

XLA fuses elementwise operations into those kernels beside a large reduction. They have no int16, so a detour through
it prevents that.
"""

import numpy as np

from numhlo.ir import Node, Value, ops
from numhlo.ir import primitives as p
from numhlo.passes.rewriting import rule


@rule(p.add, p.sub, p.mul, p.neg, p.abs_, p.convert)
def through_int16(node: Node) -> Value | None:
    dtype = node.output.dtype
    if dtype.kind not in "iu" or dtype.itemsize > 1 or node.inputs[0].dtype in (np.bool_, np.int16):
        return None
    wide = [ops.convert(x, np.int16) for x in node.inputs]
    return ops.convert(wide[0] if node.op is p.convert else ops.emit(node.op, *wide), dtype)
