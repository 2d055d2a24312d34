"""Arrays whose lengths are known only at run time."""

import numpy as np
import pytest
from oracle import assert_matches

pytestmark = pytest.mark.engine("native")
RNG = np.random.default_rng(0)


@pytest.mark.parametrize("size", [257, 320, 333])
def test_triangles_of_long_vectors(size):
    def f(m, v):
        x, y, top = v.copy(), v.copy(), 0.0
        for i in range(1, len(v) - 1):
            x[i] -= m[i, :i] @ x[:i] / size + m[i + 1 :, i] @ y[i + 1 :] / size + np.dot(v[:i][::-1], y[:i]) / size
            y[:i] += 0.001 * np.flip(y[:i])
            top = np.maximum(top / 2, x[i:].max())
        return x, y, top

    assert_matches(f, (RNG.normal(size=(size, size)), RNG.normal(size=size)))


def test_selections_need_no_running_sum_and_no_padded_scatter():
    def shrink(z, places, out):
        for step in range(6):
            z = z * z + 0.1
            gone = z > 0.9
            out[places[gone]] = step
            np.add.at(out, places[~gone] // 2, 1)
            z, places = z[~gone], places[~gone]
        return z, places

    calls = [
        (z, RNG.permutation(1001), np.zeros(1001, int))
        for z in (RNG.random(1001), np.zeros(1001), np.ones(1001), np.arange(1001) // 1000.0)
    ]
    graph = assert_matches(shrink, *calls).lower(*calls[0])._program.backend.graph
    assert "cumulative" not in str(graph)


def test_a_repeated_stencil_stays_small():
    def f(x):
        for weight in [0.3] * 8:
            x = (x[2:] + x[:-2] + x[1:-1]) * weight
        return x[: x.argmax()].sum()

    args = (RNG.normal(size=600),)
    assert assert_matches(f, args).lower(*args).llvm_ir.count("\n") < 5000


def test_a_long_chain_on_a_part_of_a_vector():
    def f(x, count):
        y = x[:count]
        for _ in [0] * 150:
            y = -y
        return y.sum()

    assert_matches(f, (RNG.normal(size=300), np.int64(77)))


def test_sparse_rows_need_no_memory():
    def f(starts, columns, values, x):
        results = np.zeros((len(starts) - 1, 2))
        for i in range(len(starts) - 1):
            row = slice(starts[i], starts[i + 1])
            results[i] = values[row] @ x[columns[row]], np.abs(values[row]).max(initial=0)
        return results

    starts, columns = np.array([0, 3, 3, 20, 990, 1000]), RNG.integers(0, 7, 1000)
    args = starts, columns, RNG.normal(size=1000), RNG.normal(size=7)
    compiled = assert_matches(f, args, (starts, np.where(np.arange(1000) == 500, 9, columns), *args[2:]))
    assert compiled.lower(*args).report().temporary_bytes <= 2 * args[2].nbytes


def relaxed(rows, weights):
    now, before = rows[:, 0], rows[:, 1]
    while np.abs(now - before).sum() > 1e-3:
        now, before = np.cos(now), now
    return now.sum()


@pytest.mark.parametrize(
    "of_group",
    [
        lambda rows, weights: np.tanh(rows @ weights).sum(0),
        lambda rows, weights: (rows.T @ rows)[3],
        lambda rows, weights: (rows @ rows.T).max(1, initial=0).sum(),
        lambda rows, weights: np.concatenate([rows[::2], weights[:2], -rows]).cumsum(0).max(0),
        lambda rows, weights: np.column_stack([rows[:, 0], np.maximum.accumulate(rows[:, 1])]).sum(),
        lambda rows, weights: np.argsort(rows[:, 0].round(), kind="stable") @ rows[:, 1],
        lambda rows, weights: np.median(np.append(rows, weights[:1], 0), 0),
        lambda rows, weights: np.searchsorted(np.linspace(-2, 2, 500), rows[:, 0]).sum(),
        lambda rows, weights: (rows if weights[len(rows) % 64, 0] > 0 else np.sin(rows)).sum(0),
        relaxed,
        lambda rows, weights: weights[np.ix_(*(rows[:, :2].T * 9).astype(int))].sum(),
        lambda rows, weights: weights[np.ix_(*(rows[:, :2].T * 30).astype(int))].sum(),
    ],
)
def test_groups_of_rows_of_a_long_table(of_group):
    def f(table, weights, starts):
        found = np.zeros((len(starts) - 1, 64))
        for k in range(len(found)):
            found[k] = of_group(table[starts[k] : starts[k + 1]], weights)
        return found

    starts = np.cumsum([0, *[3, 0, 1, 90, 7] * 8])
    assert_matches(f, (RNG.normal(size=(3000, 64)), RNG.normal(size=(64, 64)), starts), slack=1000)


def test_the_products_of_a_group_need_no_room_for_the_whole_table():
    def f(table, ends):
        rows = table[ends[0] : ends[1]]
        return (rows @ rows.T).max()

    args = RNG.normal(size=(20_000, 3)), np.array([50, 60])
    assert assert_matches(f, args).lower(*args).report().temporary_bytes < 50e6


def test_a_branch_that_reads_part_of_a_product_leaves_it_whole():
    def f(a, b, counts):
        total = 0.0
        for n in counts:
            total += a[:n].sum()
            y = (a + n) @ b
            if n % 2:
                total += y[:n].sum()
            total += y.sum()
        return total

    assert_matches(f, (RNG.random((200, 100)), RNG.random((100, 150)), RNG.integers(1, 200, 50)), slack=100)
