"""Corners where a tracer is easily wrong without knowing it."""

import types

import numpy as np
import pytest
from oracle import assert_close, assert_matches

import numhlo

ROWS = [(np.array(row),) for row in ([3.0, -1, 4, 1], [-2.0, -7, 9, -8], [0.0, 2, 0, 2])]


def counts_before_failing(x):
    count = np.zeros((), np.int64)
    holder = types.SimpleNamespace(trips=0)
    try:
        for i in range(40):
            count += 1
            holder.trips += 1
            x[i // 3 + int(x[2])] += 0
    except IndexError:
        pass
    return count, holder.trips


def advances_an_iterator(x):
    items, total = iter(x), 0.0
    first = next(items)
    while total < 3:
        total += abs(next(items, 5.0))
    return first, total, next(items, None)


def joins_many_rows(x):
    rows, pairs = [], []
    for step in range(300):
        rows.append(np.outer(x[:2], x) * step)
        pairs.append((step, x[0] * step))
    return np.concatenate(rows), np.vstack(rows), np.hstack(rows), np.stack(rows, axis=-1), pairs[-1], len(pairs)


def appends_in_nested_loops(x):
    found = [0.5]
    for i in range(40):
        for j in range(i):
            if x[j % 4] * i > 70:
                found.append(x[j % 4] + i)
    return np.array(found), max(found)


def appends_the_same_array(x):
    seen = []
    for _ in range(33):
        x += 1
        seen.append(x)
    return seen[0], seen[-1]


def changes_what_it_appended(x):
    seen = []
    for step in range(40):
        row = x * step
        seen.append(row)
        row[0] = -1
    return np.array(seen)


def writes_to_a_row_chosen_in_a_loop(x):
    table, chosen = np.outer(x, x), None
    for row in table:
        if row.sum() > 0:
            chosen = row
    if chosen is not None:
        chosen *= 2
    return table, chosen


def keeps_a_view_of_an_array_made_in_a_loop(x):
    whole, tail = x.copy(), None
    for value in x:
        if value > 0:
            whole = whole + value
        if value != 1:
            tail = whole[::-1][:2]
        tail[0] += 1
    return whole, tail


def shares_an_object_made_in_a_branch(x):
    if x[0] > 0:
        a = b = {"value": x * 2}
    else:
        a, b = {"value": x}, {"value": x}
    a["value"] = a["value"] + 1
    return b


def makes_a_closure_in_a_branch(x):
    if x[0] > 0:
        offset = x[1] * 2

        def f(v, scale=x[2] + 1):
            return v * scale + offset
    else:
        f = np.tanh
    return f(x)


def returns_from_finally_and_loops(x):
    for value in x:
        try:
            if value < 0:
                continue
            if value > 5:
                return "large"
            if value == 0:
                raise AssertionError(f"zero at {x.argmin()}")
        except AssertionError as error:
            return error.args
        finally:
            x[0] += 100
    return None


def reraises(x):
    try:
        try:
            x[int(x[2])] = 1
        except LookupError:
            x[0] = 50
            raise
    except IndexError:
        x[1] = 60


def mixes_number_types(x):
    values = [max(0, value) for value in np.concatenate([x, x, x])]
    return np.array([*values, x[0]]), values[1], sum(values)


def uses_python_arithmetic(x):
    n, r = int(x[1]), float(x[0])
    return n // 2, n % 3, -n >> 1, n**2, 2 ** abs(n), divmod(r, 2.5), round(r / 4), n / 2, r // n, 1 / r


def leaves_by_a_one_trip_loop(x):
    for value in x[:1]:
        if value > 0:
            break
    else:
        value = None
    while False:
        value = 0
    return value


FUNCTIONS = [f for f in list(globals().values()) if getattr(f, "__module__", "") == __name__]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_matches_python(function):
    assert_matches(function, *ROWS)


def test_an_unused_division_still_raises():
    def f(x, step):
        _ = 1 / step
        return x

    assert_matches(f, (np.ones(1), 2.0), (np.ones(1), 0.0), (np.ones(1), 3.0))


def test_a_callers_list_keeps_what_was_appended_before_an_error():
    def f(x, history, trips):
        for i in range(trips):
            history.append(x[i] * 2)

    assert (
        assert_matches(f, *((np.arange(70.0), [1] * n, n) for n in (40, 50, 60, 63, 90))).cache_info().compilations < 4
    )


def test_a_list_that_outgrows_its_room():
    def f(x):
        seen = []
        while x[0] > 0:
            x[0] -= 1
            seen.append(x[0])
        return np.sum(seen), len(seen)

    assert_matches(f, (np.array([5.0]),), (np.array([9000.0]),), (np.array([0.0]),))


def test_every_fresh_result_stays_on_the_device():
    def f(x):
        return np.float64(2), np.ones(2), [x.sum() * k for k in range(50)], 1.5

    results = numhlo.compile(f, strict=True)(numhlo.to_device(np.ones(2)))
    assert all(type(each) is numhlo.Array for each in (*results[:2], *results[2]))
    assert_close(f(np.ones(2)), numhlo.to_numpy(results))


def test_a_converted_view_from_a_branch_is_never_stale():
    def f(z, writes):
        part = z.real if z[0].real > 0 else z.imag
        if writes:
            z *= 2
        return part.sum()

    assert_matches(f, (np.array([1 + 2j]), False), (np.array([-1 + 2j]), False))
    with pytest.warns(numhlo.FallbackWarning):
        assert_matches(f, (np.array([1 + 2j]), True), strict=False)
