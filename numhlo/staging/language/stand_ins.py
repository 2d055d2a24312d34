"""Attributes of, and calls with, the values that stand for a library's objects."""

from __future__ import annotations

import inspect
import types
from collections.abc import Iterable, Iterator
from typing import Any

from numhlo.staging.context import current_staging
from numhlo.staging.language import calls
from numhlo.staging.values.containers import ListValue
from numhlo.staging.values.objects import MISSING, BoundCall
from numhlo.staging.values.stand_ins import StandIn
from numhlo.staging.values.structure import Staged
from numhlo.tracer import table
from numhlo.tracer.state import refusal

_SPELLINGS = {
    "__getitem__": "Indexing",
    "__setitem__": "Writing to",
    "__iter__": "Iterating over",
    "__call__": "Calling",
}
_SYMBOLS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
    "matmul": "@",
}


def member(value: StandIn, name: str) -> Staged:
    is_special, fixed = name.startswith("__"), current_staging().outside.fixed
    own = f"on_{name.strip('_')}" if is_special else name
    found = None if hasattr(StandIn, own) else inspect.getattr_static(type(value), own, None)
    if isinstance(found, property):
        return calls.call(fixed(found.fget), value)
    if isinstance(found, types.FunctionType):
        return BoundCall.of(fixed(found), value)
    if name == "tag":
        return value.tag
    if (dynamic := value.dynamic_attribute(name)) is not NotImplemented:
        return dynamic
    if is_special and not hasattr(value.stands_for, name):
        return MISSING
    raise refusal(f"{_SPELLINGS.get(name, f'`{name}` of')} {described(value)} cannot be compiled.", value.REMEDY)


def described(value: StandIn) -> str:
    return getattr(value, "description", None) or f"a `{value.stands_for.__name__}`"


def among(values: Iterable[Staged]) -> Iterator[StandIn]:
    for value in values:
        items = value.contents.value if type(value) is ListValue else value
        yield from (x for x in (items if type(items) is tuple else [value]) if isinstance(x, StandIn))


def taken_over(found: list[StandIn], function: Any, args: Any, kwargs: Any, is_operator: bool = False) -> Staged:
    for value in found:
        result = value.operate(function, *args) if is_operator else value.apply(function, args, kwargs)
        if result is not NotImplemented:
            return result
    name = (is_operator and _SYMBOLS.get(function.__name__)) or table.display_name(function)
    raise refusal(f"This use of `{name}` on {described(found[0])} cannot be compiled.", found[0].REMEDY)
