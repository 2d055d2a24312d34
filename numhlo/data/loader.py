"""Batches from arrays that are in memory, mapped from a file, or on a device."""

from __future__ import annotations

import copy
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import numhlo
from numhlo import trees

FEW = 4


def _is_few_tables(data: list[Any]) -> bool:
    """Such as `[(x, y), (other_x, other_y)]`, whose arrays all have one number of rows."""
    if len(data) > FEW:
        return False
    rows = {len(x) if isinstance(x, (np.ndarray, numhlo.Array)) and x.ndim else 0 for _, x in trees.leaves(data)}
    return len(rows) == 1 and rows.pop() > FEW


def _gives_examples(data: Any) -> bool:
    """Whether an index gives one example, and not one of several arrays."""
    if isinstance(data, list):
        return bool(data) and (isinstance(data[0], list) or _fields(data[0]) is not None) and not _is_few_tables(data)
    is_tree = isinstance(data, (np.ndarray, numhlo.Array, dict, tuple, str))
    return not is_tree and hasattr(type(data), "__len__") and hasattr(type(data), "__getitem__")


def _common_length(data: Any) -> int:
    lengths = {}
    for path, leaf in trees.leaves(data, "data"):
        if not isinstance(leaf, (np.ndarray, numhlo.Array)) or not leaf.ndim:
            raise TypeError(f"`{path}` must be an array with a row for each example, not a {type(leaf).__name__}")
        lengths[path] = len(leaf)
    if len(set(lengths.values())) != 1:
        found = ", ".join(f"`{path}` has {length}" for path, length in lengths.items()) or "there is no array"
        raise ValueError(f"The arrays must have the same number of rows, but {found}")
    return lengths.popitem()[1]


def _fields(example: Any) -> dict[Any, Any] | None:
    """None for what stands for an array, as an image or a list of numbers does."""
    if hasattr(example, "__array__") or hasattr(example, "__array_interface__"):
        return None
    if isinstance(example, list) and (all(map(np.isscalar, example)) or all(type(x) is list for x in example)):
        return None
    return dict(example) if isinstance(example, Mapping) else trees.children_of(example)


def _stacked(examples: list[Any]) -> Any:
    first, fields = examples[0], [_fields(example) or {} for example in examples]
    if other := [each for each in fields if each.keys() != fields[0].keys()]:
        raise ValueError(f"The examples of a batch must be alike, but one has {[*fields[0]]} and another {[*other[0]]}")
    if columns := {key: _stacked([each[key] for each in fields]) for key in fields[0]}:
        if isinstance(first, (tuple, list)):
            return tuple.__new__(type(first), columns.values()) if isinstance(first, tuple) else [*columns.values()]
        made = {} if isinstance(first, Mapping) else copy.copy(first)
        for key, column in columns.items():
            trees.store(made, key, column)
        return made
    if len(shapes := {np.shape(example) for example in examples}) > 1:
        raise ValueError(f"The examples of a batch must have one shape, but they have {sorted(shapes)}")
    return np.stack([np.asarray(example) for example in examples])


class Loader:
    """Each pass over it is one epoch of batches. A batch has the structure of `data`, and arrays of its own.

    `data` is an array, a tree of arrays with one example in each row, or a data set: a list of examples, or an object
    with `__len__` and `__getitem__`, whose examples are stacked. The last batch may be short, unless `drop_last`. With
    `shuffle`, each pass draws an order from `rng`: a NumPy `Generator` or a seed.
    """

    def __init__(
        self, data: Any, batch_size: int, *, shuffle: bool = False, drop_last: bool = False, rng: Any = None
    ) -> None:
        if operator.index(batch_size) < 1:
            raise ValueError(f"batch_size must be 1 or more, not {batch_size}")
        if not isinstance(data, dict) and hasattr(data, "keys") and 0 not in data.keys():  # noqa: SIM118
            data = {name: np.asarray(data[name]) for name in data}  # a table, or an archive of arrays
        self.data, self.batch_size = data, operator.index(batch_size)
        self.examples = len(data) if _gives_examples(data) else _common_length(data)
        self.shuffle, self.drop_last, self.rng = shuffle, drop_last, np.random.default_rng(rng)

    @property
    def on_device(self) -> bool:
        if _gives_examples(self.data):
            return False
        return all(isinstance(leaf, numhlo.Array) for _, leaf in trees.leaves(self.data))

    def __len__(self) -> int:
        whole, rest = divmod(self.examples, self.batch_size)
        return whole + (rest > 0 and not self.drop_last)

    def draw_order(self) -> np.ndarray:
        """The rows of one more epoch."""
        order = self.rng.permutation(self.examples) if self.shuffle else np.arange(self.examples)
        return order[: len(self) * self.batch_size]

    def batch(self, rows: np.ndarray) -> Any:
        if _gives_examples(self.data):
            return _stacked([self.data[row] for row in rows.tolist()])
        return trees.map_leaves(lambda array: array[rows], self.data)

    def __iter__(self) -> Iterator[Any]:
        order = self.draw_order()
        return (self.batch(order[start : start + self.batch_size]) for start in range(0, len(order), self.batch_size))
