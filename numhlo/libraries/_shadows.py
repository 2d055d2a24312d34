"""A nearby problem, which keeps an adaptive method accurate for its derivatives.

A state at rest has no error, so the steps would grow until their derivative is unstable. The difference from a problem
whose inputs are all slightly other behaves as a derivative does, and its error limits the steps too.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.ir import dtypes, ops
from numhlo.ir.copying import Copier
from numhlo.libraries._calling import frozen
from numhlo.staging.context import current_staging
from numhlo.staging.control.branches import Side
from numhlo.staging.language import calls
from numhlo.staging.values.objects import own_model
from numhlo.tracer.state import DEAD
from numhlo.tracer.values import Tracer, as_array, new_array

NUDGE = 1e-6


def _pattern(shape: tuple[int, ...], number: int) -> np.ndarray:
    """No two elements move alike, or a difference of them would stay at rest."""
    return np.asarray(NUDGE * (1 + (np.arange(np.prod(shape, dtype=int)) * 0.618 + number * 0.414) % 1).reshape(shape))


@own_model
def nudged(function: Any, otherwise: Any, *args: Any) -> Any:
    """`function(*args)` with every other float that it reads moved a little, with no effects and no derivative."""
    staging, args = current_staging(), tuple(map(frozen, args))
    given, sites = (
        {as_array(x).padded if x.shape else x.value for x in args if isinstance(x, Tracer)},
        len(staging.sites),
    )
    side = Side(lambda: as_array(calls.call(function, *args)).unpadded().padded)
    del staging.sites[sites:]
    if side.result is DEAD or any(node.op.calls_python for node in side.region.walk()):
        return frozen(otherwise)
    made: Any = side.result
    side.region.results, copier = [made], Copier()
    for number, value in enumerate(side.region.captures(), 1):
        if value.known is None and dtypes.is_inexact(value.dtype):
            copier.mapping[value] = still = ops.detach(value)
            if value not in given:
                moved = calls.call(
                    staging.outside.fixed(moved_by), new_array(still), as_array(_pattern(value.shape, number))
                )
                copier.mapping[value] = as_array(moved).padded
    location, (result,) = staging.location, copier.inline(side.region)
    staging.location = location
    return new_array(ops.detach(result))


def moved_by(x: Any, pattern: Any) -> Any:
    return np.asarray(x + np.where(x == 0, 1, abs(x)) * pattern, x.dtype)


@own_model
def _first_pattern(size: int) -> Any:
    return as_array(_pattern((size,), 0))


def with_shadow(slope: Callable[[Any, Any], Any], y: Any) -> tuple[Callable[[Any, Any], Any], Any]:
    """A slope and a state of twice the length. The second half is the nearby problem's state less the first."""
    size = len(y)

    def both(t: Any, state: Any) -> Any:
        own = slope(t, state[:size].copy())
        gap = nudged(slope, own, t, state[:size] + state[size:]) - frozen(own)
        return np.concatenate([own, np.where(np.isfinite(gap), gap, 0)])

    return both, np.concatenate([y, frozen(moved_by(y, _first_pattern(size)) - y)])


def excess(measure: Callable[[Any, Any], Any], y: Any, state: Any, size: int, limits: Any, share: Any) -> Any:
    """A step's error over its limit. `measure` gets a slice and its scales. The step is `share` of the span."""
    (rtol, atol), larger = limits, np.maximum(np.abs(y), np.abs(state))
    own = frozen(measure(slice(size), atol + larger[:size] * rtol))
    if len(y) == size:
        return own
    floor = np.maximum(1e-12 * larger[:size].max(), NUDGE * np.max(atol))  # Rounding errors stay below it.
    other = frozen(measure(slice(size, None), floor + larger[size:].max() * np.maximum(10 * np.max(rtol), 1e-7)))
    return np.maximum(own, np.where((other == other) & (share > 1e-6), other, 0))
