"""Normalisation layers. The features, or channels, lie along the last axis."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from numhlo.nn.layer import Activation, Layer, checked_activation, finish, require_features, size


def _centred(x: Any, axes: tuple[int, ...]) -> tuple[Any, Any, Any]:
    """`x` less its mean, that mean, and the variance. Half precision is widened, as its sums are too coarse."""
    if x.itemsize < 4:
        x = x.astype(np.float32)
    share = 1 / max(math.prod([x.shape[axis] for axis in axes]), 1)
    mean = x.sum(axes, keepdims=True) * share
    centred = x - mean
    return centred, mean, np.square(centred).sum(axes, keepdims=True) * share


class _Norm(Layer):
    def __init__(
        self, features: int, activation: Activation = None, *, eps: float = 1e-5, dtype: Any = np.float32
    ) -> None:
        self.scale = np.ones(size("features", features), dtype)
        self.bias = np.zeros(features, dtype)
        self.activation = checked_activation(activation)
        self.eps = float(eps)

    def _describe(self) -> list[Any]:
        return [len(self.scale), self.activation]


class LayerNorm(_Norm):
    """Normalises the features of each example."""

    def __call__(self, x: Any) -> Any:
        require_features(self, x, len(self.scale))
        centred, _, variance = _centred(x, (-1,))
        return finish(centred * (1 / np.sqrt(variance + self.eps)) * self.scale, self.bias, self.activation)


class GroupNorm(_Norm):
    """Normalises each of `groups` runs of channels in each example, over its spatial axes too."""

    def __init__(self, features: int, groups: int, activation: Activation = None, **options: Any) -> None:
        super().__init__(features, activation, **options)
        if features % size("groups", groups):
            raise ValueError(f"groups={groups} must divide the {features} features")
        self.groups = groups

    def __call__(self, x: Any) -> Any:
        require_features(self, x, len(self.scale))
        grouped = x.reshape(len(x), math.prod(x.shape[1:-1]), self.groups, x.shape[-1] // self.groups)
        centred, _, variance = _centred(grouped, (1, 3))
        normal = (centred * (1 / np.sqrt(variance + self.eps))).reshape(x.shape)
        return finish(normal * self.scale, self.bias, self.activation)

    def _describe(self) -> list[Any]:
        return [len(self.scale), self.groups, self.activation]


class BatchNorm(_Norm):
    """Normalises each feature over all other axes: by the batch in training, and otherwise by running statistics.

    A call in training moves those statistics towards the batch's, by the share `momentum`.
    """

    non_trainable = ("mean", "variance")

    def __init__(self, features: int, activation: Activation = None, *, momentum: float = 0.1, **options: Any) -> None:
        super().__init__(features, activation, **options)
        if not 0 <= momentum <= 1:
            raise ValueError(f"momentum must be between 0 and 1, not {momentum}")
        self.mean = np.zeros(features, np.promote_types(self.scale.dtype, np.float32))
        self.variance = np.ones_like(self.mean)
        self.momentum = float(momentum)
        self.training = True

    def __call__(self, x: Any) -> Any:
        require_features(self, x, len(self.scale))
        if self.training:
            centred, mean, variance = _centred(x, tuple(range(x.ndim - 1)))
            self._remember(mean.ravel(), variance.ravel(), math.prod(x.shape[:-1]))
        else:
            centred, variance = x - self.mean, self.variance
        return finish(centred * (self.scale / np.sqrt(variance + self.eps)), self.bias, self.activation)

    def _remember(self, mean: Any, variance: Any, count: int) -> None:
        if count > 1:  # one value says nothing of the variance
            self.mean[...] += self.momentum * (mean - self.mean)
            self.variance[...] += self.momentum * (variance * (count / (count - 1)) - self.variance)
