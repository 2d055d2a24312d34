"""Turns the interpreter's values into the words of a row, and back."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo import thresholds
from numhlo.ir import Type, Value, arena, dtypes, ops
from numhlo.ir.dtypes import FLOAT64, INT64
from numhlo.ir.intervals import interval_of
from numhlo.staging.arena import memory
from numhlo.staging.arena.memory import Header, Word
from numhlo.staging.context import current_staging
from numhlo.staging.control.merging import alternatives, narrow
from numhlo.staging.values.families import (
    Address,
    Family,
    Field,
    Handle,
    ItemType,
    Kind,
    OfArray,
    OfConstant,
    OfNumber,
    OfTuple,
    is_constant_item,
)
from numhlo.staging.values.kinds import is_plain_named_tuple
from numhlo.staging.values.objects import Choice, Raised, type_of
from numhlo.staging.values.structure import Staged
from numhlo.tracer import strides as layouts
from numhlo.tracer.cells import IN_ARENA
from numhlo.tracer.guards import PYTHON_DTYPES
from numhlo.tracer.state import OUTSIDE, refusal
from numhlo.tracer.values import TracedArray, TracedScalar, as_operand, fits_a_graph_value, new_array

HOLDS = "numbers, tuples, arrays, such containers and a few constant strings"


def options(value: Staged, when: Value | None = None) -> list[tuple[Value, Any]]:
    when, value = ops.constant(True) if when is None else when, narrow(value)
    if type(value) is not Choice:
        return [(when, value)]
    return [found for own, option in value.options for found in options(option, when & own)]


def widened(number: Value) -> list[Value]:
    if number.dtype.kind == "c":
        return [*widened(ops.real(number)), *widened(ops.imag(number))]
    return [ops.convert(number, FLOAT64 if dtypes.is_inexact(number.dtype) else INT64)]


def narrowed(word: Word, offset: int, dtype: np.dtype) -> Value:
    if dtype.kind == "c":
        real, imaginary = (narrowed(word, offset + each, dtypes.real_part(dtype)) for each in (0, arena.WORD))
        return ops.complex_(real, imaginary)
    return ops.convert(word(offset, FLOAT64 if dtypes.is_inexact(dtype) else INT64), dtype)


def home_of(array: TracedArray) -> Value:
    """The handle of the array's copy in the arena, or zero."""
    found = ops.as_index(0)
    for when, option in alternatives(array, OUTSIDE):
        for chosen, home in () if option.path else options(option.cell.home.value, when):
            found = found if home is None else ops.select(chosen, home.value, found)
    return found


def _stored(array: TracedArray, type: ItemType, when: Value) -> Address:
    """An array is copied once, however often it is stored. So neither it nor its copy may be written again."""
    is_in_order = array.ndim == 1 or (array.layout and layouts.is_c_contiguous(array.bounds, array.layout))
    if not is_in_order or 0 in array.bounds[1:] or any(length is not None for length in array.lengths[1:]):
        cause = "A container that changes with the data holds only arrays in C order whose rows have one length."
        raise refusal(cause, "Store a `.ravel().copy()`, or a number.")
    kind, length = OfArray(array.dtype, array.bounds[1:]), ops.as_index(array.length(0))
    limits = max(interval_of(length)[0], 0), array.bounds[0]
    current_staging().containers.is_stale |= type.admit_lengths(kind, *limits)
    is_new = when & ops.eq(home := home_of(array), 0)
    fresh = memory.allocate("new", math.prod(kind.row) * kind.dtype.itemsize, 0, when=is_new)
    memory.allocate("reserve", fresh, 0, length, when=is_new)
    memory.store(fresh, arena.LENGTH, arena.STORED_ARRAYS, length, is_new)
    rows, count = memory.load(fresh, arena.ROWS, arena.STORED_ARRAYS, when=is_new), length
    if array.padded.size:
        count = ops.select(memory.running(is_new), count, 0)
        ops.emit(arena.store_array, rows, count, array.padded, owner=arena.STORED_ARRAYS)
    handle = ops.select(is_new, fresh, home)
    for chosen, option in alternatives(array, OUTSIDE):
        for cell in (option.cell, *option.cell.behind):
            cell.frozen = IN_ARENA
        type.has_views |= bool(option.path or option.cell.behind)
        if not option.path:
            option.cell.home.set(Address(None, ops.select(chosen & when, handle, home_of(option))))
    return Address(kind, handle)


def _kind_of(value: Any) -> Kind:
    if isinstance(value, Address):
        found: Kind = value.tag
        return found
    if fits_a_graph_value(value):
        return OfNumber(type_of(value))
    if type(value) is tuple or (isinstance(value, tuple) and is_plain_named_tuple(type(value))):
        return OfTuple(type(value), len(value))
    if is_constant_item(type(value)):
        return OfConstant(type(value), value)
    staging = current_staging()
    staging.containers.by_line[staging.location] |= staging.containers.sites_of([value])
    name = "int of more than 64 bits" if type(value) is int else type_of(value).__name__
    cause = f"A container that changes with the data can hold {HOLDS}, but not this `{name}`."
    raise refusal(cause, "Store its numbers in a tuple, or its position in a list that does not change.")


def admitted(type: ItemType, value: Staged, when: Value | None = None, depth: int = 0) -> Staged:
    """`value` with its arrays in the arena. The type has room for it from now on."""
    found = []
    for chosen, given in options(value, when):
        option: Any = _stored(given, type, chosen) if isinstance(given, TracedArray) else given
        current_staging().containers.is_stale |= type.admit(kind := _kind_of(option))
        if sum(isinstance(x, OfTuple) for x in type.kinds) > thresholds.TUPLE_SIZES:
            raise refusal("The tuples in this container have too many different lengths.", "Use lists for those.")
        if len(type.kinds) > thresholds.KINDS or depth > thresholds.NESTED_ITEMS:
            raise refusal("The items of this container take too many forms.", "Give them all one type.")
        if isinstance(kind, OfTuple):
            parts = zip(type.kinds[kind], option, strict=True)
            option = tuple.__new__(kind.cls, [admitted(*pair, chosen, depth + 1) for pair in parts])
        found.append((chosen, option))
    return found[0][1] if len(found) == 1 else Choice(found)


def write(header: Header, address: Value, field: Field, value: Staged, when: Value | bool = True) -> None:
    """Store a value that has been `admitted`."""
    words: dict[int, list[tuple[Value, Value]]] = {
        field.link + arena.WORD * k: [(ops.constant(True), ops.as_index(0))] for k in range(field.type.size()[0])
    }

    def add(field: Field, value: Staged, reached: Value | None) -> None:
        for chosen, option in options(value, reached):
            kind, own = _kind_of(option), {}
            if len(field.type.kinds) > 1:
                own[field.start] = ops.as_index(list(field.type.kinds).index(kind))
            if isinstance(option, Address):
                own[field.link] = option.value
            elif isinstance(kind, OfNumber):
                own |= {field.payload + arena.WORD * k: x for k, x in enumerate(widened(as_operand(option).value))}
            for offset, word in own.items():
                words.setdefault(offset, []).append((chosen, word))
            for part, item in zip(field.parts(kind), option, strict=True) if isinstance(kind, OfTuple) else ():
                add(part, item, chosen)

    add(field, value, None)
    for offset, candidates in words.items():
        if len({word.dtype for _, word in candidates}) > 1:
            for chosen, word in candidates:
                memory.store(address, offset, header.family.name, word, chosen & when)
            continue
        word = candidates[0][1]
        for chosen, other in candidates[1:]:
            word = ops.select(chosen, other, word)
        memory.store(address, offset, header.family.name, word, when)


def _array_at(handle: Value, kind: OfArray, type: ItemType, when: Value) -> TracedArray:
    least, most = type.lengths[kind]
    rows, length = (memory.load(handle, x, arena.STORED_ARRAYS, when=when) for x in (arena.ROWS, arena.LENGTH))
    bounds = Type((most, *kind.row), kind.dtype)
    contents = ops.emit(arena.load_array, rows, length, type=bounds, owner=arena.STORED_ARRAYS, is_lasting=True)
    array = new_array(contents, () if least == most else (ops.bounded(length, 0, most), *[None] * len(kind.row)))
    array.cell.frozen, array.cell.home.value = IN_ARENA, Address(None, ops.select(when, handle, 0))
    return array


def decoded(field: Field, word: Word, opens_arrays: bool = True, when: Value | None = None) -> Staged:
    """The item in a row. A container that nothing was ever stored in has none, so no run can get here."""
    if not (kinds := field.type.kinds):
        raise Raised(None)
    when = ops.constant(True) if when is None else when

    def of_kind(kind: Kind, chosen: Value) -> Staged:
        match kind:
            case OfNumber(cls):
                return TracedScalar(narrowed(word, field.payload, kind.dtype), cls if cls in PYTHON_DTYPES else None)
            case OfConstant():
                return kind.value
            case OfTuple(cls):
                return tuple.__new__(cls, [decoded(part, word, opens_arrays, chosen) for part in field.parts(kind)])
            case OfArray() if opens_arrays:
                return _array_at(word(field.link, INT64), kind, field.type, chosen)
        make: Callable[..., Staged] = Handle if isinstance(kind, Family) else Address
        return make(kind, ops.select(chosen, word(field.link, INT64), 0))

    if len(kinds) == 1:
        return of_kind(next(iter(kinds)), when)
    tag = word(field.start, INT64)
    return Choice([(ops.eq(tag, k), of_kind(kind, when & ops.eq(tag, k))) for k, kind in enumerate(kinds)])
