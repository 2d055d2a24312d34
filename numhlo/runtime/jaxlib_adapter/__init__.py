"""Every reach into the private names of jaxlib and jax. Importing this module loads XLA."""

import importlib
import itertools
import math
import operator
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

# XLA reads this once, as it loads. The value is the one that importing jax would set, so jax sees no difference.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")

from numhlo.runtime import failures
from numhlo.runtime.huge_pages import on_huge_pages
from numhlo.runtime.jaxlib_adapter.standalone import (
    BufferType,
    import_jax,
    load_lapack,
    new_mlir_context,
    read_one_device,
    register_cpu_target,
    single_device_sharding,
)

# isort: split
from jaxlib import _jax, xla_client

__all__ = ["new_mlir_context", "register_cpu_target"]

XlaError = _jax.JaxRuntimeError
_COPY_NOW = _jax.HostBufferSemantics.IMMUTABLE_ONLY_DURING_CALL
_SHARE = _jax.HostBufferSemantics.ZERO_COPY
_MLIR = {"mlir": "ir", **{name: f"dialects.{name}" for name in ("chlo", "func", "sdy", "stablehlo")}}


def __getattr__(name: str) -> Any:
    """MLIR's bindings load on first use: a program from the disk cache needs none."""
    if name not in _MLIR:
        raise AttributeError(name)
    return importlib.import_module(f"jaxlib.mlir.{_MLIR[name]}")


def make_cpu_client(count: int | None = None, **options: Any) -> Any:
    """A client of our own that runs programs on the calling thread, which saves a hand-off per call."""
    return xla_client.make_cpu_client(**{"asynchronous": False, "num_devices": count, **options})


def _is_grid(handle: Any) -> bool:
    """A handle is one of XLA's devices, or a `meshes.Grid` of them."""
    return not isinstance(handle, _jax.Device)


def device_list(handle: Any) -> Any:
    return xla_client.DeviceList(handle.devices if _is_grid(handle) else (handle,))


def compile_options(handle: Any, overrides: dict[str, Any]) -> Any:
    options, ids = xla_client.CompileOptions(), [device.id for device in device_list(handle)]
    options.env_option_overrides = list(overrides.items())
    options.num_partitions = len(ids)
    options.device_assignment = xla_client.DeviceAssignment.create(np.array([ids]))
    build = options.executable_build_options
    if _is_grid(handle):
        build.use_spmd_partitioning = build.use_shardy_partitioner = True
        build.allow_spmd_sharding_propagation_to_parameters = build.allow_spmd_sharding_propagation_to_output = [True]
    if handle.client.platform != "cpu" and (folder := import_jax()._src.lib.cuda_path):
        build.debug_options.xla_gpu_cuda_data_dir = folder  # where NVIDIA's wheels put the assembler and libdevice
    return options


def compile_module(handle: Any, module: Any, overrides: dict[str, Any], callbacks: Sequence[Any] = ()) -> Any:
    options = compile_options(handle, overrides)
    hooks = [list(callbacks)] if callbacks else []  # even with an empty list, the module cannot be text
    return handle.client.compile_and_load(module, device_list(handle), options, *hooks)


def make_putter(device: Any, shape: tuple[int, ...], dtype: np.dtype, share: bool) -> Callable[[np.ndarray], Any]:
    """A function from an ndarray of exactly this type to a buffer. With `share`, aligned memory is not copied."""
    aval, sharding, devices = BufferType(shape, dtype), single_device_sharding(device), [device]
    device_put, force_copy, semantics = _jax.batched_device_put, not share, _SHARE if share else _COPY_NOW

    def put(array: np.ndarray) -> Any:
        try:
            return device_put(aval, sharding, [array], devices, True, force_copy, semantics, True)
        except XlaError as error:
            raise failures.explain(error, device, array=array) from None

    is_allocated = device.client.platform == "cpu" and not share
    return on_huge_pages(put, math.prod(shape) * dtype.itemsize) if is_allocated else put


def memory_needs(executable: Any) -> Any:
    """XLA's sizes of the arguments, results and temporaries, or None from a plugin that does not tell."""
    try:
        return executable.get_compiled_memory_stats()
    except XlaError:
        return None


def make_runner(executable: Any, handle: Any, types: Sequence[Any]) -> Callable[..., Any]:
    """A function from argument buffers to result buffers, whose shapes and dtypes are `types`.

    Its attribute `explain` gives the exception to raise for one of XLA's.
    """
    if _is_grid(handle):
        placed = handle.placed_results(executable, types)
    else:
        placed = [(BufferType(*type), single_device_sharding(handle)) for type in types]
    unchecked = {"_skip_checks": True} if "_skip_checks" in _jax.array_result_handler.__doc__ else {}  # jaxlib 0.10
    handlers = [_jax.array_result_handler(*each, committed=True, **unchecked) for each in placed]
    execute, collect_garbage = executable.execute_sharded, _jax.collect_garbage
    consume = operator.methodcaller("consume_with_handlers", handlers)

    def explain(error: Exception) -> Exception:
        return failures.explain(error, handle, needs=needs)

    def run(buffers: list[Any], into: list[Any] | None = None) -> Any:
        collect_garbage()  # each run leaves a Python object in XLA's queue, which only this or a transfer empties
        try:
            if into is None:
                return consume(execute(buffers))
            # One call with no Python inside, so the results are in `into` before a signal's handler can raise.
            return into.extend(itertools.chain.from_iterable(map(consume, map(execute, (buffers,)))))
        except XlaError as error:
            raise explain(error) from None

    def run_if_there_is_room(buffers: list[Any], into: list[Any] | None = None) -> Any:
        failures.require_room(handle, needs)
        return run(buffers, into)

    needs = memory_needs(executable)
    chosen: Any = run_if_there_is_room if needs is not None and failures.risks_arguments(needs) else run
    chosen.explain = explain
    return chosen


def awaiting(run: Any, polls: bool = False) -> Callable[..., Any]:
    """A runner like `run` that returns only when the program has ended, on a device that would run ahead.

    A thread that is left in XLA's own wait crashes Python's exit. One that `polls` may be abandoned.
    """

    def run_and_wait(buffers: list[Any], into: list[Any] | None = None) -> Any:
        results = [] if into is None else into
        run(buffers, results)
        try:
            started = time.monotonic()
            for result in results:
                while polls and not result.is_ready():
                    time.sleep(min((time.monotonic() - started) / 20, 0.01))
                result.block_until_ready()
        except XlaError as error:
            raise run.explain(error) from None
        return results

    return run_and_wait


def is_on_mesh(buffer: Any) -> bool:
    return type(buffer._sharding) is _jax.NamedSharding


def wait_for(buffer: Any) -> None:
    try:
        buffer.block_until_ready()
    except XlaError as error:
        raise failures.explain(error) from None


def read_buffer(buffer: Any) -> np.ndarray:
    """A read-only ndarray of the buffer's contents, once they are ready. On the CPU it shares the memory."""
    try:
        return read_one_device(buffer)
    except XlaError as error:
        raise failures.explain(error) from None


def optimized_text(executable: Any) -> str:
    return executable.hlo_modules()[0].to_string()


def lapack_target(routine: str, dtype: np.dtype) -> str:
    """The custom call of a LAPACK routine. This also loads LAPACK, without which running the call is a crash."""
    return load_lapack().prepare_lapack_call(f"{routine}_ffi", dtype)
