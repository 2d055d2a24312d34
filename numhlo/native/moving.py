"""Code for the primitives that make elements, move them, or compute each from its counterparts."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from numhlo import thresholds
from numhlo.ir import Node, Value, linalg, marks
from numhlo.ir import primitives as p
from numhlo.ir.graph import PRIMITIVES, Shape
from numhlo.native import nests, scalars
from numhlo.native.arrays import Array, Buffer, Formula, View, along, filled, reads_of, rearranged
from numhlo.native.code import Code
from numhlo.native.costs import element_cost
from numhlo.native.emitter import Emitter, Held, emits
from numhlo.native.indices import TRUE, ZERO, Index, Position, Word, integer
from numhlo.native.nests import Nest, origin
from numhlo.native.primitives import selection, strided_update, version
from numhlo.native.scalars import Element

_DIVISION_COST, _MANY_REPEATS = 10, 16


@emits(*(primitive for primitive in PRIMITIVES.values() if primitive.elementwise))
def _elementwise(emitter: Emitter, node: Node) -> Held:
    code, op, output = emitter.code, node.op, node.output
    operands = [emitter.array(value) for value in node.inputs]
    if op in scalars.COPIES:
        return operands[0]
    if op in (p.real, p.imag) and isinstance(operands[0], View):
        return operands[0].part(op is p.imag)

    def element(position: Position) -> Element:
        elements = (operand.at(code, position) for operand in operands)
        return scalars.apply(code, op, node.inputs[-1].dtype, *elements, result=output.dtype)

    cost = element_cost(node) + sum(operand.cost for operand in dict.fromkeys(operands))
    return Formula(*output.type, element, reads_of(operands), cost)


@emits(marks.barrier)
def _barrier(emitter: Emitter, node: Node) -> list[Held]:
    return [emitter.array(value) for value in node.inputs]


@emits(version)
def _version(emitter: Emitter, node: Node) -> Held:
    home = emitter.callers.get(node.params["parameter"])
    return emitter.brought_home(node.inputs[0], node.output, home) if home else emitter.array(node.inputs[0])


@emits(linalg.PSEUDOINVERSE)
def _pseudoinverse(emitter: Emitter, node: Node) -> Held:
    return emitter.array(node.inputs[1])


@emits(p.constant)
def _constant(emitter: Emitter, node: Node) -> Held:
    code, array, type = emitter.code, node.params["value"], node.output.type
    if array.size == 1 or not any(array.strides):
        return filled(type, scalars.literal(array.flat[0], type.dtype))
    array = np.ascontiguousarray(array)
    if array.nbytes > thresholds.NATIVE_STACK_ARRAY:
        holder = emitter.host.keep(array)
        pointer = emitter.host.at_start(lambda: emitter.host.data_of(holder))
    else:
        pointer = Word("ptr", f"@constant{(serial := code.serial())}", serial)
        contents = "".join(f"\\{byte:02X}" for byte in array.tobytes())
        code.globals[pointer.text] = f'{pointer.text} = private constant [{array.nbytes} x i8] c"{contents}", align 16'
    return View.dense(Buffer(pointer, array.nbytes, is_writable=False), type)


@emits(p.iota)
def _iota(emitter: Emitter, node: Node) -> Held:
    return Formula(*node.output.type, lambda position: (emitter.code.word(position[0]),))


@emits(p.broadcast)
def _broadcast(emitter: Emitter, node: Node) -> Held:
    (x,), axes, rank = node.inputs, node.params["axes"], node.inputs[0].ndim
    source = emitter.array(x)
    is_part = any(buffer.is_writable and buffer.nbytes > x.type.nbytes for buffer in source.reads)
    if is_part and 1 < x.size <= node.output.size // _MANY_REPEATS:
        # A row or a column that is set aside cannot be in the way when its array is updated.
        source = emitter.copy_of(x)
    steps = [along(rank, axes.index(axis) if axis in axes else None) for axis in range(node.output.ndim)]
    return rearranged(emitter.code, source, node.output.shape, steps, origin(rank))


@emits(p.transpose)
def _transpose(emitter: Emitter, node: Node) -> Held:
    rank = node.output.ndim
    steps = [along(rank, axis) for axis in node.params["axes"]]
    return rearranged(emitter.code, emitter.array(node.inputs[0]), node.output.shape, steps, origin(rank))


@emits(p.reverse)
def _reverse(emitter: Emitter, node: Node) -> Held:
    shape, axes = node.output.shape, node.params["axes"]
    steps = [along(len(shape), axis, -1 if axis in axes else 1) for axis in range(len(shape))]
    corner = tuple(Index(size - 1) if axis in axes else ZERO for axis, size in enumerate(shape))
    return rearranged(emitter.code, emitter.array(node.inputs[0]), shape, steps, corner)


@emits(p.slice_)
def _slice(emitter: Emitter, node: Node) -> Held:
    steps = [along(node.output.ndim, axis, step) for axis, step in enumerate(node.params["steps"])]
    corner = tuple(map(Index, node.params["starts"]))
    return rearranged(emitter.code, emitter.array(node.inputs[0]), node.output.shape, steps, corner)


def _corner(emitter: Emitter, starts: Sequence[Value], rooms: Sequence[int]) -> Position:
    return tuple(emitter.code.clamped(emitter.element(x)[0], room) for x, room in zip(starts, rooms, strict=True))


def _rooms(whole: Shape, part: Shape) -> list[int]:
    return [a - b for a, b in zip(whole, part, strict=True)]


@emits(p.dynamic_slice)
def _dynamic_slice(emitter: Emitter, node: Node) -> Held:
    (x, *starts), shape = node.inputs, node.output.shape
    steps = [along(x.ndim, axis) for axis in range(x.ndim)]
    return rearranged(emitter.code, emitter.array(x), shape, steps, _corner(emitter, starts, _rooms(x.shape, shape)))


def _groups(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes, other than those of length one, that hold equally many elements."""
    left = [[axis for axis, size in enumerate(shape) if size != 1] for shape in (old, new)]
    groups = []
    while left[0]:
        a, b = [left[0].pop(0)], [left[1].pop(0)]
        while excess := math.prod(old[axis] for axis in a) - math.prod(new[axis] for axis in b):
            (b if excess > 0 else a).append(left[excess > 0].pop(0))
        groups.append((a, b))
    return groups


def _can_merge(source: Array, axes: Sequence[int]) -> bool:
    pairs = list(itertools.pairwise(axes))
    if isinstance(source, Formula):
        return not pairs
    return all(source.strides[a] == source.strides[b].scaled(source.shape[b]) for a, b in pairs)


@emits(p.reshape)
def _reshape(emitter: Emitter, node: Node) -> Held:
    code, source, shape = emitter.code, emitter.array(node.inputs[0]), node.output.shape
    groups, rank = _groups(source.shape, shape), len(source.shape)
    if not all(_can_merge(source, old) for old, _ in groups):
        if not source.reads or isinstance(source, View) or (emitter.loop_depth and source.cost <= 2):
            return _unflattened(code, source, shape)
        source = emitter.copied(source)
    steps = [along(rank, None)] * len(shape)
    for old, new in groups:
        for at, axis in enumerate(new):
            steps[axis] = along(rank, old[-1], math.prod(shape[later] for later in new[at + 1 :]))
    return rearranged(code, source, shape, steps, origin(rank))


def _divided(code: Code, index: Index, divisor: int) -> tuple[Index, Index]:
    word, highest = code.word(index), code.limits(index)[1]
    quotient, rest = (code.binary(name, word, integer(divisor)) for name in ("udiv", "urem"))
    code.ranges[rest] = 0, divisor - 1
    if code.limits(index)[0] >= 0:
        code.ranges[quotient] = 0, highest // divisor
    return code.index(quotient), code.index(rest)


def _unflattened(code: Code, source: Array, shape: Shape) -> Formula:
    def element(position: Position) -> Element:
        found = [ZERO] * len(source.shape)
        for old, new in _groups(source.shape, shape):
            flat = ZERO
            for axis in new:
                flat = flat * shape[axis] + position[axis]
            for axis in old[:0:-1]:
                flat, found[axis] = _divided(code, flat, source.shape[axis])
            found[old[0]] = flat
        return source.at(code, tuple(found))

    return Formula(shape, source.dtype, element, source.reads, source.cost + 2)


@emits(p.pad)
def _pad(emitter: Emitter, node: Node) -> Held:
    code, source, fill = emitter.code, emitter.array(node.inputs[0]), emitter.element(node.inputs[1])
    if not node.inputs[0].size:
        return filled(node.output.type, fill)

    def element(position: Position) -> Element:
        inner, is_inside = [], TRUE
        for x, low, gap, size in zip(position, node.params["low"], node.params["interior"], source.shape, strict=True):
            x -= low
            is_inside = code.both(is_inside, code.is_within(x, (size - 1) * (gap + 1)))
            if gap:
                x, rest = _divided(code, x, gap + 1)
                is_inside = code.both(is_inside, code.compare("eq", code.word(rest), integer(0)))
            inner.append(x)
        if is_inside == TRUE:
            return source.at(code, tuple(inner))
        slots = [code.slot(word.type, word) for word in fill]
        with code.when(is_inside):
            for slot, word in zip(slots, source.at(code, tuple(inner)), strict=True):
                code.set(slot, word)
        return tuple(code.get(word.type, slot) for word, slot in zip(fill, slots, strict=True))

    return Formula(
        *node.output.type, element, source.reads, source.cost + _DIVISION_COST * any(node.params["interior"])
    )


@emits(p.concatenate)
def _concatenate(emitter: Emitter, node: Node) -> Held:
    target, axis, start = emitter.allocate(node.output.type), node.params["axis"], 0
    for part in node.inputs:
        corner = tuple(map(Index, along(part.ndim, axis, start)))
        nest = emitter.needed_part(node.output, part.shape, range(part.ndim))
        emitter.assign(target.window(emitter.code, corner, part.shape), emitter.array(part), nest)
        start += part.shape[axis]
    return target


@emits(p.gather, selection)
def _gather(emitter: Emitter, node: Node) -> Held:
    code, (source, *indices), rank = emitter.code, map(emitter.array, node.inputs), node.inputs[1].ndim
    length = indices.pop().at(code, ())[0] if node.op is selection else None
    if not node.inputs[0].size:
        return filled(node.output.type)

    def element(position: Position) -> Element:
        words = [index.at(code, position[:rank])[0] for index in indices]
        leading = (code.clamped(word, size - 1) for word, size in zip(words, source.shape, strict=False))
        return source.at(code, (*leading, *position[rank:]))

    operands = (source, *indices)
    cost = sum(x.cost + 2 * bool(x.reads) if x is not source else x.cost for x in operands if x.reads)
    return Formula(*node.output.type, element, reads_of(operands), cost, length)


@emits(p.update_slice)
def _update_slice(emitter: Emitter, node: Node) -> Held:
    x, update, *starts = node.inputs
    target, corner = emitter.take(x, node.output), _corner(emitter, starts, _rooms(x.shape, update.shape))
    nest = emitter.needed_part(node.output, update.shape, range(update.ndim)) if update.size > 1 else None
    emitter.assign(target.window(emitter.code, corner, update.shape), emitter.array(update), nest)
    return target


@emits(strided_update)
def _strided_update(emitter: Emitter, node: Node) -> Held:
    code, (x, update, *starts), window = emitter.code, node.inputs, node.params["window"]
    target, shifts = emitter.take(x, node.output), _corner(emitter, starts[x.ndim :], node.params["rooms"])
    inner = target.window(code, _corner(emitter, starts[: x.ndim], _rooms(x.shape, window)), window)
    nest = Nest(code, update.shape)
    nest.keep_inside(shifts, window)  # With steps, an update always fits.
    emitter.assign(inner.window(code, shifts, update.shape, node.params["steps"]), emitter.array(update), nest)
    return target


@emits(p.scatter)
def _scatter(emitter: Emitter, node: Node) -> Held:
    code, combine, rank = emitter.code, node.params["combine"], node.inputs[2].ndim
    target = emitter.take(node.inputs[0], node.output)
    if not node.inputs[1].size:
        return target
    arrays = [(x, emitter.array(x)) for x in node.inputs[1:]]
    updates, *indices = (emitter.copy_of(x) if target.buffer in array.reads else array for x, array in arrays)
    nest = Nest(code, updates.shape)
    with nest.body():
        words, conditions = [], []
        for index, size in zip(indices, target.shape, strict=False):
            masks, word = nests.peeled(code, index.at(code, nest.position[:rank])[0], integer(size))
            words.append(code.index(word))
            conditions += [*nest.restrict(masks), (code.is_within(words[-1], size - 1), True)]
        with code.when(nests.all_of(code, conditions)):
            position, element = (*words, *nest.position[rank:]), updates.at(code, nest.position)
            emitter.undo.remember(target.window(code, position, (1,) * len(position)))
            target.buffer.version += 1
            if combine != "set":
                element = scalars.combiner(code, combine, target.dtype, False)(target.at(code, position), element)
            nests.store(code, target, position, element)
    nest.finish(list(nest.counters))
    return target
