"""The array API standard, for `Array`s and for compiled code.

Where NumPy's function already follows the standard, it is the function here: on an `Array` it runs on the device.
The others are plain Python over NumPy's, which compiled code traces like any other.
"""

# ruff: noqa: F401, I001

from numpy import (
    abs, acos, acosh, add, all, any, argmax, argmin, asin, asinh, atan, atan2, atanh, bitwise_and, bitwise_invert,
    bitwise_left_shift, bitwise_or, bitwise_right_shift, bitwise_xor, broadcast_arrays, broadcast_shapes, broadcast_to,
    ceil, concat, conj, copysign, cos, cosh, cumulative_prod, cumulative_sum, diff, divide, e, equal, exp, expand_dims,
    expm1, flip, floor, floor_divide, greater, greater_equal, hypot, imag, inf, isdtype, isfinite, isin, isinf, isnan,
    less, less_equal, log, log1p, log2, log10, logaddexp, logical_and, logical_not, logical_or, logical_xor, matmul,
    matrix_transpose, max, maximum, mean, min, minimum, moveaxis, multiply, nan, negative, newaxis, nextafter, nonzero,
    not_equal, permute_dims, pi, positive, pow, prod, real, reciprocal, remainder, repeat, result_type, roll, round,
    searchsorted, sign, signbit, sin, sinh, sqrt, square, squeeze, stack, std, subtract, sum, take, tan, tanh,
    tensordot, tile, tril, triu, trunc, unique_all, unique_counts, unique_inverse, unique_values, unstack, var, vecdot,
    where,
)  # fmt: skip

from numhlo.array_api import fft, linalg
from numhlo.array_api.adapted import argsort, clip, count_nonzero, meshgrid, reshape, sort, take_along_axis
from numhlo.array_api.creation import (
    arange, asarray, empty, empty_like, eye, from_dlpack, full, full_like, linspace, ones, ones_like, zeros, zeros_like,
)  # fmt: skip
from numhlo.array_api.data_types import DTYPES as _DTYPES
from numhlo.array_api.data_types import astype, can_cast, finfo, iinfo
from numhlo.array_api.inspection import Info as __array_namespace_info__
from numhlo.tracer.operators import API_VERSIONS as _API_VERSIONS

__array_api_version__ = _API_VERSIONS[-1]

bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float32, float64, complex64, complex128 = (
    _DTYPES.values()
)
