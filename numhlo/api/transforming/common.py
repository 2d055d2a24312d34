"""What the transformations of functions have in common."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numhlo import thresholds
from numhlo.api.cache import Cache
from numhlo.api.compiled import Compiled
from numhlo.ir import Value, ops
from numhlo.program.backends.interface import Options
from numhlo.staging.context import current_staging
from numhlo.staging.values.objects import models


@functools.lru_cache(maxsize=thresholds.SHARED_CACHES)
def _shared_cache(code: object, transformation: object) -> Cache:
    """A weak reference would free nothing, as the guards in a cache hold the code."""
    return Cache()


def transformed(function: Any, original: Callable[..., object]) -> Compiled[..., Any]:
    """Compile a transformation of `original`. Transformations of the same code share their programs."""
    if not callable(original):
        raise TypeError(f"only a function can be transformed, not {type(original).__name__}")
    root: object = original
    while isinstance(root, Compiled) or hasattr(root, "__wrapped__"):
        root = root.__wrapped__
    code: Any = getattr(root, "__code__", type(root))
    cache = _shared_cache(code, function.__code__)
    functools.update_wrapper(function, original, assigned=("__module__", "__name__", "__qualname__"), updated=())
    device = original.options.device if isinstance(original, Compiled) else None
    return Compiled(function, Options(strict=True, device=device), cache if device is None else None)


models(transformed)(lambda function, original: function)


def current_status() -> list[Value]:
    """The error code and its detail, which the user's derivative rules may set."""
    staging = current_staging()
    return [staging.error.value, staging.error_detail.value]


def clean_status() -> list[Value]:
    return [current_staging().no_error, ops.as_index(0)]


def merge_status(status: Sequence[Value]) -> None:
    """Take on the error that a rule reported, unless an earlier one stands."""
    staging = current_staging()
    if status[0] is not staging.no_error and status[0] is not staging.error.value:
        ok = staging.ok()
        for slot, new in zip((staging.error, staging.error_detail), status, strict=True):
            slot.set(ops.select(ok, new, slot.value))
