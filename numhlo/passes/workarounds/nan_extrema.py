"""Keeps NaN in maxima and minima. Before jaxlib 0.12, the CPU's library kernels for large reductions drop it."""

import functools
import math

import numpy as np

from numhlo.ir import Node, Value, dtypes, ops, windows
from numhlo.ir import primitives as p
from numhlo.passes.rewriting import rule

SMALLEST_AFFECTED = 1024  # elements
COMPARED_TAPS = 64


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


@rule(windows.reduce_window)
def in_window(node: Node) -> Value | None:
    """A small window becomes comparisons, which take one pass."""
    (x,), combine, sliding = node.inputs, node.params["combine"], node.params["sliding"]
    if combine == "add" or not _is_affected(x):
        return None
    if math.prod(sliding.window) > COMPARED_TAPS:
        has_nan = ops.emit(node.op, ops.is_nan(x), combine="max", sliding=sliding)
        return ops.select(has_nan, np.nan, ops.emit(node.op, x, **node.params))
    taps = sliding.tap_values(sliding.padded(x, dtypes.identity(combine, x.dtype)))
    return functools.reduce(lambda a, b: ops.select((b > a if combine == "max" else b < a) | ops.is_nan(b), b, a), taps)
