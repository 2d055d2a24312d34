"""A call stores only the elements that the plain function writes, so what others write meanwhile survives."""

import contextlib
import mmap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import assert_matches
from partial_writes import (
    PARTIAL_WRITERS,
    even_rows,
    rows_in_a_loop,
)

import numhlo
from numhlo.runtime import executables

pytestmark = pytest.mark.engine("xla")


def overlapping_views(x, k):
    first, second = x
    first[k, :] = second[1, 0] + 1


@pytest.fixture
def meanwhile(monkeypatch):
    """Actions that run once a program has ended, before its writes are stored."""
    actions, build = [], executables.Executable.__init__

    def interleaved(self, *args, **kwargs):
        build(self, *args, **kwargs)
        run = self.run

        def run_and_act(*arguments):
            results = run(*arguments)
            while actions:
                actions.pop()()
            return results

        vars(run_and_act).update(vars(run))
        self.run = run_and_act

    monkeypatch.setattr(executables.Executable, "__init__", interleaved)
    return actions


def mapped(shape, dtype=float):
    return np.ndarray(shape, dtype, mmap.mmap(-1, int(np.prod(shape)) * np.dtype(dtype).itemsize))


def assert_row_survives(function, x, meanwhile, arguments=lambda x: x):
    want = x.copy()
    with contextlib.suppress(IndexError):
        function(arguments(want), np.int64(0))
    want[1] = -1
    meanwhile.append(lambda: x[1].fill(-1))
    with contextlib.suppress(IndexError):
        numhlo.compile(function, strict=True)(arguments(x), np.int64(0))
    np.testing.assert_allclose(x, want)


@pytest.mark.parametrize("shape", [(4, 3), (12, 9000)])
@pytest.mark.parametrize("function", PARTIAL_WRITERS)
def test_memory_that_processes_share(function, shape, meanwhile):
    assert_row_survives(function, mapped(shape), meanwhile)


@pytest.mark.parametrize("dtype", [">f8", "c8", "i1"])
def test_other_dtypes_and_strides(dtype, meanwhile):
    assert_row_survives(even_rows, mapped((9000, 12), dtype).T, meanwhile)


def test_arguments_that_overlap(meanwhile):
    assert_row_survives(overlapping_views, mapped((4, 3)), meanwhile, lambda x: (x[:3], x[1:]))


def test_private_memory_while_another_thread_lives(meanwhile):
    ended = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(ended.wait)
        try:
            assert_row_survives(rows_in_a_loop, np.zeros((6, 2000)), meanwhile)
        finally:
            ended.set()


def test_a_change_of_sign_alone_is_stored():
    def negate_first(x):
        x[:2] = -x[:2]

    x = mapped((3,))
    x[1] = np.nan
    numhlo.compile(negate_first)(x)
    assert np.signbit(x).tolist() == [True, True, False]


def restores_an_element(x, at):
    old = x[at, 3]
    x[at, 3] = old + 1e-3
    total = (x * x).sum()
    x[at, 3] = old
    return total


def restores_a_row(x, at):
    kept = x[0].copy()
    x[:2] = 7.0
    x[0] = kept


def swaps_back(x, at):
    x[0, 0], x[0, 1] = x[0, 1], x[0, 0]
    if x[5, 5] > at:
        x[0, 0], x[0, 1] = x[0, 1], x[0, 0]


@pytest.mark.parametrize("function", [restores_an_element, restores_a_row, swaps_back])
def test_a_write_that_restores_an_earlier_value_is_stored(function):
    x = np.arange(512.0 * 512).reshape(512, 512)
    assert_matches(function, (x, 1), (x, 2))
