"""`debug.plain`, and how the switches are turned on."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import numhlo
from numhlo import debug


def frame_name(x):
    return sys._getframe().f_code.co_name, type(x), x + 1


def test_the_function_itself_runs_and_nothing_compiles():
    g = numhlo.compile(frame_name, strict=True)
    with debug.plain():
        assert g(np.ones(2))[:2] == ("frame_name", np.ndarray)
    assert g.cache_info() == (1, 0, 0)
    with pytest.raises(numhlo.TraceError):
        g(np.ones(2))


def test_a_warm_program_is_bypassed_and_comes_back():
    g = numhlo.compile(lambda x: 1 / x)
    g(np.zeros(2))
    with debug.plain():
        with pytest.warns(RuntimeWarning, match="divide by zero"):
            g(np.zeros(2))
        with debug.off(), np.testing.assert_no_warnings():
            g(np.zeros(2))
    assert g.cache_info() == (3, 1, 0)


def test_device_arrays_need_no_program_and_are_not_donated(monkeypatch):
    x = numhlo.to_device(np.arange(3.0))
    monkeypatch.setattr("numhlo.program.program.Program.compile", None)

    @numhlo.compile(donate="x")
    def f(x):
        x[1:] += 1
        return np.cumsum(np.hypot(x, 0))

    with debug.plain():
        result = f(x)
    assert isinstance(result, numhlo.Array)
    assert (result.tolist(), x.tolist()) == ([0, 2, 5], [0, 2, 3])


def test_derivatives_still_work_inside():
    g = numhlo.compile(lambda x: numhlo.grad(numhlo.compile(lambda y: (y * y).sum()))(x) + 1)
    with debug.plain():
        assert g(np.ones(2)).tolist() == [3, 3]
    assert g.cache_info().compilations == 0


def test_other_threads_are_left_alone():
    g = numhlo.compile(lambda x: x + 1)
    with debug.plain():
        thread = threading.Thread(target=g, args=(np.ones(2),))
        thread.start()
        thread.join()
    assert g.cache_info().compilations == 1


def test_as_a_decorator_and_after_an_exception():
    g = numhlo.compile(lambda x: x[5])

    @debug.plain()
    def call():
        return g(np.ones(2))

    for _ in range(2):
        with pytest.raises(IndexError):
            call()
    assert g.cache_info().compilations == 0
    assert g(np.ones(6)) == 1 == g.cache_info().compilations


SCRIPT = """
import sys, numpy as np, numhlo

@numhlo.compile
def f(x):
    return np.sqrt(x) * 0 + np.log(x)

if sys.argv[1] == "compare":
    from numhlo.ir import primitives
    from numhlo.lowering.module import RULES
    RULES[primitives.log] = RULES[primitives.exp]
f(np.array([1.0, -1.0 if sys.argv[1] == "nans" else 2.0]))
print(f.cache_info().compilations, "jaxlib" in sys.modules)
"""


@pytest.mark.parametrize(
    ("value", "expected"),
    [("plain", "0 False"), ("compare", "MismatchError"), ("nans", "`sqrt` on this line"), ("nnas", "must be one of")],
)
@pytest.mark.engine("xla")
def test_the_environment_variable(value, expected, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = {**os.environ, "NUMHLO_DEBUG": value, "NUMHLO_CACHE": "off"}
    command = [sys.executable, tmp_path / "script.py", value]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert expected in done.stdout + done.stderr
