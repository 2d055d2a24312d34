"""Adds to branches and loops that are already in the graph, so that they need not run a second time."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from numhlo.ir import Node, Region, Type, Value, current_builder, marks, ops
from numhlo.ir import primitives as p


def _position(region: Region, node: Node) -> int:
    """Searched from the end, so that a transformation costs the same however much was traced before it."""
    return len(region.nodes) - 1 - operator.indexOf(reversed(region.nodes), node)


class Bookmark:
    """The place that the current region has reached. It stays valid when nodes are inserted before it."""

    def __init__(self) -> None:
        self.region = current_builder().region
        self._last = self.region.nodes[-1] if self.region.nodes else None

    def since(self) -> list[Node]:
        return self.region.nodes[0 if self._last is None else _position(self.region, self._last) + 1 :]


def new_variable(value: Value) -> Value:
    return ops.emit(p.variable, value, serial=object())


@contextmanager
def opened(region: Region) -> Iterator[None]:
    """Let new nodes elsewhere use the region's values. They must be copied without those uses afterwards."""
    was_open, region.is_open = region.is_open, True
    try:
        yield
    finally:
        region.is_open = was_open


@contextmanager
def replacing(region: Region, first: Node | None) -> Iterator[list[Node]]:
    """Take the nodes from `first` on out of the region, and emit in their place."""
    builder = current_builder()
    position = len(region.nodes) if first is None else _position(region, first)
    removed, region.nodes[position:] = region.nodes[position:], []
    # New nodes cannot be shared with equal ones that come later, in this region or in those around it.
    stack, builder.stack = builder.stack, [region]
    interned, region.interned = region.interned, {}
    try:
        with opened(region):
            yield removed
    finally:
        builder.stack, region.interned = stack, interned


@contextmanager
def inserting(region: Region, before: Node | None = None) -> Iterator[None]:
    with replacing(region, before) as later:
        try:
            yield
        finally:
            region.nodes += later


def add_output(node: Node, type: Type) -> Value:
    node.outputs += (Value(type, node.outputs[0].region, node),)
    return node.outputs[-1]


def export(branch: Node, side: Region, value: Value) -> Value:
    """A new result of a `cond`: `value` if this side is taken, and otherwise zero."""
    for region in branch.regions:
        with inserting(region):
            region.results = [*region.results, value if region is side else ops.zeros(value.type)]
    return add_output(branch, value.type)


def add_carried(loop: Node, initial: Value) -> int:
    """Make a loop carry one more value, unchanged for now, and return its position."""
    test, body = loop.regions
    test.add_param(initial.type)
    body.results = [*body.results, body.add_param(initial.type)]
    loop.inputs += (initial,)
    add_output(loop, initial.type)
    return len(loop.inputs) - 1


def carry(loop: Node, initial: Callable[[], Value], step: Callable[[Value], Value]) -> int:
    """As `add_carried`. `initial` emits before the loop, and `step` at the end of its body."""
    body = loop.regions[1]
    with inserting(loop.outputs[0].region, loop):
        position = add_carried(loop, initial())
    with inserting(body):
        body.results[position] = step(body.params[position])
    return position


def has_custom_rules(node: Node) -> bool:
    return any(inner.op in marks.CUSTOM for region in node.regions for inner in region.walk())
