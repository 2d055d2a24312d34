"""Derivatives of a solution, which come from its equation and not from the steps that found it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.api.transforming.custom_rules import stop_gradient
from numhlo.api.transforming.derivatives import jacobian
from numhlo.staging.context import current_staging
from numhlo.staging.values.objects import models


def derivative_order() -> int:
    """How many derivatives enclose the code that is being traced."""
    return 0


models(derivative_order)(lambda: current_staging().derivative_order)


def change_of(value: Any) -> Any:
    """Zero, with the derivatives of `value`."""
    return value - stop_gradient(value)


def solution_of(residual: Callable[[Any], Any], found: Any) -> Any:
    """`found`, with the derivatives of the exact solution of `residual(x) == 0` by all that `residual` uses.

    `found` is a number or an array from any solver, whose own steps are not differentiated. The residual has as many
    elements, and is evaluated only under a derivative.
    """
    if not (order := derivative_order()):
        return found
    point = stop_gradient(found)
    slopes = np.reshape(stop_gradient(jacobian(residual)(point)), (np.size(point), np.size(point)))

    def step(x: Any) -> Any:
        change = np.ravel(change_of(residual(x)))
        slope = np.where(slopes[0] == 0, np.finfo(slopes.dtype).smallest_subnormal, slopes[0])  # The value must stay.
        correction = change / slope if np.size(x) == 1 else np.linalg.solve(slopes, change)
        return x - (correction.reshape(x.shape) if isinstance(x, np.ndarray) else type(x)(correction[0]))

    for _ in (None,) * order:  # Each step leaves the value as it is, and makes one more order of derivatives exact.
        point = step(point)
    return point
