"""A traced call as a program: its inputs, its outputs and what becomes of them, and its back end."""

from __future__ import annotations

import functools

from numhlo import passes
from numhlo.arrays.views import Padded, SharedMemory
from numhlo.errors import NumhloError
from numhlo.ir import Region, Value, arena, verify
from numhlo.ir.primitives import while_
from numhlo.native import costs
from numhlo.passes import partitioning
from numhlo.program import abandoning, aliasing
from numhlo.program.backends import backend_for, native
from numhlo.program.backends.interface import Backend, Input, Options, Source, Task
from numhlo.program.backends.mesh import partitioning_of
from numhlo.program.identities import ListPlanner
from numhlo.program.plan import final_value, held_by_caller
from numhlo.program.results import ResultWriter
from numhlo.program.script import Script
from numhlo.program.tracing import StorageInput, Traced
from numhlo.runtime.devices import Default, Device, chosen_device, may_have_gpus, resolve_device
from numhlo.staging.arena.given import arena_term
from numhlo.staging.values.outside import ArrayInput, Span
from numhlo.staging.values.structure import Staged
from numhlo.tracer.cells import Cell
from numhlo.tracer.guards import IS
from numhlo.tracer.terms import applied, constant


class Program:
    def __init__(self, traced: Traced, name: str, options: Options) -> None:
        self.name, self.options = name, options
        self.staging = staging = traced.staging
        self.script = Script(staging.guards)
        is_needed = staging.containers.arena is not None or staging.containers.rehearsal
        self.arena = arena_term(staging) if is_needed else None
        self.may_fail = staging.may_have_failed()
        # The error codes on which a run is abandoned, for a larger program or for Python.
        sites = enumerate(staging.sites, 1)
        self.abandoning = {code: x for code, x in sites if x.capacity or (x.beyond_program and not options.strict)}
        with staging:
            kept = held_by_caller(traced.result) if options.donate else set()
            self.stored = [cell for cell in staging.outside.cells if isinstance(cell.origin, StorageInput)]
            self.released = [cell for cell in self.stored if cell.origin.is_donated and cell not in kept]
            self.device = self._choose_device()
            self._join_shared_memory()
            self._write_results(traced.result)
            self._find_inputs()
        aliasing.guard_aliasing(staging, self.stored, bool(self.released))
        verify(staging.graph)
        self._traced = partitioning.check_constraints(staging.graph, self.device.mesh)
        self.graph: Region = passes.simplify(self._traced)
        is_free = not self.stored and options.device is None and chosen_device() is None
        if is_free and may_have_gpus() and costs.is_worth_a_gpu(self.graph):
            self.device = resolve_device(None)
        if self.arena and (obstacle := native.obstacle(self.graph, self.device)):
            arena.require_unused(self.graph, obstacle)

    @functools.cached_property
    def backend(self) -> Backend:
        outputs, may_be_abandoned = self.results.outputs, any(site.beyond_program for site in self.staging.sites)
        given = self.name, self.graph, self.inputs, outputs, self.device, self.options, self.script
        return backend_for(Task(*given, self._traced, self.staging.versions, may_be_abandoned))

    def compile(self) -> Program:
        self.runner = self.backend.runner()
        return self

    def stablehlo(self) -> str:
        from numhlo.lowering import Target, lower, module_text

        divided = self.device.mesh and partitioning_of(self.device.mesh, [each.place for each in self.inputs])
        return module_text(lower(self.graph, Target(None, self.options.precision, partitioning=divided), self.name))

    def writes_arrays(self) -> bool:
        """Whether a run takes the buffer of an `Array`, and gives it another."""
        return any(each.place and each.result is not None for each in self.inputs)

    def has_loops(self) -> bool:
        return any(node.op is while_ for node in self.graph.walk())

    def innermost_loop_calls_python(self) -> bool:
        """Such a loop may be slower than the plain one, as a call from a program costs more than one from Python."""
        bodies = [node.regions[1] for node in self.graph.walk() if node.op is while_]
        innermost = [body for body in bodies if not any(node.op is while_ for node in body.walk())]
        calls = {node.location for body in innermost for node in body.nodes if node.op.calls_python}
        return bool(calls and calls.difference(self.backend.placement().own_draws))

    def _choose_device(self) -> Device:
        found = {cell.origin.device for cell in self.stored}
        asked = set() if self.options.device is None else {resolve_device(self.options.device)}
        if not (asked or found):
            asked = {chosen_device() or resolve_device("cpu")}
            self.staging.guards.require(constant(Default).attribute("device"), IS, Default.device)
        # On a mesh, an `Array` that is on one device is sent for each call, as an ndarray is.
        meshes = {device.mesh for device in found | asked} - {None}
        found = (meshes or found) | {device.mesh or device for device in asked}
        if len(found) > 1:
            raise NumhloError(
                f"`{self.name}` is asked to run on {sorted(map(str, found))} at once; move its arrays with `to_device`."
            )
        return found.pop()

    def _join_shared_memory(self) -> None:
        guards = self.staging.guards
        for cell in self.staging.outside.cells:
            if isinstance(span := cell.origin, Span):
                span.term = guards.bind(applied(SharedMemory, cell.initial.size, *(x.term for x in span.members)))
                guards.require(span.term.attribute("fits"), IS, True)

    def _write_results(self, result: Staged) -> None:
        staging, outside, device = self.staging, self.staging.outside, self.device if self.stored else None
        details = [final_value(slot) if self.may_fail else None for slot in (staging.error_args, staging.error_cause)]
        variables = {term: slot for term, slot in outside.closure_cells.items() if slot.is_written()}
        roots = [result, *details, *outside.mutables, *(slot.value for slot in variables.values())]
        planner = ListPlanner(staging, roots, device, self.released)
        self.results = writer = ResultWriter(self.script, device)
        self.journal: list[str] = []  # These statements replay the trace's writes to the caller's objects.
        if self.arena:
            homes = ", ".join(map(writer.code, planner.homes()))
            writer.lines.append(f"{self.script.variable(self.arena)}.write_back({homes})")
        for target in outside.mutables:
            if target.term and (changes := planner.changes(target)):
                self.journal += writer.writes(target, self.script.variable(target.term), changes)
        for term, slot in variables.items():
            plan = planner.plan(final_value(slot))
            self.journal.append(writer.attribute_write(self.script.variable(term), "cell_contents", plan))
        self.result, self.error_args, self.error_cause = (writer.code(planner.plan(x)) for x in (result, *details))
        self.error_code, self.error_detail = (writer.output(x.value) for x in (staging.error, staging.error_detail))
        staging.graph.results = [output.value for output in writer.outputs]

    def _find_inputs(self) -> None:
        staging, graph, variable = self.staging, self.staging.graph, self.script.variable
        numbers: dict[Value, str] = {param: variable(x.term) for param, x in staging.guards.scalar_inputs.items()}
        numbers |= {staging.run_id: "id(run)"} if staging.run_id is not None else {}
        if self.arena and staging.containers.arena is not None:
            numbers[staging.containers.arena] = f"{variable(self.arena)}.address"
        for span in (cell.origin for cell in staging.outside.cells if isinstance(cell.origin, Span)):
            assert span.term is not None
            numbers |= {x.offset: f"{variable(span.term)}.offsets[{index}]" for index, x in enumerate(span.members)}
        arrays = {cell.initial: self._input_of(cell) for cell in staging.outside.cells}
        self.inputs = [arrays.get(param) or Input(Source.NUMBER, numbers[param]) for param in graph.params]
        if self.abandoning and self.writes_arrays():
            # A run takes the buffers of the `Array`s that it writes to, so it must give their contents back itself.
            abandoned = abandoning.is_among(staging.error.value, self.abandoning)
            for param, each in arrays.items():
                if each.place and each.result is not None:
                    graph.results[each.result] = abandoning.unless(abandoned, param, graph.results[each.result])

    def _input_of(self, cell: Cell) -> Input:
        origin, holder = cell.origin, self.script.variable(cell.origin.term)
        if isinstance(origin, StorageInput):
            made = Input(Source.STORAGE, holder, place=origin.device, is_released=cell in self.released)
            # If the call may raise, the caller keeps its array, so its buffer cannot be given away beforehand.
            made.donated = made.is_released and not self.may_fail
        elif isinstance(origin, ArrayInput) and origin.bounds:
            holder = self.script.variable(applied(Padded, origin.term, origin.bounds, cell.was_written()))
            made = Input(Source.GATHERED, holder, contiguous=not cell.was_written())
        elif isinstance(origin, ArrayInput):
            made = Input(Source.NDARRAY, holder, layout=origin.example.strides)
            made.is_swapped = not origin.example.dtype.isnative
            made.contiguous = origin.example.flags.c_contiguous and origin.example.dtype.isnative
        else:
            made = Input(Source.GATHERED, holder)
        if cell.was_written() and not made.donated:
            made.result = len(self.staging.graph.results)
            self.staging.graph.results.append(cell.slot.value)
        return made
