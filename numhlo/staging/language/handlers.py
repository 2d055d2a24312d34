"""`try` and `with`. A handler is a branch on the error code, in which cancelled writes give way to the old values."""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numhlo.ir import Value, ops
from numhlo.staging.context import current_staging
from numhlo.staging.control import loops
from numhlo.staging.control.branches import branch, record_error, split
from numhlo.staging.control.merging import committed
from numhlo.staging.language import attributes, calls, expressions, operations, statements, text
from numhlo.staging.values.frames import NORMAL, Frame
from numhlo.staging.values.objects import (
    MISSING,
    Choice,
    ExceptionValue,
    Raised,
    RaisedInPython,
    Reason,
    Record,
    Unsupported,
    models,
    run_now,
)
from numhlo.staging.values.structure import Staged
from numhlo.tracer.state import ErrorSite, Pending, refusal
from numhlo.tracer.terms import constant
from numhlo.tracer.values import TracedScalar

_TRACEBACK = Unsupported(Reason("A traceback cannot be looked at in compiled code.", constant(None)))
_FROM_PYTHON = "An exception from a call to Python cannot be looked at or kept in compiled code."


class Caught(NamedTuple):
    """Functions that give an exception which is being handled, and its cause."""

    exception: Callable[[], Any]
    cause: Callable[[], Any]


def as_cause(value: Staged) -> Staged:
    """Of `raise ... from value`. What a callback raised is the latest exception that its run has seen."""
    if isinstance(value, Unsupported) and value.tag.cause == _FROM_PYTHON:
        return RaisedInPython(Reason(_FROM_PYTHON))
    return calls.call(value) if isinstance(value, type) else value


def _classes(handled: Staged) -> list[Any]:
    return [cls for each in handled for cls in _classes(each)] if isinstance(handled, (tuple, list)) else [handled]


class Attempt:
    """Runs a block, and then tells which errors came from it."""

    def __init__(self, frame: Frame, block: Callable[[], None], handled: Sequence[Any] = ()) -> None:
        self.frame, self.trace = frame, current_staging()
        outer = self.trace.handled
        self.trace.handled, self.trace.attempts = [*outer, *reversed(_classes(handled))], self.trace.attempts + 1
        first, location, callers = len(self.trace.sites), self.trace.location, len(self.trace.callers)
        self.always_raises = False
        advanced = len(self.trace.advanced_in_doubt)
        try:
            block()
        except Raised as error:
            record_error(error)
            self.always_raises = True
        finally:
            self.trace.handled, self.trace.attempts = outer, self.trace.attempts - 1
        self.trace.location, self.trace.callers[callers:] = location, []
        self._advanced = self.trace.advanced_in_doubt[advanced:]
        self.code, self.detail = self.trace.error.value, self.trace.error_detail.value
        numbered = list(enumerate(self.trace.sites, 1))[first:]
        self.sites = {code: site for code, site in numbered if not site.beyond_program}

    def raised(self, classes: Staged = BaseException) -> Value:
        codes = [code for code, site in self.sites.items() if run_now(issubclass, site.type, classes)]
        return functools.reduce(ops.or_, [ops.eq(self.code, code) for code in codes], ops.constant(False))

    def catch(self, classes: Any = BaseException) -> Caught:
        """Go on from the state at the error."""
        trace = self.trace
        for slot in dict.fromkeys(slot for log in trace.logs for slot in log if type(slot.value) is Pending):
            trace.store(slot, committed(slot.value, slot))
        args, cause = trace.error_args.value, trace.error_cause.value
        trace.store(trace.error, trace.no_error)
        trace.store(self.frame.status, NORMAL)

        def exception(site: ErrorSite) -> Any:
            if site.from_python:
                return Unsupported(Reason(_FROM_PYTHON))
            if site.args is None:
                return split(lambda parts: ExceptionValue(site.type, *parts), args)
            if site.formatted:
                return ExceptionValue(site.type, text.formatted(str.format, *site.args, TracedScalar(self.detail, int)))
            return ExceptionValue(site.type, *site.args)

        matching = {code: site for code, site in self.sites.items() if issubclass(site.type, classes)}

        def of_the_site(part: Callable[[ErrorSite], Staged]) -> Staged:
            return committed(Choice([(ops.eq(self.code, code), part(site)) for code, site in matching.items()]))

        def its_cause() -> Staged:
            if not any(site.has_cause for site in matching.values()):
                return MISSING
            return of_the_site(lambda site: cause if site.has_cause else None)

        return Caught(lambda: of_the_site(exception), its_cause)

    def doubt_iterators(self) -> None:
        """For a path that goes on after the error: items that were taken past it cannot be put back."""
        for iterator in self._advanced:
            iterator.overrun = True

    def swallow(self) -> None:
        self.catch()
        self.doubt_iterators()

    def go_on(self, then: Callable[[], Staged] = lambda: None) -> None:
        """The path on which nothing was caught."""
        if self.always_raises:
            raise Raised(None)
        then()

    def rethrow(self) -> None:
        self.trace.store(self.trace.error_detail, self.detail)
        self.trace.store(self.trace.error, ops.select(self.trace.ok(), self.code, self.trace.error.value))
        raise Raised(None)


def run_try(frame: Frame, node: ast.Try) -> None:
    def handled() -> None:
        try:
            named = [expressions.evaluate(frame, each.type) for each in node.handlers if each.type]
        except Raised:  # Python would not look until there is an error
            raise refusal("An `except` clause here names a class that does not exist.", "Import it.") from None
        attempt = Attempt(frame, lambda: statements.run_block(frame, node.body), named)
        _dispatch(frame, attempt, node, node.handlers)

    if node.finalbody:
        _finally(frame, handled, lambda: statements.run_block(frame, node.finalbody))
    else:
        handled()


def _dispatch(frame: Frame, attempt: Attempt, node: ast.Try, remaining: Sequence[ast.ExceptHandler]) -> None:
    if not remaining or not attempt.sites:
        attempt.go_on(lambda: statements.run_block(frame, node.orelse))
        return
    handler = remaining[0]
    classes = expressions.evaluate(frame, handler.type) if handler.type else BaseException

    def handle() -> None:
        frame.handling.append(attempt.catch(classes))
        attempt.doubt_iterators()
        try:
            if handler.name:
                frame.slot(handler.name).set(frame.handling[-1].exception())
            statements.run_block(frame, handler.body)
        finally:
            frame.handling.pop()
        if handler.name:
            frame.slot(handler.name).set(MISSING)

    branch(attempt.raised(classes), handle, lambda: _dispatch(frame, attempt, node, remaining[1:]))


def _finally(frame: Frame, block: Callable[[], None], cleanup: Callable[[], None], on_error: Any = None) -> None:
    attempt = Attempt(frame, block)

    def after_error() -> None:
        exception = attempt.catch().exception
        if on_error:
            branch(operations.truth(on_error(exception())), attempt.doubt_iterators, attempt.rethrow)
        else:
            cleanup()
            loops.when_normal(frame.status, attempt.rethrow)

    def after_success() -> None:
        status = frame.status.value
        frame.status.set(NORMAL)
        cleanup()
        loops.when_normal(frame.status, lambda: frame.status.set(status))

    branch(attempt.raised(), after_error, lambda: attempt.go_on(after_success))


class Passive(Record):
    """A context manager that does nothing to a compiled block but swallow the exception classes in its tag."""


@models(np.errstate)
def _errstate(**modes: Staged) -> Passive:
    if not set(modes.values()) <= {"ignore", "warn"}:
        raise refusal("Compiled code raises no floating-point errors, so `np.errstate` may only ignore or warn.")
    return Passive(())


models(contextlib.suppress)(lambda *classes: Passive(classes))
models(contextlib.nullcontext)(lambda enter_result=None: Passive((), enter_result))


def _class_of(exception: Any) -> Staged:
    return exception if isinstance(exception, Unsupported) else exception.tag


def run_with(frame: Frame, node: ast.With, items: Sequence[ast.withitem]) -> None:
    if not items:
        statements.run_block(frame, node.body)
        return
    manager = expressions.evaluate(frame, items[0].context_expr)

    def block(entered: Staged) -> None:
        if items[0].optional_vars:
            expressions.assign(frame, items[0].optional_vars, entered)
        run_with(frame, node, items[1:])

    if isinstance(manager, Passive):
        attempt = Attempt(frame, lambda: block(manager.parts[0] if manager.parts else None), manager.tag)
        branch(attempt.raised(manager.tag), attempt.swallow, attempt.go_on)
        return
    enter, leave = (attributes.get_attribute(manager, name) for name in ("__enter__", "__exit__"))
    entered = calls.call(enter)
    _finally(
        frame,
        lambda: block(entered),
        lambda: calls.call(leave, None, None, None),
        lambda exception: calls.call(leave, split(_class_of, exception), exception, _TRACEBACK),
    )
