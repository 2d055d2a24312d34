"""Nothing that a function reads is stale, and all that it writes reaches the caller."""

import collections
import copy
import dataclasses
import enum
import functools
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import assert_close, assert_matches

import numhlo

SCALE, TABLE, CALLS = 2.0, np.arange(3.0), 0


def shift(x):
    return x + 1


def test_globals_are_read_on_every_call(monkeypatch):
    def f(x):
        global CALLS
        CALLS += 1
        return shift(SCALE * x + TABLE)

    g, x = numhlo.compile(f, strict=True), np.ones(3)
    monkeypatch.setitem(globals(), "CALLS", 0)
    for name, value in (("SCALE", 2.0), ("SCALE", -1.5), ("TABLE", np.ones(3)), ("shift", np.tanh), ("SCALE", 3)):
        monkeypatch.setitem(globals(), name, value)
        TABLE[0] += 1
        assert_close(f(x), g(x))
    assert CALLS == 10


def test_closures_and_defaults():
    def make(rate):
        total = np.zeros(2)

        def f(x, extra=[1.0]):  # noqa: B006
            nonlocal rate
            rate *= 0.5
            total[:] += x * rate + extra[-1]
            extra.append(rate)
            return total, len(extra)

        return f

    f, g = make(8.0), numhlo.compile(make(8.0), strict=True)
    for _ in range(6):
        assert_close(f(np.ones(2)), g(np.ones(2)))
    assert g.cache_info().compilations == 2


class Mode(enum.Enum):
    FAST, EXACT = 1, 2


Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Body:
    position: np.ndarray
    mass: float = 1.0
    log: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        self.weight = 9.8 * self.mass

    def __add__(self, other):
        return Body(self.position + other.position, self.mass + other.mass)


class Base:
    made = 0

    def __init__(self, size):
        self.__weights = np.ones(size)
        Base.made += 1

    @property
    def weights(self):
        return self.__weights

    @weights.setter
    def weights(self, value):
        self.__weights = value / 2

    def __call__(self, x):
        return self.weights * x

    @staticmethod
    def twice(x):
        return 2 * x

    @classmethod
    def like(cls, x):
        return cls(len(x))


class Layer(Base):
    def __call__(self, x):
        self.last = x
        self.weights = self.weights + x
        return self.twice(super().__call__(x))


class Slotted:
    __slots__ = ("total", "unset")

    def __init__(self):
        self.total = 0


def objects(x):
    layer, body = Layer.like(x), Body(x, 2.0) + Body(x * 2)
    body.log.append(Point(layer(x), y=x[0]))
    return layer, dataclasses.replace(body, mass=5.0), copy.deepcopy(body), body.log[0]._replace(y=1).x


def types_of_tracers(x):
    first = x[0]
    return isinstance(first, float), type(x) is np.ndarray, np.isscalar(first), hasattr(x, "shape"), x.dtype


def library(x):
    from math import tau

    add = functools.partial(np.add, 1)
    return functools.reduce(np.maximum, [x, add(x), -x]) * tau, f"{x[0]:.2f} and {x!r}", "%d" % x[1], Mode.FAST.value  # noqa: UP031


@pytest.mark.parametrize("function", [objects, types_of_tracers, library])
def test_python_features(function):
    assert_matches(function, (np.arange(3.0),), (np.arange(3.0) - 4,))


def test_writes_to_the_callers_objects():
    def f(layer, slotted, config, items, space, mode):
        slotted.total += layer(config["x"]).sum()
        if slotted.total > 10:
            config["big"] = items.pop()
            del config["name"]
        config.setdefault("count", 0)
        items[0] += mode is Mode.FAST
        space.latest = items
        return config.get("missing"), items

    def call(size, mode):
        return lambda: (
            Layer(2),
            Slotted(),
            {"x": np.full(2, size), "name": "a"},
            [1, 2.5],
            types.SimpleNamespace(),
            mode,
        )

    assert_matches(f, call(0.5, Mode.FAST), call(4.0, Mode.FAST), call(4.0, Mode.EXACT))


def test_class_attributes_and_patched_methods(monkeypatch):
    g, before = numhlo.compile(lambda x: Layer(2)(x), strict=True), Base.made
    assert_close(np.full(2, 2.0), g(np.ones(2)))
    monkeypatch.setattr(Layer, "twice", lambda self, x: 3 * x, raising=False)
    assert_close(np.full(2, 3.0), g(np.ones(2)))
    assert Base.made == before + 2


def test_objects_that_start_to_be_the_same():
    def f(a, b):
        a["n"] += 1.0
        return b["n"], a is b

    shared = {"n": 1.0}
    assert_matches(f, ({"n": 1.0}, {"n": 5.0}), (shared, shared), ({"n": 1.0}, {"n": 5.0}))


def test_an_error_keeps_earlier_writes_only():
    def f(state, x, i):
        state.before = x.sum()
        state.fresh = np.zeros(2)
        state.items.append(1)
        x[0] = x[i]
        state.after = state.before
        state.fresh += 1
        state.items.append(2)

    assert_matches(f, *((types.SimpleNamespace(items=[]), np.arange(3.0), np.int64(i)) for i in (2, 3, -4)))


def test_scalars_do_not_keep_compiling():
    def f(x, step, rate, start):
        window = x[start : start + 4] * (rate if step % 3 else -rate)
        return window / (1 - 0.9**step), x[:step].sum(), np.zeros(int(1 / rate) // 100)

    calls = [(np.arange(40.0), step, 0.5 / step, step % 30) for step in range(1, 40)]
    assert assert_matches(f, *calls).cache_info().compilations <= 4


def test_equal_scalars_of_different_types():
    assert_matches(
        lambda x, k: (x + k, k), *((np.ones(2, np.int8), k) for k in (1, 1.0, True, np.int32(1), 1, 300, 2**70))
    )


def overlapping(first, second):
    def call():
        memory = np.arange(1.0, 25.0).reshape(4, 6)
        return first(memory), second(memory)

    return call


def test_arguments_that_overlap():
    def f(target, source):
        target += source
        target[0] *= source[-1]
        return source[1:], target

    picks = [
        lambda m: m[0, :4].copy(),
        lambda m: m[0, :4],
        lambda m: m[0, 2:],
        lambda m: m[::-1, 3],
        lambda m: m[1, :4],
    ]
    assert_matches(f, *(overlapping(a, b) for a in picks[1:4] for b in picks), lambda: (np.ones(4),) * 2)


def test_offsets_of_overlap_do_not_recompile():
    def f(target, source):
        target += source

    calls = [overlapping(lambda m: m.ravel()[:12], lambda m, k=k: m.ravel()[k : k + 12]) for k in range(1, 9)]
    assert assert_matches(f, *calls).cache_info().compilations == 1


@pytest.mark.parametrize("size", [3, 3000, 70_000])
def test_results_are_writable_and_stay_intact(size):
    def f(x, total):
        total += x
        return x * 2, x.copy()

    g, total = numhlo.compile(f, strict=True), np.zeros(size)
    memory = np.arange(size + 8.0)
    kept = [g(memory[offset : offset + size], total) for offset in range(8)]
    kept[0][0][:] = 0
    g(total.copy(), total.copy())
    for offset, (doubled, copied) in list(enumerate(kept))[1:]:
        assert_close((2 * memory[offset : offset + size], memory[offset : offset + size]), (doubled, copied))
    assert_close(8 * np.arange(size) + 28.0, total)
    assert g.cache_info().compilations == 1


def test_read_only_argument():
    frozen = np.ones(3)
    frozen.flags.writeable = False

    def f(x, y):
        y[0] = 5
        x += y

    assert_matches(f, lambda: (np.ones(3), np.ones(3)), lambda: (frozen, np.ones(3)), lambda: (np.ones(3), np.ones(3)))


def test_threads_share_one_compiled_function():
    g, barrier = numhlo.compile(lambda x, k: x * k + x.sum(), strict=True), threading.Barrier(4)

    def work(seed):
        barrier.wait()
        for k in np.linspace(seed, seed + 1, 200).tolist():
            x = np.full(5 if seed % 2 else 40_000, k)
            assert np.allclose(g(x, k), x * k + x.sum())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert g.cache_info().compilations == 2


def test_methods_and_nested_compilation():
    class Model:
        def __init__(self):
            self.weights = np.ones(2)

        @numhlo.compile(strict=True)
        def scale(self, x):
            self.weights *= x
            return self.weights.sum()

    model = Model()
    outer = numhlo.compile(lambda x: model.scale(x) + numhlo.compile(model.scale)(x), strict=True)
    assert (model.scale(2.0), outer(2.0)) == (4.0, 24.0)
    assert model.scale.cache_info().calls == 1


@pytest.mark.parametrize("place", [lambda tree: tree, numhlo.to_device])
def test_an_array_that_is_stored_after_a_check_is_the_one_returned(place):
    @numhlo.compile(strict=True)
    def descend(model, log, x):
        assert x.min() > 0
        model["w"] = model["w"] - x
        log.append(model["w"])
        assert x.max() < 5
        model["old"] = model["w"]
        return model["w"]

    model, log = place({"w": np.zeros(2)}), []
    assert descend(model, log, np.ones(2)) is model["w"] is model["old"] is log[0]
    for x in (0.0, 9.0):
        with pytest.raises(AssertionError):
            descend(model, log, np.full(2, x))
    assert model["w"] is log[1] and model["old"] is log[0] and [each[0] for each in log] == [-1, -10]
