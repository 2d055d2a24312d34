"""Which of `numhlo.debug`'s switches is on. While none is, a call pays one test of `OPEN`."""

import importlib
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

VARIABLE = "NUMHLO_DEBUG"
PLAIN, COMPARE, NANS = "plain", "compare", "nans"
_MODULES = {PLAIN: "plain_run", COMPARE: "comparison", NANS: "nan_search"}


class Switch(NamedTuple):
    name: str
    options: Mapping[str, Any] = {}

    def run(self, compiled: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        module = importlib.import_module(f"numhlo.debug.{_MODULES[self.name]}")  # by name: it lies above this layer
        return module.run(compiled, args, kwargs, **self.options)


def _from_environment() -> Switch | None:
    name = os.environ.get(VARIABLE, "").strip().lower()
    if name not in (*_MODULES, "", "0", "off"):
        message = f"{VARIABLE} must be one of {', '.join(_MODULES)}, not {name!r}; no switch is on."
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return Switch(name) if name in _MODULES else None


_current: ContextVar[Switch | None] = ContextVar("switch", default=_from_environment())  # noqa: B039
current = _current.get
OPEN: list[None] = [None] if current() else []  # has an item for each switch that is on, in any thread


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
    return switch is not None and switch.name == PLAIN
