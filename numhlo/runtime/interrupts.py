"""The one way to defer the handlers of signals, such as that of Ctrl-C."""

import _signal  # type: ignore[import-not-found]  # `signal` takes ten times as long, to wrap results in enums
import contextlib
import ctypes
import os
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType
from typing import TypeVar

T = TypeVar("T")
_SIGNALS = sorted(_signal.valid_signals())
_Action = ctypes.c_int64 * 32  # room for any system's `struct sigaction`
_sigaction = ctypes.PyDLL(None).sigaction if os.name == "posix" else lambda number, new, old: 0


def swap_handler(number: int, handler: Callable[[int, FrameType | None], object]) -> None:
    """Put `handler` in the place of another Python function. Only the main thread may call this.

    `signal.signal` alone would also erase a handler such as `faulthandler.register`'s, and the flags of `siginterrupt`.
    """
    action = _Action()
    _sigaction(number, None, action)
    try:
        _signal.signal(number, handler)
    finally:
        _sigaction(number, action, None)


class Deferral:
    """Holds Python's signal handlers back while a program runs Python code from which no exception may escape."""

    def __init__(self) -> None:
        self._handlers: dict[int, Callable[[int, FrameType | None], object]] = {}
        self._caught: list[tuple[int, FrameType | None]] = []
        self._is_open = False

    def around(self, run: Callable[..., T], *arguments: object) -> T:
        """`run(*arguments)`, and then the handlers of the signals that came meanwhile."""
        if threading.current_thread() is not threading.main_thread():
            return run(*arguments)
        self._handlers = {number: handler for number in _SIGNALS if callable(handler := _signal.getsignal(number))}
        catch = self._catch
        try:
            for number in self._handlers:
                swap_handler(number, catch)
            return run(*arguments)
        finally:
            for number, handler in self._handlers.items():
                if _signal.getsignal(number) is catch:
                    swap_handler(number, handler)
            self._deliver()

    def lifted(self, function: Callable[..., T], *arguments: object) -> T:
        """Call the user's code, which handlers may interrupt. The caller must catch whatever they raise."""
        try:
            self._is_open = True
            self._deliver()
            return function(*arguments)
        finally:
            self._is_open = False

    def _catch(self, number: int, frame: FrameType | None) -> None:
        self._caught.append((number, frame))
        if self._is_open:
            self._deliver()

    def _deliver(self) -> None:
        while self._caught:
            number, frame = self._caught.pop(0)
            self._handlers[number](number, frame)


def is_in_callback() -> bool:
    """Whether a running program is waiting for this thread."""
    return any(frame.f_code is Deferral.lifted.__code__ for frame, _ in traceback.walk_stack(sys._getframe()))


class Watch:
    """Tells a program on any thread that Ctrl-C has come, while Python's handler waits for the main thread."""

    def __init__(self) -> None:
        self.has_stopped = False
        self._thread: int | None = None
        self._pipe: socket.socket
        self._seen = b""

    def around(self, run: Callable[..., T], *arguments: object) -> T:
        """Only a handler that is sure to raise may cut a program short."""
        is_ours = threading.current_thread() is threading.main_thread() and self._thread is None
        if not is_ours:
            return run(*arguments)
        self.has_stopped, self._seen = False, b""
        self._raising = {x for x in _SIGNALS if _signal.getsignal(x) is _signal.default_int_handler}
        return Deferral().around(self._watching, run, *arguments)

    def _watching(self, run: Callable[..., T], *arguments: object) -> T:
        self._pipe, writer = socket.socketpair()
        with self._pipe, writer:
            for end in (self._pipe, writer):
                end.setblocking(False)
            usual = _signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
            try:
                self._thread = threading.get_ident()
                return run(*arguments)
            finally:
                _signal.set_wakeup_fd(usual)
                self._read()
                self._thread = None
                if usual >= 0 and self._seen:  # An event loop learns of signals in this way.
                    os.write(usual, self._seen)

    def _read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._seen += self._pipe.recv(4096)

    def must_stop(self, thread: int) -> bool:
        """For a program that this thread has launched."""
        if thread != self._thread:
            return False
        self._read()
        self.has_stopped = not self._raising.isdisjoint(self._seen)
        return self.has_stopped


WATCH = Watch()
