"""Initial value problems, quadrature and roots."""

import numpy as np
import pytest
from scipy import integrate, optimize
from scipy_checks import assert_gradient, assert_hessian, assert_same, assert_same_error

import numhlo

TIMES = np.linspace(0, 3, 7)


def pendulum(t, y, gravity, drag):
    return [y[1], -gravity * np.sin(y[0]) - drag * y[1]]


@pytest.mark.parametrize("method", ["RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA"])
def test_solve_ivp_takes_scipys_steps(method):
    def solve(p):
        found = integrate.solve_ivp(pendulum, (0, 3), p[:2], method, TIMES, args=(p[2], 0.1), rtol=1e-5)
        return found.t, found.y, found.nfev, found.success, found.status, found.message

    assert_same(solve, np.array([1.0, 0, 9.8]), rtol=1e-8, atol=1e-10)


def test_solve_ivp_with_its_own_times_backwards_and_complex():
    def solve(rate):
        found = integrate.solve_ivp(lambda t, y: 1j * rate * y, [2, -1], [1 + 0j], max_step=0.5)
        return found.t, found["y"]

    assert_same(solve, 2.0, rtol=1e-8)


@pytest.mark.parametrize("method", ["RK45", "DOP853", "BDF", "odeint"])
def test_gradients_reach_the_state_the_arguments_and_what_is_captured(method):
    def loss(p):
        def slope(t, y, gravity):
            return pendulum(t, y, gravity, p[3])

        if method == "odeint":
            return integrate.odeint(slope, p[:2], TIMES, (p[2],), tfirst=True, rtol=1e-11, atol=1e-11)[:, 0].sum()
        return integrate.solve_ivp(slope, (0, 3), p[:2], method, TIMES, args=(p[2],), rtol=1e-9, atol=1e-9).y[0].sum()

    assert_gradient(loss, [1, 0.2, 9.8, 0.3], rtol=1e-4, step=1e-3)


def test_an_event_ends_the_solution_and_its_time_has_a_derivative():
    def landing(t, y):
        return y[0]

    landing.terminal, landing.direction = True, -1

    def fall(p):
        events = [landing, lambda t, y: y[1]]
        found = integrate.solve_ivp(lambda t, y: [y[1], -p[1]], (0, 9), [p[0], 1.0], events=events)
        return found.t_events, found.y_events, found.status, found.t

    assert_same(fall, np.array([10.0, 9.8]), rtol=1e-8, atol=1e-9)
    assert_gradient(lambda p: fall(p)[0][0][0], [10, 9.8])


def test_a_solver_in_a_loop_and_odeint():
    def sweep(rates):
        ends = np.zeros(len(rates))
        for k in range(len(rates)):
            ends[k] = integrate.solve_ivp(lambda t, y, r: -r * y, (0, 1), [1.0], args=(rates[k],)).y[0, -1]
            ends[k] += integrate.odeint(lambda y, t, r: -r * y, 1.0, TIMES, (rates[k],))[-1, 0]
        return ends

    assert_same(sweep, np.linspace(0.1, 2, 12))


def test_invalid_problems_raise_scipys_errors():
    assert_same_error(lambda t: integrate.solve_ivp(lambda t, y: -y, (0, 1), [1.0], t_eval=t).y, TIMES)
    assert_same_error(lambda c: optimize.brentq(lambda x: x * x + c, 0, 1), 2.0)
    assert_same_error(lambda c: optimize.newton(lambda x: x * x + c, 0.3, lambda x: 2 * x), 2.0)


@pytest.mark.parametrize("ends", [(0, 2), (3, 1), (0, np.inf), (-np.inf, 1), (-np.inf, np.inf)])
def test_quad(ends):
    def area(p):
        return integrate.quad(lambda x, k: np.exp(-k * x * x) * np.cos(x + p[1]), *ends, args=(p[0],))[0]

    assert_same(area, np.array([0.7, 0.2]), rtol=1e-8)
    assert_gradient(area, [0.7, 0.2])


def test_quad_by_its_limits():
    assert_gradient(lambda p: integrate.quad(np.sqrt, p[0], p[1])[0], [0.5, 2])


@pytest.mark.parametrize("count", [6, 7])
def test_rules_on_samples(count):
    def rules(y, x):
        running = integrate.cumulative_trapezoid(y, x, initial=0), integrate.cumulative_trapezoid(y, dx=0.5, axis=0)
        return integrate.simpson(y, x=x), integrate.simpson(y.T, dx=0.3, axis=0), integrate.trapezoid(y, x), *running

    y, x = np.random.default_rng(0).random((3, count)), np.arange(count) ** 1.5
    assert_same(rules, y, x)
    assert_gradient(lambda x: integrate.simpson(y[0], x=x), x)


def _cubic(x, p):
    return x**3 + p[0] * x - p[1]


ROOTS = {
    "brentq": lambda p: optimize.brentq(_cubic, 0, 5, args=(p,)),
    "secant": lambda p: optimize.newton(_cubic, 1.0, args=(p,)),
    "newton": lambda p: optimize.newton(lambda x: _cubic(x, p), 1.0, lambda x: 3 * x * x + p[0]),
    "fixed_point": lambda p: optimize.fixed_point(lambda x: p[1] / (x * x + p[0]), np.ones(2))[0],
    "fsolve": lambda p: optimize.fsolve(lambda x: [_cubic(x[0], p), x[1] - x[0] ** 2], [1, 1], xtol=1e-13)[1],
    "root": lambda p: optimize.root(_cubic, [1.0, 2.0], args=(p,), tol=1e-13).x.sum(),
}


@pytest.mark.parametrize("name", ROOTS)
def test_a_root_and_its_derivatives(name):
    assert_same(ROOTS[name], np.array([2.0, 4.0]))
    assert_gradient(ROOTS[name], [2, 4])
    assert_hessian(ROOTS[name], [2, 4])


def test_a_loop_that_starts_at_its_solution_has_the_equations_gradient():
    def square_root(a, x):
        while abs(x * x - a) > 1e-12:
            x = (x + a / x) / 2
        return numhlo.solution_of(lambda x: x * x - a, x)

    assert square_root(4.0, 2.0) == 2
    assert numhlo.grad(square_root)(4.0, 2.0) == pytest.approx(0.25)


def _last(slope, y0, end, method):
    if method == "odeint":
        return integrate.odeint(slope, y0, [0, end], tfirst=True, rtol=1e-9, atol=1e-12)[-1, 0]
    return integrate.solve_ivp(slope, (0, end), y0, method, rtol=1e-9, atol=1e-12).y[0, -1]


@pytest.mark.parametrize("method", ["RK45", "odeint"])
def test_the_gradient_of_a_state_at_rest(method):
    def three(p):
        forced = _last(lambda t, y: -y + p[0] * np.sin(10 * t), [0.0], 10, method)
        return forced + _last(lambda t, y: [p[1] - y[0], y[2], -y[1]], [1, p[2], 0], 30, method)

    want = (np.sin(100) - 10 * np.cos(100) + 10 * np.exp(-10)) / 101
    np.testing.assert_allclose(numhlo.grad(three)(np.array([0.0, 1, 0])), [want, 1, 0], 1e-4, 1e-9)


def test_the_gradient_of_a_flat_integrand():
    slope = numhlo.grad(lambda k: integrate.quad(lambda t: 1 + k * np.exp(-t * t), -20, 20)[0])
    assert slope(0.0) == pytest.approx(np.pi**0.5)


def test_a_jump_of_the_slope_under_a_derivative():
    def dosed(k):
        return integrate.odeint(lambda y, t: (1.0 if t < 0.7 else 0.0) - k * y, [0.0], np.array([0, 2.0]))[-1, 0]

    assert numhlo.value_and_grad(dosed)(0.5) == pytest.approx((0.308333, -0.5025), rel=1e-4)


def infused(p, method):
    def slope(t, y):
        return (p[1] if t < p[0] else 0.0) - p[2] * y

    return integrate.solve_ivp(slope, (0, 2), [0.3], method, t_eval=[0.5, 2.0], rtol=1e-9, atol=1e-11).y.sum()


def pulsed(p):
    def slope(y, t):
        rate = 1.0 if t % p[0] < 0.2 else 0.0
        for dose in np.arange(40) * 0.9:
            rate += p[1] if t >= dose + p[2] else 0.0
        return rate - (y if y[0] < p[1] else 0.5 * y)

    return integrate.odeint(slope, [0.3], [0, 2.0], rtol=1e-10, atol=1e-11, hmax=0.05, mxstep=10**5)[-1, 0]


@pytest.mark.parametrize("function", [lambda p: infused(p, "RK45"), pulsed])
def test_the_time_of_a_switch_has_a_derivative(function):
    assert_gradient(function, [0.83, 1.3, 0.7], rtol=1e-3, step=1e-3)


def test_the_place_of_a_jump_in_an_integrand_has_two_derivatives():
    def area(k):
        return integrate.quad(lambda x: x * x if x < k else np.sin(x), 0, 2)[0]

    assert numhlo.grad(area)(0.8) == pytest.approx(0.8**2 - np.sin(0.8))
    assert numhlo.hessian(area)(0.8) == pytest.approx(1.6 - np.cos(0.8))


@pytest.mark.parametrize(
    "step",
    [
        lambda t, k: np.heaviside(t - k, 0.5),
        lambda t, k: np.searchsorted(np.array([k, 9.0]), t),
        lambda t, k: np.copysign(0.5, t - k),
        lambda t, k: np.argmax(np.array([k, t])),
    ],
)
def test_other_ways_to_write_a_step(step):
    assert numhlo.grad(lambda k: integrate.quad(step, 0, 1, (k,))[0])(0.3) == pytest.approx(-1)


def test_a_very_stiff_gradient():
    def kinetics(p):
        def slope(t, y):
            a, b, c = 0.04 * p[0] * y[0], 1e4 * p[1] * y[1] * y[2], 3e7 * y[1] ** 2
            return [b - a, a - b - c, c]

        return integrate.solve_ivp(slope, (0, 1e4), [1.0, 0, 0], "Radau", [1e4], rtol=1e-8, atol=1e-12).y[0, 0]

    assert_gradient(kinetics, [1, 1], rtol=1e-4, step=1e-3)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_failed_solver_has_no_derivative():
    with pytest.raises(ValueError, match="no root"):
        numhlo.grad(lambda k: optimize.fsolve(lambda z: z * z + k, 1.3)[0])(1.0)
