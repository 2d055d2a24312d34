"""Python functions as targets of custom calls on the CPU, through XLA's C interface. They see its buffers uncopied."""

import _signal  # type: ignore[import-not-found]  # `signal` takes ten times as long, to wrap results in enums
import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any

from numhlo.runtime.signals import swap_handler

_SIGNALS = sorted(_signal.valid_signals())
_WORD = ctypes.c_int64
_METADATA = 1  # the kind of call in which XLA asks which version of its C interface we speak
_failures: list[Exception] = []  # XLA's threads do not know whose run they serve, so all that are under way raise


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


class _Frame(ctypes.Structure):
    _fields_ = (
        *(("size", _WORD), ("extension", ctypes.POINTER(_Extension)), ("api", _WORD), ("context", _WORD)),
        *(("stage", ctypes.c_int), ("args", _Buffers), ("results", _Buffers)),
    )


@functools.cache  # which also keeps the C function alive
def register(name: str, function: Callable[[list[Buffer], Buffer], None]) -> Any:
    """`function` gets the operands and the one result. A program that calls it must be `safeguarded`."""
    from numhlo.runtime.jaxlib_adapter import register_cpu_target

    @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.POINTER(_Frame))
    def handle(pointer: Any) -> None:
        frame = pointer[0]
        if frame.extension and frame.extension[0].kind == _METADATA:
            version = frame.extension[0].metadata
            version[6], version[7] = 0, 3  # major and minor, after three words of sizes and links
            return
        try:
            function([frame.args.items[index][0] for index in range(frame.args.count)], frame.results.items[0][0])
        except Exception as error:  # ctypes would only print it
            _failures.append(error.with_traceback(None))

    register_cpu_target(name, handle)
    return handle


def safeguarded(run: Callable[..., Any]) -> Callable[..., Any]:
    """`run`, such that no exception inside a custom call can leave its result unwritten and go unnoticed.

    Python's signal handlers are held back until it ends.
    """

    def checked(*arguments: Any) -> Any:
        earlier = len(_failures)
        results = run(*arguments)
        if len(_failures) > earlier:
            raise _failures[-1]
        return results

    def shielded(*arguments: Any) -> Any:
        if threading.current_thread() is not threading.main_thread():
            return checked(*arguments)
        handlers = {number: handler for number in _SIGNALS if callable(handler := _signal.getsignal(number))}
        caught: list[tuple[int, Any]] = []
        try:
            for number in handlers:
                swap_handler(number, lambda *event: caught.append(event))
            return checked(*arguments)
        finally:
            for number, handler in handlers.items():
                swap_handler(number, handler)
            for number, frame in caught:
                handlers[number](number, frame)

    return shielded
