"""The optimisers and schedules, beside optax."""

import jax
import numpy as np
import optax
import pytest

import numhlo
from numhlo import nn, optim


def matrices(name, parameter):
    return parameter.ndim > 1


PAIRS = {
    "sgd": (optim.SGD(0.01), optax.sgd(0.01)),
    "momentum": (optim.SGD(0.01, 0.9), optax.sgd(0.01, 0.9)),
    "nesterov": (optim.SGD(0.01, 0.9, nesterov=True), optax.sgd(0.01, 0.9, nesterov=True)),
    "rmsprop": (optim.RMSProp(1e-3), optax.rmsprop(1e-3)),
    "adam": (optim.Adam(1e-3), optax.adam(1e-3)),
    "adamw": (optim.AdamW(), optax.adamw(1e-3)),
    "masked adamw with a schedule": (
        optim.AdamW(optim.Warmup(10, optim.CosineDecay(2e-3, 70, 1e-4)), 0.8, 0.95, 1e-3, 0.1, mask=matrices),
        optax.adamw(
            optax.warmup_cosine_decay_schedule(0, 2e-3, 10, 80, 1e-4),
            0.8,
            0.95,
            1e-3,
            weight_decay=0.1,
            mask={"w": True, "b": False},
        ),
    ),
    "clip norm": (
        optim.Chain(optim.ClipNorm(3.5), optim.SGD(0.01)),
        optax.chain(optax.clip_by_global_norm(3.5), optax.sgd(0.01)),
    ),
    "clip value and decay": (
        optim.Chain(optim.ClipValue(0.5), optim.Chain(optim.WeightDecay(0.1), optim.SGD(0.01, 0.5))),
        optax.chain(optax.clip(0.5), optax.add_decayed_weights(0.1), optax.sgd(0.01, 0.5)),
    ),
    "accumulate": (optim.Chain(optim.Accumulate(3), optim.Adam(1e-3)), optax.MultiSteps(optax.adam(1e-3), 3)),
}


def follow(optimiser, parameters, state, noise):
    """The gradient of a bowl, with noise."""
    for step in range(len(noise["w"])):
        optimiser.update({name: x + noise[name][step] for name, x in parameters.items()}, state, parameters)


@pytest.mark.parametrize("name", PAIRS)
def test_follows_optax_for_100_steps(name):
    (ours, theirs), rng = PAIRS[name], np.random.default_rng(0)
    start = {"w": rng.uniform(-0.5, 0.5, (3, 4)).astype(np.float32), "b": rng.uniform(-0.5, 0.5, 4).astype(np.float32)}
    noise = {name: rng.normal(size=(100, *x.shape)).astype(np.float32) for name, x in start.items()}

    def step(carried, noise):
        parameters, state = carried
        updates, state = theirs.update(jax.tree.map(jax.numpy.add, parameters, noise), state, parameters)
        return (optax.apply_updates(parameters, updates), state), None

    expected = jax.jit(lambda start, noise: jax.lax.scan(step, (start, theirs.init(start)), noise)[0][0])(start, noise)
    for run in (follow, numhlo.compile(follow, strict=True)):
        parameters = numhlo.to_numpy(start)
        run(ours, parameters, ours.init(parameters), noise)
        for key, value in parameters.items():
            assert np.abs(value - start[key]).max() > 0.01
            np.testing.assert_allclose(value, expected[key], rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (optim.LinearDecay(1, 10, 0.2), optax.linear_schedule(1, 0.2, 10)),
        (optim.CosineDecay(2, 10, 0.5), optax.cosine_decay_schedule(2, 10, 0.25)),
        (optim.ExponentialDecay(1, 4, 0.5), optax.exponential_decay(1, 4, 0.5)),
        (optim.ExponentialDecay(1, 4, 0.5, staircase=True), optax.exponential_decay(1, 4, 0.5, staircase=True)),
        (optim.Piecewise(1, {9: 0.01, 3: 0.1}), optax.piecewise_constant_schedule(1, {3: 0.1, 9: 0.1})),
        (optim.Warmup(5, 0.3), optax.warmup_constant_schedule(0, 0.3, 5)),
    ],
)
def test_schedules(ours, theirs):
    expected = jax.jit(jax.vmap(theirs))(np.arange(15))
    np.testing.assert_allclose([ours(step) for step in range(15)], expected, atol=1e-6)


@pytest.mark.parametrize("order", [1, 2, 3.5, np.inf])
def test_clip_norm_of_any_order(order):
    rule, gradients = optim.ClipNorm(0.5, order), {"a": np.float32([3, -4]), "b": np.float32([[1], [2]])}
    clipped = rule.transform(gradients, None, {})
    assert clipped["a"].dtype == np.float32
    np.testing.assert_allclose(clipped["a"], gradients["a"] * 0.5 / np.linalg.norm([3, 4, 1, 2], order), 1e-6)
    for small in (np.float32([0.1, 0.1]), np.zeros(2, np.float32)):
        assert np.array_equal(rule.transform({"a": small}, None, {})["a"], small)


def test_hyperparameters_and_counts_compile_nothing():
    schedule = optim.Warmup(2, optim.Piecewise(0.1, {3: 0.01}))
    rules = optim.Accumulate(1), optim.ClipNorm(1), optim.ClipValue(1), optim.AdamW(schedule), optim.SGD(1, 0)
    state, x = nn.TrainState(nn.Dense(2, 2, rng=0), optim.Chain(*rules)), np.ones((1, 2))
    state.step(nn.mse_loss, x, x)
    compilations = state.step.cache_info().compilations
    for step in range(1, 6):
        rules[0].steps, rules[1].limit, rules[2].limit, schedule.steps = 1 + step % 2, step, 1 / step, step
        rules[3].beta1, rules[3].weight_decay, rules[4].rate, rules[4].momentum = 1 / (1 + step), step / 9, step, 0.5
        state.step(nn.mse_loss, x, x)
    state.optimiser[4].rate = 0
    assert state.step(nn.mse_loss, x, x) == state.step(nn.mse_loss, x, x) == state.step(nn.mse_loss, x, x)
    assert (state.steps, state.step.cache_info().compilations) == (9, compilations)


def test_a_rule_of_the_users_own():
    class Sign(optim.Rule):
        def transform(self, gradients, state, parameters):
            return {name: np.sign(gradient) for name, gradient in gradients.items()}

    model = nn.Dense(1, 1, init=nn.initialisers.zeros)
    state = nn.TrainState(model, optim.Chain(Sign(), optim.SGD(lambda step: 0.5**step)))
    for _ in range(3):
        state.step(nn.mse_loss, np.ones((1, 1)), np.full((1, 1), 9.0))
    assert model.weight.tolist() == [[1.75]]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: optim.Adam(-1), "rate must be zero or more"),
        (lambda: optim.Adam(np.nan), "rate must be zero or more"),
        (lambda: optim.Adam("1e-3"), "rate must be a real number"),
        (lambda: optim.Adam(beta2=1), "beta2 must be less than 1"),
        (lambda: optim.SGD(nesterov=True), "needs a momentum"),
        (lambda: optim.ClipNorm(1, 0.5), "order must be 1 or more"),
        (lambda: optim.Accumulate(0), "steps must be 1 or more"),
        (lambda: optim.Chain(optim.Adam), "Chain takes optimisers"),
        (lambda: optim.CosineDecay(1, 0), "steps must be more than zero"),
    ],
)
def test_bad_hyperparameters(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
