"""NumPy's strides, counted in elements. They hold no data here, but they decide whether a reshape is a view."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from numhlo.ir.graph import Shape
from numhlo.tracer.state import refusal

_GAP = 1009  # a prime, so that no later slice makes the two sides of a gap contiguous by chance


def dense(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """The strides of a fresh array whose axes lie in memory in `order`, slowest first."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], step = step, step * max(shape[axis], 1)
    return tuple(strides)


def significant(shape: Shape, strides: Shape) -> Shape:
    """The strides with those that can never be taken set to zero."""
    return tuple(stride if size > 1 and 0 not in shape else 0 for size, stride in zip(shape, strides, strict=True))


def has_order(shape: Shape) -> bool:
    """Whether there is more than one way to lay out such an array."""
    return len(shape) - shape.count(1) > 1 and 0 not in shape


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
    if letter != "C" and strides is None and has_order(shape):
        raise refusal("The memory order of this array is not known when compiling.", 'Ask for order "C" or "F".')
    if letter == "C" or strides is None or is_c_contiguous(shape, strides):
        return axes
    if is_f_contiguous(shape, strides):
        return axes[::-1]
    return axes if letter == "A" else memory_order(strides)


def of_copy(shape: Shape, strides: Shape | None, order: str | None, new_shape: Shape) -> Shape | None:
    """The strides of a fresh array that is modelled on another of the same rank."""
    if strides is None and has_order(shape) and (order or "K").upper() in ("K", "A"):
        return None if has_order(new_shape) else dense(new_shape)
    return dense(new_shape, axis_order(shape, strides, order))


def of_elementwise(shape: Shape, operands: Sequence[tuple[Shape, Shape | None]]) -> Shape | None:
    """The strides of a ufunc's result, which follows the memory order of its operands where they agree."""
    laid_out = [(own, strides) for own, strides in operands if strides is not None and len(own) > 1]
    if any(strides is None and has_order(own) for own, strides in operands):
        is_decided = any(own == shape and is_c_contiguous(own, strides) for own, strides in laid_out)  # C order wins
        return dense(shape) if is_decided else None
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
    return resized(array.shape, array.strides, array.itemsize, array.shape)


def stretched(array: np.ndarray, bounds: Shape) -> Shape:
    """As `canonical`, for the array padded to `bounds`."""
    return _resized(array.shape, array.strides, array.itemsize, bounds)


def resized(shape: Shape, own: Shape, itemsize: int, new_shape: Shape, gap: int = _GAP) -> Shape:
    """As `canonical`, for an array of another size."""
    actual = significant(shape, own)
    strides, step, expected = [0] * len(shape), 1, itemsize
    for axis in reversed(memory_order(actual)):
        if actual[axis]:
            step = step if abs(actual[axis]) == expected else step * gap
            strides[axis] = int(math.copysign(1, actual[axis])) * step
            step, expected = step * new_shape[axis], abs(actual[axis]) * shape[axis]
    return significant(new_shape, tuple(strides))


_resized = functools.lru_cache(maxsize=1024)(resized)


def is_dense(shape: Shape, strides: Shape) -> bool:
    """Whether the elements fill their memory, in some order of the axes."""
    return significant(shape, strides) == significant(shape, dense(shape, memory_order(strides)))


def allocate(shape: Shape, strides: Shape, dtype: np.dtype) -> np.ndarray:
    """A real array with this layout."""
    reaches = [stride * max(size - 1, 0) for stride, size in zip(strides, shape, strict=True)]
    memory = np.empty(1 + sum(map(abs, reaches)), dtype)
    first = -sum(reach for reach in reaches if reach < 0)
    return np.ndarray(shape, dtype, memory, first * dtype.itemsize, [stride * dtype.itemsize for stride in strides])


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
