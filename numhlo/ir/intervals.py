"""Interval and affine reasoning on integer values. It removes index checks and gives slices their lengths."""

from numhlo.ir import primitives as p
from numhlo.ir.dtypes import integer_range
from numhlo.ir.graph import Node, Value

Interval = tuple[int, int]
LinearForm = dict[Value | None, int]  # the factor of each value; that of None is the constant term
_MOVERS = {p.broadcast, p.reshape, p.transpose, p.reverse, p.slice_, p.dynamic_slice, p.gather, p.convert}
_AFFINE_DEPTH = 8


def interval_of(value: Value | int) -> Interval:
    if not isinstance(value, Value):
        return value, value
    return value.interval or integer_range(value.dtype)


def hull(*intervals: Interval) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def exact_result(name: str, a: Interval, b: Interval) -> Interval:
    """The range of "add", "sub" or "mul" in unbounded integers."""
    if name == "add":
        return a[0] + b[0], a[1] + b[1]
    if name == "sub":
        return a[0] - b[1], a[1] - b[0]
    products = [x * y for x in a for y in b]
    return min(products), max(products)


def contains(outer: Interval, inner: Interval) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def infer_bounds(node: Node) -> Interval | None:
    """Limits on the integer result of `node`, if any follow from its inputs and it cannot wrap."""
    found = _unwrapped_bounds(node)
    return found if found and contains(integer_range(node.output.dtype), found) else None


def merged_bounds(node: Node, position: int) -> Interval | None:
    """Limits on an integer result of a branch or loop."""
    if node.op is p.cond:
        return hull(*(interval_of(side.results[position]) for side in node.regions))
    if node.op is p.while_:
        return hull(interval_of(node.inputs[position]), interval_of(node.regions[1].results[position]))
    return None


def _unwrapped_bounds(node: Node) -> Interval | None:
    op = node.op
    if op is p.iota:
        return 0, node.params["size"] - 1
    if op is p.argsort:
        return 0, node.output.shape[node.params["axis"]] - 1
    if not node.inputs or any(value.dtype.kind not in "biu" for value in node.inputs):
        return None
    ranges = [interval_of(value) for value in node.inputs]
    a, b = ranges[0], ranges[-1]
    if op is p.bounded:
        return node.params["low"], node.params["high"]
    if op in _MOVERS:
        return a
    if op in (p.add, p.sub, p.mul):
        return exact_result(op.name, a, b)
    if op is p.select:
        return hull(*ranges[1:])
    if op is p.concatenate:
        return hull(*ranges)
    if op is p.neg:
        return -a[1], -a[0]
    if op is p.abs_:
        return max(a[0], -a[1], 0), max(-a[0], a[1])
    if op in (p.max_, p.min_):
        pick = max if op is p.max_ else min
        return pick(a[0], b[0]), pick(a[1], b[1])
    if op is p.and_ and max(a[0], b[0]) >= 0:
        return 0, min(high for low, high in ranges if low >= 0)
    if op in (p.or_, p.xor) and min(a[0], b[0]) >= 0:
        return 0, 2 ** max(a[1], b[1]).bit_length() - 1
    if op is p.div and a[0] >= 0 and b[0] > 0:
        return a[0] // b[1], a[1] // b[0]
    if op is p.rem and b[0] > 0:
        return max(min(a[0], 0), 1 - b[1]), min(max(a[1], 0), b[1] - 1)
    if op is p.shr and a[0] >= 0 and b[0] >= 0:
        return a[0] >> min(b[1], 64), a[1] >> min(b[0], 64)
    if op is p.reduce and node.params["combine"] in ("max", "min") and node.inputs[0].size:
        return a
    if op in (p.reduce, p.cumulative) and node.params["combine"] == "add":
        count = node.inputs[0].size // node.output.size if op is p.reduce else node.output.shape[node.params["axis"]]
        return min(a[0] * count, 0), max(a[1] * count, 0)
    return None


def decide_comparison(name: str, a: Value, b: Value) -> bool | None:
    """The result of comparing two integer values, if it is the same for all that they can hold."""
    low, high = (0, 0) if a is b else exact_result("sub", interval_of(a), interval_of(b))
    if name == "lt":
        return True if high < 0 else False if low >= 0 else None
    if name == "le":
        return True if high <= 0 else False if low > 0 else None
    equal = True if low == high == 0 else False if low > 0 or high < 0 else None
    return equal if name == "eq" or equal is None else not equal


def linear_form(a: Value | int, b: Value | int = 0, exact: bool = False) -> LinearForm:
    """`a - b`, for integer scalars. It holds in wrapping arithmetic, or if `exact` in unbounded integers."""
    terms: LinearForm = {None: 0}
    pending = [(b, -1, _AFFINE_DEPTH), (a, 1, _AFFINE_DEPTH)]
    while pending:
        value, scale, depth = pending.pop()
        if not isinstance(value, Value):
            terms[None] += scale * int(value)
        elif value.known is not None:
            terms[None] += scale * int(value.known)
        elif depth and (value.interval or not exact) and (parts := _summands(value)):
            pending += [(part, scale * factor, depth - 1) for part, factor in reversed(parts)]
        else:
            terms[value] = terms.get(value, 0) + scale
    return {value: scale for value, scale in terms.items() if scale or value is None}


def _summands(value: Value) -> list[tuple[Value, int]]:
    node = value.node
    if node is None:
        return []
    if node.op in (p.add, p.sub):
        return [(node.inputs[0], 1), (node.inputs[1], 1 if node.op is p.add else -1)]
    if node.op in (p.neg, p.bounded):
        return [(node.inputs[0], -1 if node.op is p.neg else 1)]
    if node.op is p.mul:
        for factor, other in (node.inputs, node.inputs[::-1]):
            if factor.known is not None:
                return [(other, int(factor.known))]
    return []


def constant_difference(a: Value | int, b: Value | int) -> int | None:
    """`a - b`, if the run-time parts of two integer scalars cancel."""
    terms = linear_form(a, b)
    return terms[None] if len(terms) == 1 else None
