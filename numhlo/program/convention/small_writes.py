"""Where a program on the CPU writes to many small `Array`s, their contents cross as one vector for each dtype.

Donating a buffer and wrapping its successor costs more than copying a few thousand bytes in and out.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numhlo import thresholds
from numhlo.ir import Type, Value, ops


@dataclass(eq=False)
class Group:
    """Parameters of one dtype, the positions of their new contents among the results, and their storages' names."""

    params: list[Value]
    results: list[int]
    storages: list[str]

    @property
    def type(self) -> Type:
        return Type((sum(param.size for param in self.params),), self.params[0].dtype)

    def contents(self, keys: Sequence[str]) -> str:
        """Code for a list of the arrays' writable bytes."""
        each = "{0}.contents if {0}.private is {0}.buffer else {0}.make_private({1})".format
        return f"[{', '.join(map(each, self.storages, keys))}]"

    def split(self, vector: Value) -> dict[Value, Value]:
        ends = np.cumsum([param.size for param in self.params]).tolist()
        parts = (ops.slice_(vector, [end - param.size], [end]) for param, end in zip(self.params, ends, strict=True))
        return {param: ops.reshape(part, param.shape) for param, part in zip(self.params, parts, strict=True)}

    def joined(self, results: Sequence[Value]) -> Value:
        return ops.concatenate([ops.reshape(results[index], (results[index].size,)) for index in self.results])


def groups_of(written: Sequence[tuple[Value, int, str]]) -> list[Group]:
    by_dtype: dict[np.dtype, list[tuple[Value, int, str]]] = {}
    for member in written:
        by_dtype.setdefault(member[0].dtype, []).append(member)
    worthwhile = (
        members
        for dtype, members in by_dtype.items()
        if len(members) >= thresholds.GROUPED_WRITES and dtype.kind in "biufc"
    )
    return [Group(*map(list, zip(*members, strict=True))) for members in worthwhile]  # type: ignore[arg-type]


def distribute(buffer: Any, contents: Sequence[memoryview]) -> None:
    """No Python runs between the copies, so no interrupt can part them."""
    list(map(io.BytesIO(buffer).readinto, contents))
