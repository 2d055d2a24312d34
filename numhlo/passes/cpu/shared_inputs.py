"""Reading a large ndarray of the caller's where it lies. XLA itself takes only memory that is aligned to 64 bytes.

BLAS can multiply by the array given its address. Other readers get a vector that starts at the aligned address before
it, which serves as long as XLA never has to store the array that is cut from that vector.
"""

import math
from collections.abc import Collection, Mapping, Sequence

from numhlo.ir import Node, Region, Value, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier
from numhlo.passes.cpu.blas_products import by_blas, suits_blas
from numhlo.passes.rules.slices import window_of

_FUSED = (p.slice_, p.dynamic_slice, p.reshape, p.broadcast, p.transpose, p.reverse, p.concatenate, p.pad)


def is_only_multiplied(matrix: Value, readers: Sequence[Node]) -> bool:
    """Whether BLAS can be every reader of `matrix`, and gains by it now that it saves a copy too."""
    return matrix.ndim == 2 and all(suits_blas(node, matrix) for node in readers)


def _is_one_stretch(node: Node) -> bool:
    """Whether a node reads single elements of its first input, or a window that is contiguous in memory."""
    whole = node.inputs[0].shape
    if node.op is p.gather:
        return len(node.inputs) - 1 == len(whole)
    if node.op is p.update_slice or (window := window_of(node)) is None:
        return False
    first = next((axis for axis, size in enumerate(window[1]) if size > 1), len(whole))
    return window[1][first + 1 :] == whole[first + 1 :]


def is_read_in_place(array: Value, region: Region, in_loop: bool = False) -> bool:
    """Whether every reader of `array` can take it out of a larger vector without a copy."""
    for node in region.nodes:
        if array in node.inputs:
            is_fused = not in_loop and (node.op.elementwise or node.op in _FUSED)
            if not (is_fused or (array not in node.inputs[1:] and _is_one_stretch(node))):
                return False
        if not all(array not in inner.results and is_read_in_place(array, inner, True) for inner in node.regions):
            return False
    return True


class SharedInputs(Copier):
    """Copies a graph in which each of `matrices` has been mapped to its address.

    `vectors` has, for other parameters, the vector that holds them and their offset in it.
    """

    def __init__(
        self, matrices: Collection[Value], vectors: Mapping[Value, tuple[Value, Value]], may_use_blas: bool
    ) -> None:
        super().__init__()
        self.matrices, self.vectors = matrices, vectors
        self.may_use_blas, self.uses_blas = may_use_blas, False

    def _from_vector(self, node: Node, inputs: list[Value]) -> Value:
        (vector, position), whole = self.vectors[node.inputs[0]], node.inputs[0].shape
        starts = inputs[1:] or map(ops.as_index, node.params["starts"])
        sizes = (1,) * len(whole) if node.op is p.gather else node.output.shape
        for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
            position = position + ops.clamp(start, 0, whole[axis] - size) * math.prod(whole[axis + 1 :])
        if node.op is p.gather:
            return ops.gather(vector, [position])
        return ops.reshape(ops.dynamic_slice(vector, [position], [node.output.size]), sizes)

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.inputs and node.inputs[0] in self.vectors and _is_one_stretch(node):
            return [self._from_vector(node, inputs)]
        if any(value in self.matrices for value in node.inputs) or (self.may_use_blas and suits_blas(node)):
            self.uses_blas = True
            return [by_blas(node, inputs)]
        return super().emit(node, inputs)
