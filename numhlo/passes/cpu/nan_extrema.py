"""Keeps NaN in maxima and minima. Before jaxlib 0.12, the CPU's library kernels for large reductions drop it."""

import numpy as np

from numhlo.ir import Node, Value, dtypes, ops
from numhlo.ir import primitives as p
from numhlo.passes.rewriting import rule

SMALLEST_AFFECTED = 1024  # elements


def _is_affected(x: Value) -> bool:
    return dtypes.is_inexact(x.dtype) and x.size >= SMALLEST_AFFECTED


@rule(p.max_, p.min_)
def in_elementwise(node: Node) -> Value | None:
    """These are affected where they are fused into a reduction."""
    a, b = node.inputs
    return ops.select(ops.is_nan(a) | ops.is_nan(b), np.nan, ops.emit(node.op, a, b)) if _is_affected(a) else None


@rule(p.reduce)
def in_reduction(node: Node) -> Value | None:
    (x,) = node.inputs
    if node.params["combine"] not in ("max", "min") or not _is_affected(x):
        return None
    return ops.select(ops.reduce(ops.is_nan(x), "max", node.params["axes"]), np.nan, ops.reduce(x, **node.params))
