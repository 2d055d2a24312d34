"""One operation as one compiled program. On the CPU, NumPy does the work until a program is worth its compilation."""

import functools
import operator
import time
from typing import Any

import numpy as np

from numhlo import thresholds
from numhlo.api.cache import Declined
from numhlo.api.compiled import Compiled
from numhlo.api.eager import host
from numhlo.arrays.array import Array
from numhlo.errors import DonatedArrayError
from numhlo.functions.operators import IN_PLACE, UFUNCS
from numhlo.ir import dtypes
from numhlo.program.backends.interface import Options

_POWERS = {operator.pow, operator.ipow, np.power}
_MULTIPLIED_OUT = range(-4, 9)  # exponents that stay constants, since a general power costs far more


@functools.lru_cache(maxsize=thresholds.EAGER_PROGRAMS_KEPT)
def _compiled(function: Any, *kinds: object) -> Compiled[..., object]:
    """The kinds only keep each list of programs short. Its guards decide which one fits a call."""
    return Compiled(function, Options(strict=True))


def _kind(value: Any) -> object:
    cls = type(value)
    if cls is Array:
        return value.form
    if cls is np.ndarray:
        return value.shape, value.dtype
    if cls is tuple or cls is list:
        return tuple(map(_kind, value))
    return cls


def run(function: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    kinds: list[object] = []
    for arg in args:
        if type(arg) is not Array:
            args, kinds = _prepared(function, args)
            break
        kinds.append(arg.form)
    if kwargs:
        kinds += [*kwargs, *map(_kind, kwargs.values())]
    compiled = _compiled(function, *kinds)
    if compiled.cache.sizing.in_python < thresholds.EAGER_SECONDS_IN_NUMPY and not compiled.cache.compilations:
        began, result = time.perf_counter(), host.at_once(function, args, kwargs)
        compiled.cache.sizing.in_python += time.perf_counter() - began
        if result is not NotImplemented:
            return result
    try:
        result = compiled.attempt(args, kwargs)
        if type(result) is not Declined:
            return result
        cause = result.reason.cause
    except DonatedArrayError as error:  # it names a parameter of NumPy's, which the user never wrote
        raise DonatedArrayError(f"An operand was donated{str(error).partition(' was donated')[2]}") from None
    rest, values = host.mapped(_known_integer, (args[1:], tuple(kwargs.values())))
    if _kind((rest, values)) != _kind((args[1:], tuple(kwargs.values()))):  # perhaps a size or an axis
        return run(function, (args[0], *rest), dict(zip(kwargs, values, strict=True)))
    return host.fall_back(function, args, kwargs, cause)


def _known_integer(value: Any) -> Any:
    """An integer scalar as NumPy's, which a program may be specialised on."""
    is_integer = type(value) is Array and value.form.is_scalar and value.dtype.kind in "iu"
    return value.on_host() if is_integer else value


def _prepared(function: object, args: tuple[object, ...]) -> tuple[tuple[object, ...], list[object]]:
    """The arguments as the program takes them, and their kinds."""
    if list in map(type, args) and _takes_arrays(function, args):
        args = tuple(as_ndarray(x) if type(x) is list else x for x in args)
    kinds = list(map(_kind, args))
    if function in _POWERS and type(args[1]) is int and args[1] in _MULTIPLIED_OUT:
        kinds.append(args[1])
    return args, kinds


def _takes_arrays(function: object, args: tuple[object, ...]) -> bool:
    if function in UFUNCS or function in IN_PLACE:
        return not any(type(x) is Array and x.form.is_scalar for x in args)  # a scalar may repeat a list
    return isinstance(function, np.ufunc) and len(args) == function.nin


def as_ndarray(items: list[object], dtype: np.dtype | None = None) -> object:
    """A list of numbers as one input, where a program would take each item apart."""
    if any(isinstance(item, Array) for item in items):
        return items
    array = np.array(items, dtype)
    return array if dtypes.is_supported(array.dtype) else items
