"""Python's built-in functions, where they look at the interpreter's own values."""

from __future__ import annotations

import abc
import functools
import inspect
import numbers
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo import thresholds
from numhlo.staging import source
from numhlo.staging.arena import protocol
from numhlo.staging.context import current_staging
from numhlo.staging.control import loops
from numhlo.staging.control.branches import branch, holds, split
from numhlo.staging.language import attributes, calls, iteration, operations
from numhlo.staging.language.iteration import Indexed, IteratorValue
from numhlo.staging.models import arrays, dicts, direct, lists
from numhlo.staging.values.containers import DictValue, ListValue, ObjectValue
from numhlo.staging.values.families import Handle
from numhlo.staging.values.frames import BREAK, CONTINUE, NORMAL, Function
from numhlo.staging.values.objects import (
    MISSING,
    BoundCall,
    Mutable,
    Record,
    Text,
    Unsupported,
    models,
    raised,
    run_now,
    type_of,
)
from numhlo.staging.values.stand_ins import StandIn
from numhlo.staging.values.structure import Staged
from numhlo.tracer.state import Slot, give_up_if, now, refusal
from numhlo.tracer.values import NUMBERS, TracedArray, TracedScalar, Tracer, as_array, concrete, fits_a_graph_value

_SCALAR_CLASSES = (np.generic, numbers.Number, str, bytes, memoryview)
_DATA_CLASSES = (*NUMBERS, str, bytes, tuple, list, dict, set, np.ndarray, type(None))


@models(len)
def _len(value: Staged) -> Staged:
    def measure(x: Any) -> Staged:
        if isinstance(x, TracedArray) and x.ndim:
            return direct.adopted(x.shape[0])
        if isinstance(x, ListValue):
            return lists.length(x)
        if isinstance(x, (DictValue, dicts.View)):
            return len(dicts.keys(x)) if isinstance(x, DictValue) else measure(x.parts[0])
        if isinstance(x, iteration.Range):
            return iteration.source_of(x).length  # type: ignore[union-attr]
        if (
            isinstance(x, (ObjectValue, Handle, StandIn))
            and (method := attributes.special_method(x, "__len__")) is not MISSING
        ):
            return calls.call(method)
        if isinstance(x, arrays.FlatValue):
            return x.array.size
        if isinstance(x, (Text, Unsupported)):
            raise calls.unsupported(x, "The length of")
        if isinstance(x, (Tracer, Mutable, Record)):
            raise raised(TypeError, f"object of type '{type_of(x).__name__}' has no len()")
        return run_now(len, x)

    return split(measure, value)


def _class_of(value: Staged) -> type:
    """Some of the interpreter's values stand for several classes."""
    if isinstance(value, (BoundCall, IteratorValue, dicts.View)):
        raise refusal("The class of a bound method, an iterator or a dictionary's view is not known when compiling.")
    return type_of(value)


def _is_users(cls: object) -> bool:
    """Whether no object that Python itself makes can be an instance of `cls`."""
    return type(cls) is type and not source.is_library(cls.__module__)


def _is_instance(value: Any, classes: Staged) -> bool:
    if isinstance(classes, (tuple, types.UnionType)):
        members = classes if isinstance(classes, tuple) else classes.__args__
        return any(_is_instance(value, each) for each in members)
    if isinstance(value, (BoundCall, IteratorValue, dicts.View)) and (classes in _DATA_CLASSES or _is_users(classes)):
        return False
    if classes is np.memmap and type_of(value) is np.ndarray:
        raise refusal("Whether an array is a memory map is not known when compiling.")
    check = inspect.getattr_static(type(classes), "__instancecheck__", None)
    if isinstance(classes, type) and check not in (vars(type)["__instancecheck__"], abc.ABCMeta.__instancecheck__):
        raise refusal(f"`{classes.__name__}` has its own test for instances, which cannot be compiled.")
    return run_now(issubclass, _class_of(value), classes)


@models(isinstance)
def _isinstance(value: Staged, classes: Staged) -> Staged:
    return split(lambda x: _is_instance(x, classes), value)


@models(callable)
def _callable(value: Staged) -> Staged:
    return split(
        lambda x: isinstance(x, (Function, BoundCall)) or any("__call__" in vars(c) for c in type_of(x).__mro__),
        value,
    )


models(type)(lambda value: split(_class_of, value))
models(np.isscalar)(lambda value: split(lambda x: issubclass(type_of(x), _SCALAR_CLASSES), value))
models(slice)(lambda *args: run_now(slice, *args))
models(set)(lambda iterable=(): {dicts.as_key(item) for item in iteration.items_of(iterable)})


def _conversion(function: Staged, method_name: str) -> None:
    @models(function)
    def convert(*args: Staged, **kwargs: Staged) -> Any:
        if (
            args
            and isinstance(args[0], (ObjectValue, StandIn))
            and (method := attributes.special_method(args[0], method_name)) is not MISSING
        ):
            return calls.call(method, *args[1:], **kwargs)
        return direct.call_table(function, args, kwargs)


for _function in (int, float, complex, round):
    _conversion(_function, f"__{_function.__name__}__")


@models(pow)
def _pow(base: Staged, exp: Staged, mod: Staged = None) -> Staged:
    return calls.call(operator.pow, base, exp) if mod is None else direct.call_table(pow, (base, exp, mod), {})


@models(operator.index)
def _index(value: Staged) -> Staged:
    calls.call(range, value)  # raises unless it is an integer
    return calls.call(int, value)


def for_each(key: Staged, iterable: Staged, status: Slot, visit: Callable[[Staged], None]) -> None:
    """The loop behind `for`, `sum` and their kin: rolled where the iterable allows."""

    def trip(source: Indexed, index: Staged) -> None:
        visit(source.item(index))
        if source.watches:
            branch(holds(status.value, lambda x: x in (NORMAL, CONTINUE)), source.watch)

    def run(value: Staged) -> None:
        if isinstance(value, ObjectValue) and (method := attributes.special_method(value, "__iter__")) is not MISSING:
            if not isinstance(iterator := calls.call(method), IteratorValue):
                raise calls.unsupported(value, "Iterating over")
            value = iterator
        if isinstance(value, IteratorValue) and value.push:
            value.feed(status, visit)
        elif isinstance(value, Handle) and value.tag.cls is list:
            protocol.for_each(key, value, status, visit)
        elif isinstance(source := iteration.source_of(value), Indexed):
            source.watch()
            loops.counted_loop(key, status, source.length, functools.partial(trip, source))
        else:
            loops.unroll(status, (functools.partial(visit, item) for item in iteration.until_break(source, status)))

    split(run, iterable)


def fold(
    iterable: Staged, step: Callable[[Any, Any], Any], start: Staged, done: Callable[[Any], Any] | None = None
) -> Staged:
    total, status = Slot(start, now()), Slot(NORMAL, now())

    def visit(item: Staged) -> None:
        total.set(step(total.get(), item))
        if done:
            branch(done(total.get()), lambda: status.set(BREAK))

    for_each(object(), iterable, status, visit)
    return total.get()


@models(sum)
def _sum(iterable: Staged, start: Staged = 0) -> Staged:
    return fold(iterable, functools.partial(calls.call, operator.add), start)


@models(any)
def _any(iterable: Staged) -> Staged:
    return fold(iterable, lambda _, item: operations.truth(item), False, lambda found: found)


@models(all)
def _all(iterable: Staged) -> Staged:
    return fold(iterable, lambda _, item: operations.truth(item), True, operations.negation)


def fold_from_first(iterable: Staged, step: Callable[[Staged, Staged], Staged], empty: Callable[[], Staged]) -> Staged:
    result = fold(iterable, lambda total, item: _first_or(total, item, step), MISSING)
    return attributes.or_else(result, empty)


def _first_or(total: Staged, item: Staged, step: Callable[[Staged, Staged], Staged]) -> Staged:
    return split(lambda x: item if x is MISSING else step(x, item), total)


def _extremum(builtin: Callable[..., Staged], beats: Callable[..., Staged]) -> None:
    def pick(best: Staged, item: Staged) -> Staged:
        scalars = all(isinstance(x, (TracedScalar, *NUMBERS)) for x in (best, item))
        if scalars and type_of(best) is type_of(item) and not issubclass(type_of(best), (complex, np.complexfloating)):
            return direct.call_table(builtin, (best, item), {})
        return branch(operations.truth(calls.call(beats, item, best)), lambda: item, lambda: best)

    @models(builtin)
    def extremum(*args: Staged, key: Staged = None, default: Staged = MISSING) -> Staged:
        def empty() -> Any:
            if default is MISSING:
                raise raised(ValueError, f"{builtin.__name__}() iterable argument is empty")
            return (default, default) if key is not None else default

        if not args or (len(args) > 1 and default is not MISSING):
            raise raised(TypeError, f"{builtin.__name__}() takes an iterable, or several values and no default")
        iterable = args[0] if len(args) == 1 else args
        if key is None:
            return fold_from_first(iterable, pick, empty)

        def better(best: Any, item: Any) -> Staged:
            return branch(operations.truth(calls.call(beats, item[0], best[0])), lambda: item, lambda: best)

        keyed = iteration.mapped(iterable, lambda item: (calls.call(key, item), item))
        return operations.get_item(fold_from_first(keyed, better, empty), 1)


_extremum(max, operator.gt)
_extremum(min, operator.lt)


@models(sorted)
def _sorted(iterable: Staged, *, key: Any = None, reverse: bool = False) -> ListValue:
    def look(position: int, item: Staged) -> None:
        """So many numbers from the data are sorted in the arena, and tracing the rest would be wasted."""
        if position == 4 * thresholds.SORTED_ITEMS and not current_staging().derivative_order:
            parts = item if isinstance(item, tuple) else (item,)
            if all(isinstance(part, TracedScalar) for part in parts):
                concrete(parts, "The order of these items")

    items, reverse = iteration.items_of(iterable, look), concrete(operations.truth(reverse), "The direction of a sort")
    keys = tuple(item if key is None else calls.call(key, item) for item in items)
    if _vary_with_the_data(keys) and len(items) <= thresholds.SORTED_ITEMS:
        return ListValue(lists.item_at(items, position) for position in _order(as_array(keys), reverse))
    keys = concrete(keys, "The order of these items")
    if not direct.is_constant(keys):
        raise calls.unsupported(next(each for each in keys if not direct.is_constant(each)), "Sorting by")
    return ListValue(items[i] for i in run_now(sorted, range(len(items)), key=keys.__getitem__, reverse=reverse))


def _vary_with_the_data(keys: tuple[Staged, ...]) -> bool:
    """Whether these are real numbers of one dtype, and not just integers that the program can be specialised on."""
    if not all(map(fits_a_graph_value, keys)):
        return False
    dtypes = {np.dtype(type_of(x)) for x in keys}
    if len(dtypes) != 1 or (kind := dtypes.pop().kind) == "c":
        return False
    return any(isinstance(x, TracedScalar) and (kind == "f" or x.host is None) for x in keys)


def _order(keys: TracedArray, reverse: bool) -> tuple[Staged, ...]:
    give_up_if(as_array(np.isnan(keys)).value, ValueError, "a key to sort by is NaN")
    if reverse:  # equal keys stay in order
        return iteration.items_of(len(keys) - 1 - np.argsort(keys[::-1], kind="stable")[::-1])
    return iteration.items_of(np.argsort(keys, kind="stable"))


@models(filter)
def _filter(function: Staged, iterable: Staged) -> IteratorValue:
    def keeps(item: Staged) -> bool:
        return concrete(operations.truth(item if function is None else calls.call(function, item)), "This filter")

    return IteratorValue(filter(keeps, iteration.one_by_one(iteration.source_of(iterable))))
