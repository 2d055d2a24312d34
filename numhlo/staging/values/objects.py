"""The interpreter's own values. Numbers, strings, tuples, classes, modules and tracers stand for themselves."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from numhlo.errors import TraceError
from numhlo.ir import Value
from numhlo.staging.values.structure import Composite, Realiser, Staged
from numhlo.tracer.state import OUTSIDE, Marker, Pending, Slot, current_trace, now, refusal
from numhlo.tracer.table import display_name
from numhlo.tracer.terms import Term
from numhlo.tracer.values import TracedArray, TracedScalar, concrete

F = TypeVar("F", bound=Callable[..., Any])

MISSING = Marker("MISSING")  # an unbound variable, or an absent attribute or key
UNREAD = Marker("UNREAD")  # whatever the caller has there: no guard looks at it yet


class UNBOUND:
    """Crosses between Python and a compiled loop in the place of a variable that has no value."""


# Callables that the interpreter implements on its own values. They come before the table of traced functions.
MODELS: dict[object, Callable[..., Staged]] = {}
# Each gives the model of a method of a library's object, bound, or None.
METHOD_MODELS: list[Callable[[Any, str], Any]] = []


def models(*functions: Staged) -> Callable[[F], F]:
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

    def __init__(self, options: Sequence[tuple[Value, Staged]]) -> None:
        self.options = options

    def __index__(self) -> int:
        """Native code would raise a `TypeError` about us, which would pass for the user's."""
        raise Unsettled("The type of this index depends on the data.", "Convert it with `int`.")


def options_of(value: Staged) -> list[Staged]:
    """All that a value may be."""
    return [x for _, option in value.options for x in options_of(option)] if type(value) is Choice else [value]


class Record(Composite):
    """An immutable value made of `parts`."""

    def __init__(self, tag: Any, *parts: Any) -> None:
        self.tag, self.parts = tag, parts

    def take_apart(self) -> tuple[Hashable, Sequence[Staged]]:
        return self.tag, self.parts

    @classmethod
    def put_together(cls, tag: Hashable, parts: Sequence[Staged]) -> Staged:
        return cls(tag, *parts)


class Deferred(Record):
    """What the callable in the tag returns for the parts. It is not called until Python gets the value."""

    @classmethod
    def realiser(cls, tag: Realiser) -> Realiser:
        return tag


class BoundCall(Record):
    """A callable with leading arguments, and keywords named by the tag: a bound method or a `partial`."""

    @staticmethod
    def of(function: Staged, /, *args: Staged, **kwargs: Staged) -> BoundCall:
        return BoundCall(tuple(kwargs), function, args, tuple(kwargs.values()))

    @classmethod
    def realiser(cls, tag: tuple[str, ...]) -> Realiser:
        return lambda function, args, values: functools.partial(function, *args, **dict(zip(tag, values, strict=True)))


class ExceptionValue(Deferred):
    """An exception. The tag is its class."""


class Text(Deferred):
    """A string with run-time values in it."""

    stands_for = str

    def known(self, purpose: str) -> Any:
        return self.tag(*(x.known(purpose) if isinstance(x, Text) else concrete(x, purpose) for x in self.parts))


class Reason(NamedTuple):
    cause: str
    term: Term | None = None  # It gives the value, if that is the caller's.


class Unsupported(Record):
    """A value that may be passed around but not looked at."""

    tag: Reason

    def refusal(self) -> TraceError:
        remedy = "Convert it to numeric ndarrays, numbers, lists or dictionaries before the call."
        return refusal(self.tag.cause, remedy) if self.tag.term else Unsettled(self.tag.cause)


class RaisedInPython(Unsupported):
    """The latest exception that a callback of the run has raised."""


class Raised(Exception):
    """The traced code raises on the current path. With no exception, the error code already says so."""

    def __init__(self, exception: ExceptionValue | None, cause: Staged = MISSING) -> None:
        self.exception, self.cause = exception, cause
        self.location = current_trace().location


def raised(kind: type[BaseException], *args: Staged) -> Raised:
    return Raised(ExceptionValue(kind, *args))


def run_now(function: Callable[..., Any], /, *args: Staged, **kwargs: Staged) -> Any:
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


class Mutable(Composite):
    """A value with an identity, whose state lives in slots. The caller's own have a `term`, and an `example`."""

    def __init__(self, term: Term | None = None, example: Any = None) -> None:
        self.term, self.example = term, example
        self.born = now() if term is None else OUTSIDE
        self.visible = term is not None

    def __index__(self) -> int:
        raise refusal(f"An object of type `{self.stands_for.__name__}` cannot be an index in compiled code.")

    def slots(self) -> Iterable[Slot]:
        return ()

    def is_written(self) -> bool:
        return any(slot.is_written() for slot in self.slots())


def reachable(values: Iterable[Staged], slots_of: Callable[[Mutable], Iterable[Slot]]) -> Iterator[Staged]:
    """The values and all that they lead to, each time that it is reached. A mutable one is entered once."""
    pending, entered = list(values)[::-1], set()
    while pending:
        yield (value := pending.pop())
        if isinstance(value, (tuple, Record)):
            pending += reversed(value.parts if isinstance(value, Record) else value)
        elif isinstance(value, Choice):
            pending += [option for _, option in reversed(value.options)]
        elif isinstance(value, Pending):
            pending += [value.old, value.new]
        elif isinstance(value, Mutable) and value not in entered:
            entered.add(value)
            pending += [slot.resolve(slot.value) for slot in slots_of(value)][::-1]


def publish(value: Staged) -> None:
    """Note that the caller can reach `value`, so that an error must leave it as it was at that moment."""
    for each in list(reachable([value], lambda owner: () if owner.visible else owner.slots())):
        if isinstance(each, Mutable) and not each.visible:
            each.visible = True
            for slot in each.slots():
                slot.visible = slot.catchable


class LazySlot(Slot):
    """A place in the caller's memory. It is read, and so guarded, only if the traced code looks at it."""

    __slots__ = ("_load", "initial")

    def __init__(self, load: Callable[[], Any]) -> None:
        super().__init__(UNREAD, OUTSIDE, catchable=True)
        self._load = load
        self.initial: Staged = UNREAD

    def get(self) -> Any:
        value = super().get()
        if self.initial is UNREAD and (value is UNREAD or _may_be_unread(value)):
            self.initial = self._load()
        return self.resolve(value)

    def is_written(self) -> bool:
        return self.value is not UNREAD and self.value is not self.initial

    def resolve(self, value: Any) -> Staged:
        if _may_be_unread(value):
            return Choice([(when, self.resolve(option)) for when, option in value.options])
        return self.initial if value is UNREAD else value


def _may_be_unread(value: Staged) -> bool:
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
    return value.stands_for if isinstance(value, Composite) else type(value)
