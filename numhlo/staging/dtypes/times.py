"""`datetime64` and `timedelta64`, as the int64 ticks that they are stored as."""

from __future__ import annotations

import fractions
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.functions.operators import IN_PLACE, UFUNCS
from numhlo.staging.arena.methods import run
from numhlo.staging.dtypes.shaped import BLANKS, CONVERSIONS, Shaped, unusual_dtype
from numhlo.staging.language import calls, iteration
from numhlo.staging.models import direct
from numhlo.staging.values.containers import ListValue
from numhlo.staging.values.objects import BoundCall, models, own_model, run_now, type_of
from numhlo.staging.values.outside import Outside
from numhlo.staging.values.stand_ins import INTERCEPTORS
from numhlo.staging.values.structure import Realiser, Staged
from numhlo.tracer.state import refusal
from numhlo.tracer.terms import Term, applied
from numhlo.tracer.values import TracedArray, as_operand, concrete, weak_type

NAT, LATEST = -(2**63), 2**63 - 1
_DAY = np.dtype("M8[D]")
_SECONDS = {"W": 604800, "D": 86400, "h": 3600, "m": 60, "s": 1}
_TICKS = _SECONDS | {
    unit: fractions.Fraction(1, 1000**k) for k, unit in enumerate(("ms", "us", "ns", "ps", "fs", "as"), 1)
}
_MONTHS = {"Y": 12, "M": 1}
_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_MOVING = (np.reshape, np.ravel, np.transpose, np.squeeze, np.flip, np.roll, np.take, np.repeat, np.tile, np.delete)
_MOVING_METHODS = ("copy", "reshape", "ravel", "flatten", "transpose", "squeeze", "take", "repeat")


class Times(Shaped):
    """The tag is the dtype."""

    FIELDS = ("ticks",)
    ticks: Any

    @property
    def stands_for(self) -> type:  # type: ignore[override]
        return np.ndarray if isinstance(self.ticks, TracedArray) else self.tag.type

    @property
    def description(self) -> str:
        return f"{self.tag} data"

    @classmethod
    def realiser(cls, tag: np.dtype) -> Realiser:  # type: ignore[override]
        return lambda ticks: ticks.view(tag)

    @property
    def dtype(self) -> Any:
        return self.tag

    @property
    def shape(self) -> Any:
        return self.ticks.shape

    @property
    def T(self) -> Times:
        return Times(self.tag, self.ticks.T)

    def on_getitem(self, key: Any) -> Times:
        return Times(self.tag, self.ticks[key])

    def on_setitem(self, key: Any, value: Any) -> None:
        self.ticks[key] = _ticks_in(value, self.tag)

    def on_bool(self) -> bool:
        return bool(self.ticks) or (
            self.tag.kind == "M" and not isinstance(self, np.ndarray) and _epoch_is_true(self.tag)
        )

    def fill(self, value: Any) -> None:
        self[...] = value  # type: ignore[index]

    @own_model
    def astype(self, dtype: Staged) -> Staged:
        if (found := unusual_dtype(dtype)) is not None:
            made = _converted(self, found) if found.kind in "mM" else NotImplemented
            if made is NotImplemented:
                raise refusal(f"The conversion of {self.tag} to {found} cannot be compiled.")
            return made if self.stands_for is np.ndarray else calls.call(operator.getitem, made, ())
        return calls.call(np.ndarray.astype, self.ticks, dtype)

    @own_model
    def view(self, dtype: Staged) -> Staged:
        if (found := unusual_dtype(dtype)) is not None and found.kind in "mM":
            return Times(found, self.ticks)
        return calls.call(np.ndarray.view, self.ticks, dtype)

    def dynamic_attribute(self, name: str) -> Staged:
        if name in _MOVING_METHODS:
            return BoundCall.of(_moved, getattr(np.ndarray, name), self)
        return BoundCall.of(getattr(np, name), self) if name in _METHODS else NotImplemented

    def operate(self, function: Callable[..., Any], *operands: Any) -> Staged:
        result = _of_ufunc(UFUNCS[IN_PLACE.get(function, function)], *operands)
        if function not in IN_PLACE or type_of(operands[0]) is not np.ndarray or result is NotImplemented:
            return result
        if not isinstance(operands[0], Times) or not isinstance(result, Times) or result.tag != operands[0].tag:
            return NotImplemented
        calls.call(operator.setitem, operands[0], ..., result)
        return operands[0]

    def apply(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Staged:
        if isinstance(function, np.ufunc) and not kwargs and len(args) == function.nin:
            return _of_ufunc(function, *args)
        if "out" in kwargs or not args:
            return NotImplemented
        if function in _MOVING and args[0] is self:
            return _moved(function, *args, **kwargs)
        if function in (np.concatenate, np.stack, np.array) and isinstance(args[0], (tuple, ListValue)):
            if {*kwargs} - {"axis"} or len(args) > 1 + (function is not np.array):
                return NotImplemented
            dtype, parts = _alike(*iteration.items_of(args[0]))
            return Times(dtype, calls.call(function, parts, *args[1:], **kwargs))
        if function is np.where and len(args) == 3:
            dtype, parts = _alike(*args[1:])
            return Times(dtype, calls.call(np.where, args[0], *parts))
        if function in _FUNCTIONS and args[0] is self:
            return run(_FUNCTIONS[function], *args, **kwargs)
        return super().apply(function, args, kwargs)


@own_model
def _epoch_is_true(dtype: np.dtype) -> bool:
    return bool(np.zeros((), dtype)[()])


@own_model
def _moved(function: Callable[..., Any], times: Times, /, *args: Staged, **kwargs: Staged) -> Times:
    return Times(times.tag, calls.call(function, times.ticks, *args, **kwargs))


def _constant(value: Any) -> Times:
    return Times(value.dtype, direct.adopted(value.view(np.int64)))


def _unless(is_nat: Any, ticks: Any) -> Any:
    return np.where(is_nat, NAT, ticks)[()]


def _scaled(ticks: Any, times: int, over: int) -> Any:
    return _unless(ticks == NAT, ticks * times // over)


def _first_days(months: Any) -> Any:
    """Years begin in March here, so that a leap day comes last."""
    year, month = (months - 2) // 12 + 1970, (months - 2) % 12
    return _unless(months == NAT, 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 - 719468)


def _months(days: Any) -> Any:
    guess = (days + 16) * 4800 // 146097  # The months of 400 years are never half a month from their mean.
    return _unless(days == NAT, guess - (_first_days(guess) > days))


def _in_unit(ticks: Any, source: np.dtype, target: np.dtype) -> Any:
    (old, old_count), (new, new_count) = np.datetime_data(source), np.datetime_data(target)
    if (old, old_count) == (new, new_count) or old == "generic":
        return ticks
    for sizes in (_TICKS, _MONTHS):
        if old in sizes and new in sizes:
            ratio = fractions.Fraction(sizes[old] * old_count) / (sizes[new] * new_count)
            return run(_scaled, ticks, ratio.numerator, ratio.denominator)
    if source.kind != "M" or new == "generic":
        raise refusal(f"The conversion of {source} to {target} cannot be compiled.", "Use a unit of fixed length.")
    if old in _MONTHS:
        return _in_unit(run(_first_days, _in_unit(ticks, source, np.dtype("M8[M]"))), _DAY, target)
    return _in_unit(run(_months, _in_unit(ticks, source, _DAY)), np.dtype("M8[M]"), target)


@own_model
def _ticks_in(value: Any, dtype: np.dtype) -> Any:
    if isinstance(value, str):
        return _constant(run_now(np.array, value, dtype)[()]).ticks
    if isinstance(value, Times) and value.tag.kind == dtype.kind:
        return _in_unit(value.ticks, value.tag, dtype)
    if type_of(value) not in (np.ndarray, int) and not issubclass(type_of(value), np.integer):
        raise refusal(f"A `{type_of(value).__name__}` cannot become {dtype} in compiled code.")
    if isinstance(value, Times) or as_operand(value).dtype.kind not in "iub":
        raise refusal(f"Only integers can become {dtype} in compiled code.")
    return calls.call(np.int64, value) if type_of(value) is not np.ndarray else calls.call(np.asarray, value, np.int64)


def _converted(data: Any, dtype: np.dtype) -> Staged:
    if isinstance(data, (tuple, ListValue)):
        items = iteration.items_of(data)
        if all(isinstance(item, str) for item in items):
            return _constant(run_now(np.array, items, dtype))
        return Times(dtype, calls.call(np.array, tuple(_ticks_in(item, dtype) for item in items), np.int64))
    if np.datetime_data(dtype)[0] == "generic":
        return NotImplemented
    return Times(dtype, calls.call(np.array, _ticks_in(data, dtype)))


def _alike(*values: Any) -> tuple[np.dtype, tuple[Any, ...]]:
    if not all(isinstance(x, Times) and x.tag.kind == values[0].tag.kind for x in values):
        raise refusal("Dates, durations and numbers cannot be mixed here in compiled code.")
    dtype = run_now(np.result_type, *(x.tag for x in values))
    return dtype, tuple(_ticks_in(x, dtype) for x in values)


def _compared(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    is_nat = (a == NAT) | (b == NAT)
    return ufunc(a, b) | is_nat if ufunc is np.not_equal else ufunc(a, b) & ~is_nat


def _propagated(ufunc: np.ufunc, a: Any, *rest: Any) -> Any:
    return _unless((a == NAT) | (rest[0] == NAT if rest else False), ufunc(a, *rest))


def _product(ticks: Any, factor: Any) -> Any:
    product = ticks * factor
    return _unless((ticks == NAT) | ~np.isfinite(product), product.astype(np.int64))


def _share(ticks: Any, divisor: Any) -> Any:
    """It is rounded towards zero."""
    if divisor.dtype.kind == "f":
        return _unless((ticks == NAT) | ~np.isfinite(ticks / divisor), (ticks / divisor).astype(np.int64))
    return _unless((ticks == NAT) | (divisor == 0), abs(ticks) // abs(divisor) * np.sign(ticks) * np.sign(divisor))


def _ratio(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    is_nat = (a == NAT) | (b == NAT)
    if ufunc is np.remainder:
        return _unless(is_nat | (b == 0), a % b)
    return np.where(is_nat, np.nan if ufunc is np.divide else 0, ufunc(a, b))[()]


def _of_ufunc(ufunc: np.ufunc, *operands: Any) -> Staged:
    if not all(isinstance(x, Times) or hasattr(x, "dtype") or weak_type(x) for x in operands):
        return NotImplemented
    given = [x.tag if isinstance(x, Times) else np.dtype(weak_type(x) or x.dtype) for x in operands]
    try:
        *dtypes, result = ufunc.resolve_dtypes((*given, None))
    except (TypeError, ValueError):
        return NotImplemented
    ticks = [
        _ticks_in(x, dtype) if dtype.kind in "mM" else calls.call(np.dtype(dtype.name).type, x)
        for x, dtype in zip(operands, dtypes, strict=True)
    ]
    found: Any
    if ufunc is np.isnat:
        found = calls.call(operator.eq, ticks[0], NAT)
    elif ufunc in _COMPARISONS:
        found = run(_compared, ufunc, *ticks)
    elif ufunc in (np.add, np.subtract, np.negative, np.positive, np.absolute, np.maximum, np.minimum):
        found = run(_propagated, ufunc, *ticks)
    elif ufunc is np.multiply:
        found = run(_product, *ticks[:: 1 if dtypes[0].kind == "m" else -1])
    elif ufunc in (np.divide, np.floor_divide, np.remainder) and dtypes[1].kind == "m":
        found = run(_ratio, ufunc, *ticks)
    elif ufunc is np.divide or (ufunc is np.floor_divide and np.timedelta64(-1, "s") // 2 == np.timedelta64(0, "s")):
        found = run(_share, *ticks)
    else:
        return NotImplemented
    return Times(result, found) if result.kind in "mM" else found


def _nat_last(ticks: Any) -> Any:
    return ticks - 1  # The lowest integer wraps round to the highest.


def _sort(a: Times, *args: Any, **kwargs: Any) -> Times:
    return Times(a.tag, np.sort(_nat_last(a.ticks), *args, **kwargs) + 1)


def _argsort(a: Times, *args: Any, **kwargs: Any) -> Any:
    return np.argsort(_nat_last(a.ticks), *args, **kwargs)


def _unique(a: Times) -> Times:
    return Times(a.tag, np.unique(_nat_last(a.ticks)) + 1)


_alike_ticks = own_model(lambda *values: _alike(*values)[1])


def _searchsorted(a: Times, v: Any, side: Any = "left") -> Any:
    haystack, needles = _alike_ticks(a, v)
    return np.searchsorted(_nat_last(haystack), _nat_last(needles), side)


def _min(a: Times, axis: Any = None) -> Times:
    return Times(a.tag, np.min(a.ticks, axis))


def _max(a: Times, axis: Any = None) -> Times:
    return Times(a.tag, np.max(_nat_last(a.ticks), axis) + 1)


def _argmin(a: Times, axis: Any = None) -> Any:
    return np.argmin(a.ticks, axis)


def _argmax(a: Times, axis: Any = None) -> Any:
    return np.argmax(_nat_last(a.ticks), axis)


def _diff(a: Any) -> Any:
    return a[..., 1:] - a[..., :-1]


def _sum(a: Any, axis: Any = None) -> Times:
    return Times((a + a).dtype, _unless((a.ticks == NAT).any(axis), a.ticks.sum(axis)))


def _cumsum(a: Any, axis: Any = None) -> Times:
    return Times((a + a).dtype, _unless(np.cumsum(a.ticks == NAT, axis) > 0, np.cumsum(a.ticks, axis)))


def _mean(a: Any, axis: Any = None) -> Any:
    return _sum(a, axis) / (a.size if axis is None else a.shape[axis])  # type: ignore[operator]


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    getattr(np, function.__name__[1:]): function
    for function in (_sort, _argsort, _unique, _searchsorted, _min, _max, _argmin, _argmax, _diff, _sum, _cumsum, _mean)
}
_METHODS = ("argsort", "searchsorted", "min", "max", "argmin", "argmax", "sum", "cumsum", "mean")


def _scalar(cls: type, value: Any = "NaT", *unit: Any) -> Staged:
    if isinstance(value, str) and value.lower() in ("now", "today"):
        raise refusal(f"`np.datetime64({value!r})` cannot be compiled.", "Pass the time as an argument.")
    if direct.is_constant((value, *unit)):
        return _constant(run_now(cls, value, *unit))
    dtype = run_now(cls, 0, *concrete(unit)).dtype if unit or not isinstance(value, Times) else value.tag
    return Times(dtype, _ticks_in(value, dtype))


def _viewed(array: Any, dtype: Staged = None, *more: Staged, **options: Staged) -> Staged:
    found = unusual_dtype(dtype)
    is_of_ticks = found is not None and found.kind in "mM" and array.dtype == np.int64 and not (more or options)
    return Times(found, array) if is_of_ticks else NotImplemented


def _ticks_of(times: Any) -> Any:
    return times.view(np.int64)


def _import(outside: Outside, term: Term, example: Any) -> Staged:
    if not example.dtype.isnative:
        return NotImplemented
    return Times(example.dtype, outside.read(applied(_ticks_of, term), _ticks_of(example), outside.label(term)))


for _cls in (np.datetime64, np.timedelta64):
    Outside.importers[_cls], _kind = _import, np.dtype(_cls).kind
    models(_cls)(functools.partial(_scalar, _cls))
    BLANKS[_kind] = lambda function, shape, dtype: Times(dtype, calls.call(function, shape, np.int64))
    CONVERSIONS[_kind] = _converted
INTERCEPTORS[np.ndarray.view] = _viewed
