"""The types of the containers in the arena. Those made at one place are a family, whose rows have one layout.

A trace learns what a family holds from the stores that it meets. If it learns anything, it is made again.
"""

from __future__ import annotations

import collections
import dataclasses
import enum
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from numhlo.ir import Value
from numhlo.ir.arena import WORD
from numhlo.ir.graph import Shape
from numhlo.staging.values.objects import Record

SEQUENCES = (list, collections.deque)
MAPPINGS = (dict, collections.defaultdict, collections.Counter)
CLASSES = (*SEQUENCES, *MAPPINGS, set)
CODE, KEY, VALUE = range(3)  # The parts of the row of a dictionary. That of a set has no value.


class OfNumber(NamedTuple):
    cls: type

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.cls)

    @property
    def words(self) -> int:
        return 2 if self.dtype.kind == "c" else 1


class OfConstant(NamedTuple):
    cls: type
    value: Hashable


class OfTuple(NamedTuple):
    cls: type
    size: int


class OfArray(NamedTuple):
    dtype: np.dtype
    row: Shape  # the sizes of all axes but the first


def is_constant_item(cls: type) -> bool:
    return cls in (str, bytes, type(None)) or (issubclass(cls, enum.Enum) and not issubclass(cls, (int, float, str)))


@dataclasses.dataclass(eq=False)
class ItemType:
    """All that one place in a row may hold. If there are several kinds, a word there tells which one it is."""

    kinds: dict[Kind, tuple[ItemType, ...]] = dataclasses.field(default_factory=dict)  # with the parts of tuples
    lengths: dict[OfArray, tuple[int, int]] = dataclasses.field(default_factory=dict)  # the least and the most
    has_views: bool = False

    def admit(self, kind: Kind) -> bool:
        """Returns whether the kind is new."""
        is_new = kind not in self.kinds
        self.kinds.setdefault(kind, tuple(ItemType() for _ in range(kind.size if isinstance(kind, OfTuple) else 0)))
        return is_new

    def admit_lengths(self, kind: OfArray, least: int, most: int) -> bool:
        low, high = old = self.lengths.get(kind, (least, most))
        is_new = kind not in self.lengths or least < low or most > high
        self.lengths[kind] = (min(low, least), max(high, most)) if is_new else old
        return is_new

    def size(self) -> tuple[int, int]:
        """How many words it takes for handles, and how many for the rest."""
        links = others = 0
        for kind, parts in self.kinds.items():
            sizes = [part.size() for part in parts]
            links = max(links, int(isinstance(kind, (Family, OfArray))), sum(size[0] for size in sizes))
            others = max(others, kind.words if isinstance(kind, OfNumber) else sum(size[1] for size in sizes))
        return links, others + (len(self.kinds) > 1)

    def walk(self) -> Iterator[ItemType]:
        yield self
        for part in (part for parts in self.kinds.values() for part in parts):
            yield from part.walk()


class Field(NamedTuple):
    """An item type at its place in a row. The offsets are of its first handle, and of its first other word."""

    type: ItemType
    link: int
    start: int

    @property
    def payload(self) -> int:
        return self.start + WORD * (len(self.type.kinds) > 1)

    def parts(self, kind: Kind) -> list[Field]:
        found, link, start = [], self.link, self.payload
        for part in self.type.kinds[kind]:
            found.append(Field(part, link, start))
            link, start = link + WORD * part.size()[0], start + WORD * part.size()[1]
        return found


@dataclasses.dataclass(eq=False)
class Family:
    cls: type
    name: str
    option: Any = None  # a deque's `maxlen`, or what makes the default of a `defaultdict`
    is_callers: bool = False
    row: ItemType = dataclasses.field(default_factory=ItemType)

    def __post_init__(self) -> None:
        if self.is_hashed:
            self.row.admit(kind := OfTuple(tuple, 2 if self.cls is set else 3))
            self.row.kinds[kind][CODE].admit(OfNumber(int))

    @property
    def is_hashed(self) -> bool:
        return self.cls in (*MAPPINGS, set)

    @property
    def links(self) -> int:
        return self.row.size()[0]

    @property
    def width(self) -> int:
        return WORD * max(sum(self.row.size()), 1)

    @property
    def field(self) -> Field:
        return Field(self.row, 0, WORD * self.links)

    def column(self, part: int) -> Field:
        return self.field.parts(next(iter(self.row.kinds)))[part]

    def reached(self) -> list[Family]:
        """It, and the families of the containers that its containers lead to."""
        found = [self]
        for family in found:
            inner = (kind for type in family.row.walk() for kind in type.kinds if isinstance(kind, Family))
            found += [kind for kind in dict.fromkeys(inner) if kind not in found]
        return found


Kind = OfNumber | OfConstant | OfTuple | OfArray | Family


class Address(Record):
    """Its one part is a handle, or zero. A loop that carries it keeps that container alive."""

    @property
    def value(self) -> Value:
        found: Value = self.parts[0]
        return found


class Handle(Address):
    """A list, deque, dictionary or set in the arena."""

    tag: Family

    @property
    def stands_for(self) -> type:  # type: ignore[override]
        return self.tag.cls
