"""NumPy's strides, counted in elements. They hold no data here, but they decide whether a reshape is a view."""

import math
from collections.abc import Sequence

import numpy as np

from numhlo.ir.graph import Shape


def dense(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """The strides of a fresh array whose axes lie in memory in `order`, slowest first."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], step = step, step * max(shape[axis], 1)
    return tuple(strides)


def significant(shape: Shape, strides: Shape) -> Shape:
    """The strides with those that can never be taken set to zero."""
    return tuple(stride if size > 1 and 0 not in shape else 0 for size, stride in zip(shape, strides, strict=True))


def is_c_contiguous(shape: Shape, strides: Shape) -> bool:
    return significant(shape, strides) == significant(shape, dense(shape))


def is_f_contiguous(shape: Shape, strides: Shape) -> bool:
    return is_c_contiguous(shape[::-1], strides[::-1])


def memory_order(strides: Shape) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def axis_order(shape: Shape, strides: Shape | None, order: str | None) -> list[int]:
    """The axes, slowest first, for NumPy's order "C", "F", "A" or "K"."""
    axes, letter = list(range(len(shape))), (order or "K").upper()
    if letter not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    if letter == "F":
        return axes[::-1]
    if letter == "C" or strides is None or is_c_contiguous(shape, strides):
        return axes
    if is_f_contiguous(shape, strides):
        return axes[::-1]
    return axes if letter == "A" else memory_order(strides)


def of_elementwise(shape: Shape, operands: Sequence[tuple[Shape, Shape | None]]) -> Shape:
    """The strides of a ufunc's result, which follows the memory order of its operands where they agree."""
    laid_out = [(own, strides) for own, strides in operands if strides is not None and len(own) > 1]
    if all(is_c_contiguous(*operand) for operand in laid_out):
        return dense(shape)
    models = [_model(tuple(min(size, 2) for size in own), strides) for own, strides in laid_out]
    models.append(_model(tuple(min(size, 2) for size in shape), (0,) * len(shape)))
    iterator = np.nditer([*models, None], ["zerosize_ok"], op_dtypes=[np.uint8] * (len(models) + 1))
    return dense(shape, memory_order(iterator.operands[-1].strides))


def _model(shape: Shape, strides: Shape) -> np.ndarray:
    """An array of bytes with this layout and no memory behind it. Its elements must never be touched."""
    return np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), shape, strides, writeable=False)


def after_reshape(shape: Shape, strides: Shape, new_shape: Shape) -> Shape | None:
    """The strides of the reshaped view, or None if NumPy would copy."""
    if is_c_contiguous(shape, strides):
        return dense(new_shape)
    try:
        return _model(shape, strides).reshape(new_shape, copy=False).strides
    except ValueError:
        return None


def canonical(array: np.ndarray) -> Shape:
    """Strides with the same order, signs and contiguous runs as the array's, whatever the size of its gaps."""
    actual = significant(array.shape, array.strides)
    strides, step, expected = [0] * array.ndim, 1, array.itemsize
    for axis in reversed(memory_order(actual)):
        if actual[axis]:
            # A prime gap, so that no later slice makes the two sides of it contiguous by chance.
            step = step if abs(actual[axis]) == expected else step * 1009
            strides[axis] = int(math.copysign(1, actual[axis])) * step
            step, expected = step * array.shape[axis], abs(actual[axis]) * array.shape[axis]
    return tuple(strides)


def overlaps_itself(array: np.ndarray) -> bool:
    """Whether two elements may share memory. It can err towards yes for arrays made by `as_strided`."""
    return may_repeat(array.shape, array.strides, array.itemsize)


def may_repeat(shape: Shape, strides: Sequence[int], itemsize: int) -> bool:
    reach = itemsize
    for stride, size in sorted((abs(s), n) for s, n in zip(strides, shape, strict=True) if n > 1):
        if stride < reach:
            return 0 not in shape
        reach += stride * (size - 1)
    return False
