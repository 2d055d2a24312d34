"""Strings with run-time values in them. They are formatted by Python when they leave the program."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.staging.arena.crossing import copy_of
from numhlo.staging.control.branches import split
from numhlo.staging.control.growth import Appended
from numhlo.staging.language import calls
from numhlo.staging.models import dicts, direct
from numhlo.staging.values.containers import DictValue, ListValue
from numhlo.staging.values.families import Handle
from numhlo.staging.values.objects import (
    MISSING,
    Choice,
    Deferred,
    ExceptionValue,
    Mutable,
    Record,
    Text,
    models,
    run_now,
)
from numhlo.staging.values.stand_ins import StandIn
from numhlo.staging.values.structure import Staged, map_parts
from numhlo.tracer.quiet import without_warnings
from numhlo.tracer.values import TracedArray, TracedScalar


def shown_at_once(values: tuple[Staged, ...]) -> Any:
    """As `snapshot`, for a call that reads the values before anything else happens."""
    return tuple(
        Deferred(functools.partial(copy_of, x.tag), x.value)
        if isinstance(x, Handle) and x.tag.cls is not set
        else snapshot(x)
        for x in values
    )


def snapshot(value: Staged) -> Any:
    """A copy of `value` as it is now, which later writes leave alone."""
    if type(value) is Choice:
        return split(snapshot, value)
    if isinstance(value, TracedArray):
        return np.copy(value)
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(snapshot, value))
    if isinstance(value, StandIn):
        return map_parts(snapshot, value)
    if isinstance(value, ListValue):
        return ListValue.put_together(None, [snapshot(value.items())])
    if isinstance(value, DictValue):
        return calls.call(value.stands_for, tuple((key, snapshot(item)) for key, item in dicts.pairs(value)))
    if isinstance(value, (Mutable, Record)) and not isinstance(value, (Text, ExceptionValue, Appended)):
        raise calls.unsupported(value, "Formatting")
    return value


def formatted(function: Callable[..., Any], *parts: Any) -> Staged:
    if direct.is_constant(parts):
        return run_now(function, *parts)
    copies = snapshot(parts)
    if function in (format, operator.mod, str.join, _format_method) or (function is format_field and parts[2] != ""):
        split(functools.partial(_rehearse, function), *copies)
    return Text(function, *copies)


class _NoExample(Exception):
    """A value's type or length depends on the data."""


def _rehearse(function: Callable[..., Any], *parts: Any) -> None:
    """A format that does not suit the types raises at its own line, whether or not the text is ever used."""
    try:
        examples = _example(parts)
    except _NoExample:
        return
    with without_warnings():
        run_now(function, *examples)


def _example(value: Any) -> Any:
    if isinstance(value, TracedScalar):
        return value.type(1)
    if isinstance(value, TracedArray) and not value.lengths:
        return np.broadcast_to(np.ones((), value.dtype), value.bounds)
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_example, value))
    if isinstance(value, Text):
        return run_now(value.tag, *_example(value.parts))
    if not direct.is_constant(value):
        raise _NoExample
    return value


def join(*pieces: str) -> str:
    return "".join(pieces)


def format_field(value: object, conversion: int, specification: str) -> str:
    convert = {ord("r"): repr, ord("s"): str, ord("a"): ascii}.get(conversion)
    return format(convert(value) if convert else value, specification)


def operate(function: Callable[..., Staged], *operands: Staged) -> Staged:
    """`+` and `%` on strings; `MISSING` for anything else."""
    is_text = [isinstance(x, (str, Text)) for x in operands]
    if (function is operator.add and all(is_text)) or (function is operator.mod and is_text[0]):
        return formatted(function, *operands)
    return MISSING


def _format_method(template: str, args: tuple[object, ...], names: tuple[str, ...], values: tuple[object, ...]) -> str:
    return template.format(*args, **dict(zip(names, values, strict=True)))


models(str)(lambda value="": value if isinstance(value, Text) else formatted(str, value))
models(repr)(lambda value: formatted(repr, value))
models(format)(lambda value, specification="": formatted(format, value, specification))
models(str.format)(
    lambda template, /, *args, **kwargs: formatted(
        _format_method, template, args, tuple(kwargs), tuple(kwargs.values())
    )
)
models(str.join)(
    lambda separator, items: split(lambda parts: formatted(str.join, separator, parts), calls.call(tuple, items))
)
