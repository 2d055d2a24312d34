"""The launchers of one compiled function, what its traces have learnt, and why each was built."""

from __future__ import annotations

import collections
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

from numhlo import collector, thresholds
from numhlo.api.diagnostics.causes import EARNED, FIRST_CALL, Cause, cause_of_miss
from numhlo.api.diagnostics.refusals import RepeatedRefusal
from numhlo.api.sizing import Earnings, Sizing
from numhlo.api.switches import OPEN
from numhlo.errors import TraceError
from numhlo.program.launcher import launcher_of
from numhlo.program.program import Program
from numhlo.program.script import MISS, Launch, Launcher, Script
from numhlo.program.tracing import Traced
from numhlo.runtime import forks
from numhlo.staging.context import TOO_LONG
from numhlo.staging.effects.redo import CREDITS
from numhlo.tracer.guards import Call

BUILD_LIMIT = 24  # programs for one call: one may outgrow a capacity, or another thread may change its inputs
HISTORY = 50

Build = Callable[[tuple[Any, ...], dict[str, Any]], tuple[Traced, Program | TraceError]]


class Declined(Exception):
    """No program serves this call, and nothing has happened."""

    def __init__(self, reason: TraceError) -> None:
        self.reason = reason


class Compilation(NamedTuple):
    cause: Cause
    seconds: float


def _miss(function: object, args: object, kwargs: object) -> object:
    return MISS


class Cache:
    """Unless it is `direct`, `first` always misses, so that every call goes through `launch`."""

    def __init__(self, unroll_limit: int = thresholds.UNROLLED_NODES, direct: bool = True) -> None:
        self.first: Launch = _miss  # what a call tries before anything else
        # With the GIL, no other thread runs in the middle of `+= 1` on an attribute.
        self.calls = self.compilations = self.fallbacks = 0
        self._direct = direct
        self.launchers: list[Launcher] = []  # replaced, never changed, so that calls need no lock
        self.lock = forks.released_in_child(threading.RLock())
        self.history: collections.deque[Compilation] = collections.deque(maxlen=HISTORY)
        self.has_loops = self.loops_call_python = False
        self.warned: set[Any] = set()
        self.fallback: Any = None
        self.relatives: dict[object, Cache] = {}  # of the same function, as the debugging switches compile it
        self.sizing = Sizing(unroll_limit)
        self.plain_for: TraceError | None = None
        self.too_many: TraceError | None = None  # why calls that no program serves run in Python
        self._last_build = 0  # the value of `calls` then
        self._refusals: dict[object, RepeatedRefusal] = {}  # by line; replaced like `launchers`
        self._last_search = 0  # the value of `calls` when `first` last missed

    def forget(self) -> None:
        with self.lock:
            self.first, self.launchers, self._refusals = _miss, [], {}

    def put_first(self, launcher: Launcher) -> None:
        self.launchers = [launcher, *(other for other in self.launchers if other is not launcher)][
            : thresholds.PROGRAMS_KEPT
        ]
        if self._direct:
            self.first = launcher.launch

    def launch(
        self,
        function: object,
        args: tuple[object, ...],
        kwargs: dict[str, object],
        build: Build,
        may_skip_tracing: bool,
        missed: Launch | None = None,
        on_compiled: Callable[[], None] | None = None,
        may_run_plainly: bool = False,
    ) -> Any:
        """Run a call that the launcher `missed` does not serve. `on_compiled` comes before a new program runs."""
        tried, built = {missed}, 0
        missed_twice, self._last_search = self.calls == self._last_search + 1, self.calls
        while built < BUILD_LIMIT:
            for position, launcher in enumerate(self.launchers):
                began = time.perf_counter()
                if launcher.launch not in tried and (result := launcher.launch(function, args, kwargs)) is not MISS:
                    if built:
                        self.sizing.running = time.perf_counter() - began
                    # Two kinds of call that alternate are not worth reordering.
                    if position > 1 or (position and missed_twice):
                        self.put_first(launcher)
                    return result
                tried.add(launcher.launch)
            call = function, args, kwargs
            for refusal in self._refusals.values() if may_skip_tracing else ():
                if refusal.skips(call):
                    raise Declined(refusal.reason)
            if may_skip_tracing and may_run_plainly and not built and self._keeps_compiling():
                raise Declined(self._why_too_many())
            with self.lock:
                if all(each.launch in tried for each in self.launchers):  # No other thread has just built one.
                    if self._add(call, build) and on_compiled:
                        on_compiled()
                    built += 1
        raise Declined(TraceError("The function's inputs change while it is being compiled."))

    def _refused(
        self, reason: TraceError, function: Any, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> object:
        """Once a fallback has nothing left to compile, the plain function is called with no detour."""
        if reason is not self.plain_for or self.sizing.in_python >= thresholds.PATIENT_SECONDS or CREDITS or OPEN:
            raise Declined(reason)
        self.fallbacks, began = self.fallbacks + 1, time.perf_counter()
        result = function(*args, **kwargs)
        self.sizing.in_python += (time.perf_counter() - began) * (reason.cause == TOO_LONG)
        return result

    def _keeps_compiling(self) -> bool:
        if self.calls > self._last_build + 1:  # A program has served some call since.
            self.sizing.streak //= 2
        self._last_build = self.calls
        return self.sizing.prefers_python()

    def _why_too_many(self) -> TraceError:
        if self.too_many is None:
            cause = self.history[-1].cause
            text = f"Each of the last calls has needed a new program, which takes longer than the call: {cause.text}."
            self.too_many = TraceError(text, cause.remedy)
        return self.too_many

    @collector.deep
    def _add(self, call: Call, build: Build) -> bool:
        """Add a launcher. Returns whether it is a program's, and not a refusal's."""
        start = time.perf_counter()
        traced, made = build(*call[1:])
        if isinstance(made, Program):
            cause = cause_of_miss(self.launchers[0].checks, call) if self.launchers else FIRST_CALL
            sizing, seconds = self.sizing, time.perf_counter() - start
            cause = EARNED if sizing.is_earned else cause
            self.put_first(launcher_of(made, Earnings(sizing, seconds) if traced.staging.elastic.keys else None))
            sizing.is_earned, sizing.compiling, sizing.in_python, sizing.streak = False, seconds, 0, sizing.streak + 1
            self.compilations += 1
            self.has_loops |= made.has_loops()
            self.loops_call_python |= made.innermost_loop_calls_python()
            self.history.append(Compilation(cause, seconds))
            self._refusals = {line: each for line, each in self._refusals.items() if not each.covers(call)}
            return True
        guards, reason, line = traced.staging.guards, detached(made), made.stack[-1:]
        script = Script(guards)
        self.put_first(
            script.launcher([f"return {script.call(self._refused, script.constant(reason), 'function, args, kwargs')}"])
        )
        if line in self._refusals:
            self._refusals[line].add(call, reason)
        else:
            self._refusals = {**self._refusals, line: RepeatedRefusal(guards, reason)}
        return False


def detached(reason: TraceError) -> TraceError:
    """The reason without tracebacks, which would keep the call's arguments alive. Its `internal` has one as a note."""
    copy = TraceError(reason.cause, reason.remedy, reason.stack)
    copy.internal = error = reason.internal
    if error is not None and error.__traceback__ is not None:
        error.add_note("".join(traceback.format_tb(error.__traceback__)).rstrip())
        error.__traceback__ = error.__context__ = error.__cause__ = None
    return copy
