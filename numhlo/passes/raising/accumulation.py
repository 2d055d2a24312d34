"""Carried values that only gather terms, which become reductions."""

import functools
import itertools
import operator

import numpy as np

from numhlo.ir import Primitive, Value, dtypes, ops
from numhlo.ir import primitives as p
from numhlo.ir.dataflow import derived
from numhlo.passes.raising.lanes import Lanes, StaysALoop

# Sums may be reordered. Products of floats may not, and the order of everything else here makes no difference.
_COMBINE = {p.add: "add", p.sub: "add", p.mul: "mul", p.max_: "max", p.min_: "min", p.or_: "max", p.and_: "min"}


def _may_regroup(combine: str, op: Primitive, dtype: np.dtype) -> bool:
    kind = dtypes.kind(dtype)
    if op in (p.or_, p.and_):
        return kind == "b"
    return kind in "iu" or (combine == "add" and dtype.itemsize >= 4) or combine in ("max", "min")


class Accumulator:
    """`param` and the values of the body that depend on it. The terms must have been given lanes already."""

    def __init__(self, lanes: Lanes, param: Value, initial: Value, sums_only: bool) -> None:
        self.lanes, self.param, self.initial, self.sums_only = lanes, param, initial, sums_only
        self.partial = derived(lanes.loop.body.nodes, {param})
        self.combine: str | None = None
        self._terms = functools.cache(self._find_terms)

    def final(self, value: Value) -> Value:
        """What `value`, the body's result, is after the last trip."""
        node = value.node
        if node and node.op is p.reshape:
            return ops.reshape(self.final(node.inputs[0]), value.shape)
        if node and node.op is p.select and node.inputs[0] not in self.lanes.loop.varying:
            # Each element takes the same side in every trip, so the terms need no mask.
            return ops.select(self.lanes.get(node.inputs[0]), *map(self.final, node.inputs[1:]))
        terms, total = self._terms(value), ops.reshape(self.initial, value.shape)
        if not terms:
            return total
        assert self.combine is not None
        # One trip's terms are combined first. Summed apart, those that nearly cancel would lose their difference.
        term = functools.reduce(ops.PAIRWISE[self.combine], terms)
        active = self.lanes.where_active(term, dtypes.identity(self.combine, term.dtype))
        return ops.PAIRWISE[self.combine](total, ops.reduce(active, self.combine, [0]))

    def _find_terms(self, value: Value) -> list[Value]:
        """What has been combined with the carried value to give `value`, in every lane."""
        node, lanes = value.node, self.lanes
        if value is self.param:
            return []
        if node is None or value not in self.partial:
            raise StaysALoop
        if node.op is p.reshape:
            return [ops.reshape(term, (lanes.size, *value.shape)) for term in self._terms(node.inputs[0])]
        if node.op is p.select:
            sides, mask = [self._terms(side) for side in node.inputs[1:]], self._plain(node.inputs[0])
            neutral = dtypes.identity(self.combine or "add", value.dtype)
            common = sum(1 for _ in itertools.takewhile(bool, map(operator.is_, *sides)))
            own = [(where, term) for where, side in zip((mask, ~mask), sides, strict=True) for term in side[common:]]
            return sides[0][:common] + [ops.select(where, term, neutral) for where, term in own]
        combine = _COMBINE.get(node.op)
        if combine is None or self.combine not in (None, combine) or not _may_regroup(combine, node.op, value.dtype):
            raise StaysALoop
        if self.sums_only and combine != "add" and dtypes.is_inexact(value.dtype):
            raise StaysALoop
        self.combine = combine
        running, other = node.inputs if node.inputs[0] in self.partial or node.op is p.sub else node.inputs[::-1]
        return [*self._terms(running), -self._plain(other) if node.op is p.sub else self._plain(other)]

    def _plain(self, value: Value) -> Value:
        if value.region is self.lanes.loop.body and value not in self.lanes.mapping:
            raise StaysALoop  # it depends on a value that is carried from trip to trip
        return self.lanes.lanes_of(value)
