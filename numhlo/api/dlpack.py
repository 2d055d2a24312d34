"""Hands an `Array` to another library by DLPack. What the consumer gets is a snapshot, as from `np.asarray`."""

from typing import Any

import numpy as np

from numhlo.ir import dtypes
from numhlo.runtime.memory import Memory, address

CPU = 1  # DLPack's number for host memory


def export(array: Any, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> Any:
    if array.device.mesh is not None:  # it has no one buffer
        if copy is False:
            raise BufferError("A sharded array cannot be exported without a copy.")
        array = array.to_device("cpu")
    on_cpu = array.device.platform == "cpu"
    if copy is None and on_cpu and array._form.writeable and not array._form.path:
        copy = False  # also for a consumer that knows no read-only mark, such as JAX
    if array.dtype == dtypes.BFLOAT16 or not (on_cpu or dl_device == (CPU, 0)):  # beyond NumPy's exporter
        if copy is False and array._form.path:
            raise BufferError("This view cannot be exported without a copy.")
        whole = array if copy is False else array.copy()
        from numhlo.runtime.jaxlib_adapter import import_jax

        import_jax()  # which gives buffers this method
        return whole._storage.live_buffer().__dlpack__(stream=stream, dl_device=dl_device)
    if copy is False and not on_cpu:
        raise BufferError(f"An array on {array.device} cannot reach the host without a copy.")
    return _host_memory(np.asarray(array), max_version, copy).__dlpack__(
        stream=stream, max_version=max_version, dl_device=dl_device
    )


def _host_memory(snapshot: np.ndarray, max_version: Any, copy: bool | None) -> np.ndarray:
    can_mark_read_only = max_version is not None and max_version[0] >= 1
    if copy or (copy is None and not (can_mark_read_only and snapshot.flags.forc)):
        return snapshot.copy()
    if can_mark_read_only:
        return snapshot
    if not snapshot.flags.c_contiguous:
        raise BufferError("This view cannot be exported without a copy, before DLPack 1.0.")
    # The consumer insists on sharing, in a version that has no mark. It is on trust not to write.
    return Memory(snapshot, address(snapshot), snapshot.shape, snapshot.dtype).array(snapshot.dtype)
