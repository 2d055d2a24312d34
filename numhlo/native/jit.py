"""From the text of a module to a built-in function, through LLVM and the disk cache."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import itertools
import threading
from collections.abc import Callable, Iterable
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from numhlo import thresholds
from numhlo.native import arena_library, pool
from numhlo.native.kernel import ENTRY, Kernel
from numhlo.native.recipes import distributions
from numhlo.runtime import disk_cache, forks

_FAST_CALL = 0x80  # CPython's METH_FASTCALL
_lock = forks.released_in_child(threading.RLock())
_serials = itertools.count()
_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class _Definition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


@functools.cache
def _processor() -> tuple[str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


@functools.cache
def _machine(purpose: str = "compiling") -> Any:
    name, features = _processor()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(name, features, opt=2, reloc="pic", codemodel="small")


@functools.cache
def _linker() -> Any:
    linker = llvm.create_lljit_compiler(_machine("linking"), use_jit_link=True)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(linker))  # A kernel may still run on some thread as Python exits.
    return linker


def optimized(text: str) -> Any:
    with _lock:
        machine = _machine()
        heading = f'target triple = "{llvm.get_process_triple()}"\ntarget datalayout = "{machine.target_data}"\n'
        module = llvm.parse_assembly(heading + text, llvm.create_context())
        module.verify()
        is_long = max(function.count("\nb") for function in text.split("\n}")) > thresholds.NATIVE_BLOCKS
        tuning = llvm.create_pipeline_tuning_options(speed_level=1 if is_long else 2)
        tuning.loop_vectorization = tuning.loop_interleaving = True
        builder = llvm.create_pass_builder(machine, tuning)
        manager = builder.getModulePassManager()
        manager.run(module, builder)
        NewPassManager._dispose(manager)  # llvmlite's own `close` frees nothing, which leaks 80 KB for each kernel.
        manager.detach()
        return module


def _object_code(text: str) -> bytes:
    key = hashlib.sha256(repr((llvmlite.__version__, _processor(), text)).encode()).digest()
    if (found := disk_cache.read(key)) is None:
        found = _machine().emit_object(optimized(text))
        disk_cache.write(key, found)
    return found


def _library(text: str) -> Any:
    return llvm.JITLibraryBuilder().add_object_img(_object_code(text)).add_current_process()


def _lasting(title: str, text: str, exported: Iterable[str]) -> Any:
    builder = functools.reduce(lambda builder, name: builder.export_symbol(name), exported, _library(text))
    library = builder.link(_linker(), title)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))  # Threads that use it may outlive the interpreter.
    return library


@functools.cache
def _pool() -> Any:
    library = _lasting("pool", pool.TEXT, pool.EXPORTED)
    pool.start(library.__getitem__)
    return library


@functools.cache
def _arena() -> Any:
    return _lasting("arena", arena_library.text(), arena_library.FUNCTIONS)


@functools.cache
def arena_releaser() -> Callable[[int], object]:
    with _lock:
        return ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(_arena()[arena_library.PREFIX + "release"])


def load(kernel: Kernel) -> Callable[..., tuple[Any, ...]]:
    with _lock:
        builder = _library(kernel.text)
        if pool.ENTRY in kernel.imported:
            builder.import_symbol(pool.ENTRY, _pool()[pool.ENTRY])
        for name in kernel.imported:
            if name in arena_library.FUNCTIONS:
                builder.import_symbol(name, _arena()[name])
            elif name.startswith("random_"):
                builder.import_symbol(name, ctypes.cast(getattr(distributions(), name), ctypes.c_void_p).value)
        library = builder.export_symbol(ENTRY).link(_linker(), f"kernel {next(_serials)}")
    definition = _Definition(b"kernel", library[ENTRY], _FAST_CALL, None)
    # The function owns its tuple, and so its code and its definition.
    function: Callable[..., tuple[Any, ...]]
    function = _new_function(ctypes.addressof(definition), (*kernel.objects, library, definition), None)
    return function
