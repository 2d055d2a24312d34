"""Where a program writes to a small part of a large ndarray, only that part is returned and written back."""

from collections.abc import Mapping, Sequence

from numhlo import thresholds
from numhlo.ir import Node, Region, Value
from numhlo.ir import primitives as p
from numhlo.ir.dataflow import needed_for
from numhlo.program.convention.written import carriers, is_traceable


def patches_of(param: Value, final: Value, graph: Region) -> list[Node]:
    """The updates that turn a large array into its final contents, if they are few and cover little of it."""
    patches = []
    while node := final.made_by(p.update_slice):
        patches.append(node)
        final = node.inputs[0]
    is_little = (
        len(patches) <= thresholds.MOST_PATCHES and 2 * sum(node.inputs[1].size for node in patches) <= param.size
    )
    if final is not param or not is_little or param.type.nbytes < thresholds.SHARED_BYTES:
        return []
    holding = carriers(param, graph.nodes)
    return patches[::-1] if all(is_traceable(node.inputs[1], holding) for node in patches) else []


def without_patched(graph: Region, patches: Mapping[int, Sequence[Node]]) -> Region:
    """What the graph still computes when it returns patches in place of some results."""
    part = Region()
    part.results = [result for position, result in enumerate(graph.results) if position not in patches]
    part.results += [value for nodes in patches.values() for node in nodes for value in node.inputs[1:]]
    effects = [value for node in graph.nodes if node.effectful for value in node.outputs]
    part.nodes = needed_for(graph.nodes, [*part.results, *effects]) if patches else graph.nodes
    return part
