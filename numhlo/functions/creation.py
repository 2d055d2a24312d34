"""Functions that make, copy and convert arrays."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.ir import dtypes, ops
from numhlo.ir.bounds import constant_difference
from numhlo.ir.dtypes import FLOAT64
from numhlo.ir.graph import Shape
from numhlo.tracer import strides as layouts
from numhlo.tracer.broadcasting import stretch_to
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import (
    TracedArray,
    TracedScalar,
    Tracer,
    as_array,
    as_dtype,
    as_operand,
    as_shape,
    concrete,
    has_tracers,
    host_result,
    new_array,
    result_type,
    scalar_value,
)
from numhlo.tracer.windows import Lengths


def _filled(shape: Shape, lengths: Lengths, fill: TracedArray, axes: list[int]) -> TracedArray:
    if min(shape, default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    return new_array(stretch_to(fill, shape, lengths), lengths, layouts.dense(shape, axes))


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> TracedArray:
    shape = as_shape(shape)
    return _filled(shape, (), as_array(fill_value, dtype), layouts.axis_order(shape, None, order))


@implements(np.full_like, padded=True)
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
) -> TracedArray:
    x = as_array(a)
    fill = as_array(fill_value, x.dtype if dtype is None else dtype)
    if shape is None:
        return _filled(x.bounds, x.lengths, fill, layouts.axis_order(x.bounds, x.layout, order))
    return full(shape, fill, order=order)


def _uniform(fill: int) -> Callable[..., TracedArray]:
    def make(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> TracedArray:
        return full(shape, fill, FLOAT64 if dtype is None else dtype, order)

    return make


def _uniform_like(fill: int) -> Callable[..., TracedArray]:
    def make(a: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None) -> TracedArray:
        return full_like(a, fill, dtype, order, subok, shape)

    return make


implements(np.zeros, np.empty)(_uniform(0))
implements(np.ones)(_uniform(1))
implements(np.zeros_like, np.empty_like, padded=True)(_uniform_like(0))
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
    if letter in "KA":
        return True
    has_order = layouts.is_c_contiguous if letter == "C" else layouts.is_f_contiguous
    return x.layout is not None and has_order(x.bounds, x.layout)


@implements(np.array, padded=True)
def array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: str | None = "K", subok: bool = False, ndmin: int = 0
) -> TracedArray:
    x = as_array(object, dtype)
    if copy or not _has_order(x, order):
        x = apply(np.copy, x, order)
    if copy is False and x is not object:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    return x if x.ndim >= ndmin else x.rearranged([*[None] * (ndmin - x.ndim), *range(x.ndim)])


@implements(np.asarray, np.asanyarray, padded=True)
def asarray(a: Any, dtype: Any = None, order: str | None = None, *, device: Any = None, copy: Any = None) -> Any:
    return array(a, dtype, copy=copy, order=order)


implements(np.ascontiguousarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="C", ndmin=1))
implements(np.asfortranarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="F", ndmin=1))


@implements(np.ndarray.astype, np.astype, padded=True)
def astype(x: Any, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True) -> Any:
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
def arange(start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None) -> TracedArray:
    if start is None or stop is None:
        start, stop = 0, start if stop is None else stop
    limits = [x[()] if isinstance(x, TracedArray) else x for x in (start, stop, 1 if step is None else step)]
    start, stop, step = limits
    if dtype is None:
        dtype = np.arange(*(x.type(1) if isinstance(x, Tracer) else type(x)(1) for x in limits)).dtype
    dtype = as_dtype(dtype)
    if not has_tracers(limits) and dtype.kind != "i":
        return as_array(np.arange(start, stop, step, dtype=dtype))
    size = _arange_size(start, stop, step)
    first, second = scalar_value(start, dtype), scalar_value(start + step, dtype)
    return new_array(first + ops.convert(ops.iota((size,)), dtype) * (second - first))


def _arange_size(start: Any, stop: Any, step: Any) -> int:
    if (hosted := host_result(range_size, (start, stop, step))) is not None:
        return concrete(hosted)
    ends = [as_operand(x).value for x in (stop, start)]
    if all(end.dtype == dtypes.INT64 for end in ends) and (span := constant_difference(*ends)) is not None:
        start, stop = 0, span
    return range_size(*concrete((start, stop, step), "The length of `arange`"))


@implements(np.linspace)
def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None, axis: int = 0
) -> Any:
    (num,) = as_shape(num)
    if num < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    working = result_type(start, stop, 1.0)
    first: Any = as_array(start, working)
    span = as_array(as_array(stop, working) - first)
    intervals = num - 1 if endpoint else num
    ramp: Any = as_array(arange(num), working).rearranged([0, *[None] * span.ndim])
    step = span / intervals if intervals > 0 else np.nan
    samples = ramp * (step if intervals > 0 else span) + first
    if endpoint and num > 1:
        samples[-1, ...] = stop
    samples = np.moveaxis(samples, 0, axis)
    if dtype is not None:
        samples = as_array(np.floor(samples) if np.issubdtype(dtype, np.integer) else samples, dtype)
    return (samples, step) if retstep else samples


@implements(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: str = "C") -> TracedArray:
    rows, columns = as_shape((N, N if M is None else M))
    if min(rows, columns) < 0:
        raise ValueError("negative dimensions are not allowed")
    return array(apply(np.equal, arange(rows)[:, None] + k, arange(columns)), dtype, order=order)


implements(np.identity)(lambda n, dtype=None: eye(n, dtype=FLOAT64 if dtype is None else dtype))
