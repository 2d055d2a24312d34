"""Finds how much of each padded array is needed, from the masks that hide its padding further on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from numhlo.ir import Node, Value, ops
from numhlo.ir import primitives as p
from numhlo.native.primitives import true_positions

Limits = Mapping[int, Value]  # By axis, a scalar. The positions from it on are never used.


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


def _selection(positions: Value) -> Node | None:
    promise = positions.made_by(p.bounded)
    return (promise.inputs[0] if promise else positions).made_by(true_positions)


def _of_input(node: Node, position: int, own: Limits) -> Limits:
    if node.op.elementwise:
        if node.op is p.and_ and not limits_of_mask(node.inputs[position]):
            return {**own, **limits_of_mask(node.inputs[1 - position])}
        return {**own, **limits_of_mask(node.inputs[0])} if node.op is p.select and position == 1 else own
    if node.op is p.gather and position:
        return {axis: limit for axis, limit in own.items() if axis < node.inputs[1].ndim}
    if node.op is p.gather and (source := _selection(node.inputs[1])):
        return limits_of_mask(source.inputs[0])  # The padding of a selection may hold anything.
    if node.op is p.scatter and position:
        choice = node.inputs[2].made_by(p.select)
        drops = choice and ops.uniform(choice.inputs[2]) == node.inputs[0].shape[0]
        return limits_of_mask(choice.inputs[0]) if choice and drops and position != 2 else {}
    if node.op is p.dot:
        (a, b), batch, contract = node.inputs, node.params["batch"], node.params["contract"]
        left, right = p.free_axes(a.ndim, batch[0], contract[0]), p.free_axes(b.ndim, batch[1], contract[1])
        axes = (*batch[1], *[None] * len(left), *right) if position else (*batch[0], *left)
        return {axis: own[at] for at, axis in enumerate(axes) if axis is not None and at in own}
    if position or node.regions or len(node.outputs) != 1:
        return {}
    return {axis: own[at] for at, axis in _kept_axes(node).items() if at in own}


def demands(nodes: Sequence[Node], results: Mapping[Value, Limits]) -> dict[Value, Limits]:
    found = dict(results)
    for node in reversed(nodes):
        if not node.effectful and all(x.shape and x not in found for x in node.outputs):
            continue
        own = found.get(node.output, {}) if node.outputs else {}
        for position, value in enumerate(node.operands() if node.regions else node.inputs):
            if value.shape:
                new = {} if node.regions else _of_input(node, position, own)
                old = found.get(value, new)
                found[value] = {axis: limit for axis, limit in new.items() if old.get(axis) is limit}
    return found


def of_carried(loop: Node, outside: Mapping[Value, Limits]) -> dict[Value, Limits]:
    """The demands on a body's results. An array that is needed only up to a carried length stays so."""
    (test, body), tested = loop.regions, {x for node in loop.regions[0].nodes for x in node.operands()}
    place = {param: at for at, param in enumerate(body.params)}
    # The first guess is what the body needs for its scalar results and for the arrays that are needed afterwards.
    found = demands(
        body.nodes, {x: {} for x, output in zip(body.results, loop.outputs, strict=True) if output in outside}
    )
    guess = {
        at: {axis: place[x] for axis, x in found.get(param, {}).items() if x in place} for param, at in place.items()
    }
    while True:
        wanted: dict[Value, Limits] = {}
        for at, result in enumerate(body.results):
            after = outside.get(loop.outputs[at])
            guess[at] = {
                axis: other
                for axis, other in guess[at].items()
                if test.params[at] not in tested and (after is None or after.get(axis) is loop.outputs[other])
            }
            limits = {axis: body.results[other] for axis, other in guess[at].items()}
            wanted[result] = {axis: x for axis, x in limits.items() if wanted.get(result, limits).get(axis) is x}
        found = demands(body.nodes, wanted)
        held = {
            at: {
                axis: k
                for axis, k in guess[at].items()
                if param not in found or found[param].get(axis) is body.params[k]
            }
            for param, at in place.items()
        }
        if held == guess:
            return wanted
        guess = held
