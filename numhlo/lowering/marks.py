"""Lowering of the primitives that return their inputs."""

from typing import Any

from numhlo.ir import Node, marks
from numhlo.lowering.module import RULES, Lowerer, lowers
from numhlo.runtime.jaxlib_adapter import stablehlo


@lowers(marks.barrier)
def _barrier(lowerer: Lowerer, node: Node, *inputs: Any) -> Any:
    return stablehlo.OptimizationBarrierOp(list(inputs)).results


def _leading(lowerer: Lowerer, node: Node, *inputs: Any) -> Any:
    return inputs[: len(node.outputs)]


RULES.update(dict.fromkeys((*marks.CUSTOM, marks.checkpoint), _leading))
