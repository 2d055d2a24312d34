"""Derivatives of a call that is being traced."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from numhlo.api.transforming.common import clean_status, current_status, merge_status
from numhlo.api.transforming.templates import (
    Leaf,
    contents,
    fill,
    is_numeric,
    leaves_of,
    map_tree,
    matched,
    take_apart,
    with_one_type,
)
from numhlo.api.transforming.variables import VariedArguments
from numhlo.errors import warn_at_call
from numhlo.ir import Type, Value, dtypes, marks, ops
from numhlo.staging.context import current_staging
from numhlo.staging.control.branches import split
from numhlo.staging.language import calls, iteration
from numhlo.staging.models import dicts
from numhlo.staging.values.containers import ListValue
from numhlo.staging.values.objects import own_model, type_of
from numhlo.staging.values.structure import Staged
from numhlo.tracer.state import refusal
from numhlo.tracer.values import concrete
from numhlo.transforms.batching import Batcher, first_failure
from numhlo.transforms.chunks import chunk_size, in_chunks
from numhlo.transforms.editing import Bookmark, inserting
from numhlo.transforms.forward import push_forward
from numhlo.transforms.reverse.sweep import pull_back

_LOSS_REMEDIES = {
    tuple: "To return more than the loss, return (loss, rest) and pass `has_aux=True`.",
    type(None): "End the function with a `return` of the loss.",
}


class Differentiation:
    """One call, with variables for the arguments at `argnums`. `template` has the structure of their derivatives."""

    def __init__(self, args: Sequence[Any], argnums: object) -> None:
        single = issubclass(type_of(argnums), (int, np.integer))
        positions = concrete([argnums] if single else iteration.items_of(argnums), "`argnums`")
        if not all(np.issubdtype(type(each), np.integer) and -len(args) <= each < len(args) for each in positions):
            raise refusal(
                f"`argnums` is {positions}, but the call has {len(args)} positional arguments.",
                "Pass the differentiated arguments by position.",
            )
        self.arguments = VariedArguments(args, [int(position) % len(args) for position in positions])
        self.inputs = self.arguments.values
        self.template = self.arguments.template[0] if single else self.arguments.template

    def run(self, f: Any, has_aux: object, kwargs: Any = ()) -> tuple[Any, Any]:
        """The result and the auxiliary result, in terms of the variables."""
        staging = current_staging()
        self.start = Bookmark()
        staging.derivative_order += 1
        outer = marks.derivatives_around.set(marks.derivatives_around.get() + 1)
        try:
            with self.arguments.written_back():
                result = calls.call(f, *self.arguments.copies, **dict(dicts.pairs(kwargs)))
        finally:
            staging.derivative_order -= 1
            marks.derivatives_around.reset(outer)
        if not concrete(has_aux):
            return result, None
        if not isinstance(result, (tuple, ListValue)) or len(pair := iteration.items_of(result)) != 2:
            raise refusal("With `has_aux=True`, the function must return a pair.", "Return (result, aux).")
        return pair[0], self.arguments.restored(pair[1])


@own_model
def value_and_gradient(f: Staged, argnums: object, has_aux: object, args: tuple[Staged, ...], kwargs: Staged) -> Any:
    call = Differentiation(args, argnums)
    result, aux = call.run(f, has_aux, kwargs)
    if call.template is None:
        warn_at_call(UserWarning("The gradient is None, since its argument is not floating point. Pass 3.0 for 3."))
    loss, status = contents(with_one_type(split(_as_loss, result))), current_status()
    cotangents = pull_back(call.start.since(), call.inputs, [(loss, ops.constant(1, loss.dtype))], status)
    merge_status(status)
    result = call.arguments.restored(result)
    return (result, aux) if concrete(has_aux) else result, fill(call.template, cotangents)


def _as_loss(value: Staged) -> Staged:
    if type_of(value) is int:
        return calls.call(float, value)
    if not is_numeric(value) or contents(value).shape or dtypes.kind(contents(value).dtype) != "f":
        found = contents(value).type if hasattr(value, "dtype") else type_of(value).__name__
        raise refusal(
            f"A gradient needs a function that returns a real scalar, but this one returns {found}.",
            _LOSS_REMEDIES.get(type_of(value), "Reduce the result, for example with `.sum()`."),
        )
    return value


@own_model
def value_and_tangent(f: Staged, has_aux: object, primals: Staged, tangents: Staged) -> Staged:
    if not all(isinstance(each, (tuple, ListValue)) for each in (primals, tangents)):
        raise refusal("`jvp` takes its primals and tangents as tuples or lists.", "Write `jvp(f, (x,), (t,))`.")
    args = iteration.items_of(primals)
    call = Differentiation(args, tuple(range(len(args))))
    directions = matched(call.template, tangents, "The tangent")
    result, aux = call.run(f, has_aux)
    (template, outputs), status = take_apart(result), clean_status()
    found = push_forward(call.start.since(), dict(zip(call.inputs, directions, strict=True)), outputs, status)
    merge_status(status)
    pair = call.arguments.restored(result), fill(template, found)
    return (*pair, aux) if concrete(has_aux) else pair


def require_fixed_lengths(name: str, *templates: Staged) -> None:
    if any(leaf.lengths for template in templates for leaf in leaves_of(template)):
        cause = f"`{name}` needs arguments and results whose lengths do not depend on the data."
        raise refusal(cause, "Take the slice or mask inside the function, and reduce over it there.")


@own_model
def jacobian(f: Staged, argnums: object, has_aux: object, args: tuple[Staged, ...], kwargs: Staged) -> Staged:
    call = Differentiation(args, argnums)
    result, aux = call.run(f, has_aux, kwargs)
    template, outputs = take_apart(result)
    require_fixed_lengths("jacobian", template, call.template)
    blocks = _blocks(call, outputs)
    found = map_tree(lambda leaf: _row(leaf, call.template, blocks), template)
    return (found, aux) if concrete(has_aux) else found


def _row(leaf: Leaf | None, arguments: Staged, blocks: list[list[Value]]) -> Any:
    return None if leaf is None else fill(arguments, blocks[leaf.position])


def _prefers_forward(call: Differentiation, outputs: Sequence[Value]) -> bool:
    complex_in, complex_out = (any(x.dtype.kind == "c" for x in values) for values in (call.inputs, outputs))
    if complex_in and complex_out:
        raise refusal("A complex function of complex values has no one Jacobian.", "Use real and imaginary parts.")
    if complex_in or complex_out:
        return complex_out
    nested = [inner for node in call.start.since() for region in node.regions for inner in region.walk()]
    reverse_rules = [node for node in (*call.start.since(), *nested) if node.op is marks.custom_vjp]
    if any(inner.effectful for node in reverse_rules for inner in node.regions[0].nodes):
        return False  # a rule that calls the host cannot be turned round
    return sum(x.size for x in call.inputs) <= sum(x.size for x in outputs)


def _blocks(call: Differentiation, outputs: Sequence[Value]) -> list[list[Value]]:
    """The derivative of each output by each input: one derivative, batched over the smaller side's unit vectors."""
    staging, forward = current_staging(), _prefers_forward(call, outputs)
    sources = call.inputs if forward else outputs
    starts = [0, *itertools.accumulate(source.size for source in sources)]
    directions = [Value(source.type, staging.region) for source in sources]
    if forward:
        start, status = call.start, clean_status()
        found = push_forward(start.since(), dict(zip(sources, directions, strict=True)), outputs, status)
    else:
        nodes, start, status = call.start.since(), Bookmark(), current_status()
        found = pull_back(nodes, call.inputs, zip(sources, directions, strict=True), status)

    def units(skipped: ops.Index, count: int) -> dict[Value, Value]:
        return {x: _unit_vectors(x.type, first - skipped, count) for x, first in zip(directions, starts, strict=False)}

    nodes, count = start.since(), starts[-1]
    size = chunk_size(nodes, directions, count)
    batches = in_chunks(nodes, units, directions, found, count, size) if size < count else None
    # After the chunks, only what the derivative shares with the function itself is still needed of these nodes.
    with inserting(staging.region, next(iter(nodes), None)):
        given = units(0, 1 if batches else count)
    batcher = Batcher(1 if batches else count, given, repeats_effects=False)
    batcher.rewrite(start.since())
    merge_status(status if batcher.batched.isdisjoint(status) else first_failure(list(map(batcher.batch_of, status))))
    batch_of = dict(zip(found, batches or map(batcher.batch_of, found), strict=True))

    def block(source: int, target: Value) -> Value:
        rows = ops.slice_axis(batch_of[target], 0, starts[source], starts[source + 1])
        if not forward:
            return ops.reshape(rows, sources[source].shape + target.shape)
        return ops.reshape(ops.transpose(rows, (*range(1, rows.ndim), 0)), target.shape + sources[source].shape)

    if forward:
        return [[block(source, target) for source in range(len(sources))] for target in found]
    return [[block(source, target) for target in found] for source in range(len(sources))]


def _unit_vectors(type: Type, first: ops.Index, count: int) -> Value:
    shape = (count, type.size)
    ones = ops.eq(ops.iota(shape, 0), ops.iota(shape, 1) + first)
    return ops.reshape(ops.convert(ones, type.dtype), (count, *type.shape))
