"""Lowering of calls to the host."""

from typing import Any

import numpy as np

from numhlo.ir import Node
from numhlo.ir.effects import callback, host_matmul
from numhlo.lowering.module import Lowerer, lowers
from numhlo.runtime import blas
from numhlo.runtime.jaxlib_adapter import mlir, stablehlo


def _row_major(values: Any) -> Any:
    orders = [np.arange(value.ndim, dtype=np.int64)[::-1].copy() for value in values]
    return mlir.ArrayAttr.get([mlir.DenseIntElementsAttr.get(order, type=mlir.IndexType.get()) for order in orders])


def _custom_call(lowerer: Lowerer, node: Node, inputs: Any, target: str, config: dict[str, Any]) -> Any:
    return stablehlo.CustomCallOp(
        lowerer.types(node.outputs),
        list(inputs),
        target,
        has_side_effect=mlir.BoolAttr.get(node.effectful),
        backend_config=mlir.DictAttr.get(config),
        api_version=mlir.IntegerAttr.get(mlir.IntegerType.get_signless(32), 4),
        operand_layouts=_row_major(node.inputs),
        result_layouts=_row_major(node.outputs),
    ).results


@lowers(callback)
def _callback(lowerer: Lowerer, node: Node, *inputs: Any) -> Any:
    index = mlir.IntegerAttr.get(mlir.IntegerType.get_unsigned(64), len(lowerer.target.callbacks))
    lowerer.target.callbacks.append(node.params["function"])
    target = f"xla_ffi_python_{lowerer.target.platform or 'cpu'}_callback"
    return _custom_call(lowerer, node, inputs, target, {"index": index})


@lowers(host_matmul)
def _host_matmul(lowerer: Lowerer, node: Node, *inputs: Any) -> Any:
    blas.register()
    return _custom_call(lowerer, node, inputs, blas.TARGET, {})
