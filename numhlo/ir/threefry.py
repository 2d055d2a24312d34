"""Threefry-2x32 with 20 rounds, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).

The key, the counter and the result are each a uint64, whose low half is the algorithm's first word.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.ir import ops
from numhlo.ir.dtypes import UINT64
from numhlo.ir.graph import Primitive, Type, Value
from numhlo.ir.primitives import require

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
_CHUNK = 1 << 14  # elements that NumPy takes through all rounds while they are in the cache


def encrypt(key: Any, counter: Any, rotate: Callable[[Any, int], Any]) -> tuple[Any, Any]:
    """The rounds, on pairs of uint32 ndarrays or graph values."""
    keys = (*key, key[0] ^ key[1] ^ _PARITY)
    a, b = counter[0] + keys[0], counter[1] + keys[1]
    for group in range(1, 6):
        for distance in _ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = rotate(b, distance) ^ a
        a, b = a + keys[group % 3], b + (keys[(group + 1) % 3] + group)
    return a, b


def in_numpy(key: np.ndarray, counter: np.ndarray) -> np.ndarray:
    """`key` has one element, or the shape of `counter`."""
    keys, counters, result = key.reshape(-1), counter.reshape(-1), np.empty(counter.size, UINT64)
    for start in range(0, counter.size, _CHUNK):
        part = slice(start, start + _CHUNK)
        words = (keys if key.size == 1 else keys[part], counters[part])
        own_key, own_counter = [(x.astype(np.uint32), (x >> 32).astype(np.uint32)) for x in words]
        low, high = encrypt(own_key, own_counter, lambda x, distance: (x << distance) | (x >> (32 - distance)))
        result[part] = high.astype(UINT64) << 32 | low
    return result.reshape(counter.shape)


def _threefry(key: Type, counter: Type) -> Type:
    require(key == counter and key.dtype == UINT64, "needs uint64 operands of one shape")
    return key


threefry = Primitive("threefry", _threefry, in_numpy, elementwise=True)
# A key that differs between the examples of each of the innermost `levels` calls of `vmap`. Batching removes it, so it
# is never lowered.
example_key = Primitive("example_key", lambda key, *, levels: key)


def key_per_example(key: Value, levels: int) -> Value:
    return ops.emit(example_key, key, levels=levels) if levels else key


def in_arithmetic(key: Value, counter: Value) -> Value:
    """The primitive as integer operations, which give the same bits on every device."""
    halves = [(ops.convert(x, np.uint32), ops.convert(ops.shr(x, 32), np.uint32)) for x in (key, counter)]
    low, high = encrypt(halves[0], halves[1], lambda x, n: ops.shl(x, n) | ops.shr(x, 32 - n))
    return ops.shl(ops.convert(high, UINT64), 32) | ops.convert(low, UINT64)
