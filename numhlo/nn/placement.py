"""Moves a model to a device in place, so that whoever holds the model sees its training."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

import numhlo
from numhlo import trees


def move_in_place(tree: Any, device: Any) -> Any:
    """Replace the tree's numeric ndarrays by `Array`s, keeping ties. Returns the tree, which is new only if a tuple."""
    found: dict[Any, Any] = {place.name: place for place in numhlo.places(tree) if place.original is not None}
    on_host = {name: place for name, place in found.items() if _is_movable(place.value)}
    originals = {name: place.value for name, place in on_host.items() if place.original == name}
    _require_apart(originals)
    moved = {id(array): numhlo.to_device(array, device) for array in originals.values()}
    for name, place in on_host.items():
        if id(place.value) not in moved:
            whole = found[place.original].value
            moved[id(place.value)] = _same_view(place.value, whole, moved[id(whole)], name, place.original)
    return trees.replace_leaves(lambda leaf: moved.get(id(leaf), leaf), tree)


def _is_movable(array: Any) -> bool:
    return isinstance(array, np.ndarray) and (array.dtype.kind in "biufc" or array.dtype.name == "bfloat16")


def _same_view(view: np.ndarray, whole: np.ndarray, moved: Any, name: str, original: Any) -> Any:
    if view.dtype == whole.dtype and view.size == whole.size:
        if view.flags.c_contiguous and whole.flags.c_contiguous:
            return moved.reshape(view.shape) if view.shape != whole.shape else moved
        for axes in itertools.permutations(range(whole.ndim)):
            if whole.transpose(axes).__array_interface__ == view.__array_interface__:
                return moved.transpose(axes)
    raise _shared_memory(name, original)


def _require_apart(arrays: dict[str, np.ndarray]) -> None:
    views = [(name, array) for name, array in arrays.items() if array.base is not None]
    for (name, a), (other, b) in itertools.combinations(views, 2):
        if np.may_share_memory(a, b) and np.shares_memory(a, b):
            raise _shared_memory(name, other)


def _shared_memory(name: str, other: str) -> ValueError:
    return ValueError(
        f"`{name}` shares memory with `{other}`. To tie them, hold one array, and take the view where it is used; "
        "to train them apart, hold a copy."
    )
