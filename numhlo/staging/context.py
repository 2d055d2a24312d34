"""A trace, with what the interpreter adds to it."""

from typing import Any

from numhlo.errors import TraceError
from numhlo.ir import Value
from numhlo.staging.outside import Outside, Span
from numhlo.tracer.state import Experience, Slot, Trace, current_trace


class Staging(Trace):
    def __init__(self, experience: Experience, checks: bool, spans: list[Span], guard_branches: bool) -> None:
        super().__init__(experience, checks)
        self.outside = Outside(self, spans)
        # A branch on scalar inputs is compiled both ways. If that fails, a second trace guards on the side taken.
        self.guard_branches = guard_branches
        self.met_input_branch = False
        self.counters: dict[Value, int | None] = {}  # of the loops being rolled, with their numbers of trips
        self.carried_before: dict[Any, list[Slot]] = {}  # per loop, a first guess at what it carries
        self.must_unroll: dict[Any, TraceError] = {}
        self.unrolled_nodes = 0
        self.depth = 0


def current_staging() -> Staging:
    trace = current_trace()
    assert isinstance(trace, Staging)
    return trace
