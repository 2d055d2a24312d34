import copy
import dataclasses
import functools
import gc
import re
import traceback
import tracemalloc
import typing

import numpy as np
import pytest
from oracle import assert_close

import numhlo
from numhlo import data, nn, optim, thresholds

X = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
Y = np.tanh(X[:, ::-1]).copy()


def small_model():
    # A bias before BatchNorm has a gradient of pure rounding noise, which Adam would scale up to whole steps.
    rng = np.random.default_rng(0)
    first = nn.Dense(3, 4, bias=False, rng=rng)
    return nn.Sequential(first, nn.BatchNorm(4, nn.relu), nn.Dropout(0.2, rng=rng), nn.Dense(4, 3, rng=rng))


def snapshot(tree):
    return numhlo.to_numpy(tree)


def test_a_step_is_one_program_that_updates_every_array_in_place(monkeypatch):
    monkeypatch.setattr(thresholds, "PACKED_BYTES", 0)  # or arrays this small would be copied, which is quicker
    model = small_model()
    state, batch = nn.TrainState(model, optim.Adam()), numhlo.to_device((X, Y))
    handles, before, info = nn.parameters(model), snapshot(model), state.step.cache_info()
    for _ in range(3):
        loss = state.step(nn.mse_loss, *batch)
    assert state.step.cache_info().compilations <= info.compilations + 1 and state.step.cache_info().fallbacks == 0
    assert state.model is model and state.steps == 3 and (loss.shape, loss.dtype) == ((), np.float32)
    assert all(handles[name] is array for name, array in nn.parameters(model).items())
    assert not np.array_equal(model[0].weight, before[0].weight) and not np.array_equal(model[1].mean, before[1].mean)
    assert (model[1].eps, model[1].momentum, model[2].rate) == (1e-5, 0.1, 0.2)
    lowered = state.step.lower(nn.mse_loss, *batch)
    arrays = [place for place in numhlo.places(state) if place.original]
    assert len(re.findall("may-alias|must-alias", lowered.optimized_hlo)) == len(arrays)
    assert "custom_call" not in lowered.stablehlo


def test_the_forms_of_a_step_agree():
    @nn.Objective
    def objective(model, x, y):
        prediction = model(x)
        return nn.mse_loss(prediction, y), {"largest": prediction.max()}

    states = [nn.TrainState(small_model(), optim.SGD(0.1)) for _ in range(2)]
    expected_loss, expected = numhlo.value_and_grad(lambda model: nn.mse_loss(model(X), Y))(small_model())
    (loss, extra), gradients = states[0].step(objective, X, Y, return_gradients=True)
    separate = states[1].compute_gradients(nn.mse_loss, X, Y)
    assert_close(snapshot(nn.parameters(states[1].model)), nn.parameters(small_model()))
    states[1].apply_gradients(separate[1])
    for found in ((loss, gradients), separate):
        assert_close(snapshot(found), (expected_loss, nn.parameters(expected)))
    assert_close(snapshot(extra), {"largest": small_model()(X).max()})
    assert_close(*map(snapshot, states))
    assert_close(snapshot(states[0].model[3].weight), small_model()[3].weight - 0.1 * expected[3].weight)


class Pair(typing.NamedTuple):
    weight: np.ndarray
    bias: np.ndarray


@dataclasses.dataclass(frozen=True)
class Settings:
    gain: np.ndarray
    slope: float = 0.5


class Plain:
    non_trainable = ("seen",)

    def __init__(self):
        self.layers = {"only": Pair(np.eye(3, dtype=np.float32), np.zeros(3, np.float32))}
        self.settings, self.order, self.seen = Settings(np.ones((), np.float32)), np.arange(3)[::-1], np.zeros(3)
        self.log, self.labels, self.itself = [], np.array(["a", "b"]), self

    def __call__(self, x):
        self.seen += x.sum(0)
        weight, bias = self.layers["only"]
        return self.settings.gain * np.tanh(self.settings.slope * x[:, self.order] @ weight + bias)


def test_a_plain_class_is_a_model():
    model = Plain()
    state, compilations = nn.TrainState(model, optim.AdamW(0.05, weight_decay=0.01)), []
    assert list(nn.parameters(model)) == ["layers.only.0", "layers.only.1", "settings.gain"]
    for _ in range(60):
        model.log.append(state.step(nn.mse_loss, X, Y))
        compilations.append(state.step.cache_info().compilations)
    assert model.log[-1] < model.log[0] / 20 and compilations[0] == compilations[-1]
    assert model.settings.slope == 0.5 and model.order.tolist() == [2, 1, 0] and type(model.layers["only"]) is Pair
    np.testing.assert_allclose(model.seen, 60 * X.sum(0), 1e-5)


def test_a_model_may_keep_its_last_output():
    class Keeping(nn.Dense):
        def __call__(self, x):
            self.last = super().__call__(x)
            return self.last

    state = nn.TrainState(Keeping(3, 3, rng=0), optim.SGD())
    for _ in range(3):
        loss = state.step(nn.mse_loss, X, Y)
    assert float(loss) == pytest.approx(nn.mse_loss(np.asarray(state.model.last), Y))


def test_a_dict_of_real_and_complex_arrays_is_a_model():
    model = {"z": np.zeros(2, np.complex64), 1: np.zeros(1), "1": np.zeros(1)}
    state = nn.TrainState(model, optim.Chain(optim.ClipNorm(5), optim.Adam(0.1)))
    loss = nn.Objective(lambda m: nn.mse_loss(m["z"], 1 + 2j) + (m[1][0] - 1) ** 2 + (m["1"][0] + 1) ** 2)
    for _ in range(200):
        state.step(loss)
    np.testing.assert_allclose(np.concatenate(list(snapshot(model).values())), [1 + 2j, 1 + 2j, 1, -1], atol=1e-2)


@pytest.mark.parametrize("tie", ["layer", "array", "transposed"])
def test_tied_parameters_are_updated_once_by_the_summed_gradient(tie):
    first, second = nn.Dense(3, 3, bias=False, rng=0), nn.Dense(3, 3, bias=False)
    second.weight = first.weight.T if tie == "transposed" else first.weight
    model, start = nn.Sequential(first if tie == "layer" else second, first), first.weight.copy()
    gradient = numhlo.grad(lambda w: nn.mse_loss(X @ (w.T if tie == "transposed" else w) @ w, Y))(start)
    state = nn.TrainState(model, optim.AdamW(0.1, eps=1.0, weight_decay=0.5))
    state.step(nn.mse_loss, X, Y)
    assert len(nn.parameters(model)) == 1
    assert_close(snapshot(first.weight), start - 0.1 * (gradient / (np.abs(gradient) + 1) + 0.5 * start))
    assert np.array_equal(model[0].weight, first.weight.T if tie == "transposed" else first.weight)


def test_a_tie_that_cannot_be_kept_is_refused():
    weights = np.ones((3, 3))
    for model in ({"all": weights, "part": weights[:2]}, {"all": weights[1:], "part": weights[:2]}):
        with pytest.raises(ValueError, match="shares memory with"):
            nn.TrainState(model, optim.SGD())
        assert type(model["all"]) is np.ndarray


def test_a_loss_may_close_over_the_model():
    model = nn.Dense(3, 3, rng=0)
    state, start = nn.TrainState(model, optim.SGD(0.25)), snapshot(model.weight)
    state.step(lambda prediction: (model.weight**2).sum(), X)
    assert_close(snapshot(model.weight), start / 2)


def test_freezing_takes_effect_at_the_next_step():
    model = nn.Sequential(nn.Dense(3, 3, rng=0), nn.Dense(3, 3, rng=1))
    nn.freeze(model[1], "bias")
    state = nn.TrainState(model, optim.AdamW(0.1, weight_decay=0.1))

    def changed():
        before = snapshot(model)
        state.step(nn.mse_loss, X, Y)
        return [
            not np.array_equal(getattr(a, name), getattr(b, name))
            for a, b in zip(before, model, strict=True)
            for name in ("weight", "bias")
        ]

    assert changed() == [True, True, True, False]
    nn.freeze(model[0])
    assert changed() == [False, False, True, False]
    nn.unfreeze(model[0])
    assert changed() == [True, True, True, False]
    nn.unfreeze(model)
    assert changed() == [True] * 4
    model[1].gain = numhlo.to_device(np.ones(2))
    with pytest.raises(ValueError, match=r"`layers.1.gain` was absent"):
        changed()


def test_a_replaced_array_is_the_one_that_is_trained():
    model = nn.Dense(3, 3, rng=0)
    state = nn.TrainState(model, optim.SGD(0.1))
    state.step(nn.mse_loss, X, Y)
    model.weight = numhlo.to_device(np.zeros((3, 3), np.float32))
    state.step(nn.mse_loss, X, Y)
    assert np.any(snapshot(model.weight))


def test_steps_and_modes_work_inside_a_compiled_function():
    def run(state):
        for _ in range(4):
            state.step(nn.mse_loss, X, Y)
        return nn.eval_mode(state.model)(X), state.steps

    states = [nn.TrainState(small_model(), optim.Adam()) for _ in range(2)]
    evaluate = numhlo.compile(lambda model: model(X))
    for _ in range(4):
        states[1].step(nn.mse_loss, X, Y)
    expected = evaluate(nn.eval_mode(states[1].model)), 4
    assert_close(snapshot(numhlo.compile(run, strict=True)(states[0])), snapshot(expected), slack=20)
    assert not states[0].model[2].training


def test_an_error_is_short_and_trains_nothing():
    model = nn.Sequential(nn.Embedding(4, 3, rng=0), nn.Dense(3, 2, rng=0))
    state = nn.TrainState(model, optim.Adam())
    before, good, bad = snapshot(state), np.array([0, 1]), np.array([1, 4])
    for call, kind, message in (
        (lambda: state.step(nn.cross_entropy, bad, good), IndexError, "index 4 is out of bounds"),
        (lambda: state.step(nn.cross_entropy, good, bad), IndexError, "not one of the 2 classes"),
        (lambda: state.step(nn.mse_loss, good, np.ones(3)), ValueError, "the target has shape"),
        (lambda: state.step(np.subtract, good, 1.0), numhlo.TraceError, "a real scalar"),
        (lambda: state.step(good, good), TypeError, "needs a loss and a batch"),
        (lambda: state.apply_gradients({"bias": np.ones(2)}), ValueError, "not a trained parameter"),
    ):
        with pytest.raises(kind, match=message) as caught:
            call()
        assert {frame.filename for frame in traceback.extract_tb(caught.tb)} == {__file__}
        assert_close(snapshot(state), before)


def test_a_masked_loss_keeps_missing_values_out_of_the_gradient():
    x, y = X.copy(), Y.copy()
    x[0], y[0] = np.nan, np.nan

    def loss(prediction, target):
        return np.where(np.isnan(target), 0, (prediction - target) ** 2).sum()

    state = nn.TrainState(nn.Sequential(nn.Dense(3, 4, nn.gelu, rng=0), nn.Dense(4, 3, nn.relu, rng=0)), optim.SGD())
    assert_close(*(snapshot(state.compute_gradients(loss, x[first:], y[first:])) for first in (0, 1)))


def test_a_network_pays_for_no_guards_against_missing_values():
    layers = nn.Embedding(5, 4), nn.MultiHeadAttention(4, 2, causal=True, dropout=0.1), nn.LayerNorm(4, nn.relu)
    state = nn.TrainState(nn.Sequential(*layers, nn.Dense(4, 5, nn.silu)), optim.SGD())
    tokens = np.zeros((64, 300), int)
    graph = str(state.step.lower(functools.partial(nn.cross_entropy, smoothing=0.1), tokens, tokens).graph)
    assert " cond " not in graph and not re.search(r"bool\[64,300,4\] = eq", graph)


def test_fit_compiles_runs_of_the_same_steps(capsys):
    x = np.random.default_rng(0).normal(size=(43, 3)).astype(np.float32)
    states, losses = [nn.TrainState(small_model(), optim.SGD(optim.CosineDecay(0.1, 20), 0.5)) for _ in range(2)], []
    for state, arrays in zip(states, ((x, x * x), numhlo.to_device((x, x * x))), strict=True):
        calls = state.step.cache_info().calls
        losses.append(nn.fit(state, nn.mse_loss, data.Loader(arrays, 8, shuffle=True, rng=1), 3))
    assert state.step.cache_info().calls == calls + 3  # only the short batches
    assert losses[0].shape == (18,) and "18/18" in capsys.readouterr().err
    np.testing.assert_allclose(*losses, rtol=1e-4)
    assert_close(*map(snapshot, states), slack=20)


def test_fit_takes_any_iterable_and_rejects_one_that_runs_dry(capsys):
    state = nn.TrainState(small_model(), optim.Adam())
    assert nn.fit(state, nn.mse_loss, data.prefetch([(X, Y)] * 2), 2, progress=False).shape == (4,)
    assert nn.fit(state, nn.mse_loss, iter([[X, Y]]), progress=False).shape == (1,)
    assert not capsys.readouterr().err
    with pytest.raises(ValueError, match="only once"):
        nn.fit(state, nn.mse_loss, iter([(X, Y)]), 2)
    with pytest.raises(ValueError, match="no batches"):
        nn.fit(state, nn.mse_loss, data.Loader(numhlo.to_device((X, Y)), 9, drop_last=True))
    assert state.steps == 5


def test_a_copy_of_a_state_trains_alone():
    state = nn.TrainState(small_model(), optim.Adam())
    twin = copy.deepcopy(state)
    assert state.step(nn.mse_loss, X, Y) == twin.step(nn.mse_loss, X, Y) and state.steps == twin.steps == 1


def test_steps_leave_no_python_objects_behind():
    state, batch = nn.TrainState(small_model(), optim.Adam()), numhlo.to_device((X, Y))
    state.step(nn.mse_loss, *batch)
    tracemalloc.start()
    try:
        for step in range(2000):
            state.optimiser.rate = 1e-3 / (1 + step)
            state.step(nn.mse_loss, *batch)
        gc.collect()  # CPython keeps up to 2,000 dead tuples of 20 items, and never reuses them
        assert tracemalloc.get_traced_memory()[0] < 50_000
    finally:
        tracemalloc.stop()
