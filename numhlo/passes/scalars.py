"""Does the same work on many scalars as one operation on a vector.

XLA compiles a kernel for nearly every scalar that it stores, so a list of hundreds of numbers would take it seconds.
"""

from collections.abc import Hashable, Sequence

import numpy as np

from numhlo import thresholds
from numhlo.ir import Node, Region, Value, ops
from numhlo.ir import primitives as p
from numhlo.passes.rewriting import ELEMENTWISE, Rule, copy_of, original, rewrite, rule


def _unwrapped(x: Value) -> Value:
    return node.inputs[0] if (node := x.made_by(p.reshape)) else x


def _element(x: Value) -> tuple[Value, tuple[int, ...]] | None:
    """The array that a single element was read from, and its position."""
    node = _unwrapped(x).made_by(p.slice_) if x.size == 1 else None
    return (node.inputs[0], node.params["starts"]) if node else None


def _gathered(array: Value, positions: Sequence[Sequence[int]]) -> Value:
    return ops.gather(array, [ops.constant(column, np.int64) for column in zip(*positions, strict=True)])


def _groups(graph: Region) -> dict[Node, tuple[list[Node], int]]:
    """Each node's equals, and its place among them. Every operand of theirs has one source, so none needs another."""
    groups: dict[Hashable, list[Node]] = {}
    numbers: dict[Hashable, int] = {}
    kinds: dict[Value, int] = {}

    def source(x: Value) -> Hashable:
        if x.known is not None:
            return x.dtype.name
        return kinds[x] if x in kinds else ("elements", element[0]) if (element := _element(x)) else x

    for node in graph.nodes:  # in a loop, scalars are mostly positions, which later passes must still see through
        if node.op.elementwise and not node.output.shape:
            key = (node.op, *node.params.items(), *map(source, node.inputs))
            groups.setdefault(key, []).append(node)
            kinds[node.output] = numbers.setdefault(key, len(numbers))
    found: dict[Node, tuple[list[Node], int]] = {}
    for group in groups.values():
        columns = (
            list(zip(*(node.inputs for node in group), strict=True))
            if len(group) >= thresholds.VECTORISED_SCALARS
            else ()
        )
        if columns and all(x.node in found or x not in kinds or len({x, *rest}) == 1 for x, *rest in columns):
            found.update({node: (group, place) for place, node in enumerate(group)})
    return found


def vectorise_scalars(graph: Region, rules: Sequence[Rule]) -> Region:
    groups, vectors = _groups(graph), dict[Node, Value]()

    def stacked(column: Sequence[Value], first: Value) -> Value:
        """The old graph's values in `column` as a vector. `first` is the first of them in the new graph."""
        if len(set(column)) == 1:
            return ops.broadcast(first, (len(column),), ())
        if column[0].known is not None:
            return ops.constant([x.known for x in column], first.dtype)
        if column[0].node in groups:
            places = [groups[x.node] for x in column if x.node]
            return _gathered(vectors[places[0][0][0]], [(place,) for _, place in places])
        elements = [element for x in column if (element := _element(x))]
        return _gathered(copy_of(elements[0][0]), [position for _, position in elements])

    @rule(*ELEMENTWISE)
    def as_element(node: Node) -> Value | None:
        if original(node) not in groups:
            return None
        group, place = groups[original(node)]
        if not place:
            columns = zip(*(each.inputs for each in group), strict=True)
            vectors[group[0]] = ops.simplified(node.op, *map(stacked, columns, node.inputs), **node.params)
        return ops.reshape(ops.slice_(vectors[group[0]], [place], [place + 1]), ())

    has_long_lists = any(
        node.op is p.concatenate and len(node.inputs) >= thresholds.VECTORISED_SCALARS for node in graph.walk()
    )
    return rewrite(graph, [as_element, _gather_elements, *rules]) if groups or has_long_lists else graph


@rule(p.concatenate)
def _gather_elements(node: Node) -> Value | None:
    """A vector of elements from a few arrays is gathered from them."""
    if node.output.ndim != 1 or len(node.inputs) < thresholds.VECTORISED_SCALARS:
        return None
    sources: dict[Hashable, list[tuple[int, Value]]] = {}
    start = 0
    for part in node.inputs:
        element = _element(part)
        key = ("elements", element[0]) if element else None if part.known is not None else start
        sources.setdefault(key, []).append((start, part))
        start += part.size
    if 2 * len(sources) > len(node.inputs) or node.output.size > thresholds.VECTORISED_SCALARS * len(node.inputs):
        return None
    pieces, places = [], list[int]()
    for members in sources.values():
        elements = [element for _, part in members if (element := _element(part))]
        whole = _gathered(elements[0][0], [position for _, position in elements]) if elements else None
        pieces.append(ops.concatenate([part for _, part in members]) if whole is None else whole)
        places += [place for start, part in members for place in range(start, start + part.size)]
    return ops.gather(ops.concatenate(pieces), [ops.constant(np.argsort(places), np.int64)])
