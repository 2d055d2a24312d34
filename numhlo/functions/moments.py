"""Means, variances and covariances."""

from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.functions.arguments import NO_VALUE, as_axes, raise_if
from numhlo.functions.arithmetic import by_parts
from numhlo.functions.reductions import Reduction
from numhlo.functions.ufuncs import is_half
from numhlo.ir import Value, dtypes, ops
from numhlo.ir.dtypes import FLOAT32, FLOAT64
from numhlo.tracer.broadcasting import require_same_length, stretch_to
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import (
    TracedArray,
    as_array,
    as_dtype,
    concrete,
    new_array,
    result_type,
    scalar_value,
)


def _mean_dtype(reduction: Reduction, dtype: Any, out: Any) -> np.dtype:
    if isinstance(out, TracedArray) and not dtypes.is_inexact(out.dtype):
        raise TypeError("`out` must be inexact")  # NumPy would keep the sum in it, and wrap
    own = reduction.array.dtype
    resolved = as_dtype(dtype) if dtype is not None else own if dtypes.is_inexact(own) else FLOAT64
    if reduction.skips_nan and not dtypes.is_inexact(resolved):
        raise TypeError("If a is inexact, then dtype must be inexact")
    return resolved


def _divide_by_count(total: Value, count: Value) -> Value:
    working = FLOAT32 if is_half(total.dtype) else total.dtype if dtypes.is_inexact(total.dtype) else FLOAT64
    return ops.convert(ops.convert(total, working) / ops.convert(count, working), total.dtype)


def _mean_of(reduction: Reduction, dtype: np.dtype) -> Value:
    return _divide_by_count(reduction.combine(ops.convert(reduction.value, dtype), "add"), reduction.count())


def _mean(skip_nan: bool) -> Callable[..., Any]:
    def mean(
        a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
    ) -> Any:
        reduction = Reduction(a, axis, where, keepdims, skip_nan)
        if not skip_nan:
            as_axes(axis, reduction.array.ndim)  # unlike a sum, it has no axis 0 for a scalar
        result = _mean_dtype(reduction, dtype, out)
        working = FLOAT32 if is_half(result) and dtype is None and not skip_nan else result
        return reduction.result(ops.convert(_mean_of(reduction, working), result), out)

    return mean


def _spread(finish: Callable[[Value], Value], skip_nan: bool) -> Callable[..., Any]:
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: Any = False,
        *,
        where: Any = True,
        mean: Any = NO_VALUE,
        correction: Any = NO_VALUE,
    ) -> Any:
        if correction is not NO_VALUE and concrete(ddof) != 0:
            raise ValueError("ddof and correction can't be provided simultaneously.")
        has_mean = mean is not NO_VALUE and mean is not None
        reduction = Reduction(a, axis, where, keepdims, skip_nan, by_position=has_mean)
        if not (skip_nan and dtypes.is_inexact(reduction.array.dtype)):
            as_axes(axis, reduction.array.ndim)
        x, working = reduction.array, _mean_dtype(reduction, dtype, out)
        if has_mean:
            centre = stretch_to(as_array(mean, result_type(x, mean)), x.bounds, x.lengths)
        else:
            centre = reduction.spread(_mean_of(reduction, working))
        common = np.promote_types(x.dtype, centre.dtype)
        deviation = reduction.masked(ops.convert(reduction.value, common) - ops.convert(centre, common), 0)
        squares = ops.real(deviation * ops.conj(deviation))
        total = reduction.combine(squares if dtype is None else ops.convert(squares, working), "add")
        lost = scalar_value(ddof if correction is NO_VALUE else correction, FLOAT64)
        freedom = ops.convert(reduction.count(), FLOAT64) - lost
        freedom = ops.select(freedom > 0, freedom, np.nan if reduction.skips_nan else 0)
        return reduction.result(finish(_divide_by_count(total, freedom)), out)

    return spread


implements(np.mean, np.ndarray.mean, padded=True)(_mean(skip_nan=False))
implements(np.var, np.ndarray.var, padded=True)(_spread(lambda variance: variance, skip_nan=False))
implements(np.std, np.ndarray.std, padded=True)(_spread(ops.sqrt, skip_nan=False))
implements(np.nanmean, padded=True)(_mean(skip_nan=True))
implements(np.nanvar, padded=True)(_spread(lambda variance: variance, skip_nan=True))
implements(np.nanstd, padded=True)(_spread(ops.sqrt, skip_nan=True))


@implements(np.ptp, padded=True)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    x = as_array(a)
    return np.subtract(x.max(axis, keepdims=keepdims), x.min(axis, keepdims=keepdims), out=out)


def weights_along(x: TracedArray, weights: Any, axis: Any) -> TracedArray:
    """Weights of the shape of `x`, or of its shape along `axis`, as an array that broadcasts against it."""
    weights = as_array(weights)
    axes = as_axes(axis, x.ndim)
    if weights.ndim == x.ndim and (x.lengths or weights.lengths or weights.bounds == x.bounds):
        axes = tuple(range(x.ndim))
    elif axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    for own, each in zip(range(weights.ndim), axes, strict=True):
        require_same_length(weights.length(own), x.length(each), ValueError, "weights do not match the array's shape")
    return weights.rearranged([axes.index(each) if each in axes else None for each in range(x.ndim)])


@implements(np.average, padded=True)
def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: Any = False) -> Any:
    x = as_array(a)
    if weights is None:
        mean = x.mean(axis, keepdims=keepdims)
        total = np.sum(np.ones_like(x, bool), axis, keepdims=keepdims).astype(mean.dtype)
    else:
        weights = weights_along(x, weights, axis)
        dtype = np.result_type(x.dtype, weights.dtype, *([] if dtypes.is_inexact(x.dtype) else [FLOAT64]))
        total = weights.sum(axis, dtype, keepdims=keepdims)
        raise_if(total == 0, ZeroDivisionError, "Weights sum to zero, can't be normalized")
        mean = np.multiply(x, weights, dtype=dtype).sum(axis, keepdims=keepdims) / total
    return (mean, total * np.ones_like(mean)) if returned else mean


def _variables(m: Any, rowvar: bool, dtype: np.dtype) -> TracedArray:
    """One row for each variable."""
    x = as_array(m, dtype)
    if x.ndim > 2:
        raise ValueError("m has more than 2 dimensions")
    return x.T if x.ndim == 2 and not rowvar else apply(np.atleast_2d, x)


def _observation_weights(weights: Any, count: Value | int, name: str) -> TracedArray:
    weights = as_array(weights, FLOAT64)
    if weights.ndim != 1:
        raise RuntimeError(f"cannot handle multidimensional {name}")
    require_same_length(weights.length(0), count, RuntimeError, f"incompatible numbers of samples and {name}")
    raise_if(weights < 0, ValueError, f"{name} cannot be negative")
    return weights


@implements(np.cov, padded=True)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    ddof = int(not bias) if ddof is None else concrete(ddof)
    if ddof != int(ddof):
        raise ValueError("ddof must be integer")
    if dtype is None:
        dtype = np.result_type(FLOAT64, *(as_array(each).dtype for each in (m, y) if each is not None))
    x = _variables(m, rowvar, dtype)
    if x.bounds[0] == 0:
        return as_array(np.empty((0, 0)))
    if y is not None:
        x = apply(np.concatenate, [x, _variables(y, rowvar or as_array(y).bounds[:1] == (1,), dtype)])
    weights: Any = None
    if fweights is not None:
        weights = _observation_weights(fweights, x.length(1), "fweights")
        raise_if(weights != np.rint(weights), TypeError, "fweights must be integer")
    if aweights is not None:
        aweights = _observation_weights(aweights, x.length(1), "aweights")
        weights = aweights if weights is None else weights * aweights
    centred = as_array(x - average(x, 1, weights, keepdims=True), dtype)
    total = x.shape[1] if weights is None else weights.sum()
    freedom = total - (ddof if aweights is None else ddof * (weights * aweights).sum() / total)
    products = centred @ (centred if weights is None else centred * weights).T.conj()
    products *= 1 / np.maximum(as_array(freedom, FLOAT64), 0)
    return products.squeeze()


@implements(np.corrcoef, padded=True)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    deviations = np.sqrt(covariance.diagonal().real)
    ratios = (covariance / deviations[:, None] / deviations).value
    return new_array(by_parts(lambda part: ops.clamp(part, -1, 1), ratios))
