"""`scipy.fft`: the cosine transforms of types 2 and 3, through a real transform of twice the length."""

from typing import Any

import numpy as np
import scipy.fft

from numhlo.libraries._calling import known, replaces


def _cosine(x: Any, type: Any, n: Any, axis: Any, norm: Any, is_inverse: bool) -> Any:
    x, type = np.moveaxis(np.asarray(x), axis, -1), known(type, "The type of a transform")
    if (
        type not in (2, 3)
        or n is not None
        or x.dtype.char not in "fdl"
        or not x.size
        or norm not in (None, "backward", "ortho", "forward")
    ):
        return NotImplemented
    size, dtype = x.shape[-1], np.result_type(x.dtype, np.float32)
    turns, is_first = np.exp(-0.5j * np.pi * np.arange(size) / size), np.arange(size) == 0
    if (type == 2) != is_inverse:
        y = 2 * (np.fft.rfft(x.astype(float), 2 * size)[..., :size] * turns).real
        y = y * np.where(is_first & (norm == "ortho"), 0.5**0.5, 1)
    else:
        y = np.fft.irfft(x * np.where(is_first & (norm == "ortho"), 2**0.5, 1) * turns.conj(), 2 * size)[..., :size] * (
            2 * size
        )
    divisor = (2 * size) ** 0.5 if norm == "ortho" else 2 * size if (norm == "forward") != is_inverse else 1
    return np.moveaxis((y / divisor).astype(dtype), -1, axis)


@replaces(scipy.fft.dct)
def _dct(x: Any, type: Any = 2, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    return _cosine(x, type, n, axis, norm, False)


@replaces(scipy.fft.idct)
def _idct(x: Any, type: Any = 2, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    return _cosine(x, type, n, axis, norm, True)
