"""Which of `numhlo.debug`'s switches is on. While none is, a call pays one test of `OPEN`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

VARIABLE = "NUMHLO_DEBUG"


class Switch(NamedTuple):
    run: Callable  # It gets the compiled function, the arguments and the keywords.
    is_plain: bool = False


_everywhere: Switch | None = None
_current: ContextVar[Switch | None] = ContextVar("switch")
OPEN: list[None] = []  # It has an item for each switch that is on, in any thread.


def current() -> Switch | None:
    return _current.get(_everywhere)


def switch_everywhere(switch: Switch) -> None:
    global _everywhere
    _everywhere = switch
    OPEN.append(None)


@contextmanager
def switched(switch: Switch | None) -> Iterator[None]:
    token = _current.set(switch)
    OPEN.append(None)
    try:
        yield
    finally:
        OPEN.pop()
        _current.reset(token)


def is_plain() -> bool:
    switch = current()
    return switch is not None and switch.is_plain
