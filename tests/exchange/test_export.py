"""A loaded function against the plain one."""

import collections
import copy
import dataclasses
import functools
import inspect
import math
import pickle
import types

import numpy as np
import pytest
import scipy.special

import numhlo
from numhlo import trees

rng = np.random.default_rng(0)
X, M = rng.normal(size=5), rng.normal(size=(3, 4))


@pytest.fixture
def saved(tmp_path):
    def round_trip(function, /, *args, **kwargs):
        numhlo.export(function, tmp_path / "f.numhlo", *args, **kwargs)
        return numhlo.load(tmp_path / "f.numhlo")

    return round_trip


def outcome(function, args):
    args = copy.deepcopy(args)
    try:
        return function(*args), args
    except Exception as error:
        return (type(error), str(error)), args


def agree(loaded, function, *args):
    """The same result or exception, and the same arguments afterwards."""
    got, want = (dict(trees.leaves(outcome(each, args))) for each in (loaded, function))
    assert list(got) == list(want), (got, want)
    for path, leaf in want.items():
        assert type(got[path]) is type(leaf), path
        if isinstance(leaf, (np.ndarray, np.generic, float)):
            np.testing.assert_allclose(got[path], leaf, rtol=1e-6, atol=1e-12, strict=True, err_msg=path)
        else:
            assert got[path] == leaf, path


def test_signature_and_scalars(saved):
    def f(x, rate=0.5, *, steps=3, name="a"):
        for _ in range(steps):
            x = x * (1 - rate / 2) + math.sqrt(rate)
        return {"x": x, "sum": x.sum(), "next": steps + 1, "rate": rate * 2, "name": name, "big": rate > 1}

    g = saved(numhlo.compile(f), X)
    assert inspect.signature(g) == inspect.signature(f) and g.__name__ == "f"
    agree(g, f, X)
    agree(lambda x: g(steps=7, x=x, rate=2.0), lambda x: f(x, 2.0, steps=7), X)
    assert g(X).keys() == f(X).keys() and g(X)["x"].flags.writeable
    assert isinstance(g(numhlo.to_device(X))["x"], numhlo.Array)
    with pytest.raises(ValueError):
        g(X, -1.0)
    with pytest.raises(TypeError, match="missing"):
        g()


def test_a_decorator_keeps_its_own_defaults(saved):
    def scale(x, by=1.0):
        return x * by

    @functools.wraps(scale)
    def decorated(*args, **kwargs):
        return scale(*args, **{"by": 3.0} | kwargs)

    agree(saved(decorated, X), decorated, X)


def test_arguments_that_differ(saved):
    def f(x, n, mode, step, pair):
        return np.zeros(n) + x.sum() * (mode == "a") + np.ones(int(1 / step)).sum() + pair[1]

    good = {"x": X, "n": 3, "mode": "a", "step": 0.25, "pair": (1, 2.0)}
    g = saved(f, **good)
    np.testing.assert_allclose(g(**good), f(**good))
    for name, value, words in [
        ("x", X[:4], r"f64\[5\] for `x`.*f64\[4\]"),
        ("x", X.astype(np.float32), r"f32\[5\]"),
        ("x", list(X), "list"),
        ("n", 4, "3 for `n`, but is given 4"),
        ("mode", "b", "'a' for `mode`"),
        ("step", 0.5, "0.25 for `step`"),
        ("pair", (1, 2), r"Python float for `pair\[1\]`"),
        ("pair", (1,), "tuple of 2"),
    ]:
        with pytest.raises(numhlo.TraceError, match=words):
            g(**good | {name: value})


@dataclasses.dataclass
class State:
    w: np.ndarray
    steps: int = 0
    history: list = dataclasses.field(default_factory=list)
    scale = 2.0

    def advance(self, x, log):
        self.w[1:] += self.scale * x[1:]
        self.steps += 1
        self.history.append(self.w.sum())
        log["last"] = x[0] / self.steps
        return self.w


def test_writes_reach_objects_of_any_class(saved):
    g = saved(State.advance, State(X.copy()), X, {})
    agree(g, State.advance, State(X.copy(), 4, [1.0]), X, {"other": 1})
    other = types.SimpleNamespace(w=numhlo.to_device(X), steps=0, history=[])
    assert g(other, X, {}) is other.w is g(other, X, {})
    assert (other.steps, len(other.history)) == (2, 2)
    np.testing.assert_allclose(np.asarray(other.w)[1:], 5 * X[1:])
    with pytest.raises(numhlo.TraceError, match=r"2.0 for `self.scale`"):
        g(types.SimpleNamespace(w=X.copy(), steps=0, history=[], scale=3.0), X, {})
    with pytest.raises(numhlo.TraceError, match=r"`self.steps`, but is given nothing"):
        g(types.SimpleNamespace(w=X.copy(), history=[]), X, {})
    with pytest.raises(numhlo.TraceError, match="share memory"):
        g(State(w := X.copy()), w[::-1], {})


def test_an_object_with_other_methods_is_not_taken_for_the_exported_one(saved):
    class Square:
        def __call__(self, x):
            return x * x

    class Negate:
        def __call__(self, x):
            return -x

    g = saved(lambda layer, x: layer(x), Square(), X)
    for layer in (Square(), types.SimpleNamespace()):
        np.testing.assert_allclose(g(layer, X), X * X)
    with pytest.raises(numhlo.TraceError, match="`__call__` is different"):
        g(Negate(), X)


def test_a_list_that_a_loop_fills_and_arrays_that_it_swaps(saved):
    def f(state, steps):
        sums = []
        for _ in range(steps):
            state.v[1:] = state.u[:-1] + 1
            state.u, state.v = state.v, state.u
            sums.append(state.u.sum())
        return sums if sums[-1] > 0 else None

    g = saved(f, types.SimpleNamespace(u=X.copy(), v=2 * X), 3)
    for shift in (-99, 99):
        agree(g, f, types.SimpleNamespace(u=X + shift, v=2 * X), 3)


class TooLarge(ValueError):
    pass


def checked(x, i, counts):
    x[0] = 1
    counts["before"] += 1
    x[i] = 2
    if x.sum() > 100:
        raise TooLarge(f"the sum is {x.sum():.1f}", i)
    counts["after"] = 1 // i
    x[1] = 3


def test_errors_keep_their_types_and_earlier_writes(saved):
    g = saved(checked, X.copy(), 2, {"before": 0})
    for x, i in [(X, 2), (X, 7), (X + 50, -1)]:
        agree(g, checked, x, i, {"before": 5})
    with pytest.raises(ZeroDivisionError) as caught:
        g(X.copy(), 0, {"before": 0})
    assert "1 // i" in str(caught.traceback[-1].statement)


def test_inside_another_compiled_function(saved):
    g = saved(checked, X.copy(), 2, {"before": 0})

    def outer(inner, x, first):
        counts = {"before": 0, "after": 0}
        try:
            for i in range(first, 30):
                inner(x, i, counts)
        except IndexError:
            x[2] = -1
        return counts

    agree(numhlo.compile(functools.partial(outer, g), strict=True), functools.partial(outer, checked), X, 1)


def test_transformations_of_a_loaded_function(saved):
    g = saved(lambda x: np.cumsum(numhlo.stop_gradient(x) * x), X)
    np.testing.assert_allclose(numhlo.vmap(g)(np.stack([X, -2 * X])), np.cumsum([X * X, 4 * X * X], axis=1))
    np.testing.assert_allclose(numhlo.grad(lambda w, x: w @ g(x))(X, X), np.cumsum(X * X))
    with pytest.raises(numhlo.TraceError, match="No derivative is known for the loaded function"):
        numhlo.grad(lambda x: g(x).sum())(X)


Pair = collections.namedtuple("Pair", "low high")


def test_kinds_of_results(saved):
    def f(m, n):
        fresh = m * 2
        found = m[m > 0]
        return m, m[1:, ::2].T, m[:n], fresh, fresh[0], Pair(found, found[0] if len(found) > 9 else None), State(fresh)

    g = saved(f, M, 2)
    agree(g, f, -M, 1)
    agree(g, f, np.asfortranarray(abs(M)), 5)
    same, view, _, fresh, row, pair, state = g(M, 2)
    assert same is M and np.shares_memory(view, M) and np.shares_memory(fresh, row) and state.w is fresh
    assert (type(pair), type(state)) == (Pair, State)


def test_strides_matter_only_where_they_do_in_numpy(saved):
    def through_reshape(m):
        m.reshape(-1)[5] = 0

    def in_memory_order(m):
        return (m.T + 1).ravel("K")

    def plain(m):
        flat = m.reshape(2, 6)
        m[1] += np.sin(flat[1] + flat[0]).sum()

    agree(saved(plain, M.copy()), plain, np.asfortranarray(M))
    agree(g := saved(through_reshape, M.copy()), through_reshape, M)
    with pytest.raises(numhlo.TraceError, match="strides"):
        g(np.asfortranarray(M))
    agree(g := saved(in_memory_order, M), in_memory_order, M)
    with pytest.raises(numhlo.TraceError, match="strides"):
        g(np.asfortranarray(M))


def test_captured_arrays_are_saved_as_they_are(saved):
    weights, total, notes = M.copy(), np.zeros(3), types.SimpleNamespace()

    def f(m, extra=X):
        notes.last = m
        total[...] += (weights * m).sum(axis=1)
        return total + extra[0]

    g = saved(f, weights)  # as an argument, it is not the captured array
    weights[...] = 0
    for calls in (1, 2):
        np.testing.assert_allclose(g(np.ones((3, 4))), calls * M.sum(axis=1) + X[0])
    assert not total.any() and not vars(notes) and len(g.weights) == 3
    np.testing.assert_allclose(pickle.loads(pickle.dumps(g))(0 * M), g(0 * M))


def test_a_method_with_device_arrays(saved):
    class Model:
        def __init__(self):
            self.w = numhlo.to_device(M)[1:]

        @numhlo.compile
        def apply(self, x):
            return self.w @ x

    result = saved(Model().apply, X[:4])(X[1:])
    assert isinstance(result, numhlo.Array)
    np.testing.assert_allclose(result, M[1:] @ X[1:])


def test_functions_and_shared_arrays_among_the_arguments(saved):
    def relu(x):
        return np.maximum(x, 0)

    def loss(pair, activation):
        return activation(pair[0] * pair[1]).sum()

    g = saved(numhlo.grad(loss), [X, X + 1], relu)
    agree(g, numhlo.grad(loss), [X + 2, X], relu)
    with pytest.raises(numhlo.TraceError, match="function"):
        g([X, X + 1], lambda x: x)
    with pytest.raises(numhlo.TraceError, match="share memory"):
        g([X, X], relu)


def test_a_function_is_known_by_its_defaults_too(saved):
    double, triple = [lambda x, k=k: x * k for k in (2.0, 3.0)]
    g = saved(lambda f, x: f(x), double, X)
    np.testing.assert_allclose(g(double, X), 2 * X)
    with pytest.raises(numhlo.TraceError, match="other defaults"):
        g(triple, X)


def prints(x):
    print(x)


def draws(x):
    return x + np.random.rand()


def calls_host(x):
    return numhlo.host_call(np.sort, x, x)


def falls_back(x):
    return open(__file__)


COUNTS = {"calls": 0}


def counts(x):
    COUNTS["calls"] += 1


@pytest.mark.parametrize("function", [prints, draws, calls_host, falls_back], ids=lambda f: f.__name__)
def test_what_needs_python_is_refused_with_its_line(function, tmp_path):
    with pytest.raises(numhlo.TraceError, match=f"line {function.__code__.co_firstlineno + 1}"):
        numhlo.export(numhlo.compile(function), tmp_path / "f", X)
    assert not list(tmp_path.iterdir())


def test_other_refusals(saved):
    with pytest.raises(numhlo.TraceError, match="COUNTS"):
        saved(counts, X)
    with pytest.raises(numhlo.TraceError, match="always raises ValueError"):
        saved(lambda a, b: a @ b, X, M)


def test_linear_algebra(saved):
    def f(a, b):
        square = a @ a.T
        decompositions = np.linalg.eigvalsh(square), np.linalg.svd(a, compute_uv=False), np.linalg.qr(a)
        return np.linalg.cholesky(square), np.linalg.solve(square, b), np.linalg.det(square), decompositions

    g = saved(f, M, X[:3])
    agree(g, f, M + 1, X[2:])
    with pytest.raises(np.linalg.LinAlgError):
        g(0 * M, X[:3])


def test_many_kinds_of_operation(saved):
    def f(x, k):
        y, z = x.copy(), np.fft.rfft(x) * 1j
        np.add.at(y, k, 1)
        y[k % 2] = x[k]
        while abs(y).max() > 0.1:
            y /= 2
        bits = (k.astype(np.uint8) << 2 >> 1) ^ 3, np.array([True, False, True]) & (k > 0)
        return y, z, np.sort(x), np.cumprod(x), scipy.special.erf(x), np.arcsinh(x), np.pad(x, 2), bits, -0.0 * x + 0.0

    g = saved(f, X, np.array([0, 3, 3]))
    agree(g, f, X * 3, np.array([4, 1, 2]))
    assert not np.signbit(g(X, np.arange(3))[-1]).any()


def test_nan_survives_a_large_maximum(saved):
    x = np.zeros(1 << 16)
    x[777] = np.nan
    assert np.isnan(saved(lambda x: x.max(), x)(x))
