"""A custom call that has BLAS multiply by one of the caller's ndarrays where it lies.

XLA would first copy such an array to aligned memory, which takes several times as long as a product with a vector.
"""

import ctypes
import functools
from typing import Any

import numpy as np

from numhlo.runtime.memory import Memory

TARGET = "numhlo_blas_matmul"
_DTYPES: dict[int, np.dtype] = {
    11: np.dtype("f4"),
    12: np.dtype("f8"),
    15: np.dtype("c8"),
    18: np.dtype("c16"),
    5: np.dtype("i8"),
}
_WORD = ctypes.c_int64
_METADATA = 1  # the kind of call in which XLA asks which version of its C interface we speak


class _Buffer(ctypes.Structure):
    _fields_ = (
        *(("size", _WORD), ("extension", _WORD), ("dtype", ctypes.c_int)),
        *(("data", _WORD), ("rank", _WORD), ("dims", ctypes.POINTER(_WORD))),
    )

    def array(self) -> np.ndarray:
        dtype = _DTYPES[self.dtype]
        return Memory(None, self.data, tuple(self.dims[: self.rank]), dtype).array(dtype)


class _Buffers(ctypes.Structure):
    _fields_ = (
        *(("size", _WORD), ("extension", _WORD), ("count", _WORD), ("kinds", _WORD)),
        ("items", ctypes.POINTER(ctypes.POINTER(_Buffer))),
    )


class _Extension(ctypes.Structure):
    _fields_ = (("size", _WORD), ("kind", ctypes.c_int), ("next", _WORD), ("metadata", ctypes.POINTER(ctypes.c_int)))


class _Frame(ctypes.Structure):
    _fields_ = (
        *(("size", _WORD), ("extension", ctypes.POINTER(_Extension)), ("api", _WORD), ("context", _WORD)),
        *(("stage", ctypes.c_int), ("args", _Buffers), ("results", _Buffers)),
    )


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.POINTER(_Frame))
def _multiply(pointer: Any) -> None:
    frame = pointer[0]
    if frame.extension and frame.extension[0].kind == _METADATA:
        version = frame.extension[0].metadata
        version[6], version[7] = 0, 3  # major and minor, after three words of sizes and links
        return
    address, plan, other = (frame.args.items[index][0].array() for index in range(3))
    rows, columns, is_left, is_transposed, other_is_transposed = plan.tolist()
    matrix = Memory(None, int(address), (rows, columns), other.dtype).array(other.dtype)
    operands = [matrix.T if is_transposed else matrix, other.T if other_is_transposed else other]
    with np.errstate(all="ignore"):
        left, right = operands if is_left else operands[::-1]
        np.matmul(left, right, out=frame.results.items[0][0].array())


@functools.cache
def register() -> None:
    from numhlo.runtime.jaxlib_adapter import register_cpu_target

    register_cpu_target(TARGET, _multiply)
