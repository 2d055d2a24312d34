"""A traced call as a program: its graph, its executable, and the one flat Python function that launches it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numhlo import passes
from numhlo.api import abandoning, identities, results, sharing
from numhlo.api.absurd_sizes import require_possible
from numhlo.api.convention import Convention, Input
from numhlo.api.convention.written import may_keep_elements
from numhlo.api.dlpack import sparing_lent
from numhlo.api.donation import require_unclaimed
from numhlo.api.partitioned import MeshConvention, partitioning_of
from numhlo.api.tracing import StorageInput, Traced
from numhlo.api.views import SharedMemory, separate
from numhlo.errors import NumhloError, TraceError
from numhlo.ir import Region, Value, verify
from numhlo.ir.fingerprint import fingerprint
from numhlo.ir.primitives import while_
from numhlo.passes import partitioning
from numhlo.passes.cpu.products import has_only_small_products
from numhlo.passes.cpu.scalar_loops import is_better_on_one_thread
from numhlo.passes.stages import switched_off
from numhlo.runtime import custom_calls
from numhlo.runtime.devices import Default, Device, resolve_device
from numhlo.staging.callbacks import Run
from numhlo.staging.outside import ArrayInput, Span
from numhlo.tracer import strides as layouts
from numhlo.tracer.cells import Cell
from numhlo.tracer.guards import Guards, describe
from numhlo.tracer.state import ErrorSite, Marker

MISS = Marker("MISS")  # the guards do not hold for this call
Launcher = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]


@dataclass(frozen=True)
class Options:
    strict: bool = False
    donate: tuple[int | str, ...] = ()
    device: Device | str | None = None
    precision: str = "highest"
    checks: bool = True
    fast_math: bool = False


class ProgramError(Exception):
    """Carries the exception that a program reported out through our own frames."""

    def __init__(
        self, site: ErrorSite, detail: int, args: Any, run: Run | None, is_undone: bool = False, cause: Any = None
    ) -> None:
        self.site, self.is_undone = site, is_undone  # if it is, the call can start again
        self.exception: BaseException
        if run is not None and run.exception is not None and site.from_python:
            self.exception = run.exception
        else:
            args = site.args if site.args is not None else args or ()
            self.exception = site.type(args[0].format(detail)) if site.formatted else site.type(*args)
            if site.has_cause:
                self.exception.__cause__ = cause


def make_launcher(guards: Guards, body: Sequence[str]) -> Launcher:
    """`launch(function, args, kwargs)`: the guards, then `body`."""
    checks = [f"{name} = {code}" if name else f"if not ({code}): return MISS" for name, code in guards.lines]
    lines = ["try:", *(f"    {line}" for line in checks), "except Exception:", "    return MISS", *body]
    namespace = {**guards.constants, "MISS": MISS}
    exec(compile("\n    ".join(["def launch(function, args, kwargs):", *lines]), "<numhlo launch>", "exec"), namespace)
    launch = namespace.pop("launch")
    launch.checks = guards.lines, functools.partial(describe, labels=guards.labels, constants=guards.constants)
    return launch


class Program:
    def __init__(self, traced: Traced, name: str, options: Options) -> None:
        self.name, self.options = name, options
        self.staging = staging = traced.staging
        self.guards, cells = staging.guards, staging.outside.cells
        with staging:
            kept = results.held_by_caller(staging, traced.result) if options.donate else set()
        stored = [cell for cell in cells if isinstance(cell.origin, StorageInput)]
        self.device = self._choose_device([cell.origin for cell in stored])
        given = [cell for cell in stored if cell.origin.is_donated]
        self._released = [cell for cell in given if cell not in kept]
        # The trace does not see the donated arrays that the function never reads.
        self._donation_checks = [
            f"{self.guards.constant(require_unclaimed)}({name}, {self.guards.constant(self.guards.labels[name])})"
            for name in (cell.origin.name for cell in stored if options.donate and not cell.origin.is_donated)
        ]
        self._places: dict[Value, Device] = {}  # of the parameters that are `Array`s
        # The error codes on which a run is abandoned, for a larger program or for Python.
        self._abandoning = {
            code: site
            for code, site in enumerate(staging.sites, 1)
            if site.capacity or (site.beyond_program and not options.strict)
        }
        with staging:
            self._finish(traced.result, self.device if stored else None)
        self._guard_aliasing(stored)
        verify(staging.graph)
        self.graph: Region = passes.simplify(partitioning.settle_constraints(staging.graph, self.device.mesh))

    def _has_effects(self) -> bool:
        """Whether a run changes anything before Python sees its error code."""
        return self._writes_arrays() or any(node.effectful for node in self.graph.nodes)

    def _writes_arrays(self) -> bool:
        return any(source.on_device and source.result is not None for source in self.inputs)

    def has_loops(self) -> bool:
        return any(node.op is while_ for node in self.graph.walk())

    def innermost_loop_calls_python(self) -> bool:
        """Such a loop may be slower than the plain one, as a call from XLA costs more than one from Python."""
        bodies = [node.regions[1] for node in self.graph.walk() if node.op is while_]
        innermost = [body for body in bodies if not any(node.op is while_ for node in body.walk())]
        return any(node.effectful and not node.regions for body in innermost for node in body.nodes)

    def _choose_device(self, storages: list[StorageInput]) -> Device:
        found = {storage.device for storage in storages}
        asked = {resolve_device(self.options.device)} if self.options.device is not None or not found else set()
        # On a mesh, an `Array` that is on one device is sent for each call, as an ndarray is.
        meshes = {device.mesh for device in found | asked} - {None}
        found = (meshes or found) | {device.mesh or device for device in asked}
        if self.options.device is None and not storages:
            self.guards.require(f"{self.guards.constant(Default)}.device is {self.guards.constant(Default.device)}")
        if len(found) > 1:
            raise NumhloError(
                f"`{self.name}` is asked to run on {sorted(map(str, found))} at once; move its arrays with `to_device`."
            )
        return found.pop()

    def _finish(self, result: Any, device: Device | None) -> None:
        staging, outside = self.staging, self.staging.outside
        spans = [(cell.origin, cell.initial.size) for cell in outside.cells if isinstance(cell.origin, Span)]
        for span, size in spans:
            members = ", ".join(member.name for member in span.members)
            span.name = self.guards.bind(f"{self.guards.constant(SharedMemory)}([{members}], {size})")
            self.guards.require(f"{span.name}.fits")
        after = identities.Builder(staging, device, self._released)
        error_args = results.final_value(staging.error_args)
        cause = results.final_value(staging.error_cause)
        variables = [slot.value for slot in outside.closure_cells.values()]
        after.survey([result, error_args, cause, *outside.mutables, *variables])
        journal = after.journal()
        self.may_fail = staging.may_have_failed()
        self._ending = [f"return {after.code(result)}"]
        self._error_code = after.output(staging.error.value, results.NUMBER)
        self._error_detail = after.output(staging.error_detail.value, results.NUMBER)
        self._error_args, self._error_cause = (after.code(x if self.may_fail else None) for x in (error_args, cause))
        self._building, self._has_journal = [*after.lines, *journal], bool(journal)
        self.outputs = after.outputs
        staging.graph.results = [output.value for output in after.outputs]
        sources = {cell.initial: self._input_of(cell) for cell in outside.cells}
        sources |= {param: Input(self.guards.name(host)) for param, host in self.guards.scalar_inputs.items()}
        for span, _ in spans:
            sources |= {
                member.offset: Input(f"{span.name}.offsets[{index}]") for index, member in enumerate(span.members)
            }
        sources |= {staging.run_id: Input("id(run)")} if staging.run_id is not None else {}
        self.inputs = [sources[param] for param in staging.graph.params]
        self._keep_arrays_if_abandoned()

    def _keep_arrays_if_abandoned(self) -> None:
        """A run takes the buffers of the `Array`s that it writes to, so it must give their contents back itself."""
        graph = self.staging.graph
        if self._abandoning and self._writes_arrays():
            abandoned = abandoning.is_among(self.staging.error.value, self._abandoning)
            for param, source in zip(graph.params, self.inputs, strict=True):
                if source.on_device and source.result is not None:
                    graph.results[source.result] = abandoning.unless(abandoned, param, graph.results[source.result])

    def _input_of(self, cell: Cell) -> Input:
        origin = cell.origin
        if isinstance(origin, StorageInput):
            # The buffer is read at the launch, as another thread may rebind it after the guards.
            source = Input(f"{origin.name}.buffer", on_device=True, write_back=f"{origin.name}.buffer = {{}}")
            # If the call may raise, the caller keeps its array, so its buffer cannot be given away beforehand.
            source.donated = cell in self._released and not self.may_fail
            source.storage = "" if cell in self._released else origin.name
            self._places[cell.initial] = origin.device
        elif isinstance(origin, ArrayInput):
            contiguous = origin.example.flags.c_contiguous and origin.example.dtype.isnative
            source = Input(origin.name, contiguous=contiguous, write_back=f"{origin.name}[...] = {{}}")
            source.partly_written = cell.was_written() and may_keep_elements(cell.initial, cell.slot.value)
        else:
            source = Input(f"{origin.name}.gather()", write_back=f"{origin.name}.scatter({{}})")
        if cell.was_written() and not source.donated:
            source.result = len(self.staging.graph.results)
            self.staging.graph.results.append(cell.slot.value)
        return source

    def _guard_aliasing(self, stored: list[Cell]) -> None:
        """What is written must stay apart from the other inputs, as it was while tracing."""
        guards, outside = self.guards, self.staging.outside

        def distinct(names: Sequence[str], wrap: str = "id({})") -> None:
            if len(names) > 1:
                guards.require(f"len({{{', '.join(map(wrap.format, names))}}}) == {len(names)}")

        if self._released or any(cell.was_written() for cell in stored):
            distinct([cell.origin.name for cell in stored], "{}")
        for cls in {each.stands_for for each in outside.mutables if results.is_written(each)}:
            distinct([each.name for each in outside.mutables if each.stands_for is cls and each.name])
        if any(slot.value is not results.UNREAD for slot in outside.closure_cells.values()):
            distinct(list(outside.closure_cells))
        for record in outside.arrays:
            if record.array.cell.write_attempted:
                guards.require(f"{record.name}.flags.writeable is {record.example.flags.writeable}")
            if record.array.cell.was_written() and not record.example.flags.forc:
                guards.require(f"not {guards.constant(layouts.overlaps_itself)}({record.name})")
        self._guard_overlap(outside.arrays)

    def _guard_overlap(self, records: list[ArrayInput]) -> None:
        guards = self.guards
        written = [record for record in records if record.array.cell.was_written()]
        if not written or len(records) < 2:
            return
        if any(record.offset is not None for record in records):
            for a, b in itertools.product(written, records):
                if a.array.cell is not b.array.cell:
                    guards.require(f"{guards.constant(separate)}([{a.name}], [{b.name}])")
            return
        names = [record.name for record in records]
        groups = [
            ", ".join(record.name for record in records if record.array.cell.was_written() is side)
            for side in (True, False)
        ]
        own_memory = " and ".join(f"{name}.base is None" for name in names)
        apart = f"len({{{', '.join(f'id({name})' for name in names)}}}) == {len(names)}"
        guards.require(f"({own_memory} and {apart}) or {guards.constant(separate)}([{groups[0]}], [{groups[1]}])")

    @functools.cached_property
    def _convention(self) -> Convention | MeshConvention:
        if self.device.mesh is None:
            return Convention(self.graph, self.inputs, self.outputs, self.device, self.guards)
        return MeshConvention(self.graph, self.inputs, self.outputs, self.device.mesh, self.guards, self._placed())

    def _placed(self) -> list[Device | None]:
        return [self._places.get(param) for param in self.staging.graph.params]

    def tuned_graph(self, observer: passes.Observer | None = None) -> Region:
        """The graph that is lowered: in its calling convention, and suited to the device."""
        if self.device.mesh is None:
            return passes.tune(self._convention.graph, self.device.platform, observer, self.options.fast_math)
        return partitioning.tune(self._convention.graph, self.device.backend, observer, self.options.fast_math)

    @functools.cached_property
    def executable(self) -> Any:
        from numhlo.runtime.executables import Settings, load_or_compile

        convention, options, device = self._convention, self.options, self.device
        divided = convention.partitioning if isinstance(convention, MeshConvention) else None

        def lowered() -> tuple[Any, list[Any]]:
            from numhlo.lowering import Target, lower

            target = Target("mesh" if divided else device.platform, options.precision, [], device.backend, divided)
            return lower(self.tuned_graph(), target, self.name, convention.aliases, convention.donors), target.callbacks

        # All else that `lowered` depends on must be listed here, or the disk cache serves the wrong program.
        recipe = self.name, options.precision, convention.aliases, convention.donors, sorted(switched_off()), divided
        types = [result.type for result in convention.graph.results]
        graph = convention.graph
        settings = Settings(options.fast_math, has_only_small_products(graph), is_better_on_one_thread(graph))
        return load_or_compile(fingerprint(convention.graph, recipe), lowered, types, device, settings)

    def _runner(self) -> Callable[..., Any]:
        from numhlo.runtime.jaxlib_adapter import awaiting

        if isinstance(self._convention, MeshConvention):
            return self._convention.runner(self.executable)
        if self._convention.uses_blas:
            return custom_calls.safeguarded(self.executable.run)
        # Callbacks must not outlive their call, and a GPU runs ahead of Python.
        must_wait = self.device.platform != "cpu" and self.staging.run_id is not None
        run = awaiting(self.executable.run) if must_wait else self.executable.run
        return sparing_lent(run, self.device, {*self._convention.aliases, *self._convention.donors})

    def compile(self) -> None:
        """Build the executable now. What XLA rejects is refused, like anything else that cannot compile."""
        from numhlo.runtime.jaxlib_adapter import XlaError

        require_possible(self.graph)
        try:
            self.executable  # noqa: B018
        except XlaError as error:
            refused = TraceError(f"XLA could not compile `{self.name}` ({str(error).splitlines()[0][:200]}).")
            refused.internal = error
            raise refused from None

    def stablehlo(self) -> str:
        from numhlo.lowering import Target, lower, module_text

        divided = self.device.mesh and partitioning_of(self.device.mesh, self._placed())
        return module_text(lower(self.graph, Target(None, self.options.precision, partitioning=divided), self.name))

    def launcher(self) -> Launcher:
        convention, constant = self._convention, self.guards.constant
        run, arguments = constant(self._runner()), f"[{', '.join(convention.arguments)}]"
        body = [*self._donation_checks, *convention.before]
        if self.staging.run_id is not None:
            objects = ", ".join(self.staging.shared_objects)
            body.insert(0, f"run = {constant(Run)}({run}, {bool(self._abandoning)}, {objects})")
            run = "run.launch"
        if self._writes_arrays():  # an interrupt that arrives during the run waits until all of its writes are made
            body += [
                "out, interrupts = [], []",
                f"try: {run}({arguments}, out)",
                "except BaseException as interrupt:",
                "    if not out: raise",
                "    interrupts += [interrupt]",
                *convention.rebind,
            ]
        else:
            body.append(f"out = {run}({arguments})")
        commit = list(convention.after)
        code, sites = self._error_code, self.staging.sites
        failure = f"{constant(ProgramError)}({constant(sites)}[{code} - 1], {self._error_detail}"
        state = "None" if self.staging.run_id is None else "run"
        if any(site.beyond_program for site in sites):
            wary, giving_up = self._giving_up(failure)
            body, commit = [*wary, *body], [*commit, *giving_up]
        commit += [*convention.write_back, *self._building]
        if commit and (self._writes_arrays() or convention.write_back or self._has_journal):
            note = constant(f"`{self.name}` was stopped while it stored its writes, so some arguments may lack theirs.")
            passed_on = f"except {constant(ProgramError)}: raise"
            noted = f"except BaseException as error: error.add_note({note}); raise"
            commit = ["try:", *(f"    {line}" for line in commit), passed_on, noted]
        body += [*commit, *["if interrupts: raise interrupts.pop()"] * self._writes_arrays()]
        if self.may_fail:
            body.append(f"if {code}: raise {failure}, {self._error_args}, {state}, cause={self._error_cause})")
        return make_launcher(self.guards, self._in_turn([*body, *self._ending]))

    def _giving_up(self, failure: str) -> tuple[list[str], list[str]]:
        """The lines before the run, and those between the run and its writes, for the sites beyond the program."""
        constant, code, sites = self.guards.constant, self._error_code, self.staging.sites
        has_run, setbacks = self.staging.run_id is not None, constant(abandoning.Setbacks())
        # Where nothing needs undoing, a strict program's caller may go on in Python too.
        beyond = {index for index, site in enumerate(sites, 1) if site.beyond_program and not self._has_effects()}
        steps = ["run.abandon()"] * (has_run and bool(self._abandoning))
        steps += ["if interrupts: raise interrupts.pop()"] * self._writes_arrays()
        for index, site in self._abandoning.items():
            if site.capacity:
                steps.append(f"if {code} == {index}: {constant(site.capacity)}.grow({self._error_detail}); return MISS")
        before = []
        if not self.options.strict:
            steps.append(f"{setbacks}.add({code})")
            again = f"{constant(ProgramError)}({constant(sites)}[{setbacks}.code - 1], 0, None, None, True)"
            before.append(f"if {setbacks}.streak and {setbacks}.skips(): raise {again}")
        steps.append(f"raise {failure}, None, None, True)")
        after = [f"if {code} in {constant({*beyond, *self._abandoning})}:", *(f"    {step}" for step in steps)]
        return before, after + ["run.clean_up()"] * (has_run and bool(self._abandoning))

    def _in_turn(self, body: list[str]) -> list[str]:
        outside = self.staging.outside
        stored = [cell for cell in outside.cells if isinstance(cell.origin, StorageInput)]
        taken = {cell for cell in stored if cell.was_written()}.union(self._released)
        read, written = ([cell.origin.name for cell in stored if (cell in taken) is side] for side in (False, True))
        ndarrays = [record.name for record in outside.arrays if record.array.cell.was_written()]
        return sharing.in_turn(body, self.guards.constant, read, written, ndarrays)
