"""Lowering of linear algebra: LAPACK on the CPU, and elsewhere StableHLO's own operations where there are any."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numhlo.errors import TraceError
from numhlo.ir import Builder, Node, Type, Value, linalg, matrices, ops
from numhlo.ir.dtypes import INT32
from numhlo.lowering.module import Lowerer, lowers
from numhlo.runtime.jaxlib_adapter import lapack_target, mlir, stablehlo


def _expand(lowerer: Lowerer, node: Node, build: Callable[..., Any], types: Sequence[Type], *inputs: Any) -> Any:
    """Lower what `build` emits for graph values of these types, which stand for `inputs`."""
    with Builder() as builder:
        builder.location = node.location
        params = [builder.graph.add_param(type) for type in types]
        results = build(*params)
    builder.graph.results = [results] if isinstance(results, Value) else list(results)
    lowerer.values.update(zip(params, inputs, strict=True))
    return lowerer.inline(builder.graph)


def _layout(rank: int, stack: int) -> Any:
    """Matrices are stored by columns."""
    inner = list(range(stack, rank))
    return mlir.DenseIntElementsAttr.get(
        np.array(inner + list(range(stack))[::-1], np.int64), type=mlir.IndexType.get()
    )


def _lapack(
    lowerer: Lowerer, node: Node, routine: str, inputs: Sequence[Any], results: Sequence[Type], **letters: str
) -> list[Any]:
    """Call a routine. If its first result has the type of the operand that it works in, they share a buffer."""
    if lowerer.target.platform not in ("cpu", None):
        cause = f"The `{node.op.name}` decomposition needs LAPACK, so it cannot run on a {lowerer.target.platform}."
        raise TraceError(cause, 'Compile this function with `device="cpu"`.', (node.location,))
    stack, byte = node.inputs[0].ndim - 2, mlir.IntegerType.get_unsigned(8)
    overwritten = int(routine == "trsm")
    aliases = []
    if lowerer.type(results[0]) == inputs[overwritten].type:
        place = [0] if len(results) > 1 else []
        aliases.append(stablehlo.OutputOperandAlias.get(place, overwritten, []))
    options = {name: mlir.IntegerAttr.get(byte, ord(letter)) for name, letter in letters.items()}
    call = stablehlo.CustomCallOp(
        [lowerer.type(type) for type in results],
        list(inputs),
        call_target_name=lapack_target(routine, node.inputs[0].dtype),
        backend_config=mlir.DictAttr.get(options),
        api_version=mlir.IntegerAttr.get(mlir.IntegerType.get_signless(32), 4),
        operand_layouts=mlir.ArrayAttr.get([_layout(x.type.rank, stack) for x in inputs]),
        result_layouts=mlir.ArrayAttr.get([_layout(len(type.shape), stack) for type in results]),
        output_operand_aliases=mlir.ArrayAttr.get(aliases),
    )
    return list(call.results)


def _decompose(lowerer: Lowerer, node: Node, routine: str, a: Any, results: Sequence[Type], **letters: str) -> Any:
    """The results of a routine that reports a status, then whether it failed."""
    status = Type(node.inputs[0].shape[:-2], INT32)
    *values, code = _lapack(lowerer, node, routine, [a], [*results, status], **letters)
    return [*values, *_expand(lowerer, node, lambda code: ops.ne(code, 0), [status], code)]


@lowers(linalg.CHOLESKY)
def _cholesky(lowerer: Lowerer, node: Node, a: Any) -> Any:
    matrix = node.inputs[0].type
    if lowerer.target.platform == "cpu":
        return _decompose(lowerer, node, "potrf", a, [matrix], uplo="L")

    def failed(given: Value, factor: Value) -> Value:
        broken = ops.reduce(~(ops.real(matrices.diagonal(factor)) > 0), "max", [factor.ndim - 2])
        return broken & matrices.all_finite(matrices.triangle(given, lower=True))

    factor = stablehlo.cholesky(a, lower=True)
    return [factor, *_expand(lowerer, node, failed, [matrix, matrix], a, factor)]


def _eliminate(a: Value) -> Sequence[Value]:
    """LU with partial pivoting, one column per trip."""
    *stack, height, width = a.shape
    rows, columns = ops.iota(a.shape, len(stack)), ops.iota(a.shape, len(stack) + 1)
    origin, positions = [0] * len(stack), ops.iota(a.shape[:-1], len(stack))

    def column_of(a: Value, k: Value) -> Value:
        return ops.reshape(ops.dynamic_slice(a, [*origin, 0, k], (*stack, height, 1)), positions.shape)

    def step(k: Value, a: Value, pivots: Value) -> list[Value]:
        column = column_of(a, k)
        size = ops.select(positions >= k, ops.abs_(ops.real(column)) + ops.abs_(ops.imag(column)), -1)
        largest = ops.eq(size, matrices.per_matrix(ops.reduce(size, "max", [len(stack)]), size)) | ops.is_nan(size)
        best = ops.reduce(ops.select(largest, positions, height - 1), "min", [len(stack)])
        other = matrices.per_matrix(best, positions)
        order = ops.select(ops.eq(positions, k), other, ops.select(ops.eq(positions, other), k, positions))
        a = matrices.take_rows(a, order)
        row = ops.dynamic_slice(a, [*origin, k, 0], (*stack, 1, width))
        pivot = ops.broadcast_to(ops.dynamic_slice(row, [*origin, 0, k], (*stack, 1, 1)), a.shape)
        ratios = matrices.per_row(column_of(a, k), a) / ops.select(ops.eq(pivot, 0), 1, pivot)
        reduced = ops.select(ops.eq(columns, k), ratios, a - ratios * ops.broadcast_to(row, a.shape))
        pivots = ops.update_slice(pivots, ops.reshape(ops.convert(best, INT32), (*stack, 1)), [*origin, k])
        return [ops.select((rows > k) & (columns >= k), reduced, a), pivots]

    count = min(height, width)
    return ops.repeat(count, [a, ops.full((*stack, count), 0, INT32)], step)


@lowers(linalg.LU)
def _lu(lowerer: Lowerer, node: Node, a: Any) -> Any:
    types = [output.type for output in node.outputs]
    if lowerer.target.platform != "cpu":
        return _expand(lowerer, node, _eliminate, types[:1], a)
    factors, pivots, _ = _decompose(lowerer, node, "getrf", a, types)
    return [factors, *_expand(lowerer, node, lambda pivots: pivots - 1, types[1:], pivots)]


@lowers(linalg.QR)
def _qr(lowerer: Lowerer, node: Node, a: Any) -> Any:
    matrix = node.inputs[0].type
    types: Any = linalg.QR.infer(matrix, mode="raw")
    reflectors, scales = _lapack(lowerer, node, "geqrf", [a], types)
    if node.params["mode"] == "raw":
        return [reflectors, scales]
    q, r = node.outputs

    def split(packed: Value) -> list[Value]:
        return [
            matrices.corner(packed, *q.shape[-2:]),
            matrices.triangle(matrices.corner(packed, *r.shape[-2:]), False),
        ]

    reflectors, upper = _expand(lowerer, node, split, [matrix], reflectors)
    routine = "ungqr" if matrix.dtype.kind == "c" else "orgqr"
    return [*_lapack(lowerer, node, routine, [reflectors, scales], [q.type]), upper]


@lowers(linalg.SVD)
def _svd(lowerer: Lowerer, node: Node, a: Any) -> Any:
    matrix, mode = node.inputs[0].type, node.params["mode"]
    types: Any = linalg.SVD.infer(matrix, mode="reduced" if mode == "values" else mode)
    letter = {"values": "N", "reduced": "S", "complete": "A"}[mode]
    _, values, left, right, failed = _decompose(lowerer, node, "gesdd", a, [matrix, *types[:3]], mode=letter)
    return [values, failed] if mode == "values" else [values, left, right, failed]


@lowers(linalg.EIGH)
def _eigh(lowerer: Lowerer, node: Node, a: Any) -> Any:
    matrix, wanted = node.inputs[0].type, node.params["vectors"]
    routine = "heevd" if matrix.dtype.kind == "c" else "syevd"
    letters = {"mode": "V" if wanted else "N", "uplo": "L" if node.params["lower"] else "U"}
    vectors, values, failed = _decompose(lowerer, node, routine, a, [matrix, node.output.type], **letters)
    return [values, *[vectors] * wanted, failed]


@lowers(linalg.EIG)
def _eig(lowerer: Lowerer, node: Node, a: Any) -> Any:
    matrix, wanted = node.inputs[0].type, node.params["vectors"]
    parts = [Type(matrix.shape[:-1], matrix.dtype)] * (1 if matrix.dtype.kind == "c" else 2)
    types = [*parts, *[Type(matrix.shape, node.output.dtype)] * 2]
    letters = {"compute_left": "N", "compute_right": "V" if wanted else "N"}
    *values, _, vectors, failed = _decompose(lowerer, node, "geev", a, types, **letters)
    return [functools.reduce(stablehlo.complex, values), *[vectors] * wanted, failed]


@lowers(linalg.TRIANGULAR_SOLVE)
def _triangular_solve(lowerer: Lowerer, node: Node, a: Any, b: Any) -> Any:
    lower, transpose, unit = (node.params[key] for key in ("lower", "transpose", "unit"))
    if lowerer.target.platform != "cpu":
        how = stablehlo.TransposeAttr.get("TRANSPOSE" if transpose else "NO_TRANSPOSE")
        return stablehlo.triangular_solve(a, b, True, lower, unit, how)
    letters = {"uplo": "L" if lower else "U", "trans_x": "T" if transpose else "N", "diag": "U" if unit else "N"}
    return _lapack(lowerer, node, "trsm", [a, b], [node.output.type], side="L", **letters)


@lowers(linalg.SOLVE)
def _solve(lowerer: Lowerer, node: Node, *inputs: Any) -> Any:
    def substitute(a: Value, b: Value, factors: Value, order: Value) -> Value:
        return linalg.lu_solve(factors, order, b, node.params["transpose"])

    return _expand(lowerer, node, substitute, [x.type for x in node.inputs], *inputs)


lowers(linalg.PSEUDOINVERSE)(lambda lowerer, node, a, inverse: inverse)
lowers(linalg.SURROGATE)(lambda lowerer, node, value, formula: value)
