"""The algorithms of `scipy.linalg` that are loops in the graph, because jaxlib has no LAPACK routine for them."""

import math

from numhlo.ir import Value, linalg, ops
from numhlo.ir import matrices as m
from numhlo.ir.dtypes import INT64

_DEGREE = 13
_PADE = [math.comb(_DEGREE, k) / math.perm(2 * _DEGREE, k) for k in range(_DEGREE + 1)]
_LARGEST_NORM = 5.0  # up to here, the approximant is exact in double precision


def exponential(a: Value) -> Value:
    """Halve the matrix until a Padé approximant holds, then square the result as often."""
    rank = a.ndim
    norm = ops.reduce(ops.reduce(ops.abs_(ops.detach(a)), "add", [rank - 2]), "max", [rank - 2])
    norm = ops.select(m.is_finite(norm), ops.maximum(norm, _LARGEST_NORM), _LARGEST_NORM)
    halvings = ops.ceil(ops.log(norm / _LARGEST_NORM) / math.log(2))
    a = a * m.per_matrix(ops.convert(ops.power(0.5, halvings), a.dtype), a)
    square = m.matmul(a, a)
    fourth = m.matmul(square, square)
    sixth = m.matmul(fourth, square)

    def even_polynomial(c: list[float]) -> Value:
        high = m.matmul(sixth, square * c[4] + fourth * c[5] + sixth * c[6])
        return m.identity(*a.type) * c[0] + square * c[1] + fourth * c[2] + sixth * c[3] + high

    even, odd = even_polynomial(_PADE[::2]), m.matmul(a, even_polynomial(_PADE[1::2]))
    counts = ops.convert(halvings, INT64)

    def square_again(trip: Value, x: Value) -> list[Value]:
        return [ops.select(m.per_matrix(trip < counts, x), m.matmul(x, x), x)]

    return ops.repeat(ops.reduce(counts, "max"), [linalg.solve(even - odd, even + odd)[0]], square_again)[0]


def _band_rows(bands: Value, below: int) -> Value:
    """From one row per diagonal to one row per equation, which begins `below` places left of the diagonal."""
    count, size = bands.shape
    padded = ops.pad(bands, [0, below], [0, count - 1 - below])
    columns = [ops.slice_(padded, [count - 1 - k, k], [count - k, k + size]) for k in range(count)]
    return m.transposed(ops.concatenate(columns))


def solve_banded(bands: Value, below: int, b: Value) -> tuple[Value, Value]:
    """Elimination with partial pivoting in a window that moves down the band. Also gives whether it is singular."""
    width, size = bands.shape
    equations = ops.pad(ops.concatenate([_band_rows(bands, below), b], 1), [0, 0], [below + 1, 0])
    total = equations.shape[1]

    def moved_left(rows: Value, places: int) -> Value:
        gap = ops.full((rows.shape[0], places), 0, rows.dtype)
        return ops.concatenate([ops.slice_axis(rows, 1, places, width), gap, ops.slice_axis(rows, 1, width, total)], 1)

    def eliminate(trip: Value, window: Value, upper: Value) -> list[Value]:
        sizes, rows = ops.abs_(ops.slice_axis(window, 1, 0, 1)), ops.iota(window.shape)
        best = ops.reduce(ops.select(ops.eq(sizes, ops.reduce(sizes, "max")), ops.iota(sizes.shape), below), "min")
        chosen = ops.dynamic_slice(window, [best, 0], (1, total))
        swapped = ops.select(ops.eq(rows, best), ops.broadcast_to(ops.slice_axis(window, 0, 0, 1), rows.shape), window)
        rest = ops.slice_axis(swapped, 0, 1, below + 1)
        ratios = ops.slice_axis(rest, 1, 0, 1) / ops.reshape(ops.slice_axis(chosen, 1, 0, 1), ())
        rest = rest - ops.broadcast_to(ratios, rest.shape) * ops.broadcast_to(chosen, rest.shape)
        incoming = ops.dynamic_slice(equations, [trip + (below + 1), 0], (1, total))
        return [ops.concatenate([moved_left(rest, 1), incoming]), ops.update_slice(upper, chosen, [trip, 0])]

    window = ops.concatenate([moved_left(ops.slice_axis(equations, 0, k, k + 1), below - k) for k in range(below + 1)])
    _, upper = ops.repeat(size, [window, ops.full((size, total), 0, b.dtype)], eliminate)

    def substitute(trip: Value, x: Value) -> list[Value]:
        row = size - 1 - trip
        equation = ops.dynamic_slice(upper, [row, 0], (1, total))
        known = m.matmul(
            ops.slice_axis(equation, 1, 1, width), ops.dynamic_slice(x, [row + 1, 0], (width - 1, b.shape[1]))
        )
        found = (ops.slice_axis(equation, 1, width, total) - known) / ops.reshape(ops.slice_axis(equation, 1, 0, 1), ())
        return [ops.update_slice(x, found, [row, 0])]

    (x,) = ops.repeat(size, [ops.full((size + width, b.shape[1]), 0, b.dtype)], substitute)
    return ops.slice_axis(x, 0, 0, size), ops.eq(ops.slice_axis(upper, 1, 0, 1), 0)
