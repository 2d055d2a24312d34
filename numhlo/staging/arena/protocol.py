"""Where the language meets the arena: which values go there, and the operators, loops and conversions of those."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo import thresholds
from numhlo.functions.operators import IN_PLACE
from numhlo.ir import Value, ops
from numhlo.staging.arena import items, mappings, methods, sequences, sorting  # noqa: F401
from numhlo.staging.arena.memory import Header
from numhlo.staging.arena.methods import MAKERS, METHODS, leave_to_python, run
from numhlo.staging.context import current_staging
from numhlo.staging.control import loops
from numhlo.staging.control.branches import split
from numhlo.staging.language import calls, iteration, operations
from numhlo.staging.models import dicts, lists
from numhlo.staging.values.containers import DictValue, ListValue, ObjectValue
from numhlo.staging.values.families import CLASSES, MAPPINGS, SEQUENCES, Family, Handle, OfArray, OfNumber, OfTuple
from numhlo.staging.values.objects import BoundCall, Choice, Unsupported, options_of, own_model, raised, type_of
from numhlo.staging.values.promotion import Site
from numhlo.staging.values.structure import Staged
from numhlo.tracer.sizes import room_for
from numhlo.tracer.state import Capacity, Slot, give_up_if, now, refusal
from numhlo.tracer.values import TracedArray, as_array, new_array

NOTICED = frozenset((ListValue, DictValue, set, Choice, Unsupported, ObjectValue))
_LITERALS = (ast.List, ast.Dict, ast.Set)
_ORDERS = (operator.lt, operator.le, operator.gt, operator.ge)
_UNORDERED = (sum, min, max, any, all)


def noticed(value: Any, node: ast.expr, began: int) -> Staged:
    """Note a container as the value of an expression of the user's. A new one goes to the arena if it belongs there."""
    staging = current_staging()
    containers = staging.containers
    for each in options_of(value):
        if (original := staging.outside.original_of(each)) is not None:
            if type(original) in CLASSES:
                containers.sites[id(each)] = containers.sites[id(getattr(each, "contents", each))] = each, id(original)
        elif each is value and _is_new(value, began):
            if containers.site in containers.lessons.sites:
                return _adopted(value, began, {})
            _claim(value, containers.site, began)
        if not isinstance(node, _LITERALS):
            containers.by_line[staging.location] |= containers.sites_of([each])
    return value


def _is_new(value: Any, began: int) -> bool:
    is_plain = type(value) in (ListValue, DictValue, set) and id(value) not in current_staging().containers.sites
    return is_plain and getattr(value, "born", now()) > began


def _claim(value: Any, site: Site, began: int) -> None:
    sites = current_staging().containers.sites
    sites[id(value)] = sites[id(getattr(value, "contents", getattr(value, "added", value)))] = value, site
    for item in value.contents.value if type(value) is ListValue and type(value.contents.value) is tuple else ():
        if _is_new(item, began):
            _claim(item, site, began)


def _adopted(value: Any, began: int, made: dict[int, Staged], depth: int = 0) -> Staged:
    def inner(item: Staged) -> Staged:
        return _adopted(item, began, made, depth + 1) if _is_new(item, began) else item

    if id(value) not in made:
        handle = made[id(value)] = methods.new(type_of(value), str(depth))
        if isinstance(value, ListValue):
            run(METHODS[list, "extend"], handle, tuple(map(inner, lists.fixed_items(value))))
        elif isinstance(value, DictValue):
            run(mappings.update, handle, tuple((key, inner(item)) for key, item in dicts.pairs(value)))
        else:
            run(METHODS[set, "update"], handle, tuple(value))
    return made[id(value)]


def is_wanted() -> bool:
    """Whether the container that the present expression makes belongs in the arena. If it fails, it will."""
    staging = current_staging()
    containers = staging.containers
    if containers.site is not None:
        containers.by_line[staging.location].add(containers.site)
    return containers.site in containers.lessons.sites


def holds_handle(value: Staged) -> bool:
    return any(isinstance(x.parts[0] if isinstance(x, dicts.View) else x, Handle) for x in options_of(value))


def call(function: Any, args: tuple[Staged, ...], kwargs: dict[str, Staged]) -> Staged:
    """A call that stands in the source."""
    callee, given = (
        (function.parts[0], (*function.parts[1], *args)) if type(function) is BoundCall else (function, args)
    )
    if given and isinstance(callee, _BUILT_IN):
        if type(given[0]) is Choice and holds_handle(given[0]) and function is callee:
            return split(lambda first: call(function, (first, *args[1:]), kwargs), given[0])
        if callee in MAKERS and (holds_handle(given[0]) or is_wanted()):
            return run(MAKERS[callee], *given, **kwargs)
        if isinstance(given[0], Handle) and given[0].tag.cls is set and callee in _UNORDERED:
            return mappings.reduced(callee, given[0], *given[1:], **kwargs)
        if isinstance(given[0], Handle) and callee in (np.concatenate, np.hstack) and len(given) + len(kwargs) == 1:
            return _concatenated(callee, given[0])
    return calls.call(function, *args, **kwargs)


_BUILT_IN = (type, type(len), type(np.ndarray.tolist), type(vars(dict)["fromkeys"]), type(np.concatenate))


def operate(function: Callable[..., Any], a: Any, *rest: Any) -> Staged:
    """An operator on a container. Gives `NotImplemented` if the arena has no part in it."""
    plain, operands = IN_PLACE.get(function, function), (a, *rest)
    classes = list(map(type_of, operands))
    is_made = list in classes and function in (operator.add, operator.mul) and is_wanted()
    if not (is_made or any(isinstance(x, Handle) for x in operands)):
        return NotImplemented
    (b,), first, second = rest or [None], classes[0], classes[-1]
    if plain in (operator.eq, operator.ne):
        if first is second and first in SEQUENCES:
            return run(sequences.compared, plain, a, b)
        if {first, second} <= {dict, mappings.defaultdict} or first is second is set:
            is_equal = run(mappings.are_equal, a, b)
            return is_equal if plain is operator.eq else operations.negation(is_equal)
        if a is None or b is None or {first, second} == {list, tuple}:
            return plain is operator.ne
    elif function in IN_PLACE and not isinstance(a, Handle) and first in CLASSES:
        return NotImplemented if first is list else _refuse(function, classes)
    elif first is list and function in (operator.iadd, operator.imul):
        return sequences.in_place(function, a, b)
    elif first is second is list and (plain is operator.add or plain in _ORDERS):
        return run(sequences.joined, a, b) if plain is operator.add else run(sequences.compared, plain, a, b)
    elif plain is operator.mul and {first, second} - {list} <= {int, np.int64, np.int32} and first is not second:
        return run(sequences.repeated, *(operands if first is list else operands[::-1]))
    elif first is second is dict and plain is operator.or_:
        return run(mappings.merged, a, b) if plain is function else run(mappings.update, a, b) or a
    elif first is second is set and (found := METHODS.get((set, f"__{function.__name__.rstrip('_')}__"))):
        result = run(found, a, b)
        return a if function in IN_PLACE else result
    return NotImplemented if is_made else _refuse(function, classes)


def _refuse(function: Callable[..., Any], classes: list[type]) -> Staged:
    names = " and ".join(f"a `{cls.__name__}`" for cls in classes)
    raise refusal(f"`{function.__name__.strip('_')}` of {names} cannot be compiled once they change with the data.")


def source_of(value: Any) -> iteration.Indexed:
    if isinstance(value, dicts.View):
        return mappings.source_of(value.parts[0], value.tag)
    return sequences.source_of(value) if value.tag.cls in SEQUENCES else mappings.source_of(value)


def for_each(key: object, handle: Handle, status: Slot, visit: Callable[[Staged], None]) -> None:
    """A loop over a list looks at its length before each trip, as the body may change it."""
    position = Slot(ops.as_index(0), now())

    def trip() -> None:
        position.set((current := position.value) + 1)
        visit(sequences.item_at(handle, current))

    loops.while_loop(key, status, lambda: position.value < Header(handle).length, trip, lambda: None)


def _room(size: Value, role: str) -> int:
    staging = current_staging()
    first = Capacity(thresholds.FIRST_CAPACITY)
    return room_for(size, staging.experience.capacities.setdefault((staging.call_stack(), role), first))


def _numbers(item: Staged, found: list[tuple[Value, Value]], when: Value) -> tuple[int, ...]:
    """Adds the numbers of an item to `found`, and gives its shape."""
    cases = items.options(item, when)
    if len(cases) == 1 and isinstance(cases[0][1], tuple):
        shapes = {_numbers(part, found, when) for part in cases[0][1]}
        return (len(cases[0][1]), *shapes.pop()) if len(shapes) == 1 else _refuse_array()
    if any(type_of(x) is np.ndarray or not hasattr(x, "dtype") for _, x in cases):
        _refuse_array()
    found.append([(chosen, x.value) for chosen, x in cases])  # type: ignore[arg-type]
    return ()


def _refuse_array() -> Any:
    raise refusal("This list changes with the data, and its items are too unlike to make an array of them.")


def as_rows(handle: Handle) -> TracedArray:
    """What `np.array` makes of a list or deque."""
    family = handle.tag
    if family.cls not in SEQUENCES:
        raise calls.unsupported(handle, "Passing NumPy or a built-in function")
    kinds = [kind for type in family.row.walk() for kind in type.kinds if not isinstance(kind, OfTuple)]
    if any(isinstance(kind, (Family, OfArray)) for kind in kinds):
        found: TracedArray = run(_stacked, handle)
        return found
    if not kinds:
        return as_array(np.zeros(0))
    dtype = np.result_type(*(kind.dtype if isinstance(kind, OfNumber) else _refuse_array() for kind in kinds))
    capacity = _room(length := Header(handle).length, family.name)
    length = ops.select(current_staging().ok(), ops.clamp(length, 0, capacity), 0)

    def row_at(position: Value) -> tuple[Value, Value]:
        """Also whether it has a number of the widest type."""
        leaves: list[Any] = []
        shape = _numbers(sequences.item_at(handle, position), leaves, ops.constant(True))
        numbers, is_widest = [], ops.constant(False)
        for cases in leaves:
            number = ops.convert(cases[0][1], dtype)
            for when, value in cases:
                number = ops.select(when, ops.convert(value, dtype), number)
                is_widest |= when & (value.dtype == dtype)
            numbers.append(ops.reshape(number, (1,)))
        return ops.reshape(ops.concatenate(numbers), (1, *shape)), is_widest

    def add(position: Value, rows: Value, was_widest: Value) -> list[Value]:
        row, is_widest = row_at(position)
        return [ops.update_slice(rows, row, [position, *[0] * (row.ndim - 1)]), was_widest | is_widest]

    shape = ops.build_region([], lambda: row_at(ops.as_index(0))[:1]).results[0].shape[1:]
    rows, is_widest = ops.repeat(length, [ops.full((capacity, *shape), 0, dtype), ops.constant(False)], add)
    if shape or dtype != np.float64 or len({kind.dtype for kind in kinds}) > 1:  # type: ignore[union-attr]
        is_usual = is_widest | (ops.eq(length, 0) & (not shape and dtype == np.float64))
        give_up_if(~is_usual, ValueError, "a list lacks the items that would give its array its shape and dtype")
    return new_array(rows, (ops.bounded(length, 0, capacity), *[None] * len(shape)))


@own_model
def _blank(count: Staged, like: Any, role: str) -> TracedArray:
    """Zeros, with `count` rows that are each shaped as `like` is."""
    capacity = _room(size := sequences.as_index(count), role)
    lengths = (ops.clamp(size, 0, capacity), *(like.lengths or [None] * like.ndim))
    return new_array(ops.full((capacity, *like.bounds), 0, like.dtype), lengths)


def _stacked(rows: Any) -> Any:
    leave_to_python(not rows, "an array is made of an empty list")
    first = np.asarray(rows[0])
    made = _blank(len(rows), first, "stacked")
    for position, item in enumerate(rows):
        row = np.asarray(item)
        leave_to_python(row.shape != first.shape or row.dtype != first.dtype, "the items of a list are unlike")
        made[position] = row
    return made


def _end_to_end(parts: Any) -> Any:
    leave_to_python(not parts, "there are no arrays to join")
    total = 0
    for part in parts:
        total += len(part)
    made, start = _blank(total, _row_like(parts[0]), "joined"), 0
    for part in parts:
        made[start : start + len(part)] = part
        start += len(part)
    return made


@own_model
def _row_like(array: TracedArray) -> TracedArray:
    return new_array(ops.full(array.bounds[1:], 0, array.dtype))


def _concatenated(function: Callable[..., Any], parts: Handle) -> Staged:
    kinds = list(parts.tag.row.kinds)
    if len(kinds) == 1 and isinstance(kinds[0], OfArray) and (function is np.concatenate or not kinds[0].row):
        return run(_end_to_end, parts)
    return calls.call(function, parts)


def drawn(name: str, generator: Staged, handle: Handle) -> Staged:
    """`choice` and `shuffle` of Python's generator, which take what `randrange` would from its stream."""
    if handle.tag.cls in (*MAPPINGS, set):
        raise raised(TypeError, f"'{handle.tag.cls.__name__}' object is not a sequence")
    return run(_choice if name == "choice" else _shuffle, generator, handle)


def _choice(generator: Any, values: Any) -> Any:
    if not values:
        raise IndexError("Cannot choose from an empty sequence")
    return values[generator.randrange(len(values))]


def _shuffle(generator: Any, values: Any) -> None:
    for last in range(len(values) - 1, 0, -1):
        other = generator.randrange(last + 1)
        values[last], values[other] = values[other], values[last]
