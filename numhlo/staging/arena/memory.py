"""Emits the accesses to a container. After a run-time error, a read gives zero and a write is lost."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from numhlo.ir import Value, arena, ops
from numhlo.ir.dtypes import INT64
from numhlo.ir.ops import Index
from numhlo.staging.context import current_staging
from numhlo.staging.values.families import Family, Handle
from numhlo.tracer.state import check, refusal

Word = Callable[[int, np.dtype], Value]  # gives the word at an offset in a row


def state() -> Value:
    """The address of the run's arena."""
    staging = current_staging()
    if staging.mapped_since:
        raise refusal("Under `vmap`, a container or a recursion cannot change with the data.", "Use a loop.")
    return staging.arena()


def running(when: Value | bool = True) -> Value:
    return current_staging().ok() & when


def load(address: Value, offset: int, owner: str, dtype: np.dtype = INT64, when: Value | bool = True) -> Value:
    safe = ops.select(running(when), address, state() + arena.ZEROS)
    return ops.emit(arena.load, safe, offset=offset, dtype=dtype, owner=owner)


def store(address: Value, offset: int, owner: str, value: Value, when: Value | bool = True) -> None:
    ops.emit(arena.store, running(when), address, value, offset=offset, owner=owner)


def call(name: str, *operands: Index, when: Value | bool = True) -> Value:
    if ops.uniform(running(when)) is False:
        return ops.as_index(0)
    return ops.emit(arena.call, running(when), *map(ops.as_index, operands), name=name)


def allocate(name: str, *operands: Index, when: Value | bool = True) -> Value:
    outcome = call(name, state(), *operands, when=when)
    check(ops.eq(outcome, 0) & when, MemoryError, "a container has outgrown the memory")
    return outcome


def new(family: Family) -> Handle:
    return Handle(family, allocate("new", family.width, family.links))


def repeat(count: Index, body: Callable[[Value], object]) -> None:
    """For a body that cannot fail."""

    def step(trip: Value) -> list[Value]:
        body(trip)
        return []

    ops.repeat(count, [], step)


class Header:
    """One container. Each property reads it anew."""

    def __init__(self, handle: Handle) -> None:
        self.handle, self.family, self.width = handle.value, handle.tag, handle.tag.width
        if self.width > arena.WIDEST_ROW:
            limit = arena.WIDEST_ROW // arena.WORD
            raise refusal(f"An item of this container has more than {limit} numbers.", "Store it as an array.")

    def __getitem__(self, offset: int) -> Value:
        return load(self.handle, offset, f"{self.family.name} header {offset}")

    def set(self, offset: int, value: Value, when: Value | bool = True) -> None:
        store(self.handle, offset, f"{self.family.name} header {offset}", value, when)

    @property
    def length(self) -> Value:
        return ops.bounded(self[arena.LENGTH], 0, arena.LONGEST)

    def address(self, position: Index) -> Value:
        return self[arena.ROWS] + position * self.width

    def reader(self, address: Value, when: Value | bool = True) -> Word:
        return lambda offset, dtype: load(address, offset, self.family.name, dtype, when)

    def row(self, address: Value) -> list[Value]:
        return [load(address, offset, self.family.name) for offset in range(0, self.width, arena.WORD)]

    def set_row(self, address: Value, words: Sequence[Value], when: Value | bool = True) -> None:
        for position, word in enumerate(words):
            store(address, position * arena.WORD, self.family.name, word, when)

    def note_change(self, is_resized: bool = False, when: Value | bool = True) -> None:
        containers = current_staging().containers
        containers.written.add(self.family)
        containers.resizes[self.family] += is_resized
        if self.family.is_callers:
            self.set(arena.DIRTY, ops.as_index(1), when)
        if is_resized and self.family.cls is not list:
            self.set(arena.CHANGES, self[arena.CHANGES] + 1, when)

    def resize(self, length: Value, when: Value | bool = True) -> None:
        self.set(arena.LENGTH, length, when)
        self.note_change(True, when)

    def make_room(self, count: Index, when: Value | bool = True) -> None:
        """For this many more rows at the end."""
        is_full = self.address(self.length + ops.minimum(ops.as_index(count), arena.LONGEST)) > self[arena.END]
        allocate("reserve", self.handle, 0, count, when=is_full & when)

    def move(self, target: Value, source: Value, count: Value) -> None:
        call("move", target, source, count * self.width, when=count > 0)


def from_words(words: Sequence[Value]) -> Word:
    return lambda offset, dtype: ops.bitcast(words[offset // arena.WORD], dtype)
