"""Places where XLA's CPU back end must be kept from fusing a computation into its consumer."""

from typing import Any

from numhlo.ir import Node, Value
from numhlo.ir import primitives as p
from numhlo.ir.effects import settled
from numhlo.lowering.kernels import separate_call
from numhlo.lowering.module import Lowerer, lowers
from numhlo.runtime.jaxlib_adapter import stablehlo
from numhlo.runtime.versions import jaxlib_is_before

LARGE_BROADCAST = 1 << 15  # elements, from which even a scalar is worth a kernel of its own
SMALL_UPDATE = 16  # an array is this many times larger than an update that is worth computing on its own


def _before_reshaping(value: Value) -> Value:
    while value.node is not None and value.node.op in (p.reshape, p.transpose, p.bounded):
        value = value.node.inputs[0]
    return value


def _barrier(x: Any) -> Any:
    """A hint only: jaxlib 0.10 fuses across it."""
    return stablehlo.OptimizationBarrierOp([x]).results[0]


@lowers(settled)
def _settled(lowerer: Lowerer, node: Node, x: Any) -> Any:
    if lowerer.target.platform == "cpu" and jaxlib_is_before(0, 12):
        return separate_call(lowerer, node.inputs, node.inputs, lambda: [lowerer.get(node.inputs[0])])[0]
    return _barrier(x)


def before_broadcast(lowerer: Lowerer, node: Node, x: Any) -> Any:
    """Fused into a broadcast, arithmetic is repeated for every copy of an element."""
    source = _before_reshaping(node.inputs[0])
    is_computed = source.node is not None and source.node.op.elementwise
    is_computed &= bool(source.shape) or node.output.size >= LARGE_BROADCAST
    return _barrier(x) if lowerer.target.platform == "cpu" and is_computed else x


def before_update(lowerer: Lowerer, node: Node, update: Any) -> Any:
    target, new = node.inputs[:2]
    if lowerer.target.platform != "cpu" or new.node is None or new.known is not None:
        return update
    memory = _before_reshaping(target)
    if memory is not target and new.size > 1 and _reads(new, memory):
        # XLA does not see through the reshape. It would write in place while it still reads, and give wrong results.
        return separate_call(lowerer, [new], [new], lambda: [lowerer.get(new)])[0]
    # Fused into a later update, the reads behind this one would keep the old array alive, and force a copy of it.
    return _barrier(update) if new.size * SMALL_UPDATE <= target.size else update


def _reads(value: Value, memory: Value) -> bool:
    pending, seen = [value], {value}
    while pending:
        node = pending.pop().node
        if node is not None and not node.regions and node.output.region is value.region:
            fresh = set(node.inputs) - seen
            seen |= fresh
            pending += fresh - {memory}
    return memory in seen
