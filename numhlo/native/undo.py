"""Takes back a kernel's writes to the caller's arrays, when its run is abandoned for a larger program or for Python."""

from __future__ import annotations

import numpy as np

from numhlo.ir import Type, dtypes
from numhlo.native.arrays import View
from numhlo.native.code import RARELY, Code
from numhlo.native.host import Host, array_at
from numhlo.native.indices import Position, Word, integer
from numhlo.native.nests import Nest
from numhlo.native.scalars import word_count

_SHARE = 8  # A log has room for one in this many of the arrays' elements, as copying them all then costs no more.
_CLOSED = -1


class Log:
    """One run's earlier contents: of single elements until `room` of them are logged, and then of the whole arrays.

    The first row of `entries` holds how many follow. Each of those has an address, a size and the bits that were there.
    """

    def __init__(self, room: int, *arrays: np.ndarray) -> None:
        self.arrays, self.copies = arrays, list[np.ndarray]()
        self.entries = np.empty((room + 1, 3), np.int64)
        self.entries[0, 0] = self.count = 0

    def close(self, _: int = 0) -> int:
        self.copies = [array.copy("K") for array in self.arrays]
        self.count, self.entries[0, 0] = self.entries[0, 0], _CLOSED
        return 0

    def undo(self) -> None:
        for array, copy in zip(self.arrays, self.copies, strict=False):
            array[...] = copy
        for address, size, bits in self.entries[max(self.count, self.entries[0, 0]) : 0 : -1].tolist():
            array_at(address, Type((), np.dtype(f"i{size}")))[...] = bits


def room_for(elements: int) -> int:
    return elements // _SHARE + 1


class Undo:
    """Writes the code that fills a `Log`, if there is room in one."""

    def __init__(self, code: Code, host: Host) -> None:
        self.code, self.host, self.room = code, host, 0
        self.entries: Word
        self.close: Word

    def remember(self, target: View, nest: Nest | None = None) -> None:
        """Log what `target` holds, at the positions of `nest`."""
        if not self.room or not target.buffer.is_callers:
            return
        code, needed = self.code, integer(word_count(target.dtype))
        nest = nest.twin() if nest else Nest(code, target.shape)
        for start, stop in map(nest.ends, nest.counters):
            needed = code.arithmetic(
                "mul", needed, code.extremum("max", code.arithmetic("sub", stop, start), integer(0))
            )
        with code.when(code.compare("ne", count := code.get("i64", self.entries), integer(_CLOSED))):
            is_full = code.compare("slt", integer(self.room), code.binary("add", count, needed))
            with code.when(is_full, RARELY):
                self.host.invoke(self.close)
            nest = nest.twin()
            with code.when(code.negation(is_full)):
                with nest.body():
                    self._log(target, nest.position)
                nest.finish()

    def _log(self, target: View, position: Position) -> None:
        code, size = self.code, dtypes.real_part(target.dtype).itemsize
        for part in range(word_count(target.dtype)):
            pointer = code.beyond(target.buffer.pointer, target.offset_of(code, position) + part * size)
            bits = code.cast("sext", code.fresh(f"i{8 * size}", f"load i{8 * size}, {pointer}, align 1"), "i64")
            code.set(self.entries, count := code.binary("add", code.get("i64", self.entries), integer(1)))
            for field, word in enumerate((code.cast("ptrtoint", pointer, "i64"), integer(size), bits)):
                code.set(code.beyond(self.entries, code.index(count) * 24 + 8 * field), word)
