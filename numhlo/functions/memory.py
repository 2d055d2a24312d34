"""Functions that see an array as memory: strides, windows, bytes and bits."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib import stride_tricks
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from numhlo.functions import shapes
from numhlo.ir import Value, dtypes, ops
from numhlo.ir.graph import Shape
from numhlo.tracer import strides as layouts
from numhlo.tracer.cells import ConvertedCell, MergedCell
from numhlo.tracer.state import current_trace, refusal
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import TracedArray, TracedScalar, as_array, as_dtype, as_shape, concrete, new_array
from numhlo.tracer.windows import read_path, unit_steps

_BYTE = np.dtype(np.uint8)


@implements(stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> TracedArray:
    array, sizes = as_array(x), as_shape(window_shape)
    axes = range(array.ndim) if axis is None else normalize_axis_tuple(as_shape(axis), array.ndim, allow_duplicate=True)
    shape, units = list(array.shape), unit_steps(array.ndim)
    for each, size in zip(axes, sizes, strict=True):
        if not 0 <= size <= shape[each]:
            raise ValueError("a window cannot be negative, or larger than the array")
        shape[each] -= size - 1
    view = array.window((0,) * array.ndim, [*units, *(units[each] for each in axes)], (*shape, *sizes))
    view.writeable = array.writeable and writeable
    return view


def _byte_strides(x: TracedArray) -> Shape | None:
    """NumPy's strides, where they are known. An argument's own become a guard."""
    origin = x.cell.origin
    if getattr(origin, "array", None) is x:
        guards = current_trace().guards
        guards.require(f"{origin.name}.strides == {guards.constant(origin.example.strides)}")
        return origin.example.strides
    for cell in x.cell.sources:  # the gaps in an argument's memory are not tracked
        given = cell.origin
        if hasattr(given, "members") or (hasattr(given, "array") and not given.example.flags.forc):
            return None
    if x.layout is None or x.cell.behind:
        return None
    return tuple(stride * x.dtype.itemsize for stride in x.layout)


@implements(np.ndarray.strides)
def strides(x: Any) -> Shape:
    array = as_array(x)
    found = _byte_strides(array)
    is_argument = getattr(array.cell.origin, "array", None) is array
    if found is None or not (is_argument or all(s or n > 1 for s, n in zip(found, array.shape, strict=True))):
        raise refusal(
            "The strides of this array are not known when compiling.", "Use `np.ascontiguousarray`, or a copy."
        )
    return found


def _as_steps(stride: int, own: Shape, shape: Shape) -> Shape:
    """A stride in bytes as a number of steps along each axis of an array."""
    steps = [0] * len(own)
    for axis in layouts.memory_order(own):
        if own[axis] and shape[axis] > 1:
            steps[axis] = int(stride / own[axis])
            stride -= steps[axis] * own[axis]
    if stride:
        raise refusal("These strides do not lead from element to element of the array.")
    return tuple(steps)


@implements(stride_tricks.as_strided)
def as_strided(x: Any, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True) -> Any:
    array = as_array(x)
    own, sizes = _byte_strides(array), array.shape if shape is None else as_shape(shape)
    if own is None or strides is None or min(sizes, default=0) < 0:
        raise refusal("`as_strided` needs explicit strides, and an array whose own are known when compiling.")
    moves = [stride if size > 1 else 0 for stride, size in zip(as_shape(strides), sizes, strict=True)]
    steps = [_as_steps(stride, own, array.shape) for stride in moves]
    if not _stays_inside(array.shape, steps, sizes):  # in contiguous memory, a window may run on into the next row
        flat = shapes.ravel(array, "A")
        if flat.cell is array.cell:
            array, steps = flat, [_as_steps(stride, (flat.dtype.itemsize,), flat.shape) for stride in moves]
    if not _stays_inside(array.shape, steps, sizes):
        raise refusal("This `as_strided` reaches outside the array that it is given.")
    view = array.window((0,) * array.ndim, steps, sizes)
    view.writeable = array.writeable and writeable
    return view


def _stays_inside(source: Shape, steps: list[Shape], shape: Shape) -> bool:
    reaches = [
        [step[axis] * (size - 1) for step, size in zip(steps, shape, strict=True)] for axis in range(len(source))
    ]
    return 0 in shape or all(min(r, default=0) >= 0 and sum(r) < n for r, n in zip(reaches, source, strict=True))


@implements(np.shares_memory)
def shares_memory(a: Any, b: Any, /, max_work: Any = None) -> Any:
    x, y = as_array(a), as_array(b)
    if any(isinstance(each.cell, MergedCell) or each.cell.frozen for each in (x, y)):
        raise refusal("Whether these arrays share memory is not known when compiling.")
    if x.cell is not y.cell:
        if x.cell.origin is not None and y.cell.origin is not None:
            raise refusal("Whether two arguments share memory is not known when compiling.")
        return False
    whole = x.cell.initial
    places = ops.reshape(ops.iota((whole.size,)), whole.shape)
    found = apply(np.isin, *(new_array(read_path(places, each.path)) for each in (x, y)))
    return TracedScalar(ops.any_(found.value), bool)


@implements(np.isfortran)
def isfortran(a: TracedArray) -> bool:
    if a.layout is None:
        raise refusal("The memory order of this array is not known when compiling.")
    return layouts.is_f_contiguous(a.shape, a.layout) and not layouts.is_c_contiguous(a.shape, a.layout)


def _digits(value: Value, width: int, count: int) -> Value:
    """Unsigned integers as `count` groups of `width` bits along a new last axis, the lowest first."""
    shape = (*value.shape, count)
    shifts = ops.convert(ops.iota(shape, value.ndim) * width, value.dtype)
    return ops.shr(ops.broadcast(value, shape, range(value.ndim)), shifts) & (2**width - 1)


def _from_digits(digits: Value, width: int) -> Value:
    shifts = ops.convert(ops.iota(digits.shape, digits.ndim - 1) * width, digits.dtype)
    return ops.reduce(ops.shl(digits, shifts), "add", [digits.ndim - 1])


def _words(value: Value) -> Value:
    """The bits of each element as unsigned integers, along a new last axis."""
    parts = [ops.real(value), ops.imag(value)] if value.dtype.kind == "c" else [value]
    as_bits = ops.convert if value.dtype == bool else ops.bitcast
    words = [ops.reshape(as_bits(part, np.dtype(f"u{part.dtype.itemsize}")), (*value.shape, 1)) for part in parts]
    return ops.concatenate(words, value.ndim)


def _from_words(words: Value, dtype: np.dtype, shape: Shape) -> Value:
    """The elements of `dtype` that unsigned integers spell, in little-endian memory."""
    word = np.dtype(f"u{dtypes.real_part(dtype).itemsize}")
    given, wanted = words.dtype.itemsize, word.itemsize
    if given > wanted:
        words = ops.convert(_digits(words, 8 * wanted, given // wanted), word)
    elif given < wanted:
        groups = ops.reshape(words, (words.size * given // wanted, wanted // given))
        words = _from_digits(ops.convert(groups, word), 8 * given)
    if dtype.kind != "c":
        return (ops.convert if dtype.kind == "b" else ops.bitcast)(ops.reshape(words, shape), dtype)
    pairs = ops.reshape(ops.bitcast(words, dtypes.real_part(dtype)), (math.prod(shape), 2))
    return ops.complex_(*(ops.reshape(ops.slice_axis(pairs, 1, part, part + 1), shape) for part in range(2)))


def _require_native_bytes() -> None:
    if current_trace().has_swapped_input:
        raise refusal("The bytes of arrays cannot be used in a call with a byte-swapped argument.")


@implements(np.ndarray.view)
def view(a: Any, dtype: Any = None) -> Any:
    x = as_array(a)
    if isinstance(dtype, type) and issubclass(dtype, np.ndarray) and dtype is not np.ndarray:
        raise refusal(f"`{dtype.__name__}` is not supported.")
    if dtype is None or dtype is np.ndarray:
        return a if isinstance(a, TracedScalar) else x.rearranged(range(x.ndim))
    _require_native_bytes()
    dtype = as_dtype(dtype)
    if dtype == x.dtype:
        return view(a)
    shape, layout = x.shape, x.layout
    if dtype.itemsize != x.dtype.itemsize:
        if not shape or layout is None or (x.size and not layouts.is_c_contiguous(shape[-1:], layout[-1:])):
            raise ValueError("To change to a dtype of a different size, the last axis must be contiguous")
        size, rest = divmod(shape[-1] * x.dtype.itemsize, dtype.itemsize)
        if rest:
            raise ValueError("the new size must be a divisor of the total size in bytes of the last axis")
        is_dense = layouts.is_c_contiguous(shape, layout)
        shape = (*shape[:-1], size)
        layout = layouts.dense(shape) if is_dense else None

    def convert(value: Value) -> Value:
        return _from_words(_words(value), dtype, shape)

    def restore(old: Value, new: Value) -> Value:
        if dtypes.BOOL in (old.dtype, new.dtype):
            raise refusal("A write through a view between booleans and other bytes cannot be compiled.")
        return _from_words(_words(new), old.dtype, old.shape)

    if isinstance(a, TracedScalar):
        return TracedScalar(convert(x.value))
    return TracedArray(
        ConvertedCell(x, convert, restore, operator.methodcaller("view", dtype)), (), layout, (), x.writeable
    )


@implements(np.ndarray.byteswap)
def byteswap(a: Any, inplace: bool = False) -> Any:
    x = as_array(a)
    words = _words(x.value)
    swapped = ops.reverse(_digits(words, 8, words.dtype.itemsize), [words.ndim])
    value = _from_words(_from_digits(swapped, 8), x.dtype, x.shape)
    if inplace:
        a.write(value)
    return a if inplace else TracedScalar(value) if isinstance(a, TracedScalar) else new_array(value)


def _bit_axis_last(a: Any, axis: int | None, bitorder: str) -> TracedArray:
    if bitorder not in ("big", "little"):
        raise ValueError("'order' must be either 'little' or 'big'")
    x = shapes.ravel(a) if axis is None else shapes.atleast_1d(a)
    return shapes.moveaxis(x, normalize_axis_index(axis or 0, x.ndim), -1)


@implements(np.packbits)
def packbits(a: Any, /, axis: int | None = None, bitorder: str = "big") -> TracedArray:
    x = _bit_axis_last(a, axis, bitorder)
    if x.dtype.kind not in "biu":
        raise TypeError("Expected an input array of integer or boolean data type")
    count, none = -(-x.shape[-1] // 8), [0] * x.ndim
    bits = ops.pad(ops.convert(ops.convert(x.value, bool), _BYTE), none, [*none[1:], 8 * count - x.shape[-1]])
    bits = ops.reverse(ops.reshape(bits, (*x.shape[:-1], count, 8)), [x.ndim] if bitorder == "big" else [])
    return shapes.moveaxis(new_array(_from_digits(bits, 1)), -1, axis or 0).copy()


@implements(np.unpackbits)
def unpackbits(a: Any, /, axis: int | None = None, count: Any = None, bitorder: str = "big") -> TracedArray:
    x = _bit_axis_last(a, axis, bitorder)
    if x.dtype != _BYTE:
        raise TypeError("Expected an input array of unsigned byte data type")
    size, none = 8 * x.shape[-1], [0] * x.ndim
    count = size if count is None else operator.index(concrete(count, "The number of bits"))
    if count < -size:
        raise ValueError("-count larger than number of elements")
    bits = ops.reshape(
        ops.reverse(_digits(x.value, 1, 8), [x.ndim] if bitorder == "big" else []), (*x.shape[:-1], size)
    )
    bits = ops.pad(bits, none, [*none[1:], max(count - size, 0)])
    return shapes.moveaxis(new_array(bits)[..., :count], -1, axis or 0).copy()
