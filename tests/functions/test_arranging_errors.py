"""Bad arguments raise what NumPy raises, with the same writes done."""

import numpy as np
import pytest
from oracle import assert_matches, outcome

# `x` is a 2 by 3 array and `i` holds 1, 7 and -2.
MISTAKES = [
    lambda x, i: np.zeros(i[2]),
    lambda x, i: np.full(2, 300, np.int8),
    lambda x, i: np.arange(0, 5, i[0] - 1),
    lambda x, i: np.geomspace(x[0, 0], 1),
    lambda x, i: x.reshape(4, -1),
    lambda x, i: x[x > 0].reshape(-1, 2),
    lambda x, i: x.squeeze(0),
    lambda x, i: np.broadcast_to(x, (3, 3)),
    lambda x, i: np.moveaxis(x, 2, 0),
    lambda x, i: np.rot90(x, axes=(0, 0)),
    lambda x, i: np.concatenate([x, i]),
    lambda x, i: np.concatenate([x, x.T]),
    lambda x, i: np.concatenate([x, x], dtype=int),
    lambda x, i: np.stack([x[x > 0], x[x > 1]]),
    lambda x, i: np.stack([x, x[:1]]),
    lambda x, i: np.block([[x], x]),
    lambda x, i: np.split(x, 2, 1),
    lambda x, i: np.dsplit(x, 1),
    lambda x, i: x.repeat(i, 1),
    lambda x, i: x.repeat(i[:2], 1),
    lambda x, i: np.delete(x, i),
    lambda x, i: np.insert(x, i[1], 0),
    lambda x, i: np.pad(x, -1),
    lambda x, i: np.pad(x, 1, "edge", constant_values=1),
    lambda x, i: np.pad(x[:0], 1, "wrap"),
    lambda x, i: x.take(i),
    lambda x, i: x.take(x),
    lambda x, i: np.take_along_axis(x, i, 1),
    lambda x, i: x.put(i, [10, 20, 30]),
    lambda x, i: np.place(x, x > 0, x[x > 9]),
    lambda x, i: np.putmask(i, i > 0, x),
    lambda x, i: np.choose(i, x),
    lambda x, i: np.select([i], [i]),
    lambda x, i: np.compress(i, x, 0),
    lambda x, i: x.flat[i[1]],
    lambda x, i: i.astype(np.int8).fill(i[1] * 100),
    lambda x, i: i.fill(x[0, 0] * np.nan),
    lambda x, i: np.unravel_index(i, (2, 3)),
    lambda x, i: np.ravel_multi_index((i, i), (9, 9)),
    lambda x, i: np.sort(x, kind="best"),
    lambda x, i: np.partition(x, i[1]),
    lambda x, i: np.searchsorted(x, 1),
    lambda x, i: np.einsum("ij,ij", x, x.T),
    lambda x, i: np.einsum("ii", x),
    lambda x, i: np.einsum("ij->k", x),
    lambda x, i: x @ x,
    lambda x, i: np.vecdot(x, x[:, :1]),
    lambda x, i: np.clip(x, 0),
    lambda x, i: np.clip(x, 0, 1, min=1),
    lambda x, i: np.add(x, x, order="Z"),
    lambda x, i: np.tensordot(x, x, 1),
    lambda x, i: x.view(complex),
    lambda x, i: np.diagonal(x).fill(0),
    lambda x, i: np.diagonal(x).sort(),
    lambda x, i: np.lib.stride_tricks.sliding_window_view(x, 4, 1),
    lambda x, i: np.vectorize(lambda v: 1 / v, [float])(x),
]


@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda mistake: f"line {mistake.__code__.co_firstlineno}")
def test_raises_as_numpy_does(mistake):
    def arguments():
        return np.arange(6.0).reshape(2, 3), np.array([1, 7, -2])

    assert "raised" in outcome(mistake, arguments())
    assert_matches(mistake, arguments)
