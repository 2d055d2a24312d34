"""Schedules: each maps the number of earlier updates to a rate. Any function that compiles can be one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from numhlo.optim.rule import Hyperparameters, Rate, as_rate, number, rate_at


def _duration(steps: float) -> float:
    if number("steps", steps) == 0:
        raise ValueError("steps must be more than zero")
    return float(steps)


class _Between(Hyperparameters):
    def __init__(self, start: float, steps: float, end: float = 0.0) -> None:
        self.start, self.steps, self.end = number("start", start), _duration(steps), number("end", end)


class LinearDecay(_Between):
    """From `start` to `end` in a straight line over `steps` updates, and `end` from then on."""

    def __call__(self, step: Any) -> Any:
        return self.end + (self.start - self.end) * (1 - np.minimum(step / self.steps, 1))


class CosineDecay(_Between):
    """From `start` to `end` along half a cosine over `steps` updates, and `end` from then on."""

    def __call__(self, step: Any) -> Any:
        return self.end + (self.start - self.end) * 0.5 * (1 + np.cos(np.pi * np.minimum(step / self.steps, 1)))


class ExponentialDecay(Hyperparameters):
    """`start`, multiplied by `factor` in every `steps` updates: smoothly or, with `staircase`, at their end."""

    def __init__(self, start: float, steps: float, factor: float, staircase: bool = False) -> None:
        self.start, self.steps, self.factor = number("start", start), _duration(steps), number("factor", factor)
        self.staircase = staircase

    def __call__(self, step: Any) -> Any:
        periods = step / self.steps
        return self.start * np.power(self.factor, np.floor(periods) if self.staircase else periods)


class Piecewise(Hyperparameters):
    """`start`, and from each step in `changes` on, the rate given for it."""

    def __init__(self, start: float, changes: Mapping[int, float]) -> None:
        self.start = number("start", start)
        self.changes = [(number("a step", step), number("a rate", changes[step])) for step in sorted(changes)]

    def __call__(self, step: Any) -> Any:
        rate: Any = np.float64(self.start)
        for first, later in self.changes:
            rate = np.where(step >= first, later, rate)[()]
        return rate


class Warmup(Hyperparameters):
    """From zero in a straight line over `steps` updates, and then the rate or schedule `then`, from its beginning."""

    def __init__(self, steps: float, then: Rate) -> None:
        self.steps, self.then = _duration(steps), as_rate(then)

    def __call__(self, step: Any) -> Any:
        later = np.maximum(step - np.int64(self.steps), 0)
        return np.minimum(step / self.steps, 1) * rate_at(self.then, later)
