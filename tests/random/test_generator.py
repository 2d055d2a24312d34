"""The generator as state: seeds, copies, loops, derivatives and `vmap`."""

import copy
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from oracle import assert_close, assert_matches
from scipy import stats

import numhlo
from numhlo.random import Generator, default_rng


def test_a_seed_keeps_its_stream():
    assert Generator(0).integers(1000, size=4).tolist() == [462, 638, 699, 472]
    np.testing.assert_allclose(Generator(0).random(2), [0.18724661785409502, 0.09591472460565231], rtol=1e-15)


def test_seeds():
    rng = Generator(3)
    seeds = [0, 1, 2**64, [1, 2], [2, 1], None, None, rng, rng, np.random.default_rng(0), np.random.SeedSequence(5)]
    firsts = [each.random() for each in [*map(Generator, seeds), *rng.spawn(3), rng]]
    assert len(set(firsts)) == len(firsts)
    assert Generator(np.int8(7)).random() == Generator(7).random() == Generator(np.array([7])).random()
    assert default_rng(rng) is rng
    assert copy.deepcopy(rng).random() == pickle.loads(pickle.dumps(rng)).random() == rng.random()
    assert len(rng.bytes(5)) == 5


@pytest.mark.parametrize(
    "call",
    [
        lambda rng: type(rng)(-1) if isinstance(rng, Generator) else np.random.default_rng(-1),
        lambda rng: type(rng)(1.5) if isinstance(rng, Generator) else np.random.default_rng(1.5),
        lambda rng: rng.random(-1),
        lambda rng: rng.random(2.0),
        lambda rng: rng.random(2, np.int32),
        lambda rng: rng.random(out=np.zeros(2, np.float32)),
        lambda rng: rng.random(3, out=np.zeros(2)),
        lambda rng: rng.normal(0, -1),
        lambda rng: rng.normal(np.zeros(3), 1, 2),
        lambda rng: rng.normal(np.zeros((2, 3)), 1, 3),
        lambda rng: rng.uniform(0, np.inf),
        lambda rng: rng.integers(0),
        lambda rng: rng.integers(300, dtype=np.uint8),
        lambda rng: rng.integers(3, dtype=float),
        lambda rng: rng.choice([]),
        lambda rng: rng.choice(3, 4, replace=False),
        lambda rng: rng.choice(2, p=[0.5, 0.6]),
        lambda rng: rng.choice(2, 2, replace=False, p=[1, 0]),
        lambda rng: rng.beta(0, 1),
        lambda rng: rng.binomial(3, np.nan),
        lambda rng: rng.poisson(1e19),
        lambda rng: rng.multinomial(3, [0.8, 0.8, 0]),
        lambda rng: rng.multivariate_normal([0, 0], [[1, 2], [2, 1]], check_valid="raise"),
    ],
)
def test_bad_arguments_raise_as_in_numpy_and_draw_nothing(call):
    with pytest.raises((ValueError, TypeError, OverflowError)) as theirs:
        call(np.random.default_rng(0))
    rng = Generator(0)
    with pytest.raises(theirs.type):
        call(rng)
    assert_close(Generator(0), rng)


def walk(rng, scale):
    place, steps = np.zeros(2), 0
    while np.abs(place).max() < 3:
        place += rng.normal(0, scale, 2)
        steps += 1
    return place, steps


def test_advances_in_a_compiled_loop_with_no_callback():
    compiled = assert_matches(walk, (Generator(0), 1.0), (Generator(1), 0.3), (Generator(1), -1.0))
    assert compiled.cache_info().compilations == 1
    assert "callback" not in compiled.lower(Generator(0), 1.0).stablehlo


def test_on_the_device_eagerly_and_compiled():
    def draw(rng):
        return rng.random((2, 3), np.float32)

    plain, moved = Generator(1), numhlo.to_device(Generator(1))
    for function in (draw, numhlo.compile(draw, strict=True)) * 2:
        drawn = function(moved)
        assert isinstance(drawn, numhlo.Array)
        np.testing.assert_array_equal(drawn, draw(plain))
    assert_close(plain, numhlo.to_numpy(moved))


def noisy(x, rng):
    for _ in range(5):
        x = np.sin(x) * rng.random(3)
    return x.sum()


@pytest.mark.parametrize("function", [noisy, numhlo.checkpoint(noisy)], ids=["plain", "checkpoint"])
def test_a_gradient_draws_once(function):
    x, rng, after = np.array([0.3, 1.0, 2.0]), Generator(2), Generator(2)
    value, gradient = numhlo.value_and_grad(function)(x, rng)
    assert_close((noisy(x, after), after), (value, rng))
    slopes = [(noisy(x + step, Generator(2)) - noisy(x - step, Generator(2))) / 2e-6 for step in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(gradient, slopes, atol=1e-8)


def test_a_gamma_draw_keeps_its_quantile():
    shapes = np.array([1.0, 2.5, 40.0])
    draws, slopes = numhlo.jvp(lambda a: Generator(3).gamma(a), (shapes,), (np.ones(3),))
    ahead, behind = (stats.gamma(shapes + step).ppf(stats.gamma(shapes).cdf(draws)) for step in (1e-5, -1e-5))
    np.testing.assert_allclose(slopes, (ahead - behind) / 2e-5, rtol=1e-6)


@pytest.mark.slow
def test_gradients_of_means():
    def mean(a):
        return Generator(4).beta(a, 2.0, 20_000).mean() + Generator(5).vonmises(a, 50.0, 10).mean()

    assert numhlo.grad(mean)(0.5) == pytest.approx(2 / 2.5**2 + 1, abs=0.01)


def test_a_biased_derivative_is_refused():
    with pytest.raises(NotImplementedError, match="no derivative"):
        numhlo.grad(lambda mean: Generator(0).wald(mean, 1.0))(2.0)


def test_examples_that_share_a_generator_get_numbers_of_their_own():
    def example(x, rng):
        return x + rng.random(2), Generator(9).random()

    rng = Generator(5)
    mapped = numhlo.compile(numhlo.vmap(numhlo.vmap(example, (0, None)), (0, None)), strict=True)
    (first, own), (second, _) = (mapped(np.zeros((20, 20)), rng) for _ in range(2))
    draws = np.concatenate([first.ravel(), second.ravel(), rng.random(1000)])
    assert len(set(draws)) == len(draws)
    assert stats.kstest(draws, "uniform").pvalue > 1e-4
    assert (own == Generator(9).random()).all()


def test_examples_may_draw_different_amounts():
    def example(count, rng):
        draws = np.zeros(4)
        for index in range(count):
            draws[index] = rng.random()
        draws[3] = rng.normal(0, count) if count > 1 else rng.random()
        return draws

    rng, mapped = Generator(0), numhlo.compile(numhlo.vmap(example, (0, None)), strict=True)
    draws = np.concatenate([mapped(np.array([3, 0, 1, 3]), rng) for _ in range(2)])
    assert np.count_nonzero(draws) == len(set(draws.flat) - {0}) == 22
    with pytest.raises(IndexError):
        mapped(np.array([3, 0, 9, 3]), rng)


def test_per_example_gradients_of_a_model_that_holds_its_generator():
    def loss(model, count):
        total = 0.0
        for _ in range(count):
            total += np.sum(model.w**2 * model.rng.random(2))
        return total

    model = SimpleNamespace(w=np.ones(2), rng=Generator(6))
    values, gradients = numhlo.vmap(numhlo.value_and_grad(numhlo.checkpoint(loss)), (None, 0))(
        model, np.array([4, 2, 4])
    )
    assert_close(2 * values, gradients.w.sum(axis=1))
    assert values[0] != values[2]
    assert model.rng.state[1] == 8


def test_examples_with_generators_of_their_own():
    children, stacked = Generator(7).spawn(3), Generator(0)
    stacked.state = np.stack([child.state for child in children])
    found = numhlo.vmap(lambda rng, seed: rng.random() + Generator(seed).integers(1000))(stacked, np.arange(3))
    assert_close(np.array([child.random() + Generator(i).integers(1000) for i, child in enumerate(children)]), found)
    assert_close(np.stack([child.state for child in children]), stacked.state)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint64])
def test_an_unsigned_bound_of_zero(dtype):
    assert numhlo.random.default_rng(0).integers(-1, np.zeros(2, dtype)).tolist() == [-1, -1]


def test_a_noncentrality_that_is_not_finite():
    drawn = numhlo.random.default_rng(0).noncentral_chisquare(1.0, [np.nan, np.inf, 1.0])
    assert np.isnan(drawn[0]) and drawn[1] == np.inf and np.isfinite(drawn[2])
