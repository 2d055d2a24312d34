"""Lowering of the random bit generator, as integer arithmetic that gives the same bits on every device."""

from typing import Any

import numpy as np

from numhlo.ir import Node, Value, ops, threefry
from numhlo.ir.dtypes import UINT64
from numhlo.lowering.module import Lowerer, lowers


def _halves(x: Value) -> tuple[Value, Value]:
    return ops.convert(x, np.uint32), ops.convert(ops.shr(x, 32), np.uint32)


def _rounds(key: Value, counter: Value) -> Value:
    low, high = threefry.encrypt(_halves(key), _halves(counter), lambda x, n: ops.shl(x, n) | ops.shr(x, 32 - n))
    return ops.shl(ops.convert(high, UINT64), 32) | ops.convert(low, UINT64)


@lowers(threefry.threefry)
def _threefry(lowerer: Lowerer, node: Node, *inputs: Any) -> Any:
    return lowerer.expand(node, _rounds, [x.type for x in node.inputs], *inputs)
