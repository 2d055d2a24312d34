"""Rules on broadcasts, reshapes, transposes and the like: fewer of them, and work done before it is repeated."""

import math
from collections.abc import Sequence

from numhlo import thresholds
from numhlo.ir import Node, Shape, Value, ops
from numhlo.ir import primitives as p
from numhlo.passes.rewriting import ELEMENTWISE, is_last_use, rule


def long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def matching_axes(before: Shape, after: Shape) -> dict[int, int] | None:
    """Where each axis goes, if a reshape only adds and drops axes of size one."""
    old, new = long_axes(before), long_axes(after)
    return dict(zip(old, new, strict=True)) if [before[a] for a in old] == [after[a] for a in new] else None


def moved_axes(node: Node) -> dict[int, int] | None:
    """Where each long axis of the input goes, for a node that only arranges axes."""
    if node.op is p.broadcast:
        return dict(enumerate(node.params["axes"]))
    if node.op is p.transpose:
        return {source: target for target, source in enumerate(node.params["axes"])}
    return matching_axes(node.inputs[0].shape, node.output.shape) if node.op is p.reshape else None


def unrepeated(x: Value) -> tuple[Value, Sequence[int]]:
    """What `x` is a broadcast of, and the axes along which it varies."""
    node = x.made_by(p.broadcast)
    return (node.inputs[0], node.params["axes"]) if node else (x, range(x.ndim))


def spread(x: Value, shape: Sequence[int], axes: Sequence[int]) -> Value:
    """A broadcast whose `axes` may come in any order."""
    return ops.broadcast(ops.transpose(x, sorted(range(x.ndim), key=axes.__getitem__)), shape, sorted(axes))


@rule(p.transpose, p.broadcast, cascades=True)
def moves_of_unit_axes(node: Node) -> Value | None:
    (x,), result = node.inputs, node.output
    if node.op is p.broadcast:
        return ops.reshape(x, result.shape) if x.shape and x.size == result.size else None
    order = [axis for axis in node.params["axes"] if x.shape[axis] != 1]
    return ops.reshape(x, result.shape) if order == sorted(order) else None


@rule(p.transpose, p.reshape, p.reverse, cascades=True)
def moves_of_broadcasts(node: Node) -> Value | None:
    (x,), shape = node.inputs, node.output.shape
    source, axes = unrepeated(x)
    if source is x:
        return None
    if node.op is p.transpose:
        return spread(source, shape, [node.params["axes"].index(axis) for axis in axes])
    if node.op is p.reverse:
        flipped = [position for position, axis in enumerate(axes) if axis in node.params["axes"]]
        return ops.broadcast(ops.reverse(source, flipped), shape, axes)
    if (moved := matching_axes(x.shape, shape)) is None:
        return None
    kept = [moved[axis] for axis in axes if axis in moved]
    return ops.broadcast(ops.reshape(source, [shape[axis] for axis in kept]), shape, kept)


@rule(p.reverse, cascades=True)
def merge_reversals(node: Node) -> Value | None:
    inner = node.inputs[0].made_by(p.reverse)
    return ops.reverse(inner.inputs[0], sorted({*inner.params["axes"]} ^ {*node.params["axes"]})) if inner else None


@rule(p.pad, cascades=True)
def merge_pads(node: Node) -> Value | None:
    x, fill = node.inputs
    if ops.splat_source(x) is fill:
        return ops.broadcast(fill, node.output.shape, ())
    inner = x.made_by(p.pad)
    if inner is None or inner.inputs[1] is not fill or any(node.params["interior"]):
        return None
    low, high = ([a + b for a, b in zip(inner.params[end], node.params[end], strict=True)] for end in ("low", "high"))
    return ops.pad(inner.inputs[0], low, high, inner.params["interior"], fill)


@rule(p.concatenate)
def merge_concatenations(node: Node) -> Value | None:
    axis, parts = node.params["axis"], list[Value]()
    for position, part in enumerate(node.inputs):
        inner = part.made_by(p.concatenate)
        merges = inner and inner.params["axis"] == axis and len(inner.inputs) < thresholds.CONCATENATED_PARTS
        parts += inner.inputs if inner and merges and is_last_use(node, position) else [part]
    return ops.concatenate(parts, axis) if len(parts) > len(node.inputs) else None


@rule(*ELEMENTWISE, cascades=True)
def single_elements(node: Node) -> Value | None:
    """An array of one element is computed as a scalar, where the other rules can follow it."""
    if not node.output.shape or node.output.size != 1:
        return None
    scalars = [ops.reshape(x, ()) for x in node.inputs]
    return ops.reshape(ops.simplified(node.op, *scalars, **node.params), node.output.shape)


@rule(*ELEMENTWISE, cascades=True)
def compute_before_broadcasting(node: Node) -> Value | None:
    shape = node.output.shape
    if not node.inputs[0].made_by(p.broadcast) or node.output.size < thresholds.BROADCAST_ELEMENTS:
        return None
    sources = list(map(unrepeated, node.inputs))
    varying = sorted({axis for _, axes in sources for axis in axes})
    small = [shape[axis] for axis in varying]
    if math.prod(small) * thresholds.BROADCAST_REPEATS > node.output.size or any(
        source.made_by(p.iota) for source, _ in sources
    ):
        return None  # what follows from positions is cheaper to compute than to load
    inputs = [ops.broadcast(source, small, [varying.index(axis) for axis in axes]) for source, axes in sources]
    return ops.broadcast(ops.simplified(node.op, *inputs, **node.params), shape, varying)


@rule(p.reduce, cascades=True)
def reduce_before_broadcasting(node: Node) -> Value | None:
    (x,), combine, reduced = node.inputs, node.params["combine"], node.params["axes"]
    source, axes = unrepeated(x)
    copies = math.prod(x.shape[axis] for axis in reduced if axis not in axes)
    multiplies = copies > 1 and combine in ("add", "mul")
    if source is x or (multiplies and (combine == "mul" or x.dtype.kind not in "if" or x.dtype.itemsize < 4)):
        return None
    if multiplies and copies >= 2**24:  # not every type holds the count
        return None
    result = ops.reduce(source, combine, [position for position, axis in enumerate(axes) if axis in reduced])
    kept = [axis for axis in range(x.ndim) if axis not in reduced]
    result = result * copies + 0 if multiplies else result  # a sum starts from zero, so it is never -0.0
    return ops.broadcast(result, node.output.shape, [kept.index(axis) for axis in axes if axis in kept])
