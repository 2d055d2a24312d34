"""Puts a function in front of a method for a while, on one object or class, however many threads ask for it."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numhlo.runtime import forks

_ABSENT = object()
_lock = forks.released_in_child(threading.RLock())


@dataclass(frozen=True, eq=False)
class Outlet:
    """A method by which effects leave. While it is tapped, `handler(method, owner, ...)` gets its calls."""

    name: str
    handler: Callable[..., object]


@dataclass
class _Tap:
    function: Callable[..., Any]
    replaced: Any
    users: int = 0


_taps: dict[tuple[Outlet, int], _Tap] = {}


def install(outlet: Outlet, owner: Any) -> Callable[[], None]:
    """Returns the function that takes the tap away."""
    key, name = (outlet, id(owner)), outlet.name
    # An object with no attributes of its own is tapped through its class.
    holder = owner if hasattr(owner, "__dict__") else type(owner)
    base: Any = type if isinstance(holder, type) else object
    with _lock:
        if key not in _taps:
            method = getattr(holder, name)

            def tapped(*args: object, **kwargs: object) -> Any:
                if holder is owner:
                    return outlet.handler(method, owner, *args, **kwargs)
                return outlet.handler(functools.partial(method, args[0]), *args, **kwargs)

            replaced = vars(holder).get(name, _ABSENT)
            base.__setattr__(holder, name, tapped)
            _taps[key] = _Tap(tapped, replaced)
        tap = _taps[key]
        tap.users += 1

    def remove() -> None:
        with _lock:
            tap.users -= 1
            if tap.users or vars(holder).get(name) is not _taps.pop(key).function:
                return
            if tap.replaced is _ABSENT:
                base.__delattr__(holder, name)
            else:
                base.__setattr__(holder, name, tap.replaced)

    return remove
