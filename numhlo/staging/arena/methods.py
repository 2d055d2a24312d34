"""The tables of what can be done with a container in the arena, and what the methods that are plain Python need.

A method is either a model, which emits accesses, or a function that the interpreter traces as it would the user's.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from numhlo.staging import language
from numhlo.staging.arena import memory
from numhlo.staging.context import current_staging
from numhlo.staging.values.families import Handle
from numhlo.staging.values.objects import MISSING, BoundCall, own_model
from numhlo.staging.values.structure import Staged
from numhlo.tracer.state import give_up_if, refusal
from numhlo.tracer.values import as_operand

F = TypeVar("F", bound=Callable[..., Any])
METHODS: dict[tuple[type, str], Callable[..., Any]] = {}
# These stand in for functions that make a container, where that or an argument belongs in the arena.
MAKERS: dict[object, Callable[..., Any]] = {}


def method(classes: type | tuple[type, ...], *names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        every = classes if isinstance(classes, tuple) else (classes,)
        METHODS.update({(cls, name): function for cls in every for name in names})
        return function

    return register


def makes(*functions: object) -> Callable[[F], F]:
    return lambda maker: MAKERS.update(dict.fromkeys(functions, maker)) or maker  # type: ignore[func-returns-value]


def run(function: Callable[..., Any], /, *args: Staged, **kwargs: Staged) -> Any:
    return language.calls.call(current_staging().outside.fixed(function), *args, **kwargs)


def traced(function: Callable[..., Any]) -> Callable[..., Any]:
    """A model whose work is plain Python."""
    return lambda *args, **kwargs: run(function, *args, **kwargs)


def bound(handle: Handle, name: str) -> Staged:
    if found := METHODS.get((handle.tag.cls, name)):
        return BoundCall.of(current_staging().outside.fixed(found), handle)
    if not hasattr(handle.tag.cls, name):
        return MISSING
    raise refusal(f"`{handle.tag.cls.__name__}.{name}` cannot be compiled once the contents change with the data.")


@own_model
def new(cls: type, role: str = "", option: Any = None) -> Any:
    """An empty container of the family for the user's present expression."""
    containers = current_staging().containers
    return memory.new(containers.lessons.family((containers.site, role, option), cls, option))


@own_model
def empty_like(handle: Handle) -> Any:
    return memory.new(handle.tag)


@own_model
def is_in_arena(value: Staged) -> bool:
    return isinstance(value, Handle)


@own_model
def leave_to_python(condition: Staged, reason: str) -> None:
    give_up_if(as_operand(language.operations.truth(condition)).value, ValueError, reason)
