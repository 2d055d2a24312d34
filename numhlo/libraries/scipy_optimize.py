"""`scipy.optimize`: roots and fixed points. Their derivatives come from the equation."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize

from numhlo.api.transforming.derivatives import jacobian
from numhlo.api.transforming.equations import derivative_order, solution_of
from numhlo.libraries._calling import driven, frozen, replaces
from numhlo.libraries._results import result
from numhlo.staging.arena.methods import leave_to_python

Function = Callable[..., Any]
EPSILON = 2.0**-52


def _tuple(args: Any) -> Any:
    return args if isinstance(args, tuple) else (args,)


def brent(f: Function, a: Any, b: Any, xtol: Any, rtol: Any, maxiter: Any) -> Any:
    """Brent's method. `best` and `other` bracket the root, and `last` is the estimate before `best`."""

    def at(x: float) -> Any:
        value = frozen(float(f(x)))
        if value != value:
            raise ValueError(f"The function value at x={x} is NaN; solver cannot continue.")
        return value

    last, best = frozen(float(a)), frozen(float(b))
    f_last, f_best = at(last), at(best)
    if f_last == 0 or f_best == 0:
        return last if f_last == 0 else best
    if (f_last < 0) == (f_best < 0):
        raise ValueError("f(a) and f(b) must have different signs")
    other = f_other = step = earlier = 0.0
    for _ in range(maxiter):
        if f_last != 0 and f_best != 0 and (f_last < 0) != (f_best < 0):
            other, f_other = last, f_last
            step = earlier = best - last
        if abs(f_other) < abs(f_best):
            last, best, other, f_last, f_best, f_other = best, other, best, f_best, f_other, f_best
        margin, half = (xtol + rtol * abs(best)) / 2, (other - best) / 2
        if f_best == 0 or abs(half) < margin:
            return best
        trial = _interpolated(last, best, other, f_last, f_best, f_other)
        is_short = (
            abs(earlier) > margin
            and abs(f_best) < abs(f_last)
            and 2 * abs(trial) < min(abs(earlier), 3 * abs(half) - margin)
        )
        earlier, step = (step, trial) if is_short else (half, half)
        last, f_last = best, f_best
        best += step if abs(step) > margin else margin if half > 0 else -margin
        f_best = at(best)
    raise RuntimeError(f"Failed to converge after {maxiter} iterations.")


def _interpolated(last: Any, best: Any, other: Any, f_last: Any, f_best: Any, f_other: Any) -> float:
    """The secant's step, or that of the inverse parabola."""
    f_best = np.float64(f_best)  # A division by zero must not raise.
    near, far = (f_last - f_best) / (last - best), (f_other - f_best) / (other - best)
    curved = -f_best * (f_other * far - f_last * near) / (far * near * (f_other - f_last))
    return float(-f_best * (best - last) / (f_best - f_last) if last == other else curved)


@replaces(scipy.optimize.brentq)
def _brentq(
    f: Function, a: Any, b: Any, args: Any = (), xtol: Any = 2e-12, rtol: Any = 4 * EPSILON, maxiter: Any = 100
) -> Any:
    if xtol <= 0 or rtol < 4 * 2.0**-52:
        raise ValueError(f"xtol too small ({xtol:g} <= 0)" if xtol <= 0 else f"rtol too small ({rtol:g} < 8.88178e-16)")

    def residual(x: Any) -> Any:
        return f(x, *_tuple(args))

    return solution_of(residual, brent(residual, a, b, float(xtol), float(rtol), maxiter))


def _newtons_steps(func: Function, fprime: Function, fprime2: Any, x: Any, tol: Any, rtol: Any, maxiter: Any) -> Any:
    for _ in range(maxiter):
        if (value := func(x)) == 0:
            return x
        slope = fprime(x)
        leave_to_python(slope == 0, "Newton's method meets a derivative of zero")
        step = value / slope
        if fprime2 is not None and abs(bend := step * fprime2(x) / slope / 2) < 1:
            step = step / (1.0 - bend)
        x, before = frozen(x - step), x
        if abs(x - before) <= tol + rtol * abs(before):
            return x
    raise RuntimeError(f"Failed to converge after {maxiter} iterations, value is {x}.")


def _secants(func: Function, a: Any, b: Any, tol: Any, rtol: Any, maxiter: Any) -> Any:
    f_a, f_b = frozen(np.float64(func(a))), frozen(np.float64(func(b)))
    if abs(f_b) < abs(f_a):
        a, b, f_a, f_b = b, a, f_b, f_a
    for _ in range(maxiter):
        leave_to_python(f_a == f_b, "the secant method meets two equal values")
        x = (-f_a / f_b * b + a) / (1 - f_a / f_b) if abs(f_b) > abs(f_a) else (-f_b / f_a * a + b) / (1 - f_b / f_a)
        if abs(x - b) <= tol + rtol * abs(b):
            return x
        a, f_a, b, f_b = b, f_b, x, frozen(np.float64(func(x)))
    raise RuntimeError(f"Failed to converge after {maxiter} iterations, value is {b}.")


@replaces(scipy.optimize.newton)
def _newton(
    func: Function,
    x0: Any,
    fprime: Any = None,
    args: Any = (),
    tol: Any = 1.48e-8,
    maxiter: Any = 50,
    fprime2: Any = None,
    x1: Any = None,
    rtol: Any = 0.0,
) -> Any:
    if np.ndim(x0) or np.asarray(x0 * 1.0).dtype != np.float64:
        return NotImplemented
    leave_to_python(tol <= 0 or maxiter < 1 or (x1 is not None and x1 == x0), "`newton` has invalid arguments")

    def residual(x: Any) -> Any:
        return func(x, *args)

    start = frozen(np.float64(x0))
    if fprime is not None:
        second = fprime2 and (lambda x: fprime2(x, *args))
        return solution_of(
            residual, _newtons_steps(residual, lambda x: fprime(x, *args), second, start, tol, rtol, maxiter)
        )
    beside = start * (1 + 1e-4)
    beside = beside + (1e-4 if beside >= 0 else -1e-4) if x1 is None else frozen(np.float64(x1))
    return solution_of(residual, _secants(residual, start, beside, tol, rtol, maxiter))


@replaces(scipy.optimize.fixed_point)
def _fixed_point(
    func: Function, x0: Any, args: Any = (), xtol: Any = 1e-8, maxiter: Any = 500, method: Any = "del2"
) -> Any:
    if method not in ("del2", "iteration") or (x := frozen(np.asarray(x0) * 1.0)).dtype != np.float64:
        return NotImplemented
    x, is_found = np.asarray(x), False
    for _ in range(maxiter):
        new = func(x, *args)
        if method == "del2":
            second = func(new, *args)
            bend = second - 2.0 * new + x
            new = np.where(bend != 0, x - np.square(new - x) / bend, second)
        new = np.asarray(frozen(new))
        is_found, x = bool(np.all(np.abs(np.where(x != 0, (new - x) / x, new)) < xtol)), new
        if is_found:
            break
    if not is_found:
        raise RuntimeError(f"Failed to converge after {maxiter} iterations, value is {x}")
    return solution_of(lambda x: func(x, *args) - x, x if method == "del2" or x.ndim else x[()])


def _as_a_root(residual: Function, x: Any) -> Any:
    """A solver that fails still gives a point, and the equation says nothing of that point's derivatives."""
    if derivative_order():
        slopes = frozen(jacobian(residual)(x)).reshape(-1, len(x))
        rest = frozen(np.ravel(residual(x)))
        if not np.all(np.abs(rest) <= 1e-3 * (np.abs(slopes) @ np.maximum(np.abs(x), 1))):
            raise ValueError("The solver found no root, so its result has no derivative.")
    return solution_of(residual, x)


def _drive_fsolve(func: Function, x0: Any, args: Any, options: dict[str, Any]) -> Any:
    x, _, status, message = scipy.optimize.fsolve(func, x0, args, full_output=True, **options)
    if status != 1:
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return (x,)


@replaces(scipy.optimize.fsolve)
def _fsolve(func: Function, x0: Any, args: Any = (), fprime: Any = None, **options: Any) -> Any:
    if "full_output" in options:
        return NotImplemented
    start, given = np.asarray(x0, float).flatten(), options if fprime is None else options | {"fprime": fprime}
    (x,) = driven(
        "scipy.optimize.fsolve", _drive_fsolve, (start,), func, (start, *_tuple(args)), start, _tuple(args), given
    )
    return _as_a_root(lambda x: np.asarray(func(x, *_tuple(args))), x)


def _drive_root(fun: Function, x0: Any, args: Any, options: dict[str, Any]) -> Any:
    found = scipy.optimize.root(fun, x0, args, **options)
    return found.x, np.asarray(found.fun, float), bool(found.success), int(found.status)


@replaces(scipy.optimize.root)
def _root(
    fun: Function, x0: Any, args: Any = (), method: Any = "hybr", jac: Any = None, tol: Any = None, options: Any = None
) -> Any:
    if jac is True or method not in ("hybr", "lm") or np.ndim(x0) > 1:
        return NotImplemented
    start, given = np.atleast_1d(np.asarray(x0, float)), {"method": method, "jac": jac, "tol": tol, "options": options}
    like = start, start, False, 0
    x, rest, success, status = driven(
        "scipy.optimize.root", _drive_root, like, fun, (start, *_tuple(args)), start, _tuple(args), given
    )
    if derivative_order():
        x = _as_a_root(lambda x: np.asarray(fun(x, *_tuple(args))), x)
    return result(scipy.optimize.OptimizeResult, True, x=x, fun=rest, success=success, status=status)
