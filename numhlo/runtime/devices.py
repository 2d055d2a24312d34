"""The devices that programs run on. XLA is loaded when the first one is asked for."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.errors import NumhloError

_lock = threading.Lock()
_found: dict[str, list["Device"]] = {}


class Device:
    """One CPU or GPU, as listed by `devices()`."""

    def __init__(self, platform: str, handle: Any) -> None:
        self.platform = platform
        self.handle = handle

    def __repr__(self) -> str:
        return f"{self.platform}:{self.handle.id}"

    def put(self, array: np.ndarray) -> Any:
        """A new buffer that holds a copy of `array`."""
        native = np.asarray(array, None if array.dtype.isnative else array.dtype.newbyteorder("="), order="C")
        return putter(self, native.shape, native.dtype, False)(native)


@functools.lru_cache(maxsize=4096)
def putter(device: Device, shape: tuple[int, ...], dtype: np.dtype, share: bool) -> Callable[[np.ndarray], Any]:
    from numhlo.runtime import jaxlib_adapter

    return jaxlib_adapter.make_putter(device.handle, shape, dtype, share)


def _devices_of(platform: str) -> list[Device]:
    with _lock:
        if platform not in _found:
            from numhlo.runtime import jaxlib_adapter

            client = jaxlib_adapter.make_cpu_client() if platform == "cpu" else jaxlib_adapter.make_gpu_client()
            _found[platform] = [Device(platform, handle) for handle in client.local_devices()] if client else []
        return _found[platform]


def devices() -> list[Device]:
    """The available devices, GPUs first."""
    return [*_devices_of("gpu"), *_devices_of("cpu")]


class Default:
    """The device chosen with `set_default_device`. Compiled calls read this attribute directly."""

    device: Device | None = None


def set_default_device(device: Device | str) -> None:
    """Choose where calls with no `Array` among their inputs run: "cpu", "gpu", or one of `devices()`."""
    Default.device = resolve_device(device)


def resolve_device(device: Device | str | None) -> Device:
    if isinstance(device, Device):
        return device
    if device is None:
        Default.device = Default.device or devices()[0]
        return Default.device
    if device not in ("cpu", "gpu"):
        raise ValueError(f'unknown device {device!r}: use "cpu", "gpu" or one of numhlo.devices()')
    if not _devices_of(device):
        raise NumhloError("no GPU was found: it needs a driver and jaxlib's plugin for it (pip install 'jax[cuda13]')")
    return _devices_of(device)[0]
