"""Conversions to Python numbers: `int`, `float`, `complex`, `bool`, `item` and `tolist`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.functions import arithmetic
from numhlo.functions.python_numbers import overflow_if, python_number
from numhlo.ir import Value, ops
from numhlo.ir.dtypes import BOOL, FLOAT64, INT64
from numhlo.tracer.guards import INT64_RANGE
from numhlo.tracer.state import check
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import TracedArray, TracedScalar, Tracer, concrete, host_result


def only_element(x: Any) -> TracedScalar:
    """The scalar that `float(x)` and its kin read."""
    if isinstance(x, TracedArray):
        model: Any = np.zeros([min(size, 2) for size in x.value.shape])
        float(model)  # NumPy's rule on which arrays count
        return TracedScalar(ops.reshape(x.value, ()))
    return x


def _conversion(kind: type, rule: Callable[[Value], Value]) -> None:
    @implements(kind)
    def convert(*args: Any) -> Any:
        if len(args) != 1 or not isinstance(args[0], Tracer):
            return kind(*concrete(args))
        x = only_element(args[0])
        if x.python is kind:
            return x
        kind(x.type(1))
        hosted = host_result(kind, (x,))
        return python_number(rule(x.value)) if hosted is None else hosted


def to_integer(x: Value) -> Value:
    if x.dtype.kind in "biu":
        if x.dtype == np.uint64:
            overflow_if(x > INT64_RANGE[1])
        return ops.convert(x, INT64)
    x = ops.convert(x, FLOAT64)
    is_unfit = ~(ops.abs_(x) < 2.0**63)  # A kernel tests only this, until it holds.
    check(is_unfit & ops.is_nan(x), ValueError, "cannot convert float NaN to integer")
    check(is_unfit & arithmetic.isinf(x), OverflowError, "cannot convert float infinity to integer")
    overflow_if(is_unfit & ops.ne(x, -(2.0**63)))
    return ops.convert(x, INT64)


_conversion(int, to_integer)
_conversion(float, lambda x: ops.convert(x, FLOAT64))


@implements(complex)
def _complex(real: Any = 0, imag: Any = None) -> Any:
    parts = [only_element(x) for x in ([real] if imag is None else [real, imag])]
    if not any(isinstance(x, Tracer) for x in parts):
        return complex(*parts)
    if (hosted := host_result(complex, parts)) is not None:
        return hosted
    values = [x.value if isinstance(x, Tracer) else ops.constant(float(x) if type(x) is int else x) for x in parts]
    a, b = (ops.convert(value, complex) for value in (values[0], values[-1]))
    if imag is None:
        return python_number(a)
    # Adding a part that a real argument does not have would lose the sign of a zero.
    first = ops.real(a) - ops.imag(b) if values[1].dtype.kind == "c" else ops.real(a)
    return python_number(ops.complex_(first, ops.imag(a) + ops.real(b) if values[0].dtype.kind == "c" else ops.real(b)))


def truth(x: Any) -> Any:
    """`bool(x)` of a tracer."""
    if isinstance(x, TracedArray):
        x = x.unpadded()
        bool(np.zeros([min(size, 2) for size in x.bounds]))
        x = TracedScalar(ops.any_(ops.convert(x.value, BOOL)))
    if x.python is bool:
        return x
    hosted = host_result(bool, (x,))
    return python_number(ops.convert(x.value, BOOL)) if hosted is None else hosted


@implements(np.ndarray.item)
def item(x: Any, *index: Any) -> Any:
    if len(index) == 1 and not isinstance(index[0], tuple):
        x = np.ravel(x)[index[0]]
    elif index:
        x = x[index[0] if len(index) == 1 else index]
    if x.size != 1:
        raise ValueError("can only convert an array of size 1 to a Python scalar")
    scalar = x if isinstance(x, TracedScalar) else TracedScalar(ops.reshape(x.value, ()))
    if x.dtype == BOOL:
        return truth(scalar)
    return apply({"i": int, "u": int, "c": complex}.get(x.dtype.kind, float), scalar)


@implements(np.ndarray.tolist)
def tolist(x: Any) -> Any:
    return [tolist(row) for row in x] if x.ndim else item(x)
