"""Rules on loops: they carry less, test less, and vanish if they run at most once."""

from collections.abc import Sequence

from numhlo.ir import Node, Region, Value, current_builder, ops
from numhlo.ir import primitives as p
from numhlo.ir.bounds import constant_difference
from numhlo.ir.dtypes import INT64
from numhlo.passes.rewriting import Rewriting, conjuncts, is_unused, proves, rule


def counter_of(loop: Node, condition: Value) -> tuple[int, Value] | None:
    """If a condition of the loop is `counter < limit`, where it counts in ones: its position, and the limit."""
    test, body = loop.regions
    node = condition.made_by(p.lt)
    if node is None or node.inputs[0].type != ((), INT64):
        return None
    counter, limit = node.inputs
    if counter not in test.params or limit.region is test:
        return None
    position = test.params.index(counter)
    return (position, limit) if constant_difference(body.results[position], body.params[position]) == 1 else None


def _emit(loop: Node, inputs: Sequence[Value], regions: Sequence[Region]) -> Sequence[Value]:
    """Emit a changed loop through the rules, as it may now suit others."""
    changed = Node(p.while_, inputs, loop.params, regions, loop.location)
    changed.outputs = tuple(Value(value.type, current_builder().region, changed) for value in inputs)
    return Rewriting().finish(changed)


@rule(p.while_)
def constant_carries(node: Node) -> list[Value] | None:
    """What a loop never changes, such as an error code that it cannot set, is not carried."""
    test, body = node.regions
    kept = [k for k, result in enumerate(body.results) if result not in (body.params[k], node.inputs[k])]
    if len(kept) == len(node.inputs) or not kept:
        return None
    copier, results = Rewriting(), list(node.inputs)
    for region in (test, body):
        copier.mapping.update(zip(region.params, node.inputs, strict=True))
    outputs = _emit(node, [node.inputs[position] for position in kept], copier.regions(node, node.inputs, kept))
    for position, output in zip(kept, outputs, strict=True):
        results[position] = output
    return results


@rule(p.while_)
def fixed_exit_tests(node: Node) -> Sequence[Value] | None:
    """`while i < n and ok`, with `ok` from outside the loop, is a counted loop that may have no trips."""
    test, body = node.regions
    conditions = conjuncts(test.results[0])
    varying = [condition for condition in conditions if condition.region is test]
    if len(conditions) == 1 or len(varying) != 1 or not (found := counter_of(node, varying[0])):
        return None
    position, limit = found
    for condition in conditions:
        limit = limit if condition is varying[0] else ops.select(condition, limit, node.inputs[position])
    counted = ops.build_region([x.type for x in node.inputs], lambda *carried: [carried[position] < limit])
    return _emit(node, node.inputs, [counted, body])


@rule(p.while_)
def short_loops(node: Node) -> Sequence[Value] | None:
    test, body = node.regions
    if any(inner.effectful for inner in test.nodes):
        return None
    if ops.uniform(test.results[0]) is False:
        return node.inputs
    if not (found := counter_of(node, test.results[0])):
        return None
    start, limit = node.inputs[found[0]], found[1]
    if proves(limit, start):
        return node.inputs
    return Rewriting().inline(body, node.inputs) if proves(start, limit, 1) and proves(limit, start, -1) else None


@rule(p.while_)
def final_counts(node: Node) -> list[Value] | None:
    """A counted loop leaves its counter at the limit. A derivative's loop then has a known length, too."""
    if not (found := counter_of(node, node.regions[0].results[0])) or is_unused(node.outputs[found[0]]):
        return None
    outputs = list(current_builder().emit(p.while_, node.inputs, node.regions, **node.params))
    outputs[found[0]] = ops.maximum(node.inputs[found[0]], found[1])
    return outputs
