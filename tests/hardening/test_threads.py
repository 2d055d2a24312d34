"""Many threads at once, on shared functions and shared arrays."""

import queue
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import numhlo
from numhlo.arrays import sharing
from numhlo.tracer.quiet import without_warnings

THREADS = 8


def on_threads(work):
    interval, start = sys.getswitchinterval(), threading.Barrier(THREADS)
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(lambda thread: (start.wait(), work(thread))[1], range(THREADS)))
    finally:
        sys.setswitchinterval(interval)
        assert not sharing.USES


def affine(x, scale):
    return x * scale + 1


def add_at(target, index):
    target[index] += 1


def transfer(source, target):
    source -= 1
    target += 1


def total(a, b):
    return (a + b).max()


def cube(x):
    return (x**3).sum()


def through_python(x):
    return numhlo.host_call(np.negative, x, x) * 2


@pytest.mark.parametrize("calls", [2400, pytest.param(100_000, marks=pytest.mark.slow)])
def test_mixed_calls_get_right_results(calls):
    compiled = {f: numhlo.compile(f, strict=True) for f in (affine, add_at, transfer, total, through_python)}
    gradient, donating = numhlo.grad(cube), numhlo.compile(affine, donate="x")
    on_host = np.zeros(THREADS)
    on_device, left, right = numhlo.to_device((on_host, np.zeros(2000), np.zeros(2000)))
    rounds = calls // THREADS // 10

    def work(thread):
        own = numhlo.to_device(np.zeros(4))
        for step in range(rounds):
            x = np.full((3, 3, 700, 40_000)[(thread + step) % 4], thread + step / 8)
            assert (compiled[affine](x, 2.0) == 2 * x + 1).all()
            assert (gradient(x[:3]) == 3 * x[:3] ** 2).all()
            assert (compiled[through_python](x[:3]) == -2 * x[:3]).all()
            compiled[add_at](on_host, np.int64(thread))
            compiled[add_at](on_device, np.int64(thread))
            with pytest.raises(IndexError):
                compiled[add_at](on_device, np.int64(THREADS))
            compiled[transfer](*(left, right)[:: 1 if thread % 4 else -1])
            assert compiled[total](left, right) == 0
            own = donating(own, 1.0)
            assert np.asarray(numhlo.wait(on_device) + 0)[thread] == np.asarray(on_device)[thread] == step + 1
        return own.tolist()

    assert on_threads(work) == [[rounds] * 4] * THREADS
    assert on_host.tolist() == on_device.tolist() == [rounds] * THREADS
    assert set(right.tolist()) == {rounds * 4}
    assert compiled[affine].cache_info() == (rounds * THREADS, 3, 0)


def test_calls_on_other_arrays_do_not_wait():
    meeting = threading.Barrier(THREADS)

    def meet():
        meeting.wait(timeout=120)

    @numhlo.compile(strict=True)
    def work(part, shared):
        numhlo.host_call(meet, None)
        part += shared[0]

    whole, shared = np.zeros((THREADS, 5)), np.ones(2)
    on_threads(lambda thread: work(whole[thread], shared))
    assert (whole == 1).all()


@pytest.mark.parametrize("on_another_thread", [False, True])
def test_a_callback_cannot_wait_for_its_own_call(on_another_thread):
    x = numhlo.to_device(np.zeros(3))
    hidden = queue.SimpleQueue()  # sharing that the source shows is refused before the run
    hidden.put(x)

    def peek():
        np.asarray(hidden.get())

    @numhlo.compile(strict=True)
    def work(x):
        x += 1
        numhlo.host_call(peek, None)

    with pytest.raises(numhlo.NumhloError, match="still running"), ThreadPoolExecutor(1) as pool:
        pool.submit(work, x).result() if on_another_thread else work(x)
    assert x.tolist() == [1, 1, 1]


def test_tracing_hides_only_its_own_threads_warnings():
    with warnings.catch_warnings(record=True, action="always") as caught:
        filters = list(warnings.filters)
        with without_warnings(), ThreadPoolExecutor(1) as pool:
            warnings.warn("hidden", stacklevel=1)
            pool.submit(warnings.warn, "shown").result()
        assert warnings.filters == filters
    assert [str(each.message) for each in caught] == ["shown"]
