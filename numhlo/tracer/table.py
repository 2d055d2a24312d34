"""The table of what can be traced. Its keys are the real callables, so they resolve by identity under any name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from numhlo.tracer.state import refusal

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Entry:
    implementation: Callable[..., Any]
    padded: bool  # it accepts arrays whose length is known only at run time


TABLE: dict[Any, Entry] = {}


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
        return TABLE.get(function)
    except TypeError:  # unhashable
        return None


def display_name(function: Any) -> str:
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None) or type(function).__name__
    module = getattr(function, "__module__", None)
    return (
        f"{module.lstrip('_')}.{name}" if isinstance(module, str) and module not in ("builtins", "__main__") else name
    )


def apply(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Trace a call of `function`."""
    function, args = unbind(function, args)
    entry = lookup(function)
    if entry is None:
        raise refusal(f"`{display_name(function)}` is not supported.")
    if not entry.padded:
        args, kwargs = _unpad(args), {name: _unpad(value) for name, value in kwargs.items()}
    return entry.implementation(*args, **kwargs)


def _unpad(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_unpad, value))
    return value.unpadded() if hasattr(type(value), "unpadded") else value
