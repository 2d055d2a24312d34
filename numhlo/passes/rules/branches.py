"""Rules on branches. Cheap ones become selects, as XLA copies every array that a real branch writes to."""

from numhlo import thresholds
from numhlo.ir import Node, Region, Value, current_builder, marks, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier
from numhlo.passes.keeping import is_kept
from numhlo.passes.rewriting import Rewriting, rule

_CHEAP = {p.broadcast, p.reshape, p.transpose, p.reverse, p.slice_, p.dynamic_slice, p.concatenate, p.iota, p.reduce}


def _cost(region: Region) -> float:
    total = 0.0
    for node in region.nodes:
        if node.op is p.update_slice:
            total += node.inputs[1].size
        elif node.op.elementwise or node.op in _CHEAP or node.op is marks.barrier:
            total += node.inputs[0].size if node.op is p.reduce else node.output.size
        else:
            return float("inf")
    return total


def _history(value: Value, region: Region) -> tuple[Value, list[Node]]:
    """The array that `value` started as, and the updates that `region` made to it."""
    updates = []
    while value.region is region and (node := value.made_by(p.update_slice)):
        updates.append(node)
        value = node.inputs[0]
    return value, updates[::-1]


@rule(p.cond)
def known_branches(node: Node) -> list[Value] | None:
    truth = current_builder().truth(node.inputs[0])
    return None if truth is None else Rewriting().inline(node.regions[not truth])


@rule(p.cond)
def results_from_outside(node: Node) -> list[Value] | None:
    """A result that neither side computes is chosen outside, where the other rules can follow it."""
    pairs = list(zip(*(side.results for side in node.regions), strict=True))
    outside = {(a, b) for a, b in pairs if a.region.is_open and b.region.is_open and (a is b or not a.shape)}
    if not outside:
        return None
    inner = [pair for pair in pairs if pair not in outside]
    for index, side in enumerate(node.regions):
        side.results = [pair[index] for pair in inner]
    outputs = iter(current_builder().emit(p.cond, node.inputs, node.regions))
    return [ops.select(node.inputs[0], *pair) if pair in outside else next(outputs) for pair in pairs]


@rule(p.cond)
def cond_to_select(node: Node) -> list[Value] | None:
    if is_kept(node):
        return None
    predicate = node.inputs[0]
    histories = [[_history(result, region) for result in region.results] for region in node.regions]
    selected = sum(a.size for (a, _), (b, _) in zip(*histories, strict=True) if a is not b)
    if selected + sum(map(_cost, node.regions)) > thresholds.SPECULATED_ELEMENTS:
        return None
    copier = Copier()
    sides = [copier.inline(region) for region in node.regions]
    results = []
    for a, b, (base, updates), (other_base, other_updates) in zip(*sides, *histories, strict=True):
        if base is not other_base:
            results.append(ops.select(predicate, a, b))
            continue
        result = copier.get(base)
        for condition, side in ((predicate, updates), (~predicate, other_updates)):
            for update in side:
                new, *starts = map(copier.get, update.inputs[1:])
                old = ops.dynamic_slice(result, starts, new.shape)
                result = ops.update_slice(result, ops.select(condition, new, old), starts)
        results.append(result)
    return results
