"""The catalog's functions through a file and back, which tries the reading of all that lowering can write."""

import copy

import catalog
import numpy as np
import pytest

import numhlo
from numhlo import trees

CASES = [
    pytest.param(case, id=case.name, marks=[pytest.mark.slow] * bool(n % 100)) for n, case in enumerate(catalog.load())
]


@pytest.mark.parametrize("case", CASES)
def test_a_loaded_function_agrees_with_the_compiled_one(case, tmp_path):
    def outcome(function):
        given = copy.deepcopy(arguments)
        return dict(trees.leaves((function(*given), given)))

    arguments = case.arguments(np.float64 if np.float64 in case.dtypes else case.dtypes[0])
    try:
        want = outcome(numhlo.compile(case.call, strict=True))
    except (ValueError, TypeError, IndexError):
        pytest.skip("NumPy rejects these arguments")
    numhlo.export(case.call, tmp_path / "f", *arguments)
    got = outcome(numhlo.load(tmp_path / "f"))
    assert list(got) == list(want)
    for path, leaf in want.items():
        assert type(got[path]) is type(leaf)
        if isinstance(leaf, (np.ndarray, np.inexact, float, complex)):
            np.testing.assert_allclose(got[path], leaf, rtol=1e-5 * case.slack, atol=1e-7, strict=True)
        else:
            assert got[path] == leaf
