"""NumPy's and Python's random streams. Each draw is a callback, which takes the numbers that the plain code would."""

from __future__ import annotations

import operator
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from numhlo.arrays.views import padded
from numhlo.errors import TraceError
from numhlo.ir import Type, Value
from numhlo.staging.arena import protocol
from numhlo.staging.context import current_staging
from numhlo.staging.effects.callbacks import call_back, make_on_host
from numhlo.staging.effects.entropy import seeding
from numhlo.staging.language import calls, iteration, operations
from numhlo.staging.models import direct
from numhlo.staging.values.containers import ListValue, ObjectValue
from numhlo.staging.values.families import Handle
from numhlo.staging.values.objects import METHOD_MODELS, MODELS, BoundCall, models, own_model
from numhlo.staging.values.structure import Staged
from numhlo.tracer.guards import PYTHON_DTYPES
from numhlo.tracer.quiet import without_warnings
from numhlo.tracer.sizes import as_sizes, extent_of
from numhlo.tracer.state import refusal
from numhlo.tracer.values import NUMBERS, TracedArray, TracedScalar, Tracer, as_dtype, concrete, has_tracers, new_array

_SCRATCH: dict[type, Callable[[], Staged]] = {
    np.random.Generator: lambda: np.random.default_rng(0),
    np.random.RandomState: lambda: np.random.RandomState(0),
    random.Random: lambda: random.Random(0),
}
_NOT_DRAWS = {"bytes", "randbytes", "spawn", "get_state", "set_state", "getstate", "setstate", "bit_generator"}
_SIZE_KEYWORDS = {"size", "axis", "k", "replace", "endpoint", "shuffle"}


def _method(receiver: ObjectValue, name: str) -> Any:
    cls = receiver.stands_for
    is_draw = cls in _SCRATCH and callable(getattr(cls, name, None)) and name[0] != "_" and name not in _NOT_DRAWS
    return BoundCall.of(_draw, name, receiver) if is_draw else None


METHOD_MODELS.append(_method)


def _maker(function: object, cls: type) -> Callable[..., object]:
    return lambda *args, **kwargs: make_on_host(cls.__name__, cls, function, args, kwargs, seeding)


MODELS[np.random.default_rng] = _maker(np.random.default_rng, np.random.Generator)
MODELS[np.random.RandomState] = _maker(np.random.RandomState, np.random.RandomState)
MODELS[random.Random] = _maker(random.Random, random.Random)


@models(np.random.ranf, np.random.sample)
def _random_sample(*args: Staged, **kwargs: Staged) -> Staged:
    return calls.call(current_staging().outside.captured(np.random.random_sample), *args, **kwargs)


@models(np.random.seed)
def _seed(*args: Staged, **kwargs: Staged) -> None:
    call_back("seed", np.random.seed, args, kwargs, once=seeding)


def _invoke(generator: object, name: str, /, *args: object, **kwargs: object) -> object:
    result = getattr(generator, name)(*args, **kwargs)
    return args[0] if name == "shuffle" else result


@own_model
def _draw(name: str, generator: ObjectValue, /, *args: Any, **kwargs: Staged) -> Staged:
    if "out" in kwargs:
        raise refusal("A random draw with `out=` cannot be compiled.", "Assign its result.")
    if name == "seed":
        call_back(name, _invoke, (generator, name, *args), kwargs, once=seeding)
        return None
    if args and isinstance(args[0], Handle):
        if generator.stands_for is random.Random and name in ("choice", "shuffle") and len(args) + len(kwargs) == 1:
            return protocol.drawn(name, generator, args[0])
        if name == "shuffle":
            raise refusal("NumPy's `shuffle` of a list that changes with the data cannot be compiled.", "Use an array.")
    if name == "shuffle" and args and isinstance(args[0], ListValue):
        order = _draw_numbers(name, generator, (calls.call(np.arange, calls.call(len, args[0])),), {})
        args[0].contents.set(tuple(operations.get_item(args[0], index) for index in iteration.items_of(order)))
        return None
    if generator.stands_for is random.Random and name in ("choice", "sample", "choices") and args:
        # Drawing positions takes the same numbers from the stream as drawing the items would.
        positions = _draw_exported(name, generator, (range(concrete(calls.call(len, args[0]))), *args[1:]), kwargs)
        pick = _from_range if isinstance(args[0], range) else operations.get_item
        if name == "choice":
            return pick(args[0], positions)
        return ListValue(pick(args[0], position) for position in iteration.items_of(positions))
    if generator.stands_for is random.Random and _may_be_wide(name, (*args, *kwargs.values())):
        raise refusal(f"This `{name}` may give an integer that does not fit in 64 bits.", "Draw at most 63 bits.")
    result = _draw_exported(name, generator, args, kwargs)
    if name != "shuffle":
        return result
    operations.set_item(args[0], ..., result)
    return None


def _may_be_wide(name: str, args: tuple[Staged, ...]) -> bool:
    if name == "getrandbits":
        return any(concrete(bits, "The number of bits") > 63 for bits in args)
    largest = {"randint": 2**63 - 1, "randrange": 2**63}.get(name)
    return largest is not None and any(type(x) is int and abs(x) > largest for x in args)


def _draw_exported(name: str, generator: ObjectValue, args: tuple[Staged, ...], kwargs: dict[str, Staged]) -> Staged:
    return direct.with_exported(lambda args, kwargs: _draw_numbers(name, generator, args, kwargs), args, kwargs)


def _from_range(values: range, position: Staged) -> Staged:
    return calls.call(operator.add, values.start, calls.call(operator.mul, position, values.step))


def _draw_padded(name: str, generator: ObjectValue, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Staged:
    """A draw whose size only the run knows, or None. A rehearsal shows whether the last ints are its shape."""
    if generator.stands_for is random.Random or name == "shuffle":
        return None
    given = [kwargs["size"]] if "size" in kwargs else args if name in ("rand", "randn") else args[-1:]
    asked = [size for x in given for size in (x if isinstance(x, (tuple, list)) else [x])]
    if not has_tracers(asked) or not all(x is not None and _is_integer(x) and not np.ndim(x) for x in asked):
        return None

    def shape_for(size: int) -> tuple[tuple[Staged, ...], Staged]:
        def fixed(x: Any) -> Staged:
            return type(x)(map(fixed, x)) if isinstance(x, (tuple, list)) else size

        if "size" in kwargs:
            return _rehearse(name, generator.stands_for, args, kwargs | {"size": fixed(kwargs["size"])})
        return _rehearse(name, generator.stands_for, (*args[: -len(given)], *map(fixed, given)), kwargs)

    if any(isinstance(x, TracedArray) and x.lengths for x in (*args, *kwargs.values())):
        return None
    try:
        models = [np.asarray(shape_for(size)[1]) for size in (0, 1)]
    except TraceError:
        return None
    if [model.shape for model in models] != [(0,) * len(asked), (1,) * len(asked)]:
        return None
    if not any(isinstance(size, Value) for size in as_sizes(asked)):
        return None
    bounds, lengths = extent_of(as_sizes(asked))
    drawn, keywords = (generator, name, *direct.adopted(args)), {key: direct.adopted(x) for key, x in kwargs.items()}
    types = [Type(bounds, as_dtype(models[1].dtype))]
    (value,) = call_back(name, _invoke, drawn, keywords, types, lambda result, run: [padded(result, bounds)])
    return new_array(value, lengths)


def _draw_numbers(name: str, generator: ObjectValue, args: tuple[Any, ...], kwargs: dict[str, Staged]) -> Staged:
    if (drawn_padded := _draw_padded(name, generator, args, kwargs)) is not None:
        return drawn_padded
    kwargs = {key: concrete(x, f"The `{key}` of a draw") if key in _SIZE_KEYWORDS else x for key, x in kwargs.items()}
    args, model = _rehearse(name, generator.stands_for, args, kwargs)
    array = np.asarray(model)
    drawn = (generator, name, *direct.adopted(args))
    keywords = {key: direct.adopted(value) for key, value in kwargs.items()}
    types = [Type(array.shape, as_dtype(array.dtype))]
    (value,) = call_back(name, _invoke, drawn, keywords, types, lambda result, run: [result], is_draw=True)
    if isinstance(model, list):
        return ListValue(iteration.items_of(calls.call(np.ndarray.tolist, new_array(value))))
    return (
        TracedScalar(value, type(model) if type(model) in PYTHON_DTYPES else None)
        if isinstance(model, NUMBERS)
        else new_array(value)
    )


def _rehearse(
    name: str, cls: type, args: tuple[Any, ...], kwargs: dict[str, Staged]
) -> tuple[tuple[Staged, ...], Staged]:
    """Draw from a scratch generator to learn the result's type. Arguments that decide its shape become constants."""

    def attempt(args: tuple[Staged, ...], bumped: int | None = None) -> Any:
        for fill in (_rising, _shares):
            counter = iter(range(1, 1000))
            given = [
                _stand_in(x, fill, counter, position == bumped) for position, x in enumerate((*args, *kwargs.values()))
            ]
            try:
                with without_warnings():
                    return _invoke(
                        _SCRATCH[cls](),
                        name,
                        *given[: len(args)],
                        **dict(zip(kwargs, given[len(args) :], strict=True)),
                    )
            except (ValueError, TypeError, IndexError, MemoryError):
                continue
        return None

    purpose = "The size of a random draw"
    model = attempt(args)
    for position, x in enumerate(args):
        if has_tracers(x) and (model is None or np.shape(attempt(args, position)) != np.shape(model)):
            fixed = x.unpadded() if isinstance(x, TracedArray) else concrete(x, purpose) if _is_integer(x) else x
            args = (*args[:position], fixed, *args[position + 1 :])
            model = attempt(args)
    if model is None:
        raise refusal(f"This call of the random generator's `{name}` cannot be compiled.")
    return args, model


def _is_integer(x: Staged) -> bool:
    return (
        all(map(_is_integer, x))
        if isinstance(x, (tuple, list))
        else np.dtype(getattr(x, "dtype", type(x))).kind in "iu"
    )


def _rising(shape: tuple[int, ...], dtype: np.dtype, order: int) -> np.ndarray:
    return np.full(shape, 9 * order if dtype.kind in "iu" else order / (order + 1), dtype)


def _shares(shape: tuple[int, ...], dtype: np.dtype, order: int) -> np.ndarray:
    return np.full(shape, 100 * order if dtype.kind in "iu" else 1 / shape[-1] if shape else 1000.0 * order, dtype)


def _stand_in(x: Staged, fill: Callable[..., np.ndarray], counter: Iterator[int], bumped: bool) -> Staged:
    if isinstance(x, (tuple, list)):
        if fill is _shares and has_tracers(x) and not _is_integer(x) and all(np.ndim(item) == 0 for item in x):
            return [1 / len(x)] * len(x)
        return type(x)(_stand_in(item, fill, counter, bumped) for item in x)
    if not isinstance(x, Tracer):
        return x
    if isinstance(x, TracedArray):
        shape = tuple(size + (bumped and x.length(axis) != size) for axis, size in enumerate(x.bounds))
        return fill(shape, x.dtype, next(counter)) if x.padded.known is None or x.lengths else x.padded.known.copy()
    return x.type(fill((), x.dtype, next(counter)) + (bumped and x.dtype.kind in "iu"))
