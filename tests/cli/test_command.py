"""The `numhlo` command."""

import re
import subprocess
import sys

import numpy as np
import pytest
from oracle import assert_close

import numhlo
from numhlo.cli import main
from numhlo.cli.targets import parse_arguments

MODEL = """
import time
import numpy as np
import numhlo
from beside_the_model import SCALE

print("loading")

def predict(x, w, bias=0.0):
    return np.tanh(x @ w) * SCALE + bias

@numhlo.compile(checks=False)
def pick(x, i):
    return x[i]

def timed(x):
    return x * time.time()

if __name__ == "__main__":
    raise SystemExit("run as a script")
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "the modèl's.py").write_text(MODEL)
    (tmp_path / "beside_the_model.py").write_text("SCALE = 2.0\ndef double(x):\n    return x + x\n")
    (tmp_path / "broken.py").write_text("x = 1 / 0\n")
    return lambda *argv: (main(argv), *capsys.readouterr())


PREDICT = ("ir", "the modèl's.py:predict", "f32[8,3]", "float32[3,2]")


def test_the_ir_alone_goes_to_the_output(run):
    status, out, err = run(*PREDICT)
    assert (status, err) == (0, "loading\n")
    assert "tensor<8x2xf32>" in out
    assert "loading" not in out


@pytest.mark.parametrize(
    ("format", "part"),
    [
        ("graph", "'bias'"),
        ("hlo", "HloModule"),
        ("report", "FLOPs: 144"),
        ("explain", "one program"),
        ("html", "<html"),
    ],
)
def test_formats(run, tmp_path, format, part):
    assert run(*PREDICT, "-f", format, "bias=-0.5", "-o", "out.txt")[:2] == (0, "")
    assert part in (tmp_path / "out.txt").read_text("utf-8")


def test_a_compiled_function_keeps_its_options_and_a_module_is_found(run):
    assert "i32" not in run("ir", "the modèl's.py:pick", "f64[4]", "i64", "--format", "graph")[1]
    assert "tensor<2x3xf64>" in run("ir", "beside_the_model:double", "2x3")[1]


def test_arguments():
    texts = ["bf16[2]", "bool[]", "i8", "-3", "None", "'a=b'", "[(f64[1,2], 0.5), {'k': u8[0]}, []]", "axis=(0, 1)"]
    args, kwargs = parse_arguments(texts)
    assert (args[0].dtype.name, kwargs) == ("bfloat16", {"axis": (0, 1)})
    nested = [(np.zeros((1, 2)), 0.5), {"k": np.zeros(0, np.uint8)}, []]
    assert_close([np.array(False), np.int8(0), -3, None, "a=b", nested], args[1:])


@pytest.mark.parametrize(
    ("argv", "status", "part"),
    [
        (["missing.py:f"], 2, "no file missing.py"),
        (["broken.py"], 2, "expected file.py:function"),
        (["broken.py:f"], 1, "x = 1 / 0"),
        (["no_such_module:f"], 1, "No module named"),
        (["the modèl's.py:predcit"], 2, "it defines predict, pick, timed"),
        (["the modèl's.py:SCALE"], 2, "not a function"),
        (["the modèl's.py:predict", "3x4"], 2, "missing a required argument: 'w'"),
        (["the modèl's.py:predict", "3x4", "3x4"], 1, "always raises ValueError"),
        (["the modèl's.py:timed", "3x4"], 1, "`time.time` cannot be compiled"),
        (["the modèl's.py:timed", "3x4", "-f", "explain", "-o", "no/folder"], 1, "No such file"),
        (["the modèl's.py:timed", "f31[2]"], 2, "cannot read the argument"),
        (["the modèl's.py:timed", "f32[-1]"], 2, "cannot read the argument"),
        (["the modèl's.py:timed", "print('evaluated')"], 2, "cannot read the argument"),
    ],
)
def test_bad_input(run, argv, status, part):
    found, out, err = run("ir", *argv)
    assert (found, out) == (status, "")
    assert part in err
    assert "Traceback" not in err


def test_the_cache_is_shown_and_cleared(run, tmp_path, monkeypatch):
    from numhlo.runtime import disk_cache

    monkeypatch.setenv("NUMHLO_CACHE", str(tmp_path / "cache"))
    disk_cache.write(bytes(32), bytes(3000))
    (tmp_path / "cache" / "notes.txt").write_text("mine")
    assert re.search(r"programs  1\nsize      2\.9\d+ KiB", run("cache")[1])
    assert "Removed 1 " in run("cache", "clear")[1]
    assert "programs  0" in run("cache", "show")[1]
    assert (tmp_path / "cache" / "notes.txt").exists()
    monkeypatch.setenv("NUMHLO_CACHE", "off")
    assert "is off" in run("cache", "clear")[1]


def test_as_a_module():
    done = subprocess.run([sys.executable, "-m", "numhlo", "info"], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    assert all(part in done.stdout for part in (np.__version__, "jaxlib", str(numhlo.devices()[-1])))
