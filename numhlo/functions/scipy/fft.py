"""`scipy.fft`, which differs from `np.fft` in its arguments. It chooses its own number of threads."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.fft

from numhlo.functions import fourier
from numhlo.tracer.state import refusal
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import as_array, concrete


def _one_dimensional(kind: fourier.Kind) -> Callable[..., Any]:
    def function(
        x: Any, n: Any = None, axis: Any = -1, norm: Any = None, overwrite_x: Any = False, workers: Any = None
    ) -> Any:
        x = as_array(x)
        return fourier.compute(kind, x, [fourier.plan_one(kind, x, n, axis)], norm)

    return function


def _many_dimensional(kind: fourier.Kind, default: Any) -> Callable[..., Any]:
    def function(
        x: Any, s: Any = None, axes: Any = default, norm: Any = None, overwrite_x: Any = False, workers: Any = None
    ) -> Any:
        x = as_array(x)
        steps = fourier.plan(kind, x, s, axes)
        if len({axis for axis, _ in steps}) < len(steps):
            raise ValueError("an axis is repeated")
        if not steps:
            raise refusal("A Fourier transform over no axes is not supported.")
        return fourier.compute(kind, x, steps, norm)

    return function


for _name, _kind in fourier.KINDS.items():
    implements(getattr(scipy.fft, _name))(_one_dimensional(_kind))
    implements(getattr(scipy.fft, f"{_name}2"))(_many_dimensional(_kind, (-2, -1)))
    implements(getattr(scipy.fft, f"{_name}n"))(_many_dimensional(_kind, None))

implements(scipy.fft.fftshift)(lambda x, axes=None: apply(np.fft.fftshift, x, axes))
implements(scipy.fft.ifftshift)(lambda x, axes=None: apply(np.fft.ifftshift, x, axes))
implements(scipy.fft.fftfreq)(lambda n, d=1.0: apply(np.fft.fftfreq, n, d))
implements(scipy.fft.rfftfreq)(lambda n, d=1.0: apply(np.fft.rfftfreq, n, d))
implements(scipy.fft.next_fast_len)(lambda target, real=False: scipy.fft.next_fast_len(concrete(target), bool(real)))
