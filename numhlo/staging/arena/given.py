"""The caller's containers that go to the arena."""

from __future__ import annotations

import functools
from typing import Any

from numhlo.ir.effects import callback
from numhlo.staging.arena import crossing
from numhlo.staging.arena.crossing import Arena, Unfit
from numhlo.staging.arena.items import HOLDS
from numhlo.staging.arena.mappings import FACTORIES
from numhlo.staging.context import BARELY_USED, Staging, current_staging
from numhlo.staging.values.families import CLASSES, Handle
from numhlo.staging.values.outside import Outside
from numhlo.tracer.guards import AT_MOST, IS, Host
from numhlo.tracer.state import Capacity, refusal
from numhlo.tracer.terms import Term, applied, constant

_LOSSES = 3  # in a row, after which a function runs in Python


def _losses(staging: Staging) -> Capacity | None:
    experience = staging.experience
    return experience.capacities.setdefault(Arena, Capacity(0)) if experience.may_fall_back else None


def arena_term(staging: Staging) -> Term:
    return staging.guards.bind(applied(Arena, _losses(staging)), "the arena")


def import_container(outside: Outside, term: Term, example: Any) -> Handle:
    staging, label = current_staging(), outside.label(term)
    containers, option = staging.containers, crossing.option_of(example)
    if (losses := _losses(staging)) is not None:
        if losses.size >= _LOSSES:
            raise refusal(BARELY_USED, f"Compile the loop around these calls, or pass `{label}` as an array.")
        staging.guards.require(constant(losses).attribute("size"), AT_MOST, _LOSSES - 1)
    if not containers.rehearsal:
        containers.rehearsal = Arena()
        staging.final_checks.append(functools.partial(_require_apart, staging))
    family = containers.lessons.family(id(example), type(example), option, is_callers=True)
    try:
        containers.is_stale |= crossing.survey(containers.lessons, family, [example], set())
        if not all(x.option in FACTORIES or type(x.option) in (int, type(_losses)) for x in family.reached()):
            raise Unfit("a default that is made by neither a class such as `list` nor a function")
        handle = containers.rehearsal.take(family, example)
    except Unfit as unfit:
        cause = f"`{label}` is used in a way that depends on the data, and it holds {unfit}."
        raise refusal(cause, f"Such a container can hold {HOLDS}.") from None
    host = Host(applied(Arena.take, arena_term(staging), family, term), handle, f"the items of {label}")
    return Handle(family, staging.guards.input(host, (0, 2**63 - 1)))


def _require_apart(staging: Staging) -> None:
    """The program has a copy of these containers, so nothing else that it changes or reads may be part of them."""
    outside, containers = staging.outside, staging.containers
    others: list[tuple[Term, object]] = [(x.term, x.example) for x in outside.arrays if x.array.cell.was_written()]
    for imported in outside.imported.values():
        if type(original := outside.original_of(imported)) in CLASSES and not isinstance(imported, Handle):
            others.append((outside.terms[id(imported)], original))
    for term, example in others:
        if not containers.rehearsal.is_apart_from(example):
            raise refusal(f"`{outside.label(term)}` is also part of a container that changes with the data.")
    staging.guards.require(applied(Arena.is_apart_from, arena_term(staging), *(term for term, _ in others)), IS, True)
    calls = (x for x in staging.graph.walk() if x.op is callback and x.params["name"] not in ("print", "tqdm", "log"))
    if any(not getattr(node.params["function"], "draw", None) for node in calls):
        cause = "A call of Python might read or change a container of the caller's, of which the program has a copy."
        raise refusal(cause, "Pass an array, or make the call outside the compiled function.")


Outside.into_arena = staticmethod(import_container)
