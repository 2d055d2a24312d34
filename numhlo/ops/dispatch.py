"""One definition of an operation serves ndarrays, `Array`s and tracers."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from numhlo.arrays.array import Array
from numhlo.ir import dtypes
from numhlo.tracer.table import implements
from numhlo.tracer.values import Tracer, as_array, has_tracers

F = TypeVar("F", bound=Callable[..., Any])


def operation(definition: F) -> F:
    """A call with an `Array` runs `definition` as a program. It thus sees only tracers and NumPy's own values."""

    @functools.wraps(definition)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        if any(isinstance(x, Array) for x in (*args, *kwargs.values())):
            return Array._apply(dispatch, *args, **kwargs)
        return definition(*args, **kwargs)

    implements(dispatch)(definition)
    return cast(F, dispatch)


def as_operands(*operands: Any) -> list[Any]:
    """All as traced arrays if any is traced, and otherwise all as ndarrays."""
    if has_tracers(operands):
        return [as_array(x) for x in operands]
    arrays = [np.asarray(x) for x in operands]
    for array in arrays:
        if not dtypes.is_supported(dtypes.native(array.dtype)):
            raise TypeError(f"expected an array of numbers, but its dtype is {array.dtype}")
    return [array.astype(dtypes.native(array.dtype), copy=False) for array in arrays]


def is_traced(x: Any) -> bool:
    return isinstance(x, Tracer)
