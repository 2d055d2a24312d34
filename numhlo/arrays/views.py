"""Real NumPy views for traced ones, and the memory that several ndarrays share."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from numhlo.runtime.memory import Memory, Result, address
from numhlo.runtime.write_back import snapshot, store
from numhlo.tracer.windows import Path, Window

_OVERLAP_EFFORT = 10_000
_FEW_ARRAYS = 16  # up to this many, trying every pair is quicker than finding where each lies
Pair = tuple[np.ndarray, np.ndarray]


def view_of(array: np.ndarray, path: Sequence[Window], writeable: bool = True) -> np.ndarray:
    for window in path:
        source = array.reshape(window.source)
        strides = [sum(a * b for a, b in zip(step, source.strides, strict=True)) for step in window.steps]
        from_start: Any = (*(slice(start, None) for start in window.starts), ...)
        corner = source[from_start]
        array = as_strided(corner.view(f"V{array.itemsize}"), window.shape, strides).view(array.dtype)
    if not writeable and array.flags.writeable:
        array = array.view()
        array.flags.writeable = False
    return array


def placed(path: Path, starts: Sequence[Any], shape: Sequence[int]) -> Path:
    """`path` with its run-time starts and lengths filled in."""
    windows = [dataclasses.replace(window, starts=tuple(at)) for window, at in zip(path, starts, strict=True)]
    return (*windows[:-1], dataclasses.replace(windows[-1], shape=tuple(shape)))


def _overlap(a: np.ndarray, b: np.ndarray) -> bool:
    try:
        return np.shares_memory(a, b, max_work=_OVERLAP_EFFORT)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _owner(array: np.ndarray) -> int:
    """An identity for the allocation behind `array`, or zero if nothing is known of it."""
    base: object = array
    while isinstance(base, np.ndarray) and base.base is not None:
        base = base.base
    return id(base) if isinstance(base, (np.ndarray, Result)) else 0


def separate(written: int, *arrays: np.ndarray) -> bool:
    """Whether none of the first `written` arrays overlaps any other."""
    owners = set(map(_owner, arrays))
    if len(owners) == len(arrays) and 0 not in owners:
        return True
    return not any(overlapping_pairs(arrays[:written], arrays[written:]))


def overlapping_pairs(written: Sequence[np.ndarray], others: Sequence[np.ndarray]) -> Iterator[Pair]:
    """The arrays that overlap, where at least one of the two is written."""
    pairs: Iterator[Pair]
    if len(written) > _FEW_ARRAYS:
        pairs = _neighbours(written, others)
    else:
        pairs = itertools.chain(itertools.combinations(written, 2), itertools.product(written, others))
    return (pair for pair in pairs if _overlap(*pair))


def _neighbours(written: Sequence[np.ndarray], others: Sequence[np.ndarray]) -> Iterator[Pair]:
    """The pairs whose ranges of addresses meet, found by one sweep."""
    arrays = [*written, *others]
    reaching: list[tuple[int, int]] = []  # the end and position of each array that reaches the current address
    for (start, end), position in sorted((byte_bounds(array), position) for position, array in enumerate(arrays)):
        reaching = [each for each in reaching if each[0] > start]
        yield from ((arrays[other], arrays[position]) for _, other in reaching if min(other, position) < len(written))
        reaching.append((end, position))


class SharedMemory:
    """Overlapping ndarrays of one dtype, as views of one vector of at most `size` elements."""

    def __init__(self, size: int, *members: np.ndarray) -> None:
        self.members, self.size, self.dtype = members, size, members[0].dtype
        self.start = min(byte_bounds(member)[0] for member in members)
        self.used = (max(byte_bounds(member)[1] for member in members) - self.start) // self.dtype.itemsize
        places = [divmod(address(member) - self.start, self.dtype.itemsize) for member in members]
        self.offsets = [offset for offset, _ in places]
        self.fits = self.used <= size and not any(rest for _, rest in places)
        self._gathered: np.ndarray | None = None

    def _part(self, vector: np.ndarray, index: int) -> np.ndarray:
        member = self.members[index]
        return np.ndarray(member.shape, self.dtype, vector, self.offsets[index] * self.dtype.itemsize, member.strides)

    def gather(self) -> np.ndarray:
        vector = self._gathered = np.zeros(self.size, self.dtype)
        for index, member in enumerate(self.members):
            self._part(vector, index)[...] = member
        return vector

    def scatter(self, vector: np.ndarray) -> None:
        for index, member in enumerate(self.members):
            if member.flags.writeable:
                before = member if self._gathered is None else self._part(self._gathered, index)
                store(member, before, self._part(vector, index))

    def in_place(self) -> np.ndarray:
        """The vector on the members' own memory, to take views of. Only the members' elements may be touched."""
        return Memory(self.members, self.start, (self.size,), self.dtype).array(self.dtype)


def padded(array: np.ndarray, bounds: tuple[int, ...]) -> np.ndarray:
    made = np.zeros(bounds, array.dtype)
    made[tuple(map(slice, array.shape))] = array
    return made


class Padded:
    """An ndarray that a program takes with larger bounds."""

    def __init__(self, array: np.ndarray, bounds: tuple[int, ...], is_written: bool) -> None:
        self.array, self.bounds, self.is_written = array, bounds, is_written

    def gather(self) -> np.ndarray:
        self._before = snapshot(self.array) if self.is_written else self.array
        self._gathered = padded(self._before, self.bounds)  # XLA reads it where it lies, and does not keep it alive.
        return self._gathered

    def scatter(self, contents: np.ndarray) -> None:
        store(self.array, self._before, contents[tuple(map(slice, self.array.shape))])
