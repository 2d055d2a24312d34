"""Convolutions and pooling, over inputs of shape (batch, *spatial, channels)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numhlo import ops
from numhlo.nn.initialisers import Initialiser, glorot_uniform
from numhlo.nn.layer import Activation, Layer, Multiplying, checked_activation, finish, new_weight, option, size

Sizes = int | Sequence[int]  # one for all spatial axes, or one for each
Padding = str | int | Sequence[int | tuple[int, int]]


def _sizes(name: str, value: Sizes) -> Any:
    return tuple(size(name, each) for each in value) if isinstance(value, Sequence) else size(name, value)


class Conv(Multiplying):
    """A convolution, as in `numhlo.ops.conv`. `kernel` has a size for each spatial axis; an int means a square."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: Sizes,
        activation: Activation = None,
        *,
        stride: Sizes = 1,
        padding: Padding = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        init: Initialiser = glorot_uniform,
        dtype: Any = np.float32,
        rng: Any = None,
    ) -> None:
        if size("inputs", inputs) % size("groups", groups) or size("outputs", outputs) % groups:
            raise ValueError(f"groups={groups} must divide both the {inputs} inputs and the {outputs} outputs")
        window = _sizes("kernel", kernel if isinstance(kernel, Sequence) else (kernel, kernel))
        self.weight = new_weight(init, rng, (*window, inputs // groups, outputs), dtype)
        self.bias = np.zeros(outputs, dtype) if bias else None
        self.activation = checked_activation(activation)
        self.stride, self.padding = _sizes("stride", stride), padding
        self.dilation, self.groups = _sizes("dilation", dilation), groups

    def _convolve(self, x: Any, weight: Any) -> Any:
        return ops.conv(x, weight, self.stride, self.padding, self.dilation, self.groups)

    def __call__(self, x: Any) -> Any:
        weight, dtype = self.weight, self.product_dtype
        channels = weight.shape[-2] * self.groups
        if x.ndim != weight.ndim or x.shape[-1] != channels:
            raise ValueError(
                f"{type(self).__name__} needs a batch axis, {weight.ndim - 2} spatial axes and then {channels} "
                f"channels, but its input has shape {x.shape}"
            )
        if dtype is None:
            y = self._convolve(x, weight)
        else:
            y = self._convolve(x.astype(dtype), weight.astype(dtype)).astype(weight.dtype)
        return finish(y, self.bias, self.activation)

    def _describe(self) -> list[Any]:
        *kernel, inputs, outputs = self.weight.shape
        defaults = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1, "output_padding": 0}
        options = [option(name, getattr(self, name, default), default) for name, default in defaults.items()]
        has_bias = option("bias", self.bias is not None, True)
        return [inputs * self.groups, outputs, tuple(kernel), self.activation, *options, has_bias]


class ConvTranspose(Conv):
    """A transposed convolution, as in `numhlo.ops.conv_transpose`: a stride enlarges the input."""

    def __init__(self, *args: Any, output_padding: Sizes = 0, **options: Any) -> None:
        super().__init__(*args, **options)
        self.output_padding = output_padding

    def _convolve(self, x: Any, weight: Any) -> Any:
        return ops.conv_transpose(x, weight, self.stride, self.padding, self.dilation, self.groups, self.output_padding)


def _spatial_axes(layer: Layer, x: Any) -> int:
    if x.ndim < 3:
        raise ValueError(f"{type(layer).__name__} needs (batch, *spatial, channels), but its input has shape {x.shape}")
    return x.ndim - 2


class _Pooling(Layer):
    def __init__(self, window: Sizes, stride: Sizes | None = None, padding: Padding = 0) -> None:
        self.window = _sizes("window", window)
        self.stride = self.window if stride is None else _sizes("stride", stride)
        self.padding = padding

    def _reduce(self, x: Any, how: str) -> Any:
        def for_all_axes(value: Any, others: int) -> tuple[Any, ...]:
            values = tuple(value) if isinstance(value, (tuple, list)) else (value,) * count
            if len(values) != count:
                raise ValueError(f"{value} does not suit the {count} spatial axes of an input of shape {x.shape}")
            return (others, *values, others)

        count = _spatial_axes(self, x)
        padding = self.padding if isinstance(self.padding, str) else for_all_axes(self.padding, 0)
        return ops.reduce_window(x, how, for_all_axes(self.window, 1), for_all_axes(self.stride, 1), padding)

    def _describe(self) -> list[Any]:
        return [self.window, option("stride", self.stride, self.window), option("padding", self.padding, 0)]


class MaxPool(_Pooling):
    """The largest element of each window. By default the stride is the window."""

    def __call__(self, x: Any) -> Any:
        return self._reduce(x, "max")


class AvgPool(_Pooling):
    """The mean of each window, where padding does not count. By default the stride is the window."""

    def __call__(self, x: Any) -> Any:
        totals = self._reduce(x, "add")
        if self.padding == 0:
            window = self.window
            return totals / (math.prod(window) if isinstance(window, tuple) else window ** (x.ndim - 2))
        return totals / self._reduce(np.ones((1, *x.shape[1:-1], 1), x.dtype), "add")


class GlobalAvgPool(Layer):
    """The mean over all spatial axes, of shape (batch, channels)."""

    def __call__(self, x: Any) -> Any:
        return x.mean(tuple(range(1, 1 + _spatial_axes(self, x))))
