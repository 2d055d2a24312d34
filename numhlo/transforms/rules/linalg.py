"""Derivative and batching rules of linear algebra and of the Fourier transform."""

from collections.abc import Sequence

import numpy as np

from numhlo.ir import Node, Value, fourier, linalg, ops
from numhlo.ir import matrices as m
from numhlo.ir.batching import batching_rule, over_leading_axes
from numhlo.ir.copying import apply_again
from numhlo.transforms.editing import new_variable
from numhlo.transforms.rules.spectra import separated
from numhlo.transforms.rules.tables import Changes, forward_rule, linear, reverse_rule
from numhlo.transforms.zeros import cleaned

NO_REFLECTION = 1e-8  # a reflector moves a unit vector by at least one, so anything less is rounding

_SYSTEMS = (linalg.SOLVE, linalg.TRIANGULAR_SOLVE)
_DECOMPOSITIONS = (linalg.CHOLESKY, linalg.LU, linalg.QR, linalg.SVD, linalg.EIGH, linalg.EIG)

batching_rule(*_DECOMPOSITIONS, linalg.PSEUDOINVERSE, fourier.FFT)(over_leading_axes)
forward_rule(fourier.FFT)(linear)
forward_rule(linalg.SURROGATE)(lambda node, tangents: [tangents[1]])


def _only(changes: Changes) -> Value:
    assert changes[0] is not None
    return changes[0]


@reverse_rule(fourier.FFT)
def _fft_reverse(node: Node, cotangents: Changes, wanted: Sequence[bool]) -> Changes:
    g, sizes = _only(cotangents), node.params["sizes"]
    if not node.params["real"]:
        return apply_again(node, [g])  # the transform's matrix is symmetric
    # The half spectrum stands for the whole one, in which each frequency but the first and the middle occurs twice.
    spectrum = node.inputs[0] if node.params["inverse"] else node.output
    frequency = ops.iota(spectrum.shape, spectrum.ndim - 1)
    single = ops.eq(frequency, 0) | ops.eq(2 * frequency, sizes[-1])
    weights = ops.select(single, 1, ops.full(spectrum.shape, 2, spectrum.dtype)) / int(np.prod(sizes))
    if node.params["inverse"]:
        return [ops.conj(fourier.fft(g, sizes, real=True)) * weights]
    return [fourier.fft(ops.conj(g) / weights, sizes, inverse=True, real=True)]


# Linear systems


def _part_read(node: Node, a: Value) -> Value:
    return a if node.op is linalg.SOLVE else m.triangle(a, node.params["lower"], strict=node.params["unit"])


@forward_rule(*_SYSTEMS)
def _system_forward(node: Node, tangents: Changes) -> Changes:
    (a, _, *factors), (da, db, *_) = node.inputs, tangents
    if da is not None:
        da = _part_read(node, da)
        shift = m.matmul(m.transposed(da) if node.params["transpose"] else da, node.output)
        db = -shift if db is None else db - shift
    return [None] if db is None else apply_again(node, [a, db, *factors])


@reverse_rule(*_SYSTEMS)
def _system_reverse(node: Node, cotangents: Changes, wanted: Sequence[bool]) -> Changes:
    (a, _, *factors), transposed = node.inputs, node.params["transpose"]
    (gb,), ga = apply_again(node, [a, _only(cotangents), *factors], transpose=not transposed), None
    if wanted[0]:
        x = cleaned(node.output, m.per_column(ops.reduce(ops.ne(gb, 0), "max", [gb.ndim - 2]), ops.ne(gb, 0)))
        left, right = (x, gb) if transposed else (gb, x)
        ga = _part_read(node, -m.matmul(left, m.transposed(right)))
    return [ga, gb, *[None] * len(factors)]


@batching_rule(*_SYSTEMS)
def _system_batching(node: Node, inputs: Sequence[Value], batched: Sequence[bool]) -> Sequence[Value]:
    if sum(batched) > 1 or not batched[1]:
        return over_leading_axes(node, inputs, batched)
    a, b, *factors = inputs  # one matrix serves all examples, as more columns of one right-hand side
    order = (*range(1, b.ndim), 0)
    moved = ops.transpose(b, order)
    (x,) = apply_again(node, [a, ops.reshape(moved, (*moved.shape[:-2], b.shape[0] * b.shape[-1])), *factors])
    return [ops.untranspose(ops.reshape(x, moved.shape), order)]


def _of_truncation(a: Value, inverse: Value, da: Value) -> Value:
    """What the change of `a` gains when the singular values that `inverse` leaves out are set to zero."""
    # This is a decomposition of its own, so that a higher derivative does not move the values that gave `inverse`.
    values, u, vh, _ = linalg.svd(new_variable(a), "reduced")
    inner = m.matmul(m.adjoint(u), m.matmul(da, m.adjoint(vh)))
    rank = ops.real(ops.reduce(a * m.transposed(inverse), "add", [a.ndim - 2, a.ndim - 1]))
    rank = m.per_matrix(ops.as_index(ops.rint(rank)), inner)
    crosses = (ops.iota(inner.shape, a.ndim - 2) < rank) ^ (ops.iota(inner.shape, a.ndim - 1) < rank)
    rows, columns = m.per_row(values, inner), m.per_column(values, inner)
    row_is_kept = ops.iota(inner.shape, a.ndim - 2) < rank
    kept, dropped = ops.select(row_is_kept, rows, columns), ops.select(row_is_kept, columns, rows)
    ratio = ops.select(crosses, dropped, 0) / ops.select(crosses, kept, 1)
    return m.matmul(m.matmul(u, (inner * ratio + m.adjoint(inner)) * (ratio / (1 - ratio * ratio))), vh)


@forward_rule(linalg.PSEUDOINVERSE)
def _pseudoinverse(node: Node, tangents: Changes) -> Changes:
    """Golub and Pereyra's formula, with no product larger than the matrix."""
    a, p, da = node.inputs[0], node.output, _only(tangents)
    da = da + _of_truncation(a, p, da)
    wide = a.shape[-2] < a.shape[-1]
    if wide:
        a, p, da = map(m.transposed, (a, p, da))
    moved = m.adjoint(da)
    off_range = m.matmul(m.matmul(p, m.adjoint(p)), moved - m.matmul(m.matmul(moved, a), p))
    pulled = m.matmul(m.adjoint(m.matmul(p, da)), p)
    change = off_range - m.matmul(m.matmul(p, da), p) + pulled - m.matmul(m.matmul(p, a), pulled)
    return [m.transposed(change) if wide else change]


# Triangular and orthogonal factors


@forward_rule(linalg.CHOLESKY)
def _cholesky(node: Node, tangents: Changes) -> Changes:
    factor = m.triangle(node.output, lower=True)
    halfway = linalg.triangular_solve(factor, m.hermitian(_only(tangents), lower=True), lower=True)
    inner = linalg.triangular_solve(factor, m.adjoint(halfway), lower=True)
    return [m.matmul(factor, ops.select(m.on_diagonal(inner.shape), inner * 0.5, m.triangle(inner, lower=True))), None]


@forward_rule(linalg.LU)
def _lu(node: Node, tangents: Changes) -> Changes:
    factors, swaps = node.outputs
    rows, columns = factors.shape[-2:]
    lower = m.triangle(m.corner(factors, rows, rows), lower=True, strict=True)
    upper, pivots = m.triangle(m.corner(factors, columns, columns), lower=False), linalg.nonzero_pivots(factors)
    origin = [0] * pivots.ndim
    pivots = ops.pad(pivots, origin, [*origin[1:], columns - pivots.shape[-1]], fill=1)
    upper = ops.select(m.on_diagonal(upper.shape), m.per_column(pivots, upper), upper)
    permuted = m.take_rows(_only(tangents), linalg.permutation(swaps, rows))
    inner = linalg.divide_by_upper(linalg.triangular_solve(lower, permuted, lower=True, unit=True), upper)
    below = m.triangle(inner, lower=True, strict=True)
    return [below + m.matmul(lower, below) + m.matmul(m.triangle(inner, lower=False), upper), None]


def _imaginary(x: Value) -> Value:
    return (x - ops.conj(x)) * 0.5


def _with_complement(basis: Value, change: Value) -> Value:
    """Extend the change of the first columns of a unitary matrix: the others turn no more than they must."""
    rows, count = change.shape[-2:]
    if count == basis.shape[-1]:
        return change
    rest = ops.slice_axis(basis, basis.ndim - 1, count, rows)
    turned = -m.matmul(m.corner(basis, rows, count), m.matmul(m.adjoint(change), rest))
    return ops.concatenate([change, turned], basis.ndim - 1)


def _as_reflected(basis: Value, change: Value, count: int) -> Value:
    """Add the turn that the extra columns make among themselves, in a product of `count` reflectors.

    Such a product differs from the identity by a matrix of that rank, so its first columns determine the rest.
    """
    rows, last = basis.shape[-1], basis.ndim - 1
    if rows - count < (1 if basis.dtype.kind == "c" else 2):
        return change
    first, rest = ops.slice_axis(basis, last, 0, count), ops.slice_axis(basis, last, count, rows)
    moved = m.adjoint(ops.slice_axis(change, last, 0, count))
    block = m.adjoint(m.corner(first, count, count))
    block = block - m.identity(*block.type)
    values, u, vh, _ = linalg.svd(ops.detach(block), "reduced")
    scales = m.per_row(ops.select(values > NO_REFLECTION, 1 / values, 0), u)
    inverse = linalg.pseudoinverse(block, m.matmul(m.adjoint(vh), scales * m.adjoint(u)))
    mixing = m.matmul(inverse, m.adjoint(ops.slice_axis(first, last - 1, count, rows)))
    drift = ops.slice_axis(moved, last, count, rows) - m.matmul(m.corner(moved, count, count), mixing)
    turn = m.matmul(m.adjoint(m.matmul(moved, rest)), mixing)
    turn = turn - m.matmul(m.adjoint(m.corner(rest, count, rows - count)), m.matmul(inverse, drift))
    origin = [0] * basis.ndim
    return change + ops.pad(m.matmul(rest, (turn - m.adjoint(turn)) * 0.5), [*origin[1:], count], origin)


@forward_rule(linalg.QR)
def _qr(node: Node, tangents: Changes) -> Changes:
    if node.params["mode"] == "raw":
        raise NotImplementedError("the reflectors of a QR decomposition")
    da = _only(tangents)
    rows, columns = da.shape[-2:]
    count = min(rows, columns)
    q, r = m.corner(node.outputs[0], rows, count), m.corner(node.outputs[1], count, columns)
    scaled = linalg.divide_by_upper(m.corner(da, rows, count), m.corner(r, count, count))
    inner = m.matmul(m.adjoint(q), scaled)
    below = m.triangle(inner, lower=True, strict=True)
    rotation = below - m.adjoint(below)
    if da.dtype.kind == "c":  # the diagonal of R stays real
        rotation = ops.select(m.on_diagonal(inner.shape), _imaginary(inner), rotation)
    dq = m.matmul(q, rotation - inner) + scaled
    dr = m.triangle(m.matmul(m.adjoint(q), da) - m.matmul(rotation, r), lower=False)
    dq = _with_complement(node.outputs[0], dq)
    return [_as_reflected(node.outputs[0], dq, count), m.corner(dr, *node.outputs[1].shape[-2:])]


# Spectra


def _over_gaps(x: Value, values: Value) -> Value:
    """Each element divided by the value of its column less that of its row, with zeros on the diagonal."""
    diagonal = m.on_diagonal(x.shape)
    gaps = ops.select(diagonal, 1, m.per_column(values, x) - m.per_row(values, x))
    return ops.select(diagonal, 0, x / gaps)


def _column_sums(x: Value) -> Value:
    return ops.reduce(x, "add", [x.ndim - 2])


def _turn(vectors: Value, change: Value, anchors: Value) -> Value:
    """LAPACK keeps one element of each complex vector real. This is the rate of turning that undoes its drift."""
    anchor = _column_sums(ops.select(anchors, vectors, 0))
    usable = ops.abs_(anchor) > np.finfo(vectors.dtype).eps ** 0.5  # else the phase is set by rounding
    drift = _imaginary(_column_sums(ops.select(anchors, change, 0)))
    return ops.select(usable, -drift / ops.select(usable, anchor, 1), 0)


def _row(like: Value, index: int) -> Value:
    return ops.eq(ops.iota(like.shape, like.ndim - 2), index)


@forward_rule(linalg.EIGH)
def _eigh(node: Node, tangents: Changes) -> Changes:
    values, vectors, _ = node.outputs if node.params["vectors"] else apply_again(node, node.inputs, vectors=True)
    moved = m.matmul(m.hermitian(_only(tangents), node.params["lower"]), vectors)
    dvalues = ops.real(_column_sums(ops.conj(vectors) * moved))
    if not node.params["vectors"]:
        return [dvalues, None]
    dvectors = m.matmul(vectors, _over_gaps(m.matmul(m.adjoint(vectors), moved), separated(node, values)))
    if vectors.dtype.kind == "c":
        anchors = _row(vectors, 0 if node.params["lower"] else vectors.shape[-1] - 1)
        dvectors = dvectors + vectors * m.per_column(_turn(vectors, dvectors, anchors), vectors)
    return [dvalues, dvectors, None]


@forward_rule(linalg.EIG)
def _eig(node: Node, tangents: Changes) -> Changes:
    values, vectors, _ = node.outputs if node.params["vectors"] else apply_again(node, node.inputs, vectors=True)
    inner, _ = linalg.solve(vectors, m.matmul(ops.convert(_only(tangents), vectors.dtype), vectors))
    if not node.params["vectors"]:
        return [m.diagonal(inner), None]
    dvectors = m.matmul(vectors, _over_gaps(inner, separated(node, values)))
    # Each vector keeps length one, and its largest element stays real.
    sizes, rows = ops.abs_(vectors), ops.iota(vectors.shape, vectors.ndim - 2)
    sizes = ops.select(ops.eq(ops.imag(vectors), 0), sizes, 0)
    largest = ops.eq(sizes, m.per_column(ops.reduce(sizes, "max", [sizes.ndim - 2]), sizes))
    first = ops.reduce(ops.select(largest, rows, vectors.shape[-1]), "min", [sizes.ndim - 2])
    growth = ops.convert(ops.real(_column_sums(ops.conj(vectors) * dvectors)), vectors.dtype)
    rate = _turn(vectors, dvectors, ops.eq(rows, m.per_column(first, rows))) - growth
    return [m.diagonal(inner), dvectors + vectors * m.per_column(rate, vectors), None]


def _tall_svd(values: Value, u: Value, v: Value, da: Value) -> tuple[Value, Value]:
    """The changes of the singular vectors of a matrix with at least as many rows as columns."""
    moved = m.matmul(da, v)
    inner = m.matmul(m.adjoint(u), moved)
    sums = m.per_column(values, inner) + m.per_row(values, inner)
    together = _over_gaps(inner + m.adjoint(inner), values) * 0.5
    opposed = ops.select(m.on_diagonal(inner.shape), 0, (inner - m.adjoint(inner)) / sums) * 0.5
    du, dv = m.matmul(u, together + opposed), m.matmul(v, together - opposed)
    if u.shape[-2] > u.shape[-1]:
        du = du + (moved - m.matmul(u, inner)) / m.per_column(values, u)
    if u.dtype.kind != "c":
        return du, dv
    turn = _turn(v, dv, _row(v, 0))
    phase = _imaginary(m.diagonal(inner)) / ops.convert(values, u.dtype)
    return du + u * m.per_column(phase + turn, u), dv + v * m.per_column(turn, v)


@forward_rule(linalg.SVD)
def _svd(node: Node, tangents: Changes) -> Changes:
    da, only_values = _only(tangents), node.params["mode"] == "values"
    values, left, right, _ = apply_again(node, node.inputs, mode="reduced") if only_values else node.outputs
    rows, columns = da.shape[-2:]
    right, count = m.adjoint(right), min(rows, columns)
    u, v = m.corner(left, rows, count), m.corner(right, columns, count)
    dvalues = ops.real(_column_sums(ops.conj(u) * m.matmul(da, v)))
    if only_values:  # a singular value is like an absolute value, whose derivative is zero at zero
        return [ops.select(ops.eq(values, 0), 0, dvalues), None]
    values = separated(node, values)
    du, dv = _tall_svd(values, u, v, da) if rows >= columns else _tall_svd(values, v, u, m.adjoint(da))[::-1]
    return [dvalues, _with_complement(left, du), m.adjoint(_with_complement(right, dv)), None]
