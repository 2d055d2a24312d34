"""Arithmetic on stacks of matrices, in graph operations. The last two axes are the rows and the columns."""

from collections.abc import Sequence

import numpy as np

from numhlo.ir import ops
from numhlo.ir.graph import Value


def transposed(a: Value) -> Value:
    return ops.transpose(a, (*range(a.ndim - 2), a.ndim - 1, a.ndim - 2))


def adjoint(a: Value) -> Value:
    return ops.conj(transposed(a))


def matmul(a: Value, b: Value) -> Value:
    stack = tuple(range(a.ndim - 2))
    return ops.dot(a, b, ((a.ndim - 1,), (b.ndim - 2,)), (stack, stack))


def _above_diagonal(shape: Sequence[int]) -> Value:
    """How far each element is to the right of the diagonal."""
    return ops.iota(shape, len(shape) - 1) - ops.iota(shape, len(shape) - 2)


def on_diagonal(shape: Sequence[int]) -> Value:
    return ops.eq(_above_diagonal(shape), 0)


def identity(shape: Sequence[int], dtype: np.dtype) -> Value:
    return ops.convert(on_diagonal(shape), dtype)


def triangle(a: Value, lower: bool, strict: bool = False) -> Value:
    """`a` with zeros outside one triangle."""
    distance = _above_diagonal(a.shape)
    return ops.select(distance <= -int(strict) if lower else distance >= int(strict), a, 0)


def hermitian(a: Value, lower: bool) -> Value:
    """The Hermitian matrix that one triangle of `a` describes."""
    half = triangle(a, lower, strict=True)
    return ops.select(on_diagonal(a.shape), ops.convert(ops.real(a), a.dtype), half + adjoint(half))


def diagonal(a: Value) -> Value:
    *stack, rows, columns = a.shape
    flat = ops.reshape(a, (*stack, rows * columns))
    stop = min(min(rows, columns) * (columns + 1), rows * columns)
    return ops.slice_(flat, [0] * flat.ndim, (*stack, stop), [1] * len(stack) + [columns + 1])


def per_column(values: Value, like: Value) -> Value:
    """One value for each column of `like`, spread to its shape and dtype."""
    return ops.broadcast(ops.convert(values, like.dtype), like.shape, (*range(like.ndim - 2), like.ndim - 1))


def per_row(values: Value, like: Value) -> Value:
    return ops.broadcast(ops.convert(values, like.dtype), like.shape, range(like.ndim - 1))


def per_matrix(values: Value, like: Value) -> Value:
    """One value for each matrix of a stack, spread to the shape of `like`."""
    return ops.broadcast(values, like.shape, range(values.ndim))


def corner(a: Value, rows: int, columns: int) -> Value:
    """The top left block of this size, with zeros where `a` is smaller."""
    shape, origin = (*a.shape[:-2], rows, columns), [0] * a.ndim
    block = ops.slice_(a, origin, list(map(min, shape, a.shape)))
    if not block.size:
        return ops.full(shape, 0, a.dtype)
    return ops.pad(block, origin, [whole - part for whole, part in zip(shape, block.shape, strict=True)])


def _row_indices(rows: Value) -> list[Value]:
    return [*(ops.iota(rows.shape, axis) for axis in range(rows.ndim - 1)), rows]


def take_rows(a: Value, rows: Value) -> Value:
    return ops.gather(a, _row_indices(rows))


def place_rows(a: Value, rows: Value) -> Value:
    """The inverse of `take_rows`, for a permutation."""
    return ops.scatter(ops.zeros(a.type), a, _row_indices(rows), unique=True)


def is_finite(x: Value) -> Value:
    finite = ops.abs_(ops.real(x)) < float("inf")
    return finite & is_finite(ops.imag(x)) if x.dtype.kind == "c" else finite


def all_finite(a: Value) -> Value:
    """Whether each matrix is free of NaN and infinities."""
    return ops.reduce(is_finite(a), "min", (a.ndim - 2, a.ndim - 1))
