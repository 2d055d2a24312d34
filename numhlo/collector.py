"""Prepares Python for work on a graph.

The cycle collector pauses, as it would walk all nodes again and again, and free none. The recursion limit rises, as
each level of the user's nesting takes several frames.
"""

import functools
import gc
import os
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
RECURSION_LIMIT = 8000
_pauses: list[None] = []
_users_limits: dict[object, int] = {}  # by each piece of work that is under way, on any thread


def users_recursion_limit() -> int:
    return next(iter(tuple(_users_limits.values())), None) or sys.getrecursionlimit()


def deep(function: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        limit = _users_limits[work := object()] = users_recursion_limit()
        try:
            sys.setrecursionlimit(max(limit, RECURSION_LIMIT))
            return function(*args, **kwargs)
        finally:
            del _users_limits[work]
            if not _users_limits:
                sys.setrecursionlimit(limit)

    return run


def paused(function: Callable[P, R]) -> Callable[P, R]:
    """Not a context manager, whose frame would pass for the user's in warnings."""

    @functools.wraps(function)
    @deep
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
