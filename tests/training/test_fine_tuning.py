"""Unfreezing, validation, weighted losses and data sets."""

import collections
import dataclasses
import functools

import numpy as np
import pytest

import numhlo
from numhlo import data, nn, optim

X = np.random.default_rng(0).normal(size=(24, 2)).astype(np.float32)
Y = X[:, ::-1] * 2


def _state(rule, is_frozen=True):
    model = nn.Sequential(nn.Dense(2, 4, nn.tanh, rng=0), nn.Dense(4, 2, rng=1))
    if is_frozen:
        nn.freeze(model[0])
    return nn.TrainState(model, rule)


@pytest.mark.parametrize("is_one_program", [False, True])
def test_an_unfrozen_layer_starts_as_under_a_new_adam(is_one_program):
    state = _state(optim.Chain(optim.ClipNorm(100), optim.Adam(0.01)))
    batches = data.Loader(numhlo.to_device((X, Y)), 24) if is_one_program else [(X, Y)]
    first = np.array(state.model[0].weight)
    nn.fit(state, nn.mse_loss, batches, 30, progress=False)
    np.testing.assert_array_equal(state.model[0].weight, first)
    assert "layers.0.weight" not in state.optimiser_state[1]["mean"]
    nn.unfreeze(state.model)
    nn.fit(state, nn.mse_loss, batches, progress=False)
    np.testing.assert_allclose(abs(np.asarray(state.model[0].weight) - first), 0.01, 1e-3)
    assert nn.fit(state, nn.mse_loss, batches, 200, progress=False)[-1] < 0.1


def test_a_run_with_an_unfrozen_layer_resumes(tmp_path):
    state, other = _state(optim.Adam(0.01)), _state(optim.Adam(0.01), is_frozen=False)
    for _ in range(2):
        state.step(nn.mse_loss, X, Y)
        nn.unfreeze(state.model)
    nn.save_checkpoint(tmp_path / "run", state)
    nn.load_checkpoint(tmp_path / "run", other)
    for each in (state, other):
        each.step(nn.mse_loss, X, Y)
    np.testing.assert_array_equal(other.model[0].weight, state.model[0].weight)


@pytest.mark.parametrize("is_one_program", [False, True])
def test_a_layer_that_is_frozen_later_counts_its_own_updates(is_one_program):
    state = _state(optim.Adam(0.01), is_frozen=False)
    batches = data.Loader(numhlo.to_device((X, Y)), 24) if is_one_program else [(X, Y)]
    nn.freeze(state.model[0])
    nn.fit(state, nn.mse_loss, batches, 30, progress=False)
    first = np.array(nn.unfreeze(state.model)[0].weight)
    nn.fit(state, nn.mse_loss, batches, progress=False)
    np.testing.assert_allclose(abs(np.asarray(state.model[0].weight) - first), 0.01, 1e-3)


def test_loading_forgets_when_a_layer_was_unfrozen(tmp_path):
    saved, used = _state(optim.Adam(0.01), is_frozen=False), _state(optim.Adam(0.01))
    nn.save_checkpoint(tmp_path / "run", saved)
    with pytest.raises(nn.CheckpointError, match="while just those are frozen"):
        nn.load_checkpoint(tmp_path / "run", used)
    nn.fit(used, nn.mse_loss, [(X, Y)], 5, progress=False)
    nn.unfreeze(used.model)
    used.step(nn.mse_loss, X, Y)
    nn.load_checkpoint(tmp_path / "run", used)
    for each in (saved, used):
        nn.fit(each, nn.mse_loss, [(X, Y)], 3, progress=False)
    np.testing.assert_array_equal(used.model[0].weight, saved.model[0].weight)


@pytest.mark.parametrize("options", [{"ignore": 1}, {"weight": np.array([1.0, 9.0])}, {"reduction": "sum"}])
def test_a_score_does_not_depend_on_the_size_of_the_batches(options):
    model, labels = nn.Dense(2, 2, rng=0), np.arange(24) // 14
    loss, spread = functools.partial(nn.cross_entropy, **options), nn.Objective(lambda m, x, _: (m(x) ** 2).mean())
    found = nn.evaluate(model, loss, data.Loader((X, labels), 10), {"spread": spread})
    assert found == pytest.approx({"loss": loss(model(X), labels), "spread": (model(X) ** 2).mean()}, 1e-5)


def test_batches_of_other_shapes_are_scored_apart():
    found = nn.evaluate(lambda x: 2 * x, nn.mae_loss, [(np.ones((1, 2)), np.zeros((1, 2))), (np.ones((3, 5)),) * 2])
    assert found == {"loss": 1.25}


def test_an_array_that_every_batch_shares_is_not_joined():
    weight = np.array([1.0, 2.0])
    batches = [(X[k : k + 2], Y[k : k + 2], weight) for k in range(0, 24, 2)]
    found = nn.evaluate(lambda x: x, lambda p, t, w: ((p - t) ** 2 * w).mean(), batches)
    assert found["loss"] == pytest.approx(((X - Y) ** 2 * weight).mean())


def test_integers_and_single_logits():
    assert nn.mae_loss(np.array([1, 2]), np.array([0, 0]), weight=np.array([0.5, 0.5])) == 1.5
    logits, labels = np.array([3.0, -3, 3, 3]), np.array([1, 0, 1, 0])
    for pair in ((logits, labels), (logits[:, None], labels), (logits[:, None], labels[:, None])):
        assert nn.accuracy(*pair) == 0.75


def test_validation_scores_and_an_early_stop():
    model = nn.Sequential(nn.Dropout(0.1, rng=0), nn.Dense(2, 2, rng=0))
    state, held_out = nn.TrainState(model, optim.SGD(0.05)), data.Loader((X, -Y), 10)
    history = nn.fit(
        state, nn.mse_loss, [(X, Y)], 50, validation=held_out, metrics={"mae": nn.mae_loss}, patience=3, progress=False
    )
    assert len(history.losses) == len(history.validation["mae"]) == history.best_epoch + 4 < 50
    assert model[0].training
    error = np.asarray(nn.eval_mode(model)(X)) + Y
    assert history.validation["mae"][-1] == pytest.approx(abs(error).mean(), 1e-5)
    assert nn.evaluate(model, nn.mse_loss, (X, -Y)) == pytest.approx({"loss": np.mean(error**2)}, 1e-5)


@pytest.mark.parametrize("name", ["mse_loss", "mae_loss", "huber_loss", "binary_cross_entropy"])
def test_weights_of_elements(name):
    loss, weight, target = numhlo.compile(getattr(nn, name), strict=True), np.array([1, 3]), Y > 0
    each = loss(X, target, reduction="none")
    assert each.shape == X.shape
    assert each.mean() == pytest.approx(loss(X, target))
    assert loss(X, target, weight=weight, reduction="sum") == pytest.approx((each * weight).sum())
    count = 96 if name in ("mse_loss", "mae_loss") else 48
    assert loss(X, target, weight=weight) == pytest.approx((each * weight).sum() / count)


def test_weights_of_classes():
    labels, weight = np.arange(24) % 3, np.array([1.0, 3.0])
    shares = np.array([[0.9, 0.1], [0.1, 0.9], [0, 0]])[labels]
    each = -(shares * weight * nn.log_softmax(X)).sum(1)
    np.testing.assert_allclose(nn.cross_entropy(X, labels, 0.2, 2, weight=weight, reduction="none"), each, 1e-5)
    assert nn.cross_entropy(X, labels, 0.2, 2, weight=weight) == pytest.approx(each.sum() / 32, 1e-5)
    assert nn.cross_entropy(X, shares, weight=weight) == pytest.approx(each.mean(), 1e-5)
    with pytest.raises(ValueError, match="reduction"):
        nn.cross_entropy(X, shares, reduction="average")


class Squares:
    def __len__(self):
        return 5

    def __getitem__(self, index):
        return np.full(2, index), {"label": index * index}


@pytest.mark.parametrize("examples", [Squares(), [Squares()[k] for k in range(5)]])
def test_a_data_set_is_read_by_example(examples):
    batches = list(data.Loader(examples, 2, shuffle=True, rng=0))
    assert [x.shape for x, _ in batches] == [(2, 2), (2, 2), (1, 2)]
    assert sorted((row[0], y) for x, rest in batches for row, y in zip(x, rest["label"], strict=True)) == [
        (k, k * k) for k in range(5)
    ]


@dataclasses.dataclass(frozen=True)
class Pair:
    x: object
    y: object


class Made:
    def __init__(self, make):
        self.make = make

    def __len__(self):
        return 6

    def __getitem__(self, index):
        return self.make(np.full(8, index), np.full(8, -index))


@pytest.mark.parametrize(
    ("make", "take"),
    [
        (lambda x, y: [x, y], lambda batch: batch[1]),
        (lambda x, y: (x, y.tolist()), lambda batch: batch[1]),
        (lambda x, y: {"x": x, "y": y}, lambda batch: batch["y"]),
        (lambda x, y: collections.UserDict(x=x, y=y), lambda batch: batch["y"]),
        (Pair, lambda batch: batch.y),
    ],
)
def test_examples_are_stacked_field_by_field(make, take):
    for examples in (Made(make), [Made(make)[k] for k in range(6)]):
        assert [take(batch)[:, 7].tolist() for batch in data.Loader(examples, 4)] == [[0, -1, -2, -3], [-4, -5]]


def test_tables_stay_trees(tmp_path):
    np.savez(tmp_path / "table", x=X, y=Y)
    with np.load(tmp_path / "table.npz") as table:
        np.testing.assert_array_equal(next(iter(data.Loader(table, 5)))["y"], Y[:5])
    np.testing.assert_array_equal(next(iter(data.Loader([(X, X), (X, Y)], 5)))[1][1], Y[:5])
    assert next(iter(data.Loader([[1, 2], [3, 4], [5, 6]], 2))).tolist() == [[1, 2], [3, 4]]
    with pytest.raises(ValueError, match="must be alike"):
        list(data.Loader([{"x": 1}, {"x": 2, "y": 3}], 2))
