"""Determinants on graph values, with derivatives that hold at singular matrices."""

import itertools

from numhlo.ir import Value, linalg, marks, ops
from numhlo.ir import matrices as m
from numhlo.ir.dtypes import INT64

SMALL_PIVOT = 1e-3  # of the largest element in its column
NUDGE = 1e-30  # of the largest pivot; it stands for a pivot of zero


def determinant_parts(a: Value) -> tuple[Value, Value, Value]:
    """Whether each matrix is singular, then the sign and logarithm of the determinant of a nearby regular one."""
    factors, swaps = linalg.lu(a)
    last = swaps.ndim - 1
    swapped = ops.ne(ops.convert(swaps, INT64), ops.iota(swaps.shape, last))
    pivots = linalg.nonzero_pivots(factors)
    sizes = ops.abs_(pivots)
    if a.dtype.kind == "c":
        signs = ops.complex_(ops.real(pivots) / sizes, ops.imag(pivots) / sizes)
    else:
        signs = ops.select(pivots < 0, -1, ops.full(pivots.shape, 1, a.dtype))
    sign = ops.reduce(ops.select(swapped, -signs, signs), "mul", [last])
    return linalg.has_zero_pivot(factors), sign, ops.reduce(ops.log(sizes), "add", [last])


def _nearby(a: Value) -> Value:
    _, sign, logarithm = determinant_parts(a)
    return sign * ops.convert(ops.exp(logarithm), a.dtype)


def determinant(a: Value) -> Value:
    order, formula = marks.derivatives_around.get(), _nearby(a)
    value = ops.select(determinant_parts(a)[0], 0, formula)
    if order and a.size:
        pivots = ops.abs_(m.diagonal(linalg.lu(a)[0]))
        # First derivatives divide by a pivot only to multiply by it again, so just a pivot of zero can harm them.
        limits = ops.reduce(ops.abs_(a), "max", [a.ndim - 2]) * (SMALL_PIVOT if order > 1 else 0)
        (formula,) = ops.cond(ops.any_(pivots <= limits), lambda: [_near_singular(a, order)], lambda: [_nearby(a)])
    return linalg.surrogate(value, formula)


def _eliminated(a: Value) -> tuple[Value, Value, Value, Value]:
    """Elimination with complete pivoting: `left @ a @ right` has only pivots, and both factors have determinant one.

    The last result holds, at each pivot, how many were chosen after it, and elsewhere -1.
    """
    size, rows, columns = a.shape[-1], a.ndim - 2, a.ndim - 1
    places = ops.iota(a.shape, rows) * size + ops.iota(a.shape, columns)

    def whole(x: Value, combine: str) -> Value:
        return m.per_matrix(ops.reduce(x, combine, [rows, columns]), x)

    def step(trip: Value, left: Value, rest: Value, right: Value, later: Value) -> list[Value]:
        taken = later >= 0
        used = m.per_row(ops.reduce(taken, "max", [columns]), taken) | m.per_column(
            ops.reduce(taken, "max", [rows]), taken
        )
        sizes = ops.select(used, -1, ops.abs_(rest))
        chosen = ops.eq(places, whole(ops.select(ops.eq(sizes, whole(sizes, "max")), places, size * size), "min"))
        in_row = m.per_row(ops.reduce(chosen, "max", [columns]), chosen)
        in_column = m.per_column(ops.reduce(chosen, "max", [rows]), chosen)

        def row(x: Value) -> Value:
            return m.per_column(ops.reduce(ops.select(in_row, x, 0), "add", [rows]), x)

        def column(x: Value) -> Value:
            return m.per_row(ops.reduce(ops.select(in_column, x, 0), "add", [columns]), x)

        pivot = whole(ops.select(chosen, rest, 0), "add")
        ratios = ops.select(chosen, 0, rest) / ops.select(ops.eq(pivot, 0), 1, pivot)
        rest = ops.select(in_row ^ in_column, 0, rest - column(ratios) * row(rest))
        left, right = left - column(ratios) * row(left), right - column(right) * row(ratios)
        return [left, rest, right, ops.select(chosen, size - 1 - trip, later)]

    one = m.identity(*a.type)
    left, pivots, right, later = ops.repeat(size, [one, a, one, ops.full(a.shape, -1, INT64)], step)
    return left, pivots, right, later


def _near_singular(a: Value, order: int) -> Value:
    """Derivatives of this order lose their digits unless the `order` smallest pivots are of one size.

    A determinant is linear in each element, so it is the mean of those with the smallest pivots moved up and down.
    """
    fixed, axes = ops.detach(a), (a.ndim - 2, a.ndim - 1)
    left, pivots, right, later = _eliminated(fixed)
    largest = m.per_matrix(ops.reduce(ops.abs_(pivots), "max", axes), a)
    largest = ops.select(ops.eq(largest, 0), 1, largest)
    pivots = ops.select((later >= 0) & ops.eq(pivots, 0), ops.convert(largest * NUDGE, a.dtype), pivots)
    level = m.per_matrix(ops.reduce(ops.select(ops.eq(later, order - 1), ops.abs_(pivots), 0), "max", axes), a)
    lift = ops.convert(2 * (level if order <= a.shape[-1] else largest), a.dtype)
    centre = pivots + m.matmul(m.matmul(left, a - fixed), right)
    terms = []
    for signs in itertools.product((1, -1), repeat=min(order - 1, a.shape[-1])):
        moves = (ops.select(ops.eq(later, k), lift * sign, 0) for k, sign in enumerate(signs))
        terms.append(_nearby(sum(moves, centre)))
    return sum(terms[1:], terms[0]) / len(terms)
