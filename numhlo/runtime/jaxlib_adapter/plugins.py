"""PJRT plugins: those for GPUs, which jax finds and prepares, and any other by its path."""

import ctypes
import functools
import importlib.util
import itertools
import logging
import os
import pkgutil
import sys
from typing import Any

from numhlo.errors import NumhloError
from numhlo.runtime.jaxlib_adapter import XlaError, _jax, import_jax, xla_client

_CUDA_DRIVER = "libcuda.so.1"
_ROCM_DRIVER = "/dev/kfd"
_INSTALL = "pip install '.[cuda]', in a checkout of numhlo"
_problems: list[str] = []  # why a plugin that had a device to work with gave no client
_numbers = itertools.count()


def _installed_backends() -> list[str]:
    package = importlib.util.find_spec("jax_plugins")
    names = [module.name for module in pkgutil.iter_modules(package.submodule_search_locations)] if package else []
    return [backend for backend in ("cuda", "rocm") if any(backend in name for name in names)]


def count_cuda_devices() -> int | None:
    """How many GPUs NVIDIA's driver shows, or None with no driver."""
    try:
        driver = ctypes.CDLL(_CUDA_DRIVER)
    except OSError:
        return None
    count = ctypes.c_int()
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


def _has_hardware(backend: str) -> bool:
    return bool(count_cuda_devices()) if backend == "cuda" else os.path.exists(_ROCM_DRIVER)


def _register_plugins() -> None:
    """Have jax load the plugins and their custom calls, which can happen only once in a process."""
    xla_bridge = import_jax()._src.xla_bridge

    def note(record: logging.LogRecord) -> bool:
        if record.exc_info:
            _problems.append(str(record.exc_info[1]))
        return True

    was_known = "cuda" in xla_bridge._backend_factories
    xla_bridge.logger.addFilter(note)  # jax only logs the failure of a plugin
    try:
        xla_bridge._discover_and_register_pjrt_plugins()
    finally:
        xla_bridge.logger.removeFilter(note)
    if not was_known and (registration := xla_bridge._backend_factories.get("cuda")):
        # The plugin has just read jax's settings from the environment. They should count as they are when jax starts.
        options = xla_client.generate_pjrt_gpu_plugin_options
        registration.factory = functools.partial(xla_bridge.make_pjrt_c_api_client, "cuda", options=options)


def _client(name: str, options: dict[str, Any], coordination: Any = None) -> Any:
    if not xla_client.pjrt_plugin_initialized(name):
        xla_client.initialize_pjrt_plugin(name)
    return xla_client.make_c_api_client(name, options, coordination)


def gpu_options(backend: str) -> dict[str, Any]:
    """XLA's settings from the environment, except that memory is taken only as it is needed."""
    options = {"preallocate": False, **xla_client.generate_pjrt_gpu_plugin_options()}
    return options if backend == "cuda" else options | {"platform_name": "ROCM"}


def make_gpu_client(coordination: Any, options: dict[str, Any]) -> tuple[str, Any]:
    """The backend and a client of our own, or None for the client. With no GPU, no plugin is touched."""
    for backend in filter(_has_hardware, _installed_backends()):
        _register_plugins()
        if _jax.pjrt_plugin_loaded(backend):
            try:
                return backend, _client(backend, gpu_options(backend) | options, coordination)
            except XlaError as error:
                _problems.append(str(error))
    return "", None


def has_failed() -> bool:
    """Whether there is a GPU and its plugin, which did not start."""
    return bool(_problems)


def why_no_gpu() -> str:
    if sys.platform != "linux":
        return "XLA's plugins for GPUs run only on Linux."
    if _problems:
        return f"its plugin is installed, but did not start.\n{_problems[-1]}"
    installed, count = _installed_backends(), count_cuda_devices()
    if installed == ["rocm"]:
        return f"the ROCm plugin is installed, but AMD's driver ({_ROCM_DRIVER}) is missing or shows no device."
    missing = [] if installed else [f"the CUDA plugin is not installed ({_INSTALL})"]
    if count is None:
        missing.append(f"NVIDIA's driver ({_CUDA_DRIVER}) is missing")
    elif not count:
        missing.append("NVIDIA's driver shows no device (see `nvidia-smi` and CUDA_VISIBLE_DEVICES)")
    return ", and ".join(missing or ["the CUDA plugin did not start; jax has logged why"]) + "."


def make_plugin_client(path: str, options: dict[str, Any]) -> Any:
    import_jax()
    name = f"numhlo_plugin_{next(_numbers)}"  # not one that jax may want for the same library
    try:
        xla_client.load_pjrt_plugin_dynamically(name, path)
        return _client(name, options)
    except XlaError as error:
        raise NumhloError(f"The PJRT plugin at {path!r} did not start: {error}") from None


def prepare_gpu_eig() -> None:
    """The GPU's routine for general eigenvalues runs LAPACK on the host, and must first find it."""
    from jaxlib import gpu_solver

    gpu_solver.initialize_hybrid_kernels()
