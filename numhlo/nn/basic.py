"""Containers, dense layers, embeddings and dropout."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from numhlo import random
from numhlo.nn.initialisers import Initialiser, glorot_uniform, small_normal
from numhlo.nn.layer import (
    Activation,
    Layer,
    Multiplying,
    checked_activation,
    finish,
    new_weight,
    option,
    product,
    require_features,
    size,
)


class Sequential(Layer):
    """Applies its layers in order. A layer is any callable of one argument."""

    def __init__(self, *layers: Callable[[Any], Any]) -> None:
        for layer in layers:
            if not callable(layer) or isinstance(layer, type):
                raise TypeError(f"{type(self).__name__} takes layers or functions, one in each argument, not {layer!r}")
        self.layers = list(layers)

    def __call__(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __repr__(self) -> str:
        lines = "".join(f"{getattr(layer, '__name__', None) or repr(layer)},\n" for layer in self.layers)
        return f"{type(self).__name__}(\n{textwrap.indent(lines, '    ')})"


class Residual(Sequential):
    """Adds its input to what its layers make of it."""

    def __call__(self, x: Any) -> Any:
        return x + super().__call__(x)


class Flatten(Layer):
    """Joins all axes but the first."""

    def __call__(self, x: Any) -> Any:
        return x.reshape(len(x), math.prod(x.shape[1:]))


class Dense(Multiplying):
    """`activation(x @ weight + bias)`."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        activation: Activation = None,
        *,
        bias: bool = True,
        init: Initialiser = glorot_uniform,
        dtype: Any = np.float32,
        rng: Any = None,
    ) -> None:
        self.weight = new_weight(init, rng, (size("inputs", inputs), size("outputs", outputs)), dtype)
        self.bias = np.zeros(outputs, dtype) if bias else None
        self.activation = checked_activation(activation)

    def __call__(self, x: Any) -> Any:
        require_features(self, x, len(self.weight))
        return finish(product(x, self.weight, self.product_dtype), self.bias, self.activation)

    def _describe(self) -> list[Any]:
        return [*self.weight.shape, self.activation, option("bias", self.bias is not None, True)]


class Embedding(Multiplying):
    """Maps each integer below `count` to a row of `weight`."""

    def __init__(
        self, count: int, features: int, *, init: Initialiser = small_normal, dtype: Any = np.float32, rng: Any = None
    ) -> None:
        self.weight = new_weight(init, rng, (size("count", count), size("features", features)), dtype)

    def __call__(self, indices: Any) -> Any:
        if indices.dtype.kind not in "iu":
            raise TypeError(f"Embedding needs integers, not {indices.dtype}")
        return self.weight[indices]

    def logits(self, x: Any) -> Any:
        """The product of `x` with every row: an output layer that is tied to this one."""
        require_features(self, x, self.weight.shape[1])
        return product(x, self.weight.T, self.product_dtype)

    def _describe(self) -> list[Any]:
        return list(self.weight.shape)


class Dropout(Layer):
    """In training, zeroes each element with probability `rate` and scales the others up. It draws on the device."""

    def __init__(self, rate: float, *, rng: Any = None) -> None:
        if not 0 <= rate < 1:
            raise ValueError(f"rate must be at least 0 and less than 1, not {rate}")
        self.rate = float(rate)
        self.generator = random.Generator(int(np.random.default_rng(rng).integers(2**63)))
        self.training = True

    def __call__(self, x: Any) -> Any:
        if not self.training:
            return x
        kept = self.generator.random(x.shape, np.float32) >= self.rate
        return x * (kept.astype(x.dtype) * (1 / (1 - self.rate)))

    def _describe(self) -> list[Any]:
        return [self.rate]
