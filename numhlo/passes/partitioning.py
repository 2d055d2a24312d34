"""Suits a graph to XLA's partitioner, which gathers a whole array wherever it cannot follow an operation."""

import itertools
import math
from typing import Any

import numpy as np

from numhlo.errors import NumhloError
from numhlo.ir import Node, Region, Value, dtypes, ops
from numhlo.ir import primitives as p
from numhlo.ir.sharding import aligned_gather, aligned_scatter, constraint
from numhlo.passes import LAST, tuning
from numhlo.passes.rewriting import rewrite, rule
from numhlo.passes.stages import Observer, Stage, run


def check_constraints(graph: Region, mesh: Any) -> Region:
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
    inside = ops.full(x.shape, True, dtypes.BOOL)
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


def _counts_along(index: Value, size: int) -> int | None:
    """The axis along which `index` counts from 0 to `size`, if it does that and is the same along the others."""
    if index.known is not None:
        places = np.indices(index.shape, sparse=True)
        return next((axis for axis, x in enumerate(places) if x.size == size > 1 and (index.known == x).all()), None)
    node = index.node
    if node is None or node.op not in (p.iota, p.broadcast, p.reshape):
        return None
    if node.op is p.iota:
        return 0 if index.size == size > 1 else None
    if (axis := _counts_along(node.inputs[0], size)) is None:
        return None
    if node.op is p.broadcast:
        return node.params["axes"][axis]
    before = math.prod(node.inputs[0].shape[:axis])
    return next((i for i, n in enumerate(index.shape) if n == size and math.prod(index.shape[:i]) == before), None)


@rule(p.gather, p.scatter)
def align_with_indices(node: Node) -> Value | None:
    """The partitioner can then leave each row with its own indices."""
    count = 1 if node.op is p.gather else 2
    operands, indices = node.inputs[:count], node.inputs[count:]
    along = tuple(map(_counts_along, indices, operands[0].shape))
    axes = [axis for axis in along if axis is not None]
    others = [index for index, axis in zip(indices, along, strict=True) if axis is None]
    if not axes or not others or len(set(axes)) < len(axes):
        return None
    if node.op is p.gather:
        return ops.emit(aligned_gather, *operands, *others, along=along, result=node.output.type)
    are_distinct = node.params["unique"] or math.prod(indices[0].shape[axis] for axis in axes) == indices[0].size
    if node.params["combine"] == "set" and not are_distinct:
        return None
    return ops.emit(aligned_scatter, *operands, *others, along=along, combine=node.params["combine"])


@rule(p.reduce, p.scatter)
def keep_nan_across_devices(node: Node) -> Value | None:
    """The collectives that take a maximum or a minimum drop NaN."""
    if node.params["combine"] not in ("max", "min") or not dtypes.is_inexact(node.output.dtype):
        return None
    flags = [ops.is_nan(x) if dtypes.is_inexact(x.dtype) else x for x in node.inputs]
    has_nan = ops.emit(node.op, *flags, **node.params | {"combine": "max"})
    return ops.select(has_nan, np.nan, ops.emit(node.op, *node.inputs, **node.params))


def tune(graph: Region, backend: str, observer: Observer | None = None, fast_math: bool = False) -> Region:
    stages = [
        Stage("nan_across_devices", [keep_nan_across_devices], required=True),
        *(tuning.cpu_workarounds() if backend == "cpu" else ()),
        Stage("partitionable", [update_by_selection, rows_by_gather, align_with_indices]),
    ]
    return run([*stages, *tuning.device_stages("mesh", fast_math), *LAST], graph, observer)
