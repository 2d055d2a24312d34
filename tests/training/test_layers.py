"""Layers, activations and losses, and their gradients, beside references that share no code with them."""

import copy
import pickle

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import optax
import pytest
from jax import lax

import numhlo
from numhlo import nn, optim


def convolve(w, x, stride, padding, dilation=None, groups=1, spread=None):
    axes = "XYZ"[: x.ndim - 2]
    numbers = (f"N{axes}C", f"{axes}IO", f"N{axes}C")
    return lax.conv_general_dilated(x, w["weight"], stride, padding, spread, dilation, numbers, groups) + w["bias"]


def normalise(w, x, axes, shape=None):
    grouped = x.reshape(shape or x.shape)
    normal = (grouped - grouped.mean(axes, keepdims=True)) / jnp.sqrt(grouped.var(axes, keepdims=True) + 1e-5)
    return normal.reshape(x.shape) * w["scale"] + w["bias"]


def attend(w, x):
    parts = [(x @ w[f"{n}.weight"] + w[f"{n}.bias"]).reshape(2, 5, 2, 3) for n in ("query", "key", "value")]
    return jax.nn.dot_product_attention(*parts, is_causal=True).reshape(x.shape) @ w["output.weight"] + w["output.bias"]


def lstm(w, x):
    def step(state, x):
        i, f, g, o = jnp.split(x @ w["weight"] + state[0] @ w["recurrent_weight"] + w["bias"], 4, 1)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    return lax.scan(step, (jnp.zeros((2, 4)),) * 2, x.swapaxes(0, 1))[1].swapaxes(0, 1)


def gru(w, x):
    def step(h, x):
        a, b = x @ w["weight"] + w["bias"], h @ w["recurrent_weight"]
        r, z = jnp.split(jax.nn.sigmoid(a[:, :8] + b[:, :8]), 2, 1)
        h = (1 - z) * jnp.tanh(a[:, 8:] + r * (b[:, 8:] + w["recurrent_bias"])) + z * h
        return h, h

    return lax.scan(step, jnp.zeros((2, 4)), x.swapaxes(0, 1))[1].swapaxes(0, 1)


def average(w, x):
    def total(x):
        return lax.reduce_window(x, 0.0, lax.add, (1, 3, 1), (1, 2, 1), [(0, 0), (1, 1), (0, 0)])

    return total(x) / total(jnp.ones_like(x))


ACTIVATIONS = ("relu", "leaky_relu", "elu", "gelu", "sigmoid", "silu", "softplus", "tanh", "softmax", "log_softmax")
LAYERS = {
    "dense": (nn.Dense(3, 4, nn.tanh), (2, 5, 3), lambda w, x: jnp.tanh(x @ w["weight"] + w["bias"])),
    "conv 1": (nn.Conv(2, 3, (3,), dilation=2, padding=1), (2, 8, 2), lambda w, x: convolve(w, x, [1], [(1, 1)], [2])),
    "conv 2": (
        nn.Conv(4, 6, 3, stride=2, padding="same", groups=2),
        (2, 6, 5, 4),
        lambda w, x: convolve(w, x, (2, 2), "SAME", groups=2),
    ),
    "conv 3": (
        nn.Conv(2, 2, (2, 1, 3), stride=(1, 2, 1)),
        (1, 3, 4, 4, 2),
        lambda w, x: convolve(w, x, (1, 2, 1), "VALID"),
    ),
    "conv transpose": (
        nn.ConvTranspose(2, 3, 3, stride=2, padding=1, output_padding=1),
        (2, 3, 3, 2),
        lambda w, x: convolve(w | {"weight": w["weight"][::-1, ::-1]}, x, (1, 1), [(1, 2)] * 2, spread=(2, 2)),
    ),
    "pools": (
        nn.Sequential(nn.MaxPool(2), nn.AvgPool((1, 2)), nn.Residual(nn.tanh), nn.GlobalAvgPool(), nn.Flatten()),
        (2, 4, 4, 3),
        lambda w, x: (lambda y: y + jnp.tanh(y))(x.reshape(2, 2, 2, 2, 2, 3).max((2, 4)).mean(2)).mean(1),
    ),
    "padded average": (nn.AvgPool(3, 2, 1), (2, 7, 2), average),
    "batch norm": (nn.BatchNorm(3), (4, 2, 3), lambda w, x: normalise(w, x, (0, 1))),
    "layer norm": (nn.LayerNorm(5), (2, 3, 5), lambda w, x: normalise(w, x, -1)),
    "group norm": (nn.GroupNorm(6, 2), (2, 2, 2, 6), lambda w, x: normalise(w, x, (1, 2, 4), (2, 2, 2, 2, 3))),
    "attention": (nn.MultiHeadAttention(6, 2, causal=True), (2, 5, 6), attend),
    "lstm": (nn.LSTM(3, 4), (2, 6, 3), lstm),
    "gru": (nn.GRU(3, 4), (2, 6, 3), gru),
    "activations": (
        lambda x: np.stack([getattr(nn, name)(x) for name in ACTIVATIONS]),
        (2, 5),
        lambda w, x: jnp.stack([getattr(jax.nn, name)(x) for name in ACTIVATIONS]),
    ),
}


def weighted(layer, x, weights):
    y = layer(x)
    return (y * weights).sum(), y


def close(ours, theirs):
    assert ours.dtype == np.float32
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=2e-5)


@pytest.mark.filterwarnings("ignore:`weighted` has been compiled")
@pytest.mark.parametrize("name", LAYERS)
def test_layer_and_gradients(name):
    (layer, shape, reference), rng = LAYERS[name], np.random.default_rng(0)
    for parameter in nn.parameters(layer).values():
        parameter[...] = rng.normal(0, 0.5, parameter.shape)
    x = rng.normal(size=shape).astype(np.float32)
    plain = layer(x)
    weights = rng.normal(size=plain.shape).astype(np.float32)
    (by_layer, by_x), compiled = numhlo.grad(weighted, (0, 1), has_aux=True)(layer, x, weights)
    objective = jax.grad(lambda w, x: weighted(lambda x: reference(w, x), x, weights), (0, 1), has_aux=True)
    with jax.default_matmul_precision("highest"):
        (expected_by_name, expected_by_x), expected = jax.jit(objective)(nn.parameters(layer), x)
    for ours, theirs in ((plain, expected), (compiled, expected), (by_x, expected_by_x)):
        close(ours, theirs)
    for key, gradient in expected_by_name.items():
        close(nn.parameters(by_layer)[key], gradient)


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
def test_layer_runs_eagerly_on_the_device(name):
    layer, shape, _ = LAYERS[name]
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    result = numhlo.to_device(layer)(numhlo.to_device(x))
    assert isinstance(result, numhlo.Array)
    close(np.asarray(result), layer(x))


@pytest.mark.slow
def test_conventions_are_those_of_pytorch():
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).normal(size=(2, 5, 6)).astype(np.float32)
    given = torch.from_numpy(x)
    with torch.no_grad():
        for ours, theirs in ((nn.LSTM(6, 4), torch.nn.LSTM), (nn.GRU(6, 4), torch.nn.GRU)):
            theirs = theirs(6, 4, batch_first=True)
            ours.weight, ours.recurrent_weight, first, second = (each.numpy().T for each in theirs.parameters())
            ours.bias = first + second
            if isinstance(ours, nn.GRU):
                ours.bias[8:], ours.recurrent_bias = first[8:], second[8:]
            close(ours(x), theirs(given)[0])
        ours, theirs = nn.BatchNorm(6), torch.nn.BatchNorm1d(6)
        for training in (True, True, False):
            close(nn.train_mode(ours, training)(x), theirs.train(training)(given.transpose(1, 2)).transpose(1, 2))
        ours, theirs = nn.ConvTranspose(6, 2, (3,), stride=2, padding=1), torch.nn.ConvTranspose1d(6, 2, 3, 2, 1)
        ours.weight, ours.bias = theirs.weight.numpy().transpose(2, 0, 1), theirs.bias.numpy()
        close(ours(x), theirs(given.transpose(1, 2)).transpose(1, 2))


def test_losses_and_gradients():
    rng = np.random.default_rng(0)
    x, y = (3 * rng.normal(size=(2, 6, 4))).astype(np.float32)
    labels = np.array([0, 3, 1, 1, 2, 0])
    shares, hot = nn.softmax(y), np.eye(4, dtype=bool)[labels]

    def ours(x):
        entropies = [nn.cross_entropy(x, target) for target in (labels, hot, shares)]
        entropies += [nn.cross_entropy(x, labels, 0.1), nn.cross_entropy(x, np.where(labels, labels, -100), None, -100)]
        others = nn.mse_loss(x, y), nn.mae_loss(x, y), nn.huber_loss(x, y, 2.0), nn.binary_cross_entropy(x, y > 0)
        return np.stack([*entropies, *others])

    def theirs(x):
        targets = hot * 1.0, hot * 1.0, shares, optax.smooth_labels(hot * 1.0, 0.1)
        entropies = [optax.softmax_cross_entropy(x, target) for target in targets]
        others = (
            (x - y) ** 2,
            abs(x - y),
            optax.huber_loss(x, y, delta=2.0),
            optax.sigmoid_binary_cross_entropy(x, y > 0),
        )
        return jnp.stack([each.mean() for each in (*entropies, entropies[0][1:-1], *others)])

    values, jacobian = jax.jit(lambda x: (theirs(x), jax.jacobian(theirs)(x)))(x)
    close(ours(x), values)
    close(numhlo.jacobian(ours)(x), jacobian)
    assert nn.accuracy(hot[::-1] * 1.0, labels) == 4 / 6


def test_activations_at_zero_and_far_out():
    def all_of(x):
        return np.stack([f(x) for f in (nn.relu, nn.elu, nn.sigmoid, nn.softplus, nn.silu)])

    x = np.float32([-1e4, 0, 1e4])
    with np.errstate(over="raise", invalid="raise"):
        close(all_of(x)[:, ::2], [[0, 1e4], [-1, 1e4], [0, 1], [0, 1e4], [0, 1e4]])
    close(numhlo.jacobian(all_of)(x).sum(-1), [[0, 0, 1], [0, 1, 1], [0, 0.25, 0], [0, 0.5, 1], [0, 0.5, 1]])
    assert np.isnan(all_of(np.float32([np.nan]))).all()
    assert nn.cross_entropy(np.array([[0, -np.inf]]), np.array([[1.0, 0.0]])) == 0


def test_second_derivatives_of_activations():
    x = np.array([-1.3, 0.4, 2.0])
    numhlo.testing.check_grads(lambda x: nn.softplus(nn.silu(x)) * nn.relu(x), (x,), order=2, modes=("rev",))


def test_embedding():
    layer, tokens = nn.Embedding(4, 2, rng=0), np.array([[3, 1, 3]])
    gradient = numhlo.grad(lambda layer: layer(tokens).sum())(layer)
    assert gradient.weight[:, 0].tolist() == [0, 1, 0, 2]
    assert np.array_equal(layer.logits(layer(tokens)), layer.weight[tokens] @ layer.weight.T)


def test_batch_norm_keeps_statistics_and_uses_them_in_eval_mode():
    layer, x = nn.BatchNorm(2, momentum=0.5), np.float32([[0, 10], [2, 30]])
    for run in (layer, numhlo.compile(layer, strict=True)):
        run(x)
    close(layer.mean, [0.75, 15])
    close(layer.variance, [1.75, 150.25])
    close(nn.eval_mode(layer)(x), (x - [0.75, 15]) / np.sqrt([1.75, 150.25]))
    close(layer.mean, [0.75, 15])


def test_dropout_draws_afresh_and_alike_everywhere():
    layer, x = nn.Dropout(0.25, rng=0), np.ones(4000, np.float32)
    twin = numhlo.compile(copy.deepcopy(layer), strict=True)
    first, second = layer(x), layer(x)
    assert np.array_equal([first, second], [twin(x), twin(x)]) and not np.array_equal(first, second)
    assert abs((first == 0).mean() - 0.25) < 0.03 and abs(first.mean() - 1) < 0.04 and first.dtype == np.float32
    assert nn.eval_mode(layer)(x) is x


def test_attention_masks():
    layer, x = nn.MultiHeadAttention(4, 2, rng=0), np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
    close(layer(x[:2], x, mask=np.arange(5) < 3), layer(x[:2], x[:3]))
    assert np.isfinite(layer(x, mask=np.zeros(5, bool))).all()
    layer.causal = True
    close(layer(x[3:], x), layer(x)[3:])


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrence_goes_on_from_a_state_and_is_one_loop(kind):
    layer, x = kind(2, 3, rng=0), np.random.default_rng(0).normal(size=(2, 50, 2)).astype(np.float32)
    close(layer.run(x[:, 20:], layer.run(x[:, :20])[1])[0], layer(x)[:, 20:])
    assert numhlo.compile(layer).lower(x).stablehlo.count("stablehlo.while") == 1


def test_a_convolution_and_each_of_its_gradients_is_one_operation():
    layer, x = nn.Conv(4, 4, 3, stride=2, dilation=2, groups=2), np.ones((1, 9, 9, 4), np.float32)
    gradients = numhlo.value_and_grad(lambda layer, x: layer(x).sum(), (0, 1))
    assert gradients.lower(layer, x).stablehlo.count("stablehlo.convolution") == 3


def test_mixed_precision():
    rng = np.random.default_rng(0)
    model = nn.Sequential(
        nn.Conv(2, 4, (3,), rng=rng), nn.BatchNorm(4, nn.relu), nn.Flatten(), nn.Dense(16, 2, rng=rng)
    )
    x, y = rng.normal(size=(8, 6, 2)).astype(np.float32), rng.normal(size=(8, 2)).astype(np.float32)
    exact, rounded = model(x), nn.mixed_precision(model)(x)
    assert rounded.dtype == np.float32 and 0 < np.abs(exact - rounded).max() < 0.05
    state = nn.TrainState(model, optim.Adam(0.03))
    lines = state.step.lower(nn.mse_loss, x, y).stablehlo.splitlines()
    products = [line for line in lines if "dot_general" in line or "stablehlo.convolution" in line]
    assert len(products) == 5 and all("xf32" not in line for line in products)
    losses = [state.step(nn.mse_loss, x, y) for _ in range(40)]
    assert losses[0] == pytest.approx(nn.mse_loss(rounded, y), 1e-2) and losses[-1] < losses[0] / 10
    assert all(parameter.dtype == np.float32 for parameter in nn.parameters(model).values())


def test_parameters_in_bfloat16_train_and_stay_so():
    model, x = nn.Dense(3, 3, dtype=ml_dtypes.bfloat16, rng=0), np.eye(3, dtype=ml_dtypes.bfloat16)
    state = nn.TrainState(model, optim.Chain(optim.ClipNorm(1), optim.AdamW(0.05)))
    losses = [state.step(nn.mse_loss, x, x) for _ in range(30)]
    assert losses[-1] < losses[0] / 10 and model.weight.dtype == ml_dtypes.bfloat16


@pytest.mark.parametrize(
    ("name", "variance"),
    [("glorot_uniform", 2 / 900), ("glorot_normal", 2 / 900), ("he_uniform", 2 / 360), ("he_normal", 2 / 360)],
)
def test_initialisers(name, variance):
    weight = nn.Conv(40, 60, 3, init=getattr(nn.initialisers, name), rng=0).weight
    assert weight.var() == pytest.approx(variance, 0.05) and abs(weight.mean()) < 0.002


def test_orthogonal():
    wide, tall = (nn.initialisers.orthogonal(np.random.default_rng(0), shape) for shape in ((3, 5), (5, 3)))
    np.testing.assert_allclose([wide @ wide.T, tall.T @ tall], [np.eye(3)] * 2, atol=1e-12)


def test_models_can_be_read_and_pickled():
    model = nn.Sequential(nn.Conv(1, 2, 3, nn.relu, stride=2), nn.BatchNorm(2), nn.MaxPool(2), nn.gelu)
    lines = ["Sequential(", "Conv(1, 2, (3, 3), relu, stride=2),", "BatchNorm(2),", "MaxPool(2),", "gelu,", ")"]
    assert [line.strip() for line in repr(pickle.loads(pickle.dumps(model))).splitlines()] == lines
    lines = nn.summary(nn.freeze(model, "scale")).splitlines()
    assert lines[1].split() == ["layers.0.weight", "Conv", "(3,", "3,", "1,", "2)", "float32", "18", "trained"]
    assert lines[-1] == "22 trained, 2 frozen, 4 state; 112 bytes"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Dense(0, 2), "inputs must be a positive integer"),
        (lambda: nn.Dense(2, 2, "relu"), "activation must be a function"),
        (lambda: nn.Dense(2, 2)(np.ones((2, 3))), r"needs 2 features .* shape \(2, 3\)"),
        (lambda: nn.Sequential([nn.relu]), "one in each argument"),
        (lambda: nn.Sequential(nn.Flatten), "one in each argument"),
        (lambda: nn.Conv(3, 4, 3, groups=2), "groups=2 must divide"),
        (lambda: nn.Conv(3, 4, 3)(np.ones((1, 3, 8, 8))), "2 spatial axes and then 3 channels"),
        (lambda: nn.MaxPool((2, 2))(np.ones((1, 8, 1))), "does not suit the 1 spatial axes"),
        (lambda: nn.MultiHeadAttention(5, 2), "heads=2 must divide"),
        (lambda: nn.MultiHeadAttention(2, 2)(np.ones((3, 2)), mask=np.ones(3)), "mask must hold bools"),
        (lambda: nn.LSTM(2, 2)(np.ones((3, 2))), r"needs \(batch, time, features\)"),
        (lambda: nn.Embedding(3, 2)(np.ones(2)), "needs integers"),
        (lambda: nn.Dropout(1), "less than 1"),
        (lambda: nn.mse_loss(np.ones((3, 1)), np.ones(3)), r"shape \(3, 1\), but the target has shape \(3,\)"),
        (lambda: nn.cross_entropy(np.ones((3, 2)), np.ones(3)), "need integer labels"),
        (lambda: nn.cross_entropy(np.ones((1, 2)), np.array([-1])), "not one of the 2 classes"),
        (lambda: nn.freeze(nn.Dense(1, 1), "weights"), "No attribute named 'weights'"),
        (lambda: nn.freeze(nn.Dense(1, 1).weight), "Only an array that an object"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError, IndexError), match=message):
        call()


def test_gelu_has_a_finite_derivative_in_half_precision():
    x = np.array([-2000, -100, 0, 100, 2000], np.float16)
    assert numhlo.grad(lambda x: nn.gelu(x).sum())(x).tolist() == [0, 0, 0.5, 1, 1]
