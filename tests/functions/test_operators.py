"""Operators on arrays, NumPy scalars and Python numbers, and the promotion between them."""

import operator
import random

import numpy as np
import pytest
from oracle import assert_matches, outcome

import numhlo

ARITHMETIC = [getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")]
BITWISE = [operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
UNARY = [operator.neg, operator.pos, operator.invert, abs]
IN_PLACE = [getattr(operator, f"i{function.__name__.rstrip('_')}") for function in ARITHMETIC + BITWISE]
INTS = [0, 1, -1, 2, -3, 7, 63, 64, 2**31, -(2**31), 2**53, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e300, -1e300, 2.0**53, 2.0**63, np.inf, -np.inf, np.nan]


def accepted(functions, *args):
    return [function for function in functions if "raised" not in outcome(function, [np.copy(x)[()] for x in args])]


def test_result_types_of_every_pair_of_operands():
    """Dtypes are known when tracing, so none of the arithmetic has to be compiled."""
    arrays = [np.ones(2, code) for code in "?bBlLefdF"]
    operands = [*arrays, np.int8(1), np.float32(1), np.float64(1), np.array(1.0), True, 1, 1.0, 1j]

    def types(operands):
        results = [f(a, b) for f in (operator.mul, operator.truediv) for a in operands for b in operands]
        return [(type(x).__name__, np.asarray(x).dtype) for x in results]

    assert_matches(types, (operands,))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_every_operator_on_arrays_and_scalars(dtype):
    x = np.array([3, 0, 2, 5], dtype)
    binary, unary = accepted(ARITHMETIC + BITWISE + COMPARISONS, x, x), accepted(UNARY, x)
    in_place = accepted(IN_PLACE, x, x)

    def everything(x, n):
        results = [(f(x, n), f(3, x[2])) for f in binary], [f(x) for f in unary]
        return results, [f(x.copy(), x[::-1]) for f in in_place], divmod(x, n)

    assert_matches(everything, (x, 2))


def test_python_integers_must_fit_except_in_comparisons():
    small, large = np.array([0, 200], np.uint8), np.array([0, 2**64 - 1], np.uint64)
    assert_matches(lambda x, n: x + n, *[(small, n) for n in (1, 255, 256, -1)])
    assert_matches(lambda x, n: (x < n, x == n, x > 2**70, x / n), *[(x, n) for x in (small, large) for n in (-1, 300)])
    assert_matches(lambda a, b: (a < b, a == b, b <= a), (large, np.array([-1, -1])))


def test_in_place_operators_keep_the_dtype():
    def scale(x, factor):
        x *= factor

    assert_matches(scale, (np.arange(3), 0.5), (np.ones(3, np.float32), np.full(3, 0.1)), (np.ones(3), np.ones((2, 3))))


def test_numbers_never_equal_other_objects():
    assert_matches(lambda x, y: (x == y, x[0] != y, x[0].item() == y), (np.ones(2), None), (np.ones(2), "one"))


def beyond_program(result):
    """Python's answer is one that a program cannot hold."""
    return type(result) is complex or (type(result) is int and not -(2**63) <= result < 2**63)


def assert_agrees_with_python(function, pairs):
    """The operands come out of arrays, so the arithmetic is the program's and not the guard code's."""

    def on_items(a, b):
        return function(a.item(), b.item())

    compiled = numhlo.compile(on_items, strict=True)
    for a, b in pairs:
        want, got = (outcome(f, (np.array(a), np.array(b))) for f in (on_items, compiled))
        if "raised" in got and beyond_program(want.get("result")):
            continue
        assert want.get("raised") == got.get("raised"), (a, b, want, got)
        if function is operator.pow and type(want.get("result")) is float:
            assert got["result"] == pytest.approx(want["result"], rel=1e-15, nan_ok=True), (a, b)
        else:
            assert repr(want.get("result")) == repr(got.get("result")), (a, b)


@pytest.mark.parametrize("function", [*ARITHMETIC, *BITWISE], ids=lambda function: function.__name__)
def test_python_int_arithmetic(function):
    rng = random.Random(0)
    pairs = [(a, b) for a in INTS for b in INTS]
    pairs += [tuple(rng.randint(-(2**n), 2**n) for n in rng.choices(range(1, 63), k=2)) for _ in range(200)]
    pairs += [(rng.getrandbits(63), rng.getrandbits(n)) for n in range(63)]
    if function in (operator.pow, operator.lshift):
        pairs = [(a, b % 70) for a, b in pairs]
    assert_agrees_with_python(function, pairs)


@pytest.mark.parametrize("function", ARITHMETIC, ids=lambda function: function.__name__)
def test_python_float_arithmetic(function):
    rng = random.Random(0)
    pairs = [(a, b) for a in FLOATS for b in FLOATS] + [(rng.gauss(0, 9), rng.gauss(0, 9)) for _ in range(200)]
    assert_agrees_with_python(function, pairs)


def test_ints_compare_exactly_with_floats():
    pairs = [(a, b) for a in [*INTS, 2**53 + 1] for b in FLOATS]
    assert_agrees_with_python(lambda a, b: [(f(a, b), f(b, a), f(a, 10**20)) for f in COMPARISONS], pairs)


def test_modular_power():
    pairs = [(a, m) for a in INTS for m in (0, 1, -7, 1_000_000_007)]
    assert_agrees_with_python(lambda a, m: (pow(a, 65537, m), pow(a, 0, m)), pairs)


def test_round_is_exact():
    rng = random.Random(0)
    near_ties = [(rng.randint(-9999, 9999) + 0.5) / 10**n for n in (-2, 0, 1, 2, 3, 12) for _ in range(100)]
    pairs = [(x, rng.randint(-999, 999) * 5) for x in [*FLOATS, *near_ties]]
    assert_agrees_with_python(lambda x, k: [(round(x, n), round(k, n)) for n in (-2, -1, 0, 1, 2, 3, 12)], pairs)


def test_conversions():
    pairs = [(x, k) for x in FLOATS for k in (0, -3)]
    assert_agrees_with_python(lambda x, k: int(x), pairs)
    assert_agrees_with_python(lambda x, k: round(x), pairs)
    assert_agrees_with_python(lambda x, k: (bool(x), float(k), min(x, 1.0), max(k, -1), abs(k), -x, ~k), pairs)
