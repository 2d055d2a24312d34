"""Constants, positions and broadcasts, from which the other functions build their operands."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from numhlo.ir import primitives as p
from numhlo.ir.builder import current_builder
from numhlo.ir.dtypes import INT64
from numhlo.ir.graph import Primitive, Type, Value


def emit(op: Primitive, *inputs: Value, **params: Any) -> Value:
    return current_builder().emit(op, inputs, **params)[0]


def constant(contents: Any, dtype: Any = None) -> Value:
    if type(contents) is int and dtype is INT64:  # the commonest kind, which cannot warn
        return current_builder().constant(np.array(contents, dtype))
    with np.errstate(all="ignore"):
        return current_builder().constant(np.array(contents, dtype, order="C"))


def full(shape: Sequence[int], fill: Any, dtype: Any) -> Value:
    return broadcast(constant(fill, dtype), shape, ())


def zeros(type: Type) -> Value:
    return full(type.shape, 0, type.dtype)


def iota(shape: Sequence[int], axis: int = 0) -> Value:
    """Each element's int64 position along `axis`."""
    return broadcast(emit(p.iota, size=shape[axis]), shape, (axis,))


def splat_source(x: Value) -> Value | None:
    """The scalar that fills `x`, if one does."""
    if not x.shape:
        return x
    node = x.made_by(p.broadcast)
    return node.inputs[0] if node and not node.inputs[0].shape else None


def uniform(x: Value) -> Any:
    """The constant that fills `x`, or None."""
    scalar = splat_source(x)
    return None if scalar is None or scalar.known is None else scalar.known.item()


def broadcast(x: Value, shape: Sequence[int], axes: Sequence[int]) -> Value:
    """Axis `i` of `x` becomes axis `axes[i]` of the result; `x` repeats along the others."""
    if x.shape == tuple(shape):
        return x
    if node := x.made_by(p.broadcast):
        return broadcast(node.inputs[0], shape, [axes[axis] for axis in node.params["axes"]])
    return emit(p.broadcast, x, shape=tuple(shape), axes=tuple(axes))
