"""Derivatives of an integral by the time at which its slope jumps, as `1.0 if t < k else 0.0` does.

A switch is a comparison, a rounding or a sign of real numbers. Its outcome changes as its level passes a mark.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numhlo.api.transforming.equations import derivative_order
from numhlo.ir import Node, Region, Value, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier
from numhlo.ir.dataflow import derived
from numhlo.libraries._calling import frozen
from numhlo.staging.context import current_staging
from numhlo.staging.control.branches import Side
from numhlo.staging.language import calls
from numhlo.staging.values.objects import own_model
from numhlo.tracer.state import DEAD
from numhlo.tracer.values import TracedScalar, as_array, new_array

SWITCHES_IN_A_STEP = 4
HALVINGS = 40


class Reading(NamedTuple):
    """One evaluation. The switches are numbered in the order in which they run, and one is chosen."""

    slope: Any
    switches: Any
    digest: Any  # of the outcomes up to the chosen one
    level: Any  # of the chosen one


def _is_switch(node: Node) -> bool:
    if not node.inputs or node.inputs[0].dtype.kind != "f":
        return False
    if node.op in (p.convert, p.bitcast):
        return node.output.dtype.kind in "iu" and node.output.shape == node.inputs[0].shape
    return node.op in (p.floor, p.ceil, p.rint, p.rem, p.lt, p.le, p.eq)


def _may_switch(region: Region) -> bool:
    """A test for one particular number, as of a divisor for zero, holds for no length of time."""
    changing = derived(region.nodes, region.params)
    outer = [node for node in region.nodes if not changing.isdisjoint(node.operands())]
    nodes = (each for node in outer for each in (node, *(x for inner in node.regions for x in inner.walk())))
    return any(
        _is_switch(node) and (node.op is not p.eq or all(ops.uniform(x) is None for x in node.inputs)) for node in nodes
    )


class _Reader(Copier):
    """Copies a slope, and carries the rest of a `Reading` through its branches and loops."""

    def __init__(self, chosen: Value) -> None:
        super().__init__()
        self.chosen, self.is_reading = chosen, True
        self.tally: Sequence[Value] = [ops.as_index(0), ops.as_index(0), ops.constant(0.0, np.float64)]

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if self.is_reading and node.op in (p.cond, p.while_):
            made = self._branch(node, *inputs) if node.op is p.cond else self._loop(node, inputs)
            self.tally = made[-3:]
            return made[:-3]
        was_reading, self.is_reading = self.is_reading, False
        made, self.is_reading = super().emit(node, inputs), was_reading
        if self.is_reading and _is_switch(node) and made[0].size:
            self._note(node, [ops.convert(x, np.float64) for x in inputs], made[0])
        return made

    def _note(self, node: Node, inputs: list[Value], outcome: Value) -> None:
        level = inputs[0] / inputs[1] if node.op is p.rem else inputs[0] - inputs[1] if inputs[1:] else inputs[0]
        if node.op is p.bitcast:  # Only the sign makes a jump.
            outcome = ops.bitcast(inputs[0], np.dtype(np.int64)) < 0
        outcome = ops.reshape(ops.convert(level if node.op is p.rem else outcome, np.int64), [outcome.size])
        count, digest, chosen_level = self.tally
        numbers = count + ops.iota(outcome.shape)
        scattered = (numbers + 1) * 0x5851F42D4C957F2D
        weights = ops.select(numbers <= self.chosen, scattered ^ ops.shr(scattered, 29), 0)
        picked = ops.select(ops.eq(numbers, self.chosen), ops.reshape(level, outcome.shape), 0)
        self.tally = [
            count + outcome.size,
            digest + ops.reduce(weights * outcome, "add"),
            chosen_level + ops.reduce(picked, "add"),
        ]

    def _branch(self, node: Node, predicate: Value) -> Sequence[Value]:
        before = self.tally

        def side(region: Region) -> list[Value]:
            self.tally = before
            return [*self.inline(region), *self.tally]

        return ops.cond(predicate, lambda: side(node.regions[0]), lambda: side(node.regions[1]))

    def _loop(self, node: Node, initial: list[Value]) -> Sequence[Value]:
        """The test moves to the end of the body, where its switches can be noted."""
        test, body = node.regions

        def trip(_: Value, *carried: Value) -> list[Value]:
            self.tally = carried[-3:]
            results = self.inline(body, carried[:-3])
            return [*self.inline(test, results), *results, *self.tally]

        first = [*self.inline(test, initial), *initial, *self.tally]
        return ops.while_(first, lambda goes_on, *_: goes_on, trip, node.params["max_trips"])[1:]


@own_model
def reader_of(slope: Any, y: Any) -> Any:
    """A function from a time, a state and a switch's number to a `Reading`, or None if there is nothing to read."""
    staging, region = current_staging(), Region()
    if not staging.derivative_order:
        return None
    time, state = region.add_param(ops.constant(0.0, np.float64).type), region.add_param(y.padded.type)
    sites = len(staging.sites)
    side = Side(lambda: as_array(calls.call(slope, TracedScalar(time), new_array(state, y.lengths))).padded, region)
    del staging.sites[sites:]
    if side.result is DEAD or any(x.effectful for x in region.nodes) or not _may_switch(region):
        return None
    made: Any = side.result
    region.results = [made]

    def read(t: Any, at: Any, chosen: Any) -> Reading:
        location, reader = staging.location, _Reader(as_array(chosen).padded)
        (value,) = reader.inline(region, [as_array(t).padded, at.padded])
        staging.location = location
        return Reading(new_array(value, y.lengths), *map(TracedScalar, reader.tally))

    return own_model(read)


def _flowed(read: Callable[..., Reading], t: Any, y: Any, h: Any) -> Any:
    """The change of the state over a time that is zero but for its derivatives, of which two are exact."""
    first = read(t, y, 0).slope * h
    return first if derivative_order() == 1 else (first + read(t + h, y + first, 0).slope * h) / 2


def _delayed(read: Callable[..., Reading], before: Any, after: Any, chosen: Any, span: Any) -> Any:
    """What the state gains if it follows the earlier slope until the switch, however far that has moved."""
    (t, y), gap, delay = before, -1e-7 * span, np.float64(0)
    slope, (near_t, near_y), rate = frozen(read(t, y, 0).slope), before, np.float64(0)
    for is_later in range(2):  # The level of a tie is zero until the switch, so it is then read after it.
        if rate == 0:
            (near_t, near_y), gap = (after, -gap) if is_later else (before, gap)
            rate = frozen(
                (read(near_t + gap, near_y + gap * slope, chosen).level - read(near_t, near_y, chosen).level) / gap
            )
    if not (np.isfinite(rate) and rate != 0):
        return np.zeros_like(y)
    for order in tuple(range(derivative_order())):
        level = read(near_t + delay, near_y + _flowed(read, t, y, delay) if order else near_y, chosen).level
        delay = delay - (level - frozen(level)) / rate
    gained = _flowed(read, t, y, delay)
    gained = gained + _flowed(read, after[0] + delay, after[1] + gained, -delay)
    return np.where(frozen(gained) == 0, gained, 0)  # An infinite slope must not reach the value.


def over_switches(read: Any, t: Any, y: Any, later: Any, whole: Any, size: int, span: Any) -> Any:
    """The state after a step, with the derivatives by the times of its switches. Any shadow lies beyond `size`."""
    y, state, every, reached, passed = y[:size], whole[:size], 2**62, np.float64(0), 0

    def digest(share: Any, chosen: Any) -> Any:
        return read(frozen(t + share * (later - t)), frozen(y + share * (state - y)), chosen).digest

    gained, last = np.zeros_like(state), digest(np.float64(1), every)
    while passed < SWITCHES_IN_A_STEP and (first := digest(reached, every)) != last:
        low, high = reached, np.float64(1)
        for _ in range(HALVINGS):
            middle = (low + high) / 2
            low, high = (middle, high) if digest(middle, every) == first else (low, middle)
        before, after = [(t + share * (later - t), y + share * (state - y) + gained) for share in (low, high)]
        alike, unlike = np.int64(-1), read(before[0], before[1], 0).switches
        while unlike - alike > 1:
            chosen = (alike + unlike) // 2
            alike, unlike = (chosen, unlike) if digest(low, chosen) == digest(high, chosen) else (alike, chosen)
        gained, reached, passed = gained + _delayed(read, before, after, unlike, frozen(span)), high, passed + 1
    return np.concatenate([state + gained, whole[size:]])
