"""Pauses Python's cycle collector while a graph is built. It would walk all nodes again and again, and free none."""

import contextlib
import gc
import os
from collections.abc import Iterator

_pauses: list[None] = []


@contextlib.contextmanager
def paused() -> Iterator[None]:
    if not gc.isenabled():
        yield
        return
    try:
        _pauses.append(None)
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.clear()


if hasattr(os, "register_at_fork"):  # the thread that would end the pause does not exist in a child
    os.register_at_fork(after_in_child=lambda: gc.enable() if _pauses else None)
