"""The outer graph of a program and the Python code around its launch, while both are being written."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from numhlo.ir import Region, Type, Value
from numhlo.runtime import write_back
from numhlo.runtime.devices import Device
from numhlo.tracer.guards import Guards

PACKED_BYTES = 4096  # arrays up to this size travel packed


def is_small(value: Value) -> bool:
    return value.type.nbytes <= PACKED_BYTES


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
    partly_written: bool = False  # an ndarray of which the program may leave some elements as they were

    @property
    def is_ndarray(self) -> bool:
        return self.write_back == f"{self.code}[...] = {{}}"

    def from_snapshot(self, before: list[str], constant: Callable[[Any], str]) -> Input:
        """The same input, of which only the changed elements are stored. It adds a line to `before`."""
        if not self.partly_written:
            return self
        name = f"b{len(before)}"
        before.append(f"{name} = {constant(write_back.snapshot)}({self.code})")
        return replace(self, code=name, write_back=f"{constant(write_back.store)}({self.code}, {name}, {{}})")


@dataclass
class Wiring:
    device: Device
    guards: Guards
    graph: Region
    before: list[str] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)  # defines the outputs
    rebind: list[str] = field(default_factory=list)  # must run whatever else happens
    write_back: list[str] = field(default_factory=list)
    aliases: dict[int, int] = field(default_factory=dict)  # an argument, to the result that takes over its buffer
    donors: list[int] = field(default_factory=list)

    @property
    def on_cpu(self) -> bool:
        return self.device.platform == "cpu"

    def call(self, function: Any, *arguments: str) -> str:
        return f"{self.guards.constant(function)}({', '.join(arguments)})"

    def key(self, type: Type, *kind: str) -> str:
        """Of the pool."""
        return self.guards.constant((self.device, *type, *kind))

    def local(self, code: str) -> str:
        name = f"b{len(self.before)}"
        self.before.append(f"{name} = {code}")
        return name

    def argument(self, type: Type, code: str, name: str = "") -> Value:
        self.arguments.append(code)
        return self.graph.add_param(type, name)

    def result(self, value: Value, in_place_of: int | None = None) -> str:
        if in_place_of is not None:
            self.aliases[in_place_of] = len(self.graph.results)
        self.graph.results.append(value)
        return f"out[{len(self.graph.results) - 1}]"
