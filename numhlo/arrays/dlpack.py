"""Hands an `Array` to another library by DLPack. What the consumer gets is a snapshot, as from `np.asarray`."""

import weakref
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from numhlo.ir import Type, dtypes
from numhlo.runtime.devices import Device
from numhlo.runtime.memory import Memory, address

CPU, CUDA, ROCM = 1, 2, 10  # DLPack's numbers for kinds of memory
_lent: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()  # buffers off the CPU, by their `id`


def place_of(device: Device) -> tuple[int, int]:
    if device.platform == "cpu" or device.mesh is not None:  # a sharded array is gathered on the host
        return CPU, 0
    client = device.handle.client
    for word, kind in (("cuda", CUDA), ("rocm", ROCM), ("cpu", CPU)):
        if word in f"{client.platform} {client.platform_version}":
            return kind, device.handle.local_hardware_id
    raise BufferError(f"DLPack has no name for the memory of {device}.")


def export(array: Any, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> object:
    wanted = None if dl_device is None else tuple(dl_device)
    if array.device.mesh is not None or wanted not in (None, place_of(array.device)):
        if wanted not in (None, (CPU, 0)):
            raise BufferError(f"An array on {array.device} can be exported only there or to the host.")
        if copy is False:
            raise BufferError(f"An array on {array.device} cannot reach the host without a copy.")
        array, stream, copy = array.to_device("cpu"), None, True
    on_cpu = array.device.platform == "cpu"
    if copy is None and on_cpu and array.form.writeable and not array.form.path:
        copy = False  # also for a consumer that knows no read-only mark, such as JAX
    if on_cpu and array.dtype != dtypes.BFLOAT16:  # which NumPy's exporter lacks
        return _host_memory(np.asarray(array), max_version, copy).__dlpack__(stream=stream, max_version=max_version)
    from numhlo.runtime.jaxlib_adapter.standalone import capsule_of

    if copy is False and array.form.path:
        raise BufferError("This view cannot be exported without a copy.")
    buffer = (array if copy is False else array.copy()).storage.live_buffer()
    if copy is False and not on_cpu:
        _lent[id(buffer)] = buffer
    return capsule_of(buffer, stream)


def sparing_lent(run: Callable[..., object], device: Device, taken: Collection[int]) -> Callable[..., object]:
    """`run`, which takes over the buffers at the positions `taken`, made to take a copy of any that is lent out.

    On the CPU, XLA does that itself. On a GPU it refuses to run.
    """
    from numhlo.arrays.array import Array, Storage, whole_form

    def copy_of(buffer: Any) -> object:
        whole = Array(Storage(buffer), whole_form(device, Type(buffer.aval.shape, buffer.aval.dtype)))
        return whole.copy().storage.live_buffer()

    def run_on_copies(buffers: list[object], *rest: object) -> object:
        if _lent:
            buffers = [copy_of(x) if i in taken and id(x) in _lent else x for i, x in enumerate(buffers)]
        return run(buffers, *rest)

    return run_on_copies if taken and device.platform != "cpu" else run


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
