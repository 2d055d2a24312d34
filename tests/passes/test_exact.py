"""What XLA computes differently from NumPy unless the stages of `passes/workarounds` step in."""

import threading

import numpy as np
import pytest
from oracle import assert_matches
from processes import run_script
from random_programs import same_bits

import numhlo

RNG = np.random.default_rng(0)


def assert_same_bits(function, *args, **options):
    same_bits(function, [lambda: [np.copy(x) if isinstance(x, np.ndarray) else x for x in args]], **options)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("size", [3, 1000, 200_000])
def test_a_product_is_rounded_before_it_is_added(dtype, size):
    def f(a, b):
        return a * a - b * b, (a * b)[::-1] - (b * a)[::-1], np.abs(a * 0.3 - b * 0.3).max(keepdims=True), a / b

    a = RNG.uniform(0.1, 3, size).astype(dtype)
    assert_same_bits(f, a, a)


def test_the_terms_of_a_sum_are_rounded():
    assert_matches(lambda a, b: (a * b).sum() == 0, (np.array([0.1, 0.1]), np.array([0.3, -0.3])))


def test_complex_arithmetic_rounds_as_that_of_scalars_does():
    def f(z, w):
        out = np.zeros((2, len(z)), z.dtype)
        for i in range(len(z)):
            out[0, i], out[1, i] = z[i] * w[i], z[i] / w[i]
        return out.real.copy(), out.imag.copy()

    assert_matches(f, (np.array([1, 0, 1j, 1e300]), np.array([0j, 0, np.inf, 1e300 + 1e300j])))
    z = RNG.normal(size=50) + 1j * RNG.normal(size=50)
    assert not numhlo.compile(f)(z, z.conj())[1][0].any()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_denormals_are_kept_on_every_thread(dtype):
    def f(x):
        return (x * 0.5 + x).min(keepdims=True), (x > 0).sum(), x / 3

    x = np.full(2_000_000, np.finfo(dtype).tiny / 64, dtype)
    assert_same_bits(f, x)
    found = []
    thread = threading.Thread(target=lambda: found.append(numhlo.compile(f)(x[:5])[1]))
    thread.start()
    thread.join()
    assert found == [5]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_denormals_pass_through_functions(dtype):
    def f(x, low):
        logarithms = np.log(x), np.log2(x), np.log10(x), np.log(x + 0j).real, np.sqrt(x + 0j).real
        return *logarithms, np.exp(low), np.exp(low + 0j).real, np.arcsin(x), np.arctan2(x, x[::-1]), *np.frexp(x)

    info = np.finfo(dtype)
    args = (
        np.array([info.tiny / 2, info.tiny / 1000, info.tiny * 3], dtype),
        np.log(info.tiny) - np.arange(3, dtype=dtype),
    )
    for want, got in zip(f(*args), numhlo.compile(f, strict=True)(*args), strict=True):
        np.testing.assert_allclose(got, want, rtol=50 * info.eps)


def test_jax_treats_denormals_as_it_would_alone(tmp_path):
    ask = "import jax; print(jax.jit(lambda x: (x * 2 > 0).sum())(np.full(10**6, 1e-40, 'f4')))"
    before = "assert numhlo.compile(np.add)(np.full(10**6, 1e-310), 0.0).all()\n"
    assert run_script(tmp_path / "after.py", before + ask) == run_script(tmp_path / "alone.py", ask)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_casts_out_of_range_follow_the_processor(dtype):
    def f(x):
        return [x.astype(kind + size) for kind in "iu" for size in "1248"], x[0].astype(np.uint32)

    with np.errstate(over="ignore"):
        values = np.array([np.nan, np.inf, -np.inf, -1.5, 300.7, -300.7, 7e4, 3e9, -3e9, 5e9, 1e19, -1e19], dtype)
    assert_matches(f, (np.repeat(values, 64),))


@pytest.mark.parametrize("size", [40, 40_000, 400_000])
@pytest.mark.parametrize("place", [lambda x: x, numhlo.to_device])
def test_any_byte_but_zero_is_true(size, place):
    flags = (np.arange(size) % 256).astype(np.uint8).view(bool)
    counts = numhlo.compile(lambda x: (np.where(x, 1, 0).sum(), (~x).sum(), (x == x[1]).sum()))(place(flags))
    true = np.count_nonzero(flags)
    assert list(map(int, counts)) == [true, size - true, true]


@pytest.mark.parametrize("shape", [(5000,), (300, 7), (3, 40, 5)])
def test_running_sums_never_fall(shape):
    x = RNG.random(shape) * (RNG.random(shape) < 0.5)
    steps = numhlo.compile(lambda x: [np.diff(np.cumsum(x, axis), axis=axis) for axis in range(x.ndim)])(x)
    assert all((step >= 0).all() and not step[np.delete(x, 0, axis) == 0].any() for axis, step in enumerate(steps))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_running_sums_and_products_go_in_order_on_the_cpu(dtype):
    x = RNG.uniform(0.5, 1.5, (90, 70)).astype(dtype)
    assert_same_bits(lambda x: (np.cumsum(x), np.cumsum(x, 0), np.cumprod(x, 1)), x, device="cpu")


@pytest.mark.parametrize("subscripts", ["j,j", "ij,j", "ji,j", "ij,kj", "ji,jk", "ij,ij->i", "ij,ij"])
def test_long_products_keep_their_digits(subscripts):
    sizes = {"i": 2, "j": 3_000_001, "k": 3}
    factors = [RNG.random([sizes[k] for k in x], np.float32) + 1 for x in subscripts.split("->")[0].split(",")]
    got = numhlo.compile(lambda a, b: np.einsum(subscripts, a + 0, b + 0), strict=True)(*factors)
    np.testing.assert_allclose(got, np.einsum(subscripts, *factors, dtype=np.float64), rtol=1e-3)


def test_a_raised_loop_keeps_the_terms_of_a_trip_together():
    def f(start, end, weights):
        elapsed, balance = 0.0, np.zeros(len(weights))
        for i in range(len(start)):
            elapsed = elapsed + end[i] - start[i]
            balance += weights * end[i] + -weights * start[i]
        return elapsed, balance

    start = np.sort(RNG.uniform(2e9, 2.1e9, 100_000))
    compiled = assert_matches(f, (start, start + 2.0**-20, np.array([1.0, 2.0, 0.5])))
    assert "while" not in str(compiled.lower(start, start, np.ones(3)).graph)


def test_a_size_is_folded_as_a_program_would_compute_it():
    def f(x):
        steps = np.arange(80 * 80).reshape(80, 80).astype(np.uint8)
        return x + np.zeros((steps + steps).max(0).max())

    assert_matches(f, (1.0,))


def test_a_double_is_rounded_once_to_half_precision():
    ties = (np.arange(1024, 2048) + 0.5) / 1024
    x = np.concatenate(
        [ties + 2.0**-40, ties - 2.0**-40, ties, [1e300, -1e300, np.nan, np.inf, 1e-320, -0.0, 65519.9999]]
    )
    assert_same_bits(lambda x: x.astype(np.float16), x)


def test_subtracting_a_negative_zero_adds_a_positive_one():
    assert_same_bits(lambda x: (x * 2 - -0.0, x - 0.0, x + 0.0, x + -0.0), np.array([-0.0, 0.0, 1.0]))
