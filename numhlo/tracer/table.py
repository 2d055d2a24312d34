"""The table of what can be traced. Its keys are the real callables, so they resolve by identity under any name."""

import functools
import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from numhlo.ir import Value
from numhlo.tracer.state import refusal

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Entry:
    implementation: Callable[..., Any]
    padded: bool  # it accepts arrays whose length is known only at run time


@dataclass(frozen=True)
class Either:
    """What an implementation returns when the type of its result depends on a run-time predicate."""

    when: Value
    taken: Any
    otherwise: Any


TABLE: dict[Any, Entry] = {}
DEFERRED: dict[str, str] = {}  # For a module of ours that registers functions, the optional library's that has them.


def implements(*functions: Any, padded: bool = False) -> Callable[[F], F]:
    """Register an implementation over tracers: of functions, `ndarray` methods and properties, or `ufunc` methods."""

    def register(implementation: F) -> F:
        for function in functions:
            assert function not in TABLE, function
            TABLE[function] = Entry(implementation, padded)
        return implementation

    return register


def unbind(function: Any, args: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """`np.add.reduce(x)` as `np.ufunc.reduce(np.add, x)`, which is how the table knows it."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return (
            (owner, args) if function.__name__ == "__call__" else (getattr(np.ufunc, function.__name__), (owner, *args))
        )
    return function, args


def lookup(function: Any) -> Entry | None:
    try:
        entry = TABLE.get(function)
    except TypeError:  # unhashable
        return None
    return TABLE.get(function) if entry is None and load_deferred() else entry


def load_deferred() -> bool:
    """Register the functions of the optional libraries that the user has imported. Returns whether any were new."""
    ready = [module for module, library in tuple(DEFERRED.items()) if library in sys.modules]
    for module in ready:
        importlib.import_module(module)
        DEFERRED.pop(module, None)  # only now, so that another thread waits for the import
    return bool(ready)


def display_name(function: Any) -> str:
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None) or type(function).__name__
    module = getattr(function, "__module__", None)
    if not isinstance(module, str) or module in ("builtins", "__main__") or function is open:
        return name
    return f"{module.lstrip('_').partition('._')[0].removesuffix('.core')}.{name}"  # users know it by its public module


def apply(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Trace a call of `function`."""
    function, args = unbind(function, args)
    entry = lookup(function)
    if entry is None:
        raise refusal(f"`{display_name(function)}` is not supported.")
    if not entry.padded:
        args, kwargs = _unpad(args), {name: _unpad(value) for name, value in kwargs.items()}
    return _orders().in_numpys_order(function, entry.implementation, args, kwargs)


@functools.cache
def _orders() -> Any:
    from numhlo.tracer import orders  # late, since it needs the tracers, which need this module

    return orders


def _unpad(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_unpad, value))
    return value.unpadded() if hasattr(type(value), "unpadded") else value
