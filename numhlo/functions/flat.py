"""Reads and writes through `.flat`. Each takes the array itself."""

from typing import Any

import numpy as np

from numhlo.functions import shapes
from numhlo.functions.indexing import getitem, setitem
from numhlo.functions.selecting import cycled
from numhlo.functions.slicing import as_integer, checked_position
from numhlo.ir import ops
from numhlo.ir.dtypes import INT64
from numhlo.tracer.reshaping import unravel
from numhlo.tracer.sizes import sizes_of
from numhlo.tracer.state import refusal
from numhlo.tracer.table import implements
from numhlo.tracer.values import TracedArray, TracedScalar, as_array, new_array


def read_flat(x: Any, key: Any) -> Any:
    """NumPy has no function for this, to stand in the table."""
    return x.flat[key]


def write_flat(x: Any, key: Any, value: Any) -> None:
    x.flat[key] = value


def _is_integer(key: Any) -> bool:
    return isinstance(key, (int, np.integer, TracedScalar)) and as_array(key).dtype.kind in "iu"


def _element_key(x: TracedArray, key: Any) -> tuple[Any, ...]:
    position = ops.as_index(checked_position(as_integer(key), as_integer(x.size), 0))
    return tuple(TracedScalar(index, int).folded() for index in unravel(position, sizes_of(x))[: x.ndim])


def _require_plain(key: Any) -> None:
    if not isinstance(key, (slice, TracedArray, list)) and key is not Ellipsis:
        raise refusal("This index of `.flat` is not supported.")
    if isinstance(key, list) and as_array(key).dtype == bool:
        raise refusal("A list of booleans as an index of `.flat` is not supported.", "Make it an array.")


@implements(read_flat, padded=True)
def _get_flat(x: TracedArray, key: Any) -> Any:
    if _is_integer(key):
        return getitem(x, _element_key(x, key))
    _require_plain(key)
    return getitem(shapes.flatten(x), key).copy()


@implements(write_flat, padded=True)
def _set_flat(x: TracedArray, key: Any, value: Any) -> None:
    x.require_writeable()
    if _is_integer(key):
        setitem(x, _element_key(x, key), value)
        return
    _require_plain(key)
    flat, values = shapes.flatten(x), shapes.ravel(as_array(value, x.dtype)).unpadded()
    if values.size:
        target = as_array(getitem(flat, key))
        positions = ops.full(target.bounds, 0, INT64)
        for axis in range(target.ndim):  # in C order, not counting the padding
            positions = positions * target.length(axis) + ops.iota(target.bounds, axis)
        setitem(flat, key, values[0] if values.size == 1 else new_array(cycled(values, positions), target.lengths))
        x.write(ops.reshape(flat.value, x.shape))
