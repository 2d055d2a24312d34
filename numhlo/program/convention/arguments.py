"""The way in for each argument: packed, shared where it lies, or copied to memory that is already mapped."""

import functools
from collections.abc import Callable, Collection

import numpy as np

from numhlo import thresholds
from numhlo.ir import Node, Region, Type, Value, ops
from numhlo.ir.dtypes import BOOL, INT64
from numhlo.passes.cpu.shared_inputs import SharedInputs, is_only_multiplied, is_read_in_place
from numhlo.program.backends.interface import Input
from numhlo.program.convention.small_writes import Group
from numhlo.program.convention.wiring import Wiring, is_small
from numhlo.runtime import memory

Loader = Callable[[], Value]  # gives a parameter's value, once all arguments exist


class Arguments:
    """`needed` is what the inner graph computes, and `patched` the positions of the results that it gives in parts."""

    def __init__(self, wiring: Wiring, needed: Region, patched: Collection[int]) -> None:
        self.wiring, self._needed, self._patched = wiring, needed, patched
        self.taken_over: dict[int, int] = {}  # a result of the inner graph, to the argument whose buffer it gets
        self._readers: dict[Value, list[Node]] = {result: [] for result in needed.results}
        self._returned = set(needed.results)
        for node in needed.nodes:
            for value in node.operands():
                self._readers.setdefault(value, []).append(node)
        # BLAS holds signals back, and a program that calls Python must stay open to Ctrl-C.
        self._may_use_blas = wiring.on_cpu and not any(node.op.calls_python for node in needed.walk())
        self._loaders: dict[Value, Loader] = {}
        self._groups: dict[Value, Group] = {}  # by the vector that holds them
        self._packed: dict[np.dtype, list[tuple[Value, str]]] = {}
        self._unpacked: dict[Value, Value] = {}
        self._by_address: set[Value] = set()
        self._in_vector: dict[Value, tuple[Value, Value]] = {}

    def take(self, param: Value, source: Input) -> None:
        self._loaders[param] = self._loader(param, source)

    def take_group(self, group: Group) -> str:
        """Returns the name of the list of its arrays' bytes."""
        contents = self.wiring.local(group.contents([self.wiring.key(param.type) for param in group.params]))
        vector = Value(group.type, self.wiring.graph)
        self._groups[vector] = group
        self._pack(vector, f'b"".join({contents})')
        return contents

    def copier(self) -> SharedInputs:
        """What copies the inner graph into the outer one, once every parameter has been taken."""
        if self._packed:
            self._unpack()
        copier = SharedInputs(self._by_address, self._in_vector, self._may_use_blas)
        copier.mapping.update({param: load() for param, load in self._loaders.items()})
        for vector, group in self._groups.items():
            copier.mapping.update(group.split(self._unpacked[vector]))
        return copier

    def _loader(self, param: Value, source: Input) -> Loader:
        wiring, type = self.wiring, param.type
        written = source.result is not None and source.result not in self._patched
        if not type.size or not (param in self._readers or (source.place and (written or source.donated))):
            return lambda: ops.zeros(type)
        if not source.place and is_small(param):
            return self._pack(param, source.contents)
        shareable = source.contiguous and type.nbytes >= thresholds.SHARED_BYTES and type.dtype != BOOL
        if source.place:
            value = wiring.argument(type, source.contents, param.name)
            wiring.donors += [len(wiring.arguments) - 1] * (source.donated and not written)
        elif not wiring.on_cpu:
            value = wiring.argument(type, wiring.call(wiring.device.put, source.contents), param.name)
        elif shareable and self._is_for_blas(param):
            self._by_address.add(param)
            return self._pack_integer(wiring.call(memory.address, source.contents))
        elif shareable and is_read_in_place(param, self._needed):
            return self._widened(param, source)
        else:
            buffer = wiring.local(wiring.call(memory.staged, source.contents, wiring.key(type)))
            value = wiring.argument(type, buffer, param.name)
            wiring.after += [] if written else [wiring.call(memory.pool.give, wiring.key(type), buffer)]
        if written and source.result is not None:
            self.taken_over[source.result] = len(wiring.arguments) - 1
        return lambda: value

    def _is_for_blas(self, param: Value) -> bool:
        return self._may_use_blas and param not in self._returned and is_only_multiplied(param, self._readers[param])

    def _widened(self, param: Value, source: Input) -> Loader:
        wiring, type = self.wiring, Type((param.size + memory.slack(param.dtype),), param.dtype)
        shared = wiring.local(wiring.call(memory.widened, source.contents, wiring.key(type)))
        vector = wiring.argument(type, f"{shared}[0]", param.name)
        offset = self._pack_integer(f"{shared}[1]")

        def load() -> Value:
            self._in_vector[param] = vector, ops.bounded(offset(), 0, memory.slack(param.dtype))
            return ops.reshape(ops.dynamic_slice(vector, [offset()], (param.size,)), param.shape)

        return load

    def _pack(self, param: Value, code: str) -> Loader:
        # Any byte but zero is True to NumPy, while XLA expects a one. NumPy's cast to bytes gives ones.
        dtype = np.dtype(np.uint8) if param.dtype == BOOL else param.dtype
        self._packed.setdefault(dtype, []).append((param, code))
        return lambda: ops.convert(self._unpacked[param], param.dtype)

    def _pack_integer(self, code: str) -> Loader:
        return self._pack(Value(Type((), INT64), self.wiring.graph), code)

    def _unpack(self) -> None:
        wiring, keys, stores = self.wiring, [], []
        places: list[tuple[int, int, tuple[int, ...]]] = []
        for index, (dtype, members) in enumerate(self._packed.items()):
            type = Type((sum(param.size for param, _ in members),), dtype)
            vector, start = wiring.graph.add_param(type, "small arguments"), 0
            keys.append((wiring.device, *type))
            for param, code in members:
                self._unpacked[param] = ops.reshape(ops.slice_(vector, [start], [start + param.size]), param.shape)
                if param in self._groups:
                    first = start * dtype.itemsize
                    stores.append(f"parcel.bytes[{index}][{first}:{first + param.type.nbytes}] = {code}")
                elif param.shape:
                    stores.append(f"slots[{len(places)}][...] = {code}")
                    places.append((index, start, param.shape))
                else:
                    stores.append(f"vectors[{index}][{start}] = {code}")
                start += param.size
        idle = wiring.script.constant([])  # one parcel for each call in flight
        wiring.before += [
            f"try: parcel = {idle}.pop()",
            f"except IndexError: parcel = {wiring.call(functools.partial(memory.Parcel, keys, places))}",
            "slots, vectors = parcel.slots, parcel.vectors",
            *stores,
        ]
        wiring.arguments.append("*parcel.buffers" if wiring.on_cpu else "*parcel.transfer()")
        wiring.after.append(f"{idle}.append(parcel)")
