"""Functions and their running frames."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from numhlo.staging.scopes import Names, Scope
from numhlo.staging.source import FunctionNode, is_own
from numhlo.staging.values.containers import Entries, ObjectValue
from numhlo.staging.values.objects import MISSING
from numhlo.staging.values.structure import Staged
from numhlo.tracer.state import DEAD, Marker, Slot, now

NORMAL, BREAK, CONTINUE, RETURN = map(Marker, ("NORMAL", "BREAK", "CONTINUE", "RETURN"))


@dataclass
class Environment:
    """Where a function's free names come from."""

    file: str
    globals: Entries
    enclosing: Callable[[str], Slot | None]
    parent: Frame | None = None


class Function(ObjectValue):
    """A Python function that the interpreter can run. `default` gives a parameter's default value, or `MISSING`."""

    def __init__(
        self,
        title: str,
        syntax: Callable[[], FunctionNode],
        environment: Environment,
        default: Callable[[str], Any],
        held: tuple[Staged, ...] = (),
        **outside: Any,
    ) -> None:
        super().__init__(FunctionType, **outside)
        self.title = title
        self.syntax = syntax
        self.environment = environment
        self.default = default
        self.held = Slot(held, self.born)  # the default values, so that merges can see them

    def take_apart(self) -> Any:
        return None

    def slots(self) -> Iterable[Slot]:
        yield from (*super().slots(), self.held)
        frame = self.environment.parent
        while frame is not None:
            yield from (slot for name, slot in frame.variables.items() if not frame.scope or frame.is_captured(name))
            frame = frame.environment.parent


class Frame:
    """The variables of one call, or of one comprehension, which has no `scope`."""

    def __init__(self, title: str, environment: Environment, names: Iterable[str], scope: Scope | None = None) -> None:
        self.title = title
        self.environment = environment
        self.scope = scope
        self.is_own = is_own(environment.globals.example.get("__name__"))
        born = now()
        catches = scope is not None and scope.catches
        self.variables = {name: Slot(MISSING, born, catches or self.is_captured(name)) for name in sorted(names)}
        self.status = Slot(NORMAL, born)  # how the last statement ended
        self.result = Slot(DEAD, born)
        self.receiver: Staged = MISSING  # the first argument, for `super()`
        self.consumer: tuple[Slot, Callable[[Staged], None]] | None = None  # of a generator: a loop's status and body
        self.handling: list[Any] = []  # exceptions that `except` blocks are handling

    def is_captured(self, name: str) -> bool:
        return self.scope is not None and name in self.scope.captured

    def find(self, name: str) -> Slot | None:
        """The slot of a local or enclosing variable."""
        if name in self.variables:
            return self.variables[name]
        return None if self.scope and name in self.scope.globals else self.environment.enclosing(name)

    def slot(self, name: str) -> Slot:
        return self.find(name) or self.environment.globals.slot(name)

    def inner(self) -> Environment:
        return Environment(self.environment.file, self.environment.globals, self.find, self)

    def forget(self, live: Names) -> None:
        for name, slot in self.variables.items():
            if slot.value is not DEAD and name not in live and not self.is_captured(name):
                slot.set(DEAD)

    def forget_after(self, statement: ast.AST) -> None:
        """Drop the variables that nothing reads after `statement`, unless a jump is on its way past it."""
        if self.scope and self.status.value is NORMAL:
            self.forget(self.scope.live_after[statement])
