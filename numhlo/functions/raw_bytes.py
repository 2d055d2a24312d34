"""Functions that see the bytes and bits of an array: `view`, `byteswap`, `packbits` and `unpackbits`."""

import math
import operator
from typing import Any

import numpy as np

from numhlo.functions import shapes
from numhlo.ir import Value, dtypes, ops
from numhlo.ir.graph import Shape
from numhlo.tracer import strides as layouts
from numhlo.tracer.cells import ConvertedCell
from numhlo.tracer.state import current_trace, refusal
from numhlo.tracer.table import implements
from numhlo.tracer.values import TracedArray, TracedScalar, as_array, as_dtype, concrete, new_array

_BYTE = np.dtype(np.uint8)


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
    return shapes.moveaxis(*shapes.with_axis(shapes.atleast_1d(a), axis), -1)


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
