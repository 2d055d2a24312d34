"""The standard's linear algebra extension."""

# ruff: noqa: I001

from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import (
    cholesky, cross, det, diagonal, eigh, eigvalsh, inv, matmul, matrix_norm, matrix_power, matrix_rank,
    matrix_transpose, outer, qr, slogdet, solve, svd, svdvals, tensordot, trace, vecdot, vector_norm,
)  # fmt: skip

__all__ = [
    "cholesky", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv", "matmul", "matrix_norm",
    "matrix_power", "matrix_rank", "matrix_transpose", "outer", "pinv", "qr", "slogdet", "solve", "svd", "svdvals",
    "tensordot", "trace", "vecdot", "vector_norm",
]  # fmt: skip


class EigResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


def _as_complex(x: Any) -> Any:
    return x.astype(np.result_type(x.dtype, np.complex64), copy=False)


def eig(x: Any, /) -> EigResult:
    """Complex even where every eigenvalue is real."""
    values, vectors = np.linalg.eig(x)
    return EigResult(_as_complex(values), _as_complex(vectors))


def eigvals(x: Any, /) -> Any:
    """Complex even where every eigenvalue is real."""
    return _as_complex(np.linalg.eigvals(x))


def pinv(x: Any, /, *, rtol: Any = None) -> Any:
    return np.linalg.pinv(x, rtol=rtol)  # NumPy takes the standard's default only when given None
