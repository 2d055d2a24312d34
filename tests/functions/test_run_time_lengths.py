"""Arrays whose lengths depend on the data stay in one program."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from oracle import assert_matches

import numhlo

# Selections of none, one, some and all of the elements.
VECTORS = [(np.array(x, float),) for x in ([-1] * 6, [0, 0, 3, 0, 0, 0], [2, -1, 2, 5, 0, 1], [6, 5, 4, 4, 2, 1])]


def test_one_program_serves_every_length():
    def chain(x):
        y = x[x > 0]
        values, counts = np.unique(y, return_counts=True)
        table = np.column_stack([np.arange(len(y)), np.sort(y), np.ones(y.shape)])
        rest = np.setdiff1d(x, y[:1])
        return np.repeat(values, counts), table.reshape(-1), table.T.flatten(), np.r_[rest, y], np.insert(y, 0, 7)

    assert assert_matches(chain, *VECTORS).cache_info().compilations == 1


def test_a_length_of_one_broadcasts_and_others_must_agree():
    def combine(x):
        x[:2] = x[x > 2][:2]
        return x[x > 2] + x[x >= 0], x[:2] * x[x == x.max()]

    assert_matches(combine, *VECTORS, (np.array([-1, -1, 3, 0.5, -1, 1]),), (np.array([3, 4, -1, -1, -1, -1.0]),))


def test_a_stack_of_one_broadcasts_in_products():
    def products(a, n):
        return np.vecdot(a[:n], a), a[:n, None] @ a[..., None]

    assert_matches(products, *((np.arange(6.0).reshape(3, 2), np.int64(n)) for n in (1, 2, 3)))


def test_flat_does_not_count_the_padding():
    def write(x, places, n):
        x.flat[places[:, :n]] = [10, 20, 30]
        return places[:, :n].flat[1]

    assert_matches(write, *((np.zeros(6), np.arange(6).reshape(2, 3), np.int64(n)) for n in (1, 2, 0)))


def test_sizes_that_follow_a_counter_need_no_unrolling():
    def triangle(x):
        total = 0.0
        for i in range(len(x)):
            row = np.concatenate([np.arange(i), np.zeros(len(x) - i)])
            total += row @ x + np.delete(x, i)[0]
        return total

    compiled = assert_matches(triangle, (np.linspace(0, 1, 300),))
    assert len(list(compiled.lower(np.zeros(300)).graph.walk())) < 200


def test_a_capacity_grows_when_a_call_outgrows_it():
    def expand(x, counts):
        x += 1
        return np.repeat(x, counts), np.arange(counts.max())

    calls = [
        (np.arange(3.0), np.array(counts)) for counts in ([1, 0, 2], [9, 8, 70], [900, 1, 5], [700, 0, 0], [1, -1, 1])
    ]
    assert assert_matches(expand, *calls[:2]).cache_info().compilations == 1
    assert assert_matches(expand, *calls).cache_info().compilations == 2


def test_a_call_that_outgrows_a_capacity_writes_once():
    def expand(x, counts):
        x += 1
        return np.repeat(x, counts)

    x = numhlo.to_device(np.zeros(2))
    compiled = numhlo.compile(expand, strict=True)
    assert compiled(x, np.array([1, 2])).tolist() == [1] * 3
    assert compiled(x, np.array([900, 2])).tolist() == [2] * 902
    assert x.tolist() == [2, 2]


def test_a_reshaped_prefix_is_a_view():
    def write(x, n):
        x[:n].reshape(-1, 2)[:, 1] = -1
        x[:n].ravel()[::3] += 10
        return x[:n].reshape(-1, 2)

    assert_matches(write, *((np.arange(12.0).reshape(4, 3), np.int64(n)) for n in (2, 4, 0, 3)))


def test_a_shrinking_array_is_carried_by_a_loop():
    def escape_times(c):
        rows, columns = np.mgrid[0 : c.shape[0], 0 : c.shape[1]]
        times, c = np.zeros(c.shape, int), c.copy()
        rows.shape = columns.shape = c.shape = c.size
        z = np.zeros(c.shape, complex)
        for step in range(12):
            if not len(z):
                break
            z = z * z + c
            gone = abs(z) > 2
            times[rows[gone], columns[gone]] = step + 1
            z, c, rows, columns = z[~gone], c[~gone], rows[~gone], columns[~gone]
        return times

    assert_matches(escape_times, (np.linspace(-2, 1, 5) + 1j * np.linspace(-1, 1, 4)[:, None],))


def test_views_with_another_dtype_are_live():
    def write(z, x, i):
        real, bits = z.real, x[1:].view(np.int64)
        z *= 1j
        z.imag[i:] += real[i:]
        for k in range(len(x)):
            z.real[k] -= x[k]
        x[1] = 2
        bits[i] += 1
        x.view(complex)[0] *= 1j
        fresh = z * 2
        return real, real[::2], bits, fresh, fresh.imag, (z + 1).real, z[:i].imag

    assert_matches(write, *((np.arange(4.0) * (1 + 2j), np.arange(4.0), np.int64(i)) for i in (1, 2, 3)))


def write_to_windows(x):
    sliding_window_view(x, 2, writeable=True)[[0]] = 1


def shape_of_an_argument(x):
    x.shape = (2, 3)


def shape_under_a_branch(x):
    y = x.copy()
    if x[0] > 0:
        y.shape = (2, 3)
    return y.ndim


def write_to_a_possible_view(x):
    x[np.argmax(x) :].reshape(-1, 2)[0] = 1


@pytest.mark.parametrize(
    "function",
    [
        write_to_windows,
        shape_of_an_argument,
        shape_under_a_branch,
        lambda x: x[np.argmax(x) :].reshape(-1, 2),
        write_to_a_possible_view,
        lambda x: as_strided(x[:3], (4,), (8,)),
        lambda x: as_strided(x, (2,), (4,)),
        lambda x: x[1:].strides,
        lambda x: x.view(np.matrix),
        lambda x: np.r_["r", x],
    ],
)
def test_what_cannot_be_followed_is_refused(function):
    with pytest.raises(numhlo.TraceError):
        numhlo.compile(function, strict=True)(np.arange(12.0)[::2])
