"""Builds and applies the nodes that carry a user's derivative rule, or a request to recompute."""

from collections.abc import Container, Sequence

from numhlo.errors import TraceError
from numhlo.ir import Node, Primitive, Region, Type, Value, current_builder, dtypes, marks, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier
from numhlo.ir.dataflow import inputs_of
from numhlo.passes.dead_code import find_live
from numhlo.transforms.activity import find_varying
from numhlo.transforms.editing import inserting, new_variable


def _float_inputs(nodes: Sequence[Node]) -> list[Value]:
    """The floating-point values, other than constants, that `nodes` use and do not make."""
    return [value for value in inputs_of(nodes) if dtypes.is_inexact(value.dtype) and value.known is None]


def attach_rule(
    kind: Primitive,
    name: str,
    nodes: Sequence[Node],
    arguments: Sequence[Value],
    results: Sequence[Value],
    rule: Region,
) -> Sequence[Value]:
    """`results`, which `nodes` computed from the variables `arguments`, with `rule` for their derivative."""
    outer = [value for value in dict.fromkeys([*_float_inputs(nodes), *results]) if value not in arguments]
    made = {output for node in nodes for output in node.outputs}
    others = [value for value in outer if value not in made and not find_varying(nodes, [value]).isdisjoint(results)]
    inputs = [*results, *arguments, *others]
    return current_builder().emit(kind, inputs, [rule], count=len(results), arity=len(arguments), name=name)


def arguments_of(node: Node, active: Container[Value]) -> Sequence[Value]:
    start, stop = node.params["count"], node.params["count"] + node.params["arity"]
    if any(value in active for value in node.inputs[stop:]):
        raise TraceError(
            f"`{node.params['name']}` uses a differentiated value that its `{node.op.name}` rule does not cover.",
            "Pass the value as a differentiated argument, or wrap it in `stop_gradient`.",
            (node.location,),
        )
    return node.inputs[start:stop]


def apply_rule(node: Node, changes: Sequence[Value], status: list[Value]) -> list[Value]:
    results = Copier().inline(node.regions[0], [*status, *changes])
    status[:] = results[: marks.STATUS_SIZE]
    return results[marks.STATUS_SIZE :]


def tangent_part(
    nodes: Sequence[Node], tangents: Sequence[Value], results: Sequence[Value], status: Sequence[Type]
) -> Region:
    """A rule that repeats the nodes that depend on the variables `tangents`. Their effects move into it."""
    varying, copier = find_varying(nodes, tangents), Copier()
    with current_builder().inside(Region()) as rule:
        code, detail = map(rule.add_param, status)
        copier.mapping.update({tangent: rule.add_param(tangent.type) for tangent in tangents})
        for node in nodes:
            if all(value not in copier.mapping or value.type == code.type for value in node.operands()):
                continue
            if not node.effectful:
                copier.nodes([node])
            elif not varying.isdisjoint(node.operands()):
                if node.regions:
                    cause = "A `custom_jvp` rule has effects in a branch or loop that uses tangents."
                    raise TraceError(cause, "Move the effects out of it.", (node.location,))
                code, *outputs = copier.emit(node, [code, *map(copier.get, node.inputs[1:])])
                copier.mapping.update(zip(node.outputs[1:], outputs, strict=True))
                _cancel(node)
        rule.results = [code, detail, *map(copier.get, results)]
    return rule


def _cancel(effect: Node) -> None:
    """Turn an effect into a branch that passes the error code on, and gives zeros."""

    def nothing() -> list[Value]:
        return [effect.inputs[0], *(ops.zeros(output.type) for output in effect.outputs[1:])]

    with inserting(effect.output.region, effect):
        effect.regions = (ops.build_region((), nothing), ops.build_region((), nothing))
        effect.op, effect.inputs, effect.params, effect.effectful = p.cond, (ops.constant(True),), {}, False


def mark_for_recomputation(nodes: Sequence[Node], results: Sequence[Value]) -> Sequence[Value]:
    """`results`, whose reverse derivative runs `nodes` again. What effects gave is kept, since they happen once."""
    live, copier = find_live(results, given=inputs_of(nodes)), Copier()
    repeated = [node for node in nodes if node in live and not node.effectful]
    with current_builder().inside(Region()) as again:
        # On distinct copies of their inputs, the nodes cannot be merged with the originals.
        copier.mapping.update({value: new_variable(value) for value in _float_inputs(repeated)})
        copier.nodes(repeated)
        again.results = list(map(copier.get, results))
    return current_builder().emit(marks.checkpoint, results, [again], count=len(results))
