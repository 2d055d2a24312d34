"""Finds the portable tests for the overflow of a Python int, and has the processor's flag answer them."""

from __future__ import annotations

import functools

from numhlo.ir import Node, Value, ops
from numhlo.ir import primitives as p
from numhlo.ir.dtypes import INT64
from numhlo.ir.intervals import contains, exact_result
from numhlo.native.emitter import Emitter, Held, emits
from numhlo.native.indices import FALSE, WHOLE_RANGE
from numhlo.native.primitives import OVERFLOWS
from numhlo.passes.rewriting import rule


def _is_float_of(wide: Value, integer: Value) -> bool:
    if cast := wide.made_by(p.convert):
        return cast.inputs[0] is integer
    return wide.known is not None and integer.known is not None and wide.known == float(integer.known)


def _by_signs(both: Node) -> Value | None:
    pairs = [{*each.inputs} if (each := x.made_by(p.xor)) else set() for x in both.inputs]
    for node in (x.node for pair in pairs for x in pair if x.node and x.node.op in (p.add, p.sub)):
        (a, b), result = node.inputs, node.output
        if result.dtype == INT64 and pairs in (
            wanted := [{a, result}, {b, result if node.op is p.add else a}],
            wanted[::-1],
        ):
            return ops.emit(OVERFLOWS[node.op.name], a, b)
    return None


def _by_floats(gap: Node) -> Value | None:
    exact, cast = gap.inputs[0].made_by(p.mul), gap.inputs[1].made_by(p.convert)
    product = cast.inputs[0].made_by(p.mul) if cast else None
    if not exact or not product or product.output.dtype != INT64:
        return None
    is_alike = any(all(map(_is_float_of, exact.inputs, product.inputs[::step])) for step in (1, -1))
    return ops.emit(OVERFLOWS["mul"], *product.inputs) if is_alike else None


@rule(p.lt)
def flagged_overflows(node: Node) -> Value | None:
    left, right = node.inputs
    if left.shape:
        return None
    if (both := left.made_by(p.and_)) and ops.uniform(right) == 0:
        return _by_signs(both)
    size = right.made_by(p.abs_) if ops.uniform(left) == 2.0**62 else None
    gap = size.inputs[0].made_by(p.sub) if size else None
    return _by_floats(gap) if gap else None


def _flag(name: str, emitter: Emitter, node: Node) -> Held:
    code, ((a,), (b,)) = emitter.code, map(emitter.element, node.inputs)
    if contains(WHOLE_RANGE, exact_result(name, code.range(a), code.range(b))):
        return (FALSE,)
    pair = code.call("{i64, i1}", f"llvm.s{name}.with.overflow.i64", a, b, is_pure=True)
    return (code.pure("i1", f"extractvalue {pair}, 1"),)


for _name, _primitive in OVERFLOWS.items():
    emits(_primitive)(functools.partial(_flag, _name))
