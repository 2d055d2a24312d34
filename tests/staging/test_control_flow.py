"""Branches, loops and early exits on run-time values. Each function is tried on inputs that take different paths."""

import itertools
import math

import numpy as np
import pytest
from oracle import assert_matches

import numhlo

INPUTS = [(np.array(row),) for row in ([3.0, -1, 4, 1, -5, 9], [-2.0, -7, -1, -8, -2, -8], [0.5, 0.25, 0, 2, 6, 1])]


def branches_of_different_types(x):
    if x[0] > 1:
        y = x[:3] * 2
    elif x[0] > 0:
        y = None
    else:
        y = (x.sum(), "negative")
    return y


def short_circuits(x):
    return x[0] > 0 and x[1], x[2] > 0 or x[3] > 0, not x[4] > 0, -1 < x[0] < x[2] <= 4, 1 if x[5] > 2 else 2.5


def early_return_from_nested_loops(x):
    for i in range(6):
        for j in range(i):
            if x[i] + x[j] < -8.5:
                return i, j
            x[j] += 0.125
    return None


def loop_else_and_continue(x):
    total = 0
    for value in x:
        if value < 0:
            continue
        if value > 8:
            break
        total += value
    else:
        total = -total
    return total


def while_with_effect_in_test(x):
    count = 0
    while (size := np.abs(x).max()) > 0.7:
        x *= 0.5
        count += 1
    return count, size


def while_true(x):
    guess = np.ones_like(x)
    while True:
        better = 0.5 * (guess + np.abs(x) / guess)
        if np.abs(better - guess).max() < 1e-3:
            return better
        guess = better


def starts_as_none(x):
    best, where = None, -1
    for i in range(5):
        pair = x[i : i + 2]
        if best is None or pair.sum() > best.sum():
            best, where = pair, i
    best[0] = 100
    return best, where


def starts_as_infinity(x):
    smallest = math.inf
    for value in x:
        if 0 < value < smallest:
            smallest = value
    return smallest


def previous_and_current(x):
    current = x + 1
    for step in range(7):
        previous = current
        if step == int(x[0]):
            break
        current = current * 0.5
    previous += 1
    return previous, current


def rotates_three_buffers(x):
    a, b, c = x, x * 2, np.zeros(6)
    for _ in range(int(abs(x[0])) + 40):
        c[1:] = 0.5 * (a[:-1] + b[1:])
        a, b, c = b, c, a
    return a, b, c


def swaps_until_done(x):
    a, b = x, np.zeros(6)
    while a.max() > 0.3:
        b[:] = a / 3
        a, b = b, a
    return a


def carries_containers(x):
    state = {"position": x[:2], "history": [0.0, 0.0]}
    for value in x:
        state = {"position": state["position"] + value, "history": [state["history"][1], value]}
    return state


def iterators(x):
    total = 0.0
    for i, (a, b) in enumerate(zip(x, reversed(x[1:]), strict=False), 2):
        total += i * a * b
    for i, j in itertools.product(range(3), range(1, 6, 2)):
        total += x[i] * x[j] * (i + 1)
    for i, j in np.ndindex(2, 3):
        x[3 * i + j] += i - j
    for i in range(5, int(x[2]), -2):
        total -= i
    return total


def comprehensions(x):
    positive = sum(value for value in x if value > 0)
    found = any(value > 5 for value in x), all(value < 0 for value in x)
    table = {name: x[i] for i, name in enumerate("abc")}
    return positive, found, table, [v * w for v in x[:2] for w in (1, 2)], max(x), min(range(6), key=lambda i: x[i])


def closures(x):
    count = 0

    def bump(amount, *, times=2):
        nonlocal count
        if amount > 0:
            count += times
        return count

    return [bump(value) for value in x], (lambda k=3: count * k)()


def matches(x):
    match int(x[0]), x[1] > 0:
        case (3, _):
            return "three"
        case (n, False) if n < 0:
            return n
        case (0 | 1, *rest):
            return rest
    return None


def catches(x):
    hits = 0
    for i in range(6):
        try:
            x[i] += 1
            hits += 10 // int(x[int(x[i])])
        except IndexError:
            x[i] = 0
        except ZeroDivisionError as error:
            hits = -len(error.args)
        else:
            hits += 100
        finally:
            hits += 1000
    return hits


def raises_through_finally(x):
    try:
        if x[0] < 0:
            raise KeyError(x[0])
        x[1] = 7
    finally:
        x[2] = 8
    x[3] = 9


class Counting:
    def __init__(self):
        self.entered, self.seen = 0, None

    def __enter__(self):
        self.entered += 1
        return self

    def __exit__(self, kind, error, traceback):
        self.seen = kind
        return kind is IndexError


def context_managers(x):
    with Counting() as manager, np.errstate(divide="ignore"):
        x[int(x[5])] = 1 / x[2]
    return manager.entered, manager.seen


def unbound_after_branch(x):
    if x[0] > 0:
        y = 1
    return y


def triangular(x):
    square = np.outer(x, x) + 9 * np.eye(6)
    for i in range(6):
        for j in range(i):
            square[i, j] -= square[i, :j] @ square[:j, j] / 50
        weights = np.exp(square[i, : i + 1] - square[i, : i + 1].max())
        x[i] = (weights / weights.sum()) @ x[: i + 1] + square[i + 1 :, i].sum()
    return square


def shapes_that_double(x):
    for level in range(3):
        x = np.concatenate([x, x[: 2**level]])
    size = 1
    while size < len(x):
        size *= 2
    return x, np.zeros(size)


def indexes_a_list(x):
    names, scales = ["low", "middle", "high"], [0.5, 1.5, 2.5]
    position = int(x[0] > 0) + int(x[0] > 1)
    scales[position] += 1
    return names[position], scales, x[2] in (4, 5), (x[0], 1) < (0.5, 2)


def appends_in_a_long_loop(x):
    path, sizes, pairs = [x], [], []
    for step in range(50):
        path.append(path[-1] * 0.9 + 0.1)
        if path[-1].sum() > 5.5:
            sizes.append(float(path[-1][0]))
        pairs.append([step, x[step % 6]])
    return np.stack(path), sizes, len(sizes), np.array(pairs), np.mean(sizes) if sizes else 0.0


def appends_in_a_while_loop(x):
    history, value = [], np.abs(x).sum() * 200
    while value > 1:
        value -= 1.25
        history.append(value)
    return np.array(history), sum(history), history[-2]


def comprehension_of_many(x):
    rows = [x * k for k in range(40)]
    grid = [[0] * 2 for _ in range(40)]
    grid[3][1] = x[0]
    return np.array(rows).sum(axis=0), grid[3]


FUNCTIONS = [f for f in list(globals().values()) if getattr(f, "__module__", "") == __name__ and f is not Counting]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_matches_python(function):
    assert assert_matches(function, *INPUTS).cache_info().compilations <= 2


def _relax(x, trips):
    total = 0
    for _ in range(trips):
        x[1:] = 0.5 * (x[1:] + x[:-1])
        total += x[-1]
    return total


def test_graph_does_not_grow_with_the_trip_count():
    graphs = [numhlo.compile(_relax).lower(np.ones(8), trips).graph for trips in (100, 1_000_000)]
    assert len(list(graphs[0].walk())) == len(list(graphs[1].walk())) < 50


def test_a_counter_needs_no_overflow_check():
    assert "i32" not in str(numhlo.compile(lambda x: sum(1 for value in x if value > 0)).lower(np.ones(99)).graph)


def test_swapped_buffers_need_no_selects():
    def f(u, v):
        for _ in range(100):
            v[1:] = u[:-1] + 1
            u, v = v, u

    assert "select" not in str(assert_matches(f, (np.ones(9), np.zeros(9))).lower(np.ones(9), np.zeros(9)).graph)


def test_a_loop_too_long_to_unroll_is_refused_quickly():
    def f(x):
        for size in range(1_000_000):
            x = np.tile(x, size)
        return x

    with pytest.raises(numhlo.TraceError, match="must be known when compiling"):
        numhlo.compile(f, strict=True)(np.ones(2))


def test_what_only_a_while_test_reads_is_not_carried():
    def f(x):
        change = 1
        while change > 1e-3:
            x[:] = np.sin(x) / 2
            change = x.max()

    assert str(assert_matches(f, (np.ones(3),)).lower(np.ones(3)).graph).count("= sin") == 1


def test_a_range_whose_step_depends_on_the_data():
    def f(marks, steps):
        for step in steps:
            for i in range(2 * abs(step), len(marks) * (step > 0) - 1, step):
                marks[i] += len(range(i, 3, step))
            marks[0] += sum(k for k in reversed(range(-5, 9, step)))

    assert_matches(f, *((np.zeros(30), np.array(steps)) for steps in ([2, 3, -4], [-1, 40, 1], [5, 0, 1])))
