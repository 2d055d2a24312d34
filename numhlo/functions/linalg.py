"""Linear systems and determinants, and what all of `np.linalg` shares. As in NumPy, the work is in double precision."""

import math
import operator
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from numhlo.functions.determinants import determinant, determinant_parts
from numhlo.ir import Value, dtypes, linalg, matrices, ops
from numhlo.ir.dtypes import FLOAT64, INT64
from numhlo.tracer.state import check
from numhlo.tracer.table import implements
from numhlo.tracer.values import TracedArray, as_array, as_shape, concrete, new_array, new_result

RESULTS: Any = np.linalg._linalg  # type: ignore[attr-defined]  # the named tuples have no public names


def common_dtype(*arrays: TracedArray) -> np.dtype:
    """The dtype of the results."""
    if any(x.dtype == dtypes.FLOAT16 for x in arrays):
        raise TypeError("array type float16 is unsupported in linalg")
    return np.result_type(*(x.dtype if x.dtype.kind in "fc" else FLOAT64 for x in arrays))


def widened(x: TracedArray, dtype: np.dtype) -> Value:
    return ops.convert(x.value, np.result_type(dtype, FLOAT64))


def narrowed(x: Value, dtype: np.dtype) -> Any:
    """A result in the precision of `dtype`, real or complex as it is."""
    precision = dtypes.real_part(dtype)
    return new_result(ops.convert(x, np.result_type(precision, 1j) if x.dtype.kind == "c" else precision))


def require_matrices(x: TracedArray, square: bool = False) -> None:
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        raise LinAlgError(f"an array of shape {x.shape} does not hold the matrices that this needs")


def as_matrices(a: Any, square: bool = False) -> tuple[Value, np.dtype]:
    """The only operand of a function, in the precision to work in, and the dtype of the results."""
    x = as_array(a)
    require_matrices(x, square)
    dtype = common_dtype(x)
    return widened(x, dtype), dtype


def right_hand_sides(a: Value, b: Value) -> Value:
    """`b` as a stack of matrices to which the stack of `a` broadcasts. A vector becomes one column."""
    b = ops.reshape(b, (b.size, 1)) if b.ndim == 1 else b
    if b.ndim < 2 or b.shape[-2] != a.shape[-1]:
        raise ValueError("the right-hand side does not fit the matrix")
    return ops.broadcast_to(b, np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + b.shape[-2:])


def solve_or_raise(a: Value, b: Value) -> Value:
    x, singular = linalg.solve(a, right_hand_sides(a, b))
    check(singular, LinAlgError, "Singular matrix")
    return ops.reshape(x, x.shape[:-1]) if b.ndim == 1 else x


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> TracedArray:
    a, b = as_array(a), as_array(b)
    require_matrices(a, square=True)
    dtype = common_dtype(a, b)
    return narrowed(solve_or_raise(widened(a, dtype), widened(b, dtype)), dtype)


@implements(np.linalg.inv)
def inv(a: Any) -> TracedArray:
    x, dtype = as_matrices(a, square=True)
    return narrowed(solve_or_raise(x, matrices.identity(*x.type)), dtype)


@implements(np.linalg.det)
def det(a: Any) -> Any:
    x, dtype = as_matrices(a, square=True)
    return narrowed(determinant(x), dtype)


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    x, dtype = as_matrices(a, square=True)
    singular, sign, logarithm = determinant_parts(x)
    sign, logarithm = ops.select(singular, 0, sign), ops.select(singular, -math.inf, logarithm)
    return RESULTS.SlogdetResult(narrowed(sign, dtype), narrowed(logarithm, dtype))


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> TracedArray:
    a, b = as_array(a), as_array(b)
    order = list(range(a.ndim))
    for axis in () if axes is None else as_shape(axes):
        order.append(order.pop(order.index(axis)))
    a = a.rearranged(order)
    shape = a.shape[b.ndim - a.ndim :]
    size = math.prod(shape)
    if a.size != size * size:
        raise LinAlgError("the operands do not form a square system")
    return solve(a.reshaped((size, size)), b.reshaped((b.size,))).reshaped(shape)


@implements(np.linalg.tensorinv)
def tensorinv(a: Any, ind: Any = 2) -> TracedArray:
    a, split = as_array(a), operator.index(ind)
    if split <= 0:
        raise ValueError("ind must be positive")
    return inv(a.reshape(math.prod(a.shape[split:]), -1)).reshaped(a.shape[split:] + a.shape[:split])


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> TracedArray:
    base, exponent = as_array(a), operator.index(concrete(n, "The exponent of a matrix"))
    require_matrices(base, square=True)
    if exponent == 0:
        return new_array(matrices.identity(base.shape, base.dtype))
    if exponent < 0:
        base, exponent = inv(base), -exponent
    result = base
    for bit in f"{exponent:b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


def pseudoinverse_parts(a: Value, relative: Value, absolute: Any = 0) -> tuple[Value, Value, Value, Value, Value]:
    """Two factors of the pseudoinverse, then the singular values, the rank, and whether the SVD failed."""
    values, left, right, failed = linalg.svd(a, "reduced")
    last = values.ndim - 1
    largest = ops.maximum(ops.reduce(values, "max", [last]), 0)
    cutoff = largest * ops.broadcast_to(ops.convert(relative, values.dtype), largest.shape) + absolute
    kept = values > matrices.per_matrix(cutoff, values)
    rank = ops.reduce(ops.convert(kept, INT64), "add", [last])
    right = matrices.adjoint(right)
    scaled = right * matrices.per_column(ops.select(kept, 1 / values, 0), right)
    return scaled, matrices.adjoint(left), values, rank, failed


def least_squares(a: Value, b: Value, relative: Value) -> tuple[Value, Value, Value, Value]:
    """The shortest minimiser for a matrix `b`, the squared residual of each column, the rank and singular values."""
    outer, inner, values, rank, failed = pseudoinverse_parts(a, relative)
    check(failed, LinAlgError, "SVD did not converge in Linear Least Squares")
    # Applying the factors one by one is the more accurate way, but the pseudoinverse has the better derivative.
    formula = matrices.matmul(linalg.pseudoinverse(a, matrices.matmul(outer, inner)), b)
    x = linalg.surrogate(matrices.matmul(outer, matrices.matmul(inner, b)), formula)
    misfit = b - matrices.matmul(a, x)
    return x, ops.reduce(ops.real(misfit * ops.conj(misfit)), "add", [0]), rank, values


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or a.shape[0] != b.shape[0]:
        raise LinAlgError("Incompatible dimensions")
    dtype, (rows, columns), eps = common_dtype(a, b), a.shape, np.finfo(FLOAT64).eps
    relative = as_array(eps * max(rows, columns) if rcond is None else rcond, FLOAT64).value
    relative = ops.select((relative <= 0) | (relative >= 1), eps / 2, relative)  # as LAPACK does
    targets = ops.reshape(widened(b, dtype), (rows, math.prod(b.shape[1:])))
    x, squares, rank, values = least_squares(widened(a, dtype), targets, relative)
    residuals = ops.convert(squares, dtypes.real_part(dtype))
    if rows > columns:
        count = ops.select(ops.eq(rank, columns), ops.as_index(residuals.size), 0)
        reported = new_array(residuals, (count,))
    else:
        reported = new_array(ops.slice_axis(residuals, 0, 0, 0))
    x = ops.reshape(x, (columns, *b.shape[1:]))
    return narrowed(x, dtype), reported, new_result(ops.convert(rank, np.int32)), narrowed(values, dtype)


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: Any = False, **rtol: Any) -> TracedArray:
    array = as_array(a)
    if set(rtol) - {"rtol"}:
        raise TypeError("pinv() got an unexpected keyword argument")
    if rtol and rcond is not None:
        raise ValueError("only one of rtol and rcond can be given")
    relative = rtol.get("rtol", 1e-15) if rcond is None else rcond
    if relative is None:
        relative = max(array.shape[-2:]) * np.finfo(array.dtype).eps
    x, dtype = as_matrices(array, square=bool(hermitian))
    if 0 in x.shape[-2:]:
        return new_array(matrices.transposed(array.value))
    x = matrices.hermitian(x, lower=True) if hermitian else x
    outer, inner, _, _, failed = pseudoinverse_parts(x, as_array(relative, FLOAT64).value)
    check(failed, LinAlgError, "SVD did not converge")
    return narrowed(linalg.pseudoinverse(x, matrices.matmul(outer, inner)), dtype)
