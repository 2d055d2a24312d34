"""Norms, and what `np.linalg` measures with them or with singular values."""

import functools
import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.linalg import LinAlgError

from numhlo.functions.decompositions import svd, svdvals
from numhlo.functions.linalg import as_matrices, narrowed
from numhlo.ir import Value, dtypes, linalg, matrices, ops
from numhlo.ir.dtypes import FLOAT64, INT64
from numhlo.ir.graph import Shape
from numhlo.tracer.broadcasting import map_elements
from numhlo.tracer.table import implements
from numhlo.tracer.values import TracedArray, TracedScalar, as_array, concrete, new_array, new_result

_FROBENIUS = (None, "fro", "f")


def _root(total: Any, order: Any) -> TracedArray:
    """The last step of a norm. Its derivative is zero where the norm is."""

    def root(x: Value) -> Value:
        zero = ops.eq(x, 0)
        safe = ops.select(zero, 1, x)
        return ops.select(
            zero, 0 if order > 0 else math.inf, ops.sqrt(safe) if order == 2 else ops.power(safe, 1 / order)
        )

    return map_elements(root, [total], [total.dtype])[0]


def _vector_norm(x: Any, order: Any, axes: Shape) -> Any:
    """The result keeps the axes."""
    total = functools.partial(np.sum, axis=axes, keepdims=True)
    if order is None or order == 2:
        return _root(total(x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x), 2)
    if isinstance(order, str):
        raise ValueError(f"{order!r} is not an order of a vector norm")
    if order == math.inf:
        return np.max(abs(x), axes, keepdims=True, initial=0)
    if order == -math.inf:
        return np.min(abs(x), axes, keepdims=True)
    if order == 0:
        return total(x != 0, dtype=dtypes.real_part(x.dtype))
    return total(abs(x)) if order == 1 else _root(total(abs(x) ** float(order)), order)


def _matrix_norm(x: Any, order: Any, axes: Shape) -> Any:
    if order in _FROBENIUS:
        return _vector_norm(x, 2, axes)
    if order in (2, -2, "nuc"):
        values = svdvals(np.moveaxis(x, axes, (-2, -1)))
        combined = _vector_norm(values, 1 if order == "nuc" else order * math.inf, (values.ndim - 1,))
        return np.moveaxis(combined[..., None], (-2, -1), axes)
    if order not in (1, -1, math.inf, -math.inf):
        raise ValueError(f"{order!r} is not an order of a matrix norm")
    summed, compared = axes if abs(order) == 1 else axes[::-1]
    return _vector_norm(_vector_norm(x, 1, (summed,)), order * math.inf, (compared,))


def _measure(measure: Any, x: Any, order: Any, axis: Any, keepdims: Any) -> Any:
    array = as_array(x)
    array = array if array.dtype.kind in "fc" else as_array(array, FLOAT64)
    axes = tuple(range(array.ndim)) if axis is None else normalize_axis_tuple(axis, array.ndim)
    result = as_array(measure(array, concrete(order, "The order of a norm"), axes))
    if not keepdims:
        result = result.rearranged([each for each in range(array.ndim) if each not in axes])
    return result if result.ndim else TracedScalar(result.value)


@implements(np.linalg.norm, padded=True)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x, axis = as_array(x), concrete(axis, "An axis")
    if axis is None and ord is None:
        return _measure(_vector_norm, x, 2, None, keepdims)
    count = x.ndim if axis is None else len(axis) if isinstance(axis, tuple) else 1
    if isinstance(axis, list):
        raise TypeError("axis must be None, an integer or a tuple")
    if count not in (1, 2):
        raise ValueError("a norm is taken over one axis or two")
    return _measure(_vector_norm if count == 1 else _matrix_norm, x, ord, axis, keepdims)


@implements(np.linalg.vector_norm, padded=True)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    return _measure(_vector_norm, x, ord, concrete(axis, "An axis"), keepdims)


@implements(np.linalg.matrix_norm, padded=True)
def matrix_norm(x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return _measure(_matrix_norm, x, ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Any:
    order = concrete(p, "The order of a norm")
    spectral = order in (None, 2, -2)
    a, dtype = as_matrices(x, square=not spectral)
    if 0 in a.shape[-2:]:
        raise LinAlgError("cond is not defined on empty arrays")

    def size(matrix: Value) -> Value:
        if order == "nuc":  # unlike `norm`, this does not raise for NaN
            return ops.reduce(linalg.svd(matrix, "values")[0], "add", [a.ndim - 2])
        return matrix_norm(new_array(matrix), ord=order).value

    if spectral:
        values = new_array(linalg.svd(a, "values")[0])
        ends = values[..., 0].value, values[..., -1].value
        ratio = operator.truediv(*(ends[::-1] if order == -2 else ends))
    else:
        inverse, singular = linalg.solve(a, matrices.identity(*a.type))
        ratio = ops.select(singular, math.nan, size(a) * size(inverse))
    given_nan = ops.reduce(ops.is_nan(a), "max", (a.ndim - 2, a.ndim - 1))
    return narrowed(ops.select(ops.is_nan(ratio) & ~given_nan, math.inf, ratio), dtype)


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: Any = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise ValueError("only one of tol and rtol can be given")
    x = as_array(A)
    if x.ndim < 2:
        return TracedScalar(ops.convert(ops.any_(ops.ne(x.value, 0)), INT64), int)
    values = svd(new_array(ops.detach(x.value)), compute_uv=False, hermitian=hermitian)
    if tol is None:
        relative = max(x.shape[-2:]) * np.finfo(values.dtype).eps if rtol is None else rtol
        tol = values.max(axis=-1, initial=0) * as_array(relative)
    above = (values > as_array(tol)[..., None]).value
    return new_result(ops.reduce(ops.convert(above, INT64), "add", [above.ndim - 1]))
