"""The built-in `round`. On a Python float it rounds the exact value, which `np.round` does not."""

import operator
from typing import Any

import numpy as np

from numhlo.functions.bits import product_minus
from numhlo.functions.conversions import to_integer
from numhlo.functions.python_numbers import python_number, python_operator
from numhlo.ir import Value, dtypes, ops
from numhlo.tracer.state import refusal
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import TracedScalar, concrete, host_result

EXACT_POWERS_OF_TEN = 22


def _round_float(x: Value, digits: int) -> Value:
    if abs(digits) > EXACT_POWERS_OF_TEN:
        raise refusal(f"`round` of a traced float is limited to {EXACT_POWERS_OF_TEN} digits.", "Use np.round.")
    scale = ops.constant(float(10 ** abs(digits)))
    scaled = x * scale if digits >= 0 else x / scale
    middle = ops.floor(scaled) + 0.5
    # Only where the scaling rounded onto a half can its error change the outcome.
    excess = product_minus(x, scale, middle) if digits >= 0 else -product_minus(middle, scale, x)
    false_tie = ops.eq(scaled, middle) & (ops.abs_(scaled) < 2.0**52) & ops.ne(excess, 0)
    whole = ops.select(false_tie, ops.select(excess > 0, ops.ceil(scaled), ops.floor(scaled)), ops.rint(scaled))
    return ops.select(ops.abs_(scaled) < 2.0**53, whole / scale if digits >= 0 else whole * scale, x)


def _round_integer(x: TracedScalar, digits: int) -> Any:
    if digits >= 0:
        return apply(int, x)
    unit = 10**-digits
    quotient, rest = apply(divmod, x, unit)
    upwards = python_operator(operator.gt, rest + (quotient & 1), unit // 2)
    return (quotient + upwards) * unit


@implements(round)
def round_(number: Any, ndigits: Any = None) -> Any:
    if (hosted := host_result(round, (number,) if ndigits is None else (number, ndigits))) is not None:
        return hosted
    digits = concrete(ndigits, "The number of digits")
    if not isinstance(number, TracedScalar):
        return round(number, digits)
    round(number.type(1), digits)  # Python's own TypeError
    if digits is None:
        return python_number(to_integer(ops.rint(number.value) if dtypes.is_inexact(number.dtype) else number.value))
    if number.python is float:
        return python_number(_round_float(number.value, digits))
    return _round_integer(number, digits) if number.python else apply(np.round, number, digits)
