"""Lowering of calls to the host."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from numhlo.errors import TraceError
from numhlo.ir import Node
from numhlo.ir.effects import callback, host_matmul
from numhlo.lowering import shardy
from numhlo.lowering.module import Lowerer, lowers
from numhlo.runtime.custom_calls import blas
from numhlo.runtime.jaxlib_adapter import mlir, stablehlo
from numhlo.runtime.meshes import once_per_process

_CALLBACK_TARGETS: dict[str | None, str] = {
    **dict.fromkeys((None, "cpu"), "xla_ffi_python_cpu_callback"),
    **dict.fromkeys(("cuda", "rocm"), "xla_ffi_python_gpu_callback"),
}


def _row_major(types: Sequence[Any]) -> Any:
    orders = [np.arange(type.rank, dtype=np.int64)[::-1].copy() for type in types]
    return mlir.ArrayAttr.get([mlir.DenseIntElementsAttr.get(order, type=mlir.IndexType.get()) for order in orders])


def _custom_call(lowerer: Lowerer, node: Node, inputs: Any, target: str, config: dict[str, Any]) -> Any:
    types = lowerer.types(node.outputs)
    return stablehlo.CustomCallOp(
        types,
        list(inputs),
        target,
        has_side_effect=mlir.BoolAttr.get(node.effectful),
        backend_config=mlir.DictAttr.get(config),
        api_version=mlir.IntegerAttr.get(mlir.IntegerType.get_signless(32), 4),
        operand_layouts=_row_major([x.type for x in inputs]),
        result_layouts=_row_major(types),
    ).results


@lowers(callback)
def _callback(lowerer: Lowerer, node: Node, *inputs: Any) -> Any:
    target, function = lowerer.target, node.params["function"]
    if target.library not in _CALLBACK_TARGETS:
        cause = f"`{node.params['name']}` calls Python, which a program on this device cannot do."
        raise TraceError(cause, stack=(node.location,))
    name = _CALLBACK_TARGETS[target.library]
    config = {"index": mlir.IntegerAttr.get(mlir.IntegerType.get_unsigned(64), len(target.callbacks))}
    if not target.partitioning:
        target.callbacks.append(function)
        return _custom_call(lowerer, node, inputs, name, config)
    target.callbacks.append(once_per_process(function, target.partitioning.local))

    def call(*whole: Any) -> Any:
        return _custom_call(lowerer, node, [stablehlo.partition_id(), *whole], name, config)

    return shardy.on_every_device(target.partitioning, inputs, lowerer.types(node.outputs), call)


@lowers(host_matmul)
def _host_matmul(lowerer: Lowerer, node: Node, *inputs: Any) -> Any:
    blas.register()
    return _custom_call(lowerer, node, inputs, blas.TARGET, {})
