"""Recurrent layers, over inputs of shape (batch, time, features). Compiled, the steps in time are one loop."""

from __future__ import annotations

from typing import Any

import numpy as np

from numhlo.nn.activations import sigmoid
from numhlo.nn.initialisers import Initialiser, glorot_uniform, orthogonal
from numhlo.nn.layer import Multiplying, new_weight, product, require_features, size


class _Recurrent(Multiplying):
    gates: int

    def __init__(
        self, inputs: int, outputs: int, *, init: Initialiser = glorot_uniform, dtype: Any = np.float32, rng: Any = None
    ) -> None:
        rng, width = np.random.default_rng(rng), self.gates * size("outputs", outputs)
        self.weight = new_weight(init, rng, (size("inputs", inputs), width), dtype)
        self.recurrent_weight = new_weight(orthogonal, rng, (outputs, width), dtype)
        self.bias = np.zeros(width, dtype)

    def __call__(self, x: Any) -> Any:
        """The output at every time, of shape (batch, time, outputs)."""
        return self.run(x)[0]

    def run(self, x: Any, state: Any = None) -> tuple[Any, Any]:
        """The output at every time, and the last state, from which another call can go on."""
        require_features(self, x, len(self.weight))
        if x.ndim != 3:
            raise ValueError(f"{type(self).__name__} needs (batch, time, features), but its input has shape {x.shape}")
        driven = product(x.swapaxes(0, 1), self.weight, self.product_dtype) + self.bias  # for all times at once
        outputs = np.zeros_like(driven[..., : len(self.recurrent_weight)])
        if state is None:
            state = self._first_state(np.zeros(outputs.shape[1:], outputs.dtype))
        for time in range(len(driven)):
            outputs[time], state = self._advance(driven[time], state)
        return outputs.swapaxes(0, 1), state

    def _first_state(self, zeros: Any) -> Any:
        return zeros

    def _advance(self, driven: Any, state: Any) -> tuple[Any, Any]:
        raise NotImplementedError

    def _describe(self) -> list[Any]:
        return [len(self.weight), len(self.recurrent_weight)]


class LSTM(_Recurrent):
    """Its state is (output, cell). The gates lie in the order input, forget, candidate, output."""

    gates = 4

    def __init__(self, inputs: int, outputs: int, **options: Any) -> None:
        super().__init__(inputs, outputs, **options)
        self.bias[outputs : 2 * outputs] = 1  # so that it begins by remembering

    def _first_state(self, zeros: Any) -> Any:
        return zeros, zeros.copy()

    def _advance(self, driven: Any, state: Any) -> tuple[Any, Any]:
        output, cell = state
        let_in, keep, candidate, let_out = np.split(
            driven + product(output, self.recurrent_weight, self.product_dtype), 4, -1
        )
        cell = sigmoid(keep) * cell + sigmoid(let_in) * np.tanh(candidate)
        output = sigmoid(let_out) * np.tanh(cell)
        return output, (output, cell)


class GRU(_Recurrent):
    """Its state is its output. The gates lie in the order reset, update, candidate."""

    gates = 3

    def __init__(self, inputs: int, outputs: int, **options: Any) -> None:
        super().__init__(inputs, outputs, **options)
        self.recurrent_bias = np.zeros(outputs, self.bias.dtype)  # of the candidate, inside the reset gate

    def _advance(self, driven: Any, state: Any) -> tuple[Any, Any]:
        reset, update, candidate = np.split(driven, 3, -1)
        own = np.split(product(state, self.recurrent_weight, self.product_dtype), 3, -1)
        candidate = np.tanh(candidate + sigmoid(reset + own[0]) * (own[2] + self.recurrent_bias))
        output = candidate + sigmoid(update + own[1]) * (state - candidate)
        return output, output
