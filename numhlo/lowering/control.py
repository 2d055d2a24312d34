"""Lowering of branches and loops."""

from typing import Any

from numhlo import thresholds
from numhlo.ir import Node
from numhlo.ir import primitives as p
from numhlo.lowering.kernels import fits_one_kernel, separate_call
from numhlo.lowering.module import Lowerer, lowers
from numhlo.runtime.jaxlib_adapter import stablehlo


@lowers(p.cond)
def _cond(lowerer: Lowerer, node: Node, predicate: Any) -> Any:
    branch = stablehlo.IfOp(lowerer.types(node.outputs), predicate)
    lowerer.fill(branch.true_branch, node.regions[0])
    lowerer.fill(branch.false_branch, node.regions[1])
    return branch.results


@lowers(p.while_)
def _while(lowerer: Lowerer, node: Node, *initial: Any) -> Any:
    if (
        lowerer.target.platform == "cpu"
        and not lowerer.in_kernel
        and fits_one_kernel(node.regions, thresholds.LOOP_WORK)
    ):
        return separate_call(
            lowerer, node.operands(), node.outputs, lambda: _while(lowerer, node, *map(lowerer.get, node.inputs))
        )
    loop = stablehlo.WhileOp(lowerer.types(node.outputs), initial)
    lowerer.fill(loop.cond, node.regions[0])
    lowerer.fill(loop.body, node.regions[1])
    return loop.results
