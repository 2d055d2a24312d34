"""Host memory that programs on the CPU read and write directly.

XLA shares only memory that is aligned to 64 bytes, and writes only to its own. Fresh pages cost more than a copy,
so buffers that have served are kept for the next call.
"""

import collections
import ctypes
import functools
import math
import mmap
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from numhlo import thresholds
from numhlo.runtime import forks
from numhlo.runtime.blank_buffers import blank
from numhlo.runtime.devices import Device, putter

ALIGNMENT = 64
Key = tuple[Any, ...]  # a device, a shape, a dtype, and perhaps LENT
# Marks buffers that served as `Array`s. Only XLA knows if a snapshot still shows one, so only it may write there.
LENT = "lent"


def is_recycled(device: Device, nbytes: int) -> bool:
    """Whether a new `Array` of this size takes its memory from the pool, and gives it back when it dies."""
    return (
        device.platform == "cpu" and device.mesh is None and thresholds.SHARED_BYTES <= nbytes <= thresholds.POOL_BYTES
    )


def address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def aligned_empty(size: int, dtype: np.dtype) -> np.ndarray:
    raw = np.zeros(size * dtype.itemsize + ALIGNMENT, np.uint8)
    start = -address(raw) % ALIGNMENT
    return raw[start : start + size * dtype.itemsize].view(dtype)


class Memory:
    """Lends NumPy the bytes at an address, and keeps their owner alive."""

    __slots__ = ("__array_interface__", "owner")

    def __init__(self, owner: Any, pointer: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.owner = owner
        self.__array_interface__ = {"data": (pointer, False), "shape": shape, "typestr": dtype.str, "version": 3}

    def array(self, dtype: np.dtype) -> np.ndarray:
        array = np.asarray(self)
        return array if array.dtype is dtype else array.view(dtype)


def contents(buffer: Any, key: Key) -> np.ndarray:
    """A writable ndarray on the memory of a finished CPU buffer."""
    return Memory(buffer, buffer.unsafe_buffer_pointer(), key[1], key[2]).array(key[2])


def _address_of_transferred(buffer: Any) -> int:
    """For a buffer that no program made, `unsafe_buffer_pointer` imports all of jax."""
    try:
        return address(np.frombuffer(buffer, np.uint8))
    except BufferError:  # bfloat16
        from numhlo.runtime.jaxlib_adapter.standalone import import_jax

        import_jax()
        return buffer.unsafe_buffer_pointer()


class _Pool:
    def __init__(self) -> None:
        self._idle: collections.OrderedDict[Key, list[Any]] = collections.OrderedDict()
        self._bytes = 0
        self._lock = forks.released_in_child(threading.Lock())

    def take(self, key: Key) -> Any:
        """A buffer that XLA owns, with arbitrary contents."""
        with self._lock:
            if buffers := self._idle.get(key):
                self._bytes -= _nbytes(key)
                return buffers.pop()
        return blank(*key[:3])

    def give(self, key: Key, buffer: Any) -> None:
        # A garbage collection can call this from inside `take`, so it must not wait.
        if self._lock.locked():
            return
        with self._lock:  # an interrupt could come between `acquire` and a `try`, and leave it locked for good
            self._idle.setdefault(key, []).append(buffer)
            self._idle.move_to_end(key)
            self._bytes += _nbytes(key)
            while self._bytes > thresholds.POOL_BYTES or len(self._idle) > thresholds.POOL_KINDS:
                oldest, buffers = self._idle.popitem(last=False)
                self._bytes -= _nbytes(oldest) * len(buffers)


def _nbytes(key: Key) -> int:
    return math.prod(key[1]) * key[2].itemsize


pool = _Pool()


class Result(ctypes.Array):
    """The memory of a result. It goes back to the pool when the last ndarray on it dies.

    NumPy lets a read-only array become writable again only if its base has the buffer protocol, which ctypes supplies.
    """

    _type_, _length_ = ctypes.c_ubyte, 0
    key: Key
    owner: Any

    def __del__(self, give: Any = pool.give) -> None:
        give(self.key, self.owner)


@functools.lru_cache(maxsize=thresholds.POOL_KINDS)
def _result_class(nbytes: int) -> Any:
    return type("Result", (Result,), {"_length_": nbytes})


def recycled_result(buffer: Any, key: Key) -> np.ndarray:
    memory = _result_class(_nbytes(key)).from_address(buffer.unsafe_buffer_pointer())
    memory.key, memory.owner = key, buffer
    return np.ndarray(key[1], key[2], memory)


def staged(array: np.ndarray, key: Key) -> Any:
    """A pooled buffer that holds a copy of `array`."""
    buffer = pool.take(key)
    dtype = np.dtype(np.uint8) if key[2] == np.bool_ else key[2]  # the cast makes a one of any byte that is True
    Memory(buffer, _address_of_transferred(buffer), key[1], dtype).array(dtype)[...] = array
    return buffer


def bytes_of(vector: np.ndarray) -> memoryview:
    return vector.view(np.uint8).data


def writable_copy(buffer: Any, key: Key) -> tuple[Any, memoryview]:
    """A copy of a CPU buffer, and its bytes."""
    from numhlo.runtime.jaxlib_adapter import read_buffer

    elements = aligned_empty(math.prod(key[1]), key[2])
    elements[...] = read_buffer(buffer).reshape(-1)
    copy = putter(*key, True)(elements.reshape(key[1]))
    assert _address_of_transferred(copy) == address(elements), "XLA copied aligned memory"
    return copy, bytes_of(elements)


def slack(dtype: np.dtype) -> int:
    """How many elements `widened` adds."""
    return ALIGNMENT // dtype.itemsize


def widened(array: np.ndarray, key: Key) -> tuple[Any, int]:
    """A vector on a contiguous array's memory, from the aligned address before it, and the array's offset in it."""
    pointer, dtype = address(array), key[2]
    before = pointer % ALIGNMENT
    last, widened_last = pointer + array.nbytes - 1, pointer - before + array.nbytes + ALIGNMENT - 1
    if before % dtype.itemsize or last // mmap.PAGESIZE != widened_last // mmap.PAGESIZE:
        copy = aligned_empty(key[1][0], dtype)  # the vector would reach into a page that may not be mapped
        copy[: array.size] = array.reshape(-1)
        return putter(*key, True)(copy), 0
    # XLA lets go of what it shares only at a later call, so it must not own the array. The launcher holds that.
    return putter(*key, True)(Memory(None, pointer - before, key[1], dtype).array(dtype)), before // dtype.itemsize


class Parcel:
    """Small arguments, packed into one vector per dtype. On the CPU the vectors are shared with XLA once, for good."""

    def __init__(self, keys: Sequence[Key], places: Sequence[tuple[int, int, tuple[int, ...]]]) -> None:
        self._keys = keys
        self.vectors = [aligned_empty(shape[0], dtype) for _, shape, dtype in keys]
        self.bytes = list(map(bytes_of, self.vectors))
        self.slots = [self.vectors[i][start : start + math.prod(shape)].reshape(shape) for i, start, shape in places]
        if all(device.platform == "cpu" for device, _, _ in keys):
            self.buffers = [putter(*key, True)(vector) for key, vector in zip(keys, self.vectors, strict=True)]
            shared = list(map(_address_of_transferred, self.buffers)) == list(map(address, self.vectors))
            assert shared, "XLA copied aligned memory"

    def transfer(self) -> list[Any]:
        return [key[0].put(vector) for key, vector in zip(self._keys, self.vectors, strict=True)]
