"""A record of any length that is written once and read once, in bounded memory."""

from __future__ import annotations

import itertools
import pickle
import tempfile
import weakref
from collections.abc import Iterator
from typing import IO, Any

from numhlo import thresholds


class Log:
    """Repeats of one entry take no room. An entry with a `size` may move to the file, so it must be picklable."""

    def __init__(self) -> None:
        self._entries: list[list[Any]] = []  # each with how often it stands there
        self._size = self._batches = 0
        self._file: IO[bytes] | None = None
        self._exceptions: list[BaseException] = []  # they stay in memory, as not all can be pickled

    def add(self, entry: object, times: int = 1, size: int = 0) -> None:
        if self._entries and self._entries[-1][0] is entry:
            self._entries[-1][1] += times
            return
        self._entries.append([entry, times])
        self._size += size
        if self._size > thresholds.RECORD_BYTES:
            self._spill()

    def _spill(self) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        _Pickler(self._file, self._exceptions).dump(self._entries)
        self._entries, self._size, self._batches = [], 0, self._batches + 1

    def __iter__(self) -> Iterator[object]:
        for batch in self._all_batches():
            for entry, times in batch:
                yield from itertools.repeat(entry, times)

    def _all_batches(self) -> Iterator[list[list[Any]]]:
        if self._file is not None:
            self._file.seek(0)
            for _ in range(self._batches):
                yield _Unpickler(self._file, self._exceptions).load()
        yield self._entries


class _Pickler(pickle.Pickler):
    def __init__(self, file: IO[bytes], exceptions: list[BaseException]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.exceptions = exceptions

    def persistent_id(self, value: object) -> int | None:
        if not isinstance(value, BaseException):
            return None
        self.exceptions.append(value)
        return len(self.exceptions) - 1


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], exceptions: list[BaseException]) -> None:
        super().__init__(file)
        self.exceptions = exceptions

    def persistent_load(self, position: int) -> BaseException:
        return self.exceptions[position]
