"""How a program's arguments and results cross between Python and XLA.

Every buffer that crosses costs microseconds, so small ones travel packed. Every copy of a large array costs more than
most work on it, so those are shared, or go through memory that is already mapped.
"""

from collections.abc import Mapping, Sequence

from numhlo.api.convention import small_writes
from numhlo.api.convention.arguments import Arguments
from numhlo.api.convention.deliveries import Deliveries
from numhlo.api.convention.patches import patches_of, without_patched
from numhlo.api.convention.wiring import Input, Wiring, is_small
from numhlo.api.convention.written import Origins, carriers
from numhlo.api.results import Output
from numhlo.ir import Builder, Region, Value
from numhlo.runtime.devices import Device
from numhlo.tracer.guards import Guards

__all__ = ["Convention", "Input"]


class Convention(Wiring):
    """Wraps a graph in the packing that it needs, and writes the matching Python code."""

    def __init__(
        self, graph: Region, inputs: Sequence[Input], outputs: Sequence[Output], device: Device, guards: Guards
    ) -> None:
        with Builder() as builder:
            super().__init__(device, guards, builder.graph)
            self._wrap(graph, dict(zip(graph.params, inputs, strict=True)), outputs)

    def _wrap(self, inner: Region, sources: Mapping[Value, Input], outputs: Sequence[Output]) -> None:
        written = {param: x.result for param, x in sources.items() if x.result is not None and param.size}
        patches = {  # for an ndarray of which only some windows are written: their updates
            position: found
            for param, position in written.items()
            if sources[param].is_ndarray and (found := patches_of(param, inner.results[position], inner))
        }
        sources = {
            param: x if x.result in patches else x.from_snapshot(self.before, self.guards.constant)
            for param, x in sources.items()
        }
        needed = without_patched(inner, patches)
        small = [(x, at, sources[x].storage) for x, at in written.items() if sources[x].storage and is_small(x)]
        arguments = Arguments(self, needed, patches)
        groups = {group: arguments.take_group(group) for group in small_writes.groups_of(small) if self.on_cpu}
        grouped = {param for group in groups for param in group.params}
        for param in (param for param in sources if param not in grouped):
            arguments.take(param, sources[param])

        copier = arguments.copier()
        copier.nodes(needed.nodes)  # an array that is patched may be here only as its address
        self.uses_blas = copier.uses_blas
        results, deliveries = list(map(copier.get, inner.results)), Deliveries(self)

        for output, value in zip(outputs, results, strict=False):
            deliveries.output(output, value)
        for group, contents in groups.items():
            self.after.insert(0, self.call(small_writes.distribute, self.result(group.joined(results)), contents))
        for param in (param for param in written if param not in grouped):
            source, position = sources[param], written[param]
            value, in_place_of = results[position], arguments.taken_over.get(position)
            if source.on_device:
                self.rebind.append(source.write_back.format(self.result(value, in_place_of)))
            elif position in patches:
                origins = Origins(param, carriers(param, inner.nodes), copier)
                for patch in patches[position]:
                    update, *starts = patch.inputs[1:]
                    starts = list(map(copier.get, starts))
                    mask = origins.moved(update, starts)
                    deliveries.patch(source.code, param.shape, copier.get(update), starts, mask)
            else:
                deliveries.write(source.write_back, value, in_place_of)
        deliveries.finish()
