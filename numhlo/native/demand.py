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
        return {axis: node.inputs[at] for whose, axis, at in node.params["limits"] if whose == position}
    if node.op in (p.concatenate, p.update_slice):  # No element of a part moves to an earlier position.
        return own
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


def _shared(a: Limits, b: Limits) -> Limits:
    return {axis: limit for axis, limit in a.items() if b.get(axis) is limit}


def of_results(node: Node, found: Mapping[Value, Limits]) -> list[Limits]:
    """How much the regions of a branch or loop must yield of each value. A loop must need no more of it itself."""
    limited = {x.shape: found[x] for x in node.outputs if found.get(x)}
    wanted = [found.get(x, limited.get(x.shape, {})) for x in node.outputs]
    while node.op is p.while_ and any(wanted):
        before, (test, body) = wanted, node.regions
        for region, inner in (
            (test, demands(test.nodes, test.results)),
            (body, demands(body.nodes, body.results, before)),
        ):
            wanted = [_shared(own, inner.get(x, own)) for own, x in zip(wanted, region.params, strict=True)]
        if all(len(old) == len(new) for old, new in zip(before, wanted, strict=True)):
            break
    return wanted


def _of_operands(node: Node, found: Mapping[Value, Limits]) -> list[tuple[Value, Limits]]:
    if not node.regions:
        own = found.get(node.output, {}) if node.outputs else {}
        return [(x, _of_input(node, position, own)) for position, x in enumerate(node.inputs) if x.shape]
    if node.op not in (p.cond, p.while_) or not any(wanted := of_results(node, found)):
        return [(x, {}) for x in node.operands() if x.shape]
    needs = list(zip(node.inputs, wanted, strict=True)) if node.op is p.while_ else []
    for at, region in enumerate(node.regions):
        inner = demands(region.nodes, region.results, wanted if at or node.op is p.cond else ())
        needs += [(x, inner[x]) for x in region.captures() if x in inner]
    # A limit that is made inside means nothing out here.
    return [(x, {axis: n for axis, n in limits.items() if not _is_within(n, node)}) for x, limits in needs]


def _is_within(value: Value, node: Node) -> bool:
    inside = (each for region in node.regions for inner in region.walk() for each in inner.regions)
    return value.region in node.regions or value.region in inside


def demands(nodes: Sequence[Node], results: Sequence[Value], wanted: Sequence[Limits] = ()) -> dict[Value, Limits]:
    """`wanted` has the limits of the results."""
    found: dict[Value, Limits] = {}
    needs = list(zip(results, wanted or [{}] * len(results), strict=True))
    for node in (None, *reversed(nodes)):
        if node and node.op is p.slice_ and max(node.params["stops"]) <= 1:
            continue
        for value, new in _of_operands(node, found) if node else needs:
            found[value] = _shared(new, found.get(value, new))
    return found
