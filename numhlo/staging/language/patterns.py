"""`match` statements."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Iterable, Sequence

from numhlo.staging.control.branches import branch, split
from numhlo.staging.language import attributes, calls, expressions, operations, statements
from numhlo.staging.models import dicts, lists
from numhlo.staging.scopes import assigned_names
from numhlo.staging.values.containers import DictValue, ListValue
from numhlo.staging.values.frames import Frame
from numhlo.staging.values.objects import MISSING, type_of
from numhlo.staging.values.structure import Staged
from numhlo.tracer.state import Slot, refusal

_CONTAINER = 1 << 5 | 1 << 6  # the flags of classes that match as sequences and as mappings
_MATCH_THEMSELVES = (bool, int, float, str, bytes, list, tuple, dict, set, frozenset)


def run_match(frame: Frame, node: ast.Match) -> None:
    subject = expressions.evaluate(frame, node.subject)

    def try_cases(cases: Sequence[ast.match_case]) -> None:
        if not cases:
            return
        case = cases[0]
        before = {slot: slot.get() for slot in map(frame.slot, sorted(assigned_names([case.pattern])))}
        matched = _matches(frame, case.pattern, subject)
        branch(matched, lambda: None, lambda: _restore(before))
        if guard := case.guard:
            matched = branch(matched, lambda: expressions.test(frame, guard), lambda: False)
        branch(matched, lambda: statements.run_branch(frame, case.body, node), lambda: try_cases(cases[1:]))

    try_cases(node.cases)


def _restore(before: dict[Slot, Staged]) -> None:
    """A pattern that fails binds nothing, even in the parts that matched."""
    for slot, value in before.items():
        slot.set(value)


def _all_match(frame: Frame, pairs: Iterable[tuple[ast.pattern, Staged]]) -> Staged:
    tests = (functools.partial(_matches, frame, pattern, value) for pattern, value in pairs)
    return operations.negation(operations.any_of(tests, False))


def _matches(frame: Frame, pattern: ast.pattern, subject: Staged) -> Staged:
    return split(lambda value: value is not MISSING and _match_one(frame, pattern, value), subject)


def _match_one(frame: Frame, pattern: ast.pattern, value: Staged) -> Staged:
    match pattern:
        case ast.MatchValue():
            return operations.truth(calls.call(operator.eq, value, expressions.evaluate(frame, pattern.value)))
        case ast.MatchSingleton():
            return operations.identical(value, pattern.value)
        case ast.MatchOr():
            return operations.any_of(functools.partial(_matches, frame, each, value) for each in pattern.patterns)
        case ast.MatchAs() | ast.MatchStar():
            inner = getattr(pattern, "pattern", None)
            matched = inner is None or _matches(frame, inner, value)
            if name := pattern.name:
                branch(matched, lambda: frame.slot(name).set(value))
            return matched
        case ast.MatchSequence() if isinstance(value, (tuple, ListValue)):
            return _match_sequence(frame, pattern.patterns, lists.fixed_items(value))
        case ast.MatchMapping(rest=None) if isinstance(value, DictValue):
            found = (value.slot(dicts.as_key(expressions.evaluate(frame, key))).get() for key in pattern.keys)
            return _all_match(frame, zip(pattern.patterns, found, strict=True))
        case ast.MatchClass():
            return _match_class(frame, pattern, value)
    is_other_container = type_of(value).__flags__ & _CONTAINER and not isinstance(value, (tuple, ListValue, DictValue))
    if is_other_container or getattr(pattern, "rest", None):
        raise refusal("This pattern cannot be compiled.")
    return False


def _match_sequence(frame: Frame, patterns: list[ast.pattern], items: tuple[Staged, ...]) -> Staged:
    star = next((i for i, each in enumerate(patterns) if isinstance(each, ast.MatchStar)), None)
    if star is not None and len(items) >= len(patterns) - 1:
        end = star + len(items) - len(patterns) + 1
        items = (*items[:star], ListValue(items[star:end]), *items[end:])
    return len(items) == len(patterns) and _all_match(frame, zip(patterns, items, strict=True))


def _match_class(frame: Frame, pattern: ast.MatchClass, value: Staged) -> Staged:
    cls = expressions.evaluate(frame, pattern.cls)
    if not calls.call(isinstance, value, cls):
        return False
    names = [*getattr(cls, "__match_args__", ())[: len(pattern.patterns)], *pattern.kwd_attrs]
    parts = [value] * (cls in _MATCH_THEMSELVES and len(pattern.patterns) == 1)
    parts += [attributes.find_attribute(value, name) for name in names]
    return _all_match(frame, zip([*pattern.patterns, *pattern.kwd_patterns], parts, strict=True))
