"""Structured arrays and their elements, as one array for each field. An element is a view, as it is in NumPy."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numhlo.staging.arena.methods import leave_to_python, run
from numhlo.staging.dtypes.shaped import BLANKS, CONVERSIONS, Shaped
from numhlo.staging.language import calls, iteration, operations
from numhlo.staging.values.containers import ListValue
from numhlo.staging.values.objects import own_model, raised, run_now, type_of
from numhlo.staging.values.outside import Outside
from numhlo.staging.values.structure import Realiser, Staged
from numhlo.tracer.state import refusal
from numhlo.tracer.terms import Term, applied
from numhlo.tracer.values import TracedArray, concrete


class RecordKind(NamedTuple):
    dtype: np.dtype
    cls: type  # `ndarray`, `recarray`, or that of an element

    @property
    def names(self) -> tuple[str, ...]:
        return self.dtype.names or ()

    @property
    def is_element(self) -> bool:
        return not issubclass(self.cls, np.ndarray)


def _is_integer(key: Staged) -> bool:
    if isinstance(key, TracedArray):
        return not key.ndim and key.dtype.kind in "iu"
    return type_of(key) is int or issubclass(type_of(key), np.integer)


class Structured(Shaped):
    tag: RecordKind

    @property
    def stands_for(self) -> type:  # type: ignore[override]
        return self.tag.cls

    @property
    def description(self) -> str:
        return "a structured array"

    @classmethod
    def realiser(cls, tag: RecordKind) -> Realiser:  # type: ignore[override]
        return functools.partial(_assembled, tag)

    @property
    def dtype(self) -> Any:
        return self.tag.dtype

    @property
    @own_model
    def shape(self) -> Any:
        whole = calls.call(getattr, self.parts[0], "shape")
        return whole[: len(whole) - self.tag.dtype[0].ndim]

    def _field(self, key: Any) -> Any:
        """The part that a key names, or None."""
        if self.tag.is_element and _is_integer(key):
            return run_now(operator.getitem, self.parts, concrete(key, "The position of a field"))
        if isinstance(key, str) and key not in self.tag.names:
            raise raised(ValueError, f"no field of name {key}")
        return self.parts[self.tag.names.index(key)] if isinstance(key, str) else None

    def _positions(self, key: Any) -> tuple[Any, ...]:
        """The key for each field, which may have further axes."""
        keys = key if type(key) is tuple else (key,)
        if self.tag.is_element or any(
            isinstance(x, ListValue) and str in map(type, iteration.items_of(x)) for x in keys
        ):
            raise refusal("Several fields of a structured array cannot be taken at once.", "Take them one by one.")
        has_dots, rank = any(x is ... for x in keys), len(self.shape)
        used = sum(
            getattr(x, "ndim", 1) if getattr(x, "dtype", 0) == np.bool_ else x is not None and x is not ...
            for x in keys
        )
        if used > rank:
            raise raised(IndexError, f"too many indices for array: array is {rank}-dimensional")
        if has_dots:
            keys = tuple(y for x in keys for y in ([slice(None)] * (rank - used) if x is ... else [x]))
        return (*keys, ...)

    @own_model
    def on_getitem(self, key: Any) -> Staged:
        if (field := self._field(key)) is not None:
            is_scalar = self.tag.is_element and not calls.call(getattr, field, "shape")
            return operations.get_item(field, () if is_scalar and not isinstance(field, Structured) else ...)
        keys = tuple(
            operations.get_item(x, ()) if isinstance(x, TracedArray) and _is_integer(x) else x
            for x in (key if type(key) is tuple else (key,))
        )
        positions = self._positions(keys)
        is_element = len(keys) == len(self.shape) and all(map(_is_integer, keys))
        cls = self.tag.dtype.type if is_element else self.tag.cls
        return Structured(self.tag._replace(cls=cls), *(operations.get_item(part, positions) for part in self.parts))

    @own_model
    def on_setitem(self, key: Any, value: Any) -> None:
        if (field := self._field(key)) is not None:
            operations.set_item(field, ..., value)
            return
        if isinstance(value, ListValue):
            value = _converted(value, self.tag.dtype)
        values = (
            value.parts
            if isinstance(value, Structured)
            else value
            if isinstance(value, tuple)
            else [value] * len(self.parts)
        )
        if len(values) != len(self.parts):
            raise raised(ValueError if isinstance(value, tuple) else TypeError, "the numbers of fields differ")
        positions = self._positions(key)
        if isinstance(value, Structured):  # Its fields may be ours, in another order.
            values = [calls.call(np.copy, part) for part in values]
        for part, new in zip(self.parts, values, strict=True):
            operations.set_item(part, positions, new)

    @own_model
    def on_setattr(self, name: str, value: Staged) -> None:
        if self.dynamic_attribute(name) is NotImplemented:
            raise refusal(f"Setting `{name}` of a structured array cannot be compiled.")
        self.on_setitem(name, value)

    @own_model
    def on_len(self) -> Staged:
        return len(self.parts) if self.tag.is_element else run(Shaped.on_len, self)

    @own_model
    def on_iter(self) -> Staged:
        return (
            calls.call(iter, tuple(map(self.on_getitem, self.tag.names))) if self.tag.is_element else super().on_iter()
        )

    @own_model
    def on_bool(self) -> Staged:
        raise refusal("The truth of a structured array cannot be compiled.", "Test one of its fields.")

    @own_model
    def copy(self) -> Staged:
        return Structured(self.tag, *(calls.call(calls.call(getattr, part, "copy")) for part in self.parts))

    def sort(self: Any, **options: Any) -> None:
        self[...] = np.sort(self, **options)

    def dynamic_attribute(self, name: str) -> Staged:
        is_field = (
            self.tag.cls in (np.recarray, np.record) and name in self.tag.names and not hasattr(self.tag.cls, name)
        )
        return self.on_getitem(name) if is_field else NotImplemented

    def apply(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Staged:
        if (
            function in (np.sort, np.argsort)
            and args == (self,)
            and {*kwargs} <= {"order", "kind"}
            and len(self.shape) == 1
        ):
            given = kwargs.get("order", ())
            names = dict.fromkeys(
                [*((given,) if isinstance(given, str) else iteration.items_of(given)), *self.tag.names]
            )
            keys = [self.on_getitem(name) for name in names][::-1]
            if any(self.tag.dtype[name].shape or self.tag.dtype[name].names for name in self.tag.names):
                return NotImplemented
            order = calls.call(
                np.lexsort, tuple(calls.call(operator.sub, x.ticks, 1) if hasattr(x, "ticks") else x for x in keys)
            )
            return order if function is np.argsort else self.on_getitem(order)
        if function is np.concatenate and len(args) + len(kwargs) == 1:
            arrays: Any = iteration.items_of(args[0])
            if all(isinstance(x, Structured) and x.tag == self.tag == (self.tag.dtype, np.ndarray) for x in arrays):
                return Structured(
                    self.tag, *(calls.call(function, x) for x in zip(*(x.parts for x in arrays), strict=True))
                )
        return super().apply(function, args, kwargs)


def _assembled(kind: RecordKind, *fields: np.ndarray) -> Any:
    """A view, if the fields lie in one structured array's memory."""
    rank = fields[0].ndim - kind.dtype[0].ndim
    offsets = [kind.dtype.fields[name][1] for name in kind.names]  # type: ignore[index]
    places = {(x.ctypes.data - offset, x.strides[:rank]) for x, offset in zip(fields, offsets, strict=True)}
    if len(places) == 1 and (len(fields) > 1 or kind.dtype[0].itemsize == kind.dtype.itemsize):
        ((address, strides),) = places
        interface = {
            "version": 3,
            "shape": fields[0].shape[:rank],
            "strides": strides or None,
            "typestr": f"|V{kind.dtype.itemsize}",
        }
        interface["data"] = address, not fields[0].flags.writeable
        made = np.asarray(types.SimpleNamespace(__array_interface__=interface, owners=fields)).view(kind.dtype)
    else:
        made = np.zeros(fields[0].shape[:rank], kind.dtype)
        for name, field in zip(kind.names, fields, strict=True):
            made[name] = field
    return made[()] if kind.is_element else made.view(kind.cls) if kind.cls is np.recarray else made


def _blank(function: Callable[..., Any], shape: Any, dtype: np.dtype) -> Structured:
    sizes = iteration.items_of(shape) if isinstance(shape, (tuple, ListValue)) else (shape,)
    fields = (dtype[name] for name in dtype.names or ())
    return Structured(
        RecordKind(dtype, np.ndarray), *(calls.call(function, (*sizes, *x.shape), x.base) for x in fields)
    )


def _converted(data: Any, dtype: np.dtype) -> Staged:
    return run(_filled, data, dtype) if type_of(data) is list else NotImplemented


def _filled(rows: Any, dtype: np.dtype) -> Any:
    made = np.zeros(len(rows), dtype)
    for position, row in enumerate(rows):
        leave_to_python(
            not isinstance(row, (tuple, np.void)), "a structured array is made of more than one list of tuples"
        )
        made[position] = row
    return made


def _field_of(records: Any, name: str) -> np.ndarray:
    """It is a view, even for a single element."""
    found: np.ndarray = np.asarray(records)[name]
    return found


def _import(outside: Outside, term: Term, example: Any) -> Staged:
    if not example.dtype.names:
        return NotImplemented
    label = outside.label(term)
    fields = [
        outside.read(applied(_field_of, term, x), _field_of(example, x), f"{label}[{x!r}]") for x in example.dtype.names
    ]
    return Structured(RecordKind(example.dtype, np.ndarray if type(example) is np.memmap else type(example)), *fields)


Outside.importers[np.void], BLANKS["V"], CONVERSIONS["V"] = _import, _blank, _converted
