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
    if inverse and real:
        x = _made_hermitian(x, sizes)
    return ops.emit(FFT, x, sizes=sizes, inverse=inverse, real=real)


def _made_hermitian(x: Value, sizes: Shape) -> Value:
    """`x` without the part that no real signal's spectrum has. NumPy ignores that part, but cuFFT does not.

    It lies in the first and the middle frequency of the last axis, which are their own mirror images.
    """
    last = x.ndim - 1
    for frequency in (0, sizes[-1] // 2)[: 2 - sizes[-1] % 2]:
        plane = mirrored = ops.slice_axis(x, last, frequency, frequency + 1)
        for axis in range(x.ndim - len(sizes), last):
            rest = ops.reverse(ops.slice_axis(mirrored, axis, 1, x.shape[axis]), [axis])
            mirrored = ops.concatenate([ops.slice_axis(mirrored, axis, 0, 1), rest], axis)
        if mirrored is plane:
            plane = ops.convert(ops.real(plane), x.dtype)
        else:
            real, imag = ops.real(plane) * 0.5, ops.imag(plane) * 0.5
            plane = ops.complex_(real + ops.real(mirrored) * 0.5, imag - ops.imag(mirrored) * 0.5)
        x = ops.update_slice(x, plane, [*[0] * last, frequency])
    return x
