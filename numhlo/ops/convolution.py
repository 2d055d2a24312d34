"""Convolutions, with channels last."""

from typing import Any

import numpy as np

from numhlo.ir import dtypes, ops, windows
from numhlo.ops.dispatch import as_operands, is_traced, operation
from numhlo.ops.geometry import integer, slide_back, slide_over
from numhlo.tracer.values import new_array


def _checked(x: Any, w: Any, groups: Any) -> tuple[Any, Any, int]:
    (x, w), groups = as_operands(x, w), integer(groups, "groups", 1)
    if not 3 <= x.ndim <= 5 or w.ndim != x.ndim:
        raise ValueError(
            "x must be (batch, *spatial, in) and w (*kernel, in // groups, out), with 1 to 3 spatial axes, "
            f"but their shapes are {x.shape} and {w.shape}"
        )
    if x.shape[-1] != w.shape[-2] * groups:
        raise ValueError(
            f"x of shape {x.shape} has {x.shape[-1]} channels on its last axis, "
            f"but w of shape {w.shape} with groups={groups} takes {w.shape[-2] * groups}"
        )
    if w.shape[-1] % groups:
        raise ValueError(f"{w.shape[-1]} output channels cannot be split into {groups} groups")
    return x, w, groups


def _convolve(a: Any, b: Any, result: str, sliding: windows.Sliding, groups: int) -> Any:
    dtype = np.result_type(a.dtype, b.dtype)
    working = dtypes.INT64 if dtype == dtypes.BOOL else dtype
    a, b = (x.astype(working, copy=False) for x in (a, b))
    if is_traced(a):
        return new_array(ops.convert(windows.convolve(a.value, b.value, result, sliding, groups), dtype))
    return np.ascontiguousarray(windows.convolve_in_numpy(a, b, result, sliding, groups), dtype)


@operation
def conv(x: Any, w: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1) -> Any:
    """Slide the kernel `w` (*kernel, in // groups, out) over `x` (batch, *spatial, in), without flipping it.

    `stride` and `dilation` are an int, or one per spatial axis. `padding` is an int, an int or a (low, high) pair per
    spatial axis, "valid" for none, or "same" for `ceil(size / stride)` results.
    """
    x, w, groups = _checked(x, w, groups)
    return _convolve(x, w, "output", slide_over(x.shape[1:-1], w.shape[:-2], stride, padding, dilation), groups)


@operation
def conv_transpose(
    x: Any, w: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1, output_padding: Any = 0
) -> Any:
    """Add a copy of the kernel `w` (*kernel, in // groups, out) for each element of `x` (batch, *spatial, in).

    The copies are `stride` apart. `padding` is cut from the ends of the result, and `output_padding` added to its high
    end. With "same", an axis becomes `stride` times as long.
    """
    x, w, groups = _checked(x, w, groups)
    sliding = slide_back(x.shape[1:-1], w.shape[:-2], stride, padding, dilation, output_padding)
    if is_traced(w):
        swapped: Any = new_array(windows.swap_channels(w.value, groups))
    else:
        split = w.reshape(*w.shape[:-1], groups, w.shape[-1] // groups)
        swapped = split.swapaxes(-1, -3).reshape(*sliding.window, split.shape[-1], x.shape[-1])
    return _convolve(swapped, x, "input", sliding, groups)
