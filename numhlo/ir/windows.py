"""Sliding windows: convolution, and reductions over each placement of a window.

Along an axis, tap `k` of placement `p` is at position `p * stride + k * dilation - low`. Taps that fall outside the
array are left out, so the number of placements decides how far the padding reaches on the high side.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from numhlo import thresholds
from numhlo.ir import dtypes, ops
from numhlo.ir import primitives as p
from numhlo.ir.graph import Primitive, Shape, Type, Value


class Sliding(NamedTuple):
    """A window and its placements on an array. Each field has one entry per axis."""

    sizes: Shape
    window: Shape
    placements: Shape
    stride: Shape
    dilation: Shape
    low: Shape

    @property
    def spans(self) -> Shape:
        return tuple((size - 1) * gap + 1 for size, gap in zip(self.window, self.dilation, strict=True))

    @property
    def reach(self) -> Shape:
        """The size of the padded array, up to the last tap."""
        return tuple((n - 1) * s + span for n, s, span in zip(self.placements, self.stride, self.spans, strict=True))

    @property
    def high(self) -> Shape:
        """Negative where the last elements are in no window."""
        return tuple(reach - low - size for reach, low, size in zip(self.reach, self.low, self.sizes, strict=True))

    def between(self, before: Sequence[int], after: Sequence[int] = ()) -> "Sliding":
        """The same on an array with further axes of these sizes, along which the window is one element wide."""
        sizes, placements = ((*before, *own, *after) for own in (self.sizes, self.placements))
        window, stride, dilation, low = (
            (fill,) * len(before) + own + (fill,) * len(after)
            for own, fill in ((self.window, 1), (self.stride, 1), (self.dilation, 1), (self.low, 0))
        )
        return Sliding(sizes, window, placements, stride, dilation, low)

    def backwards(self) -> "Sliding":
        """The window that leads from the placements, spaced out by the stride, back to the padded array."""
        sizes = tuple((count - 1) * step + 1 for count, step in zip(self.placements, self.stride, strict=True))
        low = tuple(span - 1 for span in self.spans)
        return Sliding(sizes, self.window, self.reach, (1,) * len(sizes), self.dilation, low)

    def taps(self) -> Iterator[tuple[slice, ...]]:
        """For each tap, in row-major order, where its placements are in the padded array."""
        for tap in np.ndindex(self.window):
            axes = zip(tap, self.dilation, self.placements, self.stride, strict=True)
            yield tuple(slice(k * gap, k * gap + (n - 1) * step + 1, step) for k, gap, n, step in axes)

    def padded(self, x: Value, fill: Any = 0) -> Value:
        """`x` from the first tap to the last."""
        x = ops.pad(x, self.low, [max(high, 0) for high in self.high], fill=fill)
        return ops.slice_(x, [0] * x.ndim, self.reach)

    def unpadded(self, x: Value) -> Value:
        """The transpose of `padded`. `x` may go on past the last tap."""
        stops = [low + size for low, size in zip(self.low, self.sizes, strict=True)]
        missing = [max(stop - size, 0) for stop, size in zip(stops, x.shape, strict=True)]
        return ops.slice_(ops.pad(x, [0] * x.ndim, missing), self.low, stops)

    def offsets(self, tap: Value) -> list[Value]:
        """Where the tap with this number is in its window, along each axis."""
        return [
            ops.rem(tap / math.prod(self.window[axis + 1 :]), width) * gap if width > 1 else ops.zeros(tap.type)
            for axis, (width, gap) in enumerate(zip(self.window, self.dilation, strict=True))
        ]

    def tap_at(self, padded: Value, tap: Value) -> Value:
        """One of `tap_values`, chosen at run time."""
        shape = self.backwards().sizes
        return ops.slice_(ops.dynamic_slice(padded, self.offsets(tap), shape), [0] * len(shape), shape, self.stride)

    def tap_values(self, padded: Value) -> list[Value]:
        return [ops.slice_(padded, *zip(*((s.start, s.stop, s.step) for s in tap), strict=True)) for tap in self.taps()]


def _padded(x: np.ndarray, sliding: Sliding, fill: Any = 0) -> np.ndarray:
    widths = [(low, max(high, 0)) for low, high in zip(sliding.low, sliding.high, strict=True)]
    return np.pad(x, widths, constant_values=np.array(fill, x.dtype)) if any(map(any, widths)) else x


def _widened(x: np.ndarray) -> np.ndarray:
    return x.astype(dtypes.FLOAT32) if x.dtype in (dtypes.FLOAT16, dtypes.BFLOAT16) else x


# Reductions


def _reduce_window(x: Type, *, combine: str, sliding: Sliding) -> Type:
    p.reduce.infer(x, combine=combine, axes=())
    p.require(combine != "mul" and x.shape == sliding.sizes, "the window does not fit")
    return Type(sliding.placements, x.dtype)


def reduce_in_numpy(x: np.ndarray, combine: str, sliding: Sliding) -> np.ndarray:
    """One axis at a time, by whichever is fewer: taps or placements."""
    reducer, x = p.REDUCERS[combine], _padded(_widened(x), sliding, dtypes.identity(combine, x.dtype))
    for axis, (_, width, count, step, gap, _) in enumerate(zip(*sliding, strict=True)):
        x = np.moveaxis(x, axis, 0)
        if count < width // 8:
            x = np.stack([reducer.reduce(x[place * step :: gap][:width], dtype=x.dtype) for place in range(count)])
        else:
            first, *others = (x[tap * gap :: step][:count] for tap in range(width))
            x = first.copy(order="K") if others else first
            for other in others:
                reducer(x, other, out=x)
        x = np.moveaxis(x, 0, axis)
    return x


reduce_window = Primitive("reduce_window", _reduce_window, reduce_in_numpy)


# Convolution

# An input (batch, *sizes, channels) and a kernel (*window, channels / groups, features) make an output
# (batch, *placements, features). The sum of its products with any other array of that shape is linear in all three.
# The primitive takes two of them, in this order, and gives the gradient of that sum by the third.
ROLES = ("input", "kernel", "output")


def operand_roles(result: str) -> list[str]:
    return [role for role in ROLES if role != result]


def _convolution(a: Type, b: Type, *, result: str, sliding: Sliding, groups: int) -> Type:
    p.require(a.dtype == b.dtype != dtypes.BOOL, "element types differ")
    given = dict(zip(operand_roles(result), (a.shape, b.shape), strict=True))
    batch = given["output" if result == "input" else "input"][0]
    channels = given["kernel"][-2] * groups if result == "input" else given["input"][-1]
    features = b.shape[-1]
    shapes = {
        "input": (batch, *sliding.sizes, channels),
        "kernel": (*sliding.window, channels // groups, features),
        "output": (batch, *sliding.placements, features),
    }
    p.require(channels % groups == features % groups == 0 and given.items() <= shapes.items(), "sizes differ")
    return Type(shapes[result], a.dtype)


def _by_group(x: np.ndarray, groups: int) -> np.ndarray:
    """A matrix for each group, with the group's share of the last axis as its columns."""
    return x.reshape(-1, groups, x.shape[-1] // groups).swapaxes(0, 1)


def _output_in_numpy(x: np.ndarray, w: np.ndarray, sliding: Sliding, groups: int) -> np.ndarray:
    whole, rank = sliding.between(x.shape[:1], x.shape[-1:]), len(sliding.sizes)
    x, output = _padded(x, whole), np.zeros((len(x), *sliding.placements, w.shape[-1]), x.dtype)
    if groups > 1 and w.shape[-2] == 1:
        for tap, weights in zip(whole.taps(), w.reshape(-1, groups, w.shape[-1] // groups), strict=True):
            output += (x[tap][..., None] * weights).reshape(output.shape)
        return output
    windows = np.lib.stride_tricks.sliding_window_view(x, sliding.spans, tuple(range(1, rank + 1)))  # type: ignore[call-overload]
    windows = windows[(*next(whole.taps()), *(slice(None, None, gap) for gap in sliding.dilation))]
    windows = windows.reshape(*output.shape[:-1], groups, w.shape[-2], *sliding.window)
    windows = np.moveaxis(windows, (rank + 1, rank + 2), (0, -1))
    weights, step = _by_group(w, groups), max(thresholds.UNFOLDED_IN_NUMPY * len(x) // windows.size, 1)
    for start in range(0, len(x), step):
        rows = windows[:, start : start + step].reshape(groups, -1, weights.shape[1])
        np.matmul(rows, weights, out=_by_group(output[start : start + step], groups))
    return output


def _input_in_numpy(w: np.ndarray, y: np.ndarray, sliding: Sliding, groups: int) -> np.ndarray:
    whole = sliding.between(y.shape[:1], (w.shape[-2] * groups,))
    x, rows = _padded(np.zeros(whole.sizes, y.dtype), whole), _by_group(y, groups)
    for tap, weights in zip(whole.taps(), w.reshape(-1, *w.shape[-2:]), strict=True):
        x[tap] += (rows @ _by_group(weights, groups).mT).swapaxes(0, 1).reshape(whole.placements)
    return x[tuple(slice(low, low + size) for low, size in zip(whole.low, whole.sizes, strict=True))]


def _kernel_in_numpy(x: np.ndarray, y: np.ndarray, sliding: Sliding, groups: int) -> np.ndarray:
    whole = sliding.between(x.shape[:1], x.shape[-1:])
    x, rows = _padded(x, whole), _by_group(y, groups)
    taps = [(_by_group(x[tap], groups).mT @ rows).swapaxes(0, 1) for tap in whole.taps()]
    return np.reshape(taps, (*sliding.window, -1, y.shape[-1]))


def convolve_in_numpy(a: np.ndarray, b: np.ndarray, result: str, sliding: Sliding, groups: int) -> np.ndarray:
    if not (a.size and b.size):
        types = (Type(x.shape, x.dtype) for x in (a, b))
        return np.zeros(*_convolution(*types, result=result, sliding=sliding, groups=groups))
    form = {"input": _input_in_numpy, "kernel": _kernel_in_numpy, "output": _output_in_numpy}[result]
    return form(_widened(a), _widened(b), sliding, groups)


convolution = Primitive("convolution", _convolution, convolve_in_numpy)


def convolve(a: Value, b: Value, result: str, sliding: Sliding, groups: int) -> Value:
    if not (a.size and b.size):
        return ops.zeros(_convolution(a.type, b.type, result=result, sliding=sliding, groups=groups))
    return ops.emit(convolution, a, b, result=result, sliding=sliding, groups=groups)


def swap_channels(w: Value, groups: int) -> Value:
    """A kernel with the input and output channels of each group exchanged."""
    *window, inputs, outputs = w.shape
    if groups == 1:
        return ops.transpose(w, (*range(len(window)), w.ndim - 1, w.ndim - 2))
    split = ops.reshape(w, (math.prod(window), inputs, groups, outputs // groups))
    return ops.reshape(ops.transpose(split, (0, 3, 2, 1)), (*window, outputs // groups, groups * inputs))


def backwards(w: Value, groups: int) -> Value:
    """The kernel that leads from the output to the input."""
    return swap_channels(ops.reverse(w, range(w.ndim - 2)), groups)
