"""Traces a call into all that an exported file holds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numhlo import passes, trees
from numhlo.api.array import to_numpy
from numhlo.api.cache import detached
from numhlo.api.exporting import archive, constants, signatures
from numhlo.api.exporting.outcomes import Outcomes
from numhlo.api.exporting.recording import ArgumentSurvey, Recorder, Specialisation, is_argument
from numhlo.arrays.array import Array
from numhlo.errors import TraceError
from numhlo.ir import Builder, Region, Value, arena, dtypes, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier
from numhlo.ir.graph import Shape
from numhlo.lowering import Target, lower
from numhlo.program.backends.interface import Options
from numhlo.program.plan import changed_entries, final_value
from numhlo.program.tracing import StorageInput, Traced, argument_labels, trace_call
from numhlo.runtime.jaxlib_adapter import modules
from numhlo.staging.context import Staging, current_staging
from numhlo.staging.values.containers import ListValue
from numhlo.staging.values.objects import UNREAD, Mutable
from numhlo.staging.values.outside import ArrayInput, Span
from numhlo.tracer import strides as layouts
from numhlo.tracer.cells import Cell
from numhlo.tracer.concrete import NeedsConcrete
from numhlo.tracer.guards import IS_NOT
from numhlo.tracer.state import DEAD, ErrorSite, Experience, refusal
from numhlo.tracer.terms import ARGS, KWARGS


def capture(function: Any, options: Options, args: tuple[object, ...], kwargs: dict[str, object]) -> archive.Contents:
    name, parameters = getattr(function, "__name__", type(function).__name__), signatures.describe(function)
    args, kwargs = signatures.normalised(signatures.restore(parameters), args, kwargs)
    call = _Capture(function, *_own_copies(args, kwargs))
    graph, manifest, weights = call.most_general_program(options.checks)
    module = lower(graph, Target(None, options.precision), name)
    kept = {key: getattr(options, key) for key in ("donate", "precision", "fast_math")}
    manifest = {"name": name, "parameters": parameters, "options": kept, **manifest}
    return archive.Contents(manifest, modules.portable_artifact(module, archive.STABLEHLO_VERSION), weights)


def _own_copies(args: tuple[object, ...], kwargs: dict[str, object]) -> tuple[tuple[object, ...], dict[str, object]]:
    """The examples with new identities, so that none is mistaken for a captured value, or for another example."""

    def renewed(leaf: object) -> object:
        return leaf.view() if type(leaf) is np.ndarray else to_numpy(leaf) if isinstance(leaf, Array) else leaf

    args, kwargs = trees.map_leaves(renewed, (args, kwargs))
    return tuple(map(renewed, args)), {name: renewed(value) for name, value in kwargs.items()}


class _Captured(NamedTuple):
    graph: Region
    manifest: dict[str, Any]
    weights: list[np.ndarray]


class _Capture:
    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self.specialisation = Specialisation()

    def most_general_program(self, checks: bool) -> _Captured:
        """Assume no more of the arguments than the function needs in order to compile."""
        while True:
            traced = self._attempt(checks)
            recorder, assumed = traced.staging.outside, self.specialisation
            assert isinstance(recorder, Recorder)
            hosts, reason = recorder.numbers, traced.refusal
            needed = {host.label for host in hosts.values() if host.term in recorder.guards.pinned}
            if isinstance(reason, NeedsConcrete):
                needed |= {hosts[source].label for source in reason.sources if source in hosts}
            integers = {host.label for param, host in hosts.items() if param.dtype.kind in "iu"}
            if needed:
                assumed.numbers |= needed
            elif reason is None:
                program, arguments = traced.result
                matters = arguments.reads_strides or self._depends_on_strides(program, checks)
                program.manifest["layouts"] = arguments.layouts if matters else {}
                return program
            elif hosts:
                assumed.numbers |= integers or {host.label for host in hosts.values()}
            else:
                raise detached(reason)

    def _attempt(self, checks: bool) -> Traced:
        return trace_call(self.function, self.args, self.kwargs, Experience(may_stack=False), checks, self._trace)

    def _depends_on_strides(self, program: _Captured, checks: bool) -> bool:
        """Strides decide what is a view, and what order "K" means. They matter if others give another program."""
        meaning = _meaning(program.graph)
        for layout in (layouts.dense, _by_columns, _with_gaps):
            self.specialisation.layout = layout
            traced = self._attempt(checks)
            other = None if traced.refusal else traced.result[0]
            if other is None or other.manifest != program.manifest or _meaning(other.graph) != meaning:
                return True
        return False

    def _trace(self, run: Callable[[], object]) -> tuple[_Captured, ArgumentSurvey]:
        staging = current_staging()
        staging.outside = recorder = Recorder(staging.outside, self.specialisation)
        result = run()
        require_self_contained(staging, result, "exported")
        if any(isinstance(cell.origin, Span) for cell in recorder.cells):
            raise refusal("An array that is written to shares memory with another input.", "Export with a copy.")
        arguments, labels = ArgumentSurvey(recorder), argument_labels(self.function, len(self.args))
        manifest: dict[str, object] = {
            "args": [arguments.describe(recorder.reads[ARGS.item(i)], label) for i, label in enumerate(labels)],
            "kwargs": {key: arguments.describe(recorder.reads[KWARGS.item(key)], key) for key in self.kwargs},
            "identity": _use_of_identity(staging),
        }
        given = {param: position for position, param in enumerate(arguments.params)}
        captured = [cell for cell in recorder.cells if cell.initial not in given]
        missed = [host.label for param, host in recorder.numbers.items() if param not in given]
        missed += [cell.initial.name for cell in captured if is_argument(cell.origin.term)]
        if missed:
            raise refusal(f"`{missed[0]}` is reached in a way that a file cannot record.", "Pass it on its own.")
        params = [*arguments.params, *(cell.initial for cell in captured)]
        positions = {param: position for position, param in enumerate(params)}
        outputs = _describe_outcomes(
            staging, arguments, {x: positions[x.initial] for x in recorder.cells}, result, manifest
        )
        manifest |= {"inputs": [param.name for param in params], "weights": list(map(_describe_weight, captured))}
        return _Captured(_closed(staging, params, outputs), manifest, list(map(_contents, captured))), arguments


def _by_columns(shape: Shape) -> Shape:
    return layouts.dense(shape[::-1])[::-1]


def _with_gaps(shape: Shape) -> Shape:
    return tuple(2 * stride for stride in layouts.dense(tuple(size + 1 for size in shape)))


def _meaning(graph: Region) -> list[int]:
    """A hash of how each result is computed, which ignores the order and the lines of the nodes."""
    hashes: dict[Value, int] = {}

    def of_region(region: Region, depth: int) -> list[int]:
        hashes.update({param: hash((depth, position)) for position, param in enumerate(region.params)})
        for node in sorted(region.nodes, key=lambda node: node.op is not p.constant):
            params = [x.tobytes() if isinstance(x, np.ndarray) else repr(x) for x in node.params.values()]
            inner = [tuple(of_region(each, depth + 1)) for each in node.regions]
            whole = hash((node.op, *params, *inner, *(hashes[x] for x in node.inputs)))
            hashes.update({x: hash((whole, position, x.type)) for position, x in enumerate(node.outputs)})
        return [hashes[result] for result in region.results]

    return of_region(graph, 0)


def require_self_contained(staging: Staging, result: object, how: str) -> None:
    """Refuse a trace that calls Python, or that can only fail."""
    arena.require_unused(staging.graph, f"So this function cannot be {how}.")
    for node in staging.graph.walk():
        if node.op.calls_python:
            cause = f"`{node.params.get('name', node.op.name)}` calls Python, so this function cannot be {how}."
            raise TraceError(cause, "Move it out of the function.", (node.location,))
    if result is DEAD:
        site = staging.sites[-1]
        message = f": {site.args[0]}" if site.args and not site.formatted else ""
        cause = f"With these arguments the function always raises {site.type.__name__}{message}"
        raise TraceError(cause, "Give it arguments that it accepts.", (site.location,))


def _use_of_identity(staging: Staging) -> str | None:
    """Where it matters whether two arrays or objects are one: a derivative sums over the places of one array."""
    if any(guard.relation is IS_NOT for guard in staging.guards.guards()):
        return "anywhere"
    return "within an argument" if any(node.op is p.variable for node in staging.graph.walk()) else None


def _describe_outcomes(
    staging: Staging, arguments: ArgumentSurvey, inputs: dict[Cell, int], result: object, manifest: dict[str, object]
) -> list[Value]:
    """Add the result, the writes and the errors to the manifest, and return the values that they need."""
    outside = arguments.recorder
    written = [each for each in outside.mutables if each.is_written()]
    for target in written:
        if id(target) not in arguments.ids and _is_read_again(target, arguments):
            raise _keeps_state(outside.label(target.term))
    for term, slot in outside.closure_cells.items():
        if slot.is_written() and slot.initial is not UNREAD:
            raise _keeps_state(outside.label(term))
    written = [each for each in written if id(each) in arguments.ids]
    error_args = final_value(staging.error_args) if staging.may_have_failed() else None
    outcomes = Outcomes(arguments, inputs, [result, error_args, *written])
    manifest["result"] = outcomes.describe(result)
    manifest["overwrites"] = [[at, outcomes.output(x.slot.value)] for x, at in inputs.items() if x.was_written()]
    manifest["changes"] = [[arguments.ids[id(target)], outcomes.changes(target)] for target in written]
    manifest["errors"] = None
    if staging.may_have_failed():
        manifest["errors"] = {
            "args": outcomes.describe(error_args),
            "code": outcomes.output(staging.error.value),
            "detail": outcomes.output(staging.error_detail.value),
            "sites": list(map(_describe_site, staging.sites)),
        }
    manifest["objects"] = outcomes.objects
    return list(outcomes.outputs)


def _is_read_again(target: Mutable, arguments: ArgumentSurvey) -> bool:
    """Whether a later call would see a write to this captured object. If not, nobody can, and the write is dropped."""
    if arguments.is_surveyed(target):
        return True
    if isinstance(target, ListValue):
        return target.term in arguments.recorder.items_read
    return any(target.entries[key].initial is not UNREAD for key, _ in changed_entries(target))  # type: ignore[attr-defined, arg-type]


def _keeps_state(label: str) -> TraceError:
    cause = f"The function reads and then rebinds part of `{label}`, which it captures, so a file cannot follow it."
    return refusal(cause, "Make it an argument, or keep the state in an array that is written in place.")


def _describe_site(site: ErrorSite) -> dict[str, object]:
    return {
        "class": constants.lineage_of(site.type),
        "location": site.location,
        "args": None if site.args is None else list(map(constants.encode, site.args)),
        "formatted": site.formatted,
        "beyond_program": site.beyond_program,
    }


def _describe_weight(cell: Cell) -> dict[str, object]:
    value = cell.initial
    return {"dtype": value.dtype.name, "shape": value.shape, "on_device": isinstance(cell.origin, StorageInput)}


def _contents(cell: Cell) -> np.ndarray:
    array = cell.origin.example if isinstance(cell.origin, ArrayInput) else cell.origin.example.read()
    return np.asarray(array, dtypes.native(array.dtype))


def _closed(staging: Staging, params: list[Value], outputs: list[Value]) -> Region:
    """The trace's graph as a function of `params`. The others, which place captured views, become constants."""
    staging.graph.results = outputs
    with Builder() as builder:
        new = {param: builder.graph.add_param(param.type, param.name) for param in params}
        hosts = staging.guards.scalar_inputs
        inputs = [new[x] if x in new else ops.constant(hosts[x].example, x.dtype) for x in staging.graph.params]
        builder.graph.results = Copier().inline(staging.graph, inputs)
    return passes.simplify(builder.graph)
