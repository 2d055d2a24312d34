"""`Array`s outside `compile`, against ndarrays."""

import collections
import copy
import gc
import math
import operator
import os
import pickle
import traceback
import warnings
import weakref
import zlib

import catalog
import ml_dtypes
import numpy as np
import pytest
from oracle import assert_close, outcome

import numhlo
from numhlo import Array, FallbackWarning, thresholds, to_device, to_numpy
from numhlo.api.eager import host
from numhlo.runtime.executables import Executable

STRIDE = int(os.environ.get("NUMHLO_EAGER_STRIDE", 8))  # 1 runs the whole catalog


def sample():
    return np.arange(24.0).reshape(2, 3, 4)


@pytest.fixture
def compilations(monkeypatch):
    built, build = [], Executable.__init__
    monkeypatch.setattr(Executable, "__init__", lambda *args, **kwargs: built.append(build(*args, **kwargs)))
    return built


VIEWS = [
    lambda x: x[1],
    lambda x: x[-1, ::-2, None, 1:3][1:, 0],
    lambda x: x[..., np.int64(2)].T[::-1][::-1],
    lambda x: x[1, 2, 3, ...],
    lambda x: x[1:].reshape(6, -1)[2:].ravel()[1::3],
    lambda x: x.mT[1, 1:].swapaxes(0, 1)[5:],
    lambda x: np.moveaxis(x, 0, -1)[1].diagonal(),
    lambda x: np.broadcast_to(x[1, :, 1:2], (2, 3, 5))[1, 1:],
    lambda x: np.flip(np.flip(x, 1), axis=1).reshape(-1, order="C")[3:],
    lambda x: np.expand_dims(x.real, (0, 2)).squeeze().astype(float, copy=False)[1],
]


@pytest.mark.parametrize("view", VIEWS)
def test_views_need_no_program_and_follow_writes(view, compilations):
    plain, array = sample(), to_device(sample())
    want, got = view(plain), view(array)
    assert not compilations
    assert (got.flags.writeable, got.flags.c_contiguous) == (want.flags.writeable, want.flags.c_contiguous)
    for whole, part in ((plain, want), (array, got)):
        whole += 100
        if part.flags.writeable:
            part[...] = -1
    assert_close((plain, want.copy()), to_numpy((array, got)))


def assign(x, key, value):
    x[key] = value


def add_to_row(x):
    x[1, 0] += x[0, 1]
    x[0, 0, 0] -= 3


def swap(x):
    x[0, 0, 0], x[1, 1, 1] = x[1, 1, 1], x[0, 0, 0]


def write_to_copies(x):
    x.T.reshape(-1)[0] = x[[0]][0, 0, 0] = x.flatten()[0] = 7


def assign_attributes(x):
    z, row = x * 1j, x[1, 2]
    z.real, z[0].imag, row.shape = 2, -1, (2, 2)
    row.flat[[0, 3]] = row.flat[1]
    x[0].flat = [7, 8]
    row.flags.writeable = False
    return z, row, row.strides, row.flags["W"], row.T.flags.f_contiguous


def sizes_from_data(x):
    two = (x > 21).sum()
    return x.reshape(two, -1), x.sum(axis=two), np.tile(x[0, 0], two), np.repeat(x[0, 0], two)


OPERATIONS = [
    lambda x: (x[1, -1, 2], x[0][0][0][()], [row[0, 1] for row in x], list(reversed(x[0, 0])), list(x[0, :2].flat)),
    lambda x: (x[[1, 0], 1:, -1], x[:, x[0, :, 0] > 1, ::2], x[x > 20], x[True, 1:], x[[]], x[..., x[0, 0].argmax()]),
    lambda x: (2 * x - np.ones(4), [1, 2, 3, 4] / (x + 1), x**2, np.float32(2) + x, x @ x.mT, 5 in x, divmod(x, 5)),
    lambda x: (x.sum(axis=0), x.sum(axis=1), x.max() - 1, np.add.reduce(x, 2), np.concatenate([x, sample()])),
    lambda x: (np.shape(x), np.ndim(x), np.result_type(x, 1j), np.shares_memory(x[0], x[1]), np.shares_memory(x, x.T)),
    lambda x: (x.astype(np.uint64) + (2**64 - 30), x + 2**70),
    lambda x: np.multiply(x[0], 2, out=x[1]),
    lambda x: (np.isnan(x[:0]), x[:, 3:].sum(), x.flat[5], np.array(x.flat)),
    lambda x: assign(x, (0, 1, 2), 5),
    lambda x: assign(x, np.s_[:, 1:], x[:, :-1]),
    lambda x: assign(x, np.s_[[1, 0], 1:, 2], [[1, 2], [3, 4]]),
    lambda x: assign(x, x > 3, 0),
    add_to_row,
    swap,
    write_to_copies,
    assign_attributes,
    sizes_from_data,
    lambda x: [np.tensordot(x[0], x[0].T if n == 1 else x[0], n) for n in (1, 2)],
]


@pytest.mark.filterwarnings("ignore:Setting the shape")
@pytest.mark.parametrize("operation", OPERATIONS)
def test_an_operation_matches_numpy(operation):
    plain, array = sample(), to_device(sample())
    assert_close((operation(plain), plain), to_numpy((operation(array), array)))


ERRORS = [
    lambda x: x[2],
    lambda x: x[0, 0, 4],
    lambda x: x[0, 0, 0, 0],
    lambda x: x[1.0],
    lambda x: x[::0],
    lambda x: x[[5]],
    lambda x: x.reshape(5, -1),
    lambda x: x + np.ones(5),
    lambda x: np.sum(x, axis=3),
    lambda x: np.add(x.astype(np.int8), 300),
    lambda x: assign(x, (0, 0, 0), [1, 2]),
    lambda x: assign(x, 2, 0),
    lambda x: assign(x[0].diagonal(), 0, 0),
    lambda x: bool(x),
    lambda x: operator.index(x[0, 0, 0]),
]


@pytest.mark.parametrize("operation", ERRORS)
def test_an_error_has_numpys_type_and_none_of_our_frames(operation):
    with pytest.raises(Exception) as want:
        operation(sample())
    with pytest.raises(want.type) as got:
        operation(to_device(sample()))
    assert {frame.filename for frame in traceback.extract_tb(got.tb)} == {__file__}


def test_an_ndarray_is_updated_in_place():
    total = before = np.zeros(4)
    total += to_device(np.arange(4.0))
    total[:2] = to_device(np.full(2, 9.0))
    assert total is before and total.tolist() == [9, 9, 2, 3]
    assert np.arange(5)[to_device(np.array([3, 1]))].tolist() == [3, 1]


def test_integers_and_positions_do_not_compile_per_value(compilations, monkeypatch):
    monkeypatch.setattr(thresholds, "EAGER_SECONDS_IN_NUMPY", 0)

    def sweep(x, positions):
        for i in positions:
            x[i] = x[i + 1] * i
            x[i : i + 2] += i
            x[[i, i + 3]] = i
        return x

    array = sweep(to_device(np.arange(40)), range(3))
    compilations.clear()
    assert_close(sweep(np.arange(40), range(30)), to_numpy(sweep(array, range(3, 30))))
    assert not compilations


def test_caches_keep_no_array_alive():
    x, operand = to_device(np.ones((7, 11))), np.ones(11)
    x[1:] += x[0] * operand
    references = [weakref.ref(each) for each in (x, x.storage.buffer, operand)]
    del x, operand
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_a_scalar_acts_as_numpys():
    count, half = to_device((np.int64(3), np.float32(2.5)))
    assert {3: "found"}[count] == "found" and "abcd"[count] == "d" and len(range(count)) == 3
    assert (f"{half:.2f}", str(half), round(half), math.floor(half), half.item()) == ("2.50", "2.5", 2, 2, 2.5)
    assert half == pytest.approx(2.5)
    for use in (hash, len, iter):
        with pytest.raises(TypeError):
            use(to_device(np.array(1.0)))


def test_printing():
    x = to_device(np.arange(4, dtype=np.int32).reshape(2, 2), "cpu")
    assert str(x.T) == "[[0 2]\n [1 3]]"
    assert repr(x) == "Array([[0, 1],\n       [2, 3]], dtype=int32, device=cpu:0)"
    assert repr(x[:0]) == "Array([], shape=(0, 2), dtype=int32, device=cpu:0)"


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_independent_and_keep_their_kind(duplicate):
    x = to_device(sample())
    originals = x, x[1, ::-1], x[1, 1, 1], to_device(np.ones(2, ml_dtypes.bfloat16))
    want, copies = to_numpy(originals), tuple(map(duplicate, originals))
    x += 100
    assert all(type(each) is Array for each in copies)
    assert_close(want, to_numpy(copies))


def test_dlpack_reaches_numpy_and_jax():
    import jax.dlpack

    for dtype in (np.float32, ml_dtypes.bfloat16):
        x = to_device(sample().astype(dtype), "cpu")
        exported = jax.dlpack.from_dlpack(x[1, ::-1])
        assert_close(sample()[1, ::-1].astype(dtype), np.array(exported))
    x = to_device(sample(), "cpu")
    assert np.shares_memory(np.from_dlpack(x), np.asarray(x))
    assert np.from_dlpack(x, copy=True).flags.writeable


def test_a_part_in_another_dtype_is_read_only():
    z = to_device(np.array([1 + 2j]))
    assert z.imag.tolist() == [2]
    with pytest.raises(ValueError, match="read-only"):
        z.real[0] = 0


def test_what_has_no_program_warns_once_and_keeps_writes_and_views(monkeypatch):
    monkeypatch.setattr(host, "_warned", set())
    x = to_device(np.array([1.0, 2.0, 4.0]))
    with pytest.warns(FallbackWarning, match="runs in NumPy on the host") as caught:
        assert x.astype(str).tolist() == ["1.0", "2.0", "4.0"]
        x.astype(object)
        x[1:].setfield(8.0, np.float64)
        tail = x[1:].getfield(np.float64)
    assert [each.filename for each in caught] == [__file__] * 3
    tail += 1
    assert x.tolist() == [1, 9, 9]


def test_a_compiled_function_that_falls_back_gives_the_only_warning(monkeypatch):
    monkeypatch.setattr(host, "_warned", set())
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert numhlo.compile(lambda x: x.astype(str)[0])(to_device(np.ones(2))) == "1.0"
    assert len(caught) == 1


def is_sampled(case):
    sees_memory_order = case.name in ("copy", "ndarray.copy")
    never_asks_the_array = case.name in ("isscalar", "bfloat16")
    never_asks_the_array |= str(getattr(case.function, "__module__", "")).startswith("numpy.polynomial")
    return zlib.crc32(case.name.encode()) % STRIDE == 0 and not sees_memory_order and not never_asks_the_array


@pytest.mark.parametrize("case", list(filter(is_sampled, catalog.load())), ids=lambda case: case.name)
def test_a_sample_of_the_table_runs_on_arrays(case):
    dtype = np.float64 if np.float64 in case.dtypes else case.dtypes[-1]
    want, got = (outcome(case.call, put(case.arguments(dtype))) for put in (tuple, to_device))
    for each in (want, got):
        each.pop("aliasing", None)
    assert_close(want, to_numpy(got), case.slack)


@pytest.mark.filterwarnings("ignore::numhlo.FallbackWarning")
def test_arrays_in_other_containers():
    x = to_device(np.arange(2.0))
    for container in (collections.deque, collections.UserList):
        assert np.concatenate(container([x, x])).tolist() == [0, 1, 0, 1]


@pytest.mark.filterwarnings("ignore::numhlo.FallbackWarning")
def test_a_function_on_the_host_does_not_undo_its_callbacks_write():
    x = to_device(np.arange(2.0))
    np.apply_along_axis(lambda row: str(assign(x, 0, 9)), 0, x)
    assert x.tolist() == [9, 1]
