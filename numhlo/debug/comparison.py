"""`compare`: runs a call as a program, puts everything back, runs it as plain NumPy, and compares what is left."""

from __future__ import annotations

import reprlib
from typing import Any

import ml_dtypes
import numpy as np

from numhlo.api.compiled import Compiled
from numhlo.debug.plain_run import in_numpy, run_program, silenced
from numhlo.debug.snapshots import Outline, Snapshot
from numhlo.errors import NumhloError
from numhlo.ir import dtypes
from numhlo.program.launcher import ProgramError
from numhlo.program.tracing import definition_of

_REMEDY = (
    "If rounding explains it, pass `compare` a larger `rtol` or `atol`. Otherwise compile smaller parts of the "
    "function to find the line; a difference that the contract does not allow is a fault of numhlo."
)


class MismatchError(NumhloError):
    """A compiled call and the plain one differ. `place` names where; `compiled` and `plain` are the values there."""

    def __init__(self, message: str, place: str = "", compiled: Any = None, plain: Any = None) -> None:
        super().__init__(message)
        self.place, self.compiled, self.plain = place, compiled, plain


def run(
    compiled: Compiled[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    rtol: float | None = None,
    atol: float | None = None,
) -> Any:
    if not compiled.has_plain_form:
        return run_program(compiled, args, kwargs)
    function, result, failure = compiled.function, None, None
    before = Snapshot(function, args, kwargs)
    try:
        result = run_program(compiled, args, kwargs)
    except ProgramError as error:
        # Unless it is an interrupt, or Python would have gone on, the plain function must raise the same.
        if error.site.beyond_program or not isinstance(error.exception, Exception):
            raise
        failure = error
    ours = Snapshot(function, args, kwargs, _raising(failure.exception) if failure else result)
    try:
        before.restore()
        theirs = Snapshot(function, args, kwargs, _plain_outcome(function, args, kwargs))
    finally:
        ours.restore()
    for place, got in ours.places.items():
        want = theirs.places.get(place, got)
        if difference := _difference(place, got, want, rtol, atol):
            heading = f"`{compiled.name}` differs from plain NumPy on call {compiled.cache.calls}: {difference}"
            lines = [heading, *(location.excerpt() for location in definition_of(function)), _REMEDY]
            raise MismatchError("\n".join(lines), place, got, want)
    if failure:
        raise failure
    return result


def _raising(exception: BaseException) -> str:
    return _Raising(f"an exception of type {type(exception).__name__}")


class _Raising(str):
    """In place of a result."""


def _plain_outcome(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        with in_numpy(), silenced():
            return function(*args, **kwargs)
    except Exception as error:
        return _raising(error)


def _described(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype}{list(value.shape)}"
    if isinstance(value, (Outline, _Raising)):
        return value.text[:200] if isinstance(value, Outline) else value
    return repr(value) if isinstance(value, np.generic) else reprlib.repr(value)


def _difference(place: str, got: Any, want: Any, rtol: float | None, atol: float | None) -> str:
    is_numeric = isinstance(want, (np.ndarray, np.number, np.bool_, dtypes.BFLOAT16.type, float, complex))
    if got is want:
        return ""
    if type(got) is type(want) and is_numeric:
        ours, theirs = np.asarray(got), np.asarray(want)
        if ours.shape == theirs.shape and dtypes.native(ours.dtype) == dtypes.native(theirs.dtype):
            return _in_elements(place, ours, theirs, rtol, atol)
    elif type(got) is type(want) and got == want:
        return ""
    if _described(got) == _described(want):
        return f"`{place}`, {_described(got)}, is left in another state."
    return f"`{place}` is {_described(got)} when compiled, but {_described(want)} in NumPy."


def _in_elements(place: str, got: np.ndarray, want: np.ndarray, rtol: float | None, atol: float | None) -> str:
    if not dtypes.is_supported(dtypes.native(want.dtype)):
        return "" if got.tobytes() == want.tobytes() else f"`{place}` has other contents."
    if dtypes.is_inexact(want.dtype):
        limits, wide = ml_dtypes.finfo(dtypes.native(want.dtype)), np.result_type(want.dtype, np.float64)
        rtol = float(limits.eps) ** 0.5 if rtol is None else rtol
        ours, theirs = got.astype(wide), want.astype(wide)
        with np.errstate(all="ignore"):
            if atol is None:  # an element near zero may be what is left of a cancellation
                atol = rtol * np.abs(theirs[np.isfinite(theirs)]).max(initial=0) + float(limits.tiny)
            differs = ~np.isclose(ours, theirs, rtol, atol, equal_nan=True)
    else:
        differs = got != want
    if not differs.any():
        return ""
    index = np.unravel_index(differs.argmax(), differs.shape)
    if not want.ndim:
        return f"`{place}` is {got[index]} when compiled, but {want[index]} in NumPy."
    return (
        f"`{place}[{', '.join(map(str, index))}]` is {got[index]} when compiled, but {want[index]} in NumPy. "
        f"That is the first of {differs.sum():,} differences in its {differs.size:,} elements."
    )
