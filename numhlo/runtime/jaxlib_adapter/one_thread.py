"""Compiles as if the machine had one core. XLA takes the number from the client, and has no option for it."""

import functools
import os
from typing import Any

from numhlo.runtime import jaxlib_adapter
from numhlo.runtime.jaxlib_adapter import stored

_THREADS = "PJRT_NPROC"


@functools.cache
def _device() -> Any:
    usual = os.environ.get(_THREADS)
    os.putenv(_THREADS, "1")
    try:
        return jaxlib_adapter.make_cpu_client(1).local_devices()[0]
    finally:
        os.unsetenv(_THREADS) if usual is None else os.putenv(_THREADS, usual)


def compile_for_one_thread(module: Any, options: dict[str, Any], callbacks: int) -> bytes:
    """A serialised executable, which any client's first CPU can load. `callbacks` says how many the module has."""
    return stored.serialize(jaxlib_adapter.compile_module(_device(), module, options, [id] * callbacks))
