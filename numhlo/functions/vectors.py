"""Products of stacks of vectors."""

from typing import Any

import numpy as np

from numhlo.functions.ufuncs import deliver_exactly, is_half, resolve_loop
from numhlo.ir.dtypes import FLOAT32
from numhlo.tracer.broadcasting import require_same_length
from numhlo.tracer.quiet import without_warnings
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import TracedArray, as_array


def _stacked_product(function: Any, a: TracedArray, b: TracedArray, cores: tuple[str, str], **options: Any) -> Any:
    """Sum over the last axis of both. `cores` has a subscript for each axis that is not part of the stack."""
    if a.ndim < len(cores[0]) or b.ndim < len(cores[1]):
        raise ValueError(f"{function.__name__}: an operand does not have enough dimensions")
    dtype = resolve_loop(function, [a, b], [None], **options)[-1]
    require_same_length(a.length(-1), b.length(-1), ValueError, "shapes are not aligned for a product")
    operands = [as_array(as_array(x, dtype), FLOAT32 if is_half(dtype) else dtype) for x in (a, b)]
    return as_array(apply(np.einsum, f"...{cores[0]},...{cores[1]}", *operands, order="C"), dtype)


@implements(np.vecdot, padded=True)
def vecdot(x1: Any, x2: Any, /, out: Any = None, *, axis: int = -1, keepdims: bool = False, **options: Any) -> Any:
    a, b = (apply(np.moveaxis, x, axis, -1) for x in (x1, x2))
    product = _stacked_product(np.vecdot, a.conj(), b, ("k", "k"), **options)
    return deliver_exactly(apply(np.expand_dims, product, axis) if keepdims else product, out)


def matvec(x1: Any, x2: Any, /, out: Any = None, **options: Any) -> Any:
    return deliver_exactly(_stacked_product(np.matvec, as_array(x1), as_array(x2), ("ik", "k"), **options), out)


def vecmat(x1: Any, x2: Any, /, out: Any = None, **options: Any) -> Any:
    vectors, matrices = as_array(x1).conj(), as_array(x2).mT
    return deliver_exactly(_stacked_product(np.vecmat, vectors, matrices, ("k", "jk"), **options), out)


if hasattr(np, "matvec"):  # since NumPy 2.2
    implements(np.matvec, padded=True)(matvec)
    implements(np.vecmat, padded=True)(vecmat)


@implements(np.cross, padded=True)
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = apply(np.moveaxis, a, axisa, -1), apply(np.moveaxis, b, axisb, -1)
    left, right = ([x[..., each] for each in range(min(int(x.shape[-1]), 4))] for x in (a, b))
    with without_warnings():
        np.cross(np.zeros(len(left), a.dtype), np.zeros(len(right), b.dtype))  # this NumPy's rule on plane vectors

    def component(i: int, j: int) -> Any:
        if max(i, j) < min(len(left), len(right)):
            return left[i] * right[j] - left[j] * right[i]
        return left[i] * right[j] if i < len(left) and j < len(right) else -(left[j] * right[i])

    if len(left) == len(right) == 2:
        return as_array(component(0, 1))
    return np.moveaxis(apply(np.stack, [component(1, 2), component(2, 0), component(0, 1)], -1), -1, axisc)
