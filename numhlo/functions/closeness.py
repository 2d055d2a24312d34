"""Tests of equality, closeness and the kind of a number, and `nan_to_num`."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from numhlo.functions.arithmetic import by_parts
from numhlo.functions.conversions import truth
from numhlo.functions.ufuncs import deliver
from numhlo.ir import Value, dtypes, ops
from numhlo.ir.dtypes import FLOAT64
from numhlo.tracer.broadcasting import map_elements, resize
from numhlo.tracer.state import give_up_if
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import TracedArray, TracedScalar, as_array, as_operand, concrete, new_array, weak_type
from numhlo.tracer.windows import real_elements


def _operand(x: Any) -> Any:
    return x if weak_type(x) else as_operand(x)


@implements(np.isclose, padded=True)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    x, y, rtol, atol = map(_operand, (a, b, rtol, atol))
    if weak_type(y):
        y = y * 1.0
    elif not dtypes.is_inexact(y.dtype):
        y = as_array(y, FLOAT64)
    near = apply(np.less_equal, abs(x - y), atol + rtol * abs(y)) & apply(np.isfinite, y)
    both_nan = apply(np.isnan, x) & apply(np.isnan, y) & apply(np.not_equal, equal_nan, 0)
    return near | apply(np.equal, x, y) | both_nan


@implements(np.allclose, padded=True)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    return truth(as_array(isclose(a, b, rtol, atol, equal_nan)).all())


@implements(np.array_equal, padded=True)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = as_array(a1), as_array(a2)
    if a.ndim != b.ndim or (not a.lengths and not b.lengths and a.bounds != b.bounds):
        return False
    shape = tuple(map(min, a.bounds, b.bounds))
    x, y = (new_array(resize(each.padded, shape)) for each in (a, b))
    same = as_array((x == y) | (np.isnan(x) & np.isnan(y)) if equal_nan else x == y).value
    inside = real_elements(shape, a.lengths)
    equal = ~ops.any_(~same if inside is None else ~same & inside)
    for axis in range(a.ndim):
        equal &= ops.eq(ops.as_index(a.length(axis)), b.length(axis))
    return TracedScalar(equal, bool)


@implements(np.array_equiv)
def array_equiv(a1: Any, a2: Any) -> Any:
    a, b = as_array(a1), as_array(a2)
    try:
        np.broadcast_shapes(a.shape, b.shape)
    except ValueError:
        return False
    return truth((a == b).all())


def _infinity_test(infinity: float) -> Callable[..., Any]:
    def test(x: Any, out: Any = None) -> Any:
        x = as_array(x)
        if x.dtype.kind == "c":
            raise TypeError(f"This operation is not supported for {x.dtype} values because it would be ambiguous.")
        return np.equal(x, infinity, out=out)

    return test


implements(np.isposinf, padded=True)(_infinity_test(np.inf))
implements(np.isneginf, padded=True)(_infinity_test(-np.inf))
implements(np.isreal, padded=True)(lambda x: apply(np.imag, x) == 0)
implements(np.iscomplex, padded=True)(lambda x: as_array(x).imag != 0)


@implements(np.real_if_close, padded=True)
def real_if_close(a: Any, tol: Any = 100) -> Any:
    """The program has one dtype for the result: the real one that the caller hopes for."""
    x = as_array(a)
    if x.dtype.kind != "c":
        return x
    if x.padded.known is not None:
        return np.real_if_close(concrete(x), concrete(tol))
    limit = np.where(tol > 1, tol * np.finfo(x.dtype).eps, tol)
    far = as_array(~(abs(x.imag) < limit)).filled(False)
    give_up_if(far, ValueError, "compiled `real_if_close` needs imaginary parts that are close to zero")
    return x.real


@implements(np.nan_to_num, padded=True)
def nan_to_num(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    array = as_array(x)
    if copy is False and array is not x:
        np.nan_to_num(0.0, copy=False)  # NumPy's error, in the versions that have one
    if array.dtype.kind not in "fc":
        return deliver(apply(np.copy, array) if copy else array, None)
    part = dtypes.real_part(array.dtype)
    largest = ml_dtypes.finfo(part).max
    replacements = [nan, largest if posinf is None else posinf, -largest if neginf is None else neginf]

    def rule(value: Value, for_nan: Value, for_high: Value, for_low: Value) -> Value:
        def replaced(x: Value) -> Value:
            finite = ops.select(ops.eq(x, np.inf), for_high, ops.select(ops.eq(x, -np.inf), for_low, x))
            return ops.select(ops.is_nan(x), for_nan, finite)

        return by_parts(replaced, value)

    (result,) = map_elements(rule, [array, *replacements], [array.dtype, part, part, part])
    if not copy and isinstance(x, TracedArray):
        result = deliver(result, x)
    return deliver(result, None)
