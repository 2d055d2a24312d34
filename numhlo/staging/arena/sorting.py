"""Sorting, `heapq` and `bisect`. A heap ends up in the same order as Python's, as it makes the same comparisons."""

from __future__ import annotations

import bisect
import functools
import heapq
from collections.abc import Callable, Sequence
from typing import Any

from numhlo.ir import Value, ops
from numhlo.staging.arena import items, mappings, memory, ordering, sequences
from numhlo.staging.arena.memory import Header
from numhlo.staging.arena.methods import empty_like, makes, method, new, run, traced
from numhlo.staging.control.branches import split
from numhlo.staging.values.families import Handle
from numhlo.staging.values.objects import models, own_model, raised, type_of
from numhlo.staging.values.structure import Staged
from numhlo.tracer.state import check, refusal

Row = Sequence[Value]
_DEEPEST = 64


def _is_less(header: Header, a: Row, b: Row, by_first: bool = False) -> tuple[Value, Value]:
    """Also whether that is in doubt."""
    first, second = (items.decoded(header.family.field, memory.from_words(row), opens_arrays=False) for row in (a, b))
    verdict = ordering.compare(first[0], second[0]) if by_first else ordering.compare(first, second)  # type: ignore[index]
    return verdict.less, ordering.require_comparable(verdict.doubts_order)


@own_model
def _merge_sort(self: Handle, by_first: bool = False) -> None:
    """With a NaN among the items, Python's result depends on its own method."""
    if not self.tag.row.kinds:
        return
    header, spare = Header(self), Header(empty_like(self))
    spare.make_room(header.length)
    length, width, no = header.length, header.width, ops.constant(False)

    def look(position: Value, doubt: Value) -> list[Value]:
        item: Any = sequences.item_at(self, position, opens_arrays=False)
        return [doubt | ordering.has_nan(item[0] if by_first else item)]

    def sweep(run: Value, source: Value, target: Value, doubt: Value) -> list[Value]:
        def merge(start: Value, doubt: Value) -> list[Value]:
            middle, end = (source + ops.minimum(start + k * run, length) * width for k in (1, 2))

            def step(left: Value, right: Value, out: Value, doubt: Value) -> list[Value]:
                a, b = header.row(left), header.row(right)
                is_right, unsure = _is_less(header, b, a, by_first)
                header.set_row(out, [ops.select(is_right, y, x) for x, y in zip(a, b, strict=True)])
                advance = ops.select(is_right, ops.as_index(width), 0)
                return [left + width - advance, right + advance, out + width, doubt | unsure]

            state = [source + start * width, middle, target + start * width, doubt]
            left, right, out, doubt = ops.while_(state, lambda left, right, *_: (left < middle) & (right < end), step)
            rest, size = ops.select(left < middle, left, right), (middle - left) + (end - right)
            memory.repeat(size / width, lambda k: header.set_row(out + k * width, header.row(rest + k * width)))
            return [start + 2 * run, doubt]

        (_, doubt) = ops.while_([ops.as_index(0), doubt], lambda start, _: start < length, merge)
        return [run * 2, target, source, doubt]

    (doubt,) = ops.repeat(ops.select(length > 1, length, 0), [no], look)
    state = [ops.as_index(1), header.address(0), spare.address(0), doubt]
    _, result, _, doubt = ops.while_(state, lambda run, *_: run < length, sweep, _DEEPEST)
    header.move(header.address(0), result, length)
    memory.call("clear", memory.state(), spare.handle)
    header.note_change()
    ordering.require_sure(doubt)


@method(list, "sort")
def _sort(self: Any, *, key: Any = None, reverse: Any = False) -> None:
    ordered = self
    if key is not None:
        ordered = new(list, "keyed")
        for item in self:
            ordered.append((key(item), item))
    if reverse:  # Equal items stay in order.
        ordered.reverse()
    _merge_sort(ordered, key is not None)
    if reverse:
        ordered.reverse()
    if key is not None:
        for position, pair in enumerate(ordered):
            self[position] = pair[1]


@makes(sorted)
def sorted_copy(values: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    made = sequences.make_list(values if key is not None else mappings.in_any_order(values))
    made.sort(key=key, reverse=reverse)
    return made


def _rise(header: Header, top: Value, position: Value, row: Row, doubt: Value) -> Value:
    """Put `row` in the hole at `position`, or above it."""

    def step(hole: Value, _: Value, doubt: Value) -> list[Value]:
        parent = ordering.shifted_down(hole - 1, 1)
        above = header.row(header.address(parent))
        is_less, unsure = _is_less(header, row, above)
        header.set_row(header.address(hole), above)
        return [ops.select(is_less, parent, hole), is_less, doubt | unsure]

    state = [position, memory.running(), doubt]
    hole, _, doubt = ops.while_(state, lambda hole, goes_on, _: goes_on & (hole > top), step, _DEEPEST)
    header.set_row(header.address(hole), row)
    return doubt


def _sink(header: Header, top: Value, row: Row) -> Value:
    """The smaller child moves up until the hole is a leaf, from where `row` rises."""
    length = header.length

    def step(hole: Value, doubt: Value) -> list[Value]:
        left = 2 * hole + 1
        right = ops.minimum(left + 1, length - 1)
        a, b = (header.row(header.address(child)) for child in (left, right))
        is_left, unsure = _is_less(header, a, b)
        header.set_row(header.address(hole), [ops.select(is_left, x, y) for x, y in zip(a, b, strict=True)])
        return [ops.select(is_left, left, right), doubt | (unsure & (left < right))]

    hole, doubt = ops.while_([top, ops.constant(False)], lambda hole, _: 2 * hole + 1 < length, step, _DEEPEST)
    return _rise(header, top, hole, row, doubt)


def _on_a_heap(function: Callable[..., Any]) -> Callable[[Callable[..., Staged]], Callable[..., Staged]]:
    def register(model: Callable[..., Staged]) -> Callable[..., Staged]:
        def checked(heap: Staged, /, *args: Staged) -> Staged:
            if type_of(heap) is not list:
                raise raised(TypeError, f"{function.__name__}() argument 1 must be list, not {type_of(heap).__name__}")
            if not isinstance(heap, Handle):
                raise refusal(f"`heapq.{function.__name__}` cannot be compiled for this list.")
            return model(heap, *args)

        return models(function)(lambda heap, /, *args: split(lambda x: checked(x, *args), heap))

    return register


@_on_a_heap(heapq.heappush)
def _push(heap: Handle, item: Staged) -> None:
    sequences.push(heap, item)
    last = (header := Header(heap)).length - 1
    ordering.require_sure(_rise(header, ops.as_index(0), last, header.row(header.address(last)), ops.constant(False)))


@_on_a_heap(heapq.heappop)
def _pop(heap: Handle) -> Staged:
    check(ops.eq((header := Header(heap)).length, 0), IndexError, "index out of range")
    item, last = sequences.item_at(heap, ops.as_index(0)), header.length - 1
    row = header.row(header.address(last))
    header.resize(last)
    ordering.require_sure(_sink(header, ops.as_index(0), row))
    return item


@own_model
def _settle(heap: Handle, count: Staged) -> None:
    """Sink each of the first items, from the last of them on."""
    if heap.tag.row.kinds:
        header, total = Header(heap), sequences.as_index(count)

        def settle(trip: Value, doubt: Value) -> list[Value]:
            return [doubt | _sink(header, top := total - 1 - trip, header.row(header.address(top)))]

        ordering.require_sure(ops.repeat(ops.select(memory.running(), total, 0), [ops.constant(False)], settle)[0])
        header.note_change()


def _replace(heap: Any, item: Any) -> Any:
    if not heap:
        raise IndexError("index out of range")
    smallest, heap[0] = heap[0], item
    _settle(heap, 1)
    return smallest


def _push_then_pop(heap: Any, item: Any) -> Any:
    return _replace(heap, item) if heap and heap[0] < item else item


def _heapify(heap: Any) -> None:
    _settle(heap, len(heap) // 2)


def _foremost(reverse: bool, n: int, iterable: Any, key: Any = None) -> Any:
    return sorted_copy(iterable, key=key, reverse=reverse)[: max(n, 0)]


def _search(is_left: bool, a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> int:
    if lo < 0:
        raise ValueError("lo must be non-negative")
    low, high = int(lo), len(a) if hi is None else int(hi)
    while low < high:
        middle = low + (high - low) // 2
        found = a[middle] if key is None else key(a[middle])
        if found < x if is_left else not x < found:
            low = middle + 1
        else:
            high = middle
    return low


def _insert_in_order(is_left: bool, a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> None:
    a.insert(_search(is_left, a, x if key is None else key(x), lo, hi, key=key), x)


_on_a_heap(heapq.heapreplace)(traced(_replace))
_on_a_heap(heapq.heappushpop)(traced(_push_then_pop))
_on_a_heap(heapq.heapify)(traced(_heapify))
_work: Any
for _flag, _functions in (
    (True, (heapq.nlargest, bisect.bisect_left, bisect.insort_left)),
    (False, (heapq.nsmallest, bisect.bisect_right, bisect.insort_right)),
):
    for _function, _work in zip(_functions, (_foremost, _search, _insert_in_order), strict=True):
        models(_function)(functools.partial(run, _work, _flag))
