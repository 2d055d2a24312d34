"""`grad` over trees, with writes and captures, and the values that it gives at special points."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pytest
from oracle import assert_close

import numhlo
from numhlo import grad, value_and_grad

X = np.array([0.5, -1.5, 2.0])


class Pair(NamedTuple):
    left: object
    right: object


@dataclasses.dataclass
class Model:
    weights: np.ndarray
    scale: float
    name: str = "model"
    calls: int = 0

    def __call__(self, x):
        self.calls += 1
        return self.scale * (self.weights * x).sum()


def everywhere(function):
    return function, numhlo.compile(lambda *args: function(*args), strict=True)


def test_gradient_has_the_structure_of_its_argument():
    def f(tree):
        return (tree["a"][0] ** 2).sum() * tree["b"].left + tree["a"][1].sum()

    for gradient in everywhere(grad(f)):
        found = gradient({"a": [X.astype(np.float32), np.arange(2)], "b": Pair(np.float64(2), "text")})
        assert_close({"a": [4 * X.astype(np.float32), None], "b": Pair(np.float64(6.5), None)}, found)


def test_model_and_input_at_once():
    for gradient in everywhere(grad(lambda model, x: model(x), argnums=(0, 1))):
        model = Model(X.copy(), 3.0)
        assert_close((Model(6 * X, 13.0, None, None), 3 * X), gradient(model, 2 * X))
        assert model.calls == 1


def test_tied_array_gets_the_sum_in_both_places():
    assert_close([2 * X + 1, 2 * X + 1], grad(lambda both: (both[0] ** 2 + both[1]).sum())([X, X]))


def test_other_arguments_and_captures_are_constants():
    assert_close(X * X, grad(lambda a, b: (a * b * X).sum())(X, X))


def test_enclosing_derivative_sees_captures():
    assert grad(lambda x: x * grad(lambda y: x * y * y)(x))(2.0) == 24.0


def test_writes_happen_once_and_the_gradient_is_at_entry():
    scratch = np.zeros(3)

    def f(x):
        x *= x
        scratch[:] = 2 * x
        return scratch.sum()

    for function in everywhere(value_and_grad(f)):
        x = X.copy()
        assert_close((np.float64(13), 4 * X), function(x))
        assert_close((X * X, 2 * X * X), (x, scratch))


def test_write_through_a_second_name_is_refused():
    def f(a, b):
        a[0] = 0
        return (a * b).sum()

    x = X.copy()
    with pytest.raises(numhlo.TraceError, match="another name"):
        grad(f)(x, x)
    assert_close(X, x)


def test_auxiliary_result():
    assert_close((2 * X, {"top": X.max()}), grad(lambda x: (x @ x, {"top": x.max()}), has_aux=True)(X))


@pytest.mark.parametrize(
    ("call", "message"),
    [(lambda: grad(lambda x: x)(X), "real scalar"), (lambda: grad(lambda x: x.sum(), 1)(X), "argnums")],
)
def test_misuse(call, message):
    with pytest.raises(numhlo.TraceError, match=message):
        call()


def test_smooth_code_needs_no_selects():
    def loss(w, x):
        return np.mean(np.tanh(x @ w) * (x @ w))

    assert "select" not in grad(loss).lower(np.ones((3, 2)), np.ones((4, 3))).stablehlo


SPECIAL_POINTS = [
    (lambda x: np.where(x > 1, np.sqrt(x) * np.log(x), x).sum(), [0, -1, 1], [1, 1, 1]),
    (lambda x: np.exp(x)[:2].sum(), [0, 0, 1000], [1, 1, 0]),
    (lambda x: (0 * np.sqrt(x)).sum(), [0, 1, 4], [0, 0, 0]),
    (lambda x: np.log(x)[x > 0].sum(), [0, -1, 4], [0, 0, 0.25]),
    (lambda x: np.where(np.arange(2) < 1, np.array([[1, 2, 3], [np.nan, 0, np.inf]]) @ x, 0).sum(), X, [1, 2, 3]),
    (lambda x: np.linalg.norm(x), [0, 0, 0], [0, 0, 0]),
    (lambda x: x.prod(), [0, 2, 3], [6, 0, 0]),
    (lambda x: np.cumprod(x).sum(), [2, 0, 3], [1, 8, 0]),
    (lambda x: abs(x).sum(), [0, -2, 3], [0, -1, 1]),
    (lambda x: x[0] ** x[1] + x[0] ** x[2], [0, 0, 2], [0, 0, 0]),
    (lambda x: x.max() + np.maximum(x[2], 1), [3, 3, 1], [0.5, 0.5, 0.5]),
]


def test_special_points():
    def both_modes(cases):
        return [(grad(f)(x), numhlo.jacobian(lambda y, f=f: f(y) * np.ones(3))(x)[0]) for f, x in cases]

    found = numhlo.compile(both_modes, strict=True)([(f, np.array(x, float)) for f, x, _ in SPECIAL_POINTS])
    for number, ((reverse, forward), (_, _, want)) in enumerate(zip(found, SPECIAL_POINTS, strict=True)):
        assert list(reverse) == want, number
        assert list(forward) == want or number == 2, number  # there the infinite tangent comes before the zero


def test_complex_gradient_is_not_conjugated():
    assert grad(lambda z: abs(z) ** 2)(3 + 4j) == pytest.approx(6 - 8j)


@pytest.mark.parametrize("place", [lambda tree: tree, numhlo.to_device])
def test_arrays_that_become_tied_get_the_summed_gradient(place):
    gradient = numhlo.grad(lambda pair: (pair[0] + 2 * pair[1]).sum())
    a, b = place((np.ones(1), np.ones(1)))
    for pair, expected in (([a, b], [1, 2]), ([a, a], [3, 3]), ([a, b], [1, 2])):
        assert [each.item() for each in gradient(pair)] == expected
