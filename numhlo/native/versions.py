"""Which values are versions of the caller's arrays, wherever Ctrl-C could show the difference.

The graph shows no copies, so a loop over an array looks like one over a copy that is stored afterwards. The trace knows
better. Its notes become marks around the loops that can be interrupted, and only marked values live in the caller's
memory across those.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from numhlo import thresholds
from numhlo.ir import Node, Region, Value, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier
from numhlo.ir.marks import Versions
from numhlo.native import costs
from numhlo.native.primitives import version
from numhlo.native.usage import sources


def is_watched(node: Node) -> bool:
    return node.op is p.while_ and costs.whole_work(node) > thresholds.UNWATCHED_WORK


class _Marker(Copier):
    def __init__(self, traced: Region, notes: Mapping[Node, Versions]) -> None:
        super().__init__()
        self.notes, self.places = notes, {param: at for at, param in enumerate(traced.params)}
        self.bodies = {node.regions[1]: note for node, note in notes.items()}

    def nodes(self, nodes: Sequence[Node]) -> None:  # type: ignore[override]
        for node in nodes:
            inside = (each for region in node.regions for each in region.walk())
            notes = [self.notes[each] for each in (node, *inside) if each in self.notes]
            # A version from further out is stored out there, where nothing else holds on to the earlier one.
            for array, value in {k: x for note in notes[::-1] for k, x in note.before.items()}.items():
                if node.outputs and value.region is node.output.region and value.shape and value in self.mapping:
                    self.mapping[value] = ops.emit(version, self.get(value), parameter=self.places[array])
            super().nodes([node])

    def inline(self, region: Region, arguments: Sequence[Value] = ()) -> list[Value]:
        results = super().inline(region, arguments)
        for array, param in self.bodies[region].carried.items() if region in self.bodies else ():
            if param.shape:
                at = region.params.index(param)
                results[at] = ops.emit(version, results[at], parameter=self.places[array])
        return results


def marked(traced: Region, simplified: Region, notes: Mapping[Node, Versions]) -> Region:
    lines = {node.location for node in simplified.walk() if is_watched(node)}
    needed = {x: notes[x] for x in traced.walk() if x.location in lines and x in notes and any(notes[x])}
    return _Marker(traced, needed).graph(traced) if needed else traced


def at_home(graph: Region, parameter: int, final: Value, is_noted: bool) -> list[Value]:
    """The values that may live in an array's own memory, latest first. Without notes every loop is trusted."""
    ends: dict[Node | Region, int] = {}  # how many watched loops have ended when each ends
    starts: dict[Node, int] = {}

    def number(region: Region, count: int) -> int:
        for node in region.nodes:
            starts[node] = count
            for inner in node.regions:
                count = number(inner, count)
            count = ends[node] = count + (is_noted and is_watched(node))
        ends[region] = count
        return count

    def is_mark(value: Value) -> bool:
        return bool((node := value.made_by(version)) and node.params["parameter"] == parameter)

    pending = [(final, number(graph, 0))]
    pending += [(node.output, ends[node]) for node in graph.walk() if node.outputs and is_mark(node.output)]
    found: dict[Value, None] = {}
    while pending:
        value, count = pending.pop()
        if value in found or (node := value.node) is None or ends[node] != count:
            continue
        inner = [
            (region.results[node.outputs.index(value)], ends[region]) for region in node.regions[node.op is p.while_ :]
        ]
        if node.op is not p.while_ or not is_noted or not is_watched(node) or is_mark(inner[0][0]):
            found[value] = None
            pending += inner if node.op is p.cond else [*inner, *((each, starts[node]) for each in sources(value))]
    return [value for value in found if value.shape]
