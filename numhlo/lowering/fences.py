"""Places where XLA's CPU back end must be kept from fusing a computation into its consumer."""

from collections.abc import Sequence
from typing import Any

from numhlo import thresholds
from numhlo.ir import Node, Type, Value, marks
from numhlo.ir import primitives as p
from numhlo.ir.effects import hidden_one
from numhlo.lowering.kernels import separate_call
from numhlo.lowering.module import Lowerer, lowers
from numhlo.runtime import faults
from numhlo.runtime.jaxlib_adapter import mlir, stablehlo

LONGEST_SEARCH = 256  # values


def _before_reshaping(value: Value) -> Value:
    while value.node is not None and value.node.op in (p.reshape, p.transpose, p.bounded):
        value = value.node.inputs[0]
    return value


def _opaque_copies(lowerer: Lowerer, values: Sequence[Value]) -> Sequence[Any]:
    return separate_call(lowerer, values, values, lambda: list(map(lowerer.get, values)))


def _barrier(lowerer: Lowerer, *lowered: Any) -> Sequence[Any]:
    results = list(stablehlo.OptimizationBarrierOp(list(lowered)).results)
    if lowerer.target.platform != "cpu" or not faults.DROPS_BARRIERS:
        return results
    # These versions drop barriers before they fuse. They keep a dependency on a token, and fuse nothing across it.
    token = stablehlo.after_all([])
    return [mlir.Operation.create("mhlo.add_dependency", [x.type], [x, token]).result for x in results]


@lowers(marks.barrier)
def _marked_barrier(lowerer: Lowerer, node: Node, *inputs: Any) -> Any:
    return _barrier(lowerer, *inputs)


@lowers(hidden_one)
def _hidden_one(lowerer: Lowerer, node: Node) -> Any:
    if lowerer.target.library != "cpu":
        return _barrier(lowerer, lowerer.constant(1, node.output.dtype))
    # A loop that is one kernel sees the constants that it is passed, so the number comes from a kernel of its own.
    counting = stablehlo.iota(lowerer.type(Type((2,), node.output.dtype)), 0)
    return _barrier(
        lowerer, stablehlo.reshape(lowerer.type(node.output.type), stablehlo.slice(counting, [1], [2], [1]))
    )


def before_broadcast(lowerer: Lowerer, node: Node, x: Any) -> Any:
    """Fused into a broadcast, arithmetic is repeated for every copy of an element."""
    source = _before_reshaping(node.inputs[0])
    is_computed = source.node is not None and source.node.op.elementwise
    is_computed &= bool(source.shape) or node.output.size >= thresholds.LARGE_BROADCAST
    return _barrier(lowerer, x)[0] if lowerer.target.platform == "cpu" and is_computed else x


def before_update(lowerer: Lowerer, node: Node, update: Any) -> Any:
    target, new = node.inputs[:2]
    if lowerer.target.platform != "cpu" or new.node is None or new.known is not None:
        return update
    memory = _before_reshaping(target)
    if memory is not target and new.size > 1 and _reads(new, memory):
        # XLA does not see through the reshape. It would write in place while it still reads, and give wrong results.
        return _opaque_copies(lowerer, [new])[0]
    # Fused into a later update, the reads behind this one would keep the old array alive, and force a copy of it.
    return _barrier(lowerer, update)[0] if new.size * thresholds.SMALL_UPDATE <= target.size else update


def _reads(value: Value, memory: Value) -> bool:
    """Whether `value` may be computed from `memory`. After a long search, it is cheaper to assume so."""
    pending, seen = [value], {value}
    while pending:
        if memory in seen or len(seen) > LONGEST_SEARCH:
            return True
        node = pending.pop().node
        if node is not None and not node.regions and node.output.region is value.region:
            fresh = set(node.inputs) - seen
            seen |= fresh
            pending += fresh
    return False
