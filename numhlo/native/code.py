"""Writes the text of one LLVM function. It shares equal instructions, and knows the range of each integer."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from numhlo.native.indices import FALSE, TRUE, WHOLE_RANGE, Index, Range, Word, integer

T = TypeVar("T")
RARELY, MOSTLY = ', !prof !{!"branch_weights", i32 1, i32 4000}', ', !prof !{!"branch_weights", i32 4000, i32 1}'
LOOP_START, LOOP_END = "  ; the most trips: ", "  ; the end of a loop"
_LONGEST_SUM = 6  # terms; a longer one is an accumulation, and no address


class Code:
    """Variables are slots on the stack, of which LLVM makes registers."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.slots: dict[Word, str] = {}
        self.globals: dict[str, str] = {}  # declarations and definitions, by name
        self.made_of: dict[Word, tuple[Any, ...]] = {}  # the operation and operands of predicates and selections
        self.ranges: dict[Word, Range] = {}
        self.facts: list[Index] = []  # None of these is negative here.
        self.types: dict[str, str] = {}
        self.history: list[Any] = []  # every access to an array
        self.is_in_task = False  # The code will run on the pool's threads.
        self._sums: dict[Word, Index] = {}
        self._shared: dict[Hashable, Any] = {}
        self._serials = itertools.count()

    def serial(self) -> int:
        return next(self._serials)

    def register(self, type: str) -> Word:
        serial = self.serial()
        self.types[f"%v{serial}"] = type
        return Word(type, f"%v{serial}", serial)

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def fresh(self, type: str, instruction: str) -> Word:
        word = self.register(type)
        self.do(f"{word.text} = {instruction}")
        return word

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave for this key, if that was on every path to here."""
        if key not in self._shared:
            made = make()
            self._shared[key] = made
        found: T = self._shared[key]
        return found

    def pure(self, type: str, instruction: str) -> Word:
        return self.once(instruction, lambda: self.fresh(type, instruction))

    def binary(self, operation: str, a: Word, b: Word) -> Word:
        return self.pure(a.type, f"{operation} {a}, {b.text}")

    def cast(self, operation: str, a: Word, type: str) -> Word:
        return a if a.type == type else self.pure(type, f"{operation} {a} to {type}")

    def call(self, type: str, name: str, *arguments: Word, is_pure: bool = False) -> Word:
        traits = " nounwind willreturn memory(none)" * is_pure
        self.globals.setdefault(name, f"declare {type} @{name}({', '.join(x.type for x in arguments)}){traits}")
        instruction = f"call {type} @{name}({', '.join(map(str, arguments))})"
        if type == "void":
            self.do(instruction)
            return FALSE
        return self.pure(type, instruction) if is_pure else self.fresh(type, instruction)

    # Variables and memory

    def slot(self, type: str, initial: Word | None = None) -> Word:
        word = self.register("ptr")
        self.slots[word] = f"  {word.text} = alloca {type}, align 16"
        if initial is not None:
            self.set(word, initial)
        return word

    def get(self, type: str, pointer: Word) -> Word:
        return self.fresh(type, f"load {type}, {pointer}")

    def set(self, pointer: Word, word: Word) -> None:
        self.do(f"store {word}, {pointer}")

    def beyond(self, pointer: Word, offset: Index | int) -> Word:
        if isinstance(offset, Index) and any(factor < 0 for factor in offset.terms.values()):
            # LLVM 22 prices a product with -8 in two ways, and aborts if they choose different vectors.
            unit = math.gcd(offset.constant, *offset.terms.values())
            count = Index(offset.constant // unit, {word: factor // unit for word, factor in offset.terms.items()})
            return self.pure("ptr", f"getelementptr inbounds [{unit} x i8], {pointer}, {self.word(count)}")
        word = integer(offset) if isinstance(offset, int) else self.word(offset)
        return pointer if word.text == "0" else self.pure("ptr", f"getelementptr inbounds i8, {pointer}, {word}")

    # Predicates

    def compare(self, relation: str, a: Word, b: Word) -> Word:
        if a.type == "i64" and relation in ("slt", "sle"):
            (a_low, a_high), (b_low, b_high), gap = self.range(a), self.range(b), int(relation == "slt")
            if a_high + gap <= b_low or a_low + gap > b_high:
                return TRUE if a_high + gap <= b_low else FALSE
            room = self.index(b) - self.index(a) - gap
            if self.facts and ((holds := self.proves(room)) or self.proves(-1 - room)):
                return TRUE if holds else FALSE
        if relation == "eq" and a.type == "i1" and b.is_literal:
            return a if b == TRUE else self.negation(a)
        if relation in ("eq", "ne") and a.type != "ptr" and a.is_literal and b.is_literal:
            return TRUE if (a == b) == (relation == "eq") else FALSE
        word = self.pure("i1", f"icmp {relation} {a}, {b.text}")
        self.made_of[word] = (relation, a, b)
        return word

    def both(self, a: Word, b: Word) -> Word:
        return self._logical("and", a, b, TRUE)

    def either(self, a: Word, b: Word) -> Word:
        return self._logical("or", a, b, FALSE)

    def _logical(self, operation: str, a: Word, b: Word, neutral: Word) -> Word:
        if a.is_literal or b.is_literal:
            literal, other = (a, b) if a.is_literal else (b, a)
            return other if literal == neutral else literal
        word = self.binary(operation, a, b)
        self.made_of[word] = (operation, a, b)
        return word

    def negation(self, a: Word) -> Word:
        if a.is_literal:
            return FALSE if a == TRUE else TRUE
        word = self.binary("xor", a, TRUE)
        self.made_of[word] = ("not", a)
        return word

    def select(self, condition: Word, a: Word, b: Word, odds: str = "") -> Word:
        if condition.is_literal or a == b:
            return a if condition == TRUE else b
        word = self.pure(a.type, f"select {condition}, {a}, {b}{odds}")
        self.made_of[word] = ("select", condition, a, b)
        if a.type == "i64":
            self.ranges[word] = min(self.range(a)[0], self.range(b)[0]), max(self.range(a)[1], self.range(b)[1])
        return word

    # Integers of 64 bits

    def index(self, word: Word) -> Index:
        return Index(int(word.text)) if word.is_literal else self._sums.get(word) or Index(0, {word: 1})

    def range(self, word: Word) -> Range:
        return (int(word.text),) * 2 if word.is_literal else self.ranges.get(word, WHOLE_RANGE)

    def limits(self, index: Index) -> Range:
        low = high = index.constant
        for word, factor in index.terms.items():
            ends = [end * factor for end in self.range(word)]
            low, high = low + min(ends), high + max(ends)
        return low, high

    def proves(self, index: Index) -> bool:
        """Whether it is never negative here."""
        return self.limits(index)[0] >= 0 or any(self.limits(index - fact)[0] >= 0 for fact in self.facts)

    def arithmetic(self, operation: str, a: Word, b: Word) -> Word:
        """A sum, difference or product. One that may wrap round is a term of its own, so that sums are exact."""
        x, y, total = self.index(a), self.index(b), None
        if operation == "mul":
            ends = [first * second for first in self.range(a) for second in self.range(b)]
            total = x * y.constant if not y.terms else y * x.constant if not x.terms else None
        else:
            total = x + y if operation == "add" else x - y
            ends = list(self.limits(total))
        if min(ends) < WHOLE_RANGE[0] or max(ends) > WHOLE_RANGE[1]:
            return self.binary(operation, a, b)
        if total is not None and not total.terms:
            return integer(total.constant)
        word = self.binary(f"{operation} nsw", a, b)
        self.ranges[word] = min(ends), max(ends)
        if total is not None and len(total.terms) <= _LONGEST_SUM:
            self._sums[word] = total
        return word

    def word(self, index: Index) -> Word:
        """Older terms come first, so that LLVM can move their sum out of a loop."""
        total = integer(index.constant)
        for term, factor in sorted(index.terms.items(), key=lambda item: item[0].serial):
            part = term if factor == 1 else self.arithmetic("mul", term, integer(factor))
            total = part if total.text == "0" else self.arithmetic("add", total, part)
        return total

    def extremum(self, name: str, a: Word, b: Word) -> Word:
        pick, (a_low, a_high), (b_low, b_high) = max if name == "max" else min, self.range(a), self.range(b)
        if a_high <= b_low or b_high <= a_low:
            return b if (a_high <= b_low) == (name == "max") else a
        word = self.call("i64", f"llvm.s{name}.i64", a, b, is_pure=True)
        self.ranges[word] = pick(a_low, b_low), pick(a_high, b_high)
        return word

    def is_within(self, index: Index, highest: int) -> Word:
        if self.proves(index):
            return TRUE if self.proves(highest - index) else self.compare("sle", self.word(index), integer(highest))
        return self.compare("ule", self.word(index), integer(highest))

    def clamped(self, word: Word, highest: int) -> Index:
        """Only ranges that follow from the instructions spare the clamp, so no promise can lead outside an array."""
        index = self.index(word)
        if not highest or not index.terms:
            return Index(min(max(index.constant, 0), highest))
        if (is_inside := self.is_within(index, highest)) == TRUE:
            return index
        edge = self.select(self.compare("slt", word, integer(0)), integer(0), integer(highest))
        inside = self.select(is_inside, word, edge, MOSTLY)
        self.ranges[inside] = 0, highest
        return self.index(inside)

    # Control flow

    def label(self) -> str:
        return f"b{self.serial()}"

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def branch(self, condition: Word, taken: str, otherwise: str, odds: str = "") -> None:
        self.do(f"br {condition}, label %{taken}, label %{otherwise}{odds}")

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is made in here is not shared with later code."""
        shared, facts = len(self._shared), len(self.facts)
        yield
        for _ in range(len(self._shared) - shared):
            self._shared.popitem()
        del self.facts[facts:]

    @contextmanager
    def isolated(self) -> Iterator[None]:
        """For code that will stand where nothing made so far is at hand."""
        outer, self._shared = self._shared, {}
        yield
        self._shared = outer

    @contextmanager
    def aside(self) -> Iterator[list[str]]:
        """Collects lines, for the caller to place or to drop."""
        outer, self.lines = self.lines, []
        with self.scope():
            yield self.lines
        self.lines = outer

    @contextmanager
    def when(self, condition: Word, odds: str = "") -> Iterator[None]:
        if condition == TRUE:
            yield
            return
        taken, after = self.label(), self.label()
        self.branch(condition, taken, after, odds)
        self.start(taken)
        with self.scope():
            yield
        self.jump(after)
        self.start(after)

    def counter(self, count: int) -> Word:
        word = self.register("i64")
        self.ranges[word] = 0, max(count - 1, 0)
        return word

    @contextmanager
    def loop(self, counter: Word, start: Word, stop: Word, step: int = 1) -> Iterator[None]:
        self.lines.append(f"{LOOP_START}{min(self.range(counter)[1], self.range(stop)[1] - 1) // step + 1}")
        slot, head, body, after = self.slot("i64", start), self.label(), self.label(), self.label()
        self.jump(head)
        self.start(head)
        self.do(f"{counter.text} = load i64, {slot}")
        self.branch(self.fresh("i1", f"icmp slt {counter}, {stop.text}"), body, after)
        self.start(body)
        with self.scope():
            yield
        self.set(slot, self.fresh("i64", f"add nsw {counter}, {step}"))
        self.jump(head)
        self.start(after)
        self.lines.append(LOOP_END)

    def function(self, head: str, lines: Sequence[str]) -> str:
        return "\n".join([f"define {head} {{", *lines, "}"])
