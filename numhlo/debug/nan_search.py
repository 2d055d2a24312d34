"""`nans`: a call that leaves a new NaN is put back, and runs again as a program that tracks where each came from."""

from __future__ import annotations

import sys
import warnings
from typing import Any

import numpy as np

from numhlo import passes
from numhlo.api.cache import Declined
from numhlo.api.compiled import Compiled
from numhlo.api.handover import ForJax
from numhlo.api.transforming.pullbacks import ReverseGraph
from numhlo.debug.nan_origins import Origins, Site
from numhlo.debug.plain_run import in_numpy, relative, run_program, silenced
from numhlo.debug.snapshots import Snapshot
from numhlo.errors import DerivedLocation, Location, NumhloError, is_own_file, warn_at_call
from numhlo.ir import dtypes, ops
from numhlo.passes import partitioning
from numhlo.program.program import Program
from numhlo.program.tracing import Traced, definition_of
from numhlo.staging.source import is_library
from numhlo.tracer.values import TracedScalar
from numhlo.transforms.editing import new_variable

_REMEDIES = {
    False: "Keep its operands inside the function's domain, as with `np.maximum(x, tiny)` or `np.clip`.",
    True: "The derivative is not finite there. Move the operand off that point, as in `np.sqrt(x + tiny)`, or give "
    "the function a rule with `custom_jvp`.",
}


class NanError(NumhloError, FloatingPointError):
    """A call returned or stored a NaN. `location` is the line that made it, if that was found."""

    def __init__(self, message: str, location: Location | None = None) -> None:
        super().__init__(message)
        self.location = location


class _Tracking(Compiled[..., Any]):
    """Returns the call's result, the key of its first NaN, and the `Origins` that read the key."""

    def _program_of(self, traced: Traced) -> Program:
        origins = Origins()
        with traced.staging:
            key = new_variable(ops.as_index(0))
        traced.result = traced.result, TracedScalar(key, int), origins
        program = super()._program_of(traced)
        graph = traced.staging.graph
        tracked = origins.tracked(graph, graph.results.index(key))
        program.graph = passes.simplify(partitioning.check_constraints(tracked, program.device.mesh))
        return program

    def warn_if_recompiling(self) -> None:
        """The function itself has."""


def run(compiled: Compiled[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    function = compiled.function
    before = Snapshot(function, args, kwargs)
    try:
        result = run_program(compiled, args, kwargs)
    except Declined as declined:
        if compiled.options.strict or isinstance(declined, ForJax):
            raise
        reason = declined.reason
    else:
        after = Snapshot(function, args, kwargs, _without_residuals(result))
        if place := _new_nan(before, after):
            try:
                with silenced():
                    sites = _search(compiled, args, kwargs, before)
            finally:
                after.restore()
            _report(compiled, before, place, *sites)
        return result
    compiled.fall_back(reason)  # to count and to warn; what cannot be compiled cannot safely run twice
    result, site = _watched(function, args, kwargs)
    if place := _new_nan(before, Snapshot(function, args, kwargs, result)):
        _report(compiled, before, place, site, None)
    return result


def _without_residuals(result: Any) -> Any:
    """What `vjp` saves for its pullback may hold NaNs that never reach a gradient."""
    match result:
        case (value, aux, (ReverseGraph(), *_)):
            return value, aux
    return result


def _search(
    compiled: Compiled[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], before: Snapshot
) -> tuple[Site | None, Site | None]:
    before.restore()
    _, key, origins = run_program(relative(compiled, _Tracking), args, kwargs)
    nan, infinity = origins.read(key)
    if (nan and nan.location) or not compiled.has_plain_form or any(map(_count_nans, before.places.values())):
        return nan, infinity
    before.restore()  # arithmetic on the call's Python numbers is no part of the program
    with in_numpy():
        return _watched(compiled.function, args, kwargs)[1] or nan, None


def _count_nans(value: Any) -> int:
    is_number = isinstance(value, (float, complex, np.ndarray, np.generic))
    return int(np.isnan(value).sum()) if is_number and dtypes.is_inexact(np.asarray(value).dtype) else 0


def _new_nan(before: Snapshot, after: Snapshot) -> str | None:
    """The first place that has more NaNs than it had."""
    grown = (place for place, x in after.places.items() if _count_nans(x) > _count_nans(before.places.get(place)))
    return next(grown, None)


def _watched(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Site | None]:
    """Run the plain function. NumPy's warnings tell where it first makes a NaN."""
    sites, show = [], warnings.showwarning

    def note(message: Any, *details: Any) -> None:
        if "invalid value" not in str(message):
            return show(message, *details)
        frame: Any = sys._getframe(1)
        while is_library(frame.f_globals.get("__name__")) or is_own_file(frame.f_code.co_filename):
            frame = frame.f_back
        location = Location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
        sites.append(Site(str(message).rpartition(" ")[2], location))

    with warnings.catch_warnings(), np.errstate(invalid="warn"):
        warnings.filterwarnings("always", "invalid value", RuntimeWarning)
        warnings.showwarning = note  # type: ignore[assignment]
        return function(*args, **kwargs), next(iter(sites), None)


def _maker(site: Site) -> str:
    if isinstance(site.location, DerivedLocation):
        return "the derivative of this line"
    return f"`{site.name}` on this line" if site.name else "this line"


def _report(
    compiled: Compiled[..., Any], before: Snapshot, place: str, nan: Site | None, infinity: Site | None
) -> None:
    """Raise, unless the call only passed on a NaN that it was given."""
    given = [name for name, value in before.places.items() if _count_nans(value)]
    if nan is None or nan.location is None:
        if given:
            source = nan.name if nan else given[0]
            message = f"`{compiled.name}` made no NaN, but `{source}` held one before the call, and `{place}` now does."
            return warn_at_call(RuntimeWarning(message))
        source = f", `{nan.name}`" if nan else ""
        lines = [f"`{place}` holds a NaN that comes from Python's own numbers or from a constant{source}, in:"]
        raise NanError("\n".join(lines + [location.excerpt() for location in definition_of(compiled.function)]))
    lines = [f"`{compiled.name}` left a NaN in `{place}`. It was first made by {_maker(nan)}:", nan.location.excerpt()]
    if infinity and infinity.location is None:
        lines.append(f"It was made from an infinity in `{infinity.name}`.")
    elif infinity and infinity.location:
        lines += [f"It was made from an infinity, which came from {_maker(infinity)}:", infinity.location.excerpt()]
    lines.append(_REMEDIES[isinstance((infinity or nan).location, DerivedLocation)])
    raise NanError("\n".join(lines), nan.location).with_traceback(nan.location.traceback())
