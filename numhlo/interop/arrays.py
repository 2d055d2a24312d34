"""Arrays to and from other libraries, on the same memory.

On the CPU, XLA never writes to memory that it was lent, or that it has lent out: it copies first. So neither a write
nor a donation on one side can destroy what the other side holds. It promises that of no other device, so there the
array is copied, on the device.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from numhlo import trees
from numhlo.api.array import wait
from numhlo.arrays.array import Array, Storage, device_view, from_numpy, whole_form
from numhlo.arrays.dlpack import CPU, CUDA, ROCM
from numhlo.ir import Type, dtypes
from numhlo.runtime.devices import devices_of, putter, resolve_device
from numhlo.runtime.dlpack_capsules import Extent
from numhlo.tracer import strides as layouts
from numhlo.tracer.windows import Window

# DLPack's kinds of memory. Pinned memory is the host's, though a GPU's driver has allocated it.
_CUDA_PINNED, _ROCM_PINNED, _CUDA_MANAGED = 3, 11, 13


def from_dlpack(tree: Any) -> Any:
    """A copy of `tree` with an `Array` for each array of another library, on its memory if XLA can use it as it is."""

    def is_foreign(node: Any) -> bool:
        return hasattr(type(node), "__dlpack__") and not isinstance(node, Array)

    if is_foreign(tree):  # if its class is written in Python, it would be taken for a branch
        return _adopted(tree)
    return trees.map_leaves(lambda leaf: _adopted(leaf) if is_foreign(leaf) else leaf, tree)


def to_jax(tree: Any) -> Any:
    """A copy of `tree` with a JAX array on the memory of each `Array`."""
    from numhlo.runtime.jaxlib_adapter import import_jax

    jax = import_jax()
    return trees.map_leaves(lambda x: jax.numpy.from_dlpack(_Lent(x)) if isinstance(x, Array) else x, tree)


def to_torch(tree: Any) -> Any:
    """A copy of `tree` with a tensor on the memory of each `Array`."""
    import torch

    def lend(array: Array) -> Any:
        return torch.from_dlpack(_Lent(array if array.form.writeable else array.copy()))  # a tensor is always writable

    return trees.map_leaves(lambda leaf: lend(leaf) if isinstance(leaf, Array) else leaf, tree)


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


class _Lent:
    """Offers a whole array on the CPU without a copy, whichever version of DLPack is asked for. Any other is copied."""

    def __init__(self, array: Array) -> None:
        array = array if array.device.mesh is None else array.to_device("cpu")
        self.array = array.copy() if array.form.path or array.device.platform != "cpu" else array
        self.__dlpack_device__ = self.array.__dlpack_device__

    def __dlpack__(self, stream: Any = None, **_: Any) -> Any:
        return self.array.__dlpack__(stream=stream, copy=False)


def _adopted(source: Any) -> Array:
    if is_tensor(source):
        source = source.detach().resolve_conj().resolve_neg()
    kind, index = (CPU, 0) if isinstance(source, np.ndarray) else source.__dlpack_device__()
    if kind in (CUDA, ROCM, _CUDA_MANAGED):
        return _from_gpu(source, index)
    if kind not in (CPU, _CUDA_PINNED, _ROCM_PINNED):
        raise BufferError(f"This array is on a device that numhlo cannot use ({kind!r}). Move it to the CPU first.")
    view, device = _host_view(source), resolve_device("cpu")
    if not dtypes.is_supported(dtypes.native(view.dtype)):
        raise TypeError(f"an array of dtype {view.dtype} cannot go to a device")
    if not (view.flags.c_contiguous and view.dtype.isnative):
        return from_numpy(view, device)
    buffer = putter(device, view.shape, view.dtype, True)(view)
    buffer.block_until_ready()  # memory that is not aligned is copied, and jaxlib 0.10 does so in the background
    return Array(Storage(buffer), whole_form(device, Type(view.shape, view.dtype)))


def _from_gpu(source: Any, index: int) -> Array:
    """`index` is the driver's number for the GPU. In a job, this process may have only some of them."""
    from numhlo.runtime.jaxlib_adapter.jax_bridge import adopt_buffer, stream_of

    resolve_device("gpu")  # which says what is missing, if there is none
    device = next((each for each in devices_of("gpu") if each.handle.local_hardware_id == index), None)
    if device is None:
        raise BufferError(f"This array is on GPU {index}, but this process has only {devices_of('gpu')}.")
    span = Extent(source, stream_of(device.handle))
    if 0 in span.shape:
        return from_numpy(np.empty(span.shape, span.dtype), device)
    buffer = adopt_buffer(span.vector(), device.handle)
    vector = Array(Storage(buffer), whole_form(device, Type((span.size,), span.dtype)))
    if layouts.is_c_contiguous(span.shape, span.strides):
        borrowed = vector[span.start :].reshape(span.shape)
    else:
        window = Window((span.size,), (span.start,), tuple((stride,) for stride in span.strides), span.shape)
        borrowed = device_view(vector, (window,), span.strides, False)
    return wait(borrowed.copy())  # its owner may write to the original as soon as this returns


def _host_view(source: Any) -> np.ndarray:
    if not str(source.dtype).endswith("bfloat16"):  # which NumPy's DLPack does not have
        return source if isinstance(source, np.ndarray) else np.from_dlpack(source)
    if is_tensor(source):
        return np.from_dlpack(source.view(sys.modules["torch"].int16)).view(dtypes.BFLOAT16)
    return np.asarray(source)
