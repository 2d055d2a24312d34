"""Operators, truth, identity and subscripts, for every kind of value."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from numhlo import thresholds
from numhlo.functions import conversions, python_numbers
from numhlo.functions.operators import IN_PLACE, UFUNCS
from numhlo.ir import Value, ops
from numhlo.staging.arena import protocol, sequences
from numhlo.staging.context import current_staging
from numhlo.staging.control import growth
from numhlo.staging.control.branches import branch, holds, predicate_of, split
from numhlo.staging.control.merging import alternatives
from numhlo.staging.language import attributes, calls, iteration, stand_ins, text
from numhlo.staging.models import dicts, direct, lists
from numhlo.staging.values.containers import DictValue, ListValue, ObjectValue
from numhlo.staging.values.families import CLASSES, Handle
from numhlo.staging.values.kinds import INDEX_HELPERS
from numhlo.staging.values.objects import (
    MISSING,
    MODELS,
    Choice,
    Record,
    Text,
    Unsupported,
    models,
    options_of,
    raised,
    run_now,
    type_of,
)
from numhlo.staging.values.outside import STACKED
from numhlo.staging.values.stand_ins import StandIn
from numhlo.staging.values.structure import Staged
from numhlo.tracer import table
from numhlo.tracer.cells import IN_ARENA
from numhlo.tracer.guards import IS_NOT
from numhlo.tracer.state import OUTSIDE, refusal
from numhlo.tracer.values import NUMBERS, TracedArray, TracedScalar, Tracer, concrete

_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}


def boolean(verdict: Value | bool) -> Staged:
    return verdict if isinstance(verdict, bool) else TracedScalar(verdict, bool).folded()


@models(bool, operator.truth)
def truth(value: Any = False) -> Staged:
    """A Python bool, or a traced one."""
    if type(value) is Choice:
        return split(truth, value)
    if isinstance(value, Tracer):
        return run_now(conversions.truth, value).folded()
    if isinstance(value, (ObjectValue, StandIn)):
        for name in ("__bool__", "__len__"):
            if (method := attributes.special_method(value, name)) is not MISSING:
                return truth(calls.call(method))
        return True
    if isinstance(value, (Text, Unsupported)):
        raise calls.unsupported(value, "The truth of")
    if isinstance(value, (ListValue, DictValue, Handle, dicts.View, iteration.Range)):
        return calls.call(operator.gt, calls.call(len, value), 0)
    return run_now(bool, value)


@models(operator.not_)
def negation(value: Staged) -> Staged:
    verdict = truth(value)
    if not isinstance(verdict, TracedScalar):
        return not verdict
    return boolean(~verdict.value) if verdict.host is None else calls.call(operator.xor, verdict, True)


@models(operator.is_)
def identical(a: Staged, b: Any) -> Staged:
    if type(a) is Choice and b is None:
        return boolean(holds(a, lambda option: option is None))
    if type(a) is Choice or type(b) is Choice:
        return split(identical, a, b)
    for value, other in ((a, b), (b, a)):
        if isinstance(value, Unsupported) and other is not None and other is not value:
            raise calls.unsupported(value, "`is` on")
    if a is None or b is None or isinstance(a, Unsupported):
        return a is b
    if type_of(a) is not type_of(b):
        return False
    if isinstance(a, Handle) or isinstance(b, Handle):
        return isinstance(a, Handle) and isinstance(b, Handle) and boolean(ops.eq(a.value, b.value))
    if isinstance(a, TracedArray):
        pairs = [(p & q, x, y) for p, x in alternatives(a, OUTSIDE) for q, y in alternatives(b, OUTSIDE)]
        if a is not b and any(STACKED in (x.cell.frozen, y.cell.frozen) for _, x, y in pairs):
            raise refusal(STACKED)
        if a is not b and any(x.cell.frozen is y.cell.frozen is IN_ARENA for _, x, y in pairs):
            raise refusal("`is` between arrays in a container that changes with the data cannot be compiled.")
        if a is not b and any(growth.was_appended(x) and growth.was_appended(y) for _, x, y in pairs):
            raise refusal("`is` between arrays that a compiled loop appended to a list cannot be compiled.")
        return boolean(functools.reduce(ops.or_, [when & _same_object(x, y) for when, x, y in pairs]))
    if isinstance(a, TracedScalar) or isinstance(b, TracedScalar):
        if type_of(a) not in (bool, np.bool_) and a is not b:
            raise refusal("`is` between numbers cannot be compiled.", "Use `==`.")
        return a is b or truth(calls.call(operator.eq, a, b))
    if isinstance(a, Record) and a is not b:
        raise calls.unsupported(a, "`is` on")
    return _same_object(a, b)


def _same_object(a: Staged, b: Staged) -> bool:
    outside = current_staging().outside
    if a is not b and id(a) in outside.terms and id(b) in outside.terms and not isinstance(a, tuple):
        outside.guards.require(outside.terms[id(a)], IS_NOT, outside.terms[id(b)])
    return a is b


models(operator.is_not)(lambda a, b: negation(identical(a, b)))


def any_of(verdicts: Iterable[Callable[[], Staged]], wanted: bool = True) -> Staged:
    """Whether some function gives the truth `wanted`. None runs after one has."""
    found: Any = False
    for verdict in verdicts:
        found = branch(found, lambda: True, lambda: truth(verdict()) if wanted else negation(verdict()))  # noqa: B023
        if predicate_of(found) is True:
            return True
    return found


def _same_or_equal(a: Staged, b: Staged) -> Staged:
    return a is b or calls.call(operator.eq, a, b)


@models(operator.contains)
def contains(container: Staged, item: Staged) -> Staged:
    if isinstance(container, dicts.View) and container.tag == "keys":
        container = container.parts[0]
    if isinstance(container, Handle):
        return calls.call(attributes.special_method(container, "__contains__"), item)
    if type(container) is Choice or type(item) is Choice:
        return split(contains, container, item)
    if protocol.holds_handle(container):
        return contains(protocol.call(list, (container,), {}), item)
    if isinstance(container, DictValue):
        return dicts.contains(container, item)
    if isinstance(container, TracedArray):
        return truth(calls.call(np.any, calls.call(operator.eq, container, item)))
    if direct.is_constant(container) and direct.is_constant(item) and not isinstance(container, type):
        return run_now(operator.contains, container, item)
    if (
        isinstance(container, (ObjectValue, StandIn))
        and (method := attributes.special_method(container, "__contains__")) is not MISSING
    ):
        return truth(calls.call(method, item))
    if isinstance(container, (str, Text)):
        raise calls.unsupported(container, "`in` on")
    if isinstance(container, range) and container.step == 1 and issubclass(type_of(item), (int, np.integer)):
        outside = (operator.lt, container.start), (operator.ge, container.stop)
        return negation(any_of(functools.partial(calls.call, beyond, item, limit) for beyond, limit in outside))
    if isinstance(container, iteration.IteratorValue):  # which keeps the items after the first match
        return calls.call(any, iteration.mapped(container, functools.partial(_same_or_equal, item)))
    items = iteration.one_by_one(iteration.source_of(container))
    return any_of(functools.partial(_same_or_equal, item, each) for each in items)


def _is_numeric(value: Staged) -> bool:
    return isinstance(value, (Tracer, *NUMBERS))


def _operate(function: Callable[..., Any], *operands: Any) -> Staged:
    if any(type(x) is Choice for x in operands):
        return split(functools.partial(_operate, function), *operands)
    if all(map(_is_numeric, operands)):
        return direct.call_table(function, operands, {})
    if found := [x for x in operands if isinstance(x, StandIn)]:
        return stand_ins.taken_over(found, function, operands, {}, is_operator=True)
    plain = IN_PLACE.get(function, function)
    kinds = [type_of(x) for x in operands]
    if function is operator.iadd and kinds[0] is list and isinstance(operands[1], ObjectValue):
        raise calls.unsupported(operands[1], "Extending a list by")
    if plain is operator.mod and kinds[0] is str:
        return text.operate(plain, *operands)
    if plain in (operator.eq, operator.ne) and str in kinds and any(isinstance(x, TracedScalar) for x in operands):
        return plain(*(kind() if kind is str else kind(1) for kind in kinds))  # a bool, Python's or NumPy's
    if any(isinstance(x, ObjectValue) or (isinstance(x, tuple) and _overrides(x, plain)) for x in operands):
        return _by_methods(function, *operands)
    if all(map(direct.is_constant, operands)) and not (function in IN_PLACE and isinstance(operands[0], set)):
        return direct.adopted(run_now(function, *operands))
    if any(isinstance(x, (str, Text)) for x in operands) and (result := text.operate(plain, *operands)) is not MISSING:
        return result
    are_sequences = [isinstance(x, (tuple, ListValue)) for x in operands]
    is_array = any(
        isinstance(x, TracedArray)
        or (isinstance(x, (Tracer, np.generic)) and not python_numbers.python_type(x) and plain is not operator.mul)
        for x in operands
    )
    if is_array and kinds[0] is list:  # NumPy's reflected operator comes before the list's own.
        function = plain
    is_on_container = not is_array and any(kind in CLASSES for kind in kinds)
    if is_on_container and (result := protocol.operate(function, *operands)) is not NotImplemented:
        return result
    if any(are_sequences) and not is_array:
        return lists.operate(function, *operands)
    if plain in (operator.eq, operator.ne) and any(x is None for x in operands) and not is_array:
        return plain is operator.ne
    if plain is operator.or_ and all(isinstance(x, DictValue) for x in operands):
        kind = kinds[kinds[0] is dict]  # either side's being ordered makes the result so
        return dicts.union(operands[0] if function is operator.ior else calls.call(kind, operands[0]), operands[1])
    if any(isinstance(x, set) for x in operands):
        raise calls.unsupported(set(), "Changing")
    return direct.call_table(function, operands, {})


def _overrides(value: tuple[Staged, ...], function: Callable[..., Staged]) -> bool:
    names = [f"__{prefix}{function.__name__.rstrip('_')}__" for prefix in ("", "r")]
    return any(getattr(type(value), name, None) is not getattr(tuple, name, None) for name in names)


def _by_methods(function: Callable[..., Staged], *operands: Staged) -> Staged:
    """Python's protocol of `__add__` and `__radd__`, for the user's classes."""
    name = IN_PLACE.get(function, function).__name__.rstrip("_")
    attempts = [(f"__{name}__", operands)]
    if len(operands) == 2:
        a, b = operands
        if isinstance(a, TracedArray) and getattr(type_of(b), "__array_ufunc__", True) is not None:
            raise calls.unsupported(b, "An operation between an array and")
        attempts.append((f"__{_MIRRORED.get(name, 'r' + name)}__", (b, a)))
        if type_of(b) is not type_of(a) and issubclass(type_of(b), type_of(a)):
            reflected = attempts[1][0]
            if name in _MIRRORED or getattr(type_of(b), reflected, None) is not getattr(type_of(a), reflected, None):
                attempts.reverse()
        attempts = [(f"__i{name}__", operands)] * (function in IN_PLACE) + attempts
    for method_name, (receiver, *rest) in attempts:
        method = (
            attributes.special_method(receiver, method_name) if isinstance(receiver, (ObjectValue, tuple)) else MISSING
        )
        if method is not MISSING and (result := calls.call(method, *rest)) is not NotImplemented:
            if holds(result, lambda x: x is NotImplemented) is not False:
                raise refusal(f"Whether `{method_name}` returns `NotImplemented` depends on the data.")
            return result
    if name in ("eq", "ne"):
        return identical(*operands) if name == "eq" else negation(_by_methods(operator.eq, *operands))
    for operand in operands:
        if not isinstance(operand, (ObjectValue, type(None))) and not _is_numeric(operand):
            raise calls.unsupported(operand, "An operation between an instance and")
    raise raised(
        TypeError, f"unsupported operand type(s) for {name}: {', '.join(type_of(x).__name__ for x in operands)}"
    )


MODELS.update({function: functools.partial(_operate, function) for function in (*UFUNCS, *IN_PLACE)})
MODELS[abs] = MODELS[operator.abs]


def _special(container: Staged, name: str, *args: Staged) -> Staged:
    method = (
        attributes.special_method(container, name) if isinstance(container, (ObjectValue, Handle, StandIn)) else MISSING
    )
    if method is not MISSING:
        return calls.call(method, *args)
    if (member := getattr(type_of(container), name, None)) in MODELS:
        return calls.call(member, container, *args)
    if hasattr(type_of(container), name) or isinstance(container, (Unsupported, type)):
        raise calls.unsupported(container, "This subscript of")
    verb = "is not subscriptable" if name == "__getitem__" else "does not support item assignment"
    raise raised(TypeError, f"'{type_of(container).__name__}' object {verb}")


def _as_positions(key: Staged) -> Staged:
    """To an array, Python's ints and NumPy's are the same index."""
    if type(key) is Choice and all(type_of(x) in (int, np.int64, np.int32) for x in options_of(key)):
        return sequences.integer(sequences.as_index(key))
    return tuple(map(_as_positions, key)) if type(key) is tuple else key


@models(operator.getitem)
def get_item(container: Any, key: Staged) -> Any:
    if isinstance(container, Handle):
        return _special(container, "__getitem__", key)
    key = _as_positions(key) if isinstance(container, TracedArray) else key
    if type(container) is Choice or type(key) is Choice:
        return split(get_item, container, key)
    if isinstance(container, (Tracer, np.generic)):
        return direct.call_table(operator.getitem, (container, key), {})
    if isinstance(container, (tuple, ListValue)):
        return lists.get_item(container, key)
    if isinstance(container, DictValue):
        return dicts.get_item(container, key)
    if container is np.s_:
        return key
    if any(container is helper for helper in INDEX_HELPERS):
        if table.lookup(type(container).__getitem__):
            return direct.call_table(type(container).__getitem__, (container, key), {})
        return direct.with_exported(
            lambda args, _: direct.adopted(run_now(container.__getitem__, concrete_key(*args))), (key,), {}
        )
    if isinstance(container, (str, bytes, range)):
        if isinstance(key, Tracer) and len(container) <= thresholds.CONTAINER_ITEMS:
            return lists.get_item(tuple(container), key)
        return run_now(operator.getitem, container, concrete_key(key))
    return _special(container, "__getitem__", key)


def concrete_key(key: Staged) -> Any:
    if isinstance(key, slice):
        return slice(*concrete((key.start, key.stop, key.step), "This slice"))
    return tuple(map(concrete_key, key)) if type(key) is tuple else concrete(key, "This index")


@models(operator.setitem)
def set_item(container: Staged, key: Staged, value: Staged) -> None:
    key = _as_positions(key) if isinstance(container, TracedArray) else key
    if isinstance(container, Handle):
        _special(container, "__setitem__", key, value)
    elif type(container) is Choice or type(key) is Choice:
        split(lambda x, k: set_item(x, k, value), container, key)
    elif isinstance(container, TracedArray):
        direct.call_table(operator.setitem, (container, key, value), {})
    elif isinstance(container, ListValue):
        lists.set_item(container, key, value)
    elif isinstance(container, DictValue):
        dicts.set_item(container, key, value)
    else:
        _special(container, "__setitem__", key, value)


@models(operator.delitem)
def delete_item(container: Staged, key: Any) -> None:
    if type(container) is Choice or type(key) is Choice:
        split(delete_item, container, key)
    elif isinstance(container, ListValue):
        lists.edit(container, lambda items: items.__delitem__(concrete_key(key)))
    elif isinstance(container, DictValue):
        calls.call(dict.pop, container, key)
    else:
        _special(container, "__delitem__", key)
