from functools import partial

import numpy as np
from scipy import fft, ndimage, signal

from catalog import case

DOUBLES = (np.float64, np.complex128)
PIXELS = (np.uint8, np.float32, np.float64)
MODES = ("full", "same", "valid")
BOUNDARIES = ("reflect", "mirror", "nearest", "wrap", "constant", "grid-mirror", "grid-wrap", "grid-constant")
CROSS = ((0, 1, 0), (1, 1, 1))


def filter_case(function, call, *shapes, dtypes=(np.float64,), **options):
    case(function, *shapes, call=partial(call, function), dtypes=dtypes, **{"edges": False, **options})


def one_axis(function, x):
    return function(x), function(x, 5, 0, "ortho")


def many_axes(function, x):
    return function(x), function(x, (3, 5), (1, 0), "forward")


for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    filter_case(getattr(fft, name), one_axis, (3, 4), dtypes=(np.float32, np.complex128), slack=10)
    filter_case(getattr(fft, f"{name}2"), many_axes, (3, 4), dtypes=DOUBLES)
    filter_case(getattr(fft, f"{name}n"), many_axes, (2, 3, 4), dtypes=DOUBLES)
for function in (fft.fftshift, fft.ifftshift):
    case(function, (3, 4), dtypes=DOUBLES)
for function in (fft.fftfreq, fft.rfftfreq):
    filter_case(function, lambda function, d: function(5, d[0]), (1,), domain=(1, 2))
case(
    fft.next_fast_len,
    (13,),
    call=lambda x: fft.rfft(x, fft.next_fast_len(len(x), real=True)),
    dtypes=DOUBLES[:1],
    edges=False,
)


def convolutions(function, x, k):
    both_ways = [(function(x, k, mode), function(k, x, mode)) for mode in MODES]
    return both_ways, function(x, k, "same", "fft"), function(x[0], k[0], "same", "direct")


def planar(function, x, k):
    edges = [function(x, k, "same", boundary, 2) for boundary in ("fill", "wrap", "symm")]
    return edges, function(x, k, boundary="symm"), function(k, x, "valid")


def by_fft(function, x, k):
    return [function(x, k, mode) for mode in MODES], function(x, k[:1], "same", axes=1)


def recursions(function, b, a, x):
    return function(b, a + 4, x), function(b, a[:2] + 4, x, 0, x[:2]), function(b, 2.0, x, zi=x[:, :2])


for function in (signal.convolve, signal.correlate):
    filter_case(function, convolutions, (3, 4), (2, 3), dtypes=(np.int32, np.complex128))
for function in (signal.convolve2d, signal.correlate2d):
    filter_case(function, planar, (3, 4), (2, 3), dtypes=(np.int8, *DOUBLES))
filter_case(signal.fftconvolve, by_fft, (4, 5), (2, 3), dtypes=(np.float32, *DOUBLES), slack=10)
filter_case(signal.lfilter, recursions, (3,), (4,), (3, 5), dtypes=DOUBLES, domain=(-1, 1))


def weighted_lines(function, x, w):
    return [function(x, w, mode=mode, cval=2) for mode in BOUNDARIES], function(x, w, 0, origin=1, mode="mirror")


def weighted_windows(function, x, w):
    return function(x, w), function(x, w, mode="wrap", origin=(-1, 1)), function(x, CROSS), function(x, w[0], axes=1)


def blurs(function, x):
    return function(x, 0.7), function(x, 1.0, order=1, mode="nearest", radius=2), function(x * 0 + 2, 0.9)


def lines(function, x):
    return function(x, 3), function(x, 4, 0, mode="constant", cval=1, origin=-1)


def boxes(function, x):
    return function(x, 3), function(x, (2, 4), mode=("wrap", "mirror"), origin=(0, 1), output=float)


def derivatives(function, x):
    return function(x), function(x, mode=("wrap", "constant"), cval=1, output=np.zeros(x.shape))


for function in (ndimage.correlate1d, ndimage.convolve1d):
    filter_case(function, weighted_lines, (2, 5), (4,))
for function in (ndimage.correlate, ndimage.convolve):
    filter_case(function, weighted_windows, (3, 4), (2, 3), dtypes=(np.uint8, *DOUBLES), edges=True)
for function in (ndimage.gaussian_filter, ndimage.gaussian_filter1d):
    filter_case(function, blurs, (3, 6), dtypes=PIXELS[::2])
for function in (ndimage.sobel, ndimage.prewitt, ndimage.laplace):
    filter_case(function, derivatives, (3, 5), dtypes=PIXELS, edges=True)
for name in ("uniform", "maximum", "minimum"):
    filter_case(getattr(ndimage, f"{name}_filter1d"), lines, (3, 6), dtypes=PIXELS[::2], edges=name == "uniform")
    filter_case(getattr(ndimage, f"{name}_filter"), boxes, (3, 6), dtypes=PIXELS[::2])
case(
    ndimage.maximum_filter,
    (4, 5),
    call=lambda x: ndimage.maximum_filter(x, footprint=CROSS),
    dtypes=(bool, float),
    edges=False,
)
