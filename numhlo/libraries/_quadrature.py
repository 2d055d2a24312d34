"""Adaptive quadrature, by the 21-point Gauss-Kronrod rule and QUADPACK's estimate of its error."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from numhlo.api.transforming.equations import derivative_order
from numhlo.libraries._calling import at_compile_time, frozen
from numhlo.libraries._shadows import nudged
from numhlo.libraries._switches import over_switches, reader_of
from numhlo.staging.arena.methods import leave_to_python


@at_compile_time
def _rule(order: int) -> tuple[np.ndarray, ...]:
    """The nodes, with Kronrod's weights and Gauss's. The further nodes are the roots of a Stieltjes polynomial."""
    gauss, weights = legendre.leggauss(order)
    points, measure = legendre.leggauss(2 * order + 2)
    basis = legendre.legvander(points, order + 1)
    products = (basis[:, : order + 1].T * (measure * basis[:, order])) @ basis
    stieltjes = np.append(np.linalg.solve(products[:, :-1], -products[:, -1]), 1)
    extra = legendre.legroots(stieltjes).real
    extra -= legendre.legval(extra, stieltjes) / legendre.legval(extra, legendre.legder(stieltjes))
    nodes = np.concatenate([gauss, extra])
    kronrod = np.linalg.solve(legendre.legvander(nodes, 2 * order).T, 2 * np.eye(2 * order + 1)[0])
    return nodes, kronrod, np.append(weights, np.zeros(order + 1))


def _over(f: Callable[[Any], Any], low: Any, high: Any) -> tuple[Any, Any]:
    (nodes, kronrod, gauss), half, values = _rule(10), (high - low) / 2, np.zeros(21)
    for k in range(21):
        values[k] = f((low + high) / 2 + half * nodes[k])
    total, seen = kronrod @ values, frozen(values)
    spread, gap = kronrod @ np.abs(seen - frozen(total) / 2) * half, abs((kronrod - gauss) @ seen * half)
    error = np.where((spread != 0) & (gap != 0), spread * np.minimum(1, (200 * gap / spread) ** 1.5), gap)
    return total * half, np.maximum(error, 50 * 2.0**-52 * (kronrod @ np.abs(seen)) * half)


def over_unit_interval(f: Callable[[Any], Any], epsabs: Any, epsrel: Any, limit: Any) -> tuple[float, float]:
    """The piece with the largest error is halved until the sum is accurate. No derivative moves a piece."""
    lows, highs, parts, errors, doubts = np.zeros(200), np.ones(200), np.zeros(200), np.zeros(200), np.zeros((2, 200))
    count, stale = 1, 0

    def shadow(s: Any) -> Any:
        own = frozen(f(s))
        return nudged(f, own, s)[()] - own

    while True:
        for which in range(min(count, 2)):
            at = count - 1 if which else stale
            part, error = _over(f, lows[at], highs[at])
            parts[at], errors[at] = frozen(part), error
            if derivative_order():
                doubts[:, at] = np.nan_to_num(np.abs(np.array(_over(shadow, lows[at], highs[at]))))
        is_accurate = errors.sum() <= max(epsabs, epsrel * abs(parts.sum()))
        allowed = max(1e-7, epsrel) * doubts[0].sum() + 1e-13 * np.abs(parts).sum()
        if (is_accurate and doubts[1].sum() <= allowed) or count == min(4 * limit, 200):
            break
        stale = int(doubts[1].argmax() if is_accurate else errors.argmax())
        lows[count], highs[count] = (lows[stale] + highs[stale]) / 2, highs[stale]
        highs[stale], count = lows[count], count + 1
    leave_to_python(not is_accurate or not np.isfinite(parts.sum()), "`quad` needs too many subintervals")
    if not derivative_order():
        return float(parts.sum()), float(errors.sum())
    total, none = np.float64(0), np.zeros(1)
    read = reader_of(lambda s, _: np.full(1, f(s)), none)
    for at in range(count):
        total += _over(f, lows[at], highs[at])[0]
        if read is not None:
            total += over_switches(read, lows[at], none, highs[at], none, 1, np.float64(1))[0]
    return float(total), float(errors.sum())
