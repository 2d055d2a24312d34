"""Traces calls of functions that have a derivative rule, or are to be recomputed. In plain Python they just run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from numhlo.api.transforming.common import current_status
from numhlo.api.transforming.templates import fill, like, map_tree, matched, take_apart
from numhlo.api.transforming.variables import VariedArguments, slots_of
from numhlo.ir import Primitive, Region, Type, Value, dtypes, marks, ops
from numhlo.staging.context import current_staging
from numhlo.staging.control.branches import Side
from numhlo.staging.language import calls, iteration
from numhlo.staging.models import dicts
from numhlo.staging.values.containers import ListValue
from numhlo.staging.values.frames import Function
from numhlo.staging.values.objects import models, type_of
from numhlo.staging.values.structure import Staged
from numhlo.tracer.state import Slot, now, refusal
from numhlo.tracer.values import TracedArray, TracedScalar, concrete
from numhlo.transforms import custom
from numhlo.transforms.editing import Bookmark, new_variable


def call_with_vjp(fun: Any, rules: Staged, nondiff_argnums: object, args: Any, kwargs: Any) -> Staged:
    return fun(*args, **kwargs)


def call_with_jvp(fun: Any, rules: Staged, nondiff_argnums: object, args: Any, kwargs: Any) -> Staged:
    return fun(*args, **kwargs)


def call_recomputed(f: Any, args: Any, kwargs: Any) -> Staged:
    return f(*args, **kwargs)


class _RuleCall:
    def __init__(self, kind: Primitive, fun: Staged, nondiff_argnums: object, args: tuple[Any, ...]) -> None:
        self.kind, self.name = kind, fun.title if isinstance(fun, Function) else type_of(fun).__name__
        constant = sorted(concrete(nondiff_argnums, "`nondiff_argnums`"))
        self.positions = [position for position in range(len(args)) if position not in constant]
        self.constants = [args[position] for position in constant]
        self.arguments = VariedArguments(args, self.positions, tied=False)

    def pair(self, result: Staged, parts: str) -> tuple[Any, ...]:
        if not isinstance(result, (tuple, ListValue)) or len(items := iteration.items_of(result)) != 2:
            raise refusal(f"The `{self.kind.name}` rule of `{self.name}` must return a pair.", f"Return {parts}.")
        return items

    def with_vjp(self, forward: Staged, backward: Staged) -> Staged:
        start = Bookmark()
        with self.arguments.written_back():
            result, residuals = self.pair(calls.call(forward, *self.arguments.copies), "(result, residuals)")
        template, outputs = take_apart(result, keep_others=True)
        nodes = start.since()

        def pull(cotangents: Sequence[Value]) -> list[Value]:
            found = calls.call(backward, *self.constants, residuals, fill(template, cotangents, lambda _: None))
            what = f"What the backward rule of `{self.name}` returns"
            return matched(self.arguments.template, found, what, summed=True)

        rule = _as_region([output.type for output in outputs], [x.type for x in self.arguments.values], pull)
        return fill(template, custom.attach_rule(self.kind, self.name, nodes, self.arguments.values, outputs, rule))

    def with_jvp(self, jvp: Staged) -> Staged:
        """The rule runs on zero tangents to give the result. What it does with the tangents is then set apart."""
        arguments = self.arguments
        tangents = [new_variable(ops.zeros(value.type)) for value in arguments.values]
        primals, start = tuple(arguments.copies[position] for position in self.positions), Bookmark()
        with arguments.written_back():
            found = calls.call(jvp, *self.constants, primals, fill(arguments.template, tangents))
            result, tangent = self.pair(found, "(result, tangent)")
        template, outputs = take_apart(result, keep_others=True)
        changes = matched(template, tangent, f"The tangent that the rule of `{self.name}` returns")
        nodes = start.since()
        rule = custom.tangent_part(nodes, tangents, changes, [part.type for part in current_status()])
        return fill(template, custom.attach_rule(self.kind, self.name, nodes, arguments.values, outputs, rule))


def _as_region(inputs: Sequence[Type], outputs: Sequence[Type], run: Callable[..., list[Value]]) -> Region:
    """Trace a rule that runs later, with the status that it then meets."""
    staging, region, since = current_staging(), Region(), now()
    slots = [staging.error, staging.error_detail]

    def traced() -> list[Value]:
        for slot in slots:
            staging.store(slot, region.add_param(slot.value.type))
        return run([region.add_param(type) for type in inputs])

    side = Side(traced, region)
    if any(slot not in (*slots, staging.error_args) for slot in side.changed(since)):
        raise refusal("A backward rule writes to its residuals or to outside state.", "Have it make new values.")
    with staging.inside(region):
        found: Any = map(ops.zeros, outputs) if side.raises else side.result
        region.results = [*map(side.value_of, slots), *found]
    return region


@contextmanager
def _within_rule(key: Staged) -> Iterator[None]:
    rules = current_staging().open_rules
    rules.append(key)
    try:
        yield
    finally:
        rules.pop()


def _model(kind: Primitive, trace: Callable[..., Staged]) -> Callable[..., Staged]:
    def call(fun: Any, rules: tuple[Staged, ...], nondiff_argnums: object, args: tuple[Any, ...], kwargs: Any) -> Any:
        staging, keywords = current_staging(), dict(dicts.pairs(kwargs))
        key = fun.syntax() if isinstance(fun, Function) and staging.derivative_order else fun
        # A rule may call its own function. Each enclosing derivative needs one level of that, and no more.
        if staging.open_rules.count(key) >= staging.derivative_order:
            return calls.call(fun, *args, **keywords)
        if keywords:
            raise refusal(f"A `{kind.name}` function is differentiated with keywords.", "Pass them by position.")
        rule_call = _RuleCall(kind, fun, nondiff_argnums, args)
        if not rules:
            raise refusal(f"`{rule_call.name}` has no rule yet.", f"Give it one with `def{kind.name[-3:]}`.")
        with _within_rule(key):
            return trace(rule_call, *rules)

    return call


models(call_with_vjp)(_model(marks.custom_vjp, _RuleCall.with_vjp))
models(call_with_jvp)(_model(marks.custom_jvp, _RuleCall.with_jvp))


@models(call_recomputed)
def _call_recomputed(f: Any, args: tuple[Any, ...], kwargs: Any) -> Staged:
    staging, start, since = current_staging(), Bookmark(), now()
    with staging.recording() as written:
        result = calls.call(f, *args, **dict(dicts.pairs(kwargs)))
    if not staging.derivative_order:
        return result
    slots: list[Slot] = [slot for slot in written if slot.born < since]
    map_tree(lambda leaf: slots.extend(slots_of(leaf)) if isinstance(leaf, TracedArray) else None, result)
    nodes = start.since()
    made = {output for node in nodes for output in node.outputs if dtypes.is_inexact(output.dtype)}
    slots = [slot for slot in dict.fromkeys(slots) if isinstance(slot.value, Value) and slot.value in made]
    values = [value for value in dict.fromkeys([*(x.value for x in slots), *_scalars_in(result)]) if value in made]
    marked = dict(zip(values, custom.mark_for_recomputation(nodes, values) if values else (), strict=True))
    for slot in slots:
        staging.store(slot, marked[slot.value])
    return _with_scalars(result, marked)


def _scalars_in(result: Staged) -> list[Value]:
    if isinstance(result, tuple):
        return [value for item in result for value in _scalars_in(item)]
    return [result.value] if isinstance(result, TracedScalar) and result.host is None else []


def _with_scalars(result: Staged, new: dict[Value, Value]) -> Staged:
    if isinstance(result, tuple):
        return tuple.__new__(type(result), [_with_scalars(item, new) for item in result])
    return next((like(result, new[value]) for value in _scalars_in(result) if value in new), result)
