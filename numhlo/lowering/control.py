"""Lowering of branches and loops."""

from typing import Any

from numhlo.ir import Node
from numhlo.ir import primitives as p
from numhlo.lowering.module import Lowerer, lowers
from numhlo.runtime.jaxlib_adapter import func, mlir, stablehlo

# XLA's CPU back end launches each fusion of a loop body as a kernel of its own, which dominates when they are small.
# A loop made only of these primitives can be compiled as one single-threaded kernel instead.
_KERNEL_PRIMITIVES = {
    *(p.constant, p.iota, p.broadcast, p.reshape, p.transpose, p.reverse, p.slice_, p.pad, p.concatenate),
    *(p.dynamic_slice, p.update_slice, p.gather, p.reduce, p.cond, p.while_),
}
KERNEL_WORK_LIMIT = 1 << 15  # elements that one operation of such a loop may compute


@lowers(p.cond)
def _cond(lowerer: Lowerer, node: Node, predicate: Any) -> Any:
    branch = stablehlo.IfOp(lowerer.types(node.outputs), predicate)
    lowerer.fill(branch.true_branch, node.regions[0])
    lowerer.fill(branch.false_branch, node.regions[1])
    return branch.results


@lowers(p.while_)
def _while(lowerer: Lowerer, node: Node, *initial: Any) -> Any:
    if lowerer.target.platform == "cpu" and not lowerer.in_kernel and _fits_one_kernel(node):
        return _as_one_kernel(lowerer, node)
    loop = stablehlo.WhileOp(lowerer.types(node.outputs), list(initial))
    lowerer.fill(loop.cond, node.regions[0])
    lowerer.fill(loop.body, node.regions[1])
    return loop.results


def _fits_one_kernel(loop: Node) -> bool:
    nodes = [node for region in loop.regions for node in region.walk()]
    return all((n.op.elementwise or n.op in _KERNEL_PRIMITIVES) and _work(n) <= KERNEL_WORK_LIMIT for n in nodes)


def _work(node: Node) -> int:
    if node.regions:
        return 0
    return (
        node.inputs[1] if node.op is p.update_slice else node.inputs[0] if node.op is p.reduce else node.output
    ).size


def _as_one_kernel(lowerer: Lowerer, node: Node) -> Any:
    operands = [value for value in dict.fromkeys(node.operands()) if not value.made_by(p.constant)]
    lowerer.functions += 1
    name = f"kernel_{lowerer.functions}"
    lowerer.in_kernel = True
    lowerer.function(name, operands, lambda: _while(lowerer, node, *map(lowerer.get, node.inputs)), node.outputs)
    lowerer.in_kernel = False
    call = func.CallOp(lowerer.types(node.outputs), name, [lowerer.get(value) for value in operands])
    marks = {"xla_cpu_small_call": mlir.StringAttr.get("true"), "inlineable": mlir.StringAttr.get("false")}
    call.attributes["mhlo.frontend_attributes"] = mlir.DictAttr.get(marks)
    return call.results
