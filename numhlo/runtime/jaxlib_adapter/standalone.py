"""What jaxlib expects `import jax` to have set up, for one device.

That import takes several times as long as loading a program from the disk cache, so plain use of a CPU goes without.
A later `import jax` replaces what is set here.
"""

import ctypes
import functools
from typing import Any, NamedTuple

import numpy as np
from jaxlib import cpu_feature_guard

from numhlo.runtime import faults

cpu_feature_guard.check_cpu_features()  # an error that says so, in place of an illegal instruction

from jaxlib import _jax, xla_client  # noqa: E402

if not hasattr(_jax.SingleDeviceSharding, "_to_xla_hlo_sharding"):  # jaxlib 0.10 calls it on every transfer
    _replicated = xla_client.HloSharding.replicate()
    _jax.SingleDeviceSharding._to_xla_hlo_sharding = lambda self, rank: _replicated


class BufferType(NamedTuple):
    """All that jaxlib reads of a `jax.core.ShapedArray`."""

    shape: tuple[int, ...]
    dtype: np.dtype
    weak_type: bool = False


@functools.cache
def import_jax() -> Any:
    state = np.random.get_state(legacy=False)
    import jax

    np.random.set_state(state)  # importing jax draws from the user's stream
    return jax


@functools.cache
def single_device_sharding(device: Any) -> Any:
    return _jax.SingleDeviceSharding(device)


def read_one_device(buffer: Any) -> np.ndarray:
    """A read-only ndarray of the contents, once they are ready. On the CPU it shares the memory."""
    type = buffer.aval
    try:
        flat = np.frombuffer(buffer, type.dtype)
    except BufferError:  # it is on a GPU, has a dtype that Python cannot name, or holds an error
        import_jax()
        return buffer._single_device_array_to_np_array_did_copy()[0]
    return flat if len(type.shape) == 1 else flat.reshape(type.shape)


def capsule_of(buffer: Any, stream: int | None) -> Any:
    """A DLPack capsule on the buffer's memory. It is ready for work on `stream`, or for any work if that is None."""
    return _jax.buffer_to_dlpack_managed_tensor(buffer, stream=stream)


def new_mlir_context() -> Any:
    from jaxlib.mlir import ir
    from jaxlib.mlir._mlir_libs import _jax_mlir_ext
    from jaxlib.mlir.dialects import chlo, stablehlo

    context, registry = ir.Context(), ir.DialectRegistry()
    _jax_mlir_ext.register_dialects(registry)
    context.append_dialect_registry(registry)
    context.load_all_available_dialects()
    context.enable_multithreading(False)
    stablehlo.register_dialect(context)
    chlo.register_dialect(context)
    if faults.DROPS_BARRIERS:  # for one operation in `lowering/fences.py`
        from jaxlib.mlir._mlir_libs import _mlirHlo

        _mlirHlo.register_mhlo_dialect(context)
    return context


def register_cpu_target(name: str, function_pointer: Any) -> None:
    """Make a ctypes function with XLA's FFI calling convention available to custom calls."""
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    capsule = prototype(("PyCapsule_New", ctypes.pythonapi))(function_pointer, None, None)
    xla_client.register_custom_call_target(name, capsule, "cpu", api_version=1)


@functools.cache
def load_lapack() -> Any:
    """jaxlib's `lapack` module, ready for use. Running one of its custom calls before this is a crash."""
    from jaxlib import lapack

    for name, handler, api_version in lapack.registrations()["cpu"]:
        xla_client.register_custom_call_target(name, handler, "cpu", api_version=api_version)
    lapack._lapack.initialize()
    return lapack
