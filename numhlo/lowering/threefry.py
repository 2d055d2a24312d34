"""Lowering of the random bit generator."""

from typing import Any

from numhlo.ir import Node, threefry
from numhlo.lowering.module import Lowerer, lowers


@lowers(threefry.threefry)
def _threefry(lowerer: Lowerer, node: Node, *inputs: Any) -> Any:
    return lowerer.expand(node, threefry.in_arithmetic, [x.type for x in node.inputs], *inputs)
