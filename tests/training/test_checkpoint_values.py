import collections
import dataclasses
import datetime
import enum
import logging
import pathlib
import random
import sys
from fractions import Fraction
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import numhlo
from numhlo import nn, optim

Pair = collections.namedtuple("Pair", "step loss")
Phase = enum.Enum("Phase", "WARM COLD")


@dataclasses.dataclass
class Record:
    loss: float


@pytest.fixture
def reload(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, __name__, SimpleNamespace(Pair=Pair, Phase=Phase))

    def reload(saved, target, part=""):
        nn.save_checkpoint(tmp_path / "file", saved)
        return nn.load_checkpoint(tmp_path / "file", target, part)

    return reload


VALUES = [
    *(None, True, "naïve", b"\0\xff", 2**80, -0.0, float("nan"), 1 - 2j, range(1, 9, 2), Fraction(1, 3), Phase.COLD),
    *(np.float32(0.1), np.True_, np.str_("a"), np.str_(""), ml_dtypes.bfloat16(3), np.dtype(">i2"), pathlib.Path("a")),
    *([0.5, 1, [True, "x"]], (1, (2,)), [], {1: None, "1": {(2, 3): []}}, {4}, frozenset("a"), [Pair(1, 0.5)]),
    *(collections.deque([1], 3), collections.Counter("aab"), collections.OrderedDict(b=1, a=2)),
    *(collections.defaultdict(list, a=[1]), datetime.datetime(2020, 1, 2, 3), datetime.timedelta(1, 2, 3)),
]


@pytest.mark.parametrize("value", VALUES, ids=repr)
def test_a_value_comes_back_as_it_was(reload, value):
    for target in ({"w": np.zeros(1), "value": "other"}, {"w": np.zeros(1)}):
        found = reload({"w": np.ones(1), "value": value}, target)["value"]
        assert type(found) is type(value) and repr(found) == repr(value)


def test_containers_are_refilled_in_place(reload):
    losses, window, row = [9.0] * 3, collections.defaultdict(lambda: 5), [0]
    run = SimpleNamespace(w=np.zeros(1), log={"losses": losses, "stale": 1}, same=losses, window=window, rows=[row] * 2)
    history = [numhlo.to_device(np.float32(2)), 1.0]
    saved = SimpleNamespace(w=np.ones(1), log={"losses": history}, same=history, window={"a": 1}, rows=[[1], [2]])
    reload(saved, run)
    assert run.log == {"losses": [2, 1]} and run.log["losses"] is run.same is losses
    assert run.window is window and (window["a"], window["b"]) == (1, 5) and run.rows == [[1], [2]]


def test_values_beside_arrays_in_lists_and_tuples(reload):
    def tree(n):
        return np.full(1, n), n, {"pair": (np.full(1, n), [np.full(1, n), str(n)], n)}

    found = reload(tree(1), target := tree(0))
    assert repr(found) == repr(tree(1)) and found[2] is target[2]


def test_every_kind_of_generator(reload):
    def tree(seed):
        return np.ones(1), random.Random(seed), np.random.RandomState(seed), np.random.Philox(seed)

    def draws(tree):
        return tree[1].random(), tree[2].normal(), tree[3].random_raw()

    reload(tree(1), target := tree(2))
    assert draws(target) == draws(tree(1))


def test_a_part_may_be_a_value(reload):
    saved = {"w": np.ones(1), "log": {"losses": [1, 2], "epoch": 3}}
    assert reload(saved, [], "log.losses") == [1, 2] and reload(saved, 0, "log.epoch") == 3
    with pytest.raises(nn.CheckpointError, match="nothing under `logs`"):
        reload(saved, {}, "logs")


def test_code_handles_and_modes_stay_as_the_loader_set_them(reload):
    def tree():
        state = nn.TrainState(nn.Sequential(nn.Dense(2, 2), nn.Dropout(0.5), np.tanh, lambda x: x), optim.Adam())
        return {"state": state, "log": logging.getLogger(), "device": state.count.device, "step": state.step}

    target = tree()
    model = nn.freeze(nn.eval_mode(target["state"].model), "bias")
    reload(tree(), target)
    assert not model[1].training and list(nn.parameters(model)) == ["layers.0.weight"]


@pytest.mark.parametrize(
    "value", [iter([1]), collections.deque([np.ones(1)]), bytearray(1), [1, object()], numhlo.compile(nn.Dense(1, 1))]
)
def test_what_cannot_be_stored_is_an_error(tmp_path, value):
    with pytest.raises(TypeError, match="`value"):
        nn.save_checkpoint(tmp_path / "file", {"w": np.ones(1), "value": value})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("saved", "here"), [([Record(1.0)], []), (0.1, Record(1.0)), (random.Random(), None)])
def test_a_value_with_no_place_is_an_error_that_changes_nothing(reload, saved, here):
    target = {"w": np.zeros(1), "log": [0], "value": here}
    with pytest.raises(nn.CheckpointError, match="`value"):
        reload({"w": np.ones(1), "log": [1], "value": saved}, target)
    assert not target["w"].any() and target["log"] == [0]


def test_version_1_leaves_alone_what_it_did_not_hold():
    tree = {"model": nn.Dense(2, 1), "epoch": 0, "rng": np.random.default_rng(), "log": [1], "old": random.Random()}
    nn.load_checkpoint(pathlib.Path(__file__).parent / "version_1.safetensors", tree)
    assert (tree["epoch"], tree["log"]) == (4, [1])
