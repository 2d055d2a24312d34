"""`scipy.linalg`. The `overwrite_*` arguments permit a write without promising one, and none is made."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError

from numhlo.functions import decompositions, norms
from numhlo.functions.determinants import determinant
from numhlo.functions.linalg import pseudoinverse_parts, right_hand_sides, solve_or_raise
from numhlo.functions.scipy import _matrix_loops as loops
from numhlo.functions.scipy._operands import matrix_operands, operands, require_finite
from numhlo.ir import Value, dtypes, linalg, ops
from numhlo.ir import matrices as m
from numhlo.ir.dtypes import FLOAT64, INT32
from numhlo.tracer import strides
from numhlo.tracer.state import check, refusal
from numhlo.tracer.table import implements
from numhlo.tracer.values import TracedArray, TracedScalar, as_array, as_shape, concrete, new_array, new_result

_TRANSPOSITIONS = {0: 0, 1: 1, 2: 2, "N": 0, "T": 1, "C": 2}


# Linear systems


def _structured(a: Value, assume_a: Any, lower: Any) -> Value:
    """The matrix that `assume_a` makes of the elements that it reads."""
    match assume_a:
        case None | "gen" | "general" | "banded":
            return a
        case "diagonal":
            return ops.select(m.on_diagonal(a.shape), a, 0)
        case "sym" | "symmetric":
            return m.triangle(a, bool(lower)) + m.transposed(m.triangle(a, bool(lower), strict=True))
        case "her" | "hermitian":
            return m.hermitian(a, bool(lower))
    raise refusal(f"`assume_a={assume_a!r}` is not supported.", "Leave it out.")


def _solve(a: Value, b: Value, assume_a: Any, lower: Any, transposed: Any = False) -> TracedArray:
    if assume_a in ("pos", "positive definite"):
        return _cho_solve(_cholesky(a, lower), b, lower)
    if assume_a in ("upper triangular", "lower triangular"):
        return _solve_triangular(a, b, assume_a == "lower triangular", int(bool(transposed)))
    a = _structured(a, assume_a, lower)
    return new_array(solve_or_raise(m.transposed(a) if transposed else a, b))


@implements(scipy.linalg.solve)
def solve(
    a: Any,
    b: Any,
    lower: Any = False,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    assume_a: Any = None,
    transposed: Any = False,
) -> TracedArray:
    a, b = matrix_operands(check_finite, a, b)
    if transposed and a.dtype.kind == "c":
        raise NotImplementedError("the transposed system of a complex matrix")
    return _solve(a, b, assume_a, lower, transposed)


@implements(scipy.linalg.inv)
def inv(a: Any, overwrite_a: Any = False, check_finite: Any = True, *, assume_a: Any = None, lower: Any = False) -> Any:
    (a,) = matrix_operands(check_finite, a)
    return _solve(a, m.identity(*a.type), assume_a, lower)


def _with_factor(factor: Value, b: Value, substitute: Callable[..., Value], trans: Any = 0) -> TracedArray:
    """Apply `substitute(factor, b, transpose)` to stacks of one shape, for the system that `trans` names."""
    how, columns = _TRANSPOSITIONS[concrete(trans)], right_hand_sides(factor, b)
    factor = ops.broadcast_to(factor, columns.shape[:-1] + factor.shape[-1:])
    x = substitute(ops.conj(factor) if how == 2 else factor, columns, how != 0)
    return new_array(ops.reshape(x, x.shape[:-1]) if b.ndim == 1 else x)


@implements(scipy.linalg.solve_triangular)
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> TracedArray:
    a, b = matrix_operands(check_finite, a, b)
    return _solve_triangular(a, b, lower, trans, unit_diagonal)


def _solve_triangular(a: Value, b: Value, lower: Any, trans: Any, unit_diagonal: Any = False) -> TracedArray:
    if not unit_diagonal:
        check(linalg.has_zero_pivot(a), LinAlgError, "singular matrix")

    def substitute(a: Value, b: Value, transpose: bool) -> Value:
        return linalg.triangular_solve(a, b, bool(lower), transpose, bool(unit_diagonal))

    return _with_factor(a, b, substitute, trans)


@implements(scipy.linalg.solve_banded)
def solve_banded(
    l_and_u: Any, ab: Any, b: Any, overwrite_ab: Any = False, overwrite_b: Any = False, check_finite: Any = True
) -> TracedArray:
    (below, above), (bands, b) = as_shape(l_and_u), operands(check_finite, ab, b)
    if bands.ndim > 2 or b.ndim > 2 or bands.shape[-1] == 1:
        raise refusal("`solve_banded` is supported for one matrix of two rows or more.")
    if bands.shape != (below + above + 1, b.shape[0]):
        raise ValueError("the bands do not fit")
    x, singular = loops.solve_banded(bands, below, ops.reshape(b, (b.shape[0], b.size // b.shape[0])))
    check(singular, LinAlgError, "singular matrix")
    return new_array(ops.reshape(x, b.shape))


@implements(scipy.linalg.det)
def det(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    (a,) = matrix_operands(check_finite, a)
    return new_result(determinant(ops.convert(a, np.result_type(a.dtype, FLOAT64))))


@implements(scipy.linalg.pinv)
def pinv(a: Any, *, atol: Any = None, rtol: Any = None, return_rank: Any = False, check_finite: Any = True) -> Any:
    (a,) = matrix_operands(check_finite, a, square=False)
    real = dtypes.real_part(a.dtype)
    relative = as_array(max(a.shape[-2:]) * np.finfo(real).eps if rtol is None else rtol, real).value
    absolute = as_array(0 if atol is None else atol, real).value
    check((relative < 0) | (absolute < 0), ValueError, "the tolerances must not be negative")
    outer, inner, _, rank, failed = pseudoinverse_parts(a, relative, absolute)
    check(failed, LinAlgError, "SVD did not converge")
    inverse = new_array(linalg.pseudoinverse(a, m.matmul(outer, inner)))
    return (inverse, new_result(rank)) if return_rank else inverse


# Decompositions


def _cholesky(a: Value, lower: Any) -> Value:
    factor, failed = linalg.cholesky(a, bool(lower))
    check(failed, LinAlgError, "Matrix is not positive definite")
    return factor


@implements(scipy.linalg.cholesky)
def cholesky(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> TracedArray:
    return new_array(_cholesky(matrix_operands(check_finite, a)[0], lower))


@implements(scipy.linalg.cho_factor)
def cho_factor(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    """SciPy's version decides the type of the flag, and whether the unused triangle keeps its contents."""
    (a,) = matrix_operands(check_finite, a)
    sample, flag = scipy.linalg.cho_factor(np.broadcast_to(np.eye(2) + 1, (*a.shape[:-2], 2, 2)), concrete(lower))
    factor = _cholesky(a, lower)
    return new_array(factor + m.triangle(a, not lower, strict=True) if sample.all() else factor), flag


def _cho_solve(factor: Value, b: Value, lower: Any) -> TracedArray:
    def substitute(factor: Value, b: Value, _: bool) -> Value:
        for transpose in (not lower, bool(lower)):
            b = linalg.triangular_solve(ops.conj(factor) if transpose else factor, b, bool(lower), transpose)
        return b

    return _with_factor(factor, b, substitute)


@implements(scipy.linalg.cho_solve)
def cho_solve(c_and_lower: Any, b: Any, overwrite_b: Any = False, check_finite: Any = True) -> TracedArray:
    factor, flag = c_and_lower
    (lower,) = np.unique(concrete(flag, "The `lower` flag of a Cholesky factor"))
    factor, b = matrix_operands(check_finite, factor, b)
    return _cho_solve(factor, b, lower)


@implements(scipy.linalg.lu_factor)
def lu_factor(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return tuple(map(new_array, linalg.lu(*matrix_operands(check_finite, a, square=False))))


@implements(scipy.linalg.lu_solve)
def lu_solve(lu_and_piv: Any, b: Any, trans: Any = 0, overwrite_b: Any = False, check_finite: Any = True) -> Any:
    (factors, b), swaps = matrix_operands(False, lu_and_piv[0], b), as_array(lu_and_piv[1]).value
    require_finite(b, check_finite)
    if swaps.shape != factors.shape[:-1]:
        raise ValueError("the pivots do not fit the factors")
    order = linalg.permutation(swaps, factors.shape[-1])

    def substitute(factors: Value, b: Value, transpose: bool) -> Value:
        return linalg.lu_solve(factors, ops.broadcast_to(order, b.shape[:-1]), b, transpose)

    return _with_factor(factors, b, substitute, trans)


@implements(scipy.linalg.lu)
def lu(
    a: Any, permute_l: Any = False, overwrite_a: Any = False, check_finite: Any = True, p_indices: Any = False
) -> Any:
    (a,) = matrix_operands(check_finite, a, square=False)
    (factors, swaps), (rows, columns) = linalg.lu(a), a.shape[-2:]
    count, order = min(rows, columns), linalg.permutation(swaps, rows)
    lower = m.corner(factors, rows, count)
    lower = ops.select(m.on_diagonal(lower.shape), 1, m.triangle(lower, lower=True))
    upper = new_array(m.triangle(m.corner(factors, count, columns), lower=False))
    if permute_l:
        return new_array(m.place_rows(lower, order)), upper
    single = rows == columns == 1  # for which SciPy has other dtypes
    if p_indices:
        rearrangement = ops.convert(
            m.place_rows(ops.iota(order.shape, order.ndim - 1), order), int if single else INT32
        )
    else:
        rearrangement = m.identity((*order.shape, rows), a.dtype if single else dtypes.real_part(a.dtype))
        rearrangement = m.place_rows(rearrangement, order)
    return new_array(rearrangement), new_array(lower), upper


@implements(scipy.linalg.qr)
def qr(a: Any, overwrite_a: Any = False, *, mode: str = "full", pivoting: Any = False, check_finite: Any = True) -> Any:
    if pivoting or mode not in ("full", "r", "economic"):
        raise refusal('`qr` is supported without pivoting, in the modes "full", "economic" and "r".')
    (a,) = matrix_operands(check_finite, a, square=False)
    q, r = map(new_array, linalg.qr(a, "reduced" if mode == "economic" else "complete"))
    return (r,) if mode == "r" else (q, r)


@implements(scipy.linalg.svd)
def svd(
    a: Any, full_matrices: Any = True, compute_uv: Any = True, overwrite_a: Any = False, check_finite: Any = True
) -> Any:
    (a,) = matrix_operands(check_finite, a, square=False)
    values, *bases = map(new_array, decompositions.singular(a, compute_uv, full_matrices))
    return (bases[0], values, bases[1]) if bases else values


@implements(scipy.linalg.svdvals)
def svdvals(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> TracedArray:
    return svd(a, compute_uv=False, check_finite=check_finite)


def _generalised_eigen(a: Value, b: Value, lower: bool, vectors: bool) -> list[Value]:
    factor = _cholesky(b, lower) if lower else m.adjoint(_cholesky(b, lower))
    halfway = linalg.triangular_solve(factor, m.hermitian(a, lower), lower=True)
    standard = linalg.triangular_solve(factor, m.adjoint(halfway), lower=True)
    values, *bases = decompositions.symmetric_eigen(standard, lower, vectors)
    return [values, *(linalg.triangular_solve(ops.conj(factor), basis, True, transpose=True) for basis in bases)]


@implements(scipy.linalg.eigh)
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: Any = True,
    eigvals_only: Any = False,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    subset_by_index: Any = None,
    driver: Any = None,
) -> Any:
    ours = "evd" if b is None else "gvd"
    default = ours if b is not None and subset_by_index is None else None
    if (driver or default) != ours and not (eigvals_only and driver is None):
        cause = "The signs of the eigenvectors depend on the LAPACK driver, and this one is not available."
        raise refusal(cause, f'Pass `driver="{ours}"`, or use `np.linalg.eigh`.')
    a, *metric = matrix_operands(check_finite, *([a] if b is None else [a, b]))
    first, last = (0, a.shape[-1] - 1) if subset_by_index is None else as_shape(subset_by_index)
    if not 0 <= first <= last < a.shape[-1] or (driver and subset_by_index is not None):
        raise ValueError("this subset cannot be computed")
    solver: Any = _generalised_eigen if metric else decompositions.symmetric_eigen
    values, *bases = solver(a, *metric, bool(lower), not eigvals_only)
    values = new_array(ops.slice_axis(values, values.ndim - 1, first, last + 1))
    return (values, new_array(bases[0])) if bases else values


implements(scipy.linalg.eigvalsh)(lambda a, b=None, **options: eigh(a, b, eigvals_only=True, **options))


# Functions of matrices, and special matrices


@implements(scipy.linalg.expm)
def expm(A: Any) -> TracedArray:
    (a,) = matrix_operands(False, A)
    if a.shape[-1] == 1:
        return new_array(ops.exp(a))
    return new_array(ops.convert(loops.exponential(ops.convert(a, np.result_type(a.dtype, FLOAT64))), a.dtype))


@implements(scipy.linalg.norm)
def norm(a: Any, ord: Any = None, axis: Any = None, keepdims: Any = False, check_finite: Any = True) -> Any:
    x, order = as_array(a), concrete(ord, "The order of a norm")
    require_finite(x.value, check_finite)
    # SciPy hands a few cases to BLAS and LAPACK, which give a Python float.
    direct = x.size and x.dtype.char in "fdFD" and axis is None and not keepdims
    if direct and x.ndim == 1 and order in (None, 2):
        largest = ops.reduce(ops.abs_(ops.detach(x.value)), "max")
        scale = TracedScalar(ops.select((largest > 0) & m.is_finite(largest), largest, 1))  # against overflow
        return TracedScalar(ops.convert((norms.norm(x / scale) * scale).value, FLOAT64), float)
    result = norms.norm(x, order, axis, keepdims)
    if not (direct and x.ndim == 2 and order in (1, np.inf)):
        return result
    if x.layout is None:
        raise refusal("The type of this norm depends on a memory order that is not known.", "Use `np.linalg.norm`.")
    one_order = strides.is_c_contiguous(x.bounds, x.layout) != strides.is_f_contiguous(x.bounds, x.layout)
    return TracedScalar(ops.convert(result.value, FLOAT64), float) if one_order else result


@implements(scipy.linalg.block_diag)
def block_diag(*arrs: Any) -> TracedArray:
    blocks = [as_array(np.atleast_2d(as_array(block))) for block in arrs or ([],)]
    stack, dtype = np.broadcast_shapes(*(x.shape[:-2] for x in blocks)), np.result_type(*(x.dtype for x in blocks))
    result, row, column = ops.full((*stack, *(sum(x.shape[axis] for x in blocks) for axis in (-2, -1))), 0, dtype), 0, 0
    for block in blocks:
        spread = ops.broadcast_to(ops.convert(block.value, dtype), stack + block.shape[-2:])
        result = ops.update_slice(result, spread, [*[0] * len(stack), row, column])
        row, column = row + block.shape[-2], column + block.shape[-1]
    return new_array(result)


@implements(scipy.linalg.toeplitz)
def toeplitz(c: Any, r: Any = None) -> TracedArray:
    column = np.atleast_1d(as_array(c))
    row = column.conj() if r is None else np.atleast_1d(as_array(r))
    if column.ndim > 1 or row.ndim > 1:
        raise refusal("`toeplitz` is supported for one matrix at a time.")
    values, shape = as_array(np.concatenate([column[::-1], row[1:]])).value, (column.size, row.size)
    return new_array(ops.gather(values, [ops.iota(shape, 1) - ops.iota(shape, 0) + (column.size - 1)]))
