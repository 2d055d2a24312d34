import collections
import copy
import math
import pickle
import re

import numpy as np
import pytest
from oracle import assert_close, assert_matches, outcome

import numhlo
from numhlo import nn, optim
from numhlo.sharding import Mesh, axes_of, constrain, shard

RNG = np.random.default_rng(0)
strict = numhlo.compile(strict=True)


@pytest.fixture(scope="module")
def line():
    return Mesh("cpu", data=4)


@pytest.fixture(scope="module")
def square():
    return Mesh("cpu", data=2, model=2)


def collectives(function, *args):
    """By kind, the most elements that one of them gives."""
    largest = collections.Counter()
    pattern = r"= (.+?) (all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter)(?:-start)?\("
    for types, kind in re.findall(pattern, function.lower(*args).optimized_hlo):
        for shape in re.findall(r"\[([\d,]*)\]", types):
            largest[kind] = max(largest[kind], math.prod(map(int, filter(None, shape.split(",")))))
    return largest


def relax(u, tolerance):
    steps = 0
    while True:
        new = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        change = np.abs(new - u[1:-1, 1:-1]).max()
        u[1:-1, 1:-1] = new
        steps += 1
        if change < tolerance:
            return steps


@pytest.mark.parametrize(("mesh", "axes"), [("line", ("data", None)), ("square", ("data", "model"))])
def test_a_stencil_exchanges_only_halos(request, mesh, axes):
    u, compiled = RNG.random((32, 32)), strict(relax)
    sharded = shard(u, request.getfixturevalue(mesh), *axes)
    view, before = sharded[3], sharded.storage.buffer
    assert compiled(sharded, 1e-2) == relax(u, 1e-2)
    assert before.is_deleted(), "it is updated in place"
    assert_close(u, np.asarray(sharded))
    assert_close(u[3], np.asarray(view))
    assert axes_of(sharded) == axes
    found = collectives(compiled, sharded, 1e-2)
    assert found.keys() == {"collective-permute", "all-reduce"}
    assert (found["collective-permute"] <= 2 * 32, found["all-reduce"]) == (True, 1)


class Classifier:
    def __init__(self):
        rng = np.random.default_rng(1)
        self.up, self.down = (rng.normal(size=shape).astype("f4") / 4 for shape in ((8, 32), (32, 4)))
        self.bias = np.zeros(32, "f4")

    def __call__(self, x):
        return np.maximum(x @ self.up + self.bias, 0) @ self.down


def cross_entropy(logits, labels):
    shifted = logits - logits.max(1, keepdims=True)
    return (np.log(np.exp(shifted).sum(1)) - shifted[np.arange(len(labels)), labels]).mean()


BATCH = RNG.normal(size=(64, 8)).astype("f4"), RNG.integers(4, size=64)
BY_COLUMN_THEN_ROW = {"up": (None, "model"), "bias": "model", "down": "model"}


def train(model, batch):
    state = nn.TrainState(model, optim.Adam(0.01))
    return state, [float(state.step(cross_entropy, *batch)) for _ in range(5)]


@pytest.mark.parametrize(
    ("sizes", "rules", "batch_axis"),
    [
        ({"data": 4}, {}, "data"),
        ({"model": 4}, BY_COLUMN_THEN_ROW, None),
        ({"data": 2, "model": 2}, BY_COLUMN_THEN_ROW, "data"),
    ],
    ids=["data", "tensor", "both"],
)
def test_parallel_training_matches_one_device(sizes, rules, batch_axis):
    mesh = Mesh("cpu", **sizes)
    batch = shard(BATCH, mesh, batch_axis)
    (one, want), (state, got) = train(Classifier(), BATCH), train(shard(Classifier(), mesh, rules=rules), batch)
    np.testing.assert_allclose(got, want, rtol=1e-5)
    np.testing.assert_allclose(state.model.up, one.model.up, atol=1e-5)
    assert axes_of(state.model.up) == rules.get("up", (None, None))
    found = collectives(state.step, cross_entropy, *batch)
    assert found.keys() == {"all-reduce"}


def test_constraints_steer_propagation_and_derivatives(line):
    def f(x):
        return constrain(np.sin(x), None, "data")

    def loss(x):
        return (constrain(x, None, "data") ** 2).sum()

    x = RNG.random((8, 8))
    rows = shard(x, line, "data")
    assert axes_of(strict(f)(rows)) == (None, "data")
    assert "sdy.sharding_constraint" in strict(f).lower(rows).stablehlo
    gradient = numhlo.grad(loss)(shard(x, line))
    assert axes_of(gradient) == (None, "data")
    assert_close(2 * x, np.asarray(gradient))
    batched = numhlo.vmap(lambda row: constrain(row * 2, "data"))(shard(x, line))
    assert axes_of(batched) == (None, "data")
    assert_close(2 * x, np.asarray(batched))


def writes_through_constraints(x, y):
    constrain(x, "data")[0] = 5
    h = constrain(y * 2, "data")
    for _ in range(len(x)):
        h = constrain(np.tanh(h), "data")
        h += constrain(x, "data")
    h[1] = constrain(x[0], "data")
    return h, constrain(y, "data"), constrain(h[1:], None), constrain(2.0)


@pytest.mark.parametrize("on_mesh", [False, True])
def test_a_constraint_changes_no_meaning(line, on_mesh):
    x = RNG.random((6, 5))  # neither axis divides evenly
    assert constrain(x, "data") is x
    compiled = assert_matches(writes_through_constraints, (x, x + 1), device=line if on_mesh else "cpu")
    assert ("sdy." in compiled.lower(x, x + 1).stablehlo) == on_mesh


def test_constraints_inside_checkpoints_and_custom_rules(line):
    @numhlo.custom_jvp
    def twice(x):
        return constrain(x, "data") * 2

    twice.defjvp(lambda primals, tangents: (twice(*primals), 2 * constrain(tangents[0], "data")))

    def loss(x):
        h = np.sin(x)
        return numhlo.checkpoint(lambda a: twice(constrain(a, "data")) * constrain(h, "data"))(h).sum()

    x = RNG.random(8)
    assert_close(2 * np.sin(2 * x), np.asarray(numhlo.grad(loss)(shard(x, line, "data"))))


def test_donation(line):
    step = numhlo.compile(lambda x: x * 2, strict=True, donate="x")
    x = shard(np.ones(8), line, "data")
    y = step(x)
    assert (y.tolist(), axes_of(y)) == ([2] * 8, ("data",))
    with pytest.raises(numhlo.DonatedArrayError):
        np.asarray(x)


def test_eager_operations(square):
    x = RNG.random((4, 6))
    a = shard(x, square, "data", "model")
    snapshot, twin = np.asarray(a), copy.deepcopy(a)
    for each in (x, a):
        each[1:3] += each[0]
        each[each > 1] = 0
    assert_close(x, numhlo.to_numpy(a))
    assert_close(x.T @ x, np.asarray(a.T @ a))
    assert float(a[2, 3]) == x[2, 3]
    assert axes_of(a) == axes_of(a + 1) == axes_of(twin) == ("data", "model")
    assert_close(snapshot, np.asarray(twin))
    assert "Mesh('cpu', data=2, model=2)[data, model]" in repr(a)
    assert pickle.loads(pickle.dumps(a.device)) == a.device
    for moved in (shard(a, square, "model"), shard(a.T, square).T, a.to_device("cpu"), pickle.loads(pickle.dumps(a))):
        assert_close(x, np.asarray(moved))


def test_other_arguments_are_sent_and_written_back(line):
    def f(x, host, single, scale):
        host += x * scale
        single[...] = x.sum()
        return x[x > 2], int(x[1]), x.max() > 0

    host, single = np.ones(8), numhlo.to_device(np.zeros(2), "cpu")
    chosen, number, flag = strict(f)(shard(np.arange(8.0), line, "data"), host, single, 2.0)
    assert (chosen.tolist(), number, bool(flag)) == ([3, 4, 5, 6, 7], 1, True)
    assert (host.tolist(), single.tolist(), str(single.device)) == (list(range(1, 17, 2)), [28, 28], "cpu:0")


def test_effects_happen_once_and_errors_keep_earlier_writes(line, capsys):
    def f(x, rng, last):
        for i in range(last):
            x[i] = rng.random()
            print(i, round(float(x.sum()), 6))

    x = np.zeros(4)
    sharded = shard(x, line, "data")
    assert outcome(f, (x, np.random.default_rng(0), 6))["raised"] is IndexError
    want = capsys.readouterr().out
    assert outcome(strict(f), (sharded, np.random.default_rng(0), 6))["raised"] is IndexError
    assert capsys.readouterr().out == want
    assert_close(x, np.asarray(sharded))
    with pytest.raises(ZeroDivisionError):
        strict(lambda x: numhlo.host_call(lambda x: 1 // 0, x, x))(sharded)


def test_rows_at_run_time_places_and_stacks_of_matrices_are_not_gathered(line):
    def f(u, stack, row):
        u[row] += u[row - 1]
        return np.linalg.cholesky(stack)

    u, stack, compiled = RNG.random((16, 8)), np.eye(3) * RNG.uniform(1, 2, (8, 1, 1)), strict(f)
    arguments = shard((u, stack), line, "data")
    assert_close(f(u, stack, 4), np.asarray(compiled(*arguments, np.int64(4))))
    assert_close(u, np.asarray(arguments[0]))
    assert not collectives(compiled, *arguments, np.int64(4))["all-gather"]


def test_no_tuning_for_one_cpu_reaches_a_mesh(line):
    def f(a, x):
        for _ in range(50):
            x = np.sin(x)
        return a @ x

    text = numhlo.compile(f, device=line).lower(np.ones((256, 256)), np.ones(256)).optimized_hlo
    assert "inlineable" not in text
    assert set(re.findall(r'custom_call_target="(\w+)"', text)) <= {"numhlo_keep_denormals"}


def test_nan_survives_a_divided_maximum(line):
    def f(x, places):
        largest = np.zeros(3)
        np.maximum.at(largest, places, x)
        return x.max(), x.min(), x.argmax(), largest

    x = np.arange(8.0)
    x[5] = np.nan
    arguments = x, np.arange(8) % 3
    assert_close(outcome(f, arguments)["result"], numhlo.to_numpy(strict(f)(*shard(arguments, line, "data"))))


def test_rules_follow_paths(square):
    tied = np.ones((4, 4))
    tree = {"layers": [{"w": tied, "b": np.ones(4)}, {"w": np.ones((4, 4))}], "out": tied, "n": np.zeros(()), "k": 3}
    placed = shard(tree, square, "data", rules={"['out']": (None, "model"), "[1]*": [("model", "data")]})
    assert placed["out"] is placed["layers"][0]["w"]
    found = [axes_of(x) for x in (placed["out"], placed["layers"][0]["b"], placed["layers"][1]["w"], placed["n"])]
    assert found == [(None, "model"), ("data",), (("model", "data"), None), ()]
    assert placed["k"] == 3


def test_meshes(line):
    assert Mesh("cpu", data=4) == line == Mesh(line.devices, data=-1) != Mesh(line.devices[::-1], data=4)
    assert Mesh(line.devices, a=-1, b=2).sizes == {"a": 2, "b": 2}
    assert not set(line.devices) & set(numhlo.devices())
    assert (shard(np.ones(3), Mesh("cpu", data=1), "data") + 1).tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (
            lambda m: shard({"x": np.ones((6, 4))}, m, "data"),
            ValueError,
            r"axis 0 of `\['x'\]` has length 6.*pad it to 8",
        ),
        (lambda m: shard(np.ones(4), m, "rows"), ValueError, "no axis named 'rows'"),
        (lambda m: shard(np.ones((4, 4)), m, "data", "data"), ValueError, "repeats"),
        (lambda m: shard(np.ones(4), m, None, "data"), ValueError, "has 1 axes"),
        (lambda m: shard(np.ones(4), m, 0), TypeError, "name"),
        (lambda m: shard(np.ones(4), "data"), TypeError, "Mesh"),
        (lambda m: shard(Classifier(), m, rules={"p": "data"}), ValueError, "matches no array"),
        (lambda m: constrain(np.ones(4), 'x"}]>'), TypeError, "name"),
        (lambda m: strict(lambda x: constrain(x + 1, "rows"))(shard(np.ones(4), m)), numhlo.NumhloError, "'rows'"),
        (lambda m: strict(lambda x: shard(x, m))(np.ones(4)), numhlo.TraceError, "constrain"),
        (lambda m: shard(np.ones(4), m) + shard(np.ones(4), Mesh("cpu", x=4)), numhlo.NumhloError, "at once"),
        (lambda m: numhlo.compile(np.sin, device="cpu")(shard(np.ones(4), m)), numhlo.NumhloError, "at once"),
        (lambda m: Mesh(), ValueError, "axes"),
        (lambda m: Mesh(a=0), ValueError, "positive"),
        (lambda m: Mesh(m.devices, a=3), ValueError, "does not fit"),
        (lambda m: Mesh(m.devices[:1] * 2, a=2), ValueError, "distinct"),
        (lambda m: Mesh("cpu", a=10**6), ValueError, "at most"),
    ],
)
def test_bad_input(line, call, kind, message):
    with pytest.raises(kind, match=message):
        call(line)


@pytest.mark.parametrize("seed", range(6))
def test_random_windows_match_numpy(square, seed):
    rng = np.random.default_rng(seed)

    def window(sizes, steps):
        starts = [rng.integers(12 - (size - 1) * step) for size, step in zip(sizes, steps, strict=True)]
        return tuple(
            slice(int(a), int(a + (n - 1) * s + 1), int(s)) for a, n, s in zip(starts, sizes, steps, strict=True)
        )

    pairs = [[window(sizes, rng.integers(1, 3, 2)) for _ in range(2)] for sizes in rng.integers(1, 7, (3, 2))]

    def f(u):
        for target, source in pairs:
            u[target] += u[source][::-1]
        u.reshape(-1)[1:] = u.reshape(-1)[:-1] * 2

    u = rng.integers(100, size=(12, 12))
    sharded = shard(u, square, *[("data", "model"), (None, ("model", "data")), ("model",)][seed % 3])
    strict(f)(sharded)
    f(u)
    assert_close(u, np.asarray(sharded))


def convolutional():
    rng = np.random.default_rng(0)
    layers = nn.Conv(2, 4, (3, 3), rng=rng), nn.BatchNorm(4, nn.relu), nn.MaxPool((2, 2)), nn.Flatten()
    return nn.Sequential(*layers, nn.Dropout(0.2, rng=rng), nn.Dense(36, 4, rng=rng))


def attentive():
    rng = np.random.default_rng(0)
    layers = nn.Embedding(8, 8, rng=rng), nn.MultiHeadAttention(8, 2, causal=True, rng=rng), nn.LayerNorm(8)
    return nn.Sequential(*layers, nn.Flatten(), nn.Dense(32, 4, rng=rng))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "x"),
    [(convolutional, RNG.normal(size=(8, 8, 8, 2)).astype("f4")), (attentive, RNG.integers(8, size=(8, 4)))],
)
def test_layers_train_and_restore_on_a_mesh(line, tmp_path, make, x):
    def losses(state, batch):
        return [float(state.step(nn.cross_entropy, *batch)) for _ in range(3)]

    batch = x, np.arange(8) % 4
    one, many, restored = (nn.TrainState(make(), optim.SGD(0.05), device=device) for device in ("cpu", line, line))
    sharded = shard(batch, line, "data")
    np.testing.assert_allclose(losses(many, sharded), losses(one, batch), rtol=1e-5)
    assert collectives(many.step, nn.cross_entropy, *sharded).keys() == {"all-reduce"}
    nn.save_checkpoint(tmp_path / "state", many)
    nn.load_checkpoint(tmp_path / "state", restored)
    np.testing.assert_allclose(losses(restored, sharded), losses(one, batch), rtol=1e-5)


def test_a_program_from_the_disk_cache_knows_its_divisions(line):
    def f(x, y):
        return constrain(x + y, None, "data")

    for _ in range(2):  # each compiled function has its own programs in memory
        result = strict(f)(shard(np.ones((4, 4)), line, "data"), np.ones((4, 4)))
        assert (axes_of(result), result.tolist()) == ((None, "data"), [[2] * 4] * 4)


def test_fourier_transforms_beside_collectives(square):
    def f(x):
        x = constrain(x * 2, "data", "model")
        return np.fft.irfft(x, n=7, axis=0), np.fft.irfft(x, n=2)

    assert_matches(f, (RNG.random((3, 6)),), device=square)
