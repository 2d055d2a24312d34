"""Derivatives at smooth points where a step on the way is infinite, NaN, tied or singular."""

import numpy as np
import pytest
import scipy.linalg
from numpy import linalg as la
from scipy import special

import numhlo

RNG = np.random.default_rng(0)
PROBE = RNG.normal(size=(4, 4))
TURN, OTHER_TURN = la.qr(RNG.normal(size=(2, 4, 4)))[0]


def slope(f, x, direction, step=1e-3):
    with np.errstate(all="ignore"):
        near, far = (f(x + k * step * direction) - f(x - k * step * direction) for k in (1, 2))
    return (8 * near - far) / (12 * step)


def direction_for(x):
    rng = np.random.default_rng(1)
    return rng.normal(size=x.shape) + (1j * rng.normal(size=x.shape) if x.dtype.kind == "c" else 0)


def assert_slopes(f, x, tolerance=1e-6, step=1e-3, dtype=None):
    direction = direction_for(x)
    wanted = pytest.approx(slope(f, x, direction, step), rel=tolerance, abs=tolerance)
    x, direction = x.astype(dtype or x.dtype), direction.astype(dtype or x.dtype)
    assert np.sum(numhlo.grad(f)(x) * direction).real == wanted
    assert numhlo.jvp(f, (x,), (direction,))[1] == wanted


def along(x, f, direction):
    return numhlo.jvp(f, (x,), (direction,))[1]


def assert_curvatures(f, x, tolerance=1e-6, step=2e-3):
    direction = direction_for(x)
    wanted = slope(lambda y: slope(f, y, direction, step), x, direction, step)
    wanted = pytest.approx(wanted, rel=tolerance, abs=tolerance)
    assert np.sum(numhlo.jvp(numhlo.grad(f), (x,), (direction,))[1] * direction).real == wanted
    assert np.sum(numhlo.grad(along)(x, f, direction) * direction).real == wanted


# Saturation


def saturating(x):
    sigmoids = 1 / (1 + np.exp(-x)) + (1 + np.exp(-x)) ** -1.5 + 2 / (np.exp(2 * x) + 1) + 1 / np.sqrt(1 + 2.0**x)
    gates = x / (1 + np.exp(-x)) + x * np.tanh(np.log1p(np.exp(x))) + np.minimum(np.exp(x), 3)
    return (sigmoids + gates + 1 / np.cosh(x) ** 2 + np.exp(-np.exp(x)) + np.arctan(np.sinh(x))).sum()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_functions_that_saturate_after_an_overflow(dtype):
    x = np.array([-2000, -800, -400, -100, 0.3, 100, 354.8, 800, 2000])
    assert_slopes(saturating, x, 1e-5, dtype=dtype)


def test_second_derivatives_after_an_overflow():
    assert_curvatures(saturating, np.array([-2000, -800, 0.3, 800]), 1e-5)


def test_softplus_and_the_logarithm_of_a_tiny_sigmoid():
    def terms(x):
        return np.log(1 + np.exp(x[0])) + np.log1p(np.exp(x[1])) + np.log(1 / (1 + np.exp(-x[2])))

    for x in (np.array([800.0, 900, -600]), np.float32([100, 200, -70])):
        np.testing.assert_allclose(numhlo.grad(terms)(x), 1, rtol=1e-6)
        np.testing.assert_allclose(numhlo.jvp(terms, (x,), (np.ones_like(x),))[1], 3, rtol=1e-6)


def test_an_overflow_that_does_not_saturate_has_no_slope_of_zero():
    assert np.isnan(numhlo.grad(lambda x: np.sqrt(1 + np.exp(x)))(800.0))


def test_an_overflow_ahead_of_a_product():
    assert_slopes(
        lambda x: (1 / (1 + np.exp(x[:, :2]) @ x[0, 2:] ** 2)).sum(), np.array([[1, 2, 3, 1], [800, 0, 1, 1.0]])
    )


def test_squares_out_of_range():
    x = np.float32([3e25, 4e25])
    np.testing.assert_allclose(numhlo.grad(lambda x: np.arctan2(x[0], x[1]))(x), [1.6e-26, -1.2e-26], rtol=1e-5)
    np.testing.assert_allclose(numhlo.grad(lambda x: np.arcsinh(x).sum())(x), 1 / x, rtol=1e-4)


# Discarded elements

GOOD = np.arange(8) < 6


@pytest.mark.parametrize(
    ("rows", "keep"),
    [
        (8, lambda y: y[:6]),
        (2000, lambda y: y[np.array([4, 0])]),
        (2000, lambda y: y[:8][GOOD]),
        (2000, lambda y: np.where(GOOD, y[:8].T, 0)),
    ],
)
def test_discarded_rows_may_hold_anything(rows, keep):
    data = np.random.default_rng(0).normal(size=(rows, 4))
    data[6, 1], data[7] = np.nan, np.inf

    def loss(w):
        layers = np.tanh(np.tanh(data @ w) @ w) + np.einsum("ij,kj->ik", data, w) + data * w[0] + w[1] / (data + 9)
        return (keep(layers) ** 2).sum()

    assert_slopes(loss, PROBE / 3)
    if rows == 8:
        assert_curvatures(loss, PROBE / 3, 1e-5)


def test_discarded_samples_columns_and_matrices():
    signal, sides, stack = np.r_[RNG.normal(size=9), np.nan], PROBE.copy(), np.stack([TURN, TURN * np.nan])
    sides[0, 3] = np.nan

    def loss(w):
        solved = la.solve(w, sides)[:, :3].sum() + la.inv(stack + w)[0].sum() + la.det(stack * w)[0]
        return solved + (np.convolve(signal, w[0], "valid")[:-1] ** 2).sum() + (sides * w).prod(0)[0]

    assert_slopes(loss, PROBE + 4 * np.eye(4))


def test_a_nan_result_spoils_only_its_own_row_of_a_jacobian():
    data = np.array([[1, 2, 3], [np.nan, 0, 0]])
    np.testing.assert_array_equal(numhlo.jacobian(lambda w: data @ w)(np.ones(3)), data)


def test_a_nan_that_is_used_still_shows():
    data = np.array([[1.0, 2], [np.nan, 0], [3, 4]])
    np.testing.assert_array_equal(numhlo.grad(lambda w: (data @ w)[:2].sum())(np.ones(2)), [np.nan, 2])


def test_ordinary_layers_pay_for_no_check_between_them():
    def loss(weights, labels):
        x = weights[0]
        for w in weights[1:]:
            gate, value = np.split(x @ w, 2, axis=1)
            x = np.maximum(gate, 0) / (1 + np.exp(-value))
        return x[np.arange(len(x)), labels].sum()

    weights = [np.ones((100, 80)), np.ones((80, 160)), np.ones((80, 160))]
    text = numhlo.grad(loss).lower(weights, np.zeros(100, int)).stablehlo
    assert "stablehlo.if" not in text
    assert "stablehlo.case" not in text


# Removable points


@pytest.mark.parametrize(
    ("f", "points"),
    [
        (special.rgamma, [0, -1, -2, -3 + 1e-13, 1e-30, 0.5, 200]),
        (special.exprel, [0, 1e-17, -1e-9, 0.5]),
        (lambda x: special.beta(x, -0.5), [0.5, -0.5, 2]),
        (lambda x: special.j0(x) + special.j1(x), [0, 25, -25]),
        (lambda x: special.logsumexp([1, 2, 0], b=x), [1, 0, 2]),
        (lambda x: abs(x) ** 2 + la.norm(x) ** 2 + np.sqrt((x * x).sum()) ** 2 + x.std() ** 2, [0, 0]),
        (lambda x: abs(x[0] + 1j * x[1]) ** 2, [0, 0]),
        (lambda x: np.clip(x[0], x[1], x[1]) ** 2 + np.maximum(x[1], np.minimum(x, x[1])), [2.5, 2.5]),
    ],
)
def test_removable_points(f, points):
    assert_slopes(lambda x: np.sum(f(x)), np.array(points, float))
    assert_curvatures(lambda x: np.sum(f(x)), np.array(points, float), 1e-5)


# Repeated values


def applied(f, a, eigh=la.eigh):
    values, vectors = eigh(a)
    return (vectors * f(values)[..., None, :]) @ vectors.conj().mT


def scored(a):
    return (abs(a - PROBE[: a.shape[-2], : a.shape[-1]]) ** 2).sum()


def logarithm(a):
    return scored(applied(np.log, a.conj().mT @ a))


def polar(a):
    u, _, vh = la.svd(a, full_matrices=False)
    return scored(u @ vh)


def projector(a):
    top = la.eigh(a + a.T)[1][:, 2:]
    return scored(top @ top.T)


def distance(a):
    values, vectors = la.eigh(a.T @ a)
    half = vectors / np.sqrt(values)
    return (np.log(la.eigvalsh(half.T @ (PROBE @ PROBE.T + np.eye(4)) @ half)) ** 2).sum()


def chained(a):
    return scored(applied(np.exp, applied(np.log, a.T @ a) / 2))


def looped(a):
    for _ in range(40):
        if a[0, 0] < 100:
            a = 0.9 * a + 0.1 * applied(np.sqrt, a.T @ a)
    return scored(a)


def general(a):
    values, vectors = la.eig(a)
    return scored((vectors * np.exp(values)) @ la.inv(vectors))


def of_values(a):
    return la.norm(a, "nuc") + np.log(la.eigvalsh(a.T @ a)).sum()


def with_scipy(a):
    return scored(applied(np.sqrt, a.T @ a, lambda a: scipy.linalg.eigh(a, driver="evd")))


def recomputed(a):
    return numhlo.checkpoint(logarithm)(a) ** 2


@numhlo.custom_jvp
def cube(x):
    return x**3


cube.defjvp(lambda primals, tangents: (cube(*primals), 3 * primals[0] ** 2 * tangents[0]))


def with_a_rule(a):
    return scored(applied(cube, a + a.T))


PAIRS = np.diag([0.9, 0.9, 1.3, 1.3])
TIED = [PAIRS, TURN @ PAIRS @ TURN.T]
OF_SPECTRA = [logarithm, polar, projector, distance, chained, looped, general, with_scipy, recomputed, with_a_rule]


@pytest.mark.parametrize("f", OF_SPECTRA)
def test_smooth_functions_at_repeated_values(f):
    for a in [*TIED, *[np.eye(4), PAIRS + PROBE / 20] * (f is not projector)]:
        assert_slopes(f, a, 1e-5, step=2e-4)


@pytest.mark.parametrize("f", [logarithm, polar, with_scipy, with_a_rule])
def test_repeated_values_in_single_precision(f):
    for a in TIED:
        assert_slopes(f, a, 1e-4, dtype=np.float32)


@pytest.mark.parametrize("f", [logarithm, polar, of_values])
def test_second_derivatives_at_repeated_values(f):
    for a in TIED:
        assert_curvatures(f, a, 1e-3)


@pytest.mark.parametrize("f", [logarithm, polar])
def test_complex_stacks_and_batches_with_repeated_values(f):
    unitary = la.qr(PROBE + 1j * TURN)[0]
    stack = np.stack([unitary @ PAIRS @ unitary.conj().T, np.eye(4), unitary])[..., :3]
    assert_slopes(f, stack, 1e-5)
    np.testing.assert_allclose(numhlo.vmap(numhlo.grad(f))(stack), numhlo.grad(f)(stack), atol=1e-5)


def test_repeated_values_of_any_size():
    for size in (0, 1e-17, 1e-9):
        assert_slopes(lambda a: scored(applied(np.exp, a + a.T)), TIED[1] * size, 1e-5)
    for size in (1e-12, 1e12):
        assert_slopes(lambda a, size=size: scored(applied(np.log, (a + a.T) * size)), TIED[1], 1e-5)
    assert_slopes(lambda a: scored(applied(lambda w: 1 / np.sqrt(w + 1e-3), a.T @ a)), PROBE[:1], 1e-5, step=1e-4)


def test_truncation_of_a_matrix_of_low_rank():
    def truncated(a):
        u, s, vh = la.svd(a)
        return scored((u[:, :2] * s[:2]) @ vh[:2]) + scored(u[:, 2:] @ u[:, 2:].T)

    assert_slopes(truncated, TURN[:, :3] @ np.diag([2.0, 2, 0]), 1e-5)


def test_values_and_effects_are_those_of_the_plain_call(capsys):
    def root(a):
        values, vectors = la.eigh(a)
        print(values[1] - values[0])
        return (vectors * np.sqrt(values)) @ vectors.T

    value, pullback = numhlo.vjp(root, 4 * np.eye(2))
    np.testing.assert_array_equal(value, 2 * np.eye(2))
    np.testing.assert_allclose(pullback(np.ones((2, 2)))[0], [[0.25, 0], [0.5, 0.25]], atol=1e-6)
    assert capsys.readouterr().out == "0.0\n"
    np.testing.assert_allclose(numhlo.jacobian(root)(4 * np.eye(2))[0, 1, 1, 0], 0.25, atol=1e-6)


def test_normal_draws_with_an_isotropic_covariance():
    def spread(cov):
        return (numhlo.random.default_rng(0).multivariate_normal(np.zeros(4), cov + cov.T, 5) ** 3).sum()

    assert_slopes(spread, np.eye(4), 1e-5)


# Singular and truncated matrices


def test_derivatives_of_singular_determinants():
    ranks = [TURN @ np.diag([2, 1, *small]) @ OTHER_TURN for small in ([3, 0], [0, 0], [1, 1e-9], [1, 1])]
    for a in [*ranks, np.eye(4, k=1), np.ones((4, 4)), np.zeros((4, 4)), np.diag([0.0, 2, 3, 0])]:
        assert_slopes(la.det, a, 1e-8)
        assert_curvatures(la.det, a, 1e-8, step=0.1)
    np.testing.assert_allclose(numhlo.hessian(la.det)(np.zeros((2, 2)))[0, 0], [[0, 0], [0, 1]], atol=1e-12)


@pytest.mark.parametrize("a", [TURN[:, :3] * [3, 2, 0.5] @ la.qr(PROBE[:3, :3])[0], TURN[:3] * [3j, 2, 0.3, 0.2]])
def test_pseudoinverses_that_drop_singular_values(a):
    def loss(a):
        return scored(la.pinv(a, 0.3)) + abs(la.lstsq(a, PROBE[0, : len(a)], 0.3)[0].sum())

    assert_slopes(loss, a)
    assert_curvatures(loss, a, 1e-5)


@pytest.mark.parametrize("a", [PROBE[:, :2], PROBE[:, :2] + 1j * TURN[:, :2]])
def test_the_extra_columns_of_a_complete_qr(a):
    assert_slopes(lambda a: scored(la.qr(a, "complete")[0]), a)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: 0.5 * (3 + x[0]) * np.linalg.norm(x) * np.linalg.norm(x),
        lambda x: (np.linalg.norm(x) / 2) ** 2,
        lambda x: np.hypot(x[0], x[1]) ** 2,
        lambda x: np.exp(-(r := np.sqrt((x * x).sum())) * r),
        lambda x: (0.5 * abs(x) * abs(x)).sum(),
    ],
)
def test_second_derivatives_of_multiples_of_squared_norms(f):
    steps = 1e-4 * np.eye(2)
    want = [[(f(a + b) - f(a - b) - f(b - a) + f(-a - b)) / 4e-8 for a in steps] for b in steps]
    np.testing.assert_allclose(numhlo.hessian(f)(np.zeros(2)), want, atol=1e-3)


def test_a_derivative_goes_on_where_python_numbers_change_type():
    def series(x):
        total, factorial = 0.0, 1
        for k in range(1, 30):
            factorial *= k
            total += x[0] ** k / factorial + x[1] * 2**-k
        return total

    np.testing.assert_allclose(numhlo.grad(series)(np.array([0.5, 3.0])), [np.exp(0.5), 1 - 2.0**-29])
