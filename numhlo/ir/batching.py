"""The table of batching rules, and those of the primitives that move and combine elements. The batch is axis 0."""

from collections.abc import Callable, Sequence

from numhlo.ir import marks, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import apply_again
from numhlo.ir.graph import Node, Primitive, Shape, Value, registrar

Values = Sequence[Value]
Batched = Sequence[bool]

# (node, inputs, whether each is batched) -> the outputs, all batched. The batch is axis 0; the node has the types of
# one example. At least one input is batched. Elementwise primitives need no entry.
BATCHING: dict[Primitive, Callable[[Node, Values, Batched], Values]] = {}
batching_rule = registrar(BATCHING)


def repeated(x: Value, count: int) -> Value:
    """`x` for each of `count` examples."""
    return ops.broadcast(x, (count, *x.shape), range(1, x.ndim + 1))


def batch_size(inputs: Values, batched: Batched) -> int:
    return inputs[list(batched).index(True)].shape[0]


def all_batched(inputs: Values, batched: Batched) -> list[Value]:
    count = batch_size(inputs, batched)
    return [x if has_batch else repeated(x, count) for x, has_batch in zip(inputs, batched, strict=True)]


def over_leading_axes(node: Node, inputs: Values, batched: Batched) -> Values:
    """The batching rule of a primitive that already maps over any leading axes."""
    return apply_again(node, all_batched(inputs, batched))


batching_rule(marks.barrier)(over_leading_axes)
batching_rule(marks.alternative)(lambda node, inputs, batched: all_batched(inputs, batched)[: len(node.outputs)])


def _shifted(axes: Sequence[int]) -> Shape:
    return tuple(axis + 1 for axis in axes)


def spread(per_example: Value, shape: Sequence[int]) -> Value:
    """One scalar per example, repeated over the example's elements."""
    return ops.broadcast(per_example, shape, (0,))


@batching_rule(p.broadcast)
def _broadcast(node: Node, inputs: Values, batched: Batched) -> Values:
    return [ops.broadcast(inputs[0], (inputs[0].shape[0], *node.output.shape), (0, *_shifted(node.params["axes"])))]


@batching_rule(p.reshape)
def _reshape(node: Node, inputs: Values, batched: Batched) -> Values:
    return [ops.reshape(inputs[0], (inputs[0].shape[0], *node.output.shape))]


@batching_rule(p.transpose)
def _transpose(node: Node, inputs: Values, batched: Batched) -> Values:
    return [ops.transpose(inputs[0], (0, *_shifted(node.params["axes"])))]


@batching_rule(p.reverse, p.reduce)
def _along_axes(node: Node, inputs: Values, batched: Batched) -> Values:
    return apply_again(node, inputs, axes=_shifted(node.params["axes"]))


@batching_rule(p.concatenate, p.cumulative, p.argsort)
def _along_axis(node: Node, inputs: Values, batched: Batched) -> Values:
    return apply_again(node, all_batched(inputs, batched), axis=node.params["axis"] + 1)


@batching_rule(p.slice_)
def _slice(node: Node, inputs: Values, batched: Batched) -> Values:
    starts, stops, steps = (node.params[key] for key in ("starts", "stops", "steps"))
    return [ops.slice_(inputs[0], (0, *starts), (inputs[0].shape[0], *stops), (1, *steps))]


@batching_rule(p.pad)
def _pad(node: Node, inputs: Values, batched: Batched) -> Values:
    low, high, interior = ((0, *node.params[key]) for key in ("low", "high", "interior"))
    x, fill = all_batched(inputs, batched)[0], inputs[1]
    if not batched[1]:
        return [ops.pad(x, low, high, interior, fill)]
    inside = ops.pad(ops.full(x.shape, True, bool), low, high, interior)
    return [ops.select(inside, ops.pad(x, low, high, interior), spread(fill, inside.shape))]


def _window_indices(whole: Shape, window: Shape, starts: Values, batched: Batched) -> list[Value]:
    """Each example's window as indices into the leading axes. The axes after the last partial one need none."""
    indexed = max((axis + 1 for axis, size in enumerate(window) if size != whole[axis]), default=1)
    shape = (batch_size(starts, batched), *window[:indexed])
    corner = [
        ops.clamp(start, 0, a - b) for start, a, b in zip(all_batched(starts, batched), whole, window, strict=True)
    ]
    return [spread(corner[axis], shape) + ops.iota(shape, axis + 1) for axis in range(indexed)]


def _with_example(indices: Values) -> list[Value]:
    return [ops.iota(indices[0].shape), *indices]


@batching_rule(p.dynamic_slice)
def _dynamic_slice(node: Node, inputs: Values, batched: Batched) -> Values:
    x, *starts = inputs
    if not any(batched[1:]):
        return [ops.dynamic_slice(x, [0, *starts], (x.shape[0], *node.output.shape))]
    indices = _window_indices(node.inputs[0].shape, node.output.shape, starts, batched[1:])
    return [ops.gather(x, _with_example(indices) if batched[0] else indices)]


@batching_rule(p.update_slice)
def _update_slice(node: Node, inputs: Values, batched: Batched) -> Values:
    x, update, *_ = all_batched(inputs, batched)
    if not any(batched[2:]):
        return [ops.update_slice(x, update, [0, *inputs[2:]])]
    indices = _window_indices(node.output.shape, node.inputs[1].shape, inputs[2:], batched[2:])
    return [ops.scatter(x, update, _with_example(indices), unique=True)]


@batching_rule(p.gather)
def _gather(node: Node, inputs: Values, batched: Batched) -> Values:
    if not any(batched[1:]):  # the batch becomes part of each gathered slice
        x, *indices = inputs
        moved = ops.transpose(x, (*range(1, len(indices) + 1), 0, *range(len(indices) + 1, x.ndim)))
        found, place = ops.gather(moved, indices), indices[0].ndim
        return [ops.transpose(found, (place, *p.free_axes(found.ndim, (place,))))]
    x, *indices = all_batched(inputs, batched)
    return [ops.gather(x, _with_example(indices)) if batched[0] else ops.gather(inputs[0], indices)]


@batching_rule(p.scatter)
def _scatter(node: Node, inputs: Values, batched: Batched) -> Values:
    x, updates, *indices = all_batched(inputs, batched)
    return apply_again(node, [x, updates, *_with_example(indices)])


@batching_rule(p.dot)
def _dot(node: Node, inputs: Values, batched: Batched) -> Values:
    contract, batch = (
        [_shifted(axes) if has_batch else axes for axes, has_batch in zip(node.params[key], batched, strict=True)]
        for key in ("contract", "batch")
    )
    if all(batched):
        return apply_again(node, inputs, contract=tuple(contract), batch=tuple((0, *axes) for axes in batch))
    (product,) = apply_again(node, inputs, contract=tuple(contract), batch=tuple(batch))
    place = len(batch[0]) if batched[0] else inputs[0].ndim - len(contract[0])
    return [ops.transpose(product, (place, *p.free_axes(product.ndim, (place,))))]
