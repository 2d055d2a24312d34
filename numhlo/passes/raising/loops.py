"""Raises a loop whose trips are independent but for accumulations."""

from collections.abc import Sequence

from numhlo.ir import Node, Value, current_builder, ops
from numhlo.ir import primitives as p
from numhlo.ir.dataflow import derived, is_plain
from numhlo.passes.raising.accesses import History
from numhlo.passes.raising.accumulation import Accumulator
from numhlo.passes.raising.counting import Affine, CountedLoop
from numhlo.passes.raising.drafts import within_memory
from numhlo.passes.raising.lanes import Lanes, StaysALoop
from numhlo.passes.raising.promotion import promote_windows


def _all_at_once(loop: CountedLoop, for_derivatives: bool) -> list[Value]:
    node, body = loop.node, loop.body
    lanes = Lanes(loop)
    if for_derivatives and not lanes.is_exact:
        raise StaysALoop  # idle lanes could put NaN into a derivative
    arrays, running = set(), set()
    for position, (param, result) in enumerate(zip(body.params, body.results, strict=True)):
        step = Affine.of(result) - Affine.of(param) if param.type == loop.counter.type else None
        if position == loop.position:
            continue
        if step is not None and not step.terms:  # a second counter
            trips = lanes.get(loop.counter) - loop.first
            lanes.mapping[param] = trips * step.constant + node.inputs[position]
            lanes.batched.add(param)
            continue
        history = History.of(loop, position)
        if history and history.separates_trips(loop):
            arrays.add(position)
            lanes.mapping[param] = node.inputs[position]
            lanes.whole |= dict.fromkeys(access.node for access in history.writes + history.reads)
            lanes.whole |= dict.fromkeys((read.node for read in history.fresh_reads), node.inputs[position])
        else:
            running.add(param)
    sequential = derived(body.nodes, running)
    lanes.nodes(each for each in body.nodes if sequential.isdisjoint(each.outputs))

    def final(position: int, param: Value, result: Value) -> Value:
        initial = node.inputs[position]
        if result in sequential:
            if position in arrays or param not in running:
                raise StaysALoop
            return Accumulator(lanes, param, initial, for_derivatives).final(result)
        if position in arrays:
            return lanes.get(result)
        return ops.select(ops.any_(lanes.active), lanes.in_last_trip(result), initial)

    return [final(position, *pair) for position, pair in enumerate(zip(body.params, body.results, strict=True))]


def raise_loop(node: Node, for_derivatives: bool) -> Sequence[Value] | None:
    def raised(candidate: Node) -> Sequence[Value] | None:
        loop = CountedLoop.of(candidate)
        if loop is None or loop.may_stop_early or not is_plain(loop.body.nodes):
            return None
        return within_memory(candidate, lambda: _all_at_once(loop, for_derivatives))

    def run(narrowed: Node) -> Sequence[Value]:
        return raised(narrowed) or current_builder().emit(p.while_, narrowed.inputs, narrowed.regions, **node.params)

    loop = CountedLoop.of(node)
    return None if loop is None else promote_windows(loop, run) or raised(node)
