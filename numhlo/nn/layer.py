"""What the layers share."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.nn.initialisers import Initialiser, Shape

Activation = Callable[[Any], Any] | None


class Layer:
    """Gives the built-in layers their `repr`. A model of your own needs no base class."""

    def _describe(self) -> list[Any]:
        """The arguments to show. Those that are None are left out."""
        return []

    def __repr__(self) -> str:
        shown = [getattr(x, "__name__", None) or str(x) for x in self._describe() if x is not None]
        return f"{type(self).__name__}({', '.join(shown)})"


def option(name: str, value: Any, default: Any) -> str | None:
    return None if value == default else f"{name}={value!r}"


def size(name: str, value: Any) -> int:
    if not isinstance(value, (int, np.integer)) or value < 1:
        raise ValueError(f"{name} must be a positive integer, not {value!r}")
    return operator.index(value)


def checked_activation(activation: Activation) -> Activation:
    if activation is not None and not callable(activation):
        raise TypeError(f"activation must be a function, such as nn.relu, or None, not {activation!r}")
    return activation


def new_weight(init: Initialiser, rng: Any, shape: Shape, dtype: Any) -> np.ndarray:
    """`rng` is a NumPy `Generator`, a seed, or None for fresh entropy."""
    weight = np.array(init(np.random.default_rng(rng), shape), dtype, order="C")
    if weight.shape != shape:
        raise ValueError(f"init returned shape {weight.shape}, but {shape} is needed")
    return weight


def require_features(layer: Any, x: Any, features: int) -> None:
    if x.shape[-1:] != (features,):
        raise ValueError(
            f"{type(layer).__name__} needs {features} features in the last axis, but its input has shape {x.shape}"
        )


class Multiplying(Layer):
    """A layer whose products `mixed_precision` can give a narrower dtype."""

    product_dtype: Any = None


def product(x: Any, weight: Any, dtype: Any) -> Any:
    if dtype is None:
        return x @ weight
    return np.dot(x.astype(dtype), weight.astype(dtype)).astype(weight.dtype)  # `@` would widen bfloat16 first


def finish(y: Any, bias: Any, activation: Activation) -> Any:
    if bias is not None:
        y = y + bias
    return y if activation is None else activation(y)
