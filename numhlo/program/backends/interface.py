"""What a program and its back end know of each other."""

from __future__ import annotations

import abc
import enum
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from numhlo.errors import Location
from numhlo.ir import Node, Region, Value
from numhlo.ir.marks import Versions
from numhlo.passes import Observer
from numhlo.program.script import Script
from numhlo.runtime.devices import Device


@dataclass(frozen=True)
class Options:
    strict: bool = False
    donate: tuple[int | str, ...] = ()
    device: Device | str | None = None
    precision: str = "highest"
    checks: bool = True
    fast_math: bool = False


class Source(enum.Enum):
    """What holds an input, with the expression for its contents and the statement that stores new ones."""

    NUMBER = "{0}", ""
    NDARRAY = "{0}", "{0}[...] = {1}"
    GATHERED = "{0}.gather()", "{0}.scatter({1})"
    STORAGE = "{0}.buffer", "{0}.buffer = {1}"  # It is read at the launch, as another thread may rebind it before.


@dataclass
class Input:
    """What a parameter of the graph receives."""

    source: Source
    holder: str  # an expression
    result: int | None = None  # The new contents are this result of the graph.
    contiguous: bool = False  # An ndarray is in C order and in this machine's byte order.
    layout: tuple[int, ...] | None = None  # the strides of the ndarray that was traced, in bytes
    is_swapped: bool = False  # An ndarray has the other byte order.
    place: Device | None = None  # An `Array` lies here.
    is_released: bool = False  # The caller gives this `Array` up...
    donated: bool = False  # ...and the run may take its buffer.

    @property
    def contents(self) -> str:
        return self.source.value[0].format(self.holder)

    def store(self, contents: str) -> str:
        template: str = self.source.value[1]
        return template.format(self.holder, contents)


class Delivery(enum.Enum):
    """How a result of the program reaches Python."""

    NUMBER, SCALAR, NDARRAY, BUFFER = range(4)


class Output(NamedTuple):
    name: str
    value: Value
    delivery: Delivery


class Task(NamedTuple):
    """A graph to be made runnable. Its results are the `outputs`, and then the new contents of inputs."""

    name: str
    graph: Region
    inputs: Sequence[Input]
    outputs: Sequence[Output]
    device: Device
    options: Options
    script: Script
    traced: Region  # the graph before it was simplified
    versions: Mapping[Node, Versions]  # by its loops
    may_be_abandoned: bool = False  # The launcher may give a run up, which must then leave no write behind.


@dataclass(kw_only=True)
class Crossing:
    """A graph in its calling convention, and the launcher's lines around `out = runner(arguments)`.

    A run that `takes_buffers` of `Array`s gets `out` as a second argument, and fills it even if it is interrupted.
    """

    graph: Region
    before: list[str] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    rebind: list[str] = field(default_factory=list)  # These must run whatever else happens.
    after: list[str] = field(default_factory=list)  # These define the outputs.
    write_back: list[str] = field(default_factory=list)
    undo: list[str] = field(default_factory=list)  # These run in the place of `write_back` if the run is abandoned.
    if_stopped: list[str] = field(default_factory=list)  # These store the writes so far, if a direct run raises.
    is_direct: bool = False  # The runner takes its arguments one by one, and any exception may pass through it.

    @property
    def takes_buffers(self) -> bool:
        return bool(self.rebind)


class Placement(NamedTuple):
    """What runs where."""

    engine: str = "XLA"
    in_place: Collection[str] = ()  # the ndarrays that are written where they lie
    own_draws: Collection[Location] = ()  # draws that need no Python
    remarks: Sequence[tuple[Location, str]] = ()
    copies_in_loops: Sequence[Location] = ()


class Backend(abc.ABC):
    """The way from a graph to something runnable. It owns its passes, its calling convention and its cache key."""

    def __init__(self, task: Task) -> None:
        self.task = task

    @property
    @abc.abstractmethod
    def crossing(self) -> Crossing: ...

    @abc.abstractmethod
    def tuned_graph(self, observer: Observer | None = None) -> Region:
        """The graph that code is made from: in its calling convention, and suited to the device."""

    @abc.abstractmethod
    def runner(self) -> Callable[..., object]:
        """Compile, or load from the disk cache. What cannot be compiled raises `TraceError`."""

    @abc.abstractmethod
    def optimized_text(self) -> str: ...

    def llvm_ir(self) -> str:
        return "; XLA runs this program, so it has no kernel."

    def placement(self) -> Placement:
        return Placement()

    @abc.abstractmethod
    def temporary_bytes(self) -> int | None: ...
