"""Lowering of the Fourier transform."""

from typing import Any

from numhlo.ir import Node, fourier
from numhlo.lowering.module import Lowerer, integers, lowers
from numhlo.runtime.jaxlib_adapter import stablehlo


@lowers(fourier.FFT)
def _fft(lowerer: Lowerer, node: Node, x: Any) -> Any:
    kind = "I" * node.params["inverse"] + "R" * node.params["real"] + "FFT"
    return stablehlo.fft(x, stablehlo.FftTypeAttr.get(kind), integers(node.params["sizes"]))
