"""`compile`, and the callable that it returns."""

from __future__ import annotations

import copy
import dataclasses
import functools
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar, overload

from numhlo.api.cache import Cache, Declined, detached
from numhlo.api.donation import Donation
from numhlo.api.fallback import Fallback
from numhlo.api.inspection import CacheInfo, Lowered, explanation
from numhlo.api.program import MISS, Options, Program, ProgramError
from numhlo.api.tracing import Traced, floating_errors_raise, trace_call
from numhlo.errors import FallbackWarning, Location, NumhloError, TraceError
from numhlo.runtime.devices import Device
from numhlo.staging import attributes, calls
from numhlo.staging.objects import BoundCall, models, own_model
from numhlo.tracer.state import Experience

P = ParamSpec("P")
R = TypeVar("R")


class Compiled(Generic[P, R]):
    """A function that runs as XLA programs, one for each kind of call that it has seen."""

    def __init__(self, function: Callable[P, R], options: Options, cache: Cache | None = None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._options = options
        self._cache = cache or Cache()
        self._name = getattr(function, "__name__", type(function).__name__)
        self._donation = Donation(function, self._name, options.donate) if options.donate else None

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        cache = self._cache
        cache.calls += 1
        try:
            if cache.launchers and self._donation is None:
                result = cache.launchers[0](self._function, args, kwargs)
                if result is not MISS:
                    return result
            return self._dispatch(args, kwargs)
        except (ProgramError, Declined, NumhloError) as error:
            outcome = error
        if not self._options.strict and (reason := _reason_to_fall_back(outcome)):
            return self._fall_back(reason)(*args, **kwargs)
        failure, location = _for_the_user(outcome)
        inner = failure.__traceback__ if isinstance(outcome, ProgramError) else None  # of a callback
        try:
            raise failure
        except BaseException:
            failure.__traceback__ = location.traceback(inner) if location else None
            raise  # unlike `raise failure`, this adds no frame of ours

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None or not hasattr(type(self._function), "__get__") else _Method(self, instance)

    def __repr__(self) -> str:
        return f"<compiled {self._function!r}>"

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
        return explanation(self._name, self._rehearse(args, kwargs), self._cache, self.cache_info())

    def cache_info(self) -> CacheInfo:
        cache = self._cache
        inner = sum(each.compilations for each in list(cache.fallback.caches.values())) if cache.fallback else 0
        return CacheInfo(cache.calls, cache.compilations + inner, cache.fallbacks)

    def _dispatch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._donation is None:
            return self._launch(args, kwargs)
        return self._donation.around(self._launch, args, kwargs)

    def _launch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._cache.launch(self._function, args, kwargs, self._build, not self._options.strict)

    def _attempt(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result of a call, or a `Declined` in place of a fallback."""
        try:
            launchers = self._cache.launchers
            result = launchers[0](self._function, args, kwargs) if launchers else MISS
            return self._launch(args, kwargs) if result is MISS else result
        except (ProgramError, Declined) as error:
            outcome = error
        if reason := _reason_to_fall_back(outcome):
            return Declined(reason)
        failure, location = _for_the_user(outcome)
        raise failure.with_traceback(location.traceback(failure.__traceback__) if location else None)

    def _build(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], experience: Experience | None = None
    ) -> tuple[Traced, Program | TraceError]:
        options, donated = self._options, self._donation.labels if self._donation else ()
        traced = trace_call(self._function, args, kwargs, experience or self._cache.experience(args), options.checks)
        try:
            program = traced.refusal or Program(traced, self._name, options, donated)
            if isinstance(program, Program) and experience is None:
                program.compile()
            return traced, program
        except TraceError as reason:
            return traced, reason

    def _rehearse(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Program | TraceError:
        with self._cache.lock:
            return self._build(args, kwargs, copy.deepcopy(self._cache.experience(args)))[1]

    def _fall_back(self, reason: TraceError) -> Callable[..., Any]:
        cache = self._cache
        cache.fallbacks += 1
        if (reason.cause, reason.stack[-1:]) not in cache.warned:
            cache.warned.add((reason.cause, reason.stack[-1:]))
            warnings.warn(FallbackWarning(f"Part of `{self._name}` runs in Python. {reason}"), stacklevel=3)
        if floating_errors_raise():
            return self._function
        if cache.fallback is None:
            options = dataclasses.replace(self._options, donate=())
            cache.fallback = Fallback(lambda function, shared: Compiled(function, options, shared))
        return cache.fallback.native(self._function)


def _reason_to_fall_back(outcome: Exception) -> TraceError | None:
    """Why the call must run in Python, if it must and nothing has happened yet."""
    if isinstance(outcome, ProgramError) and outcome.site.beyond_program and not outcome.has_effects:
        remedy = "Use NumPy's scalars and arrays, whose types are fixed."
        return TraceError(f"At run time, {outcome.exception}.", remedy, (outcome.site.location,))
    return outcome.reason if isinstance(outcome, Declined) else None


def _for_the_user(outcome: Exception) -> tuple[BaseException, Location | None]:
    """The exception behind one of ours, and the line to show it at."""
    if isinstance(outcome, Declined):
        return detached(outcome.reason), outcome.reason.stack[-1] if outcome.reason.stack else None
    if not isinstance(outcome, ProgramError):
        return outcome, None
    return outcome.exception, outcome.site.location if outcome.site.location.line else None


class _Method:
    """A compiled function, bound to an instance."""

    def __init__(self, compiled: Compiled[..., Any], instance: Any) -> None:
        self.__func__, self.__self__ = compiled, instance

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        return self.__func__.lower(self.__self__, *args, **kwargs)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        return self.__func__.explain(self.__self__, *args, **kwargs)

    def cache_info(self) -> CacheInfo:
        return self.__func__.cache_info()


@overload
def compile(f: Callable[P, R], **options: Any) -> Compiled[P, R]: ...
@overload
def compile(f: None = None, **options: Any) -> Callable[[Callable[P, R]], Compiled[P, R]]: ...
def compile(  # type: ignore[misc]
    f: Any = None,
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
    donated = (donate,) if isinstance(donate, (int, str)) else tuple(donate)
    options = Options(strict, donated, device, precision, checks, fast_math)
    if f is None:
        return functools.partial(compile, **vars(options))
    if not callable(f):
        raise TypeError(f"compile needs a function, not {type(f).__name__}; its options are keywords")
    return Compiled(f, options)


# Inside another compiled function, a compiled one is simply traced.
@own_model
def _same(function: Any) -> Any:
    return function


models(compile)(lambda f=None, **options: _same if f is None else f)
models(Compiled.__call__)(
    lambda self, /, *args, **kwargs: calls.call(attributes.get_attribute(self, "_function"), *args, **kwargs)
)


@models(Compiled.__get__)
def _bind(self: Any, instance: Any, owner: Any) -> Any:
    is_function = (
        attributes.get_attribute(attributes.get_attribute(self, "_function"), "__class__") is types.FunctionType
    )
    return BoundCall.of(self, instance) if instance is not None and is_function else self
