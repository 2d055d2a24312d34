"""Stops tracing, for a while, the calls that keep being refused at one line though their guards differ."""

from __future__ import annotations

from numhlo.errors import TraceError
from numhlo.program.script import MISS, Script
from numhlo.tracer.guards import Call, Checks

PATIENCE = 3  # refusals at one line, after which more and more calls go by before the next trace
LONGEST_PAUSE = 512  # calls


class RepeatedRefusal:
    """The guards that all the calls refused at one line have had in common. Any other call is traced at once."""

    def __init__(self, checks: Checks, reason: TraceError) -> None:
        self.reason, self._shared = reason, Script(checks).launcher([])
        self._count, self._pause = 1, 0

    def add(self, call: Call, reason: TraceError) -> None:
        checks = self._shared.checks
        differing = {step for step, _ in checks.failures(call)}
        self._shared = Script(Checks([step for step in checks.steps if step not in differing])).launcher([])
        self.reason, self._count = reason, self._count + 1
        if self._count >= PATIENCE:
            self._pause = min(8 ** (self._count - PATIENCE + 1), LONGEST_PAUSE)

    def covers(self, call: Call) -> bool:
        return self._shared.launch(*call) is not MISS

    def skips(self, call: Call) -> bool:
        """Whether this call goes by without a trace."""
        if self._pause <= 0 or not self.covers(call):
            return False
        self._pause -= 1
        return True
