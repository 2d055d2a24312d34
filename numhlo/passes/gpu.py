"""Rules for a GPU: NumPy's rounding, the forms that its libraries lack, and loops that need not ask the host."""

from collections.abc import Sequence

from numhlo import thresholds
from numhlo.ir import Node, Value, dtypes, ops, windows
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier, apply_again
from numhlo.ir.dtypes import FLOAT32, FLOAT64, INT32
from numhlo.ir.effects import hidden_one
from numhlo.passes.raising.counting import CountedLoop
from numhlo.passes.rewriting import rule
from numhlo.passes.rules.convolutions import cheaper_convolutions


@rule(p.div, p.sqrt)
def round_exactly(node: Node) -> Value | None:
    """In single precision these are approximate. The double result rounds to the exact one."""
    dtype = node.output.dtype
    if dtypes.kind(dtype) != "f" or dtype == FLOAT64:
        return None
    first, *others = (ops.convert(x, FLOAT64) for x in node.inputs)
    (wide,) = apply_again(node, [first * ops.emit(hidden_one, dtype=FLOAT64), *others])  # or LLVM narrows it again
    return ops.convert(ops.convert(wide, FLOAT32), dtype)


@rule(windows.convolution)
def convolve_without_cudnn(node: Node) -> Sequence[Value] | Value | None:
    return None if dtypes.kind(node.output.dtype) == "f" else cheaper_convolutions.apply(node)


@rule(p.scatter)
def scatter_parts(node: Node) -> Value | None:
    """No atomic operation is wide enough for a complex number, so XLA would write them one after another."""
    x, updates, *indices = node.inputs
    if x.dtype.kind != "c" or node.params["combine"] != "add":
        return None
    real, imaginary = (apply_again(node, [part(x), part(updates), *indices])[0] for part in (ops.real, ops.imag))
    return ops.complex_(real, imaginary)


def _error_position(loop: CountedLoop) -> int | None:
    """Of the error code among the carried values, if nothing else can stop the loop early."""
    test = loop.node.regions[0]
    node = loop.conditions[0].made_by(p.eq) if len(loop.conditions) == 1 else None
    if node and node.inputs[0] in test.params and node.inputs[0].dtype == INT32 and ops.uniform(node.inputs[1]) == 0:
        return test.params.index(node.inputs[0])
    return None


@rule(p.while_)
def count_despite_errors(node: Node) -> Sequence[Value] | None:
    """A loop that may stop copies its condition to the host on each trip.

    So it makes all its trips, and only after an error is it run again, up to that error.
    """
    loop = CountedLoop.of(node)
    if loop is None or (at := _error_position(loop)) is None or loop.first.known is None or loop.limit.known is None:
        return None
    trips = int(loop.limit.known) - int(loop.first.known)
    if trips > thresholds.UNCHECKED_TRIPS or any(x.op is p.while_ or x.op.effectful for x in loop.body.walk()):
        return None

    def trip(*carried: Value) -> list[Value]:
        results = Copier().inline(loop.body, carried)
        results[at] |= carried[at]
        return results

    hasty = ops.while_(node.inputs, lambda *carried: carried[loop.position] < loop.limit, trip, trips)
    return ops.cond(ops.eq(hasty[at], 0), lambda: hasty, lambda: Copier().emit(node, list(node.inputs)))
