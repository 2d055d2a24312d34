"""`lowered.report()`: what a program computes, keeps in memory and calls."""

from __future__ import annotations

import linecache
import os
from collections.abc import Iterator

from numhlo.api.inspection import certain_error
from numhlo.api.inspection.costs import CallbackCost, Costs, LoopCost
from numhlo.errors import Location, listed
from numhlo.program.program import Program
from numhlo.runtime.failures import size_text

_DEAREST, _SHOWN = 5, 10  # how many lines are shown by cost, and how many entries of other lists


class Report(str):
    """Text to read, with its figures as attributes."""

    flops: int
    flops_by_line: dict[Location, int]
    input_bytes: int
    output_bytes: int
    temporary_bytes: int | None  # None where XLA does not say
    updated: list[str]  # `Array`s that are written in their own buffers
    copied_back: list[str]  # ndarrays that are written, which takes a copy unless they are `in_place`
    in_place: list[str]  # ndarrays that are written where they lie
    engine: str  # "XLA" or "a native kernel"
    copies_in_loops: list[Location]  # where a kernel copies a whole array on each trip
    donated: list[str]
    loops: list[LoopCost]
    callbacks: list[CallbackCost]

    @classmethod
    def of(cls, program: Program) -> Report:
        graph, costs, placement = program.graph, Costs(program.graph), program.backend.placement()
        inputs = list(zip((param.name for param in graph.params), program.inputs, strict=True))
        figures = {
            "flops": costs.flops_by_line.total(),
            "flops_by_line": dict(costs.flops_by_line.most_common()),
            "input_bytes": sum(param.type.nbytes for param in graph.params),
            "output_bytes": sum(result.type.nbytes for result in graph.results),
            "temporary_bytes": program.backend.temporary_bytes(),
            "updated": [name for name, x in inputs if x.result is not None and x.place],
            "copied_back": [name for name, x in inputs if x.result is not None and not x.place],
            "in_place": list(placement.in_place),
            "engine": placement.engine,
            "copies_in_loops": list(placement.copies_in_loops),
            "donated": [name for name, x in inputs if x.donated],
            "loops": costs.loops,
            "callbacks": [call for call in costs.callbacks if call.location not in placement.own_draws],
        }
        facts = cls()
        vars(facts).update(figures)
        heading = f"`{program.name}` on {program.device}: {costs.operations:,} operations"
        sections = (facts._arithmetic(), facts._memory(), facts._donation(program), facts._loops(), facts._callbacks())
        opening = [*filter(None, [heading, certain_error(program)]), f"Runs in {placement.engine}"]
        opening += _shortened([f"  {_line(location)}  ({remark})" for location, remark in placement.remarks])
        report = cls("\n".join([*opening, *(line for section in sections for line in section)]))
        vars(report).update(figures)
        return report

    def __repr__(self) -> str:
        return str(self)

    def _arithmetic(self) -> Iterator[str]:
        is_open = any(loop.trips is None for loop in self.loops)
        yield f"FLOPs: {self.flops:,}" + ", with one trip of each loop that has no limit" * is_open
        for location, flops in list(self.flops_by_line.items())[:_DEAREST]:
            yield f"  {flops / self.flops:4.0%}  {_line(location)}"

    def _memory(self) -> Iterator[str]:
        sizes = {"inputs": self.input_bytes, "outputs": self.output_bytes, "temporaries": self.temporary_bytes}
        yield "Memory: " + ", ".join(f"{size_text(n)} of {name}" for name, n in sizes.items() if n is not None)

    def _donation(self, program: Program) -> Iterator[str]:
        yield "Donation:" if self.donated or self.updated or self.in_place else "Donation: none"
        if self.donated:
            yield f"  given up: {listed(self.donated, _SHOWN)}"
        elif program.options.donate and program.may_fail:
            yield "  The call may raise, so `donate=` frees buffers only after it. `checks=False` may help."
        elif program.options.donate:
            yield "  `donate=` reuses no buffer here: it takes only `Array`s, which `to_device` makes."
        if self.updated or self.in_place:
            yield f"  updated in place: {listed([*self.updated, *self.in_place], _SHOWN)}"
        if copied := [name for name in self.copied_back if name not in self.in_place]:
            yield f"  copied in and back on each call, which `to_device` avoids: {listed(copied, _SHOWN)}"

    def _loops(self) -> Iterator[str]:
        yield f"Loops: {len(self.loops) or 'none'}"
        rows = []
        for location, trips, flops, depth in self.loops:
            count = "as many trips as the data needs" if trips is None else f"at most {trips:,} trips"
            rows.append(f"{'  ' * (depth + 1)}{_line(location)}  ({count}, {flops:,} FLOPs each)")
        yield from _shortened(rows)

    def _callbacks(self) -> Iterator[str]:
        yield f"Callbacks to Python: {len(self.callbacks) or 'none'}"
        warning = ", on each trip of a loop, which costs microseconds a time"
        yield from _shortened([f"  {_line(x.location)}  (`{x.name}`{warning * x.in_loop})" for x in self.callbacks])


def _line(location: Location) -> str:
    text = linecache.getline(location.file, location.line).strip()
    return f"{os.path.basename(location.file)}:{location.line}  {text if len(text) <= 60 else text[:57] + '...'}"


def _shortened(rows: list[str]) -> list[str]:
    rest = len(rows) - _SHOWN
    return rows[:_SHOWN] + [f"  and {rest} more"] * (rest > 0)
