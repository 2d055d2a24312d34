"""`vmap` against a Python loop over the examples."""

import numpy as np
import pytest
from oracle import assert_close

import numhlo
from numhlo import grad, vmap

RNG = np.random.default_rng(0)
ROWS = RNG.uniform(0.5, 2, (4, 6))
COUNTS = np.array([0, 3, 5, 1])


def branches(x, n):
    if n > 2:
        x[n] = 0
        return x * n
    return -x if x[0] > 1 else x


def uneven(x, n):
    total = np.float64(0)
    for i in range(n):
        x[i + 1] *= x[i]
        total += x[:i].sum()
        if total > 4:
            break
    return total * x


def guarded(x, n):
    """The loop would never end for the examples that skip it."""
    y = x[0] * n
    if n > 0:
        while y < 50:
            y *= 2
    return y * x[n + 1 :].sum() + (x[n + 3] if n < 3 else 0)


def indexing(x, n):
    y = x.reshape(2, 3).copy()
    y[n % 2, [0, 0, n % 3]] = x[[n, 1, 2]]
    np.add.at(y, (0, n % 3), x[x > 1].sum())
    return np.sort(y @ ROWS[:3], axis=1).T @ y + np.pad(x, 1, constant_values=x[n])[:3]


@pytest.mark.parametrize("f", [branches, uneven, guarded, indexing])
def test_matches_a_loop(f):
    rows, ours = ROWS.copy(), ROWS.copy()
    assert_close(np.array([f(x, n) for x, n in zip(rows, COUNTS, strict=True)]), vmap(f)(ours, COUNTS))
    assert_close(rows, ours)


@pytest.mark.parametrize("f", [uneven, guarded])
def test_composes_with_grad(f):
    def loss(x, n):
        return np.sum(np.sin(f(x.copy(), n)))

    want = np.array([grad(loss)(x, n) for x, n in zip(ROWS, COUNTS, strict=True)])
    assert_close(want, vmap(grad(loss))(ROWS, COUNTS))
    assert_close(want, grad(lambda rows: vmap(loss)(rows, COUNTS).sum())(ROWS))


def test_axes_follow_trees():
    def f(tree, scale, *, shift):
        return {"sum": tree["a"] * scale + tree["b"] + shift, "shared": scale}

    mapped = vmap(f, in_axes=({"a": -1, "b": None}, None), out_axes={"sum": 1, "shared": None})
    found = mapped({"a": ROWS, "b": ROWS[:, 0]}, 2.0, shift=ROWS[0])
    assert_close({"sum": 2 * ROWS + ROWS[:, :1] + ROWS[0], "shared": 2.0}, found)


def test_nested():
    assert_close(ROWS @ ROWS.T, vmap(vmap(np.dot, (None, 0)), (0, None))(ROWS, ROWS))


def test_first_failing_example_raises():
    def f(x, n):
        if n == 1:
            raise ValueError(x[0])
        return x[2 * n]

    with pytest.raises(IndexError, match="index 6 "):
        vmap(f)(ROWS, COUNTS)
    with pytest.raises(ValueError, match=str(ROWS[2, 0])):
        vmap(f)(ROWS, np.array([0, 2, 1, 1]))


def test_batched_write_to_shared_state_is_refused():
    scratch, log = np.zeros(6), []

    def fill(x):
        scratch[:] = x

    for f in (fill, lambda x: log.append(x)):
        with pytest.raises(numhlo.TraceError, match="state that they share"):
            vmap(f)(ROWS)
    assert not scratch.any() and not log


def test_shared_write_happens_once():
    counter = np.zeros(1)

    def f(x):
        for _ in range(3):
            counter[0] += 1
            x = x * counter[0]
        return x

    assert_close(6 * ROWS, vmap(f)(ROWS))
    assert counter[0] == 3


def test_sizes_must_agree():
    with pytest.raises(ValueError, match=r"\[4, 6\]"):
        vmap(np.add, (0, 1))(ROWS, ROWS)
