"""What the catalog's one-line cases cannot say: errors, empty and special matrices, loops and other platforms."""

import numpy as np
import pytest
from numpy import linalg as la
from oracle import assert_close, assert_matches

import numhlo
from numhlo.ir import Builder, linalg, matrices, ops
from numhlo.lowering import Target, lower, module_text
from numhlo.runtime.devices import resolve_device
from numhlo.runtime.executables import Executable

RNG = np.random.default_rng(0)
REGULAR = np.array([[4.0, 1.0, 0.5], [1.0, 3.0, 0.2], [0.5, 0.2, 2.0]])
SINGULAR = np.array([[1.0, 2.0, 0.0], [2.0, 4.0, 0.0], [0.0, 1.0, 0.0]])


def spoiled(a, value):
    a = a.copy()
    a[-1, 0] = value
    return a


@pytest.mark.parametrize("function", [la.inv, la.cholesky])
def test_failure_keeps_the_writes_before_it(function):
    def fill(stack, out):
        for i in range(len(stack)):
            out[i] = function(stack[i])

    stack = np.stack([REGULAR] * 40)
    broken = np.where(np.arange(40)[:, None, None] == 25, SINGULAR, stack)
    assert_matches(fill, (stack, np.zeros_like(stack)), (broken, np.zeros_like(stack)))


def test_singular_matrix_can_be_caught():
    def robust(a, b):
        try:
            return la.solve(a, b)
        except la.LinAlgError:
            return la.lstsq(a, b)[0]

    assert_matches(robust, (REGULAR, np.ones(3)), (SINGULAR, np.ones(3)))


def test_singular_matrices_that_raise_nothing():
    def measure(a):
        tall = np.vstack([a, a])
        return la.det(a), la.slogdet(a), la.cond(a, 1), la.matrix_rank(a), la.pinv(a), la.lstsq(tall, np.ones(6))

    assert_matches(measure, (REGULAR,), (SINGULAR,), (np.zeros((3, 3)),))


@pytest.mark.parametrize("function", [la.svdvals, la.eigvals, la.eigvalsh, la.pinv, la.det, la.cholesky])
def test_nan_gives_what_numpy_gives(function):
    assert_matches(function, (spoiled(REGULAR, np.nan),))


@pytest.mark.parametrize("function", [la.svd, la.eig, la.eigh])
def test_iterations_end_on_infinity(function):
    with pytest.raises(la.LinAlgError):
        numhlo.compile(function, strict=True)(spoiled(RNG.normal(size=(40, 40)), np.inf))


def test_empty_matrices_and_stacks():
    def square(a):
        return la.inv(a), la.det(a), la.slogdet(a), la.cholesky(a), la.eigh(a), la.eigvals(a), la.solve(a, a)

    def oblong(a):
        return la.svd(a), la.svd(a, False), la.qr(a), la.qr(a, "complete"), la.pinv(a), la.norm(a)

    def everything(none, stack, tall):
        fits = la.lstsq(tall, np.ones(3))[0], la.lstsq(tall.T, np.ones(0)), np.fft.fft(tall, 2), np.fft.rfft(tall.T)
        return square(none), square(stack), oblong(stack), oblong(tall), oblong(tall.T), fits

    assert_matches(everything, (np.ones((0, 0)), np.ones((0, 2, 2)), np.ones((3, 0))))


@pytest.mark.parametrize(
    "function",
    [
        lambda a: la.inv(a[:2]),
        lambda a: la.solve(a, a[0, :2]),
        lambda a: la.det(a.astype(np.float16)),
        lambda a: la.norm(a[0], "nuc"),
        lambda a: la.qr(a, "other"),
        lambda a: np.fft.fft(a, 0),
        lambda a: np.fft.rfft(a * 1j),
        lambda a: np.fft.fft(a, axis=2),
    ],
)
def test_bad_arguments(function):
    assert_matches(function, (REGULAR,))


def test_dtype_of_eigenvalues_and_length_of_roots_follow_the_data():
    rotation = np.array([[0.0, -1.0], [1.0, 0.0]])
    compiled = assert_matches(lambda a: (la.eig(a), abs(la.eigvals(a)).max()), (rotation,), (REGULAR[:2, :2].copy(),))
    assert compiled.cache_info().compilations == 1
    polynomials = [[1, -6, 11, -6], [1, 0, 0, 1], [0, 2, -3, 1], [1, 2, 5, 0], [0, 3, 0, 0], [0, 0, 0, 0]]
    assert_matches(np.roots, *[(np.array(p, np.float32),) for p in polynomials])


def test_norms_of_run_time_lengths():
    def prefixes(a):
        out = np.zeros(len(a))
        for i in range(len(a)):
            out[i] = la.norm(a[i, :i]) + la.norm(a[:i, :i], 1)
        return out, la.norm(a[a > 0], np.inf)

    compiled = assert_matches(prefixes, (RNG.normal(size=(40, 40)),))
    with numhlo.passes.disabled("raising"):
        assert "while" in str(compiled.lower(np.ones((40, 40))).graph)


def test_fft_out_and_half_precision():
    def transforms(x, out, half):
        return np.fft.fft2(x, out=out), np.fft.irfft(half), np.fft.rfft(half).dtype, np.fft.fftn(x, axes=())

    assert_matches(transforms, (REGULAR, np.zeros((3, 3), complex), np.arange(4, dtype=np.float16)))


def graph_of(build, a):
    with Builder() as builder:
        builder.graph.results = list(build(ops.constant(a)))
    return builder.graph


def test_portable_lowering_needs_no_lapack():
    def build(a):
        return [*linalg.lu(a), *linalg.solve(a, ops.conj(a)), *linalg.cholesky(matrices.matmul(a, matrices.adjoint(a)))]

    graph = graph_of(build, RNG.normal(size=(2, 5, 5)) + 1j * RNG.normal(size=(2, 5, 5)))
    types, device = [result.type for result in graph.results], resolve_device("cpu")
    modules = [lower(graph, Target(platform)) for platform in ("cpu", None)]
    assert ["custom_call" in module_text(module) for module in modules] == [True, False]
    assert_close(*([np.array(x) for x in Executable(module, types, device).run([])] for module in modules))


def test_other_platforms_are_refused_clearly():
    with pytest.raises(numhlo.TraceError, match="needs LAPACK"):
        lower(graph_of(lambda a: linalg.svd(a, "values"), REGULAR), Target("tpu"))


def test_cholesky_raises_for_a_bad_pivot_before_a_nan_and_not_after_one():
    before, after = np.diag([1, -1, np.nan]), np.diag([1, np.nan, -1])
    assert_matches(la.cholesky, (before,), (after,), (np.diag([1.0, 0, 1]),))
