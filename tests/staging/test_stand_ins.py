"""The interpreter's own values must never show through in what a function does."""

import contextlib
import enum
import itertools
import random
import sys
import types
import typing

import numpy as np
import pytest
import tqdm
from oracle import assert_matches

import numhlo
from numhlo import thresholds

CALLS = (np.ones(3),), (np.full(3, 3.0),)
DISTINCT = tuple(range(thresholds.BRANCH_DEPTH + 1))


class Level(enum.IntEnum):
    LOW = 0
    HIGH = 1


class Swallow:
    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        return traceback is not None


class Point(typing.NamedTuple):
    x: float
    tags: list = [1]  # noqa: RUF012


def gets_a_traceback(x):
    with Swallow(), contextlib.nullcontext(x) as same:
        same[5]
    return np.random.seed(0), sys.float_info.epsilon, len(Point(1.0).tags)


def closes_over_a_comprehension_in_a_branch(x):
    readers = [lambda: value for value in (x[0] * 2,)] if x[0] > 2 else [lambda: 1.0]  # noqa: B023
    return readers[0]()


def fails_half_of_a_pattern(x):
    first = 0
    match x[0], x[1]:
        case first, 3.0:
            pass
    return first


def deletes_from_a_chosen_dictionary(x):
    a, b = {1: 2}, {1: 3}
    del (a if x[0] > 2 else b)[1]
    return a, b, str(slice(None if x[0] > 2 else 1))


def picks_members_of_an_enum(x):
    return [Level.LOW, Level.HIGH, Level.LOW, Level.LOW][int(x[0])], [Level.HIGH for _ in range(40)]


def indexes_a_list_by_a_float(x, position=1.0):
    return [1, 2, 3][position]


def searches_long_sequences(x):
    return int(x[0]) in range(2, 20_000), list(zip(itertools.count(), "ab")), [1, 2, 1].index(1, 1)


def hands_over_keyword_defaults(x):
    def scaled(values, *, factor=2):
        return values * factor

    return numhlo.host_call(scaled, x, x)


def shows_the_progress_of_a_generator(x):
    for total in tqdm.tqdm((x.sum() for _ in "abc"), disable=True):
        x += total


def drops_a_bad_format(x):
    _ = f"{x[0]:d}"
    x += 1


def unpacks_too_long_an_iterator(x):
    items = iter([1, 2, 3, 4, 5])
    with contextlib.suppress(ValueError):
        _, _ = items
    return list(items)


def calls_methods_of_a_known_scalar(x):
    known = np.full(5, 3.0)[2]
    return known.sum(), known.astype(int), known.clip(0, 1), known.item()


def stores_a_scalar_that_may_not_fit(x):
    return np.array([x[0] * 100], np.int8)


FUNCTIONS = [f for f in list(globals().values()) if isinstance(f, types.FunctionType) and f.__module__ == __name__]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_matches_python(function):
    assert_matches(function, *CALLS)


def advances_an_iterator_past_an_error(x):
    items = iter([1, 2, 3])
    with contextlib.suppress(IndexError):
        x[int(x[0])] = next(items) * x[int(x[1])] * next(items)
    return next(items)


def sorts_numbers_in_a_list(x):
    items = [x[0] * k for k in (5, 4, 3, 2, 1)] * 10
    for done in range(50):
        for j in range(49 - done):
            if items[j] > items[j + 1]:
                items[j], items[j + 1] = items[j + 1], items[j]


def fills_a_table_in_a_list(x):
    fewest = [0] + [float("inf")] * 60
    for amount in range(1, 61):
        for coin in x.astype(int):
            fewest[amount] = min(fewest[amount], fewest[amount - coin] + 1)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (advances_an_iterator_past_an_error, "This iterator"),
        (lambda x: [1, 2, 3][: None if x[0] > 2 else 1], "type of this index"),
        (lambda x: [2**63, 1, 2, -5][int(x[0])], "64 bits"),
        (lambda x: random.getrandbits(64), "64 bits"),
        (lambda x: DISTINCT.index(x[0] + 1), "nest more"),
    ],
)
def test_is_refused(function, reason):
    with pytest.raises(numhlo.TraceError, match=reason):
        numhlo.compile(function, strict=True)(np.ones(3))


def test_keys_and_sets_keep_their_types_and_identity():
    compiled = numhlo.compile(lambda table, members: (next(iter(table)), members), strict=True)
    for key in (1, 1.0):
        first, same = compiled({key: None}, members := {1, 2})
        assert type(first) is type(key)
        assert same is members


@pytest.mark.parametrize(
    "function", [sorts_numbers_in_a_list, fills_a_table_in_a_list, lambda x: sorted([2, 1], reverse=bool(x[0] < 2))]
)
def test_long_work_on_a_list_of_numbers(function):
    assert_matches(function, (np.ones(3),))
