"""`print`, `logging`, `warnings` and progress bars, which run on every call and in order."""

from __future__ import annotations

import functools
import io
import logging
import operator
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numhlo.staging.context import current_staging
from numhlo.staging.control.branches import branch
from numhlo.staging.effects import shown
from numhlo.staging.effects.callbacks import HostObject, Once, Run, call_back
from numhlo.staging.effects.redo import Journal
from numhlo.staging.language import calls, iteration, text
from numhlo.staging.language.iteration import Indexed, IteratorValue
from numhlo.staging.models import builtins
from numhlo.staging.values.containers import ObjectValue
from numhlo.staging.values.objects import METHOD_MODELS, MODELS, BoundCall, Reason, Unsupported, models, own_model
from numhlo.staging.values.structure import Staged
from numhlo.tracer import table
from numhlo.tracer.state import Slot
from numhlo.tracer.terms import applied, constant

BAR_UPDATES = 500  # of one progress bar; each costs a call to Python
_LEVELS = ("debug", "info", "warning", "error", "critical", "log")
_BAR_METHODS = {*shown.BAR_METHODS, "close", "write"}


def _noted(note: shown.Note) -> Once:
    def once(journal: Journal, perform: Callable[[], object], args: Sequence[object], kwargs: dict[str, object]) -> Any:
        results = perform()
        note(journal, args, kwargs)
        return results

    return once


def _model(function: Staged, note: shown.Note) -> Callable[..., None]:
    def emit(*args: Staged, **kwargs: Staged) -> None:
        """The caller's objects are not up to date until the program ends, so they cannot be shown."""
        keywords = {name: value if name == "file" else text.snapshot(value) for name, value in kwargs.items()}
        call_back(table.display_name(function), function, text.shown_at_once(tuple(args)), keywords, once=_noted(note))

    return emit


_NOTES: dict[object, shown.Note] = {
    print: shown.printed,
    warnings.warn: shown.warned,
    **{getattr(logging, level): functools.partial(shown.logged, logging.root, level) for level in _LEVELS},
}
MODELS.update({function: _model(function, note) for function, note in _NOTES.items()})


@own_model
def _call_method(name: str, receiver: Any, /, *args: Any, **kwargs: Staged) -> Staged:
    """The method is looked up when it is called, on the real object."""
    keywords, is_callers = {key: text.snapshot(x) for key, x in kwargs.items()}, not isinstance(receiver, Bar)

    def note(journal: Journal, args: Sequence[object], kwargs: dict[str, object]) -> None:
        real, _, *rest = args
        if isinstance(real, logging.Logger):
            shown.logged(real, name, journal, rest, kwargs)
        elif name == "write":
            shown.written_past_bars(journal, rest, kwargs) if _is_bar(type(real)) else shown.written(journal, real)
        elif name in shown.BAR_METHODS and is_callers:
            journal.note(shown.BAR_METHODS[name], real)

    call_back(name, _invoke, (receiver, name, *text.snapshot(args)), keywords, once=_noted(note))
    return (
        Unsupported(Reason(f"The result of `{name}` cannot be used in compiled code.", constant(None)))
        if name == "write"
        else None
    )


def _invoke(receiver: object, name: str, /, *args: object, **kwargs: Any) -> None:
    method = getattr(receiver, name)
    if isinstance(getattr(method, "__self__", None), logging.Logger):
        kwargs["stacklevel"] = kwargs.get("stacklevel", 1) + 1  # past this frame
    method(*args, **kwargs)


@models(logging.getLogger)
def _get_logger(name: str | None = None) -> Staged:
    outside = current_staging().outside
    return outside.read(applied(logging.getLogger, name), logging.getLogger(name), "logger")


def _is_bar(cls: object) -> bool:
    return isinstance(cls, type) and "tqdm" in sys.modules and issubclass(cls, sys.modules["tqdm"].tqdm)


def _method(receiver: ObjectValue, name: str) -> Any:
    cls = receiver.stands_for
    if _is_bar(cls) and name in ("__enter__", "__exit__", "__iter__"):
        return BoundCall.of({"__enter__": _entered, "__exit__": _left, "__iter__": _iterate}[name], receiver)
    is_stream = issubclass(cls, io.TextIOBase) and name in ("write", "flush")
    if is_stream or (issubclass(cls, logging.Logger) and name in _LEVELS) or (_is_bar(cls) and name in _BAR_METHODS):
        return BoundCall.of(_call_method, name, receiver)
    return None


METHOD_MODELS.append(_method)


class Bar(HostObject):
    iterable: Staged = None


_entered = own_model(lambda bar: bar)
_left = own_model(lambda bar, *_: _call_method("close", bar))


def _written_by_class(journal: Journal, args: Sequence[object], kwargs: dict[str, object]) -> None:
    shown.written_past_bars(journal, args[1:], kwargs)


def progress_model(function: Any) -> Callable[..., Staged] | None:
    """The model for `tqdm`, `trange` or `tqdm.write`. The package is optional, so these are known by name."""
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    if module is None or module.__name__.partition(".")[0] != "tqdm":
        return None
    if _is_bar(function):
        return lambda *args, **kwargs: _open_bar(function, *args, **kwargs)
    if function.__name__ == "trange":
        return lambda *args, **kwargs: _open_bar(module.tqdm, calls.call(range, *args), **kwargs)
    return _model(function, _written_by_class) if function.__name__ == "write" else None


def _open_bar(cls: type, /, iterable: Staged = None, *args: Staged, **kwargs: Staged) -> Bar:
    bar = Bar(cls)
    bar.iterable = iterable
    if iterable is not None and not isinstance(iterable, IteratorValue) and len(args) < 2:
        kwargs.setdefault("total", calls.call(len, iterable))

    def keep(made: object, run: Run) -> tuple[()]:
        run.made[bar] = made
        run.cleanups += [lambda: _finish(made)] if iterable is not None else []
        if run.journal is not None:
            shown.opened(run.journal, made)
        return ()

    call_back("tqdm", cls, (None, *args), kwargs, (), keep, once=lambda journal, perform, *_: perform())
    return bar


def _advance(bar: Any, done: int, is_last: bool) -> None:
    bar.update(done - bar.n)
    bar.on_last_item = is_last


def _finish(bar: Any) -> None:
    bar.update(int(vars(bar).pop("on_last_item", False)))
    bar.close()


def _report(bar: Bar, done: Staged, is_last: object) -> None:
    call_back("tqdm", _advance, (bar, done, is_last), {})


def _iterate_lazily(bar: Bar, source: Iterator[Any]) -> IteratorValue:
    """Taking an item may run the user's code, so it waits for its trip. Any item may be the last."""

    def reported(pair: Any) -> Any:
        _report(bar, pair[0], True)
        return pair[1]

    def push(status: Slot, visit: Callable[[Any], None]) -> None:
        builtins.for_each(bar.stands_for, IteratorValue(enumerate(source)), status, lambda pair: visit(reported(pair)))
        call_back("tqdm", _finish, (bar,), {})

    return IteratorValue(map(reported, enumerate(source)), push)


@own_model
def _iterate(bar: Staged) -> IteratorValue:
    if not isinstance(bar, Bar) or bar.iterable is None:
        raise calls.unsupported(bar, "Iterating over")
    source = iteration.source_of(bar.iterable)
    if isinstance(bar.iterable, IteratorValue) and not isinstance(source, Indexed):
        return _iterate_lazily(bar, source)
    if not isinstance(source, Indexed):
        items = list(source)
        source = Indexed(len(items), lambda index: calls.call(operator.getitem, tuple(items), index))
    inner, apply = source, calls.call
    stride = apply(max, apply(operator.floordiv, inner.length, BAR_UPDATES), 1)

    def item(index: Staged) -> Any:
        is_last = apply(operator.eq, apply(operator.add, index, 1), inner.length)
        due = apply(operator.or_, is_last, apply(operator.eq, apply(operator.mod, index, stride), 0))
        branch(due, lambda: _report(bar, index, is_last))
        return inner.item(index)

    def push(status: Slot, visit: Callable[[Staged], None]) -> None:
        builtins.for_each(bar.stands_for, IteratorValue(Indexed(inner.length, item)), status, visit)
        call_back("tqdm", _finish, (bar,), {})

    return IteratorValue(Indexed(inner.length, item), push)
