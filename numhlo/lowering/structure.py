"""Lowering of the primitives that move and combine elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from numhlo.ir import Node, Type, dtypes
from numhlo.ir import primitives as p
from numhlo.ir.dtypes import INT64
from numhlo.lowering import fences
from numhlo.lowering.module import Lowerer, integers, lowers
from numhlo.runtime.jaxlib_adapter import mlir, stablehlo

_COMBINERS = {
    "add": stablehlo.add,
    "mul": stablehlo.multiply,
    "max": stablehlo.maximum,
    "min": stablehlo.minimum,
    "set": lambda old, new: new,
}


def fill_combiner(lowerer: Lowerer, region: Any, node: Node) -> None:
    scalar = lowerer.type(Type((), node.output.dtype))
    block = region.blocks.append(scalar, scalar)
    with mlir.InsertionPoint(block):
        stablehlo.return_([_COMBINERS[node.params["combine"]](*block.arguments)])


def initial_value(lowerer: Lowerer, node: Node) -> Any:
    return lowerer.constant(dtypes.identity(node.params["combine"], node.output.dtype), node.output.dtype)


@lowers(p.iota)
def _iota(lowerer: Lowerer, node: Node) -> Any:
    return stablehlo.iota(lowerer.type(node.output.type), 0)


@lowers(p.broadcast)
def _broadcast(lowerer: Lowerer, node: Node, x: Any) -> Any:
    x = fences.before_broadcast(lowerer, node, x)
    return stablehlo.broadcast_in_dim(lowerer.type(node.output.type), x, integers(node.params["axes"]))


@lowers(p.reshape)
def _reshape(lowerer: Lowerer, node: Node, x: Any) -> Any:
    return stablehlo.reshape(lowerer.type(node.output.type), x)


@lowers(p.transpose)
def _transpose(lowerer: Lowerer, node: Node, x: Any) -> Any:
    return stablehlo.transpose(x, integers(node.params["axes"]))


@lowers(p.reverse)
def _reverse(lowerer: Lowerer, node: Node, x: Any) -> Any:
    return stablehlo.reverse(x, integers(node.params["axes"]))


@lowers(p.slice_)
def _slice(lowerer: Lowerer, node: Node, x: Any) -> Any:
    return stablehlo.slice(x, *(integers(node.params[key]) for key in ("starts", "stops", "steps")))


@lowers(p.pad)
def _pad(lowerer: Lowerer, node: Node, x: Any, fill: Any) -> Any:
    return stablehlo.pad(x, fill, *(integers(node.params[key]) for key in ("low", "high", "interior")))


@lowers(p.concatenate)
def _concatenate(lowerer: Lowerer, node: Node, *parts: Any) -> Any:
    return stablehlo.concatenate(list(parts), node.params["axis"])


@lowers(p.dynamic_slice)
def _dynamic_slice(lowerer: Lowerer, node: Node, x: Any, *starts: Any) -> Any:
    return stablehlo.dynamic_slice(x, list(starts), integers(node.params["shape"]))


@lowers(p.update_slice)
def _update_slice(lowerer: Lowerer, node: Node, x: Any, update: Any, *starts: Any) -> Any:
    update = fences.before_update(lowerer, node, update)
    return stablehlo.dynamic_update_slice(x, update, list(starts))


def index_vectors(lowerer: Lowerer, shape: tuple[int, ...], indices: Sequence[Any]) -> Any:
    columns = [stablehlo.reshape(lowerer.type(Type((*shape, 1), INT64)), index) for index in indices]
    return columns[0] if len(columns) == 1 else stablehlo.concatenate(columns, len(shape))


@lowers(p.gather)
def _gather(lowerer: Lowerer, node: Node, x: Any, *indices: Any) -> Any:
    shape, indexed = node.inputs[1].shape, list(range(len(indices)))
    numbers = stablehlo.GatherDimensionNumbers.get(
        offset_dims=list(range(len(shape), node.output.ndim)),
        collapsed_slice_dims=indexed,
        operand_batching_dims=[],
        start_indices_batching_dims=[],
        start_index_map=indexed,
        index_vector_dim=len(shape),
    )
    sizes = (1,) * len(indices) + node.inputs[0].shape[len(indices) :]
    return stablehlo.gather(x, index_vectors(lowerer, shape, indices), numbers, integers(sizes))


@lowers(p.scatter)
def _scatter(lowerer: Lowerer, node: Node, x: Any, updates: Any, *indices: Any) -> Any:
    shape, indexed = node.inputs[2].shape, list(range(len(indices)))
    numbers = stablehlo.ScatterDimensionNumbers.get(
        update_window_dims=list(range(len(shape), node.inputs[1].ndim)),
        inserted_window_dims=indexed,
        input_batching_dims=[],
        scatter_indices_batching_dims=[],
        scattered_dims_to_operand_dims=indexed,
        index_vector_dim=len(shape),
    )
    vectors, updates = index_vectors(lowerer, shape, indices), fences.before_update(lowerer, node, updates)
    scatter = stablehlo.ScatterOp(lowerer.types(node.outputs), [x], vectors, [updates], numbers)
    fill_combiner(lowerer, scatter.update_computation, node)
    return scatter.results


@lowers(p.reduce)
def _reduce(lowerer: Lowerer, node: Node, x: Any) -> Any:
    reduce = stablehlo.ReduceOp(lowerer.types(node.outputs), [x], [initial_value(lowerer, node)], node.params["axes"])
    fill_combiner(lowerer, reduce.body, node)
    return reduce.results


@lowers(p.cumulative)
def _cumulative(lowerer: Lowerer, node: Node, x: Any) -> Any:
    window = [size if axis == node.params["axis"] else 1 for axis, size in enumerate(node.output.shape)]
    padding = mlir.DenseIntElementsAttr.get(np.array([[size - 1, 0] for size in window], np.int64))
    types, initial = lowerer.types(node.outputs), [initial_value(lowerer, node)]
    scan = stablehlo.ReduceWindowOp(types, [x], initial, integers(window), padding=padding)
    fill_combiner(lowerer, scan.body, node)
    return scan.results


@lowers(p.argsort)
def _argsort(lowerer: Lowerer, node: Node, *keys: Any) -> Any:
    axis, operands = node.params["axis"], [*node.inputs, node.output]
    positions = stablehlo.iota(lowerer.type(node.output.type), axis)
    sort = stablehlo.SortOp(lowerer.types(operands), [*keys, positions], dimension=axis, is_stable=True)
    block = sort.comparator.blocks.append(*(lowerer.type(Type((), x.dtype)) for x in operands for _ in range(2)))
    less, equal = map(stablehlo.ComparisonDirectionAttr.get, ("LT", "EQ"))
    with mlir.InsertionPoint(block):
        *earlier, last = [(block.arguments[2 * key], block.arguments[2 * key + 1]) for key in range(len(keys))]
        before = stablehlo.compare(*last, less)
        for pair in reversed(earlier):
            before = stablehlo.select(stablehlo.compare(*pair, equal), before, stablehlo.compare(*pair, less))
        stablehlo.return_([before])
    return sort.results[len(keys)]


@lowers(p.dot)
def _dot(lowerer: Lowerer, node: Node, a: Any, b: Any) -> Any:
    contract, batch = node.params["contract"], node.params["batch"]
    numbers = stablehlo.DotDimensionNumbers.get(*map(list, batch), *map(list, contract))
    precision = mlir.ArrayAttr.get([stablehlo.PrecisionAttr.get(lowerer.target.precision.upper())] * 2)
    return stablehlo.dot_general(lowerer.type(node.output.type), a, b, numbers, precision_config=precision)
