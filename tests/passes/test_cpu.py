"""The CPU's rewrites give NumPy's results, and spare XLA the copies and the padding that they are there for."""

import os
import re
import signal
import types

import numpy as np
import pytest
from oracle import assert_close, assert_matches

import numhlo
from numhlo.runtime import faults
from numhlo.runtime.custom_calls import blas

RNG = np.random.default_rng(0)

pytestmark = pytest.mark.engine("xla")


def copies(compiled, args, shape):
    """How often the optimised program copies an array of this shape."""
    return len(re.findall(rf"\[{','.join(map(str, shape))}\]\S* copy\(", compiled.lower(*args).optimized_hlo))


def tuned(compiled, args):
    return compiled.lower(*args)._program.backend.tuned_graph()


def test_stencils_update_in_place():
    def relax(a, b):
        for _ in range(5):
            b[1:-1] = a[:-2] + a[1:-1] - a[2:]
            a[1:-1] = b[:-2] - b[1:-1] + b[2:]
            a[:, 0], a[0] = a[:, 1], a[1]

    args = tuple(RNG.normal(size=(2, 30, 31)))
    compiled = assert_matches(relax, args)
    assert copies(compiled, args, (30, 31)) <= 4 * bool(faults.DROPS_BARRIERS)  # there, into and out of the loop


def test_large_reductions_of_computed_values():
    def f(a, x):
        return (2 * a) @ x, x[:130] @ (a - 1), (a > 0).sum(), np.where(a < 1, a, -9).max(1), abs(a.ravel()).sum()

    assert_matches(f, (RNG.normal(size=(130, 701)), RNG.normal(size=701)))


def test_loops_read_a_large_ndarray_where_it_lies():
    def f(m, picks):
        x = np.ones(len(m))
        for i in range(len(m)):
            x = np.tanh(x + m[i]) * m[i, picks[i]]
        return x, m[picks, picks[::-1]]

    memory = RNG.normal(size=200 * 200 + 8)
    calls = [lambda k=k: (memory[k : k + 40000].reshape(200, 200), np.arange(200) * 7 % 200) for k in (0, 1, 5)]
    compiled = assert_matches(f, *calls)
    assert "f64[40008]" in compiled.lower(*calls[0]()).optimized_hlo
    assert compiled.cache_info().compilations == 1


def test_only_what_was_written_is_written_back():
    def f(a, i):
        a[0] = a[1] * 2
        a[:, i] += 1
        a[5:40, 3:50] = i
        assert i != 7
        a[i, i] = -1
        return a[2].copy()

    a = RNG.normal(size=(300, 300))
    compiled = assert_matches(f, *((a, np.int64(i)) for i in (4, -1, 7, 300)), lambda: (a.copy()[::-1], np.int64(9)))
    assert all(result.size < a.size for result in tuned(compiled, (a, np.int64(4))).results)


def test_a_large_matrix_is_multiplied_and_partly_written():
    def f(a, x):
        a[0] = a @ x

    assert_matches(f, (RNG.normal(size=(400, 400)), RNG.normal(size=400)))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_arithmetic_by_parts(dtype):
    limits = np.finfo(dtype)
    parts = [0, 3, -4, limits.max / 2, 4 * limits.tiny, np.inf, np.nan]
    z = np.array([complex(x, y) for x in parts for y in parts], dtype)
    assert_matches(
        lambda z, w: (np.where(abs(w) > 1, -w * w, w + z - 1j), w.real * w.imag), (z, np.exp(1j * np.arange(49)) * 2)
    )
    np.testing.assert_allclose(numhlo.compile(np.abs)(z), abs(z), rtol=2 * limits.eps)


def test_large_products_go_to_blas_in_every_arrangement():
    def f(a, b):
        return a @ b, b.T @ a.T, a.T @ a, (a + 1) @ b

    args = RNG.normal(size=(410, 420)), RNG.normal(size=(420, 430))
    compiled = assert_matches(f, args)
    assert "host_matmul" in str(tuned(compiled, args)) and "dot" not in str(tuned(compiled, args))
    assert_close(f(*args), numhlo.to_numpy(compiled(*numhlo.to_device(args))))


def test_a_signal_never_leaves_a_product_unwritten(monkeypatch):
    @numhlo.compile
    def compiled(a):
        a[...] = a @ a

    a = RNG.normal(size=(410, 410))
    multiply, device_copy = np.matmul, numhlo.to_device(a)
    compiled(numhlo.to_device(a))

    def interrupted(*args, **kwargs):
        os.kill(os.getpid(), signal.SIGUSR1)
        return multiply(*args, **kwargs)

    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    monkeypatch.setattr(
        "numhlo.runtime.custom_calls.blas.np", types.SimpleNamespace(**vars(np) | {"matmul": interrupted})
    )
    try:
        with pytest.raises(KeyboardInterrupt):
            compiled(device_copy)
    finally:
        assert signal.signal(signal.SIGUSR1, previous) is signal.default_int_handler
    assert_close(a @ a, numhlo.to_numpy(device_copy))


def test_a_dead_result_lends_its_memory_but_spares_its_snapshots():
    double, x = numhlo.compile(lambda x: x * 2), numhlo.to_device(np.ones(100_000))
    first = np.asarray(double(x)).ctypes.data
    assert np.asarray(double(x)).ctypes.data == first
    snapshot = np.asarray(double(x))
    for later in (double(double(x)), numhlo.compile(np.cumsum)(np.full(100_000, 3.0))[1:2] - 2):
        assert (np.asarray(later) == 4).all()
    assert (snapshot == 2).all()


def test_blas_gets_a_centred_transpose_in_the_order_that_it_lies():
    def f(data, v):
        centred = data.T - data.mean(0)[:, None]
        return centred @ centred.T, centred @ data[:, :290], v[:, :300] @ centred

    args = RNG.normal(size=(800, 300)), RNG.normal(size=(310, 305))
    assert "transpose" not in str(tuned(assert_matches(f, args, slack=1e3), args))


def test_a_failure_of_blas_is_raised(monkeypatch):
    def fail(buffer):
        raise MemoryError

    compiled, args = numhlo.compile(lambda a, x: a @ x, strict=True), (np.ones((400, 400)), np.ones(400))
    compiled(*args)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(blas, "_array", fail)
        compiled(*args)
    assert (compiled(*args) == 400).all()


def test_a_long_formula_that_is_read_at_several_offsets_is_computed_once():
    def f(x):
        y = x
        for weight in [0.5, 0.25, 0.125, 0.75, 0.375, 0.625]:
            y = y * x + weight
        return np.roll(y, 1, 0) - np.roll(y, -1, 1) + y

    args = (RNG.uniform(-1, 1, (40, 40)),)
    assert assert_matches(f, args).lower(*args).optimized_hlo.count(" multiply(") == 2 * 6  # each is rounded


@pytest.mark.parametrize(("rows", "columns", "dtype"), [(131, 149, "f8"), (15, 320, "f4")])
def test_matrices_times_vectors(rows, columns, dtype):
    def f(a, x, y):
        stack, vectors = np.stack([a, -a]), np.stack([x, x])
        return a @ x, y @ a, y[None] @ a, x @ a.T, stack @ vectors[..., None], np.stack([y, y])[:, None] @ stack

    a, x, y = (RNG.integers(-4, 5, shape).astype(dtype) for shape in ((rows, columns), columns, rows))
    spoiled = a.copy()
    spoiled[0, -7], spoiled[1, -1], spoiled[2] = np.inf, np.nan, -0.0
    assert_matches(f, (a, x, y), (spoiled, abs(x) + 1, y))
