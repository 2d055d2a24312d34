"""Code for the accesses to the arena."""

from __future__ import annotations

from numhlo.ir import Node, Type, Value, arena
from numhlo.native import nests, scalars
from numhlo.native.arena_library import PREFIX
from numhlo.native.arrays import Buffer, Formula, View
from numhlo.native.code import RARELY
from numhlo.native.emitter import Emitter, Held, emits
from numhlo.native.indices import FALSE, ZERO, Position, Word, integer
from numhlo.native.scalars import Element


class _Untagged(Buffer):
    """Another buffer may stand for the same memory."""

    tag = ""


def _access(emitter: Emitter, node: Node, address: Word) -> str:
    code = emitter.code
    pointer = code.beyond(code.cast("inttoptr", address, "ptr"), node.params["offset"])
    kind = f'!{{!"{node.params["owner"]}", !{{!"numhlo"}}, i64 0}}'
    return f"{pointer}, !tbaa !{{{kind}, {kind}, i64 0}}"


@emits(arena.load)
def _load(emitter: Emitter, node: Node) -> Held:
    type, (address,) = scalars.word_type(node.output.dtype), emitter.element(node.inputs[0])
    return (emitter.code.fresh(type, f"load {type}, {_access(emitter, node, address)}"),)


@emits(arena.store)
def _store(emitter: Emitter, node: Node) -> Held:
    (when,), (address,), (word,) = map(emitter.element, node.inputs)
    with emitter.code.when(when):
        emitter.code.do(f"store {word}, {_access(emitter, node, address)}")
    return (FALSE,)


@emits(arena.call)
def _call(emitter: Emitter, node: Node) -> Held:
    code, (when, *operands) = emitter.code, (emitter.element(value)[0] for value in node.inputs)
    result = code.slot("i64", integer(0))
    with code.when(when, RARELY * (node.params["name"] in ("reserve", "index"))):
        code.set(result, code.call("i64", PREFIX + node.params["name"], *operands))
    return (code.get("i64", result),)


def _view_at(emitter: Emitter, address: Word, type: Type) -> View:
    return View.dense(_Untagged(emitter.code.cast("inttoptr", address, "ptr"), type.nbytes), type)


def _copy(emitter: Emitter, target: View, source: View | Formula, count: Value) -> None:
    code, (rows,) = emitter.code, emitter.element(count)
    with code.when(code.compare("slt", integer(0), rows)):
        stop = code.fresh("i64", f"add {rows}, 0")  # A plain word is always a limit that the nest can keep.
        (nest := nests.Nest(code, target.shape)).stop_at(0, stop)
        nests.assign(code, target, source, emitter.allocate, nest)


@emits(arena.store_array)
def _store_array(emitter: Emitter, node: Node) -> Held:
    address, count, value = node.inputs
    _copy(emitter, _view_at(emitter, emitter.element(address)[0], value.type), emitter.array(value), count)
    return (FALSE,)


@emits(arena.load_array)
def _load_array(emitter: Emitter, node: Node) -> Held:
    code, type, ((address,), (count,)) = emitter.code, node.output.type, map(emitter.element, node.inputs)
    if not node.params["is_lasting"]:
        _copy(emitter, copy := emitter.allocate(type), _view_at(emitter, address, type), node.inputs[1])
        return copy
    code.globals["blank"] = "@blank = private constant [16 x i8] zeroinitializer"
    whole = _view_at(emitter, address, type)

    def element(position: Position) -> Element:
        inside = code.beyond(whole.buffer.pointer, whole.offset_of(code, position))
        pointer = code.select(code.compare("ult", code.word(position[0]), count), inside, Word("ptr", "@blank"))
        return View(_Untagged(pointer, type.dtype.itemsize), (), type.dtype, (), ZERO).at(code, ())

    return Formula(*type, element, cost=1)
