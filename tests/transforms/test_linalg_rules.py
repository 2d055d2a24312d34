"""Derivatives of linear algebra where the textbook formulas divide by zero, and its batching rules."""

import numpy as np
import pytest
from numpy import linalg as la
from oracle import assert_close

import numhlo

RNG = np.random.default_rng(0)


def test_norms_are_flat_at_zero():
    def norms(x):
        return la.norm(x) + la.norm(x[0], 3) + la.norm(x, axis=1).sum() + la.norm(x, 2) + la.norm(x, "nuc")

    assert_close(np.zeros((2, 3)), numhlo.grad(norms)(np.zeros((2, 3))))


def test_determinant_of_a_singular_matrix_has_its_cofactors():
    gradient = numhlo.compile(numhlo.grad(la.det), strict=True)
    for (a, b), (c, d) in np.array([[[1, 2], [2, 4]], [[0, 1], [0, 2]], [[0, 0], [0, 0]]], float):
        assert_close(np.array([[d, -c], [-b, a]]), gradient(np.array([[a, b], [c, d]])))


def test_equal_singular_values_and_eigenvalues_do_no_harm():
    def by_svd(a):
        return la.pinv(a).sum() + la.lstsq(a, a[0])[0].sum() + la.svd(a)[1].sum() + la.eigh(a)[0].sum()

    def plainly(a):
        return la.inv(a).sum() + la.solve(a, a[0]).sum() + 2 * np.trace(a)

    assert_close(numhlo.grad(plainly)(np.eye(3)), numhlo.grad(by_svd)(np.eye(3)))


def test_reflectors_have_no_derivative():
    with pytest.raises(numhlo.TraceError, match="reflectors"):
        numhlo.grad(lambda a: la.qr(a, "raw")[1].sum())(np.eye(3))


@pytest.mark.parametrize("in_axes", [(0, 0), (None, 0), (0, None)])
def test_batching(in_axes):
    def work(a, b):
        spectra = la.svdvals(a), la.eigh(a)[1], la.qr(a)[0], la.cholesky(a @ a.T), la.pinv(a)
        return la.solve(a, b), la.det(a), np.fft.rfft2(b), *spectra

    stacks = RNG.normal(size=(3, 6, 6)), RNG.normal(size=(3, 6, 2))
    examples = [[x[0 if axis is None else i] for x, axis in zip(stacks, in_axes, strict=True)] for i in range(3)]
    want = tuple(np.stack(parts) for parts in zip(*(work(*example) for example in examples), strict=True))
    arguments = [x[0] if axis is None else x for x, axis in zip(stacks, in_axes, strict=True)]
    assert_close(want, numhlo.vmap(work, in_axes)(*arguments), slack=10)
