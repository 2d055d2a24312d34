"""Makes calls on different threads take turns where they touch the same array.

A program takes the whole buffer of an `Array` that it writes to, and writes an ndarray back from a copy. So two calls
at once would lose a write, even if they wrote to different elements.
"""

import time
from collections.abc import Callable
from threading import get_ident
from typing import Any, NamedTuple

import numpy as np

from numhlo.errors import NumhloError
from numhlo.runtime import forks
from numhlo.runtime.interrupts import is_in_callback

_FIRST_PAUSE, _LONGEST_PAUSE = 2e-5, 5e-3  # seconds


class Use(NamedTuple):
    thread: int
    read: tuple[Any, ...]  # storages
    written: tuple[Any, ...]  # storages
    ndarrays: tuple[np.ndarray, ...]  # written


# The calls under way, oldest first, as plain tuples. A call that is alone only adds itself here, and takes no lock.
USES: dict[object, tuple[Any, ...]] = {}
forks.in_child(USES.clear)


def reading(storage: Any, read: Callable[[object], object], what: str = "This array") -> Any:
    """`read` of the storage's buffer, while no call writes to it."""
    turn, thread = object(), get_ident()
    try:
        USES[turn] = thread, (storage,), (), ()
        if len(USES) > 1:
            wait_for_turn(turn)
        return read(storage.live_buffer(what))
    finally:
        del USES[turn]


def wait_for_turn(turn: object) -> None:
    """Calls wait only for older ones, so they never wait in a circle."""
    mine, pause = Use(*USES[turn]), _FIRST_PAUSE
    for other, use in USES.copy().items():
        if other is turn:
            return
        if not (_shares_storage(mine, theirs := Use(*use)) or _shares_memory(mine, theirs)):
            continue
        if theirs.thread == mine.thread or is_in_callback():  # the other call may be waiting for this one
            if _shares_storage(mine, theirs):
                raise NumhloError(
                    "This `Array` is in use by a compiled call that is still running, and one of the two writes it.\n"
                    "Pass it to `host_call` as an argument, or use it after the call has returned."
                )
            continue
        while other in USES:
            time.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)


def _shares_storage(a: Use, b: Use) -> bool:
    return not (set(a.written).isdisjoint(b.read + b.written) and set(b.written).isdisjoint(a.read))


def _shares_memory(a: Use, b: Use) -> bool:
    return any(np.may_share_memory(x, y) for x in a.ndarrays for y in b.ndarrays)
