"""The table of batching rules. `transforms/` fills it, and loop raising uses it too."""

from collections.abc import Callable, Sequence

from numhlo.ir import ops
from numhlo.ir.graph import Node, Primitive, Value

# (node, inputs, whether each is batched) -> the outputs, all batched. The batch is axis 0; the node has the types of
# one example. At least one input is batched. Elementwise primitives need no entry.
BATCHING: dict[Primitive, Callable[[Node, Sequence[Value], Sequence[bool]], Sequence[Value]]] = {}


def repeated(x: Value, count: int) -> Value:
    """`x` for each of `count` examples."""
    return ops.broadcast(x, (count, *x.shape), range(1, x.ndim + 1))
