"""`debug.nans`. In each function, the line that must be blamed ends in `# here`."""

import linecache
import pickle
import time
import traceback

import numpy as np
import pytest

import numhlo
from numhlo import debug

X = np.array([1.0, -1.0, 0.0, 4.0])


def blamed(function, *args):
    with debug.nans(), pytest.raises(debug.NanError) as caught:
        function(*args)
    location = caught.value.location
    assert linecache.getline(location.file, location.line).endswith("# here\n"), str(caught.value)
    frames = traceback.extract_tb(caught.tb)
    assert {frame.filename for frame in frames} == {__file__}
    assert frames[-1].lineno == location.line
    return str(caught.value)


def helper(x):
    return np.log(x)  # here


def in_a_callee(x):
    y = np.abs(x) + 1
    z = helper(x) @ np.ones((4, 2))
    return np.sqrt(z - y[:2])


def after_discarded_ones(x):
    y = np.where(x > 0, np.log(x), 0)
    z = np.sqrt(x)
    z[1] = 0
    y = y + z + np.sum(np.log(x[x > 0]))
    return np.arcsin(y)  # here


def by_time_and_not_by_line(x):
    a, b = x[0], x[3]
    for i in range(50):
        a = a + np.sqrt(30.0 - i + x[2])
        b = b + np.sqrt(20.0 - i + x[2])  # here
    return a + b


def in_a_branch_of_a_while(x):
    trips = 0
    while x[0] < 6:
        x[0] += 1
        trips += 1
        if trips == 3:
            for i in range(1, 3):
                x[i] = x[2] / x[2]  # here
    return trips


def through_bits_and_sorting(x):
    y = np.sqrt(x)  # here
    return np.sort(np.copysign(y, x))[::-1].cumsum()


def from_constants(x):
    y = np.zeros(4) / np.zeros(4)  # here
    return x + y


def of_complex_numbers(x):
    y = (x + 0j) / x  # here
    return np.fft.fft(y)


@pytest.mark.parametrize(
    "function",
    [
        in_a_callee,
        after_discarded_ones,
        by_time_and_not_by_line,
        in_a_branch_of_a_while,
        through_bits_and_sorting,
        from_constants,
        of_complex_numbers,
    ],
)
def test_the_line_is_found(function):
    blamed(numhlo.compile(function, strict=True), X.copy())


def test_the_infinity_behind_it_is_named():
    def softmax(x):
        e = np.exp(x)
        return e / e.sum()  # here

    message = blamed(numhlo.compile(softmax), numhlo.to_device(np.array([1, 1000], np.float32)))
    assert "`div` on this line" in message
    assert message.index("infinity, which came from `exp`") < message.index("e = np.exp(x)")


def length(x):
    squares = (x * x).sum()  # here
    return np.sqrt(squares)


def test_in_a_gradient():
    message = blamed(numhlo.grad(length), np.zeros(3))
    assert "first made by the derivative of this line" in message
    assert "return np.sqrt(squares)" in message


def test_in_the_gradient_of_a_loop_inside_a_compiled_step():
    def loss(x):
        for _ in range(20):
            x = x * 0.5
            x = x + np.sqrt(x * x)  # here
        return x.sum()

    def step(x):
        x -= numhlo.grad(loss)(x)

    assert "derivative" in blamed(numhlo.compile(step, strict=True), X.copy())


def test_effects_happen_once(capsys):
    def f(x, rng):
        x += 1
        print("ran")
        return np.log(x - 5 - rng.random())  # here

    x, rng = X.copy(), np.random.default_rng(0)
    blamed(numhlo.compile(f), x, rng)
    assert (x.tolist(), rng.random()) == ((X + 1).tolist(), np.random.default_rng(0).random(2)[1])
    assert capsys.readouterr().out == "ran\n"


def test_in_code_that_falls_back():
    def f(x):
        y = x * (time.time() > 0)
        z = np.sqrt(y).sum()  # here
        return z + 1

    with pytest.warns(numhlo.FallbackWarning):
        blamed(numhlo.compile(f), X)


def test_a_clean_call_uses_the_ordinary_program():
    g = numhlo.compile(lambda x: (np.where(x > 0, np.log(x), 0), np.log(x[x > 0]), np.nansum(np.sqrt(x))))
    want = g(X)
    with debug.nans():
        got = g(X)
    assert all(map(np.array_equal, want, got))
    assert g.cache_info().compilations == 1


def test_a_nan_that_was_given_is_only_a_warning():
    g = numhlo.compile(lambda weights, data: np.log(weights * data))
    with debug.nans():
        with pytest.warns(RuntimeWarning, match="`data` held one before the call"):
            assert np.isnan(g(np.ones(2), np.array([1, np.nan]))[1])
        with pytest.raises(debug.NanError, match="`log` on this line") as caught:
            g(np.ones(2), np.array([-1, np.nan]))
    assert pickle.loads(pickle.dumps(caught.value)).location == caught.value.location


@pytest.mark.filterwarnings("ignore:invalid value")
def test_in_arithmetic_on_the_calls_numbers():
    def f(a, b):
        root = np.sqrt(a - b)  # here
        return root + 1

    blamed(numhlo.compile(f), 1.0, 2.0)


def test_what_vjp_saves_is_not_a_result():
    with debug.nans():
        _, pullback = numhlo.vjp(lambda x: np.where(x > 0, np.sqrt(x), 0), X)
        assert pullback(np.ones(4))[0].tolist() == [0.5, 0, 0, 0.25]


def test_under_vmap_and_a_checkpoint():
    def solved(x):
        y = numhlo.checkpoint(helper)(x)
        return np.linalg.solve(np.eye(2) + np.outer(y, y), y).sum()

    blamed(numhlo.vmap(numhlo.grad(solved)), np.array([[1, 2.0], [-1, 2]]))
