"""What a forked child must not inherit: locks that other threads held, and programs whose threads are gone."""

import functools
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

Lock = TypeVar("Lock")
_locks: weakref.WeakSet[Any] = weakref.WeakSet()
_replacements: weakref.WeakKeyDictionary[Any, Callable[[], Any]] = weakref.WeakKeyDictionary()


class Inherited:
    """What a parent had loaded when it forked this process."""

    xla = False  # so XLA's compiler may be waiting for threads that do not exist here
    devices = False


def in_child(action: Callable[[], Any]) -> None:
    """Do this first in every process that is forked from this one."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def released_in_child(lock: Lock) -> Lock:
    _locks.add(lock)
    return lock


def replaced_in_child(function: Callable[..., Any], replacement: Callable[[], Any]) -> Callable[..., Any]:
    """`function`, but in a forked child the one that `replacement()` makes there on the first call.

    A partial can be given another function in place, so calls in the parent need no test.
    """
    holder = functools.partial(function)
    vars(holder).update(vars(function))
    _replacements[holder] = replacement
    return holder


def _deferred(make: Callable[[], Any]) -> Callable[..., Any]:
    once = functools.cache(make)
    return lambda *arguments: once()(*arguments)


def _start_afresh() -> None:
    Inherited.xla, Inherited.devices = "jaxlib._jax" in sys.modules, f"{__package__}.jaxlib_adapter" in sys.modules
    for lock in list(_locks):
        lock._at_fork_reinit()
    for holder, replacement in list(_replacements.items()):
        holder.__setstate__((_deferred(replacement), (), {}, vars(holder)))


in_child(_start_afresh)
