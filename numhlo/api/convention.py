"""How a program's arguments and results cross between Python and XLA.

Every buffer that crosses costs microseconds, so small ones travel packed. Every copy of a large array costs more than
most work on it, so those are shared, or go through memory that is already mapped.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numhlo.api import small_writes
from numhlo.api.patches import patches_of, without_patched
from numhlo.api.results import BUFFER, NUMBER, SCALAR, Output
from numhlo.ir import Builder, Region, Type, Value, ops
from numhlo.ir.copying import Copier
from numhlo.ir.dtypes import INT64
from numhlo.passes.cpu.shared_inputs import SharedInputs, is_only_multiplied, is_read_in_place
from numhlo.runtime import memory
from numhlo.runtime.devices import Device
from numhlo.tracer.guards import Guards

PACKED_BYTES = 4096  # arrays up to this size travel packed


@dataclass
class Input:
    """What a parameter of the graph receives."""

    code: str
    on_device: bool = False
    contiguous: bool = False  # an ndarray in C order and native byte order
    write_back: str = ""  # a statement with a {} for the new contents
    result: int | None = None  # the position among the graph's results of those contents
    donated: bool = False
    storage: str = ""  # of an `Array` that the caller keeps

    @property
    def is_ndarray(self) -> bool:
        return self.write_back == f"{self.code}[...] = {{}}"


class Convention:
    """Wraps a graph in the packing that it needs, and writes the matching Python code."""

    def __init__(
        self, graph: Region, inputs: Sequence[Input], outputs: Sequence[Output], device: Device, guards: Guards
    ) -> None:
        self.device, self.constant = device, guards.constant
        self.on_cpu = device.platform == "cpu"
        self.before: list[str] = []
        self.arguments: list[str] = []
        self.after: list[str] = []  # defines the outputs
        self.rebind: list[str] = []  # must run whatever else happens
        self.write_back: list[str] = []
        self.aliases: dict[int, int] = {}
        self.donors: list[int] = []
        self._packed: dict[np.dtype, list[tuple[Value, str]]] = {}
        self._taken_over: dict[int, int] = {}  # a result of the inner graph, to the argument whose buffer it gets
        self._patches = {  # for an ndarray of which only some windows are written: their updates
            source.result: patches
            for param, source in zip(graph.params, inputs, strict=True)
            if source.result is not None and source.is_ndarray
            if (patches := patches_of(param, graph.results[source.result]))
        }
        self._needed = without_patched(graph, self._patches)
        self._readers, self._returned = _readers(self._needed), set(self._needed.results)
        # BLAS holds signals back, and a program that calls Python must stay open to Ctrl-C.
        self._may_use_blas = self.on_cpu and not any(node.effectful for node in graph.nodes)
        self._by_address: set[Value] = set()
        self._in_vector: dict[Value, tuple[Value, Value]] = {}
        with Builder() as builder:
            self.graph = builder.graph
            sources = dict(zip(graph.params, inputs, strict=True))
            self._groups = {group: self._take_group(group) for group in self._small_writes(sources)}
            grouped = {param for group in self._groups for param in group.params}
            loaders = {param: self._take(param, source) for param, source in sources.items() if param not in grouped}
            self._unpacked = self._unpack()
            copier = SharedInputs(self._by_address, self._in_vector, self._may_use_blas)
            copier.mapping.update({param: load() for param, load in loaders.items()})
            for group, (_, vector) in self._groups.items():
                copier.mapping.update(group.split(self._unpacked[vector]))
            copier.nodes(self._needed.nodes)  # an array that is patched may be here only as its address
            self._give(list(map(copier.get, graph.results)), inputs, outputs, copier)
        self.uses_blas = copier.uses_blas

    def _call(self, function: Any, *arguments: str) -> str:
        return f"{self.constant(function)}({', '.join(arguments)})"

    def _key(self, type: Type, *kind: str) -> str:
        return self.constant((self.device, *type, *kind))

    def _argument(self, type: Type, code: str, name: str = "") -> Value:
        self.arguments.append(code)
        return self.graph.add_param(type, name)

    def _local(self, code: str) -> str:
        name = f"b{len(self.before)}"
        self.before.append(f"{name} = {code}")
        return name

    def _pack(self, param: Value, code: str) -> Any:
        self._packed.setdefault(param.dtype, []).append((param, code))
        return lambda: self._unpacked[param]

    def _take(self, param: Value, source: Input) -> Any:
        """Arrange for one parameter. Returns a function that gives its value once the parameters exist."""
        type, used = param.type, param in self._readers
        written = source.result is not None and source.result not in self._patches
        if not type.size or not (used or (source.on_device and (written or source.donated))):
            return lambda: ops.zeros(type)
        if not source.on_device and type.nbytes <= PACKED_BYTES:
            return self._pack(param, source.code)
        shareable = source.contiguous and type.nbytes >= memory.SHARED_BYTES
        if source.on_device:
            value = self._argument(type, source.code, param.name)
            self.donors += [len(self.arguments) - 1] * (source.donated and not written)
        elif not self.on_cpu:
            value = self._argument(type, self._call(self.device.put, source.code), param.name)
        elif shareable and self._is_for_blas(param):
            self._by_address.add(param)
            return self._pack(Value(Type((), INT64), self.graph), self._call(memory.address, source.code))
        elif shareable and is_read_in_place(param, self._needed):
            return self._take_widened(param, source)
        else:
            buffer = self._local(self._call(memory.staged, source.code, self._key(type)))
            value = self._argument(type, buffer, param.name)
            self.after += [] if written else [self._call(memory.pool.give, self._key(type), buffer)]
        if written and source.result is not None:
            self._taken_over[source.result] = len(self.arguments) - 1
        return lambda: value

    def _small_writes(self, sources: dict[Value, Input]) -> list[small_writes.Group]:
        small = ((param, source) for param, source in sources.items() if 0 < param.type.nbytes <= PACKED_BYTES)
        written = [(param, x.result, x.storage) for param, x in small if x.storage and x.result is not None]
        return small_writes.groups_of(written) if self.on_cpu else []

    def _take_group(self, group: small_writes.Group) -> tuple[str, Value]:
        contents = self._local(group.contents([self._key(param.type) for param in group.params]))
        vector = Value(group.type, self.graph)
        self._pack(vector, f'b"".join({contents})')
        return contents, vector

    def _is_for_blas(self, param: Value) -> bool:
        return self._may_use_blas and param not in self._returned and is_only_multiplied(param, self._readers[param])

    def _take_widened(self, param: Value, source: Input) -> Any:
        type = Type((param.size + memory.slack(param.dtype),), param.dtype)
        shared = self._local(self._call(memory.widened, source.code, self._key(type)))
        vector = self._argument(type, f"{shared}[0]", param.name)
        offset = self._pack(Value(Type((), INT64), self.graph), f"{shared}[1]")

        def load() -> Value:
            self._in_vector[param] = vector, ops.bounded(offset(), 0, memory.slack(param.dtype))
            return ops.reshape(ops.dynamic_slice(vector, [offset()], (param.size,)), param.shape)

        return load

    def _unpack(self) -> dict[Value, Value]:
        if not self._packed:
            return {}
        places: list[tuple[int, int, tuple[int, ...]]] = []
        keys, values, stores = [], {}, []
        for index, (dtype, members) in enumerate(self._packed.items()):
            type = Type((sum(param.size for param, _ in members),), dtype)
            vector, start = self.graph.add_param(type, "small arguments"), 0
            keys.append((self.device, *type))
            for param, code in members:
                values[param] = ops.reshape(ops.slice_(vector, [start], [start + param.size]), param.shape)
                if any(param is joined for _, joined in self._groups.values()):
                    first = start * dtype.itemsize
                    stores.append(f"parcel.bytes[{index}][{first}:{first + param.type.nbytes}] = {code}")
                elif param.shape:
                    stores.append(f"slots[{len(places)}][...] = {code}")
                    places.append((index, start, param.shape))
                else:
                    stores.append(f"vectors[{index}][{start}] = {code}")
                start += param.size
        idle = self.constant([])  # one parcel for each call in flight
        self.before += [
            f"try: parcel = {idle}.pop()",
            f"except IndexError: parcel = {self._call(functools.partial(memory.Parcel, keys, places))}",
            "slots, vectors = parcel.slots, parcel.vectors",
            *stores,
        ]
        self.arguments.append("*parcel.buffers" if self.on_cpu else "*parcel.transfer()")
        self.after.append(f"{idle}.append(parcel)")
        return values

    def _result(self, value: Value, position: int) -> str:
        if position in self._taken_over:
            self.aliases[self._taken_over[position]] = len(self.graph.results)
        self.graph.results.append(value)
        return f"out[{len(self.graph.results) - 1}]"

    def _into_pooled_buffer(self, type: Type, position: int, *kind: str) -> None:
        if position not in self._taken_over:
            self._taken_over[position] = len(self.graph.params)
            self._argument(type, self._call(memory.pool.take, self._key(type, *kind)), "memory for a result")

    def _give(
        self, results: Sequence[Value], inputs: Sequence[Input], outputs: Sequence[Output], copier: Copier
    ) -> None:
        from numhlo.runtime.jaxlib_adapter import read_buffer

        packed: dict[np.dtype, list[Value]] = {}
        filled: dict[np.dtype, int] = {}

        def place(value: Value, as_dtype: np.dtype) -> tuple[str, int]:
            packed.setdefault(as_dtype, []).append(ops.reshape(ops.convert(value, as_dtype), (value.size,)))
            start = filled.get(as_dtype, 0)
            filled[as_dtype] = start + value.size
            return f"packed{list(packed).index(as_dtype)}", start

        def number(value: Value) -> str:
            return "{}.item({})".format(*place(value, INT64 if value.dtype.kind in "bi" else value.dtype))

        def small(value: Value) -> str:
            vector, start = place(value, value.dtype)
            return f"{vector}[{start}:{start + value.size}]" + f".reshape({value.shape})" * (value.ndim != 1)

        reads = []
        for position, (output, value) in enumerate(zip(outputs, results, strict=False)):
            if output.delivery == BUFFER:
                if memory.is_recycled(self.device, value.type.nbytes) and not self.donors:
                    self._into_pooled_buffer(value.type, position, memory.LENT)
                code = self._result(value, position)
            elif output.delivery == NUMBER:
                code = number(value) + " != 0" * (value.dtype == bool)
            elif output.delivery == SCALAR:
                code = "{}[{}]".format(*place(value, value.dtype))
            elif value.type.nbytes <= PACKED_BYTES:
                code = f"{small(value)}.copy()"
            elif self.on_cpu and value.type.nbytes >= memory.SHARED_BYTES:
                self._into_pooled_buffer(value.type, position)
                code = self._call(memory.recycled_result, self._result(value, position), self._key(value.type))
            else:
                code = f"{self._call(read_buffer, self._result(value, position))}.copy()"
            reads.append(f"{output.name} = {code}")

        def written(value: Value, position: int, statement: str) -> None:
            if value.type.nbytes <= PACKED_BYTES:
                self.write_back.append(statement.format(small(value)))
            elif self.on_cpu:
                self._into_pooled_buffer(value.type, position)
                buffer, key = self._result(value, position), self._key(value.type)
                self.write_back.append(statement.format(self._call(memory.contents, buffer, key)))
                self.write_back.append(self._call(memory.pool.give, key, buffer))
            else:
                self.write_back.append(statement.format(self._call(read_buffer, self._result(value, position))))

        for group, (contents, _) in self._groups.items():
            self.after.insert(0, self._call(small_writes.distribute, self._result(group.joined(results), -1), contents))
        grouped = {position for group in self._groups for position in group.results}
        for source in inputs:
            if source.result is None or source.result in grouped or not (value := results[source.result]).size:
                continue
            if source.on_device:
                self.rebind.append(source.write_back.format(self._result(value, source.result)))
            elif source.result not in self._patches:
                written(value, source.result, source.write_back)
            for patch in self._patches.get(source.result, ()):
                update, *starts = map(copier.get, patch.inputs[1:])
                corner = map(ops.clamp, starts, [0] * value.ndim, map(operator.sub, value.shape, update.shape))
                firsts = [number(x) if isinstance(x, Value) else x for x in map(ops.static_index, corner)]
                sides = [f"{first}:{first} + {size}" for first, size in zip(firsts, update.shape, strict=True)]
                written(update, -2 - len(self.graph.results), f"{source.code}[{', '.join(sides)}] = {{}}")
        for index, members in enumerate(packed.values()):
            self.after.append(f"packed{index} = {self._call(read_buffer, self._result(ops.concatenate(members), -1))}")
        self.after += reads


def _readers(graph: Region) -> dict[Value, list[Any]]:
    readers: dict[Value, list[Any]] = {result: [] for result in graph.results}
    for node in graph.nodes:
        for value in node.operands():
            readers.setdefault(value, []).append(node)
    return readers
