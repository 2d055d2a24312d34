"""The elementwise primitives on single elements. An element is one word, or two if it is complex."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.ir import Node, Primitive, dtypes, linalg
from numhlo.ir import primitives as p
from numhlo.native.code import Code
from numhlo.native.indices import FALSE, TRUE, Word, integer
from numhlo.passes.workarounds import casts

Element = tuple[Word, ...]
COPIES = (p.variable, p.detach, p.bounded, linalg.SURROGATE)
_INTRINSICS = {p.abs_: "fabs", p.floor: "floor", p.ceil: "ceil", p.rint: "roundeven", p.sqrt: "sqrt"}
_OF_COMPLEX = (p.exp, p.log, p.sin, p.cos, p.tan, p.tanh, p.sinh, p.cosh, p.asin, p.acos, p.atan, p.asinh, p.acosh)
_OF_COMPLEX_ALSO = (p.atanh, p.sqrt)
IN_C_LIBRARY = (*_OF_COMPLEX, p.atanh, p.pow_, p.atan2, p.cbrt, p.expm1, p.log1p, p.erf, p.erfc, p.lgamma)
_ON_FLOATS = {p.add: "fadd", p.sub: "fsub", p.mul: "fmul", p.div: "fdiv", p.rem: "frem"}
_ON_BITS = {p.add: "add", p.sub: "sub", p.mul: "mul", p.and_: "and", p.or_: "or", p.xor: "xor"}
_FLOAT_RELATIONS = {p.eq: "oeq", p.ne: "une", p.lt: "olt", p.le: "ole"}


def word_type(dtype: np.dtype) -> str:
    part = dtypes.real_part(dtype)
    if part.kind == "f":
        return "double" if part.itemsize == 8 else "float"
    return "i1" if part.kind == "b" else f"i{8 * part.itemsize}"


def word_count(dtype: np.dtype) -> int:
    return 2 if dtype.kind == "c" else 1


def literal(number: Any, dtype: np.dtype) -> Element:
    array, type = np.asarray(number, dtype), word_type(dtype)
    if dtype.kind == "b":
        return (TRUE if array else FALSE,)
    if dtype.kind in "iu":
        return (integer(array.view(f"i{dtype.itemsize}").item(), type),)
    parts = (array.real, array.imag)[: word_count(dtype)]
    return tuple(Word(type, "0x" + struct.pack(">d", part.item()).hex().upper()) for part in parts)


def is_supported(node: Node) -> bool:
    if node.inputs[0].dtype.kind == "c" and node.op in (p.pow_, p.expm1, p.log1p):
        return False
    return node.op not in (p.erfinv, p.polygamma)


def apply(code: Code, op: Primitive, dtype: np.dtype, *operands: Element, result: np.dtype | None = None) -> Element:
    """`dtype` is that of the last operand."""
    if op in COPIES:
        return operands[0]
    if op is p.select:
        (condition,), taken, otherwise = operands
        return tuple(code.select(condition, a, b) for a, b in zip(taken, otherwise, strict=True))
    if op is p.complex_:
        return operands[0] + operands[1]
    if op in (p.convert, p.bitcast):
        assert result is not None
        return (converted if op is p.convert else _reinterpreted)(code, operands[0], dtype, result)
    if dtype.kind == "c":
        return _on_complex(code, op, *operands)
    words = [word for (word,) in operands]
    return (_on_floats(code, op, *words) if dtype.kind == "f" else _on_integers(code, op, dtype.kind, *words),)


def _intrinsic(code: Code, name: str, *words: Word) -> Word:
    suffix = {"double": "f64", "float": "f32"}.get(words[0].type, words[0].type)
    return code.call(words[0].type, f"llvm.{name}.{suffix}", *words, is_pure=True)


def _from_library(code: Code, name: str, *words: Word) -> Word:
    return code.call(words[0].type, name + "f" * (words[0].type == "float"), *words, is_pure=True)


def _on_floats(code: Code, op: Primitive, a: Word, *rest: Word) -> Word:
    if op in _ON_FLOATS:
        return code.binary(_ON_FLOATS[op], a, *rest)
    if op in _FLOAT_RELATIONS:
        return code.pure("i1", f"fcmp {_FLOAT_RELATIONS[op]} {a}, {rest[0].text}")
    if op in (p.max_, p.min_):
        wins = code.pure("i1", f"fcmp {'ogt' if op is p.max_ else 'olt'} {a}, {rest[0].text}")
        return code.select(code.pure("i1", f"fcmp uno {a}, {a.text}"), a, code.select(wins, a, rest[0]))
    if op is p.neg:
        return code.pure(a.type, f"fneg {a}")
    return _intrinsic(code, _INTRINSICS[op], a) if op in _INTRINSICS else _from_library(code, op.name, a, *rest)


def _on_complex(code: Code, op: Primitive, z: Element, *rest: Element) -> Element:
    def real(op: Primitive, *words: Word) -> Word:
        return _on_floats(code, op, *words)

    if op in (p.real, p.imag):
        return (z[op is p.imag],)
    if op is p.abs_:
        return (_from_library(code, "hypot", *z),)
    if op is p.mul:
        (a, b), (c, d) = z, rest[0]
        return real(p.sub, real(op, a, c), real(op, b, d)), real(p.add, real(op, a, d), real(op, b, c))
    if op in (*_OF_COMPLEX, *_OF_COMPLEX_ALSO):
        wide = (code.cast("fpext", part, "double") for part in z)
        pair = code.call("{double, double}", f"c{op.name}", *wide, is_pure=True)
        return tuple(code.cast("fptrunc", code.pure("double", f"extractvalue {pair}, {k}"), z[0].type) for k in (0, 1))
    parts = tuple(real(op, *words) for words in zip(z, *rest, strict=True))
    return (code.both(*parts),) if op is p.eq else (code.either(*parts),) if op is p.ne else parts


def _on_integers(code: Code, op: Primitive, kind: str, a: Word, *rest: Word) -> Word:
    sign, zero, ones = "s" if kind == "i" else "u", integer(0, a.type), integer(-1, a.type)
    if op is p.not_:
        return code.negation(a) if kind == "b" else code.binary("xor", a, ones)
    if op is p.neg:
        return _on_integers(code, p.sub, kind, zero, a)
    if op is p.abs_:
        return _intrinsic(code, "abs", a, FALSE)
    (b,) = rest
    if op in _FLOAT_RELATIONS:
        return code.compare(op.name if op in (p.eq, p.ne) else sign + op.name, a, b)
    if kind == "b" and op is not p.xor:
        return code.both(a, b) if op in (p.and_, p.min_) else code.either(a, b)
    if op in (p.add, p.sub, p.mul) and a.type == "i64":
        return code.arithmetic(op.name, a, b)
    if op in _ON_BITS:
        return code.binary(_ON_BITS[op], a, b)
    if op in (p.max_, p.min_):
        is_index = a.type == "i64" and kind == "i"
        return code.extremum(op.name, a, b) if is_index else _intrinsic(code, sign + op.name, a, b)
    return (_shifted if op in (p.shl, p.shr) else _divided)(code, op, sign, a, b)


def _shifted(code: Code, op: Primitive, sign: str, a: Word, count: Word) -> Word:
    """LLVM leaves a shift by the whole width undefined."""
    last = integer(int(a.type[1:]) - 1, a.type)
    fits = code.compare("ule", count, last)
    if op is p.shr and sign == "s":
        return code.binary("ashr", a, code.select(fits, count, last))
    return code.select(fits, code.binary("shl" if op is p.shl else "lshr", a, count), integer(0, a.type))


def _divided(code: Code, op: Primitive, sign: str, a: Word, b: Word) -> Word:
    """The processor traps on a zero divisor and on the one quotient that overflows. These give what XLA gives."""
    zero, one, ones = (integer(number, a.type) for number in (0, 1, -1))
    by_zero, negates = code.compare("eq", b, zero), code.compare("eq", b, ones) if sign == "s" else FALSE
    result = code.binary(sign + op.name, a, code.select(code.either(by_zero, negates), one, b))
    if op is p.rem:
        return code.select(by_zero, a, result)
    return code.select(by_zero, ones, code.select(negates, code.binary("sub", zero, a), result))


def converted(code: Code, element: Element, source: np.dtype, target: np.dtype) -> Element:
    if target.kind == "c":
        part = dtypes.real_part(target)
        parts = tuple(converted(code, (word,), dtypes.real_part(source), part)[0] for word in element)
        return (*parts, *literal(0, part))[:2]
    (word,), type = element, word_type(target)
    if target.kind == "b":
        return apply(code, p.ne, source, element, literal(0, source))
    if source.kind == target.kind == "f":
        return (code.cast("fpext" if target.itemsize > source.itemsize else "fptrunc", word, type),)
    if source.kind == "f":
        return (_truncated(code, word, target),)
    if target.kind == "f":
        result = code.cast("sitofp" if source.kind == "i" else "uitofp", word, type)
    elif source.kind == "b" or target.itemsize > source.itemsize:
        result = code.cast("sext" if source.kind == "i" else "zext", word, type)
        if type == "i64":
            code.ranges[result] = dtypes.integer_range(source)
    else:
        result = code.cast("trunc", word, type)
    if source.kind == "b":
        code.made_of[result] = ("select", word, literal(1, target)[0], literal(0, target)[0])
    return (result,)


def _truncated(code: Code, word: Word, target: np.dtype) -> Word:
    """On x86 the graph itself deals with floats that do not fit. Other processors saturate."""
    source, type = "f64" if word.type == "double" else "f32", word_type(target)
    name = "fptosi" if target.kind == "i" else "fptoui"
    if casts.IS_X86:
        return code.pure(type, f"freeze {code.cast(name, word, type)}")
    return code.call(type, f"llvm.{name}.sat.{type}.{source}", word, is_pure=True)


def _reinterpreted(code: Code, element: Element, source: np.dtype, target: np.dtype) -> Element:
    if "c" not in (source.kind, target.kind):
        if target.kind == "b":
            return converted(code, element, source, target)
        return (code.cast("zext" if source.kind == "b" else "bitcast", element[0], word_type(target)),)
    if source.kind == target.kind:
        return element
    if target.kind == "c":
        pair = code.cast("bitcast", element[0], "<2 x float>")
        return tuple(code.pure("float", f"extractelement {pair}, i32 {k}") for k in (0, 1))
    pair = Word("<2 x float>", "poison")
    for position, part in enumerate(element):
        pair = code.pure(pair.type, f"insertelement {pair}, {part}, i32 {position}")
    return (code.cast("bitcast", pair, word_type(target)),)


def combiner(code: Code, combine: str, dtype: np.dtype, in_any_order: bool) -> Callable[[Element, Element], Element]:
    """One step of a reduction."""
    op = {"add": p.add, "mul": p.mul, "max": p.max_, "min": p.min_}[combine]

    def step(total: Element, element: Element) -> Element:
        if in_any_order and op is p.add and dtypes.is_inexact(dtype):
            return tuple(code.binary("fadd reassoc", a, b) for a, b in zip(total, element, strict=True))
        if in_any_order and op in (p.max_, p.min_) and dtype.kind == "f":
            return (_intrinsic(code, f"{combine}imum", total[0], element[0]),)
        return apply(code, op, dtype, total, element)

    return step
