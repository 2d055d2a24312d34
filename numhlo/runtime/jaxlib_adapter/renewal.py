"""A second CPU client, for a forked child. The inherited one has lost its threads, and only moves data."""

import functools
import os
from collections.abc import Callable
from typing import Any

from numhlo.runtime import jaxlib_adapter


@functools.cache
def _cpu_of(process: int) -> Any:
    return jaxlib_adapter.make_cpu_client().local_devices()[0]


def own_cpu() -> Any:
    return _cpu_of(os.getpid())


def adopting(run: Callable[..., Any], device: Any) -> Callable[..., Any]:
    """A runner like `run` that also takes the buffers of other CPU clients, without copying them."""

    def adopt(buffer: Any) -> Any:
        if buffer._sharding._device is device:
            return buffer
        contents = jaxlib_adapter.read_buffer(buffer)
        return jaxlib_adapter.make_putter(device, contents.shape, contents.dtype, True)(contents)

    return functools.wraps(run)(lambda buffers, into=None: run(list(map(adopt, buffers)), into))
