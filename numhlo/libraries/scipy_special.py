"""Special functions that build on `scipy.special`'s others: the incomplete beta function, inverses and Bessel's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special as sc

from numhlo.api.transforming.equations import change_of, derivative_order
from numhlo.libraries._calling import as_one_step, at_compile_time, constant_call, frozen, replaces
from numhlo.staging.arena.methods import leave_to_python, run
from numhlo.staging.context import current_staging
from numhlo.staging.values.objects import own_model
from numhlo.staging.values.stand_ins import INTERCEPTORS
from numhlo.tracer.values import Tracer


def _are_doubles(*values: Any) -> bool:
    return all(np.asarray(x).dtype in (np.float64, np.int64) for x in values)


def _beta_fraction(a: Any, b: Any, x: Any) -> Any:
    """The continued fraction of section 8.17(v) of the Digital Library of Mathematical Functions, from its far end."""
    longest = frozen(np.sqrt(np.max(np.maximum(a, b), initial=1)))
    leave_to_python(longest > 3000, "compiled `betainc` needs parameters below 9e6")
    tail = np.ones_like(x)
    for m in range(int(np.minimum(40 + 4 * longest, 13000)), 0, -1):
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        tail = np.asarray(1 + m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m)) / (1 + odd / tail))
    return 1 / (1 - (a + b) * x / (a + 1) / tail)


def incomplete_beta(a: Any, b: Any, x: Any, rest: Any) -> tuple[Any, Any]:
    """The regularised lower and upper parts. `rest` is `1 - x`, which the caller may know more exactly."""
    a, b, x, rest = np.broadcast_arrays(*(np.asarray(each, float) for each in (a, b, x, rest)))
    is_valid = (a > 0) & (b > 0) & (x >= 0) & (rest >= 0) & np.isfinite(a + b)
    inside = is_valid & (x > 0) & (rest > 0)
    is_low = x < (a + 1) / (a + b + 2)
    p, q = np.where(inside, np.where(is_low, a, b), 1), np.where(inside, np.where(is_low, b, a), 1)
    near, far = np.where(inside, np.where(is_low, x, rest), 0.25), np.where(inside, np.where(is_low, rest, x), 0.75)
    logarithm = p * np.log(near) + q * np.where(near < 0.5, np.log1p(-near), np.log(far)) - sc.betaln(p, q)
    part = np.where(is_valid, np.where(inside, np.exp(logarithm) / p * _beta_fraction(p, q, near), 0), np.nan)
    return np.where(is_low, part, 1 - part)[()], np.where(is_low, 1 - part, part)[()]


def _require_proper(a: Any, b: Any) -> None:
    leave_to_python(np.any((a == 0) | (b == 0) | np.isinf(a + b)), "`betainc` has a parameter of zero or infinity")


@replaces(sc.betainc)
def _betainc(a: Any, b: Any, x: Any, /) -> Any:
    if not _are_doubles(a, b, x):
        return NotImplemented
    _require_proper(np.asarray(a), np.asarray(b))
    return incomplete_beta(a, b, x, 1 - np.asarray(x))[0]


@replaces(sc.betaincc)
def _betaincc(a: Any, b: Any, x: Any, /) -> Any:
    if not _are_doubles(a, b, x):
        return NotImplemented
    _require_proper(np.asarray(a), np.asarray(b))
    return incomplete_beta(a, b, x, 1 - np.asarray(x))[1]


@replaces(sc.stdtr)
def student(df: Any, t: Any, /) -> Any:
    if not _are_doubles(df, t):
        return NotImplemented
    df, t = np.asarray(df, float), np.asarray(t, float)
    square = np.where(np.abs(t) < 1e-9, 1, t * t)
    tail = incomplete_beta(df / 2, 0.5, df / (df + square), 1 / (1 + df / square))[0] / 2
    central = 0.5 + t * np.exp(-sc.betaln(df / 2, 0.5)) / np.sqrt(df)  # This keeps the slope at zero.
    found = np.where(np.abs(t) < 1e-9, central, np.where(t < 0, tail, 1 - tail))
    return np.where(df == np.inf, sc.ndtr(t), found)[()]


def inverted(value: Any, forward: Callable[[Any], Any], target: Any, slope: Callable[[Any], Any]) -> Any:
    """`value`, at which `forward` gives `target`, with the derivatives that follow from that."""
    for _ in (None,) * derivative_order():
        rate = frozen(slope(frozen(value)))
        value = value - np.where(np.isfinite(rate) & (rate != 0), change_of(forward(value) - target) / rate, 0)[()]
    return value


def _gamma_density(a: Any, x: Any) -> Any:
    return np.exp(sc.xlogy(a - 1, x) - x - sc.gammaln(a))


@replaces(sc.gammaincinv)
def _gammaincinv(a: Any, y: Any, /) -> Any:
    return inverted(constant_call(sc.gammaincinv, a, y), lambda x: sc.gammainc(a, x), y, lambda x: _gamma_density(a, x))


@replaces(sc.gammainccinv)
def _gammainccinv(a: Any, y: Any, /) -> Any:
    return inverted(
        constant_call(sc.gammainccinv, a, y), lambda x: sc.gammaincc(a, x), y, lambda x: -_gamma_density(a, x)
    )


def _beta_density(a: Any, b: Any, x: Any) -> Any:
    return np.exp(sc.xlogy(a - 1, x) + sc.xlog1py(b - 1, -x) - sc.betaln(a, b))


@replaces(sc.betaincinv)
def _betaincinv(a: Any, b: Any, y: Any, /) -> Any:
    value = constant_call(sc.betaincinv, a, b, y)
    return inverted(value, lambda x: incomplete_beta(a, b, x, 1 - x)[0], y, lambda x: _beta_density(a, b, x))


@replaces(sc.betainccinv)
def _betainccinv(a: Any, b: Any, y: Any, /) -> Any:
    value = constant_call(sc.betainccinv, a, b, y)
    return inverted(value, lambda x: incomplete_beta(a, b, x, 1 - x)[1], y, lambda x: -_beta_density(a, b, x))


def student_log_density(df: Any, t: Any) -> Any:
    finite = -sc.betaln(df / 2, 0.5) - np.log(df) / 2 - (df + 1) / 2 * np.log1p(t * t / df)
    return np.where(df == np.inf, -t * t / 2 - np.log(2 * np.pi) / 2, finite)


@replaces(sc.stdtrit)
def _stdtrit(df: Any, p: Any, /) -> Any:
    return inverted(
        constant_call(sc.stdtrit, df, p), lambda t: student(df, t), p, lambda t: np.exp(student_log_density(df, t))
    )


def _bessel(function: Any, recurrence: Any, order: Any, x: Any, depth: int) -> Any:
    """Its Taylor polynomial around the present `x`, whose coefficients SciPy gives.

    A derivative is a mean of the neighbouring orders, plus `drift` times the function.
    """
    below, above, drift = recurrence
    values = [constant_call(function, order + k, x) for k in tuple(range(-depth, depth + 1))]
    total, term, pull = values[depth], 1.0, drift * (np.sign(frozen(x)) if drift < 0 else 1)
    for power in tuple(range(1, depth + 1)):
        values = [
            (below * a + above * c) / 2 + pull * b for a, b, c in zip(values, values[1:], values[2:], strict=False)
        ]
        term = term * change_of(x) / power
        total = total + values[depth - power] * term
    return total


_BESSEL = {
    "jv": (1, -1, 0),
    "yv": (1, -1, 0),
    "iv": (1, 1, 0),
    "kv": (-1, -1, 0),
    "ive": (1, 1, -1),
    "kve": (-1, -1, 1),
}


def _of_any_order(name: str, order: Any, x: Any, /) -> Any:
    if np.asarray(x).dtype.kind == "c":
        return NotImplemented
    value = _bessel(getattr(sc, name), _recurrence(name), order, x, derivative_order())
    return value + _barred(order, name) if derivative_order() else value


_recurrence = at_compile_time(_BESSEL.__getitem__)


@own_model
def _barred(order: Any, name: str) -> Any:
    """Zero, from a call that stops a derivative by the order with an error."""
    if not isinstance(order, Tracer) or getattr(order, "host", None) or order.dtype.kind != "f":
        return 0
    return as_one_step(f"scipy.special.{name}", np.zeros_like, (order,), {})


for _name in _BESSEL:
    INTERCEPTORS[getattr(sc, _name)] = lambda *args, name=_name, **options: (
        run(_of_any_order, name, *args) if len(args) == 2 and not options else NotImplemented
    )
for _name, _general, _order in (
    ("y0", "yv", 0),
    ("y1", "yv", 1),
    ("k0", "kv", 0),
    ("k1", "kv", 1),
    ("k0e", "kve", 0),
    ("k1e", "kve", 1),
):
    INTERCEPTORS[getattr(sc, _name)] = lambda *args, name=_general, order=_order, **options: (
        run(_of_any_order, name, order, *args)
        if len(args) == 1 and not options and current_staging().derivative_order
        else NotImplemented
    )
