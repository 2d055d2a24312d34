"""Python functions as targets of custom calls on the CPU, through XLA's C interface. They see its buffers uncopied."""

import functools
from collections.abc import Callable
from typing import Any

from numhlo.runtime.custom_calls import ffi
from numhlo.runtime.custom_calls.ffi import Buffer
from numhlo.runtime.interrupts import Deferral

_failures: list[Exception] = []  # XLA's threads do not know whose run they serve, so all that are under way raise


@functools.cache
def register(name: str, function: Callable[[list[Buffer], Buffer], None]) -> None:
    """`function` gets the operands and the one result. A program that calls it must be `safeguarded`."""

    def handle(frame: ffi.CallFrame) -> None:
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

    return lambda *arguments: Deferral().around(checked, *arguments)
