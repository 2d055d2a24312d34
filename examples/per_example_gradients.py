"""Per-example gradients of a model object, clipped one by one as in differentially private training."""

from dataclasses import dataclass

import numpy as np

import numhlo


@dataclass
class Line:
    slopes: np.ndarray
    offset: np.ndarray


def huber_loss(model, x, y):
    """The loss of one example. Each takes its own side of the branch."""
    error = abs(x @ model.slopes + model.offset[0] - y)
    if error < 1:
        return 0.5 * error**2
    return error - 0.5


@numhlo.compile(strict=True)
def train(model, xs, ys, steps, limit):
    for _ in range(steps):
        each = numhlo.vmap(numhlo.grad(huber_loss), in_axes=(None, 0, 0))(model, xs, ys)
        norms = np.sqrt((each.slopes**2).sum(axis=1) + each.offset[:, 0] ** 2)
        weights = limit / np.maximum(norms, limit) / len(xs)
        model.slopes -= weights @ each.slopes
        model.offset -= weights @ each.offset


def main():
    rng = np.random.default_rng(0)
    xs = rng.normal(size=(256, 3))
    ys = xs @ [2.0, -1.0, 0.5] + 3
    ys[:8] += 100  # outliers, which clipping disarms
    model = Line(np.zeros(3), np.zeros(1))
    train(model, xs, ys, 200, 0.5)
    print(f"Slopes {model.slopes.round(2)} and offset {model.offset.round(2)}; the data has [2, -1, 0.5] and 3.")
    return model


if __name__ == "__main__":
    main()
