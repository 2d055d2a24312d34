"""The primitives of linear algebra, and the functions that emit them. All map over leading axes.

The last result of a decomposition that can fail says, for each matrix, whether it did.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from numhlo import thresholds
from numhlo.ir import dtypes, matrices, ops
from numhlo.ir.builder import current_builder
from numhlo.ir.dtypes import BOOL, INT32, INT64
from numhlo.ir.graph import Primitive, Shape, Type, Value
from numhlo.ir.primitives import require

LAPACK_DTYPES = (dtypes.FLOAT32, dtypes.FLOAT64, dtypes.COMPLEX64, dtypes.COMPLEX128)
# Up to this size LAPACK finds symmetric eigenvalues by an iteration that is bounded, whatever the input holds.
PLAIN_ITERATION_LIMIT = 25


def _sizes(a: Type, square: bool = False) -> tuple[Shape, int, int]:
    require(len(a.shape) >= 2 and a.dtype in LAPACK_DTYPES, "needs matrices of single or double precision")
    require(not square or a.shape[-1] == a.shape[-2], "needs square matrices")
    return a.shape[:-2], a.shape[-2], a.shape[-1]


def _cholesky(a: Type) -> list[Type]:
    return [a, Type(_sizes(a, square=True)[0], BOOL)]


def _lu(a: Type) -> list[Type]:
    stack, rows, columns = _sizes(a)
    return [a, Type((*stack, min(rows, columns)), INT32)]


def _qr(a: Type, *, mode: str) -> list[Type]:
    stack, rows, columns = _sizes(a)
    inner = rows if mode == "complete" else min(rows, columns)
    if mode == "raw":
        return [a, Type((*stack, inner), a.dtype)]
    return [Type((*stack, rows, inner), a.dtype), Type((*stack, inner, columns), a.dtype)]


def _svd(a: Type, *, mode: str, **separation: Any) -> list[Type]:
    stack, rows, columns = _sizes(a)
    count = min(rows, columns)
    left, right = (rows, columns) if mode == "complete" else (count, count)
    vectors = [] if mode == "values" else [Type((*stack, rows, left), a.dtype), Type((*stack, right, columns), a.dtype)]
    return [Type((*stack, count), dtypes.real_part(a.dtype)), *vectors, Type(stack, BOOL)]


def _eigh(a: Type, *, lower: bool, vectors: bool, **separation: Any) -> list[Type]:
    stack, size, _ = _sizes(a, square=True)
    return [Type((*stack, size), dtypes.real_part(a.dtype)), *[a] * vectors, Type(stack, BOOL)]


def _eig(a: Type, *, vectors: bool, **separation: Any) -> list[Type]:
    stack, size, _ = _sizes(a, square=True)
    dtype = np.result_type(a.dtype, dtypes.COMPLEX64)
    return [Type((*stack, size), dtype), *[Type(a.shape, dtype)] * vectors, Type(stack, BOOL)]


def _system(a: Type, b: Type, *factors: Type, **options: bool) -> Type:
    _sizes(a, square=True)
    require(a.shape[:-1] == b.shape[:-1] and a.dtype == b.dtype, "the right-hand side does not fit")
    return b


def _pseudoinverse(a: Type, inverse: Type) -> Type:
    stack, rows, columns = _sizes(a)
    require(inverse == Type((*stack, columns, rows), a.dtype), "the inverse does not fit")
    return inverse


def _surrogate(value: Type, formula: Type) -> Type:
    require(value == formula, "operands differ in type")
    return value


CHOLESKY = Primitive("cholesky", _cholesky)  # reads the lower triangle, and leaves anything in the upper one
LU = Primitive("lu", _lu)  # both factors in one matrix, and the row that each row was swapped with
QR = Primitive("qr", _qr)
# Derivatives may give the next three an `order` and a `unit`, which say how far apart they move repeated values.
SVD = Primitive("svd", _svd)
EIGH = Primitive("eigh", _eigh)
EIG = Primitive("eig", _eig)
TRIANGULAR_SOLVE = Primitive("triangular_solve", _system)
# The next three take what is already computed beside what it came from, which gives them better derivatives.
SOLVE = Primitive("solve", _system)
PSEUDOINVERSE = Primitive("pseudoinverse", _pseudoinverse)
SURROGATE = Primitive("surrogate", _surrogate, elementwise=True)
ON_MATRICES = (CHOLESKY, LU, QR, SVD, EIGH, EIG, TRIANGULAR_SOLVE, SOLVE, PSEUDOINVERSE)


def _decompose(op: Primitive, a: Value, **params: Any) -> Sequence[Value]:
    if a.size:
        return current_builder().emit(op, [a], **params)
    # All that can have elements is a complete basis, or the flags.
    types: Any = op.infer(a.type, **params)
    return [matrices.identity(*type) if len(type.shape) == a.ndim else ops.zeros(type) for type in types]


def _decompose_finite(op: Primitive, a: Value, **params: Any) -> Sequence[Value]:
    """LAPACK's iterations may never end on NaN or infinity, so such a matrix fails without reaching them."""
    finite = matrices.all_finite(a)
    *results, failed = _decompose(op, ops.select(matrices.per_matrix(finite, a), a, 0), **params)
    return [*(ops.select(matrices.per_matrix(finite, x), x, float("nan")) for x in results), failed | ~finite]


def cholesky(a: Value, lower: bool = True) -> tuple[Value, Value]:
    factor, failed = _decompose(CHOLESKY, a if lower else matrices.transposed(a))
    factor = matrices.triangle(factor, lower=True)
    return factor if lower else matrices.transposed(factor), failed


def lu(a: Value) -> Sequence[Value]:
    return _decompose(LU, a)


def qr(a: Value, mode: str) -> Sequence[Value]:
    """Q and R if `mode` is "reduced" or "complete"; LAPACK's reflectors and their scales if it is "raw"."""
    return _decompose(QR, a, mode=mode)


def svd(a: Value, mode: str) -> Sequence[Value]:
    """The singular values, then U and the adjoint of V unless `mode` is "values", then the flags."""
    return _decompose_finite(SVD, a, mode=mode)


def eigh(a: Value, lower: bool, vectors: bool) -> Sequence[Value]:
    if a.shape[-1] <= PLAIN_ITERATION_LIMIT:
        return _decompose(EIGH, a, lower=lower, vectors=vectors)
    return _decompose_finite(EIGH, matrices.triangle(a, lower), lower=lower, vectors=vectors)


def eig(a: Value, vectors: bool) -> Sequence[Value]:
    return _decompose_finite(EIG, a, vectors=vectors)


def triangular_solve(a: Value, b: Value, lower: bool, transpose: bool = False, unit: bool = False) -> Value:
    """Solve `a x = b`, or the transposed system. With `unit`, the diagonal is taken to hold ones."""
    return ops.emit(TRIANGULAR_SOLVE, a, b, lower=lower, transpose=transpose, unit=unit)


def divide_by_upper(b: Value, upper: Value) -> Value:
    """Solve `x upper = b`."""
    return matrices.transposed(triangular_solve(upper, matrices.transposed(b), lower=False, transpose=True))


def permutation(pivots: Value, size: int) -> Value:
    """The order that the swaps of `lu` put the rows in."""
    *stack, count = pivots.shape
    pivots, order = ops.convert(pivots, INT64), ops.iota((*stack, size), len(stack))

    def undo_swap(trip: Value, order: Value) -> list[Value]:
        row = count - 1 - trip
        other = ops.reshape(ops.dynamic_slice(pivots, [*[0] * len(stack), row], (*stack, 1)), stack)
        other = matrices.per_matrix(other, order)
        return [ops.select(ops.eq(order, row), other, ops.select(ops.eq(order, other), row, order))]

    if count > thresholds.UNROLLED_SWAPS:
        return ops.repeat(count, [order], undo_swap)[0]
    for trip in range(count):
        (order,) = undo_swap(ops.as_index(trip), order)
    return order


def lu_solve(factors: Value, order: Value, b: Value, transpose: bool = False) -> Value:
    if transpose:
        halfway = triangular_solve(factors, b, lower=False, transpose=True)
        return matrices.place_rows(triangular_solve(factors, halfway, lower=True, transpose=True, unit=True), order)
    halfway = triangular_solve(factors, matrices.take_rows(b, order), lower=True, unit=True)
    return triangular_solve(factors, halfway, lower=False)


def has_zero_pivot(factors: Value) -> Value:
    return ops.reduce(ops.eq(matrices.diagonal(factors), 0), "max", [factors.ndim - 2])


def nonzero_pivots(factors: Value) -> Value:
    """The diagonal of an LU decomposition, with zeros moved by far less than a rounding error of the matrix."""
    limits, pivots = np.finfo(factors.dtype), matrices.diagonal(factors)
    largest = ops.reduce(ops.abs_(ops.detach(factors)), "max", (factors.ndim - 2, factors.ndim - 1))
    nudge = ops.convert(ops.maximum(largest * limits.eps**2, limits.tiny**0.25), factors.dtype)
    return ops.select(ops.eq(pivots, 0), pivots + matrices.per_matrix(nudge, pivots), pivots)


def solve(a: Value, b: Value) -> tuple[Value, Value]:
    """The solution of `a x = b`, and which matrices are singular. `a` broadcasts to the stack of `b`."""
    factors, pivots = lu(ops.detach(a))
    order, shape = permutation(pivots, a.shape[-1]), b.shape[:-1] + a.shape[-1:]
    known = ops.broadcast_to(factors, shape), ops.broadcast_to(order, shape[:-1])
    solution = ops.emit(SOLVE, ops.broadcast_to(a, shape), b, *known, transpose=False)
    return solution, ops.broadcast_to(has_zero_pivot(factors), shape[:-2])


def pseudoinverse(a: Value, inverse: Value) -> Value:
    """`inverse`, differentiated as the pseudoinverse of `a` with as many singular values kept."""
    return ops.emit(PSEUDOINVERSE, a, ops.detach(inverse))


def surrogate(value: Value, formula: Value) -> Value:
    """`value`, differentiated as if `formula` had given it."""
    return ops.emit(SURROGATE, ops.detach(value), formula)
