"""SciPy's errors, its long windows, and the promise that it stays optional."""

import subprocess
import sys

import numpy as np
import pytest
from oracle import assert_matches
from scipy import linalg, ndimage, signal

import numhlo

RNG = np.random.default_rng(0)


def test_scipy_is_not_imported_for_those_who_have_not():
    script = "import sys, numhlo.tracer.table as t; t.lookup(print); print([m for m in sys.modules if 'scipy.' in m])"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize(
    "function",
    [
        linalg.solve,
        linalg.solve_triangular,
        lambda a, b: linalg.solve_banded((1, 1), a, b),
        lambda a, b: linalg.solve(a, b, assume_a="lower triangular", transposed=True),
    ],
)
def test_singular_and_non_finite_systems_raise(function):
    a, b = RNG.normal(size=(3, 3)), np.ones(3)
    assert_matches(function, (a, b), (a * [1, 0, 1], b), (a, b * np.nan))


def test_eigenvectors_of_another_driver_are_refused():
    with pytest.raises(numhlo.TraceError, match="evd"):
        numhlo.compile(linalg.eigh, strict=True)(np.eye(3))


def test_exponential_of_large_zero_and_nan_matrices():
    skew = np.array([[0.0, 300.0], [-300.0, 0.0]])
    assert_matches(linalg.expm, (skew,), (skew * 0,), (skew * np.nan,))


def test_long_windows_are_loops():
    def filters(x, k):
        return signal.convolve2d(x, k, "same"), ndimage.correlate1d(x, k.ravel(), mode="mirror"), signal.convolve(x, x)

    assert_matches(filters, (RNG.normal(size=(20, 20)), RNG.normal(size=(10, 8))))


def test_wide_extremum_filters_stay_small():
    x = RNG.normal(size=1500)
    compiled = assert_matches(lambda x: ndimage.maximum_filter1d(x, 1001, mode="nearest", origin=7), (x,))
    assert len(list(compiled.lower(x).graph.walk())) < 150


def test_long_integer_convolutions_are_exact():
    small = RNG.integers(-9, 9, 6000)
    compiled = assert_matches(lambda x, y: signal.convolve(x, y, "same"), (small, small), (small, small << 40))
    assert "fft" in str(compiled.lower(small, small).graph)


def test_integer_images_truncate_as_in_scipy():
    flat = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None], (256, 4)).copy()
    assert_matches(lambda x: ndimage.gaussian_filter1d(x, 1.3), (flat,))
