import mmap
import sys
import threading

import numpy as np
import pytest
from oracle import assert_matches

from numhlo.runtime import huge_pages


def flags_at(address):
    """What Linux says of the mapping that holds an address."""
    with open("/proc/self/smaps") as lines:
        for first, *rest in map(str.split, lines):
            if not first.endswith(":"):
                start, end = (int(side, 16) for side in first.split("-"))
            elif first == "VmFlags:" and start <= address < end:
                return rest
    return []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux takes the advice")
def test_the_block_that_appears_at_the_guess_is_advised(monkeypatch):
    block = mmap.mmap(-1, huge_pages.MAPPED_BYTES, mmap.MAP_PRIVATE)
    address = np.frombuffer(block, np.uint8).ctypes.data
    try:
        mmap.mmap(-1, mmap.PAGESIZE).madvise(mmap.MADV_HUGEPAGE)
    except OSError:
        pytest.skip("this kernel has no huge pages")
    monkeypatch.setattr(huge_pages, "_PAUSES", [1e-3] * 10_000)
    monkeypatch.setattr(huge_pages, "_next_address", lambda nbytes: address)
    before = set(threading.enumerate())
    assert huge_pages.on_huge_pages(abs, len(block))(-3) == 3
    for thread in set(threading.enumerate()) - before:
        thread.join()
    assert "hg" in flags_at(address)


def test_large_temporaries_and_results():
    def f(a):
        b = a[::-1] + 1
        for _ in range(2):
            b = np.roll(b, 1) + b
        return b[::-1]

    assert_matches(f, (np.arange(4_300_000),))


@pytest.mark.parametrize("dtype", ["bool", "uint16", "float16", "complex64"])
def test_a_new_buffer_of_any_dtype_takes_a_result(dtype, monkeypatch):
    monkeypatch.setattr(huge_pages, "MAPPED_BYTES", 0)
    assert_matches(lambda a: a[::-1].copy(), ((np.arange(300_007) % 3).astype(dtype),))
