"""Moves code into a function of its own, whose chunks the pool's threads run."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from numhlo.native import pool
from numhlo.native.code import Code
from numhlo.native.indices import Word, integer
from numhlo.native.outlining import outlined

_REGISTER = re.compile(r"%v\d+")
MOST_CHUNKS = 256


class Chunk(NamedTuple):
    number: Word
    start: Word
    stop: Word
    is_on_caller: Word


@contextmanager
def shared_out(
    code: Code, ends: tuple[Word, Word], size: Word, since: int, while_idle: Callable[[], None] = lambda: None
) -> Iterator[Chunk]:
    """The block is the code for one chunk of a range. It owns the slots that were made after the serial `since`."""
    start, stop = ends
    length = code.extremum("max", code.arithmetic("sub", stop, start), integer(0))
    count = code.binary("udiv", code.binary("add", length, code.binary("sub", size, integer(1))), size)
    number, is_on_caller, idle, busy = code.register("i64"), code.register("i1"), code.label(), code.label()
    code.is_in_task = True
    with code.aside() as lines:
        code.branch(code.compare("eq", number, integer(pool.IDLE)), idle, busy)
        code.start(idle)
        with code.scope():
            while_idle()
        code.do("ret void")
        code.start(busy)
        first = code.binary("add nsw", start, code.binary("mul nsw", number, size))
        last = code.call("i64", "llvm.smin.i64", code.binary("add nsw", first, size), stop, is_pure=True)
        yield Chunk(number, first, last, is_on_caller)
        code.do("ret void")
    code.is_in_task = False
    used = dict.fromkeys(name for line in lines for name in _REGISTER.findall(line))
    lines = [*(code.slots.pop(word) for word in list(code.slots) if word.serial > since and word.text in used), *lines]
    defined = {line.split()[0] for line in lines} | {number.text, is_on_caller.text}
    taken = [Word(code.types[name], name) for name in used if name not in defined]
    context, name = code.slot(f"[{len(taken)} x i64]"), f"task{code.serial()}"
    opening = []
    for position, word in enumerate(taken):
        code.set(code.beyond(context, 8 * position), word)
        opening.append(f"  %field{position} = getelementptr i64, ptr %context, i64 {position}")
        opening.append(f"  {word.text} = load {word.type}, ptr %field{position}")
    code.globals[name] = code.function(
        f"internal void @{name}(ptr %context, {number}, {is_on_caller})", outlined(code, opening + lines)
    )
    code.call("void", pool.ENTRY, Word("ptr", f"@{name}"), context, count)
