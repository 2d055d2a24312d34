"""Reductions over a sliding window."""

from typing import Any

import numpy as np

from numhlo.functions.ufuncs import is_half
from numhlo.ir import dtypes, ops, windows
from numhlo.ops.dispatch import as_operands, is_traced, operation
from numhlo.ops.geometry import per_axis, slide_over
from numhlo.tracer.values import new_array


@operation
def reduce_window(x: Any, combine: str, window: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1) -> Any:
    """The sum ("add"), maximum ("max") or minimum ("min") in each placement of a window. Padding takes no part in it.

    `window` has an entry for every axis of `x`. The other arguments are those of `conv`, for every axis too.
    """
    (x,) = as_operands(x)
    if not isinstance(combine, str) or combine not in ("add", "max", "min"):
        raise ValueError(f'combine must be "add", "max" or "min", not {combine!r}')
    if combine != "add" and x.dtype.kind == "c":
        raise TypeError(f"complex numbers have no {combine}imum")
    if not x.ndim:
        raise ValueError("x must have at least one axis")
    sliding = slide_over(x.shape, per_axis(window, "window", x.ndim), stride, padding, dilation)
    dtype = np.zeros(0, x.dtype).sum().dtype if combine == "add" else x.dtype
    x = x.astype(dtypes.FLOAT32 if combine == "add" and is_half(dtype) else dtype, copy=False)
    if is_traced(x):
        return new_array(ops.convert(ops.emit(windows.reduce_window, x.value, combine=combine, sliding=sliding), dtype))
    return np.array(windows.reduce_in_numpy(x, combine, sliding), dtype, order="C")
