"""`scipy.sparse.linalg`. SciPy factors a matrix, and a derivative comes from the equation."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from numhlo.api.transforming.custom_rules import custom_vjp
from numhlo.api.transforming.equations import change_of, derivative_order
from numhlo.libraries._calling import frozen, replaces, shaped_like
from numhlo.libraries.scipy_sparse import Sparse
from numhlo.staging.effects.callbacks import make_on_host
from numhlo.staging.values.objects import own_model
from numhlo.staging.values.stand_ins import StandIn


def _is_system(matrix: Any, b: Any) -> bool:
    if not scipy.sparse.issparse(matrix) or scipy.sparse.issparse(b) or matrix.shape[0] != matrix.shape[1]:
        return False
    return (
        np.ndim(b) in (1, 2)
        and len(b) == matrix.shape[0]
        and np.result_type(matrix.dtype, np.asarray(b).dtype).char in "dD"
    )


@own_model
def _call(name: str, function: Any, like: Any, *args: Any, **options: Any) -> Any:
    models = tuple(np.zeros(x.unpadded().bounds, x.dtype) if hasattr(x, "bounds") else x for x in like)
    return shaped_like(f"scipy.sparse.linalg.{name}", function, models, args, options, is_constant=True)


def _solved(matrix: Any, b: np.ndarray, **options: Any) -> Any:
    return (
        scipy.sparse.linalg.spsolve(
            matrix if matrix.format in ("csr", "csc") else matrix.tocsc(), b, **options
        ).reshape(b.shape),
    )


def _by_entries(values: Any, rows: Any, columns: Any, b: Any) -> Any:
    return _call("spsolve", _solved, (b,), scipy.sparse.coo_array((values, (rows, columns)), (len(b), len(b))), b)[0]


_direct = custom_vjp(_by_entries)


def _forward(values: Any, rows: Any, columns: Any, b: Any) -> Any:
    x = _direct(values, rows, columns, b)
    return x, (values, rows, columns, x)


def _backward(saved: Any, cotangent: Any) -> Any:
    values, rows, columns, x = saved
    adjoint = _direct(values, columns, rows, cotangent)
    products = -adjoint[rows] * x[columns]
    return products if x.ndim == 1 else products.sum(1), None, None, adjoint


_direct.defvjp(_forward, _backward)


def _with_derivatives(matrix: Any, b: Any) -> Any:
    """A small system is solved as a dense one, which every kind of derivative can pass through."""
    dtype = np.result_type(matrix.dtype, b.dtype)
    if len(b) <= 64 or dtype.kind == "c":
        return np.linalg.solve(matrix.toarray(), b)
    values, rows, columns = matrix.entries()
    return _direct(values.astype(dtype), rows, columns, b.astype(dtype))


@replaces(scipy.sparse.linalg.spsolve)
def _spsolve(A: Any, b: Any, permc_spec: Any = None) -> Any:
    if not _is_system(A, b):
        return NotImplemented
    b = np.asarray(b, np.result_type(A.dtype, np.asarray(b).dtype))
    x = (
        _with_derivatives(A, b)
        if derivative_order()
        else _call("spsolve", _solved, (b,), A, b, permc_spec=permc_spec)[0]
    )
    return x.ravel() if x.ndim == 2 and x.shape[1] == 1 else x


class Factors(StandIn):
    """Under a derivative, each solve factors the matrix again."""

    FIELDS = ("matrix", "made")
    stands_for = scipy.sparse.linalg.SuperLU
    matrix: Any
    made: Any

    @property
    def shape(self) -> Any:
        return self.matrix.shape

    def solve(self, rhs: Any, trans: Any = "N") -> Any:
        matrix, rhs = self.matrix, np.asarray(rhs)
        if len(rhs) != matrix.shape[0] or not np.can_cast(rhs.dtype, matrix.dtype):
            raise (
                ValueError("b is of incompatible size")
                if len(rhs) != matrix.shape[0]
                else TypeError("Cannot cast array data")
            )
        if derivative_order() or self.made is None:
            return _with_derivatives(matrix if trans == "N" else matrix.T if trans == "T" else matrix.T.conj(), rhs)
        return _call("splu", _solved_with, (rhs.astype(matrix.dtype),), self.made, rhs, trans)[0]


def _solved_with(factors: Any, rhs: np.ndarray, trans: str) -> Any:
    return (factors.solve(rhs, trans),)


def _factored(matrix: Any) -> Any:
    return scipy.sparse.linalg.splu(matrix.tocsc())


@own_model
def _factor(matrix: Sparse) -> Any:
    return make_on_host("scipy.sparse.linalg.splu", scipy.sparse.linalg.SuperLU, _factored, (matrix,), {}, None)


@replaces(scipy.sparse.linalg.splu)
def _splu(A: Any) -> Any:
    if not scipy.sparse.issparse(A) or A.dtype.char not in "dD":
        return NotImplemented
    return Factors(None, A.copy(), None if derivative_order() else _factor(A))


def _conjugate_gradients(A: Any, b: Any, x: Any, tolerance: Any, limit: Any) -> Any:
    residual, direction, earlier = b - A @ x, np.zeros_like(x), np.ones((), x.dtype)[()]
    for _ in range(limit):
        if np.linalg.norm(residual) < tolerance:
            return x, 0
        size = np.vdot(residual, residual)
        direction = direction * (size / earlier) + residual
        image = A @ direction
        step = size / np.vdot(direction, image)
        x, residual, earlier = x + step * direction, residual - step * image, size
    return x, limit


def _iterated(matrix: Any, name: str, b: np.ndarray, x0: Any, **options: Any) -> Any:
    x, info = getattr(scipy.sparse.linalg, name)(matrix, b, x0, **options)
    return x, int(info)


def _iterative(name: str, A: Any, b: Any, x0: Any, options: dict[str, Any]) -> Any:
    if not _is_system(A, b) or np.ndim(b) != 1 or options.get("callback") is not None:
        return NotImplemented
    b = np.asarray(b, np.result_type(A.dtype, np.asarray(b).dtype))
    if name == "cg" and all(key in ("rtol", "atol", "maxiter") for key in options) and not derivative_order():
        start, limit = np.zeros_like(b) if x0 is None else np.array(x0, b.dtype).ravel(), options.get("maxiter")
        tolerance = max(float(options.get("atol", 0.0)), float(options.get("rtol", 1e-5) * np.linalg.norm(b)))
        x, info = (
            _conjugate_gradients(A, b, start, tolerance, 10 * len(b) if limit is None else limit)
            if b.any()
            else (b.copy(), 0)
        )
    else:
        x, info = _call(name, _iterated, (b, 0), A, name, b, x0, **options)
    return frozen(x) + change_of(_with_derivatives(A, b)) if derivative_order() else x, info


@replaces(scipy.sparse.linalg.cg)
def _cg(A: Any, b: Any, x0: Any = None, **options: Any) -> Any:
    return _iterative("cg", A, b, x0, options)


@replaces(scipy.sparse.linalg.gmres)
def _gmres(A: Any, b: Any, x0: Any = None, **options: Any) -> Any:
    return _iterative("gmres", A, b, x0, options)


@replaces(scipy.sparse.linalg.bicgstab)
def _bicgstab(A: Any, b: Any, x0: Any = None, **options: Any) -> Any:
    return _iterative("bicgstab", A, b, x0, options)
