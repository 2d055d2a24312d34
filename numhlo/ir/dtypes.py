"""The element types that a graph can hold."""

from typing import Any

import ml_dtypes
import numpy as np

BOOL = np.dtype(np.bool_)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
UINT64 = np.dtype(np.uint64)
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOAT16 = np.dtype(np.float16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
COMPLEX64 = np.dtype(np.complex64)
COMPLEX128 = np.dtype(np.complex128)

SHORT_NAMES: dict[np.dtype, str] = {
    BOOL: "bool",
    BFLOAT16: "bf16",
    **{np.dtype(f"{letter}{size}"): f"{letter}{8 * size}" for letter in "iu" for size in (1, 2, 4, 8)},
    **{np.dtype(f"f{size}"): f"f{8 * size}" for size in (2, 4, 8)},
    COMPLEX64: "c64",
    COMPLEX128: "c128",
}


def is_supported(dtype: np.dtype) -> bool:
    return dtype in SHORT_NAMES


def native(dtype: np.dtype) -> np.dtype:
    """`dtype` in this machine's byte order."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def kind(dtype: np.dtype) -> str:
    """NumPy's kind letter, with bfloat16 counted as a float."""
    return "f" if dtype == BFLOAT16 else dtype.kind


def is_inexact(dtype: np.dtype) -> bool:
    return kind(dtype) in "fc"


def real_part(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def integer_range(dtype: np.dtype) -> tuple[int, int]:
    if dtype == BOOL:
        return 0, 1
    bits = 8 * dtype.itemsize
    return (0, 2**bits - 1) if dtype.kind == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def identity(reduction: str, dtype: np.dtype) -> Any:
    """The element that a reduction ("add", "mul", "max" or "min") leaves out."""
    if reduction in ("add", "mul"):
        return int(reduction == "mul")
    lowest, highest = (-np.inf, np.inf) if is_inexact(dtype) else integer_range(dtype)
    return lowest if reduction == "max" else highest
