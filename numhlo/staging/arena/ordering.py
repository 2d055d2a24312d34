"""Compares and hashes items as Python does, with no branch. Where Python's answer needs more, the run is given up."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numhlo.ir import Value, ops
from numhlo.ir import primitives as p
from numhlo.ir.dtypes import FLOAT32, FLOAT64, INT64, UINT64
from numhlo.staging.arena.items import options
from numhlo.staging.values.families import Address, Handle, is_constant_item
from numhlo.staging.values.objects import raised, type_of
from numhlo.staging.values.structure import Staged
from numhlo.tracer.state import give_up_if, refusal
from numhlo.tracer.values import as_operand, fits_a_graph_value

_MIXER = -0x61C8864680B583EB  # 2**64 over the golden ratio
_UNSURE = "items that are NaN, containers or of unlike types are compared"


class Verdict(NamedTuple):
    less: Value
    equal: Value
    doubts_order: Value
    doubts_equality: Value


def _fixed(*truths: bool) -> Verdict:
    return Verdict(*map(ops.constant, truths))


def _cases(value: Staged) -> list[tuple[Value, Any]]:
    """The options of a value, with the numbers of each dtype as one graph value."""
    numbers: dict[np.dtype, tuple[Value, Value]] = {}
    others = []
    for when, option in options(value):
        if not fits_a_graph_value(option):
            others.append((when, option))
            continue
        number = as_operand(option).value
        earlier = numbers.get(number.dtype)
        numbers[number.dtype] = (earlier[0] | when, ops.select(when, number, earlier[1])) if earlier else (when, number)
    return [*numbers.values(), *others]


def _of_numbers(a: Value, b: Value) -> Verdict:
    doubt = ops.constant(False)
    if "c" in (a.dtype.kind, b.dtype.kind):
        return _fixed(False, False, True, True)
    if a.dtype != b.dtype or a.dtype.kind == "b":
        is_real, is_single = "f" in (a.dtype.kind, b.dtype.kind), FLOAT32 in (a.dtype, b.dtype)
        for x in (a, b):  # Python and NumPy round these in different ways.
            wide = ops.convert(x, FLOAT64)
            doubt |= ops.abs_(wide) >= (2.0**53 if is_real else 2.0**62) if x.dtype in (INT64, UINT64) else False
            doubt |= ops.ne(ops.convert(ops.convert(wide, FLOAT32), FLOAT64), wide) if is_single else False
        a, b = (ops.convert(x, FLOAT64 if is_real else INT64) for x in (a, b))
    doubt |= ops.is_nan(a) & ops.is_nan(b)  # They are equal if they are one object.
    return Verdict(a < b, ops.eq(a, b), doubt, doubt)


def _of_cases(a: Any, b: Any) -> Verdict:
    if isinstance(a, Value) and isinstance(b, Value):
        return _of_numbers(a, b)
    if isinstance(a, tuple) and isinstance(b, tuple):
        rest = _fixed(len(a) < len(b), len(a) == len(b), False, False)
        for own in reversed(list(map(compare, a, b))):
            rest = Verdict(
                ops.select(own.equal, rest.less, own.less),
                own.equal & rest.equal,
                own.doubts_equality | ops.select(own.equal, rest.doubts_order, own.doubts_order),
                own.doubts_equality | (own.equal & rest.doubts_equality),
            )
        return rest
    if isinstance(a, Address) and isinstance(b, Address):
        is_same = ops.eq(a.value, b.value)
        return Verdict(ops.constant(False), is_same, ops.constant(True), ~is_same)
    constants = [is_constant_item(type(x)) for x in (a, b)]
    if all(constants):
        is_ordered = type(a) is type(b) and type(a) in (str, bytes)
        return _fixed(is_ordered and a < b, type(a) is type(b) and a == b, not is_ordered, False)
    is_known = all(is_constant_item(type(x)) or isinstance(x, (Value, tuple, Handle)) for x in (a, b))
    return _fixed(False, False, True, not (is_known and any(constants)))


def compare(a: Staged, b: Staged) -> Verdict:
    verdicts = [(x & y, _of_cases(first, second)) for x, first in _cases(a) for y, second in _cases(b)]
    found = verdicts[-1][1]
    for when, verdict in verdicts[:-1]:
        found = Verdict(*(ops.select(when, own, other) for own, other in zip(verdict, found, strict=True)))
    return found


def require_sure(doubt: Value) -> None:
    give_up_if(doubt, ValueError, _UNSURE)


def require_comparable(doubt: Value) -> Value:
    if ops.uniform(doubt):
        cause = "The items of a container that changes with the data cannot be compared like this."
        raise refusal(cause, "Compare numbers or tuples of them, for example through `key=`.")
    return doubt


def _code_of(value: Staged) -> Value:
    def of_case(x: Any) -> Value:
        if isinstance(x, Value) and x.dtype.kind == "f":
            whole = ops.convert(ops.select(ops.abs_(wide := ops.convert(x, FLOAT64)) < 2.0**62, wide, 0), INT64)
            return ops.select(ops.eq(ops.convert(whole, FLOAT64), wide), whole, ops.bitcast(wide, INT64))
        if isinstance(x, Value) and x.dtype.kind != "c":
            return ops.convert(x, INT64)
        if isinstance(x, tuple):
            return functools.reduce(lambda total, part: _mixed(total) + _code_of(part), x, ops.as_index(len(x)))
        if is_constant_item(type(x)):
            return ops.as_index(zlib.crc32(ascii(x).encode()))
        if not isinstance(x, Value) and type_of(x).__hash__ is None:
            raise raised(TypeError, f"unhashable type: '{type_of(x).__name__}'")
        cause = "A key that changes with the data must be a real number, a constant string or a tuple of those."
        raise refusal(cause, "Use the number itself, or a position in a list, and not a text or an object.")

    (_, first), *others = _cases(value)
    return functools.reduce(lambda code, case: ops.select(case[0], of_case(case[1]), code), others, of_case(first))


def shifted_down(word: Value, bits: int) -> Value:
    return ops.convert(ops.emit(p.shr, ops.convert(word, UINT64), ops.constant(bits, UINT64)), INT64)


def _mixed(word: Value) -> Value:
    return (word ^ shifted_down(word, 32)) * _MIXER


def hash_code(key: Staged) -> Value:
    """It is positive, as zero marks a row whose key is gone. Its upper half chooses the place in the table."""
    return shifted_down(_mixed(_mixed(_code_of(key))), 1) | 1


def _anywhere(item: Staged, test: Callable[[Value], Value]) -> Value:
    """Whether any float in an item passes the test."""
    found = ops.constant(False)
    for when, x in _cases(item):
        if isinstance(x, tuple):
            found = functools.reduce(ops.or_, (when & _anywhere(part, test) for part in x), found)
        elif isinstance(x, Value) and x.dtype.kind == "f":
            found |= when & test(x)
    return found


def has_nan(item: Staged) -> Value:
    return _anywhere(item, ops.is_nan)


def is_doubtful_key(key: Staged) -> Value:
    """Whether it may equal a key with another hash code: a NaN, or a float as large as the largest integers."""
    return _anywhere(key, lambda x: ~((ops.abs_(x) < 2.0**62) | (ops.abs_(x) > 2.0**64)))
