"""What the generator's methods share: checks of parameters, and the shapes and types of results."""

from typing import Any

import numpy as np

from numhlo.ir import Shape

LARGEST_COUNT = 9e18  # it fits an int64


def forbid(condition: Any, message: str) -> None:
    if condition if isinstance(condition, bool) else np.any(condition):
        raise ValueError(message)


def as_array(x: Any) -> Any:
    """As `np.asarray`, but an `Array` stays on its device."""
    return x if hasattr(x, "shape") else np.asarray(x)


def whole(x: Any) -> Any:
    x = as_array(x)
    return x if x.dtype.kind in "iu" else x.astype(np.int64)


def one_less(high: Any, dtype: np.dtype) -> Any:
    """The last integer below a bound. For a draw that may be negative, the bound's own dtype could wrap around."""
    if isinstance(high, int) or dtype.kind != "i" or high.dtype == np.int64:
        return high - 1
    if high.dtype == np.uint64:
        forbid(high > np.uint64(2**63), f"high is out of bounds for {dtype}")
        return np.subtract(high, np.uint64(1)).astype(np.int64)
    return high.astype(np.int64) - 1


def real(x: Any) -> Any:
    """As float64, and on the device where it is."""
    return x if isinstance(x, float) else np.multiply(x, 1.0, dtype=np.float64)


def not_negative(x: Any, name: str) -> Any:
    x = real(x)
    forbid(x < 0, f"{name} < 0")
    return x


def positive(x: Any, name: str) -> Any:
    x = real(x)
    forbid(x <= 0, f"{name} <= 0")
    return x


def within(x: Any, name: str, low: float, high: float) -> Any:
    x = real(x)
    forbid((x < low) | (x > high) | (x != x), f"{name} < {low}, {name} > {high} or {name} is NaN")
    return x


def count_of(x: Any, name: str) -> Any:
    return np.floor(within(x, name, 0, LARGEST_COUNT))


def as_tuple(size: Any) -> Shape:
    return () if size is None else tuple(size) if np.ndim(size) else (size,)


def float_type(dtype: Any, out: Any) -> np.dtype:
    if np.dtype(dtype) not in (np.dtype(np.float32), np.dtype(np.float64)):
        raise TypeError(f"Unsupported dtype {np.dtype(dtype)!r}: it must be float32 or float64")
    if out is not None and out.dtype != dtype:
        raise TypeError(f"out has dtype {out.dtype}, but the draw has {np.dtype(dtype)}")
    return np.dtype(dtype)


class Draw:
    """The result that a call asks for. Samplers fill `shape`, which has an axis even for a single number."""

    def __init__(self, size: Any, *parameters: Any, out: Any = None) -> None:
        shapes = [np.shape(parameter) for parameter in parameters]
        if out is not None:
            forbid(size is not None and as_tuple(size) != out.shape, "size must match out.shape when used together")
            size = out.shape
        self.wanted = np.broadcast_shapes(as_tuple(size), *shapes)
        forbid(size is not None and self.wanted != as_tuple(size), "the parameters do not broadcast to this size")
        self.shape = self.wanted or (1,)
        self.is_number = size is None and not self.wanted
        self.out = out

    def floats(self, values: Any) -> Any:
        if self.out is None:
            return float(values[0]) if self.is_number else values.reshape(self.wanted)
        self.out[...] = values.reshape(self.wanted)
        return self.out

    def counts(self, values: Any) -> Any:
        values = np.minimum(values, LARGEST_COUNT).astype(np.int64)
        return int(values[0]) if self.is_number else values.reshape(self.wanted)
