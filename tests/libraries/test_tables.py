"""Data frames, series and memory maps as data."""

import numpy as np
import pytest
from scipy_checks import assert_gradient, assert_same

import numhlo

pd = pytest.importorskip("pandas")


def _table():
    return pd.DataFrame({"x": [1.0, 2, np.nan, 4], "n": [3, 1, 2, 5], "name": list("abcd")}, index=[7, 5, 3, 1])


def test_columns_are_read_anew_at_each_call():
    def summary(table):
        ratio = np.log(table.x) / table["n"]
        return ratio.to_numpy(), ratio.mean(), table.n.std(), len(table), table[["x", "n"]].values, table.n.iloc[-1]

    compiled = assert_same(summary, table := _table())
    table.loc[5, "x"] = 9.0
    table["n"] = [1.5, 1, 1, 1]
    np.testing.assert_allclose(compiled(table)[0], summary(table)[0])


def test_a_gradient_over_a_captured_table():
    table = _table().dropna()
    assert_gradient(lambda p: np.sum((p[0] * table["x"] + p[1] - table["n"]) ** 2), [1, 2])


@pytest.mark.parametrize("function", [lambda a, b: (a + b).to_numpy(), lambda a, b: a[5] + b[5]])
def test_what_depends_on_an_index_falls_back(function):
    a, b = _table().n, _table().n[::-1]
    with pytest.warns(numhlo.FallbackWarning):
        np.testing.assert_array_equal(numhlo.compile(function)(a, b), function(a, b))


def test_a_memory_map_is_an_array(tmp_path):
    def double(x):
        x[1:] *= 2
        return x.sum()

    mapped = np.memmap(tmp_path / "data", float, "w+", shape=4)
    mapped[:] = 1
    assert numhlo.compile(double, strict=True)(mapped) == 7
    mapped.flush()
    np.testing.assert_array_equal(np.fromfile(tmp_path / "data"), [1, 2, 2, 2])


def test_numpys_functions_take_columns_by_position():
    assert_same(lambda t: (np.where(t.n > 2, t.x, 0), np.column_stack([t.x, t.n]), np.std(t.x)), _table())


@pytest.mark.filterwarnings("ignore::numhlo.FallbackWarning")
@pytest.mark.parametrize("function", [lambda s: list(reversed(s)), lambda s: (s * np.float64(2)).to_numpy()])
def test_pandas_own_rules_hold(function):
    series = pd.Series(np.float32([1, 2, 3]), [2, 1, 0])
    np.testing.assert_array_equal(numhlo.compile(function)(series), function(series), strict=True)
