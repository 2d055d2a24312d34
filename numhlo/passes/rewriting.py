"""Applies rewrite rules while it copies a graph."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from numhlo.ir import Builder, Node, Primitive, Region, Value, current_builder
from numhlo.ir import primitives as p
from numhlo.ir.builder import implied
from numhlo.ir.copying import Copier
from numhlo.ir.graph import PRIMITIVES
from numhlo.ir.intervals import LinearForm
from numhlo.passes.dead_code import prune
from numhlo.passes.facts import facts_of, follows

Replacement = Value | Sequence[Value] | None
ELEMENTWISE = tuple(primitive for primitive in PRIMITIVES.values() if primitive.elementwise)
CASCADE_DEPTH = 12  # rules at work inside one another


class Rule:
    """Replaces nodes of some primitives.

    The function gets a node whose inputs and regions are already rewritten. It emits a replacement and returns its
    results, or returns None to decline. A rule that `cascades` also sees the nodes that rules emit, its own too.
    """

    def __init__(self, primitives: Sequence[Primitive], apply: Callable[[Node], Replacement], cascades: bool) -> None:
        self.primitives, self.apply, self.cascades = primitives, apply, cascades
        self.name = apply.__name__


def rule(*primitives: Primitive, cascades: bool = False) -> Callable[[Callable[[Node], Replacement]], Rule]:
    return lambda function: Rule(primitives, function, cascades)


def _by_primitive(rules: Iterable[Rule]) -> dict[Primitive, list[Rule]]:
    table: dict[Primitive, list[Rule]] = {}
    for each in rules:
        for primitive in each.primitives:
            table.setdefault(primitive, []).append(each)
    return table


class Rewriter(Builder):
    """Builds the new graph, and knows what holds where it is building."""

    def __init__(self, source: Region, rules: Sequence[Rule]) -> None:
        super().__init__()
        self.source, self.fired = source, Counter[str]()
        self.on_copy = _by_primitive(each for each in rules if not each.cascades)
        self.copier = Copier()  # the one that copies `source`
        self.facts: list[LinearForm] = []
        self._on_emit = _by_primitive(each for each in rules if each.cascades)
        self._depth = self._replacements = 0

    def emit(
        self, op: Primitive, inputs: Sequence[Value], regions: Sequence[Region] = (), /, **params: Any
    ) -> tuple[Value, ...]:
        outputs = super().emit(op, inputs, regions, **params)
        if op not in self._on_emit or self._depth >= CASCADE_DEPTH or not (node := outputs[0].made_by(op)):
            return outputs
        self._depth += 1
        replacement = self.try_rules(self._on_emit[op], node)
        self._depth -= 1
        return outputs if replacement is None else replacement

    def try_rules(self, rules: Sequence[Rule], node: Node) -> tuple[Value, ...] | None:
        for each in rules:
            before = self._replacements
            if (replacement := each.apply(node)) is None:
                continue
            outputs = (replacement,) if isinstance(replacement, Value) else tuple(replacement)
            if node.regions or not (outputs and _is_same(outputs[0].node, node)):
                # A rule that emits the node again may owe the change to one that cascades.
                self.fired[each.name] += each.cascades or bool(node.regions) or before == self._replacements
                self._replacements += 1
                return outputs
        return None

    def assume(self, predicate: Value, truth: bool) -> None:
        for value, holds in implied(predicate, truth):
            self.region.truths[value] = holds
            if value.node is not None:
                self.facts += facts_of(value.node.op, value.node.inputs, holds)

    @functools.cached_property
    def uses(self) -> Counter[Value]:
        """How often each value of the old graph is used."""
        uses = Counter(self.source.results)
        for node in self.source.walk():
            uses.update(dict.fromkeys(node.outputs, 0))
            uses.update([*node.inputs, *(result for region in node.regions for result in region.results)])
        return uses


def _is_same(emitted: Node | None, node: Node) -> bool:
    return (
        emitted is not None
        and emitted.op is node.op
        and emitted.inputs == node.inputs
        and emitted.params == node.params
    )


def _rewriter() -> Rewriter:
    builder = current_builder()
    assert isinstance(builder, Rewriter)
    return builder


def proves(low: Value | int, high: Value | int, gap: int = 0) -> bool:
    """For rules: whether `low + gap <= high` wherever the node runs."""
    return follows(low, high, gap, _rewriter().facts)


def original(node: Node) -> Node:
    """For rules that do not cascade: the node as it is in the old graph."""
    assert node.output.node is not None
    return node.output.node


def is_last_use(node: Node, position: int) -> bool:
    """For rules that do not cascade: whether nothing else needs the node that makes this input."""
    old, new = original(node).inputs[position], node.inputs[position]
    return _rewriter().uses[old] == 1 and old.node is not None and new.made_by(old.node.op) is not None


def is_unused(output: Value) -> bool:
    """For rules that do not cascade: whether the old graph has no use for this result of the node."""
    return _rewriter().uses.get(output) == 0


def copy_of(value: Value) -> Value:
    """For rules: what a value of the old graph, which comes before the node, has become."""
    return _rewriter().copier.get(value)


def conjuncts(predicate: Value) -> list[Value]:
    """The predicates that must all hold for this one to."""
    found, pending = [], [predicate]
    while pending:
        value = pending.pop()
        if value.region is predicate.region and (node := value.made_by(p.and_)):
            pending += node.inputs[::-1]
        else:
            found.append(value)
    return found


class Rewriting(Copier):
    """Copies nodes through the rules of the active `Rewriter`. A rule may use one to rebuild a region.

    With `rules`, it applies those in place of the rules that do not cascade.
    """

    def __init__(self, rules: Sequence[Rule] | None = None) -> None:
        super().__init__()
        self.builder: Rewriter = _rewriter()
        self.rules = self.builder.on_copy if rules is None else _by_primitive(rules)

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if not node.regions and node.op not in self.rules:
            return self.builder.emit(node.op, inputs, **node.params)
        candidate = Node(node.op, inputs, node.params, self.regions(node, inputs), node.location)
        candidate.outputs = node.outputs  # for their types
        return self.finish(candidate)

    def finish(self, node: Node) -> Sequence[Value]:
        """Emit a node that is not in the graph, or what the rules make of it."""
        builder = self.builder
        builder.location = node.location
        replacement = builder.try_rules(self.rules.get(node.op, ()), node)
        return builder.emit(node.op, node.inputs, node.regions, **node.params) if replacement is None else replacement

    def regions(self, node: Node, inputs: Sequence[Value], kept: Sequence[int] | None = None) -> list[Region]:
        """Copies of the node's regions. A loop carries only the `kept` values; the caller maps the other parameters."""
        copies = []
        for index, region in enumerate(node.regions):
            known = len(self.builder.facts)
            with self.builder.inside(Region()) as copy:
                for param in region.params if kept is None else [region.params[position] for position in kept]:
                    self.mapping[param] = copy.add_param(param.type, param.name)
                    self.mapping[param].interval = param.interval
                if node.op is p.cond:
                    self.builder.assume(inputs[0], index == 0)
                elif node.op is p.while_ and index:
                    self._assume_test(*node.regions)
                self.nodes(region.nodes)
                results = [region.results[position] for position in kept] if index and kept is not None else None
                copy.results = list(map(self.get, region.results if results is None else results))
            del self.builder.facts[known:]
            prune(copy)
            copies.append(copy)
        return copies

    def _assume_test(self, test: Region, body: Region) -> None:
        in_body = dict(zip(test.params, body.params, strict=True))
        for condition in conjuncts(test.results[0]):
            node = condition.node
            if condition.region is not test:
                self.builder.assume(self.get(condition), True)
            elif node is not None and all(x in in_body or x.region is not test for x in node.inputs):
                self.builder.facts += facts_of(node.op, [self.get(in_body.get(x, x)) for x in node.inputs], True)


def rewrite(graph: Region, rules: Sequence[Rule], fired: Counter[str] | None = None) -> Region:
    """`fired` counts the replacements that each rule makes. If there are none, the result is `graph` itself."""
    primitives = {primitive for each in rules for primitive in each.primitives}
    if not any(node.op in primitives for node in graph.walk()):
        return graph
    builder = Rewriter(graph, rules)
    with builder:
        builder.copier = Rewriting()
        result = builder.copier.graph(graph, builder)
    if fired is not None:
        fired.update(+builder.fired)
    prune(result)
    return result if builder.fired else graph
