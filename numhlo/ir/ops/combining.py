"""Reductions, sorts and products."""

from collections.abc import Sequence

from numhlo.ir import dtypes
from numhlo.ir import primitives as p
from numhlo.ir.dtypes import BOOL
from numhlo.ir.graph import Shape, Type, Value
from numhlo.ir.ops.making import constant, emit, full, uniform, zeros
from numhlo.ir.ops.moving import (
    reshape,
)


def reduce(x: Value, combine: str, axes: Sequence[int] | None = None) -> Value:
    axes = range(x.ndim) if axes is None else axes
    shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    if not x.size:
        return full(shape, dtypes.identity(combine, x.dtype), x.dtype)
    if all(x.shape[axis] == 1 for axis in axes):
        return reshape(x, shape)
    return emit(p.reduce, x, combine=combine, axes=tuple(sorted(axes)))


def any_(x: Value) -> Value:
    return reduce(x, "max") if uniform(x) is None or not x.size else constant(uniform(x), BOOL)


def cumulative(x: Value, combine: str, axis: int) -> Value:
    return x if x.shape[axis] == 1 else emit(p.cumulative, x, combine=combine, axis=axis)


def argsort(keys: Sequence[Value], axis: int) -> Value:
    return emit(p.argsort, *keys, axis=axis)


def dot(a: Value, b: Value, contract: tuple[Shape, Shape], batch: tuple[Shape, Shape] = ((), ())) -> Value:
    if not (a.size and b.size):
        type = p.dot.infer(a.type, b.type, contract=contract, batch=batch)
        assert isinstance(type, Type)
        return zeros(type)
    return emit(p.dot, a, b, contract=contract, batch=batch)
