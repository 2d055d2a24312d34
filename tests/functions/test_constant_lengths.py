"""Padding never reaches a value, even where a run-time length happens to be a constant."""

import copy

import catalog
import numpy as np
import pytest
from oracle import assert_matches, outcome

from numhlo.functions.ufuncs import RULES
from numhlo.ir import ops
from numhlo.tracer import table
from numhlo.tracer.values import new_array

# These cases ask what padding leaves open, so they are refused.
REFUSED = {"ndarray.shape", "ndarray.flags", "spread"}


def takes_padding(case):
    is_refused = REFUSED & {case.name, getattr(case.call, "__name__", None)}
    if case.function in RULES and case.function not in (np.add, np.power, np.divmod):  # they share one mechanism
        return False
    return any(case.shapes) and getattr(table.lookup(case.function), "padded", True) and not is_refused


CASES = list(filter(takes_padding, catalog.load()))
PER_PROGRAM = 12


def with_padding(x):
    return x.copy()


def _padded_with_junk(x):
    junk = ops.constant(np.array(77).astype(x.dtype))
    lengths = tuple(None if 0 < axis < x.ndim - 1 else ops.as_index(size) for axis, size in enumerate(x.bounds))
    return new_array(ops.pad(x.value, [0] * x.ndim, [2 * (n is not None) for n in lengths], fill=junk), lengths)


def copied(result):
    if isinstance(result, (tuple, list)):
        return [copied(item) for item in result]
    return result.copy() if isinstance(result, np.ndarray) else result


def each(calls):
    return [copied(function(*[with_padding(x) for x in arguments])) for function, arguments in calls]


@pytest.mark.parametrize("first", range(0, len(CASES), PER_PROGRAM), ids=lambda first: CASES[first].name)
def test_functions_ignore_the_padding(first, monkeypatch):
    monkeypatch.setitem(table.TABLE, with_padding, table.Entry(_padded_with_junk, padded=True))
    cases = CASES[first : first + PER_PROGRAM]
    calls = [(c.call, c.arguments(np.float64 if np.float64 in c.dtypes else c.dtypes[0])) for c in cases]
    calls = [(call, arguments) for call, arguments in calls if "raised" not in outcome(call, copy.deepcopy(arguments))]
    assert_matches(each, lambda: (calls,), slack=max(case.slack for case in cases))


def test_set_functions_of_constants():
    def f(a, b, x):
        few = np.unique([1, 1, 2])
        joined = np.concatenate([few, x, few]), np.append(few, x), np.insert(few, 1, x), np.diff(few, append=x)
        return np.intersect1d(a, b, return_indices=True), np.setxor1d(a, b), np.union1d(a, b), joined

    assert_matches(f, ([1, 3, 4, 3], [3, 1, 2, 1], np.array([7, 8])))
