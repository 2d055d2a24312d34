"""The outer graph of a program and the Python code around its launch, while both are being written."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from numhlo import thresholds
from numhlo.ir import Region, Type, Value
from numhlo.program.backends.interface import Crossing, Input, Source
from numhlo.program.convention.written import may_keep_elements
from numhlo.program.script import Script
from numhlo.runtime import write_back
from numhlo.runtime.devices import Device


def is_small(value: Value) -> bool:
    return value.type.nbytes <= thresholds.PACKED_BYTES


@dataclass
class Wiring(Crossing):
    device: Device
    script: Script
    aliases: dict[int, int] = field(default_factory=dict)  # An argument's buffer is taken over by a result.
    donors: list[int] = field(default_factory=list)

    @property
    def on_cpu(self) -> bool:
        return self.device.platform == "cpu"

    def call(self, function: object, *arguments: str) -> str:
        return self.script.call(function, *arguments)

    def key(self, type: Type, *kind: str) -> str:
        """The name of the key under which the pool keeps buffers of this type."""
        return self.script.constant((self.device, *type, *kind))

    def local(self, code: str) -> str:
        name = f"b{len(self.before)}"
        self.before.append(f"{name} = {code}")
        return name

    def through_snapshot(self, source: Input, param: Value, graph: Region) -> tuple[Input, Callable[[str], str]]:
        """The input to read, and what stores its new contents. Of an ndarray, only changed elements are stored."""
        is_written = source.source is Source.NDARRAY and source.result is not None
        if not is_written or not may_keep_elements(param, graph.results[source.result or 0]):
            return source, source.store
        before = self.local(self.call(write_back.snapshot, source.holder))
        return replace(source, holder=before), functools.partial(self.call, write_back.store, source.holder, before)

    def argument(self, type: Type, code: str, name: str = "") -> Value:
        self.arguments.append(code)
        return self.graph.add_param(type, name)

    def result(self, value: Value, in_place_of: int | None = None) -> str:
        if in_place_of is not None:
            self.aliases[in_place_of] = len(self.graph.results)
        self.graph.results.append(value)
        return f"out[{len(self.graph.results) - 1}]"
