"""Arrays of indices and of evenly spaced samples, and the index helpers `mgrid`, `ogrid`, `r_` and `c_`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.functions import creation, shapes
from numhlo.functions.indexing import nonzero
from numhlo.functions.joining import concatenate, stack
from numhlo.functions.selecting import moved_inside
from numhlo.ir import Value, ops
from numhlo.ir.dtypes import INT64
from numhlo.tracer.broadcasting import map_elements
from numhlo.tracer.reshaping import product, unravel
from numhlo.tracer.sizes import as_sizes
from numhlo.tracer.state import check, refusal
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import (
    NUMBERS,
    TracedArray,
    TracedScalar,
    as_array,
    as_dtype,
    as_shape,
    concrete,
    new_array,
    result_type,
    weak_type,
)


def _dense(vectors: list[TracedArray]) -> TracedArray:
    shape = tuple(len(vector) for vector in vectors)
    return stack([new_array(ops.broadcast(vector.value, shape, (axis,))) for axis, vector in enumerate(vectors)])


@implements(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    vectors = [new_array(ops.convert(ops.iota((size,)), as_dtype(dtype))) for size in as_shape(tuple(dimensions))]
    if sparse:
        return tuple(shapes.on_axis(vector, axis, len(vectors)) for axis, vector in enumerate(vectors))
    return _dense(vectors) if vectors else creation.full(0, 0, dtype)


@implements(np.ix_, padded=True)
def ix_(*args: Any) -> tuple[TracedArray, ...]:
    def vector(sequence: Any) -> TracedArray:
        x = as_array(sequence)
        if x.ndim != 1:
            raise ValueError("Cross index must be 1 dimensional")
        return nonzero(x)[0] if x.dtype == bool else x if x is sequence or x.bounds[0] else as_array(x, INT64)

    return tuple(shapes.on_axis(vector(sequence), axis, len(args)) for axis, sequence in enumerate(args))


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> TracedArray:
    rows, columns = (creation.arange(size) for size in as_shape((N, N if M is None else M)))
    return as_array(columns <= rows[:, None] + k, dtype)


def _from_sizes(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of sizes alone is a constant of the program."""

    def constants(*args: Any, **kwargs: Any) -> tuple[TracedArray, ...]:
        found = function(*concrete(args, "A size"), **{name: concrete(x, "A size") for name, x in kwargs.items()})
        arrays = {id(array): as_array(array) for array in found}
        return tuple(arrays[id(array)] for array in found)

    return constants


def _from_shape(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda arr, *args, **kwargs: _from_sizes(function)(np.broadcast_to(0, arr.shape), *args, **kwargs)


_function: Any
for _function in (np.tril_indices, np.triu_indices, np.diag_indices):
    implements(_function)(_from_sizes(_function))
for _function in (np.tril_indices_from, np.triu_indices_from, np.diag_indices_from):
    implements(_function)(_from_shape(_function))


def _require_integers(*arrays: Any) -> None:
    if any(as_array(x).dtype.kind not in "biu" for x in arrays):
        raise TypeError("only int indices permitted")


def _fastest_last(items: Any, order: str) -> list[Any]:
    return list(items)[:: {"C": 1, "F": -1}[order]]


@implements(np.ravel_multi_index, padded=True)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    parts, sizes = list(multi_index), as_sizes(dims)
    _require_integers(*parts)
    modes = [mode] * len(sizes) if isinstance(mode, str) else mode

    def combine(*values: Value) -> Value:
        position = ops.zeros(values[0].type)
        for value, size, own_mode in _fastest_last(zip(values, sizes, modes, strict=True), order):
            index = moved_inside(value, size, own_mode)
            check((index < 0) | (index >= size), ValueError, "invalid entry in coordinates array")
            position = position * size + index
        return position

    return map_elements(combine, parts, [INT64] * len(parts))[0][()]


@implements(np.unravel_index, padded=True)
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Any, ...]:
    sizes = _fastest_last(as_sizes(shape), order)
    _require_integers(indices)

    def split(position: Value) -> list[Value]:
        check((position < 0) | (position >= product(sizes)), ValueError, "index is out of bounds for the shape")
        return _fastest_last(unravel(position, sizes)[: len(sizes)], order)

    return tuple(part[()] for part in map_elements(split, [indices], [INT64]))


@implements(np.logspace)
def logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None, axis: int = 0
) -> Any:
    if shapes.ndim(base):
        rank = max(map(shapes.ndim, (start, stop, base)))
        start, stop, base = (creation.array(x, ndmin=rank) for x in (start, stop, base))
        base = shapes.expand_dims(base, axis)
    return as_array(apply(np.power, base, creation.linspace(start, stop, num, endpoint, axis=axis)), dtype)


@implements(np.geomspace)
def geomspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0) -> Any:
    ends = as_array(start), as_array(stop)
    working = np.result_type(*(x.dtype for x in ends), 1.0, np.dtype(dtype))
    for end in ends:
        check(ops.eq(end.value, 0), ValueError, "Geometric sequence cannot include zero")
    sign = apply(np.sign, as_array(start, working))
    first, last = (as_array(x, working) / sign for x in ends)
    samples = logspace(np.log10(first), np.log10(last), num, endpoint, dtype=working)
    if len(samples):
        samples[0] = first
    if len(samples) > 1 and endpoint:
        samples[-1] = last
    return as_array(shapes.moveaxis(samples * sign, 0, axis), dtype)


def _window(shape_of: Callable[..., Any]) -> Callable[..., TracedArray]:
    """`shape_of` maps positions from -1 to 1 to the window's heights."""

    def window(M: Any, *args: Any, **kwargs: Any) -> TracedArray:
        size = concrete(M, "The size of a window")
        if size <= 1:
            return creation.full(int(size == 1), 1.0)
        return shape_of(creation.arange(1 - size, size, 2) / np.float64(size - 1), *args, **kwargs)

    return window


implements(np.bartlett)(_window(lambda t: 1 - abs(t)))
implements(np.hanning)(_window(lambda t: 0.5 + 0.5 * np.cos(np.pi * t)))
implements(np.hamming)(_window(lambda t: 0.54 + 0.46 * np.cos(np.pi * t)))
implements(np.blackman)(_window(lambda t: 0.42 + 0.5 * np.cos(np.pi * t) + 0.08 * np.cos(2 * np.pi * t)))
implements(np.kaiser)(_window(lambda t, beta: np.i0(beta * np.sqrt(1 - t * t)) / apply(np.i0, beta * np.float64(1))))


def _is_count(step: Any) -> bool:
    """An imaginary step is a number of samples."""
    return step is not None and as_array(step).dtype.kind == "c"


def _samples(key: slice) -> TracedArray:
    start = 0 if key.start is None else key.start
    if _is_count(key.step):
        if any(as_array(end).dtype.kind not in "if" for end in (start, key.stop)):
            raise refusal("The ends of these samples must be floats or signed integers.")
        return creation.linspace(start, key.stop, concrete(apply(int, abs(key.step)), "The number of samples"))
    return creation.arange(start, key.stop, key.step)


@implements(type(np.mgrid).__getitem__)
def _grid(helper: Any, key: Any) -> Any:
    if isinstance(key, slice):
        return _samples(key)
    limits = [limit for each in key for limit in (each.start, each.stop, each.step) if limit is not None]
    dtype = result_type(0, *(abs(limit) if _is_count(limit) else limit for limit in limits))
    vectors = [as_array(_samples(each), dtype) for each in key]
    if helper.sparse:
        return tuple(shapes.on_axis(vector, axis, len(key)) for axis, vector in enumerate(vectors))
    return _dense(vectors)


@implements(type(np.r_).__getitem__, padded=True)
def _joined(helper: Any, key: Any) -> TracedArray:
    items = list(key) if isinstance(key, tuple) else [key]
    settings = [helper.axis, helper.ndmin, helper.trans1d]
    if items and isinstance(items[0], str):
        if items[0] in ("r", "c") or not isinstance(key, tuple):
            raise refusal("`np.matrix` is not supported.")
        given = [int(number) for number in items.pop(0).split(",")]
        settings[: len(given)] = given
    axis, rank, place = settings
    items = [_samples(item) if isinstance(item, slice) else item for item in items]

    def widened(item: Any) -> TracedArray:
        x = as_array(item, dtype if weak_type(item) else None)
        extra = max(rank - x.ndim, 0)
        before = extra if isinstance(item, (TracedScalar, *NUMBERS)) else min(place % (extra + 1), extra)
        return x.rearranged([*[None] * before, *range(x.ndim), *[None] * (extra - before)])

    dtype = result_type(*items)
    return concatenate([widened(item) for item in items], axis, dtype=dtype)
