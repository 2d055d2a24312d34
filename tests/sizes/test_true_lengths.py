"""Run-time lengths cost what they are, and what grows in a loop leaves it one loop."""

import numpy as np
import pytest
from oracle import assert_matches

RNG = np.random.default_rng(0)


def test_a_table_of_labels_takes_no_room_for_padding():
    def totals(y, x):
        return (y[:, None] == np.unique(y)).T @ x

    calls = [(RNG.integers(0, classes, 100_000), RNG.random(100_000)) for classes in (5, 40, 3)]
    assert assert_matches(totals, *calls, slack=100).lower(*calls[0]).report().temporary_bytes < 1 << 28


def test_a_clipped_window_is_no_larger_than_the_window():
    def medians(x):
        out = np.empty(len(x))
        for i in range(len(x)):
            out[i] = np.median(x[max(0, i - 3) : i + 4]) + x[max(i - 2, 0) : min(i + 1, len(x))].sum()
        return out

    x = RNG.random(500)
    (loop,) = (node for node in assert_matches(medians, (x,), slack=10).lower(x).graph.nodes if node.regions)
    assert max(node.inputs[0].size for node in loop.regions[1].walk() if node.op.name in ("argsort", "reduce")) == 7


def appended(x, n):
    out = np.zeros(0)
    for i in range(n):
        out = np.append(out, x.sum() * i)
    return out


def stacked_while(x, n):
    rows = x[None]
    while rows.sum() < n * 10:
        rows = np.vstack([rows[-1] + 0.01, rows, x])
    return rows


def only_some(x, n):
    found = np.empty(0, int)
    for i in range(n):
        if x[i % 3] > 0.5:
            found = np.concatenate([found, [i, -i]])
    return found, found.size


@pytest.mark.parametrize("function", [appended, stacked_while, only_some])
def test_an_array_that_grows(function):
    x = np.array([0.2, 0.9, 0.7])
    compiled = assert_matches(function, *((x, n) for n in (100, 0, 1, 700)), slack=100)
    assert len(list(compiled.lower(x, 700).graph.walk())) < 400


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_a_draw_of_a_run_time_size(make):
    def f(rng, x):
        count = int((x > 0.5).sum())
        return rng.normal(size=count), rng.random((count, 2)), rng.permutation(count), rng.poisson(2.0, count + 1)

    assert_matches(f, *(lambda x=x: (make(0), x) for x in (np.linspace(0, 1, 9), np.zeros(9), np.ones(9))))
