import json
import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from oracle import assert_close

import numhlo
from numhlo import nn, optim, random

HERE = Path(__file__).parent


class Counter:
    def __init__(self, value):
        self.steps, self.best, self.scale = value, float(value), np.float32(value)


def everything(seed):
    rng = np.random.default_rng(seed)
    weights, dtypes = rng.normal(size=(2, 3)), (bool, np.int8, np.uint64, ml_dtypes.bfloat16, np.float16, ">f4")
    return {
        "typed": [np.abs(weights * 9).astype(dtype) for dtype in dtypes],
        "odd": (weights.T.copy(order="F"), weights[0] + 1j * weights[1], np.array(seed + 0.5), np.zeros((0, 2))),
        "tied": (weights, weights, weights.T),
        "counter": Counter(seed),
        "generators": [rng, np.random.Generator(np.random.MT19937(seed)), random.Generator(seed)],
        "naïve name": np.full(1, seed),
    }


def assert_same(expected, found):
    draws = [[each.random() for each in tree.pop("generators")] for tree in (expected, found)]
    assert draws[0] == draws[1]
    assert_close(numhlo.to_numpy(expected), numhlo.to_numpy(found), slack=0)


def test_everything_comes_back_in_place(tmp_path):
    nn.save_checkpoint(tmp_path / "all", everything(1))
    target = everything(2)
    weights = target["tied"][0]
    assert nn.load_checkpoint(str(tmp_path / "all"), target) is target and target["tied"][1] is weights
    assert_same(everything(1), target)
    assert os.listdir(tmp_path) == ["all"]


def test_version_1_still_loads():
    tree = {"model": nn.Dense(2, 1), "epoch": 0, "rng": np.random.default_rng()}
    nn.load_checkpoint(HERE / "version_1.safetensors", tree)
    assert (tree["model"].weight.tolist(), tree["model"].bias.tolist(), tree["epoch"]) == ([[1], [2]], [3], 4)
    assert tree["rng"].random() == np.random.default_rng(5).random()


def test_other_programs_can_read_it_and_ndarrays_can_take_a_part(tmp_path):
    state = nn.TrainState(nn.Sequential(nn.Dense(2, 3, rng=0), nn.Dropout(0.1)), optim.Adam())
    nn.save_checkpoint(tmp_path / "run", state)
    assert np.array_equal(safetensors.numpy.load_file(tmp_path / "run")["model.layers.0.weight"], state.model[0].weight)
    plain = nn.load_checkpoint(tmp_path / "run", nn.Sequential(nn.Dense(2, 3), nn.Dropout(0.5)), part="model")
    assert type(plain[0].weight) is np.ndarray and np.array_equal(plain[0].weight, state.model[0].weight)
    assert plain[1].rate == 0.5


def with_header(contents, old, new):
    end = 8 + int.from_bytes(contents[:8], "little")
    header = contents[8:end].replace(old, new)
    return len(header).to_bytes(8, "little") + header + contents[end:]


def test_a_damaged_file_names_its_cause_and_changes_nothing(tmp_path):
    path, target = tmp_path / "file", everything(2)
    nn.save_checkpoint(path, everything(1))
    good = path.read_bytes()
    header = 8 + int.from_bytes(good[:8], "little")
    cases = [(good[:size], "truncated") for size in (0, 5, 8, 100, header, len(good) - 1)]
    cases += [
        (good + b"\n", "damaged"),
        (good[:header] + bytes(len(good) - header), "does not match its checksum"),
        (good.replace(b'"version":"2"', b'"version":"7"'), "format version 7"),
        (good.replace(b"PCG64", b"PCG65"), "list of contents does not match"),
        (good.replace(b'"U64"', b'"I64"'), "damaged"),
        (with_header(good, b'"I8"', b'"F8_E4M3"'), "damaged"),
        (b"\x80\x04\x95 this is a pickle", "not a safetensors file"),
        (safetensors.numpy.save({"x": np.ones(1)}), "did not write it"),
    ]
    for position in np.random.default_rng(0).integers(len(good), size=200):
        cases.append((good[:position] + bytes([good[position] ^ 1]) + good[position + 1 :], "Cannot load"))
    for contents, message in cases:
        path.write_bytes(contents)
        with pytest.raises(nn.CheckpointError, match=message):
            nn.load_checkpoint(path, target)
    assert_same(everything(2), target)


@pytest.mark.parametrize(
    ("model", "optimiser", "message"),
    [
        (nn.Dense(2, 4), optim.Adam(), r"`model.weight` is float32\[2, 3\] in the file, but float32\[2, 4\] here"),
        (nn.Dense(2, 3, dtype=float), optim.Adam(), r"but float64\[2, 3\] here"),
        (nn.Dense(2, 3, bias=False), optim.Adam(), r"`model.bias` is float32\[3\] in the file, but absent here"),
        (nn.Dense(2, 3), optim.SGD(0.5, 0.9), "`optimiser_state.velocity.weight` is absent in the file"),
    ],
)
def test_a_file_for_another_model_changes_nothing(tmp_path, model, optimiser, message):
    nn.save_checkpoint(tmp_path / "file", nn.TrainState(nn.Dense(2, 3), optim.Adam(0.123)))
    state = nn.TrainState(model, optimiser)
    before = numhlo.to_numpy(state)
    with pytest.raises(nn.CheckpointError, match=f"another model or optimiser: .*{message}"):
        nn.load_checkpoint(tmp_path / "file", state)
    assert_close(before, numhlo.to_numpy(state), slack=0)


@pytest.mark.parametrize("saved", [300, 2.5, np.nan, np.inf])
def test_a_number_that_does_not_fit_changes_nothing(tmp_path, saved):
    nn.save_checkpoint(tmp_path / "file", {"w": np.ones(2), "n": saved})
    tree = {"w": np.zeros(2), "n": np.int8(0)}
    with pytest.raises(nn.CheckpointError, match="int8 here cannot hold"):
        nn.load_checkpoint(tmp_path / "file", tree)
    assert not tree["w"].any()


def test_a_donated_array_changes_nothing(tmp_path):
    nn.save_checkpoint(tmp_path / "file", [np.ones(2), np.ones(2)])
    tree = [np.zeros(2), numhlo.to_device(np.zeros(2))]
    numhlo.compile(lambda x: -x, donate=0)(tree[1])
    with pytest.raises(numhlo.DonatedArrayError):
        nn.load_checkpoint(tmp_path / "file", tree)
    assert not tree[0].any()


def test_a_subclass_keeps_its_counters_but_not_its_settings(tmp_path):
    class Run(nn.TrainState):
        pass

    class Noisy(nn.Dropout):
        pass

    def new_run(count, rate):
        layers = nn.Conv(2, 2, 1), nn.ConvTranspose(2, 2, 1), nn.MaxPool(2), nn.GroupNorm(2, 1), nn.BatchNorm(2)
        run = Run(nn.Sequential(Noisy(rate), *layers, nn.MultiHeadAttention(2, 1)), optim.SGD())
        run.epoch = run.model[0].calls = count
        return run

    nn.save_checkpoint(tmp_path / "file", saved := new_run(7, 0.1))
    run = nn.load_checkpoint(tmp_path / "file", new_run(0, 0.5))
    assert (run.epoch, run.model[0].calls, run.model[0].rate) == (7, 7, 0.5)
    of_optimiser = {"optimiser.rate", "optimiser.momentum", "optimiser.nesterov", "optimiser_state.velocity"}
    assert set(nn.checkpoints.SavedContents(saved).values) == {"epoch", "model.layers.0.calls", *of_optimiser}


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(tensors, path, metadata):
        path.write_bytes(b"half")
        raise safetensors.SafetensorError("No space left on device")

    path = tmp_path / "file"
    nn.save_checkpoint(path, [np.ones(2)])
    with pytest.raises(TypeError, match="`0` is an array of dtype object"):
        nn.save_checkpoint(path, [np.array([None])])
    with pytest.raises(TypeError, match="`0` has a mask"):
        nn.save_checkpoint(path, [np.ma.array([1, 2], mask=[0, 1])])
    with pytest.raises(ValueError, match="__metadata__"):
        nn.save_checkpoint(path, {"__metadata__": np.ones(2)})
    with pytest.raises(FileNotFoundError, match="no folder"):
        nn.save_checkpoint(tmp_path / "absent" / "file", [np.ones(2)])
    with pytest.raises(FileNotFoundError):
        nn.load_checkpoint(tmp_path / "absent", [np.ones(2)])
    monkeypatch.setattr(safetensors.numpy, "save_file", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        nn.save_checkpoint(path, [np.zeros(2)])
    assert nn.load_checkpoint(path, [np.zeros(2)])[0].tolist() == [1, 1] and os.listdir(tmp_path) == ["file"]


def test_killed_in_the_middle_of_a_save_and_resumed(tmp_path):
    script, path = HERE / "resumable_run.py", tmp_path / "run.safetensors"
    environment = os.environ | {"PYTHONPATH": str(HERE.parents[1])}
    killed = subprocess.run([sys.executable, script, path], capture_output=True, text=True, env=environment)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    train = runpy.run_path(str(script))["train"]
    unbroken, resumed = list(train(tmp_path / "other")), list(train(path))
    assert len(unbroken) == 5 and [json.loads(line) for line in killed.stdout.splitlines()] == unbroken[:3]
    assert resumed == unbroken[2:]
