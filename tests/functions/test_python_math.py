"""`math` and `cmath` on numbers that the program computes, against Python itself."""

import cmath
import itertools
import math

import numpy as np
import pytest
from oracle import assert_matches

import numhlo

FLOATS = [0.0, -0.0, 1.0, -1.0, 0.3, -0.7, 2.5, -2.5, 5.0, -3.0, 1e-30, 800.0, -800.5, np.inf, -np.inf, np.nan]
INTS = [0, 1, -1, 12, -18, 20, 2**31, 3037000499**2 - 1]
UNARY = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh
erf erfc gamma lgamma fabs floor ceil trunc degrees radians isnan isinf isfinite modf frexp ulp"""
BINARY = "pow log atan2 fmod remainder hypot copysign nextafter isclose"
COMPLEX = "sqrt exp log sin tanh acos atanh phase polar isnan"


def on_elements(function, *rows):
    assert_matches(lambda x: function(*x.tolist()), *[(np.array(row),) for row in itertools.product(*rows)])


@pytest.mark.parametrize("name", UNARY.split())
def test_functions_of_one_float(name):
    on_elements(getattr(math, name), FLOATS)


@pytest.mark.parametrize("name", BINARY.split())
def test_functions_of_two_floats(name):
    on_elements(getattr(math, name), FLOATS, FLOATS)


@pytest.mark.parametrize("name", COMPLEX.split())
def test_complex_functions(name):
    on_elements(
        getattr(cmath, name), [0j, 1 + 0j, -1 + 0j, 1j, 0.3 - 2j, -4 + 0j, complex(-4, -0.0), 800 + 1j, 1 + 800j]
    )


def test_functions_of_integers():
    on_elements(lambda a, b: (math.gcd(a, b), math.lcm(a % 999, b % 77), a.bit_length(), b.bit_count()), INTS, INTS)
    on_elements(lambda n: (math.isqrt(n), math.floor(n)), INTS)
    on_elements(math.factorial, INTS[:6])
    on_elements(lambda n: math.ldexp(0.75, n), INTS)


def test_keywords_and_sequences():
    def measures(x, y):
        return math.isclose(x, y, rel_tol=0.5), math.dist((x, 1), [2, y]), x.is_integer(), cmath.rect(x, y)

    on_elements(measures, FLOATS[:8], FLOATS[:8])


def test_numpy_scalars_and_arrays_with_no_axes():
    calls = [(np.array([2.5], dtype),) for dtype in (np.float32, np.uint8, np.bool_)]
    assert_matches(lambda x: (math.sqrt(x[0]), math.ceil(x[0]), math.exp(x.reshape(()))), *calls)
    assert_matches(math_sqrt_of, (np.ones(2),), (1j,), (-1.0,), (4,), (10**40,))


def math_sqrt_of(x):
    return math.sqrt(x)


def test_methods_of_numbers():
    assert_matches(lambda x, n: (x[0].is_integer(), (n + 1).bit_length()), (np.ones(1), 3), (np.full(1, 0.5, "f"), 9))


def test_shapes_can_come_from_python_numbers():
    assert_matches(lambda x: np.ones(math.ceil(math.log2(x)) + math.isqrt(len("four"))), (5.0,), (70.0,))


def test_gamma_of_a_whole_number_is_exact():
    gamma = numhlo.compile(lambda x: math.gamma(x[0]), strict=True)
    assert [gamma(np.array([n + 1.0])) for n in range(20)] == [math.factorial(n) for n in range(20)]


def test_factorials_beyond_64_bits_in_a_loop():
    def exponential(x):
        total = 0.0
        for k in range(25):
            total += x**k / math.factorial(k)
        return total

    assert_matches(exponential, (np.array([0.5, 2.0]),))
