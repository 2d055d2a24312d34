"""Counter-based random bits."""

import math
from typing import Any

import numpy as np

from numhlo.ir import ops, threefry
from numhlo.ir.dtypes import UINT64
from numhlo.ops.dispatch import as_operands, is_traced, operation
from numhlo.tracer.values import TracedScalar, as_shape, new_array, scalar_value, weak_type


def _word(value: Any) -> Any:
    """A Python int as a uint64, which it must fit."""
    if weak_type(value) is not int:
        return value
    return TracedScalar(scalar_value(value, UINT64)) if is_traced(value) else np.uint64(value)


@operation
def random_bits(key: Any, counter: Any, shape: Any) -> Any:
    """A uint64 array whose element `i`, in row-major order, is Threefry-2x32-20 of `counter + i` under `key`.

    `key` and `counter` are integers of 64 bits. The result is the same in NumPy and on every device.
    """
    words, shape = as_operands(_word(key), _word(counter)), as_shape(shape)
    for name, word in zip(("key", "counter"), words, strict=True):
        if word.shape or word.dtype.kind not in "iu":
            raise TypeError(f"the {name} must be one integer, not {word.dtype} of shape {word.shape}")
    if min(shape, default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    key, counter = (word.astype(UINT64) for word in words)
    if not is_traced(key):
        return threefry.in_numpy(key, np.arange(math.prod(shape), dtype=UINT64) + counter).reshape(shape)
    # Summed over the axes, since a reshape would keep XLA from splitting the work between devices.
    positions = ops.broadcast(counter.value, shape, ())
    for axis in range(len(shape)):
        steps = ops.convert(ops.iota(shape[axis : axis + 1]), UINT64) * math.prod(shape[axis + 1 :])
        positions = positions + ops.broadcast(steps, shape, (axis,))
    return new_array(ops.emit(threefry.threefry, ops.broadcast(key.value, shape, ()), positions))
