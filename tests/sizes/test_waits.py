"""Short functions do not make huge graphs."""

import numpy as np
import pytest
from oracle import assert_matches

import numhlo
from numhlo import thresholds

RNG = np.random.default_rng(0)


def nodes(compiled, *args):
    return len(list(compiled.lower(*args).graph.walk()))


@pytest.mark.parametrize("finish", [np.array, list, lambda rows: rows[3][-2] + len(rows[0])])
def test_nested_comprehensions_are_loops(finish):
    args = RNG.random((50, 4)), RNG.random((60, 4))
    compiled = assert_matches(lambda xs, ys: finish([[abs(x - y).max() for x in xs] for y in ys]), args)
    assert nodes(compiled, *args) < 200


@pytest.mark.parametrize("lengths", [[7] * 100, RNG.integers(5, 30, 100)])
def test_a_loop_over_a_list_of_arrays_is_a_loop(lengths):
    def f(signals, out):
        for at, x in enumerate(signals):
            out[at] = x.max() / len(x)
        return np.array([x[-1] for x in signals])

    args = [RNG.random(n) for n in lengths], np.zeros(100)
    assert nodes(assert_matches(f, args, (args[0][::-1], args[1])), *args) < 300


def writes_to_items(items, other):
    for x in items:
        x += 1


def returns_an_item(items, other):
    return [x for x in items][3]  # noqa: C416


def compares_items(items, other):
    return sum(x is other for x in items)


def writes_to_an_alias(items, other):
    total = 0.0
    for x in items:
        other += 1
        total += x[0]
    return total


@pytest.mark.parametrize("function", [writes_to_items, returns_an_item, compares_items, writes_to_an_alias])
def test_the_items_of_such_a_list_stay_the_callers(function):
    def arguments(is_shared):
        items = [np.full(2, float(n)) for n in range(40)]
        return items, items[5] if is_shared else np.ones(2)

    assert_matches(function, lambda: arguments(False), lambda: arguments(True))


def halves(x, depth):
    return halves(np.append(x, 1), depth[1:]) + halves(np.append(1, x), depth[1:]) if depth else x.sum()


def test_a_long_recursion_falls_back_early_until_it_has_run_for_long(monkeypatch):
    monkeypatch.setattr(thresholds, "SMALL_TRACE_WORK", 100)
    compiled = numhlo.compile(halves)
    with pytest.warns(numhlo.FallbackWarning, match="small steps"):
        assert compiled(np.float64(1), "levels") == halves(1, "levels")
    monkeypatch.setattr(thresholds, "PATIENT_SECONDS", 0)
    assert [compiled(np.float64(1), "levels") for _ in range(3)] == [halves(1, "levels")] * 3
    assert compiled.cache_info().fallbacks == 2


def test_operations_on_cpu_arrays_do_not_wait_for_a_compiler(monkeypatch):
    monkeypatch.setattr(numhlo.api.compiled.Compiled, "_build", None)
    x = numhlo.to_device(np.arange(22.0).reshape(2, 11), "cpu")
    x[0, 1:] += np.exp(-x @ x.T).sum() + np.concatenate([x, x])[[3], 0]
    assert type(x.max()) is numhlo.Array and np.asarray(x)[0, 1] == 12


@pytest.mark.parametrize("derivative", [numhlo.hessian, lambda f: numhlo.jacobian(lambda x: f(x) * x[:, 0])])
def test_directions_are_taken_in_chunks(monkeypatch, derivative):
    def energy(x):
        for _ in range(int(x[0, 0] > -9) + 1):
            x = np.sin(x) + x[::-1]
        return np.exp(-((x[:, None] - x) ** 2).sum(-1)).sum()

    x = RNG.normal(size=(23, 3))
    want = derivative(lambda x: energy(x))(x)
    monkeypatch.setattr(thresholds, "JACOBIAN_BYTES", 250_000)
    chunked = derivative(lambda x: energy(x))
    np.testing.assert_allclose(chunked(x), want, atol=1e-12)
    assert max(y.type.nbytes for node in chunked.lower(x).graph.walk() for y in node.outputs) < 100_000
