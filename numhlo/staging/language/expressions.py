"""Expressions, and assignment to targets."""

from __future__ import annotations

import ast
import builtins as python_builtins
import itertools
import operator
import re
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numhlo.errors import TraceError
from numhlo.staging.arena import methods, protocol, sequences
from numhlo.staging.context import current_staging
from numhlo.staging.control.branches import branch, split, substitute
from numhlo.staging.control.merging import narrow
from numhlo.staging.language import attributes, calls, iteration, operations, statements, text
from numhlo.staging.models import builtins, dicts
from numhlo.staging.source import FunctionNode
from numhlo.staging.values.containers import DictValue, ListValue
from numhlo.staging.values.families import SEQUENCES, Handle
from numhlo.staging.values.frames import NORMAL, Frame, Function
from numhlo.staging.values.objects import MISSING, UNBOUND, Choice, raised
from numhlo.staging.values.structure import Staged
from numhlo.tracer.state import DEAD, Slot, now, refusal
from numhlo.tracer.values import concrete

OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
    ast.Not: "not",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
}
_MADE: dict[type, type] = {ast.ListComp: list, ast.SetComp: set, ast.DictComp: dict}
_ADDERS: dict[type, str] = {list: "append", set: "add", dict: "__setitem__"}
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp

_INHERITED_NAME = re.compile(r"^`(collections\.abc\.[\w.]+|[\w.]+\.__call__)`")  # which the user never wrote


def apply_operator(op: ast.AST, *operands: Staged, in_place: bool = False) -> Staged:
    if isinstance(op, (ast.In, ast.NotIn, ast.Is, ast.IsNot)):
        membership = isinstance(op, (ast.In, ast.NotIn))
        found = operations.contains(*operands[::-1]) if membership else operations.identical(*operands)
        return operations.negation(found) if isinstance(op, (ast.NotIn, ast.IsNot)) else found
    return calls.call(getattr(operator, f"__{'i' * in_place}{OPERATORS[type(op)]}__"), *operands)


def evaluate(frame: Frame, node: ast.expr) -> Any:
    if type(node) is ast.Constant:
        return node.value
    if frame.is_own:
        return _evaluate(frame, node)
    staging, began = current_staging(), now()
    containers = staging.containers
    outer, containers.site = containers.site, (node, *staging.callers)
    try:
        value = _evaluate(frame, node)
        return protocol.noticed(value, node, began) if type(value) in protocol.NOTICED else value
    finally:
        containers.site = outer


def _evaluate(frame: Frame, node: ast.expr) -> Any:
    match node:
        case ast.Name() if hasattr(node, "may_be_unbound"):
            return substitute(frame.slot(node.id).get(), {MISSING: UNBOUND})
        case ast.Name():
            return read_name(frame, node.id)
        case ast.Attribute():
            owner = evaluate(frame, node.value)
            found = _fixed(frame, vars(owner), node.attr) if type(owner) is types.ModuleType else MISSING
            return attributes.get_attribute(owner, node.attr) if found is MISSING else found
        case ast.BinOp():
            return _binary(frame, node)
        case ast.UnaryOp():
            return apply_operator(node.op, evaluate(frame, node.operand))
        case ast.Subscript():
            container, key = evaluate(frame, node.value), evaluate(frame, node.slice)
            statements.locate(frame, node)
            return operations.get_item(container, key)
        case ast.Slice():
            return slice(*(part and evaluate(frame, part) for part in (node.lower, node.upper, node.step)))
        case ast.Call():
            return _call(frame, node)
        case ast.Compare():
            return _compare(frame, evaluate(frame, node.left), node.ops, node.comparators)
        case ast.BoolOp():
            return _short_circuit(frame, node.values, isinstance(node.op, ast.And))
        case ast.IfExp():
            return branch(
                test(frame, node.test), lambda: evaluate(frame, node.body), lambda: evaluate(frame, node.orelse)
            )
        case ast.Tuple():
            return _spread(frame, node.elts)
        case ast.List():
            return ListValue(_spread(frame, node.elts))
        case ast.Set():
            return protocol.call(set, (_spread(frame, node.elts),), {})
        case ast.Dict():
            return _dictionary(frame, node)
        case ast.NamedExpr():
            assign(frame, node.target, value := evaluate(frame, node.value))
            return value
        case ast.Lambda():
            return make_function(frame, node)
        case ast.JoinedStr():
            return text.formatted(text.join, *_spread(frame, node.values))
        case ast.FormattedValue():
            value = evaluate(frame, node.value)
            return text.formatted(
                text.format_field, value, node.conversion, evaluate(frame, node.format_spec) if node.format_spec else ""
            )
        case ast.GeneratorExp():
            return _generator(frame, node)
        case ast.ListComp() | ast.SetComp() | ast.DictComp():
            return _comprehension(frame, node)
    raise refusal(f"`{type(node).__name__}` expressions cannot be compiled.")


def test(frame: Frame, node: ast.expr) -> Staged:
    """The truth of an expression. Unlike its value, that has one type."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return operations.negation(test(frame, node.operand))
    if isinstance(node, ast.BoolOp):
        stops_on = isinstance(node.op, ast.Or)
        stopped = operations.any_of((lambda each=each: test(frame, each) for each in node.values), stops_on)  # type: ignore[misc]
        return stopped if stops_on else operations.negation(stopped)
    return operations.truth(evaluate(frame, node))


def _fixed(frame: Frame, namespace: dict[str, Any], name: str) -> Any:
    """The code that numhlo's own code calls needs no guards, which keeps a training step's launch short."""
    return current_staging().outside.fixed(namespace[name]) if frame.is_own and name in namespace else MISSING


def read_name(frame: Frame, name: str) -> Any:
    slot = frame.find(name)

    def absent() -> Staged:
        if name in frame.variables:
            raise raised(
                UnboundLocalError, f"cannot access local variable '{name}' where it is not associated with a value"
            )
        raise raised(NameError, f"name '{name}' is not defined")

    if slot is None:
        names = frame.environment.globals.example
        if (found := _fixed(frame, names if name in names else vars(python_builtins), name)) is not MISSING:
            return found
        return attributes.or_else(frame.slot(name).get(), lambda: attributes.or_else(attributes.builtin(name), absent))
    value = narrow(slot.get())
    if value is DEAD:
        raise refusal(f"`{name}` is read on a path that cannot be reached.")
    return attributes.or_else(value, absent) if value is MISSING or type(value) is Choice else value


def _binary(frame: Frame, node: ast.BinOp) -> Staged:
    chain = [node]  # a long sum nests to the left, deeper than recursion may go
    while isinstance(chain[-1].left, ast.BinOp):
        chain.append(chain[-1].left)
    value = evaluate(frame, chain[-1].left)
    for link in reversed(chain):
        right = evaluate(frame, link.right)
        statements.locate(frame, link)
        value = apply_operator(link.op, value, right)
    return value


def _spread(frame: Frame, nodes: Sequence[ast.expr]) -> tuple[Any, ...]:
    items: list[Any] = []
    for node in nodes:
        items += (
            iteration.items_of(evaluate(frame, node.value))
            if isinstance(node, ast.Starred)
            else [evaluate(frame, node)]
        )
    return tuple(items)


def _call(frame: Frame, node: ast.Call) -> Staged:
    function, args, kwargs = evaluate(frame, node.func), _spread(frame, node.args), {}
    for keyword in node.keywords:
        value = evaluate(frame, keyword.value)
        for name, item in [(keyword.arg, value)] if keyword.arg else dicts.pairs(value):
            if name in kwargs:
                raise raised(TypeError, f"got multiple values for keyword argument '{name}'")
            kwargs[name] = item
    if function is super and not args:
        args = read_name(frame, "__class__"), frame.receiver
    statements.locate(frame, node)
    try:
        return protocol.call(function, args, kwargs)
    except TraceError as error:
        if error.stack[-1:] and error.stack[-1].line == node.lineno:
            error.cause = _INHERITED_NAME.sub(lambda _: f"`{ast.unparse(node.func)}`", error.cause)
        raise


def _compare(frame: Frame, left: Staged, ops: Sequence[ast.cmpop], rest: Sequence[ast.expr]) -> Staged:
    right = evaluate(frame, rest[0])
    result = apply_operator(ops[0], left, right)
    if len(ops) == 1:
        return result
    return branch(operations.truth(result), lambda: _compare(frame, right, ops[1:], rest[1:]), lambda: result)


def _short_circuit(frame: Frame, nodes: Sequence[ast.expr], goes_on: bool) -> Staged:
    value = evaluate(frame, nodes[0])
    if len(nodes) == 1:
        return value
    sides = [lambda: _short_circuit(frame, nodes[1:], goes_on), lambda: value]
    return branch(operations.truth(value), *(sides if goes_on else sides[::-1]))


def _dictionary(frame: Frame, node: ast.Dict) -> Staged:
    if node.keys and not frame.is_own and protocol.is_wanted():
        made = methods.new(dict)
        for key, value in zip(node.keys, node.values, strict=True):
            given = evaluate(frame, value) if key is None else (_spread(frame, (key, value)),)
            calls.call(attributes.get_attribute(made, "update"), given)
        return made
    pairs: dict[Any, Any] = {}
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            pairs.update(dicts.pairs(evaluate(frame, value)))
        else:
            constant = dicts.as_key(evaluate(frame, key))
            pairs[constant] = evaluate(frame, value)
    return DictValue.of(pairs)


def make_function(frame: Frame, node: FunctionNode) -> Function:
    parameters = node.args
    positional = [*parameters.posonlyargs, *parameters.args]
    optional = positional[len(positional) - len(parameters.defaults) :] + parameters.kwonlyargs
    given = zip(optional, [*parameters.defaults, *parameters.kw_defaults], strict=True)
    defaults = {parameter.arg: evaluate(frame, default) for parameter, default in given if default}

    def default(name: str) -> Any:
        return dict(zip(defaults, made.held.value, strict=True)).get(name, MISSING)

    made: Function = Function(
        getattr(node, "name", "<lambda>"), lambda: node, frame.inner(), default, tuple(defaults.values())
    )
    return made


def _comprehension_frame(frame: Frame, node: Comprehension) -> Frame:
    targets = (each for generator in node.generators for each in ast.walk(generator.target))
    inner = Frame(frame.title, frame.inner(), {each.id for each in targets if isinstance(each, ast.Name)})
    inner.receiver = frame.receiver
    return inner


def _comprehension(frame: Frame, node: ast.ListComp | ast.SetComp | ast.DictComp) -> Staged:
    inner, cls = _comprehension_frame(frame, node), _MADE[type(node)]
    is_promoted = not frame.is_own and protocol.is_wanted()
    collected = methods.new(cls) if is_promoted else ListValue(())
    if not is_promoted and not frame.is_own:
        containers = current_staging().containers
        containers.sites[id(collected.contents)] = collected, containers.site

    def collect() -> None:
        parts = _spread(inner, (node.key, node.value) if isinstance(node, ast.DictComp) else [node.elt])
        if is_promoted:
            calls.call(attributes.get_attribute(collected, _ADDERS[cls]), *parts)
        else:
            calls.call(list.append, collected, parts if cls is dict else parts[0])

    visit_all(inner, node.generators, evaluate(frame, node.generators[0].iter), Slot(NORMAL, now()), collect)
    return collected if is_promoted or cls is list else calls.call(cls, collected)


def visit_all(
    frame: Frame, clauses: Sequence[ast.comprehension], iterable: Staged, status: Slot, visit: Callable[[], None]
) -> None:
    """Run the loops and filters of a comprehension."""
    clause = clauses[0]

    def filtered(conditions: Sequence[ast.expr]) -> None:
        if conditions:
            branch(test(frame, conditions[0]), lambda: filtered(conditions[1:]))
        elif len(clauses) > 1:
            visit_all(frame, clauses[1:], evaluate(frame, clauses[1].iter), status, visit)
        else:
            visit()

    def each(item: Staged) -> None:
        assign(frame, clause.target, item)
        filtered(clause.ifs)

    builtins.for_each(clause, iterable, status, each)


def _generator(frame: Frame, node: ast.GeneratorExp) -> iteration.IteratorValue:
    inner = _comprehension_frame(frame, node)
    first = evaluate(frame, node.generators[0].iter)
    if not isinstance(first, iteration.GeneratorValue):
        first = iteration.IteratorValue(iteration.source_of(first))

    def pull(clauses: Sequence[ast.comprehension], iterable: Staged) -> Iterator[Staged]:
        for item in iteration.one_by_one(iteration.source_of(iterable)):
            assign(inner, clauses[0].target, item)
            if all(concrete(test(inner, condition), "This filter") for condition in clauses[0].ifs):
                yield from (
                    pull(clauses[1:], evaluate(inner, clauses[1].iter)) if clauses[1:] else [evaluate(inner, node.elt)]
                )

    def push(status: Slot, visit: Callable[[Staged], None]) -> None:
        visit_all(inner, node.generators, first, status, lambda: visit(evaluate(inner, node.elt)))

    return iteration.IteratorValue(pull(node.generators, first), push)


def assign(frame: Frame, target: ast.expr, value: Staged) -> None:
    match target:
        case ast.Name():
            frame.slot(target.id).set(value)
        case ast.Attribute():
            attributes.set_attribute(evaluate(frame, target.value), target.attr, value)
        case ast.Subscript():
            container, key = evaluate(frame, target.value), evaluate(frame, target.slice)
            statements.locate(frame, target)
            operations.set_item(container, key, value)
        case ast.Tuple() | ast.List():
            taken = split(lambda x: _taken(x, target.elts), value)
            items = split(lambda x: _unpacked(x, target.elts), taken)
            for each, item in zip(target.elts, items, strict=True):
                assign(frame, each.value if isinstance(each, ast.Starred) else each, item)


def _taken(value: Staged, targets: Sequence[ast.expr]) -> Staged:
    """The items that unpacking takes. One too many is enough for the error, and an iterator keeps the rest."""
    has_star = any(isinstance(each, ast.Starred) for each in targets)
    if isinstance(value, Handle) and value.tag.cls in SEQUENCES and not has_star:
        return sequences.first_items(value, len(targets))
    if not isinstance(value, iteration.IteratorValue) or has_star:
        return calls.call(tuple, value)
    if not isinstance(value, iteration.GeneratorValue):
        return tuple(itertools.islice(iteration.one_by_one(value.take(), may_stop_early=True), len(targets) + 1))
    if len(items := iteration.items_of(value)) > len(targets) + 1:
        raise refusal("This generator yields more items than are unpacked from it.")
    return items


def _unpacked(items: tuple[Staged, ...], targets: Sequence[ast.expr]) -> tuple[Any, ...]:
    star = next((i for i, each in enumerate(targets) if isinstance(each, ast.Starred)), None)
    needed = len(targets) - (star is not None)
    if len(items) < needed:
        raise raised(ValueError, f"not enough values to unpack (expected {needed}, got {len(items)})")
    if star is None and len(items) > needed:
        raise raised(ValueError, f"too many values to unpack (expected {needed})")
    if star is None:
        return items
    end = star + len(items) - needed
    return (*items[:star], ListValue(items[star:end]), *items[end:])
