"""Differences, gradients and integrals of sampled values."""

import operator
from typing import Any

import numpy as np

from numhlo.functions import shapes
from numhlo.functions.arguments import NO_VALUE, as_axes, as_axis
from numhlo.ir import Value, dtypes, ops
from numhlo.ir.dtypes import FLOAT64
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import TracedArray, as_array, concrete, new_array, result_type


def neighbours(x: TracedArray, axis: int) -> tuple[TracedArray, TracedArray]:
    """Along an axis, all but the last element and all but the first."""
    size, length = max(x.bounds[axis] - 1, 0), x.length(axis)
    lengths = list(x.lengths)
    if isinstance(length, Value):
        lengths[axis] = ops.maximum(length - 1, 0)
    earlier, later = (ops.slice_axis(x.padded, axis, start, start + size) for start in (0, x.bounds[axis] - size))
    return new_array(earlier, tuple(lengths)), new_array(later, tuple(lengths))


@implements(np.diff, padded=True)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = NO_VALUE, append: Any = NO_VALUE) -> Any:
    x, n = as_array(a), operator.index(concrete(n, "The order of a difference"))
    if n == 0:
        return a
    if n < 0 or not x.ndim:
        raise ValueError("diff requires a non-negative order, and input that is at least one dimensional")
    axis = as_axis(axis, x.ndim)
    parts = [as_array(part) for part in (prepend, x, append) if part is not NO_VALUE]
    if len(parts) > 1:
        one_row = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        x = apply(np.concatenate, [part if part.ndim else np.broadcast_to(part, one_row) for part in parts], axis)
    for _ in range(n):
        earlier, later = neighbours(x, axis)
        x = later != earlier if x.dtype == bool else later - earlier
    return x


@implements(np.ediff1d, padded=True)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    earlier, later = neighbours(apply(np.ravel, ary), 0)
    parts = [apply(np.ravel, part) for part in (to_begin, later - earlier, to_end) if part is not None]
    return parts[0] if len(parts) == 1 else apply(np.concatenate, parts, dtype=later.dtype)


@implements(np.trapezoid, padded=True)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    heights = as_array(y)
    own = as_axis(axis, heights.ndim)
    if x is not None and as_array(x).ndim == 1:
        dx = shapes.on_axis(diff(x), own, heights.ndim)
    elif x is not None:
        dx = diff(x, axis=axis)
    earlier, later = neighbours(heights, own)
    return (dx * (later + earlier) / 2.0).sum(axis)


def _even_slopes(f: Any, step: Any, edge_order: int) -> tuple[Any, Any, Any]:
    """Along the last axis: at the first point, inside, and at the last point."""
    inner = (f[..., 2:] - f[..., :-2]) / (2.0 * step)
    if edge_order == 1:
        return (f[..., 1] - f[..., 0]) / step, inner, (f[..., -1] - f[..., -2]) / step
    first = -1.5 / step * f[..., 0] + 2.0 / step * f[..., 1] - 0.5 / step * f[..., 2]
    return first, inner, 0.5 / step * f[..., -3] - 2.0 / step * f[..., -2] + 1.5 / step * f[..., -1]


def _parabola_slope(values: tuple[Any, Any, Any], left: Any, right: Any, at: Any) -> Any:
    """The slope of the parabola through three points, at a distance `at` from the middle one."""
    span = left + right
    weights = (
        (2 * at - right) / (left * span),
        (right - left - 2 * at) / (left * right),
        (2 * at + left) / (right * span),
    )
    return weights[0] * values[0] + weights[1] * values[1] + weights[2] * values[2]


def _uneven_slopes(f: Any, steps: Any, edge_order: int) -> tuple[Any, Any, Any]:
    inner = _parabola_slope((f[..., :-2], f[..., 1:-1], f[..., 2:]), steps[:-1], steps[1:], 0)
    # With equal steps NumPy leaves the middle point out, so a NaN there does not spread.
    inner = np.where((steps == steps[0]).all(), _even_slopes(f, steps[0], 1)[1], inner)
    if edge_order == 1:
        return (f[..., 1] - f[..., 0]) / steps[0], inner, (f[..., -1] - f[..., -2]) / steps[-1]
    first = _parabola_slope((f[..., 0], f[..., 1], f[..., 2]), steps[0], steps[1], -steps[0])
    return first, inner, _parabola_slope((f[..., -3], f[..., -2], f[..., -1]), steps[-2], steps[-1], steps[-1])


def _slopes(f: Any, spacing: Any, edge_order: int) -> TracedArray:
    if f.shape[-1] <= edge_order:
        raise ValueError("Shape of array too small to calculate a numerical gradient")
    points = as_array(spacing)
    if points.shape not in ((), f.shape[-1:]):
        raise ValueError("distances must be scalars, or match the length of the corresponding dimension")
    if points.ndim:
        steps = diff(points if dtypes.is_inexact(points.dtype) else as_array(points, FLOAT64))
        first, inner, last = _uneven_slopes(f, steps, edge_order)
    else:
        first, inner, last = _even_slopes(f, as_array(spacing, result_type(spacing, f)), edge_order)
    parts = [as_array(first)[..., None], inner, as_array(last)[..., None]]
    return apply(np.concatenate, parts, -1, dtype=f.dtype, casting="unsafe")


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    x, edge_order = as_array(f), concrete(edge_order)
    x = as_array(x, FLOAT64) if x.dtype.kind in "iu" else x
    axes = as_axes(axis, x.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not as_array(spacings[0]).ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order not in (1, 2):
        raise ValueError("'edge_order' greater than 2 not supported")
    results = [
        new_array(_slopes(x.swapaxes(each, -1), spacing, edge_order).swapaxes(each, -1).value)
        for each, spacing in zip(axes, spacings, strict=True)
    ]
    return results[0] if len(results) == 1 else tuple(results)


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * np.pi) -> Any:
    x = as_array(p)
    steps = diff(x, axis=axis)
    dtype = result_type(steps, period)
    whole = dtype.kind in "iu"
    half = period // 2 if whole else period / 2
    wrapped = np.mod(steps - -half, period) + -half
    ambiguous = (wrapped == -half) & (steps > 0)
    wrapped = np.where(ambiguous & (period % 2 == 0) if whole else ambiguous, half, wrapped)
    jumps = np.where(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    result = apply(np.array, x, dtype)
    result[(*[slice(None)] * as_axis(axis, x.ndim), slice(1, None))] += jumps.cumsum(axis).astype(dtype)
    return result
