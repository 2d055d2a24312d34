"""Derivative and batching rules of sharding constraints. A change is divided as its value is."""

from collections.abc import Sequence

from numhlo.ir import Node, Value
from numhlo.ir.batching import batching_rule
from numhlo.ir.copying import apply_again
from numhlo.ir.sharding import constraint
from numhlo.transforms.rules.tables import forward_rule, linear, reverse_rule

forward_rule(constraint)(linear)
reverse_rule(constraint)(lambda node, cotangents, wanted: linear(node, cotangents))


@batching_rule(constraint)
def _batch(node: Node, inputs: Sequence[Value], batched: Sequence[bool]) -> Sequence[Value]:
    return apply_again(node, inputs, axes=(None, *node.params["axes"]))
