"""Counts a graph's arithmetic, loops and calls to Python, by the user's lines."""

from __future__ import annotations

import collections
import math
from typing import NamedTuple

from numhlo.errors import Location
from numhlo.ir import Node, Region, dtypes, fourier, linalg, windows
from numhlo.ir import primitives as p
from numhlo.ir.effects import callback

_NO_LIMIT = 2**31  # a greater limit on trips says only how wide the counter is
_COPIES = {p.select, p.convert, p.bitcast, p.real, p.imag, p.complex_, p.variable, p.detach, linalg.SURROGATE}
# The usual leading terms for an m by n matrix with m >= n: the factors of m n^2 and of n^3.
_DECOMPOSITIONS = {
    linalg.CHOLESKY: (0, 1 / 3),
    linalg.LU: (1, -1 / 3),
    linalg.QR: (4, -4 / 3),
    linalg.SVD: (14, 8),
    linalg.EIGH: (0, 9),
    linalg.EIG: (0, 25),
}


class LoopCost(NamedTuple):
    location: Location
    trips: int | None  # at most; None when only the data tells
    flops: int  # of one trip
    depth: int  # how many loops are around it


class CallbackCost(NamedTuple):
    location: Location
    name: str
    in_loop: bool


class Costs:
    """A loop counts for its most trips, or once if it has no limit. A branch counts for its dearer side."""

    def __init__(self, graph: Region) -> None:
        self.loops: list[LoopCost] = []
        self.callbacks: list[CallbackCost] = []
        self.operations = sum(node.op is not p.constant for node in graph.walk())
        self.flops_by_line = +self._region(graph, 0)

    def _region(self, region: Region, depth: int) -> collections.Counter[Location]:
        flops: collections.Counter[Location] = collections.Counter()
        for node in region.nodes:
            if node.op is p.while_:
                flops.update(self._loop(node, depth))
            elif node.op is p.cond:
                taken, otherwise = (self._region(side, depth) for side in node.regions)
                flops.update(taken if taken.total() > otherwise.total() else otherwise)
            elif node.op is callback:
                self.callbacks.append(CallbackCost(node.location, node.params["name"], depth > 0))
            elif node.outputs and dtypes.is_inexact(node.output.dtype):
                flops[node.location] += _flops(node)
        return flops

    def _loop(self, node: Node, depth: int) -> dict[Location, int]:
        position, trips = len(self.loops), node.params["max_trips"]
        trips = trips if trips is not None and trips < _NO_LIMIT else None
        trip = self._region(node.regions[0], depth + 1) + self._region(node.regions[1], depth + 1)
        self.loops.insert(position, LoopCost(node.location, trips, trip.total(), depth))
        return {location: count * (1 if trips is None else trips) for location, count in trip.items()}


def _flops(node: Node) -> int:
    """Each function of one element counts as one, and a multiply-add as two; on complex numbers, as many."""
    op, size = node.op, node.output.size
    if op.elementwise:
        return 0 if op in _COPIES else size
    if op in (p.reduce, p.cumulative):
        return node.inputs[0].size
    if op is p.scatter:
        return 0 if node.params["combine"] == "set" else node.inputs[1].size
    if op is p.dot:
        return 2 * size * math.prod(node.inputs[0].shape[axis] for axis in node.params["contract"][0])
    if op is fourier.FFT:
        factor = 2.5 if node.params["real"] else 5
        return round(factor * max(size, node.inputs[0].size) * math.log2(math.prod(node.params["sizes"])))
    if op in (linalg.TRIANGULAR_SOLVE, linalg.SOLVE):
        return size * node.inputs[0].shape[-1] * (2 if op is linalg.SOLVE else 1)
    if op in _DECOMPOSITIONS:
        shape, (tall, square) = node.inputs[0].shape, _DECOMPOSITIONS[op]
        n, m = sorted(shape[-2:])
        return round(math.prod(shape[:-2]) * (tall * m * n**2 + square * n**3))
    if op is windows.convolution:
        shapes = dict(zip(windows.operand_roles(node.params["result"]), (x.shape for x in node.inputs), strict=True))
        output, kernel = (shapes.get(role, node.output.shape) for role in ("output", "kernel"))
        return 2 * math.prod(output[:-1]) * math.prod(kernel)
    return size * math.prod(node.params["sliding"].window) if op is windows.reduce_window else 0
