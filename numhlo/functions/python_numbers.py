"""Python's own arithmetic on traced numbers. An int is an int64 that is checked unless its range is proven."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.functions import arithmetic, bits
from numhlo.ir import Value, ops
from numhlo.ir import primitives as p
from numhlo.ir.dtypes import FLOAT64, INT64
from numhlo.ir.intervals import contains, exact_result, interval_of
from numhlo.tracer.guards import INT64_RANGE, PYTHON_DTYPES, PYTHON_TYPES
from numhlo.tracer.state import check, give_up_if, has_happened, refusal
from numhlo.tracer.table import Either, implements
from numhlo.tracer.values import TracedScalar, Tracer, concrete, host_result

_SMALLEST, _LARGEST = INT64_RANGE
_LARGEST_FACTOR = math.isqrt(_LARGEST)
_WIDENING = (bool, int, float, complex)


def python_type(x: Any) -> type | None:
    return x.python if isinstance(x, TracedScalar) else type(x) if type(x) in PYTHON_DTYPES else None


def python_number(value: Value) -> TracedScalar:
    return TracedScalar(value, PYTHON_TYPES[value.dtype])


def overflow_if(overflowed: Value) -> None:
    give_up_if(overflowed, OverflowError, "a Python int outgrew the 64 bits that compiled code gives it")


def _python_message(function: Callable[..., Any], *args: Any) -> str:
    """The wording of this version of Python for an error."""
    try:
        function(*args)
    except (ArithmeticError, ValueError) as error:
        return str(error)
    return ""


def _checked(name: str) -> Callable[[Value, Value], Value]:
    def apply(a: Value, b: Value) -> Value:
        result = getattr(ops, name)(a, b)
        if a.dtype == INT64 and not contains(INT64_RANGE, exact_result(name, interval_of(a), interval_of(b))):
            if name == "mul":
                exact = ops.convert(a, FLOAT64) * ops.convert(b, FLOAT64)
                overflow_if(ops.abs_(exact - ops.convert(result, FLOAT64)) > 2.0**62)
            elif name == "add":
                overflow_if(((a ^ result) & (b ^ result)) < 0)
            else:
                overflow_if(((a ^ b) & (a ^ result)) < 0)
        return result

    return apply


_add, _subtract, _multiply = map(_checked, ("add", "sub", "mul"))


def _dividing(function: Callable[..., Any], rule: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    def apply(a: Value, b: Value) -> Value:
        kind = PYTHON_TYPES[a.dtype]
        check(ops.eq(b, 0), ZeroDivisionError, _python_message(function, kind(1), kind(0)))
        return rule(a, b)

    return apply


def _rounding_error(integer: Value) -> Value:
    """What an int64 loses on becoming a float."""
    high, low = (ops.convert(integer & mask, FLOAT64) for mask in (-(2**11), 2**11 - 1))
    return high - ops.convert(integer, FLOAT64) + low


def _true_divide(a: Value, b: Value) -> Value:
    if a.dtype != INT64:
        return a / b
    x, y = ops.convert(a, FLOAT64), ops.convert(b, FLOAT64)
    quotient = x / y
    if _is_exact_as_float(a) and _is_exact_as_float(b):
        return quotient
    # Python rounds only the quotient, not the operands.
    lost_a, lost_b = _rounding_error(a), _rounding_error(b)
    rest = lost_a - bits.product_minus(quotient, y, x) - quotient * lost_b
    return ops.select(ops.eq(lost_a, 0) & ops.eq(lost_b, 0), quotient, quotient + rest / y)


def _floor_divide(a: Value, b: Value) -> Value:
    if a.dtype == INT64:
        overflow_if(ops.eq(a, _SMALLEST) & ops.eq(b, -1))
    return arithmetic.floor_divmod(a, b)[0]


def _power(a: Value, b: Value) -> Value:
    if a.dtype == INT64:
        if interval_of(b)[1] < 0:
            return _power(ops.convert(a, FLOAT64), ops.convert(b, FLOAT64))
        if b.known is not None:
            return arithmetic.repeated_product(a, int(b.known), _multiply)
        result, largest = arithmetic.wrapping_power(a, b), max(map(abs, interval_of(a)))
        if interval_of(b)[1] * largest.bit_length() > 62:
            estimate = ops.power(ops.convert(a, FLOAT64), ops.convert(b, FLOAT64))
            overflow_if(ops.abs_(estimate - ops.convert(result, FLOAT64)) > 2.0**62)
        return result
    result = arithmetic.c_power(a, b)
    whole = b.node.inputs[0] if b.node and b.made_by(p.convert) and b.node.inputs[0].dtype == INT64 else None
    if whole is not None and interval_of(whole)[0] >= 0 and a.known is not None and abs(a.known) <= 1:
        return result  # a decay such as 0.9**step cannot fail
    finite = arithmetic.isfinite(a) & arithmetic.isfinite(b)
    zero_base = ops.eq(a, 0) & ((ops.real(b) < 0) | ops.ne(ops.imag(b), 0))
    check(zero_base & finite, ZeroDivisionError, _python_message(pow, 0.0, -1.0))
    if a.dtype == FLOAT64:
        fractional = (a < 0) & ops.ne(b, ops.floor(b)) & finite
        give_up_if(fractional, ValueError, "a negative float to a fractional power is complex, unlike in compiled code")
    check(arithmetic.isinf(result) & finite, OverflowError, _python_message(pow, 1e300, 2.0))
    return result


def _shift_left(a: Value, b: Value) -> Value:
    check(b < 0, ValueError, "negative shift count")
    if interval_of(b)[0] >= 0 and max(map(abs, interval_of(a))).bit_length() + interval_of(b)[1] < 63:
        return a * ops.bounded(ops.shl(1, b), 1 << interval_of(b)[0], 1 << interval_of(b)[1])
    result = ops.shl(a, b)
    overflow_if(ops.ne(ops.shr(result, b), a))
    return result


def _shift_right(a: Value, b: Value) -> Value:
    check(b < 0, ValueError, "negative shift count")
    return ops.shr(a, b)


def _absolute(x: Value) -> Value:
    if x.dtype == INT64:
        overflow_if(ops.eq(x, _SMALLEST))
    if x.dtype.kind == "c":
        check(arithmetic.isinf(ops.abs_(x)) & arithmetic.isfinite(x), OverflowError, "absolute value too large")
    return ops.abs_(x)


# Each operator's rule on values of one type.
OPERATORS: dict[Any, Callable[..., Value]] = {
    operator.add: _add,
    operator.sub: _subtract,
    operator.mul: _multiply,
    operator.truediv: _dividing(operator.truediv, _true_divide),
    operator.floordiv: _dividing(operator.floordiv, _floor_divide),
    operator.mod: _dividing(operator.mod, lambda a, b: arithmetic.floor_divmod(a, b)[1]),
    operator.pow: _power,
    operator.lshift: _shift_left,
    operator.rshift: _shift_right,
    operator.and_: ops.and_,
    operator.or_: ops.or_,
    operator.xor: ops.xor,
    operator.lt: ops.lt,
    operator.le: ops.le,
    operator.gt: ops.gt,
    operator.ge: ops.ge,
    operator.eq: ops.eq,
    operator.ne: ops.ne,
    operator.neg: lambda x: _subtract(ops.zeros(x.type), x) if x.dtype == INT64 else -x,
    operator.pos: lambda x: x,
    operator.invert: ops.not_,
    operator.abs: _absolute,
}
_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
_KEEP_BOOL = (operator.and_, operator.or_, operator.xor)


def _is_exact_as_float(x: Value) -> bool:
    return x.dtype != INT64 or contains((-(2**53), 2**53), interval_of(x))


def _compare_with_float(rule: Callable[..., Value], a: Value, b: Value) -> Value:
    """Python compares an int with a float exactly, not after rounding the int."""
    x, y = ops.convert(a, FLOAT64), ops.convert(b, FLOAT64)
    beyond = rule(ops.as_index(int(a.dtype == FLOAT64)), ops.as_index(int(b.dtype == FLOAT64)))
    tied = ops.select(x >= 2.0**63, beyond, rule(ops.convert(a, INT64), ops.convert(b, INT64)))
    return ops.select(ops.eq(x, y), tied, rule(x, y))


def graph_value(x: Any) -> Value:
    if isinstance(x, Tracer):
        return x.value
    if type(x) is int and not _SMALLEST <= x <= _LARGEST:
        raise refusal("A Python int here does not fit in 64 bits.", "Use np.uint64, which wraps, or a float.")
    return ops.constant(x)


def python_operator(function: Callable[..., Any], *operands: Any) -> Any:
    """Apply an operator to Python numbers, some of them traced."""
    if not any(isinstance(x, Tracer) for x in operands):
        return function(*operands)
    kinds = [python_type(x) or int for x in operands]
    function(*(kind(1) for kind in kinds))  # Python's own TypeError, for types that lack the operator
    rule = OPERATORS[function]
    if (hosted := host_result(function, operands)) is not None:
        return hosted
    widest = max(kinds, key=_WIDENING.index)
    dtype = PYTHON_DTYPES[int if widest is bool and function not in _KEEP_BOOL else widest]
    if dtype != INT64 or function is operator.truediv or function in _COMPARISONS:
        operands = tuple(float(x) if type(x) is int and abs(x) > 2**63 else x for x in operands)
    values = [graph_value(x) for x in operands]
    if any(value.dtype == FLOAT64 for value in values):
        if function in _COMPARISONS and not all(map(_is_exact_as_float, values)):
            return python_number(_compare_with_float(rule, *values))
        dtype = np.promote_types(dtype, FLOAT64)
    values = [ops.convert(value, dtype) for value in values]
    if function is operator.pow and dtype == INT64 and interval_of(values[1])[0] < 0 <= interval_of(values[1])[1]:
        return _power_of_either_sign(*values)
    return python_number(rule(*values))


def _power_of_either_sign(base: Value, exponent: Value) -> Any:
    """A negative exponent gives a float. That is rare, so a program allows for it once a run has met one."""
    if not has_happened(exponent < 0, "a Python int to a negative power is a float"):
        return python_number(_power(base, exponent))
    real = _power(ops.convert(base, FLOAT64), ops.convert(ops.minimum(exponent, 0), FLOAT64))
    return Either(exponent < 0, python_number(real), python_number(_power(base, ops.maximum(exponent, 0))))


def modular_power(*operands: Any) -> Any:
    """`pow(base, exponent, modulus)`."""
    if not all(python_type(x) in (bool, int) for x in operands):
        return pow(*concrete(operands))
    if (hosted := host_result(pow, operands)) is not None:
        return hosted
    base, exponent, modulus = (ops.as_index(graph_value(x)) for x in operands)
    check(ops.eq(modulus, 0), ValueError, "pow() 3rd argument cannot be 0")
    give_up_if(exponent < 0, ValueError, "compiled code does not find modular inverses")
    overflow_if((modulus > _LARGEST_FACTOR) | (modulus < -_LARGEST_FACTOR))

    def reduced(x: Value) -> Value:
        return arithmetic.floor_divmod(x, modulus)[1]

    def step(result: Value, square: Value, rest: Value) -> list[Value]:
        result = ops.select(ops.ne(rest & 1, 0), reduced(result * square), result)
        return [result, reduced(square * square), ops.shr(rest, 1)]

    initial = [reduced(ops.as_index(1)), reduced(base), exponent]
    return python_number(ops.while_(initial, lambda result, square, rest: rest > 0, step, 63)[0])


def _extremum(builtin: Callable[..., Any], beats: Callable[[Any, Any], Any]) -> None:
    """Two scalars of one type. The interpreter handles the rest, where the result's type depends on the data."""

    @implements(builtin)
    def pick(a: Any, b: Any) -> Any:
        if not isinstance(a, Tracer) and not isinstance(b, Tracer):
            return builtin(a, b)
        if (hosted := host_result(builtin, (a, b))) is not None:
            return hosted
        first, second = (x.value if isinstance(x, Tracer) else ops.constant(x) for x in (a, b))
        if first.dtype.kind in "iu":
            value = (ops.maximum if builtin is max else ops.minimum)(first, second)
        else:
            value = ops.select(beats(second, first), second, first)
        return TracedScalar(value, python_type(a))


_extremum(max, operator.gt)
_extremum(min, operator.lt)
