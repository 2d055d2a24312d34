"""Where a loop updates one fixed window of an array, as `c[i, j] += ...` over `k` does, it carries only that window."""

from collections.abc import Callable, Sequence

from numhlo.ir import Node, Region, Value, current_builder, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier
from numhlo.ir.dataflow import is_plain, needed_for
from numhlo.passes.raising.accesses import History
from numhlo.passes.raising.counting import CountedLoop


class _Narrower(Copier):
    """Copies the loop's regions, with each promoted array standing for its window."""

    def __init__(self, loop: CountedLoop, histories: dict[int, History]) -> None:
        super().__init__()
        self.inside = {access.node for each in histories.values() for access in each.writes + each.reads}
        self.outside = {read.node: loop.node.inputs[k] for k, each in histories.items() for read in each.fresh_reads}

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node in self.inside:
            return [inputs[node.op is p.update_slice]]
        return super().emit(node, [self.outside[node], *inputs[1:]] if node in self.outside else inputs)

    def narrowed(self, region: Region, initial: Sequence[Value]) -> Region:
        def run(*params: Value) -> list[Value]:
            for param, original in zip(params, region.params, strict=True):
                param.interval = original.interval
            return self.inline(region, params)

        return ops.build_region([value.type for value in initial], run)


def promote_windows(loop: CountedLoop, run: Callable[[Node], Sequence[Value]]) -> list[Value] | None:
    """`run` emits the narrowed loop, which it gets as a node that is not in the graph."""
    node = loop.node
    found = {position: History.of(loop, position) for position in range(len(node.inputs))}
    histories = {position: each for position, each in found.items() if each and each.stays_in_one_window(loop)}
    if not histories:
        return None
    windows = {position: history.writes[0] for position, history in histories.items()}
    starts = [start for window in windows.values() for start in window.starts if isinstance(start, Value)]
    if not is_plain(arithmetic := needed_for(loop.body.nodes, starts)):
        return None
    hoisted = Copier()
    hoisted.nodes(arithmetic)
    corners = {k: [hoisted.get(x) if isinstance(x, Value) else x for x in each.starts] for k, each in windows.items()}
    initial = [
        ops.dynamic_slice(value, corners[k], windows[k].shape) if k in windows else value
        for k, value in enumerate(node.inputs)
    ]
    regions = [_Narrower(loop, histories).narrowed(region, initial) for region in node.regions]
    narrowed = Node(p.while_, initial, node.params, regions, node.location)
    current_builder().location = node.location
    return [
        ops.update_slice(node.inputs[k], final, corners[k]) if k in windows else final
        for k, final in enumerate(run(narrowed))
    ]
