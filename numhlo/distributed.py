"""Several processes that run one program. After `initialize`, a `Mesh` spans the devices of them all."""

from __future__ import annotations

import operator
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from numhlo import trees
from numhlo.api.array import require_numeric, send
from numhlo.arrays.array import Array, Storage, whole_form
from numhlo.arrays.placement import Axis, full_axes, placement
from numhlo.errors import NumhloError
from numhlo.ir import Type, dtypes
from numhlo.runtime import launchers
from numhlo.runtime.meshes import Job, Mesh
from numhlo.runtime.processes import Member, ProcessError

__all__ = ["ProcessError", "initialize", "process_count", "process_index", "shard_local"]


def initialize(
    coordinator: str | None = None,
    process_count: int | None = None,
    process_index: int | None = None,
    *,
    cpu_devices: int = 1,
    gpus: Sequence[int] | None = None,
    timeout: int = 30,
    start_timeout: int = 300,
) -> None:
    """Join a job, and wait for its other processes. What is not given comes from Slurm's or MPI's variables.

    coordinator: "host:port" on the machine of process 0.
    cpu_devices: how many CPU devices this process adds to meshes.
    gpus: which of its machine's GPUs it takes; by default all, or one if a launcher put several processes there.
    timeout: the seconds of silence after which a process counts as dead, and the others raise `ProcessError`.
    start_timeout: the seconds to wait for all to join.
    """
    if Job.member is not None:
        raise NumhloError("`initialize` has already been called in this process.")
    found = launchers.detect(os.environ)
    coordinator = coordinator or found.coordinator
    count = found.process_count if process_count is None else operator.index(process_count)
    index = found.process_index if process_index is None else operator.index(process_index)
    if count is None or index is None:
        raise ValueError("initialize needs process_count and process_index: no variables of Slurm or MPI give them")
    if not 0 <= index < count:
        raise ValueError(f"process_index must be from 0 to process_count - 1, not {index} of {count}")
    if min(map(operator.index, (cpu_devices, timeout, start_timeout))) < 1:
        raise ValueError("cpu_devices, timeout and start_timeout must be at least 1")
    host, _, port = (coordinator or "").rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        where = f"as an argument or in {launchers.COORDINATOR_VARIABLE}"
        raise ValueError(f'initialize needs a coordinator as "host:port", {where}, not {coordinator!r}')
    gpus = None if gpus is None else list(map(operator.index, gpus))
    if gpus is None and found.local_index is not None:
        from numhlo.runtime.jaxlib_adapter.plugins import count_cuda_devices

        gpus = [found.local_index % (count_cuda_devices() or found.local_index + 1)]  # it may see only its own
    Job.member = member = Member(host.strip("[]"), int(port), count, index, start_timeout, timeout)
    Job.devices = member.watched(lambda: member.open_devices(cpu_devices, gpus))


def process_index() -> int:
    """This process's number in its job; 0 with no job."""
    return Job.member.index if Job.member else 0


def process_count() -> int:
    """How many processes the job has; 1 with no job."""
    return Job.member.count if Job.member else 1


def shard_local(tree: Any, mesh: Mesh, *axes: Axis) -> Any:
    """Like `sharding.shard`, but each process gives only the part of each array that its own devices hold."""

    def place(leaf: Any) -> Any:
        if not isinstance(leaf, (np.ndarray, Array)) or not leaf.ndim:
            return send(leaf, mesh)
        part = np.asarray(leaf) if isinstance(leaf, Array) else leaf
        require_numeric(part)
        names = full_axes(axes, part.ndim)
        # Which of the blocks along each axis each device holds, and which of them this process has.
        counts = tuple(map(mesh.parts, names))
        blocks = [[where.start or 0 for where in each] for each in mesh.handle.places(names, counts)]
        own = [sorted(set(column)) for column in zip(*blocks, strict=True)]
        for axis, held in enumerate(own):
            if part.shape[axis] % len(held):
                cause = f"axis {axis} has length {part.shape[axis]}"
                raise ValueError(f"{cause}, which this process's {len(held)} parts of it do not divide evenly")
        sizes = [length // len(held) for length, held in zip(part.shape, own, strict=True)]
        type = Type(tuple(map(operator.mul, sizes, counts)), dtypes.native(part.dtype))

        def piece(block: list[int]) -> np.ndarray:
            starts = [held.index(each) * size for held, each, size in zip(own, block, sizes, strict=True)]
            return np.asarray(part[tuple(map(slice, starts, map(operator.add, starts, sizes)))], type.dtype)

        sharding = placement(mesh, axes, type.shape)
        buffer = mesh.handle.assembler(sharding.axes, *type)(list(map(piece, blocks)))
        return Array(Storage(buffer), whole_form(sharding, type))

    return trees.map_leaves(place, tree)
