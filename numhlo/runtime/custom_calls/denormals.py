"""Keeps denormal numbers on the CPU before jaxlib 0.12.2, which has an option for it.

Older versions set the processor to flush them: for good on each thread of a client's pool, and for the length of a run
on the thread that starts it. A custom call at the start of each program undoes the second, and one run per client the
first. JAX has clients of its own, so it sees neither.
"""

import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any

from numhlo.errors import NumhloError
from numhlo.runtime.custom_calls import ffi

TARGET, _POOL_TARGET = "numhlo_keep_denormals", "numhlo_keep_denormals_in_pool"
POOL_PROGRAM = f"""func.func @main() -> tensor<i8> {{
  %done = stablehlo.custom_call @{_POOL_TARGET}() {{api_version = 4 : i32, has_side_effect = true}} : () -> tensor<i8>
  return %done : tensor<i8>
}}"""
_PATIENCE = 60  # seconds for the idle threads of a pool to take one task each
_SCHEDULE, _COUNT_THREADS = 17, 18  # the places of two functions in XLA's table of them, in words
_POINTER = ctypes.c_void_p
_meetings: list[threading.Barrier] = []


@functools.cache
def _restorer() -> Callable[..., Any]:
    """Gives its thread the floating-point settings that Python has. It ignores one argument, and runs no bytecode."""
    library = ctypes.PyDLL("ucrtbase" if hasattr(ctypes, "windll") else None)
    settings = ctypes.create_string_buffer(64)
    library.fegetenv(settings)
    library.fesetenv.argtypes = _POINTER, _POINTER
    return functools.partial(library.fesetenv, settings)


@ctypes.CFUNCTYPE(None, _POINTER)
def _restore_and_meet(_: int) -> None:
    _restorer()(None)
    _meetings[-1].wait(_PATIENCE)  # so that no thread takes a second task


def _call_xla(frame: ffi.CallFrame, place: int, *arguments: Any) -> None:
    words = [0, frame.context, *(ctypes.cast(each, _POINTER).value or 0 for each in arguments)]
    request = (ctypes.c_int64 * (len(words) + 1))(8 * (len(words) + 1), *words)
    ctypes.CFUNCTYPE(_POINTER, _POINTER)(ctypes.cast(frame.api, ctypes.POINTER(_POINTER))[place])(request)


def _visit_pool(frame: ffi.CallFrame) -> None:
    count = ctypes.c_int64()
    _call_xla(frame, _COUNT_THREADS, ctypes.pointer(count))
    _meetings.append(threading.Barrier(count.value + 1))
    for _ in range(count.value):
        _call_xla(frame, _SCHEDULE, _restore_and_meet, None)


@functools.cache
def register() -> None:
    ffi.register_builtin(TARGET, _restorer())
    ffi.register(_POOL_TARGET, _visit_pool)


def keep_in_pool(run: Callable[[], Any]) -> None:
    """`run` runs `POOL_PROGRAM` to its end, on a client that is idle."""
    _meetings.clear()
    run()
    if not _meetings:
        raise NumhloError("The threads of XLA could not be set to keep denormal numbers.")
    _meetings[-1].wait(_PATIENCE)
