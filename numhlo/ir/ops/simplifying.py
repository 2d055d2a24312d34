"""From a primitive to the function that emits it, for passes that hold only a node."""

from collections.abc import Callable
from typing import Any

from numhlo.ir import primitives as p
from numhlo.ir.graph import Primitive, Value
from numhlo.ir.ops.arithmetic import (
    add,
    and_,
    bounded,
    div,
    elementwise,
    eq,
    le,
    lt,
    maximum,
    minimum,
    mul,
    ne,
    not_,
    or_,
    select,
    sub,
)
from numhlo.ir.ops.combining import cumulative, reduce
from numhlo.ir.ops.making import broadcast, emit
from numhlo.ir.ops.moving import concatenate, dynamic_slice, reshape, reverse, slice_, transpose, update_slice

_SIMPLIFYING: dict[Primitive, Callable[..., Value]] = {
    **{p.add: add, p.sub: sub, p.mul: mul, p.div: div, p.and_: and_, p.or_: or_, p.not_: not_, p.select: select},
    **{p.eq: eq, p.ne: ne, p.lt: lt, p.le: le, p.max_: maximum, p.min_: minimum, p.bounded: bounded},
    **{p.broadcast: broadcast, p.reshape: reshape, p.transpose: transpose, p.reverse: reverse, p.slice_: slice_},
    **{p.reduce: reduce, p.cumulative: cumulative},
    p.convert: lambda x, dtype: x if x.dtype == dtype else elementwise(p.convert, x, dtype=dtype),
    p.concatenate: lambda *parts, axis: concatenate(parts, axis),
    p.dynamic_slice: lambda x, *starts, shape: dynamic_slice(x, starts, shape),
    p.update_slice: lambda x, update, *starts: update_slice(x, update, starts),
}


def simplified(op: Primitive, *inputs: Value, **params: Any) -> Value:
    """As `emit`, but through the function that skips what would change nothing."""
    if op in _SIMPLIFYING:
        return _SIMPLIFYING[op](*inputs, **params)
    return (elementwise if op.elementwise else emit)(op, *inputs, **params)
