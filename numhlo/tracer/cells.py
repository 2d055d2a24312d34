"""Cells: the memory behind traced arrays. The graph is pure, so a write gives a cell a new value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from numhlo.ir import Value, ops
from numhlo.tracer.state import Slot, check, current_trace, now, refusal
from numhlo.tracer.windows import Lengths, Path, extend, read_path, real_elements, write_path

if TYPE_CHECKING:
    from numhlo.tracer.values import TracedArray

READ_ONLY = "assignment destination is read-only"
IN_ARENA = "This array is in a container that changes with the data, so a write to it cannot be followed."


def _require_distinct_elements(path: Path) -> None:
    if any(window.overlaps_itself() for window in path):
        raise refusal("The elements of this view share memory, and it is written to.", "Write to a `.copy()`.")


class Cell:
    def __init__(self, value: Value, born: int | None = None) -> None:
        self.born = now() if born is None else born
        self.initial = value
        self.slot = Slot(value, self.born)
        self.home = Slot(None, self.born)  # the address of its copy in the arena
        self.sources: tuple[Cell, ...] = (self,)  # the cells that hold the data
        self.behind: tuple[Cell, ...] = ()  # for a converted view: the cells whose memory it may share in NumPy
        self.error_at_birth = current_trace().error.value
        self.frozen = ""  # why a write cannot be compiled, if it cannot
        self.write_attempted = False
        self.is_merged = False  # some `MergedCell` may stand for an array on this one
        self.origin: Any = None  # the caller's memory that this stands for, if any
        self.layout: tuple[int, ...] | None = None  # NumPy's strides for the whole of a fresh array
        self.swapped = False  # in NumPy this fresh array has the other byte order

    def was_written(self) -> bool:
        return self.slot.value is not self.initial

    def versions(self) -> list[Value]:
        return [cell.slot.get() for cell in self.sources]

    def read(self, path: Path, lengths: Lengths) -> Value:
        return read_path(self.slot.get(), path, lengths)

    def write(self, path: Path, lengths: Lengths, update: Value, when: Value | None, after_errors: bool) -> None:
        """Write where the scalar `when` holds. Unless `after_errors`, an earlier run-time error cancels it."""
        if self.frozen:
            raise refusal(self.frozen, "Write to an explicit `.copy()`, or to the original array.")
        _require_distinct_elements(path)
        trace = current_trace()
        masks = [when, real_elements(update.shape, lengths)]
        if not after_errors and trace.may_have_failed() and trace.error.value is not self.error_at_birth:
            masks.append(trace.ok())
        for mask in masks:
            if mask is not None:
                update = ops.select(mask, update, self.read(path, lengths))
        self.slot.set(write_path(self.slot.value, path, update, lengths))


class MergedCell(Cell):
    """The memory of whichever of several arrays a branch or loop left in a name. Writes go through to that one."""

    def __init__(self, options: Sequence[tuple[Value, TracedArray]], contents: Value) -> None:
        super().__init__(contents)
        self.options = options
        for _, option in options:
            option.cell.is_merged = True
        self.sources = tuple(dict.fromkeys(cell for _, option in options for cell in option.cell.sources))
        # Until an option is written to, `contents` serves reads, and the options themselves are dead code.
        self._versions = self.versions()
        self.face: TracedArray | None = None  # the merged array itself; other arrays on this cell are views of it

    def view_of(self, option: TracedArray, array: TracedArray) -> TracedArray:
        """What `array`, which lives on this cell, is when `option` was chosen."""
        if array is self.face:
            return option
        writeable = array.writeable and option.writeable
        return type(array)(option.cell, extend(option.path, array.path), array.layout, array.lengths, writeable)

    def read(self, path: Path, lengths: Lengths) -> Value:
        if self._versions == self.versions() and not any(option.cell.behind for _, option in self.options):
            return super().read(path, lengths)
        reads = [(when, x.cell.read(extend(x.path, path), lengths)) for when, x in self.options]
        result = reads[-1][1]
        for when, value in reads[:-1]:
            result = ops.select(when, value, result)
        return result

    def write(self, path: Path, lengths: Lengths, update: Value, when: Value | None, after_errors: bool) -> None:
        for chosen, option in self.options:
            chosen = chosen if when is None else chosen & when
            option.cell.write_attempted = True
            if option.writeable:
                option.cell.write(extend(option.path, path), lengths, update, chosen, after_errors)
            else:
                check(chosen, ValueError, READ_ONLY)


class DetachedCell(Cell):
    """A copy of what is, or may be, a view in NumPy. It is right for as long as neither side is written to."""

    def __init__(self, value: Value, original: Cell, what: str, *others: Cell) -> None:
        super().__init__(value)
        self.frozen = f"A write to {what}, or to the array behind it, cannot be followed."
        self.behind = (*(original.behind or original.sources), *others)
        self._versions = self._originals()

    def _originals(self) -> list[Value]:
        return [version for cell in self.behind for version in cell.versions()]

    def read(self, path: Path, lengths: Lengths) -> Value:
        if self._versions != self._originals():
            raise refusal(self.frozen, "Use an explicit `.copy()`.")
        return super().read(path, lengths)


class ConvertedCell(Cell):
    """Another array's memory, seen with another dtype. Reads and writes go through to that array.

    `convert` gives our contents from the original's, and `restore` gives the original's from those and ours.
    `in_numpy` makes the real view.
    """

    def __init__(
        self,
        original: TracedArray,
        convert: Callable[[Value], Value],
        restore: Callable[[Value, Value], Value],
        in_numpy: Callable[[Any], Any],
    ) -> None:
        super().__init__(convert(original.padded))
        self.original = original
        self.convert, self.restore, self.in_numpy = convert, restore, in_numpy
        self.sources = original.cell.sources
        self.behind = original.cell.behind or self.sources
        # It applies to the copy that leaves a branch or loop in place of this cell.
        self.frozen = "A write to a view with another dtype, made under a branch or loop on data, cannot be followed."
        original.cell.write_attempted = original.cell.is_merged = True  # its flag is copied, and its shape relied on

    def read(self, path: Path, lengths: Lengths) -> Value:
        return read_path(self.convert(self.original.padded), path, lengths)

    def write(self, path: Path, lengths: Lengths, update: Value, when: Value | None, after_errors: bool) -> None:
        original, inside = self.original, real_elements(update.shape, lengths)
        _require_distinct_elements(path)
        if inside is not None:
            update = ops.select(inside, update, self.read(path, lengths))
        old = original.padded
        new = self.restore(old, write_path(self.convert(old), path, update, lengths))
        original.cell.write(original.path, original.lengths, new, when, after_errors)
