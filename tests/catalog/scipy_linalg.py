import numpy as np
from scipy import linalg as la

from catalog.linalg import DOUBLES, dominant, matrix_case

ALL = (np.int32, np.float32, *DOUBLES)
STRUCTURES = ("gen", "sym", "her", "pos", "diagonal", "upper triangular", "lower triangular")


def solutions(a, b):
    structured = [la.solve(dominant(a), b, assume_a=structure) for structure in STRUCTURES]
    return la.solve(a, b[:, 0]), la.solve(a.real, b.real, transposed=True), structured


def substitutions(a, b):
    a = dominant(a)
    return la.solve_triangular(a, b), la.solve_triangular(a, b[:, 0], "C", True), la.solve_triangular(a, b, 1, 0, True)


def by_cholesky(a, b):
    return [la.cho_solve(la.cho_factor(dominant(a), lower), b) for lower in (False, True)]


def by_lu(a, b):
    return [la.lu_solve(la.lu_factor(a), b, trans) for trans in (0, 1, 2)]


def eigenpairs(a, b):
    return la.eigh(a, driver="evd"), la.eigh(a, dominant(b)), la.eigh(a, dominant(b), lower=False)


def banded(ab, b):
    return la.solve_banded((1, 2), ab, b), la.solve_banded((1, 1), ab[:3], b[:, 0]), la.solve_banded((0, 1), ab[:2], b)


def double_case(function, *shapes, **options):
    matrix_case(function, *shapes, dtypes=DOUBLES, **options)


double_case(la.solve, (3, 3), (3, 2), call=solutions)
matrix_case(la.solve_triangular, (3, 3), (3, 2), call=substitutions)
double_case(la.solve_banded, (4, 6), (6, 2), call=banded)
matrix_case(la.inv, (2, 3, 3))
matrix_case(la.det, (3, 3), dtypes=(np.int32, *DOUBLES))
double_case(la.pinv, (4, 2), call=lambda a: la.pinv(a, return_rank=True))
matrix_case(la.cholesky, (3, 3), call=lambda a: (la.cholesky(dominant(a)), la.cholesky(dominant(a), lower=True)))
double_case(la.cho_factor, (3, 3), call=lambda a: la.cho_factor(dominant(a)))
double_case(la.cho_solve, (3, 3), (3,), call=by_cholesky)
matrix_case(la.lu_factor, (4, 4), dtypes=ALL[1:])
double_case(la.lu_solve, (5, 5), (5, 2), call=by_lu)
double_case(la.lu, (2, 4, 3), call=lambda a: (la.lu(a), la.lu(a[0].T, True), la.lu(a[1], p_indices=True)))
double_case(la.qr, (3, 4), call=lambda a: (la.qr(a), la.qr(a.T, mode="economic"), la.qr(a.T, mode="r")))
double_case(la.svd, (3, 2), call=lambda a: la.svd(a, full_matrices=False))
matrix_case(la.svdvals, (3, 4))
double_case(la.eigh, (3, 3), (3, 3), call=eigenpairs)
matrix_case(la.eigvalsh, (4, 4), call=lambda a: (la.eigvalsh(a), la.eigvalsh(a, subset_by_index=[1, 2])))
matrix_case(la.expm, (2, 3, 3), call=lambda a: la.expm(a * np.array([1, 0.1], a.dtype)[:, None, None]), dtypes=ALL[1:])
matrix_case(la.norm, (3, 4), call=lambda a: (la.norm(a), la.norm(a[0]), la.norm(a, 1), la.norm(a[:, ::2], np.inf)))
matrix_case(la.block_diag, (2, 3), (2,), call=lambda a, b: la.block_diag(a, b, 1, a.T))
matrix_case(la.toeplitz, (3,), (4,), call=lambda c, r: (la.toeplitz(c), la.toeplitz(c, r)))
