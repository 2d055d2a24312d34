"""The devices that programs run on. XLA is loaded when one is first needed for more than a kernel."""

from __future__ import annotations

import functools
import importlib.util
import os
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from numhlo.errors import NumhloError
from numhlo.runtime import forks

VARIABLE = "NUMHLO_DEVICE"
_lock = forks.released_in_child(threading.RLock())
_found: dict[str, list[Device]] = {}  # by "cpu:0", "cpu", "gpu" or the path of a plugin


class Device:
    """One CPU or GPU, as listed by `devices()`.

    `platform` is "cpu", "gpu" or "plugin". `backend` says whose custom calls it has: "cpu", "cuda", "rocm" or "plugin".
    """

    mesh: Any = None  # for a place that spans several devices

    def __init__(self, platform: str, handle: Any, backend: str = "", name: str = "") -> None:
        self.platform = platform
        self.handle = handle
        self.backend = backend or platform
        self._name = name or f"{platform}:{handle.id}"

    def __repr__(self) -> str:
        return self._name

    def __deepcopy__(self, memo: Any) -> Device:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return resolve_device, (self._name,)

    @property
    def cache_key(self) -> str | None:
        """What an executable for this device depends on, or None if none may be kept."""
        return f"{self.backend} {self.handle.client.platform_version} {self.handle.device_kind} {self.handle.id}"

    def fitted(self, shape: tuple[int, ...]) -> Device:
        """The nearest place that can hold an array of this shape."""
        return self

    def put(self, array: np.ndarray) -> Any:
        """A new buffer that holds a copy of `array`."""
        native = np.asarray(array, None if array.dtype.isnative else array.dtype.newbyteorder("="), order="C")
        if native.dtype == np.bool_:  # any byte but zero is True to NumPy, while XLA expects a one
            native = native.astype(np.uint8).view(np.bool_)
        return putter(self, native.shape, native.dtype, False)(native)


class _FirstCpu(Device):
    def __init__(self) -> None:
        self.platform, self.backend, self._name = "cpu", "cpu", "cpu:0"

    @functools.cached_property
    def handle(self) -> Any:  # type: ignore[override]
        devices_of("cpu")
        return vars(self)["handle"]


def _first_cpu() -> Device:
    with _lock:
        if "cpu:0" not in _found:
            # Temporaries are allocated anew for each run. Once glibc has freed a block of this size, it serves smaller
            # ones from pages that it keeps, as it does in any NumPy program that has dropped a large array.
            np.empty((32 << 20) - (64 << 10), np.uint8)
            _found["cpu:0"] = [_FirstCpu()]
        return _found["cpu:0"][0]


@functools.lru_cache(maxsize=4096)
def putter(device: Device, shape: tuple[int, ...], dtype: np.dtype, share: bool) -> Callable[[np.ndarray], Any]:
    from numhlo.runtime import jaxlib_adapter

    if device.mesh is not None:
        return device.mesh.handle.make_putter(device.axes, shape, dtype)  # type: ignore[attr-defined]
    return jaxlib_adapter.make_putter(device.handle, shape, dtype, share)


def devices_of(platform: str) -> list[Device]:
    with _lock:
        if platform == "cpu" and platform not in _found:
            from numhlo.runtime.jaxlib_adapter import make_cpu_client

            _first_cpu().handle, *others = make_cpu_client().local_devices()
            _found[platform] = [_first_cpu(), *(Device(platform, handle) for handle in others)]
        elif platform not in _found:
            open_gpus()
        return _found[platform]


def open_gpus(coordination: Any = None, **options: Any) -> list[Device]:
    """Make the one client for this process's GPUs. Returns those of every process that `coordination` joins."""
    from numhlo.runtime.jaxlib_adapter import plugins

    with _lock:
        if _found.get("gpu"):
            raise NumhloError("The GPUs are already in use. Call `initialize` before anything runs on a device.")
        backend, client = plugins.make_gpu_client(coordination, options)
        every = [Device("gpu", handle, backend) for handle in client.devices()] if client else []
        _found["gpu"] = [device for device in every if device.handle in client.local_devices()]
        return every


def devices() -> list[Device]:
    """The available devices of this process: GPUs, then CPUs, then those of `load_plugin`."""
    with _lock:
        built_in = [*devices_of("gpu"), *devices_of("cpu")]
        return built_in + [device for found in _found.values() for device in found if device not in built_in]


def load_plugin(path: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> list[Device]:
    """Load a PJRT plugin from a shared library, and return its devices. `options` go to its client."""
    from numhlo.runtime.jaxlib_adapter import plugins

    library = os.path.realpath(path)
    if not os.path.isfile(library):
        raise FileNotFoundError(f"there is no PJRT plugin at {os.fspath(path)!r}")
    with _lock:
        if library not in _found:
            client = plugins.make_plugin_client(library, dict(options or {}))
            _found[library] = [
                Device("plugin", handle, name=f"{client.platform}:{handle.id}") for handle in client.local_devices()
            ]
        return list(_found[library])


class Default:
    """The device chosen with `set_default_device`. Compiled calls read this attribute directly."""

    device: Device | None = None
    found: Device | None = None  # what serves if none is chosen


def set_default_device(device: Device | str) -> None:
    """Choose where calls with no `Array` among their inputs run: "cpu", "gpu", "gpu:1", or one of `devices()`."""
    Default.device = resolve_device(device)


def may_have_gpus() -> bool:
    return bool(_found.get("gpu") or importlib.util.find_spec("jax_plugins"))


def _first_device() -> Device:
    if not may_have_gpus():
        return _first_cpu()
    from numhlo.runtime.jaxlib_adapter import plugins

    first = devices()[0]
    if first.platform == "cpu" and plugins.has_failed():
        remedy = f"Set {VARIABLE}=cpu to choose the CPU without this warning."
        warnings.warn(f"numhlo runs on the CPU. There is a GPU, and {plugins.why_no_gpu()}\n{remedy}", stacklevel=1)
    return first


def chosen_device() -> Device | None:
    """The default device, if the user has named one."""
    if Default.device is None and (name := os.environ.get(VARIABLE)):
        Default.device = resolve_device(name)
    return Default.device


def resolve_device(device: Device | str | None) -> Device:
    if isinstance(device, Device):
        return device
    if device is None:
        if chosen := chosen_device():
            return chosen
        Default.found = Default.found or _first_device()
        return Default.found
    if device in ("cpu", "cpu:0"):
        return _first_cpu()
    platform = device.partition(":")[0] if isinstance(device, str) else ""
    found = devices_of(platform) if platform in ("cpu", "gpu") else devices()
    if not found:
        from numhlo.runtime.jaxlib_adapter import plugins

        raise NumhloError(f"no GPU was found: {plugins.why_no_gpu()}")
    for each in found:
        if device in (str(each), str(each).partition(":")[0]):
            return each
    raise ValueError(f'unknown device {device!r}: use "cpu", "gpu" or one of numhlo.devices(), which are {devices()}')
