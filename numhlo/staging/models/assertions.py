"""Assertions of `numpy.testing` that programs use. That module is slow to import, so they are known by name."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.staging.control.branches import branch, split
from numhlo.staging.language import calls, operations, text
from numhlo.staging.values.objects import raised, run_now
from numhlo.staging.values.structure import Staged
from numhlo.tracer.state import refusal


def model_of(function: Any) -> Callable[..., None] | None:
    is_numpys = getattr(function, "__module__", None) == "numpy.testing._private.utils"
    if is_numpys and function.__name__ in ("assert_allclose", "assert_array_equal"):
        return functools.partial(_check, function)
    return None


def _check(function: Any, /, *args: Any, **kwargs: Any) -> None:
    given = run_now(inspect.signature(function).bind, *args, **kwargs)
    given.apply_defaults()
    options = given.arguments
    if options["strict"] is not False:
        raise refusal(f"`{function.__name__}` with `strict=` cannot be compiled.")

    def agree(a: Any, b: Any) -> Staged:
        if a.ndim and b.ndim and a.unpadded().shape != b.unpadded().shape:
            return False
        if "rtol" in options:
            return calls.call(np.allclose, *given.args[:2], options["rtol"], options["atol"], options["equal_nan"])
        return operations.truth(calls.call(np.all, (a == b) | ((a != a) & (b != b))))

    def fail() -> None:
        raise raised(AssertionError, text.formatted(_complaint, function, *given.args))

    branch(split(agree, *(calls.call(np.asarray, x) for x in given.args[:2])), lambda: None, fail)


def _complaint(function: Any, *args: Staged) -> str:
    try:
        function(*args)
    except AssertionError as error:
        return str(error)
    return "The arrays differ."
