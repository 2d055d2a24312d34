"""`scipy.integrate`: initial value problems, `quad`, and the rules on samples."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.integrate

from numhlo.api.transforming.equations import derivative_order, solution_of
from numhlo.libraries import _extrapolation, _quadrature, _runge_kutta
from numhlo.libraries._calling import at_compile_time, driven, frozen, replaces
from numhlo.libraries._results import result
from numhlo.libraries._shadows import with_shadow
from numhlo.libraries._switches import over_switches, reader_of
from numhlo.libraries.scipy_optimize import brent
from numhlo.staging.arena.methods import leave_to_python

Function = Callable[..., Any]
_outcome = at_compile_time(lambda: type(scipy.integrate.solve_ivp(lambda t, y: y, (0, 0), [0.0])))
_message = at_compile_time(lambda status: scipy.integrate._ivp.ivp.MESSAGES[status])


class _Event:
    """The crossings of one event's function so far."""

    def __init__(self, function: Any, args: Any, t: Any, y: Any) -> None:
        self.function, self.args, self.times, self.states, self.count = function, args, [], [], 0  # type: ignore[var-annotated]
        self.limit, self.direction = getattr(function, "terminal", None) or 0, getattr(function, "direction", 0)
        self.level = self.at(t, y)

    def at(self, t: Any, y: Any) -> Any:
        return np.float64(np.reshape(self.function(t, y, *self.args), ()))

    def crossing(self, curve: Function, t: Any, later: Any, state: Any) -> Any:
        """Its time within a step, or NaN."""
        before, self.level = self.level, frozen(self.at(later, state))
        rises, falls = before <= 0 and self.level >= 0, before >= 0 and self.level <= 0
        if not ((rises and self.direction >= 0) or (falls and self.direction <= 0)):
            return np.float64(np.nan)

        def residual(when: Any) -> Any:
            return self.at(when, curve(when))

        return solution_of(residual, np.float64(brent(residual, t, later, 2.0**-50, 2.0**-50, 100)))


def _record_events(events: Any, curve: Function, t: Any, later: Any, state: Any) -> Any:
    """Gives the time at which the solution ends within this step, or NaN."""
    found, stop, sign = (
        [event.crossing(curve, t, later, state) for event in events],
        np.float64(np.nan),
        np.sign(later - t),
    )
    for event, when in zip(events, found, strict=True):
        if event.count + 1 == event.limit and when == when and not sign * stop < sign * when:
            stop = when
    for event, when in zip(events, found, strict=True):
        if when == when and not sign * stop < sign * when:
            event.times.append(when)
            event.states.append(curve(when))
            event.count += 1
    return stop


def _explicitly(
    method: str, slope: Function, start: Any, end: Any, y: Any, t_eval: Any, events: Any, limits: Any
) -> Any:
    rtol, atol, largest, size = limits
    t, f, sign, order = (
        start,
        slope(start, y),
        np.sign(end - start),
        _runge_kutta.table(method, "error_estimator_order"),
    )
    calls = np.zeros(1, int)

    def counted(t: Any, y: Any) -> Any:
        calls[0] += 1
        return slope(t, y)

    if size is None:
        size = _runge_kutta.first_step(counted, t, y, f, end - start, order, rtol, atol)
    size, is_stopped, reached, count = np.float64(size), False, 0, len(y)
    times, states, samples = [t], [y.copy()], None if t_eval is None else np.zeros((len(y), len(t_eval)), y.dtype)
    read = reader_of(slope, y)
    if derivative_order():
        slope, y = with_shadow(slope, y)
        f = slope(t, y)
    while t != end and size > 0 and not is_stopped:
        later, state, slopes, size = _runge_kutta.accepted_size(
            method, counted, t, y, f, end, np.minimum(size, largest), (count, end - start, rtol, atol)
        )
        if read is not None:
            state = over_switches(read, t, y, later, state, count, end - start)
            slopes[-1] = slope(later, state)
        coefficients = (
            None
            if t_eval is None and not events
            else _runge_kutta.polynomial(method, slope, t, y, state, slopes, later - t)
        )

        def curve(when: Any, coefficients: Any = coefficients, t: Any = t, y: Any = y, h: Any = later - t) -> Any:
            return _runge_kutta.within(method, coefficients[:, :count], y[:count], (when - t) / h)

        is_dense, before, shown = False, reached, state[:count].copy()
        if events:
            seen = sum(event.count for event in events)
            stop = _record_events(events, curve, t, later, shown)
            is_dense, is_stopped = sum(event.count for event in events) > seen, bool(stop == stop)
            later, shown = (stop, curve(stop)) if is_stopped else (later, shown)
        if samples is None:
            times.append(later + 0)
            states.append(shown.copy())
        else:
            while reached < len(t_eval) and sign * t_eval[reached] <= sign * later:
                samples[:, reached] = curve(t_eval[reached])
                reached += 1
        calls[0] += 3 * (method == "DOP853" and (is_dense or reached > before))
        t, y, f = later, state, slopes[-1]
    leave_to_python(size < 0, "the step that `solve_ivp` needs is less than the spacing between numbers")
    if samples is None:
        return np.array(times), np.array(states).T, is_stopped, int(calls[0]) + 1
    if any(hasattr(event.function, "terminal") for event in events):
        leave_to_python(reached == 0, "`solve_ivp` ends before its first time")
        return t_eval[:reached].copy(), samples[:, :reached].copy(), is_stopped, int(calls[0]) + 1
    return t_eval.copy(), samples, False, int(calls[0]) + 1


def _drive_ivp(fun: Function, span: Any, y0: Any, options: dict[str, Any]) -> Any:
    found = scipy.integrate.solve_ivp(fun, span, y0, **options)
    if not found.success:
        return ()
    return np.ascontiguousarray(found.y), found.nfev, int(found.njev), int(found.nlu)


@replaces(scipy.integrate.solve_ivp)
def _solve_ivp(
    fun: Function,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    *,
    events: Any = None,
    args: Any = None,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    max_step: Any = np.inf,
    first_step: Any = None,
    jac: Any = None,
) -> Any:
    (start, end), y, extra = map(np.float64, t_span), np.asarray(y0), () if args is None else tuple(args)
    is_explicit = method in ("RK23", "RK45", "DOP853")
    is_served = (
        jac is None if is_explicit else method in ("Radau", "BDF", "LSODA") and events is None and t_eval is not None
    )
    if not is_served or y.ndim != 1 or not y.size or (t_eval is not None and (np.ndim(t_eval) != 1 or not len(t_eval))):
        return NotImplemented
    y = y.astype(complex if y.dtype.kind == "c" else float)
    rtol, atol, t_eval = (
        np.asarray(rtol, float),
        np.asarray(atol, float),
        t_eval if t_eval is None else np.asarray(t_eval),
    )
    is_valid = (
        np.all(rtol >= 100 * 2.0**-52) & np.all(atol >= 0) & (max_step > 0) & (start != end) & np.isfinite(y).all()
    )
    is_valid &= first_step is None or 0 < first_step <= abs(end - start)
    if t_eval is not None:
        if np.any(t_eval < min(start, end)) or np.any(t_eval > max(start, end)):
            raise ValueError("Values in `t_eval` are not within `t_span`.")
        if np.any(np.diff(t_eval) * np.sign(end - start) <= 0) and start != end:
            raise ValueError("Values in `t_eval` are not properly sorted.")
    leave_to_python(not is_valid, "`solve_ivp` has an empty span, a state that is not finite, or invalid limits")

    def slope(t: Any, state: Any) -> Any:
        return np.broadcast_to(np.asarray(fun(t, state, *extra), y.dtype), y.shape).copy()

    watched: tuple[_Event, ...] = ()
    is_stopped, jacobians, factorings = False, 0, 0
    if is_explicit:
        watched = (
            ()
            if events is None
            else tuple(_Event(x, extra, start, y) for x in ((events,) if callable(events) else events))
        )
        times, states, is_stopped, calls = _explicitly(
            method, slope, start, end, y, t_eval, watched, (rtol, atol, max_step, first_step)
        )
    elif derivative_order():
        states = _extrapolation.states_at(slope, start, y, t_eval, rtol, atol, max_step).T
        return result(_outcome(), True, t=t_eval.copy(), y=states, status=0, message=_message(0), success=True)
    else:
        options = {"method": method, "t_eval": t_eval, "args": args, "rtol": rtol, "atol": atol, "max_step": max_step}
        options |= {"first_step": first_step} | ({} if jac is None else {"jac": jac})
        like, times = (np.zeros((len(y), len(t_eval)), y.dtype), 0, 0, 0), t_eval.copy()
        states, calls, jacobians, factorings = driven(
            "scipy.integrate.solve_ivp", _drive_ivp, like, fun, (start, y, *extra), (start, end), y, options
        )
    return result(
        _outcome(),
        t=times,
        y=states,
        sol=None,
        t_events=None if events is None else [np.array(event.times) for event in watched],
        y_events=None if events is None else [_event_states(event) for event in watched],
        nfev=calls,
        njev=jacobians,
        nlu=factorings,
        status=int(is_stopped),
        message=_message(1) if is_stopped else _message(0),
        success=True,
    )


def _event_states(event: _Event) -> Any:
    return np.array(event.states) if event.count else np.zeros(0)


def _drive_odeint(func: Function, y0: Any, t: Any, args: Any, options: dict[str, Any]) -> Any:
    return (scipy.integrate.odeint(func, y0, t, args, **options),)


@replaces(scipy.integrate.odeint)
def _odeint(func: Function, y0: Any, t: Any, args: Any = (), **options: Any) -> Any:
    y, times = np.atleast_1d(np.asarray(y0, float)), np.asarray(t, float)
    if "full_output" in options or y.ndim != 1 or times.ndim != 1 or not len(times) or not isinstance(args, tuple):
        return NotImplemented

    def arguments(t: Any, y: Any) -> Any:
        return (float(t), y, *args) if options.get("tfirst") else (y, float(t), *args)

    if not derivative_order():
        like = (np.zeros((len(times), len(y))),)
        return driven(
            "scipy.integrate.odeint", _drive_odeint, like, func, arguments(times[0], y), y, times, args, options
        )[0]
    rtol, atol = (1.49012e-8 if options.get(name) is None else np.asarray(options[name]) for name in ("rtol", "atol"))

    def slope(t: Any, y: Any) -> Any:
        return np.asarray(func(*arguments(t, y)), float).reshape(y.shape)

    return _extrapolation.states_at(slope, times[0], y, times, rtol, atol, options.get("hmax") or np.inf)


@replaces(scipy.integrate.quad)
def _quad(
    func: Function, a: Any, b: Any, args: Any = (), *, epsabs: Any = 1.49e-8, epsrel: Any = 1.49e-8, limit: Any = 50
) -> Any:
    extra, a, b = args if isinstance(args, tuple) else (args,), np.float64(a), np.float64(b)
    is_reversed = b < a
    low, high = (b, a) if is_reversed else (a, b)
    leave_to_python((epsabs <= 0 and epsrel < 50 * 2.0**-52) or limit < 1, "`quad` has invalid tolerances")
    leave_to_python(low == high and np.isinf(low), "`quad` has two equal infinite limits")

    def on_unit_interval(s: Any) -> Any:
        if np.isfinite(low) and np.isfinite(high):
            x, stretch = low + s * (high - low), high - low
        elif np.isfinite(low) or np.isfinite(high):
            x, stretch = low + (1 - s) / s if np.isfinite(low) else high - (1 - s) / s, 1 / (s * s)
        else:
            x, stretch = 1 / (1 - s) - 1 / s, 1 / (1 - s) ** 2 + 1 / (s * s)
        return float(func(float(x), *extra)) * stretch

    total, error = _quadrature.over_unit_interval(on_unit_interval, epsabs, epsrel, limit)
    return -total if is_reversed else total, error


def _along_last(y: Any, x: Any, dx: Any, axis: int) -> tuple[Any, Any]:
    """The samples and the gaps between them."""
    y = np.moveaxis(np.asarray(y), axis, -1)
    if x is None:
        return y, np.broadcast_to(dx, y.shape[-1] - 1)
    x = np.asarray(x) if np.ndim(x) == 1 else np.moveaxis(np.asarray(x), axis, -1)
    if x.shape[-1] != y.shape[-1]:
        raise ValueError("If given, length of x along axis must be the same as y.")
    return y, np.diff(x)


@replaces(scipy.integrate.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    return np.trapezoid(y, x, dx, axis)


@replaces(scipy.integrate.cumulative_trapezoid)
def _cumulative_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1, initial: Any = None) -> Any:
    if np.shape(y)[axis] < 2 or (initial is not None and initial != 0):
        return NotImplemented
    y, gaps = _along_last(y, x, dx, axis)
    sums = np.cumsum((dx if x is None else gaps) * (y[..., 1:] + y[..., :-1]) / 2.0, -1)
    return np.moveaxis(sums if initial is None else np.concatenate([np.zeros_like(sums[..., :1]), sums], -1), -1, axis)


@replaces(scipy.integrate.simpson)
def _simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: Any = -1) -> Any:
    if (count := np.shape(y)[axis]) < 3 or np.asarray(y).dtype not in (np.float64, np.complex128, np.int64):
        return NotImplemented
    y, gaps = _along_last(y, x, dx, axis)
    leave_to_python(np.any(gaps == 0), "`simpson` gets two samples at one place")
    stop = count - 2 - (count + 1) % 2
    a, b = gaps[..., :stop:2], gaps[..., 1 : stop + 1 : 2]
    weighed = y[..., :stop:2] * (2 - b / a) + y[..., 1 : stop + 1 : 2] * ((a + b) ** 2 / (a * b))
    total = np.sum((a + b) / 6 * (weighed + y[..., 2 : stop + 2 : 2] * (2 - a / b)), -1)
    if count % 2:
        return total
    a, b = gaps[..., -2], gaps[..., -1]  # The last gap gets the parabola through the last three samples.
    rest = (2 * b * b + 3 * a * b) / (6 * (a + b)) * y[..., -1] + (b * b + 3 * a * b) / (6 * a) * y[..., -2]
    return total + rest - b**3 / (6 * a * (a + b)) * y[..., -3]
