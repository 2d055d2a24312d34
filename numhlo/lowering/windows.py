"""Lowering of convolutions and window reductions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from numhlo.ir import Node, windows
from numhlo.lowering.module import Lowerer, integers, lowers
from numhlo.lowering.structure import fill_combiner, initial_value
from numhlo.runtime.jaxlib_adapter import mlir, stablehlo


def _pairs(low: Sequence[int], high: Sequence[int]) -> Any:
    return mlir.DenseIntElementsAttr.get(np.array(list(zip(low, high, strict=True)), np.int64))


@lowers(windows.reduce_window)
def _reduce_window(lowerer: Lowerer, node: Node, x: Any) -> Any:
    sliding = node.params["sliding"]
    reduction = stablehlo.ReduceWindowOp(
        lowerer.types(node.outputs),
        [x],
        [initial_value(lowerer, node)],
        integers(sliding.window),
        window_strides=integers(sliding.stride),
        window_dilations=integers(sliding.dilation),
        padding=_pairs(sliding.low, [max(high, 0) for high in sliding.high]),
    )
    fill_combiner(lowerer, reduction.body, node)
    return reduction.results


@lowers(windows.convolution)
def _convolution(lowerer: Lowerer, node: Node, a: Any, b: Any) -> Any:
    result, sliding, groups = node.params["result"], node.params["sliding"], node.params["groups"]
    rank = len(sliding.sizes)
    inner, leading = list(range(1, rank + 1)), list(range(rank))
    axes = [0, rank + 1, inner, rank, rank + 1, leading, 0, rank + 1, inner]
    stride, dilation, spacing = sliding.stride, sliding.dilation, (1,) * rank
    low, high = sliding.low, [max(high, 0) for high in sliding.high]
    if result == "kernel":  # the output slides over the input, and the batch is what is summed
        axes = [rank + 1, 0, inner, 0, rank + 1, inner, rank, rank + 1, leading]
        stride, dilation, high = dilation, stride, sliding.high
    elif result == "input":
        a, b = b, lowerer.expand(node, lambda w: windows.backwards(w, groups), [node.inputs[0].type], a)[0]
        stride, spacing = spacing, stride
        low, high = (
            [span - 1 - n for span, n in zip(sliding.spans, side, strict=True)] for side in (low, sliding.high)
        )
    return stablehlo.convolution(
        lowerer.type(node.output.type),
        a,
        b,
        stablehlo.ConvDimensionNumbers.get(*axes),
        feature_group_count=1 if result == "kernel" else groups,
        batch_group_count=groups if result == "kernel" else 1,
        window_strides=integers(stride),
        padding=_pairs(low, high),
        lhs_dilation=integers(spacing),
        rhs_dilation=integers(dilation),
        precision_config=mlir.ArrayAttr.get([stablehlo.PrecisionAttr.get(lowerer.target.precision.upper())] * 2),
    )
