import numpy as np
from numpy import linalg as la

from catalog import case

DOUBLES = (np.float64, np.complex128)
DTYPES = (np.int32, np.float32, *DOUBLES)


def matrix_case(function, *shapes, dtypes=DTYPES, **options):
    """Where NaN spreads to in a factorisation depends on the BLAS, so edge values have tests of their own."""
    case(function, *shapes, dtypes=dtypes, edges=False, slack=10, **options)


def dominant(a):
    """A matrix that is far from singular, and positive definite if one triangle is read."""
    return a + 20 * np.eye(a.shape[-1], dtype=a.dtype)


def spectra(a):
    """The first columns of a complete basis are the only ones that the matrix determines."""
    u, s, vh = la.svd(a)
    return la.svd(a, full_matrices=False), la.svd(a.mT, full_matrices=False), u[..., :2], u @ u.conj().mT, s, vh


def factorisations(a):
    q, r = la.qr(a, "complete")
    return la.qr(a), la.qr(a.mT), la.qr(a, mode="r"), q[..., :2], q @ q.conj().mT, r


def norms(x):
    vectors = [la.norm(x, order, axis=1) for order in (None, 1, 3, -1.5, np.inf, -np.inf, 0)]
    return la.norm(x), la.norm(x, keepdims=True), la.norm(x[0], 2, 0, True), vectors


def matrix_norms(x):
    return [la.matrix_norm(x, ord=order) for order in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)]


matrix_case(la.cholesky, (2, 3, 3), call=lambda a: (la.cholesky(dominant(a)), la.cholesky(dominant(a), upper=True)))
matrix_case(la.solve, (2, 3, 3), (3, 2), call=lambda a, b: (la.solve(a, b), la.solve(a, b[:, 0]), la.solve(a[0], a)))
matrix_case(la.inv, (6, 6))
matrix_case(la.det, (2, 3, 3), call=lambda a: (la.det(a), la.det(a[0])))
matrix_case(la.slogdet, (2, 3, 3))
matrix_case(la.tensorsolve, (2, 4, 2), (4,), call=lambda a, b: la.tensorsolve(a, b, axes=(0, 2)))
matrix_case(la.tensorinv, (4, 2, 2), call=lambda a: la.tensorinv(a, ind=1))
matrix_case(la.matrix_power, (3, 3), call=lambda a: [la.matrix_power(a, n) for n in (0, 1, 5, -2)])
matrix_case(la.lstsq, (5, 3), (5, 2), call=lambda a, b: (la.lstsq(a, b), la.lstsq(a.T, b[:3, 0], rcond=-1)))
matrix_case(la.pinv, (2, 4, 3), call=lambda a: (la.pinv(a), la.pinv(a[0].T, rtol=1e-6), la.pinv(a[0, :3], None, True)))
matrix_case(la.qr, (2, 4, 2), call=factorisations)
matrix_case(la.qr, (4, 3), call=lambda a: (la.qr(a, "raw"), la.qr(a, "complete")), dtypes=DOUBLES, smooth=False)
matrix_case(la.svd, (2, 3, 2), call=spectra, dtypes=(np.float32, *DOUBLES))
matrix_case(la.svd, (4, 4), call=lambda a: (la.svd(a, hermitian=True), la.svd(a, True, False, True)), dtypes=DOUBLES)
matrix_case(la.svdvals, (2, 3, 4))
matrix_case(la.eigh, (2, 3, 3), call=lambda a: (la.eigh(a), la.eigh(a, "U")), dtypes=(np.float32, *DOUBLES))
matrix_case(la.eigvalsh, (2, 3, 3), call=lambda a: (la.eigvalsh(a), la.eigvalsh(a, UPLO="u")))
matrix_case(la.eig, (2, 4, 4), dtypes=(np.float32, *DOUBLES))
matrix_case(la.eigvals, (4, 4))
matrix_case(np.roots, (5,))
matrix_case(la.cond, (2, 3, 3), call=lambda a: [la.cond(a, p) for p in (None, -2, 1, "nuc")], dtypes=DOUBLES)
matrix_case(la.matrix_rank, (2, 4, 3), call=lambda a: [la.matrix_rank(x) for x in (a, a[0, :, [0, 0, 1]], a[0, 0])])
matrix_case(
    la.matrix_rank, (3, 3), call=lambda a: (la.matrix_rank(a, 2.0), la.matrix_rank(a, hermitian=True, rtol=0.5))
)
matrix_case(la.matrix_norm, (2, 3, 2), call=matrix_norms, dtypes=DOUBLES)
matrix_case(la.norm, (3, 2, 4), call=lambda x: (la.norm(x, 2, (2, 0), True), la.norm(x, 1, (2, 0)), la.norm(x[0], 2)))
case(la.norm, (3, 5), call=norms, dtypes=(np.int8, np.float32, *DOUBLES))
case(
    la.vector_norm, (2, 3, 4), call=lambda x: (la.vector_norm(x), la.vector_norm(x, axis=(2, 0), keepdims=True, ord=1))
)
matrix_case(la.multi_dot, (3,), (3, 4), call=lambda v, a: (la.multi_dot([v, a, a.T, v]), la.multi_dot((a, a.T, a))))
matrix_case(la.matmul, (2, 3), (3, 2))
matrix_case(la.outer, (3,), (4,))
matrix_case(la.tensordot, (2, 3), (3, 2), call=lambda a, b: la.tensordot(a, b, axes=1))
matrix_case(la.diagonal, (2, 3, 4), call=lambda a: la.diagonal(a, offset=1))
matrix_case(la.trace, (2, 3, 4), call=lambda a: la.trace(a, offset=-1))
matrix_case(la.matrix_transpose, (2, 3, 4))
matrix_case(la.cross, (2, 3), (3,))
matrix_case(la.vecdot, (2, 3), (3,))
