"""A kernel takes the same numbers from the same streams, and leaves each generator in the same state."""

import random

import numpy as np
import pytest
from oracle import assert_matches

import numhlo

pytestmark = pytest.mark.engine("native")

DRAWS = {
    np.random.default_rng: [
        *("random()", "random(3)", "standard_normal()", "normal(1, x)", "normal(size=(2, 3))", "uniform(-x, 2)"),
        *("standard_exponential()", "exponential(x)", "gamma(x, 2)", "standard_gamma(x)", "beta(x, 2)"),
        *("chisquare(x)", "lognormal(0, x)", "laplace(x)", "logistic(0, x)", "gumbel()", "rayleigh(x)", "weibull(x)"),
        *("pareto(x)", "power(x)", "standard_t(x)", "standard_cauchy()", "poisson(x * 20)", "geometric(x / 2)"),
        *("binomial(k * 30, x / 2)", "integers(k)", "integers(-k, 2**40)", "integers(1, 2, 4)", "choice(k)"),
    ],
    np.random.RandomState: [
        *("rand()", "rand(2, 2)", "random_sample()", "random()", "randn()", "randn(3)", "normal(x, 2)"),
        *("lognormal(0, x)", "standard_exponential()", "exponential(x)", "uniform(x, 9)", "poisson(x)", "laplace()"),
        *("randint(k)", "randint(-5, k, 3)", "randint(2**45)", "choice(k)"),
    ],
    random.Random: [
        *("random()", "uniform(x, 3)", "gauss(1, x)", "normalvariate(x, 2)", "expovariate(x)", "randint(-k, k)"),
        *("randrange(k)", "randrange(5, 2**50)", "randrange(2**32)", "choice((3, 5, 8))"),
    ],
}


def drawing(tmp_path, draw, trips=401):
    text = f"def f(g, x, k):\n    out = np.zeros({trips})\n    for i in range({trips}):\n"
    text += f"        out[i] = np.sum(g.{draw})\n    return out\n"
    (file := tmp_path / "drawing.py").write_text(text)
    exec(compile(text, str(file), "exec"), namespace := {"np": np})
    return namespace["f"]


@pytest.mark.parametrize(("make", "draw"), [(make, draw) for make, draws in DRAWS.items() for draw in draws])
def test_the_same_stream_with_no_python(tmp_path, make, draw):
    f, args = drawing(tmp_path, draw), (np.float64(0.7), np.int64(6))
    args = (0.7, 6) if make is random.Random else args
    ours, theirs, compiled = make(5), make(5), numhlo.compile(f, strict=True)
    for _ in range(2):
        np.testing.assert_allclose(compiled(ours, *args), f(theirs, *args), rtol=1e-14, atol=1e-14)
    assert ours.random() == theirs.random()
    assert compiled.lower(ours, *args).report().callbacks == []


@pytest.mark.parametrize("x", [0.0, -1.0, np.nan, np.inf])
@pytest.mark.parametrize(
    ("make", "draw"),
    [
        *((np.random.default_rng, x) for x in ("normal(0, x)", "uniform(1, x)", "poisson(x)", "integers(k)")),
        *((np.random.RandomState, x) for x in ("exponential(x)", "uniform(1, x)", "randint(k)")),
        *((random.Random, x) for x in ("expovariate(x)", "randrange(k)", "randint(1, k)")),
    ],
)
def test_odd_parameters_go_to_the_generator(tmp_path, make, draw, x):
    assert_matches(drawing(tmp_path, draw, 3), lambda: (make(1), 0.5, 2), lambda: (make(1), x, 0))


@pytest.mark.parametrize("bits", [np.random.MT19937, np.random.Philox, np.random.SFC64])
@pytest.mark.parametrize("cls", [np.random.Generator, np.random.RandomState])
def test_any_bit_generator(tmp_path, cls, bits):
    assert_matches(drawing(tmp_path, "normal() + g.choice(k)"), lambda: (cls(bits(3)), 1.0, 5))


def test_generators_that_are_made_and_seeded_in_a_loop():
    def f(shared, trips):
        total = 0.0
        for seed in range(trips):
            own = np.random.default_rng(seed)
            total += own.random() + shared.gauss(0, 1) + np.random.randn()
            if seed % 3 == 1:
                shared.seed(seed)
                np.random.seed(seed)
        return total

    assert_matches(f, lambda: np.random.seed(0) or (random.Random(1), 50))
