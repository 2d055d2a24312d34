"""Traces one call: imports its arguments, runs the interpreter, and retries when it has learnt something."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import types
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from numhlo import collector
from numhlo.arrays.array import Array, Storage, from_numpy
from numhlo.arrays.views import overlapping_pairs, padded, separate
from numhlo.errors import Location, NumhloError, TraceError, is_own_file
from numhlo.ir import Type, Value
from numhlo.ir.graph import Shape
from numhlo.runtime.devices import Device
from numhlo.staging.context import BARELY_USED, Staging
from numhlo.staging.control.branches import record_error
from numhlo.staging.control.rolling import LIST_GROWS
from numhlo.staging.language import calls
from numhlo.staging.values.objects import Raised
from numhlo.staging.values.outside import Outside, Span
from numhlo.staging.values.promotion import Lessons, Promoted
from numhlo.staging.values.structure import Staged
from numhlo.tracer import strides as layouts
from numhlo.tracer.cells import Cell
from numhlo.tracer.guards import EQUALS, IS, Host, guard
from numhlo.tracer.state import DEAD, OUTSIDE, Experience, refusal
from numhlo.tracer.terms import ARGS, FUNCTION, KWARGS, Term, applied
from numhlo.tracer.values import TracedArray, TracedScalar

_ROUNDS = 40  # of traces that each learn something about containers


@dataclass
class StorageInput:
    """The buffer of an `Array`, and of its views, as an input."""

    term: Term
    example: Storage
    array_term: Term
    device: Device
    arrays: list[Array] = field(default_factory=list)
    is_donated: bool = False
    copied_from: Term | None = None  # the caller's storage, if this one is a padded copy


def _padded_copy(array: Array, bounds: Shape) -> Array:
    return from_numpy(padded(np.asarray(array), bounds), array.device)


def _kind_of(array: Array, bounds: Shape) -> object:
    form = array.form
    strides = layouts.resized(form.shape, form.layout or layouts.dense(form.shape), 1, bounds)
    return form.device, form.stored.dtype, form.writeable, strides


def _padded_array(outside: Outside, term: Term, example: Array) -> TracedArray | None:
    """An `Array` with elastic axes enters as a padded copy, so it must not be written."""
    form, label, guards = example.form, outside.label(term), outside.guards
    bounds, lengths = outside.extent(term, form.shape, form.device.mesh is None and form.layout is not None)
    if not lengths:
        return None
    guards.require(applied(_kind_of, term, bounds), EQUALS, kind := _kind_of(example, bounds))
    copy = guards.bind(applied(_padded_copy, term, bounds), label)
    origin = StorageInput(guards.bind(copy.attribute("storage"), label), example.storage, term, form.device)
    origin.copied_from = guards.bind(term.attribute("storage"), label)
    cell = outside.new_cell(Type(bounds, form.stored.dtype), label, origin)
    cell.frozen = "A padded `Array` is written to."
    array = TracedArray(cell, (), kind[-1], lengths, form.writeable)  # type: ignore[index]
    array.born = OUTSIDE
    return array


def _import_array(outside: Outside, term: Term, example: Array) -> Staged:
    guards, form, label = outside.guards, example.form, outside.label(term)
    example.storage.live_buffer(f"`{label}`")
    if (stretched := _padded_array(outside, term, example)) is not None:
        return stretched
    guards.require(term.attribute("form"), IS, form)
    storage = guards.bind(term.attribute("storage"), label)
    origin = StorageInput(storage, example.storage, term, form.device)
    cell = outside.once(storage, example.storage, lambda: outside.new_cell(form.stored, label, origin))
    guards.bind(cell.origin.term.attribute("buffer"))
    cell.origin.arrays.append(example)
    if form.is_scalar:
        return TracedScalar(cell.initial)

    def start(index: int, axis: int) -> Value:
        place = term.attribute("starts").item(index).item(axis)
        return guards.input(Host(place, example.starts[index][axis], f"start of {label}"))

    path = tuple(
        dataclasses.replace(window, starts=tuple(start(index, axis) for axis in range(len(window.source))))
        for index, window in enumerate(form.path)
    )
    array = TracedArray(cell, path, form.layout, writeable=form.writeable)
    array.born = OUTSIDE
    return array


Outside.importers[Array] = _import_array


@dataclass
class Traced:
    """A finished trace, or the guards under which it was refused."""

    staging: Staging
    result: Any = DEAD
    refusal: TraceError | None = None

    def must_be_made_again(self, is_refused: bool) -> bool:
        """A trace for many sizes must do no worse than one for exact sizes."""
        staging, history = self.staging, self.staging.experience.history
        if is_refused and self.refusal is None and staging.containers.lessons.was_eager:  # The device has no arena.
            staging.experience.prefers_arena = False
            return True
        if is_refused and staging.has_stacked and not staging.elastic.keys:
            staging.experience.may_stack = False
            return True
        if not staging.elastic.keys and not is_refused:
            history.work, history.give_ups = staging.work(), staging.give_ups()
        return staging.elastic.learn(is_refused or staging.give_ups() > history.give_ups)


def floating_errors_raise() -> bool:
    return not set(np.geterr().values()) <= {"ignore", "warn"}


_error_state = getattr(np._core.umath, "_extobj_contextvar", None)  # type: ignore[attr-defined]


def positional_names(parameters: Iterable[inspect.Parameter]) -> list[str]:
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def argument_labels(function: Any, count: int) -> list[str]:
    if isinstance(type(function).__call__, types.FunctionType) and not hasattr(function, "__wrapped__"):
        function = function.__call__  # `signature` would run the object's `__eq__`
    try:
        names = positional_names(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        names = []
    return [names[index] if index < len(names) else f"args[{index}]" for index in range(count)]


@collector.paused
def trace_call(
    function: object,
    args: Sequence[object],
    kwargs: dict[str, object],
    experience: Experience,
    checks: bool,
    around: Callable[[Callable[[], object]], object] = lambda run: run(),
) -> Traced:
    """`around(run)` gives the result. It may prepare the trace before `run()`, and add to it or refuse afterwards."""
    lessons, in_arena = Lessons(experience.prefers_arena), None
    for _ in range(_ROUNDS):
        traces = _trace_both_ways(
            functools.partial(_attempt, function, args, kwargs, experience, checks, around, lessons)
        )
        traced = traces[-1]
        if isinstance(traced.refusal, Promoted) or traced.staging.containers.is_stale:
            continue
        if traced.refusal is None:
            return traced
        if any(each.staging.containers.learn_from(each.refusal) for each in traces if each.refusal):
            continue
        if not lessons.was_eager or traced.refusal.cause == BARELY_USED:
            traced.refusal = in_arena or traced.refusal
            return traced
        lessons, in_arena = Lessons(is_eager=False, is_open=False), traced.refusal  # Unrolling may work after all.
    traced.refusal = TraceError("The items of a container take too many forms.", "", definition_of(function))
    return traced


def _trace_both_ways(attempt: Callable[[bool], Traced]) -> list[Traced]:
    """If a trace that took a shortcut is refused, a cautious one follows."""
    first = attempt(False)
    staging = first.staging
    is_over = isinstance(first.refusal, Promoted) or staging.containers.is_stale or staging.elastic.keys
    if first.refusal is None or is_over or not staging.took_shortcut:
        return [first]
    second = attempt(True)
    if second.refusal and second.refusal.cause == LIST_GROWS and not isinstance(second.refusal, Promoted):
        second.refusal = first.refusal  # The first trace found why it could not grow.
    return [first, second]


def _attempt(
    function: object,
    args: Sequence[object],
    kwargs: dict[str, object],
    experience: Experience,
    checks: bool,
    around: Callable[[Callable[[], object]], object],
    lessons: Lessons,
    cautious: bool,
) -> Traced:
    spans: list[Span] = []
    while True:
        traced = Traced(Staging(experience, checks, spans, cautious, lessons))
        with traced.staging:
            try:
                traced.result = around(functools.partial(_run, traced.staging, function, args, kwargs))
                for check in traced.staging.final_checks:
                    check()
                if not (groups := _written_overlaps(traced.staging)):
                    return traced
                spans = [Span(group) for group in groups]
                continue
            except TraceError as error:
                traced.refusal = error
            except NumhloError:
                raise
            except Exception as error:
                traced.refusal = _internal_refusal(error)
        traced.refusal.stack = traced.refusal.stack or definition_of(function)
        return traced


def _internal_refusal(error: Exception) -> TraceError:
    if isinstance(error, RecursionError):
        made = refusal("Branches, loops, calls or containers nest too deeply here, or a value contains itself.")
        made.is_final = True
    else:
        made = refusal(f"This line could not be traced ({type(error).__name__}: {error}).")
    made.internal = error
    return made


def definition_of(function: Any) -> tuple[Location, ...]:
    code = getattr(inspect.unwrap(function), "__code__", None)
    if not code or is_own_file(code.co_filename):
        return ()
    return (Location(code.co_filename, code.co_firstlineno, code.co_name),)


def _run(staging: Staging, function: object, args: Sequence[object], kwargs: dict[str, object]) -> object:
    guards, outside = staging.guards, staging.outside
    guards.require(applied(len, ARGS), EQUALS, len(args))
    guards.require(applied(list if kwargs else len, KWARGS), EQUALS, list(kwargs) or 0)
    raises = floating_errors_raise()
    settings = guard(applied(floating_errors_raise), IS, raises)
    # The same object means the same settings, and is much quicker to check.
    guards.require(*(guard(applied(_error_state.get), IS, _error_state.get(), settings) if _error_state else settings))
    if raises:
        raise TraceError("Compiled code raises no floating-point errors, but `np.errstate` asks for them.")
    labels = argument_labels(function, len(args))
    values = [outside.read(ARGS.item(index), value, labels[index]) for index, value in enumerate(args)]
    keywords = {name: outside.read(KWARGS.item(name), value, name) for name, value in kwargs.items()}
    try:
        return calls.call(outside.read(FUNCTION, function, getattr(function, "__name__", "self")), *values, **keywords)
    except Raised as raised:
        record_error(raised)
        return DEAD


def _written_overlaps(staging: Staging) -> list[list[np.ndarray]]:
    """If a written ndarray shares memory with an input in another cell: the groups that must share a cell."""
    records = staging.outside.arrays
    written = [record for record in records if record.array.cell.was_written()]
    for record in written:
        if layouts.overlaps_itself(record.example) and record.example.flags.writeable:
            raise refusal(f"`{staging.outside.label(record.term)}` is written to, and its elements share memory.")
    others = [record for record in records if not record.array.cell.was_written()]
    cells = {id(record.example): record.array.cell for record in records}
    groups: dict[Cell, list[np.ndarray]] = {}  # cells that must become one have the same list
    for record in records:
        groups.setdefault(record.array.cell, []).append(record.example)
    grew = False
    for a, b in overlapping_pairs([x.example for x in written], [x.example for x in others]):
        first, second = groups[cells[id(a)]], groups[cells[id(b)]]
        if first is not second:
            grew = True
            first += second
            groups.update({cells[id(member)]: first for member in second})
    found = [group for group in {id(each): each for each in groups.values()}.values() if len(group) > 1]
    if not all(map(_fit_one_vector, found)):
        staging.guards.require(applied(separate, len(records), *(record.term for record in records)), IS, False)
        raise refusal("Arguments of different dtypes share memory, and one of them is written to.", "Pass a copy.")
    return found if grew else []


def _fit_one_vector(arrays: Sequence[np.ndarray]) -> bool:
    first = arrays[0]
    distances = (each for x in arrays for each in (x.ctypes.data - first.ctypes.data, *x.strides))
    return all(x.dtype == first.dtype for x in arrays) and not any(each % first.itemsize for each in distances)
