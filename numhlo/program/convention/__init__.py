"""How a program's arguments and results cross between Python and XLA.

Every buffer that crosses costs microseconds, so small ones travel packed. Every copy of a large array costs more than
most work on it, so those are shared, or go through memory that is already mapped.
"""

from numhlo.ir import Builder
from numhlo.program.backends.interface import Source, Task
from numhlo.program.convention import small_writes
from numhlo.program.convention.arguments import Arguments
from numhlo.program.convention.deliveries import Deliveries
from numhlo.program.convention.patches import patches_of, without_patched
from numhlo.program.convention.wiring import Wiring, is_small
from numhlo.program.convention.written import ElementOrigins, carriers


class Convention(Wiring):
    """Wraps a graph in the packing that it needs, and writes the matching Python code."""

    def __init__(self, task: Task) -> None:
        with Builder() as builder:
            super().__init__(task.device, task.script, graph=builder.graph)
            self._wrap(task)

    def _wrap(self, task: Task) -> None:
        inner, sources = task.graph, dict(zip(task.graph.params, task.inputs, strict=True))
        written = {param: x.result for param, x in sources.items() if x.result is not None and param.size}
        patches = {  # for an ndarray of which only some windows are written: their updates
            position: found
            for param, position in written.items()
            if sources[param].source is Source.NDARRAY and (found := patches_of(param, inner.results[position], inner))
        }
        stores = {}
        for param in (param for param, position in written.items() if position not in patches):
            sources[param], stores[param] = self.through_snapshot(sources[param], param, inner)
        needed = without_patched(inner, patches)
        kept = [x for x in written if sources[x].place and not sources[x].is_released]
        small = [(x, written[x], sources[x].holder) for x in kept if is_small(x)]
        arguments = Arguments(self, needed, patches)
        groups = {group: arguments.take_group(group) for group in small_writes.groups_of(small) if self.on_cpu}
        grouped = {param for group in groups for param in group.params}
        for param in (param for param in sources if param not in grouped):
            arguments.take(param, sources[param])

        copier = arguments.copier()
        copier.nodes(needed.nodes)  # an array that is patched may be here only as its address
        self.uses_blas = copier.uses_blas
        results, deliveries = list(map(copier.get, inner.results)), Deliveries(self)

        for output, value in zip(task.outputs, results, strict=False):
            deliveries.output(output, value)
        for group, contents in groups.items():
            self.after.insert(0, self.call(small_writes.distribute, self.result(group.joined(results)), contents))
        for param in (param for param in written if param not in grouped):
            source, position = sources[param], written[param]
            value, in_place_of = results[position], arguments.taken_over.get(position)
            if source.place:
                self.rebind.append(source.store(self.result(value, in_place_of)))
            elif position in patches:
                origins = ElementOrigins(param, carriers(param, inner.nodes), copier)
                for patch in patches[position]:
                    update, *starts = patch.inputs[1:]
                    starts = list(map(copier.get, starts))
                    mask = origins.moved(patch)
                    deliveries.patch(source.holder, param.shape, copier.get(update), starts, mask)
            else:
                deliveries.write(stores[param], value, in_place_of)
        deliveries.finish()
