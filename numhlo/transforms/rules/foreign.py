"""Derivatives and batching of foreign calls. The foreign function supplies them, where it can."""

from collections.abc import Sequence

from numhlo.ir import Node, Value, ops
from numhlo.ir.batching import batch_size, batching_rule
from numhlo.ir.foreign import are_inexact, call, chosen, foreign, scattered
from numhlo.transforms.reverse.tapes import entry, new_tape, with_entry
from numhlo.transforms.rules.tables import Changes, forward_rule, no_derivative, or_zeros, reverse_rule


@forward_rule(foreign)
def _tangents(node: Node, tangents: Changes) -> Changes:
    active = tuple(tangent is not None for tangent in tangents)
    found = call(node.params["function"].tangent(active), [*node.inputs, *chosen(tangents, active)])
    return scattered(found, are_inexact(node.outputs))


@reverse_rule(foreign)
def _cotangents(node: Node, cotangents: Changes, wanted: Sequence[bool]) -> Changes:
    try:
        function = node.params["function"].cotangent(tuple(wanted))
    except NotImplementedError as error:
        raise no_derivative(node, str(error)) from None
    given = [
        or_zeros(*pair) for pair in chosen([*zip(cotangents, node.outputs, strict=True)], are_inexact(node.outputs))
    ]
    return scattered(call(function, [*node.inputs, *given]), wanted)


@batching_rule(foreign)
def _batched(node: Node, inputs: Sequence[Value], batched: Sequence[bool]) -> Sequence[Value]:
    function, size = node.params["function"], batch_size(inputs, batched)
    if at_once := function.batched(size, tuple(batched)):
        return call(at_once, inputs)

    def step(trip: Value, *stacks: Value) -> list[Value]:
        found = call(function, [entry(x, trip) if flag else x for x, flag in zip(inputs, batched, strict=True)])
        return [with_entry(stack, trip, x) for stack, x in zip(stacks, found, strict=True)]

    empty = [new_tape(type, size) for type in function.results]
    return ops.repeat(size, empty, step) if size else empty
