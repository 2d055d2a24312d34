"""Reductions over a slice of run-time length, as loops over that length.

A sparse row is padded to the size of the whole array. The loop computes only the elements that count, by pushing the
positions that it needs back through the operations that made them.
"""

from collections.abc import Sequence

from numhlo.ir import Node, Value, dtypes, ops
from numhlo.ir import primitives as p
from numhlo.passes.rewriting import rule

PADDED_UP_TO = 256  # elements; a shorter vector is quicker to reduce whole
CHUNK = 8


def _limit(mask: Value) -> Value | None:
    """A position from which `mask` is false."""
    if node := mask.made_by(p.and_):
        return next((limit for limit in map(_limit, node.inputs) if limit is not None), None)
    node = mask.made_by(p.lt)
    return ops.splat_source(node.inputs[1]) if node and node.inputs[0].made_by(p.iota) else None


def _length(x: Value, neutral: object) -> Value | None:
    """A position from which `x` holds only `neutral`."""
    if x.dtype == dtypes.BOOL and not neutral:
        return _limit(x)
    node = x.made_by(p.select)
    return _limit(node.inputs[0]) if node and ops.uniform(node.inputs[2]) == neutral else None


class _Sampler:
    """Computes some elements of values of one region. Positions are vectors, or scalars, of one shape."""

    def __init__(self, source: Value) -> None:
        self.region = source.region
        self._done: dict[tuple[Value, ...], Value] = {}

    def at(self, x: Value, positions: Sequence[Value], shape: tuple[int, ...]) -> Value:
        key = (x, *positions)
        if key not in self._done:
            self._done[key] = self._compute(x, positions, shape)
        return self._done[key]

    def _compute(self, x: Value, positions: Sequence[Value], shape: tuple[int, ...]) -> Value:
        if not x.shape:
            return ops.broadcast(x, shape, ())
        node = x.node
        if node is not None and (x.region is self.region or node.op in (p.iota, p.broadcast)):
            source = node.inputs[0] if node.inputs else x
            if node.op is p.iota:
                return positions[0]
            if node.op.elementwise:
                return ops.emit(node.op, *(self.at(each, positions, shape) for each in node.inputs), **node.params)
            if node.op is p.broadcast:
                return self.at(source, [positions[axis] for axis in node.params["axes"]], shape)
            if node.op is p.gather and len(node.inputs) - 1 == source.ndim:
                return ops.gather(source, [self.at(index, positions, shape) for index in node.inputs[1:]])
            if (moved := _in_source(node, positions, shape)) is not None:
                return self.at(source, moved, shape)
            if node.op is p.pad and not any((*node.params["low"], *node.params["interior"])):
                inside = ops.full(shape, True, bool)
                for position, size in zip(positions, source.shape, strict=True):
                    inside = inside & (position < size)
                return ops.select(inside, self.at(source, positions, shape), node.inputs[1])
        return ops.gather(x, positions)


def _in_source(node: Node, positions: Sequence[Value], shape: tuple[int, ...]) -> list[Value] | None:
    """Where the elements of a slice or a reshape come from."""
    if node.op is p.slice_:
        moves = zip(positions, node.params["starts"], node.params["steps"], strict=True)
        return [position * step + start for position, start, step in moves]
    if node.op is p.dynamic_slice:
        source, *starts = node.inputs
        limits = zip(positions, starts, source.shape, node.output.shape, strict=True)
        return [position + ops.clamp(start, 0, whole - part) for position, start, whole, part in limits]
    if node.op is p.reshape:
        before, after = node.inputs[0].shape, node.output.shape
        if [size for size in before if size != 1] == [size for size in after if size != 1]:
            moving = (position for position, size in zip(positions, after, strict=True) if size != 1)
            return [next(moving) if size != 1 else ops.full(shape, 0, dtypes.INT64) for size in before]
    return None


def _loop(factors: Sequence[Value], length: Value, combine: str, neutral: object) -> Value:
    dtype, length = factors[0].dtype, ops.minimum(length, factors[0].size)
    pairwise = {"add": ops.add, "mul": ops.mul, "max": ops.maximum, "min": ops.minimum}[combine]

    def body(start: Value, total: Value) -> list[Value]:
        positions, sampler = ops.iota((CHUNK,)) + start, _Sampler(factors[0])
        first, *rest = (sampler.at(factor, [positions], (CHUNK,)) for factor in factors)
        terms = ops.select(positions < length, first * rest[0] if rest else first, neutral)
        return [start + CHUNK, pairwise(total, ops.convert(terms, total.dtype))]

    # A long running sum of float32 would lose more digits than NumPy's pairwise one.
    wide = dtypes.FLOAT64 if dtype == dtypes.FLOAT32 else dtype
    initial = [ops.as_index(0), ops.full((CHUNK,), neutral, wide)]
    totals = ops.while_(initial, lambda start, _: start < length, body)[1]
    return ops.convert(ops.reduce(totals, combine), dtype)


def _is_long_vector(x: Value) -> bool:
    return x.ndim == 1 and x.size > PADDED_UP_TO


@rule(p.reduce)
def reduce_over_true_length(node: Node) -> Value | None:
    (x,), combine = node.inputs, node.params["combine"]
    neutral = dtypes.identity(combine, x.dtype)
    length = _length(x, neutral) if _is_long_vector(x) else None
    return None if length is None else _loop([x], length, combine, neutral)


@rule(p.dot)
def dot_over_true_length(node: Node) -> Value | None:
    if not all(map(_is_long_vector, node.inputs)) or node.output.shape:
        return None
    first, second = (_length(x, 0) for x in node.inputs)
    return None if first is None or second is None else _loop(node.inputs, ops.maximum(first, second), "add", 0)


@rule(p.dynamic_slice)
def one_element_of_computed_vector(node: Node) -> Value | None:
    x, start = node.inputs[0], node.inputs[-1]
    if not _is_long_vector(x) or node.output.size != 1 or not (x.made_by(p.convert) or x.made_by(p.dynamic_slice)):
        return None
    return _Sampler(x).at(x, [ops.reshape(ops.clamp(start, 0, x.size - 1), (1,))], (1,))
