"""Batches a derivative over its directions a few at a time, where all at once would take too much memory."""

from collections.abc import Callable, Mapping, Sequence

from numhlo import thresholds
from numhlo.ir import Node, Type, Value, current_builder, marks, ops
from numhlo.ir.copying import Copier
from numhlo.ir.dataflow import derived, needed_for
from numhlo.transforms.batching import Batcher
from numhlo.transforms.editing import Bookmark


def chunk_size(nodes: Sequence[Node], directions: Sequence[Value], count: int) -> int:
    """All of `count`, unless that is too large and the nodes can run again."""
    moving = derived(nodes, directions)
    own = [node for node in nodes if not moving.isdisjoint(node.outputs)]
    every = [*own, *(inner for node in own for region in node.regions for inner in region.walk())]
    largest = max((x.type.nbytes for node in every for x in node.outputs), default=0)
    if largest * count <= thresholds.JACOBIAN_BYTES or any(x.effectful or x.op in marks.CUSTOM for x in every):
        return count
    return max(thresholds.JACOBIAN_BYTES // (4 * largest), 1)


def in_chunks(
    nodes: Sequence[Node],
    units: Callable[[Value, int], Mapping[Value, Value]],
    directions: Sequence[Value],
    targets: Sequence[Value],
    count: int,
    size: int,
) -> list[Value]:
    """The batch of each target. `units` gives the batches of the directions, from the first and their number."""
    moving = derived(nodes, directions)
    own = [node for node in needed_for(nodes, targets) if not moving.isdisjoint(node.outputs)]

    def step(trip: Value, *batches: Value) -> list[Value]:
        first, copier = ops.minimum(trip * size, count - size), Copier()  # The last chunk overlaps the one before.
        given = units(first, size)
        copier.mapping = {x: Value(x.type, current_builder().region) for x in directions}
        batcher, start = Batcher(size, {copier.mapping[x]: given[x] for x in directions}, False), Bookmark()
        copier.nodes(own)
        found = list(map(copier.get, targets))
        batcher.rewrite(start.since())
        pairs = zip(batches, found, strict=True)
        return [ops.update_slice(batch, batcher.batch_of(x), [first, *[0] * x.ndim]) for batch, x in pairs]

    blanks = [ops.zeros(Type((count, *target.shape), target.dtype)) for target in targets]
    return list(ops.repeat(-(-count // size), blanks, step))
