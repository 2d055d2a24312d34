"""The rules that have a learning rate."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.optim.modifiers import with_decay
from numhlo.optim.rule import Arrays, Rate, Rule, advance, as_rate, new_count, number, rate_at, squared, zeros_for


class SGD(Rule):
    """Gradient descent. With `momentum`, it follows `velocity = momentum * velocity + gradient`."""

    def __init__(self, rate: Rate = 1e-2, momentum: float | None = None, nesterov: bool = False) -> None:
        if nesterov and momentum is None:
            raise ValueError("nesterov=True needs a momentum")
        self.rate = as_rate(rate)
        self.momentum = None if momentum is None else number("momentum", momentum)
        self.nesterov = nesterov

    def init(self, parameters: Arrays) -> Any:
        return {"count": new_count(), "velocity": None if self.momentum is None else zeros_for(parameters)}

    def transform(self, gradients: Arrays, state: Any, parameters: Arrays) -> Arrays:
        rate, momentum = float(rate_at(self.rate, advance(state["count"]))), self.momentum
        if momentum is None:
            return {name: rate * gradient for name, gradient in gradients.items()}
        if state["velocity"] is None:
            raise ValueError("This SGD began with no momentum; begin with momentum=0.0 to raise it later")
        steps = {}
        for name, gradient in gradients.items():
            velocity = state["velocity"][name]
            velocity[...] = momentum * velocity + gradient
            steps[name] = rate * (gradient + momentum * velocity if self.nesterov else velocity)
        return steps


class RMSProp(Rule):
    """Divides each gradient by `sqrt(square + eps)`, where `square` is a running mean of its square."""

    def __init__(self, rate: Rate = 1e-3, decay: float = 0.9, eps: float = 1e-8) -> None:
        self.rate = as_rate(rate)
        self.decay = number("decay", decay, below=1)
        self.eps = number("eps", eps)

    def init(self, parameters: Arrays) -> Any:
        return {"count": new_count(), "square": zeros_for(parameters)}

    def transform(self, gradients: Arrays, state: Any, parameters: Arrays) -> Arrays:
        rate, decay, eps = float(rate_at(self.rate, advance(state["count"]))), self.decay, self.eps
        steps = {}
        for name, gradient in gradients.items():
            square = state["square"][name]
            square[...] = decay * square + (1 - decay) * squared(gradient)
            steps[name] = rate * (gradient / np.sqrt(square + eps))
        return steps


class Adam(Rule):
    """Follows the running mean of each gradient, divided by the root of the running mean of its square."""

    def __init__(self, rate: Rate = 1e-3, beta1: float = 0.9, beta2: float = 0.999, eps: float = 1e-8) -> None:
        self.rate = as_rate(rate)
        self.beta1 = number("beta1", beta1, below=1)
        self.beta2 = number("beta2", beta2, below=1)
        self.eps = number("eps", eps)

    def init(self, parameters: Arrays) -> Any:
        return {"count": new_count(), "mean": zeros_for(parameters), "square": zeros_for(parameters), "missed": {}}

    def extend(self, state: Any, parameters: Arrays) -> None:
        super().extend(state, parameters)
        for name in parameters:
            state["missed"][name] = int(state["count"])

    def _corrected(self, rate: Any, updates: Any) -> tuple[float, float]:
        """Both means start at zero. The corrections for that are folded into the rate and `eps`."""
        root = np.sqrt(1 - np.power(self.beta2, updates))
        return float(rate * root / (1 - np.power(self.beta1, updates))), float(self.eps * root)

    def transform(self, gradients: Arrays, state: Any, parameters: Arrays) -> Arrays:
        count, beta1, beta2 = advance(state["count"]), self.beta1, self.beta2
        rate, rest1, rest2 = rate_at(self.rate, count), 1 - beta1, 1 - beta2
        usual, means, squares, steps = self._corrected(rate, count + 1), state["mean"], state["square"], {}
        missed = state.setdefault("missed", {})  # how many of the updates so far each parameter was left out of
        for name in means:
            if name not in gradients:
                missed[name] = missed.get(name, 0) + 1
        for name, gradient in gradients.items():
            scale, eps = self._corrected(rate, np.maximum(count + 1 - missed[name], 1)) if name in missed else usual
            mean, square = means[name], squares[name]
            mean[...] = beta1 * mean + rest1 * gradient
            square[...] = beta2 * square + rest2 * squared(gradient)
            steps[name] = scale * (mean / (np.sqrt(square) + eps))
        return steps


class AdamW(Adam):
    """Adam, and each parameter shrinks by `rate * weight_decay` of itself. `mask` is as for `WeightDecay`."""

    def __init__(
        self,
        rate: Rate = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        weight_decay: float = 1e-4,
        mask: Callable[[str, Any], bool] | None = None,
    ) -> None:
        super().__init__(rate, beta1, beta2, eps)
        self.weight_decay = number("weight_decay", weight_decay)
        self.mask = mask

    def transform(self, gradients: Arrays, state: Any, parameters: Arrays) -> Arrays:
        shrinkage = float(rate_at(self.rate, state["count"][()]) * self.weight_decay)
        return with_decay(super().transform(gradients, state, parameters), parameters, shrinkage, self.mask)
