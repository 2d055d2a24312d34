"""Activation functions. None overflows, and each has finite derivatives wherever its input is finite."""

from typing import Any

import numpy as np

import numhlo


def relu(x: Any) -> Any:
    return np.where(x <= 0, 0, x)  # unlike `np.maximum`, its derivative at zero is zero; NaN still gets through


def leaky_relu(x: Any, slope: float = 0.01) -> Any:
    return np.where(x <= 0, slope * x, x)


def elu(x: Any, alpha: float = 1.0) -> Any:
    positive = x > 0
    return np.where(positive, x, alpha * np.expm1(np.where(positive, 0, x)))


def gelu(x: Any) -> Any:
    """The form with tanh."""
    return 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


def sigmoid(x: Any) -> Any:
    negative = x < 0
    small = np.exp(np.where(negative, x, -x))  # not `abs`, whose derivative at zero is zero
    return np.where(negative, small, 1) / (1 + small)


def silu(x: Any) -> Any:
    return x * sigmoid(x)


def softplus(x: Any) -> Any:
    negative = x < 0
    return np.where(negative, 0, x) + np.log1p(np.exp(np.where(negative, x, -x)))


def tanh(x: Any) -> Any:
    return np.tanh(x)


def _below_largest(x: Any, axis: int) -> Any:
    return x - numhlo.stop_gradient(x).max(axis, keepdims=True)


def softmax(x: Any, axis: int = -1) -> Any:
    powers = np.exp(_below_largest(x, axis))
    return powers * (1 / powers.sum(axis, keepdims=True))


def log_softmax(x: Any, axis: int = -1) -> Any:
    shifted = _below_largest(x, axis)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
