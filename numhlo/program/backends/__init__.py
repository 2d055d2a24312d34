"""The back ends, and which one gets a graph."""

from numhlo.program.backends.interface import Backend, Task
from numhlo.program.backends.mesh import OnMesh
from numhlo.program.backends.xla import OnDevice


def backend_for(task: Task) -> Backend:
    return OnDevice(task) if task.device.mesh is None else OnMesh(task)
