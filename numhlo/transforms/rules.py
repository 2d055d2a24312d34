"""The tables in which each primitive registers its derivative and batching rules.

A rule emits into the active builder, and may use the node's inputs and outputs. None stands for a zero. For complex
values no rule conjugates: a reverse rule is the plain transpose of the forward rule.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from numhlo.errors import TraceError
from numhlo.ir import Node, Primitive, Value, current_builder, dtypes, ops
from numhlo.ir.batching import BATCHING, repeated

R = TypeVar("R", bound=Callable[..., Any])
Changes = Sequence[Value | None]

# (node, a tangent per input) -> a tangent per output. At least one tangent is given.
FORWARD: dict[Primitive, Callable[[Node, Changes], Changes]] = {}
# (node, a cotangent per output, whether each input wants one) -> a cotangent per input. At least one is given.
# A primitive with no entry gets the transpose of its forward rule, so only those that forward rules apply to
# tangents need one.
REVERSE: dict[Primitive, Callable[[Node, Changes, Sequence[bool]], Changes]] = {}


def _registrar(table: dict[Primitive, Any]) -> Callable[..., Callable[[R], R]]:
    def for_primitives(*primitives: Primitive) -> Callable[[R], R]:
        def register(rule: R) -> R:
            table.update(dict.fromkeys(primitives, rule))
            return rule

        return register

    return for_primitives


forward_rule, reverse_rule, batching_rule = _registrar(FORWARD), _registrar(REVERSE), _registrar(BATCHING)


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


def apply_again(node: Node, inputs: Sequence[Value], **changed: Any) -> tuple[Value, ...]:
    """The node's primitive on other inputs, with some parameters changed."""
    return current_builder().emit(node.op, inputs, **(node.params | changed))


def linear(node: Node, tangents: Changes) -> Changes:
    """The forward rule of a primitive that is linear in all its floating-point inputs together."""
    pairs = zip(tangents, node.inputs, strict=True)
    return apply_again(node, [or_zeros(tangent, x) if dtypes.is_inexact(x.dtype) else x for tangent, x in pairs])


def batch_size(inputs: Sequence[Value], batched: Sequence[bool]) -> int:
    return inputs[list(batched).index(True)].shape[0]


def all_batched(inputs: Sequence[Value], batched: Sequence[bool]) -> list[Value]:
    count = batch_size(inputs, batched)
    return [x if has_batch else repeated(x, count) for x, has_batch in zip(inputs, batched, strict=True)]


def over_leading_axes(node: Node, inputs: Sequence[Value], batched: Sequence[bool]) -> Sequence[Value]:
    """The batching rule of a primitive that already maps over any leading axes."""
    return apply_again(node, all_batched(inputs, batched))
