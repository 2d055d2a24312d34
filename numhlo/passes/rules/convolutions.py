"""Other forms of the convolutions for which the CPU has no good kernel."""

import functools
import math
from collections.abc import Callable

from numhlo import thresholds
from numhlo.ir import Node, Value, dtypes, marks, ops, windows
from numhlo.ir.windows import Sliding
from numhlo.passes.rewriting import rule

_HALVES = (dtypes.FLOAT16, dtypes.BFLOAT16)


@rule(windows.convolution)
def cheaper_convolutions(node: Node) -> Value | None:
    (a, b), result, sliding, groups = node.inputs, node.params["result"], node.params["sliding"], node.params["groups"]
    dtype = node.output.dtype
    channels = a.shape[-2] if result == "input" else a.shape[-1] // groups
    by_taps = (groups > 1 and (result == "kernel" or channels == 1)) or dtype not in (dtypes.FLOAT32, *_HALVES)
    by_phases = result == "input" and groups == max(sliding.dilation) == 1 < max(sliding.stride)
    if not (by_taps or by_phases):
        return None
    a, b = (ops.convert(x, dtypes.FLOAT32 if dtype in _HALVES else dtype) for x in (a, b))
    if by_phases:
        return ops.convert(_input_by_phases(a, b, sliding, by_taps), dtype)
    form = {"input": _input_by_taps, "kernel": _kernel_by_taps, "output": _output_by_taps}[result]
    if groups > 1 == channels:
        return ops.convert(_depthwise(form, a, b, sliding, groups), dtype)
    return ops.convert(form(a, b, sliding, groups), dtype)


def _depthwise(form: Callable[..., Value], a: Value, b: Value, sliding: Sliding, groups: int) -> Value:
    """With a group for each output channel, every operand's last axis is the same, and fills the vector registers."""
    features = b.shape[-1]
    if form is _input_by_taps:
        x = form(a, b, sliding, features)
        return ops.reduce(ops.reshape(x, (*x.shape[:-1], groups, features // groups)), "add", [x.ndim])
    repeated = ops.broadcast(a, (*a.shape, features // groups), range(a.ndim))
    return form(ops.reshape(repeated, (*a.shape[:-1], features)), b, sliding, features)


def _output_by_taps(x: Value, w: Value, sliding: Sliding, groups: int) -> Value:
    whole, channels, count = sliding.between(x.shape[:1], x.shape[-1:]), w.shape[-2], math.prod(sliding.window)
    rows, places = ops.reshape(w, (count * channels, groups, w.shape[-1] // groups)), whole.placements[:-1]
    shape, padded = (*places, *rows.shape[1:]), whole.padded(x)
    if padded is not x:  # or every tap would test for the edges
        padded = ops.emit(marks.barrier, padded)

    def term(taps: list[Value], first: ops.Index) -> Value:
        run = ops.concatenate([ops.reshape(tap, (*places, groups, channels)) for tap in taps], x.ndim)
        weights = ops.dynamic_slice(rows, [first * channels, 0, 0], (run.shape[-1], *rows.shape[1:]))
        if run.shape[-1] == 1:
            return ops.broadcast_to(run, shape) * ops.broadcast_to(weights, shape)
        return ops.reshape(_per_group(ops.reshape(run, (math.prod(places), *run.shape[-2:])), weights, 2), shape)

    if count > thresholds.UNROLLED_CONVOLUTION_TAPS:
        blank = ops.full(shape, 0, x.dtype)
        (total,) = ops.repeat(count, [blank], lambda tap, so_far: [so_far + term([whole.tap_at(padded, tap)], tap)])
    else:
        taps = whole.tap_values(padded)
        step = 1 if groups > 1 == channels else max(thresholds.UNFOLDED_ELEMENTS // taps[0].size, 1)
        total = functools.reduce(ops.add, (term(taps[first : first + step], first) for first in range(0, count, step)))
    return ops.reshape(total, (*places, w.shape[-1]))


def _per_group(a: Value, b: Value, summed: int) -> Value:
    """Matrix products over axis `summed` of `a` and the first of `b`. Axis 1 counts groups, in the result too."""
    if a.shape[1] > 1:
        return ops.transpose(ops.dot(a, b, ((summed,), (0,)), ((1,), (1,))), (1, 0, 2))
    a, b = (ops.reshape(x, x.shape[::2]) for x in (a, b))
    product = ops.dot(a, b, ((summed // 2,), (0,)))
    return ops.reshape(product, (product.shape[0], 1, product.shape[1]))


def _kernel_by_taps(x: Value, y: Value, sliding: Sliding, groups: int) -> Value:
    whole, count = sliding.between(x.shape[:1], x.shape[-1:]), math.prod(y.shape[:-1])
    padded, channels = whole.padded(x), x.shape[-1] // groups
    columns = ops.reshape(y, (count, groups, y.shape[-1] // groups))

    def one_tap(tap: Value, kernel: Value) -> list[Value]:
        seen = whole.tap_at(padded, tap)
        if seen.shape[-1] == groups == y.shape[-1]:  # XLA sums columns far faster as a product with ones
            found = ops.dot(ops.full((count,), 1, x.dtype), ops.reshape(seen * y, (count, groups)), ((0,), (0,)))
        else:
            found = _per_group(ops.reshape(seen, (count, groups, channels)), columns, 0)
        return [ops.update_slice(kernel, ops.reshape(found, (1, *kernel.shape[1:])), [tap, 0, 0])]

    # In a loop, since XLA would keep a copy of `x` for every tap at once.
    blank = ops.full((math.prod(sliding.window), channels, y.shape[-1]), 0, x.dtype)
    return ops.reshape(ops.repeat(blank.shape[0], [blank], one_tap)[0], (*sliding.window, *blank.shape[1:]))


def _input_by_taps(w: Value, y: Value, sliding: Sliding, groups: int) -> Value:
    none = (0,) * y.ndim
    spaced = ops.pad(y, none, none, (0, *(step - 1 for step in sliding.stride), 0))
    padded = _output_by_taps(spaced, windows.backwards(w, groups), sliding.backwards(), groups)
    return sliding.between(y.shape[:1], padded.shape[-1:]).unpadded(padded)


def _input_by_phases(w: Value, y: Value, sliding: Sliding, by_taps: bool) -> Value:
    """XLA would put zeros between the elements of `y`, and multiply those too.

    Positions that are a stride apart meet the same taps, so each such phase is a convolution with no stride. The
    phases that have equally many taps are channels of one.
    """
    rank, (channels, features), ones = len(sliding.window), w.shape[-2:], (1,) * len(sliding.window)
    depths = [-(-width // step) for width, step in zip(sliding.window, sliding.stride, strict=True)]
    blocks = tuple(count + depth - 1 for count, depth in zip(sliding.placements, depths, strict=True))
    w = ops.pad(
        w, (0,) * w.ndim, (*(-width % step for width, step in zip(sliding.window, sliding.stride, strict=True)), 0, 0)
    )
    w = ops.reshape(w, (*(n for pair in zip(depths, sliding.stride, strict=True) for n in pair), channels, features))
    w = ops.transpose(w, (*range(0, 2 * rank, 2), 2 * rank + 1, *range(1, 2 * rank, 2), 2 * rank))

    def phases(kernel: Value, axis: int) -> Value:
        """From (*taps, features, *phases, channels) to (batch, blocks, phases, blocks, phases, ..., channels)."""
        if axis < rank:
            longer, place = sliding.window[axis] % sliding.stride[axis], rank + 1 + axis
            if not longer:
                return phases(kernel, axis + 1)
            shorter = ops.slice_axis(kernel, place, longer, sliding.stride[axis])
            parts = [ops.slice_axis(kernel, place, 0, longer), ops.slice_axis(shorter, axis, 0, depths[axis] - 1)]
            return ops.concatenate([phases(part, axis + 1) for part in parts], 2 + 2 * axis)
        window, own = kernel.shape[:rank], kernel.shape[rank + 1 :]
        kernel = ops.reverse(ops.reshape(kernel, (*window, features, math.prod(own))), range(rank))
        inner = Sliding(sliding.placements, window, blocks, ones, ones, tuple(width - 1 for width in window))
        if by_taps and kernel.size:
            found = _output_by_taps(y, kernel, inner, 1)
        else:
            found = windows.convolve(y, kernel, "output", inner, 1)
        order = (0, *(n for axis in range(1, rank + 1) for n in (axis, rank + axis)), 2 * rank + 1)
        return ops.transpose(ops.reshape(found, (y.shape[0], *blocks, *own)), order)

    sizes = (count * step for count, step in zip(blocks, sliding.stride, strict=True))
    padded = ops.reshape(phases(w, 0), (y.shape[0], *sizes, channels))
    return sliding.between(y.shape[:1], (channels,)).unpadded(padded)
