"""Asks Linux for huge pages under XLA's large allocations, as NumPy does under its own.

Beyond 32 MiB, `malloc` maps fresh pages each time, and a fault for every 4 KiB can take longer than the program. XLA
allocates and fills a block in one call, so the advice comes from another thread, just after the block has appeared.
Advice changes no contents, so a wrong guess at the address costs only time.
"""

import contextlib
import ctypes
import functools
import mmap
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

MAPPED_BYTES = (32 << 20) - (64 << 10)  # glibc keeps the pages of smaller blocks
_HUGE_PAGES = getattr(mmap, "MADV_HUGEPAGE", 0)
_PAUSES = (5e-5, 1e-4, 2e-4, 4e-4, 8e-4, 1.6e-3, 3.2e-3, 6.4e-3)  # seconds


@functools.cache
def _c_library() -> Any:
    library = ctypes.CDLL(None)
    library.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    return library


def _is_wanted() -> bool:
    return sys.platform == "linux" and os.environ.get("NUMPY_MADVISE_HUGEPAGE") != "0"


def advise(address: int, nbytes: int) -> bool:
    """Returns whether the advice was taken, which it is not until the whole block is mapped."""
    before = address % mmap.PAGESIZE
    return _is_wanted() and _c_library().madvise(address - before, before + nbytes, _HUGE_PAGES) == 0


def _next_address(nbytes: int) -> int:
    """A block that is freed at once leaves the place where the next one of its size will be."""
    return np.empty(nbytes, np.uint8).__array_interface__["data"][0]


def _advise_once_mapped(guess: list[int], nbytes: int) -> None:
    for pause in _PAUSES:
        time.sleep(pause)
        if guess and advise(guess[0], nbytes):
            return


def on_huge_pages(function: Callable[..., Any], nbytes: int) -> Callable[..., Any]:
    """`function`, which has XLA allocate one block of this size."""
    if nbytes < MAPPED_BYTES or not _is_wanted():
        return function

    @functools.wraps(function)
    def advised(*arguments: Any) -> Any:
        with contextlib.suppress(MemoryError, RuntimeError):  # XLA reports the first; the second is "no more threads"
            guess: list[int] = []
            threading.Thread(target=_advise_once_mapped, args=(guess, nbytes), daemon=True).start()
            guess.append(_next_address(nbytes))  # only now, as a new thread maps memory of its own
        return function(*arguments)

    return advised
