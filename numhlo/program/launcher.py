"""The one flat Python function that launches a program: guards, run, writes, result."""

from __future__ import annotations

import functools
import time
from collections.abc import Sequence
from threading import get_ident
from typing import Protocol

from numhlo.arrays import sharing
from numhlo.program.abandoning import Setbacks
from numhlo.program.donation import require_unclaimed
from numhlo.program.program import Program
from numhlo.program.script import Launcher, indented
from numhlo.runtime import spans
from numhlo.staging.effects.callbacks import Run
from numhlo.tracer.guards import IS
from numhlo.tracer.state import ErrorSite
from numhlo.tracer.terms import applied


class ProgramError(Exception):
    """Carries the exception that a program reported out through our own frames."""

    def __init__(
        self,
        site: ErrorSite,
        detail: int,
        args: Sequence[object] | None = None,
        run: Run | None = None,
        cause: BaseException | None = None,
        is_undone: bool = False,
    ) -> None:
        self.site, self.is_undone = site, is_undone  # A call that is undone can start again.
        self.exception: BaseException
        if run is not None and run.exception is not None and site.from_python:
            self.exception = run.exception
        else:
            args = site.args if site.args is not None else args or ()
            self.exception = site.type(str(args[0]).format(detail)) if site.formatted else site.type(*args)
            if site.has_cause:
                self.exception.__cause__ = cause


class Meter(Protocol):
    """Times an elastic program, and may turn some of its sizes away."""

    def admits(self, *sizes: int) -> bool: ...

    def add(self, began: float, *sizes: int) -> None: ...


def launcher_of(program: Program, meter: Meter | None = None) -> Launcher:
    script, staging, crossing = program.script, program.staging, program.backend.crossing
    constant, writes_arrays, code = script.constant, crossing.takes_buffers, program.error_code
    run, arguments = constant(program.runner), ", ".join(crossing.arguments)
    if crossing.is_direct:
        recorded = constant(functools.partial(spans.in_span, program.name, program.runner))
        run = f"({recorded} if {constant(spans.RECORDING)} else {run})"
    arguments = arguments if crossing.is_direct else f"[{arguments}]"
    note = constant(f"`{program.name}` was stopped before its end, so its arguments may lack some of its writes.")
    body = [*_donation_checks(program), *crossing.before]
    if staging.run_id is not None:
        objects = map(script.variable, staging.shared_objects)
        body.insert(0, f"run = {script.call(Run, run, str(bool(program.abandoning)), *objects)}")
        run, arguments = "run.launch", arguments + ", defers_signals=False" * crossing.is_direct
    if writes_arrays:  # An interrupt that arrives during the run waits until all of its writes are made.
        body += ["out, interrupts = [], []", f"try: {run}({arguments}, out)", "except BaseException as interrupt:"]
        body += [*indented(["if not out: raise", "interrupts += [interrupt]"]), *crossing.rebind]
    elif crossing.is_direct and any((program.journal, *(each.result is not None for each in program.inputs))):
        body += [f"try: out = {run}({arguments})", "except BaseException as error:"]
        body += indented([f"error.add_note({note})", *crossing.if_stopped, "raise"])
    else:
        body.append(f"out = {run}({arguments})")
    commit = list(crossing.after)
    if any(site.beyond_program for site in staging.sites):
        wary, giving_up = _giving_up(program)
        body, commit = [*wary, *body], [*commit, *giving_up]
    commit += [*crossing.write_back, *program.results.lines, *program.journal]
    if commit and (crossing.if_stopped or writes_arrays or crossing.write_back or program.journal):
        commit = ["try:", *indented(commit), f"except {constant(ProgramError)}: raise"]
        commit.append(f"except BaseException as error: error.add_note({note}); raise")
    body += [*commit, *["if interrupts: raise interrupts.pop()"] * writes_arrays]
    if program.may_fail:
        details = program.error_detail, program.error_args, "None" if staging.run_id is None else "run"
        body.append(f"if {code}: {_raising(program, code, *details, program.error_cause)}")
    body = _in_turn(program, [*body, f"return {program.result}"])
    if program.arena:
        body = ["try:", *indented(body), f"finally: {script.variable(program.arena)}.release()"]
    if meter:
        staging.guards.require(applied(meter.admits, *staging.elastic.keys), IS, True)
        timing = script.call(meter.add, "began", *map(script.variable, staging.elastic.keys))
        body = [f"began = {script.call(time.perf_counter)}", "try:", *indented(body), f"finally: {timing}"]
    return script.launcher(body)


def _raising(program: Program, code: str, *details: str) -> str:
    site = f"{program.script.constant(program.staging.sites)}[{code} - 1]"
    return f"raise {program.script.call(ProgramError, site, *details)}"


def _donation_checks(program: Program) -> list[str]:
    """The trace does not see the donated arrays that the function never reads."""
    script, label = program.script, program.staging.outside.label
    kept = (cell.origin.term for cell in program.stored if program.options.donate and not cell.origin.is_donated)
    return [script.call(require_unclaimed, script.variable(term), script.constant(label(term))) for term in kept]


def _giving_up(program: Program) -> tuple[list[str], list[str]]:
    """The lines before the run, and those between the run and its writes, for the sites beyond the program."""
    constant, code, detail = program.script.constant, program.error_code, program.error_detail
    has_journal, setbacks = program.staging.run_id is not None and bool(program.abandoning), constant(Setbacks())
    codes = set(program.abandoning)
    if not program.writes_arrays() and not any(node.effectful for node in program.graph.nodes):
        # Nothing needs undoing, so a strict program's caller may go on in Python too.
        codes |= {index for index, site in enumerate(program.staging.sites, 1) if site.beyond_program}
    before, steps = [], [*program.backend.crossing.undo, *["run.abandon()"] * has_journal]
    steps += ["if interrupts: raise interrupts.pop()"] * program.backend.crossing.takes_buffers
    for index, site in program.abandoning.items():
        if site.capacity:
            steps.append(f"if {code} == {index}: {constant(site.capacity)}.grow({detail}); return MISS")
    if not program.options.strict:
        steps.append(f"{setbacks}.add({code})")
        again = _raising(program, f"{setbacks}.code", "0", "is_undone=True")
        before.append(f"if {setbacks}.streak and {setbacks}.skips(): {again}")
    steps.append(_raising(program, code, detail, "is_undone=True"))
    return before, [f"if {code} in {constant(codes)}:", *indented(steps), *["run.clean_up()"] * has_journal]


def _in_turn(program: Program, body: list[str]) -> list[str]:
    """The same lines, to run once no earlier call on another thread is in their way."""
    script, taken = program.script, {cell for cell in program.stored if cell.was_written()}.union(program.released)
    groups = [[cell.origin.term for cell in program.stored if (cell in taken) is side] for side in (False, True)]
    groups.append([record.term for record in program.staging.outside.arrays if record.array.cell.was_written()])
    if not any(groups):
        return body
    uses, tuples = script.constant(sharing.USES), ("".join(f"{script.variable(x)}, " for x in xs) for xs in groups)
    waiting = [f"{uses}[turn] = thread, ({'), ('.join(tuples)})"]
    waiting.append(f"if len({uses}) > 1: {script.call(sharing.wait_for_turn, 'turn')}")
    opening = f"turn, thread = {script.call(object)}, {script.call(get_ident)}"
    # The last line makes no call, so no interrupt can come before it.
    return [opening, "try:", *indented([*waiting, *body]), f"finally: del {uses}[turn]"]
