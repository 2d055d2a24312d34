"""What the filters of `scipy.ndimage` share. Each pass works in double precision, and is cast to the output's dtype."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from numhlo import thresholds
from numhlo.functions.arguments import as_axes
from numhlo.functions.scipy import _windows as windows
from numhlo.functions.ufuncs import deliver
from numhlo.ir import Value, ops
from numhlo.ir.dtypes import INT64
from numhlo.tracer.state import refusal
from numhlo.tracer.values import TracedArray, as_array, as_dtype, concrete, new_array

_MODES = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap", "constant": "constant"}
_MODES |= {"grid-mirror": "symmetric", "grid-wrap": "wrap", "grid-constant": "constant"}


class Image:
    """An array on its way through the passes of a filter."""

    def __init__(self, input: Any, output: Any, cval: Any, axes: Any = None, weights: Value | None = None) -> None:
        self.value = as_array(input).value
        self.out = output if isinstance(output, TracedArray) else None
        is_complex = self.value.dtype.kind == "c" or (weights is not None and weights.dtype.kind == "c")
        self.working = np.dtype(complex if is_complex else float)
        if output is None:
            self.dtype = np.result_type(self.value.dtype, np.complex64) if is_complex else self.value.dtype
        else:
            self.dtype = as_dtype(output if self.out is None else output.dtype)
        if self.out is not None and self.out.shape != self.value.shape:
            raise RuntimeError("the output has the wrong shape")
        usable = all(dtype.kind in "biufc" and dtype != np.float16 for dtype in (self.value.dtype, self.dtype))
        if not (usable and self.value.ndim and self.value.size) or is_complex != (self.dtype.kind == "c"):
            raise refusal(f"Filtering {self.value.type} into {self.dtype} is not supported.")
        self.fill = as_array(cval, self.working).value
        rank = self.value.ndim
        self.axes = as_axes(axes, rank)

    def per_axis(self, *settings: Any) -> list[tuple[Any, ...]]:
        """Each axis with its settings, which are given once for all or once for each."""
        given = concrete(settings, "A setting of a filter")
        columns = [list(setting) if np.ndim(setting) else [setting] * len(self.axes) for setting in given]
        if any(len(column) != len(self.axes) for column in columns):
            raise RuntimeError("a sequence needs one item per axis")
        return list(zip(self.axes, *columns, strict=True))

    def extended(self, placements: Sequence[tuple[int, int, int]], mode: str) -> Value:
        """The contents with margins for a window, given its width and origin along each of some axes."""
        if mode not in _MODES:
            raise RuntimeError(f"unknown boundary mode {mode!r}")
        x = ops.convert(self.value, self.working)
        for axis, width, origin in placements:
            before = width // 2 + origin
            if not 0 <= before < width:
                raise ValueError("the origin is outside the window")
            x = windows.extend(x, axis, before, width - 1 - before, _MODES[mode], self.fill)
        return x

    def store(self, x: Value) -> None:
        if self.dtype.kind == "b" and x.dtype.kind != "b":
            raise refusal("A filter with arithmetic and a boolean output is not supported.", "Pass `output=float`.")
        wraps = self.dtype.kind in "iu" and self.dtype.itemsize < 8
        self.value = ops.convert(ops.convert(x, INT64) if wraps else x, self.dtype)

    def result(self) -> TracedArray:
        return deliver(new_array(ops.convert(self.value, self.dtype)), self.out)

    def correlate_along(self, axis: int, weights: Value, mode: str, origin: int = 0) -> None:
        width, known = weights.size, weights.known
        x = self.extended([(axis, width, origin)], mode)
        weights = windows.along(ops.convert(weights, self.working), axis, x.ndim)
        sign = next((s for s in (1, -1) if known is not None and np.array_equal(known, s * known[::-1])), 0)
        if not (sign and width % 2 and width <= 2 * thresholds.UNROLLED_FILTER_TAPS):
            return self.store(windows.correlate(x, weights))
        # Taps that mirror each other share a product, as they do in SciPy.
        places = list(np.ndindex(weights.shape))
        taps = [windows.shifted(x, at, weights.shape) for at in places]
        total = taps[width // 2] * windows.element(weights, places[width // 2])
        for tap in range(width // 2):
            pair = taps[tap] + taps[-1 - tap] if sign > 0 else taps[tap] - taps[-1 - tap]
            total = total + pair * windows.element(weights, places[tap])
        return self.store(total)

    def window_shape(self, shape: Sequence[int]) -> list[int]:
        """A window over the chosen axes, as one over all."""
        if len(shape) != len(self.axes) or 0 in shape:
            raise RuntimeError("the window does not fit the axes")
        if list(self.axes) != sorted(self.axes):
            raise refusal("The axes of a many-dimensional window must increase.")
        return [shape[self.axes.index(axis)] if axis in self.axes else 1 for axis in range(self.value.ndim)]
