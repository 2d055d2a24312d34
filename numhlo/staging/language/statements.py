"""Statements. Each ends as normal, `break`, `continue` or `return`, in the frame's status, or raises."""

from __future__ import annotations

import ast
import importlib
import sys
from collections.abc import Sequence

from numhlo.errors import Location, is_own_file
from numhlo.staging.arena import protocol
from numhlo.staging.context import current_staging
from numhlo.staging.control import loops
from numhlo.staging.control.branches import branch, split
from numhlo.staging.control.merging import NEVER
from numhlo.staging.language import attributes, calls, expressions, generators, handlers, operations, patterns
from numhlo.staging.models import builtins
from numhlo.staging.values.frames import BREAK, CONTINUE, NORMAL, RETURN, Frame
from numhlo.staging.values.objects import MISSING, ExceptionValue, Raised, raised, run_now
from numhlo.staging.values.structure import Staged
from numhlo.tracer.state import current_trace, refusal


def move_to(file: str, line: int, function: str) -> None:
    if not is_own_file(file):
        current_trace().location = Location(file, line, function)


def locate(frame: Frame, node: ast.stmt | ast.expr) -> None:
    move_to(frame.environment.file, node.lineno, frame.title)


def run_block(frame: Frame, block: Sequence[ast.stmt]) -> None:
    for index, statement in enumerate(block):
        if frame.status.value is not NORMAL:
            loops.when_normal(frame.status, lambda: run_branch(frame, block[index:], block[-1]))  # noqa: B023
            return
        locate(frame, statement)
        current_staging().statements += 1
        current_staging().require_short()
        _run(frame, statement)


def run_branch(frame: Frame, block: Sequence[ast.stmt], after: ast.stmt) -> None:
    """Run a block that ends in a merge, where only the variables read after the statement `after` matter."""
    run_block(frame, block)
    frame.forget_after(after)


def _run(frame: Frame, node: ast.stmt) -> None:
    evaluate = expressions.evaluate
    match node:
        case ast.Assign():
            value = evaluate(frame, node.value)
            for target in node.targets:
                expressions.assign(frame, target, value)
        case ast.AugAssign():
            _augment(frame, node)
        case ast.AnnAssign():
            if node.value:
                expressions.assign(frame, node.target, evaluate(frame, node.value))
        case ast.Expr(value=ast.Yield(value=item)):
            generators.hand_over(frame, item and evaluate(frame, item))
        case ast.Expr(value=ast.YieldFrom(value=items)):
            builtins.for_each(node, evaluate(frame, items), frame.status, lambda x: generators.hand_over(frame, x))
        case ast.Expr():
            evaluate(frame, node.value)
        case ast.If():
            condition = expressions.test(frame, node.test)
            branch(condition, lambda: run_branch(frame, node.body, node), lambda: run_branch(frame, node.orelse, node))
        case ast.For() | ast.While():
            _loop(frame, node)
        case ast.Return():
            frame.result.set(node.value and evaluate(frame, node.value))
            _jump(frame, node, RETURN)
        case ast.Break() | ast.Continue():
            _jump(frame, node, BREAK if isinstance(node, ast.Break) else CONTINUE)
        case ast.Assert():
            if __debug__ and current_trace().checks:
                branch(expressions.test(frame, node.test), lambda: None, lambda: _fail_assertion(frame, node))
        case ast.Raise():
            _raise(frame, node)
        case ast.Try():
            handlers.run_try(frame, node)
        case ast.With():
            handlers.run_with(frame, node, node.items)
        case ast.Match():
            patterns.run_match(frame, node)
        case ast.FunctionDef():
            decorators = [evaluate(frame, decorator) for decorator in node.decorator_list]
            function = expressions.make_function(frame, node)
            for decorator in reversed(decorators):
                function = calls.call(decorator, function)
            frame.slot(node.name).set(function)
        case ast.Delete():
            for target in node.targets:
                _delete(frame, target)
        case ast.Import() | ast.ImportFrom():
            _import(frame, node)
        case ast.Pass() | ast.Global() | ast.Nonlocal():
            pass
        case _:
            raise refusal(f"`{type(node).__name__}` statements cannot be compiled.")


def _jump(frame: Frame, node: ast.stmt, status: Staged) -> None:
    frame.forget_after(node)
    frame.status.set(status)


def _augment(frame: Frame, node: ast.AugAssign) -> None:
    def updated(old: Staged) -> Staged:
        value = expressions.evaluate(frame, node.value)
        locate(frame, node)
        if type(old) in protocol.NOTICED:
            protocol.noticed(old, node.target, NEVER)
        return expressions.apply_operator(node.op, old, value, in_place=True)

    target = node.target
    if isinstance(target, ast.Name):
        frame.slot(target.id).set(updated(expressions.read_name(frame, target.id)))
        return
    owner = expressions.evaluate(frame, target.value)
    if isinstance(target, ast.Attribute):
        old = attributes.get_attribute(owner, target.attr)
        new = updated(old)
        attributes.set_attribute(owner, target.attr, new)
        return
    key = expressions.evaluate(frame, target.slice)
    old = operations.get_item(owner, key)
    new = updated(old)
    is_view = new is old and hasattr(owner, "cell") and getattr(old, "cell", None) is owner.cell
    if not is_view:  # a view has already written through
        operations.set_item(owner, key, new)


def _loop(frame: Frame, node: ast.For | ast.While) -> None:
    def tidy() -> None:
        if frame.scope and frame.status.value is NORMAL:
            frame.forget(frame.scope.live_at_head[node])

    def body() -> None:
        run_block(frame, node.body)
        locate(frame, node)

    if isinstance(node, ast.While):
        loops.while_loop(node, frame.status, lambda: expressions.test(frame, node.test), body, tidy)
    else:

        def visit(item: Staged) -> None:
            expressions.assign(frame, node.target, item)
            body()
            tidy()

        iterable = expressions.evaluate(frame, node.iter)
        tidy()
        builtins.for_each(node, iterable, frame.status, visit)
    loops.finish(frame.status, (lambda: run_branch(frame, node.orelse, node)) if node.orelse else None)


def _fail_assertion(frame: Frame, node: ast.Assert) -> None:
    raise raised(AssertionError, *([expressions.evaluate(frame, node.msg)] if node.msg else []))


def _raise(frame: Frame, node: ast.Raise) -> None:
    def throw(value: Staged) -> None:
        value = calls.call(value) if isinstance(value, type) else value
        if not isinstance(value, ExceptionValue):
            raise calls.unsupported(value, "Raising")
        raise Raised(value, cause)

    if node.exc is None and not frame.handling:
        raise refusal("A bare `raise` outside an `except` block cannot be compiled.")
    value = expressions.evaluate(frame, node.exc) if node.exc else frame.handling[-1].exception()
    cause = MISSING if node.exc else frame.handling[-1].cause()
    if node.cause:
        cause = split(handlers.as_cause, expressions.evaluate(frame, node.cause))
    if current_staging().mapped_since or current_staging().open_rules:  # they pass on only an exception's arguments
        cause = MISSING
    locate(frame, node)
    split(throw, value)


def _delete(frame: Frame, target: ast.expr) -> None:
    match target:
        case ast.Name():
            expressions.read_name(frame, target.id)
            frame.slot(target.id).set(MISSING)
        case ast.Attribute():
            attributes.delete_attribute(expressions.evaluate(frame, target.value), target.attr)
        case ast.Subscript():
            operations.delete_item(expressions.evaluate(frame, target.value), expressions.evaluate(frame, target.slice))
        case ast.Tuple() | ast.List():
            for each in target.elts:
                _delete(frame, each)


def _import(frame: Frame, node: ast.Import | ast.ImportFrom) -> None:
    """A module that is not loaded yet is loaded now, while tracing."""
    for alias in node.names:
        if isinstance(node, ast.Import):
            module = run_now(importlib.import_module, alias.name)
            name = alias.asname or alias.name.partition(".")[0]
            frame.slot(name).set(module if alias.asname else sys.modules[name])
        else:
            module = run_now(
                __import__, node.module or "", frame.environment.globals.example, {}, [alias.name], node.level
            )
            if not hasattr(module, alias.name):
                raise raised(ImportError, f"cannot import name {alias.name!r} from {module.__name__!r}")
            frame.slot(alias.asname or alias.name).set(attributes.get_attribute(module, alias.name))
