"""Guards: what a program assumes of a call, as data. The launcher, export and the diagnostics all read it."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from numhlo.ir import Region, Type, Value
from numhlo.ir.dtypes import BOOL, COMPLEX128, FLOAT64, INT64
from numhlo.tracer.terms import ROOTS, Term, applied, as_term, constant, count_objects, is_literal

PYTHON_DTYPES: dict[type, np.dtype] = {bool: BOOL, int: INT64, float: FLOAT64, complex: COMPLEX128}
PYTHON_TYPES = {dtype: kind for kind, dtype in PYTHON_DTYPES.items()}
INT64_RANGE = (-(2**63), 2**63 - 1)
SMALL_INTEGER = 2**40
_INTEGER_CLASSES = ((0, SMALL_INTEGER), (-SMALL_INTEGER, SMALL_INTEGER), INT64_RANGE)
_LABEL_LIMIT = 40
_DESCRIBED_DEPTH = 4

Call = tuple[object, tuple[object, ...], dict[str, object]]  # a function with its arguments: the values of the roots


class Relation(enum.Enum):
    IS = "{} is {}", operator.is_
    IS_NOT = "{} is not {}", operator.is_not
    EQUALS = "{} == {}", operator.eq
    AT_LEAST = "{} >= {}", operator.ge
    AT_MOST = "{} <= {}", operator.le
    LACKS = "{1} not in {0}", lambda container, key: key not in container

    def __init__(self, notation: str, test: Callable[..., object]) -> None:
        self.notation, self.test = notation, test


IS, IS_NOT, EQUALS, AT_LEAST, AT_MOST, LACKS = Relation


class Guard(NamedTuple):
    """Holds if `subject` has this relation to `expected`, or else if the slower test `otherwise` holds."""

    subject: Term
    relation: Relation
    expected: Term
    otherwise: Guard | None = None

    def spelled(self, word: Callable[[Term], str]) -> str:
        return self.relation.notation.format(word(self.subject), word(self.expected))


def guard(subject: Term, relation: Relation, expected: object, otherwise: Guard | None = None) -> Guard:
    return Guard(subject, relation, as_term(expected), otherwise)


class Host(NamedTuple):
    """A number or other value that Python computes before the launch. `example` is that of the call being traced."""

    term: Term
    example: Any
    label: str

    @staticmethod
    def of(function: Callable, operands: Collection[object], example: object) -> Host:
        labels = {x.term: x.label for x in operands if isinstance(x, Host)}
        term = applied(function, *(x.term if isinstance(x, Host) else x for x in operands))
        text = term.spelled(lambda x: labels.get(x) or _shown(x.value))
        return Host(term, example, text if len(text) <= _LABEL_LIMIT else text[: _LABEL_LIMIT - 3] + "...")


def _shown(value: object) -> str:
    return "globals()" if type(value) is dict else getattr(value, "__name__", None) or str(value)[:_LABEL_LIMIT]


class Checks:
    """The steps before a launch, in order: terms to compute and guards to test. An exception counts as a failure."""

    def __init__(self, steps: Collection[Term | Guard] = (), labels: dict[Term, str] | None = None) -> None:
        self.steps = dict(zip(steps, range(len(steps)), strict=True))  # each with its position
        self.labels = labels or {}  # the user's names for terms

    def bind(self, term: Term, label: str = "") -> Term:
        """Compute `term` at this point, once."""
        pending = [term]  # An unrolled loop makes a chain that is too long for recursion.
        while pending:
            if unbound := [x for x in pending[-1].operands if x.function and x not in self.steps]:
                pending += unbound
            else:
                self.steps.setdefault(pending.pop(), len(self.steps))
        if term not in self.labels:
            self.labels[term] = label or self.describe(term)
        return term

    def require(self, subject: Term, relation: Relation, expected: object, otherwise: Guard | None = None) -> None:
        self.steps.setdefault(guard(subject, relation, expected, otherwise), len(self.steps))

    def require_type(self, term: Term, example: object) -> None:
        self.require(applied(type, term), IS, type(example))

    def require_distinct(self, terms: Collection[Term]) -> None:
        if len(terms) > 1:
            self.require(applied(count_objects, *terms), EQUALS, len(terms))

    def guards(self) -> Iterator[Guard]:
        return (step for step in self.steps if type(step) is Guard)

    def inspected(self, *functions: Callable) -> set[Term]:
        """The terms that some step applies one of these functions to. An object stands for its `__dict__`."""
        terms = (step.subject if isinstance(step, Guard) else step for step in self.steps)
        found = (term.operands[0] for term in terms if term.function in functions)
        return {term.operands[0] if term.attribute_name == "__dict__" else term for term in found}

    def describe(self, term: Term, depth: int = _DESCRIBED_DEPTH) -> str:
        if term in self.labels:
            return self.labels[term]
        if term.function is None:
            return repr(term.value) if is_literal(term.value) and term not in ROOTS else _shown(term.value)
        return term.spelled(lambda operand: self.describe(operand, depth - 1)) if depth else "..."

    def failures(self, call: Call) -> Iterator[tuple[Term | Guard, dict[Term, object]]]:
        """The steps that a call fails, each with the values of the terms so far."""
        values: dict[Term, object] = dict(zip(ROOTS, call, strict=True))
        failed: set[Term] = set()

        def value(term: Term) -> object:
            if term in failed:
                raise LookupError
            if term not in values:
                values[term] = term.function(*map(value, term.operands)) if term.function else term.value
            return values[term]

        def holds(step: Guard) -> bool:
            passes = step.relation.test(value(step.subject), value(step.expected))
            return bool(passes) or (step.otherwise is not None and holds(step.otherwise))

        for step in self.steps:
            try:
                passes = holds(step) if isinstance(step, Guard) else value(step) is values[step]
            except Exception:
                passes = False
                failed.update([step] if isinstance(step, Term) else [])
            if not passes:
                yield step, values


class Guards(Checks):
    """The checks of a trace, and the parameters of its graph that receive numbers from them."""

    def __init__(self, graph: Region) -> None:
        super().__init__()
        self.graph = graph
        self.scalar_inputs: dict[Value, Host] = {}
        self.pinned: set[Term] = set()  # The program is specialised on their values.
        self._inputs: dict[Term, Value] = {}

    def input(self, host: Host, interval: tuple[int, int] | None = None) -> Value:
        """The graph parameter that receives a scalar."""
        term, kind = self.bind(host.term, host.label), type(host.example)
        if term not in self._inputs:
            self.require_type(term, host.example)
            param = self.graph.add_param(Type((), PYTHON_DTYPES.get(kind) or np.dtype(kind)), host.label)
            self._inputs[term], self.scalar_inputs[param] = param, host
            if kind is int:  # The sign and rough size of an int prove many checks needless.
                param.interval = low, high = interval or next(
                    x for x in _INTEGER_CLASSES if x[0] <= host.example <= x[1]
                )
                self.require(term, AT_LEAST, low)
                self.require(term, AT_MOST, high)
        return self._inputs[term]

    def pin(self, host: Host) -> Any:
        """Specialise the program on a value."""
        term, example = self.bind(host.term, host.label), host.example
        if term not in self.pinned:
            self.pinned.add(term)
            self.require_type(term, example)
            if isinstance(example, (float, complex, np.inexact)):  # Equality is blind to NaN and the sign of zero.
                self.require(applied(repr, term), EQUALS, repr(example))
            else:
                self.require(term, EQUALS, example)
        return example

    def watch(self, owner: object, attribute: str) -> None:
        """Assume that an attribute of one of numhlo's own objects stays as it is."""
        self.require(constant(owner).attribute(attribute), EQUALS, getattr(owner, attribute))
