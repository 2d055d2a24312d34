"""A long list of the caller's arrays, read as the rows of one padded copy, so that a loop over it can be rolled."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from numhlo import thresholds
from numhlo.arrays.views import separate
from numhlo.ir import dtypes, ops
from numhlo.staging.context import current_staging
from numhlo.staging.language import iteration
from numhlo.staging.values.containers import ListValue
from numhlo.staging.values.outside import STACKED
from numhlo.staging.values.structure import Staged
from numhlo.tracer.guards import EQUALS, IS
from numhlo.tracer.state import refusal
from numhlo.tracer.terms import applied
from numhlo.tracer.values import TracedArray
from numhlo.tracer.windows import unit_steps


def _are_alike(items: Sequence[np.ndarray]) -> bool:
    """They may differ in their first axis, for as long as the padding stays modest."""
    if len(items) <= thresholds.UNROLLED_FOR_INDEX or set(map(type, items)) != {np.ndarray}:
        return False
    kinds = {(x.dtype, x.shape[1:], x.ndim > 0, x.flags.c_contiguous) for x in items}
    if kinds != {(items[0].dtype, items[0].shape[1:], True, True)} or not dtypes.is_supported(items[0].dtype):
        return False
    return (
        0 < len(items) * max(x.size for x in items) <= min(8 * sum(x.size for x in items), thresholds.STACKED_ELEMENTS)
    )


def _lengths(items: Sequence[np.ndarray]) -> np.ndarray:
    return np.fromiter(map(len, items), np.int64, len(items))


def _stacked(items: Sequence[np.ndarray], lengths: np.ndarray) -> np.ndarray:
    if not _is_ragged(lengths):
        return np.array(items)
    made = np.zeros((len(items), lengths.max(), *items[0].shape[1:]), items[0].dtype)
    for row, item in zip(made, items, strict=True):
        row[: len(item)] = item
    return made


def _is_ragged(lengths: np.ndarray) -> bool:
    return bool((lengths != lengths[0]).any())


def _is_apart(written: np.ndarray, items: Sequence[np.ndarray]) -> bool:
    return separate(1, written, *items)


def rows_of(value: ListValue) -> iteration.Indexed | None:
    """The list must be unchanged so far. Whatever would show that its rows are copies is refused."""
    staging, term, items = current_staging(), value.term, value.example
    guards, outside = staging.guards, staging.outside
    if staging.cautious or not staging.experience.may_stack or term is None or not _are_alike(items):
        return None
    staging.took_shortcut = staging.has_stacked = True
    value.contents.frozen, label = "This list is changed after a compiled loop over it.", outside.label(term)
    guards.require(applied(_are_alike, term), IS, True)
    counts, counted = guards.bind(applied(_lengths, term), f"the lengths of {label}"), _lengths(items)
    guards.require(applied(_is_ragged, counts), EQUALS, is_ragged := _is_ragged(counted))
    rows = outside.read(applied(_stacked, term, counts), _stacked(items, counted), f"{label}, stacked,")
    lengths = outside.read(counts, counted) if is_ragged else None
    assert isinstance(rows, TracedArray)
    rows.cell.frozen = STACKED

    def item(index: Staged) -> Staged:
        row = iteration.row_at(rows, index)
        if lengths is None:
            return row
        assert isinstance(row, TracedArray) and isinstance(lengths, TracedArray)
        length = ops.bounded(iteration.index_value(iteration.row_at(lengths, index)), 0, row.bounds[0])
        return row.window(
            (0,) * row.ndim, unit_steps(row.ndim), row.bounds, (length, *(row.lengths or [None] * row.ndim)[1:])
        )

    def require_apart() -> None:
        for record in (each for each in outside.arrays if each.array.cell.was_written()):
            if not _is_apart(record.example, items):
                raise refusal("An item of this list is written to.")
            guards.require(applied(_is_apart, record.term, term), IS, True)

    staging.final_checks.append(require_apart)
    return iteration.Indexed(rows.shape[0], item)
