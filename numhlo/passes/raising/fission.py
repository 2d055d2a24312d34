"""Takes products that need only the counter out of a loop that must stay. Together they are one matrix product."""

import functools
from collections.abc import Sequence

from numhlo import thresholds
from numhlo.ir import Node, Value, current_builder, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier
from numhlo.ir.dataflow import derived, is_plain, needed_for
from numhlo.ir.dtypes import INT32
from numhlo.passes.raising.counting import CountedLoop
from numhlo.passes.raising.drafts import within_memory
from numhlo.passes.raising.lanes import Lanes, StaysALoop
from numhlo.passes.rewriting import rule


def _is_error_check(condition: Value) -> bool:
    node = condition.made_by(p.eq)
    return node is not None and node.inputs[0].dtype == INT32 and ops.uniform(node.inputs[1]) == 0


def _gains(loop: CountedLoop, node: Node, beside_product: bool) -> bool:
    """A sum goes only with a product, whose vector it tends to share."""
    shared = [factor for factor in node.inputs if factor not in loop.varying]
    if node.op is p.reduce:
        return beside_product and not shared
    return len(shared) == 1 and shared[0].size >= thresholds.FISSION_MATRIX


def _for_every_trip(loop: CountedLoop, product: Node) -> list[Value]:
    lanes, nodes = Lanes(loop), needed_for(loop.body.nodes, product.outputs)
    if not (lanes.is_exact and is_plain(nodes)):
        raise StaysALoop
    lanes.nodes(nodes)
    return [ops.reverse(lanes.lanes_of(product.output), [0] * (lanes.direction < 0))]


class _RowReader(Copier):
    def __init__(self, loop: CountedLoop, tables: dict[Node, Value]) -> None:
        super().__init__()
        self.loop, self.tables = loop, tables

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node not in self.tables:
            return super().emit(node, inputs)
        shape, trip = node.output.shape, self.get(self.loop.counter) - self.loop.first
        return [ops.reshape(ops.dynamic_slice(self.tables[node], [trip, *[0] * len(shape)], (1, *shape)), shape)]


@rule(p.while_)
def products_before_loop(node: Node) -> Sequence[Value] | None:
    products = [each for each in node.regions[1].nodes if each.op in (p.dot, p.reduce)]
    loop = CountedLoop.of(node) if products else None
    if loop is None or not all(map(_is_error_check, loop.conditions)):
        return None  # after an early exit, most of the work could be in vain
    carried = derived(loop.body.nodes, (param for param in loop.body.params if param is not loop.counter))
    tables: dict[Node, Value] = {}
    for product in products:
        if product.output in carried or not _gains(loop, product, bool(tables)):
            continue
        if found := within_memory(node, functools.partial(_for_every_trip, loop, product)):
            tables[product] = found[0]
    if not tables:
        return None
    regions = [node.regions[0], _RowReader(loop, tables).region(loop.body)]
    return current_builder().emit(p.while_, node.inputs, regions, **node.params)
