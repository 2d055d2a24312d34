"""SciPy's explicit Runge-Kutta solvers, with its tables and its control of the step. No derivative moves a step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.integrate

from numhlo.libraries._calling import at_compile_time, frozen
from numhlo.libraries._shadows import excess

Slope = Callable[[Any, Any], Any]
table = at_compile_time(lambda method, name: getattr(getattr(scipy.integrate, method), name))


def mean_size(x: Any) -> Any:
    return np.sqrt(np.sum(np.real(x * np.conj(x)))) / x.size**0.5


def first_step(slope: Slope, t: Any, y: Any, f: Any, span: Any, order: int, rtol: Any, atol: Any) -> Any:
    """From Hairer, Norsett and Wanner's Solving Ordinary Differential Equations I, section II.4."""
    scale = atol + np.abs(y) * rtol
    size, speed = mean_size(y / scale), mean_size(f / scale)
    trial = np.minimum(np.where((size < 1e-5) | (speed < 1e-5), 1e-6, 0.01 * size / speed), abs(span))
    bend = mean_size((slope(t + trial * np.sign(span), y + trial * np.sign(span) * f) - f) / scale) / trial
    is_flat = (speed <= 1e-15) & (bend <= 1e-15)
    fitting = np.where(is_flat, np.maximum(1e-6, trial * 1e-3), (0.01 / np.maximum(speed, bend)) ** (1 / (order + 1)))
    return frozen(np.minimum(np.minimum(100 * trial, fitting), abs(span)))


def _stages(method: str, slope: Slope, t: Any, y: Any, f: Any, h: Any) -> tuple[Any, Any]:
    """The new state, and the slopes. The last stage is at the new state."""
    count = table(method, "n_stages")
    weights, times = np.zeros((count + 1, count + 1)), np.append(table(method, "C"), 1)
    weights[:count, : table(method, "A").shape[1]], weights[count, :count] = table(method, "A"), table(method, "B")
    slopes, state = np.zeros((count + 1, len(y)), y.dtype), y
    slopes[0] = f
    for stage in range(1, count + 1):
        state = y + np.sum(weights[stage][:, None] * slopes, 0) * h
        slopes[stage] = slope(t + times[stage] * h, state)
    return state, slopes


def _error(method: str, slopes: Any, h: Any, scale: Any) -> Any:
    if method != "DOP853":
        return mean_size(table(method, "E") @ slopes * h / scale)
    fifth = np.sum(np.abs(table(method, "E5") @ slopes / scale) ** 2)
    third = np.sum(np.abs(table(method, "E3") @ slopes / scale) ** 2)
    error = abs(h) * fifth / np.sqrt((fifth + 0.01 * third) * slopes.shape[1])
    return np.where((fifth == 0) & (third == 0), 0, error)[()]


def accepted_size(method: str, slope: Slope, t: Any, y: Any, f: Any, end: Any, size: Any, limits: Any) -> Any:
    """The end of the next step, its state and slopes, and the size after it, which is negative on failure."""
    direction, exponent = np.sign(end - t), -1 / (table(method, "error_estimator_order") + 1)
    count, span, *tolerances = limits
    least = frozen(10 * abs(np.nextafter(frozen(t), direction * np.inf) - t))
    size, was_rejected, is_over = np.maximum(size, least), False, False
    later, state, slopes = t, y, np.zeros((table(method, "n_stages") + 1, len(y)), y.dtype)
    while not is_over:
        later = end if direction * (t + size * direction - end) > 0 else t + size * direction
        state, slopes = _stages(method, slope, t, y, f, later - t)

        def measure(part: slice, scale: Any, slopes: Any = slopes, h: Any = later - t) -> Any:
            return _error(method, slopes[:, part], h, scale)

        error = excess(measure, y, state, count, tolerances, abs((later - t) / span))
        factor, is_over = 0.9 * error**exponent, bool(error < 1)
        factor = np.minimum(factor, 1 if was_rejected else 10) if is_over else np.fmax(factor, 0.2)
        size, was_rejected = frozen(abs(later - t)) * factor, True
        if not is_over and size < least:
            size, is_over = np.float64(-1), True
    return later, state, slopes, size


def polynomial(method: str, slope: Slope, t: Any, y: Any, state: Any, slopes: Any, h: Any) -> Any:
    """The coefficients of the solution within a step."""
    if method != "DOP853":
        return h * (table(method, "P").T @ slopes)
    every, weights = np.concatenate([slopes, np.zeros((3, len(y)), y.dtype)]), table(method, "A_EXTRA")
    for extra in range(3):
        every[len(slopes) + extra] = slope(t + table(method, "C_EXTRA")[extra] * h, y + weights[extra] @ every * h)
    rise = state - y
    return np.concatenate(
        [
            np.stack([rise, h * slopes[0] - rise, 2 * rise - h * (slopes[-1] + slopes[0])]),
            h * (table(method, "D") @ every),
        ]
    )


def within(method: str, coefficients: Any, y: Any, fraction: Any) -> Any:
    total = np.zeros_like(y)
    for power in tuple(range(len(coefficients)))[::-1]:
        total = (total + coefficients[power]) * (1 - fraction if method == "DOP853" and power % 2 else fraction)
    return y + total
