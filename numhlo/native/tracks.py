"""Keeps error handling out of the way of a loop's scalar code.

A stretch of scalar nodes is emitted twice. The quick track assumes that no check fails and no index is negative, so
error codes and masks fold away in it. Where that is false it jumps to the start of the general track, which is sound
because only a stretch's last node can store anything.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from numhlo.ir import Node, Value, arena
from numhlo.ir import primitives as p
from numhlo.ir.dtypes import INT32, INT64
from numhlo.ir.intervals import constant_difference
from numhlo.native.arrays import filled
from numhlo.native.code import MOSTLY
from numhlo.native.indices import FALSE, TRUE, Word, integer

if TYPE_CHECKING:
    from numhlo.native.emitter import Emitter

_READS = (p.constant, p.reshape, p.broadcast, p.slice_, p.dynamic_slice, p.gather, arena.load)


def is_scalar(node: Node) -> bool:
    return (node.op.elementwise or node.op in _READS) and node.output.size == 1


def _is_code(value: Value) -> bool:
    return value.dtype == INT32 and not value.shape


def _expectations(node: Node) -> dict[Value, Word]:
    """What the node's inputs are in nearly every trip."""
    known = [None if value.known is None or value.shape else value.known.item() for value in node.inputs]
    if node.op is p.eq and _is_code(node.inputs[0]) and known[1] == 0:
        return {node.inputs[0]: integer(0, "i32")}
    if node.op is p.lt and node.inputs[0].made_by(p.abs_) and not node.output.shape and (known[1] or 0) >= 2**31:
        return {node.output: TRUE}  # A float fits the integer that it becomes.
    if node.op is p.select and _is_code(node.output) and known[1] and not known[2]:
        return {node.inputs[0]: FALSE} | ({node.inputs[2]: integer(0, "i32")} if known[2] is None else {})
    return {node.inputs[0]: FALSE} if _wraps(node) else {}


def _wraps(node: Node) -> bool:
    """Whether it adds an axis's length to an index that is negative."""
    test = node.inputs[0].made_by(p.lt) if node.op is p.select and node.output.type == ((), INT64) else None
    return bool(
        test and test.inputs[0] is node.inputs[2] and node.inputs[1].made_by(p.add) and test.inputs[1].known == 0
    )


def _indices(nodes: Sequence[Node]) -> dict[Value, Value | int]:
    """Each with the length of its axis, within which it nearly always lies."""
    found: dict[Value, Value | int] = {}
    for node in nodes:
        if _wraps(node):
            _, wrapped, index = node.inputs
            terms = wrapped.node.inputs if wrapped.node else ()
            if length := constant_difference(wrapped, index):
                found[index] = length
            elif index in terms:
                found[index] = terms[terms[0] is index]
        elif node.op in (p.dynamic_slice, p.update_slice) and (shape := node.inputs[0].shape):
            for index, length in zip(node.inputs[-len(shape) :], shape, strict=True):
                if index.dtype == INT64 and index.known is None and not (index.node and _wraps(index.node)):
                    found.setdefault(index, length)
    return found


def emit_stretch(emitter: Emitter, nodes: Sequence[Node]) -> None:
    code, frame = emitter.code, emitter.frame
    expected = {value: word for node in nodes for value, word in _expectations(node).items()}
    expected |= {x: frame.usual[x] for node in nodes for x in node.inputs if x in frame.usual}
    indices = _indices(nodes) if expected else {}
    doubled, unsure = [], {*expected, *indices}
    for node in nodes:
        if is_scalar(node) and unsure.isdisjoint(node.inputs):
            emitter.define(node)
        else:
            doubled.append(node)
            unsure.update(node.outputs)
    if not expected:
        for node in doubled:
            emitter.define(node)
        return
    before, general, after = frame.values, code.label(), code.label()
    leaving = [node.output for node in doubled if is_scalar(node) and frame.is_needed_later(node.output)]
    slots: dict[Value, list[tuple[str, Word]]] = {}
    ends: dict[Word, list[int]] = {}

    def go_on_if(condition: Word) -> None:
        code.branch(condition, going_on := code.label(), general, MOSTLY)
        code.start(going_on)

    def assume(value: Value) -> None:
        length = indices.get(value)
        if isinstance(length, int) or length in frame.values:
            # One unsigned comparison answers the check of the index, its wrapping and the clamp.
            (word,), (limit,) = (
                emitter.element(value),
                (integer(length),) if isinstance(length, int) else emitter.element(length),
            )
            facts = [code.index(word), code.index(limit) - 1 - code.index(word)]
            if not all(map(code.proves, facts)):
                go_on_if(code.compare("ult", word, code.extremum("max", limit, integer(0))))
                code.facts += facts
        if value in expected:
            go_on_if(code.compare("eq", emitter.element(value)[0], expected[value]))
            frame.values[value] = (expected[value],)

    for is_quick in (True, False):
        frame.values = dict(before)
        with code.scope():
            for value in (x for x in expected | indices if x in before and is_quick):
                assume(value)
            for node in doubled:
                emitter.define(node)
                if is_quick:
                    assume(node.output)
            for value in leaving:
                words = emitter.array(value).at(code, (code.index(integer(0)),) * value.ndim)
                if is_quick:
                    slots[value] = [(word.type, code.slot(word.type)) for word in words]
                    if not value.shape and words[0].is_literal and words[0].type in ("i1", "i32"):
                        frame.usual[value] = words[0]
                for (_, slot), word in zip(slots[value], words, strict=True):
                    code.set(slot, word)
                    ends.setdefault(slot, []).extend(code.range(word) if word.type == "i64" else ())
        code.jump(after)
        code.start(general if is_quick else after)
    for value in leaving:
        words = tuple(code.get(type, slot) for type, slot in slots[value])
        if found := ends[slots[value][0][1]]:
            code.ranges[words[0]] = min(found), max(found)
        frame.values[value] = filled(value.type, words) if value.shape else words
