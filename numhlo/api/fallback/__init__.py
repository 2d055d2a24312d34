"""Runs what cannot be one program in Python, while its loops and the functions that it calls are still compiled.

Each loop and call is a site. A site that is refused, keeps recompiling, or proves slower than Python is retired, and
the next call runs without it.
"""

from __future__ import annotations

import functools
import time
import types
from collections.abc import Callable
from typing import Any

from numhlo import thresholds, trees
from numhlo.api.cache import Cache, Declined
from numhlo.api.fallback import twins
from numhlo.errors import Location, TraceError
from numhlo.runtime.meshes import Job
from numhlo.staging import source

TRIAL_RUNS = 3  # each way
TRIAL_SECONDS = 0.01  # a program with loops that takes longer is not tried against Python, which may take far longer
RETRIALS = (32, 256, 2048)  # runs after which a short site is tried again, as the first trial sees Python cold
SHORT_SECONDS = 1e-3
DETOUR_SECONDS = 1e-5  # what a site costs beside the call that it times
COMPILATIONS = 4  # after which a site must have run for longer than it has compiled
IDLE_RUNS = 8  # of a callee in Python with nothing compiled inside, after which its site is retired
_NOT_OURS = "It calls a library."


class Fallback:
    """The sites under the function `root`. `compiler` makes a `Compiled` of a function and a shared cache."""

    def __init__(self, root: object, compiler: Callable[[Any, Cache], Any]) -> None:
        self.root, self.compiler = root, compiler
        self.bodies: dict[types.CodeType, Body | None] = {}
        self.caches: dict[Any, Cache] = {}
        self.inner_sites: dict[Any, CallSite] = {}
        self.compiled_runs = 0
        self.traces = 0  # by any site; a time measured across one says nothing about the code

    def twin(self, function: Any) -> Any:
        """`function`, or a twin of it with the same behaviour."""
        if isinstance(function, types.MethodType):
            return types.MethodType(self.twin(function.__func__), function.__self__)
        if type(function) is functools.partial:
            return functools.partial(self.twin(function.func), *function.args, **function.keywords)
        if not isinstance(function, types.FunctionType):
            method = getattr(type(function), "__call__", None)  # noqa: B004
            is_bound = _is_users(method) and getattr(function.__call__, "__func__", None) is method
            return types.MethodType(self.twin(method), function) if is_bound else function
        if function.__code__ not in self.bodies:
            try:
                self.bodies[function.__code__] = Body(self, twins.Outline(function)) if _is_users(function) else None
            except (TraceError, SyntaxError):
                self.bodies[function.__code__] = None
        body = self.bodies[function.__code__]
        return body.twin_of(function) if body and body.offered else function

    def may_keep(self, function: types.FunctionType) -> bool:
        """False for a closure, which may hold the arrays of the call that made it."""
        return function is self.root or "<locals>" not in function.__code__.co_qualname

    def compiled(self, function: object, key: object) -> Any:
        if key not in self.caches:
            self.caches[key] = Cache(thresholds.UNROLLED_IN_A_SITE)
        return self.compiler(function, self.caches[key])

    def sites(self) -> list[OfferedSite]:
        sites = [*(site for body in self.bodies.values() if body for site in body.sites), *self.inner_sites.values()]
        return [site for site in sites if site.verdict != _NOT_OURS and (site.runs or site.verdict)]


def _is_users(function: object) -> bool:
    if not isinstance(function, types.FunctionType):
        return False
    module = function.__globals__.get("__name__", "")
    return not source.is_library(module) and not trees.is_compilers(module)


class Body:
    """The sites of one function's code."""

    def __init__(self, fallback: Fallback, plan: twins.Outline) -> None:
        self.fallback, self.plan = fallback, plan
        self.sites = [(LoopSite if place.code else CallSite)(self, index) for index, place in enumerate(plan.places)]
        self.offered = set(range(len(self.sites)))
        self._code: tuple[int, types.CodeType] | None = None  # how many sites the twin offers, and its code
        self._last: tuple[Any, ...] = (None, None, None)  # a function, the `_code` of the time, and the twin

    def twin_of(self, function: types.FunctionType) -> types.FunctionType:
        if self._code is None or self._code[0] != len(self.offered):
            offered = set(self.offered)
            self._code = len(offered), self.plan.twin(offered)
        original, code, twin = self._last
        if original is not function or code is not self._code:
            twin = twins.instantiate(self._code[1], function, **{twins.SITES: self.sites, twins.OUTLINED: function})
            if self.fallback.may_keep(function):
                self._last = function, self._code, twin
        twin.__defaults__, twin.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        return twin


class OfferedSite:
    kind = "call"

    def __init__(self, body: Body, index: int) -> None:
        self.body, self.index, self.fallback = body, index, body.fallback
        self.place = body.plan.places[index]
        self.location = Location(body.plan.code.co_filename, self.place.node.lineno, body.plan.code.co_name)
        self.verdict = ""  # why it stays in Python
        self.runs = self.compilations = 0
        self.compiling = self.running = 0.0
        self.compiled_times: list[float] = []
        self.plain_times: list[float] = []
        self.is_far_faster = False  # than Python can be expected to be, if it runs long

    def retire(self, verdict: str) -> None:
        self.verdict = self.verdict or verdict
        self.body.offered.discard(self.index)

    def is_pythons_turn(self) -> bool:
        """Once a program is warm, it and Python take turns for a few runs."""
        times = self.compiled_times
        # The processes of a job must all make the same calls, so no clock may decide which.
        if Job.meshes or len(self.plain_times) >= min(len(times), TRIAL_RUNS):
            return False
        return not self.is_far_faster or min(times) < TRIAL_SECONDS

    def start_plain(self) -> tuple[float, int]:
        return time.perf_counter(), self.fallback.traces

    def note_plain(self, started: float, traces: int) -> None:
        if traces != self.fallback.traces or len(self.plain_times) >= len(self.compiled_times):
            return
        self.plain_times.append(time.perf_counter() - started)
        ours, theirs = sum(self.compiled_times), sum(self.plain_times)
        if (
            len(self.plain_times) == len(self.compiled_times) == TRIAL_RUNS
            and min(self.plain_times) < min(self.compiled_times)
            and theirs < 1.5 * ours
        ):
            self.retire("It is faster in Python.")

    def run_compiled(self, compiled: Any, args: object, kwargs: dict[str, object]) -> Any:
        """The result, or the `Declined` that says why there is none."""
        cache, start = compiled.cache, time.perf_counter()
        before = cache.compilations
        result = compiled.attempt(args, kwargs)
        seconds = time.perf_counter() - start
        self.fallback.traces += isinstance(result, Declined) or cache.compilations != before
        if isinstance(result, Declined):
            return result
        self.runs += 1
        self.fallback.compiled_runs += 1
        self.is_far_faster = cache.has_loops and not cache.loops_call_python
        if cache.compilations == before:
            self.running += seconds
            if self.runs in RETRIALS and seconds < SHORT_SECONDS:
                self.compiled_times, self.plain_times = [], []
            if len(self.compiled_times) < TRIAL_RUNS:
                self.compiled_times.append(seconds + DETOUR_SECONDS)
        else:
            self.compilations, self.compiling = self.compilations + 1, self.compiling + seconds
            if self.compilations >= COMPILATIONS and (Job.meshes or self.compiling > self.running):
                self.retire("It keeps recompiling.")
        return result


class LoopSite(OfferedSite):
    kind = "loop"
    _started: tuple[float, int] | None = None
    _outlined: tuple[object, object] = (None, None)

    def offer(self, original: types.FunctionType, variables: list[Any]) -> object:
        """(whether the function returns, its result or the variables), or None to run the loop in Python."""
        if self.verdict:
            return None
        if self.is_pythons_turn():
            self._started = self.start_plain()
            return None
        owner, compiled = self._outlined
        if owner is not original:
            assert self.place.code is not None
            compiled = self.fallback.compiled(twins.instantiate(self.place.code, original), self)
            if self.fallback.may_keep(original):
                self._outlined = original, compiled
        result = self.run_compiled(compiled, tuple(variables), {})
        if type(result) is tuple:
            return result
        self.retire(result.reason.cause)
        return None

    def ran_plainly(self) -> None:
        started, self._started = self._started, None
        if started is not None:
            self.note_plain(*started)


class CallSite(OfferedSite):
    _refusal = ""
    _idle_runs = 0

    def __call__(self, function: Callable) -> Callable:
        if self.verdict:
            return function
        target: Any = function.__func__ if isinstance(function, types.MethodType) else function
        target = target if isinstance(target, types.FunctionType) else getattr(type(target), "__call__", None)  # noqa: B004
        if _is_users(target):
            return functools.partial(self._call, function, target)
        if str(getattr(function, "__module__", "")).startswith("scipy") and not isinstance(function, type):
            return functools.partial(self._call_solver, function)
        self.retire(_NOT_OURS)
        return function

    def _call_solver(self, solver: Any, /, *args: Any, **kwargs: Any) -> object:
        """SciPy calls the user's functions, which can be compiled though it cannot."""

        def offered(key: Any, value: Any) -> Any:
            if not _is_users(getattr(value, "__func__", value)):
                return value
            if (self, key) not in self.fallback.inner_sites:
                self.fallback.inner_sites[self, key] = _InnerSite(self.body, self.index)
            site = self.fallback.inner_sites[self, key]
            return value if site.verdict else functools.wraps(value)(lambda *a, **k: site(value)(*a, **k))

        return solver(*map(offered, range(len(args)), args), **{key: offered(key, x) for key, x in kwargs.items()})

    def _call(self, function: Any, target: Any, /, *args: Any, **kwargs: Any) -> object:
        if not self._refusal and self.is_pythons_turn():
            started = self.start_plain()
            result = function(*args, **kwargs)
            self.note_plain(*started)
            return result
        if not self._refusal:
            result = self.run_compiled(self.fallback.compiled(function, target.__code__), args, kwargs)
            if not isinstance(result, Declined):
                return result
            self._refusal = result.reason.cause
        before = self.fallback.compiled_runs
        result = self.fallback.twin(function)(*args, **kwargs)
        self._idle_runs = self._idle_runs + 1 if self.fallback.compiled_runs == before else 0
        if self._idle_runs >= IDLE_RUNS:
            self.retire(self._refusal)
        return result


class _InnerSite(CallSite):
    """A function that is passed to SciPy. Its verdict leaves the call of SciPy as it is."""

    def retire(self, verdict: str) -> None:
        self.verdict = verdict
