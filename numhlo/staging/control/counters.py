"""Limits for the integers that a loop carries, so that `steps += 1` needs no overflow check.

A counter moves by at most `STEP` at a time. No program runs the 2**57 steps that would take it past `LIMIT`.
"""

from numhlo.ir import Value
from numhlo.ir import primitives as p
from numhlo.ir.intervals import Interval, contains, interval_of

STEP = 16
LIMIT = 2**61
_SLACK = 2**20  # a counter of an outer loop has taken some steps past its own limit


class Counters:
    """Assumes that each carried integer is a counter that only rises, then just a counter, then nothing."""

    def __init__(self) -> None:
        self._setbacks: dict[object, int] = {}

    def assumed(self, key: object, initial: Value) -> Interval | None:
        setbacks = self._setbacks.get(key, 0)
        if setbacks > 1 or not contains((-LIMIT - _SLACK, LIMIT + _SLACK), interval_of(initial)):
            return None
        return -LIMIT if setbacks else min(interval_of(initial)[0], 0), LIMIT

    def confirm(self, key: object, head: Value, end: Value) -> bool:
        """Whether one trip, from `head` to `end`, keeps to what was assumed. If not, less is assumed next time."""
        if head.interval is None:
            return True
        falls = _falls(end, head, head.interval, {})
        if falls is False or (falls and head.interval[0] <= -LIMIT):
            return True
        self._setbacks[key] = 1 if falls and key not in self._setbacks else 2
        return False


def _falls(value: Value, head: Value, limits: Interval, seen: dict[Value, bool | None]) -> bool | None:
    """Whether `value` may be below `head`; None if it is not `head` after small steps, or a value within the limits."""
    if value is head or contains((limits[0], LIMIT // 2), interval_of(value)):
        return False
    if value in seen or value.node is None:
        return seen.get(value)
    node, falls = value.node, False
    sources: list[Value]
    if node.op in (p.add, p.sub):
        base, step = node.inputs
        if node.op is p.add and contains((-STEP, STEP), interval_of(base)):
            base, step = step, base
        if not contains((-STEP, STEP), interval_of(step)):
            return None
        sources, falls = [base], interval_of(step)[0] < 0 if node.op is p.add else interval_of(step)[1] > 0
    elif node.op in (p.select, p.max_, p.min_):
        sources = list(node.inputs[-2:])
    elif node.op is p.cond:
        sources = [region.results[node.outputs.index(value)] for region in node.regions]
    elif node.op is p.while_:
        position, body = node.outputs.index(value), node.regions[1]
        inner = _falls(body.results[position], body.params[position], limits, {})
        if inner is None:
            return None
        sources, falls = [node.inputs[position]], inner
    else:
        return None
    verdicts = [_falls(source, head, limits, seen) for source in sources]
    seen[value] = None if None in verdicts else falls or any(verdicts)
    return seen[value]
