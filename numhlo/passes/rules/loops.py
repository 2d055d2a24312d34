"""Rules on loops: they carry less, test less, and vanish if they run at most once."""

import functools
from collections.abc import Sequence

from numhlo.ir import Node, Region, Value, current_builder, ops
from numhlo.ir import primitives as p
from numhlo.passes.raising.counting import CountedLoop
from numhlo.passes.rewriting import Rewriting, is_unused, proves, rule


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
    loop = CountedLoop.of(node)
    if loop is None or not loop.conditions or loop.may_stop_early:
        return None
    limit = ops.select(functools.reduce(ops.and_, loop.conditions), loop.limit, loop.first)
    test = ops.build_region([x.type for x in node.inputs], lambda *carried: [carried[loop.position] < limit])
    return _emit(node, node.inputs, [test, loop.body])


@rule(p.while_)
def short_loops(node: Node) -> Sequence[Value] | None:
    loop = CountedLoop.of(node)
    if ops.uniform(node.regions[0].results[0]) is False or (loop and proves(loop.limit, loop.first)):
        return node.inputs
    if loop and not loop.conditions and proves(loop.first, loop.limit, 1) and proves(loop.limit, loop.first, -1):
        return Rewriting().inline(loop.body, node.inputs)
    return None


@rule(p.while_)
def final_counts(node: Node) -> list[Value] | None:
    """A counted loop leaves its counter at the limit. A derivative's loop then has a known length, too."""
    loop = CountedLoop.of(node)
    if loop is None or loop.conditions or is_unused(node.outputs[loop.position]):
        return None
    outputs = list(current_builder().emit(p.while_, node.inputs, node.regions, **node.params))
    outputs[loop.position] = ops.maximum(loop.first, loop.limit)
    return outputs
