"""Moving trees of arrays between the host and a device."""

from typing import Any, TypeVar

import numpy as np

from numhlo import trees
from numhlo.api import eager, namespace  # noqa: F401  (they complete `Array` and the tracers)
from numhlo.api.array import Array, from_numpy
from numhlo.ir import dtypes
from numhlo.runtime.devices import Device, resolve_device

T = TypeVar("T")


def to_device(tree: Any, device: Device | str | None = None) -> Any:
    """A copy of `tree` in which every array is a new `Array` on `device`. Other leaves stay as they are."""
    target = resolve_device(device)

    def move(leaf: Any) -> Any:
        if isinstance(leaf, Array):
            return from_numpy(np.asarray(leaf), target, leaf._form.is_scalar)
        if isinstance(leaf, np.generic) and dtypes.is_supported(leaf.dtype):
            return from_numpy(np.asarray(leaf), target, is_scalar=True)
        if not isinstance(leaf, np.ndarray):
            return leaf
        if type(leaf) not in (np.ndarray, np.memmap) or not dtypes.is_supported(dtypes.native(leaf.dtype)):
            raise TypeError(
                f"a {type(leaf).__name__} of dtype {leaf.dtype} cannot go to a device; convert it to a numeric ndarray"
            )
        return from_numpy(leaf, target)

    return trees.map_leaves(move, tree)


def to_numpy(tree: Any) -> Any:
    """A copy of `tree` in which every array is a new, writable ndarray."""

    def fetch(leaf: Any) -> Any:
        if isinstance(leaf, Array):
            return np.array(leaf)[()] if leaf._form.is_scalar else np.array(leaf)
        return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

    return trees.map_leaves(fetch, tree)


def wait(tree: T) -> T:
    """Return `tree` once all its arrays are computed. Only a GPU runs ahead of Python."""
    for path, leaf in trees.leaves(tree, "tree"):
        if isinstance(leaf, Array):
            leaf._storage.live_buffer(f"`{path}`").block_until_ready()
    return tree
