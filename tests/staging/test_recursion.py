"""Functions that call themselves on data."""

import sys

import numpy as np
import pytest
from oracle import assert_matches

import numhlo

pytestmark = pytest.mark.engine("native")
RNG = np.random.default_rng(0)


def sort_between(a, low, high):
    if high - low > 1:
        cut = low
        for k in range(low + 1, high):
            if a[k] < a[low]:
                cut += 1
                a[cut], a[k] = a[k], a[cut]
        a[low], a[cut] = a[cut], a[low]
        sort_between(a, low, cut)
        sort_between(a, cut + 1, high)


def root_of(parents, node):
    if parents[node] != node:
        parents[node] = root_of(parents, parents[node])
    return parents[node]


def is_even(n):
    return n == 0 or is_odd(n - 1)


def is_odd(n):
    return n != 0 and is_even(n - 1)


def simpson(a, b, tolerance):
    middle = (a + b) / 2
    coarse, fine = (np.sqrt(a) + np.sqrt(b)) / 2 * (b - a), np.sqrt(middle) * (b - a)
    if abs(coarse - fine) < tolerance:
        return (coarse + 2 * fine) / 3, 1
    (left, m), (right, n) = simpson(a, middle, tolerance / 2), simpson(middle, b, tolerance / 2)
    return left + right, m + n


def queens(n):
    solutions, taken = [], []

    def place(row):
        if row == n:
            solutions.append(taken[:])
        for column in range(n * (row < n)):
            if all(column != other and abs(column - other) != row - k for k, other in enumerate(taken)):
                taken.append(column)
                place(row + 1)
                taken.pop()

    place(0)
    return solutions


def ways(n, memo):
    if n not in memo:
        memo[n] = ways(n - 1, memo) + ways(n - 2, memo)
    return memo[n]


def merge_sort(items):
    if len(items) < 2:
        return items
    left, right, merged = merge_sort(items[: len(items) // 2]), merge_sort(items[len(items) // 2 :]), []
    while left and right:
        merged.append(left.pop(0) if left[0] <= right[0] else right.pop(0))
    return merged + left + right


def walk(point, depth):
    if depth <= 0 or point @ point > 9:
        return point * 1
    return walk(point + np.array([0.5, 0]), depth - 1) - 0.5 * walk(point[::-1] * 1.1, depth - 2)


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


CASES = [
    (sort_between, (RNG.random(300), 0, 300)),
    (sort_between, (RNG.random(300), 0, 400)),
    (root_of, (np.maximum(np.arange(200) - 1, 0), 199)),
    (is_even, (np.int64(301),)),
    (simpson, (0.0, 2.0, 1e-4)),
    (queens, (6,)),
    (ways, (np.int64(60), {0: 1, 1: 1})),
    (merge_sort, (RNG.random(90).tolist(),)),
    (walk, (np.array([0.1, 0.2]), np.int64(11))),
    (fibonacci, (22,)),
]


@pytest.mark.parametrize(("function", "args"), CASES, ids=lambda x: getattr(x, "__name__", ""))
def test_a_recursion_is_one_small_program(function, args):
    report = assert_matches(function, args).lower(*args).report()
    assert report.engine == "a native kernel" and not report.copies_in_loops


def test_the_limit_is_pythons():
    compiled, limit = numhlo.compile(is_even, strict=True), sys.getrecursionlimit()
    assert compiled(np.int64(limit // 2 * 2 - 200))
    assert sys.getrecursionlimit() == limit
    for function in (is_even, compiled):
        with pytest.raises(RecursionError):
            function(np.int64(limit + 10))
    sys.setrecursionlimit(10**7)
    try:
        assert compiled(np.int64(5 * 10**6))
    finally:
        sys.setrecursionlimit(limit)


def bump(counts, n):
    counts[0] += 1
    return counts[0] if n <= 0 else bump(counts + 1, n - 1) + counts[0]


def test_a_write_to_an_array_of_an_earlier_level_is_not_lost():
    with pytest.warns(numhlo.FallbackWarning):
        assert_matches(bump, (np.zeros(2), np.int64(70)), strict=False)
