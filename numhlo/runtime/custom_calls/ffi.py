"""XLA's C interface for custom calls on the CPU."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

_WORD = ctypes.c_int64
_METADATA = 1  # the kind of call in which XLA asks which version of the interface we speak
_Handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
_handlers: list[Any] = []  # XLA keeps only their addresses


class Buffer(ctypes.Structure):
    _fields_ = (
        *(("size", _WORD), ("extension", _WORD), ("dtype", ctypes.c_int)),
        *(("data", _WORD), ("rank", _WORD), ("dims", ctypes.POINTER(_WORD))),
    )


class _Buffers(ctypes.Structure):
    _fields_ = (
        *(("size", _WORD), ("extension", _WORD), ("count", _WORD), ("kinds", _WORD)),
        ("items", ctypes.POINTER(ctypes.POINTER(Buffer))),
    )


class _Extension(ctypes.Structure):
    _fields_ = (("size", _WORD), ("kind", ctypes.c_int), ("next", _WORD), ("metadata", ctypes.POINTER(ctypes.c_int)))


class CallFrame(ctypes.Structure):
    _fields_ = (
        *(("size", _WORD), ("extension", ctypes.POINTER(_Extension)), ("api", _WORD), ("context", _WORD)),
        *(("stage", ctypes.c_int), ("args", _Buffers), ("results", _Buffers)),
    )


def _handle(function: Callable[[CallFrame], None], address: int) -> None:
    frame = CallFrame.from_address(address)
    if frame.extension and frame.extension[0].kind == _METADATA:
        version = frame.extension[0].metadata
        version[6], version[7] = 0, 3  # major and minor, after three words of sizes and links
    else:
        function(frame)


def register(name: str, function: Callable[[CallFrame], None]) -> Any:
    """Make `function` the target of custom calls of this name."""
    from numhlo.runtime.jaxlib_adapter import register_cpu_target

    target = functools.partial(_handle, function)
    _handlers.append(_Handler(target))
    register_cpu_target(name, _handlers[-1])
    return target


def register_builtin(name: str, function: Callable[[int], int]) -> None:
    """As `register`, for a callable that runs no bytecode, so that no signal's handler can raise inside it.

    It gets the frame's address, and returns zero. XLA asks for the version only while it registers a target.
    """
    register(name, lambda frame: None).__setstate__((function, (), {}, None))
