"""The tutorial, against the same training in NumPy with a gradient derived by hand."""

import copy
import importlib.util
from pathlib import Path

import numpy as np

import numhlo

spec = importlib.util.spec_from_file_location("tutorial", Path(__file__).parents[1] / "examples" / "tutorial.py")
tutorial = importlib.util.module_from_spec(spec)
spec.loader.exec_module(tutorial)


def gelu_slope(z):
    scale = np.sqrt(2 / np.pi)
    tanh = np.tanh(scale * (z + 0.044715 * z**3))
    return 0.5 * (1 + tanh) + 0.5 * z * (1 - tanh**2) * scale * (1 + 3 * 0.044715 * z**2)


def loss_and_gradient(layers, x, y):
    inputs, sums = [x], []
    for weights, bias in layers:
        sums.append(inputs[-1] @ weights + bias)
        inputs.append(tutorial.gelu(sums[-1]))
    change, gradients = 2 * (sums[-1] - y) / y.size, []
    for index in reversed(range(len(layers))):
        gradients.insert(0, (inputs[index].T @ change, change.sum(axis=0)))
        change = (change @ layers[index][0].T) * gelu_slope(sums[index - 1]) if index else None
    return np.mean((sums[-1] - y) ** 2), gradients


def problem():
    rng = np.random.default_rng(0)
    layers = tutorial.make_layers([2, 4, 4, 2], rng)
    return layers, tutorial.Adam(layers), *tutorial.make_batches(rng)


def test_first_steps_match_numpy():
    layers, optimiser, xs, ys = problem()
    on_device, step = numhlo.to_device((layers, optimiser)), numhlo.compile(tutorial.step, strict=True)
    in_a_loop = copy.deepcopy((layers, optimiser))
    for index in range(128):
        x, y = xs[index % 32], ys[index % 32]
        value, gradients = loss_and_gradient(layers, x, y)
        optimiser.update(layers, gradients)
        np.testing.assert_allclose(float(step(*on_device, x, y)), value, rtol=1e-4)
    numhlo.compile(tutorial.train, strict=True)(*in_a_loop, xs, ys, 4)
    for trained in (numhlo.to_numpy(on_device[0]), in_a_loop[0]):
        for want, got in zip(sum(layers, ()), sum(trained, ()), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-4)
    assert step.cache_info().compilations == 2


def test_training_converges_and_continues(capsys):
    tutorial.main()
    lines = [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("Loss after")]
    (first_steps, first), (second_steps, second) = ((int(words[2]), float(words[4])) for words in lines)
    assert (first_steps, second_steps) == (32_000, 64_000)
    assert second < first < 1e-2
