"""What an optimiser is, and what the built-in ones share."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

import numhlo

Arrays = dict[str, Any]  # by the parameter's name
Rate = float | Callable[[Any], Any]  # a number, or a schedule that maps the number of earlier updates to one


class Hyperparameters:
    """Its attributes may change between steps. A float stays a float, so that `rate = 0` compiles nothing."""

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, (int, np.number)) and type(getattr(self, name, None)) is float:
            value = float(value)
        object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


class Rule(Hyperparameters):
    """Turns gradients into the steps to subtract from the parameters. It holds only its hyperparameters.

    A subclass defines `transform`, and `init` if it remembers anything.
    """

    def init(self, parameters: Arrays) -> Any:
        """A new state: a tree of arrays."""
        return None

    def extend(self, state: Any, parameters: Arrays) -> None:
        """Make room in `state` for more parameters, by adding the entries of `init` that its dictionaries lack."""
        _add_missing(state, self.init(parameters))

    def transform(self, gradients: Arrays, state: Any, parameters: Arrays) -> Arrays | None:
        """The steps, or None for no update this time. It writes to `state`, and to nothing else."""
        raise NotImplementedError

    def update(self, gradients: Arrays, state: Any, parameters: Arrays) -> None:
        """Update `parameters` and `state` in place."""
        steps = self.transform(gradients, state, parameters)
        if steps is not None:
            for name, step in steps.items():
                parameter = parameters[name]
                parameter -= step


def _add_missing(state: Any, more: Any) -> None:
    if isinstance(more, dict):
        for key, value in more.items():
            if key in state:
                _add_missing(state[key], value)
            else:
                state[key] = value
    elif isinstance(more, (list, tuple)):
        for own, value in zip(state, more, strict=True):
            _add_missing(own, value)


class Chain(Rule):
    """Each rule transforms what the one before it gave."""

    def __init__(self, *rules: Rule) -> None:
        for rule in rules:
            if not isinstance(rule, Rule):
                raise TypeError(f"Chain takes optimisers, such as optim.Adam(), not {rule!r}")
        self.rules = rules

    def __getitem__(self, index: int) -> Rule:
        return self.rules[index]

    def init(self, parameters: Arrays) -> Any:
        return [rule.init(parameters) for rule in self.rules]

    def extend(self, state: Any, parameters: Arrays) -> None:
        for rule, own in zip(self.rules, state, strict=True):
            rule.extend(own, parameters)

    def transform(self, gradients: Arrays, state: Any, parameters: Arrays) -> Arrays | None:
        for rule, own in zip(self.rules, state, strict=True):
            steps = rule.transform(gradients, own, parameters)
            if steps is None:
                return None
            gradients = steps
        return gradients

    def __repr__(self) -> str:
        return f"Chain({', '.join(map(repr, self.rules))})"


def number(name: str, value: Any, below: float | None = None) -> float:
    """A hyperparameter as a Python float, which is an input of a program and keeps float32 arrays float32."""
    if not isinstance(value, numbers.Real) and getattr(value, "shape", None) != ():
        raise TypeError(f"{name} must be a real number, not {value!r}")
    if not value >= 0:
        raise ValueError(f"{name} must be zero or more, not {value}")
    if below is not None and value >= below:
        raise ValueError(f"{name} must be less than {below}, not {value}")
    return float(value)


def as_rate(rate: Rate) -> Rate:
    return rate if callable(rate) else number("rate", rate)


def rate_at(rate: Rate, count: Any) -> Any:
    return rate(count) if callable(rate) else rate


def new_count() -> np.ndarray:
    return np.zeros((), np.int64)


def advance(count: Any) -> Any:
    """Add one to a count in place, and return what it was."""
    before = count[()]
    count += 1
    return before


def zeros_for(parameters: Arrays) -> Arrays:
    """Sums of squared gradients vanish in half precision, so nothing is kept in less than float32."""
    made = {}
    for name, parameter in parameters.items():
        zeros = np.zeros(parameter.shape, np.promote_types(parameter.dtype, np.float32))
        made[name] = numhlo.to_device(zeros, parameter.device) if isinstance(parameter, numhlo.Array) else zeros
    return made


def squared(x: Any) -> Any:
    """The squared magnitude, in at least float32."""
    if x.dtype.kind == "c":
        return x.real * x.real + x.imag * x.imag
    return np.square(x if x.itemsize > 2 else x.astype(np.float32))
