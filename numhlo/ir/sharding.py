"""How values are divided among the devices of a mesh."""

from collections.abc import Mapping
from dataclasses import dataclass

from numhlo.ir.graph import Primitive, Type
from numhlo.ir.primitives import require

# For each leading axis of a value, the axes of the mesh that divide it. Those not listed are whole.
Axes = tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Partitioning:
    """A program's mesh, and by position, the parameters and results whose division is fixed. XLA chooses the rest."""

    sizes: Mapping[str, int]
    local: tuple[int, ...]  # the positions of this process's devices in the mesh
    params: Mapping[int, Axes]
    results: Mapping[int, Axes]


def _constraint(x: Type, *, axes: tuple[tuple[str, ...] | None, ...]) -> Type:
    require(len(axes) == len(x.shape), "needs an entry for each axis")
    return x


# Returns its input, divided by `axes`. An entry of None leaves that axis to XLA.
constraint = Primitive("sharding_constraint", _constraint)
