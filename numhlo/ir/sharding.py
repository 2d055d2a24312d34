"""How values are divided among the devices of a mesh."""

from collections.abc import Mapping
from dataclasses import dataclass

from numhlo.ir.graph import Primitive, Type
from numhlo.ir.primitives import require

# For each leading axis of a value, the axes of the mesh that divide it. None leaves that to XLA, and those
# not listed are whole.
Axes = tuple[tuple[str, ...] | None, ...]


@dataclass(frozen=True)
class Partitioning:
    """A program's mesh, and by position, the parameters and results whose division is fixed. XLA chooses the rest."""

    sizes: Mapping[str, int]
    local: tuple[int, ...]  # the positions of this process's devices in the mesh
    params: Mapping[int, Axes]
    results: Mapping[int, Axes]


def _constraint(x: Type, *, axes: Axes) -> Type:
    require(len(axes) == len(x.shape), "needs an entry for each axis")
    return x


# Returns its input, divided by `axes`.
constraint = Primitive("sharding_constraint", _constraint)

# A gather and a scatter in which some indices only count along an axis of the others, as the first does in
# `x[np.arange(n), labels]`. `along` has that axis for each index, or None; those that count are not among the inputs.
aligned_gather = Primitive("aligned_gather", lambda x, *indices, along, result: result, late=True)
aligned_scatter = Primitive("aligned_scatter", lambda x, updates, *indices, along, combine: x, late=True)
