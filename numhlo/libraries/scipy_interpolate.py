"""`scipy.interpolate`: `interp1d`, `CubicSpline` and `RegularGridInterpolator`."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import scipy.interpolate
import scipy.linalg

from numhlo.libraries._calling import replaces
from numhlo.staging.arena.methods import leave_to_python
from numhlo.staging.values.objects import Reason, Unsupported
from numhlo.staging.values.outside import Outside
from numhlo.staging.values.stand_ins import StandIn
from numhlo.staging.values.structure import Staged
from numhlo.tracer.guards import EQUALS
from numhlo.tracer.terms import Term, applied


def _column(x: Any, rank: int) -> Any:
    """`x` with this many more axes at its end."""
    return x.reshape(x.shape + (1,) * rank)


def _placed(values: Any, points: int, axis: int) -> Any:
    """Move the leading axes, which are those of the points, to where the interpolated axis was."""
    return np.moveaxis(values, tuple(range(points)), tuple(range(axis, axis + points))) if axis else values


class Spline(StandIn):
    """The tag is the axis, and whether it extrapolates. `c` has the coefficients, from the highest power down."""

    FIELDS = ("x", "c")
    stands_for = scipy.interpolate.CubicSpline
    x: Any
    c: Any

    def derivative(self, nu: int = 1) -> Any:
        leave_to_python(nu < 0, "the order of a spline's derivative is negative")
        c = self.c
        for _ in (None,) * nu:
            c = c[:-1] * _column(np.arange(len(c) - 1, 0, -1), c.ndim - 1) if len(c) > 1 else c * 0
        return Spline(self.tag, self.x, c)

    def on_call(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
        x, c = np.asarray(x, float), self.derivative(nu).c
        piece = np.clip(np.searchsorted(self.x, x, "right") - 1, 0, len(self.x) - 2)
        offset, total = _column(np.asarray(x - self.x[piece]), c.ndim - 2), np.zeros(())
        for power in tuple(range(len(c))):
            total = total * offset + c[power][piece]
        if not (self.tag[1] if extrapolate is None else extrapolate):
            total = np.where(_column(np.asarray((x >= self.x[0]) & (x <= self.x[-1])), c.ndim - 2), total, np.nan)
        return _placed(np.asarray(total), x.ndim, self.tag[0])


def _end_condition(kind: Any, gaps: Any, slopes: Any, sign: int) -> Any:
    """The weights of the slopes at an end knot and at the next, and what they come to. The arrays begin at that end."""
    if kind == "not-a-knot":
        near, far = gaps[0], gaps[1]
        return far, near + far, ((3 * near + 2 * far) * far * slopes[0] + near * near * slopes[1]) / (near + far)
    order, value = (2, 0.0) if kind == "natural" else (1, 0.0) if kind == "clamped" else kind
    return (1.0, 0.0, value + 0 * slopes[0]) if order == 1 else (2.0, 1.0, 3 * slopes[0] - sign * value * gaps[0] / 2)


def _spline(x: Any, y: Any, first: Any, last: Any) -> Any:
    """The second derivative is continuous at each inner knot, which gives a tridiagonal system for the slopes."""
    gaps = np.diff(x)
    h = _column(gaps, y.ndim - 1)
    slopes, bands, sums = np.diff(y, axis=0) / h, np.zeros((3, len(x))), np.zeros_like(y)
    bands[0, 2:], bands[1, 1:-1], bands[2, :-2] = gaps[:-1], 2 * (gaps[:-1] + gaps[1:]), gaps[1:]
    sums[1:-1] = 3 * (h[1:] * slopes[:-1] + h[:-1] * slopes[1:])
    bands[1, 0], bands[0, 1], sums[0] = _end_condition(first, gaps, slopes, 1)
    bands[1, -1], bands[2, -2], sums[-1] = _end_condition(last, gaps[::-1], slopes[::-1], -1)
    at_knots = scipy.linalg.solve_banded((1, 1), bands, sums.reshape(len(x), -1), check_finite=False).reshape(y.shape)
    bend = (at_knots[:-1] + at_knots[1:] - 2 * slopes) / h
    return np.stack([bend / h, (slopes - at_knots[:-1]) / h - bend, at_knots[:-1], y[:-1]])


@replaces(scipy.interpolate.CubicSpline)
def _cubic_spline(x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None) -> Any:
    x, y, ends = np.array(x, float), np.asarray(y), (bc_type, bc_type) if isinstance(bc_type, str) else tuple(bc_type)
    is_known = all(
        end in ("not-a-knot", "natural", "clamped") if isinstance(end, str) else end[0] in (1, 2) for end in ends
    )
    if (
        not is_known
        or extrapolate == "periodic"
        or x.ndim != 1
        or len(x) < 4
        or y.dtype.kind == "c"
        or y.shape[axis] != len(x)
    ):
        return NotImplemented
    if not (np.isfinite(x).all() and np.isfinite(y).all() and np.all(np.diff(x) > 0)):
        raise ValueError("`x` must be strictly increasing, and `x` and `y` must be finite.")
    coefficients = _spline(x, np.moveaxis(y.astype(float), axis, 0), *ends)
    return Spline((axis % y.ndim, extrapolate is None or bool(extrapolate)), x, coefficients)


class Interpolation(StandIn):
    """The tag is the kind, the axis, and what happens outside: "raise", "fill" or "extrapolate"."""

    FIELDS = ("x", "rows", "below", "above")
    stands_for = scipy.interpolate.interp1d
    x: Any
    rows: Any
    below: Any
    above: Any

    def on_call(self, x: Any) -> Any:
        (kind, axis, outside), x, knots, rank = self.tag, np.asarray(x, float), self.x, self.rows.ndim - 1
        if outside == "raise" and np.any((x < knots[0]) | (x > knots[-1])):
            raise ValueError("A value in x_new is outside the interpolation range.")
        if kind == "cubic":
            leave_to_python(not np.all(np.diff(knots) > 0), "a cubic interpolation has two knots at one place")
            found = Spline((0, True), knots, _spline(knots, self.rows, "not-a-knot", "not-a-knot"))(x)  # type: ignore[operator]
        elif kind == "linear" and not rank and outside != "extrapolate":
            found = np.interp(x, knots, self.rows)
        elif kind == "linear":
            at = np.clip(np.searchsorted(knots, x), 1, len(knots) - 1)
            slope = (self.rows[at] - self.rows[at - 1]) / _column(np.asarray(knots[at] - knots[at - 1]), rank)
            found = slope * _column(np.asarray(x - knots[at - 1]), rank) + self.rows[at - 1]
        elif kind == "previous":
            found = self.rows[np.searchsorted(knots[1:], x, "right")]
        else:
            found = self.rows[np.searchsorted(knots[1:] / 2 + knots[:-1] / 2 if kind == "nearest" else knots[:-1], x)]
        if outside == "fill":
            found = np.where(_column(np.asarray(x < knots[0]), rank), self.below, found)
            found = np.where(_column(np.asarray(x > knots[-1]), rank), self.above, found)
        return _placed(np.asarray(found), x.ndim, axis)


def _outside(kind: Any, bounds_error: Any, fill_value: Any) -> Any:
    if isinstance(fill_value, str):
        return (
            "extrapolate"
            if fill_value == "extrapolate" and not bounds_error and kind in ("linear", "cubic", "nearest")
            else None
        )
    return "raise" if bounds_error is None or bounds_error else "fill"


@replaces(scipy.interpolate.interp1d)
def _interp1d(
    x: Any,
    y: Any,
    kind: Any = "linear",
    axis: int = -1,
    *,
    bounds_error: Any = None,
    fill_value: Any = np.nan,
    assume_sorted: Any = False,
) -> Any:
    x, y, outside = np.asarray(x), np.asarray(y), _outside(kind, bounds_error, fill_value)
    if kind not in ("linear", "cubic", "nearest", "previous", "next") or outside is None or x.ndim != 1:
        return NotImplemented
    if (
        y.shape[axis] != len(x)
        or len(x) < (4 if kind == "cubic" else 2)
        or any(each.dtype not in (np.float64, np.int64) for each in (x, y))
    ):
        return NotImplemented
    order = np.arange(len(x)) if assume_sorted else np.argsort(x, kind="stable")
    fills = (
        (np.nan, np.nan)
        if outside != "fill"
        else fill_value
        if isinstance(fill_value, tuple)
        else (fill_value, fill_value)
    )
    return Interpolation(
        (kind, axis % y.ndim, outside), x[order].astype(float), np.moveaxis(y, axis, 0)[order].astype(float), *fills
    )


class Grid(StandIn):
    """The tag is the method, and whether a point outside is an error."""

    FIELDS = ("grid", "values", "fill_value")
    stands_for = scipy.interpolate.RegularGridInterpolator
    grid: Any
    values: Any
    fill_value: Any

    def on_call(self, xi: Any) -> Any:
        count = len(self.grid)
        points = (
            np.stack(np.broadcast_arrays(*xi), -1)
            if isinstance(xi, tuple) and len(xi) > 1
            else np.asarray(xi[0] if isinstance(xi, tuple) else xi)
        )
        points = (points.reshape(-1, count) if points.ndim == 1 else points).astype(float)
        if points.shape[-1] != count:
            raise ValueError(f"The requested sample points xi have dimension {points.shape[-1]}, not {count}")
        cells, fractions, inside, rank = [], [], True, self.values.ndim - count
        for axis, knots in tuple(enumerate(self.grid)):
            x = points[..., axis]
            cells.append(at := np.clip(np.searchsorted(knots, x, "right") - 1, 0, len(knots) - 2))
            fractions.append((x - knots[at]) / (knots[at + 1] - knots[at]))
            inside = inside & (x >= knots[0]) & (x <= knots[-1])
        if self.tag[1] and not np.all(inside):
            raise ValueError("One of the requested xi is out of bounds")
        if self.tag[0] == "nearest":
            found = self.values[tuple(at + (fraction > 0.5) for at, fraction in zip(cells, fractions, strict=True))]
        else:
            found = 0
            for corner in tuple(itertools.product((0, 1), repeat=count)):
                weight = 1
                for side, fraction in zip(corner, fractions, strict=True):
                    weight = weight * (fraction if side else 1 - fraction)
                found = found + self.values[tuple(at + side for at, side in zip(cells, corner, strict=True))] * _column(
                    weight, rank
                )
        if self.fill_value is not None:
            found = np.where(_column(inside, rank), found, self.fill_value)
        return np.where(_column(np.isnan(points).any(-1), rank), np.nan, found)


@replaces(scipy.interpolate.RegularGridInterpolator)
def _regular_grid(
    points: Any, values: Any, method: Any = "linear", bounds_error: Any = True, fill_value: Any = np.nan
) -> Any:
    grid, values = tuple(np.asarray(x, float) for x in points), np.asarray(values)
    if method not in ("linear", "nearest") or values.dtype not in (np.float64, np.int64):
        return NotImplemented
    if tuple(x.shape for x in grid) != tuple((size,) for size in values.shape[: len(grid)]) or any(
        len(x) < 2 for x in grid
    ):
        return NotImplemented
    for knots in grid:
        leave_to_python(not np.all(np.diff(knots) > 0), "the points of a grid do not rise")
    return Grid((method, bool(bounds_error)), grid, np.asarray(values, float), fill_value)


def _tag_of(given: Any) -> Any:
    """None for one of the caller's interpolators that has no stand-in."""
    if isinstance(given, scipy.interpolate.PPoly):
        return (
            (given.axis, bool(given.extrapolate))
            if given.extrapolate != "periodic" and given.c.dtype == np.float64 and given.x[0] < given.x[-1]
            else None
        )
    if isinstance(given, scipy.interpolate.interp1d):
        outside = _outside(given._kind, given.bounds_error, given.fill_value)
        is_known = (
            given._kind in ("linear", "nearest", "previous", "next")
            and given.y.dtype == np.float64
            and len(given.x) > 1
        )
        return (given._kind, given.axis, outside) if is_known and outside else None
    is_known = (
        given.method in ("linear", "nearest") and given.values.dtype == np.float64 and min(map(len, given.grid)) > 1
    )
    return (given.method, bool(given.bounds_error)) if is_known else None


def _parts_of(given: Any) -> tuple[Any, ...]:
    if isinstance(given, scipy.interpolate.PPoly):
        return given.x, given.c
    if not isinstance(given, scipy.interpolate.interp1d):
        return given.grid, given.values, given.fill_value
    fill = np.nan if isinstance(given.fill_value, str) else given.fill_value
    return (
        np.asarray(given.x, float),
        np.moveaxis(given.y, given.axis, 0),
        *(fill if isinstance(fill, tuple) else (fill, fill)),
    )


def _import(outside: Outside, term: Term, example: Any) -> Staged:
    outside.guards.require(applied(_tag_of, term), EQUALS, tag := _tag_of(example))
    if tag is None:
        return Unsupported(
            Reason(f"`{outside.label(term)}` is an interpolator of a kind that cannot be compiled.", term)
        )
    parts: Any = outside.read(applied(_parts_of, term), _parts_of(example), outside.label(term))
    return _STAND_INS[type(example)](tag, *parts)


_STAND_INS: dict[type, type[StandIn]] = {cls.stands_for: cls for cls in (Spline, Interpolation, Grid)}
_STAND_INS |= dict.fromkeys(
    (scipy.interpolate.PPoly, scipy.interpolate.PchipInterpolator, scipy.interpolate.CubicHermiteSpline), Spline
)
Outside.importers.update(dict.fromkeys(_STAND_INS, _import))
