"""A compiled function as an object: its signature, copies, counters, warnings, and how it finds its programs."""

import contextlib
import copy
import gc
import inspect
import logging
import os
import pickle
import pydoc
import subprocess
import sys
import threading
import time
import warnings
import weakref
from pathlib import Path

import numpy as np
import pytest

import numhlo
from numhlo.api import compiled as compiled_module
from numhlo.api.diagnostics import notices
from numhlo.program.program import Program

X = np.arange(3.0)


def power(x: np.ndarray, exponent: float = 2.0) -> np.ndarray:
    """Sum of powers."""
    return (x**exponent).sum()


@numhlo.compile(strict=True)
def decorated(x):
    return x + 1


class Scaler:
    def __init__(self):
        self.factor = np.ones(3)

    def __call__(self, x):
        return self.factor * x

    @numhlo.compile
    def apply(self, x, shift=0.0):
        """Scale and shift."""
        return self.factor * x + shift

    @staticmethod
    @numhlo.compile
    def negate(x):
        return -x


@pytest.fixture
def importable(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.delitem(sys.modules, "test_compiled", raising=False)
    return __import__("test_compiled")


def test_signature_and_help():
    g, method = numhlo.compile(power), Scaler().apply
    assert (g.__name__, g.__doc__, inspect.signature(g)) == ("power", power.__doc__, inspect.signature(power))
    assert (method.__name__, str(inspect.signature(method))) == ("apply", "(x, shift=0.0)")
    for thing, parts in (
        (g, ["power(x: numpy.ndarray, exponent: float = 2.0)", "Sum of powers."]),
        (method, ["apply(x, shift=0.0)", "Scale and shift."]),
        (Scaler, ["apply(self, x, shift=0.0)", "Scale and shift."]),
    ):
        text = pydoc.render_doc(thing, renderer=pydoc.plaintext)
        assert all(part in text for part in parts), text


TYPED = """
import numhlo

@numhlo.compile
def bare(x: float, *, name: str = "") -> int: return 1

class Model:
    @numhlo.compile(strict=True)
    def step(self, rate: float) -> str: return ""

a: int = bare(1.0, name="a")
b: str = Model().step(0.1)
c: str = Model.step(Model(), rate=0.1)
d: int = Model().step.lower(0.1).report().flops
bare("1")  # wrong
bare(1.0, nme="a")  # wrong
Model().step()  # wrong
e: int = Model().step(0.1)  # wrong
numhlo.compile(bare, strcit=True)  # wrong
"""


@pytest.mark.slow
def test_a_type_checker_sees_the_signature(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "typed.py").write_text(TYPED)
    environment = {**os.environ, "MYPYPATH": str(Path(numhlo.__file__).parents[1])}
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "typed.py"]
    found = subprocess.run(command, env=environment, capture_output=True, text=True).stdout
    flagged = {int(line.split(":")[1]) for line in found.splitlines() if ": error:" in line}
    assert flagged == {number for number, line in enumerate(TYPED.split("\n"), 1) if "# wrong" in line}, found


def test_methods_are_values():
    scaler = Scaler()
    assert scaler.apply == scaler.apply != Scaler().apply
    assert len({scaler.apply, scaler.apply}) == 1
    assert numhlo.compile(lambda f, x: f(x, shift=1.0), strict=True)(scaler.apply, X).tolist() == [1, 2, 3]
    assert numhlo.jacobian(scaler.apply)(X).tolist() == np.eye(3).tolist()


@pytest.mark.filterwarnings("ignore::numhlo.FallbackWarning")
def test_what_binds_as_a_method_is_what_would_in_python():
    class Clock:
        @staticmethod
        def __call__(x):
            return time.time() and x

    class Holder:
        static = numhlo.compile(staticmethod(power))
        bound = numhlo.compile(Scaler().__call__)
        twice = numhlo.compile(numhlo.compile(lambda self, x: x))

    def use(holder, x):
        return holder.static(x) + holder.bound(x) + holder.twice(x)

    assert use(Holder(), X).tolist() == numhlo.compile(use, strict=True)(Holder(), X).tolist() == [5, 7, 9]
    assert numhlo.compile(Clock())(X) is X


def calls_a_method_in_python(scaler):
    return time.time() and scaler(X)


def calls_a_closure_in_python(scaler):
    def inner():
        for _ in range(2):
            scaler.factor += 1
        return time.time()

    return inner()


@pytest.mark.filterwarnings("ignore::numhlo.FallbackWarning")
@pytest.mark.parametrize("function", [calls_a_method_in_python, calls_a_closure_in_python, lambda s: s.factor[3]])
def test_a_call_that_falls_back_or_raises_lets_go_of_its_arguments_at_once(function):
    g = numhlo.compile(function)
    gc.disable()
    try:
        for _ in range(2):  # a trace does leave cycles
            factor = weakref.ref((scaler := Scaler()).factor)
            with contextlib.suppress(IndexError):
                g(scaler)
            del scaler
        assert factor() is None
    finally:
        gc.enable()


@pytest.mark.filterwarnings("ignore::numhlo.FallbackWarning")
def test_a_loop_that_is_compiled_alone_keeps_a_name_that_it_may_bind():
    def f(x):
        rank = time.time() and 7
        for _ in range(3):
            match x.ndim:
                case 2 as rank:
                    pass
        return rank

    assert numhlo.compile(f)(X) == 7


@pytest.mark.filterwarnings("ignore::numhlo.FallbackWarning")
def test_another_librarys_array_needs_no_shape():
    class Duck:
        def __array_function__(self, *_):
            return "quack"

    assert numhlo.compile(lambda duck: np.sum(duck))(Duck()) == "quack"


def test_pickling(importable):
    def again(thing):
        return pickle.loads(pickle.dumps(thing))

    for named in (importable.decorated, importable.Scaler.apply, importable.Scaler.negate):
        assert again(named) is named
    g = numhlo.compile(importable.power, strict=True, checks=False, device=numhlo.devices()[-1])
    assert g(X) == again(g)(X) == 5
    assert again(g).options == g.options
    scaler = importable.Scaler()
    scaler.factor += 1
    scaler.compiled = numhlo.compile(scaler)  # a cycle
    for thing in (scaler.apply, scaler.compiled):
        assert again(thing)(X).tolist() == [0, 2, 4]
    assert again(numhlo.vmap(numhlo.grad(importable.power), in_axes=(0, None)))(X, 3.0).tolist() == [0, 3, 12]
    with pytest.raises((pickle.PicklingError, AttributeError), match="lambda"):
        again(numhlo.compile(lambda x: x))


def test_copies():
    assert copy.copy(decorated) is copy.deepcopy(decorated) is decorated
    scaler = Scaler()
    scaler.whole, scaler.method = numhlo.compile(scaler), scaler.apply
    other = copy.deepcopy(scaler)
    other.factor += 1
    assert (scaler.whole(X)[1], other.whole(X)[1], scaler.method(X)[1], other.method(X)[1]) == (1, 2, 1, 2)


def test_counters_under_threads():
    g, interval = numhlo.compile(lambda x: x), sys.getswitchinterval()
    threads = [threading.Thread(target=lambda: [g(X) for _ in range(3000)]) for _ in range(4)]
    sys.setswitchinterval(1e-6)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert g.cache_info() == (12_000, 1, 0)


def launches(call):
    """How many launchers a call enters."""
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_filename))
    try:
        call()
    finally:
        sys.setprofile(None)
    return names.count("<numhlo launch>")


def test_no_launcher_is_tried_twice_and_the_one_in_use_comes_first():
    g = numhlo.compile(lambda x: x)
    g(X), g(X[:2]), g(X[:2])
    assert [launches(lambda: g(X)) for _ in range(4)] == [2, 2, 1, 1]
    assert launches(lambda: g.attempt((X[:2],), {})) == 2


@pytest.mark.filterwarnings("ignore::numhlo.FallbackWarning")
def test_refusals_pause_tracing_only_for_calls_like_them(monkeypatch):
    traces, trace_call = [], compiled_module.trace_call
    monkeypatch.setattr(compiled_module, "trace_call", lambda *args: traces.append(1) or trace_call(*args))
    g = numhlo.compile(lambda x, timed: x * time.time() if timed else x)
    for size in range(1, 40):
        g(np.ones(size), True)
    assert len(traces) < 6
    g(X, False)
    assert g.cache_info() == (40, 1, 39)


@pytest.mark.filterwarnings("ignore::numhlo.FallbackWarning")
def test_donation_on_a_call_that_falls_back():
    stored = []

    @numhlo.compile(donate=("used", "returned", "appended", "assigned"))
    def f(used, returned, appended, assigned, other):
        stored.append(appended)
        other["kept"] = assigned
        return used + (time.time() > 0) / other["by"], returned

    used, *rest = (numhlo.to_device(X) for _ in range(4))
    with pytest.raises(ZeroDivisionError):
        f(used, *rest, {"by": 0})
    other = {"by": 1}
    result, returned = f(used, *rest, other)
    assert [x.tolist() for x in (result, returned, stored[-1], other["kept"])] == [[1, 2, 3], *[[0, 1, 2]] * 3]
    with pytest.raises(numhlo.DonatedArrayError, match="as `used` to `f`"):
        used.tolist()


@pytest.mark.parametrize(
    ("arguments", "cause", "remedy"),
    [
        (lambda n: (numhlo.to_device(np.ones(n)), 0), "`x` keeps changing", "Pad"),
        (lambda n: (X, f"run {n}"), "`y` keeps changing", "Each string"),
        (lambda n: ((0,) * n, 0), "`len(x)` keeps changing", "list or dictionary"),
    ],
)
def test_one_warning_names_why_a_function_keeps_recompiling(arguments, cause, remedy):
    g = numhlo.compile(lambda x, y: (0,) * len(x))
    with pytest.warns(numhlo.RecompilationWarning) as caught:
        for n in range(1, 12):
            g(*arguments(n))
    (warning,) = caught
    assert warning.filename == __file__
    assert cause in str(warning.message)
    assert remedy in str(warning.message)


def test_a_few_shapes_and_eager_operations_do_not_warn():
    g = numhlo.compile(lambda x: x)
    with warnings.catch_warnings(action="error"):
        for n in range(12):
            g(np.ones(n % 6))
            numhlo.compile(lambda x: x)(np.ones(n))
            numhlo.to_device(np.ones((0, n % 10))).copy()


def test_a_long_compilation_gives_notice_while_it_runs(monkeypatch):
    def f(x):
        for shift in (1.0, 2.0, 3.0):
            x = np.sin(x + shift)
        return x

    told, messages, compile_program = threading.Event(), [], Program.compile
    handler = logging.Handler()
    handler.emit = lambda record: (messages.append(record.getMessage()), told.set())
    monkeypatch.setattr(notices.logger, "handlers", [handler])
    numhlo.compile(f)(X)
    assert not messages

    class AtOnce(threading.Timer):
        """Runs out as soon as XLA has the program."""

        def run(self):
            compiling.wait(60)
            self.function()

    compiling = threading.Event()
    monkeypatch.setattr(threading, "Timer", AtOnce)
    monkeypatch.setattr(Program, "compile", lambda self: (compiling.set(), told.wait(60), compile_program(self))[2])
    numhlo.compile(f)(X)
    (message,) = messages
    assert "still compiling `f`" in message
    assert "x = np.sin(x + shift)" in message and "unrolled into 3 trips" in message


@pytest.mark.filterwarnings("error")
def test_arithmetic_on_numbers_gives_no_floating_point_warnings():
    compiled = numhlo.compile(lambda a, b, c: (np.sqrt(a - b), a / c, np.exp(1000 * b) * c), strict=True)
    for _ in range(2):
        np.testing.assert_equal(compiled(1.0, 2.0, np.float64(0)), (np.nan, np.inf, np.nan))
