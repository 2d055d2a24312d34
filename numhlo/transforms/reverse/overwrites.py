"""Follows an array through the writes of one trip, so that they can be undone from the elements they overwrote."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import NamedTuple

from numhlo.ir import Node, Region, Shape, Value, ops
from numhlo.ir import primitives as p
from numhlo.transforms.editing import export, inserting


class Write(NamedTuple):
    """One step in the history of an array. `size` counts the elements that it overwrites."""

    before: Value
    after: Value
    size: int


def history(value: Value, region: Region, rewound: Container[Value] = ()) -> tuple[Value, list[Write]]:
    """The array that `value` started as, and the region's writes to it, latest first.

    A loop counts as a write if its result is in `rewound`, since it then keeps a log of its own.
    """
    writes = []
    while value.region is region and (write := _last_write(value, rewound)):
        writes.append(write)
        value = write.before
    return value, writes


def _last_write(value: Value, rewound: Container[Value]) -> Write | None:
    node = value.node
    if node is None:
        return None
    if node.op in (p.update_slice, p.scatter, p.reshape):
        return Write(node.inputs[0], value, 0 if node.op is p.reshape else node.inputs[1].size)
    position = node.outputs.index(value)
    if node.op is p.while_ and value in rewound:
        return Write(node.inputs[position], value, 0)
    if node.op is p.cond:
        (first, taken), (second, otherwise) = (history(side.results[position], side) for side in node.regions)
        if first is second:
            return Write(first, value, sum(write.size for write in (*taken, *otherwise)))
    return None


class Overwritten(NamedTuple):
    """Elements of an array, seen with `shape`, as they were before a write that happened if `when` holds."""

    shape: Shape
    scattered: bool
    old: Value
    when: Value
    places: Sequence[Value]

    def values(self) -> list[Value]:
        return [self.old, self.when, *self.places]

    def with_values(self, values: Sequence[Value]) -> Overwritten:
        return Overwritten(self.shape, self.scattered, values[0], values[1], values[2:])

    def read(self, array: Value) -> Value:
        if self.scattered:
            return ops.gather(array, self.places)
        return ops.dynamic_slice(array, self.places, self.old.shape)

    def put_back(self, array: Value) -> Value:
        array = ops.reshape(array, self.shape)
        old = ops.select(self.when, self.old, self.read(array))
        return ops.scatter(array, old, self.places) if self.scattered else ops.update_slice(array, old, self.places)


def log_overwritten(write: Write) -> list[Overwritten]:
    """Make the region of a write read what it overwrites. The entries come latest first."""
    node = write.after.node
    assert node is not None
    if node.op is p.reshape:
        return []
    if node.op is p.cond:
        return [entry for side in node.regions for entry in _log_side(node, side, node.outputs.index(write.after))]
    with inserting(write.after.region):
        entry = Overwritten(
            write.before.shape, node.op is p.scatter, node.inputs[1], ops.constant(True), node.inputs[2:]
        )
        return [entry._replace(old=entry.read(write.before))]


def _log_side(branch: Node, side: Region, position: int) -> list[Overwritten]:
    with inserting(side):
        entries = [entry for write in history(side.results[position], side)[1] for entry in log_overwritten(write)]

    def outside(value: Value, always: bool) -> Value:
        return export(branch, side, value) if always or value.region is side else value

    return [entry.with_values([outside(x, x is entry.when) for x in entry.values()]) for entry in entries]
