"""A loop over the first elements of some vectors, a strip at a time."""

import functools
from collections.abc import Callable, Sequence

from numhlo import thresholds
from numhlo.ir import Value, ops
from numhlo.passes.cpu.sampling import Sampler

# Gets the strip's sampler, the mask of its elements that are new and lie before the length, and the state.
Step = Callable[..., Sequence[Value]]


def _room(vectors: Sequence[Value]) -> Value:
    """Up to where the vectors can be sampled by slices."""
    probe = Sampler(vectors[0].region, ops.as_index(0), thresholds.WIDE_STRIP, by_slices=True)
    for vector in vectors:
        probe.of(vector)
    return functools.reduce(ops.minimum, probe.room, ops.as_index(vectors[0].size))


def strips(
    vectors: Sequence[Value],
    length: Value,
    state: Sequence[Value],
    step: Step,
    narrowed: Callable[..., Sequence[Value]] = lambda *state: state,
    tail: int = thresholds.NARROW_STRIP,
) -> Sequence[Value]:
    """Wide strips, read as slices. Where such a slice might leave its array, strips of `tail` elements take over.

    `narrowed` adapts the state to those.
    """
    region, size, room = vectors[0].region, vectors[0].size, _room(vectors)
    end = ops.minimum(length, size)

    def overlapping(first: Value, *carried: Value) -> list[Value]:
        inside = ops.minimum(first, size - thresholds.WIDE_STRIP)
        positions = ops.iota((thresholds.WIDE_STRIP,)) + inside
        real = (positions >= first) & (positions < end)
        return [
            first + thresholds.WIDE_STRIP,
            *step(Sampler(region, inside, thresholds.WIDE_STRIP, by_slices=True), real, *carried),
        ]

    def whole(first: Value, *carried: Value) -> list[Value]:
        sampler = Sampler(region, first, thresholds.WIDE_STRIP, by_slices=True, before=length)
        return [first + thresholds.WIDE_STRIP, *step(sampler, ops.full((thresholds.WIDE_STRIP,), True, bool), *carried)]

    if ops.static_index(room) == size:
        return ops.while_([ops.as_index(0), *state], lambda first, *_: first < end, overlapping)[1:]
    last = ops.minimum(room, end) - thresholds.WIDE_STRIP
    done, *state = ops.while_([ops.as_index(0), *state], lambda first, *_: first <= last, whole)
    return gathered_strips(vectors[0], done, length, tail, narrowed(*state), step)


def gathered_strips(
    vector: Value, start: Value, length: Value, width: int, state: Sequence[Value], step: Step
) -> Sequence[Value]:
    end = ops.minimum(length, vector.size)

    def body(first: Value, *carried: Value) -> list[Value]:
        real = ops.iota((width,)) + first < end if width > 1 else ops.full((1,), True, bool)
        return [first + width, *step(Sampler(vector.region, first, width), real, *carried)]

    return ops.while_([start, *state], lambda first, *_: first < end, body)[1:]
