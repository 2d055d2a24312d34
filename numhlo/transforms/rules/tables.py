"""The tables in which each primitive registers its derivative rules.

A rule emits into the active builder, and may use the node's inputs and outputs. None stands for a zero. For complex
values no rule conjugates: a reverse rule is the plain transpose of the forward rule.
"""

from collections.abc import Callable, Sequence

from numhlo.errors import TraceError
from numhlo.ir import Node, Primitive, Value, dtypes, ops
from numhlo.ir.copying import apply_again
from numhlo.ir.graph import registrar

Changes = Sequence[Value | None]

# (node, a tangent per input) -> a tangent per output. At least one tangent is given.
FORWARD: dict[Primitive, Callable[[Node, Changes], Changes]] = {}
# (node, a cotangent per output, whether each input wants one) -> a cotangent per input. At least one is given.
# A primitive with no entry gets the transpose of its forward rule, so only those that forward rules apply to
# tangents need one.
REVERSE: dict[Primitive, Callable[[Node, Changes, Sequence[bool]], Changes]] = {}


forward_rule, reverse_rule = registrar(FORWARD), registrar(REVERSE)


def no_derivative(node: Node, what: str) -> TraceError:
    return TraceError(
        f"No derivative is known for {what}.",
        "Give it one with `custom_vjp` or `custom_jvp`, or wrap its arguments in `stop_gradient`.",
        (node.location,),
    )


def forward(node: Node, tangents: Changes) -> Changes:
    """Apply the node's forward rule. A rule raises `NotImplementedError` for a use that it does not cover."""
    if node.op not in FORWARD:
        raise no_derivative(node, f"`{node.params.get('name', node.op.name)}`")
    try:
        return FORWARD[node.op](node, tangents)
    except NotImplementedError as error:
        raise no_derivative(node, str(error)) from None


def or_zeros(change: Value | None, primal: Value) -> Value:
    return ops.zeros(primal.type) if change is None else change


def linear(node: Node, tangents: Changes) -> Changes:
    """The forward rule of a primitive that is linear in all its floating-point inputs together."""
    pairs = zip(tangents, node.inputs, strict=True)
    return apply_again(node, [or_zeros(tangent, x) if dtypes.is_inexact(x.dtype) else x for tangent, x in pairs])
