"""Seeded random programs that read and write through every form of index, and through chains of views."""

import copy
import importlib.util
import operator
import os
import random

import numpy as np
import pytest
from oracle import assert_matches, outcome

import numhlo

ROUNDS = int(os.environ.get("NUMHLO_FUZZ_ROUNDS", "1"))  # more rounds make a longer search
SHAPE = (4, 3, 5)
LAYOUTS = {
    "dense": lambda x: x,
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[::-1, ::2],
    "permuted": lambda x: x.transpose(1, 0, 2).copy().transpose(1, 0, 2),
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
}


def arguments(seed, layout):
    """`x` is indexed. `k` holds small integers of either sign, and `m` is a mask with the shape of `x`."""
    rng = np.random.default_rng(seed)
    x = LAYOUTS[layout](rng.permutation(60).reshape(SHAPE).astype(float))
    return x, rng.integers(-3, 3, 6), rng.random(SHAPE) < 0.6


class Writer:
    """Writes random expressions. Those that NumPy rejects are mostly thrown away later."""

    def __init__(self, seed, traced):
        self.random = random.Random(seed)
        self.traced = traced

    def pick(self, *options):
        return self.random.choice(options)

    def integer(self):
        if self.traced and self.random.random() < 0.6:
            return f"k[{self.random.randrange(6)}]" + self.pick("", "", " + 1", " * 2")
        return str(self.random.randint(-4, 4))

    def slice(self):
        start = self.pick("", self.integer())
        stop = self.pick("", self.integer(), f"{start or 0} + 2")
        return f"{start}:{stop}:{self.pick('', '', '', '-1', '2', '-2', '3')}"

    def basic(self):
        return self.pick(self.integer(), self.slice(), self.slice(), self.slice(), self.pick(":", "None", "..."))

    def advanced(self):
        integers = self.pick("k[:2]", "k[2:4, None]", "[0, -1]", "[[1], [0]]", "k[4, ...]", "[]", "k[k > 0]", "k[:1]")
        masks = self.pick("m[:, 0, 0]", "m[0, :, 0]", "m[0, 0]", "m[0]", "m[..., 1]", "m", "True", "m[0, 0, 0]")
        return self.pick(integers, masks)

    def key(self, advanced):
        items = [self.basic() for _ in range(self.random.randint(not advanced, 2 + (not advanced)))]
        for _ in range(advanced and self.pick(1, 1, 2)):
            items.insert(self.random.randint(0, len(items)), self.advanced())
        return f"[{', '.join(items)}]"

    def view(self):
        rearranged = self.pick(".T", ".swapaxes(0, -1)", "[::-1]", "[...]")
        reshaped = self.pick(".reshape(-1)", ".ravel()", ".reshape(2, -1)", ".reshape(-1, 3, order='F')", ".squeeze()")
        return self.pick(self.key(False), self.key(False), rearranged, rearranged if self.traced else reshaped)

    def statements(self, advanced, write):
        chain = "".join(self.view() for _ in range(self.pick(0, 0, 1) if advanced else self.pick(0, 1, 2, 3)))
        target = f"y{self.key(advanced)}"
        if not write:
            return [f"y = x{chain}", f"return {target}"]
        update = self.pick("= -1", "+= 100", f"= -{target}", f"= {target}[::-1] * 2", "= k[:1]", "= k[:2]")
        return ["x = x.copy()", f"y = x{chain}", f"{target} {update}", "return x, y"]


def module_of(path, bodies):
    functions = [f"def f{n}(x, k, m):\n    " + "\n    ".join(body) for n, body in enumerate(bodies)]
    path.write_text("\n\n\n".join(functions) + "\n")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return [getattr(module, f"f{n}") for n in range(len(bodies))]


def each(functions, x, k, m):
    return [function(x, k, m) for function in functions]


def check_programs(path, writer, layout, advanced, write, count):
    bodies = [writer.statements(advanced, write) for _ in range(12 * count)]
    functions = module_of(path, bodies)
    seeds = range(3)

    def failures(function):
        return sum("raised" in outcome(function, arguments(seed, layout)) for seed in seeds)

    sound = [function for function in functions if not failures(function)][:count]
    rejected = [function for function in functions if failures(function) == 3][:1]
    rejected += [function for function in functions if 0 < failures(function) < 3][:1]
    assert len(sound) > count // 2

    def check(function, *leading):
        return assert_matches(function, *(lambda seed=seed: (*leading, *arguments(seed, layout)) for seed in seeds))

    try:
        assert check(each, sound).cache_info().compilations == 1
    except (AssertionError, numhlo.NumhloError, ValueError):
        rejected = sound + rejected  # to find the one at fault
        if len(sound) == 1:
            raise
    else:
        sound = []
    for function in rejected:
        print(*bodies[functions.index(function)], sep="; ")
        check(function)
    assert not sound, "the programs differ from NumPy only when they are compiled together"


@pytest.mark.parametrize("round_", range(ROUNDS))
@pytest.mark.parametrize("write", [False, True], ids=["read", "write"])
@pytest.mark.parametrize("traced", [False, True], ids=["static", "traced"])
@pytest.mark.parametrize("advanced", [False, True], ids=["basic", "advanced"])
def test_random_indices(tmp_path, advanced, traced, write, round_):
    seed = 8 * round_ + 4 * advanced + 2 * traced + write
    layout = ("dense", "fortran", "strided", "permuted")[(seed + seed // 4) % 4]
    check_programs(tmp_path / "programs.py", Writer(seed, traced), layout, advanced, write, 12 if advanced else 24)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_writes_reach_an_argument_of_any_layout(layout):
    def write(x, k, m):
        x[1:, ::-1].T[k[0]] += 1
        x.reshape(12, 5)[::5] = 0  # a copy, for some layouts
        x.ravel("K")[3] = -1
        x[m] *= 2
        return x[k[1] :, 1], x.T

    assert_matches(write, lambda: arguments(0, layout), lambda: arguments(1, layout))


def test_read_only_arrays_stay_so():
    def read_only():
        x = np.arange(6.0)
        x.flags.writeable = False
        return x, np.zeros(2)

    def write(x, before):
        before[:] = x[[1, 2]]
        x[1:][x[1:] > 2] = 0

    assert_matches(lambda x, _: (x[::2], x[[0]], x.reshape(2, 3).T), read_only)
    assert_matches(write, read_only)


def test_arrays_with_no_axes_or_no_elements():
    def index(point, empty, i):
        point[...] += 1
        point[()] *= 2
        point[point > 0] = 7
        empty[:, i] = 1
        empty[empty > 0] = 2
        return point[()], point[...], point[None], point[True], empty[:, [i]], empty[i:], empty[[]], empty.T[i]

    assert_matches(
        index, (np.array(2.0), np.zeros((0, 3)), np.int64(1)), (np.array(-2.0), np.zeros((0, 3)), np.int64(3))
    )
    assert_matches(lambda empty, i: empty[i], (np.zeros((0, 3)), np.int64(0)))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: np.array([[1, 2.5], [3, 4]], object),
        lambda: np.array([["a", "b"], ["c", "d"]]),
        lambda: np.ma.masked_array([[1.0, 2.0], [3.0, 4.0]], [[0, 1], [0, 0]]),
        lambda: np.matrix([[1.0, 2.0], [3.0, 4.0]]),
    ],
    ids=["object", "string", "masked", "matrix"],
)
def test_other_kinds_of_array_are_not_taken_for_plain_ones(make):
    for function in (lambda x: x[0], lambda x: np.concatenate([x, x]), lambda x: np.ravel(x)):
        with pytest.raises(numhlo.TraceError):
            numhlo.compile(function, strict=True)(make())
        with pytest.warns(numhlo.FallbackWarning):
            assert repr(numhlo.compile(function)(make())) == repr(function(copy.copy(make())))


@pytest.mark.parametrize("is_length_known", [True, False])
@pytest.mark.parametrize(
    "store",
    [
        lambda m, k, value: operator.setitem(m, [k], value),
        lambda m, k, value: operator.setitem(m, ([k], [0]), value),
        lambda m, k, value: operator.setitem(m, (slice(None), [k]), value),
        lambda m, k, value: operator.setitem(m, (k, [0]), value),
        lambda m, k, value: np.add.at(m, [k], value),
    ],
)
def test_a_wrong_index_and_a_wrong_shape_at_once_raise_numpys_exception(store, is_length_known):
    def f(m, k, w, n):
        store(m, k, w[: 5 if is_length_known else n])

    assert_matches(f, *((np.ones((3, 3)), np.int64(k), np.arange(8.0), np.int64(5)) for k in (7, 1)))


@pytest.mark.parametrize("kind", [int, np.int64])
@pytest.mark.parametrize("order", [(7, 1, 8), (1, 7, 0)])
def test_an_exception_for_one_index_is_not_kept_for_the_next(kind, order):
    def f(m, k, w):
        try:
            m[k] = w
        except (IndexError, ValueError) as error:
            return isinstance(error, IndexError)

    assert_matches(f, *((np.ones((3, 3)), kind(k), np.arange(8.0)) for k in order))
