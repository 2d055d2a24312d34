"""The one way to take an interpreter's value apart, put it together, and make the real object that it stands for.

A new kind of value is a subclass of `Composite`. Merges, growing lists, results, callbacks and export all use this.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

Staged: TypeAlias = object  # A value of the interpreter: a tracer, a `Composite`, or a constant that stands for itself.
Realiser = Callable[..., object]  # Makes a real object of its real parts.


class Composite:
    """A value that holds others."""

    stands_for: type = object

    def take_apart(self) -> tuple[Hashable, Sequence[Staged]] | None:
        """A tag and the values inside, if `put_together` can make an equal value of them."""
        return None

    @classmethod
    def put_together(cls, tag: Any, parts: Sequence[Staged]) -> Staged:
        raise NotImplementedError

    @classmethod
    def realiser(cls, tag: Any) -> Realiser | None:
        """None if Python cannot be given such a value."""
        return None


class Structure(NamedTuple):
    """All of a tuple, slice or `Composite` but its parts."""

    cls: type
    tag: Hashable
    size: int

    def put_together(self, parts: Sequence[Staged]) -> Staged:
        if issubclass(self.cls, Composite):
            return self.cls.put_together(self.tag, parts)
        return tuple.__new__(self.cls, parts) if issubclass(self.cls, tuple) else slice(*parts)

    def realiser(self) -> Realiser | None:
        if issubclass(self.cls, Composite):
            return self.cls.realiser(self.tag)
        return functools.partial(_tuple_of, self.cls) if issubclass(self.cls, tuple) else slice


def _tuple_of(cls: type[tuple], *items: object) -> tuple[object, ...]:
    return tuple.__new__(cls, items)


def take_apart(value: Staged) -> tuple[Structure, Sequence[Staged]] | None:
    """None for a leaf."""
    if isinstance(value, tuple):
        return Structure(type(value), None, len(value)), value
    if isinstance(value, slice):
        return Structure(slice, None, 3), (value.start, value.stop, value.step)
    if isinstance(value, Composite) and (apart := value.take_apart()):
        return Structure(type(value), apart[0], len(apart[1])), apart[1]
    return None


def map_parts(function: Callable[[Staged], Staged], value: Staged) -> Staged:
    """A value like this one, with each part replaced. A leaf stays as it is."""
    apart = take_apart(value)
    return apart[0].put_together(list(map(function, apart[1]))) if apart else value
