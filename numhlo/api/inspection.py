"""What `lower` and `cache_info` return."""

from typing import NamedTuple

from numhlo.api.program import Program
from numhlo.ir import Region


class CacheInfo(NamedTuple):
    calls: int
    compilations: int  # programs built
    fallbacks: int  # calls that ran any part in Python


class Lowered:
    """A call that was traced but not run."""

    def __init__(self, program: Program) -> None:
        self._program = program

    @property
    def graph(self) -> Region:
        """numhlo's own graph. Print it to read it."""
        return self._program.graph

    @property
    def stablehlo(self) -> str:
        """Portable StableHLO, with the user's files and lines."""
        return self._program.stablehlo()

    @property
    def optimized_hlo(self) -> str:
        """What runs, after XLA's passes. Reading this compiles the program."""
        return self._program.executable.optimized_text()
