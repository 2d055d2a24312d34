from functools import partial

import numpy as np

from catalog import case

DTYPES = (np.int8, np.float32, np.float64, np.complex128)


def along_one_axis(function, x):
    return function(x), function(x, 7, 0, "ortho"), function(x, n=2, norm="forward")


def along_two_axes(function, x):
    return function(x), function(x, (3, 5), (2, 0), norm="ortho")


def along_all_axes(function, x):
    return function(x), function(x, s=(-1, 4, 3), axes=(1, 3, 1), norm="forward")


for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    function = getattr(np.fft, name)
    case(function, (3, 6), call=partial(along_one_axis, function), dtypes=DTYPES, edges=False, slack=10)
for name in ("fft", "ifft", "rfft", "irfft"):
    for suffix, call, shape in (("2", along_two_axes, (2, 3, 4)), ("n", along_all_axes, (2, 3, 2, 3))):
        function = getattr(np.fft, name + suffix)
        case(function, shape, call=partial(call, function), dtypes=DTYPES[2:], edges=False)

case(np.fft.fftshift, (3, 4), call=lambda x: (np.fft.fftshift(x), np.fft.fftshift(x, 0)))
case(np.fft.ifftshift, (3, 5), call=lambda x: (np.fft.ifftshift(x), np.fft.ifftshift(x, axes=(-1,))))
for function in (np.fft.fftfreq, np.fft.rfftfreq):
    spaced = partial(lambda function, d: (function(5, d[0]), function(6, d=d[0]), function(4)), function)
    case(function, (1,), call=spaced, dtypes=(np.float32, np.float64), domain=(0.5, 2), edges=False)
