"""The primitives, with their typing rules. Operands never broadcast or promote here."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.ir import dtypes
from numhlo.ir.dtypes import BOOL, INT64
from numhlo.ir.graph import IRError, Primitive, Region, Shape, Type

REDUCERS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def require(condition: bool, message: str) -> None:
    if not condition:
        raise IRError(message)


# Elementwise


def _elementwise(
    name: str, kinds: str, fold: Callable[..., Any] | None, result: Callable[[np.dtype], np.dtype] | None = None
) -> Primitive:
    def infer(first: Type, *rest: Type) -> Type:
        require(all(other == first for other in rest), "operands differ in type")
        require(dtypes.kind(first.dtype) in kinds, "unsupported element type")
        return Type(first.shape, result(first.dtype)) if result else first

    return Primitive(name, infer, fold, elementwise=True)


def _truncating_divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


def _predicate(_: np.dtype) -> np.dtype:
    return BOOL


add = _elementwise("add", "iufc", np.add)
sub = _elementwise("sub", "iufc", np.subtract)
mul = _elementwise("mul", "iufc", np.multiply)
div = _elementwise("div", "iufc", _truncating_divide)
rem = _elementwise("rem", "iuf", np.fmod)
pow_ = _elementwise("pow", "fc", np.power)
atan2 = _elementwise("atan2", "f", np.arctan2)
max_ = _elementwise("max", "biuf", np.maximum)
min_ = _elementwise("min", "biuf", np.minimum)
neg = _elementwise("neg", "iufc", np.negative)
abs_ = _elementwise("abs", "ifc", np.abs, dtypes.real_part)
floor = _elementwise("floor", "f", np.floor)
ceil = _elementwise("ceil", "f", np.ceil)
rint = _elementwise("rint", "f", np.rint)
sqrt = _elementwise("sqrt", "fc", np.sqrt)
cbrt = _elementwise("cbrt", "f", np.cbrt)
exp = _elementwise("exp", "fc", np.exp)
expm1 = _elementwise("expm1", "fc", np.expm1)
log = _elementwise("log", "fc", np.log)
log1p = _elementwise("log1p", "fc", np.log1p)
sin = _elementwise("sin", "fc", np.sin)
cos = _elementwise("cos", "fc", np.cos)
tan = _elementwise("tan", "fc", np.tan)
tanh = _elementwise("tanh", "fc", np.tanh)
sinh = _elementwise("sinh", "fc", np.sinh)
cosh = _elementwise("cosh", "fc", np.cosh)
asin = _elementwise("asin", "fc", np.arcsin)
acos = _elementwise("acos", "fc", np.arccos)
atan = _elementwise("atan", "fc", np.arctan)
asinh = _elementwise("asinh", "fc", np.arcsinh)
acosh = _elementwise("acosh", "fc", np.arccosh)
atanh = _elementwise("atanh", "fc", np.arctanh)
erf = _elementwise("erf", "f", None)
erfc = _elementwise("erfc", "f", None)
erfinv = _elementwise("erfinv", "f", None)
lgamma = _elementwise("lgamma", "f", None)
polygamma = _elementwise("polygamma", "f", None)  # of x and a whole n: the derivative of order n + 1 of lgamma
and_ = _elementwise("and", "biu", np.bitwise_and)
or_ = _elementwise("or", "biu", np.bitwise_or)
xor = _elementwise("xor", "biu", np.bitwise_xor)
not_ = _elementwise("not", "biu", np.invert)
shl = _elementwise("shl", "iu", np.left_shift)
shr = _elementwise("shr", "iu", np.right_shift)
eq = _elementwise("eq", "biufc", np.equal, _predicate)
ne = _elementwise("ne", "biufc", np.not_equal, _predicate)
lt = _elementwise("lt", "biuf", np.less, _predicate)
le = _elementwise("le", "biuf", np.less_equal, _predicate)
real = _elementwise("real", "c", np.real, dtypes.real_part)
imag = _elementwise("imag", "c", np.imag, dtypes.real_part)
complex_ = _elementwise("complex", "f", None, lambda dtype: np.dtype(f"c{2 * dtype.itemsize}"))
# A copy that is a distinct value: derivatives are taken with respect to one.
variable = Primitive("variable", lambda x, *, serial: x, elementwise=True)
# A copy that derivatives treat as a constant.
detach = Primitive("detach", lambda x: x, lambda x: x, elementwise=True)
# A copy that is promised to lie within limits, wherever it matters what it holds.
bounded = Primitive("bounded", lambda x, *, low, high: x, lambda x, low, high: x, elementwise=True)


def _select(predicate: Type, a: Type, b: Type) -> Type:
    require(a == b and predicate == Type(a.shape, BOOL), "operands differ in type")
    return a


def _bitcast(x: Type, *, dtype: np.dtype) -> Type:
    require(x.dtype.itemsize == dtype.itemsize, "element sizes differ")
    return Type(x.shape, dtype)


def _convert(x: Type, *, dtype: np.dtype) -> Type:
    require(x.dtype.kind != "c" or dtype.kind == "c", "take the real part first")
    return Type(x.shape, dtype)


select = Primitive("select", _select, np.where, elementwise=True)
convert = Primitive("convert", _convert, lambda x, dtype: x.astype(dtype), elementwise=True)
bitcast = Primitive("bitcast", _bitcast, lambda x, dtype: x.view(dtype), elementwise=True)


# Making and moving elements


def _broadcast(x: Type, *, shape: Shape, axes: Shape) -> Type:
    require(len(axes) == len(x.shape) and list(axes) == sorted(set(axes)), "axes must increase, one per dimension")
    require(all(size == shape[axis] for size, axis in zip(x.shape, axes, strict=True)), "sizes differ")
    return Type(shape, x.dtype)


def _fold_broadcast(x: np.ndarray, shape: Shape, axes: Shape) -> np.ndarray:
    return np.broadcast_to(x.reshape([size if axis in axes else 1 for axis, size in enumerate(shape)]), shape)


def _reshape(x: Type, *, shape: Shape) -> Type:
    require(math.prod(shape) == x.size and min(shape, default=0) >= 0, "sizes differ")
    return Type(shape, x.dtype)


def _transpose(x: Type, *, axes: Shape) -> Type:
    require(sorted(axes) == list(range(len(x.shape))), "not a permutation")
    return Type(tuple(x.shape[axis] for axis in axes), x.dtype)


def _slice(x: Type, *, starts: Shape, stops: Shape, steps: Shape) -> Type:
    limits = list(zip(starts, stops, steps, x.shape, strict=True))
    require(all(0 <= start <= stop <= size and step > 0 for start, stop, step, size in limits), "out of range")
    return Type(tuple(len(range(start, stop, step)) for start, stop, step, _ in limits), x.dtype)


def _fold_slice(x: np.ndarray, starts: Shape, stops: Shape, steps: Shape) -> np.ndarray:
    return x[tuple(map(slice, starts, stops, steps))]


def _pad(x: Type, fill: Type, *, low: Shape, high: Shape, interior: Shape) -> Type:
    require(fill == Type((), x.dtype) and min((*low, *high, *interior), default=0) >= 0, "bad padding")
    sizes = zip(x.shape, low, high, interior, strict=True)
    return Type(tuple(before + size + max(size - 1, 0) * gap + after for size, before, after, gap in sizes), x.dtype)


def _concatenate(*parts: Type, axis: int) -> Type:
    before, after = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    same = all(part == Type((*before, *part.shape[axis : axis + 1], *after), parts[0].dtype) for part in parts)
    require(same and all(len(part.shape) > axis for part in parts), "parts differ in type")
    return Type((*before, sum(part.shape[axis] for part in parts), *after), parts[0].dtype)


def _require_window(x: Type, shape: Shape, starts: tuple[Type, ...]) -> None:
    require(starts == (Type((), INT64),) * len(x.shape), "needs one int64 start per axis")
    require(len(shape) == len(x.shape) and all(a <= b for a, b in zip(shape, x.shape, strict=True)), "window too large")


def _dynamic_slice(x: Type, *starts: Type, shape: Shape) -> Type:
    _require_window(x, shape, starts)
    return Type(shape, x.dtype)


def _update_slice(x: Type, update: Type, *starts: Type) -> Type:
    _require_window(x, update.shape, starts)
    require(x.dtype == update.dtype, "element types differ")
    return x


def _fold_update_slice(x: np.ndarray, update: np.ndarray, *starts: np.ndarray) -> np.ndarray:
    result = x.copy()
    corner = [min(max(int(s), 0), whole - part) for s, whole, part in zip(starts, x.shape, update.shape, strict=True)]
    result[tuple(slice(start, start + size) for start, size in zip(corner, update.shape, strict=True))] = update
    return result


def _gather(x: Type, *indices: Type) -> Type:
    require(0 < len(indices) <= len(x.shape), "too many indices")
    require(all(index == Type(indices[0].shape, INT64) for index in indices), "indices must be int64, of one shape")
    return Type(indices[0].shape + x.shape[len(indices) :], x.dtype)


def _fold_gather(x: np.ndarray, *indices: np.ndarray) -> np.ndarray:
    return x[tuple(np.clip(index, 0, size - 1) for index, size in zip(indices, x.shape, strict=False))]


def _scatter(x: Type, updates: Type, *indices: Type, combine: str, unique: bool) -> Type:
    require(updates == _gather(x, *indices) and (combine == "set" or combine in REDUCERS), "updates do not fit")
    return x


constant = Primitive("constant", lambda *, value: Type(value.shape, value.dtype))
iota = Primitive("iota", lambda *, size: Type((size,), INT64), lambda size: np.arange(size))
broadcast = Primitive("broadcast", _broadcast, _fold_broadcast)
reshape = Primitive("reshape", _reshape, lambda x, shape: x.reshape(shape))
transpose = Primitive("transpose", _transpose, np.transpose)
reverse = Primitive("reverse", lambda x, *, axes: x, lambda x, axes: np.flip(x, axes))
slice_ = Primitive("slice", _slice, _fold_slice)
pad = Primitive("pad", _pad)
concatenate = Primitive("concatenate", _concatenate, lambda *parts, axis: np.concatenate(parts, axis))
# The next two move a window that would stick out back inside.
dynamic_slice = Primitive("dynamic_slice", _dynamic_slice)
update_slice = Primitive("update_slice", _update_slice, _fold_update_slice)
# The indices address the leading axes. Out of range, gather clamps and scatter drops; of repeated sets the last wins.
gather = Primitive("gather", _gather, _fold_gather)
scatter = Primitive("scatter", _scatter)


# Combining elements


def _reduce(x: Type, *, combine: str, axes: Shape) -> Type:
    require(combine in REDUCERS and all(0 <= axis < len(x.shape) for axis in axes), "bad axes")
    require(dtypes.kind(x.dtype) in ("iufc" if combine in ("add", "mul") else "biuf"), "unsupported element type")
    return Type(tuple(size for axis, size in enumerate(x.shape) if axis not in axes), x.dtype)


def _fold_reduce(x: np.ndarray, combine: str, axes: Shape) -> np.ndarray:
    return REDUCERS[combine].reduce(x, axes, x.dtype, initial=dtypes.identity(combine, x.dtype))


def _cumulative(x: Type, *, combine: str, axis: int) -> Type:
    _reduce(x, combine=combine, axes=(axis,))
    return x


def free_axes(rank: int, *taken: Shape) -> Shape:
    return tuple(axis for axis in range(rank) if not any(axis in axes for axes in taken))


def _dot(a: Type, b: Type, *, contract: tuple[Shape, Shape], batch: tuple[Shape, Shape]) -> Type:
    require(a.dtype == b.dtype != BOOL, "element types differ")
    for left, right in (contract, batch):
        require([a.shape[axis] for axis in left] == [b.shape[axis] for axis in right], "sizes differ")
    left = batch[0] + free_axes(len(a.shape), contract[0], batch[0])
    right = free_axes(len(b.shape), contract[1], batch[1])
    return Type((*(a.shape[axis] for axis in left), *(b.shape[axis] for axis in right)), a.dtype)


def _argsort(*keys: Type, axis: int) -> Type:
    require(all(key.shape == keys[0].shape and key.dtype.kind in "biu" for key in keys), "keys must be integers")
    require(0 <= axis < len(keys[0].shape), "bad axis")
    return Type(keys[0].shape, INT64)


# The positions that sort integer keys stably. The first key is the most significant.
argsort = Primitive("argsort", _argsort, lambda *keys, axis: np.lexsort(keys[::-1], axis))
reduce = Primitive("reduce", _reduce, _fold_reduce)
cumulative = Primitive("cumulative", _cumulative, lambda x, combine, axis: REDUCERS[combine].accumulate(x, axis))
# The result's axes are the batch axes, then the other axes of the left operand, then those of the right.
dot = Primitive("dot", _dot)


# Control flow


def _types(values: list[Any]) -> list[Type]:
    return [value.type for value in values]


def _cond(predicate: Type, *, regions: tuple[Region, ...]) -> list[Type]:
    taken, otherwise = regions
    require(predicate == Type((), BOOL) and not taken.params and not otherwise.params, "bad predicate")
    require(_types(taken.results) == _types(otherwise.results), "branches differ in type")
    return _types(taken.results)


def _while(*initial: Type, regions: tuple[Region, ...], max_trips: int | None) -> list[Type]:
    test, body = regions
    require(_types(test.results) == [Type((), BOOL)], "the test must give one predicate")
    carried = (_types(test.params), _types(body.params), _types(body.results))
    require(all(types == list(initial) for types in carried), "carried values differ in type")
    return list(initial)


cond = Primitive("cond", _cond)
while_ = Primitive("while", _while)
