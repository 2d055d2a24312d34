"""How the arguments and results of a program on a mesh cross between Python and XLA.

An `Array` enters as it is divided, and keeps that division if it is written to. For every other argument and result
XLA chooses one, so the code here looks it up in tables that are filled once the program is compiled.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numhlo.api import resharding
from numhlo.api.array import Form, whole_form
from numhlo.api.convention import Input
from numhlo.api.results import BUFFER, NDARRAY, NUMBER, SCALAR, Output
from numhlo.ir import Builder, Region, Value, ops
from numhlo.ir.copying import Copier
from numhlo.ir.sharding import Axes, Partitioning, constraint
from numhlo.runtime.devices import Device, putter
from numhlo.runtime.meshes import Mesh, Sharding
from numhlo.tracer.guards import Guards

_DELIVERIES = {NUMBER: "{}.item()", SCALAR: "{}[()]", NDARRAY: "{}.copy()"}


def partitioning_of(
    mesh: Mesh, places: Sequence[Device | None], results: Mapping[int, Axes] | None = None
) -> Partitioning:
    params = {position: place.axes for position, place in enumerate(places) if isinstance(place, Sharding)}
    return Partitioning(mesh.sizes, mesh.local, params, results or {})


def _has_uneven_constraint(graph: Region, mesh: Mesh) -> bool:
    constraints = (node for node in graph.walk() if node.op is constraint)
    axes = (pair for node in constraints for pair in zip(node.output.shape, node.params["axes"], strict=True))
    return any(size % mesh.parts(names or ()) for size, names in axes)


class MeshConvention:
    """Has the attributes of a `Convention`. `places` gives, for each input that is an `Array`, where it is."""

    def __init__(
        self,
        graph: Region,
        inputs: Sequence[Input],
        outputs: Sequence[Output],
        mesh: Mesh,
        guards: Guards,
        places: Sequence[Device | None],
    ) -> None:
        self.mesh, self.constant, self._outputs = mesh, guards.constant, outputs
        self._putters: list[Callable[[Any], Any]] = []  # by argument
        self._forms: dict[str, tuple[Form, Form]] = {}  # by output: as an array, and as a scalar
        self.before: list[str] = []
        self.arguments: list[str] = []
        self.after = [f"forms = {self.constant(self._forms)}"]
        self.rebind: list[str] = []
        self.write_back: list[str] = []
        self.aliases: dict[int, int] = {}
        self.donors: list[int] = []
        self._places: list[Device | None] = []
        self._fixed_results: dict[int, Axes] = {}
        used = {*graph.results, *(value for node in graph.nodes for value in node.operands())}
        with Builder() as builder:
            self.graph = builder.graph
            values = [
                self._take(param, source, place)
                if param in used or source.result is not None
                else ops.zeros(param.type)
                for param, source, place in zip(graph.params, inputs, places, strict=True)
            ]
            self.graph.results = list(Copier().inline(graph, values))
        for position, output in enumerate(outputs):
            is_array = output.delivery == BUFFER
            code = f"out[{position}]" if is_array else _DELIVERIES[output.delivery].format(self._read(position))
            self.after.append(f"{output.name} = {code}")
        self.partitioning = partitioning_of(mesh, self._places, self._fixed_results)
        if _has_uneven_constraint(self.graph, mesh):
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
        return f"{self.constant(resharding.read)}(out[{result}])"

    def _take(self, param: Value, source: Input, place: Device | None) -> Value:
        from numhlo.runtime.jaxlib_adapter import read_buffer

        position, result = len(self.arguments), source.result
        if isinstance(place, Sharding):
            self.arguments.append(source.code)
            self.donors += [position] * (source.donated and result is None)
            if result is not None:
                self.aliases[position], self._fixed_results[result] = result, place.axes
                self.rebind.append(source.write_back.format(f"out[{result}]"))
        else:
            source = source.from_snapshot(self.before, self.constant)
            contents = f"{self.constant(read_buffer)}({source.code})" if place else source.code
            self.arguments.append(f"{self.constant(self._putters)}[{position}]({contents})")
            if result is not None:
                new = f"{self.constant(place.put)}({self._read(result)})" if place else self._read(result)
                self.write_back.append(source.write_back.format(new))
        self._places.append(place)
        return self.graph.add_param(param.type, param.name)

    def runner(self, executable: Any) -> Callable[..., Any]:
        """Learn what XLA has chosen. Returns the function to launch the program with."""
        mesh, params, results = self.mesh, self.graph.params, self.graph.results
        chosen = zip(params, mesh.handle.parameter_axes(executable._loaded, len(params)), strict=True)
        self._putters[:] = [putter(mesh.divided(axes), *param.type, False) for param, axes in chosen]
        shardings = map(mesh.divided, mesh.handle.result_axes(executable._loaded, len(results)))
        for output, result, sharding in zip(self._outputs, results, shardings, strict=False):
            self._forms[output.name] = whole_form(sharding, result.type), whole_form(sharding, result.type, True)
        return mesh.finishing(executable.run)
