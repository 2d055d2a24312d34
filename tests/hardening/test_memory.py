"""Memory stays flat over many calls and many functions, and running out of it is an ordinary exception."""

import gc
import sys
import weakref

import numpy as np
import pytest
from processes import run_script

import numhlo

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
# Prints the growth from the end of the first fifth of the work on: resident bytes, Python's blocks, memory mappings.
MEASURE = """
    import gc, mmap, sys

    def size():
        gc.collect()
        with open("/proc/self/statm") as pages, open("/proc/self/maps") as mappings:
            resident = int(pages.read().split()[1]) * mmap.PAGESIZE
            return np.array([resident, sys.getallocatedblocks(), len(list(mappings))])

    def measure(work, count):
        for step in range(count):
            if step == count // 5:
                size()
                before = size()
            work(step)
        print(*size() - before)
"""
CALLS = """
    @numhlo.compile(strict=True)
    def update(x, index):
        x[index] += 1
        return x * 2, x.sum()

    talking = numhlo.compile(lambda x: numhlo.host_call(np.negative, x, x), strict=True)
    gradient, donating = numhlo.grad(lambda x: x @ x), numhlo.compile(lambda x: x + 1, donate="x")
    small, medium, large = np.zeros(4), np.zeros(600), np.zeros(40_000)
    device, own = numhlo.to_device(small), numhlo.to_device(small)

    def ten_calls(step):
        global own
        for x in (small, medium, device, large if step % 20 == 0 else device[1:]):
            update(x, np.int64(step % 3))
        talking(small), gradient(small), float((device * 2.0).sum())
        own = donating(own)
        try:
            update(device, np.int64(9))
        except IndexError:
            pass

    measure(ten_calls, int(sys.argv[1]) // 10)
"""
FUNCTIONS = """
    from numhlo.runtime.devices import putter

    def compile_and_drop(step):
        def function(x):
            return x * 2 + step

        shape = (1 + step % 50, 20 + step // 50)  # never the same twice, so that whatever is kept by shape shows
        assert (numhlo.compile(function, strict=True)(np.ones(shape)) == step + 2).all()
        putter.cache_clear()  # it has a limit, but one beyond this test's count

    measure(compile_and_drop, int(sys.argv[1]))
"""


@linux
@pytest.mark.parametrize("calls", [20_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_flat_over_many_calls(calls, tmp_path):
    resident, blocks, mappings = map(int, run_script(tmp_path / "calls.py", MEASURE + CALLS, calls).split())
    assert (resident < 4 << 20, blocks < 1000, mappings < 20) == (True,) * 3, (resident, blocks, mappings)


@linux
@pytest.mark.parametrize("functions", [150, pytest.param(2000, marks=pytest.mark.slow)])
def test_flat_over_many_functions(functions, tmp_path):
    printed = run_script(tmp_path / "functions.py", MEASURE + FUNCTIONS, functions)
    resident, blocks, mappings = map(int, printed.split())
    kept_by_llvm = functions * (10 << 10)  # llvmlite cannot remove a kernel's emptied library.
    assert (resident < (6 << 20) + kept_by_llvm, blocks < 5000, mappings < 30) == (True,) * 3, printed


@pytest.mark.parametrize("size", [3, 1000, 100_000])
def test_a_call_keeps_no_argument_alive(size):
    compiled = numhlo.compile(lambda x, y: x + y[::-1], strict=True)
    for _ in range(2):
        x, y = np.ones(size), numhlo.to_device(np.ones(size))
        references = weakref.ref(x), weakref.ref(y)
        compiled(x, y)
        del x, y
        gc.collect()
        assert all(reference() is None for reference in references)


def too_large(x, host):
    x += 1
    host += 1
    return np.full((2**23, 2**23), x[0])


def too_much_work(x, host):
    x += 1
    host += 1
    return np.sort(np.arange(2**30)[:, None] * np.arange(2**16) * x[0], axis=0)[5, 5]


def beyond_any_address(x, host):
    return np.full((2**40, 2**40), x[0])


def too_long_to_sort(x, host):
    return np.sort(np.arange(2**45) * x[0])[5]


@pytest.mark.parametrize("function", [too_large, too_much_work, beyond_any_address, too_long_to_sort])
@pytest.mark.parametrize("place", [np.array, numhlo.to_device], ids=["ndarray", "Array"])
def test_an_allocation_larger_than_memory(function, place):
    x, host = place(np.zeros(3)), np.zeros(3)
    with pytest.raises(MemoryError, match=r"\d\.? [TPE]iB"):
        numhlo.compile(function, strict=True)(x, host)
    assert x.tolist() == host.tolist() == [0, 0, 0]


def test_an_eager_allocation_larger_than_memory():
    column = numhlo.to_device(np.zeros((2**22, 1), np.float32))
    with pytest.raises(MemoryError, match="64 TiB"):
        np.asarray(column * column.T)
    with pytest.raises(MemoryError, match="TiB"):
        numhlo.to_device(np.broadcast_to(0.0, (2**23, 2**23)))
