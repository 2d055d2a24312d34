"""Functions that view an array in another shape, and those that only report on it."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from numhlo.functions.arguments import as_axes, as_axis
from numhlo.ir import ops
from numhlo.tracer import strides as layouts
from numhlo.tracer.broadcasting import require_same_length
from numhlo.tracer.cells import DetachedCell
from numhlo.tracer.reshaping import reshape_padded
from numhlo.tracer.sizes import as_sizes, extent_of, lengths_of
from numhlo.tracer.table import implements
from numhlo.tracer.values import TracedArray, TracedScalar, Tracer, as_array, as_shape, concrete, new_array, weak_type
from numhlo.tracer.windows import unit_steps

implements(np.shape, padded=True)(lambda a: as_array(a).shape)
ndim = implements(np.ndim, padded=True)(lambda a: as_array(a).ndim)
implements(np.iterable, padded=True)(lambda y: bool(y.ndim) if isinstance(y, Tracer) else np.iterable(y))
implements(np.iscomplexobj, padded=True)(lambda x: as_array(x).dtype.kind == "c")
implements(np.isrealobj, padded=True)(lambda x: as_array(x).dtype.kind != "c")
implements(np.isscalar, padded=True)(lambda element: isinstance(element, TracedScalar) or np.isscalar(element))


@implements(np.size, padded=True)
def size(a: Any, axis: Any = None) -> Any:
    x = as_array(a)
    return x.size if axis is None else math.prod(x.shape[each] for each in normalize_axis_tuple(as_shape(axis), x.ndim))


@implements(np.result_type, padded=True)
def result_type(*arrays_and_dtypes: Any) -> np.dtype:
    def model(x: Any) -> Any:
        return kind() if (kind := weak_type(x)) else x.dtype if isinstance(x, (TracedArray, TracedScalar)) else x

    return np.result_type(*map(model, arrays_and_dtypes))


def _like(original: Any, view: TracedArray) -> Any:
    """A NumPy scalar that is reshaped to no axes is a scalar again."""
    return original if isinstance(original, TracedScalar) and not original.python and not view.ndim else view


@implements(np.reshape, padded=True)
def reshape(a: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    x, order = as_array(a), order or "C"
    if x.lengths and order == "C" and copy is None:
        return reshape_padded(x, as_sizes(shape))
    x, sizes = x.unpadded(), list(as_shape(shape))
    unknown = [axis for axis, size in enumerate(sizes) if size < 0]
    if unknown:
        known = math.prod(size for size in sizes if size >= 0)
        if len(unknown) > 1 or not known:
            raise ValueError("can only specify one unknown dimension")
        sizes[unknown[0]] = x.size // known
    if order.upper() == "K":
        raise ValueError("order 'K' is not permitted for reshaping")
    source = np.copy(x, order) if copy else x  # type: ignore[call-overload]
    if order.upper() == "F" or layouts.axis_order(x.bounds, x.layout, order) != list(range(x.ndim)):
        result = transpose(transpose(source).reshaped(tuple(sizes[::-1])))
    else:
        result = source.reshaped(tuple(sizes))
    if copy is False and result.cell is not x.cell:
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    return _like(a, result)


@implements(np.ndarray.reshape, padded=True)
def _reshape_method(a: Any, first: Any, /, *rest: Any, order: str = "C", copy: bool | None = None) -> Any:
    return reshape(a, (first, *rest) if rest else first, order, copy=copy)


@implements(np.ravel, np.ndarray.ravel, padded=True)
def ravel(a: Any, order: str = "C") -> TracedArray:
    x = as_array(a)
    x = x.rearranged(layouts.axis_order(x.bounds, x.layout, order or "C"))
    if x.lengths and x.ndim > 1:
        return reshape_padded(x, [-1])
    if x.layout is None:
        cell = DetachedCell(ops.reshape(x.padded, (math.prod(x.bounds),)), x.cell, "a `ravel` that may be a copy")
        return TracedArray(cell, (), (1,), x.lengths)
    if not layouts.is_c_contiguous(x.bounds, x.layout):
        x = new_array(x.padded, x.lengths)
    return x.rearranged([0]) if x.ndim == 1 else x.reshaped((x.size,))


def with_axis(a: Any, axis: Any) -> tuple[TracedArray, int]:
    """For the functions that work on the flattened array when `axis` is None."""
    x = ravel(a) if axis is None else as_array(a)
    return x, 0 if axis is None else as_axis(axis, x.ndim)


@implements(np.ndarray.flatten, padded=True)
def flatten(a: Any, order: str = "C") -> TracedArray:
    x = as_array(a)
    x = x.rearranged(layouts.axis_order(x.bounds, x.layout, order or "C"))
    flat = ravel(new_array(x.padded, x.lengths))
    return new_array(flat.padded, flat.lengths)


@implements(np.transpose, np.ndarray.T, padded=True)
def transpose(a: Any, axes: Any = None) -> Any:
    x = as_array(a)
    order = range(x.ndim)[::-1] if axes is None else normalize_axis_tuple(as_shape(axes), x.ndim)
    if len(order) != x.ndim:
        raise ValueError("axes don't match array")
    return _like(a, x.rearranged(order))


@implements(np.ndarray.transpose, padded=True)
def _transpose_method(a: Any, *axes: Any) -> Any:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes, np.ndarray.swapaxes, padded=True)
def swapaxes(a: Any, axis1: int, axis2: int) -> TracedArray:
    x = as_array(a)
    order = list(range(x.ndim))
    first, second = normalize_axis_index(axis1, x.ndim), normalize_axis_index(axis2, x.ndim)
    order[first], order[second] = second, first
    return x.rearranged(order)


implements(np.matrix_transpose, np.ndarray.mT, padded=True)(lambda x: swapaxes(x, -1, -2))


@implements(np.moveaxis, padded=True)
def moveaxis(a: Any, source: Any, destination: Any) -> TracedArray:
    x = as_array(a)
    sources, destinations = (normalize_axis_tuple(as_shape(axes), x.ndim) for axes in (source, destination))
    moved = dict(zip(destinations, sources, strict=True))
    others = (axis for axis in range(x.ndim) if axis not in sources)
    return x.rearranged([moved[axis] if axis in moved else next(others) for axis in range(x.ndim)])


@implements(np.expand_dims, padded=True)
def expand_dims(a: Any, axis: Any) -> TracedArray:
    x, axes = as_array(a), as_shape(axis)
    rank = x.ndim + len(axes)
    added, old = normalize_axis_tuple(axes, rank), iter(range(x.ndim))
    return x.rearranged([None if each in added else next(old) for each in range(rank)])


@implements(np.rollaxis, padded=True)
def rollaxis(a: Any, axis: int, start: int = 0) -> TracedArray:
    return transpose(a, np.rollaxis(np.empty(range(as_array(a).ndim)), axis, start).shape)


@implements(np.squeeze, np.ndarray.squeeze, padded=True)
def squeeze(a: Any, axis: Any = None) -> Any:
    x = as_array(a) if axis is not None else as_array(a).unpadded()
    units = [each for each, size in enumerate(x.bounds) if size == 1]
    dropped = units if axis is None else normalize_axis_tuple(as_shape(axis), x.ndim)
    for each in dropped:
        require_same_length(x.length(each), 1, ValueError, "cannot squeeze out an axis whose size is not one")
    return _like(a, x.rearranged([each for each in range(x.ndim) if each not in dropped]) if dropped else x)


def _at_least(*orders: list[int | None]) -> Callable[..., Any]:
    def widen(*arys: Any) -> Any:
        arrays = [x.rearranged(orders[x.ndim]) if x.ndim < len(orders) else x for x in map(as_array, arys)]
        return arrays[0] if len(arrays) == 1 else tuple(arrays)

    return widen


atleast_1d = implements(np.atleast_1d, padded=True)(_at_least([None]))
atleast_2d = implements(np.atleast_2d, padded=True)(_at_least([None, None], [None, 0]))
atleast_3d = implements(np.atleast_3d, padded=True)(_at_least([None, None, None], [None, 0, None], [0, 1, None]))


@implements(np.broadcast_to, padded=True)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> TracedArray:
    x, sizes = as_array(array), as_sizes(shape)
    if any(x.length(axis) != 1 and x.length(axis) != sizes[axis] for axis in range(-min(x.ndim, len(sizes)), 0)):
        x, sizes = x.unpadded(), list(as_shape(shape))  # which axes stretch must be known
    if x.ndim > len(sizes) or any(x.length(axis) not in (1, sizes[axis]) for axis in range(-x.ndim, 0)):
        raise ValueError("operands could not be broadcast together")
    still, units = (0,) * x.ndim, unit_steps(x.ndim)
    moving = [axis for axis in range(-x.ndim, 0) if x.length(axis) != 1]
    axes = range(-len(sizes), 0)
    room, lengths = extent_of([1 if axis in moving else sizes[axis] for axis in axes])
    view = x.window(
        still,
        [units[axis] if axis in moving else still for axis in axes],
        [x.bounds[axis] if axis in moving else room[axis] for axis in axes],
        tuple((lengths_of(sizes) if axis in moving else lengths)[axis] for axis in axes),
    )
    view.writeable = False
    return view


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[TracedArray, ...]:
    arrays = [as_array(arg) for arg in args]
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    views = [x if x.shape == shape else broadcast_to(x, shape) for x in arrays]
    for view, x in zip(views, arrays, strict=True):
        view.writeable = x.writeable
    return tuple(views)


@implements(np.flip, padded=True)
def flip(m: Any, axis: Any = None) -> Any:
    x = as_array(m)
    axes = as_axes(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if each in axes else None) for each in range(x.ndim))]


implements(np.flipud, padded=True)(lambda m: flip(m, 0))
implements(np.fliplr, padded=True)(lambda m: flip(m, 1))


@implements(np.rot90, padded=True)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> TracedArray:
    x = as_array(m)
    first, second = normalize_axis_tuple(as_shape(axes), x.ndim)
    x = x.rearranged(range(x.ndim))
    for _ in range(operator.index(concrete(k % 4, "The number of turns"))):
        x = swapaxes(flip(x, second), first, second)
    return x


@implements(np.diagonal, np.ndarray.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> TracedArray:
    x, offset = as_array(a), concrete(offset, "A diagonal's offset")
    first, second = normalize_axis_tuple((axis1, axis2), x.ndim)
    starts, units = [0] * x.ndim, unit_steps(x.ndim)
    starts[first], starts[second] = max(-offset, 0), max(offset, 0)
    size = max(min(x.shape[first] - starts[first], x.shape[second] - starts[second]), 0)
    others = [axis for axis in range(x.ndim) if axis not in (first, second)]
    both = tuple(int(axis in (first, second)) for axis in range(x.ndim))
    view = x.window(starts, [*(units[axis] for axis in others), both], [*(x.shape[axis] for axis in others), size])
    view.writeable = False
    return view


@implements(np.trace, np.ndarray.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None) -> Any:
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype, out)


@implements(np.diag, padded=True)
def diag(v: Any, k: int = 0) -> TracedArray:
    x, k = as_array(v), concrete(k, "A diagonal's offset")
    if x.ndim == 2:
        return diagonal(x.unpadded(), k)
    if x.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    shape = (x.bounds[0] + abs(k),) * 2
    rows = ops.broadcast(ops.pad(x.padded, [max(-k, 0)], [max(k, 0)]), shape, (0,))
    on_diagonal = ops.eq(ops.iota(shape, 0) + k, ops.iota(shape, 1))
    return new_array(ops.select(on_diagonal, rows, 0), lengths_of([x.length(0) + abs(k)] * 2))


implements(np.diagflat)(lambda v, k=0: diag(ravel(v), k))


def on_axis(vector: TracedArray, axis: int, rank: int) -> TracedArray:
    """A view of `rank` axes, with the elements along one of them."""
    return vector.rearranged([0 if each == axis else None for each in range(rank)])


def positions_along(x: TracedArray, axis: int) -> TracedArray:
    return new_array(ops.iota((x.bounds[axis],)), lengths_of([x.length(axis)]))


def _triangle(keep: np.ufunc) -> Callable[..., Any]:
    def triangle(m: Any, k: Any = 0) -> Any:
        x = as_array(m)
        rows, columns = (positions_along(x, axis) for axis in (-min(x.ndim, 2), -1))
        return np.where(keep(columns, rows[:, None] + k), x, np.zeros((), x.dtype))

    return triangle


implements(np.tril, padded=True)(_triangle(np.less_equal))
implements(np.triu, padded=True)(_triangle(np.greater_equal))
