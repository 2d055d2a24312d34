"""Finds the values that a derivative passes through. Everything else, whole loops included, costs it nothing."""

from collections.abc import Iterable, Sequence

from numhlo.errors import TraceError
from numhlo.ir import Node, Value, arena, dtypes, marks
from numhlo.ir import primitives as p
from numhlo.transforms.rules.partials import FLAT


def find_varying(nodes: Sequence[Node], inputs: Iterable[Value]) -> set[Value]:
    """The floating-point values that change with `inputs`, inside branches and loops too."""
    varying = set(inputs)
    _spread(nodes, varying)
    return varying


def _spread(nodes: Sequence[Node], varying: set[Value]) -> None:
    def follow(sources: Sequence[Value], targets: Sequence[Value]) -> bool:
        new = {target for source, target in zip(sources, targets, strict=True) if source in varying} - varying
        varying.update(new)
        return bool(new)

    for node in nodes:
        if node.op is p.cond:
            for region in node.regions:
                _spread(region.nodes, varying)
                follow(region.results, node.outputs)
        elif node.op is p.while_:
            body = node.regions[1]
            follow(node.inputs, body.params)
            _spread(body.nodes, varying)
            while follow(body.results, body.params):
                _spread(body.nodes, varying)
            follow(body.params, node.outputs)
        elif node.op in (marks.barrier, marks.checkpoint, marks.alternative):
            follow(node.inputs[: len(node.outputs)], node.outputs)
        elif node.op not in FLAT and not varying.isdisjoint(_differentiated_inputs(node)):
            varying.update(output for output in node.outputs if dtypes.is_inexact(output.dtype))


def _differentiated_inputs(node: Node) -> Sequence[Value]:
    return node.inputs[node.params["count"] :] if node.op in marks.CUSTOM else node.inputs


def find_active(nodes: Sequence[Node], inputs: Iterable[Value], outputs: Iterable[Value]) -> set[Value]:
    """The values that change with `inputs`, and that `outputs` change with."""
    varying, active = find_varying(nodes, inputs), set()
    carried: dict[Value, Value] = {}  # a loop's parameter to the matching result of the loop
    positions: dict[Value, int] = {}
    pending = list(outputs)
    while pending:
        value = pending.pop()
        if value in active or value not in varying:
            continue
        active.add(value)
        if (node := value.node) is None:
            pending += [carried[value]] if value in carried else []
            continue
        if value not in positions:
            positions.update({output: index for index, output in enumerate(node.outputs)})
            carried.update(zip(node.regions[1].params, node.outputs, strict=True) if node.op is p.while_ else ())
        position = positions[value]
        if node.op is p.cond:
            pending += [region.results[position] for region in node.regions]
        elif node.op is p.while_:
            body = node.regions[1]
            pending += [node.inputs[position], body.params[position], body.results[position]]
        elif node.op in (marks.barrier, marks.checkpoint, marks.alternative):
            pending.append(node.inputs[position])
        else:
            pending += _differentiated_inputs(node)
    return active


def require_outside_arena(nodes: Sequence[Node], inputs: Iterable[Value], outputs: Iterable[Value]) -> None:
    """A container in the arena may hold values that vary, as long as they only steer the computation."""
    every = [*nodes, *(inner for node in nodes for region in node.regions for inner in region.walk())]
    stores = [node for node in every if node.op in (arena.store, arena.store_array)]
    loads = [x for x in every if x.op in (arena.load, arena.load_array) and dtypes.is_inexact(x.output.dtype)]
    sources, reached = list(inputs), list[Node]()
    while stores:
        varying = find_varying(nodes, [*sources, *(node.output for node in reached)])
        owners = {node.params["owner"] for node in stores if node.inputs[-1] in varying}
        if reached == (reached := [node for node in loads if node.params["owner"] in owners]):
            break
    active = find_active(nodes, [node.output for node in reached], outputs) if reached else ()
    for node in (node for node in reached if node.output in active):
        cause = "A derivative cannot pass through a container or a recursion that changes with the data."
        raise TraceError(
            cause, "Keep the values in an array, and only their positions in the container.", (node.location,)
        )
