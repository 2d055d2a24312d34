"""Finds which elements of an ndarray a program writes, from its graph. The others must not be copied back."""

from collections.abc import Sequence

from numhlo.ir import Node, Value, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier
from numhlo.ir.dtypes import INT64

_FROM_FIRST = (p.broadcast, p.reshape, p.transpose, p.reverse, p.slice_, p.dynamic_slice, p.gather)
_COMPUTING = (p.reduce, p.cumulative, p.dot)


def _passed_on(node: Node) -> Sequence[Value]:
    """The values whose elements may be in the node's result unchanged."""
    if node.op is p.select:
        return node.inputs[1:]
    if node.op in _FROM_FIRST or node.op in (p.variable, p.detach, p.bounded):
        return node.inputs[:1]
    if node.op in (p.update_slice, p.scatter):
        return node.inputs[:2]
    is_view = node.op in (p.bitcast, p.real, p.imag, p.complex_)  # a write to one part keeps the other
    return () if node.op in _COMPUTING or (node.op.elementwise and not is_view) else node.operands()


def may_keep_elements(array: Value, final: Value) -> bool:
    """Whether some elements of `final` may be those of `array` as they were."""
    pending, seen = [final], {final}
    while pending and array not in seen:
        if node := pending.pop().node:
            fresh = set(_passed_on(node)) - seen
            seen |= fresh
            pending += fresh
    return array in seen


def carriers(array: Value, nodes: Sequence[Node]) -> set[Value]:
    """The values that may hold elements of `array` as they were."""
    found = {array}
    for node in nodes:
        if not found.isdisjoint(_passed_on(node)):
            found.update(node.outputs)
    return found


def is_traceable(value: Value, holding: set[Value]) -> bool:
    """Whether `ElementOrigins` can follow each element of `value`. `holding` comes from `carriers`."""
    pending, seen = [value], set()
    while pending:
        if (value := pending.pop()) in holding and value not in seen and value.node is not None:
            seen.add(value)
            if value.node.op not in (*_FROM_FIRST, p.select, p.update_slice, p.pad, p.concatenate):
                return False
            pending += _passed_on(value.node)
    return True


class ElementOrigins:
    """For each element of a value, its flat position in `array` if it is an unchanged copy from there, or else -1."""

    def __init__(self, array: Value, holding: set[Value], copier: Copier) -> None:
        self._array, self._holding, self._copier = array, holding, copier
        self._found = {array: ops.reshape(ops.iota((array.size,)), array.shape)}

    def moved(self, patch: Node) -> Value | None:
        """Which elements of an update must be stored, or None if all. The others are the array's, in place."""
        earlier, update, *starts = patch.inputs
        if update not in self._holding:
            return None
        starts = list(map(self._copier.get, starts))
        own, before = (ops.dynamic_slice(self.of(x), starts, update.shape) for x in (self._array, earlier))
        return ops.ne(self.of(update), own) | ops.ne(before, own)

    def of(self, value: Value) -> Value:
        if value not in self._holding:
            return ops.full(value.shape, -1, INT64)
        if value not in self._found:
            node = value.node
            assert node is not None
            moved = range(1, 3) if node.op is p.select else range(len(_passed_on(node)))
            inputs = [self.of(x) if k in moved else self._copier.get(x) for k, x in enumerate(node.inputs)]
            self._found[value] = ops.emit(node.op, *inputs, **node.params)
        return self._found[value]
