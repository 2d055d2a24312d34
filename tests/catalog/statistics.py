import numpy as np

from catalog import FLOATS, REALS, case

FEW = (np.int8, np.float64)
DOUBLE = (np.float64,)
LEVELS = [0, 0.1, 0.25, 0.3, 0.5, 0.65, 0.97, 1]
METHODS = [
    *("inverted_cdf", "averaged_inverted_cdf", "closest_observation", "interpolated_inverted_cdf", "hazen", "weibull"),
    *("linear", "median_unbiased", "normal_unbiased", "lower", "higher", "midpoint", "nearest"),
]

for function in (np.median, np.nanmedian):
    case(function, (6, 3), call=lambda a, f=function: f(a, 1), dtypes=(np.uint8, np.float64, np.complex64))
case(np.median, (2, 3, 2), (0,), call=lambda a, b: (np.median(a, (0, 2), keepdims=True), np.median(b)), dtypes=DOUBLE)
case(np.quantile, (5, 10), call=lambda a: [np.quantile(a, LEVELS, 1, method=m) for m in METHODS], dtypes=DOUBLE)
case(np.quantile, (3, 4), call=lambda a: (np.quantile(a, 0.3), np.quantile(a, 1, 0)), dtypes=(np.int32, np.float32))
case(np.quantile, (9,), (), call=np.quantile, domain=(0, 1), dtypes=FLOATS)
case(np.percentile, (3, 4), call=lambda a: np.percentile(a, [[10, 75]], 1, keepdims=True), dtypes=FLOATS)
case(np.nanquantile, (7, 2), call=lambda a: np.nanquantile(a, [0.2, 0.5], 1), dtypes=FEW)
case(np.nanpercentile, (14,), call=lambda a: np.nanpercentile(a, 40, method="lower"), dtypes=FEW)
case(
    np.quantile,
    (3, 6),
    call=lambda a: np.quantile(a, LEVELS, 1, method="inverted_cdf", weights=[0, 2, 1, 0, 4, 1]),
    dtypes=FEW,
)

case(np.histogram, (5, 8), dtypes=(np.bool_, np.int16, *FLOATS))
case(np.histogram, (30,), (30,), call=lambda a, w: np.histogram(a, 4, weights=w), dtypes=FLOATS)
case(np.histogram, (30,), call=lambda a: np.histogram(a, 5, (-1, 1), density=True), dtypes=FEW)
case(np.histogram, (30,), (0,), call=lambda a, b: (np.histogram(a, [-2, 0, 1, 1, 3]), np.histogram(b)), dtypes=FEW)
case(np.histogram_bin_edges, (9,), call=lambda a: np.histogram_bin_edges(a[:1], 3), dtypes=REALS)
case(np.histogram2d, (20,), (20,), call=lambda a, b: np.histogram2d(a, b, (2, [-1, 0, 3]), density=True), dtypes=FEW)
case(np.histogramdd, (20, 3), (20,), call=lambda a, w: np.histogramdd(a, 2, weights=w), dtypes=DOUBLE)
case(np.bincount, (12,), dtypes=(np.uint8, np.int64), domain=(0, 9), edges=False)
case(np.bincount, (12,), call=lambda a: np.bincount(a, a * 0.5, minlength=12), dtypes=FEW, domain=(0, 9), edges=False)
case(np.digitize, (14,), call=lambda a: (np.digitize(a, [-1, 0, 1]), np.digitize(a, [1, 0, -1], True)), dtypes=REALS)
