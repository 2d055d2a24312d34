"""Large reductions of computed values. XLA would store all of the value first, and then reduce it.

Here several stretches of the longest axis are combined as they are computed, which leaves a fraction to store.
"""

import functools
from collections.abc import Sequence

from numhlo import thresholds
from numhlo.ir import Node, Region, Shape, Value, marks, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier

_CHEAP = {p.add, p.sub, p.mul, p.neg, p.abs_, p.max_, p.min_, p.select, p.convert, p.and_, p.or_, p.not_, p.xor}
_CHEAP |= {p.eq, p.ne, p.lt, p.le}
_LAYERS = 6


def _reduction(node: Node) -> tuple[Value, Shape] | None:
    """What a sum, an extremum or a product with a vector runs over, and along which axes, if that is large."""
    if node.op is p.reduce and node.params["combine"] != "mul":
        x, axes = node.inputs[0], node.params["axes"]
    elif node.op is p.dot and sorted(x.ndim for x in node.inputs) == [1, 2] and not node.params["batch"][0]:
        side = int(node.inputs[1].ndim == 2)
        x, axes = node.inputs[side], node.params["contract"][side]
    else:
        return None
    is_long = (
        x.size >= thresholds.LARGE_REDUCTION
        and max((x.shape[axis] for axis in axes), default=0)
        >= thresholds.REDUCTION_PARTS * thresholds.SHORTEST_REDUCTION_PART
    )
    return (x, axes) if is_long and x.dtype.kind in "biuf" and x.dtype.itemsize != 2 else None


class _Folder(Copier):
    def __init__(self, graph: Region) -> None:
        super().__init__()
        self.stored = set(graph.results)  # what is stored anyway, and so is cheaper to read than to compute again
        for node in graph.walk():
            self.stored.update(result for region in node.regions for result in region.results)
            if node.op not in _CHEAP and _reduction(node) is None:
                self.stored.update(node.inputs)

    def is_computed(self, x: Value, region: Region) -> bool:
        return x.node is not None and x.node.op in _CHEAP and x.region is region and x not in self.stored

    def part(self, x: Value, axis: int, start: int, stop: int, region: Region, layers: int = _LAYERS) -> Value:
        """A stretch of `x`, computed from the same stretch of its inputs."""
        node = x.node
        if node is not None and node.op is p.broadcast:
            source, axes = self.get(node.inputs[0]), node.params["axes"]
            source = ops.slice_axis(source, axes.index(axis), start, stop) if axis in axes else source
            return ops.broadcast(source, [stop - start if k == axis else size for k, size in enumerate(x.shape)], axes)
        if node is not None and layers and self.is_computed(x, region):
            inputs = [self.part(each, axis, start, stop, region, layers - 1) for each in node.inputs]
            return ops.emit(node.op, *inputs, **node.params)
        return ops.slice_axis(self.get(x), axis, start, stop)

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        found = _reduction(node)
        if found is None or not self.is_computed(found[0], node.output.region):
            return super().emit(node, inputs)
        (x, axes), combine = found, node.params.get("combine", "add")
        axis = max(axes, key=x.shape.__getitem__)

        def terms(start: int, stop: int) -> Value:
            part = self.part(x, axis, start, stop, node.output.region)
            if node.op is p.reduce:
                return part
            return part * ops.broadcast(ops.slice_axis(inputs[node.inputs[0] is x], 0, start, stop), part.shape, axes)

        size = x.shape[axis] // thresholds.REDUCTION_PARTS
        folded = functools.reduce(
            ops.PAIRWISE[combine], [terms(k * size, (k + 1) * size) for k in range(thresholds.REDUCTION_PARTS)]
        )
        total = ops.reduce(ops.emit(marks.barrier, folded), combine, axes)
        if thresholds.REDUCTION_PARTS * size < x.shape[axis]:
            total = ops.PAIRWISE[combine](
                total, ops.reduce(terms(thresholds.REDUCTION_PARTS * size, x.shape[axis]), combine, axes)
            )
        return [total]


def fold_reductions(graph: Region) -> Region:
    return _Folder(graph).graph(graph) if any(map(_reduction, graph.walk())) else graph
