"""Renders guards as Python source, and makes a launcher of that and a body."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from numhlo.tracer.guards import Checks, Guard
from numhlo.tracer.state import Marker
from numhlo.tracer.terms import ROOTS, Term, is_literal

MISS = Marker("MISS")  # The guards do not hold for this call.
Launch = Callable[[object, tuple[object, ...], dict[str, object]], Any]


class Launcher(NamedTuple):
    launch: Launch
    checks: Checks


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


class Script:
    """The names in one launcher. Text from the user's program enters its source only through `constant`."""

    def __init__(self, checks: Checks) -> None:
        self.checks = checks
        self._names: dict[int, str] = {}
        self._namespace: dict[str, Any] = {"MISS": MISS}

    def constant(self, value: object) -> str:
        if is_literal(value):
            return repr(value)
        name = self._names.setdefault(id(value), f"c{len(self._names)}")
        self._namespace[name] = value
        return name

    def call(self, function: object, *arguments: str) -> str:
        return f"{self.constant(function)}({', '.join(arguments)})"

    def variable(self, term: Term) -> str:
        """The name under which the body finds a term."""
        return f"v{self.checks.steps[self.checks.bind(term)]}"

    def launcher(self, body: Sequence[str]) -> Launcher:
        names = {root: str(root.value) for root in ROOTS}

        def word(term: Term) -> str:
            return names.get(term) or (term.spelled(word) if term.function else self.constant(term.value))

        def condition(guard: Guard) -> str:
            return guard.spelled(word) + (f" or {condition(guard.otherwise)}" if guard.otherwise else "")

        steps = []
        for step, position in self.checks.steps.items():
            if isinstance(step, Guard):
                steps.append(f"if not ({condition(step)}): return MISS")
            else:
                steps.append(f"v{position} = {word(step)}")
                names[step] = f"v{position}"
        lines = ["try:", *indented(steps or ["pass"]), "except Exception:", "    return MISS", *body]
        source = "\n".join(["def launch(function, args, kwargs):", *indented(lines)])
        namespace = dict(self._namespace)
        exec(compile(source, "<numhlo launch>", "exec"), namespace)
        # The trace's own guards would keep its whole graph alive.
        return Launcher(namespace.pop("launch"), Checks(self.checks.steps, self.checks.labels))
