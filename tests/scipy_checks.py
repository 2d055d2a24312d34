"""Comparisons with a library's own results, and with finite differences."""

import warnings

import numpy as np
import pytest

import numhlo


def assert_same(function, *args, rtol=1e-10, atol=0.0):
    """The tolerance is relative, so that a tail counts as much as the middle."""

    def compare(want, got):
        assert type(got) is type(want)
        if isinstance(want, (tuple, list)):
            for pair in zip(want, got, strict=True):
                compare(*pair)
        elif want is None or isinstance(want, str):
            assert got == want
        else:
            np.testing.assert_allclose(got, want, rtol, atol, strict=True)

    compiled = numhlo.compile(function, strict=True)
    with np.errstate(all="ignore"):
        compare(function(*args), compiled(*args))
    return compiled


def assert_same_error(function, *args):
    with pytest.raises(Exception) as plain:
        function(*args)
    with pytest.raises(plain.type) as compiled:
        numhlo.compile(function, strict=True)(*args)
    assert not isinstance(compiled.value, numhlo.NumhloError)


def assert_gradient(function, x, rtol=1e-5, step=1e-5):
    x = np.array(x, float)
    nudges = step * np.eye(x.size).reshape(-1, *x.shape)
    want = np.reshape([(function(x + h) - function(x - h)) / (2 * step) for h in nudges], x.shape)
    with warnings.catch_warnings(action="ignore", category=numhlo.RecompilationWarning):  # Cases share their code.
        got = numhlo.grad(function)(x)
    np.testing.assert_allclose(got, want, rtol, rtol * np.abs(want).max())


def assert_hessian(function, x, rtol=1e-4):
    x, gradient = np.array(x, float), numhlo.grad(function)
    want = [(gradient(x + h) - gradient(x - h)) / 2e-5 for h in 1e-5 * np.eye(x.size)]
    np.testing.assert_allclose(numhlo.hessian(function)(x), want, rtol, rtol * np.abs(want).max())
