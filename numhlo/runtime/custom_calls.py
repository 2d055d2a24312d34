"""Python functions as targets of custom calls on the CPU, through XLA's C interface. They see its buffers uncopied."""

import _signal  # type: ignore[import-not-found]  # `signal` takes ten times as long, to wrap results in enums
import functools
import threading
from collections.abc import Callable
from typing import Any

from numhlo.runtime import ffi
from numhlo.runtime.ffi import Buffer
from numhlo.runtime.signals import swap_handler

_SIGNALS = sorted(_signal.valid_signals())
_failures: list[Exception] = []  # XLA's threads do not know whose run they serve, so all that are under way raise


@functools.cache
def register(name: str, function: Callable[[list[Buffer], Buffer], None]) -> None:
    """`function` gets the operands and the one result. A program that calls it must be `safeguarded`."""

    def handle(frame: ffi.Frame) -> None:
        try:
            function([frame.args.items[index][0] for index in range(frame.args.count)], frame.results.items[0][0])
        except Exception as error:  # ctypes would only print it
            _failures.append(error.with_traceback(None))

    ffi.register(name, handle)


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
