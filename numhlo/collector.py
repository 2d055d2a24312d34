"""Pauses Python's cycle collector while a graph is built. It would walk all nodes again and again, and free none."""

import functools
import gc
import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
_pauses: list[None] = []


def paused(function: Callable[P, R]) -> Callable[P, R]:
    """Not a context manager, whose frame would pass for the user's in warnings."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        if not gc.isenabled():
            return function(*args, **kwargs)
        try:
            _pauses.append(None)
            gc.disable()
            return function(*args, **kwargs)
        finally:
            gc.enable()
            _pauses.clear()

    return run


if hasattr(os, "register_at_fork"):  # the thread that would end the pause does not exist in a child
    os.register_at_fork(after_in_child=lambda: gc.enable() if _pauses else None)
