"""Idioms of NumPy programs in the wild."""

import copy
import itertools
import operator
import time
from collections import OrderedDict

import numpy as np
import pytest
from oracle import assert_matches

import numhlo
from numhlo import thresholds
from numhlo.api import fallback

FLOATS = {np.float32, np.float64}
X, Y = np.array([3.0, -1.0, 2.0, 2.0, 7.0]), np.array([0.5, 4.0, 4.0, -2.0, 1.0])


def size_of(compiled, *args):
    return sum(1 for _ in compiled.lower(*args).graph.walk())


def test_a_loop_over_long_uniform_lists_is_rolled():
    def f(readings, gain):
        state, count = np.zeros(2), len(readings)
        for reading, matrix, offset, weight in zip(readings, [gain] * count, [None] * count, list(range(count))):  # noqa: B905
            state = matrix @ state + (reading if offset is None else offset) * weight
        return state

    args = np.linspace(0, 1, 400).reshape(200, 2), np.eye(2) / 2
    assert size_of(assert_matches(f, args), *args) < 100


def test_a_long_list_may_change_under_its_loop():
    def f(x):
        queue = [1] * 40
        for item in queue:
            if len(queue) < 43:
                queue.append(item + 1)
            x += item

    assert_matches(f, (X,))


def test_ordered_dictionaries():
    def f(layers, x):
        for weight in reversed(list(layers.values())):
            x = x * weight
        layers["last"] = x
        return (
            copy.copy(layers),
            {"first": 1} | layers,
            OrderedDict(a=x),
            isinstance(layers, dict),
            f"{OrderedDict(a=1)}",
        )

    assert_matches(f, (OrderedDict(b=X, a=Y), X), (OrderedDict(a=X, b=Y), Y))


def test_a_dictionary_is_read_at_a_key_from_the_data():
    def f(labels, costs):
        total = 0.0
        for label in labels:
            total += costs.get(label, 0.5) + {}.get(label, 1) + (label in costs)
        return total, costs[labels[0]]

    costs = {0: 2.0, 3: 5.0, "other": 1.0}
    assert_matches(f, (np.array([3, 1, 0]), costs), (np.array([1, 1, 3]), costs))


def test_a_number_is_compared_with_a_string():
    assert_matches(lambda x, gamma: x * (1 / len(x) if gamma == "auto" or gamma in ("scale",) else gamma), (X, 0.5))


def test_sorting_by_the_data():
    def f(x):
        ranked = [(np.full(2, index), x[index]) for index in range(4)]
        ranked.sort(key=lambda pair: pair[1], reverse=True)
        ranked[0][0][1] = 9
        return ranked, sorted(x)

    assert_matches(f, (X,), (Y,))
    with pytest.warns(numhlo.FallbackWarning, match="NaN"):
        assert_matches(lambda x: sorted(x), (np.array([2, np.nan, 1]),), strict=False)


def batches(x, size):
    for start in range(0, len(x), size):
        x[start] += 1
        if x[start] > 0:
            yield x[start : start + size]


def framed(x):
    yield x[:2]
    yield from batches(x, 2)
    x[-1] = 100


def test_generator_functions():
    def f(x, limit):
        total = 0.0
        for number, batch in enumerate(framed(x), 1):
            if number == 2:
                continue
            total += batch.sum() * number
            if total > limit:
                break
        else:
            total = -total
        return total, sum(batch[0] for batch in batches(x, 4))

    x = np.linspace(-5, 9, 400)
    assert size_of(assert_matches(f, (x, 50.0), (x, 1e9), (-x, 0.0)), x, 50.0) < 1000


def test_a_generator_is_read_whole_or_refused():
    def halves(x):
        for _ in range(3):
            yield (x := x / 2)

    assert_matches(lambda x: np.stack(list(halves(x))), (X,))
    with pytest.raises(numhlo.TraceError, match="only feed a loop"):
        numhlo.compile(lambda x: next(halves(x)), strict=True)(X)


def test_numpys_own_assertions():
    def f(x, y):
        np.testing.assert_allclose(x.sum(), 13, err_msg=f"sum {x.sum()}")
        np.testing.assert_array_equal(x, y)
        return x

    compiled = assert_matches(f, (X, X + 0), (X, Y), (Y, Y + 0))
    with pytest.raises(AssertionError, match=r"sum 7\.5"):
        compiled(Y, X)


def test_a_method_of_a_list_that_the_data_picks():
    def f(x):
        groups = [[], []]
        for index in range(3):
            groups[int(x[index] > 2)].append(index)
        return groups

    assert_matches(f, (X,), (Y,))


def test_a_nest_too_long_to_unroll_is_refused_early(monkeypatch):
    def f(x):
        table = [[0.0] * 30 + [f] for _ in range(30)]
        for k in range(30):
            for i in range(30):
                for j in range(30):
                    table[i][j] = max(table[i][j], table[i][k] + x[j % 5] * k + i)
        return table

    stagings, trace_call = [], numhlo.api.compiled.trace_call

    def recorded(*args):
        stagings.append((traced := trace_call(*args)).staging)
        return traced

    monkeypatch.setattr(numhlo.api.compiled, "trace_call", recorded)
    with pytest.raises(numhlo.TraceError):
        numhlo.compile(f, strict=True)(X)
    assert stagings[-1].emitted < thresholds.UNROLLED_NODES / 2


def test_membership_in_a_global_set_of_classes():
    assert_matches(lambda x: x * (x.dtype.type in FLOATS), (X,))


def test_helpers_from_itertools_and_operator():
    def f(x):
        rows = [(x[0], 1), (x[1], 2), (x[2], 3)]
        for steps in itertools.count(1):  # noqa: B007
            if (x := x / 2).max() < 0.01:
                break
        for factor in itertools.repeat(1.5, 50):
            x = x * factor
        names = ["a", "b", "c"]
        names.remove("b")
        best = max(rows, key=operator.itemgetter(0))
        return steps, names, best, list(itertools.accumulate(x)), operator.attrgetter("T.shape", "ndim")(x)

    assert_matches(f, (X,), (Y,))


@pytest.mark.engine("xla")
def test_a_loop_of_draws_goes_back_to_python(monkeypatch):
    def f(draw):
        total = time.time() * 0
        for _ in range(3000):
            total += draw.random()
        return total

    monkeypatch.setattr(fallback, "TRIAL_SECONDS", 0)
    with pytest.warns(numhlo.FallbackWarning):
        compiled = assert_matches(f, *[(np.random.default_rng(0),)] * 8, strict=False)
    assert "faster in Python" in compiled.explain(np.random.default_rng(0))


def test_a_long_list_that_is_barely_used_is_left_to_python(monkeypatch):
    monkeypatch.setattr(thresholds, "CROSSING_FACTOR", 0)
    compiled, items = numhlo.compile(lambda items, k: items[k]), list(range(50_000))
    assert [compiled(items, np.int64(k)) for k in range(3)] == [0, 1, 2]
    with pytest.warns(numhlo.FallbackWarning, match="read all of a container"):
        assert compiled(items, np.int64(3)) == 3
