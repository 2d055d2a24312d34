"""A computed element equals itself, however often XLA would like to compute it."""

import numpy as np
import pytest
from oracle import assert_matches

import numhlo


def smoothed(x, passes=8):
    for weight in [0.3] * passes:
        x = (x[2:] + x[:-2] + x[1:-1]) * weight
    return x


def samples(size):
    return [(row,) for row in np.random.default_rng(0).normal(size=(60, size))]


@pytest.mark.parametrize("size", [40, 600, 20_000])
def test_the_largest_element_is_found(size):
    assert_matches(lambda x: smoothed(x).argmax(), *samples(size))


def test_inside_a_loop():
    def f(x):
        found = np.zeros((20, 6), int)
        for i in range(20):
            found[i] = abs(smoothed(x, 3)[:36].reshape(6, 6)).argmax(1)
            x = np.roll(x, 1)
        return found

    assert_matches(f, *samples(60))


def test_an_element_equals_itself():
    def f(x):
        y = smoothed(x)
        return (y == y.max()).sum(), (y >= y[7]).sum()

    assert_matches(f, *samples(600))


def test_the_gradient_of_a_maximum_reaches_it():
    gradient = numhlo.compile(numhlo.grad(lambda x: smoothed(x).max()), strict=True)
    np.testing.assert_allclose([gradient(x).sum() for (x,) in samples(600)], 0.9**8)


def test_distances_from_an_extremum_are_never_negative():
    def f(x):
        y, z = x * 0.3, x * 0.7
        return np.sqrt(y - y.min()), np.sqrt(z.max(1, keepdims=True) - z)

    assert_matches(f, *((x.reshape(20, 30),) for (x,) in samples(600)))
