"""Stores the computed arrays that XLA would compute over and over.

It fuses a cheap operation into every kernel that reads it, and once for each offset at which it is read. In a long
formula with shifts, as in a flux limiter, that multiplies the work many times.
"""

from numhlo import thresholds
from numhlo.ir import Region, Value, marks
from numhlo.passes.marking import marked

MOST_COUNTED = 32  # operations or readers, which keeps the search linear


def _is_arithmetic(value: Value, region: Region) -> bool:
    return value.node is not None and value.node.op.elementwise and value.region is region


def _operations(value: Value, region: Region) -> int:
    """How many a kernel repeats to compute `value`."""
    seen, pending = {value}, [value]
    while pending and len(seen) < MOST_COUNTED:
        node = pending.pop().node
        for each in node.inputs if node else ():
            if each not in seen and _is_arithmetic(each, region):
                seen.add(each)
                pending.append(each)
    return len(seen)


def _worth_storing(region: Region) -> set[Value]:
    readers: dict[Value, set[object]] = {result: {result} for result in region.results}  # kernels, and offsets in them
    chosen = set()
    for node in reversed(region.nodes):
        own: set[object] = {node}
        if node.op.elementwise and node.output.size >= thresholds.SMALLEST_SHARED_VALUE:
            found = readers.get(node.output, set())
            if len(found) > 1 and (len(found) - 1) * _operations(node.output, region) >= thresholds.SPARED_OPERATIONS:
                chosen.add(node.output)
            elif len(found) <= MOST_COUNTED:
                own = found
        for value in node.operands():
            readers.setdefault(value, set()).update(own)
    return chosen


def store_shared_values(graph: Region) -> Region:
    regions = [graph, *(region for node in graph.walk() for region in node.regions)]
    stored = set().union(*map(_worth_storing, regions))
    return marked(graph, stored, marks.barrier)
