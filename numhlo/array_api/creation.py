"""The standard's creation functions. Outside `compile`, NumPy makes the contents and they are put on the device."""

from typing import Any

import numpy as np

from numhlo.api.array import to_device
from numhlo.arrays import dlpack
from numhlo.arrays.array import Array
from numhlo.runtime.devices import resolve_device
from numhlo.staging.language import calls
from numhlo.staging.values.objects import models

Shape = int | tuple[int, ...]


def placed(x: Any, device: Any) -> Array:
    """`x` on `device`. With none, an `Array` stays where it is and an ndarray goes to the default device."""
    if isinstance(x, Array):
        return x if device is None else x.to_device(device)
    return to_device(x, device)


models(placed)(lambda x, device: x)  # a program runs on one device


def asarray(obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None) -> Array:
    if not isinstance(obj, Array):
        if copy is False:
            raise ValueError("Unable to avoid a copy while putting data on a device.")
        return placed(np.asarray(obj, dtype), device)
    converts = dtype is not None and np.dtype(dtype) != obj.dtype
    moves = device is not None and resolve_device(device) is not obj.device
    if copy is False:
        if converts or moves:
            raise ValueError("Unable to avoid a copy while changing an array's dtype or device.")
        return obj
    if obj.form.is_scalar:
        return placed(np.asarray(obj, dtype), device or obj.device)
    if converts or (copy and not moves):
        return placed(obj.astype(obj.dtype if dtype is None else dtype), device)
    return placed(obj, device)


models(asarray)(lambda obj, /, *, dtype=None, device=None, copy=None: calls.call(np.asarray, obj, dtype, copy=copy))


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """Another library's array is always copied: XLA works in place only on memory of its own."""
    if isinstance(x, Array):
        return asarray(x, device=device, copy=copy)
    on_cpu = x.__dlpack_device__()[0] == dlpack.CPU
    if copy is False:
        raise BufferError("Another library's memory cannot become an Array without a copy.")
    contents = np.from_dlpack(x) if on_cpu else np.from_dlpack(x, device="cpu")
    return placed(contents, device or ("cpu" if on_cpu else None))


models(from_dlpack)(lambda x, /, *, device=None, copy=None: calls.call(np.asarray, x, copy=copy))


def arange(start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: Any = None) -> Array:
    if stop is None:
        start, stop = 0, start
    return placed(np.arange(start, stop, step, dtype=dtype), device)


def linspace(
    start: Any, stop: Any, /, num: int, *, dtype: Any = None, device: Any = None, endpoint: bool = True
) -> Array:
    return placed(np.linspace(start, stop, num, endpoint=endpoint, dtype=dtype), device)


def eye(n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: Any = None) -> Array:
    return placed(np.eye(n_rows, n_cols, k, np.float64 if dtype is None else dtype), device)


def full(shape: Shape, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Array:
    return placed(np.full(shape, fill_value, dtype), device)


def zeros(shape: Shape, *, dtype: Any = None, device: Any = None) -> Array:
    return placed(np.zeros(shape, dtype), device)


def ones(shape: Shape, *, dtype: Any = None, device: Any = None) -> Array:
    return placed(np.ones(shape, dtype), device)


def full_like(x: Any, /, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Array:
    return placed(np.full_like(x, fill_value, dtype), device)


def zeros_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Array:
    return placed(np.zeros_like(x, dtype), device)


def ones_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Array:
    return placed(np.ones_like(x, dtype), device)


empty = zeros
empty_like = zeros_like
