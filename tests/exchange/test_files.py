"""The exported file itself: its format, damage to it, and other processes and compilers that read it."""

import hashlib
import json
import os
import pickle
import runpy
import subprocess
import sys
import threading
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import numhlo
from numhlo.api.exporting import archive
from numhlo.lowering import reading

VERSION_1 = Path(__file__).parent / "data" / "version1.numhlo"  # `update`, exported under jaxlib 0.10.2
EXAMPLES = Path(__file__).parents[2] / "examples"
MATRIX = np.array([[2.0, 1.0], [1.0, 3.0]])


def update(state, x, rate=0.5, *, steps=2):
    for _ in range(steps):
        state.u += rate * np.arcsinh(MATRIX @ x)
    state.log.append(steps)
    if rate < 0:
        raise ValueError(f"the rate is {rate:.1f}")
    return {
        "eigenvalues": np.linalg.eigvalsh(MATRIX * rate),
        "positive": x[x > 0],
        "tail": state.u[1:],
        "item": x[steps],
    }


def new_state():
    return types.SimpleNamespace(u=np.zeros(2), log=[])


def test_a_file_of_version_1_still_loads():
    g, x, ours, plain = numhlo.load(VERSION_1), np.array([-1.0, 4.0]), new_state(), new_state()
    got, want = g(ours, x, 0.25, steps=1), update(plain, x, 0.25, steps=1)
    for key in want:
        assert_allclose(got[key], want[key], strict=True)
    assert_allclose(ours.u, plain.u)
    assert ours.log == [1] and np.shares_memory(got["tail"], ours.u)
    with pytest.raises(ValueError, match=r"the rate is -2\.0"):
        g(ours, x, rate=-2.0)
    with pytest.raises(IndexError, match="index 2"):
        g(ours, x)


def test_any_damage_is_reported(tmp_path):
    data, path = VERSION_1.read_bytes(), tmp_path / "f"
    places = [0, 10, len(data) - 1, *np.random.default_rng(0).integers(len(data), size=40)]
    flipped = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in places]
    for damaged in (*flipped, *(data[:at] for at in places), data + b"\n", b"\x80\x04 a pickle"):
        path.write_bytes(damaged)
        with pytest.raises(numhlo.ExportFileError, match="damaged"):
            numhlo.load(path)
    with pytest.raises(FileNotFoundError):
        numhlo.load(tmp_path / "none")


def test_whole_files_that_cannot_be_used(tmp_path):
    with archive.reading(VERSION_1) as contents:
        foreign_call = reading.as_text(contents.module).replace("lapack_dsyevd_ffi", "unknown_routine").encode()
    for changed, words in [
        (contents._replace(manifest=contents.manifest | {"version": 2}), "version 2.*Upgrade"),
        (contents._replace(manifest={"weights": []}), "not a valid"),
        (contents._replace(module=contents.module[:200]), "not a valid"),
        (contents._replace(module=foreign_call), "unknown_routine"),
    ]:
        archive.write(str(tmp_path / "f"), changed)
        with pytest.raises(numhlo.ExportFileError, match=words):
            numhlo.load(tmp_path / "f")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def disk_is_full(descriptor):
        raise OSError(28, "No space left on device")

    numhlo.export(np.sin, path := tmp_path / "f", np.ones(2))
    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", disk_is_full)
    with pytest.raises(OSError, match="No space"):
        numhlo.export(np.cos, path, np.ones(2))
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == before


def in_a_fresh_process(path, x):
    np.save(path.with_name("x.npy"), x)
    code = f"import numpy as np, numhlo; np.save('y.npy', numhlo.load({path.name!r})(np.load('x.npy')))"
    environment = os.environ | {"PYTHONPATH": str(Path(numhlo.__file__).parents[1]), "NUMHLO_CACHE": "off"}
    subprocess.run([sys.executable, "-c", code], cwd=path.parent, env=environment, check=True, timeout=300)
    return np.load(path.with_name("y.npy"))


def under_iree(path, x):
    """Uses nothing of numhlo: only the archive, as the manual describes it."""
    compiler, runtime = pytest.importorskip("iree.compiler"), pytest.importorskip("iree.runtime")
    with zipfile.ZipFile(path) as members:
        manifest, module = json.loads(members.read("manifest.json")), members.read("module.mlirbc")
        weights = [
            np.frombuffer(members.read(f"weights/{index}"), each["dtype"]).reshape(each["shape"])
            for index, each in enumerate(manifest["weights"])
        ]
    flags = ["--iree-llvmcpu-target-cpu=host"]
    binary = compiler.compile_str(module, target_backends=["llvm-cpu"], input_type="stablehlo", extra_args=flags)
    return runtime.load_vm_flatbuffer(binary, driver="local-sync").main(x, *weights).to_host()


def tutorial():
    names, rng = runpy.run_path(str(EXAMPLES / "tutorial.py")), np.random.default_rng(0)
    layers, predict = names["make_layers"]([2, 32, 32, 2], rng), names["predict"]
    return lambda x: predict(layers, x), names["make_batches"](rng)[0][0]


def resnet():
    names = runpy.run_path(str(EXAMPLES / "resnet18.py"))
    try:
        model, classify = names["ResNet18"](names["load_weights"]()), names["classify"]
    except (ImportError, OSError) as error:
        pytest.skip(f"needs the pretrained weights: {error}")
    return lambda x: classify(model, x), np.random.default_rng(0).random((1, 224, 224, 3), np.float32)


@pytest.mark.parametrize("consumer", [in_a_fresh_process, under_iree])
@pytest.mark.parametrize("model", [tutorial, pytest.param(resnet, marks=pytest.mark.slow)])
def test_models_give_the_same_outputs_elsewhere(model, consumer, tmp_path):
    function, x = model()
    numhlo.export(numhlo.compile(function), tmp_path / "model.numhlo", x)
    assert_allclose(consumer(tmp_path / "model.numhlo", x), function(x), rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("start", [b"", b"PK\x03\x04", VERSION_1.read_bytes()[:100]], ids=["zeros", "zip", "ours"])
def test_a_huge_file_of_another_kind_is_not_read(tmp_path, start):
    (path := tmp_path / "f").write_bytes(start)
    os.truncate(path, 1 << 40)  # sparse
    with pytest.raises(numhlo.ExportFileError, match="damaged"):
        numhlo.load(path)
    path.unlink()


def test_a_compressed_member_is_not_unpacked(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "f", "w", zipfile.ZIP_DEFLATED) as members:
        members.comment = bytes(64)
        members.writestr("manifest.json", " " * 100_000)
    body = path.read_bytes()[:-64]
    path.write_bytes(body + hashlib.sha256(body).hexdigest().encode())
    with pytest.raises(numhlo.ExportFileError, match="compressed"):
        numhlo.load(path)


def test_writing_gives_the_bytes_of_version_1_and_a_pipe_can_be_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[VERSION_1.read_bytes()], daemon=True).start()
    with archive.reading(pipe) as contents:
        archive.write(str(tmp_path / "f"), contents)
    assert (tmp_path / "f").read_bytes() == VERSION_1.read_bytes()


def test_a_pickle_of_version_0_1_0_still_loads():
    saved = pickle.loads((VERSION_1.parent / "version_0_1_0.pickle").read_bytes())
    assert (saved["scalar"], saved["view"].tolist()) == (15, [[1, 4], [2, 5]]) and type(saved["x"]) is numhlo.Array
    assert_allclose(
        saved["model"](saved["x"]),
        [[0.6508601903915405, -0.14348624646663666], [0.9186202883720398, -1.2973753213882446]],
        rtol=1e-4,
    )
    assert saved["rng"].random(2).tolist() == [0.4429409430325001, 0.14130607738498124]
