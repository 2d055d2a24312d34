"""XLA on a mesh, and how arguments and results cross there.

An `Array` enters as it is divided, and keeps that division if it is written to. For every other argument and result
XLA chooses one, so the code here looks it up in tables that are filled once the program is compiled.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numhlo.arrays import resharding
from numhlo.arrays.array import Form, whole_form
from numhlo.ir import Builder, Region, Value, ops
from numhlo.ir.copying import Copier
from numhlo.ir.sharding import Axes, Partitioning, constraint
from numhlo.passes import Observer, partitioning
from numhlo.program.backends.interface import Delivery, Input, Task
from numhlo.program.backends.xla import Xla
from numhlo.program.convention.wiring import Wiring
from numhlo.runtime.devices import Device, putter
from numhlo.runtime.meshes import Mesh, Sharding

_DELIVERIES = {Delivery.NUMBER: "{}.item()", Delivery.SCALAR: "{}[()]", Delivery.NDARRAY: "{}.copy()"}


def partitioning_of(
    mesh: Mesh, places: Sequence[Device | None], results: Mapping[int, Axes] | None = None
) -> Partitioning:
    params = {position: place.axes for position, place in enumerate(places) if isinstance(place, Sharding)}
    return Partitioning(mesh.sizes, mesh.local, params, results or {})


def _has_uneven_constraint(graph: Region, mesh: Mesh) -> bool:
    constraints = (node for node in graph.walk() if node.op is constraint)
    axes = (pair for node in constraints for pair in zip(node.output.shape, node.params["axes"], strict=True))
    return any(size % mesh.parts(names or ()) for size, names in axes)


class MeshConvention(Wiring):
    def __init__(self, task: Task) -> None:
        assert task.device.mesh is not None
        self.mesh, graph = task.device.mesh, task.graph
        self.putters: list[Callable[[Any], object]] = []  # by argument
        self.forms: dict[str, tuple[Form, Form]] = {}  # Each output has one as an array, and one as a scalar.
        self._places: list[Device | None] = []
        self._fixed_results: dict[int, Axes] = {}
        used = {*graph.results, *(value for node in graph.nodes for value in node.operands())}
        with Builder() as builder:
            super().__init__(task.device, task.script, graph=builder.graph)
            values = [
                self._take(param, source, graph)
                if param in used or source.result is not None
                else ops.zeros(param.type)
                for param, source in zip(graph.params, task.inputs, strict=True)
            ]
            self.graph.results = list(Copier().inline(graph, values))
        self.after.append(f"forms = {self.script.constant(self.forms)}")
        for position, output in enumerate(task.outputs):
            is_array = output.delivery is Delivery.BUFFER
            code = f"out[{position}]" if is_array else _DELIVERIES[output.delivery].format(self._read(position))
            self.after.append(f"{output.name} = {code}")
        self.partitioning = partitioning_of(self.mesh, self._places, self._fixed_results)
        if _has_uneven_constraint(self.graph, self.mesh):
            self._keep_even()

    def _keep_even(self) -> None:
        """XLA would pass such a constraint on to an argument or a result, whose parts must be equal."""

        def limited(values: Sequence[Value], fixed: Mapping[int, Axes]) -> dict[int, Axes]:
            free = (tuple(() if size % len(self.mesh.devices) else None for size in x.shape) for x in values)
            return {**dict(enumerate(free)), **fixed}

        params = limited(self.graph.params, self.partitioning.params)
        results = limited(self.graph.results, self.partitioning.results)
        self.partitioning = dataclasses.replace(self.partitioning, params=params, results=results)

    def _read(self, result: int) -> str:
        return self.call(resharding.read, f"out[{result}]")

    def _take(self, param: Value, source: Input, graph: Region) -> Value:
        from numhlo.runtime.jaxlib_adapter import read_buffer

        position, result, place = len(self.arguments), source.result, source.place
        self._places.append(place)
        if isinstance(place, Sharding):
            self.donors += [position] * (source.donated and result is None)
            if result is not None:
                self.aliases[position], self._fixed_results[result] = result, place.axes
                self.rebind.append(source.store(f"out[{result}]"))
            return self.argument(param.type, source.contents, param.name)
        source, store = self.through_snapshot(source, param, graph)
        if result is not None:
            self.write_back.append(store(self.call(place.put, self._read(result)) if place else self._read(result)))
        contents = self.call(read_buffer, source.contents) if place else source.contents
        return self.argument(param.type, f"{self.script.constant(self.putters)}[{position}]({contents})", param.name)


class OnMesh(Xla):
    @functools.cached_property
    def crossing(self) -> MeshConvention:  # type: ignore[override]
        return MeshConvention(self.task)

    @property
    def partitioning(self) -> Partitioning:
        return self.crossing.partitioning

    def tuned_graph(self, observer: Observer | None = None) -> Region:
        return partitioning.tune(self.crossing.graph, self.task.device.backend, observer, self.task.options.fast_math)

    def runner(self) -> Callable[..., object]:
        """This also fills the convention's tables with what XLA has chosen."""
        wiring, loaded = self.crossing, self.executable.loaded
        mesh, params, results = wiring.mesh, wiring.graph.params, wiring.graph.results
        chosen = zip(params, mesh.handle.parameter_axes(loaded, len(params)), strict=True)
        wiring.putters[:] = [putter(mesh.divided(axes), *param.type, False) for param, axes in chosen]
        shardings = map(mesh.divided, mesh.handle.result_axes(loaded, len(results)))
        for output, result, sharding in zip(self.task.outputs, results, shardings, strict=False):
            wiring.forms[output.name] = whole_form(sharding, result.type), whole_form(sharding, result.type, True)
        return mesh.finishing(self.executable.run)
