"""The interpreter's own values. Numbers, strings, tuples, classes, modules and tracers stand for themselves."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from numhlo.errors import TraceError
from numhlo.ir import Value
from numhlo.tracer.state import OUTSIDE, Marker, Pending, Slot, current_trace, now, refusal
from numhlo.tracer.table import display_name
from numhlo.tracer.values import TracedArray, TracedScalar

F = TypeVar("F", bound=Callable[..., Any])

MISSING = Marker("MISSING")  # an unbound variable, or an absent attribute or key
UNREAD = Marker("UNREAD")  # whatever the caller has there: no guard looks at it yet


class UNBOUND:
    """Crosses between Python and a compiled loop in the place of a variable that has no value."""


# Callables that the interpreter implements on its own values. They come before the table of traced functions.
MODELS: dict[Any, Callable[..., Any]] = {}
# Each gives the model of a method of a library's object, bound, or None.
METHOD_MODELS: list[Callable[[Any, str], Any]] = []


def models(*functions: Any) -> Callable[[F], F]:
    def register(model: F) -> F:
        MODELS.update(dict.fromkeys(functions, model))
        return model

    return register


def own_model(function: F) -> F:
    """Let a function over the interpreter's values be called by interpreted code."""
    return models(function)(function)


class Unsettled(TraceError):
    """The state of a loop has no fixed form from trip to trip. Unrolling the loop may help."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy, current_trace().call_stack())


class Choice:
    """One of several values that differ in more than their numbers. Exactly one predicate holds at run time."""

    def __init__(self, options: Sequence[tuple[Value, Any]]) -> None:
        self.options = options

    def __index__(self) -> int:
        """Native code would raise a `TypeError` about us, which would pass for the user's."""
        raise Unsettled("The type of this index depends on the data.", "Convert it with `int`.")


class Record:
    """An immutable value made of `parts`. A class and a tag say how to rebuild it."""

    stands_for: type = object

    def __init__(self, tag: Any, *parts: Any) -> None:
        self.tag = tag
        self.parts = parts


class BoundCall(Record):
    """A callable with leading arguments, and keywords named by the tag: a bound method or a `partial`."""

    @staticmethod
    def of(function: Any, /, *args: Any, **kwargs: Any) -> BoundCall:
        return BoundCall(tuple(kwargs), function, args, tuple(kwargs.values()))


class ExceptionValue(Record):
    """An exception that is not built until it reaches the caller. The tag is its class."""


class Text(Record):
    """A string with run-time values in it: what the function in the tag returns for the parts."""

    stands_for = str


class Unsupported(Record):
    """A value that may be passed around but not looked at. The tag says why, and names it in the guard code."""

    def refusal(self) -> TraceError:
        remedy = "Convert it to numeric ndarrays, numbers, lists or dictionaries before the call."
        return refusal(self.tag[0], remedy) if self.tag[1] else Unsettled(self.tag[0])


class Raised(Exception):
    """The traced code raises on the current path. With no exception, the error code already says so."""

    def __init__(self, exception: ExceptionValue | None, cause: Any = MISSING) -> None:
        self.exception, self.cause = exception, cause
        self.location = current_trace().location


def raised(kind: type[BaseException], *args: Any) -> Raised:
    return Raised(ExceptionValue(kind, *args))


def natively(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run something pure now. What it raises, the traced code raises."""
    try:
        return function(*args, **kwargs)
    except (TraceError, RecursionError):
        raise
    except Exception as error:
        if isinstance(error, TypeError) and any(isinstance(x, (Choice, Mutable, Record)) for x in args):
            # The complaint may be about our stand-in, and not about the object that it stands for.
            raise refusal(f"This use of `{display_name(function)}` cannot be compiled.") from None
        raise raised(type(error), *error.args) from None


class Mutable:
    """A value with an identity, whose state lives in slots."""

    stands_for: type = object

    def __init__(self, name: str | None = None) -> None:
        self.name = name  # for the caller's own objects, their variable in the guard code
        self.born = now() if name is None else OUTSIDE
        self.visible = name is not None

    def __index__(self) -> int:
        raise refusal(f"An object of type `{self.stands_for.__name__}` cannot be an index in compiled code.")

    def slots(self) -> Iterable[Slot]:
        return ()

    def take_apart(self) -> tuple[Hashable, Sequence[Any]] | None:
        """A signature and the values inside, if `put_together` can make an equal object of them."""
        return None

    @classmethod
    def put_together(cls, signature: Any, parts: Sequence[Any]) -> Mutable:
        raise NotImplementedError


def publish(value: Any) -> None:
    """Note that the caller can reach `value`, so that an error must leave it as it was at that moment."""
    if isinstance(value, Mutable):
        if not value.visible:
            value.visible = True
            for slot in value.slots():
                slot.visible = slot.catchable
                publish(slot.value)
    elif isinstance(value, tuple):
        for item in value:
            publish(item)
    elif isinstance(value, (Choice, Pending)):
        publish(tuple(x for _, x in value.options) if isinstance(value, Choice) else value.new)


class LazySlot(Slot):
    """A place in the caller's memory. It is read, and so guarded, only if the traced code looks at it."""

    __slots__ = ("_load", "initial")

    def __init__(self, load: Callable[[], Any]) -> None:
        super().__init__(UNREAD, OUTSIDE, catchable=True)
        self._load = load
        self.initial: Any = UNREAD

    def get(self) -> Any:
        value = super().get()
        if self.initial is UNREAD and (value is UNREAD or _may_be_unread(value)):
            self.initial = self._load()
        return self.resolve(value)

    def resolve(self, value: Any) -> Any:
        if _may_be_unread(value):
            return Choice([(when, self.resolve(option)) for when, option in value.options])
        return self.initial if value is UNREAD else value


def _may_be_unread(value: Any) -> bool:
    return type(value) is Choice and any(option is UNREAD for _, option in value.options)


def type_of(value: Any) -> type:
    """The class of what `value` stands for."""
    if isinstance(value, TracedScalar):
        return value.type
    if isinstance(value, TracedArray):
        return np.ndarray
    if isinstance(value, ExceptionValue):
        return value.tag
    if isinstance(value, Unsupported):
        raise value.refusal()
    return value.stands_for if isinstance(value, (Mutable, Record)) else type(value)
