"""A solver for stiff equations, whose steps can be differentiated. It serves where SciPy's own is out of reach.

It extrapolates the linearly implicit Euler method. That keeps its order whatever matrix stands for the Jacobian, so
no derivative needs to pass through the matrix.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from numhlo.libraries._calling import at_compile_time, frozen
from numhlo.libraries._runge_kutta import Slope, first_step, mean_size
from numhlo.libraries._shadows import excess, with_shadow
from numhlo.libraries._switches import over_switches, reader_of


@at_compile_time
def _weights(first: int, last: int) -> np.ndarray:
    """For the limit of the results of `first` to `last` substeps. Those of fewer get none."""
    counts = range(first, last + 1)
    return np.array([0.0] * (first - 1) + [np.prod([k / (k - j) for j in counts if j != k]) for k in counts])


def _jacobian(slope: Slope, t: Any, y: Any, f: Any) -> Any:
    made = np.zeros((len(y), len(y)), y.dtype)
    for k in range(len(y)):
        nudge = 1e-8 * np.maximum(abs(y[k]), 1e-4)
        made[:, k] = frozen((slope(t, y + nudge * (np.arange(len(y)) == k)) - f) / nudge)
    return made


def _step(slope: Slope, matrix: Any, t: Any, y: Any, h: Any) -> tuple[Any, Any]:
    """The new state, and an estimate of its error. The state and its shadow share the matrix."""
    rises, roughness = np.zeros((6, len(y)), y.dtype), np.zeros_like(y)
    for count in range(1, 7):
        inverse, rise = np.linalg.inv(np.eye(len(matrix)) - frozen(h) / count * matrix).T, np.zeros_like(y)
        for k in range(count + count // 6):
            change = (slope(t + k * h / count, y + rise).reshape(2, -1) @ inverse).ravel() * (h / count)
            if count == 6:  # The substeps alone would miss a jump of the slope near the step's end.
                roughness = roughness + np.array([1.0, -6, 15, -20, 15, -6, 1])[k] * frozen(change)
            if k < count:
                rise = rise + change
        rises[count - 1] = rise
    gap = frozen((_weights(1, 6) - _weights(2, 6)) @ rises)
    return y + _weights(1, 6) @ rises, np.maximum(abs(gap), abs(roughness))


def states_at(slope: Slope, start: Any, y: Any, times: Any, rtol: Any, atol: Any, largest: Any) -> Any:
    """A row for each time. A step ends at each of them."""
    made, t, reached, count = np.zeros((len(times), len(y)), y.dtype), np.float64(start), 0, len(y)
    size = first_step(slope, t, y, slope(t, y), span := np.float64(times[-1] - start), 5, rtol, atol)
    read = reader_of(slope, y)
    size, (both, y) = np.where(size > 0, size, 1e-6)[()], with_shadow(slope, y)
    while reached < len(times):
        left, size, held = times[reached] - t, np.minimum(size, largest), (frozen(t), frozen(y[:count]))
        is_last, matrix = bool(abs(left) <= size), frozen(_jacobian(slope, *held, slope(*held)))
        state, error = _step(both, matrix, t, y, h := left if is_last else np.sign(left) * size)

        def measure(part: slice, scale: Any, error: Any = error) -> Any:
            return mean_size(error[part] / scale)

        over = excess(measure, y, state, count, (rtol, atol), abs(h / span))
        suggested = frozen(abs(h)) * np.fmin(np.fmax(0.8 * over ** (-1 / 6), 0.1), 4)
        if over < 1:
            state = state if read is None else over_switches(read, t, y, t + h, state, count, span)
            y, t, size = state, t + h, np.maximum(size, suggested) if is_last else suggested
            made[reached] = y[:count]
            reached += is_last
        elif t + (size := suggested) == t:
            raise RuntimeError("Required step size is less than spacing between numbers.")
    return made
