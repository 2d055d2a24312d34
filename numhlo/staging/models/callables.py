"""NumPy's functions that call the user's. Each makes the same calls in the same order, in a rolled loop."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numhlo.staging.control.branches import branch, split
from numhlo.staging.language import attributes, calls, iteration, operations
from numhlo.staging.models import builtins
from numhlo.staging.values.containers import ListValue, ObjectValue
from numhlo.staging.values.objects import models, raised, run_now
from numhlo.staging.values.structure import Staged
from numhlo.tracer.state import refusal
from numhlo.tracer.values import TracedArray, concrete


def _array(x: Staged, dtype: Staged = None) -> Any:
    return calls.call(np.asarray, x, dtype)


def _repeat(counts: range, body: Callable[[Staged], Staged]) -> None:
    def step(_: None, index: Staged) -> None:
        body(index)

    builtins.fold(counts, step, None)


@models(np.fromfunction)
def _fromfunction(function: Staged, shape: Staged, *, dtype: Staged = float, **kwargs: Staged) -> Staged:
    return calls.call(function, *iteration.items_of(calls.call(np.indices, shape, dtype)), **kwargs)


@models(np.mask_indices)
def _mask_indices(n: Staged, mask_func: Staged, k: Staged = 0) -> Staged:
    return calls.call(np.nonzero, calls.call(mask_func, calls.call(np.ones, (n, n), int), k))


@models(np.fromiter)
def _fromiter(iter: Staged, dtype: Any, count: Staged = -1) -> Staged:
    if (count := concrete(count, "The number of items")) < 0:
        items = iteration.items_of(iter)
    else:
        source = iteration.one_by_one(iteration.source_of(iter))
        items = tuple(item for _, item in zip(range(count), source, strict=False))
    if len(items) < count:
        raise raised(ValueError, "iterator too short")
    vector = _array(ListValue(items), dtype)
    if vector.ndim != 1:
        raise raised(ValueError, "setting an array element with a sequence.")
    return vector


@models(np.apply_along_axis)
def _apply_along_axis(func1d: Staged, axis: Any, arr: Any, *args: Staged, **kwargs: Staged) -> Staged:
    x = _array(arr).unpadded()
    axis = run_now(normalize_axis_index, concrete(axis, "An axis"), x.ndim)
    rows = np.moveaxis(x, axis, -1)
    outer = rows.shape[:-1]
    if 0 in outer:
        raise raised(ValueError, "Cannot apply_along_axis when any iteration dimensions are 0")

    def at(index: Any) -> tuple[Any, ...]:
        return calls.call(np.unravel_index, index, outer) if len(outer) > 1 else (index,)[: len(outer)]

    def result_at(index: Staged) -> Staged:
        return _array(calls.call(func1d, operations.get_item(rows, (*at(index), ...)), *args, **kwargs))

    def complete(first: TracedArray) -> Staged:
        out = calls.call(np.full, outer + first.unpadded().shape, first)
        _repeat(range(1, math.prod(outer)), lambda index: operations.set_item(out, at(index), result_at(index)))
        return out.rearranged([*range(axis), *range(len(outer), out.ndim), *range(axis, len(outer))])

    return split(complete, result_at(0))


@models(np.apply_over_axes)
def _apply_over_axes(func: Staged, a: Staged, axes: Staged) -> Staged:
    value = _array(a)
    for given in np.ravel(concrete(_array(axes), "An axis")).tolist():
        axis = given + value.ndim if given < 0 else given
        result = calls.call(func, value, axis)
        result = result if calls.call(np.ndim, result) == value.ndim else calls.call(np.expand_dims, result, axis)
        if calls.call(np.ndim, result) != value.ndim:
            raise raised(ValueError, "function is not returning an array of the correct shape")
        value = result
    return value


@models(np.piecewise)
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Staged, **kw: Staged) -> Staged:
    x, pieces, conditions = _array(x), iteration.items_of(funclist), _array(condlist, bool)
    if conditions.bounds == (0,):
        raise raised(IndexError, "index 0 is out of bounds for axis 0 with size 0")
    is_single = not conditions.ndim or (conditions.ndim == 1 and x.ndim)
    masks = [conditions] if is_single else list(conditions)
    if len(masks) == len(pieces) - 1:
        masks.append(~calls.call(np.any, ListValue(masks), 0))
    if len(masks) != len(pieces):
        raise raised(ValueError, f"with {len(masks)} condition(s), either as many functions or one more are expected")
    result = np.zeros_like(x)

    def assign(mask: Staged, piece: Staged) -> None:
        if not calls.call(callable, piece):
            operations.set_item(result, mask, piece)
            return
        chosen = operations.get_item(x, mask)
        branch(
            calls.call(operator.gt, attributes.get_attribute(chosen, "size"), 0),
            lambda: operations.set_item(result, mask, calls.call(piece, chosen, *args, **kw)),
        )

    for mask, piece in zip(masks, pieces, strict=True):
        assign(mask, piece)
    return result


@models(np.vectorize)
def _vectorize(
    pyfunc: Staged,
    otypes: Staged = None,
    doc: Staged = None,
    excluded: Staged = None,
    cache: Staged = False,
    signature: Staged = None,
) -> ObjectValue:
    fields = {
        "pyfunc": pyfunc,
        "otypes": otypes,
        "excluded": () if excluded is None else iteration.items_of(excluded),
        "cache": cache,
        "signature": signature,
    }
    return ObjectValue.put_together((np.vectorize, tuple(fields)), list(fields.values()))


@models(np.vectorize.__call__)
def _call_vectorized(self: ObjectValue, /, *args: Staged, **kwargs: Staged) -> Staged:
    function, otypes, excluded, cache, signature = (
        attributes.get_attribute(self, name) for name in ("pyfunc", "otypes", "excluded", "cache", "signature")
    )
    if signature is not None or cache is not False:
        raise refusal("`np.vectorize` with a signature or a cache cannot be compiled.", "Use `numhlo.vmap`.")
    given = dict(enumerate(args)) | kwargs
    mapped = {key: _array(value).unpadded() for key, value in given.items() if key not in iteration.items_of(excluded)}
    shape = run_now(np.broadcast_shapes, *(x.shape for x in mapped.values()))

    def call_with(elements: dict[Any, Any]) -> Staged:
        values = given | elements
        return calls.call(function, *(values[key] for key in range(len(args))), **{key: values[key] for key in kwargs})

    def fill(dtypes: list[Any]) -> Staged:
        flat = {key: np.broadcast_to(x, shape).flatten() for key, x in mapped.items()}
        outputs = [calls.call(np.zeros, math.prod(shape), dtype) for dtype in dtypes]

        def store(index: Staged, result: Staged) -> None:
            parts = result if len(outputs) > 1 else (result,)
            if not isinstance(parts, tuple) or len(parts) != len(outputs):
                raise refusal("This vectorized function does not return one value for each output.")
            for out, part in zip(outputs, parts, strict=True):
                operations.set_item(out, index, part)

        def compute(index: Staged) -> None:
            elements = {key: calls.call(np.ndarray.item, operations.get_item(x, index)) for key, x in flat.items()}
            split(lambda result: store(index, result), call_with(elements))

        _repeat(range(math.prod(shape)), compute)
        results = tuple(out.reshaped(shape) for out in outputs)
        return results if len(results) > 1 else results[0]

    def fill_like(*parts: Staged) -> Staged:
        return fill([_array(part).dtype for part in parts])

    if not mapped:
        return call_with({})
    if otypes is not None:
        return fill(list(iteration.items_of(otypes)))
    if 0 in shape:
        raise raised(ValueError, "cannot call `vectorize` on size 0 inputs unless `otypes` is set")
    first = call_with({key: x[(0,) * x.ndim] for key, x in mapped.items()})
    return split(lambda result: split(fill_like, *(result if isinstance(result, tuple) else (result,))), first)
