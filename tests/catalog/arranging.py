"""Making, viewing, joining and splitting arrays."""

import numpy as np

from catalog import EVERY_DTYPE, FLOATS, case

ONE = (np.float64,)
SOME = (np.int8, np.float64)


def moves(function, *shapes, call=None, dtypes=ONE, **options):
    """A function that only moves elements treats all dtypes alike."""
    case(function, *shapes, call=call, dtypes=dtypes, **options)


def sized(x):
    n = len(x[x > 0])
    return np.zeros(n), np.ones((2, n), int, "F"), np.full((n, n), x[0]), np.arange(n), np.arange(n, -3, -2)


def shaped_in_place(x):
    y = x.copy()
    y.shape = 12
    y.shape = (-1, 6)
    y[1, 0] = 5
    return y, y.shape


def through_flat(x):
    y = x.T.copy("K")
    y.flat[::5] += 1
    y.flat[np.argmax(x)] = 7
    y.flat[[1, 2, -1]] = [8, 9]
    z = y.copy()
    z.flat = x[0, :3]
    return (
        y,
        z,
        y.flat[-2],
        y.flat[2:5],
        y.flat[x.ravel() > 0],
        len(y.flat),
        sum(v * v for v in y.flat),
        y.flat.copy(),
        np.cumsum(y.flat),
    )


def assign_parts(x):
    z, y = x * (1 + 2j), x.copy()
    z[1:].real = 3
    z.imag = x[::-1]
    y.real = 2
    return z, y


def resized(x):
    y = x[x > 0]
    square = np.eye(len(y), k=1) + np.tril(np.outer(y, y))
    return (
        square,
        np.linspace(0, x[0], len(y)),
        np.roll(y, 2),
        np.roll(square, -1),
        np.array([y, x[x > 0.0] * 2, y[::-1]]),
    )


def spread(x):
    y = x[x[:, 0] > 0]
    stretched = np.broadcast_to(y[:, :1], y.shape) + np.broadcast_to(x[0], y.shape)
    return (
        stretched,
        np.tile(y, (2, 1, 2)),
        np.pad(y, (1, 2), constant_values=7),
        np.diag(y[:, 0], -1),
        np.array_split(y, 2),
    )


def protected(x):
    y, z = x * 2, x[1:]
    y.flags.writeable = False
    z.setflags(write=False)
    return y, z, z.flags.writeable


# Creation
moves(np.ndarray.setflags, (3,), call=protected)
moves(np.empty_like, (2,), call=lambda x: np.empty_like(x, int, device="cpu").dtype)
moves(np.broadcast_to, (6, 2), call=spread)
moves(np.eye, (7,), call=resized, edges=False)
moves(np.zeros, (2,), call=lambda x: (np.zeros((2, 0)), np.zeros((), x.dtype), np.empty([2, 3], order="F").shape))
moves(np.ones, (2,), call=lambda x: np.ones(3, x.dtype), dtypes=EVERY_DTYPE)
moves(np.ndarray, (2,), call=lambda x: np.ndarray((2, 3), x.dtype).shape)
moves(
    np.full, (3,), call=lambda x: (np.full((2, 3), x), np.full(2, x[0], complex), np.full(2, 2.7, int), np.full(1, 3))
)
moves(np.full, (7,), call=sized)
moves(
    np.full_like,
    (2, 3),
    call=lambda x: (np.full_like(x.T, x[0, 0]).ravel("K"), np.full_like(x, 2.5, shape=4)),
    dtypes=SOME,
)
moves(np.zeros_like, (5,), call=lambda x: (np.zeros_like(x[x > 0], bool), np.zeros_like(x[0]), np.empty_like(x).dtype))
moves(np.ones_like, (2, 3), call=lambda x: (np.ones_like(x), np.ones_like(x, shape=(3, 1)), np.ones_like([1, 2])))
moves(np.copy, (2, 3), call=lambda x: (np.copy(x.T).ravel("K"), np.copy(x, "F").ravel("K"), np.copy(x[0, 0])))
moves(np.ndarray.copy, (2, 3), call=lambda x: (x.T.copy().ravel("K"), x.T.copy("A").ravel("K"), x[0, 0].copy()))
moves(
    np.array,
    (3,),
    call=lambda x: (np.array([x, [1, x[0], 2]]), np.array(x, ndmin=3), np.array(x, copy=None)),
    dtypes=SOME,
)
moves(np.asarray, (2, 3), call=lambda x: (np.asarray(x), np.asarray(x.T, order="C"), np.asanyarray(x[0, 0], "f")))
moves(np.asarray_chkfinite, (8,))
moves(np.require, (2, 3), call=lambda x: (np.require(x, requirements="C"), np.require(x, "f", ["F"]).ravel("K")))
moves(np.ascontiguousarray, (2, 3), call=lambda x: [np.ascontiguousarray(y) for y in (x, x.T, x[0, 0])])
moves(np.asfortranarray, (2, 3), call=lambda x: (np.asfortranarray(x.T), np.asfortranarray(x).ravel("K")))
case(
    np.astype,
    (5,),
    call=lambda x: (x.astype(complex), np.astype(x, bool), x.astype(x.dtype, copy=False), x[0].astype(complex)),
)
for _type in EVERY_DTYPE:
    moves(_type, (3,), call=lambda x, cast=_type: (cast(x), cast(x[0])), domain=(0, 100), edges=False, smooth=False)
moves(
    np.arange, (2,), call=lambda x: (np.arange(4), np.arange(5, 0, -2), np.arange(0, 1, 0.3), np.arange(3, dtype="f"))
)
moves(
    np.arange,
    (3,),
    call=lambda x: (np.arange(x[0] * 9), np.arange(x[0], 9, x[1])),
    dtypes=(np.int64, *ONE),
    domain=(1, 4),
    edges=False,
)
case(
    np.linspace,
    (3,),
    (),
    call=lambda a, b: (np.linspace(a, b, 4, axis=1), np.linspace(b[()], 2, 3, False, True), np.linspace(0, b, 1)),
    edges=False,
)
case(
    np.logspace,
    (2,),
    call=lambda x: (np.logspace(x[0], x[1], 4), np.logspace(0, x, 3, base=[2.0, 3.0], axis=-1)),
    dtypes=FLOATS,
    edges=False,
)
case(
    np.geomspace,
    (2,),
    call=lambda x: (np.geomspace(x, 9, 4), np.geomspace(-x[0], -8, 3, False)),
    domain=(1, 3),
    edges=False,
)
moves(np.eye, (2,), call=lambda x: (np.eye(3), np.eye(2, 4, np.argmax(x), bool), np.eye(2, k=-1, order="F")))
moves(np.identity, (2, 2), call=lambda x: x + np.identity(2, x.dtype))
moves(np.tri, (2,), call=lambda x: (np.tri(3), np.tri(2, 4, np.argmax(x), int)))
moves(np.indices, (2, 3), call=lambda x: (np.indices(x.shape), np.indices(x.shape, float, True), np.indices(())))
moves(np.ix_, (3, 4), call=lambda x: (x[np.ix_([2, 0], x[0] > 0)], np.ix_([], [1])))
moves(
    np.meshgrid,
    (2,),
    (3,),
    call=lambda a, b: (np.meshgrid(a, b, a), np.meshgrid(a, b, indexing="ij", sparse=True, copy=False)),
)
moves(
    type(np.mgrid).__getitem__,
    (2,),
    call=lambda x: (np.mgrid[0:2, 1:7:2], np.mgrid[:3], np.ogrid[x[0] : x[1] : 3j, 0:2], np.mgrid[0:1:0.5, 0:1:3j]),
    edges=False,
)
moves(
    type(np.r_).__getitem__,
    (3,),
    call=lambda x: (np.r_[x, 0, x[0], 1:3], np.c_[x, x], np.r_["0,2", x, x], np.r_[0:1:3j, x[x > 0]], np.r_[x, 1]),
    dtypes=(np.int8, *FLOATS),
)
for _function in (np.tril_indices, np.triu_indices, np.diag_indices):
    moves(_function, (3, 3), call=lambda x, f=_function: (x[f(len(x))], f(2, 3)))
for _function in (np.tril_indices_from, np.triu_indices_from, np.diag_indices_from):
    moves(_function, (3, 3), call=lambda x, f=_function: x[f(x)])
for _function in (np.bartlett, np.hanning, np.hamming, np.blackman):
    moves(_function, (6,), call=lambda x, f=_function: (x * f(len(x)), f(5), f(1), f(0)))
moves(np.kaiser, (), call=lambda beta: (np.kaiser(6, beta[()]), np.kaiser(3, 5), np.kaiser(1, 2)), edges=False)
moves(
    np.ravel_multi_index,
    (2, 5),
    call=lambda i: (
        np.ravel_multi_index(i, (4, 5)),
        np.ravel_multi_index(i - 2, (2, 3), ("wrap", "clip"), "F"),
        np.ravel_multi_index((1, i[0, 0]), (2, 9)),
    ),
    dtypes=(np.int32,),
    domain=(0, 3),
)
moves(
    np.unravel_index,
    (5,),
    call=lambda i: (np.unravel_index(i, (2, 3, 4)), np.unravel_index(i[0], (4, 6), "F")),
    dtypes=(np.int32,),
    domain=(0, 23),
)

# Shapes
moves(np.iterable, (2,), call=lambda x: (np.iterable(x), np.iterable(x[0]), np.iterable([x]), np.iterable(2)))
moves(np.isfortran, (2, 3), call=lambda x: (np.isfortran(x), np.isfortran(x.T), np.isfortran(x[0])))
moves(np.shape, (2, 3), call=lambda x: (np.shape(x), np.shape(x[x > 0]), np.shape([x, x])))
moves(np.ndim, (2, 3))
moves(np.size, (2, 3), call=lambda x: (np.size(x), np.size(x, -1), np.size(x[x > 0])))
case(np.iscomplexobj, (2,))
case(np.isrealobj, (2,))
moves(np.isscalar, (2,), call=lambda x: (np.isscalar(x), np.isscalar(x[0]), np.isscalar(x[0, ...])))
case(np.result_type, (2,), call=lambda x: (np.result_type(x, 1.0), np.result_type(x[0], np.int16)))
moves(
    np.reshape,
    (4, 6),
    call=lambda x: (
        np.reshape(x, (3, -1)),
        np.reshape(x.T, 24),
        np.reshape(x.T, (2, 12), "F"),
        np.reshape(x[::2], (2, 2, 3)),
        np.reshape(x, -1, copy=True),
    ),
)
moves(
    np.ndarray.reshape,
    (6, 2),
    call=lambda x: [
        (y.reshape(-1), y.reshape(len(y), 1, -1), y.reshape(2, -1) * 2, y.T.reshape(-1, 2) * 2)
        for y in (x[x[:, 0] != 1], x[np.argmax(x[:3, 0]) :] * 2)
    ],
)
moves(np.ndarray.shape, (3, 4), call=shaped_in_place)
moves(np.ndarray.flat, (3, 4), call=through_flat)
moves(
    np.ndarray.flags,
    (3, 4),
    call=lambda x: (x.flags.c_contiguous, x.T.flags["F"], x[:, 1:].flags.contiguous, x.flags.writeable),
)
moves(np.ndarray.real, (3,), call=assign_parts, edges=False)
moves(
    np.ravel,
    (2, 3, 2),
    call=lambda x: [
        np.ravel(y, order) for y in (x, x.T, x[::-1].swapaxes(0, 1), x[0, :, 0], x[0, 0]) for order in "CFAK"
    ],
)
moves(
    np.ndarray.flatten,
    (4, 3),
    call=lambda x: (x.flatten(), x.flatten("F"), x[:, x[0] > 0].flatten(), x[0, 0].flatten()),
)
moves(np.transpose, (2, 3, 4), call=lambda x: (x.T, np.transpose(x, (1, -1, 0)), x[0, 0, 0].T))
moves(np.ndarray.transpose, (2, 3, 4), call=lambda x: (x.transpose(), x.transpose(1, 0, 2), x.transpose([2, 0, 1])))
moves(np.swapaxes, (2, 3, 4), call=lambda x: (np.swapaxes(x, 0, -1), x.swapaxes(1, 1)))
moves(np.matrix_transpose, (2, 3, 4), call=lambda x: (np.matrix_transpose(x), x.mT))
moves(np.moveaxis, (2, 3, 4), call=lambda x: (np.moveaxis(x, 0, -1), np.moveaxis(x, (0, 1), (2, 0))))
moves(np.rollaxis, (2, 3, 4), call=lambda x: (np.rollaxis(x, 2), np.rollaxis(x, 0, 3), np.rollaxis(x, 1, -1)))
moves(np.expand_dims, (2, 3), call=lambda x: (np.expand_dims(x, 1), np.expand_dims(x, (0, -1))))
moves(
    np.squeeze,
    (1, 3, 1),
    call=lambda x: (np.squeeze(x), x.squeeze(-1), x[:, :1].squeeze(), x[0, x[0, :, 0] > 0].squeeze(1)),
)
for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    moves(_function, (), (2,), (2, 3), (1, 2, 3))
moves(np.broadcast_to, (3, 1), call=lambda x: (np.broadcast_to(x, (2, 3, 4)), np.broadcast_to(x[0, 0], 2)))
moves(np.broadcast_arrays, (3, 1), (2,), call=lambda a, b: [x + 0 for x in np.broadcast_arrays(a, b, 1)])
moves(np.flip, (2, 3), call=lambda x: (np.flip(x), np.flip(x, -1), np.flip(x[x > 0])))
moves(np.flipud, (2, 3))
moves(np.fliplr, (2, 3))
moves(np.rot90, (2, 3, 4), call=lambda x: [np.rot90(x, k, (2, 0)) for k in (-1, 0, 1, 2)])
moves(np.diagonal, (3, 4, 2), call=lambda x: (np.diagonal(x), x.diagonal(-1, 2, 1), x.diagonal(9)))
case(np.trace, (3, 4, 2), call=lambda x: (np.trace(x), x[..., 0].trace(1)), dtypes=SOME)
moves(np.diag, (3, 4), call=lambda x: (np.diag(x, 1), np.diag(x[0]), np.diag(x[0], -2)))
moves(np.diagflat, (2, 2), call=lambda x: np.diagflat(x, 1))
moves(np.tril, (2, 3, 4), call=lambda x: (np.tril(x), np.tril(x[0, 0], -1)), dtypes=(np.bool_, *ONE))
moves(np.triu, (3, 4), call=lambda x: (np.triu(x), np.triu(x, np.argmax(x[0]))))

# Joining and splitting
moves(
    np.concatenate,
    (2, 3),
    (1, 3),
    call=lambda a, b: (
        np.concatenate([a, b]),
        np.concatenate((a, [[1], [2]]), -1),
        np.concatenate([a, b, 1], None),
        np.concatenate(a, dtype="f"),
    ),
    dtypes=SOME,
)
moves(
    np.concatenate,
    (6,),
    call=lambda x: (
        np.concatenate([x[x > 0], [9], x[x < 0], x]),
        np.concatenate([x[: np.argmax(x)], x[np.argmax(x) :]]),
        np.concatenate([x[x > 0, None]] * 2, 1),
    ),
)
moves(
    np.stack,
    (2, 3),
    (2, 3),
    call=lambda a, b: (np.stack([a, b], -1), np.stack((a[a > 0], b[a > 0])), np.stack([a[0, 0], 1], out=np.zeros(2))),
)
for _function in (np.hstack, np.vstack, np.dstack, np.column_stack):
    moves(_function, (2, 2), call=lambda x, f=_function: (f([x, x]), f(x), f([x[0, 0], 1]), f([x[x > 0], -x[x > 0]])))
moves(np.append, (2, 3), call=lambda x: (np.append(x, 1), np.append(x, x[:1], 0), np.append(x[x > 0], x)), dtypes=SOME)
moves(
    np.block,
    (2, 2),
    (2,),
    call=lambda a, b: (np.block([[a, a], [b, 1, 2]]), np.block([b, 0]), np.block(a), np.block([[[a]], [[a]]])),
)
moves(np.split, (4, 6), call=lambda x: (np.split(x, 2), np.split(x, [1, 4, 9], 1), np.split(x, [np.argmax(x[:, 0])])))
moves(np.array_split, (7,), call=lambda x: np.array_split(x, 3))
for _function in (np.hsplit, np.vsplit, np.dsplit):
    moves(_function, (2, 4, 2), call=lambda x, f=_function: f(x, 2))
moves(np.unstack, (2, 3), call=lambda x: (np.unstack(x, axis=1), np.unstack(x[0])))
moves(np.tile, (2, 3), call=lambda x: (np.tile(x, 2), np.tile(x, (2, 1, 2)), np.tile(x, 0), np.tile(x[0, 0], 3)))
moves(
    np.repeat,
    (2, 3),
    call=lambda x: (
        np.repeat(x, 2),
        x.repeat([0, 2, 1], 1),
        x.repeat(x[0] > 0, 1),
        x[x > 0].repeat(2),
        x.repeat(np.argmax(x), 0),
    ),
)
moves(
    np.repeat,
    (6,),
    call=lambda x: (np.repeat(x, x), np.repeat(x[x > 1], x[x > 1])),
    dtypes=(np.int64,),
    domain=(0, 4),
    edges=False,
)
moves(
    np.roll,
    (3, 4),
    call=lambda x: (np.roll(x, 5), np.roll(x, (1, -1), (0, 1)), np.roll(x, np.argmax(x), 1), np.roll(x, 1, (0, 0))),
)
moves(np.resize, (2, 3), call=lambda x: (np.resize(x, (4, 2)), np.resize(x, 2), np.resize(x[:0], 2)))
moves(
    np.delete,
    (4, 5),
    call=lambda x: (
        np.delete(x, -1, 0),
        np.delete(x, [1, 1, 7]),
        np.delete(x, slice(0, 5, 2), 1),
        np.delete(x, np.argmax(x)),
        np.delete(x, x[0] > 0, 1),
        np.delete(x, x.argmax(1), 1),
        np.delete(x, []),
    ),
)
moves(
    np.insert,
    (3, 2),
    call=lambda x: (
        np.insert(x, 1, 5),
        np.insert(x, -1, x[:, 0], 1),
        np.insert(x, [1], x, 1),
        np.insert(x, [3, 0, 3], x[::-1], 0),
        np.insert(x, np.argmax(x), x[0]),
        np.insert(x[x > 0], 0, 1),
        np.insert(x, slice(1, 3), 7),
    ),
)
moves(
    np.trim_zeros,
    (9,),
    call=lambda x: [np.trim_zeros(y, trim) for y in (x, x * 0, x[x < 1]) for trim in ("fb", "f", "b")],
    dtypes=(np.int8,),
    domain=(0, 1),
)
for _mode in (
    "constant",
    "edge",
    "reflect",
    "symmetric",
    "wrap",
    "linear_ramp",
    "maximum",
    "minimum",
    "mean",
    "median",
):
    moves(
        np.pad,
        (3, 4),
        call=lambda x, mode=_mode: (np.pad(x, ((1, 7), (2, 0)), mode), np.pad(x[:1, 0], 2, mode)),
        dtypes=SOME,
        edges=False,
    )
moves(
    np.pad,
    (3, 4),
    call=lambda x: (
        np.pad(x, 1, constant_values=((1, x[0, 0]), (3, 4))),
        np.pad(x, (1, 2), "mean", stat_length=(1, 2)),
        np.pad(x, 3, "linear_ramp", end_values=(5, -4)),
        np.pad(x, 1, "empty").shape,
    ),
    edges=False,
)
moves(
    np.pad,
    (3, 2),
    call=lambda x: [np.pad(x, (5, 8), mode, reflect_type="odd") for mode in ("reflect", "symmetric")],
    edges=False,
)
