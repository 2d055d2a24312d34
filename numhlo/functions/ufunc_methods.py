"""`reduce`, `accumulate`, `outer` and `at` of ufuncs."""

from typing import Any

import numpy as np

from numhlo.functions import reductions
from numhlo.functions.indexing import scatter_into, select
from numhlo.functions.reductions import NO_VALUE
from numhlo.tracer.state import refusal
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import TracedArray, as_array, result_type

_COMBINERS = {np.add: "add", np.multiply: "mul", np.maximum: "max", np.minimum: "min"}
_LOGICAL = {np.logical_or: "add", np.logical_and: "mul"}


def _combiner(ufunc: Any, method: str, dtype: Any) -> tuple[str, Any]:
    if ufunc in _LOGICAL:
        return _LOGICAL[ufunc], bool
    if ufunc not in _COMBINERS:
        raise refusal(f"`numpy.{ufunc.__name__}.{method}` is not supported.")
    return _COMBINERS[ufunc], dtype


@implements(np.ufunc.reduce, padded=True)
def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Any:
    combine, dtype = _combiner(ufunc, "reduce", dtype)
    return reductions.fold(combine, array, axis, dtype, out, keepdims, initial, where)


@implements(np.ufunc.accumulate, padded=True)
def accumulate(ufunc: np.ufunc, array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
    combine, dtype = _combiner(ufunc, "accumulate", dtype)
    x = as_array(array)
    if not x.ndim:
        raise TypeError("cannot accumulate on a scalar")
    return reductions.accumulate(combine, x, axis, ufunc.accumulate(np.zeros(1, x.dtype), dtype=dtype).dtype, out)


@implements(np.ufunc.outer, padded=True)
def outer(ufunc: np.ufunc, a: Any, b: Any, /, **kwargs: Any) -> Any:
    a, b = as_array(a), as_array(b)
    return apply(ufunc, a.rearranged([*range(a.ndim), *[None] * b.ndim]), b, **kwargs)


@implements(np.ufunc.at, padded=True)
def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    if not isinstance(a, TracedArray):
        raise TypeError("first operand must be array")
    selection = select(a, indices)
    if not selection.arrays:
        apply(ufunc, selection.view, *[b][: ufunc.nin - 1], out=selection.view, casting="unsafe")
        return
    combine, _ = _combiner(np.add if ufunc is np.subtract else ufunc, "at", None)
    if ufunc in _LOGICAL or a.dtype == bool or not np.can_cast(result_type(a, b), a.dtype, "same_kind"):
        raise refusal(f"`numpy.{ufunc.__name__}.at` is not supported for these dtypes.")
    updates = as_array(b, a.dtype)
    scatter_into(selection, as_array(-updates) if ufunc is np.subtract else updates, combine)
