"""The functions that allocate, index and free containers. Their arguments and results are all integers."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from numhlo.ir import arena as at
from numhlo.native.code import Code
from numhlo.native.indices import Word, integer

PREFIX = "arena_"
FUNCTIONS: dict[str, Callable[..., None]] = {}
_SMALLEST_BLOCK, _SMALLEST_TABLE, _ENTRY = 64, 8, 4
_LAST_MARKED = 1


class Integer:
    """An int64 with Python's operators. A subscript is the word at that offset from it."""

    def __init__(self, code: Code, value: Word | int) -> None:
        self.code, self.word = code, integer(value) if isinstance(value, int) else value

    def like(self, value: Integer | Word | int) -> Integer:
        return value if isinstance(value, Integer) else Integer(self.code, value)

    def apply(self, operation: str, other: Integer | int) -> Integer:
        return self.like(self.code.binary(operation, self.word, self.like(other).word))

    def __add__(self, other: Integer | int) -> Integer:
        return self.apply("add", other)

    def __sub__(self, other: Integer | int) -> Integer:
        return self.apply("sub", other)

    def __mul__(self, other: Integer | int) -> Integer:
        return self.apply("mul", other)

    def __and__(self, other: Integer | int) -> Integer:
        return self.apply("and", other)

    def __lt__(self, other: Integer | int) -> Word:
        return self.code.compare("slt", self.word, self.like(other).word)

    def __gt__(self, other: Integer | int) -> Word:
        return self.like(other) < self

    def equals(self, other: Integer | int) -> Word:
        return self.code.compare("eq", self.word, self.like(other).word)

    def pointer(self) -> Word:
        return self.code.cast("inttoptr", self.word, "ptr")

    def __getitem__(self, offset: Integer | int) -> Integer:
        return self.like(self.code.get("i64", (self + offset).pointer()))

    def __setitem__(self, offset: Integer | int, value: Integer | int) -> None:
        self.code.set((self + offset).pointer(), self.like(value).word)


class Body:
    """The function that is being written."""

    def __init__(self) -> None:
        self.code = Code()

    def call(self, name: str, *operands: Integer | int) -> Integer:
        words = [x.word if isinstance(x, Integer) else integer(x) for x in operands]
        return Integer(self.code, self.code.call("i64", name, *words))

    def variable(self, initial: Integer) -> Integer:
        """The address of one."""
        return initial.like(self.code.cast("ptrtoint", self.code.slot("i64", initial.word), "i64"))

    def when(self, condition: Word) -> AbstractContextManager[None]:
        return self.code.when(condition)

    def give(self, result: Integer | int) -> None:
        self.code.do(f"ret {result.word if isinstance(result, Integer) else integer(result)}")
        self.code.start(self.code.label())

    def give_if(self, condition: Word, result: int) -> None:
        with self.when(condition):
            self.give(result)

    @contextmanager
    def while_(self, test: Callable[[], Word]) -> Iterator[None]:
        code = self.code
        code.jump(head := code.label())
        code.start(head)
        with code.when(test()):
            yield
            code.jump(head)
            code.start(code.label())

    @contextmanager
    def counting(self, stop: Integer) -> Iterator[Integer]:
        with self.code.loop(counter := self.code.counter(at.LONGEST), integer(0), stop.word):
            yield stop.like(counter)

    @contextmanager
    def each_container(self, state: Integer) -> Iterator[Integer]:
        following = self.variable(state[at.NEWEST])
        with self.while_(lambda: following[0] > 0):
            following[0] = (handle := following[0])[at.OLDER]
            yield handle


def _function(write: Callable[..., None]) -> Callable[..., None]:
    return FUNCTIONS.setdefault(PREFIX + write.__name__, write)


@_function
def new(f: Body, state: Integer, width: Integer, links: Integer) -> None:
    """Gives a handle, or zero if there is no memory."""
    handle = f.call("malloc", at.HEADER_BYTES)
    f.give_if(handle.equals(0), 0)
    state[at.CLOCK] += 1
    state[at.BYTES] += at.HEADER_BYTES
    fields = {at.WIDTH: width, at.LINKS: links, at.TABLE: handle + at.NO_ENTRY}
    fields |= {at.OLDER: state[at.NEWEST], at.BIRTH: state[at.CLOCK]}
    for offset in range(0, at.HEADER_BYTES, at.WORD):
        handle[offset] = fields.get(offset, 0)
    state[at.NEWEST] = handle
    f.give(handle)


@_function
def reserve(f: Body, state: Integer, handle: Integer, before: Integer, after: Integer) -> None:
    """Makes room for this many more rows at each end. Gives zero if there is no memory."""
    width, block, rows = handle[at.WIDTH], handle[at.BLOCK], handle[at.ROWS]
    f.give_if(after > (before.like(at.LONGEST * at.WORD).apply("sdiv", width) - handle[at.LENGTH]), 0)
    used = handle[at.LENGTH] * width
    wanted = used * 2 + (before + after) * width
    size = wanted.like(f.code.extremum("max", wanted.word, integer(_SMALLEST_BLOCK)))
    gap = used.like(f.code.select(before > 0, ((handle[at.LENGTH].apply("lshr", 1) + before) * width).word, integer(0)))

    def adopt(fresh: Integer) -> None:
        state[at.BYTES] += size
        with f.when(block > 0):
            state[at.BYTES] -= handle[at.END] - block
        handle[at.BLOCK], handle[at.ROWS], handle[at.END] = fresh, fresh + gap, fresh + size
        f.give(1)

    with f.when(f.code.both(rows.equals(block), gap.equals(0))):
        f.give_if((longer := f.call("realloc", block, size)).equals(0), 0)
        adopt(longer)
    f.give_if((fresh := f.call("malloc", size)).equals(0), 0)
    f.call("memmove", fresh + gap, rows, used)
    f.call("free", block)
    adopt(fresh)


@_function
def move(f: Body, target: Integer, source: Integer, size: Integer) -> None:
    f.call("memmove", target, source, size)


@_function
def index(f: Body, state: Integer, handle: Integer) -> None:
    """Closes up a dictionary's rows, and gives it a table with room for more. Gives zero if there is no memory."""
    width, rows, count = handle[at.WIDTH], handle[at.ROWS], handle[at.LENGTH] - handle[at.REMOVED]
    f.give_if(count > 2**29, 0)
    room, kept = f.variable(count.like(_SMALLEST_TABLE)), f.variable(count.like(0))
    with f.while_(lambda: room[0] < count * 3 + 4):
        room[0] *= 2
    mask, table = room[0] - 1, f.call("calloc", room[0], _ENTRY)
    f.give_if(table.equals(0), 0)
    _free_table(f, state, handle)
    state[at.BYTES] += mask * _ENTRY
    with f.counting(handle[at.LENGTH]) as position:
        row = rows + position * width
        with f.when((code := row[handle[at.LINKS] * at.WORD]) > 0):
            with f.when(kept[0] < position):
                f.call("memmove", rows + kept[0] * width, row, width)
            kept[0] += 1
            probe = f.variable(code.apply("lshr", 32) & mask)

            def entry() -> Word:
                return (table + probe[0] * _ENTRY).pointer()

            with f.while_(lambda: f.code.compare("ne", f.code.get("i32", entry()), integer(0, "i32"))):
                probe[0] = (probe[0] + 1) & mask
            f.code.set(entry(), f.code.cast("trunc", kept[0].word, "i32"))
    handle[at.TABLE], handle[at.MASK], handle[at.LENGTH], handle[at.REMOVED] = table, mask, count, 0
    handle[at.LEADING] = 0
    f.give(1)


@_function
def trim(f: Body, handle: Integer) -> None:
    """Drops the blank rows at a dictionary's end, and counts those at its start.

    No later key has been probed past the last row's entry in the table, so that can simply be freed.
    """

    def code_of(position: Integer) -> Integer:
        return (handle[at.ROWS] + position * handle[at.WIDTH])[handle[at.LINKS] * at.WORD]

    def entry() -> Word:
        return (handle[at.TABLE] + (probe[0] & handle[at.MASK]) * _ENTRY).pointer()

    with f.while_(lambda: handle[at.LENGTH] > 0):
        with f.when((code := code_of(handle[at.LENGTH] - 1)) > 0):
            with f.while_(lambda: code_of(handle[at.LEADING]) < 0):
                handle[at.LEADING] += 1
            f.give(0)
        probe, number = f.variable((code * -1).apply("lshr", 32)), f.code.cast("trunc", handle[at.LENGTH].word, "i32")
        with f.while_(lambda: f.code.compare("ne", f.code.get("i32", entry()), number)):
            probe[0] += 1
        f.code.set(entry(), integer(0, "i32"))
        handle[at.LENGTH], handle[at.REMOVED] = handle[at.LENGTH] - 1, handle[at.REMOVED] - 1
    handle[at.LEADING] = 0


def _free_table(f: Body, state: Integer, handle: Integer) -> None:
    with f.when(handle[at.MASK] > 0):
        state[at.BYTES] -= handle[at.MASK] * _ENTRY
        f.call("free", handle[at.TABLE])


@_function
def clear(f: Body, state: Integer, handle: Integer) -> None:
    _free_table(f, state, handle)
    with f.when((block := handle[at.BLOCK]) > 0):
        state[at.BYTES] -= handle[at.END] - block
        f.call("free", block)
    for offset in (at.ROWS, at.LENGTH, at.END, at.BLOCK, at.REMOVED, at.LEADING, at.MASK):
        handle[offset] = 0
    handle[at.TABLE] = handle + at.NO_ENTRY


@_function
def mark(f: Body, state: Integer, handle: Integer) -> None:
    """The marked containers whose rows are yet to be visited are chained by their marks."""
    f.give_if(handle.equals(0), 0)
    with f.when(handle[at.MARK].equals(0)):
        handle[at.MARK] = handle.like(f.code.extremum("max", state[at.MARKED].word, integer(_LAST_MARKED)))
        state[at.MARKED] = handle


@_function
def collect(f: Body, state: Integer, since: Integer) -> None:
    """Frees what was born after `since`, unless it can be reached from an older container or a marked one."""
    with f.each_container(state) as handle, f.when(f.code.either(handle[at.BIRTH] < since + 1, handle[at.BIRTH] < 2)):
        f.call(PREFIX + "mark", state, handle)
    with f.while_(lambda: state[at.MARKED] > _LAST_MARKED):
        state[at.MARKED] = (handle := state[at.MARKED])[at.MARK]
        with f.when(handle[at.LINKS] > 0), f.counting(handle[at.LENGTH]) as row, f.counting(handle[at.LINKS]) as link:
            f.call(PREFIX + "mark", state, (handle[at.ROWS] + row * handle[at.WIDTH])[link * at.WORD])
    link = f.variable(state + at.NEWEST)
    with f.each_container(state) as handle:
        is_marked = handle[at.MARK] > 0
        with f.when(is_marked):
            handle[at.MARK], link[0] = 0, handle + at.OLDER
        with f.when(f.code.negation(is_marked)):
            link[0][0] = handle[at.OLDER]
            state[at.BYTES] -= at.HEADER_BYTES
            f.call(PREFIX + "clear", state, handle)
            f.call("free", handle)


@_function
def release(f: Body, state: Integer) -> None:
    with f.each_container(state) as handle:
        f.call(PREFIX + "clear", state, handle)
        with f.when(handle[at.BIRTH] > 0):
            f.call("free", handle)
    state[at.NEWEST] = 0


@functools.cache
def text() -> str:
    definitions, declarations = [], dict[str, str]()
    for name, write in FUNCTIONS.items():
        body = Body()
        parameters = [body.code.register("i64") for _ in list(inspect.signature(write).parameters)[1:]]
        write(body, *(Integer(body.code, word) for word in parameters))
        head = f"i64 @{name}({', '.join(map(str, parameters))})"
        definitions.append(body.code.function(head, [*body.code.slots.values(), *body.code.lines, "  ret i64 0"]))
        declarations |= {key: line for key, line in body.code.globals.items() if key not in FUNCTIONS}
    return "\n".join([*definitions, *declarations.values()])
