"""Corners in which NumPy's result follows from how it happens to compute, and calls that it rejects."""

import operator

import numpy as np
import pytest
from oracle import assert_matches

import numhlo
from numhlo.ir import fourier, ops


def spelled(results):
    """Unlike a comparison, text tells the zeros apart."""
    return [repr(np.asarray(x).tolist()) for x in results]


def assert_same_signs(function, *args):
    got = assert_matches(function, args)(*args)
    with np.errstate(all="ignore"):
        assert spelled(got) == spelled(function(*args))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_power_is_a_root_only_where_numpys_is(dtype):
    def powers(x, half):
        results = []
        for p in (0.5, half, x.dtype.type(half), np.full(1, half, x.dtype), np.full(3, 0.5, x.dtype)):
            y = x.copy()
            y **= p
            results += [x**p, y, np.power(x, p), np.float_power(x, p), x[0] ** p, x[1] ** p, np.power(x[0], p)]
            results += [x[0, ...] ** p, x[0].item() ** 2.0]
        return results

    assert_same_signs(powers, np.array([-np.inf, -0.0, 4], dtype), 0.5)


def test_other_exponents_keep_signs():
    def powers(x, exponents):
        return [base**p for p in (*exponents, -1, -1.0, 0, 1.0, 2, 3.0, -0.5) for base in (x, x[0], x[1])]

    assert_same_signs(powers, np.array([-np.inf, -0.0, np.nan, 4]), (-1.0, 0.0, 1.0, 2.0, 3.0, -0.5))


def test_a_complex_array_takes_a_root():
    assert_same_signs(lambda z, p: (z**0.5, z**p), np.array([-4, -np.inf, complex(-9, -0.0)]), 0.5)


def test_an_exponent_of_a_half_has_a_derivative():
    slopes = numhlo.grad(lambda x: (x[:1] ** x[1]).sum())(np.array([4, 0.5]))
    np.testing.assert_allclose(slopes, [0.25, 2 * np.log(4)])


def test_a_sum_of_one_term_starts_from_zero():
    def sums(z, one):
        totals = z.sum(), z[0].sum(), z.sum(()), z.mean(), np.nansum(z), np.trace(z[None]), np.einsum("i->", z)
        return *totals, np.add.reduce(z, initial=None), z.cumsum(), np.add.reduceat(z, [0]), np.convolve(z, one)

    assert_same_signs(sums, np.array([-0.0]), np.ones(1))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.complex64])
def test_at_narrows_only_its_result(dtype):
    def update(x, tiny, near):
        results = x * 1e4, x * 1, x * 1, x * 1, x * 1
        np.multiply.at(results[0], [0, 1], np.array([1e-9, 1e-46]))
        np.multiply.at(results[1], [2], 1 / tiny)
        np.add.at(results[2], [0], -near)
        np.subtract.at(results[3], [0], near)
        np.add.at(results[4], [0, 0], 0.5)
        return results

    args = np.array([1, 6, 0], dtype), 1e-50, 1 - 1e-4 - 1e-9
    with np.errstate(all="ignore"):
        assert spelled(numhlo.compile(update, strict=True)(*args)) == spelled(update(*args))


@pytest.mark.parametrize("optimize", [False, True])
def test_einsum_gives_a_scalar_where_numpy_does(optimize):
    def products(s, v, m):
        calls = ("", s), (",", s, s), ("i,i", v, v), ("i,->", v, s), ("ij,ij", m, m), ("i,ij,j", v, m, v), ("ii", m)
        return [np.einsum(*call, optimize=optimize) for call in calls]

    assert_matches(products, (np.array(2.0), np.arange(5.0), np.ones((5, 5))))


def write_rows_under_a_mask(x):
    x[x > 0] = np.ones((1, 1))


def write_a_row_under_a_mask_of_rows(x):
    x.reshape(2, 1)[x > 0] = np.ones((1, 1))
    x[x > 0, ...] = np.ones((1, 1))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: abs(complex(x[0], x[1])),
        lambda x: abs(complex(x[0], np.inf)),
        lambda x: int(x[0] > 0) < range(3),
        lambda x: range(3) * float(x[0]),
        lambda x: int(x[0] > 0) == range(3),
        lambda x: x[0] < range(3),
        lambda x: np.fft.fftshift(x[0]),
        lambda x: np.fft.ifftshift(x[0, ...]),
        lambda x: np.mean(x[0], 0),
        lambda x: np.var(x[0, ...], -1),
        lambda x: np.nan_to_num(x[0], copy=False),
        lambda x: np.poly(x[0]),
        lambda x: x[None].sum(True),
        lambda x: np.zeros((2, True)),
        lambda x: np.concatenate([x, x], 0.0),
        lambda x: np.argmax(x[None], 0, out=x),
        lambda x: np.round(x, 1, out=np.zeros(2, int)),
        lambda x: x.fill(x[:1]),
        lambda x: operator.setitem(x, slice(None), [[1, 2]]),
        write_rows_under_a_mask,
        write_a_row_under_a_mask_of_rows,
    ],
)
def test_calls_raise_when_numpys_do(function):
    assert_matches(function, (np.full(2, 1.5e308),))


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 300_000), (np.complex64, 300_000), (np.float64, 300_000)])
def test_long_segments_are_summed_accurately(dtype, size):
    x = np.full(size, 0.1, dtype)
    got = numhlo.compile(lambda x: np.add.reduceat(x, [0, 7]), strict=True)(x)
    np.testing.assert_allclose(got, np.array([7, size - 7]) * x[0].item(), rtol=4 * np.finfo(dtype).eps)


def test_long_segments_keep_infinities_and_derivatives():
    x = np.arange(400.0)
    slopes = numhlo.grad(lambda x: np.add.reduceat(x, [1, 300]) @ np.array([2, 3]))(x)
    assert slopes.tolist() == [0] + [2] * 299 + [3] * 100
    x[[5, 350]] = np.inf, np.nan
    assert_matches(lambda x: np.add.reduceat(x, [0, 100, 300]), (x,))


def test_a_long_convolution_does_not_drift():
    x, taps = np.ones(22_000, np.float32), np.full(20_000, 0.1, np.float32)
    got = numhlo.compile(lambda x, taps: np.convolve(x, taps, "valid"), strict=True)(x, taps)
    np.testing.assert_allclose(got, taps.sum(dtype=float), rtol=1e-6)


@pytest.mark.parametrize("sizes", [(6,), (5,), (1,), (4, 6), (3, 5), (2, 3, 2)])
def test_an_inverse_real_transform_is_given_only_hermitian_spectra(sizes, monkeypatch):
    """A GPU's transform relies on it. Each one is swapped for a stand-in that returns NaN unless that holds."""

    axes, emit = tuple(range(-len(sizes), 0)), ops.emit

    def strict_emit(op, *inputs, **params):
        result = emit(op, *inputs, **params)
        if op is not fourier.FFT or not (params["inverse"] and params["real"]):
            return result
        checked.append(params["sizes"])
        again = emit(op, result, **{**params, "inverse": False})
        return ops.select(ops.reduce(ops.abs_(ops.detach(again - inputs[0])), "max") < 1e-9, result, np.nan)

    checked = []
    monkeypatch.setattr(ops, "emit", strict_emit)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, *sizes))
    weights = rng.normal(size=(2, *sizes[:-1], sizes[-1] // 2 + 1, 2)) @ [1, 1j]
    assert_matches(lambda z: (np.fft.irfftn(z, sizes, axes), np.fft.hfft(z, sizes[-1])), (weights,))

    def linear(x):
        return (np.fft.rfftn(x, sizes, axes) * weights).real.sum()

    want = [linear(unit) for unit in np.eye(x.size).reshape(-1, *x.shape)]
    np.testing.assert_allclose(numhlo.grad(linear)(x).ravel(), want, atol=1e-9)
    assert len(checked) >= 3
