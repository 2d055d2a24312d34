"""Sums of products as matrix products."""

import math
from typing import NamedTuple

from numhlo.ir import Node, Shape, Value, dtypes, ops
from numhlo.ir import primitives as p
from numhlo.passes.rewriting import rule
from numhlo.passes.rules.shapes import long_axes, moved_axes, spread
from numhlo.passes.rules.transposes import squeezed

_DEPTH = 10
BATCHED_REUSE = 4  # in a stack of products, how often each element must be used for a product to beat a fused sum
SHIFT_WASTE = 2  # a window of run-time length is cut from an array padded to twice its size


class Factor(NamedTuple):
    """An array without the axes along which it only repeats. Axis `i` of `value` is its axis `axes[i]`."""

    value: Value
    axes: Shape

    def spread(self, axes: Shape, shape: Shape) -> Value:
        """On more of the array's axes, in their order in `axes`."""
        return spread(self.value, [shape[axis] for axis in axes], [axes.index(axis) for axis in self.axes])


class Factoring:
    def __init__(self) -> None:
        self._found: dict[Value, Factor] = {}

    def of(self, x: Value, depth: int = _DEPTH) -> Factor:
        if x not in self._found:
            whole = tuple(long_axes(x.shape))
            found = self._through(x.node, depth - 1) if x.node and whole and depth else None
            self._found[x] = found or Factor(squeezed(x), whole)
        return self._found[x]

    def _through(self, node: Node, depth: int) -> Factor | None:
        if (moves := moved_axes(node)) is not None:
            source = self.of(node.inputs[0], depth)
            return Factor(source.value, tuple(moves[axis] for axis in source.axes))
        if not node.op.elementwise or node.op in (p.variable, p.detach):
            return None
        parts = [self.of(each, depth) for each in node.inputs]
        axes = tuple(dict.fromkeys(axis for part in sorted(parts, key=lambda x: -len(x.axes)) for axis in part.axes))
        if len(axes) == len(long_axes(node.output.shape)):
            return None
        return Factor(ops.emit(node.op, *(part.spread(axes, node.output.shape) for part in parts), **node.params), axes)


def _unarranged(x: Value, axes: list[int]) -> tuple[Value, list[int]]:
    """What `x` is made from by transposing and reshaping, and where `axes` lie there."""
    while x.node and x.node.op is not p.broadcast and (moves := moved_axes(x.node)) is not None:
        sources = {target: source for source, target in moves.items()}
        x, axes = x.node.inputs[0], [sources[axis] for axis in axes]
    return x, axes


@rule(p.reduce)
def sum_of_products(node: Node) -> Value | None:
    (x,), result = node.inputs, node.output
    if node.params["combine"] != "add" or dtypes.kind(x.dtype) == "c" or x.dtype.itemsize < 4:
        return None
    kept = [axis for axis in long_axes(x.shape) if axis not in node.params["axes"]]
    x, kept = _unarranged(x, kept)
    mask = None
    if (choice := x.made_by(p.select)) and ops.uniform(choice.inputs[2]) == 0:
        mask, x = choice.inputs[:2]
    negation = x.made_by(p.neg)
    product = (negation.inputs[0] if negation else x).made_by(p.mul)
    if product is None or not kept:
        return None
    factoring, summed = Factoring(), [axis for axis in long_axes(x.shape) if axis not in kept]
    a, b = map(factoring.of, product.inputs)
    shared = [axis for axis in a.axes if axis in b.axes]
    batch = [axis for axis in kept if axis in shared]
    free = [[axis for axis in factor.axes if axis not in shared] for factor in (a, b)]
    reuse = [math.prod(x.shape[axis] for axis in axes) for axes in free]
    if len(shared) != len(summed) + len(batch) or len(batch + free[0] + free[1]) != len(kept):
        return None
    if min(reuse) < BATCHED_REUSE if batch else max(reuse) == 1:
        return None
    if mask is not None:  # on both factors, since either may be infinite where it does not count
        lanes = factoring.of(mask)
        if not set(lanes.axes) <= set(shared):
            return None
        a, b = (Factor(ops.select(lanes.spread(f.axes, x.shape), f.value, 0), f.axes) for f in (a, b))
    if free[0] + free[1] != kept and free[1] + free[0] == kept:
        a, b, free = b, a, free[::-1]

    def places(axes: list[int]) -> tuple[Shape, Shape]:
        return tuple(map(a.axes.index, axes)), tuple(map(b.axes.index, axes))

    found = ops.dot(a.value, b.value, places(sorted(summed, key=a.axes.index)), places(batch))
    order = batch + free[0] + free[1]
    found = ops.reshape(ops.transpose(found, [order.index(axis) for axis in kept]), result.shape)
    return 0 - found if negation else found  # a sum is never -0.0


def _shifted_product(vector: Value, matrix: Value, summed: int) -> Value:
    """A vector times a matrix, with any masking, shifting and padding of the other axis done afterwards."""
    node, other = matrix.node, 1 - summed

    def with_zeros() -> Value:
        return ops.reduce(vector * 0, "add")

    if node and node.op is p.select and ops.uniform(node.inputs[2]) == 0:
        mask = Factoring().of(node.inputs[0])
        if mask.axes == (other,):
            return ops.select(mask.value, _shifted_product(vector, node.inputs[1], summed), with_zeros())
    elif node and node.op in (p.pad, p.dynamic_slice) and node.inputs[0].shape[summed] == vector.size:
        source = node.inputs[0]
        if node.op is p.dynamic_slice and source.size <= SHIFT_WASTE * matrix.size:
            whole = _shifted_product(vector, source, summed)
            return ops.dynamic_slice(whole, [node.inputs[1 + other]], [matrix.shape[other]])
        if node.op is p.pad and ops.uniform(node.inputs[1]) == 0:
            low, high, interior = ([node.params[key][other]] for key in ("low", "high", "interior"))
            return ops.pad(_shifted_product(vector, source, summed), low, high, interior, with_zeros())
    return ops.dot(vector, matrix, ((0,), (summed,)))


@rule(p.dot)
def product_before_shifting(node: Node) -> Value | None:
    """`v @ m[:, i:]` becomes a part of `v @ m`, whose matrix no longer depends on `i` and is not copied."""
    side = int(node.inputs[1].ndim == 2)
    matrix, vector, contracted = node.inputs[side], node.inputs[1 - side], node.params["contract"][side]
    if (vector.ndim, matrix.ndim, len(contracted)) != (1, 2, 1) or not matrix.made_by(p.select):
        return None
    found = _shifted_product(vector, matrix, contracted[0])
    return None if found.made_by(p.dot) else found
