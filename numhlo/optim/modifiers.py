"""Rules that prepare gradients for the next rule of a `Chain`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.optim.rule import Arrays, Rule, advance, new_count, number, squared, zeros_for


def _euclidean(arrays: list[Any], order: float) -> Any:
    return np.sqrt(sum(squared(x).sum() for x in arrays))


def _manhattan(arrays: list[Any], order: float) -> Any:
    return sum(np.abs(x).sum() for x in arrays)


def _largest(arrays: list[Any], order: float) -> Any:
    return np.stack([np.abs(x).max(initial=0) for x in arrays]).max()


def _any_order(arrays: list[Any], order: float) -> Any:
    unit = _largest(arrays, order)  # or the powers may overflow
    unit = np.where(unit > 0, unit, 1)
    return unit * sum(((np.abs(x) / unit) ** order).sum() for x in arrays) ** (1 / order)


_NORMS = {1: _manhattan, 2: _euclidean, math.inf: _largest}


class ClipNorm(Rule):
    """Scales the gradients down so that the norm of all of them together is at most `limit`."""

    def __init__(self, limit: float, order: float = 2) -> None:
        self.limit = number("limit", limit)
        self.order = number("order", order)
        if order < 1:
            raise ValueError(f"order must be 1 or more, not {order}")

    def transform(self, gradients: Arrays, state: Any, parameters: Arrays) -> Arrays:
        norm = _NORMS.get(self.order, _any_order)(list(gradients.values()), self.order)
        within = norm <= self.limit
        scale = float(np.where(within, 1, self.limit / np.where(within, 1, norm)))
        return {name: scale * gradient for name, gradient in gradients.items()}


class ClipValue(Rule):
    """Clips each element of each gradient to between `-limit` and `limit`."""

    def __init__(self, limit: float) -> None:
        self.limit = number("limit", limit)

    def transform(self, gradients: Arrays, state: Any, parameters: Arrays) -> Arrays:
        return {name: np.clip(gradient, -self.limit, self.limit) for name, gradient in gradients.items()}


class WeightDecay(Rule):
    """Adds `decay * parameter` to each gradient; with a `mask`, only where `mask(name, parameter)` is true."""

    def __init__(self, decay: float, mask: Callable[[str, Any], bool] | None = None) -> None:
        self.decay = number("decay", decay)
        self.mask = mask

    def transform(self, gradients: Arrays, state: Any, parameters: Arrays) -> Arrays:
        return with_decay(gradients, parameters, self.decay, self.mask)


def with_decay(steps: Arrays, parameters: Arrays, decay: float, mask: Callable[[str, Any], bool] | None) -> Arrays:
    return {
        name: step + decay * parameters[name] if mask is None or mask(name, parameters[name]) else step
        for name, step in steps.items()
    }


class Accumulate(Rule):
    """Passes on the mean of every `steps` gradients. Between those, the rules after it do nothing."""

    def __init__(self, steps: int) -> None:
        if operator.index(steps) < 1:
            raise ValueError(f"steps must be 1 or more, not {steps}")
        self.steps = float(steps)

    def init(self, parameters: Arrays) -> Any:
        return {"count": new_count(), "total": zeros_for(parameters)}

    def transform(self, gradients: Arrays, state: Any, parameters: Arrays) -> Arrays | None:
        count, totals = advance(state["count"]) + 1, state["total"]
        for name, gradient in gradients.items():
            total = totals[name]
            total[...] = np.where(count > 1, total, 0) + gradient
        if count < self.steps:
            return None
        state["count"][...] = 0
        return {name: totals[name] / float(count) for name in gradients}
