import gc
import itertools
import threading
import weakref

import numpy as np
import pytest

import numhlo
from numhlo import data


@pytest.mark.parametrize("seed", range(20))
def test_an_epoch_has_each_example_once(seed):
    rng = np.random.default_rng(seed)
    count, size, shuffle, drop_last = rng.integers([0, 1, 0, 0], [30, 12, 2, 2])
    x = np.arange(count)
    loader = data.Loader({"x": x, "more": (2 * x[:, None],)}, size, shuffle=shuffle, drop_last=drop_last, rng=rng)
    batches = list(loader)
    rest = [count % size] * bool(count % size and not drop_last)
    assert [len(batch["x"]) for batch in batches] == [size] * (count // size) + rest and len(loader) == len(batches)
    assert all(np.array_equal(batch["more"][0][:, 0], 2 * batch["x"]) for batch in batches)
    rows = [row for batch in batches for row in batch["x"]]
    assert len(set(rows)) == len(rows) and (shuffle or rows == list(range(len(rows))))
    assert not any(np.shares_memory(batch["x"], x) for batch in batches)


def test_each_epoch_has_a_new_order_that_the_seed_decides():
    def epochs(x):
        loader = data.Loader(x, 10, shuffle=True, rng=0)
        return [[batch.tolist() for batch in loader] for _ in range(2)]

    first, second = epochs(np.arange(20))
    assert first != second and epochs(numhlo.to_device(np.arange(20))) == [first, second]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: data.Loader((np.ones(3), np.ones(4)), 2), r"`data\[0\]` has 3, `data\[1\]` has 4"),
        (lambda: data.Loader((np.ones(2), [0, 1]), 2), r"`data\[1\]\[0\]` must be an array"),
        (lambda: data.Loader((), 2), "there is no array"),
        (lambda: data.Loader(np.ones(3), 0), "batch_size must be 1 or more"),
        (lambda: data.prefetch([], 0), "size must be 1 or more"),
        (lambda: data.prefetch(3), "needs an iterable"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_prefetch_gives_every_batch_even_from_a_reused_buffer():
    def source():
        buffer = np.zeros(100_000)
        for value in range(6):
            buffer[:] = value
            yield {"x": buffer, "name": str(value)}

    batches = list(data.prefetch(source()))
    assert all(type(batch["x"]) is numhlo.Array for batch in batches)
    assert [(set(batch["x"].tolist()), batch["name"]) for batch in batches] == [({n}, str(n)) for n in range(6)]


def test_prefetch_runs_ahead_by_its_size_frees_old_batches_and_stops():
    made, full = [], threading.Event()

    def source():
        for value in itertools.count():
            made.append(value)
            if value == 3:
                full.set()
            yield np.full(3, value)

    batches = data.prefetch(source(), 3)
    first = weakref.ref(next(batches))
    assert full.wait(30) and first() is None
    del batches
    gc.collect()
    assert made == [0, 1, 2, 3] and all(thread.name != "prefetch" for thread in threading.enumerate())


def test_prefetch_raises_the_sources_error_in_its_place():
    def source():
        yield np.ones(1)
        raise KeyError("no such file")

    batches = iter(data.prefetch(source()))
    assert next(batches).tolist() == [1]
    with pytest.raises(KeyError, match="no such file"):
        next(batches)
