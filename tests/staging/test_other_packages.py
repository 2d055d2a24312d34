"""Code that was written for Numba, or that lives in a library."""

import colorsys

import numpy as np
import pytest
from oracle import assert_matches


def test_a_kernel_for_numba():
    numba = pytest.importorskip("numba")

    @numba.njit
    def square(x):
        return x * x

    def total(x):
        found = 0.0
        for k in numba.prange(1, len(x)):
            found += square(x[k])
        return np.float64(found)

    assert assert_matches(total, (np.arange(50.0),)).lower(np.arange(50.0)).report().callbacks == []
    assert_matches(numba.njit(total).py_func, (np.arange(5.0),))


def test_a_librarys_own_function_can_be_compiled():
    assert_matches(colorsys.hls_to_rgb, (0.2, 0.4, 0.7), (0.9, 0.6, 0.1))


def powers(exponents):
    return [2 ** int(k) for k in exponents]


def test_an_int_to_a_power_of_either_sign():
    assert_matches(powers, (np.arange(3),), (np.array([2, -2, 0]),), (np.arange(-40, 40),))


def series_or_closed_form(z):
    if z > 1:
        value = np.sqrt(z)
    elif z < -1:
        value = np.sinh(np.sqrt(-z)) / -z
    else:
        value, term = 0.5, -z / 24
        while value + term != value:
            value, term = value + term, term * z / 30
    return value


def test_a_number_from_one_side_of_a_branch_on_an_argument():
    assert_matches(series_or_closed_form, (0.0,), (-4.0,), (9.0,), (0.5,))
