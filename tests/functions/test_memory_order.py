"""Results lie in memory as NumPy's do. It shows in `ravel("K")`, in flags, and in whether a reshape is a view."""

import catalog
import numpy as np
import pytest
from oracle import assert_matches, outcome

import numhlo
from numhlo.tracer import strides as layouts
from numhlo.tracer import table
from numhlo.tracer.values import TracedArray

ARRANGEMENTS = {
    "rows": np.copy,
    "columns": lambda x: x.copy("F"),
    "rolled": lambda x: np.moveaxis(np.moveaxis(x, -1, 0).copy(), 0, -1) if x.ndim > 2 else x.copy(),
    "gaps": lambda x: np.repeat(x.T, 2, -1)[..., ::2].T if x.ndim else x.copy(),
}
LEFT_OUT = {"as_strided", "vectorize"}  # the first one's strides suit only C order
CASES = [case for case in catalog.load() if case.name not in LEFT_OUT]
CUBE = np.arange(24.0).reshape(2, 3, 4)


def described(shape, strides):
    """The order of the axes, and whether the array is contiguous."""
    strides = layouts.significant(shape, strides)
    return [axis for axis in layouts.memory_order(strides) if strides[axis]], layouts.is_dense(shape, strides)


def of_ndarray(x):
    return described(x.shape, tuple(stride // x.itemsize for stride in x.strides))


def arrays_in(value):
    if isinstance(value, (tuple, list)):
        return [x for item in value for x in arrays_in(item)]
    return [value] if isinstance(value, (np.ndarray, TracedArray)) else []


def note(result):
    """Ends a trace with the arrays that it made, which saves compiling them."""


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_tracked_order_is_numpys(case, monkeypatch):
    seen = []

    def stop(result):
        seen.append(arrays_in(result))
        raise numhlo.TraceError("That is enough.")

    monkeypatch.setitem(table.TABLE, note, table.Entry(stop, padded=True))
    dtype = np.float64 if np.float64 in case.dtypes else case.dtypes[-1]
    rank = max(map(len, case.shapes), default=0)
    for name, arrange in list(ARRANGEMENTS.items())[: 4 if rank > 1 else 1]:
        plain = outcome(case.call, [arrange(x) for x in case.arguments(dtype)])
        want = arrays_in(plain.get("result"))
        if (name == "rolled" and rank < 3) or not any(layouts.has_order(x.shape) for x in want):
            continue
        with pytest.raises(numhlo.TraceError, match="That is enough"):
            numhlo.compile(lambda f, *args: note(f(*args)), strict=True)(
                case.call, *map(arrange, case.arguments(dtype))
            )
        for position, (x, traced) in enumerate(zip(want, seen[-1], strict=True)):
            if layouts.has_order(x.shape):
                assert traced.layout is not None, (name, position)
                known = 1 if traced.lengths else 2  # whether it is contiguous may depend on the lengths
                assert described(traced.bounds, traced.layout)[:known] == of_ndarray(x)[:known], (name, position)


@pytest.mark.parametrize("arrange", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
def test_returned_arrays_have_numpys_order(arrange):
    def f(x):
        return x * 2, np.cumsum(x, 0), x.sum(1), x[:, [2, 0]], x[x[:, 0, 0] >= 0] + 1, (x + 1).T, np.pad(x, 1)

    x = arrange(CUBE)
    got = assert_matches(f, lambda: (x,))(x)
    assert list(map(of_ndarray, got)) == list(map(of_ndarray, f(x)))


def test_the_order_is_found_for_large_arrays():
    def f(x):
        return np.partition(x, 100, 0).flags.f_contiguous, np.diff(x, 9).flags.f_contiguous, x[50:, [70, 1]].strides

    def g(x):
        return x.reshape(1200, 1000).strides, x[:, [1100, 1]].strides, x.copy("K").strides

    assert_matches(g, lambda: (np.ones((1200, 1000), np.int8).T,))
    assert_matches(f, lambda: (np.ones((300, 200)).T,))


def test_a_result_by_columns_shares_memory_with_its_reshape():
    def f(x):
        y = np.cumsum(x.T, 0)
        flat = y.T.reshape(-1)
        flat[1] = 9
        y.reshape(-1)[2] = 9  # this one is a copy
        return y, flat, y.ravel("K")

    assert_matches(f, (CUBE[0],))


def chosen(x):
    return x.copy("F") if x[0, 0] > 0 else x.copy("C")


def test_a_branch_returns_the_order_that_it_chose():
    compiled = numhlo.compile(chosen, strict=True)
    for x in (CUBE[0], CUBE[1]):
        assert compiled(x).strides == chosen(x).strides
        assert (compiled(x) == x).all()


def write_through_ravel(x):
    y = chosen(x)
    y.ravel()[0] = 5
    return y


def write_through_asarray(x):
    y = chosen(x)
    np.ascontiguousarray(y)[0] = 5
    return y


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (chosen(x) * 2).ravel("K"),
        lambda x: np.cumsum(chosen(x), 0).flatten("A"),
        lambda x: np.zeros_like(chosen(x)).flags.c_contiguous,
        write_through_ravel,
        write_through_asarray,
    ],
)
def test_an_order_that_depends_on_the_data_is_never_guessed(function):
    with pytest.raises(numhlo.TraceError):
        numhlo.compile(function, strict=True)(CUBE[0])


def test_an_unknown_order_is_harmless_where_it_does_not_show():
    def f(x):
        y = chosen(x)
        return y.ravel().sum(), (y @ x.T).ravel("K"), (y + x).ravel("K"), np.ascontiguousarray(y) * 2, y.sum(0)

    assert_matches(f, (CUBE[0],), (CUBE[1],))


def test_a_returned_part_of_an_array_on_the_device_follows_it():
    z = numhlo.to_device(np.array([1 + 2j, 3 + 4j]))
    real, tail, own = numhlo.compile(lambda z: (z.real, z.imag[1:], (z + 1).real), strict=True)(z)
    z *= 2
    own += 1
    assert (real.tolist(), tail.tolist(), own.tolist()) == ([2, 6], [8], [3, 5])
    for view in (real, tail):
        with pytest.raises(ValueError, match="read-only"):
            view[0] = 0


def test_copies_of_byte_swapped_arrays_stay_swapped():
    def f(x):
        y = x.copy()
        return y, y[1:], x[x > 3], np.sort(x), x + 1, x.sum(0), np.zeros_like(x), x.astype(float), np.asarray(x, float)

    assert_matches(f, lambda: (CUBE[0].astype(CUBE.dtype.newbyteorder()),))
