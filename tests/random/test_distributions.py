"""Each distribution against SciPy's, and its compiled draws against the plain ones."""

import inspect

import numpy as np
import pytest
from oracle import assert_close, assert_matches
from scipy import stats

from numhlo.random import Generator

DRAWS = 20_000
SIGNIFICANCE = 1e-4
CONTINUOUS = [
    ("random", (), stats.uniform()),
    ("uniform", (-2, 3), stats.uniform(-2, 5)),
    ("standard_normal", (), stats.norm()),
    ("normal", (1, 2.5), stats.norm(1, 2.5)),
    ("lognormal", (0.5, 0.7), stats.lognorm(0.7, scale=np.exp(0.5))),
    ("standard_exponential", (), stats.expon()),
    ("exponential", (3.0,), stats.expon(scale=3)),
    ("laplace", (1, 2), stats.laplace(1, 2)),
    ("logistic", (1, 2), stats.logistic(1, 2)),
    ("gumbel", (1, 2), stats.gumbel_r(1, 2)),
    ("standard_cauchy", (), stats.cauchy()),
    ("pareto", (2.5,), stats.lomax(2.5)),
    ("power", (2.5,), stats.powerlaw(2.5)),
    ("rayleigh", (2,), stats.rayleigh(scale=2)),
    ("weibull", (1.5,), stats.weibull_min(1.5)),
    ("triangular", (1, 2, 5), stats.triang(0.25, 1, 4)),
    ("wald", (2, 3), stats.invgauss(2 / 3, scale=3)),
    *(("vonmises", (0, kappa), stats.vonmises(kappa)) for kappa in (0.3, 0.6, 400)),
    *(("standard_gamma", (a,), stats.gamma(a)) for a in (0.05, 1, 1e6)),
    ("gamma", (2.5, 3), stats.gamma(2.5, scale=3)),
    *(("beta", pair, stats.beta(*pair)) for pair in ((0.3, 0.6), (5, 2))),
    ("chisquare", (3,), stats.chi2(3)),
    ("noncentral_chisquare", (3, 2), stats.ncx2(3, 2)),
    ("f", (3, 7), stats.f(3, 7)),
    ("noncentral_f", (3, 7, 2), stats.ncf(3, 7, 2)),
    ("standard_t", (2.5,), stats.t(2.5)),
]
DISCRETE = [
    ("integers", (-3, 8), stats.randint(-3, 8)),
    ("choice", (7,), stats.randint(0, 7)),
    *(("poisson", (lam,), stats.poisson(lam)) for lam in (0.05, 11.5, 12, 300, 1e9)),
    *(("binomial", pair, stats.binom(*pair)) for pair in ((1, 0.3), (20, 0.9), (25, 0.5), (10**9, 0.7), (10**9, 1e-9))),
    ("geometric", (0.2,), stats.geom(0.2)),
    ("negative_binomial", (3.5, 0.3), stats.nbinom(3.5, 0.3)),
    *(("hypergeometric", (a, b, n), stats.hypergeom(a + b, a, n)) for a, b, n in ((3, 20, 4), (70, 30, 80), (1, 1, 1))),
    ("zipf", (2.5,), stats.zipf(2.5)),
]
OTHERS = {"bytes", "dirichlet", "multinomial", "multivariate_normal", "permutation", "permuted", "shuffle", "spawn"}
METHODS = [name for name in vars(Generator) if not name.startswith("_")]


def label(case):
    return f"{case[0]}{case[1]}"


def assert_counts_follow(draws, distribution):
    edges = np.unique(np.quantile(draws, np.linspace(0, 0.99, 30), method="lower"))
    edges = edges[distribution.sf(edges) > 1e-9]
    expected = np.diff([0, *distribution.cdf(edges), 1]) * len(draws)
    assert stats.chisquare(np.bincount(np.searchsorted(edges, draws)), expected).pvalue > SIGNIFICANCE


def test_every_method_is_covered_and_has_numpys_parameters():
    assert set(METHODS) == {case[0] for case in CONTINUOUS + DISCRETE} | OTHERS
    for name in METHODS:
        ours = list(inspect.signature(getattr(Generator, name)).parameters)[1:]
        try:
            theirs = inspect.signature(getattr(np.random.default_rng(0), name)).parameters
        except ValueError:
            pytest.skip("this NumPy has no signatures")
        assert ours == list(theirs), name


@pytest.mark.parametrize("case", CONTINUOUS, ids=label)
def test_continuous(case):
    name, parameters, distribution = case
    assert stats.kstest(getattr(Generator(1), name)(*parameters, size=DRAWS), distribution.cdf).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("case", DISCRETE, ids=label)
def test_discrete(case):
    name, parameters, distribution = case
    assert_counts_follow(getattr(Generator(1), name)(*parameters, size=DRAWS), distribution)


@pytest.mark.parametrize("case", CONTINUOUS + DISCRETE, ids=label)
def test_types_and_shapes_are_numpys(case):
    name, parameters, _ = case
    calls = [(parameters, size) for size in (None, (), 0, 3, (2, 3))]
    if parameters and name != "choice":
        calls += [(([parameters[0]] * 3, *parameters[1:]), size) for size in (None, (2, 3))]
    for arguments, size in calls:
        ours, theirs = (getattr(rng, name)(*arguments, size=size) for rng in (Generator(0), np.random.default_rng(0)))
        assert_close(theirs * 0, ours * 0)


@pytest.mark.parametrize("name, distribution", [("random", stats.uniform()), ("standard_normal", stats.norm())])
def test_float32(name, distribution):
    draws = getattr(Generator(2), name)(DRAWS, np.float32)
    assert draws.dtype == np.float32
    assert stats.kstest(draws, distribution.cdf).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("small", [0.02, 0.5, 1.0, 2.3])
def test_small_means_beside_a_large_one(small):
    """They are then drawn by rejection too."""
    rng = Generator(3)
    assert_counts_follow(rng.poisson([small, 50], (DRAWS, 2))[:, 0], stats.poisson(small))
    assert_counts_follow(rng.binomial([5, 500], small / 5, (DRAWS, 2))[:, 0], stats.binom(5, small / 5))


@pytest.mark.filterwarnings("error")
def test_parameters_at_their_limits():
    rng = Generator(4)
    assert rng.binomial([0, 5, 5], [0.5, 0, 1]).tolist() == [0, 0, 5]
    assert rng.binomial([0, 5, 5, 900], [0.5, 0, 1, 0.5])[:3].tolist() == [0, 0, 5]
    assert rng.poisson(0) == rng.poisson([0, 99])[0] == rng.gamma(0) == rng.weibull(0) == rng.normal(0, 0) == 0
    assert rng.geometric(1) == 1
    assert rng.hypergeometric([0, 4, 4, 0], [3, 0, 2, 0], [2, 3, 6, 0]).tolist() == [0, 3, 4, 0]
    assert np.isnan([rng.gamma(np.nan), rng.vonmises(0, np.nan)]).all()
    assert rng.gamma(np.inf) == np.inf
    assert rng.beta(1e-5, 1e-5, 4000).mean() == pytest.approx(0.5, abs=0.04)
    assert rng.dirichlet([0, 2]).tolist() == [0, 1]
    assert rng.poisson(1e17, 4000).std() == pytest.approx(1e17**0.5, rel=0.05)


def test_integers_have_no_bias():
    """A remainder alone would put half of them in the first third."""
    draws = Generator(5).integers(3 * 2**62, size=DRAWS, dtype=np.uint64)
    assert np.mean(draws < 2**62) == pytest.approx(1 / 3, abs=0.015)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint8, np.int32, np.int64, np.uint64])
def test_integers_over_a_whole_type(dtype):
    low, high = (0, 1) if dtype is bool else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    draws = Generator(6).integers(low, high + 1, 4000, dtype)
    assert_close(draws, Generator(6).integers(low, high, 4000, dtype, endpoint=True))
    assert draws.dtype == dtype
    assert np.mean(draws > (low + high) // 2) == pytest.approx(0.5, abs=0.04)


def test_orders_are_uniform():
    rows = Generator(7).permuted(np.tile(np.arange(4), (DRAWS, 1)), axis=1)
    orders, counts = np.unique(rows, axis=0, return_counts=True)
    assert len(orders) == 24
    assert stats.chisquare(counts).pvalue > SIGNIFICANCE


def test_weighted_choice():
    rng, p = Generator(8), np.array([0, 0.1, 0, 0.6, 0.3, 0])
    assert_counts_follow(rng.choice(6, DRAWS, p=p), stats.rv_discrete(values=(range(6), p)))
    samples = np.array([rng.choice(6, 2, False, p) for _ in range(1000)])
    assert set(samples.flat) == {1, 3, 4}
    assert np.mean((samples == [3, 4]).all(axis=1)) == pytest.approx(0.6 * 0.75, abs=0.05)


def test_vectors():
    rng, cov, alpha = Generator(9), [[2, 1, 0], [1, 1, 0], [0, 0, 3]], np.array([0.5, 2, 4])
    for method in ("svd", "cholesky"):
        draws = rng.multivariate_normal([1, 2, 3], cov, DRAWS, method=method)
        np.testing.assert_allclose([draws.mean(axis=0), *np.cov(draws.T)], [[1, 2, 3], *cov], atol=0.1)
    with pytest.warns(RuntimeWarning, match="positive-semidefinite"):
        rng.multivariate_normal([0, 0], [[1, 2], [2, 1]])
    for a, column in zip(alpha, rng.dirichlet(alpha, DRAWS).T, strict=True):
        assert stats.kstest(column, stats.beta(a, alpha.sum() - a).cdf).pvalue > SIGNIFICANCE
    counts = rng.multinomial(30, alpha / alpha.sum(), DRAWS)
    assert (counts.sum(axis=1) == 30).all()
    for a, column in zip(alpha, counts.T, strict=True):
        assert_counts_follow(column, stats.binom(30, a / alpha.sum()))


def assert_compiles(name, *parameters, **options):
    def draw(rng, *parameters):
        return getattr(rng, name)(*parameters, **options)

    assert not assert_matches(draw, (Generator(10), *parameters)).cache_info().fallbacks


QUICK = {"normal", "integers", "gamma", "geometric"}
ONE_EACH = {case[0]: case for case in CONTINUOUS + DISCRETE}.values()


@pytest.mark.parametrize(
    "case", [case if case[0] in QUICK else pytest.param(case, marks=pytest.mark.slow) for case in ONE_EACH], ids=label
)
def test_compiled(case):
    assert_compiles(case[0], *case[1], size=None if case[0] in ("normal", "integers") else (2, 3))


SQUARE = np.arange(9.0).reshape(3, 3)


@pytest.mark.parametrize(
    "name, parameters",
    [
        ("poisson", (np.array([0.5, 40]),)),
        ("choice", (SQUARE, 4, True, np.array([0.2, 0, 0.8]), 1)),
        ("shuffle", (SQUARE, 1)),
        ("multivariate_normal", (np.ones(3), SQUARE @ SQUARE.T + np.eye(3), 2)),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("choice", (SQUARE, None, False)),
                ("choice", ([1.5, 2.5, 4.0], 2, False, [0.2, 0.3, 0.5])),
                ("integers", (np.arange(3), 200, (2, 3), np.uint8)),
                ("integers", (np.uint64(2**64 - 1), None, 3, np.uint64, True)),
                ("permutation", (6,)),
                ("permuted", (SQUARE,)),
                ("shuffle", ([1.0, 2.0, 3.0],)),
                ("dirichlet", ([0.5, 2.0], 3)),
                ("multinomial", (9, np.full(40, 1 / 40), 2)),
                ("random", (3, np.float32, np.zeros(3, np.float32))),
                ("spawn", (2,)),
            ]
        ),
    ],
)
def test_compiled_on_arrays(name, parameters):
    assert_compiles(name, *parameters)
