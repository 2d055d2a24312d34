"""Lists and deques in the arena."""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo import thresholds
from numhlo.functions.slicing import as_integer
from numhlo.ir import Value, arena, ops
from numhlo.ir.dtypes import INT64
from numhlo.staging.arena import items, memory, ordering
from numhlo.staging.arena.memory import Header
from numhlo.staging.arena.methods import empty_like, is_in_arena, makes, method, new, run, traced
from numhlo.staging.context import current_staging
from numhlo.staging.control.branches import branch, split
from numhlo.staging.language import iteration
from numhlo.staging.values.families import SEQUENCES, Handle
from numhlo.staging.values.objects import Choice, Raised, models, options_of, own_model, raised, run_now, type_of
from numhlo.staging.values.structure import Staged
from numhlo.tracer.state import Capacity, ErrorSite, check, give_up_if, refusal
from numhlo.tracer.values import TracedScalar, concrete

deque = collections.deque
_FAR = 2**62


def integer(value: Value) -> Any:
    return TracedScalar(value, int).folded()


def as_index(index: Staged) -> Value:
    def one(x: Any) -> Value:
        if type_of(x) is np.bool_ or not hasattr(type_of(x), "__index__"):
            raise raised(TypeError, f"indices must be integers, not {type_of(x).__name__}")
        found = run_now(as_integer, x)
        return ops.as_index(found if isinstance(found, Value) else min(max(found, -_FAR), _FAR))

    cases = items.options(index)
    if not all(type_of(x) in (int, np.int64, np.int32) for _, x in cases):
        found: Value = split(one, index)
        return found
    value = one(cases[0][1])
    for when, option in cases[1:]:
        value = ops.select(when, one(option), value)
    return value


def _position(header: Header, index: Staged, message: str) -> Value:
    given, length = as_index(index), header.length
    position = ops.select(given < 0, given + length, given)
    check((position < 0) | (position >= length), IndexError, message)
    return position


def _clamped(index: Value, length: Value, lowest: int = 0) -> Value:
    return ops.clamp(ops.select(index < 0, index + length, index), lowest, length + lowest)


@own_model
def _span(self: Handle, key: slice) -> tuple[Any, Any, int]:
    """The first position of a slice, how many it has, and its step."""
    step = 1 if key.step is None else operator.index(concrete(key.step, "The step of this slice"))
    if not step:
        raise raised(ValueError, "slice step cannot be zero")
    ends = zip((key.start, key.stop), (-_FAR, _FAR)[:: 1 if step > 0 else -1], strict=True)
    length = Header(self).length
    start, stop = (_clamped(as_index(far if x is None else x), length, -(step < 0)) for x, far in ends)
    count = (ops.maximum(stop - start if step > 0 else start - stop, 0) + (abs(step) - 1)) / abs(step)
    return integer(start), integer(ops.bounded(count, 0, arena.LONGEST)), step


def item_at(handle: Handle, position: Value, opens_arrays: bool = True) -> Staged:
    header = Header(handle)
    return items.decoded(handle.tag.field, header.reader(header.address(position)), opens_arrays)


def source_of(handle: Handle) -> iteration.Indexed:
    length = Header(handle).length
    watch = watcher(handle, arena.LENGTH if handle.tag.cls is list else arena.CHANGES)

    def item(index: Staged) -> Staged:
        watch()
        return item_at(handle, as_index(index))

    return iteration.Indexed(integer(length), item, watches=(watch,))


def watcher(handle: Handle, offset: int) -> Callable[[], None]:
    """A check that a field is as it is now. Python would raise, or go on over other items."""
    resizes = current_staging().containers.resizes
    seen, before = resizes[handle.tag], Header(handle)[offset]

    def watch() -> None:
        if resizes[handle.tag] != seen or current_staging().recursions:  # A recursive call may do anything.
            message = f"a {handle.tag.cls.__name__} changes its size during a loop over it"
            give_up_if(ops.ne(Header(handle)[offset], before), RuntimeError, message)

    return watch


@method(SEQUENCES, "__len__")
@own_model
def _len(self: Handle) -> Staged:
    return integer(Header(self).length)


@method(SEQUENCES, "__getitem__")
@own_model
def _get(self: Handle, key: Staged) -> Staged:
    if isinstance(key, slice) and self.tag.cls is list:
        return run(_sliced, self, key)
    return item_at(self, _position(Header(self), key, f"{self.tag.cls.__name__} index out of range"))


@own_model
def _add_rows(self: Handle, other: Handle, start: Staged, count: Staged) -> None:
    """Append some items of a container of the same family."""
    header, size = Header(self), as_index(count)
    header.make_room(size)
    header.move(header.address(header.length), Header(other).address(as_index(start)), size)
    header.resize(header.length + size)


def _sliced(self: Any, key: slice) -> Any:
    made, (start, count, step) = empty_like(self), _span(self, key)
    if step == 1:
        _add_rows(made, self, start, count)
    else:
        for k in range(count):
            _add_rows(made, self, start + k * step, 1)
    return made


@method(SEQUENCES, "copy", "__copy__")
def _copy(self: Any) -> Any:
    _add_rows(made := empty_like(self), self, 0, len(self))
    return made


@method(SEQUENCES, "__setitem__")
@own_model
def _set(self: Handle, key: Staged, value: Staged) -> None:
    if isinstance(key, slice) and self.tag.cls is list:
        run(_set_slice, self, key, value)
        return
    value, header = items.admitted(self.tag.row, value), Header(self)
    message = "list assignment index out of range" if self.tag.cls is list else "deque index out of range"
    items.write(header, header.address(_position(header, key, message)), self.tag.field, value)
    header.note_change()


def _set_slice(self: Any, key: slice, values: Any) -> None:
    (given := empty_like(self)).extend(values)
    start, count, step = _span(self, key)
    if step == 1:
        rest = self[start + count :]
        del self[start:]
        self.extend(given)
        self.extend(rest)
        return
    if len(given) != count:
        raise ValueError(f"attempt to assign sequence of size {len(given)} to extended slice of size {count}")
    for k in range(count):
        self[start + k * step] = given[k]


@own_model
def _cut(self: Handle, start: Staged, count: Staged) -> None:
    """Rows at the front are left behind, so that no others need to move."""
    header, first, size = Header(self), as_index(start), as_index(count)
    length, is_front = header.length, ops.eq(first, 0)
    header.move(header.address(first), header.address(first + size), ops.select(is_front, 0, length - first - size))
    header.set(arena.ROWS, header.address(size), is_front)
    header.resize(length - size)


@method(SEQUENCES, "__delitem__")
@own_model
def _delete(self: Handle, key: Staged) -> None:
    if isinstance(key, slice) and self.tag.cls is list:
        run(_delete_slice, self, key)
    else:
        _cut(self, integer(_position(Header(self), key, f"{self.tag.cls.__name__} index out of range")), 1)


def _delete_slice(self: Any, key: slice) -> None:
    start, count, step = _span(self, key)
    if step == 1:
        _cut(self, start, count)
    else:
        for k in range(count):
            _cut(self, start + k * (step - 1 if step > 0 else step), 1)


@own_model
def push(self: Handle, item: Staged) -> None:
    item = items.admitted(self.tag.row, item)
    (header := Header(self)).make_room(1)
    items.write(header, header.address(length := header.length), self.tag.field, item)
    header.resize(length + 1)


def _trim(self: Handle, from_front: bool) -> None:
    if self.tag.option is not None:
        length = Header(self).length
        branch(length > self.tag.option, lambda: _cut(self, 0 if from_front else integer(length - 1), 1))


@method(SEQUENCES, "append")
@own_model
def _append(self: Handle, item: Staged, /) -> None:
    push(self, item)
    _trim(self, from_front=True)


@method(deque, "appendleft")
@own_model
def _append_left(self: Handle, item: Staged, /) -> None:
    item, header = items.admitted(self.tag.row, item), Header(self)
    block = header[arena.BLOCK]
    memory.allocate("reserve", self.value, 1, 0, when=ops.eq(block, 0) | (header.address(-1) < block))
    header.set(arena.ROWS, address := header.address(-1))
    items.write(header, address, self.tag.field, item)
    header.resize(header.length + 1)
    _trim(self, from_front=False)


@method(SEQUENCES, "insert")
@own_model
def _insert(self: Handle, index: Staged, item: Staged, /) -> None:
    given, item = as_index(index), items.admitted(self.tag.row, item)
    length = (header := Header(self)).length
    if self.tag.option is not None:
        check(length >= self.tag.option, IndexError, "deque already at its maximum size")
    header.make_room(1)
    address = header.address(position := _clamped(given, length))
    header.move(address + header.width, address, length - position)
    items.write(header, address, self.tag.field, item)
    header.resize(length + 1)


def _require_items(self: Handle) -> Value:
    length = Header(self).length
    check(ops.eq(length, 0), IndexError, "pop from empty list" if self.tag.cls is list else "pop from an empty deque")
    return length


@method(deque, "pop")
@own_model
def _pop_last(self: Handle) -> Staged:
    item = item_at(self, last := _require_items(self) - 1)
    Header(self).resize(last)
    return item


@method(deque, "popleft")
@own_model
def _pop_first(self: Handle) -> Staged:
    _require_items(self)
    item = item_at(self, ops.as_index(0))
    _cut(self, 0, 1)
    return item


@method(list, "pop")
@own_model
def _pop(self: Handle, index: Staged = -1, /) -> Staged:
    if type(index) is int and index == -1:
        return _pop_last(self)
    _require_items(self)
    item = item_at(self, position := _position(Header(self), index, "pop index out of range"))
    _cut(self, integer(position), 1)
    return item


@method(SEQUENCES, "clear")
@own_model
def _clear(self: Handle) -> None:
    Header(self).resize(ops.as_index(0))


@own_model
def _are_alike(a: Handle, b: Staged) -> bool:
    return isinstance(b, Handle) and a.tag is b.tag and a.tag.option is None


@own_model
def _may_be(a: Handle, b: Staged) -> bool:
    return any(isinstance(x, Handle) and x.tag is a.tag for x in options_of(b))


@method(SEQUENCES, "extend")
def _extend(self: Any, values: Any, /) -> None:
    if _are_alike(self, values):
        _add_rows(self, values, 0, len(values))
    else:
        for value in values.copy() if _may_be(self, values) else values:
            self.append(value)


@method(deque, "extendleft")
def _extend_left(self: Any, values: Any, /) -> None:
    for value in values.copy() if _may_be(self, values) else values:
        self.appendleft(value)


@method(deque, "rotate")
def _rotate(self: Any, steps: int = 1, /) -> None:
    if len(self) > 1:
        for _ in range(min(steps % len(self), -steps % len(self))):
            if 2 * (steps % len(self)) <= len(self):
                self.appendleft(self.pop())
            else:
                self.append(self.popleft())


@method(SEQUENCES, "reverse")
@own_model
def _reverse(self: Handle) -> None:
    length = (header := Header(self)).length

    def swap(position: Value) -> None:
        low, high = header.address(position), header.address(length - 1 - position)
        first, second = header.row(low), header.row(high)
        header.set_row(low, second)
        header.set_row(high, first)

    memory.repeat(length / 2, swap)
    header.note_change(is_resized=self.tag.cls is deque)


@own_model
def _find(self: Handle, wanted: Staged, start: Staged = 0, stop: Staged = _FAR) -> Any:
    """The first position that holds an equal item, or -1."""
    if not self.tag.row.kinds:
        return -1
    length = Header(self).length
    first, end = (_clamped(as_index(x), length) for x in (start, stop))

    def look(position: Value, *_: Value) -> list[Value]:
        verdict = ordering.compare(item_at(self, position, opens_arrays=False), wanted)
        return [position + 1, verdict.equal, ordering.require_comparable(verdict.doubts_equality)]

    no = ops.constant(False)
    after, is_found, doubt = ops.while_([first, no, no], lambda at, found, doubt: (at < end) & ~(found | doubt), look)
    ordering.require_sure(doubt)
    return integer(ops.bounded(ops.select(is_found, after - 1, -1), -1, arena.LONGEST))


@method(SEQUENCES, "__contains__")
def _contains(self: Any, wanted: Any) -> Any:
    return _find(self, wanted) >= 0


@method(SEQUENCES, "index")
def _index(self: Any, wanted: Any, start: int = 0, stop: int = _FAR, /) -> Any:
    if (position := _find(self, wanted, start, stop)) < 0:
        raise ValueError(f"{wanted!r} is not in {type(self).__name__}")
    return position


@method(SEQUENCES, "remove")
def _remove(self: Any, unwanted: Any, /) -> None:
    if (position := _find(self, unwanted)) < 0:
        raise ValueError("list.remove(x): x not in list" if type(self) is list else f"{unwanted!r} is not in deque")
    _cut(self, position, 1)


@method(SEQUENCES, "count")
def _count(self: Any, wanted: Any, /) -> int:
    total, position = 0, _find(self, wanted)
    while position >= 0:
        total, position = total + 1, _find(self, wanted, position + 1)
    return total


@makes(list)
def make_list(values: Any = (), /) -> Any:
    (made := new(list)).extend(values)
    return made


def _make_deque(iterable: Any = (), maxlen: Any = None) -> Any:
    (made := new(deque, "", _limit(maxlen))).extend(iterable)
    return made


@own_model
def _limit(maxlen: Staged) -> int | None:
    if maxlen is not None and (maxlen := run_now(operator.index, concrete(maxlen, "`maxlen`"))) < 0:
        raise raised(ValueError, "maxlen must be non-negative")
    return maxlen  # type: ignore[return-value]


models(deque)(traced(_make_deque))


@makes(np.ndarray.tolist)
def _to_list(array: Any) -> Any:
    if not array.ndim:
        return array.item()
    made = new(list, str(array.ndim))
    for row in array:
        made.append(_to_list(row) if array.ndim > 1 else row.item())
    return made


def joined(a: Any, b: Any) -> Any:
    made = a.copy() if is_in_arena(a) else make_list(a)
    made.extend(b)
    return made


def repeated(values: Any, count: Any) -> Any:
    made = values.copy() if is_in_arena(values) else make_list(values)
    _repeat_in_place(made, count)
    return made


@own_model
def _repeat_in_place(self: Handle, count: Staged) -> None:
    length, times = (header := Header(self)).length, ops.maximum(as_index(count), 0)
    is_huge = ops.convert(length, float) * ops.convert(times, float) > float(arena.LONGEST)
    header.make_room((total := ops.select(is_huge, 2 * arena.LONGEST, length * times)) - length)

    def double(filled: Value) -> list[Value]:
        header.move(header.address(filled), header.address(0), ops.minimum(filled, total - filled))
        return [filled * 2]

    is_running = memory.running()
    ops.while_([length], lambda filled: is_running & (filled < total), double, 64)
    header.resize(total)


def compared(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    for position in range(min(len(a), len(b))):
        if not is_equal(a[position], b[position]):
            if function is operator.eq or function is operator.ne:
                return function is operator.ne
            return function(a[position], b[position])
    return function(len(a), len(b))


def _lists_are_equal(a: Any, b: Any) -> Any:
    return a is b or a == b


@own_model
def is_equal(a: Staged, b: Staged) -> Staged:
    if type(a) is Choice or type(b) is Choice:
        return split(is_equal, a, b)
    if type_of(a) in SEQUENCES and type_of(b) in SEQUENCES:
        return run(_lists_are_equal, a, b)
    verdict = ordering.compare(a, b)
    ordering.require_sure(ordering.require_comparable(verdict.doubts_equality))
    return TracedScalar(verdict.equal, bool).folded()


def in_place(function: Callable[..., Any], self: Handle, operand: Staged) -> Handle:
    if function is operator.iadd:
        run(_extend, self, operand)
    else:
        _repeat_in_place(self, operand)
    return self


def first_items(self: Handle, count: int) -> tuple[Staged, ...]:
    """For unpacking into this many names."""
    length = Header(self).length
    check(length < count, ValueError, f"not enough values to unpack (expected {count}, got {{}})", length)
    check(length > count, ValueError, f"too many values to unpack (expected {count})")
    return tuple(item_at(self, ops.constant(position, INT64)) for position in range(count))


class _Length(Capacity):
    """That of a list which is used as a fixed number of items. A run tells it, and it may change once or twice."""

    guesses = 0

    def grow(self, needed: int) -> None:
        self.size, self.guesses = needed, self.guesses + 1


def fixed_items(self: Handle) -> tuple[Staged, ...]:
    staging, length = current_staging(), Header(self).length
    known: Any = staging.experience.capacities.setdefault((staging.call_stack(), self.tag.name, tuple), _Length(-1))
    staging.guards.watch(known, "size")
    if known.guesses > 2 or known.size > thresholds.UNROLLED_FOR_INDEX:
        cause = "A tuple is made of a list that is long, or whose length changes with the data."
        raise refusal(cause, "Keep it a list, or encode its items as one integer.")
    site = ErrorSite(ValueError, staging.location, ("a list has another length",), beyond_program=True, capacity=known)
    staging.fail(ops.ne(length, known.size), site, length)
    if known.size < 0:
        raise Raised(None)
    return tuple(item_at(self, ops.as_index(position)) for position in range(known.size))
