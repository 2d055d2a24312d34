"""How each kind of output is noted in a journal, and skipped when its call starts again.

Calls are counted, not characters, as a number may differ in its last digit between a program and Python.
"""

from __future__ import annotations

import logging
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from numhlo.staging import source
from numhlo.staging.effects import redo
from numhlo.staging.effects.redo import NEW, Journal
from numhlo.staging.effects.taps import Outlet

Note = Callable[[Journal, Sequence[Any], dict[str, Any]], None]  # gets the arguments of the call


def _write(write: Callable[..., object], stream: object, /, *args: Any, **kwargs: object) -> object:
    """Progress bars, NumPy's warnings and the like share the stream, and their writes were not counted."""
    caller = sys._getframe(2)
    module = caller.f_globals.get("__name__", "")
    is_counted = not source.is_library(module) or (module, caller.f_code.co_name) == ("tqdm.std", "write")
    if is_counted and redo.take(_WRITE, stream) is not NEW:
        return len(args[0]) if args else 0
    return write(*args, **kwargs)


def _handle(handle: Callable[..., object], logger: object, record: object) -> None:
    if redo.take(_RECORD, logger) is NEW:
        handle(record)


def _show(show: Callable[..., object], module: object, warning: Any) -> None:
    """Filters drop some warnings before this, so they are told apart by their text."""
    if redo.take(_WARNING, module, str(warning.message)) is NEW:
        show(warning)


def _open(initialise: Callable[..., None], cls: type, bar: object, /, *args: object, **kwargs: object) -> None:
    earlier = redo.take(_OPENING, cls) if type(bar) is cls else NEW
    is_shown = earlier is not NEW and not vars(earlier).get("is_erased")
    initialise(bar, *args, **kwargs | ({"disable": True} if is_shown else {}))


def _bar_outlet(name: str) -> Outlet:
    def handler(method: Callable[..., object], bar: object, /, *args: object, **kwargs: object) -> object:
        is_inner = sys._getframe(2).f_globals.get("__name__", "").startswith("tqdm.")
        return method(*args, **kwargs) if is_inner or redo.take(outlet, bar) is NEW else None

    outlet = Outlet(name, handler)
    return outlet


_WRITE, _RECORD, _WARNING = Outlet("write", _write), Outlet("handle", _handle), Outlet("_showwarnmsg", _show)
_OPENING = Outlet("__init__", _open)
BAR_METHODS = {
    name: _bar_outlet(name)
    for name in ("update", "set_description", "set_description_str", "set_postfix", "set_postfix_str", "refresh")
}


def written(journal: Journal, stream: object, times: int = 1) -> None:
    if (stream := sys.stdout if stream is None else stream) is not None:
        journal.note(_WRITE, stream, times=times)


def printed(journal: Journal, args: Sequence[object], kwargs: dict[str, object]) -> None:
    """`print` writes each item, and then a separator or the ending."""
    written(journal, kwargs.get("file"), max(2 * len(args), 1))


def written_past_bars(journal: Journal, args: Sequence[object], kwargs: dict[str, object]) -> None:
    """`tqdm.write` writes its text, and then the ending."""
    written(journal, args[1] if len(args) > 1 else kwargs.get("file"), 2)


def logged(logger: logging.Logger, name: str, journal: Journal, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    level = (args[0] if args else kwargs["level"]) if name == "log" else getattr(logging, name.upper())
    if logger.isEnabledFor(level):
        journal.note(_RECORD, logger)


def warned(journal: Journal, args: Sequence[object], kwargs: dict[str, object]) -> None:
    journal.note(_WARNING, warnings, detail=str(args[0] if args else kwargs["message"]))


def opened(journal: Journal, bar: Any) -> None:
    """A bar that has ended stays as it is. One that is under way is erased, and the next attempt draws it again."""

    def erase() -> None:
        if not bar.disable:
            bar.leave, bar.is_erased = False, True
            bar.close()

    if journal.is_kept:
        journal.note(_OPENING, type(bar), bar)
        journal.undo.append(erase)
