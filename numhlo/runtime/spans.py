"""Shows a kernel's calls in a profile, which by itself records only what XLA runs."""

from collections.abc import Callable
from contextlib import AbstractContextManager

RECORDING: list[Callable[[str], AbstractContextManager[object]]] = []  # While there is a profile, what makes its spans.


def in_span(name: str, run: Callable[..., object], *arguments: object) -> object:
    for make in RECORDING:
        with make(name):
            return run(*arguments)
    return run(*arguments)
