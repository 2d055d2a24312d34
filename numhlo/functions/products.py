"""Matrix and tensor products."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from numhlo.functions import shapes
from numhlo.functions.ufuncs import deliver_exactly, resolve_loop
from numhlo.ir import Value, ops
from numhlo.ir.dtypes import BOOL, FLOAT32, INT64
from numhlo.ir.primitives import free_axes
from numhlo.tracer import strides as layouts
from numhlo.tracer.broadcasting import require_same_length, resize
from numhlo.tracer.sizes import without_idle_room
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import TracedArray, as_array, as_shape, new_array

Pairs = Sequence[tuple[int, int]]


def contract(a: TracedArray, b: TracedArray, summed: Pairs, batch: Pairs = (), dtype: Any = None) -> TracedArray:
    """Sum products over pairs of axes. The result has the batch axes, then the others of `a`, then those of `b`."""
    dtype = np.result_type(a.dtype, b.dtype) if dtype is None else dtype
    bounds = [list(a.bounds), list(b.bounds)]
    for left, right in (*summed, *batch):
        require_same_length(a.length(left), b.length(right), ValueError, "shapes are not aligned for a product")
        bounds[0][left] = bounds[1][right] = min(a.bounds[left], b.bounds[right])
    sums, batches = ((tuple(p[0] for p in pairs), tuple(p[1] for p in pairs)) for pairs in (summed, batch))
    free = [(side, axis) for side, x in enumerate((a, b)) for axis in free_axes(x.ndim, sums[side], batches[side])]
    sizes = [a.length(axis) for axis in batches[0]] + [(a, b)[side].length(axis) for side, axis in free]
    lengths, largest = tuple(size if isinstance(size, Value) else None for size in sizes), max(map(math.prod, bounds))
    room = without_idle_room(tuple(bounds[side][axis] for side, axis in free), lengths[len(batch) :], largest)
    for (side, axis), size in zip(free, room, strict=True):
        bounds[side][axis] = size
    working = INT64 if dtype == BOOL else FLOAT32 if dtype == np.float16 else dtype
    values = [
        ops.convert(resize(as_array(x, dtype).filled(0), n), working) for x, n in zip((a, b), bounds, strict=True)
    ]
    return new_array(ops.convert(ops.dot(values[0], values[1], sums, batches), dtype), lengths)


@implements(np.matmul, padded=True)
def matmul(x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    a, b = as_array(x1), as_array(x2)
    if not a.ndim or not b.ndim:
        raise ValueError("matmul: an operand does not have enough dimensions")
    out = out[0] if isinstance(out, tuple) else out
    dtype = resolve_loop(np.matmul, [a, b], [out], dtype, casting)[-1]
    if b.ndim <= 2 or a.ndim == 1:
        return deliver_exactly(contract(a, b, [(a.ndim - 1, max(b.ndim - 2, 0))], (), dtype), out)
    require_same_length(a.length(-1), b.length(-2), ValueError, "shapes are not aligned for a product")
    stacked = apply(np.einsum, "...ij,...jk->...ik", as_array(a, dtype), as_array(b, dtype), order="C")
    return deliver_exactly(stacked, out)


def _dot_over(a: TracedArray, b: TracedArray, axis_of_b: int) -> TracedArray:
    return contract(a, b, [(a.ndim - 1, axis_of_b)]) if a.ndim and b.ndim else as_array(a * b)


def _is_by_rows(x: TracedArray) -> bool:
    return x.layout is None or bool(x.lengths) or layouts.is_c_contiguous(x.bounds, x.layout)


@implements(np.dot, np.ndarray.dot, padded=True)
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    product = _dot_over(a, b, max(b.ndim - 2, 0))
    if out is not None and (out.dtype != product.dtype or not _is_by_rows(out)):
        raise ValueError("output array is not acceptable")
    return deliver_exactly(product, out)


@implements(np.inner, padded=True)
def inner(a: Any, b: Any, /) -> Any:
    a, b = as_array(a), as_array(b)
    return deliver_exactly(_dot_over(a, b, b.ndim - 1), None)


@implements(np.vdot, padded=True)
def vdot(a: Any, b: Any, /) -> Any:
    return dot(shapes.ravel(a).conj(), shapes.ravel(b))


@implements(np.outer, padded=True)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return np.multiply(shapes.ravel(a)[:, None], shapes.ravel(b), out=out)


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    rank = max(a.ndim, b.ndim)
    left, right = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    a = a.reshaped(tuple(n for size in left for n in (size, 1)))
    b = b.reshaped(tuple(n for size in right for n in (1, size)))
    return (a * b).reshape([m * n for m, n in zip(left, right, strict=True)])


@implements(np.tensordot, padded=True)
def tensordot(a: Any, b: Any, axes: Any = 2) -> TracedArray:
    a, b = as_array(a), as_array(b)
    left, right = axes if np.iterable(axes) else (list(range(-axes, 0)), list(range(axes)))
    pairs = zip(
        normalize_axis_tuple(as_shape(left), a.ndim), normalize_axis_tuple(as_shape(right), b.ndim), strict=True
    )
    return contract(a, b, list(pairs))
