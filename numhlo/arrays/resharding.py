"""Moves a buffer between divisions of one mesh, and reads it on the host."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.ir import Region, Type
from numhlo.ir.sharding import Partitioning
from numhlo.runtime.meshes import Job


@functools.lru_cache(maxsize=256)
def _mover(type: Type, source: Any, target: Any) -> Callable[..., Any]:
    from numhlo.lowering import Target, lower
    from numhlo.runtime.executables import Executable

    graph, mesh = Region(), source.mesh
    graph.results = [graph.add_param(type)]
    partitioning = Partitioning(mesh.sizes, mesh.local, {0: source.axes}, {0: target.axes})
    module = lower(graph, Target("mesh", partitioning=partitioning), "reshard")
    return mesh.finishing(Executable(module, [type], mesh).run)


def moved(buffer: Any, source: Any, target: Any) -> object:
    """A copy of a buffer that is divided as `source` says, divided as `target` says."""
    return _mover(Type(buffer.shape, buffer.dtype), source, target)([buffer])[0]


def read(buffer: Any) -> np.ndarray:
    """The whole contents. If other processes hold some of them, all must read together."""
    from numhlo.runtime.jaxlib_adapter import meshes

    if (mesh := Job.meshes.get(buffer.sharding.mesh)) and not buffer.sharding.is_fully_replicated:
        buffer = moved(buffer, mesh.divided(meshes.axes_in(buffer.sharding.spec)), mesh)
    return meshes.read_whole(buffer)
