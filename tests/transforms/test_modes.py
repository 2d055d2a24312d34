"""`jvp`, `vjp`, `jacobian`, `hessian` and `check_grads`."""

import numpy as np
import pytest
from oracle import assert_close

import numhlo
from numhlo import grad, hessian, jacobian, jvp, vjp
from numhlo.testing import check_grads

X = np.array([0.5, -1.5, 2.0])


def test_jvp_over_trees():
    def f(tree, n):
        return {"y": tree["x"] * tree["s"] * n, "n": n}, "aux"

    result, tangent, aux = jvp(f, ({"x": X, "s": 2.0}, 3), ({"x": np.ones(3), "s": 1.0}, None), has_aux=True)
    assert_close(({"y": 6 * X, "n": 3}, {"y": 6 + 3 * X, "n": None}, "aux"), (result, tangent, aux))


def test_tangent_must_fit():
    with pytest.raises(numhlo.TraceError, match=r"f64\[2\] where f64\[3\]"):
        jvp(np.sin, (X,), (np.ones(2),))


def test_pullback_outlives_its_inputs_and_runs_nothing_twice():
    calls, factor = [], np.array([1.0, 2.0, 3.0])

    def f(x, s):
        calls.append("called")
        for _ in range(2):
            x = x * x * factor
        return [x * s]

    x = X.copy()
    _, pullback = vjp(f, x, 2.0)
    want = 8 * X**3 * factor**3, float((X**4 * factor**3).sum())
    x[:], factor[:] = 0, 0
    assert_close(want, pullback([np.ones(3)]))
    assert_close((2 * want[0], 2 * want[1]), pullback([np.full(3, 2.0)]))
    assert calls == ["called"]


def test_pullback_in_a_loop_and_under_vmap():
    @numhlo.compile(strict=True)
    def rows(x):
        _, pullback = vjp(lambda y: np.cumsum(y * y), x)
        found = np.zeros((3, 3))
        for i, unit in enumerate(np.eye(3)):
            (found[i],) = pullback(unit)
        return found, numhlo.vmap(pullback)(np.eye(3))[0]

    assert_close((np.tri(3) * 2 * X,) * 2, rows(X))


def test_result_that_is_reached_twice_gets_both_cotangents():
    _, pullback = vjp(lambda x: ([2 * x],) * 2, 1.0)
    assert pullback(([1.0], [10.0])) == (22.0,)


def test_jacobian_in_both_modes():
    assert_close({"a": (np.diag(2 * X), None)}, jacobian(lambda x, n: {"a": x * x}, argnums=(0, 1))(X, 1))
    assert_close(np.array([[-1.5, 0.5, 0], [0, 2, -1.5]]), jacobian(lambda x: x[1:] * x[:-1])(X))


def test_hessian_through_a_loop_with_writes():
    def f(x):
        while x.max() < 10:
            x *= x
        return x.sum()

    x = X.copy()
    assert_close(np.diag(12 * X**2), hessian(f)(x))
    assert_close(X**4, x)


def test_fourth_order_in_mixed_modes():
    def forward(f):
        return lambda x: jvp(f, (x,), (1.0,))[1]

    def sixth_power(x):
        y = x
        for _ in range(5):
            y = y * x if x > 0 else -y
        return y

    assert grad(forward(grad(grad(sixth_power))))(2.0) == 360 * 4


def test_check_grads_accepts_trees_complex_values_and_single_precision():
    tied = np.array([1 + 2j, 0.5j])
    check_grads(lambda t, s: [np.exp(t["a"]) * t["b"] * s, t["n"]], ({"a": tied, "b": tied, "n": 2}, 0.5))
    check_grads(lambda x: np.tanh(x), (X.astype(np.float32),), order=1)


@pytest.mark.parametrize("mode", ["fwd", "rev"])
def test_check_grads_rejects_a_slightly_wrong_rule(mode):
    square = numhlo.custom_jvp(lambda x: x * x)
    square.defjvp(lambda primals, tangents: (square(*primals), 2.001 * primals[0] * tangents[0]))
    with pytest.raises(AssertionError, match=f"mode {mode}"):
        check_grads(square, (X,), order=1, modes=[mode])


def test_check_grads_reaches_the_second_order():
    def f(x):
        frozen = numhlo.stop_gradient(x)
        return 2 * x * frozen - frozen * frozen

    check_grads(f, (X,), order=1, modes=["fwd"])
    with pytest.raises(AssertionError, match="fwd of fwd"):
        check_grads(f, (X,), modes=["fwd"])
