"""Convolutions and recursive filters from `scipy.signal`."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.fft
import scipy.signal
from numpy.lib.array_utils import normalize_axis_index

from numhlo.functions import fourier
from numhlo.functions.arguments import as_axes
from numhlo.functions.scipy import _windows as windows
from numhlo.ir import Value, ops
from numhlo.ir.graph import Shape
from numhlo.ir.primitives import free_axes
from numhlo.tracer.state import check, refusal
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import TracedArray, as_array, new_array

_BOUNDARIES = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}
_BOUNDARIES |= {"symm": "symmetric", "symmetric": "symmetric"}
_EXACT_BY_FFT = 2**44  # leaves a float64 nine bits for the rounding errors


def _operands(in1: Any, in2: Any) -> tuple[Value, Value]:
    x, kernel = as_array(in1), as_array(in2)
    if x.ndim != kernel.ndim:
        raise ValueError("the operands differ in their number of axes")
    plain = all(each.dtype.kind in "iufc" and each.dtype != np.float16 for each in (x, kernel))
    if not (plain and x.ndim and x.size and kernel.size):
        raise refusal("A convolution of scalars, or of empty, boolean or half-precision arrays, is not supported.")
    return x.value, kernel.value


def _promoted(x: Value, kernel: Value) -> tuple[Value, Value]:
    dtype = np.result_type(x.dtype, kernel.dtype)
    return ops.convert(x, dtype), ops.convert(kernel, dtype)


def _flipped(x: Value) -> Value:
    return ops.reverse(x, range(x.ndim))


def _kernel_is_larger(x: Value, kernel: Value, mode: str, axes: Sequence[int]) -> bool:
    """In the "valid" mode, whichever operand is smaller slides over the other."""
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"unknown mode {mode!r}")
    if mode != "valid" or all(x.shape[axis] >= kernel.shape[axis] for axis in axes):
        return False
    if any(x.shape[axis] > kernel.shape[axis] for axis in axes):
        raise ValueError("neither operand covers the other")
    return True


def _slide(x: Value, weights: Value, mode: str, boundary: str = "constant", fill: Any = 0, early: int = 0) -> Value:
    """A correlation with no conjugation. With `early`, an even window is centred on the first of its middle two."""
    for axis, width in enumerate(weights.shape):
        before = {"full": width - 1, "same": (width - early) // 2, "valid": 0}[mode]
        x = windows.extend(x, axis, before, width - 1 - before if mode == "same" else before, boundary, fill)
    return windows.correlate(x, weights)


def _centre(x: Value, shape: Sequence[int]) -> Value:
    starts = [(whole - part) // 2 for whole, part in zip(x.shape, shape, strict=True)]
    return ops.slice_(x, starts, list(map(operator.add, starts, shape)))


def _by_fft(x: Value, kernel: Value, mode: str, axes: Shape) -> Value:
    axes = tuple(axis for axis in axes if x.shape[axis] != 1 and kernel.shape[axis] != 1)
    if _kernel_is_larger(x, kernel, mode, axes):
        x, kernel = kernel, x
    sizes = enumerate(zip(x.shape, kernel.shape, strict=True))
    full = [a + b - 1 if axis in axes else np.broadcast_shapes((a,), (b,))[0] for axis, (a, b) in sizes]
    valid = [x.shape[axis] - kernel.shape[axis] + 1 if axis in axes else size for axis, size in enumerate(full)]
    if axes:
        real = "c" not in (x.dtype.kind, kernel.dtype.kind)
        steps = [(axis, scipy.fft.next_fast_len(full[axis], real)) for axis in axes]
        first, second = (fourier.compute(fourier.Kind(real=real), new_array(each), steps, None) for each in (x, kernel))
        result = ops.slice_(fourier.transform((first * second).value, steps, True, real), [0] * x.ndim, full)
    else:
        result = (new_array(x) * new_array(kernel)).value
    return _centre(result, {"full": full, "same": x.shape, "valid": valid}[mode])


@implements(scipy.signal.fftconvolve)
def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> TracedArray:
    x, kernel = _operands(in1, in2)
    axes = as_axes(axes, x.ndim)
    if not axes:
        raise ValueError("a convolution needs an axis")
    return new_array(_by_fft(x, kernel, mode, axes))


def _directly(x: Value, kernel: Value, mode: str) -> Value:
    if x.ndim == 1 and (mode != "same" or x.size >= kernel.size):
        return apply(np.convolve, new_array(x), new_array(kernel), mode).value
    x, kernel = _promoted(x, kernel)
    if mode == "full" and kernel.size > x.size:
        x, kernel = kernel, x
    return _slide(x, _flipped(kernel), mode)


def _fft_is_exact(x: Value, kernel: Value, dtype: np.dtype) -> Value:
    """For integers: whether no sum can wrap, or be so large that the rounding errors of a transform change it."""
    peaks = [ops.reduce(ops.abs_(ops.convert(each, np.float64)), "max") for each in (x, kernel)]
    return peaks[0] * peaks[1] * min(x.size, kernel.size) <= min(np.iinfo(dtype).max, _EXACT_BY_FFT)


def _convolve(x: Value, kernel: Value, mode: str, method: str) -> TracedArray:
    if method not in ("auto", "direct", "fft"):
        raise ValueError(f"unknown method {method!r}")
    axes, dtype = tuple(range(x.ndim)), np.result_type(x.dtype, kernel.dtype)
    if _kernel_is_larger(x, kernel, mode, axes):
        x, kernel = kernel, x

    def by_fft() -> Value:
        result = _by_fft(x, kernel, mode, axes)
        return ops.convert(ops.rint(result) if dtype.kind in "iu" else result, dtype)

    if method == "auto":  # SciPy's own choice, which decides how far a NaN spreads
        stand_ins = [np.broadcast_to(np.zeros((), dtype), each.shape) for each in (x, kernel)]
        method = scipy.signal.choose_conv_method(*stand_ins, mode)
        if method == "fft" and dtype.kind in "iu":
            exact = _fft_is_exact(x, kernel, dtype)
            return new_array(ops.cond(exact, lambda: [by_fft()], lambda: [_directly(x, kernel, mode)])[0])
    return new_array(by_fft() if method == "fft" else _directly(x, kernel, mode))


@implements(scipy.signal.convolve)
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> TracedArray:
    return _convolve(*_operands(in1, in2), mode, method)


@implements(scipy.signal.correlate)
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> TracedArray:
    x, kernel = _operands(in1, in2)
    return _convolve(x, ops.conj(_flipped(kernel)), mode, method)


def _planar(correlating: bool) -> Callable[..., TracedArray]:
    def function(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> TracedArray:
        x, kernel = _promoted(*_operands(in1, in2))
        if x.ndim != 2 or boundary not in _BOUNDARIES:
            raise ValueError("needs matrices and a known boundary")
        swapped = _kernel_is_larger(x, kernel, mode, (0, 1))
        x, kernel = (kernel, x) if swapped else (x, kernel)
        weights = ops.conj(kernel) if correlating else _flipped(kernel)
        fill = ops.reshape(as_array(fillvalue, x.dtype).value, ())
        result = _slide(x, weights, mode, _BOUNDARIES[boundary], fill, early=int(correlating))
        return new_array(_flipped(result) if swapped and correlating else result)

    return function


implements(scipy.signal.convolve2d)(_planar(correlating=False))
implements(scipy.signal.correlate2d)(_planar(correlating=True))


def _finite_response(b: Value, x: Value, state: Value) -> Sequence[Value]:
    length = x.shape[0]
    full = _slide(x, windows.along(_flipped(b), 0, x.ndim), "full")
    full = full + windows.extend(state, 0, 0, length, "constant") if state.size else full
    return ops.slice_axis(full, 0, 0, length), ops.slice_axis(full, 0, length, full.shape[0])


def _infinite_response(b: Value, a: Value, x: Value, state: Value) -> Sequence[Value]:
    """The transposed direct form II, along the first axis."""
    order, origin, row = state.shape[0], [0] * (x.ndim - 1), (1, *x.shape[1:])
    b, a = (windows.extend(each, 0, 0, order + 1 - each.size, "constant") for each in (b, a))
    forward, back = (ops.broadcast(ops.slice_axis(each, 0, 1, order + 1), state.shape, [0]) for each in (b, a))

    def step(trip: Value, y: Value, state: Value) -> list[Value]:
        sample = ops.dynamic_slice(x, [trip, *origin], row)
        output = ops.slice_axis(state, 0, 0, 1) + windows.element(b, [0]) * sample
        delayed = ops.concatenate([ops.slice_axis(state, 0, 1, order), ops.full(row, 0, x.dtype)])
        state = delayed + forward * ops.broadcast_to(sample, state.shape) - back * ops.broadcast_to(output, state.shape)
        return [ops.update_slice(y, output, [trip, *origin]), state]

    return ops.repeat(x.shape[0], [ops.zeros(x.type), state], step)


@implements(scipy.signal.lfilter)
def lfilter(b: Any, a: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    b, a, x = np.atleast_1d(as_array(b)), np.atleast_1d(as_array(a)), as_array(x)
    dtype = np.result_type(b.dtype, a.dtype, x.dtype, *([] if zi is None else [as_array(zi).dtype]))
    if b.ndim != 1 or a.ndim != 1 or not (b.size and a.size):
        raise ValueError("the coefficients must form vectors")
    if dtype.char not in "fdFD" or not x.size:
        raise refusal(f"`lfilter` is not supported for empty signals, or in {dtype}.")
    axis = normalize_axis_index(operator.index(axis), x.ndim)
    order = (axis, *free_axes(x.ndim, (axis,)))
    signal = ops.transpose(ops.convert(x.value, dtype), order)
    state = ops.full((max(a.size, b.size) - 1, *signal.shape[1:]), 0, dtype)
    if zi is not None:
        given = as_array(zi, dtype).value
        if given.ndim != x.ndim or given.shape[axis] != state.shape[0]:
            raise ValueError("the initial state has the wrong shape")
        state = ops.broadcast_to(ops.transpose(given, order), state.shape)
    b, a = ops.convert(b.value, dtype), ops.convert(a.value, dtype)
    first = windows.element(a, [0])
    if a.size == 1:
        results = _finite_response(b / first, signal, state)
    else:
        check(ops.eq(first, 0), ValueError, "the filter coefficient a[0] must not be zero")
        results = _infinite_response(b / first, a / first, signal, state)
    y, final = (new_array(ops.untranspose(result, order)) for result in results)
    return y if zi is None else (y, final)
