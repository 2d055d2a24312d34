"""Machine values, and integers as sums of them. The sums let equal addresses be seen as equal."""

from __future__ import annotations

from typing import NamedTuple

Range = tuple[int, int]  # Both ends are included.
WHOLE_RANGE: Range = (-(2**63), 2**63 - 1)


class Word(NamedTuple):
    """An operand of LLVM. Registers are numbered in the order of their making, and literals have no number."""

    type: str
    text: str
    serial: int = -1

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    @property
    def is_literal(self) -> bool:
        return self.serial < 0


def integer(number: int, type: str = "i64") -> Word:
    return Word(type, str(number))


TRUE, FALSE, NULL = Word("i1", "true"), Word("i1", "false"), Word("ptr", "null")


class Index:
    """A constant plus multiples of 64-bit words."""

    __slots__ = ("constant", "terms")

    def __init__(self, constant: int = 0, terms: dict[Word, int] | None = None) -> None:
        self.constant, self.terms = constant, terms or {}

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.constant + other, self.terms)
        terms = dict(self.terms)
        for word, factor in other.terms.items():
            terms[word] = terms.get(word, 0) + factor
        return Index(self.constant + other.constant, {word: factor for word, factor in terms.items() if factor})

    def __mul__(self, scale: int) -> Index:
        return Index(self.constant * scale, {word: factor * scale for word, factor in self.terms.items() if scale})

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index | int) -> Index:
        return self + -other

    def __rsub__(self, other: int) -> Index:
        return -self + other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.constant == other.constant and self.terms == other.terms

    def __hash__(self) -> int:
        return hash((self.constant, frozenset(self.terms.items())))


ZERO = Index()
Position = tuple[Index, ...]
