"""What the stand-ins for arrays of other dtypes have in common."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.staging.language import calls, iteration
from numhlo.staging.values.containers import ListValue
from numhlo.staging.values.objects import MISSING, own_model, raised, run_now
from numhlo.staging.values.stand_ins import INTERCEPTORS, StandIn
from numhlo.staging.values.structure import Staged
from numhlo.tracer.values import concrete

# By the kind of a dtype: what makes an array of it, given NumPy's function and the shape.
BLANKS: dict[str, Callable[..., Staged]] = {}
CONVERSIONS: dict[str, Callable[..., Staged]] = {}  # The same, given some data.


class Shaped(StandIn):
    shape: Any

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def on_len(self) -> Any:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    @own_model
    def on_iter(self) -> Staged:
        if not calls.call(getattr, self, "shape"):
            raise raised(TypeError, "iteration over a 0-d array")
        item = functools.partial(calls.call, operator.getitem, self)
        return iteration.IteratorValue(iteration.Indexed(calls.call(len, self), item))

    def apply(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Staged:
        if not args or args[0] is not self or len(args) + len(kwargs) > 1:
            return NotImplemented
        if function in (np.shape, np.ndim, np.size):
            return calls.call(getattr, self, function.__name__)
        if function in (np.zeros_like, np.empty_like) and self.stands_for is np.ndarray:
            return calls.call(np.zeros, *(calls.call(getattr, self, name) for name in ("shape", "dtype")))
        if function in (np.asarray, np.copy, np.array) and self.stands_for is np.ndarray:
            return self if function is np.asarray else calls.call(calls.call(getattr, self, "copy"))
        return NotImplemented


def unusual_dtype(given: Staged) -> np.dtype | None:
    """Of dates, durations or records."""
    if isinstance(given, ListValue):
        given = [tuple(concrete(x)) for x in iteration.items_of(given) if isinstance(x, tuple)]
    if not isinstance(given, (str, np.dtype, list)) and given is not np.datetime64 and given is not np.timedelta64:
        return None
    dtype: np.dtype = run_now(np.dtype, given)
    return dtype if dtype.kind in "mM" or dtype.names else None


def _blank(
    function: Callable[..., Any], shape: Staged = MISSING, dtype: Staged = None, *more: Staged, **options: Staged
) -> Staged:
    found = unusual_dtype(dtype)
    return NotImplemented if found is None or more or options else BLANKS[found.kind](function, shape, found)


def _converted(data: Staged = MISSING, dtype: Staged = None, *more: Staged, **options: Staged) -> Staged:
    found = unusual_dtype(dtype)
    return NotImplemented if found is None or more or options else CONVERSIONS[found.kind](data, found)


def _full(
    shape: Staged = MISSING, fill_value: Staged = None, dtype: Staged = None, *more: Staged, **options: Staged
) -> Staged:
    if dtype is None and isinstance(fill_value, Shaped):
        dtype = calls.call(getattr, fill_value, "dtype")
    if (made := _blank(np.zeros, shape, dtype, *more, **options)) is not NotImplemented:
        calls.call(operator.setitem, made, ..., fill_value)
    return made


INTERCEPTORS.update({function: functools.partial(_blank, function) for function in (np.zeros, np.empty, np.ones)})
INTERCEPTORS.update({np.array: _converted, np.ndarray.astype: _converted, np.full: _full})
