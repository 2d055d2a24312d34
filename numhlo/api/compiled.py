"""`compile`, and the callable that it returns."""

from __future__ import annotations

import functools
import threading
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar, overload

from numhlo.api.donation import Donation
from numhlo.api.inspection import CacheInfo, Lowered
from numhlo.api.program import MISS, Launcher, Options, Program, ProgramError, make_launcher
from numhlo.api.tracing import Traced, trace_call
from numhlo.errors import FallbackWarning, Location, NumhloError, TraceError
from numhlo.runtime.devices import Device
from numhlo.staging import attributes, calls
from numhlo.staging.objects import BoundCall, models, own_model
from numhlo.tracer.state import Experience

P = ParamSpec("P")
R = TypeVar("R")

VARIANT_LIMIT = 256  # launchers kept per function; the least recently used go first
BUILD_LIMIT = 24  # programs for one call: one may outgrow a capacity, or another thread may change its inputs
REFUSAL_LIMIT = 32  # refusals in a row after which a function is no longer traced


class _Refused(Exception):
    """The guards of an earlier refusal hold for this call."""

    def __init__(self, reason: TraceError) -> None:
        self.reason = reason


class Cache:
    """The launchers of one function, and what its traces have learnt."""

    def __init__(self) -> None:
        self.launchers: list[Launcher] = []  # replaced, never changed, so that calls need no lock
        self.experience: dict[Any, Experience] = {}
        self.lock = threading.RLock()
        self.calls = self.compilations = self.fallbacks = self.refusals = 0
        self.warned: set[Any] = set()

    def put_first(self, launcher: Launcher) -> None:
        self.launchers = [launcher, *(other for other in self.launchers if other is not launcher)][:VARIANT_LIMIT]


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
        except (ProgramError, _Refused, NumhloError) as error:
            failure, location = _for_the_user(error, self._options.strict)
        if isinstance(failure, TraceError) and not self._options.strict:
            self._note_fallback(failure)
            return self._function(*args, **kwargs)
        try:
            raise failure
        except BaseException:
            failure.__traceback__ = location.traceback() if location else None
            raise  # unlike `raise failure`, this adds no frame of ours

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None or not hasattr(type(self._function), "__get__") else _Method(self, instance)

    def __repr__(self) -> str:
        return f"<compiled {self._function!r}>"

    def lower(self, /, *args: P.args, **kwargs: P.kwargs) -> Lowered:
        """Trace a call without running it or changing anything."""
        try:
            with self._cache.lock:
                known = self._experience(args)
                traced = self._trace(args, kwargs, Experience(dict(known.integers)))
                return Lowered(self._program(traced))
        except TraceError as error:
            error.__traceback__ = error.stack[-1].traceback() if error.stack else None
            error.__suppress_context__ = True
            raise

    def cache_info(self) -> CacheInfo:
        return CacheInfo(self._cache.calls, self._cache.compilations, self._cache.fallbacks)

    def _dispatch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._donation is None:
            return self._launch(args, kwargs)
        return self._donation.around(self._launch, args, kwargs)

    def _launch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        cache = self._cache
        tried: set[Launcher] = set()
        built = 0
        while built < BUILD_LIMIT:
            for position, launcher in enumerate(cache.launchers):
                if launcher not in tried and (result := launcher(self._function, args, kwargs)) is not MISS:
                    if position > 1:
                        cache.put_first(launcher)
                    return result
                tried.add(launcher)
            with cache.lock:
                if tried.issuperset(cache.launchers):  # and no other thread has just built what this call needs
                    cache.put_first(self._new_launcher(args, kwargs))
                    built += 1
        raise _Refused(TraceError(f"The inputs of `{self._name}` change while it is being compiled."))

    def _new_launcher(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Launcher:
        cache, traced = self._cache, self._trace(args, kwargs, self._experience(args))
        try:
            launcher = self._program(traced).launcher()
        except TraceError as reason:
            cache.refusals += 1
            guards = traced.staging.guards
            if cache.refusals > REFUSAL_LIMIT and not self._options.strict:
                guards.lines[:] = [(None, "True")]
            return make_launcher(guards, [f"raise {guards.constant(_Refused)}({guards.constant(_detached(reason))})"])
        cache.compilations, cache.refusals = cache.compilations + 1, 0
        return launcher

    def _experience(self, args: Sequence[Any]) -> Experience:
        """Integers that change along with the shapes of the arguments are sizes, and stay constants."""
        known = self._cache.experience
        if len(known) > VARIANT_LIMIT:
            known.clear()
        shapes = tuple(arg.shape for arg in args if hasattr(type(arg), "__array_function__"))
        return known.setdefault(shapes, Experience())

    def _trace(self, args: Sequence[Any], kwargs: dict[str, Any], experience: Experience) -> Traced:
        return trace_call(self._function, args, kwargs, experience, self._options.checks)

    def _program(self, traced: Traced) -> Program:
        if traced.refusal is not None:
            raise traced.refusal
        return Program(traced, self._name, self._options, self._donation.labels if self._donation else ())

    def _note_fallback(self, reason: TraceError) -> None:
        cache = self._cache
        cache.fallbacks += 1
        if (reason.cause, reason.stack[-1:]) not in cache.warned:
            cache.warned.add((reason.cause, reason.stack[-1:]))
            warnings.warn(FallbackWarning(f"`{self._name}` runs in plain Python. {reason}"), stacklevel=3)


def _for_the_user(error: Exception, strict: bool) -> tuple[BaseException, Location | None]:
    """The exception behind one of ours, and the line to show it at. A `TraceError` means that nothing has happened."""
    if isinstance(error, _Refused):
        return _detached(error.reason), error.reason.stack[-1] if error.reason.stack else None
    if not isinstance(error, ProgramError):
        return error, None
    location = error.site.location
    if error.site.beyond_program and not error.has_effects and not strict:
        return TraceError(
            f"At run time, {error.exception}.", "Use NumPy's scalars, whose types are fixed.", (location,)
        ), location
    return error.exception, location if location.line else None


def _detached(reason: TraceError) -> TraceError:
    """The reason without its traceback, which would keep the call's arguments alive."""
    copy = TraceError(reason.cause, reason.remedy, reason.stack)
    copy.internal = reason.internal
    return copy


class _Method:
    """A compiled function, bound to an instance."""

    def __init__(self, compiled: Compiled[..., Any], instance: Any) -> None:
        self.__func__, self.__self__ = compiled, instance

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        return self.__func__.lower(self.__self__, *args, **kwargs)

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
