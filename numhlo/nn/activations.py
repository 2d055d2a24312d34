"""Activation functions. None overflows, and each has finite derivatives, `gelu` for inputs of up to 1e12."""

from typing import Any

import numpy as np

import numhlo

# A derivative through `np.where` guards everything before it against NaN on the side that was not taken. These
# functions hide no NaN, so they have rules of their own, which are also shorter.


@numhlo.custom_vjp
def _relu(x: Any) -> Any:
    return np.maximum(x, 0)


def _relu_and_residual(x: Any) -> tuple[Any, Any]:
    y = _relu(x)
    return y, y


def _relu_backward(y: Any, cotangent: Any) -> tuple[Any]:
    return (np.where(y > 0, cotangent, 0),)


_relu.defvjp(_relu_and_residual, _relu_backward)


def relu(x: Any) -> Any:
    """Its derivative at zero is zero."""
    return _relu(x)


def leaky_relu(x: Any, slope: float = 0.01) -> Any:
    return x * np.where(x > 0, np.ones((), x.dtype), slope)


def elu(x: Any, alpha: float = 1.0) -> Any:
    return relu(x) + alpha * np.expm1(np.where(x > 0, 0, x))


def _gelu_switch(x: Any) -> Any:
    return np.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))


@numhlo.custom_jvp
def _gelu(x: Any) -> Any:
    return 0.5 * x * (1 + _gelu_switch(x))


@_gelu.defjvp
def _gelu_jvp(primals: tuple[Any], tangents: tuple[Any]) -> tuple[Any, Any]:
    (x,), switch = primals, _gelu_switch(primals[0])
    if x.dtype == np.float16:  # beyond this the switch is 1 or -1, and zero would multiply an overflow
        x = np.clip(x, -10, 10)
    rise = (1 - switch) * x * (0.5 * 0.7978845608028654 + 1.5 * 0.7978845608028654 * 0.044715 * x * x)
    return _gelu(x), tangents[0] * ((1 + switch) * (0.5 + rise))


def gelu(x: Any) -> Any:
    """The form with tanh."""
    return _gelu(x)


@numhlo.custom_jvp
def _sigmoid(x: Any) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


@_sigmoid.defjvp
def _sigmoid_jvp(primals: tuple[Any], tangents: tuple[Any]) -> tuple[Any, Any]:
    y = _sigmoid(primals[0])
    return y, tangents[0] * (y * (1 - y))


def sigmoid(x: Any) -> Any:
    return _sigmoid(x)


def silu(x: Any) -> Any:
    return x * sigmoid(x)


@numhlo.custom_jvp
def _softplus(x: Any) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@_softplus.defjvp
def _softplus_jvp(primals: tuple[Any], tangents: tuple[Any]) -> tuple[Any, Any]:
    return _softplus(primals[0]), tangents[0] * _sigmoid(primals[0])


def softplus(x: Any) -> Any:
    return _softplus(x)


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
