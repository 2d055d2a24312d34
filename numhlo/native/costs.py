"""The one table of costs, and the estimates that choose where a program runs. Times are in nanoseconds."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from numhlo import thresholds
from numhlo.ir import Node, Region, arena, dtypes, effects, linalg, marks, windows
from numhlo.ir import primitives as p
from numhlo.ir.threefry import threefry
from numhlo.native import scalars
from numhlo.native.demand import demands, hides_padding
from numhlo.native.pool import cores
from numhlo.native.primitives import routine, selection, strided_update, true_positions, version
from numhlo.native.recipes import recipe_for


class Times(NamedTuple):
    native: float
    xla: float

    def plus(self, other: Times, times: float = 1) -> Times:
        return Times(self.native + other.native * times, self.xla + other.xla * times)


LAUNCH = Times(1_000, 15_000)
ARRAY_IN, ARRAY_OUT = Times(2_000, 500), Times(6_000, 500)  # for each `Array`
COPIED_BYTE = 0.1
ADDITION = 0.12  # of one element in a vectorised loop
SCALAR = Times(0.4, 1)
TRIP = Times(1, 30)
STEP = Times(2, 100)  # of an operation on arrays that is not fused into another
CALLBACK = Times(5_000, 15_000)
DRAW = Times(10, 15_000)
DELEGATED = Times(30_000, 100)  # a node that a kernel hands to XLA
IN_NUMPY = Times(4_000, 100)
MULTIPLICATION, LARGE_MULTIPLICATION = Times(0.2, 0.2), Times(0.05, 0.05)  # in a product; a large one is for BLAS
SORTED_ELEMENT = Times(30, 100)
ROUTINE_ELEMENT = 10
REDUCED_ELEMENT = Times(0.24, 0.7)
REDUCED_ROW = Times(0, 4)  # XLA starts a vector loop for each, however short it is.
LIBRARY_FUNCTION = Times(50, 12)  # in additions; XLA has vectorised forms of the common ones
IRREGULAR = {p.scatter: Times(1, 3), p.cumulative: Times(1, 3), p.gather: Times(0.5, 1)}  # for each element
# A kernel must promise to take less than this share of XLA's time. It has the benefit of the doubt only in a loop.
MARGIN, MARGIN_IN_LOOPS, MARGIN_FOR_WRITES = 0.85, 1.3, 2.5
LIKELY_TRIPS = 1000  # of a loop whose trips depend on the data
GPU_CALL, GPU_LAUNCH, GPU_BYTE = 200_000, 5_000, 0.2  # A byte is one that is sent to a GPU or fetched.
GPU_SPEED_UP = 20
SHARED_FROM = 1 << 15  # elements, from which both use every core

_VECTORISED = (p.exp, p.log, p.tanh, p.log1p, p.expm1, p.erf)
_FREE = (p.constant, p.iota, p.broadcast, p.reshape, p.transpose, p.reverse, p.slice_, p.dynamic_slice, p.pad)
_IDLE = (*_FREE, *scalars.COPIES, p.real, p.imag, p.complex_, marks.barrier, linalg.PSEUDOINVERSE, version)
_OWN = (
    p.concatenate,
    p.gather,
    p.scatter,
    p.update_slice,
    p.reduce,
    p.cumulative,
    selection,
    strided_update,
    true_positions,
)
BLAS = "BLAS for a product"
SMALL_ALGEBRA = (linalg.LU, linalg.CHOLESKY, linalg.TRIANGULAR_SOLVE, linalg.SOLVE)


def element_cost(node: Node) -> float:
    """In additions."""
    op, dtype = node.op, node.inputs[-1].dtype
    if op in _IDLE:
        return 0
    if op in scalars.IN_C_LIBRARY or op is threefry or (op, dtype.kind) in ((p.sqrt, "c"), (p.rem, "f")):
        return LIBRARY_FUNCTION.native
    if op in (p.div, p.rem, p.sqrt) or (op, dtype.kind) == (p.abs_, "c"):
        return 5
    return 0.5 if dtypes.BOOL in (dtype, node.output.dtype) or op is p.select else scalars.word_count(dtype)


def is_vectorised_in_numpy(node: Node) -> bool:
    """A kernel calls the C library for each element, which in single precision is several times slower."""
    is_large = node.output.dtype == dtypes.FLOAT32 and node.output.size >= thresholds.NATIVE_SINGLE_FUNCTION
    return is_large and node.op in (p.exp, p.log, p.tanh, p.sin, p.cos)


def multiplications(node: Node) -> int:
    return node.output.size * math.prod(node.inputs[0].shape[axis] for axis in node.params["contract"][0])


def is_for_blas(node: Node) -> bool:
    """A kernel keeps up with BLAS where each element of a factor is used only a few times, up to the cache's size."""
    count, largest = multiplications(node), max(x.size for x in node.inputs)
    batches = math.prod(node.inputs[0].shape[axis] for axis in node.params["batch"][0])
    is_large = count // max(batches, 1) >= thresholds.NATIVE_PRODUCT * (1 if count >= 4 * largest else 16)
    return dtypes.is_inexact(node.output.dtype) and is_large


def is_small_algebra(node: Node) -> bool:
    return node.op in SMALL_ALGEBRA and max(node.inputs[0].shape[-2:]) <= thresholds.NATIVE_MATRIX


def is_emitted(node: Node) -> bool:
    """Whether a kernel has code of its own for it."""
    if node.op.elementwise:
        return scalars.is_supported(node)
    if node.op is p.dot:
        return not is_for_blas(node)
    return node.op in (*_IDLE, *_OWN, p.cond, p.while_, effects.callback, *arena.OPERATIONS) or is_small_algebra(node)


def elements(node: Node) -> int:
    if node.op in (p.update_slice, p.scatter, strided_update):
        return node.inputs[1].size
    return multiplications(node) if node.op is p.dot else max(x.size for x in (*node.inputs[:1], *node.outputs))


def _times_of(node: Node) -> Times:
    op = node.op
    if op in _IDLE:
        return Times(0, 0)
    if op is p.while_:
        trips = min(node.params["max_trips"] or LIKELY_TRIPS, LIKELY_TRIPS**2)
        return STEP.plus(TRIP.plus(times(node.regions[0])).plus(times(node.regions[1], is_body=True)), trips)
    if op is p.cond:
        return TRIP.plus(times(node.regions[0]), 0.5).plus(times(node.regions[1]), 0.5)
    if op is effects.callback:
        return DRAW if recipe_for(node) else CALLBACK
    count = node.output.size if op is p.gather else elements(node)
    share = 1 / cores() ** 0.7 if count >= SHARED_FROM else 1
    if op is p.dot:
        return STEP.plus(MULTIPLICATION, count) if is_emitted(node) else IN_NUMPY.plus(LARGE_MULTIPLICATION, count)
    if op is p.argsort:
        is_short = marks.is_sorted_by_counting(node.output.shape, node.params["axis"])
        return STEP.plus(Times(5, SORTED_ELEMENT.xla), count) if is_short else IN_NUMPY.plus(SORTED_ELEMENT, count)
    if op is routine:
        return IN_NUMPY.plus(Times(ROUTINE_ELEMENT, 0), count)
    if not is_emitted(node):
        copied = sum(x.type.nbytes for x in (*node.inputs, *node.outputs))
        return DELEGATED.plus(Times(2 * COPIED_BYTE, 0), copied).plus(Times(1, 1), _delegated_work(node))
    if op in SMALL_ALGEBRA:
        stack = Times(0, 1000 + 300 * math.prod(node.inputs[0].shape[:-2]))  # XLA calls LAPACK for each matrix.
        return stack.plus(Times(1, 1), count * node.inputs[0].shape[-1])
    if op is p.reduce and count > 1:
        rows = node.output.size * (node.inputs[0].ndim - 1 in node.params["axes"])
        return STEP.plus(REDUCED_ELEMENT, share * count).plus(REDUCED_ROW, rows)
    if not op.elementwise:
        each = IRREGULAR.get(op) or Times(2 * ADDITION * share, 2 * ADDITION * share)
        return (STEP if count > 1 else SCALAR).plus(each, count)
    cost = element_cost(node)
    in_xla = LIBRARY_FUNCTION.xla * node.output.dtype.itemsize / 8 if op in _VECTORISED or op is threefry else cost
    return Times(0, 0).plus(SCALAR, min(cost, 20)).plus(Times(cost, in_xla), ADDITION * count * share)


def _delegated_work(node: Node) -> float:
    if node.op in (windows.convolution, windows.reduce_window):
        return node.output.size
    return sum(x.size for x in node.inputs)


def times(region: Region, is_body: bool = False) -> Times:
    """Where a length changes from trip to trip, most of its array is likely to be padding, which a kernel skips."""
    total, limits = Times(0, 0), demands(region.nodes, region.results) if is_body else {}
    varying = {value for value, found in limits.items() if any(x.region is region for x in found.values())}
    for node in region.nodes:
        is_padded = node.op in (p.dot, p.reduce) and is_body and any(map(hides_padding, node.inputs))
        own, is_short = _times_of(node), is_padded or (node.op.elementwise and node.output in varying)
        total = total.plus(own._replace(native=own.native / 8) if is_short else own)
    return total


def _launches(region: Region) -> float:
    """On a GPU, where a test of a condition or a call of Python counts as several."""
    total = 0.0
    for node in region.nodes:
        inside = 4 + sum(map(_launches, node.regions))
        if node.op is p.while_:
            total += inside * min(node.params["max_trips"] or LIKELY_TRIPS, LIKELY_TRIPS**2)
        elif node.regions or node.op.calls_python:
            total += inside
        elif node.op not in _IDLE:
            total += 0.25 if node.op.elementwise else 1
    return total


def is_worth_a_gpu(graph: Region) -> bool:
    """For a program whose arguments and results are on the host."""
    on_cpu, moved = min(times(graph)), sum(x.type.nbytes for x in (*graph.params, *graph.results))
    open_loops = (node.regions for node in graph.walk() if node.op is p.while_ and not node.params["max_trips"])
    return (
        not arena.is_used_by(graph)
        and all(GPU_LAUNCH * (4 + _launches(body)) < min(times(body)) for _, body in open_loops)  # It may run long.
        and 2 * (GPU_CALL + GPU_LAUNCH * _launches(graph) + GPU_BYTE * moved + on_cpu / GPU_SPEED_UP) < on_cpu
    )


def own_work(region: Region) -> float:
    """The most additions, apart from those of the loops inside."""
    total = 0.0
    for node in region.nodes:
        if node.op is p.cond:
            total += max(map(own_work, node.regions))
        elif node.op not in _IDLE and not node.regions:
            total += elements(node) * (
                element_cost(node) if node.op.elementwise else 1 if is_emitted(node) else _heavy(node)
            )
    return total


def work(region: Region) -> float:
    return own_work(region) + sum(map(whole_work, _outermost_loops(region)))


def whole_work(loop: Node) -> float:
    most = loop.params["max_trips"]
    return math.inf if most is None else (1 + sum(map(work, loop.regions))) * max(most, 1)


def trip_work(loop: Node) -> int:
    """Of one trip, apart from the loops inside."""
    return int(sum(map(own_work, loop.regions))) + 1


def _outermost_loops(region: Region) -> Iterator[Node]:
    for node in region.nodes:
        yield from [node] if node.op is p.while_ else (x for inner in node.regions for x in _outermost_loops(inner))


def _heavy(node: Node) -> float:
    return 0.25 if node.op is p.dot else 1000 if node.op is routine and node.params["name"] == BLAS else 100
