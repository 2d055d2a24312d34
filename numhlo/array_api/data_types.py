"""The standard's dtypes, and its functions about them."""

from typing import Any, NamedTuple

import numpy as np

from numhlo.array_api.creation import placed
from numhlo.arrays.array import Array

_SIZED = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
DTYPES = {name: np.dtype(name) for name in ("bool", *_SIZED, "float32", "float64", "complex64", "complex128")}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: np.dtype


def _dtype_of(x: Any) -> Any:
    return x if isinstance(x, (type, np.dtype, str)) else x.dtype


def finfo(type: Any, /) -> FloatInfo:
    info = np.finfo(_dtype_of(type))
    limits = [float(each) for each in (info.eps, info.max, info.min, info.smallest_normal)]
    return FloatInfo(info.bits, limits[0], limits[1], limits[2], limits[3], info.dtype)


def iinfo(type: Any, /) -> np.iinfo:
    return np.iinfo(_dtype_of(type))


def can_cast(from_: Any, to: Any, /) -> bool:
    return np.can_cast(_dtype_of(from_), to)


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    return placed(x.astype(dtype, copy=copy), device)
