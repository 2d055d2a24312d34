"""Loops that threads share give the plain results, and the plain first exception."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import assert_matches

pytestmark = pytest.mark.engine("native")
SHARED = "threads share this loop"


def halvings(n):
    count = 0
    while n > 1:
        n, count = n / 2, count + 1
    return count


def by_rows(out, table, places):
    for i in range(len(out)):
        for j in range(out.shape[1]):
            out[i, j] += halvings(table[places[i, j]])


def by_columns(out, table, places):
    for j in range(out.shape[1]):
        for i in range(len(out)):
            out[i, j] = out[i - 1, j] + halvings(table[places[i, j]])


def with_a_buffer(out, table, places):
    for i in range(len(out)):
        row = np.zeros(300)
        for j in range(out.shape[1]):
            row[j] = row[j - 1] + halvings(table[places[i, j]])
        out[i] = row[: out.shape[1]]


def from_the_row_before(out, table, places):
    for i in range(1, len(out)):
        for j in range(out.shape[1]):
            out[i, j] = out[i - 1, j] + out[i, j - 1] % 3 + halvings(table[places[i, j]])


def at_places_from_the_data(out, table, places):
    for i in range(len(out)):
        for j in range(out.shape[1]):
            out[places[i, j], j] = halvings(table[i]) + out[i, j - 1] % 5


def arguments(*spoiled):
    rng = np.random.default_rng(0)
    places = rng.integers(0, 100, (100, 90))
    for row, index in spoiled:
        places[row, row // 2] = index
    return np.ones((100, 90)), rng.random(100) * 1e9, places


@pytest.mark.parametrize("function", [by_rows, by_columns, with_a_buffer])
def test_independent_trips_are_shared(function):
    calls = arguments(), arguments((30, 500), (70, 600)), arguments((99, -700)), arguments((0, 100))
    compiled = assert_matches(function, *calls)
    assert SHARED in compiled.explain(*calls[0])
    with pytest.raises(IndexError, match="500"):
        compiled(*calls[1])


@pytest.mark.parametrize("function", [from_the_row_before, at_places_from_the_data])
def test_other_trips_are_not(function):
    assert SHARED not in assert_matches(function, arguments()).explain(*arguments())


def test_a_later_trip_that_never_ends_does_not_hide_an_exception():
    out, table, places = arguments((1, 500))
    table[7], places[:40][places[:40] == 7] = np.inf, 8
    assert_matches(by_rows, (out, table, places))


def test_large_nests_from_several_threads_at_once():
    def f(a):
        b = np.sqrt(a[1:] * a[:-1])
        a[:, 1:] += a[:, :-1]
        return b.sum(0), b.max(1), b.sum(), np.float32(b).mean()

    a = np.random.default_rng(0).random((700, 900))
    compiled = assert_matches(f, (a,), (a.T.copy().T,), slack=10)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: compiled(a.copy())[2], range(40)))
    assert len(set(found)) == 1
