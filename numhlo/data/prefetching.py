"""Prepares the next batches on a thread while the present one is in use."""

from __future__ import annotations

import contextvars
import operator
import queue
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numhlo


def prefetch(batches: Iterable[Any], size: int = 2, device: Any = None) -> Prefetched:
    """`batches` on the device, with up to `size` of them made ahead. It can be passed over as often as `batches` can.

    It keeps no batch that it has given out, so a batch's memory is freed as soon as you let go of it.
    """
    if operator.index(size) < 1:
        raise ValueError(f"size must be 1 or more, not {size}")
    if not isinstance(batches, Iterable) and not hasattr(batches, "__getitem__"):
        raise TypeError(f"prefetch needs an iterable of batches, not a {type(batches).__name__}")
    return Prefetched(batches, size, device)


class Prefetched:
    def __init__(self, batches: Iterable[Any], size: int, device: Any) -> None:
        self._batches, self._size, self._device = batches, size, device
        self._pass: Iterator[Any] | None = None

    def __length_hint__(self) -> int:
        return operator.length_hint(self._batches)

    def __next__(self) -> Any:
        if self._pass is None:
            self._pass = iter(self)
        return next(self._pass)

    def __iter__(self) -> Iterator[Any]:
        """A new pass, or the rest of the one that `next` began."""
        begun, self._pass = self._pass, None
        return begun or _ahead(self._batches, self._size, self._device)


def _ahead(batches: Iterable[Any], size: int, device: Any) -> Iterator[Any]:
    ready: queue.SimpleQueue[Any] = queue.SimpleQueue()
    room, stopped, source = threading.Semaphore(size), threading.Event(), iter(batches)

    def produce() -> None:
        try:
            while room.acquire() and not stopped.is_set():
                # The wait lets a source fill the same arrays again for its next batch.
                ready.put([numhlo.wait(numhlo.to_device(next(source), device))])
        except BaseException as error:
            ready.put(error)

    worker = threading.Thread(target=contextvars.copy_context().run, args=(produce,), name="prefetch", daemon=True)
    worker.start()
    try:
        while not isinstance(item := ready.get(), StopIteration):
            if isinstance(item, BaseException):
                raise item
            room.release()
            yield item.pop()
    finally:
        stopped.set()
        room.release()
        if worker is not threading.current_thread():  # which the garbage collector can make it
            worker.join(timeout=1)  # so that the source is free for another pass, unless it blocks
