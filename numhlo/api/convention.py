"""How a program's arguments and results cross between Python and XLA.

Every buffer that crosses costs microseconds, so small ones travel packed. Every copy of a large array costs more than
most work on it, so those are shared, or go through memory that is already mapped.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numhlo.api.results import BUFFER, NUMBER, SCALAR, Output
from numhlo.ir import Builder, Region, Type, Value, ops
from numhlo.ir import primitives as p
from numhlo.ir.dtypes import INT64
from numhlo.passes.in_place_products import ProductsInPlace, is_only_multiplied
from numhlo.runtime import memory
from numhlo.runtime.devices import Device
from numhlo.tracer.guards import Guards

PACKED_BYTES = 4096  # arrays up to this size travel packed
SHARED_BYTES = 1 << 18  # from this size on, a copy or fresh pages cost more than avoiding them


@dataclass
class Input:
    """What a parameter of the graph receives."""

    code: str
    on_device: bool = False
    contiguous: bool = False  # an ndarray in C order and native byte order
    write_back: str = ""  # a statement with a {} for the new contents
    result: int | None = None  # the position among the graph's results of those contents
    donated: bool = False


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
        self._readers, self._returned = _readers(graph), set(graph.results)
        self._by_address: set[Value] = set()
        with Builder() as builder:
            self.graph = builder.graph
            loaders = [self._take(param, source) for param, source in zip(graph.params, inputs, strict=True)]
            self._unpacked = self._unpack()
            results = ProductsInPlace(self._by_address).inline(graph, [load() for load in loaders])
            self._give(results, inputs, outputs)

    def _call(self, function: Any, *arguments: str) -> str:
        return f"{self.constant(function)}({', '.join(arguments)})"

    def _key(self, type: Type) -> str:
        return self.constant((self.device, *type))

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
        type, written, used = param.type, source.result is not None, param in self._readers
        if not type.size or not (used or (source.on_device and (written or source.donated))):
            return lambda: ops.zeros(type)
        if not source.on_device and type.nbytes <= PACKED_BYTES:
            return self._pack(param, source.code)
        shareable = not written and source.contiguous and type.nbytes >= SHARED_BYTES
        if source.on_device:
            value = self._argument(type, source.code, param.name)
            self.donors += [len(self.arguments) - 1] * (source.donated and not written)
        elif not self.on_cpu:
            value = self._argument(type, self._call(self.device.put, source.code), param.name)
        elif shareable and param not in self._returned and is_only_multiplied(param, self._readers[param]):
            self._by_address.add(param)
            return self._pack(Value(Type((), INT64), self.graph), self._call(memory.address, source.code))
        elif shareable and _reads_in_place(param, self._readers):
            return self._take_widened(param, source)
        else:
            buffer = self._local(self._call(memory.staged, source.code, self._key(type)))
            value = self._argument(type, buffer, param.name)
            self.after += [] if written else [self._call(memory.pool.give, self._key(type), buffer)]
        if source.result is not None:
            self._taken_over[source.result] = len(self.arguments) - 1
        return lambda: value

    def _take_widened(self, param: Value, source: Input) -> Any:
        type = Type((param.size + memory.slack(param.dtype),), param.dtype)
        shared = self._local(self._call(memory.widened, source.code, self._key(type)))
        vector = self._argument(type, f"{shared}[0]", param.name)
        offset = self._pack(Value(Type((), INT64), self.graph), f"{shared}[1]")
        return lambda: ops.reshape(ops.dynamic_slice(vector, [offset()], (param.size,)), param.shape)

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
                stores.append(
                    f"slots[{len(places)}][...] = {code}" if param.shape else f"vectors[{index}][{start}] = {code}"
                )
                places += [(index, start, param.shape)] * bool(param.shape)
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

    def _into_pooled_buffer(self, type: Type, position: int) -> None:
        if position not in self._taken_over:
            self._taken_over[position] = len(self.graph.params)
            self._argument(type, self._call(memory.pool.take, self._key(type)), "memory for a result")

    def _give(self, results: Sequence[Value], inputs: Sequence[Input], outputs: Sequence[Output]) -> None:
        from numhlo.runtime.jaxlib_adapter import read_buffer

        packed: dict[np.dtype, list[Value]] = {}

        def place(value: Value, as_dtype: np.dtype) -> tuple[str, int]:
            members = packed.setdefault(as_dtype, [])
            members.append(ops.reshape(ops.convert(value, as_dtype), (value.size,)))
            return f"packed{list(packed).index(as_dtype)}", sum(member.size for member in members[:-1])

        def small(value: Value) -> str:
            vector, start = place(value, value.dtype)
            return f"{vector}[{start}:{start + value.size}]" + f".reshape({value.shape})" * (value.ndim != 1)

        reads = []
        for position, (output, value) in enumerate(zip(outputs, results, strict=False)):
            if output.delivery == BUFFER:
                code = self._result(value, position)
            elif output.delivery == NUMBER:
                vector, start = place(value, INT64 if value.dtype.kind in "bi" else value.dtype)
                code = f"{vector}.item({start})" + " != 0" * (value.dtype == bool)
            elif output.delivery == SCALAR:
                code = "{}[{}]".format(*place(value, value.dtype))
            elif value.type.nbytes <= PACKED_BYTES:
                code = f"{small(value)}.copy()"
            elif self.on_cpu and value.type.nbytes >= SHARED_BYTES:
                self._into_pooled_buffer(value.type, position)
                code = self._call(memory.recycled_result, self._result(value, position), self._key(value.type))
            else:
                code = f"{self._call(read_buffer, self._result(value, position))}.copy()"
            reads.append(f"{output.name} = {code}")
        for source in inputs:
            if source.result is None or not (value := results[source.result]).size:
                continue
            if source.on_device:
                self.rebind.append(source.write_back.format(self._result(value, source.result)))
            elif value.type.nbytes <= PACKED_BYTES:
                self.write_back.append(source.write_back.format(small(value)))
            elif self.on_cpu:
                self._into_pooled_buffer(value.type, source.result)
                buffer, key = self._result(value, source.result), self._key(value.type)
                self.write_back.append(source.write_back.format(self._call(memory.contents, buffer, key)))
                self.write_back.append(self._call(memory.pool.give, key, buffer))
            else:
                self.write_back.append(
                    source.write_back.format(self._call(read_buffer, self._result(value, source.result)))
                )
        for index, members in enumerate(packed.values()):
            self.after.append(f"packed{index} = {self._call(read_buffer, self._result(ops.concatenate(members), -1))}")
        self.after += reads


def _readers(graph: Region) -> dict[Value, list[Any]]:
    readers: dict[Value, list[Any]] = {result: [] for result in graph.results}
    for node in graph.nodes:
        for value in node.operands():
            readers.setdefault(value, []).append(node)
    return readers


def _reads_in_place(param: Value, readers: dict[Value, list[Any]]) -> bool:
    """Whether XLA can read the parameter out of a larger vector without first copying it."""
    fusible = (p.slice_, p.dynamic_slice, p.reshape, p.broadcast, p.transpose, p.reverse, p.concatenate, p.pad)
    return all(node.op.elementwise or node.op in fusible for node in readers[param])
