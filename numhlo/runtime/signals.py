"""Changes which Python function handles a signal, without disturbing what C code has installed for it."""

import _signal  # type: ignore[import-not-found]  # `signal` takes ten times as long, to wrap results in enums
import ctypes
import os
from collections.abc import Callable
from typing import Any

_Action = ctypes.c_int64 * 32  # room for any system's `struct sigaction`
_sigaction = ctypes.PyDLL(None).sigaction if os.name == "posix" else lambda number, new, old: 0


def swap_handler(number: int, handler: Callable[[int, Any], Any]) -> None:
    """Put `handler` in the place of another Python function. Only the main thread may call this.

    `signal.signal` alone would also erase a handler such as `faulthandler.register`'s, and the flags of `siginterrupt`.
    """
    action = _Action()
    _sigaction(number, None, action)
    try:
        _signal.signal(number, handler)
    finally:
        _sigaction(number, action, None)
