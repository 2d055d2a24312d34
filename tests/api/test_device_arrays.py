"""`Array`s with compiled functions: kinds of results, writes in place, copies and threads."""

import collections
import dataclasses
import signal
import time
import types
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from oracle import assert_close

import numhlo
from numhlo import Array, to_device, to_numpy, trees

strict = numhlo.compile(strict=True)
Pair = collections.namedtuple("Pair", "left right")


def pointer(array):
    return array.storage.buffer.unsafe_buffer_pointer()


@strict
def increment(x):
    x += 1


@dataclasses.dataclass
class Model:
    w: object
    loss: object = None


def test_one_array_among_the_inputs_makes_fresh_results_arrays():
    @strict
    def f(model, y, n):
        model.loss = (model.w * y).sum()
        return model.w + y, y * 2, n + 1, model.w, y, model.w[1:], y[1:]

    model, y = Model(to_device(np.arange(3.0))), np.ones(3)
    total, doubled, count, w, same_y, w_tail, y_tail = f(model, y, 4)
    assert type(total) is type(doubled) is type(model.loss) is Array
    assert type(count) is int and w is model.w and same_y is y and np.shares_memory(y_tail, y)
    assert_close((np.arange(1.0, 4), np.full(3, 2.0), np.float64(3)), to_numpy((total, doubled, model.loss)))
    increment(w_tail)
    assert model.w.tolist() == [0, 2, 3]


def test_a_captured_array_is_a_fresh_input_too():
    weights = to_device(np.ones(3))
    f = strict(lambda x: x * weights)
    assert type(f(np.ones(3))) is Array
    increment(weights)
    assert f(np.ones(3)).tolist() == [2, 2, 2] and f.cache_info().compilations == 1


def test_a_bound_method_can_be_passed_in():
    x = to_device(np.arange(3.0))
    assert float(strict(lambda reduce: reduce(0) + 1)(x.sum)) == 4


def test_scalars_are_immutable_and_keep_their_value():
    x = to_device(np.arange(3.0))
    first = held = strict(lambda x: x[0])(x)
    increment(x)
    increment(first)
    first += 5
    assert (float(held), float(first)) == (0, 5)
    with pytest.raises(TypeError):
        held[...] = 1


def test_results_that_are_equal_or_views_keep_that_relation():
    @strict
    def f(x):
        y = x * 2
        return y, y[::-1], y.copy(), x.copy()

    x = to_device(np.arange(3.0))
    y, backwards, copy, x_copy = f(x)
    increment(y)
    increment(x_copy)
    assert [each.tolist() for each in (backwards, copy, x)] == [[5, 3, 1], [0, 2, 4], [0, 1, 2]]


def test_a_write_reuses_the_buffer_also_after_reads_and_through_views():
    x = to_device(np.zeros((50, 40)))
    row, before = x[7], pointer(x)
    for _ in range(2):
        increment(x)
        repr(x), to_numpy(x), float(x[0, 0])
        increment(row)
    assert pointer(x) == before
    assert float(row[0]) == 4 and float(x[0, 0]) == 2


def test_snapshots_stay_intact_and_are_read_only():
    x = to_device(np.arange(4.0))
    snapshots = np.asarray(x), np.asarray(x[::-2]), np.from_dlpack(x)
    increment(x)
    assert [each.tolist() for each in snapshots] == [[0, 1, 2, 3], [3, 1], [0, 1, 2, 3]]
    assert not any(each.flags.writeable for each in snapshots)
    assert x.tolist() == [1, 2, 3, 4]


def test_rebinding_an_attribute_donates_nothing():
    @strict
    def step(model):
        model.w = model.w - 1

    model = Model(old := to_device(np.ones(3)))
    step(model)
    assert (old.tolist(), model.w.tolist()) == ([1, 1, 1], [0, 0, 0])


def test_overlapping_views_and_one_array_passed_twice():
    def shift(a, b):
        a += b
        return b.sum()

    compiled = strict(shift)
    for split in (lambda x: (x[1:], x[:-1]), lambda x: (x[1:], x.copy()[:-1]), lambda x: (x, x), lambda x: (x, +x)):
        host, device = np.arange(5.0), to_device(np.arange(5.0))
        assert_close((shift(*split(host)), host), to_numpy((compiled(*split(device)), device)))


def test_views_at_different_offsets_share_one_program():
    @strict
    def scale(window):
        window *= 2
        return window.sum()

    x = to_device(np.ones((4, 6)))
    assert [float(scale(x[i, i : i + 2])) for i in range(4)] == [4] * 4
    assert scale.cache_info().compilations == 1
    assert_close(1 + np.eye(4, 6) + np.eye(4, 6, 1), to_numpy(x))


def test_an_exception_costs_no_array():
    @strict
    def f(x, y, index):
        x += 1
        x[index] = 9
        y += 1

    x, y = to_device((np.zeros(3), np.zeros(3)))
    with pytest.raises(IndexError):
        f(x, y, np.int64(3))
    assert (x.tolist(), y.tolist()) == ([1, 1, 1], [0, 0, 0])


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_an_interrupt_during_a_launch_costs_no_array():
    @strict
    def spin(x, trips):
        for _ in range(trips):
            x[:] = np.sin(x) + 1

    x = to_device(np.zeros(1000))
    spin(x, np.int64(1))
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
            while True:
                spin(x, np.int64(5000))
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert np.allclose(np.asarray(x), 1.934563)


class Slotted:
    __slots__ = ("value",)


def every_kind_of_tree():
    slotted, shared = Slotted(), np.arange(3, dtype=np.int8)
    slotted.value = np.float32(2)
    return {
        "sequences": (shared, [shared, Pair(np.eye(2).T, 1.5)]),
        "objects": (Model(np.zeros((0, 2)), "text"), slotted, types.SimpleNamespace(z=np.array(1j))),
        "mappings": (collections.OrderedDict(a=np.ones(2, bool)), collections.defaultdict(list, b=np.arange(9)[::-2])),
        "others": (None, len, np.ones(2, ml_dtypes.bfloat16)),
    }


def test_trees_go_there_and_back():
    tree = every_kind_of_tree()
    moved = to_device(tree)
    assert not any(isinstance(leaf, (np.ndarray, np.generic)) for _, leaf in trees.leaves(moved))
    assert moved["sequences"][0] is moved["sequences"][1][0]
    assert numhlo.wait(moved) is moved
    assert_close(every_kind_of_tree(), to_numpy(moved))
    assert_close(every_kind_of_tree(), tree)


def test_objects_with_state_in_c_pass_through():
    class Recent(collections.deque):
        pass

    tree = [time.gmtime(0), Recent([1])]
    assert to_device(tree) == tree


def test_a_cyclic_tree_stays_cyclic():
    model = Model(np.ones(2))
    model.loss = (model, [model])
    moved = numhlo.wait(to_device(model))
    assert moved.loss[0] is moved.loss[1][0] is moved and type(moved.w) is Array


def test_transfers_share_no_writable_memory():
    source = np.zeros(1 << 12)
    source = source[-source.ctypes.data % 64 // 8 :][:1024]  # aligned, so that XLA could share it
    first = to_device(source)
    second, back = to_device(first), to_numpy(first)
    source += 1
    back += 2
    increment(second)
    assert [float(each[0]) for each in (first, second, source, back)] == [0, 1, 1, 2]
    assert not np.shares_memory(to_numpy(source), source)


def test_transfers_fix_byte_order_and_refuse_what_a_device_cannot_hold():
    assert to_device(np.arange(3, dtype=">i4")).tolist() == [0, 1, 2]
    for array in (np.array(["a"]), np.array([None]), np.ma.masked_array([1.0])):
        with pytest.raises(TypeError, match="cannot go to a device"):
            to_device([array])


def test_threads_share_programs_and_read_one_array():
    shared = to_device(np.arange(8.0))

    @strict
    def accumulate(total, scale):
        total += shared * scale

    def work(scale):
        total = to_device(np.zeros(8))
        for index in range(100):
            accumulate(total, scale)
            total[index % 8] -= shared[index % 8]
        return to_numpy(total)

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(work, [1.0, 2.0, 3.0, 4.0]))
    visits = np.bincount(np.arange(100) % 8)
    assert_close([np.arange(8.0) * (100 * scale - visits) for scale in (1, 2, 3, 4)], found)
    assert accumulate.cache_info().compilations == 1


def test_wait_names_a_donated_array_in_a_cyclic_tree():
    gone = to_device(np.ones(3))
    numhlo.compile(lambda x: x + 1, donate=[0])(gone)
    tree = {"kept": (to_device(np.ones(2)), None, 3), "gone": [gone]}
    tree["self"] = tree
    with pytest.raises(numhlo.DonatedArrayError, match=r"tree\['gone'\]\[0\]"):
        numhlo.wait(tree)
    del tree["gone"]
    assert numhlo.wait(tree) is tree


def test_wait_and_donation_call_no_operator_of_a_named_tuple():
    class Pair(collections.namedtuple("Pair", "x y")):
        def __radd__(self, other):
            raise AssertionError

    pair = Pair(*to_device([np.ones(3), np.ones(3)]))
    assert numhlo.wait(pair) is pair
    result = numhlo.compile(lambda p: Pair(p.x + 1, p.y * 3), donate=[0])(pair)
    assert_close(to_numpy(tuple(result)), (np.full(3, 2.0), np.full(3, 3.0)))
