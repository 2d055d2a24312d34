"""Applies rewrite rules while it copies a graph."""

from collections import Counter
from collections.abc import Callable, Sequence

from numhlo.ir import Node, Primitive, Region, Value, current_builder
from numhlo.ir.copying import Copier

Replacement = Value | Sequence[Value] | None


class Rule:
    """Replaces nodes of some primitives.

    The function gets a node whose inputs and regions are already rewritten, and which is not yet in the graph.
    It emits a replacement and returns its results, or returns None to decline.
    """

    def __init__(self, primitives: Sequence[Primitive], apply: Callable[[Node], Replacement]) -> None:
        self.primitives = primitives
        self.apply = apply
        self.name = apply.__name__


def rule(*primitives: Primitive) -> Callable[[Callable[[Node], Replacement]], Rule]:
    return lambda function: Rule(primitives, function)


class _Rewriter(Copier):
    def __init__(self, rules: Sequence[Rule], fired: Counter[str]) -> None:
        super().__init__()
        self.fired = fired
        self.rules: dict[Primitive, list[Rule]] = {}
        for each in rules:
            for primitive in each.primitives:
                self.rules.setdefault(primitive, []).append(each)

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op not in self.rules:
            return super().emit(node, inputs)
        candidate = Node(node.op, inputs, node.params, [self.region(region) for region in node.regions], node.location)
        candidate.outputs = node.outputs  # for their types
        builder = current_builder()
        builder.location = node.location
        for each in self.rules[node.op]:
            replacement = each.apply(candidate)
            if replacement is not None:
                self.fired[each.name] += 1
                return [replacement] if isinstance(replacement, Value) else replacement
        return builder.emit(node.op, inputs, candidate.regions, **node.params)


def rewrite(graph: Region, rules: Sequence[Rule], fired: Counter[str] | None = None) -> Region:
    """`fired` counts the replacements that each rule makes."""
    return _Rewriter(rules, Counter() if fired is None else fired).graph(graph)
