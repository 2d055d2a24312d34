"""Suits a graph to XLA's partitioner, which gathers a whole array wherever it cannot follow an operation."""

import itertools
from typing import Any

from numhlo.errors import NumhloError
from numhlo.ir import Node, Region, Value, ops
from numhlo.ir import primitives as p
from numhlo.ir.dtypes import BOOL
from numhlo.ir.sharding import constraint
from numhlo.passes import DEAD_CODE, nan_extrema, tuning
from numhlo.passes.rewriting import rewrite, rule
from numhlo.passes.stages import Observer, Stage, run
from numhlo.runtime.versions import jaxlib_is_before


def settle_constraints(graph: Region, mesh: Any) -> Region:
    """On one device, constraints mean nothing and go. On a mesh, they must name its axes."""
    found = [node for node in graph.walk() if node.op is constraint]
    if mesh is None:
        return rewrite(graph, [_drop_constraint]) if found else graph
    for node in found:
        for name in (name for names in node.params["axes"] for name in names or () if name not in mesh.sizes):
            raise NumhloError(f"`constrain` names the axis {name!r}, which {mesh} lacks.\n{node.location.excerpt()}")
    return graph


@rule(constraint)
def _drop_constraint(node: Node) -> Value:
    return node.inputs[0]


@rule(p.update_slice)
def update_by_selection(node: Node) -> Value | None:
    """For an update at a fixed place, the partitioner then exchanges only the edges that cross devices."""
    x, update, *starts = node.inputs
    if any(start.known is None for start in starts):
        return None
    room = [size - length for size, length in zip(x.shape, update.shape, strict=True)]
    low = [int(ops.uniform(start)) for start in starts]
    inside = ops.full(x.shape, True, BOOL)
    for axis, start in enumerate(low):
        if room[axis]:
            places = ops.iota(x.shape, axis)
            inside &= (places >= start) & (places < start + update.shape[axis])
    return ops.select(inside, ops.pad(update, low, [most - n for most, n in zip(room, low, strict=True)]), x)


@rule(p.dynamic_slice)
def rows_by_gather(node: Node) -> Value | None:
    """For a few rows at a run-time place, each device then contributes those that it has."""
    x, *starts = node.inputs
    shape = node.params["shape"]
    if not x.size or not starts or starts[0].known is not None or 2 * shape[0] > x.shape[0]:
        return None
    count = max(len(list(itertools.takewhile(lambda length: length == 1, shape))), 1)
    first = [ops.clamp(starts[axis], 0, x.shape[axis] - shape[axis]) for axis in range(count)]
    rows = ops.gather(x, [start + ops.iota(shape[:count]) for start in first])
    return ops.dynamic_slice(rows, [*[0] * count, *starts[count:]], shape)


def tune(graph: Region, backend: str, observer: Observer | None = None) -> Region:
    stages = [Stage("partitionable", [update_by_selection, rows_by_gather]), *tuning.device_stages("mesh")]
    if backend == "cpu" and jaxlib_is_before(0, 12):
        stages.append(Stage("nan_extrema", [nan_extrema.in_elementwise, nan_extrema.in_reduction], required=True))
    return run([*stages, DEAD_CODE], graph, observer)
