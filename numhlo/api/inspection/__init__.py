"""What `lower`, `explain` and `cache_info` return."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from numhlo.api.cache import Cache
from numhlo.errors import TraceError
from numhlo.ir import Region
from numhlo.program.program import Program

if TYPE_CHECKING:
    from numhlo.api.inspection.report import Report

_SHOWN_COMPILATIONS = 12


class CacheInfo(NamedTuple):
    calls: int
    compilations: int  # programs built or loaded
    fallbacks: int  # calls that ran any part in Python


class _Prose(str):
    """A prompt or a notebook shows it with no quotes."""

    __repr__ = str.__str__


class Lowered:
    """A call that was traced but not run."""

    def __init__(self, program: Program) -> None:
        self._program = program

    def __repr__(self) -> str:
        return (
            f"<lowered `{self._program.name}`: see .report(), .graph, .stablehlo, .optimized_hlo, .llvm_ir and .html()>"
        )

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
        """What XLA makes of the program, even if a kernel runs in its place. Reading this compiles the program."""
        return self._program.backend.optimized_text()

    @property
    def llvm_ir(self) -> str:
        """The program's native kernel after LLVM's passes, or a comment if XLA runs it."""
        return self._program.backend.llvm_ir()

    def report(self) -> Report:
        """Text on the program's FLOPs, memory, donation, loops and callbacks. This compiles the program."""
        from numhlo.api.inspection.report import Report

        return Report.of(self._program)

    def html(self) -> str:
        """A page that needs no other file: the source, the graph and the StableHLO, linked, and each pass's effect."""
        from numhlo.api.inspection import page

        return page.document(self._program)

    def _repr_html_(self) -> str:
        from numhlo.api.inspection import page

        return page.framed(self.html())


def certain_error(program: Program) -> str:
    """What the program raises whatever its data, as when shapes do not match; or nothing."""
    code = program.staging.error.value.known
    if code is None or not code:
        return ""
    site = program.staging.sites[int(code) - 1]
    message = f": {site.args[0]}" if site.args and not site.formatted else ""
    return f"This call always raises {site.type.__name__}{message}\n{site.location.excerpt()}"


def explanation(name: str, program: Program | TraceError, cache: Cache, info: CacheInfo) -> str:
    from numhlo.api.inspection.costs import Costs

    if isinstance(program, TraceError):
        lines = [f"`{name}` does not compile as a whole. {program}"]
    else:
        costs, placement = Costs(program.graph), program.backend.placement()
        lines = [f"`{name}` compiles to one program of {costs.operations} operations, for {program.device}."]
        lines.append(f"It runs in {placement.engine}.")
        lines += filter(None, [certain_error(program)])
        lines += dict.fromkeys(f"  {loop.location}: a compiled loop" for loop in costs.loops)
        lines += [f"  {location}: {remark}" for location, remark in placement.remarks]
        calls = (call for call in costs.callbacks if call.location not in placement.own_draws)
        lines += dict.fromkeys(f"  {call.location}: calls Python for `{call.name}`" for call in calls)
    for site in cache.fallback.sites() if cache.fallback else ():
        state = f"runs in Python. {site.verdict}" if site.verdict else "is compiled."
        lines.append(f"  {site.location}: the {site.kind} {state}")
    lines.append(f"Calls: {info.calls}. Compilations: {info.compilations}. Calls that fell back: {info.fallbacks}.")
    history = list(cache.history)
    latest = history[-_SHOWN_COMPILATIONS:]
    for number, (cause, seconds) in enumerate(latest, cache.compilations - len(latest) + 1):
        lines.append(f"  compilation {number} ({seconds:.2f} s): {cause.text}")
    subjects = [cause.subject for cause, _ in history]
    repeated = {cause.subject: cause.remedy for cause, _ in history if subjects.count(cause.subject) > 1}
    lines += [f"`{subject}` keeps changing. {remedy}" for subject, remedy in repeated.items() if remedy]
    return _Prose("\n".join(lines))
