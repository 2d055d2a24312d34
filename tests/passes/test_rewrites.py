"""Each rewrite gives NumPy's result, and does what it is there for."""

import numpy as np
import pytest
from oracle import assert_matches

import numhlo

RNG = np.random.default_rng(0)


def test_unused_work_and_carried_values_are_dropped():
    def f(x):
        unused = total = 0.0
        for value in x:
            unused, total = unused + np.sin(value), total + value
        return (unused, total)[1]

    assert "sin" not in str(numhlo.compile(f).lower(np.ones(9)).graph)


def test_a_cheap_branch_becomes_a_select():
    def f(x):
        for i in range(len(x)):
            if x[i] < 0:
                x[i] = 0

    x = RNG.normal(size=2000)
    assert "cond" not in str(assert_matches(f, (x,)).lower(x).graph)


def test_small_products_in_every_arrangement():
    def f(tall, small, stack):
        layer = np.tanh(tall @ small + small[0])
        return layer @ small.T, tall.T @ layer, small @ small[0], stack @ stack.mT, layer.sum(0), layer.max(1)

    assert_matches(f, (RNG.normal(size=(32, 2)), RNG.normal(size=(2, 4)), RNG.normal(size=(3, 2, 5))))


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_a_large_matrix_is_multiplied_where_it_lies(dtype):
    def f(matrix, x, few):
        return matrix @ x, few @ matrix.T, matrix.T @ (matrix @ few.T), (few @ matrix.T) @ matrix

    args = tuple((RNG.normal(size=shape) / 20).astype(dtype) for shape in ((600, 500), 500, (3, 500)))
    text = assert_matches(f, args).lower(*args).optimized_hlo
    assert "numhlo_blas_matmul" in text
    assert "600,500" not in text
