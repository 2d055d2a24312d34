"""Library calls in a kernel: NumPy's own routines for long rows, and the kernel's own code for short ones."""

import numpy as np
import pytest
from oracle import assert_matches

import numhlo

pytestmark = pytest.mark.engine("native")
RNG = np.random.default_rng(0)

CALLS = {
    "sort": lambda x: (np.sort(x), np.sort(x, 0, kind="stable"), np.sort(x[x != 2])),
    "argsort": lambda x: (np.argsort(x, kind="stable"), np.argsort(x, 0, kind="stable")),
    "median": lambda x: (np.median(x, 1), np.nanmedian(x), np.median(x[x == x]), np.nanmedian(x, 1)),
    "percentile": lambda x: np.nanpercentile(x.real, [0, 10, 33.3, 100], axis=1),
    "partition": lambda x: (np.partition(x, 3)[:, 3], np.sort(x.ravel()[np.argpartition(x, -5, None)[-5:]])),
    "unique": lambda x: (*np.unique(x, True, True, True), np.unique(x[x != 1])),
    "isin": lambda x: np.isin(x, x[0, ::2] + 1),
}


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "u1"])
@pytest.mark.parametrize("length", [7, 2000])
@pytest.mark.parametrize("name", CALLS)
def test_results(name, length, dtype):
    x = RNG.integers(0, 60, (3, length)).astype(dtype)
    if x.dtype.kind == "f":
        x[1, ::5] = np.nan
    assert_matches(CALLS[name], (x,))


def test_selection_does_not_sort():
    text = numhlo.compile(lambda x: (np.median(x), np.partition(x, 5))).explain(np.ones(5000))
    assert "`select`" in text and "`partition`" in text and "sort" not in text


def test_a_stable_sort_keeps_the_order_of_zeros():
    x = RNG.choice([0.0, -0.0, 1.0], 500)
    found = numhlo.compile(lambda x: np.sort(x, kind="stable"))(x)
    assert (np.signbit(found) == np.signbit(np.sort(x, kind="stable"))).all()


@pytest.mark.parametrize("pick", [np.sort, lambda x: np.partition(x, 40), lambda x: x[np.argpartition(x, 40)]])
def test_derivatives_follow_each_element(pick):
    x = RNG.normal(size=300)
    want = 2 * x * (x < np.sort(x)[40])
    loss = lambda x: (pick(x)[:40] ** 2).sum()  # noqa: E731
    np.testing.assert_allclose(numhlo.grad(loss)(x), want)
    np.testing.assert_allclose(numhlo.vmap(numhlo.grad(loss))(np.stack([x, x]))[1], want)
    np.testing.assert_allclose(numhlo.grad(np.median)(x).sum(), 1)


@pytest.mark.parametrize("dtype", ["f8", "c16", "f4"])
@pytest.mark.parametrize("size", [1, 3, 16, 40])
def test_linear_algebra_in_a_loop(size, dtype):
    def f(a, b):
        for _ in range(int(b[0].real > -9) * 2):
            b = np.linalg.solve(a, b) + np.linalg.cholesky(a @ a.conj().T) @ b / size
        return b, np.linalg.inv(np.stack([a, a.T])), np.linalg.det(a / size)

    a = (RNG.normal(size=(size, size)) + size * np.eye(size)[::-1] * 2).astype(dtype)
    assert_matches(f, (a, np.ones(size, dtype)), (a * 0, np.ones(size, dtype)), slack=100)


def test_windows_take_no_memory():
    f = lambda x: np.lib.stride_tricks.sliding_window_view(x, 500).mean(1)  # noqa: E731
    x = RNG.normal(size=20_000) + 5
    assert assert_matches(f, (x,)).lower(x).report().temporary_bytes <= 2 * x.nbytes


def test_tanh_in_single_precision():
    x = np.float32([*np.linspace(-10, 10, 401), -0.0, 1e-42, 1e30, -np.inf, np.nan])
    tanh = numhlo.compile(lambda x: np.tanh(x))
    got = np.concatenate([tanh(part) for part in np.split(x, 14)])
    np.testing.assert_allclose(got, np.tanh(x), 6e-7)
    assert np.nanmax(abs(got)) == 1 and np.signbit(got[401])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: x,
        np.sort,
        lambda x: (x * 3).astype(np.int16),
        lambda x: np.where(x > 0.3, np.nan, x),
        lambda x: np.where(np.arange(len(x)) % 9 == 0, x + 50, x),
    ],
)
def test_quantiles_of_a_long_row_are_exact_whatever_its_sample_shows(spoil):
    def quantiles(x):
        return np.nanmedian(x), np.nanquantile(x, [0, 0.01, 0.7, 1], method="lower"), np.median(x)

    x = spoil(np.random.default_rng(0).normal(size=18_000))
    np.testing.assert_equal(numhlo.compile(quantiles, strict=True)(x), quantiles(x))
