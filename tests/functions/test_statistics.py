"""Statistics of selections whose length depends on the data, their errors, and values that lie on boundaries."""

import numpy as np
import pytest
from oracle import assert_matches
from scipy import special

import numhlo

DATA = np.random.default_rng(0).normal(size=12)
WITH_NAN = np.where(np.arange(12) % 5 == 1, np.nan, DATA)

ON_SELECTIONS = {
    "moments": lambda y: (y.mean(), y.var(ddof=1), np.nanmean(y), np.nanstd(y), np.nansum(y), np.nancumsum(y)),
    "given mean": lambda y: np.var(y, mean=y / 2),
    "extrema": lambda y: (np.ptp(y), np.nanmax(y), y.argmin(), np.nanargmax(y)),
    "medians": lambda y: (np.median(y), np.nanmedian(y), np.nanpercentile(y, 30)),
    "percentile": lambda y: np.percentile(y, [25, 75]),
    "average": lambda y: np.average(y, weights=y * y),
    "covariance": lambda y: (np.cov(y), np.corrcoef(y, y * y)),
    "differences": lambda y: (np.diff(y), np.trapezoid(y, y * y), np.cumulative_sum(y, include_initial=True)),
    "closeness": lambda y: (np.allclose(y, y), np.array_equal(y, y), np.array_equal(y, DATA), np.nan_to_num(y)),
    "histogram": lambda y: (np.histogram(y, 3), np.histogram(y, 2, (0, 1), weights=y)),
    "bincount": lambda y: np.bincount((y > 0.5).astype(int)),
    "interp": lambda y: np.interp(DATA, np.sort(np.nan_to_num(y)), y),
    "methods": lambda y: (np.logaddexp.reduce(y), np.subtract.reduce(y), np.fmax.accumulate(y)),
    "logsumexp": lambda y: (special.logsumexp(y), special.erf(y)),
}


def by_mask(x, keep):
    return x[keep]


def by_slice(x, keep):
    return x[: keep.sum()]


@pytest.mark.parametrize(
    ("name", "select"), [*((name, by_mask) for name in ON_SELECTIONS), ("moments", by_slice), ("medians", by_slice)]
)
def test_run_time_lengths(name, select):
    function = ON_SELECTIONS[name]
    masks = DATA > 0, DATA > -9, DATA > 9, np.arange(12) == 3
    compiled = assert_matches(
        lambda x, keep: function(select(x, keep)), *[(x, m) for x in (DATA, WITH_NAN) for m in masks]
    )
    assert compiled.cache_info().compilations == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_on_the_edges_of_bins(dtype):
    def counts(x, top):
        return np.histogram(x, 100)[0], np.histogram(x, 30, (0.1, top))[0], np.histogram2d(x, x[::-1], 20)[0]

    assert_matches(counts, *[((np.arange(101) * step + 0.1).astype(dtype), 3.1) for step in (0.1, 0.01, 0.03, 0.7)])


def test_errors_that_depend_on_the_data():
    assert_matches(lambda x: np.nanargmax(x, 0), (np.array([[1, np.nan], [2, np.nan]]),))
    assert_matches(lambda x, q: np.percentile(x, q), (DATA, 50.0), (DATA, 101.0), (DATA, np.nan))
    assert_matches(lambda x: np.bincount(x, minlength=4), (np.array([3, 1]),), (np.array([-1, 1]),))
    assert_matches(lambda x, bins: np.digitize(x, bins), (DATA, DATA), (DATA, np.sort(DATA)))
    assert_matches(lambda x, at: np.add.reduceat(x, at), (DATA, np.array([0, 5])), (DATA, np.array([0, 12])))


@pytest.mark.parametrize("least", [0, 2])
def test_bincount_makes_room_for_large_values(least):
    calls = [(np.array([top, 0]),) for top in (1, 5, 0, 3000, 1)]
    assert_matches(lambda x: np.bincount(x, minlength=least), *calls)


def test_bincount_with_a_minlength_can_update_device_arrays():
    def add_counts(counts, labels):
        counts += np.bincount(labels, minlength=len(counts))

    counts = numhlo.to_device(np.ones(3, int))
    numhlo.compile(add_counts, strict=True)(counts, np.array([2, 0, 2]))
    assert counts.tolist() == [2, 1, 3]


@pytest.mark.filterwarnings("ignore::numhlo.FallbackWarning")
def test_results_of_an_unforeseen_dtype_come_from_numpy():
    assert_matches(lambda z: np.real_if_close(z) * 2, (np.array([1 + 0j]),), (np.array([1j]),), strict=False)


def test_special_functions_keep_their_digits_in_the_tails():
    def tails(x):
        tiny = 10.0**-x
        normal = special.ndtri(tiny), special.log_ndtr(-x), special.log_ndtr(x / 10), special.erfcx(x)
        gammas = special.gammainc(x, 3.0), special.gammaincc(3.0, x), special.gammainc(x * 99, x * 98)
        return (
            *normal,
            *gammas,
            special.betaln(1 / tiny, 2.5),
            special.expit(-x),
            special.logsumexp([0, -x[20]], b=[[1], [1e-30]], axis=1),
        )

    x = np.linspace(0.5, 200, 60)
    for want, got in zip(tails(x), numhlo.compile(tails, strict=True)(x), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-10)
