"""Casts of NaN and of floats that are out of range. XLA saturates, and NumPy gives whatever the processor does."""

import platform

import numpy as np

from numhlo.ir import Node, Value, dtypes, ops
from numhlo.ir import primitives as p
from numhlo.ir.dtypes import FLOAT32
from numhlo.passes.rewriting import rule

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
_VECTOR = 4  # NumPy casts this many elements at once, with other instructions than it has for a single one


def _to_signed(x: Value, size: int) -> Value:
    """On x86, everything that does not fit becomes the most negative integer."""
    lowest = np.iinfo(f"i{size}").min
    return ops.select(ops.abs_(x) < -float(lowest), ops.convert(x, f"i{size}"), lowest)


def _to_unsigned(x: Value, size: int) -> Value:
    """x86 converts only to signed integers, so the upper half of the range is shifted down first."""
    lowest = np.iinfo(f"i{size}").min
    return ops.select(x >= -float(lowest), _to_signed(x + float(lowest), size) ^ lowest, _to_signed(x, size))


@rule(p.convert)
def floats_to_integers(node: Node) -> Value | None:
    (x,), dtype = node.inputs, node.output.dtype
    if dtypes.kind(x.dtype) != "f" or dtype.kind not in "iu":
        return None
    is_half, size = x.dtype.itemsize == 2, max(dtype.itemsize, 4)
    x = ops.convert(x, FLOAT32) if is_half else x
    if not IS_X86:
        wide = ops.convert(x, f"{dtype.kind}{size}")
    elif dtype == np.uint32 and (is_half or x.size < _VECTOR):
        wide = _to_signed(x, 8)
    else:
        wide = (_to_unsigned if dtype in (np.uint32, np.uint64) else _to_signed)(x, size)
    return ops.convert(wide, dtype)


@rule(p.convert)
def round_once_to_half(node: Node) -> Value | None:
    """XLA may go through float32, and so round twice. An odd last bit there marks an inexact first step."""
    (x,) = node.inputs
    if x.dtype != np.float64 or node.output.dtype != np.float16:
        return None
    single = ops.convert(x, FLOAT32)
    rounded = ops.convert(single, x.dtype)
    bits = ops.bitcast(single, dtypes.INT32) - ops.convert(ops.abs_(rounded) > ops.abs_(x), dtypes.INT32)
    return ops.convert(ops.bitcast(bits | ops.convert(ops.ne(rounded, x), dtypes.INT32), FLOAT32), node.output.dtype)
