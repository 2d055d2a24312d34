"""Under IPython's `%autoreload 2`, what a notebook has imported follows the edits to its module."""

import subprocess
import sys

import pytest

pytest.importorskip("IPython")

MODULE = """
import numpy as np
import numhlo

def helper(x):
    # A comment, so that the lines differ from those of the unparsed function.
    if x.sum() > 0:
        return x * {helper}
    return x

@numhlo.compile(strict=True)
def scaled(x):
    return x * {factor}

@numhlo.compile(strict=True)
def helped(x):
    return helper(x)

@numhlo.compile
def loss(x):
    return (x * {factor}).sum()

@numhlo.custom_vjp
def ruled(x):
    return x * {factor}

ruled.defvjp(lambda x: (ruled(x), None), lambda _, g: (g * {factor},))

{first}
def gains(x):
    return x * {factor}

{second}
def loses(x):
    return x * {factor}

gradient = numhlo.grad(loss)
mapped = numhlo.vmap(lambda x: x * {factor})

class Model:
    @numhlo.compile(strict=True)
    def apply(self, x):
        return x * {factor}

    def plain(self, x):
        return x * {helper}

    @staticmethod
    @numhlo.compile
    def static(x):
        return x * {factor}
"""

SESSION = """
import os, pathlib, sys, time, warnings
from IPython.core.interactiveshell import InteractiveShell

shell, path = InteractiveShell.instance(), pathlib.Path("edited.py")
sys.path.insert(0, os.getcwd())

def run(cell):
    shell.run_cell(cell).raise_error()

def edit(step, factor, helper, first="", second="@numhlo.compile"):
    path.write_text(sys.argv[1].format(**locals()))
    os.utime(path, (time.time() + 10 * step,) * 2)

def check(factor, helper):
    run(f"got = [float(f(x).sum()) for f in by_factor]; assert set(got) == {{{factor}}}, got")
    run(f"got = [float(f(x).sum()) for f in by_helper]; assert set(got) == {{{helper}}}, got")

edit(0, 2, 3)
run("import warnings, numhlo, numpy as np; warnings.simplefilter('error', numhlo.FallbackWarning)")
run("from edited import *")
run("%load_ext autoreload")
run("%autoreload 2")
run("x, model = np.ones(1), Model()")
run("by_factor = [scaled, gradient, numhlo.grad(loss), mapped, ruled, numhlo.grad(lambda x: ruled(x).sum())]")
run("by_factor += [gains, loses, model.apply, model.static, lambda x: model.apply(x)]")
run("by_helper = [helped, numhlo.compile(lambda x: model.plain(x))]")
check(2, 3)
edit(1, 4, 3)
check(4, 3)
edit(2, 4, 5)
check(4, 5)
edit(3, 6, 7, "@numhlo.compile", "")
check(6, 7)
"""


def test_imported_functions_follow_edits(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", SESSION, MODULE], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
