"""Work on a vector of run-time length, as loops over that length.

A row of a triangle, a sparse row or a selection is padded to the largest size that it can have. These loops compute
only the elements that count.
"""

from collections.abc import Sequence

from numhlo import thresholds
from numhlo.ir import Node, Region, Value, current_builder, dtypes, ops
from numhlo.ir import primitives as p
from numhlo.ir.dtypes import BOOL
from numhlo.ir.effects import counted
from numhlo.passes.cpu.sampling import Sampler, lanes_limit
from numhlo.passes.cpu.strips import gathered_strips, strips
from numhlo.passes.rewriting import rewrite, rule


def mask_limit(mask: Value) -> Value | None:
    """A position from which `mask` is false."""
    pending, seen = [mask], set()
    while pending:
        if (part := pending.pop()) not in seen and (node := part.made_by(p.and_)):
            seen.add(part)
            pending += node.inputs[::-1]
        elif (limit := lanes_limit(part)) is not None:
            return limit
    return None


def _length(x: Value, neutral: object, depth: int = 16) -> Value | None:
    """A position from which `x` holds only `neutral`."""
    if x.dtype == BOOL and not neutral:
        return mask_limit(x)
    if (node := x.made_by(p.convert)) and node.inputs[0].dtype == BOOL and neutral == 0:
        return mask_limit(node.inputs[0])
    if (node := x.made_by(p.select)) is None or ops.uniform(node.inputs[2]) != neutral:
        return None
    limit = mask_limit(node.inputs[0])
    return _length(node.inputs[1], neutral, depth - 1) if limit is None and depth else limit


def is_long_vector(x: Value) -> bool:
    return x.ndim == 1 and x.size > thresholds.PADDED_UP_TO


def _is_looked_up(length: Value, depth: int = 8) -> bool:
    """A length that is read from an array, as a sparse row's is, tends to be short."""
    node = length.node
    if node is None or node.regions or not depth:
        return False
    return node.op is p.dynamic_slice or any(_is_looked_up(each, depth - 1) for each in node.inputs)


def _total(factors: Sequence[Value], length: Value, combine: str) -> Value:
    dtype = factors[0].dtype
    # A long running sum of float32 would lose more digits than NumPy's pairwise one.
    wide = dtypes.FLOAT64 if dtype == dtypes.FLOAT32 else dtype
    neutral, pairwise = dtypes.identity(combine, wide), ops.PAIRWISE[combine]

    def step(sampler: Sampler, real: Value, total: Value) -> list[Value]:
        first, *rest = map(sampler.of, factors)
        return [pairwise(total, ops.select(real, ops.convert(first * rest[0] if rest else first, wide), neutral))]

    def narrowed(totals: Value) -> list[Value]:
        return [
            ops.reduce(
                ops.reshape(totals, (thresholds.WIDE_STRIP // thresholds.NARROW_STRIP, thresholds.NARROW_STRIP)),
                combine,
                [0],
            )
        ]

    if _is_looked_up(length):
        (totals,) = gathered_strips(factors[0], ops.as_index(0), length, 1, [ops.full((1,), neutral, wide)], step)
    else:
        (totals,) = strips(factors, length, [ops.full((thresholds.WIDE_STRIP,), neutral, wide)], step, narrowed)
    return ops.convert(ops.reduce(totals, combine), dtype)


@rule(p.reduce)
def reduce_over_true_length(node: Node) -> Value | None:
    (x,), combine = node.inputs, node.params["combine"]
    length = _length(x, dtypes.identity(combine, x.dtype)) if is_long_vector(x) else None
    return None if length is None else _total([x], length, combine)


@rule(p.dot)
def dot_over_true_length(node: Node) -> Value | None:
    if not all(map(is_long_vector, node.inputs)) or node.output.shape:
        return None
    first, second = (_length(x, 0) for x in node.inputs)
    if first is None or second is None:
        return None
    return _total(node.inputs, first if first is second else ops.maximum(first, second), "add")


@rule(p.dynamic_slice, p.slice_)
def one_element_of_computed_vector(node: Node) -> Value | None:
    x = node.inputs[0]
    if not is_long_vector(x) or node.output.size != 1 or x.node is None or x.node.regions:
        return None
    if not (x.node.op.elementwise or x.node.op in (p.dynamic_slice, p.gather)):
        return None
    start = node.inputs[1] if node.op is p.dynamic_slice else ops.as_index(node.params["starts"][0])
    return Sampler(x.region, ops.clamp(start, 0, x.size - 1), 1).of(x)


@rule(p.scatter)
def scatter_over_true_length(node: Node) -> Value | None:
    x, updates, *indices = node.inputs
    if not is_long_vector(updates) or len(indices) != x.ndim or (length := _length(indices[0], x.shape[0])) is None:
        return None

    def step(sampler: Sampler, real: Value, target: Value) -> list[Value]:
        corner = [ops.reshape(sampler.of(index), ()) for index in indices]
        inside = ops.constant(True)
        for position, size in zip(corner, x.shape, strict=True):
            inside = inside & (position >= 0) & (position < size)
        old = ops.dynamic_slice(target, corner, (1,) * x.ndim)
        new = ops.reshape(sampler.of(updates), old.shape)
        new = new if node.params["combine"] == "set" else ops.PAIRWISE[node.params["combine"]](old, new)
        return [ops.update_slice(target, ops.select(inside, new, old), corner)]

    return gathered_strips(updates, ops.as_index(0), length, 1, [x], step)[0]


def with_prefix(new: Value, length: Value, old: Value) -> Value:
    """`new` before `length`. From there on, each element is that of `new` or of `old`."""

    def step(sampler: Sampler, real: Value, target: Value) -> list[Value]:
        return [ops.update_slice(target, sampler.of(new), [sampler.front.first])]

    return strips([new], length, [old], step, tail=1)[0]


def _carried_source(x: Value, like: Value, depth: int = 8) -> Value | None:
    """A vector that a loop carries, and from which `x` is computed element by element."""
    if x.node is None:
        return x if x.type == like.type and x.region is not current_builder().graph else None
    inputs = x.node.inputs if x.node.op.elementwise and depth else ()
    return next((found for each in inputs if (found := _carried_source(each, like, depth - 1)) is not None), None)


def _compacted_in_place(whole: Value, positions: Value, count: Value, old: Value) -> Value:
    """Elements only move forward, so a selection can take the place of its source, whose rest is then the padding."""

    def step(sampler: Sampler, real: Value, target: Value) -> list[Value]:
        places, corner = sampler.of(positions), [sampler.front.first]
        sampler.assume(old, [places], ops.gather(target, [places]))
        new = ops.select(real, sampler.at(whole, [places]), ops.dynamic_slice(target, corner, real.shape))
        return [ops.update_slice(target, new, corner)]

    return strips([positions], count, [old], step, tail=1)[0]


@rule(p.gather)
def selection_over_true_length(node: Node) -> Value | None:
    whole, index = node.inputs[:2]
    promise = index.made_by(p.bounded)
    positions = (promise.inputs[0] if promise else index).made_by(counted)
    if positions is None or whole.ndim != 1:
        return None
    if promise and (old := _carried_source(whole, node.output)) is not None:
        return _compacted_in_place(whole, index, positions.inputs[1], old)
    first = ops.reshape(Sampler(whole.region, ops.as_index(0), 1).of(whole), ())
    return with_prefix(ops.gather(whole, [index]), positions.inputs[1], ops.broadcast(first, index.shape, ()))


def _has_gather(x: Value, depth: int = 6) -> bool:
    node = x.node
    if node is None or not depth:
        return False
    return node.op is p.gather or (node.op.elementwise and any(_has_gather(each, depth - 1) for each in node.inputs))


@rule(p.select)
def update_over_true_length(node: Node) -> Value | None:
    mask, new, old = node.inputs
    length = lanes_limit(mask) if is_long_vector(mask) and _has_gather(new) else None
    return None if length is None else with_prefix(ops.select(mask, new, old), length, old)


def over_true_lengths(graph: Region) -> Region:
    """Consumers first: they compute what they need themselves, and often leave no padded vector to be stored."""
    outputs = (node.output for node in graph.walk() if node.op in (p.lt, counted))
    if not any(is_long_vector(x) and (x.made_by(counted) or lanes_limit(x) is not None) for x in outputs):
        return graph
    consumers = [
        reduce_over_true_length,
        dot_over_true_length,
        scatter_over_true_length,
        one_element_of_computed_vector,
    ]
    for rules in (consumers, [selection_over_true_length], [update_over_true_length]):
        graph = rewrite(graph, rules)
    return graph
