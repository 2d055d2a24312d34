"""Loops, rolled where they can be and unrolled where they must be."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from numhlo import thresholds
from numhlo.errors import TraceError
from numhlo.ir import Value, ops
from numhlo.ir.intervals import interval_of
from numhlo.staging.context import current_staging
from numhlo.staging.control.branches import branch, holds, predicate_of, substitute
from numhlo.staging.control.rolling import Control, Loop, Rotates
from numhlo.staging.values.frames import BREAK, CONTINUE, NORMAL
from numhlo.staging.values.objects import Unsettled
from numhlo.staging.values.structure import Staged
from numhlo.tracer.concrete import NeedsConcrete
from numhlo.tracer.guards import INT64_RANGE, SMALL_INTEGER
from numhlo.tracer.state import DEAD, Slot, now, refusal
from numhlo.tracer.values import TracedScalar, concrete, host_result

SAMPLED_TRIPS = 8  # from which the size of an unrolled loop is forecast
SAMPLED_WORK = 1000  # or fewer trips, if they come to this much
FORECAST_MARGIN = 3  # later trips may be cheaper


def when_normal(status: Slot, run: Callable[[], Staged]) -> None:
    """Run unless a `break`, `continue` or `return` is on its way."""
    value = status.value
    if value is NORMAL:
        run()
        return

    def proceed() -> None:
        status.set(NORMAL)
        run()

    branch(holds(value, lambda x: x is NORMAL), proceed, lambda: status.set(substitute(value, {NORMAL: DEAD})))


def unroll(status: Slot, trips: Iterator[Callable[[], None]], reason: TraceError | None = None, total: int = 1) -> None:
    """`total` is the number of trips, if that is known. With it, a loop that is far too long is refused early."""
    staging = current_staging()
    start, before, copies = staging.emitted - staging.unrolled_nodes, staging.work(), staging.unrolled_copies
    staging.unrolled_copies *= total
    limit, location, unrolled = staging.experience.unroll_limit, staging.location, staging.experience.unrolled
    why = reason.cause if reason else "Its items are Python objects, and not the rows of an array or a range."
    try:
        for count, trip in enumerate(trips):
            staging.unrolled_nodes = staging.emitted - start
            spent = staging.work() - before
            forecast = (
                spent * total * copies // count if count >= SAMPLED_TRIPS or (count and spent > SAMPLED_WORK) else 0
            )
            if count >= thresholds.UNROLLED_TRIPS or max(staging.unrolled_nodes, forecast // FORECAST_MARGIN) > limit:
                raise _too_long(reason)
            if staging.work() > thresholds.TRACE_WORK:
                raise _too_long(reason)
            staging.require_short(forecast // FORECAST_MARGIN)
            if reason and max(count, total * copies) > thresholds.UNROLLED_GROWTH:
                staging.prefer_arena(staging.containers.blamed(reason) or _suspects_of(reason), reason)
            unrolled[location] = unrolled.get(location, (0,))[0] + 1, why
            when_normal(status, trip)
            status.set(substitute(status.value, {CONTINUE: NORMAL}))
            if holds(status.value, lambda x: x is NORMAL) is False:
                return
    finally:
        staging.unrolled_copies = copies


def _suspects_of(reason: TraceError) -> set[Any]:
    return current_staging().containers.suspects if isinstance(reason, Unsettled) else set()


def _too_long(reason: TraceError | None) -> TraceError:
    """A plain refusal, since unrolling an enclosing loop too would only make more operations."""
    if reason is not None:
        return TraceError(reason.cause, reason.remedy, reason.stack)
    limits = f"{thresholds.UNROLLED_TRIPS} trips or {current_staging().experience.unroll_limit} operations"
    return refusal(f"This loop must be unrolled, and has more than {limits}.", "Loop over an array or a range.")


def counted_loop(key: object, status: Slot, count: Any, trip: Callable[[Staged], None]) -> None:
    """Run `trip(0)`, `trip(1)` and so on, `count` times or until `status` says otherwise."""
    staging = current_staging()
    count = count.folded() if isinstance(count, TracedScalar) else count
    key = key, tuple(staging.callers)
    reason = None
    if isinstance(count, TracedScalar) or count > 1:
        reason = staging.must_unroll.get((key, count)) if isinstance(count, int) else None
        reason = reason or _roll_counted(key, status, count, trip)
        if reason is None:
            return
        try:
            count = concrete(count)
        except NeedsConcrete as error:
            if not error.sources <= staging.counters.keys():
                raise reason from None
            raise
        staging.must_unroll[key, count] = reason
        if count > thresholds.UNROLLED_TRIPS:
            raise reason
    unroll(status, (functools.partial(trip, index) for index in range(count)), reason, count)


def _roll_counted(
    key: object, status: Slot, count: Any, trip: Callable[[Staged], None], stride: int = 1
) -> TraceError | None:
    """With a `stride`, each trip of the rolled loop makes that many, and the last few are made after it."""
    total = count.value if isinstance(count, TracedScalar) else ops.as_index(min(count, INT64_RANGE[1]))
    limit = total / stride
    most = max(interval_of(limit)[1], 0)
    counter = Slot(ops.as_index(0), now())

    def run(index: Value) -> None:
        trip(TracedScalar(index, int).folded())
        status.set(substitute(status.value, {CONTINUE: NORMAL}))

    def advance() -> None:
        index = counter.value
        if index.known is None:
            index.interval = 0, max(most - 1, 0)
        counter.set(index + 1)
        for offset in range(stride):
            when_normal(status, functools.partial(run, index * stride + offset))

    def capacity() -> int | None:
        if getattr(count, "host", None) is None:
            return most if most < SMALL_INTEGER else None
        room = 1 << max(2 * (count.host.example.bit_length() // 2 + 1), 6)  # powers of four, so that few programs serve
        return room if concrete(host_result(operator.le, (count, room))) else None

    def remaining() -> Value:
        return ops.maximum(limit - counter.value, 0)

    known_most = most if most < SMALL_INTEGER // stride else None
    control = Control(counter, lambda: counter.value < limit, advance, known_most, remaining, capacity, stride == 1)
    try:
        reason = Loop(key, status, control).attempt()
    except Rotates as rotation:
        return _roll_counted(key, status, count, trip, rotation.period)
    for offset in range(0 if reason else stride - 1):
        index = ops.bounded(limit * stride + offset, 0, max(interval_of(total)[1] - 1, 0))
        is_due = (limit * stride + offset < total) & holds(status.value, lambda x: x is NORMAL)
        branch(is_due, functools.partial(when_normal, status, functools.partial(run, index)))
    return reason


def while_loop(
    key: object, status: Slot, test: Callable[[], Staged], body: Callable[[], None], tidy: Callable[[], None]
) -> None:
    """The test runs once before the loop and then at the end of each trip, so that it may have effects."""
    staging = current_staging()
    going = Slot(ops.constant(False), now())

    def retest() -> None:
        verdict = predicate_of(test())
        going.set(verdict if isinstance(verdict, Value) else ops.constant(verdict))
        tidy()

    def trip() -> None:
        body()
        status.set(substitute(status.value, {CONTINUE: NORMAL}))
        when_normal(status, retest)

    def trips() -> Iterator[Callable[[], None]]:
        while (verdict := predicate_of(going.value)) is True and status.value is NORMAL:
            yield trip
        if verdict is not False and holds(status.value, lambda x: x is NORMAL) is not False:
            raise reason or refusal("The number of trips of this loop depends on the data.")

    retest()
    reason = Loop((key, tuple(staging.callers)), status, Control(going, lambda: going.value, trip)).attempt()
    if reason is not None:
        unroll(status, trips(), reason)


def finish(status: Slot, otherwise: Callable[[], None] | None) -> None:
    """After a loop: its `else` block, and the end of a `break`."""
    ended = status.value
    if otherwise is None:
        status.set(substitute(ended, {BREAK: NORMAL}))
        return

    def exhausted() -> None:
        status.set(NORMAL)
        otherwise()

    branch(
        holds(ended, lambda x: x is NORMAL),
        exhausted,
        lambda: status.set(substitute(ended, {NORMAL: DEAD, BREAK: NORMAL})),
    )
