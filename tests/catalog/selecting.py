"""Picking and writing elements, sets, memory, products, and the functions that take a callable."""

import operator

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from catalog import EVERY_DTYPE, NUMBERS, case
from catalog.arranging import ONE, SOME, moves
from numhlo.functions import flat


def writing(write):
    def on_a_copy(x):
        y = x.copy()
        write(y)
        return y

    return on_a_copy


def tied(function, *shapes, call=None, dtypes=SOME):
    """With many equal elements."""
    case(function, *shapes, call=lambda *xs: (call or function)(*map(ties, xs)), dtypes=dtypes, smooth=False)


def ties(x):
    return np.round(x) if x.dtype.kind in "fc" else x


def windows(x):
    rows, columns = x.strides
    padded = np.pad(x, 1)[1:]
    patches = as_strided(padded, (2, 2, 3, 3), (2 * padded.strides[0], 2 * padded.strides[1], *padded.strides))
    return (
        patches,
        as_strided(x, (4, 7), (3 * columns, columns), writeable=False),
        as_strided(x, (3,), (rows + columns,)),
    )


def stepped(value, limit):
    return 0 if value < limit else value * 2


moves(operator.getitem, (3, 4), call=lambda x: (x[1:, ::-2], x[[0, 0, 2], 1:], x[x > 0], x[np.argmax(x[:, 0]) :]))
moves(operator.setitem, (3, 4), call=writing(lambda y: operator.setitem(y, ([2, 0], slice(1, 3)), y[1, :2] * 2)))
moves(flat.read_flat, (3, 4), call=lambda x: (x.T.flat[5], x.flat[::-3], x.flat[np.array([[0, -1]])]))
moves(flat.write_flat, (3, 4), call=writing(lambda y: operator.setitem(y.T.flat, slice(1, 9), y[0] * 2)))
moves(np.ndarray.item, (2, 3), call=lambda x: (x.item(4), x.item(1, -1), x[:1, :1].item(), x[0, 0].item()), dtypes=SOME)
moves(np.ndarray.tolist, (2, 3), call=lambda x: (x.tolist(), x[0, 0].tolist()), dtypes=SOME)
for _type in (np.float16, np.float32, np.float64):
    moves(_type.is_integer, (8,), call=lambda x: [v.is_integer() for v in x], dtypes=(_type,), smooth=False)
moves(operator.matmul, (2, 3), (3,), call=lambda a, b: a @ b)
moves(operator.imatmul, (2, 2), call=writing(lambda y: operator.imatmul(y, y.T.copy())))
moves(np.ndarray.fill, (3, 4), call=writing(lambda y: y[1:].fill(y[0, 0])))
moves(np.copyto, (3, 4), call=writing(lambda y: np.copyto(y, y[0] * 2, where=y > 0)))
moves(np.nonzero, (3, 4), call=lambda x: (np.nonzero(x > 0), x[0].nonzero(), x[x > 0].nonzero()))
moves(np.flatnonzero, (3, 4), call=lambda x: np.flatnonzero(x.T > 0))
moves(np.argwhere, (3, 4), call=lambda x: (np.argwhere(x > 0), np.argwhere(x[0, 0] > 0)))
moves(
    np.take,
    (3, 4),
    call=lambda x: (
        np.take(x, [[1, -1]]),
        x.take(1, 1),
        x.take([-5, 9], 0, mode="wrap"),
        x.take([-5, 9], 1, mode="clip"),
        x.take(5),
        x[x != 1].take(np.flatnonzero(x[0] > 0)),
    ),
)
moves(
    np.take_along_axis,
    (3, 4),
    call=lambda x: (
        np.take_along_axis(x, x.argsort(0, "stable"), 0),
        np.take_along_axis(x, np.array([[-1, 0]]), 1),
        np.take_along_axis(x, np.array([7]), None),
    ),
)
moves(
    np.put_along_axis, (3, 4), call=writing(lambda y: np.put_along_axis(y, y.argmax(1, keepdims=True), y[:, :1] * 2, 1))
)
moves(np.put, (3, 4), call=writing(lambda y: (np.put(y.T, [1, -1, 4], y[0, :2] * 2), y.put([14, -20], 5, "wrap"))))
moves(np.putmask, (3, 4), call=writing(lambda y: (np.putmask(y, y > 1, -y), np.putmask(y.T, y.T < 0, [1, 2, 3, 4, 5]))))
moves(np.place, (3, 4), call=writing(lambda y: (np.place(y, y > 0, y[y > 0] * 2), np.place(y, y < 0, [7, 8]))))
moves(
    np.fill_diagonal,
    (7, 3),
    call=writing(lambda y: (np.fill_diagonal(y, [1, 2], True), np.fill_diagonal(y[1:], y[0, 1]))),
)
moves(
    np.choose,
    (3, 4),
    call=lambda x: (np.choose(x.argmax(0), x), np.choose([-1, 5, 0, 1], [x, 2], mode="clip")),
    dtypes=SOME,
)
moves(np.ndarray.choose, (3, 4), call=lambda x: (x.argmax(0).choose(x[0], x[1], mode="wrap"), x.argmax(0).choose(x)))
moves(
    np.select,
    (3, 4),
    call=lambda x: (np.select([x > 1, x[0] < 0], [x * 2, 1], -1), np.select([x > 0], [0.5])),
    dtypes=SOME,
)
moves(np.compress, (3, 4), call=lambda x: (np.compress(x[0] > 0, x, 1), np.compress([0, 1], x)))
moves(np.ndarray.compress, (3, 4), call=lambda x: x.compress(x[:2, 0] > 0, 0))
moves(np.extract, (3, 4), call=lambda x: np.extract(x > 0, x.T))

tied(np.unique, (4, 5), call=lambda x: np.unique(x, True, True, True), dtypes=(np.bool_, *NUMBERS))
tied(
    np.unique,
    (3, 5),
    call=lambda x: (
        np.unique(x[x < 2], True, True, True),
        np.unique(x[:0]),
        np.unique(x, False, False, True, equal_nan=False),
    ),
    dtypes=ONE,
)
tied(np.unique, (9, 2), call=lambda x: (np.unique(x > 0, True, True, True, 0), np.unique(x.T[:, :, None], axis=1)))
tied(np.unique_all, (3, 4))
tied(np.unique_counts, (9,), dtypes=ONE)
tied(np.unique_inverse, (9,), dtypes=ONE)
tied(np.unique_values, (9,), call=lambda x: np.sort(np.unique_values(x)), dtypes=ONE)
tied(
    np.isin,
    (2, 5),
    (20,),
    call=lambda a, b: (
        np.isin(a, b[b != 1]),
        np.isin(b + 1, b[b != 1]),
        np.isin(a, b[:3], invert=True),
        np.isin(a[0, 0], []),
    ),
)
tied(np.intersect1d, (2, 5), (7,), call=lambda a, b: (np.intersect1d(a, b), np.intersect1d(a, b, return_indices=True)))
tied(np.union1d, (2, 3), (4,), dtypes=ONE)
tied(np.setdiff1d, (9,), (3,), dtypes=ONE)
tied(np.setxor1d, (9,), (5,), dtypes=ONE)

moves(
    sliding_window_view,
    (4, 5),
    call=lambda x: (sliding_window_view(x, (2, 3)), sliding_window_view(x, (2, 2), (1, 1))[:, ::2].sum(-1)),
)
moves(as_strided, (4, 5), call=lambda x: [view.copy() for view in windows(x)])
moves(
    np.ndarray.strides, (4, 6), call=lambda x: (x.strides, x[::-2].T.strides, (x > 0).strides, x.reshape(2, -1).strides)
)
moves(
    np.shares_memory,
    (6,),
    call=lambda x: [np.shares_memory(x[::2], y) for y in (x[1::2], x[2:], x.copy(), x[np.argmax(x), ...])],
)
moves(
    np.ndarray.view,
    (2, 16),
    call=lambda x: [x.view(dtype).copy() for dtype in ("u1", "i2", "u8")],
    dtypes=EVERY_DTYPE[::2],
    smooth=False,
)
moves(
    np.ndarray.view,
    (2, 4),
    call=lambda x: (x.view(), x.view(complex) * 1, x[0, 0].view("i8"), (x + 1j).view(float).copy()),
    edges=False,
    smooth=False,
)
moves(
    np.ndarray.byteswap,
    (3,),
    call=lambda x: x.byteswap().view("u1").copy(),
    dtypes=(np.int8, np.int32, np.uint64),
    smooth=False,
)
moves(
    np.packbits,
    (3, 10),
    call=lambda x: (np.packbits(x), np.packbits(x, 1, "little"), np.packbits(x, 0)),
    dtypes=(np.bool_, np.int8),
)
moves(
    np.unpackbits,
    (2, 3),
    call=lambda x: (np.unpackbits(x), np.unpackbits(x, 0, 19, "little"), np.unpackbits(x, 1, -3)),
    dtypes=(np.uint8,),
    domain=(0, 255),
)

case(
    np.matmul,
    (2, 1, 3, 4),
    (2, 4, 2),
    call=lambda a, b: (a @ b, a @ b[0], a[0, 0, 0] @ b, a[0, 0, 0] @ b[0, :, 0]),
    dtypes=(np.bool_, np.float16, *NUMBERS),
    edges=False,
)
case(
    np.dot,
    (2, 3),
    (4, 3, 2),
    call=lambda a, b: (np.dot(a, b), a[0].dot(a[1]), np.dot(a, 2), np.dot(a[a > 0], a[a > 0])),
    dtypes=SOME,
)
case(np.inner, (2, 3), (4, 3), dtypes=SOME)
case(np.vdot, (2, 3), (3, 2), edges=False)
case(np.outer, (2, 2), (3,), dtypes=SOME)
case(
    np.tensordot,
    (2, 3, 4),
    (3, 4, 2),
    call=lambda a, b: (np.tensordot(a, b), np.tensordot(a, b, ([0, 1], [2, 0])), np.tensordot(a, b, 0)),
    dtypes=ONE,
)
case(np.kron, (2, 3), (2,), call=lambda a, b: (np.kron(a, b), np.kron(a, a.T), np.kron(b[0], b[1])), dtypes=SOME)
case(
    np.einsum,
    (3, 3, 2),
    call=lambda x: [np.einsum(text, x) for text in ("iij", "iij->ji", "ijk", "kji", "i...->...i", "ijk->", "ii...")],
    dtypes=(np.bool_, *SOME),
)
case(
    np.einsum,
    (2, 3, 4),
    (2, 4, 3),
    call=lambda a, b: [
        np.einsum(text, a, b)
        for text in ("bij,bjk->bik", "...ij,...jk", "bij,bji->b", "aij,bjk->ka", "abc,def->fa", "bij,bji->bij")
    ],
    edges=False,
)
case(
    np.einsum,
    (3, 4),
    (4, 1),
    call=lambda a, b: (
        np.einsum("ij,jk,lj,l->ik", a, b, a, a[:, 0], optimize=True),
        np.einsum(a, [0, 1], b, [1, 0], [0]),
        np.einsum("i,i", a[a > 0], a[a > 0]),
        np.einsum(",ij", 2, a, out=np.zeros((3, 4))),
    ),
    dtypes=ONE,
    edges=False,
)

moves(np.fromfunction, (3,), call=lambda x: np.fromfunction(lambda i, j, k: i * k + x[j], (2, 3), dtype=int, k=x[0]))
moves(np.fromiter, (3,), call=lambda x: (np.fromiter((v * 2 for v in x), float), np.fromiter(x, "f", 2)))
moves(np.mask_indices, (3, 3), call=lambda x: x[np.mask_indices(3, np.triu, 1)])
moves(
    np.apply_along_axis,
    (2, 3, 4),
    call=lambda x: (
        np.apply_along_axis(lambda v, k: v[k] - v[0], 1, x, 2),
        np.apply_along_axis(np.diag, 0, x),
        np.apply_along_axis(np.sum, 0, x[0, 0]),
    ),
)
moves(np.apply_over_axes, (2, 3, 4), call=lambda x: np.apply_over_axes(np.sum, x, [0, -1]))
moves(
    np.piecewise,
    (8,),
    call=lambda x: (
        np.piecewise(x, [x < -1, x > 1], [np.sin, lambda v: v - v.mean(), 5]),
        np.piecewise(x, x > 9, [np.max]),
    ),
)
moves(
    np.vectorize,
    (2, 3),
    call=lambda x: (
        np.vectorize(stepped, [float])(x, limit=x[0] - 1),
        np.vectorize(lambda v: (v > 0, -v))(x),
        np.vectorize(stepped)(x, 0.5),
    ),
    edges=False,
    smooth=False,
)
