"""Lowering of the primitives that return their inputs."""

from typing import Any

from numhlo.ir import Node, marks, sharding
from numhlo.lowering import aligned, shardy  # noqa: F401  (the first registers its rules)
from numhlo.lowering.module import RULES, Lowerer, lowers


@lowers(sharding.constraint)
def _constraint(lowerer: Lowerer, node: Node, x: Any) -> Any:
    return shardy.constrain(x, node.params["axes"]) if lowerer.target.partitioning else x


def _leading(lowerer: Lowerer, node: Node, *inputs: Any) -> Any:
    return inputs[: len(node.outputs)]


RULES.update(dict.fromkeys((*marks.CUSTOM, marks.checkpoint, marks.alternative), _leading))
