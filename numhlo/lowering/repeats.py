"""Finds runs of nodes that come again and again, as those of a function with many calls do, and lowers each once.

It goes by the nodes, not by the calls that made them, so it also finds the derivative of such a function.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from numhlo import thresholds
from numhlo.ir import Node, Region, Value
from numhlo.ir import primitives as p
from numhlo.runtime.jaxlib_adapter import func, mlir

if TYPE_CHECKING:
    from numhlo.lowering.module import Lowerer

SHORTEST = 8  # nodes
FEWEST = 3  # occurrences
KEPT_APART = 16  # occurrences


@dataclass
class _Outlined:
    calls: int
    results: set[tuple[int, int]] = field(default_factory=set)  # each a node's place in the run, and its output's
    name: str = ""


@dataclass
class Repeat:
    function: _Outlined
    nodes: Sequence[Node]
    arguments: list[Value]
    literals: list[Node]  # from outside the run; the function makes its own

    def lower(self, lowerer: Lowerer) -> None:
        function = self.function
        results = [self.nodes[place].outputs[position] for place, position in sorted(function.results)]

        def body() -> list[Any]:
            for node in (*self.literals, *self.nodes):
                lowerer.lower_node(node)
            return [lowerer.get(result) for result in results]

        if not function.name:
            lowerer.functions += 1
            function.name = f"repeated_{lowerer.functions}"
            lowerer.function(function.name, self.arguments, body, results)
        call = func.CallOp(lowerer.types(results), function.name, [lowerer.get(value) for value in self.arguments])
        if lowerer.target.platform == "cpu" and not lowerer.in_kernel and self.is_compiled_apart():
            call.attributes["mhlo.frontend_attributes"] = mlir.DictAttr.get(
                {"inlineable": mlir.StringAttr.get("false")}
            )
        lowerer.values.update(zip(results, call.results, strict=True))

    def is_compiled_apart(self) -> bool:
        """XLA compiles equal fusions once, but inlined into a small program each reads other arguments, and differs.

        A run with a reduction is several fusions anyway. One with a write would lose its array's place to a copy.
        """
        ops = {node.op for node in self.nodes}
        is_small = all(value.size <= thresholds.PROGRAM_WORK for node in self.nodes for value in node.inputs)
        is_suited = is_small and p.reduce in ops and ops.isdisjoint((p.update_slice, p.scatter, p.while_, p.cond))
        return self.function.calls >= KEPT_APART and is_suited


def _is_literal(node: Node | None) -> bool:
    if node is None or node.op not in (p.constant, p.iota, p.broadcast):
        return False
    return node.op is not p.broadcast or (node.inputs[0].made_by(p.constant) is not None)


def _kind(node: Node) -> Hashable:
    """Nodes of one kind differ only in what they use."""
    source = node.inputs[0].node if node.op in (p.update_slice, p.scatter) else None
    if node.effectful or (source and source.op in (p.reshape, p.transpose, p.bounded)):
        return node  # how such a write is lowered depends on nodes far from it
    inside = [([x.type for x in each.params], [*map(_kind, each.nodes)]) for each in node.regions]
    regions = tuple((tuple(params), tuple(nodes)) for params, nodes in inside)
    return node.op, node.location, *node.params.items(), *(x.type for x in node.outputs), regions


def _wiring(nodes: Sequence[Node]) -> tuple[Hashable, list[Value], list[Node]]:
    """How the nodes use each other and what is around them; also their arguments, and the literals that they use."""
    numbers: dict[Value, int] = {}
    links, arguments, literals = list[Hashable](), list[Value](), dict[Node, None]()

    def use(value: Value) -> None:
        if value not in numbers and value.node and _is_literal(value.node):
            literals[value.node] = None
            links.append(value)
            return
        if value not in numbers:
            numbers[value] = len(numbers)
            arguments.append(value)
            # Lowering looks at what is known of an operand.
            links.append((value.type, value.interval, None if value.known is None else value))
        links.append(numbers[value])

    def visit(run: Sequence[Node]) -> None:
        for node in run:
            for value in node.inputs:
                use(value)
            for region in node.regions:
                numbers.update({param: len(numbers) + index for index, param in enumerate(region.params)})
                visit(region.nodes)
                for value in region.results:
                    use(value)
            numbers.update({output: len(numbers) + index for index, output in enumerate(node.outputs)})

    visit(nodes)
    return tuple(links), arguments, [node for node in literals if node.op is not p.constant]


def _runs(kinds: Sequence[int]) -> Iterator[list[range]]:
    """Sets of equal stretches, of which no two overlap."""
    starts: dict[Sequence[int], list[int]] = {}
    for start in range(len(kinds) - SHORTEST + 1):
        starts.setdefault(kinds[start : start + SHORTEST], []).append(start)
    taken = bytearray(len(kinds))
    for same in starts.values():
        free = [start for start in same if not any(taken[start : start + SHORTEST])] if len(same) >= FEWEST else []
        first, second = (free[0], next((x for x in free if x >= free[0] + SHORTEST), None)) if free else (0, None)
        if second is None:
            continue
        length, longest = SHORTEST, min(second - first, len(kinds) - second)
        while length < longest and kinds[first + length] == kinds[second + length] and not taken[first + length]:
            length += 1
        found = []
        for start in free:
            run = slice(start, start + length)
            if not any(taken[run]) and kinds[run] == kinds[first : first + length]:
                taken[run] = b"\1" * length
                found.append(range(start, start + length))
        yield found


def steps_of(region: Region) -> Sequence[Node | Repeat]:
    """The region's nodes in an order in which they can be lowered, with calls in place of those that repeat."""
    nodes = [node for node in region.nodes if not _is_literal(node)]
    if len({node.location for node in nodes}) * FEWEST > len(nodes) or len(nodes) < SHORTEST * FEWEST:
        return region.nodes
    numbers: dict[Hashable, int] = {}
    kinds = tuple(numbers.setdefault(_kind(node), len(numbers)) for node in nodes)
    last_use = {value: place for place, node in enumerate(nodes) for value in node.operands()}
    last_use |= dict.fromkeys(region.results, len(nodes))
    steps: list[Node | Repeat | None] = list(nodes)
    for runs in _runs(kinds):
        alike: dict[Hashable, list[tuple[range, list[Value], list[Node]]]] = {}
        for run in runs:
            links, arguments, literals = _wiring(nodes[run.start : run.stop])
            alike.setdefault(links, []).append((run, arguments, literals))
        for occurrences in (each for each in alike.values() if len(each) >= FEWEST):
            function = _Outlined(len(occurrences))
            for run, arguments, literals in occurrences:
                call = Repeat(function, nodes[run.start : run.stop], arguments, literals)
                steps[run.start : run.stop] = [call, *[None] * (len(run) - 1)]
                for place, node in enumerate(call.nodes):
                    used = (k for k, output in enumerate(node.outputs) if last_use.get(output, 0) >= run.stop)
                    function.results.update((place, position) for position in used)
    if not any(isinstance(step, Repeat) for step in steps):
        return region.nodes
    return [*filter(_is_literal, region.nodes), *filter(None, steps)]


def has_calls_apart(graph: Region) -> bool:
    """Such a program is not made one kernel, in which XLA would compile every call anew."""
    return any(isinstance(step, Repeat) and step.is_compiled_apart() for step in steps_of(graph))
