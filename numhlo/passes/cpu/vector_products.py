"""A matrix times a vector, as sums of whole slices. From jaxlib 0.12.2 on, XLA's own loop for it is not vectorised."""

import functools
import math
import operator
from collections.abc import Callable

from numhlo import thresholds
from numhlo.ir import Node, Value, marks, ops
from numhlo.ir import primitives as p
from numhlo.passes.rewriting import rule


def _summed(count: int, term: Callable[[Value], Value]) -> Value:
    """`term(0) + ... + term(count - 1)`, for a count of at least one."""
    trips = count // thresholds.SLICES_PER_TRIP if count >= 2 * thresholds.SLICES_PER_TRIP else 0
    rest = [term(ops.as_index(index)) for index in range(trips * thresholds.SLICES_PER_TRIP, count)]

    def add(trip: Value, total: Value) -> list[Value]:
        return [
            functools.reduce(
                operator.add,
                (term(trip * thresholds.SLICES_PER_TRIP + index) for index in range(thresholds.SLICES_PER_TRIP)),
                total,
            )
        ]

    start = functools.reduce(operator.add, rest, ops.zeros(term(ops.as_index(0)).type))
    return ops.repeat(trips, [start], add)[0] if trips else start


def _products(matrix: Value, vector: Value, axis: int, start: Value | int, width: int) -> Value:
    """Of one stretch of the summed axis, which is the last of `vector`."""

    def stretch(x: Value, axis: int) -> Value:
        corner = [start if each == axis else 0 for each in range(x.ndim)]
        return ops.dynamic_slice(x, corner, [width if each == axis else size for each, size in enumerate(x.shape)])

    part = stretch(matrix, axis)
    return part * ops.broadcast(stretch(vector, vector.ndim - 1), part.shape, [*range(vector.ndim - 1), axis])


def _along_rows(matrix: Value, vector: Value) -> Value:
    """Each row is summed in several parts, and those at the end. A reduction would cost XLA more than all the rest."""
    axis, length, width = matrix.ndim - 1, matrix.shape[-1], thresholds.PARTIAL_SUM_BYTES // matrix.dtype.itemsize
    count, rest = divmod(length, width)
    partials = _summed(count, lambda index: _products(matrix, vector, axis, index * width, width))
    if rest:
        is_new = ops.iota(partials.shape, axis) >= width - rest
        partials = partials + ops.select(is_new, _products(matrix, vector, axis, length - width, width), 0)
    partials = ops.emit(marks.barrier, partials)
    return functools.reduce(
        operator.add, (ops.slice_axis(partials, axis, partial, partial + 1) for partial in range(width))
    )


@rule(p.dot)
def matrix_by_vector(node: Node) -> Value | None:
    """Also for stacks of them, and for a vector that is a matrix of one row or column."""
    contract, batch, result = node.params["contract"], node.params["batch"], node.output
    stack = tuple(range(len(batch[0])))
    if len(contract[0]) != 1 or batch != (stack, stack) or result.dtype.kind != "f" or result.dtype.itemsize < 4:
        return None
    side = int(node.inputs[1].size > node.inputs[0].size)
    matrix, vector, (axis,) = node.inputs[side], node.inputs[1 - side], contract[side]
    shape = (*matrix.shape[: len(stack)], matrix.shape[axis])
    if matrix.ndim != len(stack) + 2 or not matrix.size or vector.size != math.prod(shape):
        return None
    is_along_rows, vector = axis == matrix.ndim - 1, ops.reshape(vector, shape)
    if matrix.shape[-1] < (thresholds.SHORTEST_SUMMED_ROW if is_along_rows else thresholds.SHORTEST_KEPT_ROW):
        return None
    if is_along_rows:
        return ops.reshape(_along_rows(matrix, vector), result.shape)
    return ops.reshape(_summed(shape[-1], lambda index: _products(matrix, vector, axis, index, 1)), result.shape)
