"""Output, random draws and `host_call` happen on every call, once, and in order."""

import logging
import os
import random
import signal
import sys
import threading
import traceback
import warnings

import numpy as np
import pytest
from oracle import assert_close, assert_matches

import numhlo

LOG = logging.getLogger("simulation")


def test_print(capsys):
    def f(x):
        print("start", x, [x[0], 2], sep="|")
        for step in range(100):
            x *= 0.5
            if step % 40 == 0 or x.max() < 1e-29:
                print(f"step {step:3d}: {x.max():.3e}", x[x > 0])
        sys.stdout.write("{} done\n".format(len(x)))  # noqa: UP032
        x[int(x[0] * 1e40)] = 0
        print("not reached if the index is out of range", file=sys.stderr)

    g = numhlo.compile(f, strict=True)
    for first in (0.0, 3.0):
        seen = []
        for function in (f, g):
            with pytest.raises(IndexError) if first else np.errstate():
                function(np.array([first, -2.0, 5.0]))
            seen.append(capsys.readouterr())
        assert seen[0] == seen[1]


def test_logging_and_warnings(caplog):
    def f(x):
        LOG.warning("sum %s", x.sum())
        if x[0] < 0:
            warnings.warn(f"negative: {x[0]}", UserWarning, stacklevel=1)
            logging.error("root")

    g = numhlo.compile(f, strict=True)
    g(np.ones(2))
    with pytest.warns(UserWarning, match="negative: -1.0") as caught:
        g(-np.ones(2))
    first = f.__code__.co_firstlineno
    records = [(r.getMessage(), r.pathname, r.lineno - first) for r in caplog.records]
    assert records == [("sum 2.0", __file__, 1), ("sum -2.0", __file__, 1), ("root", __file__, 4)]
    assert (caught[0].filename, caught[0].lineno) == (__file__, first + 3)


def test_progress_bar(capsys):
    tqdm = pytest.importorskip("tqdm")

    def f(x):
        for step in tqdm.tqdm(range(3000), desc="steps"):
            x += step
        with tqdm.tqdm(total=4) as bar:
            for _ in x:
                bar.update(2)

    assert_matches(f, (np.zeros(2),))
    shown = capsys.readouterr().err
    assert shown.count("3000/3000") >= 2
    assert shown.count("4/4") >= 2


def test_generator_streams():
    def f(rng, x, scale):
        x += rng.normal(0, scale, x.shape)
        for i in range(20):
            if rng.random() < 0.5:
                x[rng.integers(len(x))] -= rng.exponential(1 + abs(x[i % 4]))
        weights = np.abs(x) / np.abs(x).sum()
        rng.shuffle(x)
        return rng.choice(4, p=weights), rng.permutation(x), rng.uniform(x, x + 1), rng.choice(x[x > x.min()])

    calls = [(np.random.default_rng(seed), np.ones(4), 1.0 + seed) for seed in range(3)]
    assert assert_matches(f, *calls).cache_info().compilations == 1


def test_global_streams():
    def f(x):
        local = np.random.default_rng(int(x[0]))
        drawn = np.random.randn(*x.shape) + np.random.randint(0, 9, size=2) + local.random(2)
        return drawn, np.random.rand(), random.gauss(0, x[1]), random.choice("abc"), random.sample(range(5, 20), 2)

    seen = []
    for function in (f, numhlo.compile(f, strict=True)):
        np.random.seed(1)
        random.seed(2)
        seen.append([function(np.array([k, 2.0])) for k in range(3)] + [np.random.rand(), random.random()])
    assert_close(*seen)


def test_an_error_in_a_draw_can_be_caught():
    def f(rng, scale):
        try:
            return rng.normal(0, scale[0])
        except ValueError:
            return rng.normal(0, scale[1])

    assert_matches(f, *((np.random.default_rng(0), np.array(row)) for row in ([1.0, 2], [-1.0, 2], [-1.0, -2])))


def test_host_call_in_a_loop():
    seen = []

    def outside(values, label):
        seen.append(label)
        return {"sorted": np.sort(values["x"]), "size": len(label)}

    def f(x):
        for step in range(3):
            result = numhlo.host_call(outside, {"sorted": x, "size": 0}, {"x": -x}, f"step {step}")
            x = result["sorted"] + numhlo.host_call(lambda k: k * step, x[0], x[1])  # noqa: B023
        return x, result["size"]

    assert_matches(f, (np.array([1.0, 3.0, 2.0]),))
    assert seen == ["step 0", "step 1", "step 2"] * 2


@pytest.mark.parametrize("wrong", [np.zeros(3), np.zeros(2, np.int64), (np.zeros(2), 1.0), None])
def test_host_call_checks_results(wrong):
    def f(x):
        return numhlo.host_call(lambda: wrong, x)

    for function in (f, numhlo.compile(f, strict=True)):
        with pytest.raises(TypeError, match="expected"):
            function(np.zeros(2))


def test_an_exception_in_host_call_arrives_as_itself():
    problem = LookupError("no such thing")

    def fail(x):
        raise problem

    @numhlo.compile(strict=True)
    def f(x):
        x += 1
        x += numhlo.host_call(fail, x, x)

    x = numhlo.to_device(np.zeros(2))
    with pytest.raises(LookupError) as caught:
        f(x)
    assert caught.value is problem
    assert [frame.name for frame in traceback.extract_tb(problem.__traceback__)][1:] == ["f", "fail"]
    assert_close(np.ones(2), numhlo.to_numpy(x))


@pytest.fixture
def interrupts():
    """A process that was started in the background ignores them."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_an_interrupt_stops_a_loop_that_calls_python(interrupts):
    @numhlo.compile(strict=True)
    def f(x, trips):
        for step in range(trips):
            x[:] = np.sin(x) + 1
            if step % 1000 == 0:
                numhlo.host_call(lambda: None, None)

    for x in (np.zeros(3), np.zeros(100_000)):
        f(x, 2), f(x, 3)
        timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            f(x, 3 * 10**8 // x.size)
        timer.join()
