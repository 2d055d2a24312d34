"""The way out for each result and write: packed, or in the memory of an argument or of a dead result."""

import operator
from collections.abc import Callable, Sequence

import numpy as np

from numhlo import thresholds
from numhlo.ir import Value, ops
from numhlo.ir.dtypes import INT64
from numhlo.program.backends.interface import Delivery, Output
from numhlo.program.convention.wiring import Wiring, is_small
from numhlo.runtime import memory


class Deliveries:
    """`in_place_of` is the argument whose buffer a result gets, if there is one."""

    def __init__(self, wiring: Wiring) -> None:
        self.wiring = wiring
        self._packed: dict[np.dtype, list[Value]] = {}
        self._filled: dict[np.dtype, int] = {}
        self._definitions: list[str] = []

    def output(self, output: Output, value: Value) -> None:
        wiring = self.wiring
        if output.delivery is Delivery.BUFFER:
            is_recycled = memory.is_recycled(wiring.device, value.type.nbytes) and not wiring.donors
            code = wiring.result(value, self._pooled(value, memory.LENT) if is_recycled else None)
        elif output.delivery is Delivery.NUMBER:
            code = self._number(value) + " != 0" * (value.dtype == bool)
        elif output.delivery is Delivery.SCALAR:
            code = "{}[{}]".format(*self._pack(value, value.dtype))
        elif is_small(value):
            code = f"{self._small(value)}.copy()"
        elif wiring.on_cpu and value.type.nbytes >= thresholds.SHARED_BYTES:
            buffer = wiring.result(value, self._pooled(value))
            code = wiring.call(memory.recycled_result, buffer, wiring.key(value.type))
        else:
            code = f"{self._read(value)}.copy()"
        self._definitions.append(f"{output.name} = {code}")

    def write(self, store: Callable[[str], str], value: Value, in_place_of: int | None = None) -> None:
        """`store` makes a statement of the code for an ndarray of the value."""
        wiring = self.wiring
        if is_small(value):
            wiring.write_back.append(store(self._small(value)))
        elif wiring.on_cpu:
            buffer = wiring.result(value, self._pooled(value) if in_place_of is None else in_place_of)
            key = wiring.key(value.type)
            wiring.write_back.append(store(wiring.call(memory.contents, buffer, key)))
            wiring.write_back.append(wiring.call(memory.pool.give, key, buffer))
        else:
            wiring.write_back.append(store(self._read(value, in_place_of)))

    def patch(
        self, array: str, shape: Sequence[int], update: Value, starts: Sequence[Value], mask: Value | None
    ) -> None:
        """`mask` marks the elements of the update that are stored, unless all are."""
        corner = map(ops.clamp, starts, [0] * len(shape), map(operator.sub, shape, update.shape))
        firsts = [self._number(x) if isinstance(x, Value) else x for x in map(ops.static_index, corner)]
        sides = [f"{first}:{first} + {size}" for first, size in zip(firsts, update.shape, strict=True)]
        window = f"{array}[{', '.join(sides)}]"
        if mask is None:
            self.write(lambda new: f"{window} = {new}", update)
        else:
            where = self._small(mask) if is_small(mask) else self._read(mask)
            self.write(lambda new: self.wiring.call(np.copyto, window, new, f"where={where}"), update)

    def finish(self) -> None:
        for index, members in enumerate(self._packed.values()):
            self.wiring.after.append(f"packed{index} = {self._read(ops.concatenate(members))}")
        self.wiring.after += self._definitions

    def _pooled(self, value: Value, *kind: str) -> int:
        """A new argument that brings memory for the value."""
        wiring = self.wiring
        wiring.argument(value.type, wiring.call(memory.pool.take, wiring.key(value.type, *kind)), "memory for a result")
        return len(wiring.graph.params) - 1

    def _read(self, value: Value, in_place_of: int | None = None) -> str:
        from numhlo.runtime.jaxlib_adapter import read_buffer

        return self.wiring.call(read_buffer, self.wiring.result(value, in_place_of))

    def _pack(self, value: Value, dtype: np.dtype) -> tuple[str, int]:
        self._packed.setdefault(dtype, []).append(ops.reshape(ops.convert(value, dtype), (value.size,)))
        start = self._filled.get(dtype, 0)
        self._filled[dtype] = start + value.size
        return f"packed{list(self._packed).index(dtype)}", start

    def _number(self, value: Value) -> str:
        return "{}.item({})".format(*self._pack(value, INT64 if value.dtype.kind in "bi" else value.dtype))

    def _small(self, value: Value) -> str:
        vector, start = self._pack(value, value.dtype)
        return f"{vector}[{start}:{start + value.size}]" + f".reshape({value.shape})" * (value.ndim != 1)
