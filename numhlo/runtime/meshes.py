"""Places that span several devices: a mesh, and the division of an array over its axes."""

from __future__ import annotations

import functools
import math
import operator
import queue
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from numhlo.runtime.devices import Device, devices_of, resolve_device

if TYPE_CHECKING:
    from numhlo.runtime.processes import Member

Axes = tuple[tuple[str, ...], ...]  # for each leading axis of an array, the axes of the mesh that divide it
MOST_CPU_DEVICES = 256  # each takes a thread


class Job:
    """What `distributed.initialize` leaves here."""

    member: Member | None = None
    devices: ClassVar[dict[str, list[Device]]] = {}  # of every process, by platform
    meshes: ClassVar[dict[Any, Mesh]] = {}  # those that span processes, by XLA's description


class Sharding(Device):
    """Where a sharded `Array` is: its `mesh`, and for each of its leading axes, the mesh's `axes` that divide it."""

    mesh: Mesh

    def __init__(self, mesh: Mesh, axes: Axes) -> None:
        self.mesh, self.axes = mesh, axes
        self.platform, self.backend = mesh.devices[0].platform, mesh.devices[0].backend
        self._key = mesh.devices, tuple(mesh.sizes.items()), axes
        self._hash = hash(self._key)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Sharding) and self._key == other._key)

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return f"{self.mesh}[{', '.join('*'.join(names) or ':' for names in self.axes)}]"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.platform, self.mesh.sizes, self.axes)

    @property
    def spans_processes(self) -> bool:
        return len(self.mesh.local) < len(self.mesh.devices)

    def fitted(self, shape: tuple[int, ...]) -> Sharding:
        pairs = zip(self.axes, shape, strict=False)
        return self.mesh.divided([() if size % self.mesh.parts(names) else names for names, size in pairs])


class Mesh(Sharding):
    """Devices arranged along named axes, as in `Mesh(data=2, model=2)`. One size may be -1, for all that remain.

    `devices` is a list, "cpu" or "gpu"; by default, the kind of the default device. The CPU is split into as many
    devices as the mesh needs. As a place for an array, a mesh means a copy on each device.
    """

    def __init__(self, devices: Sequence[Device] | str | None = None, **sizes: int) -> None:
        from numhlo.runtime.jaxlib_adapter.meshes import Grid

        sizes = _checked_sizes(sizes)
        wanted = math.prod(sizes.values())
        found = _available(devices, wanted) if devices is None or isinstance(devices, str) else list(devices)
        self.sizes = {name: len(found) // -wanted if size == -1 else size for name, size in sizes.items()}
        self.devices = _checked_devices(found, sizes, math.prod(self.sizes.values()))
        self.handle = Grid([device.handle for device in self.devices], self.sizes)
        if not self.handle.local:
            raise ValueError("a mesh needs a device of this process")
        self.local = tuple(i for i, device in enumerate(self.devices) if device.handle in self.handle.local)
        super().__init__(self, ())
        if len(self.local) < len(self.devices):
            Job.meshes[self.handle.mesh] = self

    def __repr__(self) -> str:
        return f"Mesh({', '.join([repr(self.platform), *(f'{name}={size}' for name, size in self.sizes.items())])})"

    @property
    def cache_key(self) -> str | None:
        return None if self.spans_processes else f"{self.sizes} {[device.cache_key for device in self.devices]}"

    def parts(self, names: Sequence[str]) -> int:
        """Into how many parts these axes divide an axis of an array."""
        for name in names:
            if name not in self.sizes:
                raise ValueError(f"{self} has no axis named {name!r}")
        return math.prod(self.sizes[name] for name in names)

    def divided(self, axes: Sequence[Sequence[str]]) -> Sharding:
        """Ways to write one division give equal results."""
        kept = [tuple(name for name in names if self.parts([name]) > 1) for names in axes]
        while kept and not kept[-1]:
            kept.pop()
        return Sharding(self, tuple(kept)) if kept else self

    def finishing(self, run: Callable[..., Any]) -> Callable[..., Any]:
        """A runner like `run` that waits for its program, and gives up if a process that it needs has died."""
        from numhlo.runtime.jaxlib_adapter import awaiting

        if not (member := Job.member) or not self.spans_processes:
            return awaiting(run)
        patient = awaiting(run, polls=True)
        return lambda *args: member.watched(functools.partial(patient, *args))


def _unpickle(platform: str, sizes: dict[str, int], axes: Axes) -> Sharding:
    return Mesh(platform, **sizes).divided(axes)


def once_per_process(function: Callable[..., Any], local: Sequence[int]) -> Callable[..., Any]:
    """A callback that every device calls, with its position in the mesh first.

    The first of this process's devices runs `function`, and the others wait for its results.
    """
    first, *others = local
    inboxes: dict[int, queue.SimpleQueue[Any]] = {position: queue.SimpleQueue() for position in others}

    def call(position: np.ndarray, *arguments: np.ndarray) -> Any:
        if position != first:
            return inboxes[int(position)].get()
        results = None  # after an exception, XLA rejects this and so stops the others too
        try:
            results = tuple(map(np.array, function(*arguments)))  # copies, since the next call may change them
            return results
        finally:
            for inbox in inboxes.values():
                inbox.put(results)

    return call


def _checked_sizes(given: dict[str, Any]) -> dict[str, int]:
    sizes = {name: operator.index(size) for name, size in given.items()}
    if not sizes or not all(name.isascii() and name.isidentifier() for name in sizes):
        raise ValueError("a mesh needs axes with plain names, as in Mesh(data=4)")
    if [size for size in sizes.values() if size < 1] not in ([], [-1]):
        raise ValueError(f"the sizes of a mesh must be positive, but for one that may be -1, not {sizes}")
    return sizes


def _checked_devices(found: list[Any], sizes: dict[str, int], count: int) -> tuple[Device, ...]:
    if not all(isinstance(device, Device) and device.mesh is None for device in found):
        raise TypeError('the devices of a mesh must be "cpu", "gpu" or a list from numhlo.devices()')
    if count != len(found) or not count:
        raise ValueError(f"a mesh of sizes {sizes} does not fit the {len(found)} devices {found}")
    if len(set(found)) < count or len({device.handle.client for device in found}) > 1:
        raise ValueError(f"the devices of a mesh must be distinct and of one kind, not {found}")
    return tuple(found)


def _available(kind: str | None, wanted: int) -> list[Device]:
    """Devices for a mesh of `wanted`, which is negative if it takes all that there are."""
    example = resolve_device(kind)
    if example.platform in Job.devices:
        return Job.devices[example.platform]
    if example.platform == "plugin":
        raise ValueError("give a mesh the devices of a plugin as a list")
    found = devices_of(example.platform)
    if example.platform == "cpu" and abs(wanted) > len(found):
        return _split_cpu(abs(wanted))
    return found[:wanted] if wanted > 0 else found


@functools.cache
def _split_cpu(count: int) -> list[Device]:
    """A client of its own, so that this works at any time and leaves `devices()` as it is."""
    from numhlo.runtime.jaxlib_adapter import make_cpu_client

    if count > MOST_CPU_DEVICES:
        raise ValueError(f"the CPU can be split into at most {MOST_CPU_DEVICES} devices, not {count}")
    return [Device("cpu", each, name=f"cpu:{each.id}/{count}") for each in make_cpu_client(count).local_devices()]
