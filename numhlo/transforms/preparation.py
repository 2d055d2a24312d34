"""Runs the passes on loops that are about to be reversed. A loop that becomes array operations needs no tape."""

from collections.abc import Sequence

from numhlo import passes
from numhlo.ir import Builder, Node, Region, Value
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier
from numhlo.ir.dataflow import inputs_of
from numhlo.passes.dead_code import find_live, remove_dead_code
from numhlo.passes.invariants import is_repetition
from numhlo.transforms.editing import inserting, new_variable


def _loops(nodes: Sequence[Node]) -> int:
    return sum((node.op is p.while_) + sum(_loops(region.nodes) for region in node.regions) for node in nodes)


class _Extractor(Copier):
    """Makes a graph of one node. What it needs from outside becomes a parameter, unless it is constant."""

    def __init__(self, node: Node, outputs: Sequence[Value]) -> None:
        super().__init__()
        self.arguments: list[Value] = []
        with Builder() as builder:
            self.extracted = builder.graph
            for value in node.operands():
                self._bring(value)
            self.nodes([node])
            self.extracted.results = list(map(self.get, outputs))

    def _bring(self, value: Value) -> None:
        if value in self.mapping or value.made_by(p.constant):
            return
        if value.node is not None and is_repetition(value):
            for source in value.node.inputs:
                self._bring(source)
            self.nodes([value.node])
        else:
            self.arguments.append(value)
            self.mapping[value] = self.extracted.add_param(value.type)
            self.mapping[value].interval = value.interval


def _take_over(node: Node, outputs: Sequence[Value], graph: Region, arguments: Sequence[Value]) -> list[Node]:
    """Let `graph` make these results of `node`. They are in use, so they stay the same objects."""
    region = outputs[0].region
    with inserting(region, node):
        start = len(region.nodes)
        for old, new in zip(outputs, Copier().inline(graph, arguments), strict=True):
            old.node = copy = new_variable(new).node
            assert copy is not None
            copy.outputs = (old,)
        added = region.nodes[start:]
    node.outputs = tuple(x if x.node is node else Value(x.type, region, node) for x in node.outputs)
    return added


def _may_be_raised(node: Node) -> bool:
    """Custom rules and checkpoints are tied to the nodes as they were traced."""
    inside = (inner for region in node.regions for inner in region.walk())
    return not node.effectful and _loops([node]) > 0 and all(each.op.runs_regions for each in (node, *inside))


def with_loops_raised(nodes: Sequence[Node], results: Sequence[Value]) -> Sequence[Node]:
    """The nodes, and before each nest of loops that `results` need, a form of it with fewer loops if there is one."""
    nests = {node for node in nodes if node.regions and _may_be_raised(node)}
    if not nests:
        return nodes
    live, found = find_live(results, given=inputs_of(nodes)), []
    for node in nodes:
        if node in nests and node in live:
            # Integer scalars, such as the error code, go along, so that they do not keep the old loop running too.
            outputs = [x for x in node.outputs if x in live or (not x.shape and x.dtype.kind == "i")]
            extractor = _Extractor(node, outputs)
            traced = remove_dead_code(extractor.extracted)
            raised = passes.before_derivatives(traced)
            if _loops(raised.nodes) < _loops(traced.nodes):
                found += _take_over(node, outputs, raised, extractor.arguments)
        found.append(node)
    return found
