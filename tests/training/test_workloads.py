"""Programs that users of other XLA front ends have reported they could not run."""

import numbers
import re
import runpy
import subprocess
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest
from oracle import assert_close

import numhlo
from numhlo import data, nn, optim

ROOT = Path(__file__).parents[2]
architectures = runpy.run_path(str(ROOT / "examples" / "architectures.py"))
mlp = architectures["mlp"]


def assert_matches_differences(loss, arrays, gradients, tolerance=1e-4):
    """Along a random direction in each of the float64 arrays that `loss()` reads."""
    rng = np.random.default_rng(1)
    for array, gradient in zip(arrays, gradients, strict=True):
        start, direction, values = array.copy(), rng.normal(size=array.shape), []
        for step in (1e-6, -1e-6, 0):
            array[...] = start + step * direction
            values.append(loss())
        expected = (values[0] - values[1]) / 2e-6
        assert (np.asarray(gradient) * direction).sum() == pytest.approx(expected, tolerance, tolerance)


def widened(tree):
    return numhlo.trees.map_leaves(lambda x: x.astype(np.float64) if isinstance(x, np.ndarray) else x, tree)


def test_tutorial_inference_and_gradient():
    rng = np.random.default_rng(0)
    model, x = mlp((2, 32, 32, 2), rng), rng.normal(size=(32, 2)).astype(np.float32)
    compiled, wide = numhlo.compile(model, strict=True), widened(model)
    np.testing.assert_allclose(compiled(x), wide(x), atol=1e-6)
    assert compiled.lower(x).stablehlo.count("HIGHEST") == 2 * 3
    gradient = numhlo.grad(lambda model: nn.mse_loss(model(x), x**2))(model)
    arrays, gradients = nn.parameters(wide).values(), nn.parameters(gradient).values()
    assert_matches_differences(lambda: nn.mse_loss(wide(x), x**2), arrays, gradients)


def test_tutorial_training_and_training_again():
    rng = np.random.default_rng(2)  # so small a network ends anywhere from 7e-4 to 6e-2, as its start decides
    x, model = rng.normal(size=(32 * 32, 2)).astype(np.float32), mlp((2, 4, 4, 2), rng)
    batches = data.Loader(numhlo.to_device((x, x**2)), 32)

    def train(epochs):
        return nn.fit(nn.TrainState(model, optim.Adam(1e-3)), nn.mse_loss, batches, epochs, progress=False)

    losses = train(1000)
    assert len(losses) == 32_000 and 1e-3 < losses[-32:].mean() < 3e-3
    assert train(1).mean() < 1.5 * losses[-32:].mean()


def test_tutorial_mistake_is_shown_at_the_users_line():
    def predict(model, x):
        return model(x.T)

    with pytest.raises(ValueError, match=r"Dense needs 2 features .* shape \(2, 32\)") as caught:
        numhlo.compile(predict)(mlp((2, 4, 2), np.random.default_rng(0)), np.ones((32, 2)))
    assert [frame.line for frame in traceback.extract_tb(caught.tb)][1:] == ["return model(x.T)"]


def test_tutorial_prints_no_log_lines(tmp_path):
    script = "import numpy as np\nfrom numhlo import nn, optim\n"
    script += "nn.TrainState(nn.Dense(2, 2), optim.Adam()).step(nn.mse_loss, np.eye(2), np.eye(2))"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, cwd=ROOT)
    assert (done.stdout, done.stderr) == (b"", b"")


def test_a_model_called_outside_compile():
    rng = np.random.default_rng(0)
    model, x = numhlo.to_device((mlp((2, 2, 2), rng), rng.normal(size=(32, 2)).astype(np.float32)))
    eager, compiled = model(x), numhlo.compile(model, strict=True)(x)
    assert type(eager) is type(compiled) is numhlo.Array
    assert_close(*numhlo.to_numpy((eager, compiled)))


def test_a_shuffling_loader_and_a_loss_that_calls_an_outside_kernel():
    def outside_cosh(x):
        return np.array([[np.log(np.cosh(value)) for value in row] for row in x.tolist()], x.dtype)

    @numhlo.custom_vjp
    def kernel(x):
        return numhlo.host_call(outside_cosh, x, x)

    kernel.defvjp(lambda x: (kernel(x), x), lambda x, g: (g * numhlo.host_call(np.tanh, x, x),))
    rng = np.random.default_rng(0)
    x, state = rng.normal(size=(100, 2)).astype(np.float32), nn.TrainState(mlp((2, 8, 2), rng), optim.Adam(0.03))
    batches = data.prefetch(data.Loader((x, x**2), 32, shuffle=True, rng=rng))
    losses = nn.fit(state, lambda prediction, y: kernel(prediction - y).mean(), batches, 50, progress=False)
    assert losses[-8:].mean() < losses[:8].mean() / 20


TARGET = None


@pytest.mark.parametrize("kind", ["dense", "convolution"])
def test_captured_device_arrays(kind, monkeypatch):
    rng = np.random.default_rng(0)
    model, shape = (nn.Dense(2, 4, rng=rng), (5, 2)) if kind == "dense" else (nn.Conv(2, 3, 3, rng=rng), (2, 5, 5, 2))
    x = rng.normal(size=shape).astype(np.float32)
    target, scale = rng.normal(size=(2, *model(x).shape)).astype(np.float32)
    there, x_there, scale_there = numhlo.to_device((model, x, scale))
    monkeypatch.setitem(globals(), "TARGET", numhlo.to_device(target))

    @numhlo.compile(strict=True)
    def gradients(model, x):
        if x.std() > 0:

            def loss(model, x):
                return nn.mse_loss(scale_there * model(x), TARGET)

            return numhlo.grad(loss, (0, 1))(model, x)

    by_model, by_x = gradients(there, x_there)
    wide, wide_x = widened((model, x))
    arrays, found = (wide.weight, wide.bias, wide_x), (by_model.weight, by_model.bias, by_x)
    assert_matches_differences(lambda: nn.mse_loss(scale * wide(wide_x), target), arrays, found)
    with_captured = numhlo.compile(lambda layer, x: (there(x), layer(x_there), layer(np.ones(shape, "f"))), strict=True)
    assert_close(numhlo.to_numpy(with_captured(model, x)), (model(x), model(x), model(np.ones(shape, "f"))))


def chain(order=2):
    return optim.Chain(optim.ClipNorm(0.5, order), optim.AdamW(1e-3))


@pytest.mark.parametrize("order", [1, 2, np.inf])
def test_a_chain_of_optimisers(order):
    rng = np.random.default_rng(0)
    model, (x, y) = nn.Dense(10, 10, rng=rng), rng.normal(size=(2, 4, 10))
    state = nn.TrainState(model, chain(order))
    first, gradients = state.step(nn.mse_loss, x, y, return_gradients=True)
    norm = np.linalg.norm(np.concatenate([np.asarray(each).ravel() for each in gradients.values()]), order)
    clipped = np.asarray(gradients["bias"]) * min(1, 0.5 / norm)
    np.testing.assert_allclose(state.optimiser_state[1]["mean"]["bias"], 0.1 * clipped, rtol=1e-5)
    losses = [state.step(nn.mse_loss, x, y) for _ in range(100)]
    assert losses[-1] < 0.6 * first and first.dtype == np.float64
    assert {each.dtype for each in (model.weight, model.bias, *gradients.values())} == {np.dtype(np.float32)}


def test_a_traced_hyperparameter_is_a_real_number():
    @numhlo.compile(strict=True)
    def clip(x, limit, order):
        assert isinstance(order, numbers.Real) and isinstance(x.sum(), numbers.Real)
        return optim.ClipNorm(limit, order).transform({"x": x}, None, {})["x"]

    for order, norm in ((1, 7), (2.0, 5), (np.inf, 4)):
        assert_close(clip(np.array([3.0, 4.0]), 0.5, order), np.array([1.5, 2.0]) / norm)


def small_cnn(rng):
    layers = nn.Conv(3, 4, 3, nn.relu, rng=rng), nn.MaxPool(2), nn.Flatten()
    return nn.Sequential(*layers, nn.Dense(36, 10, rng=rng))


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(small_cnn, id="cnn"),
        pytest.param(lambda rng: architectures["conv_mixer"](rng, width=16, depth=1, kernel=3), id="conv-mixer"),
        pytest.param(architectures["resnet"], id="resnet-20", marks=pytest.mark.slow),
    ],
)
def test_the_chain_trains_convolutional_networks(make):
    rng = np.random.default_rng(0)
    state, x = nn.TrainState(make(rng), chain()), rng.normal(size=(4, 8, 8, 3)).astype(np.float32)
    losses = nn.fit(state, nn.cross_entropy, [(x, np.arange(4))], 100, progress=False)
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize("device", [None, *numhlo.devices()[1:]], ids=str)
def test_a_classifiers_gradient(device):
    rng = np.random.default_rng(0)
    model = nn.Sequential(nn.Dense(784, 32, nn.sigmoid, rng=rng), nn.Dense(32, 10, rng=rng), nn.softmax)
    x, y = rng.random((6, 784), np.float32), np.eye(10, dtype=bool)[rng.integers(10, size=6)]

    def loss(model):
        return ((model(x) - y) ** 2).sum()

    gradient, wide = numhlo.grad(loss)(numhlo.to_device(model, device)), widened(model)
    assert_matches_differences(lambda: loss(wide), nn.parameters(wide).values(), nn.parameters(gradient).values())


@pytest.mark.slow
def test_a_small_cnn_reads_97_percent_of_unseen_digits(capsys):
    pytest.importorskip("sklearn")
    runpy.run_path(str(ROOT / "examples" / "digits.py"), run_name="__main__")
    assert float(re.search(r"Accuracy .*: ([\d.]+)%", capsys.readouterr().out)[1]) >= 97


@pytest.mark.slow
def test_memory_is_flat_over_100_000_steps():
    lines = subprocess.check_output([sys.executable, ROOT / "benchmarks" / "layers.py", "--memory"], text=True)
    steps, sizes = np.array(re.findall(r"(\d+) steps +([\d.]+) MiB", lines), float).T
    assert steps[-1] == 100_000 and sizes[-1] - sizes[0] < 2 and lines.count("compilations=1,") == 10
