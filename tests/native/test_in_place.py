"""Kernels work on the caller's memory, touch only what the plain code touches, and copy nothing in a loop."""

import ctypes
import itertools
import mmap
import operator
import tracemalloc

import numpy as np
import pytest
from fenced import fenced, laid_out
from oracle import assert_matches
from partial_writes import PARTIAL_WRITERS

import numhlo

pytestmark = pytest.mark.engine("native")
RNG = np.random.default_rng(0)


def shell_sort(a, k):
    gap = len(a) // 2
    while gap:
        for i in range(gap, len(a)):
            j = i
            while j >= gap and a[j - gap, k] > a[j, k]:
                a[j - gap, k], a[j, k] = a[j, k], a[j - gap, k]
                j -= gap
        gap //= 2


def nested_records(a, k):
    for t in range(len(a)):
        if a[t, 0] > 0:
            if a[t, 1] > a[k, 2]:
                a[k, 2], a[t, 3] = a[t, 1], t
            elif a[t, 2] < a[t - 1, 3]:
                a[t - 1, 3] += 1


def ragged_rows(a, k):
    for t in range(len(a)):
        a[t, : t % 7] -= a[t, k]
        a[t:, 5] *= 0.5


def alternate_columns(a, k):
    for t in range(1, len(a)):
        a[t, k::3] += a[t - 1, k::3]


def elimination(a, k):
    for t in range(8):
        a[t + 1 :] -= np.outer(a[t + 1 :, t], a[t]) / 50


def shifted_both_ways(a, k):
    for t in range(len(a)):
        a[t, 1:] = a[t, :-1] + k
        a[t, :-2] += a[t, 2:]


WRITERS = [shell_sort, nested_records, ragged_rows, alternate_columns, elimination, shifted_both_ways]


@pytest.mark.parametrize("kind", range(6))
@pytest.mark.parametrize("function", WRITERS)
def test_any_layout_and_no_copy(function, kind):
    a = RNG.normal(size=(40, 30))
    compiled = assert_matches(function, lambda: (laid_out(a, kind), 1), slack=100)
    report = compiled.lower(laid_out(a, kind), 1).report()
    assert (report.in_place, report.copies_in_loops) == (["a"], [])
    assert report.temporary_bytes < a.nbytes or function in (elimination, shifted_both_ways)


def test_one_kernel_serves_gaps_of_any_size():
    def double(a):
        for i in range(len(a)):
            a[i] += a[i - 1]

    compiled = assert_matches(double, *(lambda step=step: (np.arange(50.0 * step)[::step],) for step in (2, 3, 7)))
    assert compiled.cache_info().compilations == 1


def test_a_copy_that_is_needed_is_reported():
    def smooth(a, trips):
        for i in range(trips):
            old = a.copy()
            a[i] = 0
            for j in range(int(a[1])):
                a[j] += old[j - 1]

    compiled = assert_matches(smooth, (np.full(500, 3.0), 4))
    assert "copies an array of type f64[500] on each trip" in compiled.explain(np.ones(500), 4)


@pytest.mark.parametrize("index", [8, -9, 2**40, -(2**62), 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("at_start", [False, True])
@pytest.mark.parametrize("checks", [True, False])
def test_an_index_out_of_range_touches_nothing_outside(index, at_start, checks):
    def poke(a, places):
        for at in places:
            a[at] += a[places].sum() + a[at:].sum()
        a[places] = 1

    a, places = fenced(np.ones(8), at_start), np.array([1, index, 2])
    if checks:
        assert_matches(poke, lambda: (fenced(np.ones(8), at_start), places))
    else:
        numhlo.compile(poke, strict=True, checks=False)(a, places)
        assert a[1] == 1


@pytest.mark.parametrize("function", PARTIAL_WRITERS)
def test_what_the_plain_code_leaves_alone_is_never_stored(function):
    """Another process may be writing there. Here the second row is read-only, so a store would end the process."""

    def arguments():
        x = fenced(np.zeros((4, mmap.PAGESIZE // 8)))
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(x[1].ctypes.data), ctypes.c_size_t(mmap.PAGESIZE), mmap.PROT_READ)
        return x, np.int64(0)

    assert_matches(function, arguments)


def test_whole_array_work_needs_no_copy():
    def rescale(a, scales):
        a *= scales[:, None]
        a += 1
        return a.sum()

    args = RNG.random((1000, 1000)), RNG.random(1000)
    compiled = assert_matches(rescale, args)
    tracemalloc.start()
    compiled(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < args[0].nbytes / 20


@pytest.mark.parametrize("size", [10, 20_000])
@pytest.mark.parametrize("trips", [80, 5000])
@pytest.mark.parametrize("dtype", ["f8", "c8", "i1"])
def test_an_abandoned_run_leaves_no_write_behind(size, trips, dtype):
    """The int outgrows 64 bits after some writes, so Python makes the call again from the start."""

    def tally(a, places):
        power = 1
        for t in range(len(places)):
            a[places[t]] += 1
            a[: t % 3] += 2
            if t > len(places) - 70:
                power *= 2
        return power

    with pytest.warns(numhlo.FallbackWarning):
        assert_matches(tally, (np.zeros(size * 8, dtype), RNG.integers(0, size, trips)), strict=False)


@pytest.mark.parametrize("operation", [operator.add, operator.sub, operator.mul])
def test_python_ints_overflow_exactly_where_64_bits_end(operation):
    def last(pairs):
        found = 0
        for k in range(len(pairs)):
            found ^= operation(int(pairs[k, 0]), int(pairs[k, 1]))
        return found

    compiled, edges = (
        numhlo.compile(last, strict=True),
        [-(2**63), -(2**62), -(2**32), -1, 0, 2, 2**31, 2**62, 2**63 - 1],
    )
    for a, b in itertools.product(edges, edges):
        pairs = np.array([[a, b]] * 41)
        if -(2**63) <= operation(a, b) < 2**63:
            assert compiled(pairs) == operation(a, b)
        else:
            with pytest.raises(OverflowError):
                compiled(pairs)
    assert "with.overflow" in compiled.lower(pairs).llvm_ir


def test_a_float_that_becomes_numpys_is_carried_once():
    def lowest(x):
        best = np.inf
        for value in x:
            if value < best:
                best = value
        return best

    compiled = assert_matches(lowest, (RNG.random(99),), (np.full(99, np.nan),))
    assert str(compiled.lower(np.ones(99)).graph).count(" = lt ") == 2  # The other tests the counter.
