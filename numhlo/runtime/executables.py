"""Compiles MLIR modules with the XLA options that keep NumPy's results, or loads what an earlier process compiled."""

import contextlib
import functools
import hashlib
import json
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numhlo.errors import NumhloError
from numhlo.runtime import disk_cache, faults, forks, jaxlib_adapter, libraries, toolchain
from numhlo.runtime.custom_calls import denormals
from numhlo.runtime.devices import Device
from numhlo.runtime.huge_pages import on_huge_pages
from numhlo.runtime.jaxlib_adapter import XlaError, renewal, stored


class Settings(NamedTuple):
    fast_math: bool = False
    one_thread: bool = False  # for products on the CPU


USUAL = Settings()
_prepared: dict[Any, bytes | None] = {}  # the clients that keep denormals, each with the program that made it so
_preparing = forks.released_in_child(threading.Lock())


def xla_options(device: Device, settings: Settings = USUAL) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if not settings.fast_math:
        # The algebraic simplifier turns x / c into x * (1 / c), log(exp(x)) into x, and more of the kind.
        # Without it, the reshape mover never converges, and leaves long chains of transposes.
        options["xla_disable_hlo_passes"] = "algsimp,reshape-mover"
        options["xla_allow_excess_precision"] = False
    if device.backend == "cpu" and not faults.FLUSHES_DENORMALS:
        options["xla_cpu_ftz"] = False
    if device.platform == "cpu":
        options["xla_cpu_prefer_vector_width"] = 512
        options["xla_cpu_enable_fast_min_max"] = False
        # Temporaries beyond 32 MiB land on fresh pages in every run, which costs more than overlapping kernels gains.
        options["xla_cpu_scheduler_type"] = "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
        if settings.one_thread:
            options["xla_cpu_multi_thread_eigen"] = False
        # Not xla_cpu_copy_insertion_use_region_analysis: with it, an inner loop can see its outer counter advanced.
    return options


class Executable:
    """A loaded program. `run` maps a list of buffers to a list of buffers, and checks nothing but their sizes."""

    def __init__(
        self,
        module: Any,
        result_types: Sequence[Any],
        device: Device,
        settings: Settings = USUAL,
        callbacks: Sequence[Any] = (),
    ) -> None:
        """`module` is an MLIR module, or the bytes of an executable from the disk cache."""
        handle = _usable_handle(device)
        is_renewed = handle is not device.handle
        if device.backend == "cpu" and faults.FLUSHES_DENORMALS:
            _keep_denormals(handle.client, is_renewed)
        if is_renewed and not isinstance(module, bytes):
            from numhlo.runtime.compiler_process import compile_for_cpu

            module = compile_for_cpu(module, xla_options(device, settings), len(callbacks))
        if isinstance(module, bytes):
            self.loaded = stored.deserialize(handle, module, callbacks)
            self.serialize: Callable[[], bytes] = lambda: module  # XLA would leave the machine code out
        else:
            self.loaded = jaxlib_adapter.compile_module(handle, module, xla_options(device, settings), callbacks)
            self.serialize = functools.partial(stored.serialize, self.loaded)
        run = jaxlib_adapter.make_runner(self.loaded, handle, result_types)
        needs = jaxlib_adapter.memory_needs(self.loaded)
        self.temporary_bytes: int | None = needs and needs.temp_size_in_bytes
        if device.platform == "cpu" and device.mesh is None:
            run = on_huge_pages(run, self.temporary_bytes or 0)
        reload = functools.partial(_reloaded, self.serialize, result_types, device, callbacks)
        self.run = forks.replaced_in_child(renewal.adopting(run, handle) if is_renewed else run, reload)

    def optimized_text(self) -> str:
        return jaxlib_adapter.optimized_text(self.loaded)


def _keep_denormals(client: Any, is_renewed: bool) -> None:
    from numhlo.runtime.compiler_process import compile_for_cpu

    with _preparing:
        if client in _prepared:
            return
        denormals.register()
        handle = client.local_devices()[0]
        contents: bytes | None
        if is_renewed:
            contents = next(filter(None, _prepared.values()), None) or compile_for_cpu(denormals.POOL_PROGRAM, {}, 0)
            loaded = stored.deserialize(handle, contents, ())
        else:
            loaded = jaxlib_adapter.compile_module(handle, denormals.POOL_PROGRAM, {})
            contents = stored.serialize(loaded) if handle.id == 0 else None
        run = jaxlib_adapter.awaiting(jaxlib_adapter.make_runner(loaded, handle, [((), np.dtype(np.int8))]))
        denormals.keep_in_pool(lambda: run([]))
        _prepared[client] = contents


def _usable_handle(device: Device) -> Any:
    if forks.Inherited.xla and str(device) == "cpu:0":
        return renewal.own_cpu()
    if forks.Inherited.devices:
        remedy = 'Start processes with `multiprocessing.get_context("spawn")`, or fork before the first compiled call.'
        raise NumhloError(
            f"This process was forked from one that had started XLA, so it cannot use {device}.\n{remedy}"
        )
    return device.handle


def _reloaded(
    serialize: Callable[[], bytes], result_types: Sequence[Any], device: Device, callbacks: Sequence[Any]
) -> Any:
    _usable_handle(device)  # before touching a GPU's executable
    return Executable(serialize(), result_types, device, callbacks=callbacks).run


def load_or_compile(
    fingerprint: tuple[bytes, Sequence[Any]] | None,
    lower: Callable[[], tuple[Any, Sequence[Any]]],
    result_types: Sequence[Any],
    device: Device,
    settings: Settings,
) -> Executable:
    """An executable from the disk cache, or else a new one, which is stored there.

    `lower` returns a module and its callbacks. `fingerprint` has a digest of all that the module depends on, and the
    Python functions that those callbacks are among.
    """
    digest, functions = fingerprint or (None, ())
    key = digest and _key(digest, device, settings)
    if key and (entry := disk_cache.read(key)):
        heading, _, contents = entry.partition(b"\n")
        needed, order = json.loads(heading)
        libraries.load(needed)
        with contextlib.suppress(XlaError):
            return Executable(contents, result_types, device, settings, [functions[index] for index in order])
    module, callbacks = lower()
    positions = {id(function): index for index, function in enumerate(functions)}
    order = [positions.get(id(function)) for function in callbacks]
    if not key or None in order or not disk_cache.is_writable():
        return Executable(module, result_types, device, settings, callbacks)
    heading = json.dumps([libraries.named_in(stored.bytecode(module)), order]).encode()
    executable = Executable(module, result_types, device, settings, callbacks)
    with contextlib.suppress(XlaError, MemoryError):  # not every executable can be serialised
        disk_cache.write(key, b"\n".join([heading, executable.serialize()]))
    return executable


def _key(digest: bytes, device: Device, settings: Settings) -> bytes | None:
    hardware = device.cache_key
    if disk_cache.folder() is None or hardware is None or (tools := toolchain.describe()) is None:
        return None
    recipe = tools, hardware, xla_options(device, settings)
    return hashlib.sha256(digest + ascii(recipe).encode()).digest()
