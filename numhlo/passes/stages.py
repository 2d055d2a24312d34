"""The driver: runs named stages in order, leaves out what is switched off, and tells an observer what each did."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from numhlo.ir import Region
from numhlo.ir.builder import FOLDING, SHARING, builders_without
from numhlo.passes.rewriting import Rule, rewrite

VARIABLE = "NUMHLO_DISABLE_PASSES"
EVERYTHING = "all"
NATIVE, XLA = "native", "xla"  # no stages either: without one back end, the other runs every program that it can
WHILE_BUILDING = (FOLDING, SHARING)  # no stages of their own: they happen to whatever any stage emits

# Gets a stage's name, how often each of its rules fired, and the graph after it, which no later stage changes.
Observer = Callable[[str, Mapping[str, int], Region], None]

_switched_off: ContextVar[frozenset[str]] = ContextVar("switched_off", default=frozenset())


@dataclass(frozen=True)
class Stage:
    """One trip over the graph: a set of rules, or a function that returns a new graph (or the same one, untouched).

    A `required` stage is there for right results, as a workaround for a fault of XLA is, and cannot be switched off.
    """

    name: str
    work: Sequence[Rule] | Callable[[Region], Region]
    required: bool = False

    def names(self) -> list[str]:
        """What can be switched off here."""
        return [] if self.required else [self.name, *(() if callable(self.work) else (r.name for r in self.work))]


def switched_off() -> frozenset[str]:
    return _switched_off.get() | set(os.environ.get(VARIABLE, "").replace(",", " ").split())


def enabled(rules: Sequence[Rule], stage: str) -> list[Rule]:
    """Those of a stage's rules that are switched on."""
    off = switched_off()
    return [each for each in rules if each.name not in off] if off.isdisjoint((stage, EVERYTHING)) else []


@contextmanager
def disabled(*names: str) -> Iterator[None]:
    """Switch stages and rules off for what this thread compiles in the block."""
    token = _switched_off.set(_switched_off.get() | set(names))
    try:
        yield
    finally:
        _switched_off.reset(token)


def run(stages: Sequence[Stage], graph: Region, observer: Observer | None = None) -> Region:
    off = switched_off()
    for stage in stages:
        if not stage.required and not off.isdisjoint((stage.name, EVERYTHING)):
            continue
        fired: Counter[str] = Counter()
        with builders_without(WHILE_BUILDING if EVERYTHING in off else off):
            if callable(stage.work):
                graph = stage.work(graph)
            else:
                graph = rewrite(graph, stage.work if stage.required else enabled(stage.work, stage.name), fired)
        if observer is not None:
            observer(stage.name, fired, graph)
    return graph
