"""The standard's Fourier transform extension."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.fft import fft, fftshift, hfft, ifft, ifftshift, ihfft, irfft, rfft

from numhlo.array_api.creation import placed
from numhlo.arrays.array import Array

__all__ = [
    "fft", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifftn", "ifftshift", "ihfft", "irfft", "irfftn", "rfft",
    "rfftfreq", "rfftn",
]  # fmt: skip


def _over_axes(transform: Callable[..., Any]) -> Callable[..., Any]:
    def function(x: Any, /, *, s: Any = None, axes: Any = None, norm: str = "backward") -> Any:
        if axes is None and s is not None:  # NumPy wants both
            axes = tuple(range(-len(s), 0))
        return transform(x, s, axes, norm)

    return function


fftn = _over_axes(np.fft.fftn)
ifftn = _over_axes(np.fft.ifftn)
rfftn = _over_axes(np.fft.rfftn)
irfftn = _over_axes(np.fft.irfftn)


def fftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Array:
    return placed(np.asarray(np.fft.fftfreq(n, d), dtype), device)


def rfftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Array:
    return placed(np.asarray(np.fft.rfftfreq(n, d), dtype), device)
