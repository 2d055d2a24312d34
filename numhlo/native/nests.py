"""Nests of loops over arrays. A body is written first, and its accesses and masks then decide the loops around it."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager

from numhlo import thresholds
from numhlo.ir import Type, dtypes
from numhlo.ir.graph import Shape
from numhlo.native import tasks
from numhlo.native.arrays import Access, Array, View, filled
from numhlo.native.code import Code
from numhlo.native.indices import FALSE, TRUE, ZERO, Index, Position, Word, integer
from numhlo.native.scalars import Element, combiner, literal

Condition = tuple[Word, bool]  # a predicate, and the value that it must have
Allocator = Callable[[Type], View]
_FIRST_BLOCK, _BLOCKS_PER_BLOCK = 1024, 128  # Sums of blocks of blocks round as little as NumPy's pairwise sums.
_LINES_PER_ADDITION, _CALL_COST = 4, 20  # Most lines of a body compute addresses, which LLVM makes cheap.
_HUGE = 2**55
_SHORTEST_RUN, _FEWEST_PARTS = 256, 8
_ORDERED_SUM = 8  # NumPy adds fewer terms than this one after another.


class Nest:
    def __init__(self, code: Code, shape: Shape) -> None:
        self.code, self.shape, self._begun = code, shape, code.serial()
        self.counters = {axis: code.counter(size) for axis, size in enumerate(shape) if size != 1}
        self.position = tuple(code.index(self.counters.get(axis, integer(0))) for axis in range(len(shape)))
        self._first_access = 0
        self._last_access: int | None = None
        self.lines: list[str] = []
        self._starts: dict[int, list[Index]] = {axis: [] for axis in self.counters}
        self._stops: dict[int, list[Index]] = {axis: [] for axis in self.counters}
        self._conditions: list[Condition] = []
        self._facts: list[Index] = []

    @contextmanager
    def body(self) -> Iterator[None]:
        code = self.code
        self._first_access = len(code.history)
        with code.aside() as self.lines:
            code.facts += self._facts
            yield
        self._last_access = len(code.history)

    @property
    def accesses(self) -> list[Access]:
        return self.code.history[self._first_access : self._last_access]

    @property
    def is_restricted(self) -> bool:
        return any((self._conditions, *self._starts.values(), *self._stops.values()))

    def is_fixed(self, word: Word) -> bool:
        return word.serial < self._begun

    def require(self, index: Index) -> bool:
        """Visit only the positions at which `index` is not negative. Returns whether the loops' ends can say that."""
        code, varying = self.code, [word for word in index.terms if not self.is_fixed(word)]
        axis = next((axis for axis, counter in self.counters.items() if [counter] == varying), None)
        huge = [factor for word, factor in index.terms.items() if max(map(abs, code.range(word))) * abs(factor) > _HUGE]
        if (
            huge not in ([], [1], [-1])
            or abs(index.constant) > _HUGE
            or axis is None
            or abs(index.terms[varying[0]]) != 1
        ):
            return False
        if index.terms[varying[0]] == 1:
            self._starts[axis].append(self.position[axis] - index)
        else:
            self._stops[axis].append(index + self.position[axis] + 1)
        self._facts.append(index)
        return True

    def stop_at(self, axis: int, length: Word) -> None:
        self.require(self.code.index(length) - 1 - self.position[axis])

    def keep_inside(self, corner: Position, shape: Shape) -> None:
        """Visit only the positions that lie in an array of this shape once they are moved by `corner`."""
        for x, start, size in zip(self.position, corner, shape, strict=True):
            for index in (x + start, size - 1 - x - start):
                if not self.code.proves(index) and not self.require(index):
                    self._conditions.append((self.code.compare("sle", integer(0), self.code.word(index)), True))
                    self._facts.append(index)

    def restrict(self, conditions: Sequence[Condition]) -> list[Condition]:
        """Skip the positions at which a condition fails. Returns those that the body must still test."""
        left = []
        for word, truth in conditions:
            relation, *sides = self.code.made_of.get(word, ("",))
            if self.is_fixed(word):
                self._conditions.append((word, truth))
            elif relation in ("slt", "sle") and sides[0].type == "i64":
                room = self.code.index(sides[1]) - self.code.index(sides[0]) - int(relation == "slt")
                left += [] if self.require(room if truth else -1 - room) else [(word, truth)]
            else:
                left.append((word, truth))
        return left

    def order(self) -> list[int]:
        """The axes from the outermost loop to the innermost, which is the one that takes the shortest steps."""

        def distance(axis: int) -> float:
            counter, total = self.counters[axis], 0.0
            for view, position, _ in self.accesses:
                moves = zip(position, view.strides, strict=True)
                total += math.log2(1 + abs(sum(x.terms.get(counter, 0) * s.factor * s.likely for x, s in moves)))
            return total

        return sorted(self.counters, key=lambda axis: -distance(axis))

    def ends(self, axis: int) -> tuple[Word, Word]:
        start, stop = integer(0), integer(self.shape[axis])
        for index in self._starts[axis]:
            start = self.code.extremum("max", start, self._end(index))
        for index in self._stops[axis]:
            stop = self.code.extremum("min", stop, self._end(index))
        return start, stop

    def _end(self, index: Index) -> Word:
        """Far outside the loop, one end is as good as another, and a sum must not wrap round."""
        code, total = self.code, Index(index.constant)
        for word, factor in index.terms.items():
            held = code.extremum("min", code.extremum("max", word, integer(-64 * _HUGE)), integer(64 * _HUGE))
            total += code.index(held) * factor
        return code.word(total)

    def is_entered(self) -> Word:
        return all_of(self.code, self._conditions)

    def chunk_size(self, axis: int, is_innermost: bool) -> int:
        """How much of an axis a thread takes at a time, or zero if the nest is too short to be shared out."""
        cost = sum(line.count("call ") * _CALL_COST + 1 for line in self.lines) / _LINES_PER_ADDITION
        chunks = min(int(math.prod(self.shape) * cost / thresholds.SHARED_WORK), tasks.MOST_CHUNKS)
        size = -(-self.shape[axis] // max(chunks, 1))
        size = -(-size // _SHORTEST_RUN) * _SHORTEST_RUN if is_innermost else size
        return size if size < self.shape[axis] and not self.code.is_in_task else 0

    def shared_out(self, ends: tuple[Word, Word], size: int) -> AbstractContextManager[tasks.Chunk]:
        return tasks.shared_out(self.code, ends, integer(size), self._begun)

    @contextmanager
    def loops(self, axes: Sequence[int], independent: Collection[int] = ()) -> Iterator[None]:
        """Threads may share one of the `independent` axes."""
        ends = {axis: self.ends(axis) for axis in axes}
        with self.code.when(self.is_entered()), ExitStack() as stack:
            if candidates := [axis for axis in axes if axis in independent]:
                split = next((axis for axis in candidates if self.shape[axis] >= _FEWEST_PARTS), candidates[0])
                if size := self.chunk_size(split, split == self.order()[-1]):
                    chunk = stack.enter_context(self.shared_out(ends[split], size))
                    ends[split] = chunk.start, chunk.stop
            for axis in axes:
                stack.enter_context(self.code.loop(self.counters[axis], *ends[axis]))
            yield

    def finish(self, axes: Sequence[int] | None = None, independent: Collection[int] = ()) -> None:
        with self.loops(self.order() if axes is None else axes, independent):
            self.code.lines += self.lines

    def twin(self) -> Nest:
        """A nest over the same positions."""
        return self.without(())

    def without(self, axes: Collection[int]) -> Nest:
        left = [axis for axis in range(len(self.shape)) if axis not in axes]
        made = Nest(self.code, tuple(self.shape[axis] for axis in left))
        for axis in made.counters:
            made._starts[axis], made._stops[axis] = [*self._starts[left[axis]]], [*self._stops[left[axis]]]
        made._conditions = [*self._conditions]
        return made


def all_of(code: Code, conditions: Sequence[Condition]) -> Word:
    total = TRUE
    for word, truth in conditions:
        total = code.both(total, word if truth else code.negation(word))
    return total


def _split(code: Code, word: Word, truth: bool) -> list[Condition]:
    operation, *operands = code.made_of.get(word, ("",))
    if operation == "not":
        return _split(code, operands[0], not truth)
    if operation == ("and" if truth else "or"):
        return list(dict.fromkeys(each for operand in operands for each in _split(code, operand, truth)))
    return [(word, truth)]


def peeled(code: Code, word: Word, idle: Word) -> tuple[list[Condition], Word]:
    """Conditions, and what `word` is if they all hold. Otherwise it is `idle`."""
    conditions: list[Condition] = []
    if idle.is_literal and idle.type == "i1" and word != idle:
        return _split(code, word, idle == FALSE), code.negation(idle)
    if (made := code.made_of.get(word, ("",)))[0] in ("and", "or") and idle in made[1:] and word != idle:
        return _split(code, made[1] if made[2] == idle else made[2], made[0] == "or"), TRUE if made[
            0
        ] == "or" else FALSE
    while word != idle and (made := code.made_of.get(word, ("",)))[0] == "select" and idle in made[2:]:
        conditions += _split(code, made[1], made[3] == idle)
        word = made[2] if made[3] == idle else made[3]
    return ([(FALSE, True)] if word == idle else conditions), word


def positions(shape: Shape) -> list[Position]:
    return [tuple(map(Index, each)) for each in itertools.product(*map(range, shape))]


def _changes(code: Code, target: View, position: Position, new: Element) -> list[tuple[list[Condition], Word]]:
    """Where the new element is a choice of the old one, nothing is stored, as another thread may be writing there."""
    return [peeled(code, *pair) for pair in zip(new, target.at(code, position), strict=True)]


def _store(code: Code, target: View, position: Position, changes: Sequence[tuple[list[Condition], Word]]) -> None:
    for part, (conditions, word) in enumerate(changes):
        if (condition := all_of(code, conditions)) != FALSE:
            with code.when(condition):
                target.put(code, position, word, part)


def store(code: Code, target: View, position: Position, element: Element) -> None:
    _store(code, target, position, _changes(code, target, position, element))


def _shared_conditions(changes: Sequence[tuple[list[Condition], Word]]) -> list[Condition]:
    stored = [conditions for conditions, _ in changes if (FALSE, True) not in conditions]
    return [each for each in stored[0] if all(each in others for others in stored)] if stored else [(FALSE, True)]


def _reads_too_late(nest: Nest, target: View, in_order: bool) -> bool:
    """Whether the body may read an element that another trip has stored."""
    code = nest.code
    *reads, own = (access for access in nest.accesses if access.view.buffer is target.buffer)
    steps = [(target.strides[axis], target.shape[axis]) for axis in nest.counters]
    span = sum(abs(stride.factor) * (size - 1) for stride, size in steps) + target.dtype.itemsize
    for read in reads:
        gap = read.offset - own.offset
        if not gap.terms and 0 <= gap.constant <= target.dtype.itemsize - read.view.dtype.itemsize:
            continue
        if any(stride.unit for stride, _ in steps) or not all(map(nest.is_fixed, gap.terms)):
            return True
        (low, high), least = code.limits(gap), min(abs(stride.factor) for stride, _ in steps)
        is_ahead = in_order and len(steps) == 1 and (low >= 0 if steps[0][0].factor > 0 else high <= 0)
        is_between = len(steps) == 1 and -least < low and high < least
        if not (is_ahead or is_between or math.gcd(gap.constant, *gap.terms.values()) >= span):
            return True
    return False


def assign(code: Code, target: View, source: Array, allocate: Allocator, nest: Nest | None = None) -> None:
    """Store `source` as if all of it were read first. A `nest` of the caller's says which positions to visit."""
    if target.is_same(source) or not math.prod(target.shape):
        return
    if nest is None and math.prod(target.shape) <= thresholds.NATIVE_UNROLLED:
        found = [(x, _changes(code, target, x, source.at(code, x))) for x in positions(target.shape)]
        for position, changes in found:
            _store(code, target, position, changes)
        return
    nest = nest or Nest(code, target.shape)
    with nest.body():
        element = source.at(code, nest.position)
        changes = _changes(code, target, nest.position, element)
        shared = _shared_conditions(changes)
        met = set(shared) - set(nest.restrict(shared))
        changes = [([each for each in conditions if each not in met], word) for conditions, word in changes]
        needs_order = bool(nest.counters) and _reads_too_late(nest, target, in_order=False)
        if not (is_late := needs_order and _reads_too_late(nest, target, in_order=True)):
            _store(code, target, nest.position, changes)
        else:
            waiting = allocate(Type(target.shape, target.dtype))
            waiting.set(code, nest.position, element)
            is_changed = [all_of(code, conditions) for conditions, _ in changes]
            masks = [x if x.is_literal else allocate(Type(target.shape, dtypes.BOOL)) for x in is_changed]
            for mask, word in zip(masks, is_changed, strict=True):
                if isinstance(mask, View):
                    mask.put(code, nest.position, word)
    nest.finish(independent=() if needs_order and not is_late else nest.counters)
    if is_late:
        again = nest.twin()
        with again.body():
            marks = [mask.at(code, again.position)[0] if isinstance(mask, View) else mask for mask in masks]
            words = waiting.at(code, again.position)
            _store(code, target, again.position, [([(x, True)], word) for x, word in zip(marks, words, strict=True)])
        again.finish(nest.order(), again.counters)


def reduce(
    code: Code, source: Array, axes: Shape, combine: str, target: View, allocate: Allocator, nest: Nest | None = None
) -> None:
    """A `nest` of the caller's leaves out the results that are not needed."""
    dtype, count = source.dtype, math.prod(source.shape[axis] for axis in axes)
    identity = literal(dtypes.identity(combine, dtype), dtype)
    step = combiner(code, combine, dtype, count >= _ORDERED_SUM)
    if not count:
        return assign(code, target, filled(Type(target.shape, dtype), identity), allocate)
    nest = nest or Nest(code, source.shape)
    needed = nest.without(axes) if nest.is_restricted else None
    kept = tuple(x for axis, x in enumerate(nest.position) if axis not in axes)
    with nest.body():
        element = source.at(code, nest.position)
        parts = [peeled(code, *pair) for pair in zip(element, identity, strict=True)]
        if not nest.restrict(shared := _shared_conditions(parts)) and all(each == shared for each, _ in parts):
            element = tuple(word for _, word in parts)
    order = nest.order()
    is_across = bool(order) and order[-1] not in axes and count >= _ORDERED_SUM
    if is_across or nest.is_restricted:
        assign(code, target, filled(Type(target.shape, dtype), identity), allocate, needed)
    if is_across:
        with nest.loops(order, [axis for axis in order if axis not in axes]):
            code.lines += nest.lines
            target.buffer.version += 1
            target.set(code, kept, combiner(code, combine, dtype, False)(target.at(code, kept), element))
        return None
    in_blocks = combine == "add" and dtypes.is_inexact(dtype)

    def total(left: Sequence[int], ends: tuple[Word, Word] | None = None, longest: int = 0) -> Element:
        """Over the first axis of `left`, from `ends` that are at most `longest` apart."""
        if not left:
            code.lines += nest.lines
            return element
        (start, stop), longest, block = ends or nest.ends(left[0]), longest or source.shape[left[0]], 1
        while in_blocks and (larger := block * _BLOCKS_PER_BLOCK if block > 1 else _FIRST_BLOCK) < longest:
            block = larger
        slots = [code.slot(word.type, word) for word in identity]
        counter = nest.counters[left[0]] if block == 1 else code.counter(source.shape[left[0]])
        with code.loop(counter, start, stop, block):
            if block == 1:
                term = total(left[1:])
            else:
                end = code.extremum("min", code.arithmetic("add", counter, integer(block)), stop)
                term = total(left, (counter, end), block)
            before = tuple(code.get(word.type, slot) for word, slot in zip(identity, slots, strict=True))
            for slot, word in zip(slots, step(before, term), strict=True):
                code.set(slot, word)
        return tuple(code.get(word.type, slot) for word, slot in zip(identity, slots, strict=True))

    outer = [axis for axis in order if axis not in axes]
    inner = [axis for axis in (order if count >= _ORDERED_SUM else nest.counters) if axis in axes]
    if inner and not outer and (size := nest.chunk_size(inner[0], len(inner) == 1)):
        partial = allocate(Type((-(-source.shape[inner[0]] // size),), dtype))
        assign(code, partial, filled(Type(partial.shape, dtype), identity), allocate)
        with nest.loops([]), nest.shared_out(nest.ends(inner[0]), size) as chunk:
            partial.set(code, (code.index(chunk.number),), total(inner, (chunk.start, chunk.stop), size))
        whole = dataclasses.replace(target, shape=(), strides=())
        return reduce(code, partial, (0,), combine, whole, allocate)
    with nest.loops(outer, outer):
        result = total(inner)
        target.set(code, kept, result if count > 1 else step(identity, result))
    return None


def origin(rank: int) -> Position:
    return (ZERO,) * rank
