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
    if compiled._has_plain_form:
        return compiled._function(*args, **kwargs)
    return run_program(compiled, args, kwargs)


def run_program(compiled: Compiled[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """As a program that takes no buffer from its caller. Raises `Declined` in place of a fallback."""
    return (relative(compiled, Compiled) if compiled._donation else compiled)._launch(args, kwargs)


def relative(compiled: Compiled[..., Any], cls: type[Compiled[..., Any]]) -> Compiled[..., Any]:
    """The same function without donation, and with the programs that `cls` builds."""
    cache = compiled._cache.relatives.setdefault(cls, Cache())
    return cls(compiled._function, dataclasses.replace(compiled._options, donate=()), cache)


def in_numpy() -> AbstractContextManager[None]:
    return switches.switched(switches.Switch(switches.PLAIN))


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
