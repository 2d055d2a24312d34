"""Derivatives and batching of window reductions. The first of equal extrema gets the whole derivative."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from numhlo import thresholds
from numhlo.ir import Node, Value, dtypes, marks, ops
from numhlo.ir.batching import batching_rule
from numhlo.ir.copying import apply_again
from numhlo.ir.windows import Sliding, reduce_window
from numhlo.transforms.rules.tables import Changes, forward_rule, linear, or_zeros, reverse_rule


@batching_rule(reduce_window)
def _batched(node: Node, inputs: Sequence[Value], batched: Sequence[bool]) -> Sequence[Value]:
    return apply_again(node, inputs, sliding=node.params["sliding"].between(inputs[0].shape[:1]))


def _chosen_taps(node: Node) -> Value:
    """The number of the tap that holds each window's extremum."""
    sliding, combine = node.params["sliding"], node.params["combine"]
    x = sliding.padded(ops.detach(node.inputs[0]), dtypes.identity(combine, node.output.dtype))

    def compare(tap: Value | int, values: Value, best: Value, chosen: Value) -> list[Value]:
        keeps = (values <= best if combine == "max" else values >= best) | ops.is_nan(best)
        return [ops.select(keeps, best, values), ops.select(keeps, chosen, tap)]

    def visit(tap: Value, *state: Value) -> list[Value]:
        return compare(ops.convert(tap, dtypes.INT32), sliding.tap_at(x, tap), *state)

    count, first = math.prod(sliding.window), ops.full(sliding.placements, 0, dtypes.INT32)
    if count > thresholds.UNROLLED_POOLING_TAPS:
        worst = ops.full(sliding.placements, dtypes.identity(combine, x.dtype), x.dtype)
        return ops.repeat(count, [worst, first], visit)[1]
    best, *others = sliding.tap_values(x)
    state = [best, first]
    for tap, values in enumerate(others, 1):
        state = compare(tap, values, *state)
    return state[1]


def _chosen_positions(node: Node) -> list[Value]:
    """Where each window's extremum is in the padded array."""
    sliding = node.params["sliding"]
    offsets = sliding.offsets(ops.as_index(_chosen_taps(node)))
    return [ops.iota(sliding.placements, axis) * step + offsets[axis] for axis, step in enumerate(sliding.stride)]


@forward_rule(reduce_window)
def _forward(node: Node, tangents: Changes) -> Changes:
    if node.params["combine"] == "add":
        return linear(node, tangents)
    return [ops.gather(node.params["sliding"].padded(or_zeros(tangents[0], node.inputs[0])), _chosen_positions(node))]


def _overlaps(sliding: Sliding) -> list[int]:
    return [-(-span // step) for span, step in zip(sliding.spans, sliding.stride, strict=True)]


def _spread(g: Value, chosen: Value | None, sliding: Sliding) -> Value:
    """Each window's cotangent at its chosen tap, or at all its taps, with no scatter.

    The padded array is cut into blocks one stride wide. Each block is covered by the few windows that start in it or
    just before it, so it is a sum of that many selections.
    """
    overlaps, rank = _overlaps(sliding), g.ndim
    blocks = [count + overlap - 1 for count, overlap in zip(sliding.placements, overlaps, strict=True)]
    shape = [size for pair in zip(blocks, sliding.stride, strict=True) for size in pair]
    numbers = np.full(np.multiply(overlaps, sliding.stride), -1, dtypes.INT32)
    taps = tuple(slice(0, span, gap) for span, gap in zip(sliding.spans, sliding.dilation, strict=True))
    numbers[taps] = np.arange(math.prod(sliding.window)).reshape(sliding.window)

    def from_windows(delay: Sequence[int]) -> Value:
        def over_blocks(x: Value) -> Value:
            after = [overlap - 1 - n for overlap, n in zip(overlaps, delay, strict=True)]
            return ops.broadcast(ops.pad(x, delay, after), shape, range(0, 2 * rank, 2))

        own = numbers[tuple(slice(n * step, (n + 1) * step) for n, step in zip(delay, sliding.stride, strict=True))]
        if chosen is None and own.min() >= 0:
            return over_blocks(g)
        tap = ops.broadcast(ops.constant(own), shape, range(1, 2 * rank, 2))
        return ops.select(tap >= 0 if chosen is None else ops.eq(over_blocks(chosen), tap), over_blocks(g), 0)

    total = functools.reduce(ops.add, map(from_windows, itertools.product(*map(range, overlaps))))
    return ops.reshape(total, [count * step for count, step in zip(blocks, sliding.stride, strict=True)])


@reverse_rule(reduce_window)
def _reverse(node: Node, cotangents: Changes, wanted: Sequence[bool]) -> Changes:
    sliding, g = node.params["sliding"], or_zeros(cotangents[0], node.output)
    is_sum, none = node.params["combine"] == "add", (0,) * g.ndim
    if math.prod(_overlaps(sliding)) <= thresholds.UNROLLED_OVERLAPS:
        # The barrier keeps XLA from searching a window again for each element that it covers.
        padded = _spread(g, None if is_sum else ops.emit(marks.barrier, _chosen_taps(node)), sliding)
    elif is_sum:
        spaced = ops.pad(g, none, none, [step - 1 for step in sliding.stride])
        (padded,) = apply_again(node, [spaced], sliding=sliding.backwards())
    else:
        padded = ops.scatter(ops.full(sliding.reach, 0, g.dtype), g, _chosen_positions(node), "add")
    return [sliding.unpadded(padded)]
