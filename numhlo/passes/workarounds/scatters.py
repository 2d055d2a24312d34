"""Of several writes to one element the last must win. Only the CPU makes them in order."""

from numhlo.ir import Node, Value, ops
from numhlo.ir import primitives as p
from numhlo.ir.dtypes import INT64
from numhlo.passes.rewriting import rule


@rule(p.scatter)
def drop_overwritten_updates(node: Node) -> Value | None:
    x, updates, *indices = node.inputs
    if node.params["combine"] != "set" or node.params["unique"] or indices[0].size < 2:
        return None
    turns = ops.reshape(ops.iota((indices[0].size,)), indices[0].shape)
    last = ops.scatter(ops.full(x.shape[: len(indices)], -1, INT64), turns, indices, "max")
    indices[0] = ops.select(ops.eq(ops.gather(last, indices), turns), indices[0], x.shape[0])
    return ops.scatter(x, updates, indices, unique=True)
