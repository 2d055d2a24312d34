"""Guards that keep what a program writes to apart from its other inputs, as it was while tracing."""

import itertools
from collections.abc import Sequence

from numhlo.arrays.views import separate
from numhlo.errors import TraceError
from numhlo.staging.context import Staging
from numhlo.staging.values.outside import ArrayInput
from numhlo.tracer.cells import Cell
from numhlo.tracer.guards import EQUALS, IS, IS_NOT, Guards, guard
from numhlo.tracer.strides import overlaps_itself
from numhlo.tracer.terms import applied, own_their_memory


def guard_aliasing(staging: Staging, stored: Sequence[Cell], is_donating: bool) -> None:
    guards, outside = staging.guards, staging.outside
    if is_donating or any(cell.was_written() for cell in stored):
        written = [cell.origin.example for cell in stored if cell.was_written()]
        if any(cell.origin.copied_from and cell.origin.example in written for cell in stored):
            raise TraceError("A padded `Array` is written to through another view.")
        guards.require_distinct([cell.origin.term for cell in stored])
        for copy, cell in itertools.product(stored, stored):
            if copy.origin.copied_from and cell.was_written():
                guards.require(copy.origin.copied_from, IS_NOT, cell.origin.term)
    for cls in dict.fromkeys(each.stands_for for each in outside.mutables if each.is_written()):
        guards.require_distinct([each.term for each in outside.mutables if each.stands_for is cls and each.term])
    if any(slot.is_written() for slot in outside.closure_cells.values()):
        guards.require_distinct(outside.closure_cells)
    for record in outside.arrays:
        if record.array.cell.write_attempted:
            guards.require(record.term.attribute("flags").attribute("writeable"), IS, record.example.flags.writeable)
        if record.array.cell.was_written() and not record.example.flags.forc:
            guards.require(applied(overlaps_itself, record.term), EQUALS, False)
    _guard_overlap(guards, outside.arrays)


def _guard_overlap(guards: Guards, records: Sequence[ArrayInput]) -> None:
    written = [record for record in records if record.array.cell.was_written()]
    if any(record.offset is not None for record in records):
        for a, b in itertools.product(written, records):
            if a.array.cell is not b.array.cell:
                guards.require(applied(separate, 1, a.term, b.term), IS, True)
    elif written and len(records) > 1:
        terms = dict.fromkeys(record.term for record in (*written, *records))
        by_addresses = guard(applied(separate, len(written), *terms), IS, True)
        guards.require(applied(own_their_memory, *terms), IS, True, by_addresses)
