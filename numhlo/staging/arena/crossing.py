"""The arena of one call, as Python sees it. Containers go in and come out a column at a time, through NumPy."""

from __future__ import annotations

import collections
import itertools
import math
import time
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from numhlo import thresholds
from numhlo.ir import Type, dtypes
from numhlo.ir import arena as at
from numhlo.native.host import MEMORY, array_at
from numhlo.staging.values.families import (
    CLASSES,
    CODE,
    KEY,
    MAPPINGS,
    VALUE,
    Family,
    Field,
    ItemType,
    Kind,
    OfArray,
    OfConstant,
    OfNumber,
    OfTuple,
    is_constant_item,
)
from numhlo.staging.values.kinds import is_plain_named_tuple
from numhlo.staging.values.promotion import Lessons
from numhlo.tracer.guards import PYTHON_DTYPES
from numhlo.tracer.state import Capacity

_WORDS = np.frombuffer(MEMORY[: len(MEMORY) // at.WORD * at.WORD], np.int64)  # It begins one word past address zero.
_BLANK = np.zeros(at.STATE_BYTES // at.WORD, np.int64)
_BLANK[at.ALLOWANCES // at.WORD : at.ZEROS // at.WORD] = at.FIRST_ALLOWANCE
_LAUNCH = 1e-5  # seconds that a run takes even if it has no work


class Unfit(Exception):
    """The caller's container holds something that the program has no room for."""


def _words(addresses: np.ndarray, offset: int) -> np.ndarray:
    found: np.ndarray = _WORDS[(addresses + (offset - at.WORD)) >> 3]
    return found


def _chained(lists: Iterable[Iterable[Any]]) -> list[Any]:
    return list(itertools.chain.from_iterable(lists))


def option_of(container: Any) -> object:
    return getattr(container, "maxlen", getattr(container, "default_factory", None))


def _columns(family: Family, containers: Sequence[Any]) -> list[tuple[Field, list[Any]]]:
    if not family.is_hashed:
        return [(family.field, _chained(containers))]
    values = [(family.column(VALUE), _chained(map(dict.values, containers)))] if family.cls in MAPPINGS else []
    return [(family.column(KEY), _chained(containers)), *values]


def _groups(items: list[Any]) -> dict[Any, tuple[Any, list[Any]]]:
    """The items by kind, each with their positions. A container's kind is given as its class and its option."""
    classes = set(map(type, items))
    if len(classes) == 1 and (kind := _common_kind(classes.pop(), items)) is not None:
        return {kind: (slice(None), items)}
    found: dict[Any, tuple[Any, list[Any]]] = collections.defaultdict(lambda: ([], []))
    for position, item in enumerate(items):
        positions, alike = found[_common_kind(type(item), [item])]
        positions.append(position)
        alike.append(item)
    return found


def _common_kind(cls: type, items: list[Any]) -> Any:
    if cls in PYTHON_DTYPES or (issubclass(cls, (np.number, np.bool_)) and dtypes.is_supported(np.dtype(cls))):
        return OfNumber(cls)
    kinds: set[Any]
    if cls is tuple or (issubclass(cls, tuple) and is_plain_named_tuple(cls)):
        kinds = {OfTuple(cls, size) for size in set(map(len, items))}
    elif cls in CLASSES:
        kinds = {(cls, None)} if cls in (list, dict, set) else {(cls, option_of(item)) for item in items}
    elif cls is np.ndarray and all(x.ndim and 0 not in x.shape[1:] and x.dtype.isnative for x in items):
        if not all(dtypes.is_supported(x.dtype) and (x.ndim == 1 or x.flags.c_contiguous) for x in items):
            raise Unfit("an array that is not numeric, or not in C order")
        kinds = {OfArray(*each) for each in {(x.dtype, x.shape[1:]) for x in items}}
    elif is_constant_item(cls):
        kinds = {OfConstant(cls, item) for item in set(items)}
    else:
        raise Unfit(f"an item of type `{cls.__name__}`")
    return kinds.pop() if len(kinds) == 1 else None


def survey(lessons: Lessons, family: Family, containers: list[Any], seen: set[int], depth: int = 0) -> bool:
    """Make room in a family for what these containers hold. Returns whether it needed any."""

    def learn(type: ItemType, items: list[Any], depth: int) -> bool:
        is_new = False
        for kind, (_, alike) in _groups(items).items():
            if is_container := (kind.__class__ is tuple):
                kind = lessons.family((type, kind[1]), kind[0], kind[1], is_callers=True)
            is_new |= type.admit(kind)
            if len(type.kinds) > thresholds.KINDS or depth > thresholds.NESTED_ITEMS:
                raise Unfit("items of too many forms, or too many different strings")
            if is_container:
                is_new |= survey(lessons, kind, alike, seen, depth + 1)
            elif isinstance(kind, OfArray):
                least, most = min(map(len, alike)), max(map(len, alike))
                is_new |= type.admit_lengths(kind, *((most, most) if least == most else (0, 2 << most.bit_length())))
            for part, column in (
                zip(type.kinds[kind], zip(*alike, strict=True), strict=True) if type.kinds[kind] else ()
            ):
                is_new |= learn(part, list(column), depth + 1)
        return is_new

    fresh = list({id(each): each for each in containers if id(each) not in seen}.values())
    seen.update(map(id, fresh))
    return any([learn(field.type, items, depth) for field, items in _columns(family, fresh)])  # noqa: C419


class Arena:
    """`losses` counts the calls in a row that have taken far longer to bring containers in than to use them."""

    def __init__(self, losses: Capacity | None = None) -> None:
        self.state = _BLANK.copy()
        self.address: int = self.state.ctypes.data
        self.objects: dict[int, Any] = {}  # by handle
        self.given: dict[int, tuple[int, object]] = {}  # The handle and kind of each of the caller's, by its id.
        self.arrays: list[np.ndarray] = []  # the caller's
        self._batches: list[tuple[Family, np.ndarray, np.ndarray]] = []  # The caller's handles, with their headers.
        self._kept: list[np.ndarray] = []
        self._unfilled: list[tuple[Family, np.ndarray, list[Any]]] = []
        self._losses, self._spent, self._began = losses, 0.0, 0.0

    def release(self) -> None:
        from numhlo.native.jit import arena_releaser

        arena_releaser()(self.address)

    # Going in

    def take(self, family: Family, container: Any) -> int:
        began = time.perf_counter()
        if type(container) is not family.cls or option_of(container) != family.option:
            raise Unfit("another default or limit")
        handle = int(self._handles(family, [container])[0])
        self._began = time.perf_counter()
        self._spent += self._began - began
        return handle

    def is_apart_from(self, *others: Any) -> bool:
        """Whether no container here is one of these, and no array here shares memory with one of them."""
        arrays = [other for other in others if isinstance(other, np.ndarray)]
        is_shared = any(np.may_share_memory(own, other) for other in arrays for own in self.arrays)
        return not is_shared and self.given.keys().isdisjoint(map(id, others))

    def _handles(self, kind: Family | OfArray, values: list[Any]) -> np.ndarray:
        ids = list(map(id, values))
        fresh = dict(zip(ids, values, strict=True))
        for known in fresh.keys() & self.given.keys():
            if self.given[known][1] != kind:
                raise Unfit("one container at two levels, or in two arguments")
            del fresh[known]
        made = list(fresh.values())
        headers = np.zeros((len(made), at.HEADER_BYTES // at.WORD), np.int64)
        handles = headers.ctypes.data + at.HEADER_BYTES * np.arange(len(made))
        self.given.update(zip(fresh, zip(handles.tolist(), itertools.repeat(kind)), strict=True))
        self.objects.update(zip(handles.tolist(), made, strict=True))
        if made:
            self._fill(kind, made, headers, handles)
        return handles if len(made) == len(ids) else np.array([self.given[each][0] for each in ids])

    def _fill(self, kind: Family | OfArray, made: list[Any], headers: np.ndarray, handles: np.ndarray) -> None:
        lengths = np.fromiter(map(len, made), np.int64, len(made))
        if isinstance(kind, OfArray):
            rows, width, links = np.concatenate(made), math.prod(kind.row) * kind.dtype.itemsize, 0
            self.arrays += made
        else:
            rows, width, links = np.zeros((lengths.sum(), kind.width // at.WORD), np.int64), kind.width, kind.links
            self._batches.append((kind, handles, headers))
            for field, items in _columns(kind, made):
                self._write(field, items, rows)
            if kind.is_hashed:
                rows[:, kind.column(CODE).start // at.WORD] = 1
        ends = rows.ctypes.data + width * lengths.cumsum()
        fields = {at.ROWS: ends - width * lengths, at.LENGTH: lengths, at.END: ends, at.WIDTH: width, at.LINKS: links}
        for offset, column in (fields | {at.OLDER: handles - at.HEADER_BYTES}).items():
            headers[:, offset // at.WORD] = column
        headers[0, at.OLDER // at.WORD], self.state[at.NEWEST // at.WORD] = (
            self.state[at.NEWEST // at.WORD],
            handles[-1],
        )
        self._kept += [rows, headers]

    def _write(self, field: Field, items: list[Any], rows: np.ndarray) -> None:
        kinds = list(field.type.kinds)
        for kind, (positions, alike) in _groups(items).items():
            if type(kind) is tuple:
                own = (x for x in kinds if isinstance(x, Family) and x.is_callers and (x.cls, x.option) == kind)
                kind = next(own, None)
            if kind not in field.type.kinds:
                raise Unfit("items of other types")
            part = rows[positions]
            if len(kinds) > 1:
                part[:, field.start // at.WORD] = kinds.index(kind)
            self._write_alike(field, kind, alike, part)
            rows[positions] = part

    def _write_alike(self, field: Field, kind: Kind, items: list[Any], rows: np.ndarray) -> None:
        if isinstance(kind, OfNumber):
            try:
                numbers: np.ndarray = np.fromiter(items, kind.dtype, len(items)).astype(_wide(kind))
            except OverflowError:
                raise Unfit("an int of more than 64 bits") from None
            rows[:, field.payload // at.WORD :][:, : kind.words] = numbers.view(np.int64).reshape(len(items), -1)
        elif isinstance(kind, OfTuple):
            for part, column in zip(field.parts(kind), zip(*items, strict=True), strict=True):
                self._write(part, list(column), rows)
        elif not isinstance(kind, OfConstant):
            least, most = field.type.lengths[kind] if isinstance(kind, OfArray) else (0, at.LONGEST)
            if not least <= min(map(len, items)) <= max(map(len, items)) <= most:
                raise Unfit("arrays of other lengths")
            rows[:, field.link // at.WORD] = self._handles(kind, items)

    # Coming out

    def write_back(self, *homes: Any) -> None:
        """Give the caller's containers their new contents. `homes` has a handle and then the array that it holds."""
        if self._losses is not None and self.given:
            is_lost = self._spent > thresholds.CROSSING_FACTOR * (time.perf_counter() - self._began - _LAUNCH)
            self._losses.size = self._losses.size + 1 if is_lost else 0
        self.objects.update(zip(homes[::2], homes[1::2], strict=True))
        for family, handles, headers in self._batches:
            if len(dirty := handles[headers[:, at.DIRTY // at.WORD] != 0]):
                self._unfilled.append((family, dirty, [self.objects[each] for each in dirty.tolist()]))
        self._fill_objects()

    def read(self, kind: Family | OfArray, handle: Any) -> Any:
        """The handle is zero on a path that the run did not take."""
        if not handle:
            return None
        (made,) = self._objects(kind, np.array([handle]))
        self._fill_objects()
        return made

    def _objects(self, kind: Family | OfArray, handles: np.ndarray) -> list[Any]:
        keys = handles.tolist()
        if fresh := [key for key in dict.fromkeys(keys) if key not in self.objects]:
            made = _arrays(kind, np.array(fresh)) if isinstance(kind, OfArray) else [_empty(kind) for _ in fresh]
            self.objects.update(zip(fresh, made, strict=True))
            if isinstance(kind, Family):
                self._unfilled.append((kind, np.array(fresh), made))
        return list(map(self.objects.__getitem__, keys))

    def _fill_objects(self) -> None:
        """They are filled after they are made, as they may lead back to themselves."""
        while self._unfilled:
            family, handles, containers = self._unfilled.pop()
            lengths = _words(handles, at.LENGTH)
            firsts = _words(handles, at.ROWS) - family.width * (lengths.cumsum() - lengths)
            rows = np.repeat(firsts, lengths) + family.width * np.arange(lengths.sum())
            if not family.is_hashed:
                items = self._read(family.field, rows)
            else:
                rows, lengths = (
                    rows[_words(rows, family.column(CODE).start) > 0],
                    lengths - _words(handles, at.REMOVED),
                )
                items = self._read(family.column(KEY), rows)
                if family.cls is not set:
                    items = list(zip(items, self._read(family.column(VALUE), rows), strict=True))
            for container, (start, stop) in zip(
                containers, itertools.pairwise([0, *lengths.cumsum().tolist()]), strict=True
            ):
                _refill(container, items[start:stop])

    def _read(self, field: Field, rows: np.ndarray) -> list[Any]:
        if len(kinds := field.type.kinds) == 1:
            return self._read_alike(field, next(iter(kinds)), rows)
        tags = _words(rows, field.start)
        columns = [iter(self._read_alike(field, kind, rows[tags == tag])) for tag, kind in enumerate(kinds)]
        return list(map(next, map(columns.__getitem__, tags.tolist())))

    def _read_alike(self, field: Field, kind: Kind, rows: np.ndarray) -> list[Any]:
        if isinstance(kind, OfNumber):
            words = np.stack([_words(rows, field.payload + at.WORD * k) for k in range(kind.words)], 1)
            numbers = words.view(_wide(kind))[:, 0].astype(kind.dtype)
            return numbers.tolist() if kind.cls in PYTHON_DTYPES else list(numbers)  # type: ignore[no-any-return]
        if isinstance(kind, OfConstant):
            return [kind.value] * len(rows)
        if not isinstance(kind, OfTuple):
            return self._objects(kind, _words(rows, field.link))
        columns = [self._read(part, rows) for part in field.parts(kind)]
        tuples: list[Any] = list(zip(*columns, strict=True)) if columns else [()] * len(rows)
        return tuples if kind.cls is tuple else [tuple.__new__(kind.cls, each) for each in tuples]


def _wide(kind: OfNumber) -> type:
    return np.complex128 if kind.words == 2 else np.float64 if dtypes.is_inexact(kind.dtype) else np.int64


def _arrays(kind: OfArray, handles: np.ndarray) -> list[np.ndarray]:
    places = zip(_words(handles, at.ROWS).tolist(), _words(handles, at.LENGTH).tolist(), strict=True)
    return [array_at(address, Type((length, *kind.row), kind.dtype)).copy() for address, length in places]


def _empty(family: Family) -> Any:
    if family.cls is collections.deque:
        return collections.deque(maxlen=family.option)
    return family.cls(family.option) if family.cls is collections.defaultdict else family.cls()


def _refill(container: Any, items: list[Any]) -> None:
    if type(container) is list:
        container[:] = items
        return
    container.clear()
    if isinstance(container, dict):
        dict.update(container, items)
    else:
        (container.update if type(container) is set else container.extend)(items)


def copy_of(family: Family, handle: Any) -> Any:
    """A container as it is in the middle of a run."""
    return Arena().read(family, int(handle))
