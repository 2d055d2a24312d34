"""Arrays next to pages that may not be touched, so that an access outside one ends the process."""

import ctypes
import mmap

import numpy as np

_protect = ctypes.CDLL(None).mprotect


def fenced(array, at_start=False):
    """A C-ordered copy that ends where such a page begins, or else begins where one ends."""
    inner = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, inner + 2 * mmap.PAGESIZE)
    made = np.ndarray(array.shape, array.dtype, memory, mmap.PAGESIZE + (0 if at_start else inner - array.nbytes))
    made[...] = array
    first = np.frombuffer(memory, np.uint8).ctypes.data
    for page in (first, first + mmap.PAGESIZE + inner):
        assert _protect(ctypes.c_void_p(page), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return made


def laid_out(array, kind):
    """An equal array in one of six layouts, each against a fence."""
    if kind < 2:
        return fenced(array, at_start=bool(kind))
    if kind == 2:
        return fenced(array.T).T
    if kind == 3:
        return np.flip(fenced(np.flip(array), at_start=True))
    wide = fenced(np.repeat(array, kind - 2, axis=-1))
    return wide[..., kind - 3 :: kind - 2]
