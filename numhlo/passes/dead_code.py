"""Removes what no result needs: nodes, results of branches, and values carried round loops."""

from collections.abc import Iterable, Sequence

from numhlo.ir import Node, Region, Value, current_builder
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier


def find_live(roots: Iterable[Value], effects: Iterable[Node] = (), given: Iterable[Value] = ()) -> set[Value | Node]:
    """The values and nodes that `roots` and `effects` depend on. The `given` values count, but are not followed."""
    live: set[Value | Node] = set(given)
    carried: dict[Value, Value] = {}  # a loop's parameter to the matching result of the loop
    positions: dict[Value, int] = {}
    pending: list[Value | Node] = [*roots, *effects]
    while pending:
        item = pending.pop()
        if item in live:
            continue
        live.add(item)
        if isinstance(item, Node):
            pending.extend(_always_needed(item, carried))
        elif item in carried:
            pending.append(carried[item])
        elif (node := item.node) is not None:
            if node.op in (p.cond, p.while_):
                if item not in positions:
                    positions.update({output: index for index, output in enumerate(node.outputs)})
                position = positions[item]
                sources = node.regions if node.op is p.cond else node.regions[1:]
                pending.extend(region.results[position] for region in sources)
                pending.extend(node.inputs[position : position + 1] if node.op is p.while_ else ())
            pending.append(node)
    return live


def _always_needed(node: Node, carried: dict[Value, Value]) -> list[Value | Node]:
    if not node.regions:
        return list(node.inputs)
    effects = [inner for region in node.regions for inner in region.nodes if inner.effectful] if node.effectful else []
    if node.op is p.while_:
        for region in node.regions:
            carried.update(zip(region.params, node.outputs, strict=True))
        return [*node.regions[0].results, *effects]
    results = [] if node.op is p.cond else [result for region in node.regions for result in region.results]
    return [*node.inputs, *results, *effects]


class LiveCopier(Copier):
    """Copies only what is live. A carried value that a loop never changes stops being carried."""

    def __init__(self, live: set[Value | Node]) -> None:
        super().__init__()
        self.live = live

    def nodes(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node not in self.live:
                continue
            if node.op in (p.cond, p.while_):
                self._control(node)
            else:
                super().nodes([node])

    def _control(self, node: Node) -> None:
        kept = [index for index, output in enumerate(node.outputs) if output in self.live]
        if node.op is p.cond:
            inputs = list(node.inputs)
            regions = [self._part(region, (), kept) for region in node.regions]
        else:
            test, body = node.regions
            unchanged = {index for index in kept if body.results[index] in (body.params[index], node.inputs[index])}
            kept = [index for index in kept if index not in unchanged]
            for index in sorted(unchanged):
                same = (test.params[index], body.params[index], node.outputs[index])
                self.mapping.update(dict.fromkeys(same, self.get(node.inputs[index])))
            inputs = [node.inputs[index] for index in kept]
            regions = [self._part(test, kept, [0]), self._part(body, kept, kept)]
        builder = current_builder()
        builder.location = node.location
        outputs = builder.emit(node.op, [self.get(value) for value in inputs], regions, **node.params)
        self.mapping.update(zip([node.outputs[index] for index in kept], outputs, strict=True))

    def _part(self, region: Region, params: Sequence[int], results: Sequence[int]) -> Region:
        part = Region()
        part.params = [region.params[index] for index in params]
        part.nodes = region.nodes
        part.results = [region.results[index] for index in results]
        return self.region(part)


def _has_dead_part(node: Node, live: set[Value | Node]) -> bool:
    if node.op in (p.cond, p.while_) and not live.issuperset(node.outputs):
        return True
    return node not in live and node.op is not p.constant


def remove_dead_code(graph: Region) -> Region:
    live = find_live(graph.results, [node for node in graph.nodes if node.effectful])
    return LiveCopier(live).graph(graph) if any(_has_dead_part(node, live) for node in graph.walk()) else graph


def prune(region: Region) -> None:
    """Drop, in place, the nodes of a finished region that nothing in it uses."""
    needed, kept = set(region.results), []
    for node in reversed(region.nodes):
        if node.effectful or not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(node.operands() if node.regions else node.inputs)
    region.nodes, region.interned = kept[::-1], {}
