"""A custom call that has NumPy's BLAS multiply XLA's buffers, or the caller's ndarrays where they lie."""

import _signal  # type: ignore[import-not-found]  # `signal` takes ten times as long, to wrap results in enums
import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.runtime.memory import Memory

TARGET = "numhlo_blas_matmul"
_DTYPES: dict[int, np.dtype] = {
    11: np.dtype("f4"),
    12: np.dtype("f8"),
    15: np.dtype("c8"),
    18: np.dtype("c16"),
    5: np.dtype("i8"),
}
_SIGNALS = sorted(_signal.valid_signals())
_WORD = ctypes.c_int64
_METADATA = 1  # the kind of call in which XLA asks which version of its C interface we speak
_failures: list[Exception] = []  # XLA's threads do not know whose run they serve, so all that are under way raise


class _Buffer(ctypes.Structure):
    _fields_ = (
        *(("size", _WORD), ("extension", _WORD), ("dtype", ctypes.c_int)),
        *(("data", _WORD), ("rank", _WORD), ("dims", ctypes.POINTER(_WORD))),
    )

    def array(self) -> np.ndarray:
        dtype = _DTYPES[self.dtype]
        return Memory(None, self.data, tuple(self.dims[: self.rank]), dtype).array(dtype)


class _Buffers(ctypes.Structure):
    _fields_ = (
        *(("size", _WORD), ("extension", _WORD), ("count", _WORD), ("kinds", _WORD)),
        ("items", ctypes.POINTER(ctypes.POINTER(_Buffer))),
    )


class _Extension(ctypes.Structure):
    _fields_ = (("size", _WORD), ("kind", ctypes.c_int), ("next", _WORD), ("metadata", ctypes.POINTER(ctypes.c_int)))


class _Frame(ctypes.Structure):
    _fields_ = (
        *(("size", _WORD), ("extension", ctypes.POINTER(_Extension)), ("api", _WORD), ("context", _WORD)),
        *(("stage", ctypes.c_int), ("args", _Buffers), ("results", _Buffers)),
    )


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.POINTER(_Frame))
def _handle(pointer: Any) -> None:
    try:
        _multiply(pointer[0])
    except Exception as error:  # ctypes would only print it
        _failures.append(error.with_traceback(None))


def _multiply(frame: _Frame) -> None:
    if frame.extension and frame.extension[0].kind == _METADATA:
        version = frame.extension[0].metadata
        version[6], version[7] = 0, 3  # major and minor, after three words of sizes and links
        return
    *factors, plan = (frame.args.items[index][0].array() for index in range(3))
    result = frame.results.items[0][0].array()
    for side, (rows, columns, is_transposed) in enumerate(plan.tolist()):
        if not factors[side].ndim:
            factors[side] = Memory(None, int(factors[side]), (rows, columns), result.dtype).array(result.dtype)
        factors[side] = factors[side].T if is_transposed else factors[side]
    with np.errstate(all="ignore"):
        np.matmul(factors[0], factors[1], out=result)


def safeguarded(run: Callable[..., Any]) -> Callable[..., Any]:
    """`run`, such that no exception inside the custom call can leave a product unwritten and go unnoticed.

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
                _signal.signal(number, lambda *event: caught.append(event))
            return checked(*arguments)
        finally:
            for number, handler in handlers.items():
                _signal.signal(number, handler)
            for number, frame in caught:
                handlers[number](number, frame)

    return shielded


@functools.cache
def register() -> None:
    from numhlo.runtime.jaxlib_adapter import register_cpu_target

    register_cpu_target(TARGET, _handle)
