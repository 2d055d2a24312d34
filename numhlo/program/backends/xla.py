"""XLA as a back end."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from numhlo import passes, thresholds
from numhlo.arrays.dlpack import sparing_lent
from numhlo.errors import TraceError
from numhlo.ir import Region
from numhlo.ir.fingerprint import fingerprint
from numhlo.ir.primitives import argsort
from numhlo.ir.sharding import Partitioning
from numhlo.passes.cpu.products import has_only_small_products
from numhlo.passes.stages import switched_off
from numhlo.program.backends.interface import Backend, Task
from numhlo.program.backends.stopping import stoppable
from numhlo.program.convention import Convention
from numhlo.program.convention.wiring import Wiring
from numhlo.runtime.custom_calls.in_python import safeguarded
from numhlo.runtime.failures import size_text
from numhlo.runtime.interrupts import WATCH

if TYPE_CHECKING:
    from numhlo.runtime.executables import Executable


class Xla(Backend):
    """What one device and a mesh have in common."""

    @property
    @abc.abstractmethod
    def crossing(self) -> Wiring: ...

    @property
    def partitioning(self) -> Partitioning | None:
        return None

    @functools.cached_property
    def executable(self) -> Executable:
        from numhlo.runtime.executables import Settings, load_or_compile
        from numhlo.runtime.jaxlib_adapter import XlaError

        require_possible(self.task.graph)
        wiring, name, options, device = self.crossing, self.task.name, self.task.options, self.task.device
        graph, divided = wiring.graph, self.partitioning

        def lowered() -> tuple[object, list[object]]:
            from numhlo.lowering import Target, lower

            target = Target("mesh" if divided else device.platform, options.precision, [], device.backend, divided)
            return lower(self.tuned_graph(), target, name, wiring.aliases, wiring.donors), target.callbacks

        # All else that `lowered` depends on must be listed here, or the disk cache serves the wrong program.
        key = fingerprint(
            graph, name, options.precision, wiring.aliases, wiring.donors, sorted(switched_off()), divided
        )
        settings = Settings(options.fast_math, has_only_small_products(graph))
        try:
            return load_or_compile(key, lowered, [result.type for result in graph.results], device, settings)
        except XlaError as error:
            refused = TraceError(f"XLA could not compile `{name}` ({str(error).splitlines()[0][:200]}).")
            refused.internal = error
            raise refused from None

    def optimized_text(self) -> str:
        return self.executable.optimized_text()

    def temporary_bytes(self) -> int | None:
        return self.executable.temporary_bytes


class OnDevice(Xla):
    @functools.cached_property
    def _stoppable(self) -> Task | None:
        """Ctrl-C stops a program that calls the user's Python at its next call."""
        return None if any(node.op.calls_python for node in self.task.graph.walk()) else stoppable(self.task)

    @functools.cached_property
    def crossing(self) -> Convention:  # type: ignore[override]
        made = Convention(self._stoppable or self.task)
        if self._stoppable and made.takes_buffers:
            stopped = f"{self.task.script.constant(WATCH)}.has_stopped"
            made.after.insert(0, f"if interrupts and {stopped}: raise interrupts.pop()")
        return made

    def tuned_graph(self, observer: passes.Observer | None = None) -> Region:
        return passes.tune(self.crossing.graph, self.task.device.platform, observer, self.task.options.fast_math)

    def runner(self) -> Callable[..., object]:
        from numhlo.runtime.jaxlib_adapter import awaiting

        wiring, run = self.crossing, self.executable.run
        if wiring.on_cpu:
            run = safeguarded(run) if wiring.uses_blas else run
            return functools.partial(WATCH.around, run) if self._stoppable else run
        # Callbacks must not outlive their call, and a GPU runs ahead of Python.
        run = awaiting(run) if any(node.op.calls_python for node in wiring.graph.walk()) else run
        return sparing_lent(run, self.task.device, {*wiring.aliases, *wiring.donors})


def require_possible(graph: Region) -> None:
    """For merely large arrays XLA reports a lack of memory. Past these sizes its compiler fails or crashes."""
    for node in graph.walk():
        for value in node.outputs:
            is_long_sort = node.op is argsort and max(value.shape) > thresholds.XLA_SORTED_LENGTH
            if is_long_sort or value.type.nbytes >= thresholds.XLA_ARRAY_BYTES:
                size = size_text(value.type.nbytes)
                raise MemoryError(f"An array of type {value.type} would take {size}.\n{node.location.excerpt()}")
