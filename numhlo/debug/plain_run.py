"""The ways in which the switches run a call."""

from __future__ import annotations

import dataclasses
import io
import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from numhlo.api import switches
from numhlo.api.cache import Cache
from numhlo.api.compiled import Compiled
from numhlo.tracer.quiet import without_warnings


def run(compiled: Compiled[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """As plain NumPy, if the function has such a form."""
    if compiled.has_plain_form:
        return compiled.function(*args, **kwargs)
    return run_program(compiled, args, kwargs)


def run_program(compiled: Compiled[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """As a program that takes no buffer from its caller. Raises `Declined` in place of a fallback."""
    return (relative(compiled, Compiled) if compiled.donation else compiled).launch(args, kwargs)


def relative(compiled: Compiled[..., Any], cls: type[Compiled[..., Any]]) -> Compiled[..., Any]:
    """The same function without donation, and with the programs that `cls` builds."""
    cache = compiled.cache.relatives.setdefault(cls, Cache())
    return cls(compiled.function, dataclasses.replace(compiled.options, donate=()), cache)


PLAIN = switches.Switch(run, is_plain=True)


def in_numpy() -> AbstractContextManager[None]:
    return switches.switched(PLAIN)


@contextmanager
def silenced() -> Iterator[None]:
    """For the second run of a call, whose output has been seen."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), without_warnings():
            yield
    finally:
        logging.disable(level)
