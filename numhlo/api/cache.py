"""The launchers of one compiled function, what its traces have learnt, and why each was built."""

from __future__ import annotations

import collections
import threading
from collections.abc import Callable, Sequence
from typing import Any

from numhlo.api.program import MISS, Launcher, Program, make_launcher
from numhlo.api.tracing import Traced
from numhlo.errors import TraceError
from numhlo.tracer.state import UNROLLED_NODES, Experience

VARIANT_LIMIT = 256  # launchers kept per function; the least recently used go first
BUILD_LIMIT = 24  # programs for one call: one may outgrow a capacity, or another thread may change its inputs
PATIENCE = 3  # refusals in a row, after which more and more calls go by before the next trace
HISTORY = 50


class Declined(Exception):
    """No program serves this call, and nothing has happened."""

    def __init__(self, reason: TraceError) -> None:
        self.reason = reason


class Cache:
    def __init__(self, unroll_limit: int = UNROLLED_NODES) -> None:
        self.unroll_limit = unroll_limit
        self.launchers: list[Launcher] = []  # replaced, never changed, so that calls need no lock
        self.lock = threading.RLock()
        self.calls = self.compilations = self.fallbacks = 0
        self.causes: collections.deque[str] = collections.deque(maxlen=HISTORY)  # of the latest compilations
        self.has_loops = self.loops_call_python = False
        self.warned: set[Any] = set()
        self.fallback: Any = None
        self._experience: dict[Any, Experience] = {}
        self._refusals = self._untraced_calls = 0
        self._last_refusal: TraceError | None = None

    def experience(self, args: Sequence[Any]) -> Experience:
        """Integers that change along with the shapes of the arguments are sizes, and stay constants."""
        if len(self._experience) > VARIANT_LIMIT:
            self._experience.clear()
        shapes = tuple(arg.shape for arg in args if hasattr(type(arg), "__array_function__"))
        return self._experience.setdefault(shapes, Experience(unroll_limit=self.unroll_limit))

    def put_first(self, launcher: Launcher) -> None:
        self.launchers = [launcher, *(other for other in self.launchers if other is not launcher)][:VARIANT_LIMIT]

    def launch(
        self,
        function: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        build: Callable[[tuple[Any, ...], dict[str, Any]], tuple[Traced, Program | TraceError]],
        may_skip_tracing: bool,
    ) -> Any:
        tried: set[Launcher] = set()
        built = 0
        while built < BUILD_LIMIT:
            for position, launcher in enumerate(self.launchers):
                if launcher not in tried and (result := launcher(function, args, kwargs)) is not MISS:
                    if position > 1:
                        self.put_first(launcher)
                    return result
                tried.add(launcher)
            if may_skip_tracing and self._untraced_calls > 0 and self._last_refusal:
                self._untraced_calls -= 1
                raise Declined(self._last_refusal)
            with self.lock:
                if tried.issuperset(self.launchers):  # and no other thread has just built what this call needs
                    self._add(*build(args, kwargs), self._cause(function, args, kwargs))
                    built += 1
        raise Declined(TraceError("The function's inputs change while it is being compiled."))

    def _add(self, traced: Traced, made: Program | TraceError, cause: str) -> None:
        if isinstance(made, Program):
            self.put_first(made.launcher())
            self.compilations, self._refusals = self.compilations + 1, 0
            self.has_loops |= made.has_loops()
            self.loops_call_python |= made.innermost_loop_calls_python()
            self.causes.append(cause)
            return
        guards, reason = traced.staging.guards, detached(made)
        self.put_first(make_launcher(guards, [f"raise {guards.constant(Declined)}({guards.constant(reason)})"]))
        self._refusals, self._last_refusal = self._refusals + 1, reason
        self._untraced_calls = 0 if self._refusals < PATIENCE else 8 ** (self._refusals - PATIENCE + 1)

    def _cause(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        """The first check of the latest launcher that this call fails."""
        if not self.launchers:
            return "the first call"
        lines, describe = self.launchers[0].checks  # type: ignore[attr-defined]
        names = {**self.launchers[0].__globals__, "function": function, "args": args, "kwargs": kwargs}  # type: ignore[attr-defined]
        for name, code in lines:
            try:
                names[name or "holds"] = eval(code, names)
                if name or names["holds"]:
                    continue
            except Exception:
                pass
            return f"`{describe(code.split(' or ')[0])}` no longer held"
        return "a size outgrew its room"


def detached(reason: TraceError) -> TraceError:
    """The reason without its traceback, which would keep the call's arguments alive."""
    copy = TraceError(reason.cause, reason.remedy, reason.stack)
    copy.internal = reason.internal
    return copy
