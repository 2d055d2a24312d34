"""Reverse-mode differentiation of nodes that are already in the graph."""

from collections.abc import Mapping, Sequence

from numhlo.errors import TraceError
from numhlo.ir import Node, Value, current_builder, dtypes, ops
from numhlo.ir import primitives as p
from numhlo.passes.dead_code import LiveCopier, find_live
from numhlo.transforms.partials import FLAT, PARTIALS, STEEP, scaled
from numhlo.transforms.rules import FORWARD, REVERSE, or_zeros
from numhlo.transforms.transposes import TRANSPOSES


def find_varying(nodes: Sequence[Node], inputs: Sequence[Value]) -> set[Value]:
    """The floating-point values that change with `inputs`."""
    varying = set(inputs)
    for node in nodes:
        if node.op not in FLAT and not varying.isdisjoint(node.operands()):
            varying.update(output for output in node.outputs if dtypes.is_inexact(output.dtype))
    return varying


def pull_back(nodes: Sequence[Node], inputs: Sequence[Value], seeds: Mapping[Value, Value]) -> list[Value]:
    """Emit the cotangents of `inputs`, given those of some results of `nodes`."""
    builder, varying = current_builder(), find_varying(nodes, inputs)
    location, cotangents = builder.location, dict(seeds)
    masked = False  # whether a select has put zeros into the cotangents, at elements that may hold anything
    for node in reversed(nodes):
        given = {out: cotangents[out] for out in node.outputs if out in cotangents and out in varying}
        if not given or any(output in inputs for output in given):
            continue
        builder.location = node.location
        masked = masked or node.op in (p.select, p.cond, p.gather)
        for value, cotangent in _pull_through(node, given, varying, masked):
            cotangents[value] = cotangents[value] + cotangent if value in cotangents else cotangent
    builder.location = location
    return [cotangents[value] if value in cotangents else ops.zeros(value.type) for value in inputs]


def _pull_through(
    node: Node, given: dict[Value, Value], varying: set[Value], masked: bool
) -> list[tuple[Value, Value]]:
    if node.op is p.cond:
        return _pull_through_cond(node, given, varying)
    wanted = [(position, value) for position, value in enumerate(node.inputs) if value in varying]
    try:
        if node.op in PARTIALS:
            factors = [(value, PARTIALS[node.op][position](node.output, *node.inputs)) for position, value in wanted]
            return [
                (value, scaled(given[node.output], factor, masked or node.op in STEEP)) for value, factor in factors
            ]
        if node.op in REVERSE:
            found = REVERSE[node.op](node, [given.get(x) for x in node.outputs], [x in varying for x in node.inputs])
            return [(value, or_zeros(found[position], value)) for position, value in wanted]
        if node.op in FORWARD and node.op not in TRANSPOSES:
            nodes = current_builder().region.nodes
            changes = {i: ops.emit(p.variable, ops.zeros(x.type), serial=object()) for i, x in wanted}
            first = len(nodes)
            tangents = FORWARD[node.op](node, [changes.get(i) for i in range(len(node.inputs))])
            seeds = {
                t: given[out] for t, out in zip(tangents, node.outputs, strict=True) if t is not None and out in given
            }
            found = pull_back(nodes[first:], list(changes.values()), seeds)
            return [(value, or_zeros(each, value)) for (_, value), each in zip(wanted, found, strict=True)]
        if node.op not in TRANSPOSES:
            raise NotImplementedError("a loop" if node.op is p.while_ else f"`{node.op.name}`")
        return [(value, TRANSPOSES[node.op](node, given[node.output], position)) for position, value in wanted]
    except NotImplementedError as error:
        remedy = "Write it with array operations, or move it out of the differentiated function."
        raise TraceError(f"The gradient through {error} is not supported.", remedy, (node.location,)) from None


def _pull_through_cond(node: Node, given: dict[Value, Value], varying: set[Value]) -> list[tuple[Value, Value]]:
    """The side that was taken is computed again, inside a second branch."""
    captured = [value for value in dict.fromkeys(node.operands()) if value in varying]

    def side(index: int) -> list[Value]:
        region = node.regions[index]
        results = [result for result, output in zip(region.results, node.outputs, strict=True) if output in given]
        copier = LiveCopier(find_live(results))
        inputs = [ops.emit(p.variable, value, serial=object()) for value in captured]
        copier.mapping.update(zip(captured, inputs, strict=True))
        copier.nodes(region.nodes)
        seeds: dict[Value, Value] = {}
        for result, cotangent in zip(map(copier.get, results), given.values(), strict=True):
            seeds[result] = seeds[result] + cotangent if result in seeds else cotangent
        return pull_back(list(current_builder().region.nodes), inputs, seeds)

    return list(zip(captured, ops.cond(node.inputs[0], lambda: side(0), lambda: side(1)), strict=True))
