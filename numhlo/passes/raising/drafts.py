"""Raised code is first drafted aside, and kept only if its temporaries are small enough."""

from collections.abc import Callable, Sequence

from numhlo import thresholds
from numhlo.ir import Node, Region, Value, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier
from numhlo.ir.dataflow import needed_for
from numhlo.passes.raising.contractions import sum_of_products
from numhlo.passes.raising.lanes import StaysALoop
from numhlo.passes.rewriting import Rewriting
from numhlo.passes.rules import transposes
from numhlo.passes.stages import enabled


def _work(node: Node) -> int:
    return node.inputs[1].size if node.op is p.update_slice else node.output.size * (node.op is not p.broadcast)


def _pruned(draft: Region) -> Region:
    draft.nodes = needed_for(draft.nodes, draft.results)
    return draft


def within_memory(loop: Node, build: Callable[[], Sequence[Value]]) -> list[Value] | None:
    """Emit what `build` does, tidied, unless it declines or needs too large a temporary."""
    try:
        draft = ops.build_region((), build)
    except (StaysALoop, RecursionError):  # an accumulator is followed term by term, and may have hundreds
        return None
    draft = _pruned(Rewriting(enabled([sum_of_products, *transposes.RULES], "raising")).region(_pruned(draft)))
    stored = [*loop.inputs, *(value for value in loop.operands() if not value.made_by(p.broadcast))]
    room = max(thresholds.TEMPORARY_BYTES, *(thresholds.TEMPORARY_FACTOR * value.type.nbytes for value in stored))
    if any(node.op is not p.broadcast and node.output.type.nbytes > room for node in draft.nodes):
        return None
    largest = max(_work(node) for node in loop.regions[1].nodes)
    if largest >= thresholds.BUSY_TRIP and not any(node.op is p.dot for node in draft.nodes):
        return None
    return Copier().inline(draft)
