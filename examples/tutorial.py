"""A small network in plain NumPy: inference, its gradient, the StableHLO, and training with Adam."""

import itertools
import time

import numpy as np

import numhlo

BATCHES, BATCH_SIZE, EPOCHS = 32, 32, 1000


def make_layers(sizes, rng):
    """A weight matrix and a bias for each layer, with Glorot-uniform weights."""
    layers = []
    for inputs, outputs in itertools.pairwise(sizes):
        limit = np.sqrt(6 / (inputs + outputs))
        weights = rng.uniform(-limit, limit, (inputs, outputs)).astype(np.float32)
        layers.append((weights, np.zeros(outputs, np.float32)))
    return layers


def make_batches(rng):
    xs = rng.normal(size=(BATCHES, BATCH_SIZE, 2)).astype(np.float32)
    return xs, xs**2


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


def predict(layers, x):
    for weights, bias in layers[:-1]:
        x = gelu(x @ weights + bias)
    weights, bias = layers[-1]
    return x @ weights + bias


def loss(layers, x, y):
    return np.mean((predict(layers, x) - y) ** 2)


class Adam:
    def __init__(self, layers, rate=1e-3):
        self.rate = rate
        self.steps = 0
        self.moments = [(np.zeros_like(array), np.zeros_like(array)) for layer in layers for array in layer]

    def update(self, layers, gradients):
        self.steps += 1
        first_scale, second_scale = 1 - 0.9**self.steps, 1 - 0.999**self.steps
        pairs = [
            pair
            for layer, gradient in zip(layers, gradients, strict=True)
            for pair in zip(layer, gradient, strict=True)
        ]
        for (array, gradient), (mean, square) in zip(pairs, self.moments, strict=True):
            mean[...] = 0.9 * mean + 0.1 * gradient
            square[...] = 0.999 * square + 0.001 * gradient * gradient
            array -= self.rate * (mean / first_scale) / (np.sqrt(square / second_scale) + 1e-8)


def step(layers, optimiser, x, y):
    value, gradients = numhlo.value_and_grad(loss)(layers, x, y)
    optimiser.update(layers, gradients)
    return value


def train(layers, optimiser, xs, ys, epochs):
    """Update the layers in place, and return the mean loss of the last epoch."""
    losses = np.zeros(len(xs), np.float32)
    for _ in range(epochs):
        for batch in range(len(xs)):
            losses[batch] = step(layers, optimiser, xs[batch], ys[batch])
    return losses.mean()


def main():
    rng = np.random.default_rng(0)
    xs, ys = make_batches(rng)

    layers = make_layers([2, 32, 32, 2], rng)
    compiled_predict = numhlo.compile(predict, strict=True)
    difference = np.abs(compiled_predict(layers, xs[0]) - predict(layers, xs[0])).max()
    print(f"Inference differs from plain NumPy by at most {difference:.1e}.")

    gradients = numhlo.grad(loss)(layers, xs[0], ys[0])
    print("The gradient has the structure of the layers:", [(w.shape, b.shape) for w, b in gradients])

    lines = compiled_predict.lower(layers, xs[0]).stablehlo.splitlines()
    operations = [line.strip().partition(" loc(")[0] for line in lines if "stablehlo." in line]
    print(f"Inference is {len(operations)} StableHLO operations, beginning with:", *operations[:5], sep="\n  ")

    layers = make_layers([2, 4, 4, 2], rng)
    layers, optimiser, xs, ys = numhlo.to_device((layers, Adam(layers), xs, ys))
    print(f"Loss before training: {numhlo.compile(loss)(layers, xs, ys):.4f}")
    compiled_train = numhlo.compile(train, strict=True)
    for _ in range(2):  # the second run goes on from the first: the same arrays hold the trained values
        start = time.perf_counter()
        value = float(compiled_train(layers, optimiser, xs, ys, EPOCHS))
        print(
            f"Loss after {optimiser.steps} steps: {value:.4f} ({time.perf_counter() - start:.2f} s, with compilation)"
        )


if __name__ == "__main__":
    main()
