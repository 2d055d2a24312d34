"""Traces one call: imports its arguments, runs the interpreter, and retries when it has learnt something."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from numhlo import collector
from numhlo.api.array import Array, Storage
from numhlo.api.views import overlapping_pairs, separate
from numhlo.errors import Location, NumhloError, TraceError
from numhlo.ir import Value
from numhlo.runtime.devices import Device
from numhlo.staging import calls
from numhlo.staging.branches import record_error
from numhlo.staging.context import Staging
from numhlo.staging.objects import Raised
from numhlo.staging.outside import Outside, Span
from numhlo.staging.rolling import LIST_GROWS
from numhlo.tracer import strides as layouts
from numhlo.tracer.cells import Cell
from numhlo.tracer.guards import Host
from numhlo.tracer.state import DEAD, OUTSIDE, Experience, refusal
from numhlo.tracer.values import TracedArray, TracedScalar

RECURSION_LIMIT = 6000  # the interpreter uses several Python frames for each level of the user's nesting


@dataclass
class StorageInput:
    """The buffer of an `Array`, and of its views, as an input."""

    name: str
    example: Storage
    array_name: str
    device: Device
    arrays: list[Array] = field(default_factory=list)
    is_donated: bool = False


def _import_array(outside: Outside, name: str, example: Array) -> Any:
    guards, form, label = outside.guards, example._form, outside.guards.labels[name]
    example._storage.live_buffer(f"`{label}`")
    guards.require(f"{name}._form is {guards.constant(form)} or {name}._form == {guards.constant(form)}")
    storage = guards.bind(f"{name}._storage", label)
    origin = StorageInput(storage, example._storage, name, form.device)
    cell: Cell = outside.once(storage, example._storage, lambda: outside.new_cell(form.stored, label, origin))
    guards.bind(f"{cell.origin.name}.buffer")
    cell.origin.arrays.append(example)
    if form.is_scalar:
        return TracedScalar(cell.initial)

    def start(index: int, axis: int) -> Value:
        return guards.input(
            Host(f"{name}._starts[{index}][{axis}]", (), example._starts[index][axis], f"start of {label}")
        )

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
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    experience: Experience,
    checks: bool,
    around: Callable[[Callable[[], Any]], Any] = lambda run: run(),
) -> Traced:
    """`around(run)` gives the result. It may prepare the trace before `run()`, and add to it or refuse afterwards."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), RECURSION_LIMIT))
    spans: list[Span] = []
    cautious, first_refusal = False, None
    while True:
        traced = Traced(Staging(experience, checks, spans, cautious))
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
        if first_refusal and traced.refusal.cause == LIST_GROWS:  # the first trace found why it could not grow
            traced.refusal = first_refusal
        if cautious or not traced.staging.took_shortcut:
            return traced
        cautious, spans, first_refusal = True, [], traced.refusal


def _internal_refusal(error: Exception) -> TraceError:
    if isinstance(error, RecursionError):
        made = refusal("Branches, loops, calls or containers nest too deeply here, or a value contains itself.")
    else:
        made = refusal(f"This line could not be traced ({type(error).__name__}: {error}).")
    made.internal = error
    return made


def definition_of(function: Any) -> tuple[Location, ...]:
    code = getattr(inspect.unwrap(function), "__code__", None)
    if not code or code.co_filename.startswith(calls.OWN_CODE):
        return ()
    return (Location(code.co_filename, code.co_firstlineno, code.co_name),)


def _run(staging: Staging, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    guards, outside = staging.guards, staging.outside
    guards.require(f"len(args) == {len(args)}")
    guards.require(f"list(kwargs) == {guards.constant(list(kwargs))}" if kwargs else "not kwargs")
    raises = floating_errors_raise()
    condition = f"{guards.constant(floating_errors_raise)}() is {raises}"
    if _error_state is not None:  # the same object means the same settings, and is much quicker to check
        condition = f"{guards.constant(_error_state.get)}() is {guards.constant(_error_state.get())} or {condition}"
    guards.require(condition)
    if raises:
        raise TraceError("Compiled code raises no floating-point errors, but `np.errstate` asks for them.")
    labels = argument_labels(function, len(args))
    values = [outside.read(f"args[{index}]", value, labels[index]) for index, value in enumerate(args)]
    keywords = {name: outside.read(f"kwargs[{guards.constant(name)}]", value, name) for name, value in kwargs.items()}
    try:
        return calls.call(
            outside.read("function", function, getattr(function, "__name__", "self")), *values, **keywords
        )
    except Raised as raised:
        record_error(raised)
        return DEAD


def _written_overlaps(staging: Staging) -> list[list[np.ndarray]]:
    """If a written ndarray shares memory with an input in another cell: the groups that must share a cell."""
    records = staging.outside.arrays
    written = [record for record in records if record.array.cell.was_written()]
    for record in written:
        if layouts.overlaps_itself(record.example) and record.example.flags.writeable:
            raise refusal(f"`{staging.guards.labels[record.name]}` is written to, and its elements share memory.")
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
        names = ", ".join(record.name for record in records)
        staging.guards.require(f"not {staging.guards.constant(separate)}([{names}], [])")
        raise refusal("Arguments of different dtypes share memory, and one of them is written to.", "Pass a copy.")
    return found if grew else []


def _fit_one_vector(arrays: Sequence[np.ndarray]) -> bool:
    first = arrays[0]
    distances = (each for x in arrays for each in (x.ctypes.data - first.ctypes.data, *x.strides))
    return all(x.dtype == first.dtype for x in arrays) and not any(each % first.itemsize for each in distances)
