"""Which back end gets a program, and how users see and change that."""

import numpy as np
import pytest
from processes import run_script

import numhlo
from numhlo import passes
from numhlo.native import jit

pytestmark = pytest.mark.engine("either")


def settle(x):
    while x[0] > 1:
        x[int(x[0]) % 2] /= 2


def engine(function, *args):
    return numhlo.compile(function, device="cpu").lower(*args).report().engine


def test_loops_and_small_calls_are_kernels_and_large_array_work_is_not():
    assert engine(settle, np.ones(2)) == engine(np.sum, np.ones(3)) == "a native kernel"
    assert engine(lambda x: np.tanh(x @ x), np.ones((900, 900))) == engine(np.sum, np.ones(3, "f2")) == "XLA"
    with passes.disabled("native"):
        assert engine(settle, np.ones(2)) == "XLA"


def test_the_llvm_ir_is_shown():
    lowered = numhlo.compile(settle, device="cpu").lower(np.ones(2))
    assert "define" in lowered.llvm_ir and "fmul double" in lowered.llvm_ir
    assert '<section id="kernel">' in lowered.html() and "stablehlo.while" in lowered.stablehlo


def test_object_code_comes_from_the_disk_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMHLO_CACHE", str(tmp_path / "cache"))
    assert numhlo.compile(lambda x: x * 3, device="cpu")(np.ones(2))[0] == 3
    with monkeypatch.context() as patch:
        patch.setattr(jit, "optimized", None)
        assert numhlo.compile(lambda x: x * 3, device="cpu")(np.ones(2))[0] == 3
    for entry in (tmp_path / "cache").glob("*.numhlo"):
        entry.write_bytes(entry.read_bytes()[:-9])
    assert numhlo.compile(lambda x: x * 3, device="cpu")(np.ones(2))[0] == 3


def test_llvm_is_loaded_only_for_a_kernel(tmp_path):
    script = """
        import sys
        numhlo.compile(np.sum, device="cpu")(np.ones(3, "f2"))
        assert "llvmlite" not in sys.modules
        numhlo.compile(np.sum, device="cpu")(np.ones(3))
        assert "llvmlite" in sys.modules
    """
    run_script(tmp_path / "script.py", script, NUMHLO_DISABLE_PASSES="")
