"""A long kernel is made of short functions, so that the time to compile it grows no faster than its length."""

import numpy as np
import pytest
from oracle import assert_matches

from numhlo.native import jit

pytestmark = pytest.mark.engine("native")


@pytest.fixture
def functions(monkeypatch):
    """The number of blocks in each function that is handed to LLVM."""
    found, load = [], jit.load

    def spy(kernel):
        found.extend(function.count("\nb") for function in kernel.text.split("\n}"))
        return load(kernel)

    monkeypatch.setattr(jit, "load", spy)
    return found


def layers(weights, x):
    for w in weights:
        h = x @ w
        h = (h - h.mean()) / np.sqrt((h * h).mean() + 1e-5)
        x = h + np.maximum(h - h.max() / 2, 0)
    return x


def rows_through_layers(weights, rows, out):
    for i in range(len(rows)):
        out[i] = layers(weights, rows[i]).sum()


def network(depth):
    """Its widths change from layer to layer, so the layers cannot be the trips of one loop."""
    rng, widths = np.random.default_rng(0), [40 + layer * layer % 7 for layer in range(depth + 1)]
    return [rng.normal(size=widths[layer : layer + 2]) for layer in range(depth)], rng.normal(size=(64, widths[0]))


def test_equal_loops_are_compiled_once(functions):
    counts = []
    for depth in (28, 56):
        weights, rows = network(depth)
        assert_matches(layers, (weights, rows[0]), slack=1000)
        counts.append(len(functions))
        assert max(functions) < 50
        functions.clear()
    assert counts[0] == counts[1]


def test_a_long_trip_that_threads_share(functions):
    weights, rows = network(28)
    assert_matches(rows_through_layers, (weights, rows, np.zeros(len(rows))), slack=1000)
    assert max(functions) < 100


def test_an_exception_between_the_loops_leaves_the_earlier_writes(functions):
    def f(weights, x, out, at):
        out[0] = layers(weights, x).sum()
        out[at] = 1
        out[1] = layers(weights, -x).sum()

    weights, rows = network(28)
    assert_matches(f, *((weights, rows[0], np.zeros(3), np.int64(at)) for at in (2, 3)), slack=1000)
    assert max(functions) < 100
