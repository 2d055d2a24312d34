"""Code for reductions, running totals and products."""

from __future__ import annotations

import math

import numpy as np

from numhlo.ir import Node, Type, Value
from numhlo.ir import primitives as p
from numhlo.ir.graph import Shape
from numhlo.native import nests, scalars
from numhlo.native.arrays import Array, Formula, along, reads_of, rearranged
from numhlo.native.demand import limits_of_mask
from numhlo.native.emitter import Emitter, Held, emits
from numhlo.native.indices import Index, integer
from numhlo.native.nests import Nest, origin
from numhlo.native.primitives import true_positions

_LONGEST_SINGLE_SUM = 1024  # A sum across rows has no blocks, so a longer one is made in double precision.


def _converted(emitter: Emitter, array: Array, dtype: np.dtype) -> Array:
    def element(position: tuple[Index, ...]) -> scalars.Element:
        return scalars.converted(emitter.code, array.at(emitter.code, position), array.dtype, dtype)

    return array if array.dtype == dtype else Formula(array.shape, dtype, element, array.reads, array.cost + 1)


def _reduced(emitter: Emitter, source: Array, axes: Shape, combine: str, output: Value) -> Held:
    type, nest = output.type, emitter.needed_part(output, source.shape, p.free_axes(len(source.shape), axes))
    is_long = math.prod(source.shape[axis] for axis in axes) > _LONGEST_SINGLE_SUM
    is_widened = combine == "add" and type.dtype.kind in "fc" and type.size > 1 and is_long
    dtype = np.result_type(type.dtype, np.float64) if is_widened else type.dtype
    target = emitter.allocate(Type(type.shape, dtype))
    nests.reduce(emitter.code, _converted(emitter, source, dtype), axes, combine, target, emitter.allocate, nest)
    return _converted(emitter, target, type.dtype)


@emits(p.reduce)
def _reduce(emitter: Emitter, node: Node) -> Held:
    source = emitter.array(node.inputs[0])
    return _reduced(emitter, source, node.params["axes"], node.params["combine"], node.output)


@emits(p.dot)
def _dot(emitter: Emitter, node: Node) -> Held:
    code, output, contract, batch = emitter.code, node.output, node.params["contract"], node.params["batch"]
    shape = (*output.shape, *(node.inputs[0].shape[axis] for axis in contract[0]))
    free = [p.free_axes(x.ndim, contract[side], batch[side]) for side, x in enumerate(node.inputs)]
    factors = []
    for side, x in enumerate(node.inputs):
        own = [axis if each == side else None for each in (0, 1) for axis in free[each]]
        steps = [along(x.ndim, axis) for axis in (*batch[side], *own, *contract[side])]
        factors.append(rearranged(code, emitter.array(x), shape, steps, origin(x.ndim)))

    def term(position: tuple[Index, ...]) -> scalars.Element:
        """Padding is zero in both factors, and the product shows the sum where it ends."""
        elements, zero = [factor.at(code, position) for factor in factors], scalars.literal(0, output.dtype)
        masks = [nests.peeled(code, *pair)[0] for element in elements for pair in zip(element, zero, strict=True)]
        is_real = nests.all_of(code, [each for each in masks[0] if all(each in others for others in masks)])
        return scalars.apply(
            code, p.select, output.dtype, (is_real,), scalars.apply(code, p.mul, output.dtype, *elements), zero
        )

    terms = Formula(shape, output.dtype, term, reads_of(factors))
    return _reduced(emitter, terms, tuple(range(output.ndim, len(shape))), "add", output)


@emits(p.cumulative)
def _cumulative(emitter: Emitter, node: Node) -> Held:
    code, axis, rank = emitter.code, node.params["axis"], node.output.ndim
    source, target = emitter.array(node.inputs[0]), emitter.allocate(node.output.type)
    first, rest = ((*target.shape[:axis], size, *target.shape[axis + 1 :]) for size in (1, target.shape[axis] - 1))
    leading = rearranged(code, source, first, [along(rank, each) for each in range(rank)], origin(rank))
    emitter.assign(target.window(code, origin(rank), first), leading)
    nest = emitter.needed_part(node.output, rest, range(rank)) or Nest(code, rest)
    with nest.body():
        later = tuple(x + int(each == axis) for each, x in enumerate(nest.position))
        step = scalars.combiner(code, node.params["combine"], target.dtype, False)
        target.set(code, later, step(target.at(code, nest.position), source.at(code, later)))
    nest.finish()
    return target


@emits(true_positions)
def _true_positions(emitter: Emitter, node: Node) -> list[Held]:
    """Every position is written and only the true ones are kept, so there is no branch to mispredict."""
    code, mask, target = emitter.code, emitter.array(node.inputs[0]), emitter.allocate(node.output.type)
    slot, nest = code.slot("i64", integer(0)), Nest(code, mask.shape)
    for limit in limits_of_mask(node.inputs[0]).values():
        if limit in emitter.frame.values:
            nest.stop_at(0, emitter.element(limit)[0])
    with nest.body():
        count, (is_true,) = code.get("i64", slot), mask.at(code, nest.position)
        target.put(code, (code.index(count),), code.word(nest.position[0]))
        code.set(slot, code.binary("add", count, code.cast("zext", is_true, "i64")))
    nest.finish()
    count = code.get("i64", slot)
    code.ranges[count] = 0, node.output.size
    emitter.frame.values[node.outputs[1]] = (count,)
    padding = emitter.needed_part(node.output) or Nest(code, mask.shape)
    padding.keep_inside((-code.index(count),), mask.shape)
    with padding.body():
        target.put(code, padding.position, integer(0))
    padding.finish()
    return [target, (count,)]
