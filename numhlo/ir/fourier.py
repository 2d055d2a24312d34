"""The discrete Fourier transform over the last axes. Inverse transforms divide by the number of points."""

import numpy as np

from numhlo.ir import dtypes, ops
from numhlo.ir.graph import Primitive, Shape, Type, Value
from numhlo.ir.primitives import require

MOST_AXES = 3


def _fft(x: Type, *, sizes: Shape, inverse: bool, real: bool) -> Type:
    require(0 < len(sizes) <= min(MOST_AXES, len(x.shape)), "bad number of axes")
    stack, precision = x.shape[: -len(sizes)], dtypes.real_part(x.dtype)
    require(precision in (dtypes.FLOAT32, dtypes.FLOAT64), "unsupported element type")
    spectrum = Type(stack + sizes, np.result_type(precision, dtypes.COMPLEX64))
    signal = Type(spectrum.shape, precision) if real else spectrum
    if real:
        spectrum = Type((*spectrum.shape[:-1], sizes[-1] // 2 + 1), spectrum.dtype)
    require(x == (spectrum if inverse else signal), "the operand does not fit the sizes")
    return signal if inverse else spectrum


FFT = Primitive("fft", _fft)


def fft(x: Value, sizes: Shape, inverse: bool = False, real: bool = False) -> Value:
    """`sizes` are those of the signal. A real signal's spectrum holds only the first half of its last axis."""
    return ops.emit(FFT, x, sizes=sizes, inverse=inverse, real=real)
