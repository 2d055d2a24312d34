"""Stores a program's writes in an ndarray, and leaves alone the elements that others may have written meanwhile."""

import sys

import numpy as np

from numhlo.runtime.memory import Result

_BLOCK = 1 << 15  # elements that are compared at once, so that the mask stays in the cache


def snapshot(array: np.ndarray) -> np.ndarray:
    """What the program reads: a copy if another thread or process may write to the array, and else the array."""
    base = array
    while isinstance(base.base, np.ndarray):
        base = base.base
    is_private = base.flags.owndata or isinstance(base.base, Result)
    return array if is_private and len(sys._current_frames()) == 1 else array.copy()


def store(array: np.ndarray, before: np.ndarray, after: np.ndarray) -> None:
    """`before` is the array's `snapshot`."""
    if before is array:
        array[...] = after
    elif array.dtype.kind == "c":
        store(array.real, before.real, after.real)
        store(array.imag, before.imag, after.imag)
    else:
        _store_changes(array, before, after.astype(before.dtype, copy=False))


def _store_changes(array: np.ndarray, before: np.ndarray, after: np.ndarray) -> None:
    """Bits are compared, as a NaN differs from itself and the two zeros do not."""
    target, old, new = (x.view(f"u{array.itemsize}") for x in (array, before, after))
    rows = max(_BLOCK * len(array) // array.size, 1) if array.size > _BLOCK else 0
    for block in [slice(start, start + rows) for start in range(0, len(array), rows)] if rows else [...]:
        changed = new[block] != old[block]
        if changed.all():
            target[block] = new[block]
        elif changed.any():
            np.copyto(target[block], new[block], where=changed)
