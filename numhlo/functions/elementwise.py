"""Elementwise functions that are not ufuncs."""

from typing import Any

import numpy as np

from numhlo.functions.arguments import NO_VALUE
from numhlo.functions.arithmetic import by_parts, rint
from numhlo.functions.special import modified_bessel
from numhlo.functions.ufuncs import deliver
from numhlo.ir import Value, dtypes, ops
from numhlo.tracer.broadcasting import map_elements
from numhlo.tracer.cells import ConvertedCell
from numhlo.tracer.guards import INT64_RANGE, PYTHON_DTYPES
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import TracedArray, TracedScalar, as_array, as_operand, concrete, result_type, weak_type


@implements(np.where, padded=True)
def where(condition: Any, x: Any = NO_VALUE, y: Any = NO_VALUE, /) -> Any:
    if x is NO_VALUE and y is NO_VALUE:
        return apply(np.nonzero, condition)
    if y is NO_VALUE:
        raise ValueError("either both or neither of x and y should be given")
    dtype = result_type(x, y)
    return map_elements(ops.select, [condition, x, y], [dtypes.BOOL, dtype, dtype])[0]


@implements(np.ndarray.clip, padded=True)
def _clip_method(a: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    return _clipped(as_array(a), min, max, out)


@implements(np.clip, padded=True)
def clip(a: Any, a_min: Any = NO_VALUE, a_max: Any = NO_VALUE, out: Any = None, **limits: Any) -> Any:
    if a_min is NO_VALUE and a_max is NO_VALUE:
        return _clip_method(a, out=out, **limits)
    if a_min is NO_VALUE or a_max is NO_VALUE:
        raise TypeError("clip() needs both `a_min` and `a_max`, or neither")
    if limits:
        raise ValueError("clip() takes `a_min` and `a_max`, or `min` and `max`")
    return _clipped(as_array(a), a_min, a_max, out)


def _clipped(x: TracedArray, low: Any, high: Any, out: Any) -> Any:
    dtype = result_type(x, *(limit for limit in (low, high) if limit is not None))
    if out is not None and not np.can_cast(dtype, out.dtype, "same_kind"):
        raise TypeError(f"Cannot cast ufunc 'clip' output from {dtype!r} to {out.dtype!r}")
    if x.dtype.kind in "iu":  # a Python int beyond the dtype's range does not bind
        smallest, largest = dtypes.integer_range(x.dtype)
        if isinstance(high, TracedScalar) and high.host is None:  # a program's own ints have no more than 64 bits
            largest = min(largest, INT64_RANGE[1])
        low = apply(max, low, smallest) if weak_type(low) is int else low
        high = apply(min, high, largest) if weak_type(high) is int else high
    result = apply(np.copy, as_array(x, dtype))
    for limit, bind in ((low, np.maximum), (high, np.minimum)):
        result = result if limit is None else bind(result, limit)
    return deliver(as_array(result), out)


@implements(np.round, np.around, np.ndarray.round, padded=True)
def round_(a: Any, decimals: int = 0, out: Any = None) -> Any:
    x, decimals = as_array(a), concrete(decimals, "The number of decimals")
    dtype = np.round(np.zeros(1, x.dtype), decimals).dtype
    if isinstance(out, TracedArray) and not np.can_cast(dtype, out.dtype, "same_kind"):
        raise TypeError("the result cannot be cast to the dtype of out")
    scale = 10.0 ** abs(decimals)

    def rule(value: Value) -> Value:
        if dtype.kind in "iu":
            rounded = value if decimals >= 0 else rint(ops.convert(value, np.float64) / scale) * scale
            return ops.convert(ops.convert(rounded, np.int64 if dtype.itemsize < 8 else dtype), dtype)
        return rint(value * scale) / scale if decimals >= 0 else rint(value / scale) * scale

    return deliver(map_elements(lambda value: by_parts(rule, value), [x], [dtype])[0], out)


implements(np.fix, padded=True)(lambda x, out=None: apply(np.trunc, x, out=out))


@implements(np.angle, padded=True)
def angle(z: Any, deg: bool = False) -> Any:
    z = as_array(z)
    radians = np.arctan2(z.imag, z.real) if z.dtype.kind == "c" else np.arctan2(0, z)
    return radians * (180 / np.pi) if deg else radians


@implements(np.sinc, padded=True)
def sinc(x: Any) -> Any:
    turned = np.pi * as_array(x)
    is_zero = turned == 0
    divisor = np.where(is_zero, 1, turned)
    return np.where(is_zero, 1 - turned * turned / 6, np.sin(divisor) / divisor)[()]  # the series has the derivatives


@implements(np.i0, padded=True)
def i0(x: Any) -> TracedArray:
    x = as_array(x)
    if x.dtype.kind == "c":
        raise TypeError("i0 not supported for complex values")
    (result,) = map_elements(lambda value: modified_bessel(0, value), [x], [dtypes.FLOAT64])
    return as_array(result, x.dtype if x.dtype.kind == "f" else dtypes.FLOAT64)


def _complex_part(x: TracedArray, is_real: bool) -> TracedArray:
    def restore(old: Value, part: Value) -> Value:
        return ops.complex_(part, ops.imag(old)) if is_real else ops.complex_(ops.real(old), part)

    cell = ConvertedCell(x, ops.real if is_real else ops.imag, restore, np.real if is_real else np.imag)
    layout = None if x.layout is None else tuple(2 * stride for stride in x.layout)
    return TracedArray(cell, (), layout, x.lengths, x.writeable)


def _part(x: Any, take: Any) -> Any:
    x = TracedScalar(ops.constant(x), type(x)) if type(x) in PYTHON_DTYPES else as_operand(x)
    if isinstance(x, TracedScalar):
        python = x.python and {bool: int, complex: float}.get(x.python, x.python)
        value = take(x.value)
        return TracedScalar(ops.convert(value, np.int64) if python is int else value, python)
    if x.dtype.kind == "c":
        return _complex_part(x, take is ops.real)
    if take is ops.real:
        return x
    zeros = np.zeros_like(x)
    zeros.writeable = False  # type: ignore[attr-defined]
    return zeros


implements(np.real, np.ndarray.real, padded=True)(lambda val: _part(val, ops.real))
implements(np.imag, np.ndarray.imag, padded=True)(lambda val: _part(val, ops.imag))


@implements(np.ndarray.conj, np.ndarray.conjugate, padded=True)
def conjugate(x: Any) -> Any:
    return np.conjugate(x) if x.dtype.kind == "c" else x
