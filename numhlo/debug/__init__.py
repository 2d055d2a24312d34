"""Switches for debugging. Each is a context manager or decorator for this thread; the innermost one applies.

`NUMHLO_DEBUG=plain`, `compare` or `nans` turns one on for the whole process. Under any, `donate=` takes nothing.
"""

import functools
import numbers
import os
import warnings
from contextlib import AbstractContextManager

from numhlo.api import switches
from numhlo.api.switches import Switch, switched
from numhlo.debug import comparison, nan_search, plain_run
from numhlo.debug.comparison import MismatchError
from numhlo.debug.nan_search import NanError

__all__ = ["MismatchError", "NanError", "compare", "nans", "off", "plain"]


def plain() -> AbstractContextManager[None]:
    """Run compiled functions, and operations on `Array`s, as plain NumPy. Derivatives and `vmap` are still traced."""
    return switched(plain_run.PLAIN)


def compare(rtol: float | None = None, atol: float | None = None) -> AbstractContextManager[None]:
    """Run each compiled call both ways from the same state, and raise `MismatchError` at the first difference.

    By default `rtol` is the square root of the dtype's precision, and `atol` is `rtol` times the array's largest value.
    """
    if not all(each is None or (isinstance(each, numbers.Real) and each >= 0) for each in (rtol, atol)):
        raise ValueError(f"rtol and atol must be numbers that are not negative, not {rtol!r} and {atol!r}")
    return switched(Switch(functools.partial(comparison.run, rtol=rtol, atol=atol)))


def nans() -> AbstractContextManager[None]:
    """When a call returns or stores a NaN, raise `NanError` at the line that first made it, in a gradient too."""
    return switched(Switch(nan_search.run))


def off() -> AbstractContextManager[None]:
    """Run as usual, inside another switch."""
    return switched(None)


def _switch_by_name(name: str) -> None:
    known = {"plain": plain_run.PLAIN, "compare": Switch(comparison.run), "nans": Switch(nan_search.run)}
    if name in known:
        switches.switch_everywhere(known[name])
    elif name not in ("", "0", "off"):
        message = f"{switches.VARIABLE} must be one of {', '.join(known)}, not {name!r}; no switch is on."
        warnings.warn(message, RuntimeWarning, stacklevel=1)


_switch_by_name(os.environ.get(switches.VARIABLE, "").strip().lower())
