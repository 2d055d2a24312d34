"""Decides which of a region's values its reverse computes again, and which it has saved."""

from numhlo.ir import Node, Region, Value
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier
from numhlo.transforms.editing import export
from numhlo.transforms.reverse.cotangents import is_narrow

RECOMPUTED_DEPTH = 100  # operations in a row
READS = {p.slice_, p.dynamic_slice, p.gather}
_MOVES = {p.iota, p.broadcast, p.reshape, p.transpose, p.reverse, p.pad, p.concatenate, p.update_slice, *READS}
_SLOW = {p.exp, p.expm1, p.log, p.log1p, p.pow_, p.sin, p.cos, p.tan, p.tanh, p.sinh, p.cosh, p.atan2}


def is_cheap(node: Node) -> bool:
    # The rule of a maximum compares it with its operands, so both must come from the same rounding.
    picks = node.op is p.reduce and node.params["combine"] in ("max", "min")
    return node.op.elementwise or node.op in _MOVES or picks


def is_worth_saving(node: Node) -> bool:
    if node.op in READS:
        return is_narrow(node.output, node.inputs[0])
    # A decision that was made on rounded numbers has to be the same one on the way back.
    decides = node.op in (p.eq, p.ne, p.lt, p.le) and not node.output.shape and node.inputs[0].dtype.kind not in "biu"
    return not is_cheap(node) or node.op in _SLOW or decides


class Residuals(Copier):
    """Copies a draft that uses the values of `source`, into a region that cannot see them."""

    def __init__(self, source: Region) -> None:
        super().__init__()
        self.source = source
        self._depth = 0

    def copy(self, draft: Region) -> list[Value]:
        for node in draft.nodes:
            for operand in node.operands():
                self.recover(operand)
            self.nodes([node])
        return [self.recover(result) for result in draft.results]

    def recover(self, value: Value) -> Value:
        if value.region is self.source and value not in self.mapping:
            self._depth += 1
            self.mapping[value] = self.saved(value) if self._depth > RECOMPUTED_DEPTH else self.obtain(value)
            self._depth -= 1
        return self.get(value)

    def obtain(self, value: Value) -> Value:
        return self.saved(value) if value.node is None or is_worth_saving(value.node) else self.recomputed(value)

    def recomputed(self, value: Value) -> Value:
        node = value.node
        assert node is not None
        return self.emit(node, [self.recover(operand) for operand in node.inputs])[node.outputs.index(value)]

    def saved(self, value: Value) -> Value:
        raise NotImplementedError


class BranchResiduals(Residuals):
    """One side of a `cond` saves values as further results."""

    def __init__(self, branch: Node, side: Region) -> None:
        super().__init__(side)
        self.branch = branch

    def saved(self, value: Value) -> Value:
        if value in self.source.results:
            return self.branch.outputs[self.source.results.index(value)]
        return export(self.branch, self.source, value)
