"""`np.fft`."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numhlo.functions.arguments import require_cpu
from numhlo.functions.arithmetic import by_parts
from numhlo.functions.ufuncs import deliver_exactly
from numhlo.ir import Value, dtypes, fourier, ops
from numhlo.ir.primitives import free_axes
from numhlo.tracer.broadcasting import resize
from numhlo.tracer.state import refusal
from numhlo.tracer.table import implements
from numhlo.tracer.values import TracedArray, as_array, as_shape, concrete, new_array

Step = tuple[int, int]  # an axis, and the number of points of the signal along it
# By `norm`: the power of the number of points that the forward transform is divided by.
_FORWARD_POWERS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}


class Kind(NamedTuple):
    inverse: bool = False
    real: bool = False  # the signal is real
    hermitian: bool = False  # the signal and the spectrum trade places, so the direction is the opposite one


KINDS = {
    "fft": Kind(),
    "ifft": Kind(inverse=True),
    "rfft": Kind(real=True),
    "irfft": Kind(inverse=True, real=True),
    "hfft": Kind(inverse=True, real=True, hermitian=True),
    "ihfft": Kind(real=True, hermitian=True),
}


def _along(x: Value, steps: Sequence[Step], inverse: bool, real: bool) -> Value:
    axes, sizes = zip(*steps, strict=True)
    order = free_axes(x.ndim, axes) + axes
    moved = ops.transpose(x, order)
    wanted = (*sizes[:-1], sizes[-1] // 2 + 1) if inverse and real else sizes
    shape = moved.shape[: -len(axes)] + wanted
    moved = resize(moved, shape) if moved.size else ops.full(shape, 0, x.dtype)
    if inverse or not real:
        moved = ops.convert(moved, np.result_type(x.dtype, dtypes.COMPLEX64))
    return ops.untranspose(fourier.fft(moved, sizes, inverse, real), order)


def transform(x: Value, steps: Sequence[Step], inverse: bool, real: bool) -> Value:
    """Transform along several axes. For a real signal, the last of them is the one that is halved."""
    distinct = len({axis for axis, _ in steps}) == len(steps)
    if distinct and len(steps) <= fourier.MOST_AXES:
        return _along(x, steps, inverse, real)
    if inverse and real:
        return transform(_along(x, steps[:1], inverse, False), steps[1:], inverse, real)
    return _along(transform(x, steps[1:], inverse, real), steps[:1], inverse, False)


def compute(kind: Kind, x: TracedArray, steps: Sequence[Step], norm: Any) -> TracedArray:
    """The result has at least single precision."""
    if norm not in _FORWARD_POWERS or any(size < 1 for _, size in steps):
        raise ValueError("bad norm, or no points to transform")
    if kind.real and not kind.inverse and x.dtype.kind == "c":
        raise TypeError("the signal must be real")
    if x.dtype == dtypes.BFLOAT16:
        raise refusal("A Fourier transform of bfloat16 values is not supported.", "Convert them to float32.")
    dtype = np.result_type(x.dtype, dtypes.FLOAT32) if x.dtype.kind in "fc" else dtypes.FLOAT64
    value = ops.convert(x.value, dtype)
    value = transform(ops.conj(value) if kind.hermitian else value, steps, kind.inverse, kind.real)
    power = 1 - _FORWARD_POWERS[norm] if kind.hermitian else _FORWARD_POWERS[norm]
    if power:
        factor = math.prod(size for _, size in steps) ** (power if kind.inverse else -power)
        value = by_parts(lambda part: part * factor, value)
    return new_array(ops.conj(value) if kind.hermitian else value)


def plan(kind: Kind, x: TracedArray, s: Any, axes: Any) -> list[Step]:
    """The steps that the arguments of a many-dimensional transform describe."""
    sizes = None if s is None else as_shape(s)
    axes = range(-(x.ndim if sizes is None else len(sizes)), 0) if axes is None else as_shape(axes)
    axes = [normalize_axis_index(axis, x.ndim) for axis in axes]
    if sizes is None:
        return [(axis, x.shape[axis]) for axis in axes[:-1]] + [plan_one(kind, x, None, axis) for axis in axes[-1:]]
    return [(axis, x.shape[axis] if size == -1 else size) for axis, size in zip(axes, sizes, strict=True)]


def plan_one(kind: Kind, x: TracedArray, n: Any, axis: Any) -> Step:
    size = x.shape[operator.index(axis)]
    if n is not None:
        size = operator.index(concrete(n, "The length of a Fourier transform"))
    elif kind.real and kind.inverse:
        size = 2 * (size - 1)
    return normalize_axis_index(operator.index(axis), x.ndim), size


def _deliver(result: TracedArray, x: TracedArray, steps: Sequence[Step], out: Any) -> Any:
    if out is None:
        half = x.dtype == dtypes.FLOAT16 and result.dtype.kind == "f" and len(steps) == 1
        return as_array(result, x.dtype) if half else result
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise TypeError("the result cannot be cast to the dtype of out")
    if result.dtype.kind == "c" and any(size != x.shape[axis] for axis, size in steps[:-1]):
        raise ValueError("out must also fit the result of each step")
    return deliver_exactly(result, out)


def _one_dimensional(kind: Kind) -> Callable[..., Any]:
    def function(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
        x = as_array(a)
        steps = [plan_one(kind, x, n, axis)]
        return _deliver(compute(kind, x, steps, norm), x, steps, out)

    return function


def _many_dimensional(kind: Kind, default_axes: Any) -> Callable[..., Any]:
    def function(a: Any, s: Any = None, axes: Any = default_axes, norm: Any = None, out: Any = None) -> Any:
        x = as_array(a)
        steps = plan(kind, x, s, axes)
        if not steps and kind.real:
            raise IndexError("a real transform needs an axis")
        return _deliver(compute(kind, x, steps, norm), x, steps, out) if steps else x

    return function


for _name, _kind in KINDS.items():
    implements(getattr(np.fft, _name))(_one_dimensional(_kind))
    if not _kind.hermitian:
        implements(getattr(np.fft, f"{_name}2"))(_many_dimensional(_kind, (-2, -1)))
        implements(getattr(np.fft, f"{_name}n"))(_many_dimensional(_kind, None))


def _shift(direction: int) -> Callable[..., Any]:
    def shift(x: Any, axes: Any = None) -> Any:
        x = as_array(x)
        axes = tuple(range(x.ndim)) if axes is None else as_shape(axes)
        if not x.ndim:
            np.roll(0, (), ())  # NumPy's error, in the versions that have one
        return np.roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes)

    return shift


implements(np.fft.fftshift)(_shift(1))
implements(np.fft.ifftshift)(_shift(-1))


def _frequencies(real: bool) -> Callable[..., Any]:
    def frequencies(n: Any, d: Any = 1.0, device: Any = None) -> Any:
        require_cpu(device)
        size = concrete(n, "The length of a Fourier transform")
        if not isinstance(size, (int, np.integer)) or size < 0:
            raise ValueError("the length must be an integer that is not negative")
        cycles = ops.iota((int(size) // 2 + 1 if real else int(size),))
        cycles = cycles if real else ops.select(cycles < (size + 1) // 2, cycles, cycles - size)
        return new_array(cycles) * (1.0 / (size * d))

    return frequencies


implements(np.fft.fftfreq)(_frequencies(real=False))
implements(np.fft.rfftfreq)(_frequencies(real=True))
