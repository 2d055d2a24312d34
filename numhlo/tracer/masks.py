"""Selection by a boolean mask, as a padded array that remembers where it came from.

Elementwise work, reductions and writes under the same mask use the original, so the compaction is often dead code.
"""

from numhlo.ir import Value, ops
from numhlo.ir.dtypes import INT64
from numhlo.ir.graph import Shape
from numhlo.tracer.state import current_trace
from numhlo.tracer.values import TracedArray, new_array


def count_true(mask: Value) -> Value:
    return ops.reduce(ops.convert(mask, INT64), "add")


def true_positions(mask: Value) -> Value:
    """The positions of the true elements of a vector, padded with zeros."""
    (size,) = mask.shape
    ranks = ops.select(mask, ops.cumulative(ops.convert(mask, INT64), "add", 0) - 1, size)
    positions = ops.scatter(ops.full((size,), 0, INT64), ops.iota((size,)), [ranks], unique=True)
    return ops.bounded(positions, 0, max(size - 1, 0))


def compress(mask: Value, whole: Value, layout: Shape | None = ()) -> TracedArray:
    """The rows of `whole` where the vector `mask` is true. `layout` is for a result with padding."""
    if mask.known is not None:
        return new_array(ops.gather(whole, [ops.constant(mask.known.nonzero()[0], INT64)]))
    compact = ops.gather(whole, [true_positions(mask)])  # passes may pad this with anything
    current_trace().selections[compact] = mask, whole
    return new_array(compact, (count_true(mask), *[None] * (whole.ndim - 1)), layout)


def selection_of(x: TracedArray) -> tuple[Value, Value] | None:
    """The mask and the array that `x` was selected from, if it is such a selection."""
    if not x.lengths or any(length is not None for length in x.lengths[1:]):
        return None
    selection = current_trace().selections.get(x.padded)
    return selection if selection and x.lengths[0] is count_true(selection[0]) else None
