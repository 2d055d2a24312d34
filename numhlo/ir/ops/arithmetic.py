"""Elementwise functions. They accept Python numbers and scalar values beside full-shape operands of the same dtype."""

from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.ir import dtypes
from numhlo.ir import primitives as p
from numhlo.ir.dtypes import BOOL
from numhlo.ir.graph import Primitive, Type, Value
from numhlo.ir.intervals import contains, decide_comparison, interval_of
from numhlo.ir.ops.making import broadcast, constant, emit, full, splat_source, uniform, zeros


def _align(*operands: Any) -> list[Value]:
    values = [x for x in operands if isinstance(x, Value)]
    if len(values) == len(operands) == 2 and values[0].shape == values[1].shape:
        return values
    shape = next((x.shape for x in values if x.shape), ())
    typed = [x if isinstance(x, Value) else constant(x, values[0].dtype) for x in operands]
    return [x if x.shape else broadcast(x, shape, ()) for x in typed]


def elementwise(op: Primitive, *inputs: Value, **params: Any) -> Value:
    """Work on broadcast scalars is done once, on the scalars."""
    shape = inputs[0].shape
    if shape and op is not p.variable and all(x.shape == shape for x in inputs):
        scalars = [scalar for scalar in map(splat_source, inputs) if scalar is not None]
        if len(scalars) == len(inputs):
            return broadcast(emit(op, *scalars, **params), shape, ())
    return emit(op, *inputs, **params)


def _plain(op: Primitive) -> Callable[..., Value]:
    return lambda *operands: elementwise(op, *_align(*operands))


def _with_identity(op: Primitive, neutral: int, kinds: str, commutes: bool) -> Callable[[Any, Any], Value]:
    def apply(a: Any, b: Any) -> Value:
        a, b = _align(a, b)
        if a.type == b.type and dtypes.kind(a.dtype) in kinds:
            if uniform(b) == neutral:
                return a
            if commutes and uniform(a) == neutral:
                return b
        return elementwise(op, a, b)

    return apply


def _logical(op: Primitive, neutral: bool) -> Callable[[Any, Any], Value]:
    def apply(a: Any, b: Any) -> Value:
        a, b = _align(a, b)
        if a.type == b.type == Type(a.shape, BOOL):
            for x, other in ((a, b), (b, a)):
                if uniform(x) is not None:
                    return other if uniform(x) == neutral else x
                if (node := x.made_by(p.not_)) and node.inputs[0] is other:
                    return full(x.shape, not neutral, BOOL)
        return a if a is b else elementwise(op, a, b)

    return apply


def _comparison(op: Primitive) -> Callable[[Any, Any], Value]:
    def apply(a: Any, b: Any) -> Value:
        a, b = _align(a, b)
        decided = decide_comparison(op.name, a, b) if a.dtype.kind in "iu" and a.type == b.type else None
        return elementwise(op, a, b) if decided is None else full(a.shape, decided, BOOL)

    return apply


def _extremum(op: Primitive) -> Callable[[Any, Any], Value]:
    def apply(a: Any, b: Any) -> Value:
        a, b = _align(a, b)
        if a.dtype.kind in "iu" and a.type == b.type:
            for low, high in ((a, b), (b, a)):
                if interval_of(low)[1] <= interval_of(high)[0]:
                    return high if op is p.max_ else low
        return elementwise(op, a, b)

    return apply


# Adding a float zero can change the sign of a zero, and a complex product with one can make a NaN.
add = _with_identity(p.add, 0, "iu", commutes=True)
sub = _with_identity(p.sub, 0, "iu", commutes=False)
mul = _with_identity(p.mul, 1, "iuf", commutes=True)
div = _with_identity(p.div, 1, "iuf", commutes=False)
and_, or_ = _logical(p.and_, True), _logical(p.or_, False)
eq, ne, lt, le = map(_comparison, (p.eq, p.ne, p.lt, p.le))
maximum, minimum = _extremum(p.max_), _extremum(p.min_)
PAIRWISE = {"add": add, "mul": mul, "max": maximum, "min": minimum}  # by the `combine` of a reduction
rem, power, atan2, xor, shl, shr, complex_ = map(_plain, (p.rem, p.pow_, p.atan2, p.xor, p.shl, p.shr, p.complex_))
neg, floor, ceil, rint, sqrt, cbrt = map(_plain, (p.neg, p.floor, p.ceil, p.rint, p.sqrt, p.cbrt))
detach = _plain(p.detach)
exp, expm1, log, log1p = map(_plain, (p.exp, p.expm1, p.log, p.log1p))
sin, cos, tan, sinh, cosh, tanh = map(_plain, (p.sin, p.cos, p.tan, p.sinh, p.cosh, p.tanh))
asin, acos, atan, asinh, acosh, atanh = map(_plain, (p.asin, p.acos, p.atan, p.asinh, p.acosh, p.atanh))
erf, erfc, erfinv, lgamma, polygamma = map(_plain, (p.erf, p.erfc, p.erfinv, p.lgamma, p.polygamma))


def gt(a: Any, b: Any) -> Value:
    return lt(b, a)


def ge(a: Any, b: Any) -> Value:
    return le(b, a)


def clamp(x: Value, low: Any, high: Any) -> Value:
    return minimum(maximum(x, low), high)


def bounded(x: Value, low: int, high: int) -> Value:
    """`x`, with limits that cannot be inferred. They belong to the copy, so they hold only where it is used."""
    return x if contains((low, high), interval_of(x)) else emit(p.bounded, x, low=low, high=high)


def not_(x: Value) -> Value:
    node = x.made_by(p.not_)
    return node.inputs[0] if node else elementwise(p.not_, x)


def abs_(x: Value) -> Value:
    return x if x.dtype.kind in "bu" else elementwise(p.abs_, x)


def real(x: Value) -> Value:
    return elementwise(p.real, x) if x.dtype.kind == "c" else x


def imag(x: Value) -> Value:
    return elementwise(p.imag, x) if x.dtype.kind == "c" else zeros(x.type)


def conj(x: Value) -> Value:
    return complex_(real(x), -imag(x)) if x.dtype.kind == "c" else x


def is_nan(x: Value) -> Value:
    return ne(x, x) if dtypes.is_inexact(x.dtype) else full(x.shape, False, BOOL)


def select(predicate: Value, a: Any, b: Any) -> Value:
    a, b = _align(a, b)
    shape = predicate.shape or a.shape
    predicate, a, b = (x if x.shape else broadcast(x, shape, ()) for x in (predicate, a, b))
    if a is b or uniform(predicate) is not None:
        return a if a is b or uniform(predicate) else b
    if a.dtype == BOOL and uniform(a) is not None:
        return predicate | b if uniform(a) else ~predicate & b
    if a.dtype == BOOL and uniform(b) is not None:
        return ~predicate | a if uniform(b) else predicate & a
    return elementwise(p.select, predicate, a, b)


def convert(x: Value, dtype: Any) -> Value:
    """A cast as `astype` does it."""
    dtype = np.dtype(dtype)
    if x.dtype == dtype:
        return x
    if dtype == BOOL:
        return ne(x, 0)
    if x.dtype.kind == "c" and dtype.kind != "c":
        return convert(real(x), dtype)
    return elementwise(p.convert, x, dtype=dtype)


def bitcast(x: Value, dtype: Any) -> Value:
    return x if x.dtype == dtype else elementwise(p.bitcast, x, dtype=np.dtype(dtype))
