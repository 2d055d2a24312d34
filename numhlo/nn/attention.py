"""Multi-head attention, over inputs of shape (..., length, features)."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from numhlo.nn.activations import softmax
from numhlo.nn.basic import Dense, Dropout
from numhlo.nn.layer import Layer, option, size


class MultiHeadAttention(Layer):
    """With `causal`, a query sees no later key; the last query is level with the last key.

    `options` are those of `Dense`, for the four projections.
    """

    def __init__(
        self, features: int, heads: int, *, causal: bool = False, dropout: float = 0.0, rng: Any = None, **options: Any
    ) -> None:
        if size("features", features) % size("heads", heads):
            raise ValueError(f"heads={heads} must divide the {features} features")
        rng = np.random.default_rng(rng)
        self.query, self.key, self.value, self.output = (
            Dense(features, features, rng=rng, **options) for _ in range(4)
        )
        self.dropout = Dropout(dropout, rng=rng) if dropout else None
        self.heads, self.causal = heads, causal

    def __call__(self, query: Any, key: Any = None, value: Any = None, mask: Any = None) -> Any:
        """`key` defaults to `query`, and `value` to `key`.

        `mask` is true where a query may see a key. It broadcasts to (..., heads, queries, keys).
        """
        key = query if key is None else key
        value = key if value is None else value
        queries = self._split(self.query(query))
        keys, values = self._split(self.key(key)), self._split(self.value(value))
        scores = (queries * (1 / math.sqrt(queries.shape[-1]))) @ keys.swapaxes(-1, -2)
        if mask is not None and mask.dtype != bool:
            raise TypeError(f"mask must hold bools, true where a query may see a key, not {mask.dtype}")
        if self.causal:
            rows, columns = scores.shape[-2:]
            earlier = np.arange(columns) <= np.arange(columns - rows, columns)[:, None]
            mask = earlier if mask is None else mask & earlier
        if mask is not None:  # not -inf, so that a query that sees nothing gives no NaN
            scores = scores + np.where(mask, 0, np.finfo(scores.dtype).min / 2)
        weights = softmax(scores) if self.dropout is None else self.dropout(softmax(scores))
        mixed = (weights @ values).swapaxes(-2, -3)
        return self.output(mixed.reshape(*mixed.shape[:-2], query.shape[-1]))

    def _split(self, x: Any) -> Any:
        if x.ndim < 2:
            raise ValueError(f"MultiHeadAttention needs (..., length, features), but its input has shape {x.shape}")
        return x.reshape(*x.shape[:-1], self.heads, x.shape[-1] // self.heads).swapaxes(-2, -3)

    def _describe(self) -> list[Any]:
        rate = 0.0 if self.dropout is None else self.dropout.rate
        return [len(self.query.weight), self.heads, option("causal", self.causal, False), option("dropout", rate, 0.0)]
