"""Functions that make, copy and convert arrays."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.functions.arguments import require_cpu
from numhlo.functions.slicing import as_integer
from numhlo.ir import dtypes, ops
from numhlo.ir.dtypes import FLOAT64
from numhlo.ir.graph import Shape
from numhlo.ir.intervals import constant_difference
from numhlo.ir.ops import Index
from numhlo.tracer import strides as layouts
from numhlo.tracer.broadcasting import stretch_to
from numhlo.tracer.cells import DetachedCell
from numhlo.tracer.orders import is_swapped
from numhlo.tracer.sizes import as_size, as_sizes, extent_of
from numhlo.tracer.state import check, refusal
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import (
    TracedArray,
    TracedScalar,
    Tracer,
    as_array,
    as_dtype,
    as_operand,
    concrete,
    has_tracers,
    host_result,
    new_array,
    result_type,
    scalar_value,
    weak_type,
)
from numhlo.tracer.windows import Lengths


def _filled(shape: Shape, lengths: Lengths, fill: TracedArray, layout: Shape | None) -> TracedArray:
    return new_array(stretch_to(fill, shape, lengths), lengths, layout)


def _as_fill(value: Any, dtype: Any) -> TracedArray:
    """Only a Python int has to fit the dtype."""
    return as_array(value if weak_type(value) is int else as_array(value), dtype)


@implements(np.full, padded=True)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> TracedArray:
    require_cpu(device)
    if (order or "C").upper() not in ("C", "F"):
        raise ValueError("only 'C' or 'F' order is permitted")
    bounds, lengths = extent_of(as_sizes(shape))
    return _filled(bounds, lengths, _as_fill(fill_value, dtype), layouts.of_copy(bounds, None, order or "C", bounds))


@implements(np.full_like, padded=True)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> TracedArray:
    require_cpu(device)
    x = as_array(a)
    bounds, lengths = (x.bounds, x.lengths) if shape is None else extent_of(as_sizes(shape))
    model = (x.bounds, x.layout) if len(bounds) == x.ndim else (bounds, layouts.dense(bounds))
    fill = _as_fill(fill_value, x.dtype if dtype is None else dtype)
    return _filled(bounds, lengths, fill, layouts.of_copy(*model, order, bounds))


def _uniform(fill: int) -> Callable[..., TracedArray]:
    def make(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> TracedArray:
        return full(shape, fill, FLOAT64 if dtype is None else dtype, order, device=device)

    return make


def _uniform_like(fill: int) -> Callable[..., TracedArray]:
    return lambda a, *args, **kwargs: full_like(a, fill, *args, **kwargs)


implements(np.zeros, np.empty)(_uniform(0))
implements(np.ones)(_uniform(1))
implements(np.zeros_like, padded=True)(_uniform_like(0))
implements(np.empty_like, padded=True)(lambda prototype, *args, **kwargs: full_like(prototype, 0, *args, **kwargs))
implements(np.ones_like, padded=True)(_uniform_like(1))
implements(np.ndarray)(lambda shape, dtype=FLOAT64, *, order="C": full(shape, 0, dtype, order))


@implements(np.copy, padded=True)
def copy(a: Any, order: str | None = "K", subok: bool = False) -> TracedArray:
    x = as_array(a)
    return new_array(x.padded, x.lengths, x.dense_layout(order))


@implements(np.ndarray.copy, padded=True)
def _copy_method(x: Any, order: str = "C") -> Any:
    return x if isinstance(x, TracedScalar) else copy(x, order)


def _has_order(x: TracedArray, order: str | None) -> bool:
    letter = (order or "K").upper()
    x.dense_layout(letter)  # raises for a bad letter
    if letter in ("K", "A"):
        return True
    has_order = layouts.is_c_contiguous if letter == "C" else layouts.is_f_contiguous
    return x.layout is not None and has_order(x.bounds, x.layout)


@implements(np.array, padded=True)
def array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: str | None = "K", subok: bool = False, ndmin: int = 0
) -> TracedArray:
    x = as_array(object, dtype)
    if dtype is not None and x is object and is_swapped(x):  # the dtype that is asked for is native
        x = new_array(x.padded, x.lengths, x.dense_layout(order))
    elif copy or not _has_order(x, order):
        original, x = x, apply(np.copy, x, order)
        if not copy and original is object and original.layout is None:
            if copy is False:
                raise refusal("The memory order of this array is not known when compiling.")
            cell = DetachedCell(x.padded, original.cell, "an array that is a copy only for some memory orders")
            x = TracedArray(cell, (), x.layout, x.lengths)
    if copy is False and x is not object:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    return x if x.ndim >= ndmin else x.rearranged([*[None] * (ndmin - x.ndim), *range(x.ndim)])


@implements(np.asarray, np.asanyarray, padded=True)
def asarray(a: Any, dtype: Any = None, order: str | None = None, *, device: Any = None, copy: Any = None) -> Any:
    require_cpu(device)
    return array(a, dtype, copy=copy, order=order)


@implements(np.asarray_chkfinite, padded=True)
def asarray_chkfinite(a: Any, dtype: Any = None, order: str | None = None) -> TracedArray:
    x = asarray(a, dtype, order)
    check(~as_array(np.isfinite(x)).filled(True), ValueError, "array must not contain infs or NaNs")
    return x


@implements(np.require, padded=True)
def require(a: Any, dtype: Any = None, requirements: Any = None) -> TracedArray:
    np.require(0, requirements=requirements)  # raises for bad requirements
    flags = {name[0].upper() for name in requirements or ()}
    if flags & {"O", "W", "A"}:
        raise refusal("Only memory orders can be required of a traced array.")
    return asarray(a, dtype, "F" if "F" in flags else "C" if "C" in flags else None)


implements(np.ascontiguousarray, padded=True)(lambda a, dtype=None: array(a, dtype, copy=None, order="C", ndmin=1))
implements(np.asfortranarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="F", ndmin=1))


@implements(np.ndarray.astype, np.astype, padded=True)
def astype(
    x: Any,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
    *,
    device: Any = None,
) -> Any:
    require_cpu(device)
    if not np.can_cast(x.dtype, dtype, casting):
        raise TypeError(f"Cannot cast array data according to the rule {casting!r}")
    if isinstance(x, TracedScalar):
        return TracedScalar(ops.convert(x.value, as_dtype(dtype)))
    return array(x, dtype, copy=copy or None, order=order)


def _scalar_constructor(dtype: np.dtype) -> Callable[..., Any]:
    def construct(x: Any = 0) -> Any:
        converted = as_array(x, dtype)
        return converted if converted.ndim else TracedScalar(converted.value)

    return construct


for _dtype in dtypes.SHORT_NAMES:
    implements(_dtype.type)(_scalar_constructor(_dtype))


def range_size(start: Any, stop: Any, step: Any) -> int:
    return max(math.ceil((stop - start) / step), 0)


@implements(np.arange)
def arange(
    start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Any = None
) -> TracedArray:
    require_cpu(device)
    if start is None or stop is None:
        start, stop = 0, start if stop is None else stop
    limits = [x[()] if isinstance(x, TracedArray) else x for x in (start, stop, 1 if step is None else step)]
    start, stop, step = limits
    if dtype is None:
        dtype = np.arange(*(x.type(1) if isinstance(x, Tracer) else type(x)(1) for x in limits)).dtype
    dtype = as_dtype(dtype)
    if not has_tracers(limits) and dtype.kind != "i":
        return as_array(np.arange(start, stop, step, dtype=dtype))
    if dtype.kind in "bc":
        raise refusal(f"`arange` of dtype {dtype} needs constant arguments.")
    bounds, lengths = extent_of([_arange_size(start, stop, step)])
    first, second = scalar_value(start, dtype), scalar_value(start + step, dtype)
    stride = scalar_value(step, dtype) if dtype == result_type(*limits) == dtypes.INT64 else second - first
    return new_array(first + ops.convert(ops.iota(bounds), dtype) * stride, lengths)


def _arange_size(start: Any, stop: Any, step: Any) -> Index:
    if not has_tracers((start, stop, step)):
        return range_size(start, stop, step)
    if (hosted := host_result(range_size, (start, stop, step))) is not None:
        return concrete(hosted)
    ends = [as_operand(x).value for x in (stop, start)]
    integers = all(end.dtype == dtypes.INT64 for end in ends)
    if integers and not isinstance(step, Tracer) and (difference := constant_difference(*ends)) is not None:
        return range_size(0, difference, step)
    stride = as_operand(step).value
    in_python = all(map(weak_type, (start, stop, step)))
    check(ops.eq(stride, 0), ZeroDivisionError if in_python else ValueError, "the step of `arange` is zero")
    if integers and stride.dtype == dtypes.INT64:
        span = ops.select(stride > 0, ends[0] - ends[1], ends[1] - ends[0])
        return as_size((ops.maximum(span, 0) + (ops.abs_(stride) - 1)) / ops.maximum(ops.abs_(stride), 1))
    count = ops.ceil(scalar_value(apply(np.true_divide, stop - start, step), FLOAT64))
    check(~(count < 2.0**62), ValueError, "arange: cannot compute length")
    return as_size(ops.as_index(ops.maximum(count, 0)))


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    require_cpu(device)
    (size,), lengths = extent_of([as_size(num)])
    working = result_type(start, stop, 1.0)
    first: Any = as_array(start, working)
    span = as_array(as_array(stop, working) - first)
    places: Any = new_array(ops.iota((size,)), lengths).rearranged([0, *[None] * span.ndim])
    intervals = places.shape[0] - bool(endpoint)
    if isinstance(intervals, Tracer) and retstep:
        intervals = concrete(intervals, "The number of samples")
    step = span / apply(max, intervals, 1)
    samples = as_array(places, working) * step + first
    if endpoint:
        samples = np.where((places == intervals) & (places > 0), as_array(stop, working), samples)
    step = step if not retstep or intervals > 0 else np.nan
    samples = np.moveaxis(samples, 0, axis)
    if dtype is not None:
        samples = as_array(np.floor(samples) if np.issubdtype(dtype, np.integer) else samples, dtype)
    return (samples, step) if retstep else samples


@implements(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: str = "C", *, device: Any = None) -> TracedArray:
    require_cpu(device)
    shape, lengths = extent_of(as_sizes((N, N if M is None else M)))
    ones = ops.eq(ops.iota(shape, 0) + as_integer(k), ops.iota(shape, 1))
    return array(new_array(ones, lengths), dtype, order=order)


implements(np.identity)(lambda n, dtype=None: eye(n, dtype=FLOAT64 if dtype is None else dtype))
