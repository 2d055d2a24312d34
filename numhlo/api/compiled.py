"""`compile`, and the callable that it returns."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import numbers
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from typing import (
    Any,
    Concatenate,
    Generic,
    Literal,
    NoReturn,
    ParamSpec,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

from numhlo import collector, thresholds
from numhlo.api import switches
from numhlo.api.cache import Cache, Declined, detached
from numhlo.api.diagnostics.causes import FIRST_CALL, times_built_afresh
from numhlo.api.diagnostics.notices import LongCompilation
from numhlo.api.fallback import Fallback
from numhlo.api.handover import ForJax, decline_jax_tracers
from numhlo.api.inspection import CacheInfo, Lowered, explanation
from numhlo.api.methods import Method
from numhlo.api.reloading import Reloadable, teach_autoreload
from numhlo.api.switches import OPEN
from numhlo.errors import (
    FallbackWarning,
    Location,
    NumhloError,
    RecompilationWarning,
    TraceError,
    is_own_file,
    users_frames,
    warn_at_call,
)
from numhlo.ir.builder import keeping_builder
from numhlo.program.backends.interface import Options
from numhlo.program.donation import Donation
from numhlo.program.launcher import ProgramError
from numhlo.program.program import Program
from numhlo.program.script import MISS, Launch
from numhlo.program.tracing import Traced, floating_errors_raise, trace_call
from numhlo.runtime.devices import Device
from numhlo.staging.context import BARELY_USED, TOO_LONG
from numhlo.staging.effects import redo
from numhlo.staging.effects.redo import CREDITS
from numhlo.staging.language import attributes, calls
from numhlo.staging.values.objects import BoundCall, models, own_model
from numhlo.staging.values.outside import Outside
from numhlo.tracer.state import Experience
from numhlo.tracer.terms import Term
from numhlo.tracer.values import TracedArray, TracedScalar, escaped

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")

RECOMPILATIONS = 7  # for one cause, at which a function warns
_IN_NUMPY = TraceError("`numhlo.debug.plain` is on.")


class Compiled(Reloadable, Generic[P, R]):
    """A function that runs as XLA programs, one for each kind of call that it has seen."""

    __name__: str
    __wrapped__: Callable[P, R]
    donation: Donation | None = None
    may_stretch = True  # One program may serve many sizes.
    has_plain_form = False  # those that numhlo makes for itself, such as gradients, can only be traced

    def __init__(self, function: Callable[P, R], options: Options, cache: Cache | None = None) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.options = options
        self.cache = cache or Cache(direct=not options.donate)
        self.name = getattr(function, "__name__", type(function).__name__)
        self.binds = _binds(function)
        if options.donate:
            self.donation = Donation(function, self.name, options.donate)
        teach_autoreload()

    def rewrap(self, function: Any) -> None:
        self.__dict__ = vars(compile(function, device=self.options.device))

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        cache = self.cache
        cache.calls += 1
        try:
            try:
                if OPEN and (switch := switches.current()):
                    return switch.run(self, args, kwargs)
                first = cache.first
                result = first(self.function, args, kwargs)
                if result is not MISS:
                    return result
                if self.donation is None:
                    return self.launch(args, kwargs, first)
                return self.donation.around(self.launch, args, kwargs)
            except (ProgramError, Declined) as error:
                outcome: Exception = error.with_traceback(None)  # in a cycle with this frame, it would hold `args`
            except NumhloError as error:
                outcome = error
            if type(outcome) is ForJax:
                return ForJax.run(self, args, kwargs)
            if not self.options.strict and (reason := _reason_to_fall_back(outcome)):
                twin = self.fall_back(reason)
                with redo.HOLD:
                    if self.donation is None or switches.current():
                        return twin(*args, **kwargs)
                    return self.donation.in_python(twin, args, kwargs)
        finally:
            if CREDITS:
                redo.settle()
        failure, location = _for_the_user(outcome)
        inner = users_frames(failure.__traceback__)  # of a callback, or of code that a switch ran
        try:
            raise failure
        except BaseException:
            failure.__traceback__ = location.traceback(inner) if location else inner
            del outcome, failure  # the same cycle
            raise  # unlike `raise failure`, this adds no frame of ours

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: Compiled[Concatenate[Any, Q], R], instance: object, owner: type | None = None
    ) -> Method[Q, R]: ...
    def __get__(self, instance: object, owner: type | None = None) -> object:
        return Method(self, instance) if instance is not None and self.binds else self

    def __repr__(self) -> str:
        return f"<compiled {self.function!r}>"

    def __reduce__(self) -> str | tuple[object, ...]:
        """By name if a module has it under its own, as a decorator leaves it. Programs are never pickled."""
        name, found = getattr(self, "__qualname__", ""), sys.modules.get(self.__module__)
        for part in name.split("."):
            found = inspect.getattr_static(found, part, None)
        if found is self or getattr(found, "__func__", None) is self:
            return name
        if not self.has_plain_form and (code := getattr(self.function, "__code__", None)) and code.co_freevars:
            # A closure that `grad` or one of its kin made, over just the arguments that it was given.
            maker = self.function.__globals__[code.co_qualname.partition(".")[0]]
            return functools.partial(maker, **inspect.getclosurevars(self.function).nonlocals), ()
        return functools.partial(compile, **vars(self.options)), (self.function,)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, object]) -> Compiled[P, R]:
        """A function is its own copy. A callable object is copied, with the state that it holds."""
        function = copy.deepcopy(self.function, memo)
        return self if function is self.function else compile(function, **vars(self.options))

    def lower(self, /, *args: P.args, **kwargs: P.kwargs) -> Lowered:
        """Trace a call without running it or changing anything."""
        program = self._rehearse(args, kwargs)
        if isinstance(program, Program):
            return Lowered(program)
        failure, location = _for_the_user(Declined(program))
        try:
            raise failure
        except TraceError:
            failure.__traceback__ = location.traceback() if location else None
            raise

    def explain(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """What compiles for this call, what falls back and why, and what caused each compilation so far."""
        return explanation(self.name, self._rehearse(args, kwargs), self.cache, self.cache_info())

    def cache_info(self) -> CacheInfo:
        """How many calls there have been, how many programs were built, and how many calls ran partly in Python."""
        cache = self.cache
        inner = sum(each.compilations for each in list(cache.fallback.caches.values())) if cache.fallback else 0
        return CacheInfo(cache.calls, cache.compilations + inner, cache.fallbacks)

    def launch(self, args: tuple[object, ...], kwargs: dict[str, object], missed: Launch | None = None) -> Any:
        may_skip, warn = not self.options.strict, self.warn_if_recompiling
        return self.cache.launch(self.function, args, kwargs, self._build, may_skip, missed, warn, self.has_plain_form)

    def attempt(self, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
        """The result of a call, or a `Declined` in place of a fallback."""
        if OPEN and switches.is_plain():
            return Declined(_IN_NUMPY)
        try:
            first = self.cache.first
            result = first(self.function, args, kwargs)
            if result is not MISS:
                return result
            return self.cache.launch(self.function, args, kwargs, self._build, not self.options.strict, first)
        except (ProgramError, Declined) as error:
            outcome = error.with_traceback(None)
        if reason := _reason_to_fall_back(outcome):
            return Declined(reason)
        failure, location = _for_the_user(outcome)
        try:
            raise failure.with_traceback(location.traceback(failure.__traceback__) if location else None)
        finally:
            del outcome, failure

    @collector.deep
    @keeping_builder
    def _build(
        self, args: tuple[object, ...], kwargs: dict[str, object], experience: Experience | None = None
    ) -> tuple[Traced, Program | TraceError]:
        if experience is None:
            decline_jax_tracers(args, kwargs)
        with LongCompilation(self.name) as compilation:
            learnt = experience or self.cache.sizing.experience(
                args, may_stretch=self.may_stretch and not self.donation
            )
            learnt.unrolled = compilation.unrolled
            is_optional = not self.options.strict and (self.has_plain_form or isinstance(self, _Part))
            learnt.may_fall_back = is_optional and self.cache.sizing.in_python < thresholds.PATIENT_SECONDS
            while True:
                traced = trace_call(self.function, args, kwargs, learnt, self.options.checks)
                if self.donation and not traced.refusal:
                    self.donation.mark(traced.staging, args, kwargs)
                program = traced.refusal or self._finished(lambda traced=traced: self._program_of(traced))  # type: ignore[misc]
                if not traced.must_be_made_again(isinstance(program, TraceError)):
                    break
            if isinstance(program, Program) and experience is None:
                compilation.graph = program.graph
                program = self._finished(program.compile)
            return traced, program

    def _finished(self, step: Callable[[], Program]) -> Program | TraceError:
        try:
            return step()
        except TraceError as reason:
            return reason
        except RecursionError:  # in a pass or the lowering
            return TraceError(f"The branches and loops of `{self.name}` nest too deeply.")

    def _program_of(self, traced: Traced) -> Program:
        return Program(traced, self.name, self.options)

    def warn_if_recompiling(self) -> None:
        cache, latest = self.cache, self.cache.history[-1].cause
        is_fresh = latest is FIRST_CALL and self.has_plain_form
        if is_fresh and times_built_afresh(self.function, cache.launchers[0].checks) == RECOMPILATIONS + 1:
            message = f"`{self.name}` keeps being compiled, because `compile` is applied to it again for each call.\n"
            warn_at_call(RecompilationWarning(message + "Apply it once, outside the loop, and keep its result."))
        repeats = sum(each.cause.subject == latest.subject for each in cache.history) if latest.subject else 0
        if repeats >= RECOMPILATIONS and RecompilationWarning not in cache.warned and not _is_own(self):
            cache.warned.add(RecompilationWarning)
            message = (
                f"`{self.name}` has been compiled {cache.compilations} times, because `{latest.subject}` keeps "
                f"changing. This time, {latest.text}.\n"
            )
            remedy = f"{latest.remedy} `.explain(...)` gives the cause of each compilation."
            warn_at_call(RecompilationWarning(message + remedy.lstrip()))

    def _rehearse(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Program | TraceError:
        with self.cache.lock:
            return self._build(args, kwargs, copy.deepcopy(self.cache.sizing.experience(args, may_stretch=False)))[1]

    def fall_back(self, reason: TraceError) -> Callable[..., Any]:
        cache = self.cache
        cache.fallbacks += 1
        if (reason.cause, reason.stack[-1:]) not in cache.warned:
            cache.warned.add((reason.cause, reason.stack[-1:]))
            warn_at_call(FallbackWarning(f"Part of `{self.name}` runs in Python. {reason}"))
        if reason is cache.too_many:
            return functools.partial(cache.sizing.timed, self.function)
        if floating_errors_raise():
            return self.function
        if cache.fallback is None:
            options = dataclasses.replace(self.options, donate=())
            cache.fallback = Fallback(self.function, functools.partial(_Part, options))
        twin: Callable[..., Any] = self.function if reason.cause == BARELY_USED else cache.fallback.twin(self.function)
        cache.plain_for = reason if twin is self.function and self.donation is None else None
        if reason.cause != TOO_LONG:
            return twin
        if cache.sizing.in_python >= thresholds.PATIENT_SECONDS:  # The next call will wait for its program after all.
            cache.forget()
        return functools.partial(cache.sizing.timed, twin)


class _Part(Compiled[..., Any]):
    """A loop or a callee of a function that falls back. One is made for each call, so it is made cheaply."""

    def __init__(self, options: Options, function: Callable[..., Any], cache: Cache) -> None:
        self.function, self.options, self.cache = function, options, cache
        self.name = getattr(function, "__name__", type(function).__name__)


def _binds(function: object) -> bool:
    """Whether, as an attribute of a class, it receives the instance."""
    if isinstance(function, Compiled):
        return function.binds
    # In some versions of Python these have a `__get__` too, which binds nothing.
    return hasattr(type(function), "__get__") and not isinstance(function, (types.MethodType, functools.partial))


def _is_own(compiled: Compiled[..., Any]) -> bool:
    """Whether it is one of numhlo's own operations, which are meant to meet many shapes."""
    return is_own_file(getattr(getattr(inspect.unwrap(compiled), "__code__", None), "co_filename", ""))


def _reason_to_fall_back(outcome: Exception) -> TraceError | None:
    """Why the call must run in Python, if it must and can."""
    if isinstance(outcome, ProgramError) and outcome.is_undone:
        remedy = "Only calls with such data run in Python. To keep them compiled, handle that case before this line."
        if isinstance(outcome.exception, OverflowError):
            remedy = "If the number may wrap round or be rounded, make it an `np.int64` or a float."
        return TraceError(f"At run time, {outcome.exception}.", remedy, (outcome.site.location,))
    return outcome.reason if isinstance(outcome, Declined) else None


def _for_the_user(outcome: Exception) -> tuple[BaseException, Location | None]:
    """The exception behind one of ours, and the line to show it at."""
    if isinstance(outcome, Declined):
        return detached(outcome.reason), next(reversed(outcome.reason.users_lines()), None)
    if not isinstance(outcome, ProgramError):
        return outcome, None
    return outcome.exception, outcome.site.location if outcome.site.location.line else None


class _Keywords(TypedDict, total=False):
    strict: bool
    donate: int | str | Sequence[int | str]
    device: Device | str | None
    precision: Literal["highest", "high", "default"]
    checks: bool
    fast_math: bool


@overload
def compile(f: Callable[P, R], **options: Unpack[_Keywords]) -> Compiled[P, R]: ...
@overload
def compile(f: None = None, **options: Unpack[_Keywords]) -> Callable[[Callable[P, R]], Compiled[P, R]]: ...
def compile(  # type: ignore[misc]
    f: object = None,
    *,
    strict: bool = False,
    donate: int | str | Sequence[int | str] = (),
    device: Device | str | None = None,
    precision: str = "highest",
    checks: bool = True,
    fast_math: bool = False,
) -> Any:
    """Compile a NumPy function with XLA. Use it as a decorator, bare or with options.

    strict: raise `TraceError` where the default is to run in Python with a `FallbackWarning`.
    donate: names or positions of arguments whose `Array`s the call may destroy.
    device: where to run; by default, where the `Array`s are, or else on the default device.
    precision: of float32 products on a GPU: "highest", "high" or "default".
    checks: whether to check indices and assertions.
    fast_math: allow XLA's algebraic rewrites, which may change rounding, infinities and NaNs.
    """
    if precision not in ("highest", "high", "default"):
        raise ValueError(f'precision must be "highest", "high" or "default", not {precision!r}')
    donated = tuple(donate) if isinstance(donate, Iterable) and not isinstance(donate, str) else (donate,)
    if any(isinstance(each, bool) or not isinstance(each, (str, numbers.Integral)) for each in donated):
        raise TypeError(f"donate takes the names or positions of parameters, not {donate!r}")
    options = Options(strict, donated, device, precision, checks, fast_math)
    if f is None:
        return functools.partial(compile, **vars(options))
    if isinstance(f, staticmethod):
        return staticmethod(compile(f.__func__, **vars(options)))
    if not callable(f):
        raise TypeError(
            f"compile needs a function, not {type(f).__name__}. Write `compile(f)(x)`, not `compile(f(x))`;"
            " options are keywords."
        )
    compiled = Compiled(f, options)
    compiled.has_plain_form = True
    return compiled


# Inside another compiled function, a compiled one is simply traced.
@own_model
def _same(function: object) -> object:
    return function


models(compile)(lambda f=None, **options: _same if f is None else f)
models(Compiled.__call__)(
    lambda self, /, *args, **kwargs: calls.call(attributes.get_attribute(self, "function"), *args, **kwargs)
)


@models(Compiled.__get__)
def _bind(self: object, instance: object, owner: object) -> object:
    return BoundCall.of(self, instance) if instance is not None and attributes.get_attribute(self, "binds") else self


def _refuse_tracer(outside: Outside, term: Term, example: object) -> NoReturn:
    raise escaped(outside.constant(term, example))


Outside.importers |= {TracedArray: _refuse_tracer, TracedScalar: _refuse_tracer}
