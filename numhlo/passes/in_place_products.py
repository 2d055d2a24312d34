"""Products with a large matrix of the caller's, which BLAS can read where it lies while XLA needs a copy."""

from collections.abc import Collection, Sequence

from numhlo.ir import Node, Value, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier
from numhlo.ir.effects import host_matmul

LARGE_BYTES = 1 << 20
DOMINANCE = 4  # how many times larger than the other factor and the result the matrix is


def is_only_multiplied(matrix: Value, readers: Sequence[Node]) -> bool:
    """Whether every reader is a product whose cost is mostly that of reading `matrix` once."""

    def qualifies(node: Node) -> bool:
        if node.op is not p.dot or len(node.params["contract"][0]) != 1 or node.params["batch"][0]:
            return False
        other = node.inputs[node.inputs[0] is matrix]
        return other.ndim <= 2 and DOMINANCE * (other.size + node.output.size) <= matrix.size

    is_blas_type = matrix.dtype.kind in "fc" and matrix.dtype.itemsize >= 4
    return matrix.ndim == 2 and is_blas_type and matrix.type.nbytes >= LARGE_BYTES and all(map(qualifies, readers))


class ProductsInPlace(Copier):
    """Copies a graph in which each of `matrices` has been mapped to its address."""

    def __init__(self, matrices: Collection[Value]) -> None:
        super().__init__()
        self.matrices = matrices

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        side = next((side for side, value in enumerate(node.inputs) if value in self.matrices), None)
        if side is None:
            return super().emit(node, inputs)
        # A matrix product sums over the last axis of its left factor, and the first of its right.
        (left,), (right,) = node.params["contract"]
        turned = [left != node.inputs[0].ndim - 1, right != 0]
        plan = ops.constant([*node.inputs[side].shape, side == 0, turned[side], turned[1 - side]], "int64")
        return [ops.emit(host_matmul, inputs[side], plan, inputs[1 - side], result=node.output.type)]
