"""The linear and extremum filters of `scipy.ndimage`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.ndimage

from numhlo import thresholds
from numhlo.functions.arguments import as_axis
from numhlo.functions.scipy import _windows as windows
from numhlo.functions.scipy._images import Image
from numhlo.ir import Value, linalg, matrices, ops
from numhlo.ir.dtypes import FLOAT64
from numhlo.tracer.state import give_up_if, refusal
from numhlo.tracer.table import implements
from numhlo.tracer.values import TracedArray, as_array, as_shape, concrete

_NEGLIGIBLE = np.finfo(FLOAT64).eps  # a many-dimensional window leaves out weights this small


def _oriented(weights: Any, convolving: bool) -> Value:
    value = as_array(weights).value
    return ops.reverse(value, range(value.ndim)) if convolving else ops.conj(value)


def _origin(origin: int, width: int, convolving: bool) -> int:
    return width % 2 - 1 - origin if convolving else origin


def _one_axis(convolving: bool) -> Callable[..., TracedArray]:
    def function(
        input: Any,
        weights: Any,
        axis: Any = -1,
        output: Any = None,
        mode: str = "reflect",
        cval: Any = 0,
        origin: Any = 0,
    ) -> TracedArray:
        taps = _oriented(weights, convolving)
        if taps.ndim != 1 or not taps.size:
            raise RuntimeError("the weights must form a vector")
        image = Image(input, output, cval, axis, taps)
        image.correlate_along(image.axes[0], taps, mode, _origin(concrete(origin), taps.size, convolving))
        return image.result()

    return function


def _many_axes(convolving: bool) -> Callable[..., TracedArray]:
    def function(
        input: Any,
        weights: Any,
        output: Any = None,
        mode: str = "reflect",
        cval: Any = 0,
        origin: Any = 0,
        *,
        axes: Any = None,
    ) -> TracedArray:
        taps = _oriented(weights, convolving)
        image = Image(input, output, cval, axes, taps)
        taps = ops.reshape(ops.convert(taps, image.working), image.window_shape(taps.shape))
        widths = taps.shape
        placements = [
            (axis, widths[axis], _origin(at, widths[axis], convolving)) for axis, at in image.per_axis(origin)
        ]
        kept = ops.select(ops.abs_(taps) > _NEGLIGIBLE, taps, 0)

        def product(x: Value, weight: Value) -> Value:
            if weight.known is not None:
                return x * weight if weight.known else ops.zeros(x.type)
            return ops.select(matrices.is_finite(x) | ops.ne(weight, 0), x, 0) * weight

        taps = kept if kept.known is not None else linalg.surrogate(kept, taps)
        image.store(windows.correlate(image.extended(placements, mode), taps, product))
        return image.result()

    return function


implements(scipy.ndimage.correlate1d)(_one_axis(convolving=False))
implements(scipy.ndimage.convolve1d)(_one_axis(convolving=True))
implements(scipy.ndimage.correlate)(_many_axes(convolving=False))
implements(scipy.ndimage.convolve)(_many_axes(convolving=True))


def _blur(image: Image, axis: int, sigma: Any, order: Any, mode: str, truncate: Any, radius: Any) -> None:
    """The weights are constants of the program: SciPy's response to an impulse."""
    sigma, order, truncate, radius = concrete((sigma, order, truncate, radius), "The size of a Gaussian filter")
    radius = int(truncate * float(sigma) + 0.5) if radius is None else radius
    impulse = np.arange(-radius, radius + 1) == 0
    response = scipy.ndimage.gaussian_filter1d(impulse, sigma, 0, order, float, "constant", radius=radius)
    image.correlate_along(axis, ops.constant(response[::-1]), mode)


@implements(scipy.ndimage.gaussian_filter1d)
def gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: Any = -1,
    order: Any = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> TracedArray:
    image = Image(input, output, cval, axis)
    _blur(image, image.axes[0], sigma, order, mode, truncate, radius)
    return image.result()


@implements(scipy.ndimage.gaussian_filter)
def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> TracedArray:
    image = Image(input, output, cval, axes)
    for axis, spread, *settings in image.per_axis(sigma, order, mode, truncate, radius):
        if spread > 1e-15:
            _blur(image, axis, spread, *settings)
    return image.result()


def _edge_detector(smoothing: list[float]) -> Callable[..., TracedArray]:
    def function(input: Any, axis: Any = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0) -> TracedArray:
        image = Image(input, output, cval)
        modes, across = dict(image.per_axis(mode)), as_axis(axis, image.value.ndim)
        image.correlate_along(across, ops.constant([-1.0, 0.0, 1.0]), modes.pop(across))
        for other, other_mode in modes.items():
            image.correlate_along(other, ops.constant(smoothing), other_mode)
        return image.result()

    return function


implements(scipy.ndimage.sobel)(_edge_detector([1.0, 2.0, 1.0]))
implements(scipy.ndimage.prewitt)(_edge_detector([1.0, 1.0, 1.0]))


@implements(scipy.ndimage.laplace)
def laplace(input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0, *, axes: Any = None) -> TracedArray:
    image = Image(input, output, cval, axes)
    if image.out is not None and set(image.out.cell.sources) & set(as_array(input).cell.sources):
        raise refusal("`laplace` cannot write over its own input.")
    original, terms = image.value, []
    for axis, own_mode in image.per_axis(mode):
        image.value = original
        image.correlate_along(axis, ops.constant([1.0, -2.0, 1.0]), own_mode)
        terms.append(image.value)
    image.value = functools.reduce(ops.add, terms or [original])
    return image.result()


def _average(image: Image, axis: int, size: int, origin: int, mode: str) -> None:
    """A running total, as in SciPy, where a NaN spoils the rest of its line."""
    x, length = image.extended([(axis, size, origin)], mode), image.value.shape[axis]
    first = ops.reduce(ops.slice_axis(x, axis, 0, size), "add", [axis])
    changes = ops.slice_axis(x, axis, size, x.shape[axis]) - ops.slice_axis(x, axis, 0, length - 1)
    first = ops.reshape(first, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    image.store(ops.cumulative(ops.concatenate([first, changes], axis), "add", axis) / size)


def _comparable(image: Image, placements: Any, mode: str) -> Value:
    if image.working.kind == "c":
        raise TypeError("complex numbers have no order")
    give_up_if(ops.is_nan(image.value), ValueError, "the result of a maximum or minimum filter is not defined for NaN")
    return image.extended(placements, mode)


def _pick(image: Image, combine: Any, x: Value, footprint: np.ndarray) -> None:
    candidates = (windows.shifted(x, at, footprint.shape) for at in np.argwhere(footprint).tolist())
    best = functools.reduce(combine, candidates)
    image.store(ops.ne(best, 0) if image.dtype.kind == "b" else best)


def _pick_along(combine: Any, image: Image, axis: int, size: int, origin: int, mode: str) -> None:
    x = _comparable(image, [(axis, size, origin)], mode)
    while (
        size > thresholds.COMPARED_FILTER_WIDTH
    ):  # each element takes in the one half a window on, which halves the window
        half, end = size // 2, x.shape[axis]
        x, size = combine(ops.slice_axis(x, axis, 0, end - half), ops.slice_axis(x, axis, half, end)), size - half
    _pick(image, combine, x, np.ones([size if each == axis else 1 for each in range(x.ndim)], bool))


def _separably(one_pass: Callable[..., None], image: Image, size: Any, origin: Any, mode: Any) -> TracedArray:
    for axis, width, *settings in image.per_axis(size, origin, mode):
        if width > 1:
            one_pass(image, axis, int(width), *settings)
    return image.result()


def _single_pass(one_pass: Callable[..., None]) -> Callable[..., TracedArray]:
    def function(
        input: Any, size: Any, axis: Any = -1, output: Any = None, mode: str = "reflect", cval: Any = 0, origin: Any = 0
    ) -> TracedArray:
        image, (width,) = Image(input, output, cval, axis), as_shape(size)
        if width < 1:
            raise RuntimeError("the window is empty")
        one_pass(image, image.axes[0], width, concrete(origin), mode)
        return image.result()

    return function


@implements(scipy.ndimage.uniform_filter)
def uniform_filter(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> TracedArray:
    return _separably(_average, Image(input, output, cval, axes), size, origin, mode)


def _extremum_filter(combine: Any) -> Callable[..., TracedArray]:
    def function(
        input: Any,
        size: Any = None,
        footprint: Any = None,
        output: Any = None,
        mode: Any = "reflect",
        cval: Any = 0,
        origin: Any = 0,
        *,
        axes: Any = None,
    ) -> TracedArray:
        image = Image(input, output, cval, axes)
        if footprint is not None:
            marks = np.asarray(concrete(footprint, "The footprint of a filter"), bool)
            if not marks.any():
                raise ValueError("the footprint is empty")
            size = marks.shape
            if not marks.all():
                marks = marks.reshape(image.window_shape(marks.shape))
                _pick(image, combine, _comparable(image, image.per_axis(size, origin), mode), marks)
                return image.result()
        if size is None:
            raise RuntimeError("needs a size or a footprint")
        return _separably(functools.partial(_pick_along, combine), image, size, origin, mode)

    return function


implements(scipy.ndimage.uniform_filter1d)(_single_pass(_average))
for _name in ("maximum", "minimum"):
    _combine = getattr(ops, _name)
    implements(getattr(scipy.ndimage, f"{_name}_filter"))(_extremum_filter(_combine))
    implements(getattr(scipy.ndimage, f"{_name}_filter1d"))(_single_pass(functools.partial(_pick_along, _combine)))
