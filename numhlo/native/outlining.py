"""Moves the loops over arrays out of a long function, as LLVM's time grows with the square of a function's length.

Equal loops, such as those of the layers of a network, become one function.
"""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from numhlo import thresholds
from numhlo.native.code import LOOP_END, LOOP_START, Code

_NAME = re.compile(r"%v\d+|(?<=%)b\d+|^b\d+(?=:)", re.MULTILINE)
_DEFINED = re.compile(r"^  (%v\d+) =|^(b\d+):", re.MULTILINE)
_TAG = re.compile(r'"buffer (\d+)", !\{!"numhlo"\}')
_SCALAR_SLOT = re.compile(r"  %v\d+ = alloca [^\[]")


class _Loop(NamedTuple):
    start: int
    stop: int
    trips: int  # with those of the longest loop inside


def _outermost_loops(lines: Sequence[str]) -> Iterator[_Loop]:
    open_loops: list[tuple[int, int]] = []
    for at, line in enumerate(lines):
        if line.startswith(LOOP_START):
            open_loops.append((at, 1))
        elif line == LOOP_END:
            start, inner_trips = open_loops.pop()
            trips = int(lines[start].removeprefix(LOOP_START)) * inner_trips
            if open_loops:
                open_loops[-1] = open_loops[-1][0], max(open_loops[-1][1], trips)
            else:
                yield _Loop(start, at + 1, trips)


def _renumbered(text: str) -> str:
    """Names and tags count from zero, so that equal loops have equal text. A tag means nothing to the caller's."""
    names: dict[str, int] = {}
    tags: dict[str, int] = {}
    text = _NAME.sub(lambda x: x[0].rstrip("0123456789") + str(names.setdefault(x[0], len(names))), text)
    return _TAG.sub(lambda x: f'"buffer {tags.setdefault(x[1], len(tags))}", !{{!"loop"}}', text)


def outlined(code: Code, lines: Sequence[str]) -> list[str]:
    """The lines of a function, with calls for its loops if it is long. Short loops stay, as a call costs more."""
    if (blocks := sum(line.endswith(":") for line in lines)) <= thresholds.NATIVE_OUTLINED_BLOCKS:
        return [*lines]
    mentions = Counter(_NAME.findall("\n".join(lines)))
    slots = {line.split()[0]: at for at, line in enumerate(lines) if _SCALAR_SLOT.match(line)}
    left = [*lines]
    for start, stop, trips in _outermost_loops(lines):
        text = "\n".join(lines[start:stop])
        own = Counter(_NAME.findall(text))
        defined = {register or label for register, label in _DEFINED.findall(text)}
        labels = [name for name in own if name.startswith("b")]
        is_closed = defined.issuperset(labels) and all(own[name] == mentions[name] for name in defined)
        if trips * blocks < thresholds.NATIVE_OUTLINED_TRIPS or not is_closed or "\n  ret " in text:
            continue
        private = [name for name in own if name in slots and own[name] + 1 == mentions[name]]
        outside = [name for name in own if name not in defined and name not in private]
        # Nothing else points into a slot, and LLVM must know that to keep a running sum in a register.
        taken = ", ".join(f"{code.types[name]}{' noalias' * (name in slots)} {name}" for name in outside)
        body = [*(lines[slots[name]] for name in private), text, "  ret void"]
        definition = _renumbered(code.function(f"hidden void @({taken}) noinline", body))
        name = f"loop.{hashlib.sha256(definition.encode()).hexdigest()[:24]}"
        code.globals[name] = definition.replace("@(", f"@{name}(", 1)
        left[start:stop] = [f"  call void @{name}({taken})", *[""] * (stop - start - 1)]
        for slot in private:
            left[slots[slot]] = ""
    return [*filter(None, left)]
