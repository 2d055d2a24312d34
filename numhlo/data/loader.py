"""Batches from arrays that are in memory, mapped from a file, or on a device."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

import numhlo
from numhlo import trees


class Loader:
    """Each pass over it is one epoch of batches. A batch has the structure of `data`, and arrays of its own.

    `data` is an array, or a tree of arrays with one example in each row. The last batch may be short, unless
    `drop_last`. With `shuffle`, each pass draws an order from `rng`: a NumPy `Generator` or a seed.
    """

    def __init__(
        self, data: Any, batch_size: int, *, shuffle: bool = False, drop_last: bool = False, rng: Any = None
    ) -> None:
        if operator.index(batch_size) < 1:
            raise ValueError(f"batch_size must be 1 or more, not {batch_size}")
        lengths = {}
        for path, leaf in trees.leaves(data, "data"):
            if not isinstance(leaf, (np.ndarray, numhlo.Array)) or not leaf.ndim:
                raise TypeError(f"`{path}` must be an array with a row for each example, not a {type(leaf).__name__}")
            lengths[path] = len(leaf)
        if len(set(lengths.values())) != 1:
            found = ", ".join(f"`{path}` has {length}" for path, length in lengths.items()) or "there is no array"
            raise ValueError(f"The arrays must have the same number of rows, but {found}")
        self.data, self.batch_size, self.examples = data, operator.index(batch_size), lengths.popitem()[1]
        self.shuffle, self.drop_last, self.rng = shuffle, drop_last, np.random.default_rng(rng)

    @property
    def on_device(self) -> bool:
        return all(isinstance(leaf, numhlo.Array) for _, leaf in trees.leaves(self.data))

    def __len__(self) -> int:
        whole, rest = divmod(self.examples, self.batch_size)
        return whole + (rest > 0 and not self.drop_last)

    def draw_order(self) -> np.ndarray:
        """The rows of one more epoch."""
        order = self.rng.permutation(self.examples) if self.shuffle else np.arange(self.examples)
        return order[: len(self) * self.batch_size]

    def batch(self, rows: np.ndarray) -> Any:
        return trees.map_leaves(lambda array: array[rows], self.data)

    def __iter__(self) -> Iterator[Any]:
        order = self.draw_order()
        return (self.batch(order[start : start + self.batch_size]) for start in range(0, len(order), self.batch_size))
