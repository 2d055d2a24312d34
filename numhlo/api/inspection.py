"""What `lower`, `explain` and `cache_info` return."""

from typing import NamedTuple

from numhlo.api.cache import Cache
from numhlo.api.program import Program
from numhlo.errors import TraceError
from numhlo.ir import Region
from numhlo.ir import primitives as p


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


def explanation(name: str, program: Program | TraceError, cache: Cache, info: CacheInfo) -> str:
    if isinstance(program, TraceError):
        lines = [f"`{name}` does not compile as a whole. {program}"]
    else:
        nodes = list(program.graph.walk())
        lines = [f"`{name}` compiles to one program of {len(nodes)} operations, for {program.device}."]
        lines += dict.fromkeys(f"  {node.location}: a compiled loop" for node in nodes if node.op is p.while_)
        calls = (node for node in nodes if node.op.effectful)
        lines += dict.fromkeys(f"  {node.location}: calls Python for `{node.params['name']}`" for node in calls)
    for site in cache.fallback.sites() if cache.fallback else ():
        state = f"runs in Python. {site.verdict}" if site.verdict else "is compiled."
        lines.append(f"  {site.location}: the {site.kind} {state}")
    lines.append(f"Calls: {info.calls}. Compilations: {info.compilations}. Calls that fell back: {info.fallbacks}.")
    first = cache.compilations - len(cache.causes) + 1
    return "\n".join(lines + [f"  compilation {number}: {cause}" for number, cause in enumerate(cache.causes, first)])
