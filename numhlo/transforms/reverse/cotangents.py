"""Sums cotangents. That of a small read is added in place, so that it costs no more than the read did."""

from collections.abc import Callable, Sequence

from numhlo import thresholds
from numhlo.ir import Node, Region, Value, marks, ops
from numhlo.ir import primitives as p
from numhlo.ir.ops import Index


def is_narrow(part: Value, whole: Value) -> bool:
    return part.size * thresholds.NARROW_WINDOW <= whole.size


def stored_read(read: Value, array: Value) -> Value:
    """A read from an array that is updated next. If XLA fused it into a later user, it would copy the array."""
    return ops.emit(marks.barrier, read) if is_narrow(read, array) and ops.splat_source(read) is None else read


class Cotangents:
    """The cotangents found so far, of the values that the nodes of `region` use."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self.sums: dict[Value, Value] = {}

    def total(self, value: Value) -> Value:
        return self.sums[value] if value in self.sums else ops.zeros(value.type)

    def add(self, value: Value, cotangent: Value) -> None:
        known = self.sums.get(value)
        if known is None or ops.uniform(known) == 0:
            self.sums[value] = cotangent
        elif ops.uniform(cotangent) != 0:
            self.sums[value] = known + cotangent

    def add_window(self, value: Value, cotangent: Value, starts: Sequence[Index]) -> None:
        self._update(value, lambda total: _with_window_added(total, cotangent, starts))

    def add_scattered(self, value: Value, cotangent: Value, indices: Sequence[Value]) -> None:
        clamped = [ops.clamp(index, 0, size - 1) for index, size in zip(indices, value.shape, strict=False)]
        self._update(value, lambda total: ops.scatter(total, cotangent, clamped, "add"))

    def _update(self, value: Value, change: Callable[[Value], Value]) -> None:
        owner = value
        while owner.region is self.region and (node := owner.made_by(p.reshape)):
            owner = node.inputs[0]
        self.sums[owner] = ops.reshape(change(ops.reshape(self.total(owner), value.shape)), owner.shape)


def _with_window_added(total: Value, cotangent: Value, starts: Sequence[Index]) -> Value:
    old = ops.dynamic_slice(total, starts, cotangent.shape)
    new = cotangent if ops.uniform(old) == 0 else old + cotangent
    # `a[i] += x` clears a window and then adds to it. The two writes become one, or none.
    if (cleared := total.made_by(p.update_slice)) and cleared.inputs[1] is old and _starts_at(cleared, starts):
        total = cleared.inputs[0]
        stored = new.made_by(marks.barrier)
        if (stored.inputs[0] if stored else new) is ops.dynamic_slice(total, starts, new.shape):
            return total
    return ops.update_slice(total, new, starts)


def _starts_at(update: Node, starts: Sequence[Index]) -> bool:
    return list(map(ops.static_index, update.inputs[2:])) == list(map(ops.static_index, starts))
