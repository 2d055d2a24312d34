"""`range`, `zip`, `enumerate` and their kin, which keep a sequence indexed where they can, so that its loop rolls."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from numhlo.ir import ops
from numhlo.ir.intervals import interval_of
from numhlo.staging.control.branches import split
from numhlo.staging.language import attributes, calls, iteration
from numhlo.staging.language.iteration import GeneratorValue, Indexed, IteratorValue, Range
from numhlo.staging.models import lists
from numhlo.staging.values.containers import ListValue, ObjectValue
from numhlo.staging.values.objects import MISSING, models, raised, run_now
from numhlo.staging.values.stand_ins import StandIn
from numhlo.staging.values.structure import Staged
from numhlo.tracer.concrete import NeedsConcrete
from numhlo.tracer.state import Slot, check, now
from numhlo.tracer.values import TracedScalar, Tracer, concrete


@models(range)
def _range(*args: Staged) -> Staged:
    def make(*limits: Any) -> Staged:
        run_now(range, *(x.dtype.type(1) if isinstance(x, Tracer) and not x.ndim else _opaque(x) for x in limits))
        start, stop, step = (*(0, *limits)[len(limits) > 1 :], 1)[:3]
        start, stop = (calls.call(int, x) for x in (start, stop))
        try:
            step = int(concrete(step))
        except NeedsConcrete:
            check(ops.eq(iteration.index_value(step), 0), ValueError, "range() arg 3 must not be zero")
            return Range(None, start, stop, calls.call(int, step))
        return (
            Range(step, start, stop)
            if isinstance(start, Tracer) or isinstance(stop, Tracer)
            else range(start, stop, step)
        )

    return split(make, *args)


def _opaque(x: Staged) -> Staged:
    return np.zeros(2) if isinstance(x, Tracer) else x


@models(iter)
def _iter(iterable: Staged) -> IteratorValue:
    return iterable if isinstance(iterable, IteratorValue) else IteratorValue(iteration.source_of(iterable))


@models(next)
def _next(iterator: Staged, *default: Staged) -> Staged:
    if not isinstance(iterator, IteratorValue):
        raise calls.unsupported(iterator, "Calling `next` on")

    def exhausted() -> Staged:
        if not default:
            raise raised(StopIteration)
        return default[0]

    return attributes.or_else(iterator.next(), exhausted)


def _combine(
    sources: list[Any],
    length: Callable[[], Staged],
    item: Callable[..., Staged],
    lazily: Callable[..., Iterable[Staged]],
) -> IteratorValue:
    if sources and all(isinstance(source, Indexed) for source in sources):
        watches = tuple(watch for source in sources for watch in source.watches)
        return IteratorValue(Indexed(length(), item, any(source.runs_code for source in sources), watches))
    return IteratorValue(iter(lazily(*(iteration.one_by_one(source, may_stop_early=True) for source in sources))))


@models(enumerate)
def _enumerate(iterable: Any, start: Staged = 0) -> IteratorValue:
    first = calls.call(operator.index, start)

    def number(index: Staged) -> Any:
        return calls.call(operator.add, first, index)

    def push(status: Slot, visit: Callable[[Staged], None]) -> None:
        count = Slot(number(0), now())

        def numbered(item: Staged) -> None:
            count.set(calls.call(operator.add, index := count.get(), 1))
            visit((index, item))

        iterable.feed(status, numbered)

    if isinstance(iterable, GeneratorValue):
        return GeneratorValue(push)
    source: Any = iteration.source_of(iterable)

    return _combine(
        [source],
        lambda: source.length,
        lambda index: (number(index), source.item(index)),
        lambda items: ((number(index), item) for index, item in enumerate(items)),
    )


@models(zip)
def _zip(*iterables: Staged, strict: bool = False) -> IteratorValue:
    sources: list[Any] = [iteration.source_of(iterable) for iterable in iterables]
    lengths = [source.length for source in sources if isinstance(source, Indexed)]
    may_differ = len(lengths) > 1 and any(isinstance(length, Tracer) or length != lengths[0] for length in lengths)
    # The row that ends the loop still takes an item from the sources before the one that has run out.
    if may_differ and (strict or any(getattr(source, "runs_code", False) for source in sources[:-1])):
        sources = [iteration.one_by_one(source) for source in sources]

    def lazily(*iterators: Iterator[Staged]) -> Iterator[Staged]:
        while iterators:
            row: list[Any] = []
            for iterator in iterators:
                if (item := next(iterator, MISSING)) is MISSING:
                    if strict and (row or any(next(other, MISSING) is not MISSING for other in iterators[1:])):
                        raise raised(ValueError, "zip() arguments have different lengths")
                    return
                row.append(item)
            yield tuple(row)

    return _combine(
        sources, lambda: calls.call(min, (*lengths,)), lambda index: tuple(s.item(index) for s in sources), lazily
    )


@models(reversed)
def _reversed(sequence: Staged) -> IteratorValue:
    if isinstance(sequence, (IteratorValue, ObjectValue, StandIn, set, frozenset)):
        raise calls.unsupported(sequence, "Reversing")
    source = iteration.source_of(sequence)
    if not isinstance(source, Indexed):
        return IteratorValue(lists.backwards(sequence) if isinstance(sequence, ListValue) else reversed(list(source)))

    def item(index: Any) -> Any:
        if not isinstance(index, Tracer) and not isinstance(source.length, Tracer):
            return source.item(source.length - 1 - index)
        length = iteration.index_value(source.length)
        position = ops.bounded(length - 1 - iteration.index_value(index), 0, max(interval_of(length)[1] - 1, 0))
        return source.item(TracedScalar(position, int))

    return IteratorValue(Indexed(source.length, item, watches=source.watches))


models(map)(lambda function, *iterables: iteration.mapped(_zip(*iterables), lambda row: calls.call(function, *row)))


@models(itertools.product)
def _product(*iterables: Staged, repeat: int = 1) -> IteratorValue:
    # `product` reads its arguments at once, so only ranges, which cannot change, are left lazy.
    sources: list[Any] = [
        iteration.source_of(x) if isinstance(x, (range, Range)) else iter(iteration.items_of(x)) for x in iterables
    ]
    if not all(isinstance(source, Indexed) for source in sources):
        return IteratorValue(itertools.product(*map(iteration.one_by_one, sources), repeat=concrete(repeat)))
    sources *= concrete(repeat)

    def item(index: Staged) -> tuple[Any, ...]:
        items = []
        for source in reversed(sources):
            if isinstance(index, Tracer) or isinstance(source.length, Tracer):
                flat, size = iteration.index_value(index), ops.maximum(iteration.index_value(source.length), 1)
                index, position = TracedScalar(flat / size, int), TracedScalar(ops.rem(flat, size), int).folded()
            else:
                index, position = divmod(index, source.length)
            items.append(source.item(position))
        return tuple(items[::-1])

    return IteratorValue(Indexed(math.prod(source.length for source in sources), item))


@models(np.ndindex)
def _ndindex(*shape: Staged) -> IteratorValue:
    return _product(*map(_range, shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape))


@models(np.ndenumerate)
def _ndenumerate(array: Any) -> IteratorValue:
    array = calls.call(np.asarray, array)
    positions: Any = _ndindex(array.shape).source
    return IteratorValue(
        Indexed(positions.length, lambda index: (at := positions.item(index), iteration.row_at(array, at)))
    )
