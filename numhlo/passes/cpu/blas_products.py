"""The products that NumPy's BLAS computes faster than XLA does."""

from collections.abc import Sequence

from numhlo import thresholds
from numhlo.ir import Node, Value, ops
from numhlo.ir import primitives as p
from numhlo.ir.dtypes import FLOAT32
from numhlo.ir.effects import host_matmul
from numhlo.passes.rules.transposes import transposed


def suits_blas(node: Node, ndarray: Value | None = None) -> bool:
    """`ndarray` is a factor that XLA would have to copy first."""
    if node.op is not p.dot or len(node.params["contract"][0]) != 1 or node.params["batch"][0]:
        return False
    (small, large), result = sorted(node.inputs, key=lambda x: x.size), node.output
    if large.ndim != 2 or small.ndim > 2 or result.dtype.kind not in "fc" or result.dtype.itemsize < 4:
        return False
    if thresholds.MATRIX_DOMINANCE * (small.size + result.size) <= large.size:
        if large is ndarray:
            return large.type.nbytes >= thresholds.SHARED_MATRIX
        is_computed = large.node is not None and large.node.op.elementwise  # and so fused with the sum
        is_by_vector = small.size * result.size == large.size
        return large.type.nbytes >= (
            thresholds.MATRIX_BY_VECTOR if is_by_vector else thresholds.STREAMED_MATRIX
        ) and not (is_computed and small.ndim == 1)
    work = result.size * node.inputs[0].shape[node.params["contract"][0][0]]
    # In single precision the two are level, unless BLAS can leave out half of a symmetric result.
    return work >= thresholds.LARGE_PRODUCT and (result.dtype != FLOAT32 or node.inputs[0] is node.inputs[1])


def _leaves(x: Value, depth: int = 4) -> list[Value]:
    """What `x` is computed from, element by element, apart from broadcasts."""
    if x.node is not None and x.node.op.elementwise and depth:
        return [leaf for each in x.node.inputs for leaf in _leaves(each, depth - 1)]
    return [] if x.made_by(p.broadcast) else [x]


def _turned(x: Value) -> Value:
    """The transpose of a matrix whose `_leaves` are all transposes."""
    if x.node is not None and x.node.op.elementwise:
        return ops.emit(x.node.op, *map(_turned, x.node.inputs), **x.node.params)
    return transposed(x, (1, 0))


def by_blas(node: Node, factors: Sequence[Value]) -> Value:
    """Each factor is an array, or the address of one."""
    # A matrix product sums over the last axis of its left factor, and the first of its right.
    (left,), (right,) = node.params["contract"]
    sides = zip(node.inputs, factors, (left != node.inputs[0].ndim - 1, right != 0), strict=True)
    given, plan = [], []
    for x, factor, is_turned in sides:
        # BLAS transposes for nothing, so `x.T - mean` is computed in the order in which `x` lies.
        lies_turned = factor.ndim == 2 and (found := _leaves(factor)) and all(y.made_by(p.transpose) for y in found)
        given.append(_turned(factor) if lies_turned else factor)
        plan.append([x.shape[-1], x.shape[0], not is_turned] if lies_turned else [x.shape[0], x.shape[-1], is_turned])
    return ops.emit(host_matmul, *given, ops.constant(plan, "int64"), result=node.output.type)
