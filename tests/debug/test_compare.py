"""`debug.compare`: silent where the two ways agree, with every effect made once; exact about where they do not."""

import contextlib
import copy
import dataclasses
import io
import itertools
import random

import numpy as np
import pytest
import random_programs
from oracle import assert_close, assert_matches

import numhlo
from numhlo import debug
from numhlo.ir import primitives
from numhlo.lowering.module import RULES

TOTAL = np.zeros(2)
CALLS = 0


@dataclasses.dataclass
class Model:
    w: np.ndarray
    history: list
    made = 0

    def step(self, x, rng):
        global CALLS
        CALLS += 1
        Model.made += 1
        TOTAL[:] += 1
        self.w = self.w - 0.1 * x + rng.random() + np.random.rand() + random.random()
        self.history.append(self.w.sum())
        print("step", CALLS)
        return self.w


@pytest.fixture
def miscompiled(monkeypatch):
    """A compiler that takes `tanh` for `sin`."""
    monkeypatch.setenv("NUMHLO_CACHE", "off")
    monkeypatch.setitem(RULES, primitives.tanh, RULES[primitives.sin])


def test_every_effect_happens_once(capsys):
    def three_steps(step):
        global CALLS
        CALLS = Model.made = TOTAL[:] = 0
        np.random.seed(1)
        random.seed(2)
        model, rng = Model(np.ones(2), []), np.random.default_rng(0)
        steps = [step(model, np.ones(2), rng) for _ in range(3)]
        return (
            steps,
            model,
            rng,
            CALLS,
            Model.made,
            TOTAL.copy(),
            np.random.rand(),
            random.random(),
            capsys.readouterr().out,
        )

    want = three_steps(Model.step)
    with debug.compare():
        assert_close(want, three_steps(numhlo.compile(Model.step, strict=True)))


def test_overlapping_arguments_closures_and_streams():
    count, log = 0, io.StringIO()

    def f(a, b, table):
        nonlocal count
        count += 1
        a += b
        table["sum"] = table.pop("old") + a.sum()
        log.write("once")
        return a

    x, y, table = np.arange(6.0), np.arange(6.0), {"old": 1.0}
    y[1:] += y[:-1]
    with debug.compare():
        numhlo.compile(f, strict=True)(x[1:], x[:-1], table)
    assert_close((y, {"sum": y.sum() + 1}, 1, "once"), (x, table, count, log.getvalue()))


def test_device_arrays_under_donation():
    @numhlo.compile(donate="x")
    def f(x):
        x += 1
        return np.zeros(3) + x, x.sum()

    x = numhlo.to_device(np.arange(3.0))
    with debug.compare():
        result, total = f(x)
    assert (x.tolist(), result.tolist(), float(total)) == ([1, 2, 3], [1, 2, 3], 6)


def test_the_same_exception_passes_through():
    @numhlo.compile
    def f(x, i):
        x += 1
        return x[i]

    x = np.zeros(2)
    with debug.compare(), pytest.raises(IndexError):
        f(x, np.int64(4))
    assert x.tolist() == [1, 1]


def test_a_call_that_falls_back_runs_once():
    tickets = itertools.count()
    with debug.compare(), pytest.warns(numhlo.FallbackWarning):
        assert list(map(numhlo.compile(lambda _: next(tickets)), "aaa")) == [0, 1, 2]


@pytest.mark.engine("xla")
def test_the_first_difference_in_a_result(miscompiled):
    g = numhlo.compile(lambda x: {"same": x + 1, "layers": [x, np.tanh(x)]})
    with debug.compare():
        g(np.zeros((2, 2)))
        with pytest.raises(debug.MismatchError) as caught:
            g(np.array([[0, 0], [1.0, 2.0]]))
    message = str(caught.value)
    assert f"call 2: `result['layers'][1][1, 0]` is {np.sin(1.0)} when compiled, but {np.tanh(1.0)} in NumPy" in message
    assert "first of 2 differences in its 4 elements" in message
    assert_close(np.tanh([[0, 0], [1, 2]]), caught.value.plain)


@pytest.mark.engine("xla")
def test_a_difference_in_what_is_written(miscompiled):
    def f(model):
        model.w[1] = np.tanh(model.w[1])

    with debug.compare(), pytest.raises(debug.MismatchError, match=r"`model\.w\[1\]`"):
        numhlo.compile(f)(Model(np.ones(2), []))


@pytest.mark.engine("xla")
def test_a_difference_in_a_branch_or_an_exception(miscompiled):
    def f(x, fail):
        if np.tanh(x) > 0:
            return [x]
        assert not fail
        return [x, x]

    g = numhlo.compile(f)
    with debug.compare():
        with pytest.raises(debug.MismatchError, match="a list of 2 items when compiled, but a list of 1"):
            g(np.array(4.0), False)
        with pytest.raises(debug.MismatchError, match="AssertionError when compiled, but a list"):
            g(np.array(4.0), True)


@pytest.mark.engine("xla")
def test_tolerances(miscompiled):
    g, x = numhlo.compile(lambda x: np.tanh(x)), np.array([0.1, np.nan])
    for options in ({"rtol": 0.01}, {"atol": 0.01}):
        with debug.compare(**options):
            g(x)
    with debug.compare(), pytest.raises(debug.MismatchError):
        g(x)
    with pytest.raises(ValueError, match="rtol"):
        debug.compare(rtol=-1)


def test_an_allowed_difference_is_found_when_it_matters():
    g = numhlo.compile(lambda x, i: x[i], checks=False)
    with debug.compare(), pytest.raises(debug.MismatchError, match="IndexError in NumPy"):
        g(np.ones(2), np.int64(9))


def test_a_step_of_training():
    @numhlo.compile
    def step(params, x):
        for name, gradient in numhlo.grad(lambda p: np.mean(np.tanh(x @ p["w"]) ** 2))(params).items():
            params[name] -= 0.1 * gradient

    rng = np.random.default_rng(0)
    params, x = {"w": rng.normal(size=(3, 2)).astype(np.float32)}, rng.normal(size=(4, 3)).astype(np.float32)
    want = copy.deepcopy(params)
    step(want, x)
    with debug.compare():
        step(params, x)
    assert_close(want, params)


@pytest.mark.parametrize("seed", range(900, 906))
def test_random_programs_agree_and_end_as_the_plain_ones_do(seed):
    function, _, calls = random_programs.build(seed, "statements")
    with debug.compare(), contextlib.suppress(numhlo.TraceError):
        assert_matches(function, *calls)
