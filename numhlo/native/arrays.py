"""What stands for an array in a kernel: a view of memory, or a formula for each element."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from numhlo.ir import Type, dtypes
from numhlo.ir.graph import Shape
from numhlo.native.code import Code
from numhlo.native.indices import ZERO, Index, Position, Word, integer
from numhlo.native.scalars import Element, literal, word_count, word_type

_STORES_LOOKED_PAST = 32


@dataclass(eq=False)
class Buffer:
    """No buffer overlaps one that is written, and LLVM is told so."""

    pointer: Word
    nbytes: int
    is_writable: bool = True
    is_callers: bool = False
    version: int = 0  # A load is shared only with those of the same version.
    stores: dict[int, tuple[Index, int]] = dataclasses.field(default_factory=dict)  # by the version that each made

    def version_at(self, offset: Index, size: int) -> int:
        """The earliest recent version in which these bytes were as they are now."""
        version = self.version
        while version in self.stores and self.version - version < _STORES_LOOKED_PAST:
            gap = offset - self.stores[version][0]
            if gap.terms or -size < gap.constant < self.stores[version][1]:
                break
            version -= 1
        return version

    def put_on_stack(self, code: Code) -> None:
        code.slots[self.pointer] = f"  {self.pointer.text} = alloca [{self.nbytes} x i8], align 16"

    @property
    def tag(self) -> str:
        kind = f'!{{!"buffer {self.pointer.serial}", !{{!"numhlo"}}, i64 0}}'
        return f", !tbaa !{{{kind}, {kind}, i64 0}}"


class Stride(NamedTuple):
    """A step in bytes. One that is known only at run time is `factor` times `unit`, and probably `likely`."""

    factor: int
    unit: Word | None = None
    likely: int = 1

    def scaled(self, scale: int) -> Stride:
        return self._replace(factor=self.factor * scale)

    def times(self, code: Code, index: Index) -> Index:
        if self.unit is None or not self.factor:
            return index * self.factor
        terms = {code.binary("mul", word, self.unit): factor for word, factor in index.terms.items()}
        return (Index(0, terms) + Index(0, {self.unit: 1}) * index.constant) * self.factor


class Access(NamedTuple):
    view: View
    position: Position
    offset: Index


@dataclass(frozen=True, eq=False)
class View:
    buffer: Buffer
    shape: Shape
    dtype: np.dtype
    strides: tuple[Stride, ...]
    offset: Index = ZERO
    is_whole: bool = True  # It reaches every element of its buffer, and none twice.
    cost = 0

    @staticmethod
    def dense(buffer: Buffer, type: Type) -> View:
        return View(buffer, *type, tuple(map(Stride, dense_strides(type))))

    @property
    def reads(self) -> frozenset[Buffer]:
        return frozenset([self.buffer])

    def is_same(self, other: object) -> bool:
        return isinstance(other, View) and self._identity() == other._identity()

    def _identity(self) -> object:
        steps = [stride for stride, size in zip(self.strides, self.shape, strict=True) if size > 1]
        return self.buffer, self.shape, self.dtype, steps, self.offset

    def is_dense(self) -> bool:
        return self.is_whole and self.is_same(View.dense(self.buffer, Type(self.shape, self.dtype)))

    def offset_of(self, code: Code, position: Position) -> Index:
        return sum((stride.times(code, x) for stride, x in zip(self.strides, position, strict=True)), self.offset)

    def window(self, code: Code, corner: Position, shape: Shape, steps: Sequence[int] | None = None) -> View:
        strides = self.strides if steps is None else tuple(map(Stride.scaled, self.strides, steps))
        is_whole = self.is_whole and shape == self.shape
        return View(self.buffer, shape, self.dtype, strides, self.offset_of(code, corner), is_whole)

    def part(self, which: int) -> View:
        """The real or imaginary parts."""
        dtype = dtypes.real_part(self.dtype)
        return dataclasses.replace(self, dtype=dtype, offset=self.offset + which * dtype.itemsize, is_whole=False)

    def at(self, code: Code, position: Position) -> Element:
        offset = self.offset_of(code, position)
        code.history.append(Access(self, position, offset))
        size = dtypes.real_part(self.dtype).itemsize
        return tuple(self._load(code, offset + part * size) for part in range(word_count(self.dtype)))

    def _load(self, code: Code, offset: Index) -> Word:
        type = word_type(self.dtype)

        def load() -> Word:
            pointer, stored = code.beyond(self.buffer.pointer, offset), "i8" if type == "i1" else type
            word = code.fresh(stored, f"load {stored}, {pointer}, align 1{self.buffer.tag}")
            return code.compare("ne", word, integer(0, "i8")) if type == "i1" else word

        version = self.buffer.version_at(offset, dtypes.real_part(self.dtype).itemsize)
        return code.once((self.buffer, version, offset, type), load)

    def put(self, code: Code, position: Position, word: Word, part: int = 0) -> None:
        size = dtypes.real_part(self.dtype).itemsize
        code.history.append(Access(self, position, offset := self.offset_of(code, position)))
        offset += part * size
        word = code.cast("zext", word, "i8") if word.type == "i1" else word
        code.do(f"store {word}, {code.beyond(self.buffer.pointer, offset)}, align 1{self.buffer.tag}")
        self.buffer.version += 1
        self.buffer.stores[self.buffer.version] = offset, size

    def set(self, code: Code, position: Position, element: Element) -> None:
        for part, word in enumerate(element):
            self.put(code, position, word, part)


@dataclass(frozen=True, eq=False)
class Formula:
    """It is evaluated where an element is needed, so the buffers that it `reads` must not change before."""

    shape: Shape
    dtype: np.dtype
    element: Callable[[Position], Element]
    reads: frozenset[Buffer] = frozenset()
    cost: float = 0  # of one element, in additions
    length: Word | None = None  # The rest of the first axis is padding, which may hold anything.

    def at(self, code: Code, position: Position) -> Element:
        versions = tuple(buffer.version for buffer in self.reads)
        return code.once((self, position, versions), lambda: self.element(position))


Array = View | Formula


def dense_strides(type: Type) -> list[int]:
    return [math.prod(type.shape[axis + 1 :]) * type.dtype.itemsize for axis in range(len(type.shape))]


def reads_of(arrays: Iterable[Array]) -> frozenset[Buffer]:
    return frozenset().union(*(array.reads for array in arrays))


def filled(type: Type, element: Element | None = None) -> Formula:
    return Formula(*type, lambda position: element or literal(0, type.dtype))


def rearranged(code: Code, source: Array, shape: Shape, steps: Sequence[Sequence[int]], corner: Position) -> Array:
    """An array whose axis `k` moves by `steps[k]` through the axes of `source`, from `corner` on."""
    if isinstance(source, Formula):

        def element(position: Position) -> Element:
            moves = [(x, step) for x, step in zip(position, steps, strict=True)]
            inner = (sum((x * step[axis] for x, step in moves), start) for axis, start in enumerate(corner))
            return source.at(code, tuple(inner))

        return Formula(shape, source.dtype, element, source.reads, source.cost)
    # Each axis moves along at most one of the source's.
    strides = [next((s.scaled(k) for s, k in zip(source.strides, step, strict=True) if k), Stride(0)) for step in steps]
    repeats = any(size > 1 and not any(step) for size, step in zip(shape, steps, strict=True))
    is_whole = source.is_whole and not repeats and math.prod(shape) == math.prod(source.shape)
    return View(source.buffer, shape, source.dtype, tuple(strides), source.offset_of(code, corner), is_whole)


def along(rank: int, axis: int | None, step: int = 1) -> list[int]:
    """One row of the `steps` of `rearranged`."""
    return [step * (each == axis) for each in range(rank)]
