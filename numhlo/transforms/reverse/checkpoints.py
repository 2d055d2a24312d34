"""Runs a loop backwards when its tape would not fit, or its number of trips has no bound.

The loop's own run only counts the trips. They are then cut into segments that fit on a tape, and each segment, last
first, is run again from a stack of saved states. The states are placed as in Griewank's binomial checkpointing, so
that the stack has a fixed size and a trip is repeated only a few times.
"""

import math
from collections.abc import Sequence

from numhlo.ir import Value, ops
from numhlo.ir.dtypes import FLOAT64
from numhlo.transforms.replay import Replay
from numhlo.transforms.reverse.tapes import ReverseTrip, entry, new_tape, ready_for_tape, with_entry

# With no bound on the trips, memory is set aside that may never be used, so these stay modest.
UNBOUNDED_SEGMENT, UNBOUNDED_SLOTS, UNBOUNDED_BYTES = 32, 24, 1 << 14


def _sizes(trip: ReverseTrip, state_bytes: int) -> tuple[int, int]:
    """The trips in a segment, and the states on the stack."""
    most, half = trip.loop.params["max_trips"], trip.budget // 2
    if most is None:
        length, slots = max(UNBOUNDED_SEGMENT, UNBOUNDED_BYTES // trip.taped_bytes), UNBOUNDED_SLOTS
    else:
        length = math.isqrt(most * state_bytes // trip.taped_bytes)  # the least memory for a single repetition
    length = max(min(length, half // trip.taped_bytes), 1)
    if most is not None:
        slots = -(-most // length)
    return length, max(min(slots, half // state_bytes), 2)


def _segments_to_skip(segments: Value, free: Value) -> Value:
    """How far ahead the next state goes. `free` slots and `r` repetitions can reverse C(free + r, r) segments."""

    def real(count: Value) -> Value:
        return ops.convert(count, FLOAT64)

    repetitions, _ = ops.while_(
        [ops.as_index(1), real(free + 1)],
        lambda _, reach: reach < real(segments),
        lambda r, reach: [r + 1, reach * real(free + r + 1) / real(r + 1)],
    )
    parts = free + repetitions
    return ops.clamp((segments * repetitions + parts - 1) / parts, 1, segments - 1)


def run_from_checkpoints(trip: ReverseTrip, cotangents: Sequence[Value]) -> Sequence[Value]:
    loop, counter = trip.loop, trip.counter()
    replay = Replay(loop, list(trip.taped), list(trip.undone))
    initial = [loop.inputs[position] for position in replay.positions]
    length, slots = _sizes(trip, max(sum(value.type.nbytes for value in initial), 1))
    trips = loop.outputs[counter]
    segments = (trips + (length - 1)) / length

    def descend(segment: Value, stack: Sequence[Value]) -> Sequence[Value]:
        """Push states until the one on top begins `segment`. A stack is its top, and the segments and states on it."""

        def push(top: Value, begins: Value, *states: Value) -> list[Value]:
            begin = entry(begins, top)
            skipped = _segments_to_skip(segment - begin + 1, slots - 1 - top)
            reached = ops.repeat(skipped * length, [entry(x, top) for x in states], lambda _, *x: replay.trip(x)[0])
            pairs = zip((begins, *states), (begin + skipped, *reached), strict=True)
            return [top + 1, *(with_entry(column, top + 1, value) for column, value in pairs)]

        return ops.while_(stack, lambda top, begins, *_: entry(begins, top) < segment, push)

    def record(index: Value, *carried: Value) -> list[Value]:
        state, wanted = replay.trip(carried[: len(initial)])
        taped = map(ready_for_tape, wanted)
        return [*state, *(with_entry(tape, index, x) for tape, x in zip(carried[len(initial) :], taped, strict=True))]

    def reverse_segment(done: Value, *carried: Value) -> list[Value]:
        segment = segments - 1 - done
        top, begins, *states = descend(segment, carried[len(cotangents) :])
        count = ops.bounded(ops.minimum(trips - segment * length, length), 0, length)
        blank = [new_tape(value.type, length) for value in trip.taped]
        recorded = ops.repeat(count, [*(entry(column, top) for column in states), *blank], record)
        arrays = [recorded[replay.positions.index(position)] for position in trip.undone]
        final = trip.unwind(segment * length, count, recorded[len(initial) :], [*carried[: len(cotangents)], *arrays])
        return [*final[: len(cotangents)], top - 1, begins, *states]

    stack = [with_entry(new_tape(value.type, slots), 0, value) for value in (ops.as_index(0), *initial)]
    return ops.repeat(segments, [*cotangents, ops.as_index(0), *stack], reverse_segment)[: len(cotangents)]
