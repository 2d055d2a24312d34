"""Lists and tuples."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from numhlo import thresholds
from numhlo.functions.slicing import as_integer, checked_position
from numhlo.ir import Value, ops
from numhlo.ir import primitives as p
from numhlo.staging.context import current_staging
from numhlo.staging.control import growth
from numhlo.staging.control.branches import branch, split
from numhlo.staging.control.merging import committed, narrow
from numhlo.staging.language import calls, iteration, operations
from numhlo.staging.models import stacking
from numhlo.staging.values.containers import ListValue
from numhlo.staging.values.objects import UNREAD, Choice, Unsettled, models, options_of, raised, run_now, type_of
from numhlo.staging.values.structure import Staged
from numhlo.tracer.concrete import NeedsConcrete
from numhlo.tracer.guards import PYTHON_DTYPES, Host
from numhlo.tracer.state import refusal
from numhlo.tracer.terms import applied
from numhlo.tracer.values import NUMBERS, TracedScalar, Tracer, as_array, concrete, fits_a_graph_value
from numhlo.transforms.editing import inserting

_UNKNOWN_LENGTH = "The length of this list depends on the data."
_USE_AN_ARRAY = "Make it an array."


def _items(sequence: Staged) -> Staged:
    """The items one by one, or a choice of such tuples."""
    return (
        _each(sequence.items(), lambda items: growth.expanded(items, thresholds.CONTAINER_ITEMS))
        if isinstance(sequence, ListValue)
        else sequence
    )


def _each(items: Any, function: Callable[[tuple[Staged, ...]], Staged]) -> Staged:
    items = narrow(items)
    return (
        Choice([(when, _each(x, function)) for when, x in items.options]) if type(items) is Choice else function(items)
    )


def _with_runs(sequence: Staged) -> Staged:
    """The items, with those that a rolled loop appended still in runs."""
    return sequence.items() if isinstance(sequence, ListValue) else sequence


def fixed_items(sequence: Staged) -> tuple[Staged, ...]:
    items = narrow(_items(sequence))
    if type(items) is Choice:
        raise Unsettled(_UNKNOWN_LENGTH, "Fill an array of fixed size.")
    return items


def exported(value: ListValue, export: Callable[[Any], Any], prepare: Callable[[Any], Any]) -> Staged:
    """A real list, or the array that NumPy would make of it if a loop has appended to it."""
    items = value.items()
    items = export(items if type(items) is Choice else prepare(items))
    return growth.as_rows(items) if growth.has_runs(items) else list(items)


def source_of(value: ListValue) -> Any:
    def live() -> Iterator[Staged]:
        position = 0
        while position < len(items := fixed_items(value)):
            yield items[position]
            position += 1

    def from_runs(runs: tuple[Staged, ...], contents: Staged, index: Staged) -> Staged:
        if value.contents.value is not contents:
            raise refusal("A list that a compiled loop built changes during a loop over it.", "Loop over a copy.")
        return _pick_from_runs(runs, index)

    if _untouched(value) == () and (rows := stacking.rows_of(value)):
        return rows
    if growth.has_runs(runs := narrow(value.items())):
        return iteration.Indexed(growth.length(runs), functools.partial(from_runs, runs, value.contents.value))
    staging = current_staging()
    if type(runs) is tuple and len(runs) > thresholds.UNROLLED_FOR_INDEX and not staging.cautious and _is_uniform(runs):
        staging.took_shortcut = True
        value.contents.frozen = "This list is changed after a compiled loop over it."
        return iteration.Indexed(len(runs), lambda index: item_at(runs, index))
    return live()


def backwards(value: ListValue) -> Iterator[Staged]:
    """Each item is read when its turn comes, as the loop may change the list."""
    positions = itertools.takewhile(lambda at: at < len(fixed_items(value)), reversed(range(len(fixed_items(value)))))
    return (fixed_items(value)[position] for position in positions)


def _is_uniform(items: tuple[Staged, ...]) -> bool:
    """Whether one item can be picked at run time without a branch for each."""
    return all(item is items[0] for item in items) or _are_like_numbers(items)


def _are_like_numbers(items: tuple[Staged, ...]) -> bool:
    return all(fits_a_graph_value(item) and type_of(item) is type_of(items[0]) for item in items)


def item_at(items: tuple[Any, ...], index: Any) -> Staged:
    return _pick_at_run_time(items, index.value) if isinstance(index, Tracer) else items[index]


def _pick_from_runs(items: tuple[Staged, ...], index: Any) -> Staged:
    size = run_now(as_integer, growth.length(items))
    position = ops.as_index(run_now(checked_position, run_now(as_integer, index), size, 0))
    return committed(Choice(growth.options_at(items, position)))


def _untouched(value: Staged) -> tuple[Staged, ...] | None:
    """For a list of the caller's that was at most appended to and never read as a whole: what was appended."""
    if isinstance(value, ListValue) and value.contents.initial is None:
        items = value.contents.get()
        if type(items) is tuple and items and items[0] is UNREAD:
            return items[1:]
    return None


def length(value: Any) -> Any:
    if (added := _untouched(value)) is None:
        return split(growth.length, _with_runs(value))
    outside = current_staging().outside
    before = outside.integer(Host(applied(len, value.term), len(value.example), f"len({outside.label(value.term)})"))
    return calls.call(operator.add, before, growth.length(added))


def _position(index: Staged, size: int) -> Any:
    """An index or slice as a constant, unless that would unroll a long loop or cannot be had."""
    if not isinstance(index, Tracer):
        return operations.concrete_key(index)
    value = run_now(as_integer, index)
    if getattr(index, "host", None) is not None and size <= thresholds.KINDS:
        return value
    try:
        return operator.index(concrete(index, "This index into a list"))
    except NeedsConcrete as error:
        if is_worth_unrolling(error, size):
            raise
        return value


def is_worth_unrolling(error: NeedsConcrete, size: int) -> bool:
    """Whether a key into a container of this size depends only on the counters of short loops."""
    trips = [current_staging().counters.get(source) for source in error.sources]
    return all(
        count is not None and count <= max(thresholds.UNROLLED_FOR_INDEX, min(size, thresholds.KINDS))
        for count in trips
    )


def _checked(position: Value, size: int) -> Value:
    return ops.as_index(checked_position(ops.as_index(position), size, 0))


def get_item(sequence: Any, key: Staged) -> Any:
    added = _untouched(sequence)
    if added is not None and type(key) is int and not growth.has_runs(added):
        if -len(added) <= key < 0:
            return added[key]
        key_before = key + len(added) * (key < 0)
        if -len(sequence.example) <= key_before < len(sequence.example):  # one item, whatever the length
            outside = current_staging().outside
            label = f"{outside.label(sequence.term)}[{key_before}]"
            return outside.read(sequence.term.item(key_before), sequence.example[key_before], label)

    def pick(items: tuple[Staged, ...]) -> Staged:
        if growth.has_runs(items):
            if not isinstance(key, slice):
                return _pick_from_runs(items, key)
            items = growth.expanded(items, thresholds.CONTAINER_ITEMS)
        position = _position(key, len(items))
        if isinstance(position, Value):
            return _pick_at_run_time(items, position)
        found = run_now(operator.getitem, items if sequence is items else list(items), position)
        return ListValue(found) if isinstance(key, slice) and isinstance(sequence, ListValue) else found

    return split(pick, _with_runs(sequence))


def _pick_at_run_time(items: tuple[Staged, ...], position: Value) -> Staged:
    if not items:
        raise raised(IndexError, "list index out of range")
    position = _checked(position, len(items))
    if all(item is items[0] for item in items):
        return items[0]
    if _are_like_numbers(items):
        kind = type_of(items[0])
        element = ops.dynamic_slice(_outside_loops(as_array(items).value), [position], (1,))
        return TracedScalar(ops.reshape(element, ()), kind if kind in PYTHON_DTYPES else None)
    _count_scattered(items)
    return committed(Choice([(ops.eq(position, index), item) for index, item in enumerate(items)]))


def _count_scattered(items: tuple[Staged, ...]) -> None:
    if items and isinstance(items[0], (TracedScalar, Choice, *NUMBERS)):
        staging = current_staging()
        staging.scattered_items += len(items)
        if staging.scattered_items > thresholds.SCATTERED_ITEMS:
            raise refusal("This list of numbers is indexed by run-time values too often.", _USE_AN_ARRAY)


def _avoid_many_lengths(target: ListValue) -> None:
    """Each length is a case of its own in all that follows."""
    if len(options_of(target.contents.get())) > thresholds.LIST_LENGTHS:
        staging = current_staging()
        staging.prefer_arena(staging.containers.sites_of([target.contents]), Unsettled(_UNKNOWN_LENGTH))


def edit(target: ListValue, change: Callable[[list[Staged]], Staged]) -> Staged:
    """Apply a native list operation, which must not look inside the items."""

    def apply(items: tuple[Staged, ...]) -> Staged:
        copy = list(items)
        result = run_now(change, copy)
        target.contents.set(tuple(copy))
        return result

    _avoid_many_lengths(target)
    return split(apply, _items(target))


def set_item(target: ListValue, key: Any, value: Any) -> None:
    def assign(items: tuple[Any, ...]) -> None:
        position = _position(key, len(items))
        if not isinstance(position, Value):
            new = iteration.items_of(value) if isinstance(key, slice) else value
            edit(target, lambda copy: copy.__setitem__(position, new))
        elif len(items) > thresholds.KINDS:
            concrete(key, "This index into a long list")
        else:
            _count_scattered(items)
            position = _checked(position, len(items))
            picks = (Choice([(ops.eq(position, i), value), (ops.ne(position, i), old)]) for i, old in enumerate(items))
            target.contents.set(tuple(map(committed, picks)))

    if isinstance(value, TracedScalar) and current_staging().unrolled_copies > thresholds.UNROLLED_WRITES:
        raise refusal(
            f"Loops of more than {thresholds.UNROLLED_WRITES} trips write to this list of numbers.", _USE_AN_ARRAY
        )
    split(assign, _items(target))


@models(list.extend)
def extend(target: ListValue, iterable: Staged) -> None:
    added = iteration.items_of(iterable)

    def add(items: tuple[Staged, ...]) -> None:
        if not growth.is_growing(items):
            target.contents.set(items + added)
            return
        for item in added:
            items = growth.append(items, item, target.contents.is_watched())
        current_staging().store(target.contents, items)

    _avoid_many_lengths(target)
    split(add, target.contents.get())


models(list.append)(lambda target, item: extend(target, (item,)))
models(list.insert)(lambda target, index, item: edit(target, lambda items: items.insert(concrete(index), item)))
models(list.pop)(lambda target, index=-1: edit(target, lambda items: items.pop(concrete(index))))
models(list.reverse)(lambda target: edit(target, list.reverse))
models(list.clear)(lambda target: target.contents.set(()))
models(list.sort)(lambda target, **kwargs: target.contents.set(fixed_items(calls.call(sorted, target, **kwargs))))
models(tuple)(lambda iterable=(): split(_items_of, iterable))


def _items_of(iterable: Staged) -> Staged:
    return _items(iterable) if isinstance(iterable, ListValue) else iteration.items_of(iterable)


@models(list, list.copy)
def _list(iterable: Staged = ()) -> ListValue:
    return ListValue.put_together(None, [split(_items_of, iterable)])


@models(list.index, tuple.index)
def _index(sequence: Staged, wanted: Staged, start: Any = 0, stop: Staged = None) -> Staged:
    def search(remaining: range) -> Staged:
        for count, position in enumerate(remaining, 1):
            if (found := operations.contains((items[position],), wanted)) is not False:
                return branch(found, lambda: position, lambda: search(remaining[count:]))  # noqa: B023
        raise raised(ValueError, "the item is not in the sequence")

    items = fixed_items(sequence)
    return search(run_now(operator.getitem, range(len(items)), operations.concrete_key(slice(start, stop))))


@models(list.remove)
def _remove(target: ListValue, unwanted: Staged) -> None:
    calls.call(list.pop, target, _index(target, unwanted))


@models(list.count, tuple.count)
def _count(sequence: Staged, wanted: Staged) -> Staged:
    return calls.call(sum, tuple(operations.contains((item,), wanted) for item in fixed_items(sequence)))


def operate(function: Callable[..., Staged], *operands: Any) -> Staged:
    """An operator with a list or tuple on at least one side, and no array."""
    kinds = [list if isinstance(x, ListValue) else tuple if isinstance(x, tuple) else None for x in operands]
    if function is operator.iadd and kinds[0] is list:
        extend(*operands)
        return operands[0]
    if function in (operator.eq, operator.ne):
        differs = kinds[0] is not kinds[1] or split(_differ, *map(_items, operands))
        return differs if function is operator.ne else operations.negation(differs)
    if function not in (operator.add, operator.iadd, operator.mul, operator.imul):
        if kinds[0] is kinds[-1] and function in (operator.lt, operator.le, operator.gt, operator.ge):
            return _ordered(function, *map(fixed_items, operands))
        if any(isinstance(x, Tracer) and x.python is None for x in operands):
            raise calls.unsupported(operands[kinds[0] is None], "This operation on")

    def compute(*values: Any) -> Staged:
        plain = [kind(x) if kind else concrete(x, "A number of repeats") for kind, x in zip(kinds, values, strict=True)]
        result = run_now(function, *plain)
        if function is operator.imul and kinds[0] is list:
            operands[0].contents.set(tuple(result))
            return operands[0]
        return ListValue(result) if isinstance(result, list) else result

    if not all(
        kind or isinstance(x, (TracedScalar, *NUMBERS)) or x is None for kind, x in zip(kinds, operands, strict=True)
    ):
        raise calls.unsupported(operands[kinds[0] is not None], "This operation on")
    return split(compute, *map(_items, operands))


def _differ(a: tuple[Staged, ...], b: tuple[Staged, ...]) -> Staged:
    if len(a) != len(b):
        return True
    return operations.any_of(
        (functools.partial(operations.contains, (x,), y) for x, y in zip(a, b, strict=True)), False
    )


def _ordered(function: Callable[..., Staged], a: tuple[Staged, ...], b: tuple[Staged, ...]) -> Staged:
    if not a or not b:
        return function(len(a), len(b))
    return branch(
        operations.contains(a[:1], b[0]),
        lambda: _ordered(function, a[1:], b[1:]),
        lambda: calls.call(function, a[0], b[0]),
    )


def _outside_loops(vector: Value) -> Value:
    """Stack scalars where they were made. The reverse of a loop then carries one vector, and not each of them."""
    stack, node = current_staging().stack, vector.made_by(p.concatenate)
    if node is None:
        return vector
    items = [ops.reshape(part, ()) for part in node.inputs if part.size == 1]
    if len(items) < len(node.inputs) or any(item.region not in stack for item in items):
        return vector
    with inserting(max((item.region for item in items), key=stack.index)):
        return ops.concatenate([ops.reshape(item, (1,)) for item in items])
