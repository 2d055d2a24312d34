"""Results that must equal NumPy's to the bit, which the oracle's tolerance would not notice."""

import numpy as np
import pytest
from oracle import assert_matches

import numhlo

EDGES = np.array([0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 7.3, 1e30, -1e30, np.inf, -np.inf, np.nan])


def assert_identical(function, *args):
    with np.errstate(all="ignore"):
        wanted = function(*args)
    for place, (want, got) in enumerate(zip(wanted, numhlo.compile(function, strict=True)(*args), strict=True)):
        np.testing.assert_array_equal(got, want, f"result {place}", strict=True)
        numbers = ~np.isnan(want)
        np.testing.assert_array_equal(np.signbit(got)[numbers], np.signbit(want)[numbers], f"signs of result {place}")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_algebra_is_not_rewritten(dtype):
    def formulas(x, y, scale):
        quotients = x / 3.0, x / scale, x / y / 7, x / np.sqrt(y), x / x
        return *quotients, (x + 1e9) - 1e9, x * 0.1 * 0.3, np.sqrt(x * x), x + 0.0, x * 0.0, 0.0 - x, x - x, x - 0.0

    rng = np.random.default_rng(0)
    x = np.concatenate([EDGES, rng.normal(size=500)]).astype(dtype)
    assert_identical(formulas, x, rng.uniform(1, 9, x.size).astype(dtype), 0.7)


def test_grids_hit_the_same_points():
    """A fused multiply-add would miss the zero in the middle."""
    assert_identical(lambda end: (np.linspace(-end, end, 2001), np.arange(-end, end, 0.1)), 1.0)


def test_parallel_vectors_have_no_cross_product():
    vectors = np.random.default_rng(0).normal(size=(50, 3))
    assert_identical(lambda a, b: [np.cross(a, b)], vectors, vectors * 2)


def test_narrowing_casts_round():
    def round_trips(x):
        half = x.astype(np.float32).astype(np.float16)
        return x.astype(np.float32).astype(np.float64), half.astype(np.float32), half * half / half, (half + 9) - 9

    assert_identical(round_trips, np.random.default_rng(0).normal(size=200) * 200)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_every_pair_of_edge_values(dtype):
    def results(a, b):
        divisions = a // b, a % b, np.fmod(a, b), a / b
        return *divisions, np.copysign(a, b), np.nextafter(a, b + 0.25), np.heaviside(a, b), *np.modf(a), np.trunc(a)

    with np.errstate(over="ignore"):
        assert_identical(results, EDGES.astype(dtype)[:, None], EDGES.astype(dtype))


def test_transcendental_functions_at_edge_values():
    def results(a, b):
        unary = np.tanh, np.sinh, np.cosh, np.expm1, np.log1p, np.arcsinh, np.arccosh, np.arctan, np.cbrt, np.exp2
        return [f(a) for f in unary], a**b, np.arctan2(a, b), np.hypot(a, b), np.logaddexp(a, b)

    assert_matches(results, *[(EDGES.astype(dtype)[:, None], EDGES.astype(dtype)) for dtype in "fd"])


def test_the_sign_of_zero_picks_the_side_of_a_branch_cut():
    def results(z):
        inverses = np.arcsin, np.arccos, np.arctan, np.arcsinh, np.arccosh, np.arctanh
        return [f(z) for f in (np.sqrt, np.log, np.log1p, np.angle, *inverses)], z**0.5, z**0.3

    pairs = [(size, zero) for size in (-3, -0.5, 0.5, 3) for zero in (0.0, -0.0)]
    assert_matches(results, (np.array([complex(*pair[::step]) for pair in pairs for step in (1, -1)]),))


def test_exact_powers_have_whole_logarithms():
    def results(twos, tens, k):
        return np.log2(twos), np.log10(tens), np.exp2(k), np.ldexp(1.5, k * 9), *np.frexp(twos * 3), np.spacing(-twos)

    k = np.arange(-113, 120)
    assert_identical(results, 2.0 ** (k * 8), np.array([float(f"1e{n}") for n in 2 * k]), k)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nan_survives_large_reductions(dtype):
    def extrema(x):
        reduced = x.max(), x.min(), x.max(0), x.min(1), np.abs(x - 1).max(1), np.nanmax(x, 1), x.argmax(), x.argmin(0)
        return *reduced, np.maximum.accumulate(x, 1), np.maximum(x, 0.5), np.minimum(x, 0.5).max(1)

    x = np.random.default_rng(0).normal(size=(600, 700)).astype(dtype)
    x[0, 0] = x[300, 351] = x[-1, -1] = np.nan
    x[7] = -np.inf
    assert_identical(extrema, x)


def test_nan_survives_extrema_inside_large_sums():
    x = np.random.default_rng(0).normal(size=(300, 300)).astype(np.float32)
    x[3, 5] = np.nan
    assert_matches(lambda x: (np.maximum(x, 0).sum(), np.clip(x * 2, 0, 1).mean(1)), (x,))


def test_large_float32_sums_are_accurate():
    x = np.random.default_rng(0).uniform(1, 2, 3_000_000).astype(np.float32)
    assert_matches(lambda x: (x.sum(), x.mean(), x.var()), (x,))


def test_only_arrays_take_a_square_root_for_a_half_power():
    assert_identical(lambda x: (x**0.5, np.float_power(x, 0.5), np.array([each**0.5 for each in x])), EDGES[[1, 4, 11]])


def test_limits_and_shifts_of_other_types():
    def results(large, x, shift):
        clipped = np.clip(large, 0, 2**64 - 1), np.clip(large, 2, 2**70), np.clip(large, 0, int(shift))
        return *clipped, np.roll(x, 1.5), np.roll(x, shift)

    assert_identical(results, np.array([1, 2**63 + 5], np.uint64), np.arange(300), np.uint8(7))
