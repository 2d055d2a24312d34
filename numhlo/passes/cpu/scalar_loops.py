"""Finds the loops that jaxlib 0.12.2 would run as one task per step, at fifty times the cost of one kernel.

It does so where two steps of a body touch large arrays and could run side by side, even if they read single elements.
It does not when it compiles for one thread.
"""

from numhlo import thresholds
from numhlo.ir import Node, Region
from numhlo.ir import primitives as p
from numhlo.runtime import faults


def _is_light(node: Node) -> bool:
    if node.effectful or node.op in (p.dot, p.reduce):
        return not node.effectful and all(x.size <= thresholds.LIGHT_STEP for x in node.inputs)
    if node.op is p.update_slice:
        return node.inputs[1].size <= thresholds.LIGHT_STEP
    return node.op is p.reshape or all(x.size <= thresholds.LIGHT_STEP for x in node.outputs)


def _is_at_risk(loop: Node) -> bool:
    steps = [node for node in loop.regions[1].walk() if not node.regions]
    readers = sum(any(x.type.nbytes >= thresholds.LARGE_OPERAND for x in node.inputs) for node in steps)
    return readers > 1 and all(map(_is_light, steps))


def is_better_on_one_thread(graph: Region) -> bool:
    """Whether such a loop would lose more than the rest of the program gains from further threads."""
    if not faults.SPLITS_SCALAR_LOOPS:
        return False
    nodes = list(graph.walk())
    trips = [node.params["max_trips"] for node in nodes if node.op is p.while_ and _is_at_risk(node)]
    largest = max((value.size for node in nodes for value in node.outputs), default=0)
    return any(count is None or count * thresholds.TRIP_COST >= largest for count in trips)
