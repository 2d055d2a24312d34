"""`reduce`, `accumulate`, `reduceat`, `outer` and `at` of ufuncs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.functions import reductions
from numhlo.functions.arguments import NO_VALUE, as_axis
from numhlo.functions.arithmetic import isfinite
from numhlo.functions.indexing import Selection, scatter_into, select
from numhlo.functions.reductions import Reduction
from numhlo.functions.ufuncs import RULES, deliver_exactly, resolve_loop
from numhlo.ir import Value, dtypes, ops
from numhlo.ir.dtypes import BOOL, INT64
from numhlo.tracer.broadcasting import stretch_to
from numhlo.tracer.state import check, checking_only, give_up_if, refusal
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import TracedArray, as_array, as_dtype, concrete, new_array, scalar_value
from numhlo.tracer.windows import real_elements

Rule = Callable[..., Value]

# The ufuncs that the graph's own reductions and scatters can do.
_COMBINERS: dict[Any, str] = {np.add: "add", np.multiply: "mul", np.maximum: "max", np.minimum: "min"}
_ON_BOOLEANS: dict[Any, str] = {
    **dict.fromkeys((np.logical_or, np.bitwise_or, np.add), "add"),
    **dict.fromkeys((np.logical_and, np.bitwise_and, np.multiply), "mul"),
}
_SKIPPING_NAN: dict[Any, str] = {np.fmax: "max", np.fmin: "min"}
_SHORT_SUM = 128  # terms; up to this many, NumPy keeps running totals too


def _combiner(ufunc: np.ufunc, dtype: np.dtype) -> str | None:
    return _ON_BOOLEANS[ufunc] if dtype == BOOL and ufunc in _ON_BOOLEANS else _COMBINERS.get(ufunc)


def _working_dtype(ufunc: np.ufunc, x: TracedArray, dtype: Any, out: Any) -> np.dtype:
    out = out[0] if isinstance(out, tuple) else out
    if dtype is None and out is not None:
        return ufunc.resolve_dtypes((out.dtype, x.dtype, None), casting="unsafe", reduction=True)[0]
    return as_dtype(ufunc.reduce(np.ones(1, x.dtype), dtype=dtype, keepdims=True).dtype)


def _loop_rule(ufunc: np.ufunc, operands: Value | None) -> Rule:
    """The ufunc's rule, for use inside a loop. The one check that a rule makes is done here, before the loop."""
    if ufunc not in RULES or ufunc is np.ldexp:
        raise refusal(f"The methods of `{ufunc.__name__}` are not supported.")
    if ufunc is np.power and operands is not None and operands.dtype.kind == "i":
        check(operands < 0, ValueError, "Integers to negative integer powers are not allowed.")

    def rule(*inputs: Value) -> Value:
        with checking_only(ops.constant(False)):
            return RULES[ufunc](*inputs)

    return rule


def _row(rows: Value, position: Value | int) -> Value:
    starts = [position, *[0] * (rows.ndim - 1)]
    return ops.reshape(ops.dynamic_slice(rows, starts, (1, *rows.shape[1:])), rows.shape[1:])


def _with_row(rows: Value, position: Value, row: Value) -> Value:
    return ops.update_slice(rows, ops.reshape(row, (1, *row.shape)), [position, *[0] * row.ndim])


def _fold_rows(rule: Rule, rows: Value, start: Value, more: Value, working: np.dtype) -> Value:
    """Combine the row at `start` with `more` after it, in the dtype `working`."""

    def step(trip: Value, total: Value) -> list[Value]:
        return [rule(total, ops.convert(_row(rows, start + 1 + trip), working))]

    return ops.convert(ops.repeat(more, [ops.convert(_row(rows, start), working)], step)[0], rows.dtype)


def _compensated_sum(rows: Value, start: Value, more: Value) -> Value:
    """As `_fold_rows` for a sum with no wider dtype to work in. What each addition rounds away is added at the end."""

    def step(trip: Value, total: Value, lost: Value) -> list[Value]:
        term = _row(rows, start + 1 + trip)
        new = total + term
        taken = new - total
        return [new, lost + ops.detach((total - (new - taken)) + (term - taken))]

    first = _row(rows, start)
    total, lost = ops.repeat(more, [first, ops.zeros(first.type)], step)
    return ops.select(isfinite(lost) & ops.ne(lost, 0), total + lost, total)


def _fold_segment(ufunc: np.ufunc, rule: Rule, rows: Value, start: Value, more: Value) -> Value:
    """NumPy adds pairwise, so a plain running total of a long segment would be much less accurate."""
    working = rows.dtype
    if ufunc is np.add and dtypes.is_inexact(working):
        working = dtypes.COMPLEX128 if working.kind == "c" else dtypes.FLOAT64
        if working == rows.dtype and rows.shape[0] > _SHORT_SUM:
            return _compensated_sum(rows, start, more)
    elif ufunc in (np.multiply, np.subtract, np.divide) and working == dtypes.FLOAT16:
        working = dtypes.FLOAT32
    return _fold_rows(rule, rows, start, more, working)


def _fold_in_halves(rule: Rule, rows: Value) -> Value:
    while (size := rows.shape[0]) > 1:
        half = size // 2
        merged = rule(ops.slice_axis(rows, 0, 0, half), ops.slice_axis(rows, 0, half, 2 * half))
        rows = ops.concatenate([merged, ops.slice_axis(rows, 0, 2 * half, size)])
    return _row(rows, 0)


def _fold_by_rule(ufunc: np.ufunc, reduction: Reduction, dtype: np.dtype, initial: Any) -> Value:
    def rows_of(value: Value) -> Value:
        return ops.transpose(reduction.rows(value), [len(reduction.kept), *range(len(reduction.kept))])

    identity = None if ufunc.identity is None else np.array(ufunc.identity).astype(dtype)[()]
    initial = identity if initial is NO_VALUE else initial
    if initial is None:
        reduction.require_start(ufunc.__name__)
    value = ops.convert(reduction.value, dtype)
    rows = rows_of(value if identity is None else reduction.masked(value, identity))
    start = None if initial is None else ops.broadcast(scalar_value(initial, dtype), rows.shape[1:], ())
    if not rows.size:
        return ops.full(rows.shape[1:], 0, dtype) if start is None else start
    if identity is not None:  # these are associative
        total = _fold_in_halves(RULES[ufunc], rows)
        return total if start is None else RULES[ufunc](start, total)
    first = int(start is None)
    rule = _loop_rule(ufunc, ops.slice_axis(rows_of(reduction.masked(value, 0)), 0, first, rows.shape[0]))
    counted = rows_of(ops.full(value.shape, True, BOOL) if reduction.counted is None else reduction.counted)

    def step(trip: Value, total: Value) -> list[Value]:
        return [ops.select(_row(counted, trip + first), rule(total, _row(rows, trip + first)), total)]

    return ops.repeat(rows.shape[0] - first, [_row(rows, 0) if start is None else start], step)[0]


@implements(np.ufunc.reduce, padded=True)
def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Any:
    x, axis = as_array(array), concrete(axis, "An axis")
    ufunc.reduce(np.ones((1,) * x.ndim, x.dtype), axis, dtype)  # NumPy's rule on which ufuncs take several axes
    dtype = _working_dtype(ufunc, x, dtype, out)
    if combine := _combiner(ufunc, dtype) or _SKIPPING_NAN.get(ufunc):
        reduction = Reduction(x, axis, where, keepdims, ufunc in _SKIPPING_NAN)
        return reductions.fold(combine, reduction, dtype, out, initial)
    reduction = Reduction(x, axis, where, keepdims, by_position=True)
    return reduction.result(_fold_by_rule(ufunc, reduction, dtype, initial), out)


def _axis_first(x: TracedArray, axis: Any, method: str) -> list[int]:
    if not x.ndim:
        raise TypeError(f"cannot {method} on a scalar")
    axis = as_axis(axis, x.ndim)
    return [axis, *(each for each in range(x.ndim) if each != axis)]


@implements(np.ufunc.accumulate, padded=True)
def accumulate(ufunc: np.ufunc, array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
    x = as_array(array)
    order, dtype = _axis_first(x, axis, "accumulate"), _working_dtype(ufunc, x, dtype, out)
    combine = _combiner(ufunc, dtype)
    if combine in ("add", "mul") or (combine and dtype.kind != "c"):
        return deliver_exactly(reductions.accumulate(combine, x, axis, dtype), out)
    rows = ops.transpose(as_array(x, dtype).filled(1), order)
    if rows.size:
        rule = _loop_rule(ufunc, ops.slice_axis(rows, 0, 1, rows.shape[0]))

        def step(trip: Value, total: Value, totals: Value) -> list[Value]:
            total = rule(total, _row(rows, trip + 1))
            return [total, _with_row(totals, trip + 1, total)]

        rows = ops.repeat(rows.shape[0] - 1, [_row(rows, 0), rows], step)[1]
    return deliver_exactly(new_array(ops.untranspose(rows, order), x.lengths), out)


@implements(np.ufunc.reduceat, padded=True)
def reduceat(ufunc: np.ufunc, array: Any, indices: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
    x, starts = as_array(array).unpadded(), as_array(indices)
    if starts.ndim != 1 or (isinstance(indices, TracedArray) and not np.can_cast(starts.dtype, INT64)):
        raise TypeError("indices must be a vector of integers")
    order, dtype = _axis_first(x, axis, "reduceat"), _working_dtype(ufunc, x, dtype, out)
    rows, starts = ops.transpose(as_array(x, dtype).value, order), as_array(starts, INT64)
    size, count = rows.shape[0], starts.bounds[0]
    outside = new_array((starts.padded < 0) | (starts.padded >= size), starts.lengths).filled(False)
    check(outside, IndexError, f"index out-of-bounds in {ufunc.__name__}.reduceat [0, {size})")
    if ufunc is np.power and dtype.kind == "i":
        give_up_if(rows < 0, ValueError, "compiled code has no `power.reduceat` of negative integers")
    rule, edges = _loop_rule(ufunc, None), ops.clamp(ops.pad(starts.filled(size), [0], [1], fill=size), 0, size)

    def segment(trip: Value, totals: Value) -> list[Value]:
        start, stop = _row(edges, trip), _row(edges, trip + 1)
        total = _fold_segment(ufunc, rule, rows, start, ops.maximum(stop - start - 1, 0))
        return [_with_row(totals, trip, total)]

    totals = ops.full((count, *rows.shape[1:]), 0, dtype)
    if totals.size and size:
        (totals,) = ops.repeat(starts.length(0), [totals], segment)
    lengths = starts.lengths and tuple(starts.lengths[0] if each == order[0] else None for each in range(x.ndim))
    return deliver_exactly(new_array(ops.untranspose(totals, order), lengths), out)


@implements(np.ufunc.outer, padded=True)
def outer(ufunc: np.ufunc, a: Any, b: Any, /, **kwargs: Any) -> Any:
    if ufunc.nin != 2 or ufunc.signature:
        raise ValueError("outer product only supported for binary functions")
    a, b = as_array(a), as_array(b)
    return apply(ufunc, a.rearranged([*range(a.ndim), *[None] * b.ndim]), b, **kwargs)


def _update_in_turn(ufunc: np.ufunc, selection: Selection, operands: list[TracedArray], loop: list[np.dtype]) -> None:
    view = selection.view
    indices, index_lengths = selection.indices()
    order, shape, lengths = selection.extent(indices[0].shape, index_lengths, len(indices))
    count, rest = indices[0].size, view.bounds[len(indices) :]
    inside = real_elements(indices[0].shape, index_lengths)
    wanted = ops.full((count,), True, BOOL) if inside is None else ops.reshape(inside, (count,))
    updates = []
    for operand, dtype in zip(operands, loop[1:], strict=False):
        stretched = new_array(stretch_to(as_array(operand, dtype), shape, lengths), lengths).filled(1)
        updates.append(ops.reshape(ops.untranspose(stretched, order), (count, *rest)))
    rule = _loop_rule(ufunc, updates[0] if updates else None)
    positions = [ops.reshape(index, (count,)) for index in indices]

    def step(trip: Value, contents: Value) -> list[Value]:
        starts: list[Any] = [*(_row(index, trip) for index in positions), *[0] * len(rest)]
        old = ops.dynamic_slice(contents, starts, (1,) * len(positions) + rest)
        new = rule(ops.convert(old, loop[0]), *(ops.reshape(_row(each, trip), old.shape) for each in updates))
        return [ops.update_slice(contents, ops.select(_row(wanted, trip), ops.convert(new, old.dtype), old), starts)]

    if count and view.padded.size:
        view.write(ops.repeat(count, [view.padded], step)[0])


def _fits(x: TracedArray, dtype: np.dtype) -> bool:
    """Whether `x` is a constant that `dtype` holds exactly."""
    fixed = ops.uniform(x.padded)
    with np.errstate(all="ignore"):
        return fixed is not None and np.array(fixed).astype(dtype).item() == fixed


@implements(np.ufunc.at, padded=True)
def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    if not isinstance(a, TracedArray):
        raise TypeError("first operand must be array")
    operands = [] if b is None else [as_array(b)]
    if len(operands) != ufunc.nin - 1 or ufunc.nout != 1:
        raise ValueError("`at` needs one operand for each input of a ufunc with one output")
    a.require_writeable()
    selection = select(a, indices)
    if not selection.arrays:
        apply(ufunc, selection.view, *operands, out=selection.view, casting="unsafe")
        return
    loop = resolve_loop(ufunc, [a, *operands], [None], casting="unsafe")
    combine = _COMBINERS.get(np.add if ufunc is np.subtract else ufunc)
    if combine in ("add", "mul"):  # integers wrap alike in any width
        commutes_with_cast = a.dtype != BOOL and dtypes.is_inexact(loop[0]) == dtypes.is_inexact(a.dtype)
        commutes_with_cast &= (loop[0].kind == "c") == (a.dtype.kind == "c")
        commutes_with_cast &= not dtypes.is_inexact(a.dtype) or loop[0] == a.dtype or _fits(operands[0], a.dtype)
    else:
        commutes_with_cast = a.dtype.kind != "c" and (loop[0] == a.dtype or loop[0].kind == a.dtype.kind == "f")
    if combine and commutes_with_cast:
        updates = as_array(operands[0], a.dtype)
        scatter_into(selection, as_array(-updates) if ufunc is np.subtract else updates, combine)
    else:
        _update_in_turn(ufunc, selection, operands, loop)
