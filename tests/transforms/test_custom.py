"""`custom_vjp`, `custom_jvp`, `checkpoint` and `stop_gradient`."""

import functools

import numpy as np
import pytest
from oracle import assert_close

import numhlo
from numhlo import checkpoint, custom_jvp, custom_vjp, grad, hessian, jvp, vjp, vmap
from numhlo.ir import primitives as p
from numhlo.testing import check_grads

X = np.array([0.5, -1.5, 2.0])


@functools.partial(custom_vjp, nondiff_argnums=(0,))
def clip_gradient(limit, x):
    return x


clip_gradient.defvjp(lambda limit, x: (x, None), lambda limit, _, g: (np.clip(g, -limit, limit),))


@custom_vjp
def cube(x):
    return x**3


def cube_backward(x, g):
    assert np.all(g < 1000), "exploding gradient"
    return (3 * x * x * g,)


cube.defvjp(lambda x: (cube(x), x), cube_backward)


@custom_jvp
def softplus(x):
    return np.log(1 + np.exp(x))


@softplus.defjvp
def softplus_jvp(primals, tangents):
    return softplus(*primals), tangents[0] / (1 + np.exp(-primals[0]))


def test_plain_calls_ignore_rules():
    assert_close(X**3, cube(X))
    assert_close(softplus(X) + X**3, numhlo.compile(lambda x: softplus(x) + checkpoint(cube)(x), strict=True)(X))
    assert softplus.__name__ == "softplus"


def test_backward_rule_runs_on_each_trip_and_example():
    def f(x):
        while x < 100:
            x = 3 * clip_gradient(0.5, x)
        return x

    assert_close(np.array([0.5, 0.5, 1.0]), vmap(grad(f))(np.array([1.0, 50.0, 200.0])))
    assert_close(np.array([0.5, 0.5, 1.0]), grad(lambda x: vmap(f)(x).sum())(np.array([1.0, 50.0, 200.0])))


def test_forward_rule_serves_both_modes():
    assert grad(softplus)(1000.0) == 1.0
    assert jvp(softplus, (1000.0,), (2.0,))[1] == 2.0


def test_rules_to_second_order():
    def f(x):
        for i in range(2):
            x = softplus(x) if x[i] > 0 else cube(np.sin(x))
        return cube(x / 2)

    check_grads(lambda x: grad(lambda y: f(y).sum())(x), (X,), order=1)
    assert_close(np.diag(6 * X), hessian(lambda x: cube(x).sum())(X))


def test_error_in_a_backward_rule():
    _, pullback = vjp(cube, X)
    assert_close((3 * X * X,), pullback(np.ones(3)))
    for call in (lambda: pullback(np.full(3, 1e4)), lambda: grad(lambda x: 1e4 * vmap(cube)(x).sum())(X)):
        with pytest.raises(AssertionError, match="exploding"):
            call()


def test_rule_defined_inside_compile():
    @numhlo.compile(strict=True)
    def f(x):
        rounded = custom_vjp(lambda y: np.rint(y))
        rounded.defvjp(lambda y: (np.rint(y), ()), lambda _, g: (g,))
        return grad(lambda y: (rounded(y) ** 2).sum())(x)

    assert_close(2 * np.rint(X), f(X))


def test_captured_variable_is_refused():
    def f(x):
        scaled = custom_vjp(lambda y: y * x)
        scaled.defvjp(lambda y: (y * x, None), lambda _, g: (g * x,))
        return scaled(x)

    with pytest.raises(numhlo.TraceError, match="does not cover"):
        grad(f)(2.0)


def test_stop_gradient():
    assert_close(X, grad(lambda x: (x * numhlo.stop_gradient({"x": x, "n": 1})["x"]).sum())(X))


def test_checkpoint_saves_only_what_its_function_reads():
    def step(u, rate):
        u += rate * np.sin(np.exp(np.tanh(u)))
        return u.sum()

    def run(u, rate, step):
        total = 0.0
        for _ in range(10):
            total += step(u, rate)
        return total

    def tape_count(step):
        loop = next(x for x in grad(run).lower(X, 0.1, step).graph.nodes if x.op is p.while_)
        return sum(value.shape == (10, 3) for value in loop.outputs)

    assert tape_count(checkpoint(step)) == 1 < tape_count(step)
    check_grads(lambda u, rate: run(u, rate, checkpoint(step)), (X, 0.1), order=1)
    assert_close(np.sin(-X), vmap(grad(grad(checkpoint(lambda x: np.sin(x)))))(X))
