"""Functions that emit primitives into the active builder, skipping those that would change nothing.

Elementwise functions accept Python numbers and scalar values beside full-shape operands of the same dtype.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numhlo.ir import dtypes
from numhlo.ir import primitives as p
from numhlo.ir.bounds import bounds, contains, decide_comparison
from numhlo.ir.builder import current_builder
from numhlo.ir.dtypes import BOOL, INT64
from numhlo.ir.graph import Primitive, Region, Shape, Type, Value

Index = Value | int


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


def as_index(index: Index) -> Value:
    return convert(index, INT64) if isinstance(index, Value) else constant(index, INT64)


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


# Elementwise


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
                if bounds(low)[1] <= bounds(high)[0]:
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
    return x if contains((low, high), bounds(x)) else emit(p.bounded, x, low=low, high=high)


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
    return (
        elementwise(p.convert, x, dtype=dtype) if dtype.kind == "c" or x.dtype.kind != "c" else convert(real(x), dtype)
    )


def bitcast(x: Value, dtype: Any) -> Value:
    return x if x.dtype == dtype else elementwise(p.bitcast, x, dtype=np.dtype(dtype))


# Moving elements


def broadcast(x: Value, shape: Sequence[int], axes: Sequence[int]) -> Value:
    """Axis `i` of `x` becomes axis `axes[i]` of the result; `x` repeats along the others."""
    if x.shape == tuple(shape):
        return x
    if node := x.made_by(p.broadcast):
        return broadcast(node.inputs[0], shape, [axes[axis] for axis in node.params["axes"]])
    return emit(p.broadcast, x, shape=tuple(shape), axes=tuple(axes))


def broadcast_to(x: Value, shape: Sequence[int]) -> Value:
    """Broadcasting by NumPy's rule."""
    if x.shape == tuple(shape):
        return x
    extra = len(shape) - x.ndim
    p.require(extra >= 0, "cannot broadcast to fewer dimensions")
    kept = [axis for axis, size in enumerate(x.shape) if size != 1]
    return broadcast(reshape(x, [x.shape[axis] for axis in kept]), shape, [axis + extra for axis in kept])


def reshape(x: Value, shape: Sequence[int]) -> Value:
    shape = tuple(shape)
    if x.shape == shape:
        return x
    if node := x.made_by(p.reshape):
        return reshape(node.inputs[0], shape)
    if x.shape and (scalar := splat_source(x)) is not None and Type(shape, x.dtype).size == x.size:
        return broadcast(scalar, shape, ())
    return emit(p.reshape, x, shape=shape)


def transpose(x: Value, axes: Sequence[int]) -> Value:
    if list(axes) == list(range(x.ndim)):
        return x
    if node := x.made_by(p.transpose):
        return transpose(node.inputs[0], [node.params["axes"][axis] for axis in axes])
    return emit(p.transpose, x, axes=tuple(axes))


def untranspose(x: Value, axes: Sequence[int]) -> Value:
    """The inverse of `transpose(x, axes)`."""
    return transpose(x, sorted(range(len(axes)), key=axes.__getitem__))


def reverse(x: Value, axes: Sequence[int]) -> Value:
    axes = tuple(axis for axis in axes if x.shape[axis] > 1)
    return emit(p.reverse, x, axes=axes) if axes else x


def slice_(x: Value, starts: Sequence[int], stops: Sequence[int], steps: Sequence[int] | None = None) -> Value:
    steps = steps or (1,) * x.ndim
    shape = tuple(len(range(*limits)) for limits in zip(starts, stops, steps, strict=True))
    if shape == x.shape:
        return x
    if (scalar := splat_source(x)) is not None:
        return broadcast(scalar, shape, ())
    return emit(p.slice_, x, starts=tuple(starts), stops=tuple(stops), steps=tuple(steps))


def slice_axis(x: Value, axis: int, start: int, stop: int) -> Value:
    starts, stops = [0] * x.ndim, list(x.shape)
    starts[axis], stops[axis] = start, stop
    return slice_(x, starts, stops)


def pad(x: Value, low: Sequence[int], high: Sequence[int], interior: Sequence[int] = (), fill: Any = 0) -> Value:
    if not any((*low, *high, *interior)):
        return x
    fill = fill if isinstance(fill, Value) else constant(fill, x.dtype)
    return emit(p.pad, x, fill, low=tuple(low), high=tuple(high), interior=tuple(interior or (0,) * x.ndim))


def concatenate(parts: Sequence[Value], axis: int = 0) -> Value:
    p.concatenate.infer(*(part.type for part in parts), axis=axis)
    parts = [part for part in parts if part.shape[axis]] or parts[:1]
    return parts[0] if len(parts) == 1 else emit(p.concatenate, *parts, axis=axis)


def static_index(index: Index) -> Index:
    """`index` as an int, if it is constant."""
    return int(index.known) if isinstance(index, Value) and index.known is not None else index


def window_starts(whole: Shape, starts: Sequence[Index], shape: Sequence[int]) -> list[Index]:
    """The corner of a window, with constants as ints that keep it inside the array."""
    room = [size - part for size, part in zip(whole, shape, strict=True)]
    known = [static_index(start) if free else 0 for start, free in zip(starts, room, strict=True)]
    return [s if isinstance(s, Value) else min(max(s, 0), free) for s, free in zip(known, room, strict=True)]


def dynamic_slice(x: Value, starts: Sequence[Index], shape: Sequence[int]) -> Value:
    starts = window_starts(x.shape, starts, shape)
    node = x.made_by(p.update_slice)
    if node and node.inputs[1].shape == tuple(shape) and list(map(static_index, node.inputs[2:])) == starts:
        return node.inputs[1]
    fixed = [start for start in starts if isinstance(start, int)]
    if len(fixed) == len(starts):
        return slice_(x, fixed, [start + size for start, size in zip(fixed, shape, strict=True)])
    return emit(p.dynamic_slice, x, *map(as_index, starts), shape=tuple(shape))


def update_slice(x: Value, update: Value, starts: Sequence[Index]) -> Value:
    if update.type == x.type or not update.size:
        return update if update.type == x.type else x
    return emit(p.update_slice, x, update, *map(as_index, window_starts(x.shape, starts, update.shape)))


def gather(x: Value, indices: Sequence[Value]) -> Value:
    if not x.size:
        return full(indices[0].shape + x.shape[len(indices) :], 0, x.dtype)
    return emit(p.gather, x, *indices)


def scatter(x: Value, updates: Value, indices: Sequence[Value], combine: str = "set", unique: bool = False) -> Value:
    return emit(p.scatter, x, updates, *indices, combine=combine, unique=unique) if updates.size else x


# Combining elements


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


_SIMPLIFYING: dict[Primitive, Callable[..., Value]] = {
    **{p.add: add, p.sub: sub, p.mul: mul, p.div: div, p.and_: and_, p.or_: or_, p.not_: not_, p.select: select},
    **{p.eq: eq, p.ne: ne, p.lt: lt, p.le: le, p.max_: maximum, p.min_: minimum, p.bounded: bounded},
    **{p.broadcast: broadcast, p.reshape: reshape, p.transpose: transpose, p.reverse: reverse, p.slice_: slice_},
    **{p.reduce: reduce, p.cumulative: cumulative},
    p.convert: lambda x, dtype: x if x.dtype == dtype else elementwise(p.convert, x, dtype=dtype),
    p.concatenate: lambda *parts, axis: concatenate(parts, axis),
    p.dynamic_slice: lambda x, *starts, shape: dynamic_slice(x, starts, shape),
    p.update_slice: lambda x, update, *starts: update_slice(x, update, starts),
}


def simplified(op: Primitive, *inputs: Value, **params: Any) -> Value:
    """As `emit`, but through the function above that skips what would change nothing."""
    if op in _SIMPLIFYING:
        return _SIMPLIFYING[op](*inputs, **params)
    return (elementwise if op.elementwise else emit)(op, *inputs, **params)


# Control flow


def build_region(types: Sequence[Type], function: Callable[..., Sequence[Value]]) -> Region:
    with current_builder().inside(Region()) as region:
        region.results = list(function(*[region.add_param(type) for type in types]))
    return region


def cond(
    predicate: Value, taken: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
) -> Sequence[Value]:
    if predicate.known is not None:
        return taken() if predicate.known else otherwise()
    return current_builder().emit(p.cond, [predicate], [build_region((), taken), build_region((), otherwise)])


def while_(
    initial: Sequence[Value],
    test: Callable[..., Value],
    body: Callable[..., Sequence[Value]],
    max_trips: int | None = None,
) -> Sequence[Value]:
    types = [value.type for value in initial]
    regions = [build_region(types, lambda *carried: [test(*carried)]), build_region(types, body)]
    return current_builder().emit(p.while_, initial, regions, max_trips=max_trips)


def repeat(count: Index, initial: Sequence[Value], body: Callable[..., Sequence[Value]]) -> Sequence[Value]:
    """Run `carried = body(trip, *carried)` `count` times."""
    limit = as_index(count)

    def step(trip: Value, *carried: Value) -> list[Value]:
        trip.bounds = 0, max(bounds(limit)[1] - 1, 0)
        return [trip + 1, *body(trip, *carried)]

    most = limit.bounds[1] if limit.bounds else None
    return while_([as_index(0), *initial], lambda trip, *_: trip < limit, step, most)[1:]
