"""The exceptions and warnings that numhlo raises, and the source locations they point at."""

import itertools
import linecache
import os
import re
import sys
import warnings
from collections.abc import Sequence
from types import TracebackType
from typing import NamedTuple

_PACKAGE = os.path.dirname(__file__) + os.sep
_LONGEST_EXCERPT = 160


class Location(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def excerpt(self) -> str:
        heading = f'  File "{self.file}", line {self.line}, in {self.function}'
        text = linecache.getline(self.file, self.line).strip()
        text = text if len(text) <= _LONGEST_EXCERPT else text[: _LONGEST_EXCERPT - 3] + "..."
        return f"{heading}\n    {text}" if text else heading

    def traceback(self, inner: TracebackType | None = None) -> TracebackType | None:
        """A traceback that shows this line and then `inner`, for errors that a compiled program reports."""
        code = compile("raise Exception", self.file, "exec")
        # One entry of CPython's location table: eight code units on the first line, with no columns.
        code = code.replace(co_name=self.function, co_firstlineno=max(self.line, 1), co_linetable=b"\xef\x00")
        try:
            exec(code, {})
        except Exception as error:
            # A local for the entry would be in a cycle, through the frame that it shows.
            return _leading_to(inner, error.__traceback__ and error.__traceback__.tb_next)
        return None


class DerivedLocation(Location):
    """A line, as the origin of operations that compute its derivative. It equals the line's own `Location`."""

    __slots__ = ()


UNKNOWN_LOCATION = Location("<unknown>", 0, "<unknown>")


def listed(names: Sequence[str], most: int) -> str:
    """The first few names, for a message."""
    shown = ", ".join(f"`{name}`" for name in names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def is_own_file(file: str) -> bool:
    return file.startswith((_PACKAGE, "<numhlo "))


def _leading_to(inner: TracebackType | None, entry: TracebackType | None) -> TracebackType | None:
    return entry and TracebackType(inner, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)


def users_frames(frames: TracebackType | None) -> TracebackType | None:
    """A traceback without the frames of numhlo itself."""
    entries = []
    while frames is not None:
        entries.append(frames)
        frames = frames.tb_next
    for entry in reversed(entries):
        if not is_own_file(entry.tb_frame.f_code.co_filename):
            frames = _leading_to(frames, entry)
    return frames


def warn_at_call(warning: Warning) -> None:
    """Warn from the line that called into numhlo."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and is_own_file(frame.f_code.co_filename):
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)


class NumhloError(Exception):
    """Base of numhlo's errors. It derives from `Exception` alone, so `except ValueError` never hides one."""


class TraceError(NumhloError):
    """Some code cannot be compiled. Nothing has run or changed when this is raised."""

    def __init__(self, cause: str, remedy: str = "", stack: tuple[Location, ...] = ()) -> None:
        super().__init__(cause, remedy, stack)
        self.cause = cause
        self.remedy = remedy or "Move this part out of the compiled function, or write it with supported operations."
        self.stack = stack
        self.is_final = False  # No other form of a container would help.
        self.internal: BaseException | None = None  # our own exception behind it, for those who debug numhlo

    def users_lines(self) -> list[Location]:
        """The stack without repeats and, unless that leaves nothing, without numhlo's own lines."""
        lines = [location for location, _ in itertools.groupby(self.stack)]
        return [location for location in lines if not is_own_file(location.file)] or lines

    def __str__(self) -> str:
        lines, cause, remedy = self.users_lines(), self.cause, self.remedy
        package = _installed_package(lines[-1].file) if lines else None
        if package and (outside := [line for line in lines if _installed_package(line.file) != package]):
            cause = f"This use of {package} cannot be compiled. Inside it: {cause}"
            remedy = f"Use {package} outside the compiled function, and pass in the arrays that its objects hold."
            lines = [*outside[-3:], lines[-1]]
        return "\n".join([cause, *(location.excerpt() for location in lines[-4:]), remedy])


def _installed_package(file: str) -> str | None:
    found = re.search(r"(?:site|dist)-packages[/\\](\w+)", file)
    return found[1] if found else None


class DonatedArrayError(NumhloError):
    """An `Array` was used after `donate=` gave its buffer away, or could not be donated."""


class FallbackWarning(UserWarning):
    """Part of a compiled function runs in plain Python."""


class RecompilationWarning(UserWarning):
    """A function keeps being compiled again, for one cause."""
