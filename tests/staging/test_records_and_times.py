"""Structured arrays, dates and durations."""

import operator

import numpy as np
import pytest

import numhlo

RNG = np.random.default_rng(0)
DAYS = np.append(RNG.integers(-200_000, 200_000, 400).astype("M8[D]"), np.array(["NaT", "2024-02-29", "1970"], "M8[D]"))
SPANS = np.append(RNG.integers(-9000, 9000, 400).astype("m8[s]"), np.array(["NaT", 0, -7], "m8[s]"))[::-1].copy()
ROW = np.dtype([("when", "M8[s]"), ("size", "f4"), ("flag", "?"), ("place", "i2", (2,))])


def assert_same(function, *args):
    """The text shows dtypes, units and NaT."""
    outcomes = []
    for each in (function, numhlo.compile(function, strict=True)):
        given = [x.copy() for x in args]
        with np.errstate(all="ignore"), np.printoptions(threshold=10**6):
            outcomes.append(repr((each(*given), given)))
    assert outcomes[0] == outcomes[1]


OF_TIMES = [
    lambda t, d: (t + d, t - d, d + t, t - t[::-1], d - 3, -d, abs(d)),
    lambda t, d: [f(t, t[::-1] + d) for f in (operator.lt, operator.ge, operator.eq, operator.ne)],
    lambda t, d: (d * 3, 2.5 * d, d * np.nan, d / 7, d / 0.3, d / 0),
    lambda t, d: (d / d[::-1], (d // np.timedelta64(1, "m")).tolist()[:9], d % d[::-1], d / np.timedelta64(2, "h")),
    lambda t, d: [t.astype(unit) for unit in ("M8[M]", "M8[Y]", "M8[W]", "M8[ms]", "M8[3D]", "i8")],
    lambda t, d: (t.astype("M8[M]").astype("M8[h]"), t.astype("M8[Y]") + d, d.astype("m8[m]"), d.view("i8")),
    lambda t, d: (np.isnat(t), np.sort(t), np.argsort(d, kind="stable"), np.unique(d), np.diff(t)),
    lambda t, d: (t.min(), t.max(), t[:9].max(), t.argmax(), d.argmin(), d[3:].sum(), d.sum(), d[3:].mean()),
    lambda t, d: (np.where(d > np.timedelta64(0, "s"), t, np.datetime64("NaT", "D")), np.maximum(d, d[::-1])),
    lambda t, d: (np.searchsorted(np.sort(t), t[:5] + d[:5]), np.concatenate([t[:2], t[:2] + d[3]]), t[d < d[5]]),
    lambda t, d: (
        np.full(2, t[0]),
        np.zeros(2, "m8[h]"),
        np.array(["2020-01-05"], "M8[D]"),
        np.arange(3).astype("m8[D]"),
    ),
]


@pytest.mark.parametrize("function", OF_TIMES)
def test_arithmetic_on_times(function):
    assert_same(function, DAYS, SPANS)


def gaps(times, limit):
    last, longest, count = np.datetime64("NaT", "D"), np.timedelta64(0, "D"), 0
    for k, now in enumerate(times):
        if np.isnat(now):
            times[k] = last
            continue
        if now - last > limit:
            longest, count = max(longest, now - last), count + 1
        last = now
    times += np.timedelta64(count, "D")
    return longest, last, times[1:3]


def test_times_in_a_loop():
    assert_same(gaps, DAYS, np.timedelta64(30, "h"))


def rows():
    made = np.zeros(40, ROW)
    made["when"], made["size"], made["place"] = RNG.integers(0, 999, 40), RNG.random(40), RNG.integers(0, 9, (40, 2))
    return made


def marks(table):
    total = 0.0
    for k in range(1, len(table)):
        row = table[k]
        if row["when"] < table[k - 1]["when"]:
            row["flag"] = True
            row["place"][1] += 1
            total += table["size"][k]
    table[0] = table[5]
    table[1] = np.datetime64("2001-02-03"), 2, False, (3, 4)
    return total, table[table["flag"]], table[2]


def fresh(table):
    made = np.zeros(len(table), [("key", "i8"), ("value", "f8")])
    for k, row in enumerate(table):
        made[k] = row["place"][0], row["size"]
    key, value = made[3]
    return np.sort(made, order="key"), key, value, made.shape, np.concatenate([made[:1], made[-1:]])


def by_attribute(table):
    for row in table:
        row.flag = row.place[0] > 4
    return table.flag.sum(), table[:2]


def collected(table):
    table[np.asarray(table["place"][0, 0])]["size"] = 5
    made = np.array(
        [(k, row["size"]) for k, row in enumerate(table) if row["size"] > 0.5], [("k", "i4"), ("size", "f8")]
    )
    made.sort(order="size")
    return made


@pytest.mark.parametrize("function", [marks, fresh, collected])
def test_structured_arrays(function):
    assert_same(function, rows())


def test_record_arrays():
    assert_same(by_attribute, rows().view(np.recarray))


def test_a_returned_part_is_a_view():
    table = rows()
    part, row = numhlo.compile(lambda table: (table[4:20:3], table[7]), strict=True)(table)
    part["size"][0], row["flag"] = 8, True
    assert table["size"][4] == 8 and table["flag"][7]
