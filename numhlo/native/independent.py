"""Shares out a loop whose trips are independent, as its addresses prove.

Threads run all trips but the last, which the ordinary loop then makes. If a trip fails, all stop, the arrays get their
earlier contents back, and the ordinary loop starts from the beginning. So the first exception is the plain one's.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from numhlo import thresholds
from numhlo.ir import Node, Value, arena, effects
from numhlo.ir import primitives as p
from numhlo.ir.dtypes import INT32, INT64
from numhlo.native import costs, tasks
from numhlo.native.arrays import Access, View
from numhlo.native.code import RARELY, Code
from numhlo.native.emitter import Emitter, Held
from numhlo.native.indices import TRUE, Index, Range, Word, integer
from numhlo.native.primitives import routine
from numhlo.native.scalars import word_type
from numhlo.passes.rewriting import conjuncts

Place = View | list[Word]
_CHUNKS = 64


class Plan:
    """What the graph says of a loop: its counter and limit, and the scalars that change only when a trip fails."""

    def __init__(self, node: Node, counters: Mapping[Value, Range]) -> None:
        (test, body), self.counter, self.codes = node.regions, -1, list[int]()
        self.is_possible = not any(each.op in (routine, effects.callback, *arena.OPERATIONS) for each in body.walk())
        for condition in (each.node for each in conjuncts(test.results[0])):
            at = (
                test.params.index(condition.inputs[0]) if condition and {*condition.inputs[:1]} & {*test.params} else -1
            )
            if condition and at >= 0 and condition.op is p.lt and self.counter < 0 and body.params[at] in counters:
                self.counter, self.limit = at, condition.inputs[1]
                self.is_possible &= body.results[at].node.inputs[1].known == 1  # type: ignore[union-attr]
            elif condition and at >= 0 and condition.op is p.eq and condition.inputs[1].known == 0:
                self.codes.append(at)
                self.is_possible &= condition.inputs[0].dtype == INT32
            else:
                self.is_possible = False
        readers = [(x, each) for each in body.walk() for x in each.inputs]
        passed = {x for region in (body, *(r for each in body.walk() for r in each.regions)) for x in region.results}
        self.steady = list(self.codes)
        for at, param in enumerate(body.params):
            users = {each.op for x, each in readers if x is param}
            if not param.shape and at not in (self.counter, *self.codes) and (users or param in passed):
                self.steady.append(at)
                self.is_possible &= bool(self.codes) and param.dtype == INT64 and users <= {p.select, p.while_}
        self.is_possible &= self.counter >= 0 and any(param.shape for param in body.params)


def _are_apart(code: Code, accesses: Sequence[Access], counter: Word, trips: int) -> bool:
    """Whether no two trips reach one byte of a buffer."""
    steps = {access.offset.terms.get(counter, 0) for access in accesses}
    if len(steps) != 1 or not (step := abs(steps.pop())):
        return False
    # Each trip has a run of bytes of its own, or one in every row of some length.
    lengths = {abs(factor) for access in accesses for factor in access.offset.terms.values()}
    for row in (0, *(length for length in lengths if length >= step * trips)):
        ends = []
        for view, _, offset in accesses:
            terms = {x: k for x, k in offset.terms.items() if x != counter and (not row or k % row)}
            low, high = code.limits(Index(offset.constant % row if row else offset.constant, terms))
            ends += [low, high + view.dtype.itemsize]
        if max(ends) - min(ends) <= step:
            return True
    return False


def share_out(
    emitter: Emitter,
    node: Node,
    places: Sequence[Place],
    ranges: Mapping[Value, Range],
    emit_trip: Callable[[Sequence[Place], Mapping[Value, Held]], None],
) -> None:
    """Emit the shared part, if there can be one. `emit_trip` takes the places and the counter."""
    code, body = emitter.code, node.regions[1]
    if code.is_in_task or not (plan := Plan(node, ranges)).is_possible:
        return
    views = [place for place in places if isinstance(place, View)]
    low, high = ranges[body.params[plan.counter]]
    each = costs.times(body).native + 1
    least = max(thresholds.SHARED_NANOSECONDS, sum(view.buffer.nbytes for view in views) * bool(plan.codes))
    if each * (high - low) < least:
        return
    (slot,), (limit,) = places[plan.counter], emitter.element(plan.limit)  # type: ignore[misc]
    with emitter.attempt() as attempt:
        start, stop = code.get("i64", slot), code.binary("sub", limit, integer(1))
        trips = code.binary("sub", stop, start)
        is_worth_it = code.both(
            code.compare("slt", start, limit), code.compare("slt", integer(int(least / each)), trips)
        )
        steady = {at: code.get(word_type(body.params[at].dtype), places[at][0]) for at in plan.steady}  # type: ignore[index]
        for at in plan.codes:
            is_worth_it = code.both(is_worth_it, code.compare("eq", steady[at], integer(0, "i32")))
        with code.when(is_worth_it):
            saved = [(view, emitter.spare_copy(view)) for view in views if plan.codes]
            for view in views:
                emitter.undo.remember(view)
            size = code.binary("add", code.binary("udiv", trips, integer(_CHUNKS)), integer(1))
            with (
                emitter.host.shared() as stops,
                emitter.privately() as private,
                tasks.shared_out(code, (start, stop), size, code.serial(), stops.while_idle) as chunk,
            ):
                stops.enter(chunk.is_on_caller)
                counter, first = code.register("i64"), len(code.history)
                code.ranges[counter] = low, high
                with code.loop(counter, chunk.start, chunk.stop):
                    own = [x if isinstance(x, View) else [code.slot("i64") for _ in x] for x in places]
                    for at, word in steady.items():
                        code.set(own[at][0], word)  # type: ignore[index]
                    emit_trip(own, {body.params[plan.counter]: (counter,)})
                    is_same = TRUE
                    for at, word in steady.items():
                        is_same = code.both(is_same, code.compare("eq", code.get(word.type, own[at][0]), word))  # type: ignore[index]
                    with code.when(code.negation(is_same), RARELY):
                        stops.give_up()
                accesses, fits = code.history[first:], private.place()
            has_ended = stops.after()
            with code.when(code.negation(has_ended), RARELY):
                for view, copy in saved:
                    emitter.assign(view, copy)
            code.set(slot, code.select(has_ended, stop, start))
        by_buffer = ([each for each in accesses if each.view.buffer is view.buffer] for view in views)
        attempt.is_kept = fits and all(_are_apart(code, found, counter, high - low + 1) for found in by_buffer)
    emitter.shared_loops += [node.location] * attempt.is_kept
