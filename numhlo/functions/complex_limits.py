"""Complex functions at infinity and NaN, where XLA's formulas and the C standard's tables part ways."""

import functools
from collections.abc import Callable

import numpy as np

from numhlo.functions.arithmetic import isfinite, isinf, signbit
from numhlo.ir import Value, ops
from numhlo.ir.dtypes import INT64

# Each row is a class of real numbers. The finite ones have a sample in every quadrant, and on both sides of one.
_FINITE = np.array([0.5, 2.0, 4.0, 5.5])
_POSITIVE = np.array([np.zeros(4), _FINITE, np.full(4, np.inf), np.full(4, np.nan)])
_SAMPLES = np.concatenate([_POSITIVE, -_POSITIVE])


def _class_of(x: Value) -> Value:
    size = ops.select(ops.is_nan(x), 3, ops.convert(ops.ne(x, 0), INT64) + ops.convert(isinf(x), INT64))
    return size + ops.convert(signbit(x), INT64) * len(_POSITIVE)


@functools.cache
def _limits(function: np.ufunc, dtype: np.dtype) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each part of the result and each pair of classes: whether the classes alone decide it, and its value."""
    points = np.empty((len(_SAMPLES), *_SAMPLES.shape), dtype)
    points.real, points.imag = _SAMPLES[:, None], _SAMPLES
    with np.errstate(all="ignore"):
        results = function(points).reshape(-1, len(_FINITE))
    tables = []
    for part in (results.real, results.imag):
        first = part[:, :1]
        agrees = ((part == first) & (np.signbit(part) == np.signbit(first))) | (np.isnan(part) & np.isnan(first))
        tables.append((agrees.all(axis=1), part[:, 0]))
    return tables


def with_limits(function: np.ufunc, rule: Callable[..., Value]) -> Callable[..., Value]:
    """`rule`, with the results of `function` wherever a complex argument is not finite."""

    def corrected(x: Value, *others: Value) -> Value:
        result = rule(x, *others)
        if x.dtype.kind != "c":
            return result
        place = _class_of(ops.real(x)) * len(_SAMPLES) + _class_of(ops.imag(x))
        parts = []
        for take, (decided, limit) in zip((ops.real, ops.imag), _limits(function, x.dtype), strict=True):
            known = ~isfinite(x) & ops.gather(ops.constant(decided), [place])
            parts.append(ops.select(known, ops.gather(ops.constant(limit), [place]), take(result)))
        return ops.complex_(*parts)

    return corrected
