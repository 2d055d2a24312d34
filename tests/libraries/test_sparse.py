"""Sparse matrices and their solvers."""

import numpy as np
import pytest
import scipy.linalg
from scipy import sparse
from scipy.sparse import linalg
from scipy_checks import assert_gradient, assert_same, assert_same_error

import numhlo
from numhlo.libraries.scipy_sparse import CLASSES

RNG = np.random.default_rng(0)
DENSE = RNG.random((5, 4)) * (RNG.random((5, 4)) < 0.5)
every_class = pytest.mark.parametrize("cls", CLASSES.values(), ids=lambda cls: cls.__name__)


@every_class
def test_arithmetic_with_dense_operands(cls):
    def products(a, x):
        scaled = (2 * a - a / 4).toarray(), (-a.T).toarray(), a.sum(), a.diagonal()
        return a @ x[0], a @ x.T, x @ a.T, a.T.dot(a @ x[1]), *scaled

    assert_same(products, cls(DENSE), RNG.random((3, 4)), atol=1e-15)
    assert_same_error(lambda a, x: a @ x, cls(DENSE), np.ones(5))
    matrix = cls(DENSE)
    assert_gradient(lambda x: ((matrix * x[0]) @ x) @ (matrix @ x), [1, 2, 3, 4])


@every_class
def test_a_matrix_is_read_anew_and_can_be_returned(cls):
    matrix = cls(DENSE)
    compiled = numhlo.compile(lambda k: (k * matrix + matrix).T, strict=True)
    for _ in range(2):
        got, want = compiled(2.0), (2.0 * matrix + matrix).T
        assert type(got) is type(want)
        np.testing.assert_allclose(got.toarray(), want.toarray())
        matrix.data *= 3


def _operator(k):
    return sparse.diags([-k[1:-1], k[:-1] + k[1:], -k[1:-1]], [-1, 0, 1]) + 0.1 * sparse.eye(len(k) - 1)


SOLVERS = {
    "spsolve": lambda a, b: linalg.spsolve(a.tocsr(), b),
    "splu": lambda a, b: linalg.splu(a.tocsc()).solve(b),
    "cg": lambda a, b: linalg.cg(a, b, rtol=1e-13)[0],
    "gmres": lambda a, b: linalg.gmres(a, b, rtol=1e-13, restart=80)[0],
    "bicgstab": lambda a, b: linalg.bicgstab(a, b, rtol=1e-13)[0],
}


@pytest.mark.parametrize("size", [6, 70])
@pytest.mark.parametrize("name", SOLVERS)
def test_a_solve_of_an_assembled_matrix(name, size):
    def field(p):
        k = 1 + p[0] * np.linspace(0, 1, size + 1)
        return SOLVERS[name](_operator(k), np.cos(p[1] * np.arange(size)))

    assert_same(field, np.array([0.5, 0.1]), rtol=1e-8)
    assert_gradient(lambda p: np.sum(field(p) ** 2), [0.5, 0.1])


def test_triples_add_up_and_factors_serve_a_loop():
    rows, columns = np.array([0, 1, 2, 0, 0]), np.array([0, 1, 2, 2, 0])

    def march(values):
        factors, u = linalg.splu(sparse.coo_matrix((values, (rows, columns)), shape=(3, 3)).tocsc()), np.ones(3)
        for _ in range(20):
            u = factors.solve(u) + 1
        return u.sum()

    assert_same(march, np.arange(2.0, 7))
    assert_gradient(march, np.arange(2.0, 7))
    assert_same_error(march, np.zeros(5))


def test_solve_banded():
    bands = RNG.random((4, 6)) + [[0], [3], [0], [0]]
    assert_same(lambda ab: scipy.linalg.solve_banded((2, 1), ab, np.arange(6.0)), bands)
    assert_gradient(lambda ab: scipy.linalg.solve_banded((2, 1), ab, np.arange(6.0)).sum(), bands)


@pytest.mark.filterwarnings("ignore::numhlo.FallbackWarning")
@pytest.mark.parametrize("dtypes", ["??", "bb", "dB"])
def test_sums_keep_scipys_arithmetic(dtypes):
    def product(a, b):
        return (a + b) @ np.ones(3), (a - b.T * 2) @ np.ones(3)

    a, b = (sparse.csr_array((100 * np.eye(3)).astype(dtype)) for dtype in dtypes)
    np.testing.assert_array_equal(numhlo.compile(product)(a, b), product(a, b))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_diagonals_of_integers():
    assert_same(lambda x: sparse.diags([-1, 2, -1], [-1, 0, 1], shape=(4, 4)).tocsr() @ x, np.arange(4.0) ** 2)
    assert_same(lambda x: sparse.diags([0.0, 1.0]).tocsr() @ x, np.array([np.inf, 1]))
