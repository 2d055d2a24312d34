"""Rules on products: operands are used as they lie, and copies of an element are not multiplied."""

from numhlo.ir import Node, Value, ops
from numhlo.ir import primitives as p
from numhlo.passes.rewriting import is_last_use, rule
from numhlo.passes.rules.shapes import spread, unrepeated


def _with_operands(node: Node, changes: dict[int, tuple[Value, dict[int, int]]]) -> Value:
    """The product with new operands for some sides, each with the new places of the old one's axes."""
    operands, contract, batch = list(node.inputs), list(node.params["contract"]), list(node.params["batch"])
    for side, (operand, axes) in changes.items():
        operands[side] = operand
        contract[side], batch[side] = (tuple(axes[axis] for axis in old[side]) for old in (contract, batch))
    return ops.dot(operands[0], operands[1], (contract[0], contract[1]), (batch[0], batch[1]))


def _free_axes(node: Node, side: int) -> tuple[int, ...]:
    return p.free_axes(node.inputs[side].ndim, node.params["contract"][side], node.params["batch"][side])


def _places(node: Node, side: int) -> dict[int, int]:
    """The axis of the result that each axis of an operand becomes, unless it is summed."""
    batch = node.params["batch"][side]
    first = len(batch) + side * len(_free_axes(node, 0))
    free = {axis: first + position for position, axis in enumerate(_free_axes(node, side))}
    return {axis: position for position, axis in enumerate(batch)} | free


@rule(p.dot, cascades=True)
def fold_transpose_into_dot(node: Node) -> Value | None:
    changes = {}
    for side, operand in enumerate(node.inputs):
        if transposition := operand.made_by(p.transpose):
            axes = transposition.params["axes"]
            free = [axes[axis] for axis in _free_axes(node, side)]
            if free == sorted(free):
                changes[side] = transposition.inputs[0], dict(enumerate(axes))
    return _with_operands(node, changes) if changes else None


@rule(p.transpose)
def swap_factors(node: Node) -> Value | None:
    """`(a @ b).T` is a product of `b` and `a`."""
    product = node.inputs[0].made_by(p.dot)
    if product is None or not is_last_use(node, 0):
        return None
    batch, contract = product.params["batch"], product.params["contract"]
    first, second = len(batch[0]), len(batch[0]) + len(_free_axes(product, 0))
    if node.params["axes"] != (*range(first), *range(second, node.output.ndim), *range(first, second)):
        return None
    return ops.dot(product.inputs[1], product.inputs[0], contract[::-1], batch[::-1])


@rule(p.dot, cascades=True)
def dot_without_sum(node: Node) -> Value | None:
    """Where the sum has one term, or a factor holds only ones, no matrix product is needed."""
    result, contract = node.output, node.params["contract"]
    if result.dtype.kind not in "if" or result.dtype.itemsize < 4:
        return None  # narrow types are summed in wider ones, and complex infinities depend on the order of work
    if any(node.inputs[0].shape[axis] > 1 for axis in contract[0]) and not any(
        ops.uniform(x) == 1 for x in node.inputs
    ):
        return None
    factors: list[Value] = []
    for side, x in enumerate(node.inputs):
        places = _places(node, side)
        if ops.uniform(x) != 1 or (side and not factors):
            total = ops.reduce(x, "add", contract[side])
            factors.append(spread(total, result.shape, [places[axis] for axis in sorted(places)]))
    return (factors[0] if len(factors) == 1 else factors[0] * factors[1]) + 0  # a sum is never -0.0


@rule(p.dot, cascades=True)
def dot_before_broadcasting(node: Node) -> Value | None:
    for side, x in enumerate(node.inputs):
        source, varying = unrepeated(x)
        repeated = [axis for axis in _free_axes(node, side) if axis not in varying]
        if repeated:
            kept = {axis: place for place, axis in enumerate(p.free_axes(x.ndim, tuple(repeated)))}
            smaller = ops.broadcast(source, [x.shape[axis] for axis in kept], [kept[axis] for axis in varying])
            missing = tuple(_places(node, side)[axis] for axis in repeated)
            product = _with_operands(node, {side: (smaller, kept)})
            return ops.broadcast(product, node.output.shape, p.free_axes(node.output.ndim, missing))
    return None
