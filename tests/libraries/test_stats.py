"""Distributions, and the special functions behind them."""

import numpy as np
import pytest
from scipy import special, stats
from scipy_checks import assert_gradient, assert_hessian, assert_same, assert_same_error

import numhlo
from numhlo.libraries.scipy_stats import DISCRETE, LAWS

SHAPES = {
    **dict.fromkeys(LAWS, ()),
    **dict.fromkeys(("lognorm", "gamma", "invgamma", "chi2", "t", "weibull_min", "pareto", "poisson"), (2.5,)),
    **{"truncnorm": (-1.0, 2.0), "loguniform": (0.1, 3.0), "beta": (2.5, 0.7), "f": (3.0, 7.5)},
    **{"binom": (12, 0.3), "nbinom": (4.5, 0.3), "bernoulli": (0.3,), "geom": (0.3,)},
}
POINTS = np.array([-np.inf, -30, -2, 0, 1e-8, 0.3, 0.99, 1, 1.7, 2, 5, 12, 35, np.inf, np.nan])
LEVELS = np.array([-0.1, 0, 1e-8, 0.01, 0.3, 0.5, 0.9, 1 - 1e-6, 1, 1.1, np.nan])


@pytest.mark.parametrize("name", LAWS)
def test_a_law_in_its_middle_its_tails_and_outside(name):
    law, density = getattr(stats, name), "pmf" if name in DISCRETE else "pdf"
    names = (density, f"log{density}", "cdf", "sf", "logcdf", "logsf")

    def every(x, q, shapes):
        return [getattr(law, each)(x, *shapes) for each in names] + [law.ppf(q, *shapes), law(*shapes).isf(q)]

    compiled = numhlo.compile(every, strict=True)
    for shapes in (SHAPES[name], tuple(-x for x in SHAPES[name])):
        with np.errstate(all="ignore"):
            pairs = zip(compiled(POINTS, LEVELS, shapes), every(POINTS, LEVELS, shapes), strict=True)
        for label, (got, want) in zip((*names, "ppf", "isf"), pairs, strict=True):
            # SciPy takes some tails as one less the rest, or as the logarithm of that, and so loses digits.
            np.testing.assert_allclose(got, want, 1e-7, 1e-15, err_msg=label, strict=True)


@pytest.mark.parametrize("name", LAWS)
def test_a_law_draws_as_scipy_does(name):
    law = getattr(stats, name)

    def draw(shapes):
        rng = np.random.default_rng(3)
        return law.rvs(*shapes, loc=2, size=5, random_state=rng), law(*shapes).rvs(random_state=rng), rng.random()

    assert_same(draw, SHAPES[name])


@pytest.mark.parametrize("name", LAWS)
def test_derivatives_of_a_law(name):
    law, fixed = getattr(stats, name), SHAPES[name][: name == "binom"]

    def discrete(p):
        return law.logpmf(1, *fixed, *p) + law.cdf(0.5 + (name == "geom"), *fixed, *p)

    def continuous(p):
        made = law(*p[2:], loc=p[0], scale=p[1])
        return made.logpdf(1.5) + made.cdf(1.5) + made.logsf(1.5) + made.ppf(0.3)

    if name in DISCRETE:
        assert_gradient(discrete, SHAPES[name][len(fixed) :])
    else:
        assert_gradient(continuous, (0.2, 1.4 if name != "pareto" else 0.7, *SHAPES[name]))


def test_far_tails_keep_their_digits():
    def tails(x):
        return stats.norm.sf(x), stats.t.sf(x**5, 4), stats.gamma.sf(9 * x, 3), stats.beta.cdf(1 / x, 90, 2)

    assert_same(tails, np.array([8.0, 30.0]))


def test_a_point_outside_the_support_does_not_spoil_a_gradient():
    data = np.array([-1.0, 0.0, 0.5, 2.0])
    assert_gradient(
        lambda p: stats.lognorm.pdf(data, p[0], scale=p[1]).sum() + stats.gamma.cdf(data, p[0]).sum(), [2, 3]
    )


def test_a_frozen_law_is_read_anew_and_can_be_returned():
    prior = stats.norm(1.0, scale=2.0)
    compiled = assert_same(lambda x: prior.logpdf(x) + prior.mean(), 0.3)
    prior.kwds["scale"] = 5.0
    assert compiled(0.3) == pytest.approx(prior.logpdf(0.3) + 1)
    assert numhlo.compile(lambda a: stats.gamma(a, scale=2), strict=True)(3.0).mean() == 6


def test_joint_laws():
    cov, x = np.array([[2, 0.3], [0.3, 1]]), np.array([[0.2, 0.8], [0.5, 0.5], [0.9, 0.1]])

    def densities(x, cov):
        normal = stats.multivariate_normal
        drawn = normal.rvs(x[0], cov, size=3, random_state=np.random.default_rng(0))
        return normal.logpdf(x, x[0], cov), normal(cov=cov).pdf(x[1]), stats.dirichlet.logpdf(x.T, cov[0]), drawn

    assert_same(densities, x, cov)
    assert_gradient(
        lambda p: stats.multivariate_normal.logpdf(x, p, cov * p[0]).sum() + stats.dirichlet(p).pdf(x[0]), [2, 3]
    )
    assert_same_error(lambda x: stats.dirichlet.pdf(x, [1, 2]), np.array([0.5, 0.7]))


BESSEL = [special.jv, special.yv, special.iv, special.kv, special.ive, special.kve]


@pytest.mark.parametrize("function", BESSEL)
def test_bessel_functions(function):
    assert_same(lambda x: function(1.5, x), POINTS)
    assert_gradient(lambda x: function(1.5, x).prod(), [0.7, 3])
    assert_hessian(lambda x: function(2, x).prod(), [0.7, 3])
    with pytest.raises(numhlo.NumhloError, match=f"scipy.special.{function.__name__}"):
        numhlo.grad(lambda order: function(order, 2.0))(1.5)


def test_incomplete_beta_and_the_inverses():
    def every(a, b, x):
        inverses = special.betaincinv(a, b, x), special.gammaincinv(a, x), special.stdtrit(a, x)
        return special.betainc(a, b, x), special.betaincc(a, b, x), special.stdtr(a, 9 * x - 4), *inverses

    assert_same(every, np.array([[0.01], [1], [7.5], [900]]), np.array([[[0.2]], [[400]]]), LEVELS, rtol=1e-9)
    assert_gradient(lambda p: sum(every(*p)), [2.5, 1.5, 0.4])
    assert_hessian(lambda p: special.gammaincinv(2.5, p[1]) * special.k0(p[0]), [2.5, 0.4])


def test_a_size_must_hold_the_parameters():
    assert_same_error(lambda x: stats.norm.rvs(x, 1, size=1, random_state=0), np.arange(4.0))
