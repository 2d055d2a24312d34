"""Reads DLPack's description of memory that only a device can read, and describes that memory anew.

XLA takes a transposed array for a dense one with another layout, which our programs would read in the wrong order, and
it refuses gaps and misaligned starts. An aligned vector that spans the array has none of those troubles.
"""

import ctypes
import math
from typing import Any

import ml_dtypes
import numpy as np

from numhlo.runtime.memory import Memory

_ALIGNMENT = 256  # of a GPU's allocations, so the vector never begins before the one that holds the array
_VERSIONED_HEADER = 32  # bytes before the tensor, from DLPack 1.0 on
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_BFLOAT = 4
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        *(("data", ctypes.c_size_t), ("device", ctypes.c_int32 * 2), ("ndim", ctypes.c_int32)),
        *(("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16)),
        *(("shape", ctypes.POINTER(ctypes.c_int64)), ("strides", ctypes.POINTER(ctypes.c_int64))),
        ("byte_offset", ctypes.c_uint64),
    )


def _tensor_in(capsule: Any) -> _Tensor:
    name = _name_of(capsule)
    return _Tensor.from_address(_pointer_of(capsule, name) + _VERSIONED_HEADER * (name == b"dltensor_versioned"))


def _dtype_of(tensor: _Tensor) -> np.dtype:
    if (tensor.code, tensor.bits, tensor.lanes) == (_BFLOAT, 16, 1):
        return np.dtype(ml_dtypes.bfloat16)
    if tensor.code not in _KINDS or tensor.lanes != 1 or tensor.bits % 8 or (tensor.code, tensor.bits) == (5, 32):
        raise TypeError(f"an array of DLPack's type {tensor.code} with {tensor.bits} bits cannot go to a device")
    return np.dtype(f"{_KINDS[tensor.code]}{tensor.bits // 8}")


class Extent:
    """Another library's array, as the elements at `start` and `strides` in an aligned vector of `size` elements."""

    def __init__(self, source: Any, stream: int | None) -> None:
        try:
            self._capsule = source.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:  # it predates DLPack 1.0
            self._capsule = source.__dlpack__(stream=stream)
        self._tensor = tensor = _tensor_in(self._capsule)
        self.dtype, self.shape = _dtype_of(tensor), tuple(tensor.shape[axis] for axis in range(tensor.ndim))
        self.strides = tuple(
            tensor.strides[axis] if tensor.strides else math.prod(self.shape[axis + 1 :]) for axis in range(tensor.ndim)
        )
        reaches = [stride * (size - 1) for stride, size in zip(self.strides, self.shape, strict=True)]
        first = tensor.data + tensor.byte_offset
        lowest = first + sum(min(reach, 0) for reach in reaches) * self.dtype.itemsize
        self._address = lowest - lowest % _ALIGNMENT
        self.start, rest = divmod(first - self._address, self.dtype.itemsize)
        if rest:
            raise BufferError(f"This array's address is not a multiple of its {self.dtype.itemsize} bytes. Copy it.")
        self.size = self.start + sum(max(reach, 0) for reach in reaches) + 1

    def vector(self) -> Any:
        """A capsule of the vector, which keeps the array alive. NumPy makes it, and never reads the memory."""
        byte = np.dtype(np.uint8)
        capsule = Memory(self._capsule, self._address, (self.size,), byte).array(byte).__dlpack__()
        tensor = _tensor_in(capsule)
        tensor.device, tensor.code, tensor.bits = self._tensor.device, self._tensor.code, self._tensor.bits
        return capsule
