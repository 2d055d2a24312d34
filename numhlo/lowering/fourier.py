"""Lowering of the Fourier transform."""

import math
from typing import Any

from numhlo.ir import Node, fourier
from numhlo.lowering.module import Lowerer, integers, lowers
from numhlo.runtime.jaxlib_adapter import mlir, stablehlo


@lowers(fourier.FFT)
def _fft(lowerer: Lowerer, node: Node, x: Any) -> Any:
    kind = "I" * node.params["inverse"] + "R" * node.params["real"] + "FFT"
    options = stablehlo.FftTypeAttr.get(kind), integers(node.params["sizes"])
    if lowerer.target.partitioning and lowerer.target.library == "cpu":
        # The CPU's transform takes only this layout, and XLA would give it that of a collective beside it.
        return _in_row_major(stablehlo.fft(_in_row_major(x), *options))
    return stablehlo.fft(x, *options)


def _in_row_major(x: Any) -> Any:
    """A vector has only one layout, and the barrier keeps the two reshapes from cancelling."""
    flat = mlir.RankedTensorType.get([math.prod(x.type.shape)], x.type.element_type)
    return stablehlo.reshape(x.type, stablehlo.OptimizationBarrierOp([stablehlo.reshape(flat, x)]).results[0])
