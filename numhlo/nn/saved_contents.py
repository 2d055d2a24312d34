"""Sorts the parts of a tree into what a checkpoint holds, what it need not hold, and what it cannot hold."""

from __future__ import annotations

import functools
import inspect
import io
import logging
import threading
import types
from typing import Any, NamedTuple

import numpy as np

import numhlo
from numhlo import trees
from numhlo.api.compiled import Compiled
from numhlo.nn import saved_values
from numhlo.nn.layer import Layer
from numhlo.nn.saved_values import Misfit, Restoration, Unstorable
from numhlo.runtime.devices import Device

# How a model is being used is up to the program that loads it.
_MODES = ("training", "_frozen", "_trained", "_waiting", "product_dtype")
_CODE = (types.ModuleType, functools.partial, Compiled)
_HANDLES = (Device, logging.Logger, io.IOBase, type(threading.Lock()), type(threading.RLock()))


class Spot(NamedTuple):
    value: Any
    parent: str | None  # the name of the branch that holds it
    key: Any


class SavedContents:
    """What a tree has to save, by name. `values` are the largest parts that hold no array, object or code."""

    def __init__(self, tree: Any) -> None:
        self.tree = tree
        self.arrays = {place.name: place.value for place in numhlo.places(tree) if place.original == place.name}
        self.generators: dict[str, np.random.Generator] = {}
        self.values: dict[str, Any] = {}  # encoded
        self._spots: dict[str, Spot] = {}  # of every branch and leaf
        self._settings: set[str] = set()
        names: dict[int, str] = {}
        name = ""

        def children(node: Any) -> dict[Any, Any] | None:  # the walk asks once the loop has dealt with the node
            return None if name in self.values or name in self._settings else trees.children_of(node)

        for name, node, steps in trees.walk(tree, children):
            branch, key = steps[-1] if steps else (None, None)
            self._spots[name] = Spot(node, names[id(branch)] if steps else None, key)
            names[id(node)] = name
            if isinstance(node, np.random.Generator):
                self.generators[name] = node
            elif steps:
                try:
                    encoded = saved_values.encode(node)
                except Unstorable:
                    continue
                if _is_setting(branch, key, node):
                    self._settings.add(name)
                else:
                    self.values[name] = encoded

    def require_complete(self) -> None:
        """Raise if any of the tree's state would be missing from its checkpoint."""
        held = {id(spot.value) for spot in self._spots.values()}
        for name, (node, _, _) in self._spots.items():
            if name in self.values or name in self._settings or name in self.generators:
                continue
            if isinstance(node, Compiled):
                if any(id(place.value) not in held for place in numhlo.places(node.function)[:1]):
                    raise TypeError(f"`{name}` is a compiled object. Put the object itself in the tree too.")
            elif isinstance(node, (list, tuple, dict)) and saved_values.has_attributes(node):
                raise TypeError(f"`{name}` has attributes beside its items, which a checkpoint cannot hold")
            elif trees.children_of(node) is None and not _needs_no_value(node):
                raise TypeError(
                    f"`{name}` is a `{type(node).__name__}` that a checkpoint cannot hold. Keep its state in arrays, "
                    "lists and dicts, or save a tree without it."
                )

    def entries(self) -> dict[str, list[Any]]:
        """Each value, with the name of its branch and its key there, by which a tree that lacks it can gain it."""
        found = {}
        for name, value in self.values.items():
            _, parent, key = self._spots[name]
            try:
                found[name] = [value, parent, saved_values.encode(key)]
            except Unstorable:
                found[name] = [value, None, None]
        return found

    def restoration(self, entries: dict[str, list[Any]], part: str) -> tuple[Any, Restoration]:
        """The tree as it will be with these saved values, and the writes that make it so."""
        self._require_no_surplus(entries, part)
        restoration = Restoration()
        changes: dict[str, dict[Any, Any]] = {}  # by the name of a branch
        for name, (stored, parent, key) in _within(entries, part).items():
            if name in self._settings:
                continue
            if name in self.values:
                old, parent, key = self._spots[name]
            elif name in self._spots:
                raise Misfit(f"`{name}` is a plain value in the file, but a `{self._kind(name)}` that is not one here")
            elif parent in self._spots and self._can_gain_entries(parent):
                old, key = None, restoration.value(key, None, name)
            else:
                raise Misfit(f"the file has a value for `{name}`, which has no place here")
            assert parent is not None
            changes.setdefault(parent, {})[key] = restoration.value(stored, old, name)
        tree = self.tree
        for name, (branch, parent, key) in reversed(self._spots.items()):  # a new tuple is a change to its own branch
            if name in changes and isinstance(branch, tuple):
                new = tuple.__new__(type(branch), [changes[name].get(i, item) for i, item in enumerate(branch)])
                if parent is None:
                    tree = new
                elif any(a is not b for a, b in zip(new, branch, strict=True)):
                    changes.setdefault(parent, {})[key] = new
            elif name in changes:
                restoration.writes += [functools.partial(trees.store, branch, *pair) for pair in changes[name].items()]
        return tree, restoration

    def numbers_restoration(self, numbers: dict[str, Any]) -> tuple[Any, Restoration]:
        """The same for version 1, which has only the numbers in attributes and dicts."""
        restoration = Restoration()
        for name, node, steps in trees.walk(self.tree):
            if name in numbers and saved_values.is_number(node) and not isinstance(steps[-1][0], (tuple, list)):
                number = saved_values.like(node, numbers[name], name)
                restoration.writes.append(functools.partial(trees.store, *steps[-1], number))
        return self.tree, restoration

    def _require_no_surplus(self, entries: dict[str, list[Any]], part: str) -> None:
        """A list of records that has grown since it was saved would otherwise keep its later ones."""
        known: set[str | None] = set()  # the branches that the file has anything in
        name: str | None
        for name in (*entries, *self.arrays, *self.generators):
            while name in self._spots and name not in known:
                known.add(name)
                name = self._spots[name].parent
        for name in self.values:
            while name not in known and is_within(name, part) and (parent := self._spots[name].parent) is not None:
                if name != part and isinstance(self._spots[parent].value, (list, tuple)):
                    raise Misfit(f"`{name}` is an item here, but not in the file")
                name = parent

    def _kind(self, name: str) -> str:
        return type(self._spots[name].value).__name__

    def _can_gain_entries(self, name: str) -> bool:
        branch = self._spots[name].value
        return isinstance(branch, dict) or (trees.is_ordinary_class(type(branch)) and hasattr(branch, "__dict__"))


def is_within(name: str, part: str) -> bool:
    return not part or f"{name}.".startswith(f"{part}.")


def _within(entries: dict[str, list[Any]], part: str) -> dict[str, list[Any]]:
    """The entries for a part, which may lie inside one of the values."""
    found = {}
    for name, entry in entries.items():
        if is_within(name, part):
            found[name] = entry
        elif is_within(part, name):
            items = saved_values.items_of(entry[0])
            found |= _within({f"{name}.{key}": [item, None, None] for key, item in items.items()}, part)
    return found


def _needs_no_value(leaf: Any) -> bool:
    """Arrays are saved apart. Code, and handles on what is outside the process, are made by the program that loads."""
    is_code = isinstance(leaf, _CODE) or (callable(leaf) and hasattr(leaf, "__name__"))
    return is_code or isinstance(leaf, (np.ndarray, numhlo.Array, *_HANDLES))


def _is_setting(branch: Any, key: Any, value: Any) -> bool:
    """An argument of a built-in layer says how it was built, not how far it has come. A subclass may add counters."""
    is_mode = key in _MODES and (key != "training" or isinstance(branch, Layer))
    if is_mode and not isinstance(branch, dict) and isinstance(value, (bool, frozenset, np.dtype, type(None))):
        return True
    built_in = [cls for cls in type(branch).__mro__ if cls.__module__.startswith("numhlo.nn.")]
    return any(key in inspect.signature(cls).parameters for cls in built_in)
