"""Output, random draws and `host_call` under derivatives and `vmap`."""

import math

import numpy as np
import pytest
from oracle import assert_close

import numhlo
from numhlo import custom_jvp, custom_vjp, grad, host_call, jvp, value_and_grad, vjp, vmap

X = np.array([0.5, -1.5, 2.0])
CALLS = []


def outside_sine(x):
    CALLS.append("sine")
    return np.sin(x)


def outside_slope(x, change):
    CALLS.append("slope")
    return change * np.cos(x)


@custom_vjp
def sine(x):
    return host_call(outside_sine, x, x)


sine.defvjp(lambda x: (sine(x), x), lambda x, g: (host_call(outside_slope, x, x, g),))


@pytest.fixture(autouse=True)
def _forget_calls():
    CALLS.clear()


def test_outside_kernel_in_a_loop_of_unknown_length():
    def f(x, sine):
        while abs(x).max() > 0.25:
            x = sine(x)
        return x.sum()

    assert_close(grad(f)(X, np.sin), grad(f)(X, sine))
    trips = len(CALLS) // 2
    assert trips > 40 and ["sine"] * trips + ["slope"] * trips == CALLS


def test_pullback_calls_the_host_in_a_later_program():
    _, pullback = vjp(sine, X)
    assert_close((np.cos(X),), pullback(np.ones(3)))
    assert CALLS == ["sine", "slope"]


def test_host_call_on_tangents():
    wrapped = custom_jvp(lambda x: host_call(outside_sine, x, x))
    wrapped.defjvp(lambda xs, ts: (wrapped(*xs), host_call(outside_slope, xs[0], *xs, *ts)))
    assert_close((np.sin(X), X * np.cos(X)), jvp(wrapped, (X,), (X,)))
    assert sorted(CALLS) == ["sine", "slope"]


def test_missing_rule_names_the_call():
    with pytest.raises(numhlo.TraceError, match="outside_sine"):
        grad(lambda x: host_call(outside_sine, x, x).sum())(X)
    assert not CALLS
    assert_close(np.sin(X), grad(lambda x: x @ host_call(outside_sine, x, numhlo.stop_gradient(x)))(X))


def test_draws_and_prints_happen_once(capsys):
    def walk(x, rng):
        y, steps = x, 0
        while y < 1e3:
            y *= rng.uniform(1, 1.01)
            if steps % 100 == 0:
                for _ in range(2):
                    y *= numhlo.checkpoint(lambda z: z * rng.uniform(1, 1.1))(1.0)
                print(steps)
            steps += 1
        return y

    plain, ours = np.random.default_rng(0), np.random.default_rng(0)
    want = walk(2.0, plain)
    printed = capsys.readouterr().out
    assert value_and_grad(walk)(2.0, ours) == pytest.approx((want, want / 2))
    assert capsys.readouterr().out == printed
    assert plain.random() == ours.random()


def test_vmap_runs_effects_per_example(capsys):
    def f(x, rng):
        if x > 0:
            print(x)
        return x * rng.random()

    assert_close(X * np.random.default_rng(0).random(3), vmap(f, (0, None))(X, np.random.default_rng(0)))
    assert capsys.readouterr().out == "0.5\n2.0\n"
    assert_close(np.cos(X), vmap(grad(sine))(X))


def test_vmap_stops_at_a_failing_host_call():
    def root(x):
        CALLS.append(float(x))
        return math.sqrt(x)

    with pytest.raises(ValueError, match=r"domain|nonnegative"):
        vmap(lambda x: host_call(root, x, x))(X)
    assert CALLS == [0.5, -1.5]


def test_vmap_refuses_a_generator_per_example():
    with pytest.raises(numhlo.TraceError, match="each example"):
        vmap(lambda seed: np.random.default_rng(seed).random())(np.arange(3))


def test_an_empty_batch_has_no_effects(capsys):
    def f(x):
        print(x)
        return host_call(outside_sine, x, x)

    assert vmap(f)(np.ones((0, 2))).shape == (0, 2)
    assert not capsys.readouterr().out
