"""One program serves many sizes, and its padding never shows."""

import warnings

import numpy as np
import pytest
from oracle import assert_close, assert_matches

import numhlo
from numhlo import thresholds
from numhlo.api.sizing import Sizing

RNG = np.random.default_rng(0)
SIZES = [70, 71, 72, 100, 127, 65, 128, 90]


def smoothed(x):
    out = np.empty_like(x)
    for i in range(len(x)):
        out[i] = x[max(i - 1, 0) : i + 2].mean()
    return out, np.log(np.abs(x)).min(), x[-1] / len(x), np.median(x)


def in_place(a):
    a[1:] -= a[:-1] / 2
    a /= np.abs(a).max()


def from_an_int(n):
    grid = np.zeros((n, n + 1))
    grid[1:, 1:] = np.arange(n)
    return grid.T @ np.linspace(0, 1, n), np.eye(n)[-1]


def pairs(a, b):
    return np.sqrt(((a[:, None] - b[None]) ** 2).sum(-1)).argmin(1), np.concatenate([a, b]).T


CASES = {
    smoothed: lambda n: (RNG.normal(size=n),),
    in_place: lambda n: (RNG.normal(size=(n, 2 * n))[:, ::2].T,),
    from_an_int: lambda n: (n,),
    pairs: lambda n: (RNG.normal(size=(n, 3)), RNG.normal(size=(200 - n // 2, 3))),
}


@pytest.mark.parametrize("function", CASES)
def test_few_programs_serve_many_sizes(function):
    compiled = assert_matches(function, *map(CASES[function], SIZES), slack=100)
    assert compiled.cache_info().compilations <= 3


def test_sizes_of_zero_and_one_and_sizes_that_stop_matching():
    sizes = [(5, 5), (6, 6), (7, 7), (8, 8), (1, 8), (0, 0), (7, 9), (9, 1), (1, 1)]
    assert_matches(lambda a, b: (a + b).max(), *((np.ones(n), np.arange(m)) for n, m in sizes))


@pytest.mark.parametrize(
    "function",
    [np.fft.rfft, lambda x: x[1:-1], lambda x: x.reshape(2, -1), lambda x: x.flags.c_contiguous, lambda x: x.tolist()],
)
def test_a_function_that_needs_its_size_gets_it(function):
    assert_matches(function, *((RNG.normal(size=n),) for n in (20, 22, 24, 26, 28)), slack=10)


def test_a_write_through_a_reshape_reaches_the_caller():
    def f(a):
        a.reshape(-1)[::3] = 0

    assert_matches(f, *((np.ones((n, n + 1)),) for n in range(4, 9)))


def test_a_recursion_on_the_size():
    def total(x):
        return x[0] if len(x) == 1 else total(x[::2]) + total(x[1::2])

    assert_matches(total, *((np.arange(n),) for n in range(4, 9)))


def test_results_have_no_gaps():
    compiled = numhlo.compile(lambda a: a * 2)
    assert all(compiled(np.ones((n, n))).flags.c_contiguous for n in SIZES)


@pytest.mark.parametrize("place", [np.asarray, numhlo.to_device])
def test_gradients_and_examples(place):
    def loss(w, x):
        return (np.log(np.abs(x @ w)) / np.sqrt((x**2).sum(1))).mean()

    gradient, each, w = numhlo.grad(loss, (0, 1)), numhlo.vmap(loss, (0, None)), RNG.normal(size=3)
    before = [f.cache_info().compilations for f in (gradient, each)]  # The same code shares its programs.
    for n in SIZES:
        x = RNG.normal(size=(n, 3))
        by_w, by_x = map(np.asarray, gradient(place(w), place(x)))
        step, along = 1e-7, RNG.normal(size=x.shape)
        np.testing.assert_allclose(by_w, (x / ((x @ w) * np.sqrt((x**2).sum(1)))[:, None]).mean(0))
        slope = (loss(w, x + step * along) - loss(w, x - step * along)) / (2 * step)
        np.testing.assert_allclose((by_x * along).sum(), slope, rtol=1e-3)
        assert_close(
            np.array([loss(w, x), loss(2 * w, x)]), np.asarray(each(place(np.stack([w, 2 * w])), place(x))), 100
        )
    assert gradient.cache_info().compilations <= before[0] + 3 and each.cache_info().compilations <= before[1] + 3


@pytest.mark.earnings
def test_a_size_that_keeps_recurring_earns_its_own_program(monkeypatch):
    compiled, clock = numhlo.compile(lambda x: x.sum()), iter(range(10**6))
    monkeypatch.setattr("time.perf_counter", lambda: next(clock))
    for n in (*SIZES, *[80] * 50):
        assert compiled(np.ones(n)) == n
    assert compiled.cache_info().compilations == 4 and "earned" in compiled.explain(np.ones(80))


def test_a_function_that_always_compiles_goes_back_to_python(monkeypatch):
    monkeypatch.setattr(thresholds, "LIKELY_SPEED_UP", 0)
    monkeypatch.setattr(Sizing, "timed", lambda self, function, *args: function(*args))
    compiled = numhlo.compile(lambda x: sum(x.tolist()))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert all(compiled(np.ones(n)) == n for n in range(2, 40))
    assert compiled.cache_info().compilations < 20
    assert sum("needed a new program" in str(each.message) for each in caught) == 1
