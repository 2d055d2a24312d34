"""The matrix decompositions of `np.linalg`, and the roots of a polynomial."""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from numhlo.functions.linalg import RESULTS, as_matrices, common_dtype, narrowed
from numhlo.ir import Value, dtypes, linalg, matrices, ops
from numhlo.ir.dtypes import FLOAT64
from numhlo.tracer.state import check, give_up_if
from numhlo.tracer.table import Either, implements
from numhlo.tracer.values import TracedArray, as_array, new_array

# Before NumPy 2.5, a real matrix whose eigenvalues are all real gives real results.
_EIG_MAY_BE_REAL = np.lib.NumpyVersion(np.__version__) < "2.5.0.dev0"


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: Any = False) -> TracedArray:
    x, dtype = as_matrices(a, square=True)
    factor, failed = linalg.cholesky(x, lower=not upper)
    check(failed, LinAlgError, "Matrix is not positive definite")
    return narrowed(factor, dtype)


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r", "raw"):
        raise ValueError(f"unknown mode {mode!r}")
    x, dtype = as_matrices(a)
    first, second = (narrowed(part, dtype) for part in linalg.qr(x, "reduced" if mode == "r" else mode))
    if mode == "raw":
        return first.mT, second
    return second if mode == "r" else RESULTS.QRResult(first, second)


def _hermitian_svd(a: Value, vectors: bool) -> list[Value]:
    values, *bases = symmetric_eigen(a, True, vectors)
    sizes, last = ops.abs_(values), values.ndim - 1
    places = ops.iota(sizes.shape, last)
    # Each value's place is the number of those that go before it: the larger ones, and the later of equal ones.
    others, own = matrices.per_column(sizes, ops.real(a)), matrices.per_row(sizes, ops.real(a))
    later = ops.iota(a.shape, last + 1) > ops.iota(a.shape, last)
    before = (others > own) | (~(others < own) & later)
    order = ops.reduce(ops.convert(before, places.dtype), "add", [last + 1])
    if not vectors:
        return [matrices.place_rows(sizes, order)]
    rows = matrices.transposed(bases[0])
    signed = ops.select(ops.broadcast(values < 0, rows.shape, range(last + 1)), -rows, rows)
    sizes, rows, signed = (matrices.place_rows(x, order) for x in (sizes, rows, signed))
    return [sizes, matrices.transposed(rows), ops.conj(signed)]


def _check_singular(a: Value, failed: Value, message: str) -> None:
    """NaN always fails, but what becomes of an infinity is up to the plain function's LAPACK."""
    give_up_if(failed & ~ops.any_(ops.is_nan(a)), LinAlgError, message)
    check(failed, LinAlgError, message)


def singular(a: Value, compute_uv: Any, full_matrices: Any) -> list[Value]:
    *results, failed = linalg.svd(a, "values" if not compute_uv else "complete" if full_matrices else "reduced")
    _check_singular(a, failed, "SVD did not converge")
    return results


@implements(np.linalg.svd)
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    x, dtype = as_matrices(a, square=bool(hermitian))
    parts = _hermitian_svd(x, bool(compute_uv)) if hermitian else singular(x, compute_uv, full_matrices)
    values, *bases = (narrowed(part, dtype) for part in parts)
    return RESULTS.SVDResult(bases[0], values, bases[1]) if bases else values


@implements(np.linalg.svdvals)
def svdvals(x: Any, /) -> TracedArray:
    return svd(x, compute_uv=False)


def symmetric_eigen(a: Value, lower: bool, vectors: bool) -> list[Value]:
    *results, failed = linalg.eigh(a, lower, vectors)
    # For a large matrix that is not finite, the plain function may raise or return NaN.
    report = check if a.shape[-1] <= linalg.PLAIN_ITERATION_LIMIT else give_up_if
    report(failed, LinAlgError, "Eigenvalues did not converge")
    return results


def _eigh(a: Any, triangle: str, vectors: bool) -> list[TracedArray]:
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f"unknown triangle {triangle!r}")
    x, dtype = as_matrices(a, square=True)
    return [narrowed(part, dtype) for part in symmetric_eigen(x, triangle.upper() == "L", vectors)]


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    return RESULTS.EighResult(*_eigh(a, UPLO, vectors=True))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> TracedArray:
    return _eigh(a, UPLO, vectors=False)[0]


def general_eigen(a: Value, vectors: bool) -> list[Value]:
    check(~matrices.all_finite(a), LinAlgError, "Array must not contain infs or NaNs")
    *results, failed = linalg.eig(a, vectors)
    check(failed, LinAlgError, "Eigenvalues did not converge")
    return results


def _has_imaginary_part(values: Value) -> Value:
    return ops.any_(ops.ne(ops.imag(values), 0))


def _eig(a: Any, vectors: bool) -> Any:
    x, dtype = as_matrices(a, square=True)
    parts = general_eigen(x, vectors)

    def result(values: list[Value]) -> Any:
        arrays = [narrowed(value, dtype) for value in values]
        return RESULTS.EigResult(*arrays) if vectors else arrays[0]

    if dtype.kind == "c" or not _EIG_MAY_BE_REAL:
        return result(parts)
    return Either(_has_imaginary_part(parts[0]), result(parts), result([ops.real(part) for part in parts]))


@implements(np.linalg.eig)
def eig(a: Any) -> Any:
    return _eig(a, vectors=True)


@implements(np.linalg.eigvals)
def eigvals(a: Any) -> Any:
    return _eig(a, vectors=False)


def _companion(coefficients: Value, first: Value, degree: Value) -> Value:
    """The companion matrix of the `degree + 1` coefficients from `first` on, in the corner of a matrix of zeros."""
    size = coefficients.size - 1
    shifted = ops.dynamic_slice(ops.pad(coefficients, [0], [size]), [first], [size + 1])
    leading = ops.reshape(ops.slice_axis(shifted, 0, 0, 1), ())
    top = -ops.slice_axis(shifted, 0, 1, size + 1) / ops.select(ops.eq(leading, 0), 1, leading)
    rows, columns = ops.iota((size, size), 0), ops.iota((size, size), 1)
    ones = ops.convert(ops.eq(rows, columns + 1) & (rows < degree), top.dtype)
    return ops.select(ops.eq(rows, 0), matrices.per_column(top, ones), ones)


@implements(np.roots)
def roots(p: Any) -> Any:
    """Leading zeros shorten the result, and trailing ones are roots at zero, which come last."""
    array = as_array(np.atleast_1d(as_array(p)))
    if array.ndim != 1:
        raise ValueError("the coefficients must form a vector")
    size = array.size - 1
    if size < 1:
        return new_array(ops.full((0,), 0, FLOAT64))
    dtype = common_dtype(array)
    coefficients, positions = ops.convert(array.value, dtype), ops.iota(array.shape)
    first = ops.reduce(ops.select(ops.ne(coefficients, 0), positions, size), "min")
    degree = ops.reduce(ops.select(ops.ne(coefficients, 0), positions, 0), "max") - first
    companion = ops.convert(_companion(coefficients, first, degree), np.result_type(dtype, FLOAT64))
    (values,) = general_eigen(companion, vectors=False)

    def result(found: Value, dtype: Any) -> TracedArray:
        return new_array(ops.convert(found, dtype), (ops.bounded(size - first, 0, size),))

    found: Any = result(values, np.result_type(dtype, dtypes.COMPLEX64))
    if dtype.kind != "c":
        found = Either(_has_imaginary_part(values), found, result(values, dtype))
    return found if dtype == FLOAT64 else Either(degree > 0, found, result(values, FLOAT64))
