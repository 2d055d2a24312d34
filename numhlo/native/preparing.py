"""Rewrites a graph for a kernel: writes through views become single updates, and heavy nodes become routines."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numhlo.ir import Builder, Node, Region, Value, current_builder, marks, ops, threefry
from numhlo.ir import primitives as p
from numhlo.ir.dtypes import FLOAT32, INT64
from numhlo.ir.graph import PRIMITIVES
from numhlo.ir.marks import is_sorted_by_counting
from numhlo.native import algebra, costs, scalars
from numhlo.native.demand import Limits, demands, limits_of_mask
from numhlo.native.overflows import flagged_overflows
from numhlo.native.primitives import routine, selection, strided_update, true_positions
from numhlo.passes.dead_code import remove_dead_code
from numhlo.passes.rewriting import copy_of, rewrite, rule
from numhlo.passes.rules.slices import READS, Box
from numhlo.passes.stages import Observer, Stage, run
from numhlo.passes.workarounds import casts, complex_numbers

Delegate = Callable[[Region], Callable[..., Sequence[np.ndarray]]]  # has XLA run a graph on ndarrays


def _strided(x: Value, update: Value, corner: Sequence[ops.Index], shifts: Sequence[ops.Index], **params: Any) -> Value:
    return ops.emit(strided_update, x, update, *map(ops.as_index, (*corner, *shifts)), **params)


@rule(p.slice_)
def write_past_the_end(node: Node) -> Value | None:
    """A window of run-time length is written into a padded copy of its array, which is then cut to size again."""
    write = node.inputs[0].made_by(p.update_slice)
    padding = write and write.inputs[0].made_by(p.pad)
    if not write or not padding or any((*padding.params["low"], *padding.params["interior"], *node.params["starts"])):
        return None
    x, (padded, update, *shifts) = padding.inputs[0], write.inputs
    if node.params["stops"] != x.shape or node.output.shape != x.shape:
        return None
    rooms = tuple(a - b for a, b in zip(padded.shape, update.shape, strict=True))
    return _strided(x, update, [0] * x.ndim, shifts, window=x.shape, rooms=rooms, steps=(1,) * x.ndim)


def _mask_of(padding: Node) -> np.ndarray:
    mask = np.zeros(padding.output.shape, bool)
    mask[tuple(slice(None, None, gap + 1) for gap in padding.params["interior"])] = True
    return mask


@rule(p.select)
def write_with_steps(node: Node) -> Value | None:
    """`x[::2] = new` is a choice between `x` and `new` with gaps."""
    mask, spread, x = node.inputs
    if not (padding := spread.made_by(p.pad)) or any((*padding.params["low"], *padding.params["high"])):
        return None
    if marking := mask.made_by(p.pad):
        is_its_mask = marking.params == padding.params and [*map(ops.uniform, marking.inputs)] == [True, False]
    else:
        is_its_mask = mask.known is not None and np.array_equal(mask.known, _mask_of(padding))
    zeros, steps = (0,) * x.ndim, tuple(gap + 1 for gap in padding.params["interior"])
    return (
        _strided(x, padding.inputs[0], zeros, zeros, window=x.shape, rooms=zeros, steps=steps) if is_its_mask else None
    )


def _is_same(a: Box, b: Box) -> bool:
    return all(tuple(x) == tuple(y) for x, y in zip(a, b, strict=True))


@rule(p.update_slice)
def write_in_a_window(node: Node) -> Value | None:
    x, update, *corner = node.inputs
    inner = update.made_by(strided_update)
    read = inner and inner.inputs[0].node
    if (
        not inner
        or not read
        or read.op not in READS
        or read.inputs[0] is not x
        or not _is_same(Box.of(read), Box.of(node))
    ):
        return None
    is_direct = inner.params["window"] == update.shape
    return _strided(x, inner.inputs[1], corner, inner.inputs[2 + x.ndim :], **inner.params) if is_direct else None


# A least-squares fit of `tanh(x) / x` up to 9, in powers of `x * x` from the highest. It is right to 3 last bits.
_TANH_ABOVE = (1.342032949603005e-08, 2.0661668354894724e-05, 0.0034990221032578346, 0.13384002585170357, 1.0)
_TANH_BELOW = (7.80494940959139e-07, 0.00032910800336475264, 0.025890306623724144, 0.46717324098033186, 1.0)


@rule(p.tanh)
def single_tanh(node: Node) -> Value | None:
    """A small network spends most of its time in it, and a call of the C library cannot be vectorised."""
    if (x := node.inputs[0]).dtype != FLOAT32:
        return None
    square = x * x
    above, below = (
        functools.reduce(lambda a, c: a * square + c, cs[2:], square * cs[0] + cs[1])
        for cs in (_TANH_ABOVE, _TANH_BELOW)
    )
    found = x * above / below
    is_flat = (square > 81) | (ops.abs_(found) > 1)
    return ops.select(is_flat, ops.select(x < 0, ops.full(x.shape, -1, FLOAT32), 1), found)


@rule(p.complex_)
def write_to_a_part(node: Node) -> Value | None:
    """`z.imag[i] = y` makes a whole new array of the old real parts and the new imaginary ones."""
    for side, (written, kept) in enumerate(((p.real, p.imag), (p.imag, p.real))):
        write, other = node.inputs[side].made_by(p.update_slice), node.inputs[1 - side].made_by(kept)
        part = write and write.inputs[0].made_by(written)
        if write and part and other and part.inputs == other.inputs:
            _, update, *starts = write.inputs
            old = ops.dynamic_slice(other.output, starts, update.shape)
            return ops.update_slice(other.inputs[0], ops.complex_(*(update, old)[:: 1 - 2 * side]), starts)
    return None


@rule(p.scatter)
def positions_in_one_pass(node: Node) -> Value | None:
    """The portable form scatters each true position of a mask to its rank, which is a running sum."""
    if len(node.inputs) != 3 or node.params["combine"] != "set":
        return None
    blank, positions, ranks = node.inputs
    choice = ranks.made_by(p.select)
    if not (choice and blank.ndim == 1 and positions.made_by(p.iota) and ops.uniform(blank) == 0):
        return None
    mask, rank, dropped = choice.inputs
    if is_inverted := ops.uniform(rank) is not None:
        rank, dropped = dropped, rank
    less = rank.made_by(p.sub)
    running = less.inputs[0].made_by(p.cumulative) if less and ops.uniform(less.inputs[1]) == 1 else None
    flags = running.inputs[0].made_by(p.convert) if running and running.params["combine"] == "add" else None
    if flags is None or not ops.uniform(dropped) == blank.size == mask.size:
        return None
    inversion = flags.inputs[0].made_by(p.not_)
    counted_mask = (inversion and inversion.inputs[0]) if is_inverted else flags.inputs[0]
    return current_builder().emit(true_positions, flags.inputs)[0] if counted_mask is mask else None


@rule(p.gather)
def selections(node: Node) -> Value | None:
    promise = node.inputs[1].made_by(p.bounded)
    found = (promise.inputs[0] if promise else node.inputs[1]).made_by(true_positions)
    return ops.emit(selection, node.inputs[0], *found.outputs) if found and len(node.inputs) == 2 else None


@rule(p.reduce)
def counts_of_selections(node: Node) -> Value | None:
    flags = node.inputs[0].made_by(p.convert)
    if not flags or node.params["combine"] != "add" or node.output.type != ((), INT64):
        return None
    made = (each for each in reversed(current_builder().region.nodes) if each.op is true_positions)
    return next((each.outputs[1] for each in made if each.inputs == flags.inputs), None)


@rule(threefry.threefry)
def random_bits(node: Node) -> Value:
    return threefry.in_arithmetic(*node.inputs)


@rule(p.abs_)
def moduli(node: Node) -> Value | None:
    """NumPy's formula for arrays, which unlike `hypot` can be vectorised."""
    if node.inputs[0].dtype.kind != "c" or not node.output.shape:
        return None
    a, b = map(ops.abs_, complex_numbers.parts(node.inputs[0]))
    larger, smaller = ops.select(a > b, a, b), ops.select(a > b, b, a)
    ratio = smaller / ops.select(ops.eq(larger, 0), 1, larger)
    return ops.select(ops.eq(a, math.inf) | ops.eq(b, math.inf), math.inf, ops.sqrt(ratio * ratio + 1) * larger)


@rule(p.div)
def complex_quotients(node: Node) -> Any:
    return complex_numbers.in_real_arithmetic.apply(node)


def _as_routine(
    node: Node, operands: Sequence[Value], function: Callable[..., object], name: str, axis: int | None = None
) -> Sequence[Value]:
    results, limits = tuple(output.type for output in node.outputs), () if axis is None else ((0, axis, 1),)
    return current_builder().emit(routine, operands, function=function, results=results, name=name, limits=limits)


def _filling(function: Callable[..., Sequence[np.ndarray]], count: int, *arrays: np.ndarray) -> None:
    for target, result in zip(arrays[count:], function(*arrays[:count]), strict=True):
        target[...] = result


@rule(marks.alternative)
def alternatives(node: Node) -> Sequence[Value]:
    return _as_routine(
        node,
        node.inputs[node.params["count"] :],
        node.params["function"],
        f"NumPy for `{node.params['name']}`",
        node.params["axis"],
    )


def _sort_positions(axis: int, *arrays: np.ndarray) -> None:
    *keys, positions = arrays
    if keys[1:] or keys[0].itemsize <= 2:
        positions[...] = np.lexsort(keys[::-1], axis)
        return
    # NumPy's quickest sort is not stable, so equal keys are then put in the order of their positions.
    positions[...] = keys[0].argsort(axis)
    ordered, size = np.moveaxis(np.take_along_axis(keys[0], positions, axis), axis, -1), positions.shape[axis]
    if not (differs := ordered[..., 1:] != ordered[..., :-1]).all():
        rows, groups = np.moveaxis(positions, axis, -1), np.zeros(ordered.shape, np.int64)
        np.cumsum(differs, -1, out=groups[..., 1:])
        groups *= size
        rows += groups
        rows.sort()
        rows -= groups


def _sorted_by_counting(keys: Sequence[Value], axis: int) -> Value:
    """Each element goes to the place of how many come before it."""
    shape, rank = keys[0].shape, keys[0].ndim
    pairs, others = (*shape, shape[axis]), [*range(axis), *range(axis + 1, rank)]
    is_before = ops.iota(pairs, rank) < ops.iota(pairs, axis)
    for key in keys[::-1]:
        own, other = ops.broadcast(key, pairs, range(rank)), ops.transpose(key, [*others, axis])
        other = ops.broadcast(other, pairs, [*others, rank])
        is_before = (other < own) | (ops.eq(other, own) & is_before)
    places = [ops.iota(shape, each) for each in range(rank)]
    own, places[axis] = places[axis], ops.reduce(ops.as_index(is_before), "add", [rank])
    return ops.scatter(ops.zeros(own.type), own, places)


@rule(p.argsort)
def sorts(node: Node) -> Value | Sequence[Value]:
    if is_sorted_by_counting(node.output.shape, node.params["axis"]):
        return _sorted_by_counting(node.inputs, node.params["axis"])
    return _as_routine(
        node, node.inputs, functools.partial(_sort_positions, node.params["axis"]), "NumPy for `argsort`"
    )


def _quietly(ufunc: Any, *arrays: np.ndarray) -> None:
    with np.errstate(all="ignore"):
        ufunc(*arrays)


def _product(a: np.ndarray, b: np.ndarray, *rest: np.ndarray) -> None:
    rows, columns, terms = (max(int(x), 1) for x in rest[:3])
    _quietly(np.matmul, a[:, :rows, :terms], b[:, :terms, :columns], rest[3][:, :rows, :columns])


def _zero_from(factor: Value, axes: Sequence[int]) -> Value | None:
    choice = factor.made_by(p.select)
    is_padded = choice and len(axes) == 1 and ops.uniform(choice.inputs[2]) == 0
    return limits_of_mask(choice.inputs[0]).get(axes[0]) if choice and is_padded else None


def _large_product(node: Node, needed: Limits) -> Value:
    """BLAS gets only the rows and columns that are needed, and the terms that are not padding."""
    factors, sizes, first = [], [], len(node.params["batch"][0])
    for side, x in enumerate(node.inputs):
        batch, contract = node.params["batch"][side], node.params["contract"][side]
        free = p.free_axes(x.ndim, batch, contract)
        groups = (batch, contract, free) if side else (batch, free, contract)
        shape = [math.prod(x.shape[axis] for axis in group) for group in groups]
        factors.append(ops.reshape(ops.transpose(x, sum(groups, ())), shape))
        limit = needed.get(first) if len(free) == 1 else None
        is_made = limit is not None and copy_of(limit) is not limit
        sizes.append(ops.as_index(copy_of(limit) if limit is not None and is_made else shape[1 + side]))
        first += len(free)
    terms, others = map(_zero_from, node.inputs, node.params["contract"])
    sizes.append(ops.as_index(terms if terms is not None and terms is others else factors[0].shape[2]))
    result = node.output.type._replace(shape=(*factors[0].shape[:2], factors[1].shape[2]))
    limits = tuple(x for x in ((0, 1, 2), (1, 2, 3), (0, 2, 4), (1, 1, 4)) if sizes[x[2] - 2].known is None)
    params = {"function": _product, "results": (result,), "name": costs.BLAS, "limits": limits}
    return ops.reshape(current_builder().emit(routine, [*factors, *sizes], **params)[0], node.output.shape)


def with_alternatives(graph: Region) -> Region:
    return remove_dead_code(rewrite(graph, [alternatives]))


def _demands_within(graph: Region) -> dict[Value, Limits]:
    regions = [graph, *(region for node in graph.walk() for region in node.regions)]
    found = ((region, demands(region.nodes, region.results)) for region in regions)
    # A region knows only its own uses of a value that it captures.
    return {x: limits for region, own in found for x, limits in own.items() if limits and x.region is region}


def prepare(graph: Region, delegate: Delegate, observer: Observer | None = None) -> Region:
    @rule(*PRIMITIVES.values())
    def left_to_xla(node: Node) -> Sequence[Value] | None:
        if costs.is_emitted(node):
            return None
        with Builder() as builder:
            params = [builder.graph.add_param(value.type) for value in node.inputs]
            builder.location = node.location
            builder.graph.results = list(builder.emit(node.op, params, **node.params))
        function = functools.partial(_filling, delegate(builder.graph), len(params))
        return _as_routine(node, node.inputs, function, f"XLA for `{node.op.name}`")

    padded = _demands_within(graph)

    @rule(p.dot)
    def large_products(node: Node) -> Value | None:
        return _large_product(node, padded.get(node.output, {})) if costs.is_for_blas(node) else None

    def routines(graph: Region) -> Region:
        padded.update(_demands_within(graph))
        return remove_dead_code(rewrite(graph, [sorts, large_products, left_to_xla]))

    @rule(*scalars.IN_C_LIBRARY)
    def vectorised_in_numpy(node: Node) -> Sequence[Value] | None:
        if not costs.is_vectorised_in_numpy(node) or node.output in padded:
            return None
        return _as_routine(node, node.inputs, functools.partial(_quietly, node.op.fold), f"NumPy for `{node.op.name}`")

    stages = [
        Stage("functions", [vectorised_in_numpy, single_tanh], required=True),
        Stage("small_algebra", algebra.RULES, required=True),
        Stage("writes", [write_past_the_end, write_with_steps, write_in_a_window, write_to_a_part], required=True),
        Stage("masks", [positions_in_one_pass, selections, counts_of_selections], required=True),
        Stage("overflows", [flagged_overflows], required=True),
        Stage("as_in_numpy", [casts.floats_to_integers, moduli, complex_quotients, random_bits], required=True),
        Stage("routines", routines, required=True),
    ]
    return run(stages, graph, observer)
