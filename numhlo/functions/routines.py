"""NumPy's own sorts and selections, as alternatives to their portable forms. A kernel calls them on its memory.

Each gets its options, an ndarray for each operand, and then the results to fill. It leaves their padding as it is.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numhlo.ir import Value, current_builder, marks, ops
from numhlo.tracer.values import TracedArray

_SEPARATE_SELECTIONS = 8  # For more positions, one sort is quicker.
_SORTED_ROW, _SAMPLE = 1024, 2048


def alternative(
    results: Sequence[Value],
    routine: Callable[..., None],
    *operands: Value,
    is_same: bool = True,
    limited: int | None = None,
    **options: Any,
) -> Sequence[Value]:
    """`is_same` says that the routine puts each element where the portable form does, so that its derivative holds.

    Along the axis `limited`, the second operand is the length of the first.
    """
    if not all(x.size for x in (*results, *operands)) or all(x.known is not None for x in results):
        return results
    params = {
        "function": functools.partial(routine, **options),
        "name": routine.__name__,
        "is_same": is_same,
        "axis": limited,
    }
    inputs = [*results, *map(ops.detach, operands)]
    return current_builder().emit(marks.alternative, inputs, count=len(results), **params)


def along(
    result: Value, routine: Callable[..., None], x: TracedArray, axis: int, *more: Value, **options: Any
) -> Value:
    """For a routine that works along an axis. Short rows are quicker without one."""
    if marks.is_sorted_by_counting(x.bounds, axis):
        return result
    return alternative(
        [result], routine, x.padded, ops.as_index(x.length(axis)), *more, limited=axis, axis=axis, **options
    )[0]


def _real(x: np.ndarray, length: np.ndarray, axis: int) -> np.ndarray:
    return x[(*[slice(None)] * axis, slice(max(int(length), 0)))]


def sort(x: np.ndarray, length: np.ndarray, result: np.ndarray, *, axis: int, is_stable: bool) -> None:
    (target := _real(result, length, axis))[...] = _real(x, length, axis)
    # Only the two zeros show whether a sort of numbers is stable.
    target.sort(axis, "stable" if x.dtype.kind == "c" or (is_stable and _has_negative_zero(target)) else None)


def argsort(x: np.ndarray, length: np.ndarray, result: np.ndarray, *, axis: int) -> None:
    _real(result, length, axis)[...] = _real(x, length, axis).argsort(axis, "stable")


def _has_negative_zero(x: np.ndarray) -> bool:
    return x.dtype.kind == "f" and bool(x.size) and x.view(f"i{x.itemsize}").min() == -(1 << 8 * x.itemsize - 1)


def _inside(kth: np.ndarray, length: np.ndarray) -> np.ndarray:
    """A position that is out of range has already failed its check."""
    return kth % max(int(length), 1)


def partition(x: np.ndarray, length: np.ndarray, kth: np.ndarray, result: np.ndarray, *, axis: int) -> None:
    (target := _real(result, length, axis))[...] = _real(x, length, axis)
    if target.size:
        target.partition(_inside(kth, length), axis)


def argpartition(x: np.ndarray, length: np.ndarray, kth: np.ndarray, result: np.ndarray, *, axis: int) -> None:
    if (source := _real(x, length, axis)).size:
        _real(result, length, axis)[...] = source.argpartition(_inside(kth, length), axis)


def select(rows: np.ndarray, positions: np.ndarray, result: np.ndarray) -> None:
    """The elements that a sort of the last axis would put at `positions`."""
    _select(rows, positions, result)


def select_leading(rows: np.ndarray, length: np.ndarray, positions: np.ndarray, result: np.ndarray) -> None:
    if (kept := _real(rows, length, rows.ndim - 1)).size:
        _select(kept, positions, result)


def select_among(row: np.ndarray, counted: np.ndarray, positions: np.ndarray, result: np.ndarray) -> None:
    if (kept := row[counted]).size:
        _select(kept, positions, result)


def _select(rows: np.ndarray, positions: np.ndarray, result: np.ndarray) -> None:
    wanted = sorted(set(positions.ravel().tolist()))
    if len(wanted) > _SEPARATE_SELECTIONS or rows.shape[-1] <= _SORTED_ROW:
        rows = np.sort(rows)
    elif rows.ndim == 1 and rows.size >= 8 * _SAMPLE and rows.dtype.kind in "iuf":
        found: dict[int, Any] = {}
        sample = np.sort(rows[:: rows.size // _SAMPLE | 1])
        for position in wanted:
            if position not in found:
                found |= _select_near(rows, sample, position)
        result[...] = [found[position] for position in positions.tolist()]
        return
    else:
        rows = np.partition(rows, wanted)
    result[...] = rows[positions] if rows.ndim == 1 else np.take_along_axis(rows, positions, -1)


def _select_near(row: np.ndarray, sample: np.ndarray, position: int) -> dict[int, Any]:
    """The elements at `position` and the next. A sample rules out most others, as in Floyd and Rivest's method."""
    middle, margin = position * len(sample) // len(row), 2 * math.isqrt(len(sample))
    is_below = row < sample[middle - margin] if middle > margin else np.zeros(len(row), bool)
    is_near = ~is_below & (row <= sample[middle + margin]) if middle + margin < len(sample) else ~is_below
    below, kept, pair = int(np.count_nonzero(is_below)), row[is_near], [position, min(position + 1, len(row) - 1)]
    if not (below <= position and pair[1] < below + len(kept)):  # The sample misled.
        below, kept = 0, row
    places = [each - below for each in pair]
    return dict(zip(pair, np.partition(kept, places)[places], strict=True))


def unique(x: np.ndarray, length: np.ndarray, count: np.ndarray, *results: np.ndarray, **options: Any) -> None:
    found = np.unique(_real(x, length, 0), **options)
    for result, part in zip(results, found if isinstance(found, tuple) else [found], strict=True):
        result[: len(part)] = part
    count[...] = len(found[0] if isinstance(found, tuple) else found)


def isin(x: np.ndarray, pool: np.ndarray, length: np.ndarray, result: np.ndarray) -> None:
    with np.errstate(all="ignore"):
        result[...] = np.isin(x, _real(pool, length, 0))
