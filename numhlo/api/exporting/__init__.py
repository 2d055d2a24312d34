"""`export` and `load`: a compiled function as a file of portable StableHLO."""

from __future__ import annotations

import os
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numhlo.api.compiled import Compiled, Method
from numhlo.errors import NumhloError
from numhlo.program.backends.interface import Options

if TYPE_CHECKING:
    from numhlo.api.exporting.loaded import Loaded

__all__ = ["ExportFileError", "export", "load"]


class ExportFileError(NumhloError):
    """A file given to `load` is damaged, is of a newer format, or was not written by `export`."""


def export(g: Callable[..., Any], path: str | os.PathLike[str], /, *args: object, **kwargs: object) -> None:
    """Save `g`, for arguments of these shapes and types, with the arrays that it captures. Nothing is run.

    Raises `TraceError` if any part of the call would need Python.
    """
    from numhlo.api.exporting import archive, capture  # on first use, since it loads XLA

    if not callable(g):
        raise TypeError(f"export needs a function, not {type(g).__name__}")
    path, options = os.fspath(path), Options()
    if isinstance(g, Method):
        options, g = g.func.options, types.MethodType(g.func.function, g.__self__)
    elif isinstance(g, Compiled):
        options, g = g.options, g.function
    archive.write(path, capture.capture(g, options, args, kwargs))


def load(path: str | os.PathLike[str], /) -> Loaded:
    """The function that `export` saved. Raises `ExportFileError` if the file is damaged, or is not such a file."""
    from numhlo.api.exporting import archive, loaded

    with archive.reading(path) as contents:
        return loaded.Loaded(contents)
