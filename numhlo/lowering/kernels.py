"""Compiles a loop, or a whole small program, as one single-threaded kernel on the CPU.

XLA otherwise builds and launches each fusion on its own, which dominates both times when the fusions are small.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from numhlo.ir import Node, Region, Type, Value, marks
from numhlo.ir import primitives as p
from numhlo.ir.dtypes import BOOL
from numhlo.ir.effects import hidden_one
from numhlo.runtime import faults
from numhlo.runtime.jaxlib_adapter import func, mlir, stablehlo

if TYPE_CHECKING:
    from numhlo.lowering.module import Lowerer

_KERNEL_PRIMITIVES = {
    *(p.constant, p.iota, p.broadcast, p.reshape, p.transpose, p.reverse, p.slice_, p.pad, p.concatenate),
    *(p.dynamic_slice, p.update_slice, p.gather, p.reduce, p.cond, p.while_, marks.barrier, hidden_one),
}
# The most elements that one operation may compute. Beyond them, several threads do better.


def fits_one_kernel(regions: Sequence[Region], work_limit: int) -> bool:
    nodes = [node for region in regions for node in region.walk() if node.op is not p.constant]
    if faults.ABORTS_ON_ONE_KERNEL_CALLS and any(node.op is p.cond for node in nodes):
        return False  # a branch may leave its parameter unused, which `separate_call` cannot prevent
    every = (*regions, *(region for node in nodes for region in node.regions))
    handed_on = (x for region in every for x in region.results if x.region is not region and not x.made_by(p.constant))
    if faults.ABORTS_ON_ONE_KERNEL_CALLS and any(True for _ in handed_on):
        return False  # So may a loop whose trips hand on a value from outside.
    return all((node.op.elementwise or node.op in _KERNEL_PRIMITIVES) and _work(node) <= work_limit for node in nodes)


def _work(node: Node) -> int:
    if node.regions or node.op is marks.barrier:
        return 0
    if node.op is p.update_slice:
        return node.inputs[1].size
    return node.inputs[0].size if node.op is p.reduce else node.output.size


def separate_call(
    lowerer: Lowerer, operands: Sequence[Value], results: Sequence[Value], body: Callable[[], Any]
) -> Any:
    """Lower `body` as a function that XLA neither inlines nor splits into kernels."""
    operands = [value for value in dict.fromkeys(operands) if not value.made_by(p.constant)]
    lowerer.functions += 1
    name = f"kernel_{lowerer.functions}"
    outer, lowerer.in_kernel = lowerer.in_kernel, True
    # Older versions abort the process if a parameter ends up unused, so each one also feeds a result of its own.
    probed = [value for value in operands if value.size and faults.ABORTS_ON_ONE_KERNEL_CALLS]
    results = [*results, *(Value(Type((1,) * value.ndim, BOOL), value.region) for value in probed)]
    lowerer.function(name, operands, lambda: [*body(), *(_probe(lowerer, value) for value in probed)], results)
    lowerer.in_kernel = outer
    call = func.CallOp(lowerer.types(results), name, [lowerer.get(value) for value in operands])
    attributes = {"xla_cpu_small_call": mlir.StringAttr.get("true"), "inlineable": mlir.StringAttr.get("false")}
    call.attributes["mhlo.frontend_attributes"] = mlir.DictAttr.get(attributes)
    return list(call.results)[: len(results) - len(probed)]


def _probe(lowerer: Lowerer, value: Value) -> Any:
    first = stablehlo.slice(lowerer.get(value), [0] * value.ndim, [1] * value.ndim, [1] * value.ndim)
    return stablehlo.compare(first, first, stablehlo.ComparisonDirectionAttr.get("EQ"))
