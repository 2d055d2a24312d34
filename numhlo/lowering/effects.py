"""Lowering of calls to Python."""

from typing import Any

import numpy as np

from numhlo.ir import Node
from numhlo.ir.effects import callback
from numhlo.lowering.module import Lowerer, lowers
from numhlo.runtime.jaxlib_adapter import mlir, stablehlo


def _row_major(values: Any) -> Any:
    orders = [np.arange(value.ndim, dtype=np.int64)[::-1].copy() for value in values]
    return mlir.ArrayAttr.get([mlir.DenseIntElementsAttr.get(order, type=mlir.IndexType.get()) for order in orders])


@lowers(callback)
def _callback(lowerer: Lowerer, node: Node, *inputs: Any) -> Any:
    index = mlir.IntegerAttr.get(mlir.IntegerType.get_unsigned(64), len(lowerer.target.callbacks))
    lowerer.target.callbacks.append(node.params["function"])
    return stablehlo.CustomCallOp(
        lowerer.types(node.outputs),
        list(inputs),
        f"xla_ffi_python_{lowerer.target.platform or 'cpu'}_callback",
        has_side_effect=mlir.BoolAttr.get(True),
        backend_config=mlir.DictAttr.get({"index": index}),
        api_version=mlir.IntegerAttr.get(mlir.IntegerType.get_signless(32), 4),
        operand_layouts=_row_major(node.inputs),
        result_layouts=_row_major(node.outputs),
    ).results
