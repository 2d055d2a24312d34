"""Lowering of the gathers and scatters whose indices are aligned with axes of their array."""

from typing import Any

from numhlo.ir import Node, sharding
from numhlo.lowering.module import Lowerer, integers, lowers
from numhlo.lowering.structure import fill_combiner, index_vectors
from numhlo.runtime.jaxlib_adapter import stablehlo


def _axes(node: Node, picked_rank: int) -> list[Any]:
    """The dimension numbers, which a gather and a scatter take in the same order."""
    along, rank = node.params["along"], node.inputs[-1].ndim
    indexed = [axis for axis, other in enumerate(along) if other is None]
    aligned = [axis for axis, other in enumerate(along) if other is not None]
    return [list(range(rank, picked_rank)), indexed, aligned, [along[axis] for axis in aligned], indexed, rank]


@lowers(sharding.aligned_gather)
def _gather(lowerer: Lowerer, node: Node, x: Any, *indices: Any) -> Any:
    count, vectors = len(node.params["along"]), index_vectors(lowerer, node.inputs[-1].shape, indices)
    numbers = stablehlo.GatherDimensionNumbers.get(*_axes(node, node.output.ndim))
    return stablehlo.gather(x, vectors, numbers, integers((1,) * count + node.inputs[0].shape[count:]))


@lowers(sharding.aligned_scatter)
def _scatter(lowerer: Lowerer, node: Node, x: Any, updates: Any, *indices: Any) -> Any:
    numbers = stablehlo.ScatterDimensionNumbers.get(*_axes(node, node.inputs[1].ndim))
    vectors = index_vectors(lowerer, node.inputs[-1].shape, indices)
    scatter = stablehlo.ScatterOp(lowerer.types(node.outputs), [x], vectors, [updates], numbers)
    fill_combiner(lowerer, scatter.update_computation, node)
    return scatter.results
