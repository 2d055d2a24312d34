"""Stops tracing, for a while, the calls that keep being refused at one line though their guards differ."""

from __future__ import annotations

from typing import Any

from numhlo.api.causes import failed_checks
from numhlo.api.program import MISS, Launcher, make_launcher
from numhlo.errors import TraceError
from numhlo.ir import Region
from numhlo.tracer.guards import Guards

PATIENCE = 3  # refusals at one line, after which more and more calls go by before the next trace
LONGEST_PAUSE = 512  # calls


class RepeatedRefusal:
    """The guards that all the calls refused at one line have had in common. Any other call is traced at once."""

    def __init__(self, guards: Guards, reason: TraceError) -> None:
        self.reason = reason
        self._shared = Guards(Region())  # `guards` itself would keep the whole trace alive
        self._shared.lines, self._shared.constants = guards.lines, guards.constants
        self._check: Launcher = make_launcher(self._shared, [])
        self._count, self._pause = 1, 0

    def add(self, call: dict[str, Any], reason: TraceError) -> None:
        differing = {position for position, _ in failed_checks(self._check, call)}
        self._shared.lines = [line for position, line in enumerate(self._shared.lines) if position not in differing]
        self._check = make_launcher(self._shared, [])
        self.reason, self._count = reason, self._count + 1
        if self._count >= PATIENCE:
            self._pause = min(8 ** (self._count - PATIENCE + 1), LONGEST_PAUSE)

    def covers(self, call: dict[str, Any]) -> bool:
        return self._check(*call.values()) is not MISS

    def skips(self, call: dict[str, Any]) -> bool:
        """Whether this call goes by without a trace."""
        if self._pause <= 0 or not self.covers(call):
            return False
        self._pause -= 1
        return True
