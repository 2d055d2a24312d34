"""Calls of NumPy's and SciPy's own code as one step of a program."""

from __future__ import annotations

import functools
import inspect
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from numhlo.api.cache import Cache
from numhlo.api.compiled import Compiled
from numhlo.ir import Type, dtypes, ops
from numhlo.program.backends.interface import Options
from numhlo.staging.arena.methods import run
from numhlo.staging.context import current_staging
from numhlo.staging.control.branches import Side
from numhlo.staging.effects import staleness
from numhlo.staging.effects.callbacks import call_back
from numhlo.staging.language import calls
from numhlo.staging.models import direct
from numhlo.staging.values.containers import ListValue
from numhlo.staging.values.kinds import is_plain_named_tuple
from numhlo.staging.values.objects import own_model, reachable
from numhlo.staging.values.stand_ins import INTERCEPTORS, LAST_RESORTS
from numhlo.staging.values.structure import Composite, Staged
from numhlo.tracer import table
from numhlo.tracer.guards import PYTHON_DTYPES
from numhlo.tracer.state import give_up_if, now, refusal
from numhlo.tracer.values import NUMBERS, TracedArray, TracedScalar, Tracer, as_array, concrete, has_tracers, new_array

F = TypeVar("F", bound=Callable[..., Any])
_PURE_MODULES = re.compile(
    r"numpy(\.(lib\._\w+_impl|_core\.(from)?numeric|linalg|fft|polynomial)\b.*)?$"
    r"|scipy\.(special|linalg|fft|signal|ndimage|stats|spatial|interpolate|integrate|optimize|cluster)\b"
)
_WITH_EFFECTS = re.compile(
    r"load|save|^from|^genfrom|^[sg]et|^show|^info|^test|print|plot|^put|^place|^copyto|^fill|memory|^rvs"
)
_WRITING = re.compile(r"out|output|overwrite\w*|copy|random_state|rng|seed")


def replaces(*functions: Any) -> Callable[[F], F]:
    """Trace a function in the place of a library's. Arguments that it lacks or declines go to the library's own."""

    def register(replacement: F) -> F:
        def attempt(*args: Staged, **kwargs: Staged) -> Staged:
            try:
                inspect.signature(replacement).bind(*args, **kwargs)
            except TypeError:
                return NotImplemented
            return run(replacement, *args, **kwargs)

        parameters = inspect.signature(replacement).parameters
        if all(x.kind is not x.VAR_KEYWORD for x in parameters.values()):
            vars(attempt)["keywords_served"] = tuple(parameters)
        INTERCEPTORS.update(dict.fromkeys(functions, attempt))
        return replacement

    return register


def _example(value: Any, rng: np.random.Generator, is_ordered: bool) -> Any:
    if isinstance(value, (tuple, list)):
        return type(value)(_example(item, rng, is_ordered) for item in value) if has_tracers(value) else value
    if not isinstance(value, Tracer):
        return value
    if isinstance(value, TracedScalar) and value.host:
        return value.host.example
    array = as_array(value).unpadded()
    if array.padded.known is not None:
        made = array.padded.known.copy()
    else:
        made = np.array(rng.uniform(0.1, 0.9, array.bounds) * (4 if array.dtype.kind in "iu" else 1))
        if is_ordered and made.ndim:
            is_square = made.ndim > 1 and made.shape[-1] == made.shape[-2]
            made = made @ made.mT + np.eye(made.shape[-1]) if is_square else np.sort(made)
        made = made.astype(array.dtype)
    return made if isinstance(value, TracedArray) else value.type(made[()])


def _is_bare_named_tuple(value: Any) -> bool:
    """Some of SciPy's results have further attributes."""
    return isinstance(value, tuple) and is_plain_named_tuple(type(value)) and not getattr(value, "__dict__", None)


def _leaves(value: Any) -> list[Any]:
    is_sequence = type(value) in (tuple, list) or _is_bare_named_tuple(value)
    return [leaf for item in value for leaf in _leaves(item)] if is_sequence else [value]


def _refilled(value: Any, leaves: Any) -> Any:
    if _leaves(value) == [] or _leaves(value)[0] is not value:
        items = [_refilled(item, leaves) for item in value]
        return items if type(value) is list else tuple.__new__(type(value), items)
    return next(leaves)


def _is_numeric(value: Any) -> bool:
    return (type(value) is np.ndarray or isinstance(value, NUMBERS)) and dtypes.is_supported(np.asarray(value).dtype)


def _likeness(value: Any) -> object:
    return [(type(x), np.shape(x), np.asarray(x).dtype) for x in _leaves(value)]


def _rehearsed(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """A result for made-up data, or `NotImplemented` if the call fails, has an effect or gives more than numbers."""
    state = np.random.get_state()
    for is_ordered in (False, True):
        given = _example((*args, *kwargs.values()), np.random.default_rng(0), is_ordered)
        arrays = [x for x in _leaves(given) if isinstance(x, np.ndarray)]
        for array in arrays:
            array.flags.writeable = False
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                result = function(*given[: len(args)], **dict(zip(kwargs, given[len(args) :], strict=True)))
        except Exception:
            continue
        finally:
            has_drawn = repr(np.random.get_state()) != repr(state)
            np.random.set_state(state)
        leaves = _leaves(result)
        is_fresh = all(_is_numeric(x) and not any(np.may_share_memory(x, y) for y in arrays) for x in leaves)
        return result if leaves and is_fresh and not has_drawn else NotImplemented
    return NotImplemented


def shaped_like(
    name: str, function: Callable[..., Any], model: Any, args: Any, kwargs: dict[str, Any], **options: Any
) -> Any:
    """Have each run call `function`. If its result is unlike `model`, the call goes on in Python."""
    leaves, likeness = _leaves(model), _likeness(model)
    types = [Type(np.shape(x), np.asarray(x).dtype) for x in leaves]

    def finish(result: Any, run: object) -> Sequence[Any]:
        return [True, *_leaves(result)] if _likeness(result) == likeness else [False, *(np.zeros(*x) for x in types)]

    fits, *values = call_back(name, function, args, kwargs, [Type((), dtypes.BOOL), *types], finish, **options)
    give_up_if(~fits, ValueError, f"the shape or type of the result of `{name}` depends on the data")
    made = (
        new_array(value, (), tuple(step // x.itemsize for step in np.empty_like(x).strides))
        if type(x) is np.ndarray
        else TracedScalar(value, type(x) if type(x) in PYTHON_DTYPES else None)
        for x, value in zip(leaves, values, strict=True)
    )
    return direct.adopted(_refilled(model, made))


def as_one_step(name: str, function: Callable[..., Any], args: Any, kwargs: Any, is_constant: bool = False) -> Any:
    def with_sizes(value: Any) -> Any:
        """An int may decide a shape."""
        is_size = isinstance(value, TracedScalar) and value.host is not None and value.dtype.kind in "biu"
        return concrete(value) if is_size else value.unpadded() if isinstance(value, TracedArray) else value

    def step(args: Any, kwargs: dict[str, Any]) -> Any:
        args, kwargs = tuple(map(with_sizes, args)), {key: with_sizes(x) for key, x in kwargs.items()}
        if (model := _rehearsed(function, args, kwargs)) is NotImplemented:
            return model
        given = direct.adopted(args), {key: direct.adopted(x) for key, x in kwargs.items()}
        return shaped_like(name, function, model, *given, is_constant=is_constant)

    return direct.with_exported(step, args, kwargs)


def public_name(function: Any) -> str:
    is_special = isinstance(function, np.ufunc) and getattr(np, function.__name__, None) is not function
    return f"scipy.special.{function.__name__}" if is_special else table.display_name(function)


def _pure_call(function: Any, args: tuple[Staged, ...], kwargs: dict[str, Staged]) -> Staged:
    is_pure = _PURE_MODULES.match(getattr(function, "__module__", None) or "") and not _WITH_EFFECTS.search(
        function.__name__
    )
    if isinstance(function, np.ufunc):
        is_pure = len(args) == function.nin and not all("O" in loop for loop in function.types)
    has_options = any(
        _WRITING.fullmatch(key) and x is not False and not isinstance(x, str | None) for key, x in kwargs.items()
    )
    if (
        not is_pure
        or has_options
        or not current_staging().location.line
        or not all(map(_is_data, (*args, *kwargs.values())))
    ):
        return NotImplemented
    return as_one_step(public_name(function), function, args, kwargs)


def _is_data(value: Staged) -> bool:
    found = (x for x in reachable([value], lambda owner: owner.slots() if isinstance(owner, ListValue) else ()))
    return not any(isinstance(x, (Composite, set)) and not isinstance(x, ListValue) for x in found)


LAST_RESORTS.append(_pure_call)


@own_model
def constant_call(function: Callable[..., Any], *args: Staged) -> Any:
    """The value of a function of numbers, with no derivative."""
    result = as_one_step(public_name(function), function, args, {}, is_constant=True)
    if result is NotImplemented:
        raise refusal(f"This call of `{public_name(function)}` cannot be compiled.")
    return result


@own_model
def driven(
    name: str,
    drive: Any,
    like: tuple[Staged, ...],
    function: Staged,
    probe: tuple[Staged, ...],
    *args: Staged,
) -> Any:
    """Have one of SciPy's solvers call the user's function, which is compiled on its own. There is no derivative.

    `drive` gets that function and `args`, and gives results that are `like` these. `probe` is a valid call of it.
    """
    staging, since, sites, cache = current_staging(), now(), len(current_staging().sites), Cache()
    trial = Side(lambda: calls.call(function, *probe))
    del staging.sites[sites:]
    harmless = (staging.error, staging.error_detail, staging.error_args, staging.error_cause)
    if any(slot not in harmless for slot in trial.changed(since)) or any(
        x.op.calls_python for x in trial.region.walk()
    ):
        raise refusal(f"The function that `{name}` calls has effects.", "Have it only return its result.")
    staleness.watch(name, function)

    def solve(function: Any, *args: Any) -> Any:
        return drive.example(Compiled(function, Options(), cache), *args)

    model = tuple(
        np.zeros(x.bounds, x.dtype) if isinstance(x, TracedArray) else x.type() if isinstance(x, Tracer) else x
        for x in like
    )
    return shaped_like(name, solve, model, (function, *args), {}, copy_objects=True, is_constant=True)


@own_model
def frozen(x: Any) -> Any:
    """`stop_gradient` with no copy."""
    if isinstance(x, TracedArray):
        return new_array(ops.detach(x.padded), x.lengths)
    return TracedScalar(ops.detach(x.value), x.python) if isinstance(x, TracedScalar) and x.host is None else x


@own_model
def known(value: Staged, purpose: str) -> Any:
    return concrete(value, purpose)


def at_compile_time(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of constants that runs while tracing."""
    cached = functools.cache(function)
    return own_model(lambda *args: direct.adopted(cached(*concrete(args))))
