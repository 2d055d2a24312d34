"""`math` and `cmath` on traced scalars. Results are Python numbers, and errors are Python's."""

import cmath
import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.functions import arithmetic, bits, special, transcendental
from numhlo.functions.arithmetic import isfinite, isinf
from numhlo.functions.conversions import only_element, to_integer
from numhlo.functions.python_numbers import graph_value, overflow_if, python_number
from numhlo.functions.ufuncs import RULES
from numhlo.ir import Value, dtypes, ops
from numhlo.ir.dtypes import COMPLEX128, FLOAT64, INT64
from numhlo.ir.intervals import interval_of
from numhlo.tracer.state import check, give_up_if
from numhlo.tracer.table import implements
from numhlo.tracer.values import TracedScalar, Tracer, concrete, has_tracers, host_result

Rule = Callable[..., Any]
LARGEST_FACTORIAL = 20  # that an int64 holds
_NUMPY_NAMES = {name: f"arc{name[1:]}" for name in ("asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh")}


def _value(x: Any, dtype: np.dtype | None) -> Value:
    if dtype is None:
        return graph_value(x)
    return ops.convert(x.value, dtype) if isinstance(x, Tracer) else ops.constant(x, dtype)


def _register(function: Callable[..., Any], rule: Rule, dtype: np.dtype | None = FLOAT64) -> None:
    """`rule` gets the arguments as graph values of `dtype`, or of their own if that is None."""

    @implements(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not has_tracers((*args, *kwargs.values())):
            return function(*concrete(args), **kwargs)
        if not kwargs and (hosted := host_result(function, args)) is not None:
            return hosted
        args = tuple(map(only_element, args))
        with contextlib.suppress(ArithmeticError, ValueError):  # only Python's TypeError is wanted here
            function(*(x.type(1) if isinstance(x, TracedScalar) else x for x in args))
        results = rule(*(_value(x, dtype) for x in args), **{name: _value(x, FLOAT64) for name, x in kwargs.items()})
        return tuple(map(python_number, results)) if isinstance(results, tuple) else python_number(results)


def _domain_error_if(failed: Value) -> None:
    check(failed, ValueError, "math domain error")


def _range_error_if(failed: Value) -> None:
    check(failed, OverflowError, "math range error")


def _checked(rule: Rule, pole: Rule | None = None) -> Rule:
    """A new NaN is a domain error. So is a new infinity at a pole; elsewhere it is an overflow."""

    def checked(*inputs: Value) -> Value:
        result = rule(*inputs)
        finite = functools.reduce(ops.and_, map(isfinite, inputs))
        infinite = isinf(result) & finite
        numbers = ~functools.reduce(ops.or_, map(ops.is_nan, inputs))
        undefined = ops.is_nan(result) & numbers & ~infinite
        _domain_error_if(undefined if pole is None else undefined | (finite & pole(*inputs)))
        _range_error_if(infinite)
        return result

    return checked


def _within(rule: Rule, outside: Rule) -> Rule:
    """For a function whose errors follow from its argument alone, which is cheaper to test."""

    def checked(x: Value) -> Value:
        _domain_error_if(outside(x))
        return rule(x)

    return checked


def _numpy_rule(name: str) -> Rule:
    return RULES[getattr(np, _NUMPY_NAMES.get(name, name))]


def _not_positive(x: Value) -> Value:
    return x <= 0


def _logarithm(natural: Callable[[Value], Value], error: type[Exception], message: str) -> Rule:
    def logarithm(x: Value, base: Value | None = None) -> Value:
        if base is None:
            return natural(x)
        numerator, denominator = natural(x), natural(base)
        check(ops.eq(base, 1), error, message)
        return numerator / denominator

    return logarithm


def _remainder(x: Value, y: Value) -> Value:
    """IEEE's, which goes to the nearest multiple, and on a tie to the even one."""
    size, modulus = ops.abs_(x), ops.abs_(y)
    rest = ops.rem(size, modulus)
    odd = ops.rem((size - rest) / 2, modulus) > 0
    nearer = ops.select((rest > modulus - rest) | (ops.eq(rest, modulus - rest) & odd), rest - modulus, rest)
    return ops.select(arithmetic.signbit(x), -nearer, nearer)


def _isclose(a: Value, b: Value, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Value:
    relative, absolute = (x if isinstance(x, Value) else ops.constant(x) for x in (rel_tol, abs_tol))
    check((relative < 0) | (absolute < 0), ValueError, "tolerances must be non-negative")
    distance = ops.abs_(a - b)
    near = (distance <= relative * ops.maximum(ops.abs_(a), ops.abs_(b))) | (distance <= absolute)
    return ops.eq(a, b) | (near & ~isinf(a) & ~isinf(b))


def _ulp(x: Value) -> Value:
    size = ops.abs_(x)
    return ops.select(isfinite(x), bits.spacing(ops.minimum(size, 2.0**1023)), size)


def _to_whole(rule: Rule) -> Rule:
    return lambda x: to_integer(rule(x) if dtypes.is_inexact(x.dtype) else x)


def _hypot(*coordinates: Value) -> Value:
    return functools.reduce(transcendental.hypot, coordinates[1:], ops.abs_(coordinates[0]))


def _ldexp(x: Value, exponent: Value) -> Value:
    x = ops.convert(x, FLOAT64)
    result = bits.ldexp(x, to_integer(exponent))
    _range_error_if(isinf(result) & isfinite(x))
    return result


def _frexp(x: Value) -> tuple[Value, Value]:
    mantissa, exponent = bits.frexp(x)
    return mantissa, ops.convert(exponent, INT64)


def _gcd(*integers: Value) -> Value:
    divisor = functools.reduce(bits.gcd, map(to_integer, integers), ops.as_index(0))
    overflow_if(divisor < 0)
    return divisor


def _lcm(*integers: Value) -> Value:
    multiple = ops.as_index(1)
    for integer in map(to_integer, integers):
        factor = ops.abs_(integer) / ops.maximum(_gcd(multiple, integer), 1)
        overflow_if((factor < 0) | (factor > (2**63 - 1) / ops.maximum(multiple, 1)))
        multiple = multiple * factor
    return multiple


def _isqrt(n: Value) -> Value:
    n = to_integer(n)
    check(n < 0, ValueError, "isqrt() argument must be nonnegative")
    root = ops.as_index(ops.sqrt(ops.convert(ops.maximum(n, 0), FLOAT64)))  # never too small, and at most one too large
    return ops.bounded(root - ops.as_index(root * root > n), 0, math.isqrt(max(interval_of(n)[1], 0)))


def _factorial(n: Value) -> Value:
    n = to_integer(n)
    check(n < 0, ValueError, "factorial() not defined for negative values")
    overflow_if(n > LARGEST_FACTORIAL)
    return ops.gather(ops.constant([math.factorial(k) for k in range(LARGEST_FACTORIAL + 1)]), [n])


@implements(math.factorial)
def factorial(n: Any, /) -> Any:
    """Where the result is known to outgrow 64 bits, a constant argument keeps it exact."""
    if (hosted := host_result(math.factorial, (n,))) is not None:
        return hosted
    if (
        not isinstance(n, TracedScalar)
        or n.dtype.kind not in "iu"
        or LARGEST_FACTORIAL < interval_of(n.value)[1] < 2**10
    ):
        return math.factorial(concrete(n, "The argument of `math.factorial`"))
    return python_number(_factorial(n.value))


@implements(math.dist)
def _dist(p: Any, q: Any, /) -> Any:
    if not has_tracers((p, q)):
        return math.dist(p, q)
    steps = [_value(only_element(a), FLOAT64) - _value(only_element(b), FLOAT64) for a, b in zip(p, q, strict=True)]
    return python_number(_hypot(*steps))


def _bit_length(n: Value) -> Value:
    smeared = ops.convert(ops.abs_(n), np.uint64)
    for shift in (1, 2, 4, 8, 16, 32):
        smeared |= ops.shr(smeared, shift)
    return ops.convert(bits.bitwise_count(smeared), INT64)


for _name in ("atan", "atan2", "tanh", "asinh", "cbrt", "fabs", "copysign", "degrees", "radians", "modf", "nextafter"):
    _register(getattr(math, _name), _numpy_rule(_name))
for _name in ("isnan", "isinf", "isfinite"):
    _register(getattr(math, _name), _numpy_rule(_name))
    _register(getattr(cmath, _name), _numpy_rule(_name), COMPLEX128)
for _name in ("exp", "exp2", "expm1", "sinh", "cosh", "fmod"):
    _register(getattr(math, _name), _checked(_numpy_rule(_name)))
for _name in ("floor", "ceil", "trunc"):
    _register(getattr(math, _name), _to_whole(_numpy_rule(_name)), None)
_DOMAINS: dict[str, Rule] = {
    **dict.fromkeys(("sin", "cos", "tan"), isinf),
    **dict.fromkeys(("asin", "acos"), lambda x: ops.abs_(x) > 1),
    **dict.fromkeys(("log2", "log10"), _not_positive),
    "sqrt": lambda x: x < 0,
    "log1p": lambda x: x <= -1,
    "acosh": lambda x: x < 1,
    "atanh": lambda x: ops.abs_(x) >= 1,
}
for _name, _outside in _DOMAINS.items():
    _register(getattr(math, _name), _within(_numpy_rule(_name), _outside))
_register(math.log, _logarithm(_within(ops.log, _not_positive), ZeroDivisionError, "float division by zero"))
_register(math.pow, _checked(ops.power, lambda x, y: ops.eq(x, 0) & (y < 0)))
_register(math.gamma, _checked(special.gamma, special.is_pole))
_register(math.lgamma, _checked(special.log_gamma, special.is_pole))
_register(math.remainder, _checked(_remainder))
_register(math.erf, ops.erf)
_register(math.erfc, ops.erfc)
_register(math.hypot, _hypot)
_register(math.isclose, _isclose)
_register(math.ulp, _ulp)
_register(math.frexp, _frexp)
_register(math.ldexp, _ldexp, None)
_register(math.gcd, _gcd, None)
_register(math.lcm, _lcm, None)
_register(math.isqrt, _isqrt, None)
for _method in {kind.is_integer for kind in (float, np.float16, np.float32, np.float64)}:
    _register(_method, lambda x: ops.eq(x, ops.floor(x)) & isfinite(x))
_register(int.bit_length, _bit_length, INT64)
_register(int.bit_count, lambda n: ops.convert(bits.bitwise_count(n), INT64), INT64)


def _on_finite(rule: Rule, pole: Rule | None = None) -> Rule:
    """`cmath` has a table of results and errors for infinite arguments, which XLA does not follow."""

    def checked(z: Value) -> Value:
        give_up_if(isinf(z), ValueError, "compiled `cmath` functions need finite arguments")
        if pole is not None:
            _domain_error_if(pole(z))
        result = rule(z)
        _range_error_if(~isfinite(result) & isfinite(z))
        return result

    return checked


def _phase(z: Value) -> Value:
    return ops.atan2(ops.imag(z), ops.real(z))


def _rect(radius: Value, angle: Value) -> Value:
    give_up_if(isinf(radius) | isinf(angle), ValueError, "compiled `cmath` functions need finite arguments")
    return ops.complex_(radius * ops.cos(angle), radius * ops.sin(angle))


for _name in ("sqrt", "exp", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "asinh", "acosh"):
    _register(getattr(cmath, _name), _on_finite(_numpy_rule(_name)), COMPLEX128)
_POLES: dict[str, Rule] = {
    "log10": lambda z: ops.eq(z, 0),
    "atan": lambda z: ops.eq(z, 1j) | ops.eq(z, -1j),
    "atanh": lambda z: ops.eq(z, 1) | ops.eq(z, -1),
}
for _name, _pole in _POLES.items():
    _register(getattr(cmath, _name), _on_finite(_numpy_rule(_name), _pole), COMPLEX128)
_register(cmath.log, _logarithm(_on_finite(ops.log, _POLES["log10"]), ValueError, "math domain error"), COMPLEX128)
_register(cmath.phase, _phase, COMPLEX128)
_register(cmath.polar, lambda z: (_hypot(ops.real(z), ops.imag(z)), _phase(z)), COMPLEX128)
_register(cmath.rect, _rect)
_register(cmath.isclose, _isclose, COMPLEX128)
