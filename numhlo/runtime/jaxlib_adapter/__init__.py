"""Every reach into the private names of jaxlib and jax. Importing this module loads XLA."""

# ruff: noqa: E402
import functools
import itertools
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")  # read once, when XLA's library loads
_random_state = np.random.get_state(legacy=False)

import jax.core
from jaxlib import _jax, xla_client
from jaxlib.mlir import ir as mlir
from jaxlib.mlir.dialects import chlo, func, stablehlo

np.random.set_state(_random_state)  # importing jax draws from the user's stream

__all__ = ["chlo", "func", "mlir", "stablehlo"]

XlaError = _jax.JaxRuntimeError
_single_device_sharding = (
    getattr(jax.sharding, "make_single_device_sharding", None) or jax.sharding.SingleDeviceSharding
)
_COPY_NOW = _jax.HostBufferSemantics.IMMUTABLE_ONLY_DURING_CALL
_SHARE = _jax.HostBufferSemantics.ZERO_COPY


def new_mlir_context() -> Any:
    from jax._src.interpreters.mlir import upstream_dialects

    context = mlir.Context()
    context.append_dialect_registry(upstream_dialects)
    context.load_all_available_dialects()
    context.enable_multithreading(False)
    stablehlo.register_dialect(context)
    chlo.register_dialect(context)
    return context


def make_cpu_client() -> Any:
    """A client of our own that runs programs on the calling thread, which saves a hand-off per call."""
    return xla_client.make_cpu_client(asynchronous=False)


def make_gpu_client() -> Any | None:
    """The client of an installed GPU plugin, if there is one and it finds a device."""
    from jax._src import xla_bridge

    xla_bridge._discover_and_register_pjrt_plugins()
    for platform in ("cuda", "rocm"):
        if _jax.pjrt_plugin_loaded(platform):
            try:
                if not xla_client.pjrt_plugin_initialized(platform):
                    xla_client.initialize_pjrt_plugin(platform)
                return xla_client.make_c_api_client(platform, {"preallocate": False})
            except XlaError:
                continue
    return None


def compile_module(device: Any, module: Any, overrides: dict[str, Any], callbacks: Sequence[Any] = ()) -> Any:
    options = xla_client.CompileOptions()
    options.env_option_overrides = list(overrides.items())
    options.device_assignment = xla_client.DeviceAssignment.create(np.array([[device.id]]))
    return device.client.compile_and_load(module, xla_client.DeviceList((device,)), options, list(callbacks))


def make_putter(device: Any, shape: tuple[int, ...], dtype: np.dtype, share: bool) -> Callable[[np.ndarray], Any]:
    """A function from an ndarray of exactly this type to a buffer. With `share`, aligned memory is not copied."""
    aval, sharding, devices = jax.core.ShapedArray(shape, dtype), _sharding(device), [device]
    put, force_copy, semantics = _jax.batched_device_put, not share, _SHARE if share else _COPY_NOW
    return lambda array: put(aval, sharding, [array], devices, True, force_copy, semantics, True)


@functools.cache
def _sharding(device: Any) -> Any:
    return _single_device_sharding(device)


def make_runner(executable: Any, device: Any, types: Sequence[Any]) -> Callable[..., Any]:
    """A function from argument buffers to result buffers, whose shapes and dtypes are `types`."""
    avals = [jax.core.ShapedArray(*type) for type in types]
    unchecked = {"_skip_checks": True} if "_skip_checks" in _jax.array_result_handler.__doc__ else {}  # jaxlib 0.10
    handlers = [_jax.array_result_handler(aval, _sharding(device), committed=True, **unchecked) for aval in avals]
    execute = executable.execute_sharded
    consume = operator.methodcaller("consume_with_handlers", handlers)

    def run(buffers: list[Any], into: list[Any] | None = None) -> Any:
        if into is None:
            return consume(execute(buffers))
        # One call with no Python inside, so the results are in `into` before a signal's handler can raise.
        return into.extend(itertools.chain.from_iterable(map(consume, map(execute, (buffers,)))))

    return run


def read_buffer(buffer: Any) -> np.ndarray:
    """A read-only ndarray of the buffer's contents, once they are ready. On the CPU it shares the memory."""
    return buffer._single_device_array_to_np_array_did_copy()[0]


def optimized_text(executable: Any) -> str:
    return executable.hlo_modules()[0].to_string()


def register_cpu_target(name: str, function_pointer: Any) -> None:
    """Make a ctypes function with XLA's FFI calling convention available to custom calls."""
    xla_client.register_custom_call_target(name, jax.ffi.pycapsule(function_pointer), "cpu", api_version=1)


def lapack_target(routine: str, dtype: np.dtype) -> str:
    """The custom call of a LAPACK routine. This also loads LAPACK, without which running the call is a crash."""
    from jaxlib import lapack

    return lapack.prepare_lapack_call(f"{routine}_ffi", dtype)
