"""Hides the warnings of what tracing runs natively, on the tracing thread alone.

`warnings.catch_warnings` swaps the filters of the whole process, and two threads in it can leave all warnings off.
"""

import contextlib
import threading
import warnings
from collections.abc import Iterator
from typing import Any


class _QuietThread(threading.local):
    """Stands in a filter for the pattern of messages."""

    depth = 0

    def match(self, message: str) -> bool:
        return self.depth > 0


_thread = _QuietThread()
_FILTER = ("ignore", _thread, Warning, None, 0)


@contextlib.contextmanager
def without_warnings() -> Iterator[None]:
    filters: Any = warnings.filters
    filters.insert(0, _FILTER)
    _thread.depth += 1
    try:
        yield
    finally:
        _thread.depth -= 1
        with contextlib.suppress(ValueError):  # another thread has reset the filters
            filters.remove(_FILTER)
