"""Ctrl-C, and other exceptions that can arrive at any moment."""

import inspect
import signal
import sys
import types

import numpy as np
import pytest

import numhlo
from numhlo.arrays import sharing
from numhlo.ir import IRError, current_builder
from numhlo.runtime import jaxlib_adapter


def step(state, host, device):
    state.steps += 1.0
    host += 1
    for _ in range(2):
        if device[0] >= 0:
            device += 0.5
    return device.sum()


def arguments():
    return types.SimpleNamespace(steps=0.0), np.zeros(1000), numhlo.to_device(np.zeros(1000))


def progress(state, host, device):
    return [{state.steps}, set(host.tolist()), set(device.tolist())]


def interrupted(function, args, position):
    """Raise `KeyboardInterrupt` as the call enters its nth Python function or leaves its nth C function.

    These are where Python handles signals. Returns the exception, or else how many such places there were.
    """
    count = 0

    def watch(frame, event, _):
        nonlocal count
        # In a generator that is being closed, or a finaliser, Python can only report an exception.
        if (
            event in ("call", "c_return")
            and frame.f_code is not interrupted.__code__
            and not frame.f_code.co_flags & inspect.CO_GENERATOR
        ):
            count += frame.f_code.co_name not in ("__del__", "remove", "_remove")
            if count == position:
                raise KeyboardInterrupt

    sys.setprofile(watch)
    try:
        function(*args)
    except KeyboardInterrupt as error:
        return error
    finally:
        sys.setprofile(None)
    return count


def assert_whole_or_reported(error, args):
    state, host, device = progress(*args)
    assert len(host) == len(device) == 1
    assert state == host == device or "may lack" in error.__notes__[0]
    assert not sharing.USES


def test_anywhere_in_a_call():
    compiled = numhlo.compile(step, strict=True)
    compiled(*arguments())
    for position in range(1, interrupted(compiled, arguments(), -1) + 1):
        args = arguments()
        assert_whole_or_reported(interrupted(compiled, args, position), args)


@pytest.mark.filterwarnings("ignore::numhlo.RecompilationWarning")
@pytest.mark.parametrize("samples", [25, pytest.param(600, marks=pytest.mark.slow)])
def test_anywhere_in_a_compilation(samples):
    numhlo.compile(step, strict=True)(*arguments())
    places = interrupted(numhlo.compile(step, strict=True), arguments(), -1)
    for position in np.random.default_rng(0).integers(1, places * 0.95, samples):
        compiled, args = numhlo.compile(step, strict=True), arguments()
        assert_whole_or_reported(error := interrupted(compiled, args, position), args)
        assert isinstance(error, KeyboardInterrupt)
        with pytest.raises(IRError):
            current_builder()
        assert compiled(*arguments()) == 1000


@pytest.fixture(autouse=True)
def interruptible():
    """A shell starts its background jobs with SIGINT ignored."""
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, usual)


@pytest.mark.engine("xla")
def test_while_xla_compiles(monkeypatch):
    compiled, args, build = numhlo.compile(step, strict=True), arguments(), jaxlib_adapter.compile_module
    monkeypatch.setenv("NUMHLO_CACHE", "off")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(jaxlib_adapter, "compile_module", lambda *a: (build(*a), signal.raise_signal(signal.SIGINT)))
        compiled(*args)
    assert progress(*args) == [{0}] * 3
    compiled(*args)
    assert progress(*args) == [{1}] * 3


@pytest.fixture
def during_the_run():
    """Calls a function, and interrupts it once it has used 20 ms of processor time."""
    usual = signal.signal(signal.SIGVTALRM, signal.default_int_handler)

    def call(function, *args):
        with pytest.raises(KeyboardInterrupt) as caught:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            function(*args)
        return caught.value

    yield call
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, usual)


def slow_one(x, trips):
    for _ in range(trips):
        x = np.sin(x)
    return np.ceil(x)


def slow_step(state, host, device, trips):
    one = slow_one(host[0] + 1, trips)
    state.steps += float(one)
    host += one
    device += one


@pytest.mark.parametrize("on_device", [True, False])
def test_during_a_run_the_writes_are_all_made_or_none(during_the_run, on_device):
    compiled = numhlo.compile(slow_step, strict=True)
    state, host, device = arguments()
    args = state, host, device if on_device else np.zeros(9)
    compiled(*args, np.int64(1))
    during_the_run(compiled, *args, np.int64(20_000_000))
    assert progress(*args) in ([{1}] * 3, [{2}] * 3)


@pytest.mark.engine("xla")
def test_a_donation_that_is_lost_says_so(during_the_run):
    compiled, x = numhlo.compile(slow_one, donate="x"), numhlo.to_device(np.ones(1))
    x = compiled(x, np.int64(1))
    error = during_the_run(compiled, x, np.int64(20_000_000))
    assert "had already taken `x`" in error.__notes__[0]
    with pytest.raises(numhlo.DonatedArrayError, match="slow_one"):
        x + 1


def endless(before, during, after):
    before *= 2
    while during[0] >= 0:
        during[1] += 1
    after += 1


@pytest.mark.engine("native")
@pytest.mark.parametrize("make", [np.asarray, numhlo.to_device, lambda x: x.astype(">f8")])
def test_a_kernel_stops_with_its_earlier_writes_made(during_the_run, make):
    compiled = numhlo.compile(endless, strict=True)
    compiled(*(make(-np.ones(3)) for _ in range(3)))
    before, during, after = args = [make(np.ones(3)) for _ in range(3)]
    during_the_run(compiled, *args)
    assert before.tolist() == [2] * 3 and during[1] > 1 and after.tolist() == [1] * 3


@pytest.mark.engine("native")
def test_a_loop_over_a_copy_leaves_the_original_alone(during_the_run):
    def f(x):
        work = x.copy()
        while work[0] >= 0:
            work[1] += 1
        x[:] = work

    compiled, x = numhlo.compile(f, strict=True), np.ones(3)
    compiled(-x)
    during_the_run(compiled, x)
    assert x.tolist() == [1] * 3


def each_until_small(x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        value = x[i]
        while value > 1:
            value /= 2
        out[i] = value
    return out


def drawn_until_large(x):
    total = 0.0
    while total < x.max():
        total += np.random.rand()
    return total


def whole_until_small(x):
    if x[0] > 0:
        while x.max() > 1:
            x = x / 2
    return x


@pytest.mark.parametrize(
    "engine_name", [pytest.param(name, marks=pytest.mark.engine(name)) for name in ("native", "xla")]
)
@pytest.mark.parametrize("function", [each_until_small, drawn_until_large, whole_until_small])
def test_an_endless_loop_stops(during_the_run, function, engine_name):
    compiled, x = numhlo.compile(function, strict=True, device="cpu"), np.full(3000, 9.0)
    compiled(x)
    x[2900] = np.inf
    during_the_run(compiled, x)
    assert np.max(compiled(np.full(3000, 0.5))) < 2
