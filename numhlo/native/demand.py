"""Finds how much of each padded array is needed, from the masks that hide its padding further on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from numhlo.ir import Node, Value, ops
from numhlo.ir import primitives as p
from numhlo.native.primitives import routine, selection

Limits = Mapping[int, Value]  # By axis, a scalar. The positions from it on are never used, apart from the first.


def _kept_axes(node: Node) -> dict[int, int]:
    """For each axis of the result that is an axis of the first input, that axis."""
    x, output, params = node.inputs[0], node.output, node.params
    if node.op.elementwise or node.op is p.cumulative:
        return {axis: axis for axis in range(x.ndim)}
    if node.op is p.broadcast:
        return {axis: own for own, axis in enumerate(params["axes"])}
    if node.op is p.transpose:
        return dict(enumerate(params["axes"]))
    if node.op is p.reduce:
        return dict(enumerate(p.free_axes(x.ndim, params["axes"])))
    if node.op is p.reshape:
        new, old = ([axis for axis, size in enumerate(each.shape) if size != 1] for each in (output, x))
        return dict(zip(new, old, strict=True)) if [output.shape[k] for k in new] == [x.shape[k] for k in old] else {}
    if node.op is p.slice_:
        return {axis: axis for axis in range(x.ndim) if (params["starts"][axis], params["steps"][axis]) == (0, 1)}
    return {}


def _counting_axis(value: Value) -> int | None:
    """The axis along which it holds 0, 1, 2 and so on."""
    if (node := value.node) is None or node.op not in (p.iota, p.broadcast, p.reshape, p.transpose):
        return None
    if node.op is p.iota:
        return 0
    inner = _counting_axis(node.inputs[0])
    return next((axis for axis, own in _kept_axes(node).items() if own == inner), None)


def limits_of_mask(mask: Value) -> dict[int, Value]:
    """It is false from these limits on."""
    if (node := mask.node) is None:
        return {}
    if node.op is p.and_:
        return limits_of_mask(node.inputs[0]) | limits_of_mask(node.inputs[1])
    if node.op is p.lt and (axis := _counting_axis(node.inputs[0])) is not None:
        return {} if (limit := ops.splat_source(node.inputs[1])) is None else {axis: limit}
    if node.op in (p.broadcast, p.reshape, p.transpose):
        inner = limits_of_mask(node.inputs[0])
        return {axis: inner[own] for axis, own in _kept_axes(node).items() if own in inner}
    return {}


def hides_padding(value: Value) -> bool:
    """Such a value stays a formula, so that the loops that use it see where its elements end."""
    node = value.node
    return bool(
        node and node.op in (p.and_, p.select) and limits_of_mask(value if node.op is p.and_ else node.inputs[0])
    )


def _of_input(node: Node, position: int, own: Limits) -> Limits:
    if node.op.elementwise:
        if node.op is p.and_ and not limits_of_mask(node.inputs[position]):
            return {**own, **limits_of_mask(node.inputs[1 - position])}
        return {**own, **limits_of_mask(node.inputs[0])} if node.op is p.select and position == 1 else own
    if node.op is p.gather and position:
        return {axis: limit for axis, limit in own.items() if axis < node.inputs[1].ndim}
    if node.op is routine:
        return {node.params["axis"]: node.inputs[1]} if not position and node.params.get("axis") is not None else {}
    if node.op is selection:
        return {0: node.inputs[2]} if position == 1 else limits_of_mask(node.inputs[1].node.inputs[0])  # type: ignore[union-attr]
    if node.op is p.scatter and position:
        index, found = node.inputs[2], dict[int, Value]()
        while (choice := index.made_by(p.select)) and ops.uniform(choice.inputs[2]) == node.inputs[0].shape[0]:
            index, found = choice.inputs[1], found | limits_of_mask(choice.inputs[0])
        return {} if position == 2 else found
    if node.op is p.dot:
        (a, b), batch, contract = node.inputs, node.params["batch"], node.params["contract"]
        left, right = p.free_axes(a.ndim, batch[0], contract[0]), p.free_axes(b.ndim, batch[1], contract[1])
        axes = (*batch[1], *[None] * len(left), *right) if position else (*batch[0], *left)
        return {axis: own[at] for at, axis in enumerate(axes) if axis is not None and at in own}
    if position or node.regions or len(node.outputs) != 1:
        return {}
    return {axis: own[at] for at, axis in _kept_axes(node).items() if at in own}


def demands(nodes: Sequence[Node], results: Sequence[Value]) -> dict[Value, Limits]:
    found: dict[Value, Limits] = {result: {} for result in results}
    for node in reversed(nodes):
        if node.op is p.slice_ and max(node.params["stops"]) <= 1:
            continue
        own = found.get(node.output, {}) if node.outputs else {}
        for position, value in enumerate(node.operands() if node.regions else node.inputs):
            if value.shape:
                new = {} if node.regions else _of_input(node, position, own)
                old = found.get(value, new)
                found[value] = {axis: limit for axis, limit in new.items() if old.get(axis) is limit}
    return found
