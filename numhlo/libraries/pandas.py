"""Numeric columns of a `DataFrame`, and a `Series`, as data. Each call reads them anew, and nothing aligns an index."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from numhlo.functions.operators import UFUNCS
from numhlo.staging.context import current_staging
from numhlo.staging.language import calls, iteration
from numhlo.staging.values.containers import ListValue
from numhlo.staging.values.objects import Reason, Unsupported, own_model, type_of
from numhlo.staging.values.outside import Outside
from numhlo.staging.values.stand_ins import StandIn
from numhlo.staging.values.structure import Staged
from numhlo.tracer.guards import IS
from numhlo.tracer.state import refusal
from numhlo.tracer.terms import Term, applied
from numhlo.tracer.values import NUMBERS, TracedArray, Tracer

_CONVERSIONS = (np.asarray, np.array, np.asanyarray, np.ascontiguousarray)
_JOINS = (np.concatenate, np.stack, np.column_stack, np.vstack, np.hstack)
_BY_POSITION = (*_CONVERSIONS, *_JOINS, np.shape, np.ndim, np.size, np.where, np.dot, np.interp)
_REDUCTIONS = {np.sum: "sum", np.mean: "mean", np.min: "min", np.max: "max"}


def _has_numbers(data: Any) -> bool:
    """pandas' own dtypes, which have a mask, do not count."""
    dtypes = [data.dtype] if isinstance(data, pd.Series) else data.dtypes
    return all(isinstance(dtype, np.dtype) and dtype.kind in "biufc" for dtype in dtypes)


def _values(term: Term, example: Any) -> Any:
    outside = current_staging().outside
    outside.guards.require(applied(_has_numbers, term), IS, has_numbers := _has_numbers(example))
    if not has_numbers:
        raise refusal(
            f"`{outside.label(term)}` is not of one of NumPy's numeric dtypes.", "Convert it before the call."
        )
    convert = type(example).to_numpy
    return outside.read(applied(convert, term), convert(example), outside.label(term))


class Series(StandIn):
    """The tag gives the caller's series or frame whose index it has."""

    FIELDS = ("values",)
    REMEDY = "Do it before the call, or work on `.to_numpy()`."
    stands_for = pd.Series
    values: Any

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Any:
        return np.array(self.values, dtype) if copy else np.asarray(self.values, dtype)

    @property
    def iloc(self) -> Any:
        return _Positions(None, self.values)

    def on_len(self) -> Any:
        return len(self.values)

    def on_iter(self) -> Any:
        return map(lambda x: x.item(), self.values)  # noqa: C417

    def sum(self) -> Any:
        return np.nansum(self.values)

    def mean(self) -> Any:
        return np.nanmean(self.values)

    def min(self) -> Any:
        return np.nanmin(self.values) if len(self.values) else np.nan

    def max(self) -> Any:
        return np.nanmax(self.values) if len(self.values) else np.nan

    def std(self, *, ddof: int = 1) -> Any:
        return np.nanstd(self.values, ddof=ddof)

    def var(self, *, ddof: int = 1) -> Any:
        return np.nanvar(self.values, ddof=ddof)

    def dynamic_attribute(self, name: str) -> Staged:
        return calls.call(getattr, self.values, name) if name in ("shape", "size", "dtype", "ndim") else NotImplemented

    def _elementwise(self, function: Callable[..., Any], operands: Any) -> Staged:
        """pandas has rules of its own for integers and bools, and aligns two series by their indices."""
        if not all(x.tag is self.tag if isinstance(x, Series) else isinstance(x, (Tracer, *NUMBERS)) for x in operands):
            return NotImplemented
        if self.values.dtype.itemsize < 8 and any(issubclass(type_of(x), np.generic) for x in operands):
            return NotImplemented  # pandas promotes with NumPy's scalars as with Python's.
        arrays = [x.values if isinstance(x, Series) else x for x in operands]
        if any(isinstance(x, TracedArray) and x.ndim and x.bounds != self.values.bounds for x in arrays):
            return NotImplemented
        result = calls.call(function, *arrays)
        is_plain = isinstance(result, TracedArray) and UFUNCS.get(function, function) not in (
            np.floor_divide,
            np.remainder,
            np.matmul,
        )
        return Series(self.tag, result) if is_plain else NotImplemented

    def operate(self, function: Callable[..., Any], *operands: Any) -> Staged:
        is_arithmetic = self.values.dtype.kind != "b" and function not in (operator.and_, operator.or_, operator.xor)
        return self._elementwise(function, operands) if function in UFUNCS and is_arithmetic else NotImplemented

    def apply(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Staged:
        if isinstance(function, np.ufunc) and not kwargs and len(args) == function.nin:
            return self._elementwise(function, args)
        if function in _REDUCTIONS and len(args) + len(kwargs) == 1:
            return calls.call(calls.call(getattr, self, _REDUCTIONS[function]))
        if function in (np.std, np.var) and len(args) == 1 and {*kwargs} <= {"ddof"}:
            return calls.call(calls.call(getattr, self, function.__name__), ddof=kwargs.get("ddof", 0))
        if function not in _BY_POSITION or any(isinstance(x, StandIn) for x in kwargs.values()):
            return NotImplemented
        return calls.call(function, *map(_as_arrays, args), **kwargs)


def _as_arrays(value: Staged) -> Staged:
    if isinstance(value, (tuple, ListValue)):
        return tuple(map(_as_arrays, iteration.items_of(value)))
    return value.values if isinstance(value, (Series, Frame)) else value


class _Positions(StandIn):
    FIELDS = ("values",)
    description = "`iloc`"
    values: Any

    @own_model
    def on_getitem(self, key: Any) -> Staged:
        if isinstance(key, (slice, tuple, ListValue, TracedArray)):
            raise refusal("`iloc` compiles only for one position.", "Index `.to_numpy()`.")
        return calls.call(operator.getitem, self.values, key)


def _has_column(frame: Any, name: object) -> bool:
    return name in frame.columns


class Frame(StandIn):
    """The tag has its term, and what gives the frame of the call that is being traced."""

    REMEDY = Series.REMEDY
    stands_for = pd.DataFrame

    @own_model
    def on_getitem(self, key: Any) -> Staged:
        (term, example), outside = self.tag, current_staging().outside
        keys = list(iteration.items_of(key)) if isinstance(key, ListValue) else [key]
        if not all(type(each) in (str, int) and _has_column(example(), each) for each in keys):
            raise refusal(
                "A `DataFrame` can be indexed only by the names of its columns in compiled code.", "Use `.to_numpy()`."
            )
        chosen = keys if isinstance(key, ListValue) else key
        part, own = example()[chosen], outside.guards.bind(term.item(chosen), f"{outside.label(term)}[{chosen!r}]")
        outside.guards.require_type(own, part)
        return Series(term, _values(own, part)) if isinstance(part, pd.Series) else Frame((own, lambda: part))

    @property
    @own_model
    def values(self) -> Any:
        return _values(self.tag[0], self.tag[1]())

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Any:
        return np.array(self.values, dtype) if copy else np.asarray(self.values, dtype)

    @property
    @own_model
    def shape(self) -> Any:
        return current_staging().outside.read(self.tag[0].attribute("shape"), self.tag[1]().shape)

    def on_len(self) -> Any:
        return self.shape[0]

    def dynamic_attribute(self, name: str) -> Staged:
        is_column = not hasattr(pd.DataFrame, name) and _has_column(self.tag[1](), name)
        return self.on_getitem(name) if is_column else NotImplemented

    def apply(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Staged:
        is_converted = function in _CONVERSIONS and args[0] is self
        return calls.call(function, self.values, *args[1:], **kwargs) if is_converted else NotImplemented


def _import_series(outside: Outside, term: Term, example: Any) -> Staged:
    if _has_numbers(example):
        return Series(term, _values(term, example))
    outside.guards.require(applied(_has_numbers, term), IS, False)
    return Unsupported(
        Reason(f"`{outside.label(term)}` is a `Series` that is not of a numeric dtype of NumPy's.", term)
    )


Outside.importers[pd.Series] = _import_series
Outside.importers[pd.DataFrame] = lambda outside, term, example: Frame((term, lambda: example))
