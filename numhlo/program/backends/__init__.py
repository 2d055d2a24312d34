"""The back ends, and which one gets a graph."""

from numhlo.ir import arena
from numhlo.program.backends import native
from numhlo.program.backends.interface import Backend, Task
from numhlo.program.backends.mesh import OnMesh
from numhlo.program.backends.xla import OnDevice


def backend_for(task: Task) -> Backend:
    if arena.is_used_by(task.graph):
        return native.Native(task)
    if task.device.mesh is not None:
        return OnMesh(task)
    return kernel if native.is_possible(task) and (kernel := native.Native(task)).is_better() else OnDevice(task)
