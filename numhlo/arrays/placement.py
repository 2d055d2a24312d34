"""Checks how a user asks for an array to be divided."""

from collections.abc import Sequence

from numhlo.runtime.meshes import Axes, Mesh, Sharding

Axis = str | tuple[str, ...] | None  # the axis of a mesh that divides an axis of an array, or several, or none


def placement(mesh: Mesh, given: Sequence[Axis], shape: tuple[int, ...], path: str = "") -> Sharding:
    what = f"`{path}`" if path else "the array"
    axes = full_axes(given, len(shape), what)
    for axis, names in enumerate(axes):
        if shape[axis] % (parts := mesh.parts(names)):
            raise ValueError(
                f"axis {axis} of {what} has length {shape[axis]}, which the {parts} devices along {'*'.join(names)!r} "
                f"do not divide evenly; pad it to {shape[axis] + -shape[axis] % parts}, or leave it whole"
            )
    return mesh.divided(axes)


def full_axes(given: Sequence[Axis], rank: int, what: str = "the array") -> Axes:
    """An entry for each axis of an array of this rank."""
    axes = tuple(() if x is None else x if isinstance(x, tuple) else (x,) for x in given)
    names = [name for each in axes for name in each]
    if not all(isinstance(name, str) and name.isascii() and name.isidentifier() for name in names):
        raise TypeError(f"an axis is divided by the name of a mesh's axis, a tuple of names, or None, not {given}")
    if len(set(names)) < len(names):
        raise ValueError(f"an axis of the mesh can divide only one axis of an array, but {given} repeats one")
    if len(axes) > rank:
        raise ValueError(f"{what} has {rank} axes, fewer than the {len(axes)} in {given}")
    return axes + ((),) * (rank - len(axes))
